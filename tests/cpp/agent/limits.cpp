// Bounded mailboxes and deadlines.

#include "support.hpp"

#include <deque>
#include <random>

namespace {

struct Limited : Bench {
    shunt::Agent agent = coop.agent({"limited"});

    Limited() {
        agent.on(noting_numbers()).on([this](const Other& other) { log.note("o" + std::to_string(other.value)); });
    }

    void send_numbers(std::initializer_list<int> values) const {
        for (const int value : values) {
            shunt::send<Number>(agent, value);
        }
    }
};

} // namespace

TEST_CASE_FIXTURE(Limited, "a limit refuses by default, and frees its slots as messages are claimed") {
    agent.limit<Number>(shunt::Limit(2));
    CHECK(status_of([&] { agent.limit<Number>(shunt::Limit(3)); }) == Status::exists);
    CHECK(status_of([&] { agent.limit(shunt::Limit(0)); }) == Status::invalid);
    coop.start();
    for (int round = 0; round != 2; ++round) {
        send_numbers({1, 2});
        CHECK(shunt::try_send<Number>(agent, 3) == Status::full);
        shunt::send<Other>(agent, 4);
        CHECK(run() == "1 2 o4");
    }
    CHECK(env.stats().at(shunt::StatsKind::agent, "limited").refused == 2);
}

TEST_CASE_FIXTURE(Limited, "dropping the oldest keeps the order among types") {
    agent.limit<Number>(shunt::Limit(2).drop_oldest());
    coop.start();
    run();
    send_numbers({1, 2});
    shunt::send<Other>(agent, 0);
    send_numbers({3});
    CHECK(run() == "evicted:1 2 o0 3");
}

TEST_CASE_FIXTURE(Limited, "a key keeps only the latest of each") {
    agent.limit<Number>(shunt::Limit(2).drop_newest().latest_by([](const Number& n) { return n.value / 10; }));
    coop.start();
    send_numbers({10, 20, 11, 30, 12});
    CHECK(run() == "replaced:10 full:30 replaced:11 12 20");
}

TEST_CASE_FIXTURE(Bench, "a key that is updated after every handler gets its turns") {
    const auto agent = coop.agent();
    std::map<int, int> served;
    int left = 300;
    agent.limit<Number>(shunt::Limit(3).latest_by([](const Number& n) { return n.value; })).on([&](const Number& n) {
        ++served[n.value];
        if (--left >= 3) {
            shunt::send<Number>(agent, n.value);
            shunt::send<Number>(agent, 0);
        }
    });
    for (const int key : {0, 1, 2}) {
        shunt::send<Number>(agent, key);
    }
    coop.start();
    run();
    CHECK(served == std::map<int, int>{{0, 100}, {1, 100}, {2, 100}});
}

TEST_CASE_FIXTURE(Bench, "a replacement for an exclusive handler does not inherit a thread-safe demand") {
    std::deque<shunt::Demand> held;
    const auto hold = [&](shunt::Demand demand) { held.push_back(std::move(demand)); };
    const auto run_all = [&] {
        for (; !held.empty(); held.pop_front()) {
            log.note(held.front().is_thread_safe() ? "safe" : "alone");
            held.front().run();
        }
        return log.take();
    };
    const shunt::Mbox topic(env);
    const auto agent = coop.agent(shunt::custom_dispatcher(env, "holder", hold));
    agent.limit<Number>(shunt::Limit(2).latest_by([](const Number&) { return 0; }));
    agent.thread_safe().on(noting_numbers());
    agent.from(topic).on(noting_numbers());
    coop.start();
    run_all();
    shunt::send<Number>(agent, 1);
    shunt::send<Number>(agent, 2);
    CHECK(run_all() == "replaced:1 safe 2");
    shunt::send<Number>(agent, 3);
    shunt::send<Number>(topic, 4);
    CHECK(run_all() == "replaced:3 safe alone 4");
    coop.deregister();
    run_all();
}

