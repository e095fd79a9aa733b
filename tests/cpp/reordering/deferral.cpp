// Types that a state defers.

#include "support.hpp"

namespace {

/// It defers Number and Other while it is busy. A Go makes it idle, and an Alarm busy again.
struct Deferring : Single {
    State busy{};
    State idle{};

    void define() {
        busy = agent.add_state("busy");
        idle = agent.add_state("idle");
        agent.in(busy).defer<Number>().defer<Other>().switch_on<Go>(idle);
        agent.in(idle).on(noting_numbers()).on(noting<Other>("o")).switch_on<Alarm>(busy);
        agent.switch_to(busy);
    }

    std::string release() {
        shunt::send<Go>(agent);
        return run();
    }
};

struct Defined : Deferring {
    Defined() { define(); }
};

} // namespace

TEST_CASE_FIXTURE(Defined, "deferred messages come first once the state is left, in the order of their sends") {
    coop.start();
    shunt::send<Number>(agent, 1);
    shunt::send<Other>(agent, 2);
    shunt::send<Number>(agent, 3);
    CHECK(run().empty());
    shunt::send<Go>(agent);
    shunt::send<Other>(agent, 4);
    CHECK(run() == "1 o2 3 o4");
}

TEST_CASE_FIXTURE(Defined, "a time limit releases them too") {
    agent.time_limit(busy, 1s, idle);
    coop.start();
    shunt::send<Number>(agent, 1);
    CHECK(run(1s) == "1");
}

TEST_CASE_FIXTURE(Single, "the innermost state that mentions a type decides, and each message can defer the rest") {
    const State outer = agent.add_state("outer");
    const State idle = agent.add_state(shunt::StateOptions("idle").initial_of(outer));
    const State busy = agent.add_state(shunt::StateOptions("busy").parent(outer));
    SUBCASE("a parent defers") { agent.in(outer).defer<Number>(); }
    SUBCASE("any state defers") { agent.in(shunt::any_state).defer<Number>(); }
    SUBCASE("a substate defers what a fallback handles") {
        agent.in(shunt::any_state).on([](const Number&) { FAIL("it was not deferred"); });
        agent.in(busy).defer<Number>();
    }
    agent.in(idle).then(busy).on(noting_numbers());
    agent.in(busy).switch_on<Go>(idle);
    agent.switch_to(outer);
    coop.start();
    send_range(agent, 1, 4);
    CHECK(run() == "1");
    shunt::send<Go>(agent);
    shunt::send<Number>(agent, 4);
    CHECK(run() == "2");
    shunt::send<Go>(agent);
    shunt::send<Go>(agent);
    CHECK(run() == "3 4");
}

TEST_CASE_FIXTURE(Single, "unsubscribing ends a deferral, and so does a handler in the same state") {
    const auto here = agent.in(shunt::default_state);
    here.defer<Number>().defer<Other>();
    CHECK(status_of([&] { here.defer<Number>(); }) == Status::exists);
    CHECK(status_of([&] { here.from(shunt::Mbox(env)).defer<Go>(); }) == Status::invalid);
    agent.in(shunt::any_state).on(noting_numbers());
    agent.on([this](const Go&) { agent.unsubscribe<Alarm>(), agent.in(shunt::default_state).unsubscribe<Number>(); });
    agent.on([this](const Alarm&) { agent.on(noting<Other>("o")); });
    coop.start();
    shunt::send<Number>(agent, 1);
    shunt::send<Other>(agent, 2);
    shunt::send<Alarm>(agent, 0);
    CHECK(run() == "o2");
    shunt::send<Go>(agent);
    CHECK(run() == "1");
}

