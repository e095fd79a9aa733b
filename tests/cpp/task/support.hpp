// What the tests of tasks share.

#ifndef SHUNT_TESTS_TASK_SUPPORT_HPP
#define SHUNT_TESTS_TASK_SUPPORT_HPP

#include "../agent/placements.hpp"
#include "../agent/support.hpp"

#include <shunt/task.hpp>

#include <sys/socket.h>
#include <unistd.h>

using shunt::Agent;
using shunt::Limit;
using shunt::Task;

/// Notes a word when it is destroyed, as a frame's local is by unwinding.
class Noted {
public:
    Noted(Log& log, std::string word) : log_(log), word_(std::move(word)) {}
    Noted(const Noted&) = delete;
    Noted& operator=(const Noted&) = delete;
    ~Noted() { log_.note(word_); }

private:
    Log& log_;
    std::string word_;
};

class SocketPair {
public:
    SocketPair() { REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends_) == 0); }
    SocketPair(const SocketPair&) = delete;
    SocketPair& operator=(const SocketPair&) = delete;
    ~SocketPair() {
        close(ends_[0]);
        close(ends_[1]);
    }

    [[nodiscard]] int reader() const { return ends_[0]; }
    void put(char byte) const { REQUIRE(write(ends_[1], &byte, 1) == 1); }
    [[nodiscard]] char get() const {
        char byte = 0;
        REQUIRE(read(ends_[0], &byte, 1) == 1);
        return byte;
    }

private:
    int ends_[2] = {-1, -1};
};

/// Answers a Number with twice its value, `delay` later.
inline Agent doubler(const shunt::Coop& coop, std::chrono::nanoseconds delay = 0s) {
    const Agent self = coop.agent("doubler");
    self.on([self, delay](const Number& number, const shunt::Message& request) -> Task<> {
        if (delay != 0s) {
            co_await self.after(delay);
        }
        shunt::reply<Number>(request, 2 * number.value);
    });
    return self;
}

#endif
