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

TEST_CASE_FIXTURE(Waits, "tasks that await each other's ends are a cycle, unless one has another way out") {
    shunt::TaskHandle of_a;
    shunt::TaskHandle of_b;
    of_a = a.spawn([&] { a.end_of(of_b).then([](bool) {}); });
    of_b = b.spawn([&] {
        b.spawn_child([&] { b.end_of(of_a).then([](bool) {}); });
        b.spawn_child([&] { b.after(2s).then([] {}); });
    });
    a.after(1h).then([] {});
    coop.start();
    run(1s);
    CHECK(env.dump().cycles() == 0);
    CHECK_HAS(env.dump().text(), R"(suspended in a task for 1.0 s, waiting for the end of a task of agent "b")");
    run(2s);
    CHECK(env.dump().cycles() == 1);
    CHECK_HAS(env.dump().text(), R"(cycle: agent "a" -> agent "b" -> agent "a")"
                                 "\n");
    of_a.cancel();
    run();
    CHECK(env.dump().cycles() == 0);
}

TEST_CASE_FIXTURE(Waits, "a cycle leads from a handler through the task that it awaits") {
    const auto ask = [&] { b.ask<Go>(a, shunt::never, Number{1}).then([](Go) {}); };
    shunt::TaskHandle task;
    SUBCASE("which waits for its agent") {
        task = b.spawn([&] { b.after(1s).then(ask); });
    }
    SUBCASE("whose own agent waits for its agent") {
        task = b.spawn([&] { b.after(1min).then([] {}); });
        b.after(1s).then([&] { b.keep_turn(ask); });
    }
    a.on([&](const Go&) { a.keep_turn([&] { a.end_of(task).then([](bool) {}); }); });
    coop.start();
    shunt::send<Go>(a);
    run();
    CHECK(env.dump().cycles() == 0);
    run(2s);
    CHECK_HAS(env.dump().text(), R"(cycle: agent "a" -> agent "b" -> agent "a")"
                                 "\n");
    env.shutdown(shunt::Backlog::discard);
}

TEST_CASE_FIXTURE(Waits, "a dump says which messages are deferred") {
    a.limit<Other>(shunt::Limit(2).drop_oldest());
    a.in(shunt::any_state).defer<Number>();
    a.in(shunt::any_state).defer<Other>();
    coop.start();
    for (int i = 0; i != 5; ++i) {
        shunt::send<Number>(a, i);
        shunt::send<Other>(a, i);
        run();
    }
    CHECK_HAS(env.dump().text(), R"(: 7 waiting, of which deferred: 5 "Number", 2 "Other")");
    CHECK_HAS(env.dump().json(), R"("deferred":[{"type":"Number","count":5},{"type":"Other","count":2}])");
}
