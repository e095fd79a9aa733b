# scripts/bench-nats builds these, and the peer in async_nats/.
shunt_add_program(bench_nats shunt.cpp)
set_target_properties(bench_nats PROPERTIES EXCLUDE_FROM_ALL ON)

add_custom_target(nats_peers)
find_library(SHUNT_NATS_C_LIBRARY nats)
if(SHUNT_NATS_C_LIBRARY)
    add_executable(peer_nats_c EXCLUDE_FROM_ALL c_client.c)
    target_link_libraries(peer_nats_c PRIVATE "${SHUNT_NATS_C_LIBRARY}" Threads::Threads)
    add_dependencies(nats_peers peer_nats_c)
endif()
