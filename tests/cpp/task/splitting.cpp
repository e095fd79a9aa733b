// An awaited send that a transform turns into several messages, of which some have to wait for room.

#include "support.hpp"

#include <random>

namespace {

/// A topic whose every `Other{n}` becomes the numbers from 0 to n. The odd ones are of the type Other.
struct Splitter : Bench {
    shunt::Mbox topic{env};
    shunt::Binding binding;
    Agent sender = coop.agent();

    void bind_to(shunt::Destination to) {
        binding = shunt::bind_transformed(topic, to, [](const Other& count, const shunt::Mbox& next) {
            for (int value = 0; value < count.value; ++value) {
                value % 2 == 0 ? shunt::send<Number>(next, value) : shunt::send<Other>(next, value);
            }
        });
    }

    /// It takes 300 ms for each message. Only numbers are under its limit.
    Agent slow_receiver(const Limit& limit) {
        const Agent self = coop.agent().limit<Number>(limit);
        const auto take = [this, self](int value) -> Task<> {
            co_await self.after(300ms);
            log.note(value);
        };
        self.on([take](const Number& number) -> Task<> { co_await take(number.value); });
        self.on([take](const Other& other) -> Task<> { co_await take(other.value); });
        return self;
    }
};

std::string words_up_to(int end) {
    Log words;
    for (const int value : range(0, end)) {
        words.note(value);
    }
    return words.take();
}

} // namespace

TEST_CASE("the parts keep their order, although only some are under the limit, and in a draining stop too") {
    std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
    for (int round = 0; round < 30; ++round) {
        const std::size_t capacity = 1 + (random() % 4);
        const int count = 1 + static_cast<int>(random() % 20);
        CAPTURE(round);
        Splitter test;
        test.bind_to(test.slow_receiver(Limit(capacity)));
        test.sender.on([&](Go) -> Task<> { co_await test.sender.send<Other>(test.topic, count); });
        test.coop.start();
        shunt::send<Go>(test.sender);
        if (round % 2 == 0) {
            test.coop.deregister();
        }
        CHECK(test.run(30s) == words_up_to(count));
    }
}

TEST_CASE_FIXTURE(Splitter, "room that comes to an mchain between two parts goes to the earlier one") {
    const shunt::Mchain chain(env, Limit(1));
    binding = shunt::bind_transformed(topic, chain, [&](const Other&, const shunt::Mbox& next) {
        send_range(next, 0, 2);
        log.note(chain.receive<Number>(0s).value_or(Number{-1}).value);
        send_range(next, 2, 4);
    });
    sender.spawn([&]() -> Task<> { co_await sender.send<Other>(topic, 0); });
    coop.start();
    env.run_until_idle();
    for (int count = 0; count < 3; ++count) {
        log.note(chain.receive<Number>(1s).value_or(Number{-1}).value);
    }
    CHECK(run() == "0 1 2 3");
}

TEST_CASE_FIXTURE(Splitter, "the parts that wait are dead letters when their sender is cancelled") {
    const shunt::Mchain chain(env, Limit(1));
    bind_to(chain);
    sender.spawn([&]() -> Task<> { co_await sender.send<Other>(topic, 5); });
    coop.start();
    run();
    coop.deregister(shunt::Backlog::discard);
    CHECK(run() == "cancelled cancelled:2 cancelled cancelled:4");
}

TEST_CASE_FIXTURE(Splitter, "a stop that gives up on the first part accounts for the others") {
    const shunt::Mchain chain(env, Limit(1));
    bind_to(chain);
    sender.spawn([&]() -> Task<> { co_await sender.send<Other>(topic, 4); });
    coop.start();
    run();
    coop.deregister();
    // The first is of the type that was sent, so the sender has it back.
    CHECK(run(10s) == "full:2 full");
    CHECK(chain.size() == 1);
    const auto row = env.stats().at(shunt::StatsKind::mchain, chain.mbox().name());
    CHECK(row.refused == 1);
    CHECK(row.dropped == 2);
}

TEST_CASE_FIXTURE(Splitter, "a part ages while it waits behind another") {
    const shunt::Mchain chain(env, Limit(1).max_age(1s));
    shunt::Mbox to = chain;
    SUBCASE("at an mchain") {}
    SUBCASE("at an agent") {
        const Agent self = coop.agent().limit<Number>(Limit(1).max_age(1s));
        self.on([self, chain](const Number& number) -> Task<> {
            co_await self.after(2s);
            shunt::send(chain, number);
        });
        to = self;
    }
    binding = shunt::bind_transformed(topic, to, [](const Other&, const shunt::Mbox& next) { send_range(next, 0, 5); });
    sender.spawn([&]() -> Task<> { co_await sender.send<Other>(topic, 0); });
    coop.start();
    env.advance(1500ms);
    while (const auto number = chain.receive<Number>(1s)) {
        CHECK(number->value == 0);
    }
    CHECK(run().find("expired:4") != std::string::npos);
}

TEST_CASE("a restart of the receiver between two parts does not reorder them") {
    const Stage stage;
    const shunt::Mchain seen(stage.env);
    Latch may_fail;
    Count failing;
    shunt::Mbox receiver;
    const auto supervisor = shunt::supervise(stage.env, [&](const shunt::Coop& draft) {
        const Agent self = draft.agent(shunt::one_thread(stage.env)).limit<Number>(Limit(1));
        if (!receiver) {
            receiver = self;
        }
        self.on([&](Go) {
            failing.add();
            may_fail.wait();
            throw std::runtime_error("a failure");
        });
        self.on([&](const Number& number) { shunt::send(seen, number); });
    });
    shunt::send<Go>(receiver);
    failing.wait(1);
    const shunt::Mbox topic(stage.env);
    const auto binding = shunt::bind_transformed(topic, receiver, [&](const Other&, const shunt::Mbox& next) {
        send_range(next, 0, 3);
        may_fail.open();
        CHECK(seen.receive<Number>(watchdog).value().value == 0);
        send_range(next, 3, 4);
    });
    const shunt::Coop coop(stage.env, stage.dispatcher);
    const Agent sender = coop.agent();
    Count sent;
    sender.spawn([&]() -> Task<> {
        co_await sender.send<Other>(topic, 0);
        sent.add();
    });
    coop.start();
    sent.wait(1);
    for (int value = 1; value < 4; ++value) {
        CHECK(seen.receive<Number>(watchdog).value().value == value);
    }
    stage.shutdown();
}

TEST_CASE("a transform may ask the agent that has no room for its last part") {
    const Stage stage;
    const shunt::Coop coop(stage.env, stage.dispatcher);
    Latch may_go_on;
    Count answered;
    const Agent receiver = coop.agent().limit<Number>(Limit(1));
    receiver.on([&](const Number&) { may_go_on.wait(); });
    receiver.on([](const Go&, const shunt::Message& request) { shunt::reply(request, 7); });
    const shunt::Mbox topic(stage.env);
    const auto binding = shunt::bind_transformed(topic, receiver, [&](const Other&, const shunt::Mbox& next) {
        send_range(next, 0, 3);
        may_go_on.open();
        CHECK(shunt::ask<int>(next, watchdog, Go{}) == 7);
    });
    const Agent sender = coop.agent();
    sender.spawn([&]() -> Task<> {
        co_await sender.send<Other>(topic, 0);
        answered.add();
    });
    coop.start();
    answered.wait(1);
    stage.shutdown();
}
