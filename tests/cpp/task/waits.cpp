// Each thing that can be awaited, in virtual time unless it needs a thread.

#include "support.hpp"

TEST_CASE("a task sleeps without holding up its agent, and is never early") {
    Bench bench;
    const Agent self = bench.coop.agent().on(bench.noting_numbers());
    self.spawn([&]() -> Task<> {
        bench.log.note("begun");
        co_await self.after(10ms);
        bench.log.note("ten");
        co_await self.after(1h);
        bench.log.note("hour");
    });
    shunt::send<Number>(self, 1);
    CHECK(bench.run() == "");
    bench.coop.start();
    CHECK(bench.run(10ms - 1ns) == "begun 1");
    CHECK(bench.run(1ns) == "ten");
    CHECK(bench.run(1h) == "hour");
}

TEST_CASE("a reply, its absence and its lateness each have their outcome") {
    Bench bench;
    const Agent slow = doubler(bench.coop, 100ms);
    const Agent deaf = bench.coop.agent().on([](const Number&) {});
    const Agent self = bench.coop.agent();
    self.spawn([&]() -> Task<> {
        bench.log.note((co_await self.ask<Number>(slow, 1s, Number{4})).value);
        const auto late = co_await self.ask<Number>(slow, 50ms, Number{5}).outcome();
        CHECK(late.status() == Status::timeout);
        CHECK(late.cause() == R"(agent "doubler" did not answer "Number" in time)");
        // The slow one is still busy, so this request has timed out before its turn.
        CHECK((co_await self.ask<Number>(slow, 10ms, Number{6}).outcome()).status() == Status::timeout);
        CHECK((co_await self.ask<Number>(deaf, 1s, Number{7}).outcome()).status() == Status::no_reply);
        CHECK((co_await self.ask<Other>(slow, 1s, Number{8}).outcome()).status() == Status::invalid);
        bench.log.note("done");
    });
    bench.coop.start();
    CHECK(bench.run(1s) == "8 expired:6 done");
}

TEST_CASE("a request that has timed out is not started, even if its asker cannot run") {
    Bench bench;
    const Agent slow = doubler(bench.coop, 100ms);
    const Agent self = bench.coop.agent();
    self.on([&](const Go&) -> Task<> { co_await self.after(1s); });
    self.spawn([&]() -> Task<> {
        shunt::send<Number>(slow, 1);
        shunt::send<Go>(self);
        const auto late = co_await self.ask<Number>(slow, 50ms, Number{2}).outcome();
        bench.log.note(to_string(late.status()));
    });
    bench.coop.start();
    CHECK(bench.run(500ms) == "expired:2");
    CHECK(bench.run(1s) == to_string(Status::timeout));
}

TEST_CASE("a send waits for room in a mailbox, through any mbox, and in an mchain") {
    for (const std::string way : {"direct", "broadcast", "round robin", "binding", "mchain"}) {
        CAPTURE(way);
        Bench bench;
        const shunt::Mbox topic(bench.env,
                                way == "round robin" ? shunt::MboxKind::round_robin : shunt::MboxKind::broadcast);
        const shunt::Mchain chain(bench.env, Limit(2));
        const Agent reader = bench.coop.agent().limit(Limit(2));
        shunt::Binding binding;
        shunt::Mbox to = way == "direct" ? reader.mbox() : way == "mchain" ? shunt::Mbox(chain) : topic;
        if (way == "binding") {
            binding = shunt::bind<Number>(topic, reader);
        }
        std::vector<int> handled;
        reader.from(way == "binding" ? reader.mbox() : to).on([&](const Number& number) -> Task<> {
            co_await reader.after(1ms);
            handled.push_back(number.value);
        });
        int sent = 0;
        const Agent writer = bench.coop.agent();
        writer.spawn([&]() -> Task<> {
            for (; sent < 50; ++sent) {
                CHECK(co_await writer.send<Number>(to, sent));
            }
        });
        bench.coop.start();
        CHECK(bench.run(10ms) == "");
        CHECK(sent == 13);
        CHECK(bench.run(1s) == "");
        CHECK(handled == range(0, 50));
    }
}

