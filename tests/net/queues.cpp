// Durable queues on one server. test_cluster.py kills servers and consumers.

#include "queue_rig.hpp"

#include <set>

TEST_CASE("a sender learns that its message is stored, or why not") {
    const QueueRig rig(700);
    CHECK(rig.stored() == 700);
    // It takes the message for a request, unless it knows better.
    const auto onlooker = rig.node.nats.import_subject<Ping>("jobs", rig.node.inbox);
    CHECK(shunt::ask<shunt::Stored>(rig.jobs, watchdog, Ping{}).sequence == 701);
    CHECK(!rig.node.inbox.receive(watchdog).is_request());

    shunt::Message answer;
    const auto durable = shunt::SubjectOptions().durable();
    CHECK(shunt::try_ask(rig.node.nats.subject("nowhere", durable), watchdog, Ping{}, answer) == Status::network);
    CHECK(has(shunt::last_error(), "no queue stores"));

    rig.node.nats.create_queue("small", shunt::QueueOptions().subject("small.*").max_messages(1));
    const shunt::Mbox small = rig.node.nats.subject("small.a", durable);
    CHECK(shunt::try_ask(small, watchdog, Ping{}, answer) == Status::ok);
    CHECK(shunt::try_ask(small, watchdog, Ping{}, answer) == Status::full);
    shunt::send<Ping>(small);
    CHECK(rig.node.nats.try_flush(watchdog) == Status::network);
    CHECK(rig.node.dead(DropReason::rejected).size() == 3);
}

TEST_CASE("a queue or group that exists is taken as it is, unless it differs in what was asked for") {
    const QueueRig rig;
    rig.node.nats.create_queue("jobs");
    CHECK(status_of([&] { rig.node.nats.create_queue("jobs", shunt::QueueOptions().max_messages(5)); }) ==
          Status::exists);
    const auto import = [&](const char* queue, const shunt::ImportOptions& options) {
        return status_of([&] { return rig.node.nats.import_queue<Ping>(queue, rig.node.inbox, options); });
    };
    CHECK(import("missing", {}) == Status::network);
    CHECK(import("jobs", shunt::ImportOptions().max_deliveries(2)) == Status::ok);
    CHECK(import("jobs", {}) == Status::ok);
    CHECK(import("jobs", shunt::ImportOptions().max_deliveries(3)) == Status::exists);
}

TEST_CASE("a message comes again until its handler has run to its end") {
    const QueueRig rig(1);
    const auto worker = rig.node.agent([&](const shunt::Agent& self) {
        self.on([&](const Number&, const shunt::Message& message) {
            rig.note(message);
            switch (shunt::deliveries_of(message)) {
            case 1:
                throw std::runtime_error("a failure");
            case 2:
                return Status::closed;
            case 3:
                shunt::redeliver(message);
                return Status::ok;
            default:
                return Status::ok;
            }
        });
    });
    const auto import = rig.node.nats.import_queue<Number>("jobs", worker, rig.quick);
    CHECK(rig.empties());
    REQUIRE(rig.node.inbox.size() == 4);
    for (int delivery = 1; delivery <= 4; ++delivery) {
        CHECK(rig.node.next_number() == delivery);
    }
}

TEST_CASE("what always fails stays in the queue after its last delivery, and holds nothing up") {
    QueueRig rig;
    shunt::send<Ping>(rig.jobs);
    shunt::send<Text>(rig.jobs, "unreadable");
    shunt::send<Answer>(rig.jobs, 0);
    shunt::send<Number>(rig.jobs, 0);
    const auto worker = rig.node.agent([&](const shunt::Agent& self) {
        self.on([&](const Number&, const shunt::Message& message) { rig.note(message); });
    });
    const auto import = rig.node.nats.import_queue<Number, Ping, Text>("jobs", worker, rig.quick.max_deliveries(3));
    CHECK(rig.node.next_number() == 1);
    CHECK(eventually([&] { return rig.node.dead(DropReason::rejected).size() == 3; }));
    CHECK(rig.node.dead(DropReason::no_handler).size() == 3);
    CHECK(rig.node.dead(DropReason::undecodable).size() == 6);
    CHECK(eventually([&] { return rig.stored() == 3; }));
}

