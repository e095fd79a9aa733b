// How tasks end: cancels, states, failures, restarts and stops.

#include "support.hpp"

namespace {

Task<> inner(Agent self, Log& log) {
    const Noted noted(log, "~inner");
    co_await self.after(1h);
    log.note("resumed");
}

Task<> outer(Agent self, Log& log) {
    const Noted noted(log, "~outer");
    co_await when_all(inner(self, log), self.after(2h));
    log.note("resumed");
}

} // namespace

TEST_CASE("cancelling unwinds from the inside out, once, and nothing resumes") {
    Bench bench;
    const Agent self = bench.coop.agent();
    const shunt::TaskHandle own = self.spawn(outer(self, bench.log));
    const shunt::TaskHandle foreign = self.spawn(outer(self, bench.log));
    self.on([&](const Go&) {
        own.cancel();
        CHECK(own.has_ended());
    });
    bench.coop.start();
    shunt::send<Go>(self);
    CHECK(bench.run() == "~inner ~outer");
    foreign.cancel();
    own.cancel();
    self.spawn(outer(self, bench.log)).cancel();
    CHECK(bench.run(3h) == "~inner ~outer");
}

TEST_CASE("cancelling a task that keeps the turn lets the backlog run") {
    Bench bench;
    shunt::TaskHandle holder;
    const Agent self = bench.coop.agent().on(bench.noting_numbers());
    self.on([&](const Go&) { holder = self.keep_turn(outer(self, bench.log)); });
    shunt::send<Go>(self);
    shunt::send<Number>(self, 1);
    bench.coop.start();
    CHECK(bench.run(1s) == "");
    holder.cancel();
    CHECK(bench.run() == "~inner ~outer 1");
}

TEST_CASE("leaving a state unwinds its tasks before its exit hook, and one that leaves by itself at its next wait") {
    Bench bench;
    const Agent self = bench.coop.agent();
    const shunt::State online = self.add_state(shunt::StateOptions("online").on_exit(bench.log.noting("exit")));
    const shunt::State idle = self.add_state(shunt::StateOptions("idle").initial_of(online));
    const shunt::State busy = self.add_state(shunt::StateOptions("busy").parent(online));
    CHECK(status_of([&] { self.spawn(online, [] {}); }) == Status::wrong_context);
    self.switch_to(online);
    self.spawn(online, outer(self, bench.log));
    self.spawn(idle, inner(self, bench.log));
    self.spawn(online, [&]() -> Task<> {
        const Noted noted(bench.log, "~driver");
        co_await self.after(1s);
        self.switch_to(busy);
        co_await self.after(1s);
        self.switch_to(shunt::default_state);
        bench.log.note("left");
        co_await self.after(0s);
        bench.log.note("resumed");
    });
    bench.coop.start();
    CHECK(bench.run(1s) == "~inner");
    CHECK(bench.run(3h) == "~inner ~outer exit left ~driver");
}

TEST_CASE("an exception is the agent's failure, and unwinds its other tasks before its finish") {
    for (const bool in_handler : {false, true}) {
        Bench bench;
        const Agent self = bench.coop.agent(shunt::AgentOptions().on_finish(bench.log.noting("finish")));
        const auto fail = [&](const Go&) -> Task<> {
            shunt::send_delayed<Number>(self, in_handler ? 0s : 1h, 1);
            co_await self.after(1s);
            explode({});
        };
        self.on(fail).spawn(inner(self, bench.log));
        if (in_handler) {
            shunt::send<Go>(self);
        } else {
            self.spawn([&] { return fail({}); });
        }
        bench.coop.start();
        CHECK(bench.run(2s) == (in_handler ? "discarded:1 ~inner finish" : "~inner finish"));
        CHECK(bench.failures.take() == "boom");
    }
}

TEST_CASE("an agent that ignores failures loses only the task") {
    Bench bench;
    const Agent self = bench.coop.agent(shunt::AgentOptions().reaction(shunt::Reaction::ignore));
    self.on(bench.noting_numbers()).spawn(inner(self, bench.log));
    self.on([&](const Go&) -> Task<> { co_await self.ask<Number>(bench.coop.agent(), 1s, Go{}); });
    shunt::send<Go>(self);
    shunt::send<Number>(self, 1);
    bench.coop.start();
    CHECK(bench.run(1h) == "1 resumed ~inner");
}

