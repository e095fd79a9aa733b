// Counts the library's writes to cache lines that threads share.

#ifndef SHUNT_BENCH_SHARING_PROBES_HPP
#define SHUNT_BENCH_SHARING_PROBES_HPP

#include <cstdint>

struct Sharing {
    /// Writes to lines that more than one thread has written to at any time.
    std::uint64_t shared_writes = 0;
    /// Writes to a line that another thread has touched since the writer last had it alone.
    std::uint64_t misses = 0;
    /// The most of those on one line. They cannot overlap, so this bounds the throughput of any number of cores.
    std::uint64_t misses_of_busiest_line = 0;
};

/// For up to 64 threads. Others are left out, like a pool's monitor, whose looks go by time and not by messages.
void count_this_thread();
/// Once in a process.
void start_counting();
Sharing stop_counting();

#endif