TEST_CASE("a send that finds no room in time is refused, and a limit that drops is not waited for") {
    Bench bench;
    const shunt::Mchain full(bench.env, shunt::MchainOptions("full").limit(Limit(1)));
    const shunt::Mchain latest(bench.env, Limit(1).drop_oldest());
    const shunt::Mchain patient(bench.env, Limit(1).wait(5ms).drop_newest());
    const Agent self = bench.coop.agent();
    self.spawn([&]() -> Task<> {
        for (int value = 1; value <= 2; ++value) {
            co_await self.send<Number>(latest, value);
            co_await self.send<Number>(patient, 10 * value);
        }
        co_await self.send<Number>(full, 3);
        const auto sent = co_await self.send_within<Number>(full, 10ms, 4).outcome();
        bench.log.note(sent.cause());
        full.close();
        CHECK(!co_await self.send<Number>(full, 5));
    });
    bench.coop.start();
    CHECK(bench.run(4ms) == "evicted:1");
    CHECK(bench.run(10ms) == "full:20");
    CHECK(bench.run(1ms) == R"(mchain "full" had no room for "Number" in time closed:5)");
}

TEST_CASE("a task that is woken for room and cannot run does not keep the room from others") {
    Bench bench;
    const shunt::Mchain chain(bench.env, Limit(1));
    const Agent self = bench.coop.agent();
    self.on([&](const Go&) -> Task<> { co_await self.send<Number>(chain, 3); });
    self.spawn([&]() -> Task<> {
        co_await self.send<Number>(chain, 1);
        shunt::send<Go>(self);
        co_await self.send<Number>(chain, 2);
    });
    bench.coop.start();
    for (const int expected : {1, 3, 2}) {
        bench.run(10ms);
        CHECK(chain.receive<Number>(0s).value_or(Number{0}).value == expected);
    }
}

TEST_CASE("the next message goes to the wait in place of the handler") {
    Bench bench;
    const shunt::Mbox topic(bench.env);
    const Agent self = bench.coop.agent().on(bench.noting_numbers());
    self.spawn([&]() -> Task<> {
        bench.log.note(100 + (co_await self.next<Number>()).value);
        bench.log.note(200 + (co_await self.next<Number>(topic)).value);
        const shunt::Message request = co_await self.next<Other, shunt::Message>();
        shunt::reply<Number>(request, request.as<Other>().value);
        CHECK((co_await self.next<Go>(1s).outcome()).status() == Status::timeout);
    });
    send_range(self, 1, 3);
    bench.coop.start();
    CHECK(bench.run() == "101 2");
    shunt::send<Number>(topic, 3);
    self.ask(self, 1s, Other{4}, bench.noting_numbers(), [](Status) {});
    CHECK(bench.run() == "203 4");
    CHECK(topic.subscribers<Number>() == 1);
    bench.run(1s);
    CHECK(topic.subscribers<Number>() == 0);
}

TEST_CASE("a task receives from an mchain until it is closed, and any of several loses no message") {
    Bench bench;
    const shunt::Mchain one(bench.env);
    const shunt::Mchain two(bench.env);
    const Agent self = bench.coop.agent();
    int sum = 0;
    const shunt::TaskHandle task = self.spawn([&]() -> Task<> {
        for (;;) {
            const auto first = co_await shunt::when_any(self.receive<Number>(one), self.receive<Number>(two));
            sum += std::visit([](Number number) { return number.value; }, first);
        }
    });
    send_range(one, 0, 50);
    send_range(two, 50, 100);
    bench.coop.start();
    bench.run();
    shunt::send<Number>(two, 100);
    bench.run();
    CHECK(sum == 5050);
    one.close();
    bench.run();
    CHECK(task.has_ended());
    CHECK(bench.failures.take() == "");
}