TEST_CASE("a restart unwinds a suspended handler, and the next life gets the backlog") {
    for_each_placement([](Placement placement) {
        Log log;
        Latch is_suspended;
        Count handled;
        shunt::Mbox worker;
        shunt::Mbox sibling;
        const Stage stage(placement);
        const auto factory = [&](shunt::Coop& draft) {
            const Agent self = draft.agent("worker");
            const Agent other = draft.agent({"sibling", shunt::one_thread(stage.env)}).on(explode);
            self.on([&, self](const Go&) -> Task<> {
                is_suspended.open();
                co_await outer(self, log);
            });
            self.on([&](const Number& number) {
                log.note(number.value);
                handled.add();
            });
            if (!worker) {
                worker = self;
                sibling = other;
            }
        };
        shunt::supervise(stage.env, factory, shunt::RestartOptions().backoff(1ms), stage.dispatcher);
        shunt::send<Go>(worker);
        send_range(worker, 1, 3);
        is_suspended.wait();
        shunt::send<Boom>(sibling);
        handled.wait(2);
        stage.shutdown();
        CHECK(log.take() == "~inner ~outer 1 2");
    });
}

TEST_CASE("either stop unwinds handlers and tasks that wait for long, on every dispatcher") {
    for (const shunt::Backlog backlog : {shunt::Backlog::drain, shunt::Backlog::discard}) {
        for_each_placement([&](Placement placement) {
            const SocketPair sockets;
            Log log;
            Latch is_suspended;
            const Stage stage(placement);
            const shunt::Coop coop(stage.env, stage.dispatcher);
            const Agent self = coop.agent().on([&](const Number& number) { log.note(number.value); });
            self.on([&](const Go&) -> Task<> {
                is_suspended.open();
                co_await inner(self, log);
            });
            std::atomic<int> unwound{0};
            const auto wait_for = [&](auto wait) -> Task<> {
                const std::shared_ptr<void> guard(nullptr, [&](void*) { ++unwound; });
                co_await wait;
                log.note("resumed");
            };
            const shunt::TaskHandle sleeper = self.spawn(wait_for(self.after(1h)));
            self.spawn(wait_for(self.readable(sockets.reader())));
            self.spawn(wait_for(self.next<Other>(1h)));
            self.spawn(wait_for(self.end_of(sleeper)));
            shunt::send<Go>(self);
            shunt::send<Number>(self, 1);
            coop.start();
            is_suspended.wait();
            stage.env.shutdown(backlog, watchdog);
            CHECK(log.take() == (backlog == shunt::Backlog::drain ? "~inner 1" : "~inner"));
            CHECK(unwound == 4);
        });
    }
}

TEST_CASE("unwinding waits for a blocking function that has begun") {
    for (const bool by_stop : {false, true}) {
        Log log;
        Latch has_begun;
        Latch is_cancelled;
        const Stage stage;
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const Agent self = coop.agent().on([&](const Go&) { is_cancelled.open(); });
        const shunt::TaskHandle task = self.spawn([&]() -> Task<> {
            const Noted noted(log, "~frame");
            co_await self.blocking([&] {
                has_begun.open();
                is_cancelled.wait();
                log.note("returned");
            });
            log.note("resumed");
        });
        coop.start();
        has_begun.wait();
        if (by_stop) {
            stage.env.stop(shunt::Backlog::discard);
            CHECK(stage.env.try_wait(20ms) == Status::timeout);
            is_cancelled.open();
        } else {
            task.cancel();
            shunt::send<Go>(self);
        }
        stage.shutdown();
        CHECK(log.take() == "returned ~frame");
    }
}

