// Urgent types, and limits that change.

#include "support.hpp"

#include <future>

namespace {

struct Urgent : Single {
    Urgent() { agent.urgent<Alarm>().on(noting<Alarm>("a")).on(noting_numbers()); }
};

} // namespace

TEST_CASE_FIXTURE(Urgent, "urgent messages pass all that has not begun, and keep their own order") {
    SUBCASE("with no limit") {}
    SUBCASE("with a full mailbox") { agent.limit(Limit(2)).default_limit(Limit(2)); }
    SUBCASE("with a mailbox that evicts") { agent.limit(Limit(2).drop_oldest()); }
    coop.start();
    run();
    send_range(agent, 1, 3);
    for (int value = 1; value != 4; ++value) {
        shunt::send<Alarm>(agent, value);
    }
    CHECK(run() == "a1 a2 a3 1 2");
    shunt::send<Alarm>(agent, 4);
    CHECK(run() == "a4");
}

TEST_CASE_FIXTURE(Single, "an urgent message waits for start, and comes through a topic too") {
    const shunt::Mbox topic(env);
    const Agent other = coop.agent(shunt::AgentOptions().on_start(log.noting("start")));
    other.urgent<Alarm>().on(noting_numbers()).from(topic).on(noting<Alarm>("a"));
    shunt::send<Number>(other, 1);
    shunt::send<Alarm>(topic, 1);
    coop.start();
    CHECK(run() == "start a1 1");
    CHECK(status_of([&] { other.urgent<Number>(); }) == Status::wrong_context);
}

TEST_CASE_FIXTURE(Urgent, "a limit on the urgent type itself applies, and no other evicts it") {
    agent.limit<Alarm>(Limit(2).drop_oldest()).limit(Limit(1).drop_oldest());
    env.on_dead_letter(nullptr);
    coop.start();
    for (int value = 1; value <= 1000; ++value) {
        shunt::send<Alarm>(agent, value);
        shunt::send<Number>(agent, value);
    }
    CHECK(run() == "a999 a1000 1000");
}

TEST_CASE_FIXTURE(Bench, "an urgent message passes the other agents of a shared mailbox") {
    const Coop shared(env, shunt::pool(env, DispatcherOptions(2).coop_fifo()));
    const Agent first = shared.agent().on(noting_numbers());
    const Agent second = shared.agent().urgent<Go>().on([this](const Go&) { log.note("go"); });
    const Agent third = shared.agent().on(noting_numbers());
    shared.start();
    shunt::send<Number>(third, 1);
    shunt::send<Number>(first, 2);
    shunt::send<Go>(second);
    CHECK(run() == "go 1 2");
}

TEST_CASE_FIXTURE(Single, "urgent messages are carried over a restart, ahead of later ones") {
    supervise([this] { agent.urgent<Alarm>().on(noting<Alarm>("a")).on(noting_numbers()); });
    const shunt::Mbox address = agent;
    run();
    shunt::send<Boom>(sibling);
    shunt::send<Number>(address, 1);
    shunt::send<Alarm>(address, 1);
    run();
    shunt::send<Alarm>(address, 2);
    CHECK(run(1s) == "a1 a2 1");
    CHECK(lives == 2);
}

TEST_CASE_FIXTURE(Urgent, "a stop drains or discards urgent messages like any other") {
    shunt::send<Number>(agent, 1);
    shunt::send<Alarm>(agent, 1);
    SUBCASE("draining") {
        coop.start();
        env.shutdown();
        CHECK(log.take() == "a1 1");
    }
    SUBCASE("discarding") {
        coop.start();
        env.shutdown(shunt::Backlog::discard);
        CHECK(log.take() == "discarded discarded:1");
    }
    SUBCASE("abandoning the draft") {
        coop.deregister();
        CHECK(log.take() == "discarded:1 discarded");
    }
}

