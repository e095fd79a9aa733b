// The peer that everybody has: a deque under a mutex, with condition variables.

#include "../queues.hpp"

int main(int argc, char** argv) {
    // Each hop is a sleep and a wake-up here, so the full million would take twenty seconds.
    constexpr bench::Count pingpong_hops = 20'000;
    return bench::run_named(argc, argv, bench::queue_workloads<bench::LockedQueue, pingpong_hops>());
}