TEST_CASE("the acknowledgement waits for every copy, wherever it has been forwarded") {
    const QueueRig rig(1);
    const shunt::Mbox topic(rig.node.env);
    const shunt::Mchain kept(rig.node.env);
    const auto forwarder = rig.node.agent([&](const shunt::Agent& self) {
        self.from(topic).on([&](const Number&, const shunt::Message& message) { shunt::forward(kept, message); });
    });
    const auto reader = rig.node.agent([&](const shunt::Agent& self) {
        self.from(topic).on([&](const Number&, const shunt::Message& message) { rig.note(message); });
    });
    const auto import = rig.node.nats.import_queue<Number>("jobs", topic, rig.quick);
    CHECK(rig.node.next_number() == 1);
    REQUIRE(eventually([&] { return kept.size() == 1; }));
    CHECK_THROWS(shunt::receive(kept, shunt::Until().count(1), [](const Number&) { throw std::runtime_error("no"); }));
    CHECK(rig.node.next_number() == 2);

    shunt::Message held = kept.receive(watchdog);
    rig.node.nats.flush();
    CHECK(rig.stored() == 1);
    held.reset();
    CHECK(rig.empties());
}

TEST_CASE("only as much is pulled as the receiver's limit has room for, whatever its reaction") {
    Gate gate;
    const QueueRig rig(300);
    const shunt::Mbox topic(rig.node.env);
    const auto handle = [&](const Number& number, const shunt::Message& message) {
        gate.pass();
        shunt::send<Number>(rig.node.inbox, shunt::deliveries_of(message) == 1 ? number.value : -1);
    };
    shunt::Import import;
    long most = 0;
    SUBCASE("an agent") {
        most = 3 + 1;
        const auto define = [&](const shunt::Agent& self) { self.on(handle).limit(shunt::Limit(3).drop_oldest()); };
        import = rig.node.nats.import_queue<Number>("jobs", rig.node.agent(define));
    }
    SUBCASE("a subscriber that comes late") {
        most = 2 + 1;
        import = rig.node.nats.import_queue<Number>("jobs", topic);
        rig.node.nats.flush();
        CHECK(rig.of_consumer("num_pending") == 300);
        rig.node.agent([&](const shunt::Agent& self) {
            self.limit<Number>(shunt::Limit(2).abort());
            self.from(topic).on(handle);
        });
    }
    SUBCASE("no limit") {
        most = 20;
        const auto define = [&](const shunt::Agent& self) { self.on(handle); };
        import =
            rig.node.nats.import_queue<Number>("jobs", rig.node.agent(define), shunt::ImportOptions().capacity(20));
    }
    CHECK(eventually([&] { return rig.of_consumer("num_ack_pending") >= most; }));
    rig.node.nats.flush();
    CHECK(rig.of_consumer("num_ack_pending") == most);
    gate.open();
    for (int number = 0; number < 300; ++number) {
        REQUIRE(rig.node.next_number() == number);
    }
    CHECK(rig.empties());
    CHECK(rig.node.has_no_dead_letters());
}

