# How the examples, the benchmark and the tests are built and run. It is here so that this folder stands alone.

set(CMAKE_C_STANDARD 11 CACHE STRING "The C standard")
set(CMAKE_CXX_STANDARD 17 CACHE STRING "The C++ standard")
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
# Our own programs must show the warnings in our own headers.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Wpedantic)
find_package(Threads REQUIRED)

function(shunt_add_program name)
    add_executable(${name} ${ARGN})
    target_link_libraries(${name} PRIVATE shunt::shunt Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

# Runs a command as a test, under a watchdog.
function(shunt_add_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

# Makes a program of each file in `folder`, and of each subfolder. It is named `prefix` and the file's stem, then
# _c for a C file. A subfolder with a CMakeLists.txt builds itself. Sets `result` to the programs' names.
function(shunt_add_programs folder prefix result)
    set(names "")
    file(GLOB entries CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*")
    foreach(entry IN LISTS entries)
        cmake_path(GET entry STEM stem)
        file(GLOB sources CONFIGURE_DEPENDS "${entry}/*.cpp" "${entry}/*.c")
        if(EXISTS "${entry}/CMakeLists.txt")
            add_subdirectory("${entry}")
            continue()
        elseif(entry MATCHES "\\.cpp$")
            set(sources "${entry}")
        elseif(entry MATCHES "\\.c$")
            set(sources "${entry}")
            string(APPEND stem _c)
        endif()
        if(sources)
            shunt_add_program(${prefix}${stem} ${sources})
            list(APPEND names ${prefix}${stem})
        endif()
    endforeach()
    set(${result} ${names} PARENT_SCOPE)
endfunction()
