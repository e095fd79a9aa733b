// What the programs share. They are written against Shunt's API, and the same source is built for SObjectizer.

#ifndef SHUNT_BENCH_PROGRAMS_PROGRAM_HPP
#define SHUNT_BENCH_PROGRAMS_PROGRAM_HPP

#include "../harness.hpp"

#ifdef BENCH_SOBJECTIZER
#include "../peers/sobjectizer_as_shunt.hpp"
#else
#include <shunt.hpp>
namespace bench {
namespace runtime = shunt;
} // namespace bench
#endif

#include <map>
#include <string>

namespace bench {

/// A program's parameters, by name.
using Sizes = std::map<std::string, Count>;

struct Program {
    const char* name;
    Figure (*run)(const Sizes&);
    Sizes defaults;
};

std::vector<Program> traffic_programs();
std::vector<Program> lifetime_programs();
std::vector<Program> latency_programs();
/// Pairs that differ in one of Shunt's options.
std::vector<Program> option_programs();

/// An agent's own count, on cache lines of its own.
struct alignas(128) Counter {
    Count value = 0;
};

/// A draft coop on a pool of `workers` threads.
struct PoolRig {
    explicit PoolRig(const Sizes& sizes)
        : pool(runtime::thread_pool(env, static_cast<unsigned>(sizes.at("workers")))), coop(env, pool) {}

    std::vector<runtime::Agent> add_agents(Count count) {
        std::vector<runtime::Agent> agents;
        agents.reserve(count);
        while (agents.size() < count) {
            agents.push_back(coop.agent());
        }
        return agents;
    }

    /// Starts the coop, calls `begin()`, and times from there until a handler has stopped the environment.
    template <class Begin>
    Figure time(Count operations, const Begin& begin) {
        coop.start();
        const Stopwatch watch;
        begin();
        env.wait();
        return watch.per(operations);
    }

    /// Stops the environment with the last payment.
    void pay(Debt& debt, Count amount) {
        if (debt.pay(amount)) {
            env.stop();
        }
    }

    runtime::Environment env;
    const runtime::Dispatcher pool;
    runtime::Coop coop;
};

inline std::vector<runtime::Mbox> mboxes_of(const std::vector<runtime::Agent>& agents) {
    std::vector<runtime::Mbox> mboxes;
    mboxes.reserve(agents.size());
    for (const runtime::Agent& agent : agents) {
        mboxes.push_back(agent.mbox());
    }
    return mboxes;
}

/// A number below `range` that looks random, and is the same in every run.
constexpr Count pick(Count seed, Count range) { return ((seed * 0xD1B54A32D192ED03) >> 32U) % range; }

} // namespace bench

#endif