TEST_CASE("a queue is pulled for a subscriber to a base of its type") {
    struct Rush {
        std::int32_t value;
    };
    const QueueRig rig;
    const shunt_type* const base = shunt::type_of<Number>().get();
    const shunt_type* rush = nullptr;
    REQUIRE(shunt_type_register("test.Rush", sizeof(Rush), alignof(Rush), SHUNT_TYPE_RELOCATABLE, nullptr, &rush) ==
            SHUNT_OK);
    REQUIRE(shunt_type_set_bases(rush, &base, 1) == SHUNT_OK);
    REQUIRE(shunt_nats_add_plain(rig.node.nats.get(), rush) == SHUNT_OK);
    const Rush job{7};
    REQUIRE(shunt_send(rig.jobs.get(), rush, &job, sizeof job) == SHUNT_OK);

    const shunt::Mbox topic(rig.node.env);
    rig.node.agent([&](const shunt::Agent& self) {
        self.from(topic).on([&](const Number& number) { shunt::send(rig.node.inbox, number); });
    });
    shunt_nats_import* raw = nullptr;
    REQUIRE(shunt_nats_import_queue(rig.node.nats.get(), "jobs", &rush, 1, topic.get(), nullptr, &raw) == SHUNT_OK);
    const shunt::Import import(shunt::adopt, raw);
    CHECK(rig.node.next_number() == 7);
}

TEST_CASE("a handler may take longer than the wait for its acknowledgement") {
    const QueueRig rig(1);
    const auto import =
        rig.node.nats.import_queue<Number>("jobs", rig.node.inbox, shunt::ImportOptions().ack_wait(900ms));
    shunt::Message held = rig.node.inbox.receive(watchdog);
    CHECK(!rig.node.inbox.receive(1500ms));
    held.reset();
    CHECK(rig.empties());
}

TEST_CASE("a supervised agent that fails gets the message again in its next life") {
    const QueueRig rig(20);
    shunt::Mbox worker;
    const auto supervisor = shunt::supervise(rig.node.env, [&](shunt::Coop& draft) {
        const shunt::Agent self = draft.agent("worker");
        if (!worker) {
            worker = self;
        }
        self.limit(shunt::Limit(4)).on([&](const Number& number, const shunt::Message& message) {
            if (number.value == 5 && shunt::deliveries_of(message) == 1) {
                throw std::runtime_error("a failure");
            }
            shunt::send(rig.node.inbox, number);
        });
    });
    const auto import = rig.node.nats.import_queue<Number>("jobs", worker, rig.quick);
    CHECK(rig.empties());
    CHECK(rig.node.inbox.size() == 20);
}

TEST_CASE("a message that an agent still keeps when it ends comes again") {
    const QueueRig rig(1);
    shunt::Coop coop(rig.node.env);
    const shunt::Agent keeper = coop.agent();
    const shunt::Mbox topic(rig.node.env);
    const shunt::Mchain copies(rig.node.env);
    const auto binding = shunt::bind<Number>(topic, copies);
    keeper.from(topic).on([&, kept = std::make_shared<shunt::Message>()](const Number&, const shunt::Message& message) {
        *kept = message.take();
        shunt::send<Number>(rig.node.inbox, -1);
    });
    coop.start();
    shunt::Import import = rig.node.nats.import_queue<Number>("jobs", topic, rig.quick);
    REQUIRE(rig.node.next_number() == -1);
    import.reset();
    shunt::Message other_copy = copies.receive(watchdog);
    SUBCASE("as its last copy") { other_copy.reset(); }
    SUBCASE("while another copy lives on") {}
    coop.deregister();
    coop.wait(watchdog);
    other_copy.reset();
    rig.node.nats.flush();
    import = rig.node.nats.import_queue<Number>("jobs", rig.node.inbox);
    CHECK(rig.node.next_number() == 0);
}

TEST_CASE("a message that an exception destroys comes again") {
    const QueueRig rig(1);
    const auto import = rig.node.nats.import_queue<Number>("jobs", rig.node.inbox, rig.quick);
    const auto work = [&] {
        const shunt::Message message = rig.node.inbox.receive(watchdog);
        throw std::runtime_error("a failure");
    };
    CHECK_THROWS_AS(work(), std::runtime_error);
    CHECK(shunt::deliveries_of(rig.node.inbox.receive(watchdog)) == 2);
    CHECK(rig.empties());
}

