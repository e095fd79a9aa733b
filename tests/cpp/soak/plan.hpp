// A seeded random pipeline: which features each stage combines, and how it ends.

#ifndef SHUNT_TESTS_SOAK_PLAN_HPP
#define SHUNT_TESTS_SOAK_PLAN_HPP

#include "dice.hpp"

#include <string>
#include <vector>

/// How an item gets to one of a stage's workers.
enum class Inlet { direct, round_robin, fed_chain, filtered_broadcast, binding, transform };
/// `wait_long` and `redirect` lose nothing.
enum class Bound { none, refuse, drop_newest, drop_oldest, wait_briefly, wait_long, redirect };
/// With `resting`, a worker goes after each item into a state that takes none, until a time limit brings it back.
enum class States { none, alternating, resting };
/// How a worker passes an item on.
enum class Exit { send, forward, after_asking, delayed };
enum class Threads {
    one,
    pool,
    lanes,
    elastic,
    coop_fifo,
    priority,
    one_each,
    custom_chain,
    custom_shuffled,
    in_place
};
/// An agent that is always busy. `flood` has thread-safe handlers and a backlog.
enum class Noise { self_sender, ping_pong, flood, periodic };
enum class Ending { at_rest, drain_environment, drain_coops, discard };

template <class Choice>
Choice up_to(Choice last) {
    return static_cast<Choice>(below(static_cast<unsigned>(last) + 1));
}

struct StagePlan {
    Inlet inlet = up_to(Inlet::transform);
    Bound bound = one_in(2) ? Bound::none : up_to(Bound::redirect);
    States states = one_in(2) ? States::none : up_to(States::resting);
    Exit exit = up_to(Exit::delayed);
    unsigned workers = 1 + below(3);
    unsigned capacity = 1 + below(one_in(2) ? 3 : 40);
    unsigned dispatcher = 0;
    bool is_thread_safe = one_in(3);
    /// Its workers fail on some items, and are restarted.
    bool is_supervised = one_in(4);
    bool has_own_coop = one_in(2);
};

struct NoisePlan {
    Noise kind = up_to(Noise::periodic);
    unsigned dispatcher = 0;
};

struct Plan {
    Ending ending = one_in(3) ? Ending::at_rest : up_to(Ending::discard);
    unsigned senders = 1 + below(3);
    unsigned items = senders * (1 + below(one_in(4) ? 600 : 60));
    std::vector<Threads> dispatchers = std::vector<Threads>(1 + below(3));
    std::vector<StagePlan> stages = std::vector<StagePlan>(1 + below(6));
    std::vector<NoisePlan> noises = std::vector<NoisePlan>(below(4));

    /// Rules out the combinations that are the program's own mistake, such as waiting for a thread that it occupies.
    Plan() {
        const bool may_wait = !one_in(4);
        for (Threads& threads : dispatchers) {
            threads = up_to(may_wait ? Threads::custom_shuffled : Threads::in_place);
        }
        const auto shared = static_cast<unsigned>(dispatchers.size());
        const auto add_dispatcher = [&] {
            dispatchers.push_back(up_to(Threads::custom_shuffled));
            return static_cast<unsigned>(dispatchers.size() - 1);
        };
        bool follows_timer = false;
        for (StagePlan& stage : stages) {
            reconcile(stage);
            // The timer thread never waits for room.
            if (stage.bound == Bound::wait_long && (!may_wait || follows_timer)) {
                stage.bound = Bound::refuse;
            }
            follows_timer = stage.exit == Exit::delayed;
            stage.dispatcher = stage.bound == Bound::wait_long ? add_dispatcher() : below(shared);
        }
        for (NoisePlan& noise : noises) {
            noise.dispatcher = stages[below(static_cast<unsigned>(stages.size()))].dispatcher;
            if (dispatchers[noise.dispatcher] == Threads::in_place) {
                noise.dispatcher = add_dispatcher();
            }
        }
    }

    void reconcile(StagePlan& stage) const {
        if (stage.inlet == Inlet::direct || stage.inlet == Inlet::binding || stage.inlet == Inlet::transform) {
            stage.workers = 1;
        }
        // Between two lives there is no filter, so each worker would also be sent the items of the others.
        if (stage.inlet == Inlet::filtered_broadcast && stage.is_supervised) {
            stage.workers = 1;
        }
        // Only an mchain keeps what no state takes, and a stop ends the timers that resting and delays depend on.
        if (stage.states == States::resting && (stage.inlet != Inlet::fed_chain || ending != Ending::at_rest)) {
            stage.states = States::alternating;
        }
        // An old life's timers and outcomes end with it.
        const bool outlasts_handler = stage.exit == Exit::delayed || stage.exit == Exit::after_asking;
        if ((stage.exit == Exit::delayed && ending != Ending::at_rest) || (outlasts_handler && stage.is_supervised)) {
            stage.exit = Exit::forward;
        }
        stage.is_thread_safe = stage.is_thread_safe && stage.states == States::none;
    }

    [[nodiscard]] std::string describe() const {
        const auto name = [](auto choice, std::vector<const char*> names) {
            return std::string(" ") + names.at(static_cast<std::size_t>(choice));
        };
        const auto on = [&](unsigned index) {
            return " on " + std::to_string(index) +
                   name(dispatchers[index], {"one", "pool", "lanes", "elastic", "coop_fifo", "priority", "one_each",
                                             "custom_chain", "custom_shuffled", "in_place"});
        };
        std::string text = std::to_string(items) + " items, ending" +
                           name(ending, {"at_rest", "drain_environment", "drain_coops", "discard"});
        for (std::size_t index = 0; index < stages.size(); ++index) {
            const StagePlan& stage = stages[index];
            text += "\nstage " + std::to_string(index) + ":" +
                    name(stage.inlet,
                         {"direct", "round_robin", "fed_chain", "filtered_broadcast", "binding", "transform"}) +
                    " to " + std::to_string(stage.workers) + on(stage.dispatcher) + ", limit " +
                    std::to_string(stage.capacity) +
                    name(stage.bound,
                         {"none", "refuse", "drop_newest", "drop_oldest", "wait_briefly", "wait_long", "redirect"}) +
                    ", states" + name(stage.states, {"none", "alternating", "resting"}) + ", exit" +
                    name(stage.exit, {"send", "forward", "after_asking", "delayed"}) +
                    (stage.is_thread_safe ? ", thread-safe" : "") + (stage.is_supervised ? ", supervised" : "") +
                    (stage.has_own_coop ? ", own coop" : "");
        }
        for (const NoisePlan& noise : noises) {
            text +=
                "\nnoise:" + name(noise.kind, {"self_sender", "ping_pong", "flood", "periodic"}) + on(noise.dispatcher);
        }
        return text;
    }
};

#endif