TEST_CASE("a descriptor whose number is reused does not resume a task that was unwound") {
    Bench bench;
    auto sockets = std::make_unique<SocketPair>();
    const int number = sockets->reader();
    const Agent self = bench.coop.agent();
    const auto read = [&](const char* word) -> Task<> {
        co_await self.readable(number);
        bench.log.note(word);
    };
    const shunt::TaskHandle old = self.spawn(read("old"));
    bench.coop.start();
    bench.run();
    sockets->put('x');
    old.cancel();
    sockets.reset();
    sockets = std::make_unique<SocketPair>();
    REQUIRE(sockets->reader() == number);
    self.spawn(read("new"));
    CHECK(bench.run(1ms) == "");
    sockets->put('y');
    CHECK(bench.run(1ms) == "new");
}

TEST_CASE("a dispatcher that discards a step fails the agent, and an abandoned draft destroys its tasks") {
    struct Discarding {
        void push(shunt::Demand demand) const {
            if (demand.kind() != shunt::DemandKind::internal) {
                demand.run();
            }
        }
    };
    Log log;
    Stage stage;
    const shunt::Coop coop(stage.env, shunt::make_dispatcher<Discarding>(stage.env, "discarding"));
    const Agent self = coop.agent();
    self.on([&](const Go&) -> Task<> {
        const Noted noted(log, "~frame");
        co_await self.after(1ms);
        log.note("resumed");
    });
    coop.start();
    shunt::send<Go>(self);
    coop.wait(watchdog);
    stage.failures.wait(1);
    CHECK(log.take() == "~frame");

    const auto owned = std::make_shared<int>();
    shunt::Coop(stage.env).agent().spawn([owned] {});
    CHECK(owned.use_count() == 1);
}

TEST_CASE("the finish hook comes after a blocking function and after its frame, at a stop and at a restart") {
    for (const int variant : {0, 1, 2, 3}) {
        CAPTURE(variant);
        const bool restarts = variant % 2 == 0;
        Log log;
        Latch has_begun;
        Latch may_return;
        shunt::Mbox sibling;
        const Stage stage;
        const auto call = [&](Agent self) -> Task<> {
            const Noted noted(log, "~frame");
            co_await self.blocking([&] {
                has_begun.open();
                may_return.wait();
                log.note("returned");
            });
        };
        const auto factory = [&](shunt::Coop& draft) {
            if (!sibling) {
                const Agent self = draft.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
                self.on([&, self](const Go&) { variant < 2 ? self.spawn(call(self)) : self.keep_turn(call(self)); });
                shunt::send<Go>(self);
                sibling = draft.agent().on(explode);
            }
        };
        const shunt::Coop supervisor = shunt::supervise(stage.env, factory, {}, stage.dispatcher);
        has_begun.wait();
        restarts ? shunt::send<Boom>(sibling) : supervisor.deregister(shunt::Backlog::discard);
        // This only gives a finish that is too early the time to show.
        CHECK(supervisor.try_wait(20ms) == Status::timeout);
        may_return.open();
        stage.shutdown();
        CHECK(log.take() == "returned ~frame finish");
    }
}

TEST_CASE("a reply that races with a cancel never reaches the next wait") {
    Latch is_done;
    const Stage stage;
    const shunt::Coop servers(stage.env, shunt::one_thread(stage.env));
    const Agent server = doubler(servers);
    servers.start();
    const shunt::Coop coop(stage.env);
    const Agent self = coop.agent();
    self.spawn([&]() -> Task<> {
        for (int round = 1; round <= 5000; ++round) {
            co_await when_any(self.ask<Number>(server, watchdog, Number{-round}), self.after(0s));
            REQUIRE((co_await self.ask<Number>(server, watchdog, Number{round})).value == 2 * round);
        }
        is_done.open();
    });
    coop.start();
    is_done.wait();
}

TEST_CASE("a handler that fails before it suspends does not switch") {
    Bench bench;
    const Agent self = bench.coop.agent(shunt::AgentOptions().reaction(shunt::Reaction::ignore));
    const shunt::State next = self.add_state(shunt::StateOptions("next").on_enter(bench.log.noting("entered")));
    self.in(shunt::default_state).then(next).on([&](const Number& number) -> Task<> {
        if (number.value == 1) {
            explode({});
        }
        bench.log.note(number.value);
        co_return;
    });
    send_range(self, 1, 3);
    bench.coop.start();
    CHECK(bench.run() == "2 entered");
}