TEST_CASE("a message comes again if a custom mbox fails after it has passed it on") {
    struct Router {
        shunt::Mbox to;
        void deliver(const shunt::Message& message, const shunt::Mbox& /*self*/) const {
            shunt::forward(to, message);
            throw std::runtime_error("a failure");
        }
    };
    QueueRig rig(1);
    const shunt::Mbox custom = shunt::make_mbox<Router>(rig.node.env, "router", rig.node.inbox);
    const auto import = rig.node.nats.import_queue<Number>("jobs", custom, rig.quick.max_deliveries(2));
    CHECK(rig.node.next_number() == 0);
    CHECK(rig.node.next_number() == 0);
}

TEST_CASE("an import goes on when its queue has been lost and is made again") {
    QueueRig rig(1);
    const auto import = rig.node.nats.import_queue<Number>("jobs", rig.node.inbox);
    shunt::Message old = rig.node.inbox.receive(watchdog);
    SUBCASE("by a server that comes back empty") {
        rig.server.kill();
        rig.node.await(shunt::NatsEvent::Kind::disconnected);
        rig.server.wipe();
        rig.server.start();
    }
    SUBCASE("by hand") {
        Peer peer(rig.server);
        peer.subscribe("done");
        peer.publish({"$JS.API.STREAM.DELETE.jobs", "done", "", ""});
        REQUIRE(has(peer.next().payload, "success"));
    }
    rig.node.nats.create_queue("jobs");
    shunt::send<Number>(rig.jobs, 1);
    const shunt::Message held = rig.node.inbox.receive(watchdog);
    CHECK(held.as<Number>().value == 1);

    // Both are the first message of their queue.
    old.reset();
    rig.node.nats.flush();
    CHECK(rig.of_consumer("num_ack_pending") == 1);
}

TEST_CASE("a queue that another importer makes anew, with no reconnect") {
    QueueRig rig(1);
    const auto options = shunt::ImportOptions().ack_wait(1500ms).retry_delay(1400ms);
    auto import = rig.node.nats.import_queue<Number>("jobs", rig.node.inbox, options);
    shunt::Message old = rig.node.inbox.receive(watchdog);
    const Node other(rig.server);
    const auto make_anew = [&] {
        std::this_thread::sleep_for(100ms); // Consumers that were made closer together than this count as one.
        Peer peer(rig.server);
        peer.subscribe("done");
        peer.publish({"$JS.API.STREAM.DELETE.jobs", "done", "", ""});
        REQUIRE(has(peer.next().payload, "success"));
        other.nats.create_queue("jobs");
        return other.nats.import_queue<Number>("jobs", other.inbox, options);
    };
    SUBCASE("has its messages acknowledged by an import that goes on") {
        make_anew().reset();
        other.nats.flush();
        shunt::send<Number>(rig.jobs, 1);
        CHECK(shunt::deliveries_of(rig.node.inbox.receive(watchdog)) == 1);
        CHECK(rig.empties());
        CHECK(rig.node.inbox.size() == 0);
    }
    SUBCASE("hears nothing of an old message from an import that has ended") {
        import.reset();
        const auto other_import = make_anew();
        shunt::send<Number>(rig.jobs, 1);
        shunt::redeliver(other.inbox.receive(watchdog));
        // Each report of progress on the old one would put this off.
        const shunt::Message again = other.inbox.receive(watchdog);
        REQUIRE(again);
        old.reset();
        rig.node.nats.flush();
        CHECK(rig.of_consumer("num_ack_pending") == 1);
    }
}

