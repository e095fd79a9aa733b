# Compiles mistakes.cpp with COMPILER. Each mistake must give its one static_assert, and no other error.
set(source "${CMAKE_CURRENT_LIST_DIR}/mistakes.cpp")
set(ENV{LC_ALL} C)
execute_process(COMMAND "${COMPILER}" --version OUTPUT_VARIABLE version)
if(version MATCHES clang)
    set(all_errors -ferror-limit=0)
endif()
execute_process(
    COMMAND "${COMPILER}" -std=c++17 -fsyntax-only -DMISTAKES ${all_errors}
        "-I${CMAKE_CURRENT_LIST_DIR}/../../../include" "${source}"
    ERROR_VARIABLE output)
file(READ "${source}" text)
string(REPLACE ";" "," output "${output}")

function(expect_equal_counts in_source in_output)
    string(REGEX MATCHALL "${in_source}" expected "${text}")
    string(REGEX MATCHALL "${in_output}" found "${output}")
    list(LENGTH expected expected)
    list(LENGTH found found)
    if(expected EQUAL 0 OR NOT found EQUAL expected)
        message(FATAL_ERROR "Expected ${expected} of '${in_output}', but found ${found}:\n${output}")
    endif()
endfunction()

expect_equal_counts("// error: " ": error: ")
string(REGEX MATCHALL "// error: [^\n]+" marks "${text}")
foreach(mark IN LISTS marks)
    string(REPLACE "// error: " ": error: static[^\n]*shunt: " assertion "${mark}")
    expect_equal_counts("${mark}" "${assertion}")
endforeach()

set(standards c++98 c++14 c++14 c++14)
set(headers shunt.hpp shunt.hpp shunt/net.hpp shunt/page.hpp)
foreach(standard header IN ZIP_LISTS standards headers)
    execute_process(
        COMMAND "${COMPILER}" -std=${standard} -fsyntax-only -x c++ "${CMAKE_CURRENT_LIST_DIR}/../../../include/${header}"
        ERROR_VARIABLE output)
    string(REGEX MATCHALL ": error: [^\n]*" errors "${output}")
    if(NOT errors MATCHES "^[^;]*needs C\\+\\+17[^;]*$")
        message(FATAL_ERROR "Expected one error that asks for C++17, but ${header} in ${standard} gives:\n${output}")
    endif()
endforeach()
