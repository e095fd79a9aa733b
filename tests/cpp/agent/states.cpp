// Hierarchical states.

#include "support.hpp"

#include <algorithm>
#include <random>

namespace {

struct Machine : Bench {
    shunt::Agent agent = coop.agent();

    shunt::State add(const std::string& name, shunt::StateOptions options) {
        return agent.add_state(options.on_enter(log.noting("+" + name)).on_exit(log.noting("-" + name)));
    }
    shunt::State add(const std::string& name) { return add(name, name); }

    std::string switch_to(shunt::State state) {
        agent.switch_to(state);
        return log.take();
    }
};

using Options = shunt::StateOptions;

} // namespace

TEST_CASE_FIXTURE(Machine, "hooks run up to the common ancestor and down again, and once more after finish") {
    const auto on = add("on");
    add("idle", Options("idle").initial_of(on));
    const auto busy = add("busy", Options("busy").parent(on));
    agent.on_state_change([&](shunt::State, const char* name) { log.note(name); });
    CHECK(switch_to(on) == "+on +idle idle");
    CHECK(switch_to(on).empty());
    CHECK(switch_to(busy) == "-idle +busy busy");
    CHECK(agent.is_in(on));
    CHECK(agent.current_state() == busy);
    coop.start();
    coop.deregister();
    CHECK(run() == "-busy -on default");
}

TEST_CASE("switches in seeded trees run the hooks on their way, however few states have any") {
    for (unsigned seed = 0; seed != 40; ++seed) {
        std::mt19937 random(seed);
        Machine machine;
        std::vector<shunt::State> states;
        // For each state, those with hooks from the top down to itself.
        std::vector<std::vector<std::string>> hooked;
        std::vector<bool> is_leaf;
        for (std::size_t index = 0; index != 16; ++index) {
            const std::string name = std::to_string(index);
            const std::size_t parent = index - std::min<std::size_t>(index, random() % 4);
            Options options(name);
            hooked.emplace_back();
            is_leaf.push_back(true);
            if (parent != index) {
                options.parent(states[parent]);
                hooked.back() = hooked[parent];
                is_leaf[parent] = false;
            }
            const bool has_hooks = random() % 3 < seed % 4;
            states.push_back(has_hooks ? machine.add(name, options) : machine.agent.add_state(options));
            hooked.back().resize(hooked.back().size() + (has_hooks ? 1 : 0), name);
        }
        std::vector<std::string> from;
        for (int step = 0; step != 50; ++step) {
            const std::size_t leaf = random() % states.size();
            if (!is_leaf[leaf]) {
                continue;
            }
            const auto& to = hooked[leaf];
            const auto parting = std::mismatch(from.cbegin(), from.cend(), to.begin(), to.end());
            Log expected;
            std::for_each(from.crbegin(), std::make_reverse_iterator(parting.first),
                          [&](const auto& name) { expected.note("-" + name); });
            std::for_each(parting.second, to.end(), [&](const auto& name) { expected.note("+" + name); });
            CHECK(machine.switch_to(states[leaf]) == expected.take());
            CHECK(machine.agent.current_state() == states[leaf]);
            from = to;
        }
    }
}

TEST_CASE_FIXTURE(Machine, "history returns to the child or the leaf, until it is cleared") {
    for (const bool deep : {false, true}) {
        const auto top = add("top", deep ? Options("top").deep_history() : Options("top").shallow_history());
        add("first", Options("first").initial_of(top));
        const auto second = add("second", Options("second").parent(top));
        add("a", Options("a").initial_of(second));
        switch_to(add("b", Options("b").parent(second)));
        switch_to(shunt::default_state);
        CHECK(switch_to(top) == (deep ? "+top +second +b" : "+top +second +a"));
        switch_to(shunt::default_state);
        agent.clear_history(top);
        CHECK(switch_to(top) == "+top +first");
    }
}

TEST_CASE_FIXTURE(Machine, "a wrong state is an error that changes nothing") {
    const auto hollow = add("hollow");
    auto inner = add("inner", Options("inner").parent(hollow));
    CHECK_THROWS_WITH(agent.switch_to(hollow), doctest::Contains("no initial substate"));
    CHECK(status_of([&] { agent.switch_to(coop.agent().add_state("foreign")); }) == Status::invalid);
    CHECK(status_of([&] { agent.time_limit(hollow, 0s, inner); }) == Status::invalid);
    for (int depth = 3; depth <= SHUNT_MAX_STATE_DEPTH; ++depth) {
        inner = add("deep", Options("deep").initial_of(inner));
    }
    CHECK(status_of([&] { add("deeper", Options("deeper").parent(inner)); }) == Status::too_large);
    add("one", Options("one").initial_of(hollow));
    CHECK(status_of([&] { add("two", Options("two").initial_of(hollow)); }) == Status::exists);
    CHECK(agent.current_state() == shunt::default_state);
}

