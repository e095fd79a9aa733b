// What every benchmark program needs: payloads, a stopwatch, checks and threads.

#ifndef SHUNT_BENCH_HARNESS_HPP
#define SHUNT_BENCH_HARNESS_HPP

#include <sys/resource.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace bench {

using Count = std::uint64_t;
using Clock = std::chrono::steady_clock;

/// A message of 8 bytes.
struct Word {
    Count value;
};

/// A message of `Bytes` bytes.
template <std::size_t Bytes>
struct Padded {
    Count value;
    std::array<char, Bytes - sizeof(Count)> padding{};
};

/// One measurement. Lower is better.
struct Figure {
    double value;
    const char* unit;
    Clock::duration span{}; ///< How long it was timed for, if it is a time for each operation.
};

inline void print(const char* name, Figure figure) {
    std::printf("%s %.*f %s\n", name, figure.value < 10 ? 3 : 1, figure.value, figure.unit);
    std::fflush(stdout);
}

/// Ends the program, from any thread, rather than report the speed of a wrong result.
inline void expect(bool holds, const char* what) {
    if (!holds) {
        std::fprintf(stderr, "wrong result: expected %s\n", what);
        std::_Exit(1);
    }
}

/// 1 + 2 + ... + `last`.
constexpr Count sum_to(Count last) { return last * (last + 1) / 2; }

class Stopwatch {
public:
    [[nodiscard]] Figure per(Count operations, const char* unit = "ns/op") const {
        const Clock::duration span = Clock::now() - started_;
        return {std::chrono::duration<double, std::nano>(span).count() / static_cast<double>(operations), unit, span};
    }

private:
    Clock::time_point started_ = Clock::now();
};

/// An amount that handlers pay off. Paying each message's value makes it a checksum as well as a finish line.
template <class Amount>
class alignas(128) BasicDebt {
public:
    explicit BasicDebt(Count amount) : left_(amount) {}

    /// Whether this payment was the last.
    bool pay(Count amount) { return (left_ -= amount) == 0; }
    void expect_settled() const { expect(left_ == 0, "every message once"); }

private:
    Amount left_;
};
using Debt = BasicDebt<std::atomic<Count>>;
/// For handlers that share one thread.
using SoloDebt = BasicDebt<Count>;

/// `count` threads that each run their own copy of `body(index)`.
class Threads {
public:
    template <class Body>
    Threads(Count count, const Body& body) {
        threads_.reserve(count);
        for (Count index = 0; index < count; ++index) {
            threads_.emplace_back(body, index);
        }
    }

    void join() {
        for (std::thread& thread : threads_) {
            thread.join();
        }
    }

private:
    std::vector<std::thread> threads_;
};

inline double peak_memory_bytes() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
    return static_cast<double>(usage.ru_maxrss);
#else
    return static_cast<double>(usage.ru_maxrss) * 1024;
#endif
}

struct Workload {
    const char* name;
    Figure (*run)();
};

/// A whole `main`: lists the workloads, or runs the one that is named.
inline int run_named(int argc, char** argv, const std::vector<Workload>& workloads) {
    for (const Workload& workload : workloads) {
        if (argc == 1) {
            std::puts(workload.name);
        } else if (argc == 2 && std::strcmp(argv[1], workload.name) == 0) {
            print(workload.name, workload.run());
            return 0;
        }
    }
    if (argc > 1) {
        std::fprintf(stderr, "usage: %s [WORKLOAD]\nWith no argument it lists the workloads.\n", argv[0]);
    }
    return argc > 1 ? 2 : 0;
}

} // namespace bench

#endif
