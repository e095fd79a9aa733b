// A handler that is a coroutine keeps its agent's turn.

#include "support.hpp"

TEST_CASE("coroutine handlers run in order, one at a time, on every dispatcher") {
    for_each_placement([](Placement placement) {
        std::vector<int> handled;
        std::atomic<int> inside{0};
        int task_steps = 0;
        const Stage stage(placement);
        const shunt::Coop helpers(stage.env);
        const Agent helper = doubler(helpers);
        helpers.start();
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const Agent self = coop.agent();
        self.on([&](const Number& number) -> Task<> {
            CHECK(++inside == 1);
            switch (number.value % 3) {
            case 0:
                co_await self.after(number.value % 2 * 50us);
                break;
            case 1:
                CHECK((co_await self.ask<Number>(helper, watchdog, number)).value == 2 * number.value);
                break;
            default:
                co_await self.blocking([] {});
            }
            handled.push_back(number.value);
            --inside;
        });
        self.thread_safe().on([&](const Other&) { CHECK(inside == 0); });
        self.spawn([&]() -> Task<> {
            for (;; ++task_steps) {
                CHECK(inside == 0);
                co_await self.after(0s);
            }
        });
        coop.start();
        for (int value = 0; value < 300; ++value) {
            shunt::send<Number>(self, value);
            shunt::send<Other>(self, value);
        }
        stage.shutdown();
        CHECK(handled == range(0, 300));
        CHECK(stage.dead_letters == 0);
    });
}

TEST_CASE("only the worker is free: other agents run, and the backlog stays under its limit") {
    Bench bench;
    const Agent other = bench.coop.agent().on(bench.noting_numbers());
    const Agent self = bench.coop.agent().limit(Limit(2));
    self.on([&](const Number& number) -> Task<> {
        co_await self.after(1s);
        bench.log.note(number.value);
    });
    bench.coop.start();
    shunt::send<Number>(self, 1);
    bench.run();
    send_range(self, 2, 4);
    CHECK(shunt::try_send<Number>(self, 4) == Status::full);
    shunt::send<Number>(other, 9);
    CHECK(bench.run(1s) == "9 1");
    CHECK(bench.run(2s) == "2 3");
}

TEST_CASE("a suspended handler keeps its message and its closure, under an evicting limit too") {
    Bench bench;
    const shunt::Mchain out(bench.env);
    const Agent self = bench.coop.agent().limit(Limit(1).drop_oldest());
    const std::string long_text(100, 'x');
    self.on([&, kept = long_text](const std::string& text, const shunt::Message& message) -> Task<> {
        self.unsubscribe<std::string>();
        co_await self.after(1s);
        co_await self.send(out, message);
        CHECK(out.receive(0s).is<std::string>());
        co_await self.after(1s);
        bench.log.note(text == kept ? "intact" : "lost");
    });
    self.on(bench.noting_numbers());
    bench.coop.start();
    shunt::send(self, long_text);
    bench.run();
    send_range(self, 1, 3);
    CHECK(bench.run(2s) == "evicted:1 intact 2");
}

TEST_CASE("a handler's switch follows its end, and a start that is a coroutine comes before every message") {
    struct Device {
        Agent self;
        Log& log;
        Device(Agent agent, Log& its_log) : self(std::move(agent)), log(its_log) {
            const shunt::State busy = self.add_state(shunt::StateOptions("busy").on_enter(log.noting("busy")));
            self.in(shunt::default_state).then(busy).on<&Device::on_go>(this);
        }
        Task<> on_start() {
            co_await self.after(1s);
            log.note("started");
        }
        Task<> on_go(const Go& /*go*/) {
            co_await self.after(1s);
            log.note("go");
        }
    };
    Bench bench;
    shunt::send<Go>(bench.coop.make<Device>(bench.log));
    const auto start = [&](const Agent& self) -> Task<> {
        co_await self.after(500ms);
        bench.log.note("hook");
    };
    shunt::send<Number>(bench.coop.agent(shunt::AgentOptions().on_start(start)).on(bench.noting_numbers()), 1);
    bench.coop.start();
    CHECK(bench.run(1s) == "hook 1 started");
    CHECK(bench.run(1s) == "go busy");
}

