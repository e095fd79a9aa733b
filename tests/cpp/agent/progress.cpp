// Agents that read mchains, time limits, the order of starts, and limits that evict under a flood.

#include "placements.hpp"

#include <algorithm>

TEST_CASE_FIXTURE(Bench, "agents take from an mchain only in a state that subscribes to it") {
    const shunt::Mchain jobs(env);
    for (const auto pause : {10ms, 25ms}) {
        const shunt::Agent worker = coop.agent();
        const shunt::State busy = worker.add_state("busy");
        worker.from(jobs).then(busy).on(noting_numbers());
        worker.time_limit(busy, pause, shunt::default_state);
    }
    coop.start();
    send_range(jobs, 0, 6);
    CHECK(run() == "0 1");
    CHECK(jobs.size() == 4);
    CHECK(run(20ms) == "2 3");
    CHECK(run(5ms) == "4");
    CHECK(run(1s) == "5");
}

TEST_CASE_FIXTURE(Bench, "a reader that has left its state passes its wake on at once") {
    const shunt::Mchain jobs(env);
    std::vector<shunt::Agent> workers;
    for (int index = 0; index != 8; ++index) {
        const shunt::Agent& worker = workers.emplace_back(coop.agent());
        worker.from(jobs).on(noting_numbers());
        worker.in(shunt::default_state).switch_on<Go>(worker.add_state("away"));
    }
    coop.start();
    run();
    std::for_each(workers.begin(), workers.end() - 1, [](const shunt::Agent& worker) { shunt::send<Go>(worker); });
    run();
    shunt::send<Number>(jobs, 1);
    CHECK(run() == "1");
}

TEST_CASE_FIXTURE(Bench, "a long backlog of thread-safe messages is all released before the exclusive one behind it") {
    int handled = 0;
    const shunt::Agent agent =
        coop.agent(shunt::custom_dispatcher(env, "inline", [](shunt::Demand demand) { demand.run(); }));
    agent.thread_safe().on([&](const Number&) { ++handled; });
    agent.on([&](const Go&) { log.note(handled); });
    send_range(agent, 0, 3000);
    shunt::send<Go>(agent);
    coop.start();
    REQUIRE(run() == "3000");
}

TEST_CASE("workers that rest after each job lose none, in a drain too") {
    for_each_placement([](Placement placement) {
        for (const int workers : {1, 3, 8}) {
            std::atomic<int> sum{0};
            const Stage stage(placement);
            const shunt::Mchain jobs(stage.env);
            const shunt::Coop coop(stage.env, stage.dispatcher);
            const shunt::Agent helper =
                coop.agent().on([](const Go&, const shunt::Message& request) { shunt::reply<Go>(request); });
            for (int index = 0; index != workers; ++index) {
                const shunt::Agent worker = coop.agent();
                worker.from(jobs).then(worker.add_state("busy")).on([&, worker](const Number& number) {
                    const auto on_reply = [&sum, worker, number](const Go&) {
                        sum += number.value;
                        worker.switch_to(shunt::default_state);
                    };
                    worker.ask(helper, shunt::never, Go{}, on_reply, [](Status) {});
                });
            }
            coop.start();
            send_range(jobs, 0, 200);
            stage.shutdown();
            CHECK(sum == 19900);
            CHECK(stage.dead_letters == 0);
        }
    });
}

TEST_CASE_FIXTURE(Bench, "what a stopping coop sends to its own mchain reaches the one reader that is left") {
    const shunt::Mchain jobs(env);
    const shunt::Mbox leave(env);
    for (int index = 0; index != 6; ++index) {
        const shunt::Agent worker = coop.agent();
        worker.from(jobs).on(noting_numbers());
        if (index != 3) {
            worker.from(leave).switch_on<Go>(worker.add_state("away"));
        }
    }
    const shunt::Agent source = coop.agent();
    const shunt::Mchain unread(env);
    coop.start();
    run();
    // The outcome comes once all are idle, and have seen that the first message is not for them.
    source.ask(
        unread, shunt::never, Go{}, [](const Go&) {},
        [=](Status) {
            shunt::send<Go>(leave);
            shunt::send<Number>(jobs, 2);
        });
    shunt::send<Number>(jobs, 1);
    coop.deregister();
    CHECK(run(1s) == "1 2");
}