TEST_CASE_FIXTURE(Limited,
                  "a type's limit and the mailbox's both count, and a refusal by one takes no slot of the other") {
    agent.default_limit(shunt::Limit(2).drop_newest()).limit(shunt::Limit(3));
    coop.start();
    for (int round = 0; round != 2; ++round) {
        send_numbers({1, 2, 3});
        shunt::send<Other>(agent, 4);
        CHECK(shunt::try_send<Other>(agent, 5) == Status::full);
        CHECK(shunt::try_send<Other>(agent, 6) == Status::full);
        CHECK(run() == "full:3 1 2 o4");
    }
}

TEST_CASE_FIXTURE(Limited, "the default limit counts each type apart, and the mailbox's counts all") {
    agent.default_limit(shunt::Limit(2).drop_newest()).limit(shunt::Limit(3).drop_oldest());
    coop.start();
    send_numbers({1, 2, 3});
    shunt::send<Other>(agent, 4);
    shunt::send<Other>(agent, 5);
    CHECK(run() == "full:3 evicted:1 2 o4 o5");
}

TEST_CASE_FIXTURE(Limited, "a redirect passes the message on, transformed or not") {
    auto spare = coop.agent();
    spare.on([&](const Number& n) { log.note("spare" + std::to_string(n.value)); });
    agent.limit<Number>(shunt::Limit(1).redirect(spare));
    agent.limit<Other>(shunt::Limit(1).redirect(spare, [](const Other& other) { return Number{-other.value}; }));
    coop.start();
    run();
    send_numbers({1, 2});
    CHECK(run() == "1 spare2");
    shunt::send<Other>(agent, 3);
    shunt::send<Other>(agent, 4);
    CHECK(run() == "o3 spare-4");
}

TEST_CASE_FIXTURE(Limited, "a transform can move out of the original, or forward it where it likes") {
    using Parcel = std::unique_ptr<int>;
    auto spare = coop.agent();
    spare.on(noting_numbers()).on([&](Parcel&& parcel) { log.note("parcel" + std::to_string(*parcel)); });
    const auto unpack_or_return = [&](const Parcel& parcel, const shunt::Mbox& to, const shunt::Message& original) {
        if (*parcel == 2) {
            shunt::send<Number>(to, *original.extract<Parcel>());
        } else {
            shunt::forward(spare, original);
        }
    };
    agent.limit<Parcel>(shunt::Limit(1).redirect(spare, unpack_or_return)).on([](const Parcel&) {});
    coop.start();
    for (const int content : {1, 2, 3}) {
        shunt::send(agent, std::make_unique<int>(content));
    }
    CHECK(run() == "2 parcel3");
}

TEST_CASE_FIXTURE(Limited, "a loop of redirects ends in a dead letter") {
    agent.limit<Number>(shunt::Limit(1).redirect(agent));
    coop.start();
    send_numbers({1, 2});
    CHECK(run() == "too_many_hops:2 1");
}

TEST_CASE_FIXTURE(Limited, "a stale message is a dead letter, by its own age or the limit's") {
    agent.limit<Number>(shunt::Limit(10).max_age(5s));
    agent.on([&](const Go&) { agent.sleep(3s); });
    coop.start();
    shunt::send<Go>(agent);
    shunt::send_with<Number>(agent, shunt::SendOptions().max_age(1s), 1);
    send_numbers({2});
    shunt::send<Go>(agent);
    send_numbers({3});
    CHECK(run(6s) == "expired:1 2 expired:3");
}