TEST_CASE("an acknowledgement counts after a restart of the server, unless another importer has made the queue anew") {
    QueueRig rig(1);
    // With no room it has no pull open, whose loss would tell it anything.
    auto import = rig.node.nats.import_queue<Number>("jobs", rig.node.inbox, shunt::ImportOptions().capacity(1));
    shunt::Message old = rig.node.inbox.receive(watchdog);
    rig.server.kill(SIGINT);
    rig.node.await(shunt::NatsEvent::Kind::disconnected);
    SUBCASE("the same queue") {
        rig.server.start();
        old.reset();
        CHECK(rig.empties());
        CHECK(rig.node.inbox.size() == 0);
    }
    SUBCASE("a new one") {
        import.reset();
        std::this_thread::sleep_for(100ms); // Consumers that were made closer together than this count as one.
        rig.server.wipe();
        rig.server.start();
        const Node other(rig.server);
        other.nats.create_queue("jobs");
        const auto other_import = other.nats.import_queue<Number>("jobs", other.inbox);
        shunt::send<Number>(rig.jobs, 1);
        const shunt::Message held = other.inbox.receive(watchdog);
        old.reset();
        rig.node.nats.flush();
        CHECK(rig.of_consumer("num_ack_pending") == 1);
    }
}

TEST_CASE("a stop acknowledges what was handled, and leaves the rest to others") {
    Gate gate;
    std::atomic<int> handled{0};
    const QueueRig rig(30);
    const Node leaver(rig.server);
    const auto worker = leaver.agent([&](const shunt::Agent& self) {
        self.limit(shunt::Limit(4)).on([&](const Number& number) {
            gate.pass();
            shunt::send(rig.node.inbox, number);
            ++handled;
        });
    });
    const auto first = leaver.nats.import_queue<Number>("jobs", worker, rig.quick);
    REQUIRE(eventually(
        [&] { return gate.is_reached() && leaver.env.stats().total().waiting == 4 + leaver.events.size(); }));
    shunt::Backlog backlog = shunt::Backlog::drain;
    SUBCASE("draining") {}
    SUBCASE("discarding") { backlog = shunt::Backlog::discard; }
    leaver.env.stop(backlog);
    gate.open();
    leaver.env.wait(watchdog);
    CHECK(handled == (backlog == shunt::Backlog::drain ? 5 : 1));
    CHECK(eventually([&] { return rig.stored() == 30 - handled; }));

    const auto second = rig.node.nats.import_queue<Number>("jobs", rig.node.inbox);
    std::set<int> seen;
    for (int count = 0; count < 30; ++count) {
        seen.insert(rig.node.next_number());
    }
    CHECK(seen.size() == 30);
}

TEST_CASE("durable messages outlast a server that is killed, and each is stored once") {
    QueueRig rig(10);
    rig.server.freeze();
    for (int number = 10; number < 600; ++number) {
        shunt::send<Number>(rig.jobs, number);
    }
    CHECK(rig.node.nats.try_flush(50ms) == Status::timeout);
    rig.server.kill();
    rig.server.start();
    rig.node.nats.flush(watchdog);
    CHECK(rig.stored() == 600);

    const auto import = rig.node.nats.import_queue<Number>("jobs", rig.node.inbox, shunt::ImportOptions().ack_wait(1s));
    std::set<int> seen;
    while (seen.size() < 300) {
        seen.insert(rig.node.next_number());
    }
    rig.server.kill(SIGINT);
    rig.server.start();
    while (seen.size() < 600) {
        seen.insert(rig.node.next_number());
    }
}

TEST_CASE("a message whose confirmation is late is sent again, and still stored once") {
    const QueueRig rig;
    const Node impatient(rig.server, shunt::NatsOptions().timeout(400ms));
    Peer peer(rig.server);
    peer.subscribe("jobs");
    rig.server.freeze();
    shunt::send<Ping>(impatient.nats.subject("jobs", shunt::SubjectOptions().durable()));
    CHECK(impatient.nats.try_flush(500ms) == Status::timeout);
    rig.server.thaw();
    const auto id_of = [](const Frame& frame) {
        const std::size_t at = frame.headers.find("Nats-Msg-Id: ");
        return frame.headers.substr(at, frame.headers.find('\r', at) - at);
    };
    CHECK(id_of(peer.next()) == id_of(peer.next()));
    impatient.nats.flush(watchdog);
    CHECK(rig.stored() == 1);
}
