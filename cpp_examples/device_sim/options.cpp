#include "options.hpp"

#include <shunt.h>

#include <getopt.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <functional>
#include <sstream>

const char* const usage = R"(Usage: device_sim [OPTION]...
Runs the same simulated devices under several dispatchers, and compares how long work waits.

Devices (times in ms)
  -d, --device-count N             how many devices (100)
  -i, --init-time MS               how long an init blocks; a reinit takes 2/3 of it (1250)
  -o, --io-op-time MS              how long an I/O operation blocks (50)
  -m, --io-ops-time-min MS         the shortest pause between I/O operations (100)
  -M, --io-ops-time-max MS         the longest pause (300)
  -I, --io-ops-before-reinit N     a device needs a reinit after 1 to N operations (100)
  -R, --reinits-before-recreate N  a device is created anew after 1 to N reinits (10)
      --seed N                     for those random choices (1)

Dispatchers
      --dispatcher LIST            which to run side by side, with commas between (all)
          fifo                       the built-in pool, with one queue
          tricky                     a custom one; a quarter of its threads never init or reinit
          lanes                      the built-in pool; I/O first, and at most 3/5 of it on the rest
          elastic                    lanes on a pool that grows from 2 threads while they block
  -t, --thread-pool N              the threads of fifo, tricky and lanes (20)
      --max-threads N              the most threads of elastic (64)

Results (FILE may be - for stdout, which sends everything else to stderr)
      --duration SECONDS           how long to run; Ctrl-C ends it sooner (20)
      --csv FILE                   write a row for each second and dispatcher
      --json FILE                  write the totals
      --html FILE                  write a self-contained report
      --svg FILE                   write the report's chart alone
  -h, --help                       print this text
)";

namespace {

constexpr std::uint64_t max_count = 1'000'000;
constexpr std::uint64_t max_milliseconds = 3'600'000;

/// What the user gave for one option.
struct Value {
    std::string option;
    std::string text;

    [[noreturn]] void reject(const std::string& expected) const {
        throw UsageError(option + " takes " + expected + ", not '" + text + "'");
    }

    template <class Number = std::uint32_t>
    Number number(std::uint64_t least, std::uint64_t most, const std::string& what = "a whole number") const {
        std::uint64_t parsed = 0;
        const char* const end = text.data() + text.size();
        const auto [stop, error] = std::from_chars(text.data(), end, parsed);
        if (error != std::errc() || stop != end || parsed < least || parsed > most) {
            reject(what + " from " + std::to_string(least) + " to " + std::to_string(most));
        }
        return static_cast<Number>(parsed);
    }

    std::chrono::milliseconds milliseconds() const {
        return std::chrono::milliseconds(number(0, max_milliseconds, "a whole number of milliseconds"));
    }

