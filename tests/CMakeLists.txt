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

include(../cmake/DocSnippets.cmake)
