// The command line.

#pragma once

#include <getopt.h>

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <string>

inline constexpr const char* usage = R"(Usage: gateway [OPTION]...
Polls mock TCP devices on loopback ten times a second each, and writes their samples in batches.

      --devices N         how many devices (1000)
      --duration SECONDS  how long to run; Ctrl-C or SIGTERM ends it sooner (10)
      --output FILE       where the samples go, as lines of DEVICE,READING (/dev/null)
      --json FILE         write the totals; - is stdout, which sends the summary to stderr
  -h, --help              print this text
)";

struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Options {
    unsigned devices = 1000;
    std::chrono::duration<double> duration{10};
    std::string output = "/dev/null";
    std::string json;
    bool wants_help = false;
};

inline Options parse_options(int argc, char** argv) {
    const option known[] = {{"devices", required_argument, nullptr, 'n'}, {"duration", required_argument, nullptr, 't'},
                            {"output", required_argument, nullptr, 'o'},  {"json", required_argument, nullptr, 'j'},
                            {"help", no_argument, nullptr, 'h'},          {}};
    Options options;
    for (int code = 0, index = 0; (code = getopt_long(argc, argv, ":h", known, &index)) != -1;) {
        const std::string value = optarg != nullptr ? optarg : "";
        const auto require = [&](bool holds, const char* expected) {
            if (!holds) {
                throw UsageError(std::string("--") + known[index].name + " takes " + expected + ", not '" + value +
                                 "'");
            }
        };
        char* rest = nullptr;
        const double number = std::strtod(value.c_str(), &rest);
        if (code == 'n') {
            // Each takes a port, and a system has about 28,000 to give.
            require(*rest == '\0' && number >= 1 && number <= 25'000 && number == std::floor(number),
                    "a whole number from 1 to 25000");
            options.devices = static_cast<unsigned>(number);
        } else if (code == 't') {
            require(*rest == '\0' && number >= 0.001 && number <= 604'800, "a number of seconds from 0.001 to 604800");
            options.duration = std::chrono::duration<double>(number);
        } else if (code == 'o' || code == 'j') {
            require(!value.empty() && !value.starts_with("--") && (code == 'j' || value != "-"), "a file name");
            (code == 'o' ? options.output : options.json) = value;
        } else if (code == 'h') {
            options.wants_help = true;
        } else if (code == ':') {
            throw UsageError(std::string(argv[optind - 1]) + " needs a value");
        } else {
            const std::string given =
                optopt != 0 && optopt != 'h' ? std::string{'-', static_cast<char>(optopt)} : argv[optind - 1];
            throw UsageError("unknown or ambiguous option " + given);
        }
    }
    if (optind < argc) {
        throw UsageError(std::string("unexpected argument '") + argv[optind] + "'");
    }
    return options;
}
