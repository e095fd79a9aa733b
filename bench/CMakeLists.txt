shunt_add_program(shunt_bench main.cpp)

set(programs programs/main.cpp programs/traffic.cpp programs/lifetimes.cpp programs/latency.cpp)
shunt_add_program(shunt_programs ${programs} programs/options.cpp)

file(GLOB corners CONFIGURE_DEPENDS corners/*.cpp)
shunt_add_program(shunt_corners ${corners})

# scripts/count-sharing builds this with an instrumented library. It is here for the linter.
add_library(shunt_sharing OBJECT EXCLUDE_FROM_ALL sharing/main.cpp sharing/probes.cpp)
target_link_libraries(shunt_sharing PRIVATE shunt::shunt)

add_subdirectory(nats)

# The peers are built only on request: the target shunt_peers makes those that are installed.
add_custom_target(shunt_peers)
function(shunt_add_peer name)
    add_executable(peer_${name} EXCLUDE_FROM_ALL ${ARGN})
    target_link_libraries(peer_${name} PRIVATE Threads::Threads)
    add_dependencies(shunt_peers peer_${name})
endfunction()

shunt_add_peer(mutex peers/mutex.cpp)

find_path(SHUNT_MOODYCAMEL_INCLUDE_DIR blockingconcurrentqueue.h
    PATH_SUFFIXES concurrentqueue concurrentqueue/moodycamel moodycamel)
if(SHUNT_MOODYCAMEL_INCLUDE_DIR)
    shunt_add_peer(moodycamel peers/moodycamel.cpp)
    target_include_directories(peer_moodycamel SYSTEM PRIVATE "${SHUNT_MOODYCAMEL_INCLUDE_DIR}")
endif()

if(cxx_std_20 IN_LIST CMAKE_CXX_COMPILE_FEATURES)
    shunt_add_program(shunt_coroutines coroutines.cpp)
    target_compile_features(shunt_coroutines PRIVATE cxx_std_20)
    add_dependencies(shunt_peers shunt_coroutines)
    find_path(SHUNT_ASIO_INCLUDE_DIR asio.hpp)
    if(EXISTS "${SHUNT_ASIO_INCLUDE_DIR}/asio/experimental/channel.hpp")
        shunt_add_peer(asio_coroutines peers/asio.cpp)
        target_compile_features(peer_asio_coroutines PRIVATE cxx_std_20)
        target_include_directories(peer_asio_coroutines SYSTEM PRIVATE "${SHUNT_ASIO_INCLUDE_DIR}")
    endif()
endif()

# Its package accepts only an exact version, so the version is compared here.
find_package(sobjectizer CONFIG QUIET)
if(sobjectizer_FOUND AND sobjectizer_VERSION VERSION_GREATER_EQUAL 5.8)
    shunt_add_peer(sobjectizer peers/sobjectizer.cpp)
    shunt_add_peer(sobjectizer_programs ${programs})
    target_compile_definitions(peer_sobjectizer_programs PRIVATE BENCH_SOBJECTIZER)
    foreach(peer peer_sobjectizer peer_sobjectizer_programs)
        target_link_libraries(${peer} PRIVATE sobjectizer::$<IF:$<TARGET_EXISTS:sobjectizer::SharedLib>,SharedLib,StaticLib>)
        set_target_properties(${peer} PROPERTIES NO_SYSTEM_FROM_IMPORTED OFF)
    endforeach()
endif()
