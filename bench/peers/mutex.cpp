// The peer that everybody has: a deque under a mutex, with condition variables.

#include "../queues.hpp"

int main(int argc, char** argv) { return bench::run_named(argc, argv, bench::queue_workloads<bench::LockedQueue>()); }