TEST_CASE_FIXTURE(Bench, "a substate inherits its parent's mchain, and the fallback reads in every state") {
    const shunt::Mchain inherited(env), always(env);
    const shunt::Agent agent = coop.agent();
    const shunt::State parent = agent.add_state("parent");
    (void)agent.add_state(shunt::StateOptions("child").initial_of(parent));
    agent.in(parent).from(inherited).on(noting_numbers());
    agent.in(shunt::any_state).from(always).on(noting_numbers());
    agent.in(shunt::default_state).switch_on<Go>(parent);
    coop.start();
    shunt::send<Number>(inherited, 1);
    shunt::send<Number>(always, 2);
    CHECK(run() == "2");
    shunt::send<Go>(agent);
    CHECK(run() == "1");
}

TEST_CASE_FIXTURE(Bench,
                  "an mchain's message reaches a reader of its type, past one that stops or is being restarted") {
    const shunt::Mchain mixed(env);
    coop.agent().from(mixed).on([](const Other&) {});
    coop.start();
    const shunt::Coop leaver(env);
    leaver.agent().from(mixed).on([this](const Number&) { log.note("leaver"); });
    leaver.start();
    shunt::Mbox worker;
    shunt::supervise(env, [&](shunt::Coop& draft) {
        const shunt::Agent agent = draft.agent().on(&explode);
        agent.from(mixed).on(noting_numbers());
        worker = agent;
    });
    shunt::send<Boom>(worker);
    run();
    send_range(mixed, 0, 4);
    leaver.deregister();
    CHECK(run(10ms) == "0 1 2 3");
}

TEST_CASE_FIXTURE(Bench, "a switch to an active state restarts its time limit, and no other state's") {
    const shunt::Agent agent = coop.agent();
    const shunt::State alive = agent.add_state("alive");
    const shunt::State inner = agent.add_state(shunt::StateOptions("inner").initial_of(alive));
    const shunt::State dead = agent.add_state(shunt::StateOptions("dead").on_enter(log.noting("dead")));
    agent.time_limit(alive, 100ms, dead);
    agent.in(shunt::any_state).switch_on<Go>(alive).switch_on<Other>(inner);
    coop.start();
    for (int beat = 0; beat != 5; ++beat) {
        shunt::send<Go>(agent);
        CHECK(run(90ms).empty());
    }
    shunt::send<Other>(agent, 0);
    CHECK(run(10ms) == "dead");
}

TEST_CASE("a time limit never passes messages that came in time, from any source") {
    for (const int source : {0, 1, 2, 3}) {
        CAPTURE(source);
        Log log;
        Latch expired;
        const Stage stage;
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const shunt::Agent agent = coop.agent();
        const shunt::Mbox from = source == 0   ? shunt::Mchain(stage.env)
                                 : source == 1 ? shunt::Mbox(stage.env)
                                               : agent.mbox();
        if (source == 3) {
            agent.limit<Number>(shunt::Limit(5).drop_oldest());
        }
        const shunt::State waiting = agent.add_state("waiting");
        const shunt::State late = agent.add_state(shunt::StateOptions("late").on_enter([&] { expired.open(); }));
        agent.time_limit(waiting, 1ms, late);
        agent.in(waiting).from(from).on([&](const Number& number) { log.note(number.value); });
        agent.on([&](const Go&) {
            send_range(from, 0, 5);
            agent.switch_to(waiting);
            agent.sleep(5ms);
        });
        coop.start();
        shunt::send<Go>(agent);
        expired.wait();
        CHECK(log.take() == "0 1 2 3 4");
    }
}

