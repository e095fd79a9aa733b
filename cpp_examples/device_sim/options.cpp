#include "options.hpp"

#include "command_line.hpp"

#include <shunt.h>

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <sstream>

const char* const usage = R"(Usage: device_sim [OPTION]...
Runs the same simulated devices under several dispatchers, and compares how long work waits.

A TIME is a number with ms, s, m or h, such as 500ms or 1.5m. A bare number is in the default's unit.

Devices
  -d, --devices N                  how many devices; also --device-count (100)
  -i, --init-time TIME             how long an init blocks; a reinit takes 2/3 of it (1250ms)
  -o, --io-op-time TIME            how long an I/O operation blocks (50ms)
  -m, --io-ops-time-min TIME       the shortest pause between I/O operations (100ms)
  -M, --io-ops-time-max TIME       the longest pause (300ms)
  -I, --io-ops-before-reinit N     a device needs a reinit after 1 to N operations (100)
  -R, --reinits-before-recreate N  a device is created anew after 1 to N reinits (10)
      --seed N                     for those random choices (1)

Dispatchers
      --dispatcher LIST            which to run side by side, with commas between (all)
          fifo                       the built-in pool, with one queue
          tricky                     a custom one; a quarter of its threads never init or reinit
          lanes                      the built-in pool; I/O first, and at most 3/5 of it on the rest
          elastic                    lanes on a pool that grows from 2 threads while they block
  -t, --threads N                  the threads of fifo, tricky and lanes; also --thread-pool (20)
      --max-threads N              the most threads of elastic (64)
      --virtual                    simulate the time, and leave tricky out: it has threads of its own

Network (needs a build with SHUNT_NET, which scripts/demo makes)
      --nodes N                    run all this in each of N processes, and report their totals (1)
      --nats URL                   the server between them; scripts/demo starts one if this is not given
      --join NODE                  what the first node gives the others
      --live                       serve a live page for each dispatcher, on loopback

Results (FILE may be - for stdout, which sends everything else to stderr)
      --duration TIME              how long to run; Ctrl-C ends it sooner (20s)
      --csv FILE                   write a row for each second and dispatcher
      --json FILE                  write the totals
      --html FILE                  write a self-contained report
      --svg FILE                   write the report's chart alone
      --trace FILE                 write a timeline of the first dispatcher, for ui.perfetto.dev
  -h, --help                       print this text
      --version                    print the version
)";