    std::chrono::duration<double> seconds() const {
        char* stop = nullptr;
        const double parsed = std::strtod(text.c_str(), &stop);
        if (*stop != '\0' || !(parsed >= 0.001 && parsed <= 604'800)) {
            reject("a number of seconds from 0.001 to 604800");
        }
        return std::chrono::duration<double>(parsed);
    }
};

/// Forgives spaces, capitals and repeats.
void add_dispatchers(std::vector<std::string>& chosen, Value list, const std::vector<std::string>& known) {
    std::string words = list.text;
    for (char& letter : words) {
        letter = letter == ',' ? ' ' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    std::string expected = "all, or any of";
    for (const std::string& name : known) {
        expected += (name == known.front() ? " " : ",") + name;
    }
    std::istringstream stream(words);
    if ((stream >> std::ws).eof()) {
        list.reject(expected);
    }
    while (stream >> list.text) {
        if (list.text != "all" && std::count(known.begin(), known.end(), list.text) == 0) {
            list.reject(expected);
        }
        for (const std::string& name : known) {
            if ((list.text == name || list.text == "all") && std::count(chosen.begin(), chosen.end(), name) == 0) {
                chosen.push_back(name);
            }
        }
    }
}

/// Returns 0 if the file can be written, or else an errno. Leaves it as it was.
int probe_for_writing(const char* path) {
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) {
        return EISDIR;
    }
    if (std::FILE* const created = std::fopen(path, "wx")) {
        std::fclose(created);
        std::remove(path);
        return 0;
    }
    return errno == EEXIST && access(path, W_OK) == 0 ? 0 : errno;
}

std::filesystem::path location(const Output& output) {
    std::error_code ignored;
    const auto path = std::filesystem::absolute(output.path, ignored);
    const auto resolved = std::filesystem::weakly_canonical(path, ignored);
    return resolved.empty() ? path : resolved;
}

void add_output(std::vector<Output>& outputs, Format format, const Value& file) {
    if (file.text.empty() || file.text.rfind("--", 0) == 0) {
        file.reject("a file name");
    }
    const Output output{format, file.option, file.text};
    if (const int error = output.is_stdout() ? 0 : probe_for_writing(output.path.c_str())) {
        throw UsageError(file.option + " cannot write '" + file.text + "': " + std::strerror(error));
    }
    for (const Output& other : outputs) {
        if (location(other) == location(output) && output.path != "/dev/null") {
            throw UsageError(other.option + " and " + file.option + " would both write to '" + file.text + "'");
        }
    }
    outputs.push_back(output);
}

struct Flag {
    const char* name;
    char letter;
    std::function<void(const Value&)> apply;
    int argument = required_argument;
};

void apply_flags(int argc, char** argv, const std::vector<Flag>& flags) {
    // getopt_long answers with a flag's letter, or for a flag with none, with a code past all letters.
    std::vector<option> long_options;
    std::string letters = ":";
    for (const Flag& flag : flags) {
        const int code = flag.letter != 0 ? flag.letter : 256 + static_cast<int>(long_options.size());
        long_options.push_back({flag.name, flag.argument, nullptr, code});
        if (flag.letter != 0) {
            letters += {flag.letter};
            letters += flag.argument == required_argument ? ":" : "";
        }
    }
    long_options.push_back({});

    for (int code = 0; (code = getopt_long(argc, argv, letters.c_str(), long_options.data(), nullptr)) != -1;) {
        const int wanted = code == ':' || code == '?' ? optopt : code;
        const auto found = std::find_if(long_options.begin(), long_options.end() - 1,
                                        [&](const option& known) { return known.val == wanted; });
        if (found->name == nullptr) {
            const std::string given = optopt != 0 ? std::string{'-', static_cast<char>(optopt)} : argv[optind - 1];
            throw UsageError("unknown or ambiguous option " + given);
        }
        const Flag& flag = flags[static_cast<std::size_t>(found - long_options.begin())];
        Value value{(flag.letter != 0 ? std::string{'-', flag.letter, '/'} : "") + "--" + flag.name, ""};
        if (code != wanted) {
            throw UsageError(value.option + (code == ':' ? " needs a value" : " takes no value"));
        }
        value.text = optarg != nullptr ? optarg : "";
        // The shell splits `--dispatcher fifo, tricky` in two.
        while (value.option == "--dispatcher" && optind < argc && argv[optind][0] != '-') {
            value.text.append(" ").append(argv[optind++]);
        }
        flag.apply(value);
    }
    if (optind < argc) {
        throw UsageError(std::string("unexpected argument '") + argv[optind] + "'");
    }
}

} // namespace

Options parse_options(int argc, char** argv, const std::vector<std::string>& known_dispatchers) {
    Options options;
    const std::vector<Flag> flags{
        {"device-count", 'd', [&](auto& value) { options.devices = value.number(1, max_count); }},
        {"init-time", 'i', [&](auto& value) { options.init_time = value.milliseconds(); }},
        {"io-op-time", 'o', [&](auto& value) { options.io_time = value.milliseconds(); }},
        {"io-ops-time-min", 'm', [&](auto& value) { options.min_period = value.milliseconds(); }},
        {"io-ops-time-max", 'M', [&](auto& value) { options.max_period = value.milliseconds(); }},
        {"io-ops-before-reinit", 'I', [&](auto& value) { options.max_io_ops = value.number(1, max_count); }},
        {"reinits-before-recreate", 'R', [&](auto& value) { options.max_reinits = value.number(1, max_count); }},
        {"seed", 0, [&](const Value& value) { options.seed = value.number<std::uint64_t>(0, UINT64_MAX); }},
        {"dispatcher", 0, [&](auto& value) { add_dispatchers(options.dispatchers, value, known_dispatchers); }},
        {"thread-pool", 't', [&](auto& value) { options.threads = value.number(2, SHUNT_MAX_THREADS); }},
        {"max-threads", 0, [&](auto& value) { options.max_threads = value.number(2, SHUNT_MAX_THREADS); }},
        {"duration", 0, [&](auto& value) { options.duration = value.seconds(); }},
        {"csv", 0, [&](auto& value) { add_output(options.outputs, Format::csv, value); }},
        {"json", 0, [&](auto& value) { add_output(options.outputs, Format::json, value); }},
        {"html", 0, [&](auto& value) { add_output(options.outputs, Format::html, value); }},
        {"svg", 0, [&](auto& value) { add_output(options.outputs, Format::svg, value); }},
        {"help", 'h', [&](auto&) { options.wants_help = true; }, no_argument},
    };
    apply_flags(argc, argv, flags);

    if (options.min_period > options.max_period) {
        throw UsageError("-m/--io-ops-time-min (" + std::to_string(options.min_period.count()) +
                         ") is above -M/--io-ops-time-max (" + std::to_string(options.max_period.count()) + ")");
    }
    if (options.dispatchers.empty()) {
        options.dispatchers = known_dispatchers;
    }
    return options;
}
