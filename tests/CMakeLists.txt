set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
# Optimising test code only lengthens the build, and its assertions must stay.
add_compile_options(-O0 -UNDEBUG)

shunt_add_programs(c test_ c_tests)
foreach(test IN LISTS c_tests)
    shunt_add_test(${test} ${test})
endforeach()

find_path(SHUNT_DOCTEST_INCLUDE_DIR doctest/doctest.h HINTS "${PROJECT_SOURCE_DIR}/.tools/include")
if(SHUNT_DOCTEST_INCLUDE_DIR)
    add_library(shunt_doctest STATIC doctest_main.cpp)
    target_include_directories(shunt_doctest SYSTEM PUBLIC "${SHUNT_DOCTEST_INCLUDE_DIR}")
    target_compile_definitions(shunt_doctest PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
    shunt_add_programs(cpp test_ cpp_tests)
    foreach(test IN LISTS cpp_tests)
        target_link_libraries(${test} PRIVATE shunt_doctest)
        shunt_add_test(${test} ${test})
    endforeach()
else()
    message(STATUS "Skipping tests/cpp: doctest was not found (scripts/test gets it)")
endif()

if(SHUNT_NET AND NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(net)
endif()

# The rest gains too little from a sanitizer to be built again for each.
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
    add_subdirectory(sanitizers)
    return()
endif()

include(../cmake/DocSnippets.cmake)

# What follows starts programs by itself, with no emulator.
if(CMAKE_CROSSCOMPILING)
    return()
endif()

find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
    message(STATUS "Skipping tests/cli and the ABI check: Python was not found")
    return()
endif()
if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
    shunt_add_test(abi Python3::Interpreter "${PROJECT_SOURCE_DIR}/scripts/abi.py" check $<TARGET_FILE:shunt::shunt>)
endif()
if(SHUNT_BUILD_EXAMPLES AND SHUNT_BUILD_BENCH)
    file(GLOB cli_tests CONFIGURE_DEPENDS cli/test_*.py)
    foreach(file IN LISTS cli_tests)
        cmake_path(GET file STEM stem)
        shunt_add_test(cli.${stem} Python3::Interpreter -B -m unittest discover
            --start-directory "${CMAKE_CURRENT_SOURCE_DIR}/cli" --pattern ${stem}.py)
        set_tests_properties(cli.${stem} PROPERTIES ENVIRONMENT "SHUNT_BIN=$<TARGET_FILE_DIR:device_sim>")
    endforeach()
endif()
