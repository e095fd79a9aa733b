// What a draining stop lets tasks finish, and how it ends those that would go on for ever.

#include "support.hpp"

#include <future>

namespace {

Task<> sleep_for(Agent self, std::chrono::nanoseconds time) { co_await self.after(time); }

} // namespace

TEST_CASE("a drain lets every sample that was taken reach a slow writer, and ends the loops") {
    for_each_placement([](Placement placement) {
        std::atomic<int> taken{0};
        Count written;
        const Stage stage(placement);
        const shunt::Coop storage(stage.env);
        const Agent writer = storage.agent().limit(Limit(2));
        writer.on([&](const Number&) -> Task<> { co_await writer.blocking([&] { written.add(); }); });
        storage.start();
        const shunt::Coop coop(stage.env, stage.dispatcher);
        for (int index = 0; index < 20; ++index) {
            const Agent self = coop.agent();
            self.spawn([&, self]() -> Task<> {
                for (;;) {
                    taken += 5;
                    for (int value = 0; value < 5; ++value) {
                        co_await self.send<Number>(writer, value);
                    }
                    co_await self.after(10us);
                }
            });
        }
        coop.start();
        written.wait(200);
        stage.shutdown();
        CHECK(written.get() == taken);
        CHECK(stage.dead_letters == 0);
    });
}

TEST_CASE("a drain serves a task that reads an mchain, and interrupts a send that makes no progress") {
    std::vector<int> handled;
    Log log;
    Latch has_begun;
    const Stage stage;
    const shunt::Mchain jobs(stage.env);
    const shunt::Mchain unread(stage.env, Limit(1));
    const shunt::Coop coop(stage.env, stage.dispatcher);
    const Agent self = coop.agent();
    self.spawn([&]() -> Task<> {
        for (;;) {
            const Number job = co_await self.receive<Number>(jobs);
            has_begun.open();
            co_await self.after(100us);
            handled.push_back(job.value);
        }
    });
    self.spawn([&]() -> Task<> {
        co_await self.send<Number>(unread, 1);
        log.note(to_string((co_await self.send<Number>(unread, 2).outcome()).status()));
    });
    send_range(jobs, 0, 200);
    coop.start();
    has_begun.wait();
    stage.shutdown();
    CHECK(handled == range(0, 200));
    CHECK(log.take() == to_string(Status::interrupted));
}

TEST_CASE("a drain waits for a handler that began in it, through many sends and through branches") {
    for_each_placement([](Placement placement) {
        std::vector<int> handled;
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const shunt::Coop others(stage.env);
        const Agent sink = others.agent().on([&](const Number& number) { handled.push_back(number.value); });
        const Agent self = coop.agent();
        self.on([&](const Go&) -> Task<> {
            for (int value = 0; value < 40; ++value) {
                co_await self.send<Number>(sink, value);
            }
            co_await when_all(self.after(1ms), self.after(2ms));
            co_await self.send<Number>(sink, 40);
        });
        const Agent first = others.agent();
        first.on([&](const Go&) {
            first.sleep(watchdog);
            shunt::send<Go>(self);
        });
        coop.start();
        others.start();
        shunt::send<Go>(first);
        stage.shutdown();
        CHECK(handled == range(0, 41));
    });
}

