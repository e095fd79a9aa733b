// Handlers that take a batch.

#include "support.hpp"

TEST_CASE_FIXTURE(Single, "a batch ends by its count or by the age of its first message") {
    agent.on_batch(3, 1s, noting_batches());
    coop.start();
    send_range(agent, 1, 5);
    CHECK(run(600ms) == "[1,2,3]");
    shunt::send<Number>(agent, 5);
    CHECK(run(399ms).empty());
    CHECK(run(1ms) == "[4,5]");
    send_range(agent, 6, 8);
    run(900ms);
    send_range(agent, 8, 10);
    CHECK(run(999ms) == "[6,7,8]");
    CHECK(run(1ms) == "[9]");
}

TEST_CASE_FIXTURE(Single, "with an age of 0 a batch takes what waits") {
    const shunt::Mchain chain(env);
    agent.on_batch(3, 0s, noting_batches()).from(chain).on_batch(3, 0s, noting_batches());
    coop.start();
    send_range(agent, 1, 9);
    CHECK(run() == "[1,2,3] [4,5,6] [7,8]");
    send_range(chain, 1, 6);
    CHECK(run() == "[1,2,3] [4,5]");
}

TEST_CASE_FIXTURE(Single, "no other callback passes a batch") {
    const State open = agent.add_state(shunt::StateOptions("open").on_exit(log.noting("exit")));
    const shunt::Mchain chain(env);
    agent.urgent<Alarm>().switch_to(open);
    agent.in(open).on_batch(10, shunt::never, noting_batches()).on(noting<Alarm>("a")).on(noting<Other>("o"));
    agent.in(open).switch_on<Go>(shunt::default_state).from(chain).on(noting<Other>("fed"));
    agent.time_limit(open, 1h, shunt::default_state);
    SUBCASE("with no limit") {}
    SUBCASE("under a limit that evicts") { agent.limit(Limit(5).drop_oldest()); }
    coop.start();
    const auto after = [&](const std::function<void()>& cause) {
        send_range(agent, 1, 3);
        CHECK(run().empty());
        cause();
        return run();
    };
    CHECK(after([&] { shunt::send<Other>(agent, 0); }) == "[1,2] o0");
    CHECK(after([&] { shunt::send<Alarm>(agent, 0); }) == "[1,2] a0");
    CHECK(after([&] { shunt::send<Other>(chain, 0); }) == "[1,2] fed0");
    const auto on_error = [this](Status) { log.note("error"); };
    CHECK(after([&] { agent.ask(shunt::Mbox(env), 1s, Go{}, noting_numbers(), on_error); }) ==
          "no_subscriber [1,2] error");
    CHECK(after([&] { env.advance(1h); }) == "[1,2] exit");
}

TEST_CASE_FIXTURE(Single, "a batch can be larger than the limit, and counts as waiting") {
    const Agent named = coop.agent("named").limit(Limit(1)).on_batch(3, shunt::never, noting_batches());
    coop.start();
    const auto row = [&] {
        const shunt::Stats stats = env.stats();
        const auto& found = stats.at(StatsKind::agent, "named");
        return std::to_string(found.waiting) + "/" + std::to_string(found.handled);
    };
    for (int value = 1; value != 3; ++value) {
        shunt::send<Number>(named, value);
        run();
    }
    CHECK(row() == "2/0");
    shunt::send<Number>(named, 3);
    CHECK(run() == "[1,2,3]");
    CHECK(row() == "0/3");
}

TEST_CASE_FIXTURE(Single, "a batch leaves out what has been cancelled meanwhile, and can answer the rest") {
    agent.on_batch(10, 2s, [](const Batch<Number>& batch) {
        for (std::size_t index = 0; index != batch.size(); ++index) {
            shunt::reply<Other>(batch.take(index), batch[index].value);
        }
    });
    const Agent asker = coop.agent();
    coop.start();
    asker.ask(agent, 1s, Number{1}, noting<Other>("o"), [this](Status) { log.note("timeout"); });
    asker.ask(agent, 3s, Number{2}, noting<Other>("o"), [this](Status) { log.note("timeout"); });
    const shunt::Timer timer = shunt::start_periodic<Number>(agent, 1ms, 1h, 3);
    CHECK(run(1s) == "timeout");
    timer.cancel();
    CHECK(run(1s) == "expired:1 cancelled:3 o2");
}

TEST_CASE_FIXTURE(Single, "a handler can own the payloads, and switch the state") {
    const State done = agent.add_state("done");
    const shunt::Mbox topic(env);
    agent.in(shunt::default_state).then(done).on_batch(2, 1s, [this](std::vector<std::unique_ptr<int>> values) {
        log.note(*values.at(0) + *values.at(1));
    });
    agent.in(done).from(topic).on_batch(2, 1s,
                                        [this](const std::vector<std::string>& words) { log.note(words.at(0)); });
    coop.start();
    shunt::send(agent, std::make_unique<int>(1));
    shunt::send(agent, std::make_unique<int>(2));
    shunt::send<std::string>(topic, "shared");
    CHECK(run(1s) == "3 shared");
}