TEST_CASE("the later steps of a handler stay under the cap of its lane") {
    std::atomic<int> running{0};
    std::atomic<int> most{0};
    const shunt::Environment env;
    const auto lanes = shunt::pool(env, DispatcherOptions(4).lanes({shunt::lane<Number>("slow").max_workers(1)}));
    const shunt::Coop coop(env, lanes);
    for (int index = 0; index < 8; ++index) {
        const Agent self = coop.agent();
        self.on([&, self](const Number&) -> Task<> {
            co_await self.after(1ms);
            most = std::max(most.load(), ++running);
            std::this_thread::sleep_for(2ms);
            --running;
        });
        shunt::send<Number>(self, index);
    }
    coop.start();
    env.shutdown(shunt::Backlog::drain, watchdog);
    CHECK(most == 1);
}

TEST_CASE("many senders that wait for room all get through, each in order, on every dispatcher") {
    for_each_placement([](Placement placement) {
        constexpr int senders = 40;
        constexpr int each = 50;
        std::vector<int> next(senders);
        Count done;
        const Stage stage(placement);
        const shunt::Coop sink(stage.env);
        const Agent writer = sink.agent().limit(Limit(3)).on([&](const Number& number) {
            CHECK(next[static_cast<std::size_t>(number.value / each)]++ == number.value % each);
        });
        sink.start();
        const shunt::Coop coop(stage.env, stage.dispatcher);
        for (int index = 0; index < senders; ++index) {
            const Agent self = coop.agent();
            self.spawn([&, self, index]() -> Task<> {
                for (int value = 0; value < each; ++value) {
                    co_await self.send<Number>(writer, index * each + value);
                }
                done.add();
            });
        }
        coop.start();
        done.wait(senders);
        stage.shutdown();
        CHECK(next == std::vector<int>(senders, each));
    });
}

TEST_CASE("callbacks make the same tasks") {
    Bench bench;
    const Agent slow = doubler(bench.coop, 1s);
    const Agent self = bench.coop.agent().on(bench.noting_numbers());
    self.on([&](const Go&) {
        self.keep_turn([&] {
            for (const int value : {10, 20}) {
                self.spawn_child([&, value] {
                    self.ask<Number>(slow, 5s, Number{value}).then([&](Number answer) {
                        bench.log.note(answer.value);
                        self.cancel_siblings();
                    });
                });
            }
            self.children().then(bench.log.noting("any"));
        });
        self.after(0s).outcome().then([&](const shunt::Outcome<>& outcome) { bench.log.note(outcome ? "free" : "?"); });
    });
    shunt::send<Go>(self);
    shunt::send<Number>(self, 1);
    bench.coop.start();
    CHECK(bench.run(5s) == "20 any cancelled:20 1 free");
}

TEST_CASE("messages that come between a task's waits for them are kept for it, in order and under the limit") {
    Bench bench;
    const Agent self = bench.coop.agent().limit<Number>(Limit(3));
    self.on([&](const Go&) { bench.log.note("go"); });
    self.spawn([&]() -> Task<> {
        for (int count = 0; count < 3; ++count) {
            const Number number = co_await self.next<Number>();
            co_await self.after(1s);
            bench.log.note(number.value);
        }
    });
    bench.coop.start();
    shunt::send<Number>(self, 1);
    bench.run();
    send_range(self, 2, 5);
    shunt::send<Go>(self);
    CHECK(bench.run() == "go");
    CHECK(shunt::try_send<Number>(self, 5) == Status::full);
    CHECK(bench.run(3s) == "1 2 3 no_handler:4");
}

TEST_CASE("a drain gives a task that awaits messages its whole backlog, on every dispatcher") {
    for_each_placement([](Placement placement) {
        std::vector<int> handled;
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const Agent self = coop.agent();
        self.spawn([&]() -> Task<> {
            for (;;) {
                const Number number = co_await self.next<Number>();
                co_await self.after(number.value % 2 * 10us);
                handled.push_back(number.value);
            }
        });
        send_range(self, 0, 200);
        coop.start();
        stage.shutdown();
        CHECK(handled == range(0, 200));
    });
}

