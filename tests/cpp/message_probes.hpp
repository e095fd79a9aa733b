// What the tests of messages, mboxes, timers and requests observe with.

#ifndef SHUNT_TESTS_MESSAGE_PROBES_HPP
#define SHUNT_TESTS_MESSAGE_PROBES_HPP

#include <shunt.hpp>

#include <doctest/doctest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace probes {

using namespace std::chrono_literals;
using shunt::DropReason;
using shunt::Status;
using Ints = std::vector<int>;
using Reasons = std::vector<DropReason>;

inline constexpr auto watchdog = 60s;

/// Counts the payloads of one test, all of which must be gone when it ends.
struct Census {
    std::atomic<int> alive{0};

    ~Census() { CHECK(alive == 0); }
};

/// A payload that can be neither copied nor moved, so a second destruction shows in the census.
struct Tracked {
    Census& census;
    int value;

    explicit Tracked(Census& owner, int number = 0) : census(owner), value(number) { ++census.alive; }
    Tracked(const Tracked&) = delete;
    Tracked& operator=(const Tracked&) = delete;
    ~Tracked() { --census.alive; }
};

/// A payload whose destructor calls back in.
struct LastWords {
    std::function<void()> say;

    explicit LastWords(std::function<void()> action) : say(std::move(action)) {}
    LastWords(const LastWords&) = delete;
    LastWords& operator=(const LastWords&) = delete;
    ~LastWords() { say(); }
};

struct Signal {};

/// An environment in virtual time that records its dead letters and failures.
struct Rig {
    Census census;
    Reasons dead;
    std::vector<std::string> failures;
    shunt::Environment env{shunt::Clock::virtual_time, shunt::Reaction::ignore};

    Rig() {
        env.on_dead_letter([this](const shunt::Event& event) { dead.push_back(event.reason()); });
        env.on_failure([this](const shunt::Event& event) { failures.emplace_back(event.detail()); });
    }

    /// Starts an agent that `define` has subscribed.
    shunt::Agent spawn(const std::function<void(const shunt::Agent&)>& define) const {
        const shunt::Coop coop(env);
        shunt::Agent agent = coop.agent();
        define(agent);
        coop.start();
        return agent;
    }

    [[nodiscard]] bool failed_once_with(const char* text) const {
        return failures.size() == 1 && failures.front().find(text) != std::string::npos;
    }
};

/// Takes the numbers that wait in a chain.
inline Ints drain(const shunt::Mchain& chain) {
    Ints values;
    while (const shunt::Message message = chain.receive(0s)) {
        values.push_back(message.is<int>() ? message.as<int>() : message.as<Tracked>().value);
    }
    return values;
}

/// The status that `action` throws.
inline Status thrown_by(const std::function<void()>& action) {
    try {
        action();
    } catch (const shunt::Error& error) {
        return error.status();
    }
    return Status::ok;
}

inline bool last_error_has(const char* text) { return shunt::last_error().find(text) != std::string::npos; }

} // namespace probes

#endif