TEST_CASE_FIXTURE(Single, "a message that comes by a transfer is a batch of one, and released ones make a batch") {
    const State open = agent.add_state("open");
    agent.in(open).on_batch(3, 1s, noting_batches());
    SUBCASE("a transfer") {
        agent.in(shunt::default_state).transfer<Number>(open);
        coop.start();
        send_range(agent, 1, 4);
        CHECK(run(1s) == "[1] [2,3]");
    }
    SUBCASE("a deferral") {
        agent.in(shunt::default_state).defer<Number>().switch_on<Go>(open);
        coop.start();
        send_range(agent, 1, 5);
        shunt::send<Go>(agent);
        CHECK(run(1s) == "[1,2,3] [4]");
    }
}

TEST_CASE_FIXTURE(Single, "a handler that replaces one of batches gets single messages") {
    agent.on_batch(2, 1s, noting_batches()).on([this](const Go&) {
        agent.unsubscribe<Number>();
        agent.on(noting_numbers());
    });
    CHECK(status_of([&] { agent.on(noting_numbers()); }) == Status::exists);
    CHECK(status_of([&] { agent.in(shunt::any_state).on_batch(0, 1s, noting_batches()); }) == Status::invalid);
    CHECK(status_of([&] { agent.thread_safe().on_batch(1, 1s, [](const Batch<Other>&) {}); }) == Status::invalid);
    coop.start();
    shunt::send<Number>(agent, 1);
    shunt::send<Go>(agent);
    shunt::send<Number>(agent, 2);
    CHECK(run() == "[1] 2");
}

TEST_CASE_FIXTURE(Single, "a draining stop ends an open batch while what it sends still arrives") {
    const Agent sink = coop.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
    sink.on_batch(10, shunt::never, noting_batches());
    agent.on_batch(10, shunt::never, [sink](const Batch<Number>& batch) {
        for (const Number& number : batch) {
            shunt::send(sink, number);
        }
    });
    coop.start();
    send_range(agent, 1, 3);
    SUBCASE("that is open already") { run(); }
    SUBCASE("that is yet to be opened") {}
    env.shutdown();
    CHECK(log.take() == "[1,2] finish");
}

TEST_CASE_FIXTURE(Single, "a coop's end gives a half-filled batch to its handler, unless it discards") {
    agent.on_batch(10, 1h, noting_batches());
    coop.start();
    send_range(agent, 1, 3);
    run();
    SUBCASE("draining") {
        coop.deregister();
        CHECK(run() == "[1,2]");
    }
    SUBCASE("discarding") {
        coop.deregister(shunt::Backlog::discard);
        CHECK(run() == "discarded:1 discarded:2");
    }
    CHECK(coop.try_wait(0s) == Status::ok);
}

TEST_CASE_FIXTURE(Single, "a loop through handlers of batches ends in a drain") {
    const Agent other = coop.agent();
    int laps = 0;
    agent.on_batch(10, 1h, [&](const Batch<Number>&) { shunt::send<Number>(other, ++laps); });
    other.on_batch(10, 1h, [&](const Batch<Number>&) { shunt::send<Number>(agent, laps); });
    coop.start();
    shunt::send<Number>(agent, 0);
    env.shutdown();
    CHECK(laps == 3);
}

TEST_CASE_FIXTURE(Single, "a half-filled batch is carried over a restart, also during a stop") {
    supervise([this] { agent.on_batch(3, 1h, noting_batches()); });
    send_range(agent, 1, 3);
    run();
    shunt::send<Boom>(sibling);
    SUBCASE("running") {
        send_range(agent, 3, 5);
        CHECK(run(2h) == "[1,2,3] [4]");
    }
    SUBCASE("stopping") {
        run();
        env.shutdown();
        CHECK(log.take() == "[1,2]");
    }
    CHECK(lives == 2);
}

TEST_CASE("a batch that another message ends runs in the lane of its type") {
    Latch has_run;
    std::atomic<bool> is_lane_taken{true};
    const Stage stage;
    const auto lanes = DispatcherOptions(2).lanes({shunt::lane<Number, Closure>("slow").max_workers(1)});
    const Coop coop(stage.env, shunt::pool(stage.env, lanes));
    const Agent blocker = add_runner(coop);
    const Agent writer = coop.agent("writer").on([](const Go&) {});
    writer.on_batch(10, shunt::never, [&](const Batch<Number>&) {
        CHECK(!is_lane_taken);
        has_run.open();
    });
    coop.start();
    shunt::send<Number>(writer, 1);
    Plug plug(blocker);
    shunt::send<Go>(writer);
    // Only to give it the chance to run too early.
    std::this_thread::sleep_for(20ms);
    is_lane_taken = false;
    plug.pull();
    has_run.wait();
}
