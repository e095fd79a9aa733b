shunt_add_program(test_wrapper agents.cpp cost.cpp exceptions.cpp fitting.cpp forwarding.cpp messages.cpp ordinary.cpp)
target_link_libraries(test_wrapper PRIVATE shunt_doctest)
shunt_add_test(test_wrapper test_wrapper)

shunt_add_program(test_wrapper_no_exceptions no_exceptions.cpp)
target_compile_options(test_wrapper_no_exceptions PRIVATE -fno-exceptions -fno-rtti)
shunt_add_test(test_wrapper_no_exceptions test_wrapper_no_exceptions)

shunt_add_test(test_wrapper_mistakes "${CMAKE_COMMAND}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cmake")
