// A gateway for thousands of TCP devices on a handful of threads: an agent for each device, and one writer.
//
// Read device.hpp first, then writer.hpp.

#include "device.hpp"
#include "mock_devices.hpp"
#include "options.hpp"
#include "writer.hpp"

#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <memory>

namespace {

struct CloseFile {
    void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

struct Totals {
    Word ever_online;
    Word reconnects;
    Word samples_read;
    Word samples_written;
    int peak_threads;
    double poll_p99_ms;
};

std::atomic<bool> interrupted{false};

void catch_signals() {
    for (const int number : {SIGINT, SIGTERM}) {
        std::signal(number, [](int) { interrupted = true; });
    }
    std::signal(SIGPIPE, SIG_IGN);
}

void allow_descriptors_for(unsigned devices) {
    const rlim_t needed = devices + 64;
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = std::max(limit.rlim_cur, needed);
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0) {
        throw std::runtime_error(std::to_string(devices) + " devices need " + std::to_string(needed) +
                                 " descriptors, and the hard limit (ulimit -Hn) is " + std::to_string(limit.rlim_max));
    }
}

File create(const char* option, const std::string& path) {
    File file(std::fopen(path.c_str(), "w"));
    if (!file) {
        throw UsageError(option + (" cannot write '" + path + "': ") + std::strerror(errno));
    }
    return file;
}

/// 0 where the system does not tell.
int count_threads() {
    std::ifstream status("/proc/self/status");
    int count = 0;
    for (std::string word; status >> word && word != "Threads:";) {
    }
    status >> count;
    return count;
}

Totals run(const Options& options, std::uint16_t port, std::FILE* output) {
    Site site;
    Written written;
    const shunt::Environment env(shunt::EnvironmentOptions().reaction(shunt::Reaction::stop).max_blocking_threads(1));
    const shunt::Coop coop(env, shunt::one_thread(env, "devices"));
    site.port = port;
    site.writer = coop.make_with<Writer>({"writer", shunt::one_thread(env, "writer")}, output, written);
    for (Word device = 0; device != options.devices; ++device) {
        const shunt::Agent agent = coop.agent();
        agent.spawn(run_device(agent, site, device));
    }
    coop.start();

    // A writer that fails stops the environment, and the wait then throws.
    int peak_threads = 0;
    const auto runs_on = [&] {
        peak_threads = std::max(peak_threads, count_threads());
        return env.try_wait(5ms) == shunt::Status::timeout;
    };
    const auto end = Clock::now() + options.duration;
    while (runs_on() && !interrupted && Clock::now() < end) {
    }
    // A stop would give up on a writer that is stuck for a second. This waits for it, however long that takes.
    site.is_closing = true;
    while (written.samples != site.samples_read && runs_on()) {
    }
    env.stop();
    while (runs_on()) {
    }
    env.wait();
    return {site.ever_online, site.reconnects, site.samples_read,
            written.samples,  peak_threads,    written.latencies.summary().p99_ms};
}

void print_summary(std::FILE* out, const Options& options, const Totals& totals) {
    std::fprintf(out, "%" PRIu64 " of %u devices came online, with %" PRIu64 " reconnects, on at most %d threads.\n",
                 totals.ever_online, options.devices, totals.reconnects, totals.peak_threads);
    std::fprintf(out,
                 "%" PRIu64 " samples were read and %" PRIu64 " written. 99%% of the polls took at most %.1f ms.\n",
                 totals.samples_read, totals.samples_written, totals.poll_p99_ms);
}

void write_json(std::FILE* out, const Options& options, const Totals& totals) {
    std::fprintf(out,
                 "{\"devices\": %u, \"ever_online\": %" PRIu64 ", \"samples_read\": %" PRIu64
                 ", \"samples_written\": %" PRIu64 ", \"peak_threads\": %d, \"poll_p99_ms\": %.3f}\n",
                 options.devices, totals.ever_online, totals.samples_read, totals.samples_written, totals.peak_threads,
                 totals.poll_p99_ms);
    if (std::fflush(out) != 0) {
        throw std::system_error(errno, std::generic_category(), "--json cannot write '" + options.json + "'");
    }
}

} // namespace

int main(int argc, char** argv) try {
    const Options options = parse_options(argc, argv);
    if (options.wants_help) {
        std::fputs(usage, stdout);
        return 0;
    }
    allow_descriptors_for(options.devices);
    catch_signals();
    const File output = create("--output", options.output);
    const bool json_to_stdout = options.json == "-";
    const File json = options.json.empty() || json_to_stdout ? nullptr : create("--json", options.json);

    const MockDevices devices;
    const Totals totals = run(options, devices.port(), output.get());
    print_summary(json_to_stdout ? stderr : stdout, options, totals);
    if (!options.json.empty()) {
        write_json(json_to_stdout ? stdout : json.get(), options, totals);
    }
    return totals.samples_written == totals.samples_read ? 0 : 1;
} catch (const UsageError& error) {
    std::fprintf(stderr, "gateway: %s\nTry 'gateway --help'.\n", error.what());
    return 2;
} catch (const std::exception& error) {
    std::fprintf(stderr, "gateway: %s\n", error.what());
    return 1;
}