TEST_CASE("a drain ends every kind of endless loop, and reports only those in handlers") {
    enum class Origin : std::uint8_t { draft, spawned_by_handler, handler };
    for (const Origin origin : {Origin::draft, Origin::spawned_by_handler, Origin::handler}) {
        CAPTURE(origin);
        Count laps;
        std::atomic<int> reports{0};
        // The half minute that a handler gets is not worth waiting for.
        const shunt::Environment env(origin == Origin::handler ? shunt::Clock::virtual_time : shunt::Clock::real);
        env.on_dead_letter([](const shunt::Event&) {});
        env.on_failure([&](const shunt::Event&) { ++reports; });
        const shunt::Coop coop(env, shunt::pool(env, 2));
        const Agent helper = doubler(coop).limit(Limit(4));
        const shunt::Mchain closed(env);
        closed.close();
        const auto endless = [&](auto make_wait) {
            const Agent self = coop.agent();
            const auto loop = [&, self, make_wait]() -> Task<> {
                laps.add();
                for (;;) {
                    static_cast<void>(co_await make_wait(self));
                }
            };
            if (origin == Origin::draft) {
                self.spawn(loop);
            } else if (origin == Origin::handler) {
                shunt::send<Go>(self.on([loop](const Go&) { return loop(); }));
            } else {
                shunt::send<Go>(self.on([self, loop](const Go&) { self.spawn(loop); }));
            }
        };
        endless([&](const Agent& self) { return self.send<Number>(helper, 1); });
        endless([&](const Agent& self) { return self.ask<Number>(helper, shunt::never, Number{1}); });
        endless([&](const Agent& self) { return self.blocking([] {}); });
        endless([&](const Agent& self) { return self.after(0s); });
        endless([&](const Agent& self) { return self.after(300ms); });
        endless([&](const Agent& self) { return with_timeout(sleep_for(self, 300ms), 1s); });
        endless([&](const Agent& self) { return self.receive(closed).outcome(); });
        endless([&](const Agent&) { return shunt::when_all(std::vector<Task<>>()); });
        std::function<void()> respawn;
        const Agent spawner = coop.agent();
        respawn = [&] { spawner.spawn([&] { respawn(); }); };
        respawn();
        coop.start();
        if (origin != Origin::handler) {
            laps.wait(8);
        }
        env.shutdown(shunt::Backlog::drain, 1min);
        CHECK(laps.get() == 8);
        CHECK(reports == (origin == Origin::handler ? 8 : 0));
    }
}

TEST_CASE("a drain lets a handler do long work to its end") {
    Bench bench;
    int written = 0;
    const Agent writer = bench.coop.agent().limit(Limit(2));
    writer.on([&](const Number&) -> Task<> {
        co_await writer.after(2ms);
        ++written;
    });
    const Agent self = bench.coop.agent();
    int rounds = 0;
    self.on([&](const Go&) -> Task<> {
        for (int step = 0; step < 3; ++step) {
            co_await self.after(1200ms);
        }
        for (int value = 0; value < 2000; ++value) {
            co_await self.send<Number>(writer, co_await self.blocking([value] { return value; }));
        }
        ++rounds;
    });
    shunt::send<Go>(self);
    shunt::send<Go>(self);
    bench.coop.start();
    bench.env.shutdown();
    CHECK(rounds == 2);
    CHECK(written == 4000);
    CHECK(bench.failures.take() == "");
}

TEST_CASE("a drain finishes the tasks and callbacks that handlers have begun for their messages") {
    for_each_placement([](Placement placement) {
        std::atomic<int> served{0};
        const Stage stage(placement);
        const shunt::Coop others(stage.env);
        const Agent helper = doubler(others);
        others.start();
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const Agent self = coop.agent();
        const auto serve = [&]() -> Task<> {
            for (int step = 0; step < 4; ++step) {
                co_await self.ask<Number>(helper, watchdog, Number{step});
                co_await self.after(1ms);
            }
            ++served;
        };
        self.on([&](const Number&) { self.spawn(serve); });
        self.on([&](const Go&) { self.after(1ms).then([&] { ++served; }); });
        self.spawn([&]() -> Task<> {
            for (;;) {
                co_await self.next<Other>();
                self.spawn(serve);
            }
        });
        for (int round = 0; round < 10; ++round) {
            shunt::send<Number>(self, round);
            shunt::send<Go>(self);
            shunt::send<Other>(self);
        }
        coop.start();
        stage.shutdown();
        CHECK(served == 30);
    });
}

