// What the tests of agents, coops and environments share.

#ifndef SHUNT_TESTS_AGENT_SUPPORT_HPP
#define SHUNT_TESTS_AGENT_SUPPORT_HPP

#include <doctest/doctest.h>
#include <shunt.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

using namespace std::chrono_literals;
using shunt::DropReason;
using shunt::Status;

inline constexpr auto watchdog = 60s;

struct Number {
    int value;
};
struct Other {
    int value;
};
struct Go {};
struct Boom {};

[[noreturn]] inline void explode(const Boom& /*boom*/) { throw std::runtime_error("boom"); }

/// Words in the order that they were noted, from any thread.
class Log {
public:
    void note(const std::string& word) {
        const std::lock_guard lock(mutex_);
        text_ += (text_.empty() ? "" : " ") + word;
    }
    void note(int number) { note(std::to_string(number)); }

    /// A hook that notes `word`.
    auto noting(std::string word) {
        return [this, word = std::move(word)] { note(word); };
    }

    /// Returns the words so far, and forgets them.
    std::string take() {
        const std::lock_guard lock(mutex_);
        return std::exchange(text_, "");
    }

private:
    std::mutex mutex_;
    std::string text_;
};

class Latch {
public:
    void open() {
        const std::lock_guard lock(mutex_);
        open_ = true;
        opened_.notify_all();
    }
    void wait() {
        std::unique_lock lock(mutex_);
        REQUIRE(opened_.wait_for(lock, watchdog, [this] { return open_; }));
    }

private:
    std::mutex mutex_;
    std::condition_variable opened_;
    bool open_ = false;
};

/// An environment in virtual time with one draft, which logs its dead letters and failures.
struct Bench {
    Log log;
    Log failures;
    shunt::Environment env{shunt::Clock::virtual_time};
    shunt::Coop coop{env};

    Bench() {
        env.on_dead_letter([this](const shunt::Event& event) {
            const auto* number = event.payload<Number>();
            log.note(to_string(event.reason()) + (number != nullptr ? ":" + std::to_string(number->value) : ""));
        });
        env.on_failure([this](const shunt::Event& event) { failures.note(std::string(event.detail())); });
    }

    auto noting_numbers() {
        return [this](const Number& number) { log.note(number.value); };
    }

    /// Runs until idle, or for `time`, and returns what was logged.
    std::string run(std::chrono::nanoseconds time = 0s) {
        env.advance(time);
        return log.take();
    }
};

template <class F>
Status status_of(F call) {
    try {
        call();
    } catch (const shunt::Error& error) {
        return error.status();
    }
    return Status::ok;
}

#endif
