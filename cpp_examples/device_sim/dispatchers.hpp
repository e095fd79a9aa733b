// The four ways to run the manager. Nothing else differs between the runs.

#pragma once

#include "manager.hpp"
#include "tricky.hpp"

#include <shunt.hpp>

#include <array>

inline shunt::Dispatcher fifo(const shunt::Environment& env, const Options& options) {
    return shunt::pool(env, shunt::DispatcherOptions("fifo").threads(options.threads));
}

inline shunt::Dispatcher tricky(const shunt::Environment& env, const Options& options) {
    return shunt::make_dispatcher<Tricky<Init, Reinit>>(env, "tricky", env, options.threads);
}

/// Yields to every other message, and takes at most three fifths of the threads.
inline shunt::Lane slow_lane(std::uint32_t threads) {
    return shunt::lane<Init, Reinit>("slow").priority(-1).max_workers(threads * 3 / 5);
}

inline shunt::Dispatcher lanes(const shunt::Environment& env, const Options& options) {
    const std::uint32_t threads = options.threads;
    return shunt::pool(env, shunt::DispatcherOptions("lanes").threads(threads).lanes({slow_lane(threads)}));
}

inline shunt::Dispatcher elastic(const shunt::Environment& env, const Options& options) {
    const std::uint32_t most = options.max_threads;
    return shunt::pool(env, shunt::DispatcherOptions("elastic").threads(2).elastic(most).lanes({slow_lane(most)}));
}

struct Contender {
    const char* name;
    const char* summary;
    shunt::Dispatcher (*make)(const shunt::Environment&, const Options&);
    /// Virtual time cannot take turns with such threads.
    bool has_own_threads = false;
};

inline constexpr std::array<Contender, 4> contenders{{
    {"fifo", "one queue for all work", fifo},
    {"tricky", "custom: threads kept for I/O", tricky, true},
    {"lanes", "I/O first, slow work capped", lanes},
    {"elastic", "lanes, and threads on demand", elastic},
}};
