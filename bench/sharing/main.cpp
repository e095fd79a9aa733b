// Counts, for each message, the library's writes to cache lines that workers share. scripts/count-sharing runs it.
//
// The load grows with the pool. Each handler offers its processor, so that the workers interleave message by message,
// as they would with a core each.

#include "probes.hpp"

#include <shunt.hpp>

#include <atomic>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

struct Token {
    std::uint64_t state;
};
struct Unused {};

constexpr std::uint64_t warm_up = 20'000;
constexpr std::uint64_t messages = 200'000;
constexpr std::uint64_t tokens_per_worker = 4;
constexpr std::uint64_t agents_per_token = 8;

shunt::DispatcherOptions options_for(const std::string& path, std::uint32_t workers) {
    shunt::DispatcherOptions options(workers);
    options.on_thread_start(count_this_thread);
    if (path == "lanes") {
        options.lanes({shunt::lane<Unused>("slow").priority(-1).max_workers(1)});
    } else if (path == "capped_lane") {
        options.threads(workers + 1).lanes({shunt::lane<Token>("slow").priority(-1).max_workers(workers)});
    }
    return options;
}

void count(const std::string& path, std::uint32_t workers) {
    const std::uint64_t tokens = tokens_per_worker * workers;
    std::vector<shunt::Agent> agents(path == "one_thread_safe_agent" ? 1 : tokens * agents_per_token);
    std::atomic<std::uint64_t> handled{0};
    Sharing sharing;
    const shunt::Environment env;
    const shunt::Coop coop(env, shunt::pool(env, options_for(path, workers)));
    for (std::uint64_t index = 0; index < agents.size(); ++index) {
        // Unless the traffic is random, each token goes round a ring of its own.
        const std::uint64_t next = (index - index % agents_per_token + (index + 1) % agents_per_token) % agents.size();
        const auto pass = [&, next, is_random = path == "random"](const Token& token) {
            std::this_thread::yield();
            const std::uint64_t number = ++handled;
            const std::uint64_t state = token.state * 6364136223846793005U + 1442695040888963407U;
            if (number == warm_up) {
                start_counting();
            } else if (number == warm_up + messages) {
                sharing = stop_counting();
                env.stop(shunt::Backlog::discard);
            }
            shunt::send(agents[is_random ? (state >> 33U) % agents.size() : next], Token{state});
        };
        agents[index] = coop.agent();
        const bool is_thread_safe = path.find("thread_safe") != std::string::npos;
        (is_thread_safe ? agents[index].thread_safe() : shunt::Subscriber(agents[index])).on(pass);
    }
    coop.start();
    for (std::uint64_t token = 0; token < tokens; ++token) {
        shunt::send(agents[token * agents_per_token % agents.size()], Token{token});
    }
    env.wait();
    const auto each = [](std::uint64_t total) { return static_cast<double>(total) / messages; };
    std::printf("%-22s %7u %13.1f %6.2f %12.3f\n", path.c_str(), workers, each(sharing.shared_writes),
                each(sharing.misses), each(sharing.misses_of_busiest_line));
}

} // namespace

int main(int argc, char** argv) {
    if (argc != 3) {
        std::puts("path                   workers shared_writes misses busiest_line");
        return 0;
    }
    count(argv[1], static_cast<std::uint32_t>(std::stoul(argv[2])));
}
