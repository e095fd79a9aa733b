// Devices whose slow inits and quick I/O share a pool of threads, under four dispatchers side by side.
//
// Read manager.hpp first, then dispatchers.hpp and tricky.hpp.

#include "report.hpp"
#include "run.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <fstream>
#include <iostream>
#include <list>

namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

std::atomic<bool> interrupted{false};

void catch_signals() {
    for (const int number : {SIGINT, SIGTERM}) {
        std::signal(number, [](int) { interrupted = true; });
    }
    // Ctrl-C also ends a `tee` that reads our output, and the files must still be written.
    std::signal(SIGPIPE, SIG_IGN);
}

/// Returns `until`, or if Ctrl-C came first, the time since `start`.
Seconds sleep_until(Clock::time_point start, Seconds until) {
    for (Seconds now = Clock::now() - start; now < until; now = Clock::now() - start) {
        if (interrupted) {
            return now;
        }
        std::this_thread::sleep_for(std::min<Seconds>(until - now, 50ms));
    }
    return until;
}

Results simulate(const Options& options, std::ostream& console) {
    std::list<Run> runs;
    for (const std::string& name : options.dispatchers) {
        const auto has_name = [&](const Contender& contender) { return contender.name == name; };
        try {
            runs.emplace_back(*std::find_if(contenders.begin(), contenders.end(), has_name), options);
        } catch (const std::exception& error) {
            throw std::runtime_error("cannot start the threads of " + name + ": " + error.what());
        }
    }
    print_heading(console, options);

    const Clock::time_point start = Clock::now();
    for (Run& run : runs) {
        run.start();
    }
    Seconds now = 0s;
    for (bool is_last = false; !is_last;) {
        now = sleep_until(start, std::min(now + 1s, options.duration));
        is_last = interrupted || now >= options.duration;
        std::vector<Interval> intervals;
        intervals.reserve(runs.size());
        for (Run& run : runs) {
            intervals.push_back(run.close_interval(now.count(), is_last));
        }
        print_progress(console, intervals);
    }

    Results results;
    std::transform(runs.begin(), runs.end(), std::back_inserter(results), [](Run& run) { return run.finish(); });
    return results;
}

bool save(const Output& output, const Options& options, const Results& results) {
    std::ofstream file;
    if (!output.is_stdout()) {
        file.open(output.path);
    }
    std::ostream& out = output.is_stdout() ? std::cout : file;
    write_report(out, output.format, options, results);
    if (!out.flush()) {
        std::cerr << "device_sim: " << output.option << " cannot write '" << output.path
                  << "': " << std::strerror(errno) << '\n';
    }
    return out.good();
}

} // namespace

int main(int argc, char** argv) try {
    std::vector<std::string> names(contenders.size());
    std::transform(contenders.begin(), contenders.end(), names.begin(), std::mem_fn(&Contender::name));
    const Options options = parse_options(argc, argv, names);
    if (options.wants_help) {
        std::cout << usage;
        return 0;
    }
    const auto& outputs = options.outputs;
    std::ostream& console =
        std::any_of(outputs.begin(), outputs.end(), std::mem_fn(&Output::is_stdout)) ? std::cerr : std::cout;

    catch_signals();
    const Results results = simulate(options, console);
    print_table(console, results, static_cast<double>(std::clock()) / CLOCKS_PER_SEC);

    bool all_saved = true;
    for (const Output& output : outputs) {
        all_saved &= save(output, options, results);
    }
    return all_saved ? 0 : 1;
} catch (const UsageError& error) {
    std::cerr << "device_sim: " << error.what() << "\nTry 'device_sim --help'.\n";
    return 2;
} catch (const std::exception& error) {
    std::cerr << "device_sim: " << error.what() << '\n';
    return 1;
}