TEST_CASE_FIXTURE(Machine, "a message goes to the leaf, its ancestors and then the fallback, unless suppressed") {
    const auto outer = agent.add_state("outer");
    const auto inner = agent.add_state(Options("inner").initial_of(outer));
    agent.on([&](const Go&) { log.note("default"); });
    agent.in(outer).on(noting_numbers()).on([&](const Other&) { log.note("outer"); });
    agent.in(inner).suppress<Other>();
    agent.in(shunt::any_state).on([&](const Boom&) { log.note("fallback"); });
    agent.switch_to(outer);
    coop.start();
    shunt::send<Number>(agent, 1);
    shunt::send<Other>(agent, 2);
    shunt::send<Boom>(agent);
    shunt::send<Go>(agent);
    CHECK(run() == "1 fallback no_handler");
}

TEST_CASE_FIXTURE(Machine, "a transfer handles the message in the next state, and a loop of them is a failure") {
    const auto a = add("a");
    const auto b = add("b");
    agent.in(shunt::default_state).transfer<Number>(a);
    agent.in(a).transfer<Number>(b).transfer<Go>(b);
    agent.in(b).transfer<Go>(a).then(a).on(noting_numbers());
    coop.start();
    shunt::send<Number>(agent, 5);
    CHECK(run() == "+a -a +b 5 -b +a");
    shunt::send<Go>(agent);
    CHECK(run() == "-a +b -b +a no_handler -a");
    CHECK(failures.take() == "the states transfer this message in a loop");
}

TEST_CASE_FIXTURE(Machine, "a switch from a hook follows the one in progress") {
    const auto last = add("last");
    const auto passing = agent.add_state(Options("passing").on_enter([&] {
        agent.switch_to(last);
        log.note("asked");
    }));
    CHECK(switch_to(passing) == "asked +last");
}

TEST_CASE_FIXTURE(Machine, "a time limit spans substates, restarts on entry, and passes a full mailbox") {
    const auto timed = add("timed");
    const auto one = agent.add_state(Options("one").initial_of(timed));
    const auto two = agent.add_state(Options("two").parent(timed));
    agent.time_limit(timed, 10s, shunt::default_state);
    agent.limit(shunt::Limit(1).drop_newest());
    agent.in(shunt::default_state).switch_on<Go>(timed);
    agent.in(one).switch_on<Go>(two);
    agent.in(timed).switch_on<Boom>(shunt::default_state);
    agent.in(shunt::any_state).on(noting_numbers());
    coop.start();
    shunt::send<Go>(agent);
    CHECK(run(6s) == "+timed");
    shunt::send<Boom>(agent);
    run();
    shunt::send<Go>(agent);
    CHECK(run(6s) == "+timed");
    shunt::send<Go>(agent);
    shunt::send_delayed<Number>(agent, 4s, 1);
    CHECK(run(3s).empty());
    CHECK(run(1s) == "-timed 1");
}

TEST_CASE_FIXTURE(Machine, "a switch to the current state restarts its time limit, and runs no hook") {
    const auto alive = add("alive");
    agent.time_limit(alive, 10s, shunt::default_state);
    agent.in(alive).switch_on<Go>(alive);
    agent.switch_to(alive);
    coop.start();
    shunt::send_delayed<Go>(agent, 6s);
    CHECK(run(15s) == "+alive");
    CHECK(run(1s) == "-alive");
}

TEST_CASE("a state's time limit expires while the agent's limit is full") {
    Latch changed;
    shunt::Environment env;
    shunt::Coop coop(env);
    auto agent = coop.agent();
    const auto waiting = agent.add_state("waiting");
    agent.time_limit(waiting, 1ms, agent.add_state(Options("late").on_enter([&] { changed.open(); })));
    agent.limit(shunt::Limit(1));
    // Each message puts the next one in before it ends, so the limit is full whenever the agent is not running.
    agent.in(waiting).on([&](const Go&) { shunt::send<Go>(agent); });
    shunt::send<Go>(agent);
    agent.switch_to(waiting);
    coop.start();
    changed.wait();
}
