// What the tests of virtual time share.

#ifndef SHUNT_TESTS_SIMULATION_SUPPORT_HPP
#define SHUNT_TESTS_SIMULATION_SUPPORT_HPP

#include <doctest/doctest.h>
#include <shunt.hpp>

#include <chrono>
#include <string>
#include <utility>

using namespace std::chrono_literals;
using shunt::Status;

struct Go {};
struct Slow {};
struct Quick {};

inline constexpr shunt::Clock both_ways[]{shunt::Clock::virtual_time, shunt::Clock::virtual_time_on_helpers};

/// An environment in virtual time, and a log that needs no lock because one thing runs at a time.
struct World {
    std::string log;
    shunt::Environment env;

    explicit World(shunt::Clock clock = shunt::Clock::virtual_time) : env(clock) {}

    /// Notes `word@milliseconds`.
    void note(const std::string& word) { log += (log.empty() ? "" : " ") + word + "@" + std::to_string(now_ms()); }
    std::string take() { return std::exchange(log, ""); }
    [[nodiscard]] long long now_ms() const { return env.now() / 1ms; }

    /// An agent that notes when it begins on a `T`, and then sleeps.
    template <class T = Go>
    shunt::Agent sleeper(const shunt::Coop& coop, const std::string& name, std::chrono::milliseconds time,
                         std::uint32_t priority = 0) {
        const shunt::Agent agent = coop.agent(shunt::AgentOptions(name).priority(priority));
        agent.on([this, agent, name, time](const T&, const shunt::Message& request) {
            note(name);
            agent.sleep(time);
            shunt::reply(request, 1);
        });
        return agent;
    }
};

/// The status and the text that `call` throws.
template <class F>
std::pair<Status, std::string> error_of(F call) {
    try {
        call();
    } catch (const shunt::Error& error) {
        return {error.status(), error.what()};
    }
    return {Status::ok, ""};
}

inline bool contains(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

#endif
