// One dispatcher of each sort that takes a path of its own through the core.

#ifndef SHUNT_TESTS_AGENT_PLACEMENTS_HPP
#define SHUNT_TESTS_AGENT_PLACEMENTS_HPP

#include "../dispatch/support.hpp"

#include <numeric>

/// A custom dispatcher with two threads, which read demands from an mchain.
class ChainPlacer {
public:
    explicit ChainPlacer(const shunt::EnvironmentRef& env) : demands_(env) {
        for (std::thread& thread : threads_) {
            thread = std::thread([this] {
                while (auto demand = demands_.receive<shunt::Demand>()) {
                    demand->run();
                }
            });
        }
    }
    ~ChainPlacer() {
        demands_.close();
        for (std::thread& thread : threads_) {
            thread.join();
        }
    }

    void push(shunt::Demand demand) const { shunt::send(demands_, std::move(demand)); }

private:
    shunt::Mchain demands_;
    std::thread threads_[2];
};

enum class Placement { one_thread, active_object, priority, pool, coop_fifo, lanes, custom, host };

inline constexpr Placement placements[] = {Placement::one_thread, Placement::active_object, Placement::priority,
                                           Placement::pool,       Placement::coop_fifo,     Placement::lanes,
                                           Placement::custom,     Placement::host};

/// An environment in real time with one such dispatcher, which counts its dead letters and failures. Declare what the
/// handlers refer to before it.
struct Stage {
    std::atomic<int> dead_letters{0};
    Count failures;
    shunt::Environment env;
    std::thread host;
    shunt::Dispatcher dispatcher;

    explicit Stage(Placement placement = Placement::pool) : dispatcher(make(placement)) {
        env.on_dead_letter([this](const shunt::Event&) { ++dead_letters; });
        env.on_failure([this](const shunt::Event&) { failures.add(); });
    }
    ~Stage() {
        env.stop(shunt::Backlog::discard);
        if (host.joinable()) {
            host.join();
        }
    }

    void shutdown() const { env.shutdown(shunt::Backlog::drain, watchdog); }

private:
    shunt::Dispatcher make(Placement placement) {
        switch (placement) {
        case Placement::one_thread:
            return shunt::one_thread(env);
        case Placement::active_object:
            return shunt::active_object(env);
        case Placement::priority:
            return shunt::strict_priority(env);
        case Placement::pool:
            return shunt::pool(env, 3);
        case Placement::coop_fifo:
            return shunt::pool(env, DispatcherOptions(3).coop_fifo());
        case Placement::lanes:
            return shunt::pool(env, DispatcherOptions(3).lanes({shunt::lane<Number>("numbers").max_workers(2)}));
        case Placement::custom:
            return shunt::make_dispatcher<ChainPlacer>(env, "custom", env);
        case Placement::host:
            break;
        }
        shunt::HostDispatcher loop(env);
        Latch is_taken;
        host = std::thread([loop, &is_taken] {
            // Until its first poll, a host dispatcher belongs to the thread that made it.
            loop.poll();
            is_taken.open();
            loop.run();
        });
        is_taken.wait();
        return shunt::Dispatcher(std::move(loop));
    }
};

/// Runs `body(placement)` for each, and names it in a failed check.
inline void for_each_placement(const std::function<void(Placement)>& body) {
    for (const Placement placement : placements) {
        CAPTURE(placement);
        body(placement);
    }
}

/// Sends the numbers from `first` up to, and without, `end`.
inline void send_range(shunt::Destination to, int first, int end) {
    for (int value = first; value != end; ++value) {
        shunt::send<Number>(to, value);
    }
}

inline std::vector<int> range(int first, int end) {
    std::vector<int> values(static_cast<std::size_t>(end - first));
    std::iota(values.begin(), values.end(), first);
    return values;
}

#endif
