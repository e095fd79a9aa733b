// What the tests of urgent, deferred and batched types share.

#ifndef SHUNT_TESTS_REORDERING_SUPPORT_HPP
#define SHUNT_TESTS_REORDERING_SUPPORT_HPP

#include "../agent/placements.hpp"

using shunt::Agent;
using shunt::Batch;
using shunt::Coop;
using shunt::Limit;
using shunt::Message;
using shunt::State;

struct Alarm {
    int value;
};

/// One agent in a draft, in virtual time.
struct Single : Bench {
    Agent agent = coop.agent();

    /// A handler that notes a `T` with this letter in front.
    template <class T>
    auto noting(const char* letter) {
        return [this, letter](const T& message) { log.note(letter + std::to_string(message.value)); };
    }

    /// A handler that notes a batch as "[1,2]".
    auto noting_batches() {
        return [this](const Batch<Number>& batch) {
            std::string text;
            for (const Number& number : batch) {
                text += (text.empty() ? "[" : ",") + std::to_string(number.value);
            }
            log.note(text + "]");
        };
    }

    /// Registers a supervised coop in which `fill` sets `agent` up. A Boom to `sibling` restarts it.
    void supervise(const std::function<void()>& fill) {
        shunt::supervise(env, [this, fill](Coop& draft) {
            agent = draft.agent();
            sibling = draft.agent().on(explode);
            ++lives;
            fill();
        });
    }

    shunt::Mbox sibling;
    int lives = 0;
};

inline int last_digit(const Number& number) { return number.value % 10; }

#endif
