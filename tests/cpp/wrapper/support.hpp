// What the wrapper's tests share. Most run in virtual time, where every callback is on the test's own thread.

#ifndef SHUNT_TESTS_WRAPPER_SUPPORT_HPP
#define SHUNT_TESTS_WRAPPER_SUPPORT_HPP

#include <shunt.hpp>

#include <doctest/doctest.h>

#include <memory>
#include <string>
#include <vector>

using namespace std::chrono_literals;

struct Tick {};

struct Reading {
    unsigned device;
    double value;
};

struct Job {
    std::unique_ptr<int> work;
};

using Log = std::vector<std::string>;

/// An environment in virtual time with one draft agent. It records failures and dead letters.
struct Rig {
    Log log;
    Log failures;
    std::vector<shunt::DropReason> dropped;
    shunt::Environment env{shunt::Clock::virtual_time};
    shunt::Coop coop{env};
    shunt::Agent agent = coop.agent("subject");

    Rig() {
        env.on_failure([this](const shunt::Event& event) { failures.emplace_back(event.detail()); });
        env.on_dead_letter([this](const shunt::Event& event) { dropped.push_back(event.reason()); });
    }

    void start() const {
        coop.start();
        env.run_until_idle();
    }
};

/// The error that `call` throws, or one with Status::ok.
template <class F>
shunt::Error error_of(const F& call) {
    try {
        call();
    } catch (const shunt::Error& error) {
        return error;
    }
    return {shunt::Status::ok, ""};
}

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// The type of another source file's `Local`, which is in an anonymous namespace.
shunt::Type foreign_local_type();
/// The type of Reading, as another source file sees it.
shunt::Type foreign_reading_type();

#endif
