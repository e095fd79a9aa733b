# The tests of SHUNT_NET. Their names start with "net.", and the target net_tests builds all that they run.

find_program(SHUNT_NATS_SERVER nats-server PATHS /usr/sbin "${PROJECT_SOURCE_DIR}/.tools/bin")
if(NOT SHUNT_NATS_SERVER OR NOT TARGET shunt_doctest OR NOT SHUNT_BUILD_EXAMPLES)
    message(STATUS "Skipping tests/net, which needs nats-server, doctest and the examples")
    return()
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

shunt_add_program(test_net endings.cpp mboxes.cpp page.cpp queue_transforms.cpp queues.cpp requests.cpp tasks.cpp wire.cpp)
target_compile_features(test_net PRIVATE cxx_std_20)
target_link_libraries(test_net PRIVATE shunt_doctest)
target_compile_definitions(test_net PRIVATE SHUNT_NATS_SERVER="${SHUNT_NATS_SERVER}")
shunt_add_test(net.cpp test_net)
# The longest starts first.
set_tests_properties(net.cpp PROPERTIES COST 30)

# The other tests measure memory and drive a browser, which a sanitizer would disturb.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize OR NOT Python3_FOUND)
    return()
endif()

shunt_add_program(net_node node.cpp)
shunt_add_program(net_crowd crowd.cpp)
shunt_add_program(net_c_api c_api.c)
add_custom_target(net_tests)
add_dependencies(net_tests device_sim test_net net_node net_crowd net_c_api doc_network_1 doc_network_2 doc_network_3)
if(SHUNT_JSON_INCLUDE_DIR)
    add_dependencies(net_tests nats_json)
endif()

find_library(SHUNT_NATS_C_LIBRARY nats)
if(SHUNT_NATS_C_LIBRARY)
    add_executable(net_c_client c_client.c)
    target_link_libraries(net_c_client PRIVATE "${SHUNT_NATS_C_LIBRARY}")
    add_dependencies(net_tests net_c_client)
endif()

file(GLOB python_tests CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS python_tests)
    cmake_path(GET file STEM stem)
    shunt_add_test(net.${stem} Python3::Interpreter -B -m unittest discover
        --start-directory "${CMAKE_CURRENT_SOURCE_DIR}" --pattern ${stem}.py)
    set_tests_properties(net.${stem} PROPERTIES
        ENVIRONMENT "SHUNT_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts")
endforeach()
