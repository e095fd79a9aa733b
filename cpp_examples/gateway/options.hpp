// The command line.

#pragma once

#include "../device_sim/command_line.hpp"

#include <chrono>
#include <string>
#include <vector>

inline constexpr const char* usage = R"(Usage: gateway [OPTION]...
Polls mock TCP devices on loopback ten times a second each, and writes their samples in batches.

      --devices N         how many devices (1000)
      --duration TIME     how long to run, such as 30s or 1m; Ctrl-C or SIGTERM ends it sooner (10s)
      --output FILE       where the samples go, as lines of DEVICE,READING (/dev/null)
      --json FILE         write the totals; - is stdout, which sends the summary to stderr
  -h, --help              print this text
)";

struct Options {
    unsigned devices = 1000;
    std::chrono::duration<double> duration{10};
    std::string output = "/dev/null";
    std::string json;
    bool wants_help = false;
};

inline Options parse_options(int argc, char** argv) {
    const auto file_name = [](const Value& value, bool may_be_stdout) {
        if (value.text.empty() || value.text.starts_with("--") || (value.text == "-" && !may_be_stdout)) {
            value.reject("a file name");
        }
        return value.text;
    };
    Options options;
    const std::vector<Flag> flags{
        // Each takes a port, and a system has about 28,000 to give.
        {"devices", 0, [&](const Value& value) { options.devices = value.number(1, 25'000); }},
        {"duration", 0, [&](const Value& value) { options.duration = value.seconds(); }},
        {"output", 0, [&](const Value& value) { options.output = file_name(value, false); }},
        {"json", 0, [&](const Value& value) { options.json = file_name(value, true); }},
        {"help", 'h', [&](const Value&) { options.wants_help = true; }, Takes::nothing},
    };
    apply_flags(argc, argv, flags);
    return options;
}
