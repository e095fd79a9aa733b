// The command line.

#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

enum class Format { csv, json, html, svg, trace };

struct Output {
    Format format;
    std::string option;
    std::string path;

    bool is_stdout() const { return path == "-"; }
};

struct Options {
    std::uint32_t devices = 100;
    std::uint32_t threads = 20;
    std::uint32_t max_threads = 64;
    std::uint32_t max_io_ops = 100;
    std::uint32_t max_reinits = 10;
    std::chrono::milliseconds min_period{100};
    std::chrono::milliseconds max_period{300};
    std::chrono::milliseconds init_time{1250};
    std::chrono::milliseconds io_time{50};
    std::chrono::duration<double> duration{20};
    std::uint64_t seed = 1;
    std::vector<std::string> dispatchers;
    std::vector<Output> outputs;
    std::uint32_t nodes = 1;
    std::string nats;
    /// Both are set in the processes that the first node starts.
    std::uint32_t node = 0;
    std::string session;
    bool is_live = false;
    bool is_virtual = false;
    bool wants_help = false;
    bool wants_version = false;
};

struct KnownDispatcher {
    std::string name;
    bool has_own_threads;
};

/// Throws UsageError, also for an output file that could not be written later.
Options parse_options(int argc, char** argv, const std::vector<KnownDispatcher>& known_dispatchers);

extern const char* const usage;
