// Traps that an actor runtime can set for its users, and that this one must not.

#include "support.hpp"

TEST_CASE_FIXTURE(Bench, "an agent's own reaction takes the place of its coop's") {
    const shunt::Coop lenient(env, shunt::CoopOptions().reaction(shunt::Reaction::ignore));
    const auto hardy = coop.agent(shunt::AgentOptions().reaction(shunt::Reaction::ignore));
    const auto frail = lenient.agent(shunt::AgentOptions().reaction(shunt::Reaction::deregister));
    for (const auto& agent : {hardy, frail}) {
        agent.on(explode).on(noting_numbers());
        agent.coop().start();
        shunt::send<Boom>(agent);
        shunt::send<Number>(agent, 1);
    }
    CHECK(run() == "1 discarded:1");
    CHECK(coop.try_wait(0s) == Status::timeout);
    CHECK(lenient.try_wait(0s) == Status::ok);
}

TEST_CASE_FIXTURE(Bench, "a deactivated agent leaves its states and mboxes for good, and still finishes") {
    const shunt::Mbox turns(env, shunt::MboxKind::round_robin);
    const shunt::Mchain jobs(env);
    const auto agent = coop.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
    const auto busy = agent.add_state(shunt::StateOptions("busy").on_exit(log.noting("exit")));
    const auto captured = std::make_shared<int>();
    agent.from(turns).in(shunt::any_state).on([captured](const Number&) {});
    agent.from(turns).filter([captured](const Number&) { return true; });
    agent.from(jobs).in(shunt::any_state).on(noting_numbers());
    agent.in(busy).then(busy).on([&](const Go&) {
        agent.deactivate();
        CHECK(status_of([&] { agent.switch_to(busy); }) == Status::wrong_context);
        CHECK(status_of([&] { agent.on(noting_numbers()); }) == Status::wrong_context);
    });
    agent.switch_to(busy);
    coop.agent().from(turns).on(noting_numbers());
    coop.start();
    shunt::send<Go>(agent);
    shunt::send<Go>(agent);
    CHECK(run() == "exit no_handler");
    CHECK(captured.use_count() == 1);
    for (const int value : {1, 2}) {
        shunt::send<Number>(turns, value);
        shunt::send<Number>(jobs, value);
    }
    CHECK(run() == "1 2");
    CHECK(jobs.size() == 2);
    coop.deregister();
    CHECK(run() == "finish");
    CHECK(failures.take().empty());
}

TEST_CASE("a round robin keeps its order and its turn, whoever leaves and whenever") {
    for (int leaver = 0; leaver != 4; ++leaver) {
        for (int before = 0; before != 9; ++before) {
            Bench bench;
            const shunt::Mbox turns(bench.env, shunt::MboxKind::round_robin);
            std::vector<shunt::Agent> agents;
            for (int place = 0; place != 4; ++place) {
                agents.push_back(bench.coop.agent());
                agents.back().from(turns).on([&bench, place](const Number&) { bench.log.note(place); });
                agents.back().on([](const Go&) { shunt::Agent::current().deactivate(); });
            }
            bench.coop.start();
            for (int step = 0, next = 0; step != before + 6; ++step, ++next) {
                if (step == before) {
                    shunt::send<Go>(agents.at(static_cast<std::size_t>(leaver)));
                    bench.run();
                }
                next += step >= before && next % 4 == leaver ? 1 : 0;
                shunt::send<Number>(turns, 0);
                CHECK(bench.run() == std::to_string(next % 4));
            }
        }
    }
}

TEST_CASE("the thread that runs a host dispatcher, or virtual time, is told that it cannot wait for their agents") {
    for (const auto clock : {shunt::Clock::real, shunt::Clock::virtual_time}) {
        const shunt::Environment env(clock);
        const shunt::Coop coop(env, shunt::HostDispatcher(env));
        const shunt::Mbox topic(env);
        const auto agent = coop.agent();
        agent.limit<Number>(shunt::Limit(1).wait(watchdog)).from(topic).on([](const Go&) {});
        coop.start();
        CHECK(status_of([&] { (void)shunt::ask<Number>(agent, watchdog, Go{}); }) == Status::would_deadlock);
        CHECK(status_of([&] { (void)shunt::ask<Number>(topic, watchdog, Go{}); }) == Status::would_deadlock);
        shunt::send<Number>(agent, 1);
        CHECK(shunt::try_send<Number>(agent, 2) == Status::would_deadlock);
        Status elsewhere = Status::ok;
        std::thread([&] { elsewhere = status_of([&] { (void)shunt::ask<Number>(agent, 1ms, Go{}); }); }).join();
        CHECK(elsewhere == Status::timeout);
    }
}

TEST_CASE_FIXTURE(Bench, "a trace follows each offer with its outcome") {
    const auto agent = coop.agent();
    agent.limit<Number>(shunt::Limit(1)).on([](const Number&) {});
    coop.start();
    env.on_trace([&](const shunt::Event& event) {
        const std::string line = to_string(event);
        log.note(line.substr(0, line.find(' ')) + std::to_string(event.payload<Number>()->value));
    });
    shunt::send<Number>(agent, 1);
    CHECK(shunt::try_send<Number>(agent, 2) == Status::full);
    CHECK(run() == "offered1 offered2 refused2 handled1");
}

TEST_CASE("a draft that holds its own handle goes at shutdown, but not under the thread that may be building it") {
    const auto own = std::make_shared<int>();
    const auto foreign = std::make_shared<int>();
    {
        const shunt::Environment env;
        const auto leave_draft = [&](const std::shared_ptr<int>& captured) {
            const shunt::Coop draft(env);
            draft.agent().on([draft, captured](const Go&) {});
        };
        leave_draft(own);
        std::thread(leave_draft, foreign).join();
        CHECK(own.use_count() == 2);
        env.shutdown();
        CHECK(own.use_count() == 1);
        CHECK(foreign.use_count() == 2);
    }
    CHECK(foreign.use_count() == 1);
}

TEST_CASE_FIXTURE(Bench, "one thread at a time advances virtual time") {
    auto second = SHUNT_OK;
    const shunt::Agent agent = coop.agent();
    agent.on([&](const Go&) { std::thread([&] { second = shunt_env_advance(env.get(), 0); }).join(); });
    coop.start();
    shunt::send<Go>(agent);
    run();
    CHECK(second == SHUNT_WRONG_CONTEXT);
}

TEST_CASE("in virtual time, a stop guard that outlasts the last handle ends the environment") {
    auto options = shunt::detail::defaults<shunt_env_options>();
    options.flags = SHUNT_ENV_VIRTUAL_TIME;
    auto env = shunt::detail::create<shunt::EnvironmentRef>(shunt_env_create, &options);
    bool has_finished = false;
    shunt::StopGuard guard(env, "last", [] {});
    const shunt::Coop coop(env);
    coop.agent(shunt::AgentOptions().on_finish([&] { has_finished = true; }));
    coop.start();
    env.reset();
    CHECK_FALSE(has_finished);
    guard.reset();
    CHECK(has_finished);
}

TEST_CASE_FIXTURE(Bench, "an absurd batch of signals is refused at once") {
    const shunt::Mchain chain(env);
    const shunt_type* const signal = shunt::type_of<Go>().get();
    CHECK(shunt_send_batch(chain.mbox().get(), signal, nullptr, 0, SIZE_MAX, nullptr) == SHUNT_TOO_LARGE);
    CHECK(chain.size() == 0);
}