TEST_CASE("an urgent message passes a backlog on every dispatcher, also one of thread-safe messages") {
    static constexpr int backlog = 200;
    for_each_placement([](Placement placement) {
        for (const bool evicts : {false, true}) {
            std::atomic<int> begun{0};
            int begun_before = -1;
            Latch may_end;
            const Stage stage(placement);
            const Coop coop(stage.env, stage.dispatcher);
            const Agent agent = coop.agent().urgent<Alarm>().on([&](const Alarm&) { begun_before = begun; });
            agent.limit(evicts ? Limit(backlog).drop_oldest() : Limit(backlog));
            agent.thread_safe().on([&](const Other&) {
                ++begun;
                may_end.wait();
            });
            coop.start();
            for (int value = 0; value != backlog; ++value) {
                shunt::send<Other>(agent, value);
            }
            shunt::send<Alarm>(agent, 0);
            may_end.open();
            stage.shutdown();
            CHECK((begun_before >= 0 && begun_before <= 3));
            CHECK(begun == backlog);
        }
    });
}

TEST_CASE_FIXTURE(Bench, "thread-safe messages that an urgent one has passed keep their order for another handler") {
    const Coop pooled(env, shunt::pool(env, 3));
    const Agent agent = pooled.agent().urgent<Go>();
    const State careful = agent.add_state("careful");
    agent.thread_safe().on([](const Number&) { FAIL("it was not passed"); });
    agent.in(shunt::default_state).switch_on<Go>(careful);
    agent.in(careful).on(noting_numbers());
    pooled.start();
    run();
    send_range(agent, 1, 6);
    shunt::send<Go>(agent);
    CHECK(run() == "1 2 3 4 5");
}

TEST_CASE_FIXTURE(Single, "a changed limit applies to the next message, and removes none") {
    agent.on(noting_numbers()).limit<Number>(Limit(2));
    coop.start();
    send_range(agent, 1, 3);
    agent.change_limit<Number>(Limit(3));
    CHECK(shunt::try_send<Number>(agent, 3) == Status::ok);
    CHECK(shunt::try_send<Number>(agent, 4) == Status::full);
    agent.change_limit<Number>(Limit(1).drop_newest());
    shunt::send<Number>(agent, 5);
    CHECK(run() == "full:5 1 2 3");
    agent.change_limit<Number>(Limit(2).latest_by(last_digit).max_age(1h));
    for (const int value : {1, 2, 11}) {
        shunt::send<Number>(agent, value);
    }
    agent.change_limit<Number>(Limit(3));
    shunt::send<Number>(agent, 21);
    CHECK(run() == "replaced:1 11 2 21");
}

TEST_CASE_FIXTURE(Single, "only a limit that is there can be changed, and its callbacks are let go") {
    auto token = std::make_shared<int>();
    agent.default_limit(Limit(1)).limit<Number>(Limit(1).latest_by([token](const Number&) { return *token; }));
    coop.start();
    CHECK(status_of([&] { agent.change_limit(Limit(2)); }) == Status::invalid);
    CHECK(status_of([&] { agent.change_limit<Other>(Limit(2)); }) == Status::invalid);
    agent.change_default_limit(Limit(2)).change_limit<Number>(Limit(1));
    CHECK(token.use_count() == 1);
    shunt::send<Other>(agent, 1);
    CHECK(shunt::try_send<Other>(agent, 2) == Status::ok);
    env.shutdown();
    CHECK(status_of([&] { agent.change_default_limit(Limit(3)); }) == Status::closed);
}

TEST_CASE("raising a limit lets as many waiting senders in, while the agent is still busy") {
    Count sent;
    const Stage stage;
    const Coop coop(stage.env, stage.dispatcher);
    const Agent agent = add_runner(coop).on([](const Number&) {}).limit<Number>(Limit(1).wait(shunt::never));
    coop.start();
    Plug plug(agent);
    shunt::send<Number>(agent, 0);
    std::vector<std::future<void>> senders(3);
    for (auto& sender : senders) {
        sender = std::async(std::launch::async, [&] {
            shunt::send<Number>(agent, 1);
            sent.add();
        });
    }
    // Only so that they are likely to be asleep.
    std::this_thread::sleep_for(20ms);
    agent.change_limit<Number>(Limit(3).wait(shunt::never));
    sent.wait(2);
    CHECK(shunt::try_send_with<Number>(agent, shunt::SendOptions().no_wait(), 2) == Status::full);
    CHECK(sent.get() == 2);
    plug.pull();
    sent.wait(3);
}
