// shunt_corners: times each feature at sizes a factor of ten apart. A figure that grows with the size is a slow corner.

#include "catalog.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace bench {

void Catalog::add(const std::string& name, std::function<Figure(Count)> run) {
    corners_.push_back({name, std::move(run)});
}

void Catalog::sweep(const std::string& name, const std::vector<Count>& sizes,
                    const std::function<Figure(Count, Count)>& run) {
    for (const Count size : sizes) {
        add(name + '/' + std::to_string(size), [=](Count operations) { return run(size, operations); });
    }
}

std::vector<Count> tenfold(Count first, Count last) {
    std::vector<Count> sizes;
    for (Count size = first; size <= last; size *= 10) {
        sizes.push_back(size);
    }
    return sizes;
}

Figure time_rounds(Count size, Count operations, const std::function<void()>& round) {
    const Count rounds = rounds_of(size, operations);
    const Stopwatch watch;
    for (Count done = 0; done < rounds; ++done) {
        round();
    }
    return watch.per(rounds * size);
}

namespace {

constexpr const char* usage = "usage: shunt_corners [--once] [PREFIX...]\n"
                              "Runs the corners whose names start with a PREFIX; '' is all. With none it lists them.\n"
                              "--once checks each result in one short run, whose figure means little.\n";
constexpr unsigned watchdog_seconds = 60;

Figure measure(const Corner& corner, bool once) {
    constexpr std::chrono::milliseconds enough(60), aim(100);
    Count operations = 200;
    for (;;) {
        const Figure figure = corner.run(operations);
        if (once || figure.span == Clock::duration::zero() || figure.span >= enough) {
            return figure;
        }
        const auto would_fit = static_cast<Count>(std::chrono::duration<double, std::nano>(aim).count() / figure.value);
        operations = std::max(would_fit, 2 * operations);
    }
}

/// A process of its own gives each corner a fresh heap and affinity, and lets the rest run after a crash or a hang.
bool run_apart(const Corner& corner, bool once) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(watchdog_seconds);
        print(corner.name.c_str(), measure(corner, once));
        std::_Exit(0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        std::perror(corner.name.c_str());
        return false;
    }
    if (status != 0) {
        const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
        const char* const cause = signal == SIGALRM ? "out of time" : signal != 0 ? strsignal(signal) : "wrong result";
        std::fprintf(stderr, "%s failed: %s\n", corner.name.c_str(), cause);
    }
    return status == 0;
}

int run_matching(const std::vector<Corner>& corners, const std::vector<std::string>& prefixes, bool once) {
    std::vector<const Corner*> chosen;
    for (const std::string& prefix : prefixes) {
        const std::size_t before = chosen.size();
        for (const Corner& corner : corners) {
            if (corner.name.compare(0, prefix.size(), prefix) == 0) {
                chosen.push_back(&corner);
            }
        }
        if (chosen.size() == before) {
            std::fprintf(stderr, "no corner starts with '%s'\n%s", prefix.c_str(), usage);
            return 2;
        }
    }
    bool all_passed = true;
    for (const Corner* corner : chosen) {
        all_passed &= run_apart(*corner, once);
    }
    return all_passed ? 0 : 1;
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::Catalog catalog;
    bench::add_message_corners(catalog);
    bench::add_routing_corners(catalog);
    bench::add_scale_corners(catalog);
    bench::add_c_corners(catalog);
    bench::add_device_sim_corners(catalog, argv[0]);

    const bool once = argc > 1 && std::strcmp(argv[1], "--once") == 0;
    const std::vector<std::string> prefixes(argv + (once ? 2 : 1), argv + argc);
    if (!prefixes.empty()) {
        return bench::run_matching(catalog.corners(), prefixes, once);
    }
    for (const bench::Corner& corner : catalog.corners()) {
        std::puts(corner.name.c_str());
    }
    return 0;
}