TEST_CASE("descriptors and blocking functions work on every dispatcher, while the agent goes on") {
    for_each_placement([](Placement placement) {
        const SocketPair sockets;
        Log log;
        Latch is_blocking;
        Latch is_handled;
        Latch is_done;
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const Agent self = coop.agent().on([&](const Go&) { is_handled.open(); });
        self.spawn([&]() -> Task<> {
            CHECK((co_await self.readable(sockets.reader(), 1ms).outcome()).status() == Status::timeout);
            co_await self.writable(sockets.reader());
            log.note(co_await self.blocking([&] {
                is_blocking.open();
                is_handled.wait();
                return std::string("returned");
            }));
            co_await self.readable(sockets.reader(), watchdog);
            log.note(std::string(1, sockets.get()));
            try {
                co_await self.blocking([] { throw std::out_of_range("thrown"); });
            } catch (const std::out_of_range& error) {
                log.note(error.what());
            }
            is_done.open();
        });
        coop.start();
        is_blocking.wait();
        shunt::send<Go>(self);
        sockets.put('x');
        is_done.wait();
        stage.shutdown();
        CHECK(log.take() == "returned x thrown");
    });
}

TEST_CASE("a blocking function that times out runs on, and its coop waits for it") {
    Log log;
    Latch has_begun;
    Latch has_timed_out;
    const Stage stage;
    const shunt::Coop coop(stage.env, stage.dispatcher);
    const Agent self = coop.agent();
    self.spawn([&]() -> Task<> {
        const auto slow = [&] {
            has_begun.open();
            has_timed_out.wait();
            log.note("returned");
        };
        // A call that has not begun in time never does.
        while ((co_await self.blocking(slow, 20ms).outcome()).cause().find("did not return") == std::string::npos) {
        }
        log.note("timeout");
        has_timed_out.open();
    });
    coop.start();
    has_begun.wait();
    has_timed_out.wait();
    stage.shutdown();
    CHECK(log.take() == "timeout returned");
}

TEST_CASE("a task awaits a coop's end, which makes good its failure, and another task's") {
    Bench bench;
    const shunt::Coop other(bench.env);
    const Agent failing = other.agent().on(explode);
    const Agent self = bench.coop.agent();
    const shunt::TaskHandle watcher = self.spawn([&]() -> Task<> {
        CHECK((co_await self.end_of(other, 1s).outcome()).status() == Status::timeout);
        shunt::send<Boom>(failing);
        CHECK((co_await self.end_of(other)).reason() == shunt::EndReason::failure);
        CHECK((co_await self.end_of(bench.coop).outcome()).status() == Status::would_deadlock);
    });
    const shunt::TaskHandle endless = self.spawn([&]() -> Task<> { co_await self.after(shunt::never); });
    self.spawn([&]() -> Task<> {
        bench.log.note(co_await self.end_of(watcher) ? "ended" : "unwound");
        endless.cancel();
        bench.log.note(co_await self.end_of(endless) ? "ended" : "unwound");
    });
    other.start();
    bench.coop.start();
    CHECK(bench.run(2s) == "ended unwound");
    bench.env.shutdown();
}

namespace {

Task<int> later(Agent self, Log& log, int milliseconds) {
    const Noted noted(log, "~" + std::to_string(milliseconds));
    co_await self.after(milliseconds * 1ms);
    if (milliseconds == 13) {
        throw std::runtime_error("unlucky");
    }
    co_return milliseconds;
}

Task<int> at_once(int value) { co_return value; }

} // namespace

