// Statistics, tracing and virtual time.

#include "support.hpp"

using shunt::StatsKind;

TEST_CASE_FIXTURE(Bench, "every delivery is counted once, before and after its agent ends") {
    shunt::Mchain spill(env, "spill");
    shunt::Mbox topic(env);
    auto agent = coop.agent({"meter", shunt::one_thread(env, "bus")});
    agent.on(noting_numbers()).from(topic).on(noting_numbers());
    agent.limit<Number>(shunt::Limit(3).redirect(spill)).limit<Other>(shunt::Limit(1));
    coop.start();
    for (int i = 0; i != 4; ++i) {
        shunt::send<Number>(i % 2 == 0 ? topic : agent.mbox(), i);
    }
    shunt::send<Other>(agent, 0);
    CHECK(shunt::try_send<Other>(agent, 0) == Status::full);
    shunt::send<Go>(topic);
    CHECK(env.stats().at(StatsKind::agent, "meter").waiting == 4);
    run();
    const auto stats = env.stats();
    for (const auto& row : {stats.at(StatsKind::agent, "meter"), stats.at(StatsKind::dispatcher, "bus")}) {
        CHECK(std::vector{row.offered, row.handled, row.dropped, row.refused, row.forwarded, row.high_water} ==
              std::vector<std::uint64_t>{6, 3, 1, 1, 1, 4});
        CHECK(row.dropped_for(DropReason::no_handler) == 1);
    }
    CHECK(stats.at(StatsKind::mchain, "spill").waiting == 1);
    env.shutdown();
    CHECK(env.stats().total().offered == 8);
    CHECK(env.stats().total().handled == 3);
}

TEST_CASE_FIXTURE(Bench, "timing gives wait and run times once it is on") {
    auto agent = coop.agent({"slow"});
    agent.on([&](const Go&) { agent.sleep(1s); });
    coop.start();
    shunt::send<Go>(agent);
    run(1s);
    CHECK(env.stats().total().run_max_ns == 0);
    env.set_timing(true);
    // A new thread has no history of sending fast, so it times its first messages.
    std::thread([&] {
        shunt::send<Go>(agent);
        shunt::send<Go>(agent);
    }).join();
    run(2s);
    const auto stats = env.stats();
    const auto& row = stats.at(StatsKind::agent, "slow");
    CHECK(static_cast<double>(row.run_p50_ns) == doctest::Approx(1e9).epsilon(0.01));
    CHECK(static_cast<double>(row.wait_max_ns) == doctest::Approx(1e9).epsilon(0.01));
}

TEST_CASE_FIXTURE(Bench, "a trace says in one line why a handler did not run") {
    auto agent = coop.agent({"door"});
    agent.on(noting_numbers()).switch_to(agent.add_state("locked"));
    coop.start();
    std::vector<std::string> lines;
    env.on_trace([](const shunt::Event& event) { return event.is<Number>(); },
                 [&](const shunt::Event& event) { lines.push_back(to_string(event)); });
    shunt::send<Go>(agent);
    shunt::send<Number>(agent, 1);
    run();
    env.on_trace(nullptr);
    shunt::send<Number>(agent, 2);
    run();
    CHECK(lines == std::vector<std::string>{R"(offered "Number" at "door")",
                                            R"(dropped "Number" at "door" in state "locked": no_handler)"});
}

TEST_CASE_FIXTURE(Bench, "a dead-letter hook that makes dead letters comes to an end") {
    shunt::Mbox nobody(env);
    env.on_dead_letter([&](const shunt::Event&) { shunt::send<Go>(nobody); });
    shunt::send<Go>(nobody);
    CHECK(env.stats().total().dropped == SHUNT_MAX_HOPS + 1);
}

TEST_CASE("virtual time runs an hour of timers on the caller's thread, the same way every time") {
    const auto simulate = [caller = std::this_thread::get_id()] {
        Bench bench;
        std::vector<shunt::Timer> timers;
        for (int i = 1; i <= 3; ++i) {
            auto agent = bench.coop.agent(shunt::pool(bench.env, 4));
            agent.on([&](const Number& n) { bench.log.note(std::this_thread::get_id() == caller ? n.value : 0); });
            timers.push_back(shunt::start_periodic<Number>(agent, i * 1s, i * 1s, i));
        }
        bench.coop.start();
        std::string order = bench.run(1h);
        CHECK(bench.env.now() == 1h);
        return order;
    };
    const std::string first = simulate();
    CHECK(std::count(first.begin(), first.end(), '1') == 3600);
    CHECK(std::count(first.begin(), first.end(), '3') == 1200);
    CHECK(simulate() == first);
}
