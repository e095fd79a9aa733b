// What a run measured.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// The kinds of work. They index the arrays below.
enum Work : std::uint8_t { init, reinit, io };
inline constexpr std::array<Work, 3> all_work{Work::init, Work::reinit, Work::io};
inline constexpr std::array<const char*, 3> work_names{"init", "reinit", "io"};

/// How long after their due time the handlers of one kind started.
struct Waits {
    std::uint64_t count = 0;
    double mean_ms = 0;
    double p50_ms = 0;
    double p99_ms = 0;
    double max_ms = 0;
    /// In an interval: how long, at its end, the oldest work that had not started had been due.
    double oldest_ms = 0;

    /// Work that is still waiting counts too, or a stall would look like no wait at all.
    double worst_ms() const { return std::max(max_ms, oldest_ms); }
};

using WaitsByWork = std::array<Waits, 3>;

/// One second of a run, or what was left of one.
struct Interval {
    double end_s = 0;
    WaitsByWork waits;
    /// At its end: the dispatcher's workers, and the messages that were due but had not started.
    std::uint64_t threads = 0;
    std::uint64_t backlog = 0;
};

/// What a node adds to an interval and to a result. The devices are counted only at the end.
struct Load {
    std::uint64_t threads = 0;
    std::uint64_t peak_threads = 0;
    std::uint64_t backlog = 0;
    std::uint64_t devices_created = 0;
    std::uint64_t devices_destroyed = 0;

    Load operator+(const Load& other) const {
        return {threads + other.threads, peak_threads + other.peak_threads, backlog + other.backlog,
                devices_created + other.devices_created, devices_destroyed + other.devices_destroyed};
    }
};

struct Result {
    std::string dispatcher;
    std::string summary;
    std::uint64_t peak_threads = 0;
    std::optional<double> all_up_ms;
    std::uint64_t devices_created = 0;
    std::uint64_t devices_destroyed = 0;
    WaitsByWork waits;
    /// Never empty once the run has finished.
    std::vector<Interval> intervals;
};

using Results = std::vector<Result>;