TEST_CASE("a sender waits for room, but not for its own agent or past a close") {
    Latch inside;
    Latch let_go;
    Log log;
    shunt::Environment env;
    shunt::Coop coop(env);
    auto agent = coop.agent();
    agent.limit<Number>(shunt::Limit(1).wait(shunt::never)).limit<Other>(shunt::Limit(1).wait(1ms));
    int sum = 0;
    agent.on([&](const Number& n) { sum += n.value; }).on([](const Other&) {});
    agent.on([&](const Go&) {
        shunt::send<Number>(agent, 0);
        log.note(to_string(shunt::try_send<Number>(agent, 0)));
        inside.open();
        let_go.wait();
    });
    coop.start();
    for (int i = 1; i <= 1000; ++i) {
        shunt::send<Number>(agent, i);
    }
    shunt::send<Go>(agent);
    inside.wait();
    shunt::send<Other>(agent, 0);
    CHECK(shunt::try_send<Other>(agent, 0) == Status::full);
    CHECK(shunt::try_send_with<Number>(agent, shunt::SendOptions().no_wait(), 0) == Status::full);
    std::thread blocked([&] { CHECK(shunt::try_send<Number>(agent, 0) == Status::closed); });
    coop.deregister();
    blocked.join();
    let_go.open();
    env.shutdown();
    CHECK(sum == 500'500);
    CHECK(log.take() == to_string(Status::would_deadlock));
}

TEST_CASE_FIXTURE(Bench, "at most a limit's worth of demands are outside, void ones included") {
    std::deque<shunt::Demand> held;
    const auto hold = [&](shunt::Demand demand) { held.push_back(std::move(demand)); };
    const auto run_all = [&] {
        for (; !held.empty(); held.pop_front()) {
            held.front().run();
        }
    };
    auto agent = coop.agent(shunt::custom_dispatcher(env, "holder", hold));
    agent.limit<Number>(shunt::Limit(3).drop_oldest());
    int sum = 0;
    agent.thread_safe().on([&](const Number& n) { sum += n.value; });
    coop.start();
    run_all();
    for (int i = 1; i <= 100; ++i) {
        shunt::send<Number>(agent, i);
    }
    CHECK(held.size() == 3);
    run_all();
    CHECK(sum == 98 + 99 + 100);
    coop.deregister();
    run_all();
}

TEST_CASE("a flood of a drop-oldest mailbox evicts neither start nor finish, and the counts add up") {
    Log log;
    shunt::Environment env;
    shunt::Coop coop(env, shunt::pool(env, 2));
    auto agent = coop.agent(shunt::AgentOptions().on_start(log.noting("start")).on_finish(log.noting("finish")));
    std::atomic<std::uint64_t> handled{0};
    std::atomic<std::uint64_t> sent{0};
    Latch many_handled;
    agent.limit(shunt::Limit(2).drop_oldest()).thread_safe().on([&](const Number&) {
        if (++handled == 1000) {
            many_handled.open();
        }
    });
    const auto flood = [&] {
        do {
            ++sent;
        } while (shunt::try_send<Number>(agent, 0) == Status::ok);
    };
    std::thread first(flood);
    std::thread second(flood);
    coop.start();
    many_handled.wait();
    env.stop();
    first.join();
    second.join();
    env.wait(watchdog);
    const auto stats = env.stats();
    CHECK(log.take() == "start finish");
    CHECK(stats.total().handled == handled);
    CHECK(stats.total().handled + stats.total().dropped == sent);
    CHECK(stats.total().high_water <= 2);
}

TEST_CASE("a keyed drop-oldest mailbox agrees with a model, on seeded sends") {
    for (unsigned seed = 0; seed != 50; ++seed) {
        std::mt19937 random(seed);
        const std::size_t capacity = 1 + random() % 6;
        std::vector<int> seen;
        shunt::Environment env(shunt::Clock::virtual_time);
        shunt::Coop coop(env);
        auto agent = coop.agent();
        agent.limit<Number>(
            shunt::Limit(capacity).drop_oldest().latest_by([](const Number& n) { return n.value % 8; }));
        agent.on([&](const Number& n) { seen.push_back(n.value); });
        coop.start();
        std::vector<int> model;
        for (int step = 0; step != 200; ++step) {
            const int value = static_cast<int>(random() % 1000);
            shunt::send<Number>(agent, value);
            const auto same = std::find_if(model.begin(), model.end(), [&](int old) { return old % 8 == value % 8; });
            if (same != model.end()) {
                *same = value;
            } else {
                model.erase(model.begin(), model.begin() + (model.size() == capacity ? 1 : 0));
                model.push_back(value);
            }
            if (random() % 10 == 0) {
                env.run_until_idle();
                CHECK(std::exchange(seen, {}) == std::exchange(model, {}));
            }
        }
    }
}
