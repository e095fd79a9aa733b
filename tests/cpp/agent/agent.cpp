// Handlers, their order, and who may change an agent.

#include "support.hpp"

TEST_CASE_FIXTURE(Bench, "early messages wait behind start, and the backlog runs before finish") {
    auto agent = coop.agent(shunt::AgentOptions().on_start(log.noting("start")).on_finish(log.noting("finish")));
    shunt::send<Number>(agent, 1);
    agent.on(noting_numbers());
    coop.start();
    shunt::send<Number>(agent, 2);
    coop.deregister();
    CHECK(shunt::try_send<Number>(agent, 3) == Status::closed);
    CHECK(run() == "closed:3 start 1 2 finish");
}

TEST_CASE_FIXTURE(Bench, "a message with no handler is a dead letter, unless there is a catch-all") {
    auto plain = coop.agent();
    auto greedy = coop.agent();
    greedy.on(noting_numbers()).on([&](const shunt::Message&) { log.note("other"); });
    coop.start();
    shunt::send<Number>(plain, 1);
    CHECK(run() == "no_handler:1");
    shunt::send<Number>(greedy, 2);
    shunt::send<Go>(greedy);
    CHECK(run() == "2 other");
}

TEST_CASE_FIXTURE(Bench, "a handler may unsubscribe itself, and lives until it returns") {
    auto agent = coop.agent();
    auto word = std::make_shared<std::string>("once");
    const std::weak_ptr<std::string> watch = word;
    agent.on([this, agent, word = std::move(word)](const Number&) {
        agent.unsubscribe<Number>();
        log.note(*word);
    });
    coop.start();
    shunt::send<Number>(agent, 1);
    shunt::send<Number>(agent, 2);
    CHECK(run() == "once no_handler:2");
    CHECK(watch.expired());
}

TEST_CASE_FIXTURE(Bench, "each of many subscriptions gets its own messages") {
    auto agent = coop.agent();
    std::vector<shunt::Mbox> topics;
    int matches = 0;
    for (int i = 0; i != 100; ++i) {
        agent.from(topics.emplace_back(env)).on([&matches, i](const Number& n) { matches += n.value == i ? 1 : 0; });
    }
    agent.from(topics[7]).unsubscribe<Number>();
    coop.start();
    for (int i = 0; i != 100; ++i) {
        shunt::send<Number>(topics[static_cast<std::size_t>(i)], i);
    }
    CHECK(run() == "no_subscriber:7");
    CHECK(matches == 99);
}

TEST_CASE_FIXTURE(Bench, "only a draft's owner and the agent's exclusive handlers change it") {
    auto agent = coop.agent();
    auto stranger = coop.agent();
    const auto subscribe = [&] { return status_of([&] { agent.on([](const Other&) {}); }); };
    std::vector<Status> statuses;
    agent.thread_safe().on([&](const Number&) { statuses.push_back(subscribe()); });
    agent.on([&](const Go&) { statuses.push_back(subscribe()); });
    stranger.on([&](const Go&) { statuses.push_back(subscribe()); });
    CHECK(status_of([&] { agent.from(stranger).on([](const Go&) {}); }) == Status::invalid);
    coop.start();
    CHECK(subscribe() == Status::wrong_context);
    shunt::send<Go>(stranger);
    run();
    shunt::send<Number>(agent, 0);
    shunt::send<Go>(agent);
    shunt::send<Go>(agent);
    run();
    CHECK(statuses == std::vector{Status::wrong_context, Status::wrong_context, Status::ok, Status::exists});
}

TEST_CASE("thread-safe handlers overlap, and an exclusive one runs alone between them") {
    std::atomic<int> inside{0};
    std::atomic<int> done{0};
    Latch both_inside;
    Log log;
    shunt::Environment env;
    shunt::Coop coop(env, shunt::pool(env, 4));
    auto agent = coop.agent();
    agent.thread_safe().on([&](const Number&) {
        if (++inside == 2) {
            both_inside.open();
        }
        both_inside.wait();
        --inside;
        ++done;
    });
    agent.on([&](const Go&) { log.note(100 * inside + done); });
    coop.start();
    for (int round = 0; round != 3; ++round) {
        shunt::send<Number>(agent, 0);
        shunt::send<Number>(agent, 0);
        shunt::send<Go>(agent);
    }
    env.shutdown();
    CHECK(log.take() == "2 4 6");
}