TEST_CASE("an urgent message waits for a suspended handler, and a handler of batches may be a coroutine") {
    Bench bench;
    const Agent self = bench.coop.agent().urgent<Go>().on([&](const Go&) { bench.log.note("urgent"); });
    self.on_batch(2, 1h, [&](const std::vector<Number>& numbers) -> Task<> {
        co_await self.after(100ms);
        for (const Number& number : numbers) {
            bench.log.note(number.value);
        }
    });
    send_range(self, 1, 6);
    bench.coop.start();
    bench.run(50ms);
    shunt::send<Go>(self);
    CHECK(bench.run(1s) == "1 2 urgent 3 4");
    bench.env.shutdown();
    CHECK(bench.log.take() == "5");
}

TEST_CASE("a type that is awaited from two mboxes is kept from each") {
    Bench bench;
    const shunt::Mbox topic(bench.env);
    const Agent self = bench.coop.agent().limit(Limit(2));
    self.spawn([&]() -> Task<> {
        for (;;) {
            bench.log.note((co_await self.next<Number>()).value);
            bench.log.note((co_await self.next<Number>(topic)).value);
        }
    });
    bench.coop.start();
    for (const int value : {1, 3, 5}) {
        shunt::send<Number>(self, value);
        bench.run();
    }
    CHECK(shunt::try_send<Number>(self, 7) == Status::full);
    self.change_limit(Limit(3));
    shunt::send<Number>(topic, 2);
    CHECK(bench.run() == "2 3");
}

TEST_CASE("a task that a handler spawns begins before the backlog, however many steps that has taken") {
    for (int sends = 0; sends < 20; ++sends) {
        Bench bench;
        const shunt::Mchain out(bench.env);
        const Agent self = bench.coop.agent();
        self.on([&](const Go&) -> Task<> {
            for (int count = 0; count < sends; ++count) {
                co_await self.send<Go>(out);
            }
            self.spawn([&]() -> Task<> { bench.log.note((co_await self.next<Number>()).value); });
        });
        shunt::send<Go>(self);
        shunt::send<Number>(self, 1);
        bench.coop.start();
        CHECK(bench.run() == "1");
    }
}

TEST_CASE("all and any leave a task's other children alone, and old mchains are let go") {
    Bench bench;
    const Agent self = bench.coop.agent();
    const auto owned = std::make_shared<int>();
    int beats = 0;
    self.spawn([&]() -> Task<> {
        self.spawn_child([&]() -> Task<> {
            for (;; ++beats) {
                co_await self.after(10ms);
            }
        });
        co_await when_all(self.after(1ms), self.after(2ms));
        co_await when_any(self.after(1ms), self.after(1h));
        for (int round = 0; round < 100; ++round) {
            const shunt::Mchain fresh(bench.env);
            shunt::send<Number>(fresh, round);
            shunt::send(fresh, owned);
            co_await self.receive<Number>(fresh);
        }
        bench.log.note("done");
    });
    bench.coop.start();
    CHECK(bench.run(100ms).ends_with("done"));
    CHECK(beats == 10);
    CHECK(owned.use_count() < 10);
}

TEST_CASE("a send waits for room even in a step that runs on the timer's thread") {
    struct OnTheSpot {
        void push(shunt::Demand demand) const { demand.run(); }
    };
    Latch is_full;
    const Stage stage;
    const shunt::Mchain chain(stage.env, Limit(1));
    const shunt::Coop coop(stage.env, shunt::make_dispatcher<OnTheSpot>(stage.env, "on the spot"));
    const Agent self = coop.agent();
    self.spawn([&]() -> Task<> {
        co_await self.after(1ms);
        co_await self.send<Number>(chain, 1);
        self.after(0s).then([&] { is_full.open(); });
        co_await self.send<Number>(chain, 2);
    });
    coop.start();
    is_full.wait();
    CHECK(chain.receive<Number>(watchdog).value().value == 1);
    CHECK(chain.receive<Number>(watchdog).value().value == 2);
    stage.shutdown();
}