TEST_CASE_FIXTURE(Defined, "deferred messages stay under their limit") {
    const auto send_and_run = [this](std::initializer_list<int> values) {
        coop.start();
        std::string words;
        for (const int value : values) {
            words += shunt::try_send<Number>(agent, value) == Status::full ? "refused" : run();
        }
        return words;
    };
    SUBCASE("that refuses") {
        agent.limit<Number>(Limit(2));
        CHECK(send_and_run({1, 2, 3}) == "refused");
        CHECK(release() == "1 2");
    }
    SUBCASE("that evicts") {
        agent.limit<Number>(Limit(2).drop_oldest());
        CHECK(send_and_run({1, 2, 3}) == "evicted:1");
        CHECK(release() == "2 3");
    }
    SUBCASE("that has a key") {
        agent.limit<Number>(Limit(2).latest_by(last_digit));
        CHECK(send_and_run({1, 2, 11}) == "replaced:1");
        CHECK(release() == "11 2");
    }
    SUBCASE("that has an age") {
        agent.limit<Number>(Limit(2).max_age(1s));
        send_and_run({1});
        run(2s);
        CHECK(release() == "expired:1");
    }
}

TEST_CASE_FIXTURE(Defined,
                  "an urgent message gets past a mailbox that deferred ones fill, and can be deferred itself") {
    agent.limit(Limit(1)).urgent<Go>().urgent<Other>();
    coop.start();
    shunt::send<Number>(agent, 1);
    run();
    shunt::send<Other>(agent, 2);
    run();
    shunt::send<Go>(agent);
    shunt::send<Other>(agent, 3);
    CHECK(run() == "o2 o3 1");
}

TEST_CASE_FIXTURE(Defined, "deferred ticks merge, and a cancel voids them") {
    env.on_dead_letter(nullptr);
    coop.start();
    const shunt::Timer periodic = shunt::start_periodic<Number>(agent, 1s, 1s, 1);
    const shunt::Timer cancelled = shunt::start_periodic<Number>(agent, 1s, 1s, 2);
    run(10s);
    cancelled.cancel();
    CHECK(release() == "1");
}

TEST_CASE_FIXTURE(Defined, "a deferred request times out, and does not hold a stop up") {
    SUBCASE("with no limit") {}
    SUBCASE("under one that evicts") { agent.limit<Number>(Limit(2).drop_oldest()); }
    const Agent asker = coop.agent();
    coop.start();
    const auto on_error = [this](Status status) { log.note(status == Status::timeout ? "timeout" : "error"); };
    asker.ask(agent, 1s, Number{1}, noting_numbers(), on_error);
    CHECK(run(1s) == "timeout");
    CHECK(release() == "expired:1");
    shunt::send<Alarm>(agent, 0);
    asker.ask(agent, shunt::never, Number{2}, noting_numbers(), on_error);
    env.shutdown();
    CHECK(log.take() == "error discarded:2");
}

TEST_CASE_FIXTURE(Defined, "what is deferred during a drain is handled if the state is left, and else discarded") {
    SUBCASE("with no limit") {}
    SUBCASE("with a key") { agent.limit<Number>(Limit(2).latest_by(last_digit)); }
    const Agent sink = coop.agent(shunt::AgentOptions().on_finish(log.noting("finish"))).on(noting<Other>("sink"));
    agent.in(idle).unsubscribe<Number>().on([sink](const Number& number) { shunt::send<Other>(sink, number.value); });
    const Agent source = coop.agent().on([this](const Number& number) { shunt::send(agent, number); });
    source.on([this](const Go&) { shunt::send<Go>(agent); }).on([this](const Alarm& alarm) {
        shunt::send(agent, alarm);
    });
    coop.start();
    shunt::send<Number>(source, 1);
    shunt::send<Go>(source);
    shunt::send<Alarm>(source, 0);
    shunt::send<Number>(source, 2);
    env.shutdown();
    CHECK(log.take() == "sink1 finish discarded:2");
}

TEST_CASE_FIXTURE(Defined, "a message that replaces a deferred one during a drain does not hold that up") {
    agent.limit<Number>(Limit(2).latest_by(last_digit));
    const Agent source = coop.agent().on([this](const Number& number) { shunt::send(agent, number); });
    coop.start();
    shunt::send<Number>(agent, 1);
    run();
    shunt::send<Number>(source, 11);
    env.shutdown();
    CHECK(log.take() == "replaced:1 discarded:11");
}

