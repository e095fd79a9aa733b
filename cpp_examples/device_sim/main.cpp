// Devices whose slow inits and quick I/O share a pool of threads, under four dispatchers side by side.
//
// Read manager.hpp first, then dispatchers.hpp and tricky.hpp.

#include "command_line.hpp"
#include "nodes.hpp"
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
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Enough for the whole of a run with the default settings.
constexpr std::size_t timeline_events = 262'144;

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

std::list<Run> prepare(const Options& options) {
    std::list<Run> runs;
    for (const std::string& name : options.dispatchers) {
        const auto has_name = [&](const Contender& contender) { return contender.name == name; };
        try {
            runs.emplace_back(*std::find_if(contenders.begin(), contenders.end(), has_name), options);
        } catch (const std::exception& error) {
            throw std::runtime_error("cannot start the threads of " + name + ": " + error.what());
        }
    }
    const auto is_trace = [](const Output& output) { return output.format == Format::trace; };
    if (std::any_of(options.outputs.begin(), options.outputs.end(), is_trace)) {
        runs.front().env().start_timeline(timeline_events);
    }
    return runs;
}

std::vector<shunt::Page> serve_pages(const std::list<Run>& runs, const Options& options, std::ostream& console) {
    std::vector<shunt::Page> pages;
    if (options.is_live) {
        for (const Run& run : runs) {
            run.env().set_timing(true);
            const std::string& name = options.dispatchers[pages.size()];
            const std::string url = pages.emplace_back(run.env()).url();
            console << "The live page of " << name << " is at " << url << '\n';
        }
        console << std::endl;
    }
    return pages;
}

Results simulate(std::list<Run>& runs, OtherNodes& others, const Options& options, std::ostream& console) {
    print_heading(console, options);

    const Clock::time_point start = Clock::now();
    for (Run& run : runs) {
        run.start();
    }
    others.start(runs);
    Seconds now = 0s;
    for (bool is_last = false; !is_last;) {
        now = std::min(now + 1s, options.duration);
        if (options.is_virtual) {
            for (const Run& run : runs) {
                run.advance_to(std::chrono::round<Time>(now));
            }
        } else {
            now = sleep_until(start, now);
        }
        is_last = interrupted || now >= options.duration;
        const std::vector<Load> loads = others.measure(is_last);
        std::vector<Interval> intervals;
        intervals.reserve(runs.size());
        for (Run& run : runs) {
            intervals.push_back(run.close_interval(now.count(), is_last, loads[intervals.size()]));
        }
        print_progress(console, intervals);
    }

    Results results;
    std::transform(runs.begin(), runs.end(), std::back_inserter(results), [](Run& run) { return run.finish(); });
    return results;
}

bool save_timeline(const Output& output, const Run& run) try {
    run.env().write_timeline(output.is_stdout() ? "/dev/stdout" : output.path);
    return true;
} catch (const shunt::Error& error) {
    std::cerr << "device_sim: " << output.option << ": " << error.what() << '\n';
    return false;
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
    std::vector<KnownDispatcher> known(contenders.size());
    std::transform(contenders.begin(), contenders.end(), known.begin(), [](const Contender& contender) {
        return KnownDispatcher{contender.name, contender.has_own_threads};
    });
    const Options options = parse_options(argc, argv, known);
    if (options.wants_help) {
        std::cout << usage;
        return 0;
    }
    if (options.wants_version) {
        std::cout << "device_sim (Shunt) " << shunt_version() << '\n';
        return 0;
    }
    const auto& outputs = options.outputs;
    std::ostream& console =
        std::any_of(outputs.begin(), outputs.end(), std::mem_fn(&Output::is_stdout)) ? std::cerr : std::cout;

    catch_signals();
    const Clock::time_point start = Clock::now();
    std::list<Run> runs = prepare(options);
    if (options.node != 0) {
        serve_first_node(options, runs);
        return 0;
    }
    OtherNodes others(options, runs, {argv, argv + argc});
    const std::vector<shunt::Page> pages = serve_pages(runs, options, console);
    const Results results = simulate(runs, others, options, console);
    print_table(console, results);
    const double duration_s = results.front().intervals.back().end_s;
    if (options.is_virtual) {
        const double real_ms = Milliseconds(Clock::now() - start).count();
        console << fixed(duration_s, 1) << " s of virtual time took " << time_text(real_ms) << '.' << std::endl;
    } else {
        const double cpu_s = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
        console << (options.nodes == 1 ? "The whole process used " : "The first node used ")
                << fixed(100 * cpu_s / duration_s, 1) << "% of one core." << std::endl;
    }

    bool all_saved = true;
    for (const Output& output : outputs) {
        all_saved &=
            output.format == Format::trace ? save_timeline(output, runs.front()) : save(output, options, results);
    }
    return all_saved ? 0 : 1;
} catch (const UsageError& error) {
    std::cerr << "device_sim: " << error.what() << "\nTry 'device_sim --help'.\n";
    return 2;
} catch (const std::exception& error) {
    std::cerr << "device_sim: " << error.what() << '\n';
    return 1;
}
