// What errors and dumps say of waits that hold no thread.

#include "support.hpp"

namespace {

struct Waits : Bench {
    shunt::Agent a = coop.agent("a");
    shunt::Agent b = coop.agent("b");

    template <class Wait>
    void note_cause(Wait wait) {
        std::move(wait).outcome().then([this](const auto& outcome) { log.note(outcome.cause()); });
    }

    template <class F>
    void note_refusal(const F& call) {
        try {
            call();
        } catch (const shunt::Error& error) {
            log.note(error.what());
        }
    }
};

} // namespace

TEST_CASE_FIXTURE(Waits, "a wait that times out names what it was for") {
    const auto sleeper = b.spawn([&] { b.after(1h).then([] {}); });
    const shunt::Mbox readings(env, "readings");
    note_cause(a.next<Number>(1s));
    note_cause(a.next<Other>(readings, 2s));
    note_cause(a.end_of(sleeper, 3s));
    note_cause(a.blocking([this] { a.sleep(1min); }, 4s));
    a.spawn([&] {
        a.spawn_child([&] { a.after(1h).then([] {}); });
        note_cause(a.children(5s));
    });
    coop.start();
    CHECK(run(1s) == R"(no "Number" came to agent "a" in time)");
    CHECK(run(1s) == R"(no "Other" came to agent "a" from mbox "readings" in time)");
    CHECK(run(1s) == R"(the awaited task of agent "b" did not end in time)");
    CHECK(run(1s) == R"(the blocking function of agent "a" did not return in time)");
    CHECK(run(1s) == R"(agent "a" awaited a task that did not end in time)");
}

TEST_CASE_FIXTURE(Waits, "a wait from the wrong place says so, and names the agent") {
    const auto wait = [&] { note_refusal([&] { b.after(1s).then([] {}); }); };
    a.on([&](const Go&) { wait(); });
    a.on([&](const Other&) { note_refusal([&] { b.keep_turn([] {}); }); });
    b.thread_safe().on([&](const Go&) { wait(); });
    coop.start();
    const std::string refusal = R"(a wait or task of agent "b" cannot begin: )";
    const auto check = [&](const std::string& cause) {
        const std::string text = run();
        CHECK_HAS(text, refusal + cause);
    };
    wait();
    check("its coop has started");
    shunt::send<Go>(a);
    check("its coop has started");
    shunt::send<Other>(a, 1);
    check("its coop has started");
    shunt::send<Go>(b);
    check("a thread-safe handler");
}

TEST_CASE_FIXTURE(Waits, "a handler that would wait for itself is told the queue and the type") {
    a.limit(shunt::Limit(1)).on([](const Number&) {});
    a.on([&](const Go&) {
        shunt::send<Number>(a, 1);
        a.keep_turn([&] { note_cause(a.send<Number>(a, 2)); });
    });
    a.on([&](const Other&) {
        a.keep_turn([&] { note_refusal([&] { a.ask<Go>(a, 1s, Number{1}).then([](Go) {}); }); });
    });
    coop.start();
    shunt::send<Go>(a);
    CHECK(run() == R"(agent "a" had no room for "Number" and its reader cannot run while this handler keeps its )"
                   "agent's turn");
    shunt::send<Other>(a, 1);
    CHECK(run() == R"(a handler of agent "a" keeps its turn, so it cannot await a reply to "Number" from agent "a": )"
                   "spawn a task");
}