TEST_CASE("an mchain that never runs dry does not put a time limit off") {
    Latch expired;
    const Stage stage;
    const shunt::Mchain chain(stage.env);
    const shunt::Coop coop(stage.env, stage.dispatcher);
    const shunt::Agent agent = coop.agent();
    const shunt::State reading = agent.add_state("reading");
    agent.time_limit(reading, 1ms, agent.add_state(shunt::StateOptions("late").on_enter([&] { expired.open(); })));
    agent.in(reading).from(chain).on([chain](const Number& number) { shunt::send(chain, number); });
    agent.switch_to(reading);
    send_range(chain, 0, 10);
    coop.start();
    expired.wait();
}

TEST_CASE("on one thread a coop's starts come before its messages, the highest priority first") {
    for (const Kind& kind : standard_kinds) {
        for (const bool shares_mailbox : {false, true}) {
            const bool is_pool =
                kind.create == shunt_dispatcher_create_pool || kind.create == shunt_dispatcher_create_thread_pool;
            if (!is_pool && (kind.threads != 1 || shares_mailbox)) {
                continue;
            }
            CAPTURE(std::string(kind.name));
            CAPTURE(shares_mailbox);
            Log log;
            Count handled;
            const shunt::Environment env;
            DispatcherOptions options = kind.sized(1).name("single");
            const shunt::Coop coop(env, (shares_mailbox ? options.coop_fifo() : options).create(env, kind.create));
            const shunt::Mbox topic(env);
            for (const std::uint32_t priority : {1U, 7U, 0U, 4U}) {
                const auto on_start = [&, priority] {
                    log.note(static_cast<int>(priority));
                    if (priority == 7) {
                        shunt::send<Go>(topic);
                    }
                };
                coop.agent(shunt::AgentOptions().priority(priority).on_start(on_start)).from(topic).on([&](const Go&) {
                    log.note("m");
                    handled.add();
                });
            }
            shunt::send<Go>(topic);
            coop.start();
            handled.wait(8);
            CHECK(log.take() == "7 4 1 0 m m m m m m m m");
        }
    }
}

TEST_CASE("under a flood an evicting limit still lets each type through, and keeps the newest") {
    for_each_placement([](Placement placement) {
        for (const int variant : {0, 1, 2, 3, 4, 5}) {
            CAPTURE(variant);
            std::atomic<int> numbers{0}, others{0}, sent{0};
            std::atomic<bool> has_newest{false};
            const Stage stage(placement);
            const shunt::Coop coop(stage.env, stage.dispatcher);
            const shunt::Agent agent = coop.agent();
            if (variant / 2 == 0) {
                agent.limit<Number>(shunt::Limit(1).drop_oldest());
            } else if (variant / 2 == 1) {
                agent.limit<Number>(
                    shunt::Limit(2).drop_oldest().latest_by([](const Number& n) { return n.value % 3; }));
            } else {
                agent.default_limit(shunt::Limit(4).drop_oldest());
            }
            (variant % 2 == 0 ? agent.thread_safe() : shunt::Subscriber(agent)).on([&](const Number& number) {
                has_newest = has_newest || number.value == -1;
                ++numbers;
            });
            agent.on([&](const Other&) { ++others; });
            coop.start();
            const auto deadline = std::chrono::steady_clock::now() + watchdog;
            for (int round = 0; round != 3; ++round) {
                shunt::send<Other>(agent, 0);
                for (const int goal = numbers + 3; numbers < goal || others <= round;) {
                    REQUIRE((std::chrono::steady_clock::now() < deadline));
                    shunt::send<Number>(agent, sent++);
                }
            }
            shunt::send<Number>(agent, -1);
            stage.shutdown();
            CHECK(has_newest);
            CHECK(numbers + stage.dead_letters == sent + 1);
        }
    });
}
