// Durable messages that a transform turns into others.

#include "queue_rig.hpp"

TEST_CASE("a message comes again if its transform finds the destination closed") {
    QueueRig rig(1);
    const shunt::Mbox topic(rig.node.env);
    const shunt::Mchain closed(rig.node.env);
    closed.close();
    shunt::Binding binding;
    SUBCASE("one that returns its result") {
        binding = shunt::bind_transformed(topic, closed, [&](const Number& number) {
            shunt::send(rig.node.inbox, number);
            return Answer{number.value};
        });
    }
    SUBCASE("one that sends it") {
        binding = shunt::bind_transformed(topic, closed, [&](const Number& number, const shunt::Mbox& next) {
            shunt::send(rig.node.inbox, number);
            shunt::send<Answer>(next, number.value);
        });
    }
    const auto import = rig.node.nats.import_queue<Number>("jobs", topic, rig.quick.max_deliveries(2));
    CHECK(rig.node.next_number() == 0);
    CHECK(rig.node.next_number() == 0);
    CHECK(rig.stored() == 1);
}

TEST_CASE("what a transform makes of a message waits for room, unless the limit drops at once") {
    constexpr int count = 60;
    QueueRig rig(count);
    shunt::Limit limit(2);
    SUBCASE("by default") {}
    SUBCASE("with a wait that is too short") { limit.wait(1us); }
    SUBCASE("with one that would then drop") { limit.wait(1us).drop_newest(); }
    const shunt::Mbox topic(rig.node.env);
    const auto slow = rig.node.agent([&](const shunt::Agent& self) {
        self.limit<Answer>(limit).on([&](const Answer& answer) {
            std::this_thread::sleep_for(200us);
            shunt::send<Number>(rig.node.inbox, answer.value);
        });
    });
    const auto binding =
        shunt::bind_transformed(topic, slow, [](const Number& number) { return Answer{number.value}; });
    const auto import = rig.node.nats.import_queue<Number>("jobs", topic);
    for (int number = 0; number < count; ++number) {
        REQUIRE(rig.node.next_number() == number);
    }
    CHECK(rig.empties());
    CHECK(rig.node.has_no_dead_letters());
    rig.node.env.shutdown();
}

TEST_CASE("a limit behind a transform holds the pulls back") {
    QueueRig rig(20);
    const shunt::Mbox topic(rig.node.env);
    const shunt::Mchain chain(rig.node.env, shunt::Limit(2).drop_oldest());
    const auto binding =
        shunt::bind_transformed(topic, chain, [](const Number& number) { return Answer{number.value}; });
    const auto import = rig.node.nats.import_queue<Number>("jobs", topic);
    for (int number = 0; number < 20; ++number) {
        REQUIRE(chain.receive<Answer>(watchdog).value().value == number);
    }
}

TEST_CASE("a full queue that gets nothing from a transform does not hold the pulls back") {
    QueueRig rig(5);
    const shunt::Mchain full(rig.node.env, shunt::Limit(1));
    shunt::send<Number>(full, 0);
    const auto to_answer = [](const Number& number) { return Answer{number.value}; };
    shunt::Mbox topic;
    std::vector<shunt::Binding> bindings;
    SUBCASE("as it takes the original's type") {
        const shunt::Mbox next(rig.node.env);
        topic = shunt::Mbox(rig.node.env);
        bindings.push_back(shunt::bind_transformed(topic, next, to_answer));
        bindings.push_back(shunt::bind<Number>(next, full));
        bindings.push_back(shunt::bind<Answer>(next, rig.node.inbox));
    }
    SUBCASE("as it is closed, and a round robin skips it") {
        topic = shunt::Mbox(rig.node.env, shunt::MboxKind::round_robin);
        bindings.push_back(shunt::bind_transformed(topic, full, to_answer));
        bindings.push_back(shunt::bind_transformed(topic, rig.node.inbox, to_answer));
        full.close();
    }
    const auto import = rig.node.nats.import_queue<Number>("jobs", topic);
    CHECK(rig.empties());
    CHECK(rig.node.inbox.size() == 5);
}

TEST_CASE("a draining stop finishes the messages that wait behind a transform's part") {
    QueueRig rig(20);
    const Node node(rig.server);
    const shunt::Mbox topic(node.env);
    const auto slow = node.agent([&](const shunt::Agent& self) {
        self.limit<Answer>(shunt::Limit(1)).on([&](const Answer& answer) {
            shunt::send<Number>(rig.node.inbox, answer.value);
            std::this_thread::sleep_for(10ms);
        });
    });
    const auto binding = shunt::bind_transformed(topic, slow, [](const Number& it) { return Answer{it.value}; });
    const auto import = node.nats.import_queue<Number>("jobs", topic);
    CHECK(rig.node.next_number() == 0);
    REQUIRE(eventually([&] { return rig.of_consumer("num_pending") == 0; }));
    node.env.shutdown();
    CHECK(node.has_no_dead_letters());
    CHECK(rig.node.inbox.size() == 19);
}

TEST_CASE("a message is acknowledged only once all the parts that a transform has made of it have got in") {
    QueueRig rig(1);
    const Node node(rig.server);
    const shunt::Mbox topic(node.env);
    const shunt::Mchain chain(node.env, shunt::Limit(1));
    const auto binding = shunt::bind_transformed(topic, chain, [](const Number&, const shunt::Mbox& next) {
        for (int part = 0; part < 4; ++part) {
            shunt::send<Answer>(next, part);
        }
    });
    auto import = node.nats.import_queue<Number>("jobs", topic, rig.quick);
    REQUIRE(chain.receive<Answer>(watchdog).value().value == 0);
    const auto comes_again = [&] {
        const auto other = rig.node.nats.import_queue<Number>("jobs", rig.node.inbox);
        return rig.node.next_number() == 0;
    };
    SUBCASE("an import that ends still delivers them") {
        import.reset();
        for (int part = 1; part < 4; ++part) {
            REQUIRE(chain.receive<Answer>(watchdog).value().value == part);
        }
        CHECK(rig.empties());
    }
    SUBCASE("unless their receiver takes nothing") {
        import.reset();
        CHECK(comes_again());
    }
    SUBCASE("or closes") {
        import.reset();
        chain.close();
        CHECK(comes_again());
    }
    SUBCASE("or the environment stops") {
        node.env.shutdown();
        CHECK(comes_again());
    }
}