TEST_CASE("all and any of several, and a timeout on a task") {
    Bench bench;
    const Agent self = bench.coop.agent();
    Log& log = bench.log;
    self.spawn([&]() -> Task<> {
        const auto [first, second, third] = co_await when_all(later(self, log, 2), later(self, log, 1), at_once(3));
        log.note(100 * first + 10 * second + third);
        const auto any = co_await when_any(later(self, log, 9), later(self, log, 4), self.after(1s));
        log.note(std::get<1>(any));
        log.note(static_cast<int>((co_await when_any(at_once(1), later(self, log, 99))).index()));
        try {
            co_await when_all(later(self, log, 20), later(self, log, 13));
        } catch (const std::runtime_error& error) {
            log.note(error.what());
        }
        log.note(co_await with_timeout(later(self, log, 5), 6ms));
        try {
            co_await with_timeout(later(self, log, 7), 6ms);
        } catch (const shunt::Error& error) {
            CHECK(error.status() == Status::timeout);
            log.note("late");
        }
    });
    bench.coop.start();
    CHECK(bench.run(1s) == "~1 ~2 213 ~4 ~9 4 0 ~13 ~20 unlucky ~5 5 ~7 late");
}

TEST_CASE("asking many gives each one's outcome") {
    Bench bench;
    const std::vector<Agent> targets{doubler(bench.coop, 5ms), doubler(bench.coop, 1h), bench.coop.agent(),
                                     doubler(bench.coop)};
    const Agent self = bench.coop.agent();
    std::vector<shunt::Outcome<Number>> outcomes;
    self.spawn([&]() -> Task<> { outcomes = co_await shunt::ask_all<Number>(self, targets, 10ms, Number{21}); });
    bench.coop.start();
    bench.run(10ms);
    REQUIRE(outcomes.size() == 4);
    CHECK(outcomes[0].value().value == 42);
    CHECK(outcomes[1].status() == Status::timeout);
    CHECK(outcomes[2].status() == Status::no_reply);
    CHECK(outcomes[3].value().value == 42);
}

TEST_CASE("a long loop of waits that end at once uses no stack up, and lets handlers run") {
    Bench bench;
    const shunt::Mchain chain(bench.env);
    int sent = 0;
    int sent_at_handler = -1;
    const Agent self = bench.coop.agent().on([&](const Go&) { sent_at_handler = sent; });
    self.spawn([&]() -> Task<> {
        shunt::send<Go>(self);
        for (int lap = 0; lap < 300'000; ++lap) {
            co_await at_once(lap);
        }
        for (; sent < 1000; ++sent) {
            co_await self.send<Number>(chain, sent);
        }
    });
    bench.coop.start();
    bench.run();
    CHECK(chain.size() == 1000);
    CHECK((sent_at_handler > 0 && sent_at_handler < 100));
}

TEST_CASE("a wait that can only deadlock on its own agent is an error") {
    Bench bench;
    const shunt::Mbox topic(bench.env);
    const Agent self = bench.coop.agent().limit<Other>(Limit(1));
    self.from(topic).on([](const Number&) {});
    shunt::TaskHandle first;
    shunt::TaskHandle second;
    first = self.spawn([&]() -> Task<> { co_await self.end_of(second); });
    second = self.spawn([&]() -> Task<> {
        CHECK((co_await self.end_of(first).outcome()).status() == Status::would_deadlock);
        CHECK((co_await self.end_of(second).outcome()).status() == Status::would_deadlock);
        co_await self.after(1s);
    });
    self.on([&](const Go&) -> Task<> {
        CHECK((co_await self.ask<Number>(self, 1s, Number{1}).outcome()).status() == Status::would_deadlock);
        CHECK((co_await self.ask<Number>(topic, 1s, Number{1}).outcome()).status() == Status::would_deadlock);
        CHECK((co_await self.next<Number>().outcome()).status() == Status::would_deadlock);
        CHECK((co_await self.end_of(first).outcome()).status() == Status::would_deadlock);
        co_await self.send<Other>(self, 1);
        CHECK((co_await self.send<Other>(self, 2).outcome()).status() == Status::would_deadlock);
        bench.log.note("done");
    });
    self.on([](const Other&) {});
    shunt::send<Go>(self);
    bench.coop.start();
    CHECK(bench.run() == "done");
    CHECK(status_of([&] { self.after(1s).then([] {}); }) == Status::wrong_context);
    CHECK(status_of([&] { self.thread_safe().on([](const Boom&) -> Task<> { co_return; }); }) == Status::invalid);
}