namespace {

constexpr std::uint64_t max_count = 1'000'000;
constexpr std::uint64_t max_nodes = 32;

/// Forgives spaces and capitals.
void add_dispatchers(std::vector<std::string>& typed, Value list, const std::vector<KnownDispatcher>& known) {
    std::string words = list.text;
    for (char& letter : words) {
        letter = letter == ',' ? ' ' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    std::string expected = "all, or any of";
    for (const KnownDispatcher& dispatcher : known) {
        expected += (&dispatcher == &known.front() ? " " : ",") + dispatcher.name;
    }
    std::istringstream stream(words);
    if ((stream >> std::ws).eof()) {
        list.reject(expected);
    }
    while (stream >> list.text) {
        const auto is_meant = [&](const KnownDispatcher& dispatcher) { return dispatcher.name == list.text; };
        if (list.text != "all" && std::none_of(known.begin(), known.end(), is_meant)) {
            list.reject(expected);
        }
        typed.push_back(list.text);
    }
}

/// Spells `all` out, and forgives repeats.
std::vector<std::string> choose_dispatchers(const std::vector<std::string>& typed,
                                            const std::vector<KnownDispatcher>& known, bool is_virtual) {
    std::vector<std::string> chosen;
    for (const std::string& word : typed) {
        for (const auto& [name, has_own_threads] : known) {
            const bool can_run = !(is_virtual && has_own_threads);
            if (word == name && !can_run) {
                throw UsageError("--virtual cannot run the dispatcher " + name + ", which has threads of its own");
            }
            if ((word == name || word == "all") && can_run && std::count(chosen.begin(), chosen.end(), name) == 0) {
                chosen.push_back(name);
            }
        }
    }
    return chosen;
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

void join(Options& options, const Value& place) {
    const std::size_t colon = place.text.find(':');
    options.node = Value{place.option, place.text.substr(0, colon)}.number(1, max_nodes - 1);
    options.session = place.text.substr(colon + 1);
}

void check_network(const Options& options) {
    if (options.nodes == 1 && !options.is_live) {
        return;
    }
    const std::string option = options.nodes != 1 ? "--nodes" : "--live";
    if (options.is_virtual) {
        throw UsageError(option + " needs real time, and so cannot go with --virtual");
    }
    if (!shunt_net_is_built()) {
        throw UsageError(option + " needs a build with -DSHUNT_NET=ON, which scripts/demo makes");
    }
    if (options.nodes != 1 && options.nats.empty()) {
        throw UsageError("--nodes needs --nats URL; or let scripts/demo start a server");
    }
}

} // namespace

Options parse_options(int argc, char** argv, const std::vector<KnownDispatcher>& known_dispatchers) {
    Options options;
    std::vector<std::string> dispatchers;
    const auto output_as = [&](Format format) {
        return [&options, format](const Value& file) {
            // Only the first node writes.
            if (options.node == 0) {
                add_output(options.outputs, format, file);
            }
        };
    };
    const std::vector<Flag> flags{
        {"devices", 'd', [&](auto& value) { options.devices = value.number(1, max_count); }, Takes::value,
         "device-count"},
        {"init-time", 'i', [&](auto& value) { options.init_time = value.milliseconds(); }},
        {"io-op-time", 'o', [&](auto& value) { options.io_time = value.milliseconds(); }},
        {"io-ops-time-min", 'm', [&](auto& value) { options.min_period = value.milliseconds(); }},
        {"io-ops-time-max", 'M', [&](auto& value) { options.max_period = value.milliseconds(); }},
        {"io-ops-before-reinit", 'I', [&](auto& value) { options.max_io_ops = value.number(1, max_count); }},
        {"reinits-before-recreate", 'R', [&](auto& value) { options.max_reinits = value.number(1, max_count); }},
        {"seed", 0, [&](const Value& value) { options.seed = value.number<std::uint64_t>(0, UINT64_MAX); }},
        {"dispatcher", 0, [&](auto& value) { add_dispatchers(dispatchers, value, known_dispatchers); }, Takes::words},
        {"threads", 't', [&](auto& value) { options.threads = value.number(2, SHUNT_MAX_THREADS); }, Takes::value,
         "thread-pool"},
        {"max-threads", 0, [&](auto& value) { options.max_threads = value.number(2, SHUNT_MAX_THREADS); }},
        {"virtual", 0, [&](auto&) { options.is_virtual = true; }, Takes::nothing},
        {"nodes", 0, [&](auto& value) { options.nodes = value.number(1, max_nodes); }},
        {"nats", 0, [&](auto& value) { options.nats = value.text; }},
        {"join", 0, [&](auto& value) { join(options, value); }},
        {"live", 0, [&](auto&) { options.is_live = true; }, Takes::nothing},
        {"duration", 0, [&](auto& value) { options.duration = value.seconds(); }},
        {"csv", 0, output_as(Format::csv)},
        {"json", 0, output_as(Format::json)},
        {"html", 0, output_as(Format::html)},
        {"svg", 0, output_as(Format::svg)},
        {"trace", 0, output_as(Format::trace)},
        {"help", 'h', [&](auto&) { options.wants_help = true; }, Takes::nothing},
        {"version", 0, [&](auto&) { options.wants_version = true; }, Takes::nothing},
    };
    apply_flags(argc, argv, flags);

    if (options.min_period > options.max_period) {
        throw UsageError("-m/--io-ops-time-min (" + std::to_string(options.min_period.count()) +
                         ") is above -M/--io-ops-time-max (" + std::to_string(options.max_period.count()) + ")");
    }
    if (options.is_virtual && (options.init_time + options.io_time + options.max_period).count() == 0) {
        throw UsageError("--virtual needs an init time, an I/O time or a pause above 0, or no time would pass");
    }
    check_network(options);
    options.seed += options.node;
    if (dispatchers.empty()) {
        dispatchers.emplace_back("all");
    }
    options.dispatchers = choose_dispatchers(dispatchers, known_dispatchers, options.is_virtual);
    return options;
}
