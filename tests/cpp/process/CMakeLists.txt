# These tests count threads, cap memory, and start threads after fork(), none of which works under a sanitizer.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR CMAKE_CXX_FLAGS MATCHES -fsanitize)
    return()
endif()

shunt_add_program(test_process process.cpp)
target_link_libraries(test_process PRIVATE shunt_doctest)
shunt_add_test(test_process test_process)

# It must not be linked to the library, which it loads and unloads.
add_executable(test_unload unload.cpp)
target_include_directories(test_unload PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(test_unload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
shunt_add_test(test_unload test_unload $<TARGET_FILE:shunt::shunt>)