TEST_CASE("a send that returned before another began is handled first, whatever the thread and mbox") {
    constexpr int total = 40'000;
    int expected = 0;
    int out_of_order = 0;
    shunt::Environment env;
    shunt::Mbox topic(env);
    shunt::Coop coop(env, shunt::pool(env, 2));
    auto receiver = coop.agent();
    const auto check = [&](const Number& n) { out_of_order += n.value != expected++ ? 1 : 0; };
    receiver.on(check).from(topic).on(check);
    std::mutex turn;
    int next = 0;
    const auto send_next = [&](shunt::Destination to) {
        const std::lock_guard lock(turn);
        if (next != total) {
            shunt::send<Number>(to, next++);
        }
        return next != total;
    };
    auto neighbour = coop.agent();
    neighbour.on([&](const Go&) {
        if (send_next(receiver)) {
            shunt::send<Go>(neighbour);
        }
    });
    coop.start();
    shunt::send<Go>(neighbour);
    while (send_next(topic)) {
    }
    env.shutdown();
    CHECK(expected == total);
    CHECK(out_of_order == 0);
}

TEST_CASE("deregistration interrupts a sleeping handler") {
    Latch asleep;
    Log log;
    shunt::Environment env;
    shunt::Coop coop(env);
    auto agent = coop.agent();
    agent.on([&](const Go&) {
        log.note(agent.sleep(1us) ? "slept" : "woken");
        asleep.open();
        log.note(agent.sleep(shunt::never) ? "slept" : "woken");
        log.note(agent.is_stopping() ? "stopping" : "running");
    });
    coop.start();
    shunt::send<Go>(agent);
    asleep.wait();
    coop.deregister();
    coop.wait(watchdog);
    CHECK(log.take() == "slept woken stopping");
}

TEST_CASE("the first free agent takes the next message of an mchain") {
    Latch stuck;
    Latch rest_done;
    std::atomic<int> sum{0};
    shunt::Environment env;
    shunt::Mchain jobs(env);
    shunt::Coop coop(env, shunt::active_object(env));
    for (int i = 0; i != 2; ++i) {
        coop.agent().from(jobs).on([&](Number&& job) {
            if (job.value == 0) {
                stuck.wait();
            } else if (sum.fetch_add(job.value) + job.value == 500'500) {
                rest_done.open();
            }
        });
    }
    shunt::send<Number>(jobs, 0);
    coop.start();
    for (int i = 1; i <= 1000; ++i) {
        shunt::send<Number>(jobs, i);
    }
    rest_done.wait();
    stuck.open();
    env.shutdown();
    CHECK(env.stats().total().handled == 1001);
}

TEST_CASE("a message of an mchain does not wait for busy agents while one is free") {
    for (const int readers : {3, 12}) {
        CAPTURE(readers);
        Latch stuck;
        shunt::Environment env;
        shunt::Mchain jobs(env);
        shunt::Mchain news(env);
        shunt::Coop coop(env, shunt::active_object(env));
        std::vector<shunt::Mbox> others;
        for (int i = 0; i != readers; ++i) {
            const shunt::Agent agent = coop.agent();
            agent.from(jobs).on([&](const Number& job) { shunt::send(news, job.value); });
            others.push_back(agent.on([&](const Go&) {
                shunt::send(news, 0);
                stuck.wait();
            }));
        }
        others.pop_back();
        coop.start();
        for (const shunt::Mbox& other : others) {
            shunt::send<Go>(other);
            REQUIRE(news.receive<int>(watchdog) == 0);
        }
        for (int i = 1; i <= 20; ++i) {
            shunt::send<Number>(jobs, i);
            CHECK(news.receive<int>(watchdog) == i);
        }
        stuck.open();
        env.shutdown();
    }
}

TEST_CASE_FIXTURE(Bench, "an agent that stops or unsubscribes leaves an mchain's messages in it") {
    shunt::Mchain jobs(env);
    auto agent = coop.agent();
    agent.from(jobs).on([&](const Number& n) {
        log.note(n.value);
        agent.from(jobs).unsubscribe<Number>();
    });
    coop.start();
    shunt::send<Number>(jobs, 1);
    shunt::send<Number>(jobs, 2);
    CHECK(run() == "1");
    CHECK(jobs.size() == 1);
    CHECK(jobs.receive<Number>(0s).value_or(Number{0}).value == 2);
}