TEST_CASE("a drain does not wait for a loop that is old, or has asked for its next message") {
    Bench bench;
    const Agent self = bench.coop.agent();
    self.on([&](const Go&) {
        self.spawn([&]() -> Task<> {
            for (;;) {
                co_await self.after(100ms);
            }
        });
    });
    self.spawn([&]() -> Task<> {
        for (;;) {
            co_await when_any(self.next<Other>(), self.after(100ms));
        }
    });
    shunt::send<Go>(self);
    bench.coop.start();
    bench.run(3s);
    shunt::send<Other>(self);
    bench.run(10ms);
    const auto before = bench.env.now();
    bench.env.shutdown();
    CHECK(bench.env.now() == before);
}

TEST_CASE("a loop that a drain ends still delivers what it has last read") {
    std::atomic<int> read{0};
    Count written;
    const Stage stage;
    const shunt::Coop coop(stage.env, stage.dispatcher);
    const Agent writer = coop.agent().on([&](const Number&) { written.add(); });
    const Agent self = coop.agent();
    self.spawn([&]() -> Task<> {
        for (;;) {
            const int value = co_await self.blocking([&] { return ++read; });
            co_await self.send<Number>(writer, value);
        }
    });
    coop.start();
    written.wait(10);
    stage.shutdown();
    CHECK(written.get() == read);
}

TEST_CASE("a task that gives up on a request to an agent that has ended fails, unless it is stopping too") {
    Bench bench;
    const shunt::Coop servers(bench.env);
    const Agent server = doubler(servers);
    servers.start();
    servers.deregister();
    const shunt::Mchain closed(bench.env);
    closed.close();
    const Agent self = bench.coop.agent(shunt::AgentOptions().reaction(shunt::Reaction::ignore));
    const auto ask = [&]() -> Task<> { co_await self.ask<Number>(server, 1s, Number{1}); };
    self.on([&](const Go&) { return ask(); }).on([&](const Other&) { self.spawn(ask); });
    self.spawn([&]() -> Task<> { co_await self.receive(closed); });
    shunt::send<Go>(self);
    bench.coop.start();
    bench.run();
    CHECK(bench.failures.take() == "");
    shunt::send<Other>(self);
    bench.run();
    CHECK(bench.failures.take() != "");
    shunt::send<Other>(self);
    bench.env.shutdown();
    CHECK(bench.failures.take() == "");
}

TEST_CASE("a drain takes what another thread sends within a task") {
    int stored = 0;
    const shunt::Environment env;
    const shunt::Coop coop(env);
    const shunt::Agent store = coop.agent().on([&](int) { ++stored; });
    const shunt::Agent worker = coop.agent();
    std::promise<shunt_task*> spawned;
    worker.on([&](int) {
        shunt_task_options options{};
        options.kind = SHUNT_TASK_KEEP_TURN;
        options.start = [](void*, const void*, shunt_message*) {
            shunt_continuation then{};
            then.resume = [](void*, shunt_status, const void*, shunt_message*) -> shunt_status { return SHUNT_OK; };
            return shunt_await_time(shunt_agent_current(), 4'000'000'000, &then);
        };
        shunt_task* task = nullptr;
        shunt_task_spawn(worker.get(), &options, &task);
        spawned.set_value(task);
    });
    coop.start();
    shunt::send(worker, 0);
    shunt_task* const task = spawned.get_future().get();
    env.stop();

    const auto send = [](void* to) -> shunt_status {
        const int number = 1;
        return shunt_send(static_cast<shunt_mbox*>(to), shunt::type_of<int>().get(), &number, sizeof number);
    };
    CHECK(send(shunt_agent_mbox(store.get())) == SHUNT_CLOSED);
    CHECK(shunt_task_call_within(task, send, shunt_agent_mbox(store.get())) == SHUNT_OK);
    shunt_task_cancel(task);
    env.wait();
    CHECK(stored == 1);
    shunt_task_release(task);
}