TEST_CASE_FIXTURE(Deferring, "deferred messages are carried over a restart, ahead of the backlog") {
    bool evicts = false;
    SUBCASE("with a plain limit") {}
    SUBCASE("with one that evicts") { evicts = true; }
    supervise([&] {
        define();
        agent.limit<Number>(evicts ? Limit(3).drop_oldest() : Limit(3));
        agent.switch_to(lives == 1 ? busy : idle);
    });
    shunt::send<Number>(agent, 1);
    shunt::send<Other>(agent, 2);
    run();
    shunt::send<Boom>(sibling);
    shunt::send<Number>(agent, 3);
    shunt::send<Other>(agent, 4);
    CHECK(run(1s) == "1 o2 3 o4");
}

TEST_CASE_FIXTURE(Defined, "deactivation makes dead letters of them") {
    agent.in(shunt::any_state).defer<Alarm>().on([this](const Boom&) { agent.deactivate(); });
    coop.start();
    shunt::send<Number>(agent, 1);
    shunt::send<Alarm>(agent, 2);
    shunt::send<Boom>(agent);
    CHECK(run() == "no_handler:1 no_handler");
}

TEST_CASE_FIXTURE(Defined, "a fed agent takes a deferred type only to get at another, and only up to its limit") {
    const shunt::Mchain chain(env);
    agent.in(shunt::any_state).from(chain).on(noting_numbers());
    send_range(chain, 1, 4);
    std::size_t left = 3;
    SUBCASE("it wants nothing else") {}
    SUBCASE("it wants another type") {
        agent.in(busy).from(chain).on(noting<Alarm>("a"));
        left = 0;
    }
    SUBCASE("it has a limit too") {
        agent.limit<Number>(Limit(2)).in(busy).from(chain).on(noting<Alarm>("a"));
        left = 1;
    }
    coop.start();
    CHECK(run().empty());
    CHECK(chain.size() == left);
    shunt::send<Number>(chain, 4);
    CHECK(release() == "1 2 3 4");
}

TEST_CASE_FIXTURE(Defined, "ticks from an mchain merge and can be cancelled while they are deferred") {
    const shunt::Mchain chain(env);
    env.on_dead_letter(nullptr);
    agent.in(shunt::any_state).from(chain).on(noting_numbers()).on(noting<Alarm>("a"));
    coop.start();
    const shunt::Timer periodic = shunt::start_periodic<Number>(chain, 1s, 1s, 1);
    const shunt::Timer cancelled = shunt::start_periodic<Number>(chain, 1s, 1s, 2);
    run(10s);
    CHECK(chain.size() == 0);
    cancelled.cancel();
    CHECK(release() == "1");
}

TEST_CASE_FIXTURE(Defined, "a deferred type that only another reader of an mchain takes from it goes to that one") {
    const shunt::Mchain chain(env);
    agent.in(busy).from(chain).on(noting<Alarm>("a"));
    coop.start();
    const Coop late(env);
    late.agent().from(chain).on(noting_numbers());
    shunt::send<Number>(chain, 1);
    run();
    late.start();
    CHECK(run() == "1");
}

TEST_CASE_FIXTURE(Single, "a thread-safe message is deferred too, and passes no released one and no open batch") {
    const Coop pooled(env, shunt::pool(env, 3));
    agent = pooled.agent();
    const State idle = agent.add_state("idle");
    agent.in(shunt::any_state).on_batch(10, shunt::never, noting_batches()).thread_safe().on(noting<Other>("o"));
    agent.in(shunt::default_state).defer<Other>().switch_on<Go>(idle);
    pooled.start();
    shunt::send<Other>(agent, 1);
    CHECK(run().empty());
    shunt::send<Go>(agent);
    shunt::send<Number>(agent, 2);
    shunt::send<Other>(agent, 3);
    CHECK(run() == "o1 [2] o3");
}
