// Requests across a server.

#include "support.hpp"

namespace {

shunt::Mbox service(const Node& node) {
    return node.nats.subject("service", shunt::SubjectOptions().replies<Answer>());
}

template <class Request>
Status outcome_of(const shunt::Mbox& to, Request request, shunt::Duration timeout = shunt::never) {
    shunt::Message answer;
    return shunt::try_ask(to, timeout, std::move(request), answer);
}

} // namespace

TEST_CASE("each of many requests gets its own reply, blocking or not") {
    const Server server;
    const Node asker(server);
    const Node responder(server);
    const auto doubler = responder.agent([](const shunt::Agent& self) {
        self.on([](const Number& number, const shunt::Message& request) {
            shunt::reply<Answer>(request, 2 * number.value);
        });
    });
    const auto import = responder.nats.import_subject<Number>("service", doubler);
    const shunt::Mbox to = service(asker);
    CHECK(shunt::ask<Answer>(to, watchdog, Number{21}).value == 42);

    const auto client = asker.agent([](const shunt::Agent&) {});
    for (int number = 0; number < 500; ++number) {
        client.ask(
            to, watchdog, Number{number},
            [&, number](const Answer& answer) { shunt::send<Number>(asker.inbox, answer.value - number); },
            [&](Status) { shunt::send<Number>(asker.inbox, -1); });
    }
    for (int number = 0; number < 500; ++number) {
        REQUIRE(asker.next_number() == number);
    }
}

TEST_CASE("the asker hears no_reply without any timeout, whatever has become of its request") {
    const Server server;
    const Node asker(server);
    const Node responder(server);
    const shunt::Mbox to = service(asker);
    CHECK(outcome_of(to, Ping{}) == Status::no_reply);
    CHECK(has(shunt::last_error(), "nobody listens"));

    const auto careless = responder.agent([](const shunt::Agent& self) {
        self.on([](const Number& number, const shunt::Message& request) {
            if (number.value == 1) {
                throw std::runtime_error("a failure");
            }
            if (number.value == 2) {
                shunt::reply<Text>(request, "unwritable");
            }
        });
    });
    const auto import = responder.nats.import_subject<Number, Ping, Text>("service", careless);
    CHECK(outcome_of(to, Number{0}) == Status::no_reply);
    CHECK(outcome_of(to, Number{1}) == Status::no_reply);
    CHECK(outcome_of(to, Ping{}) == Status::no_reply);
    CHECK(outcome_of(to, Number{2}) == Status::no_reply);
    CHECK(has(shunt::last_error(), "could not encode its reply"));
    CHECK(outcome_of(to, Answer{0}) == Status::no_reply);
    CHECK(has(shunt::last_error(), "does not import"));
    CHECK(outcome_of(to, Text{"unreadable"}) == Status::no_reply);
    CHECK(responder.dead(DropReason::undecodable).size() == 2);
    CHECK(responder.dead(DropReason::rejected).size() == 1);
}

TEST_CASE("a request that finds its import full is refused at once") {
    const Server server;
    const Node node(server);
    const auto import = node.nats.import_subject<Ping>("service", node.inbox, shunt::ImportOptions().capacity(1));
    shunt::send<Ping>(service(node));
    CHECK(outcome_of(service(node), Ping{}) == Status::no_reply);
}

TEST_CASE("a request brings its deadline, and no handler starts on it afterwards") {
    const Server server;
    const Node asker(server);
    const Node responder(server);
    const auto import = responder.nats.import_subject<Number>("service", responder.inbox);
    const auto client = asker.agent([](const shunt::Agent&) {});
    const auto ask = [&](shunt::Duration timeout, int number) {
        client.ask(
            service(asker), timeout, Number{number}, [](const Answer&) {},
            [&](Status status) { shunt::send(asker.inbox, status); });
    };
    ask(100s, 1);
    const shunt::Message kept = responder.inbox.receive(watchdog);
    CHECK(kept.is_awaited());
    CHECK((kept.deadline() - responder.env.now() > 100s - watchdog && kept.deadline() - responder.env.now() <= 100s));
    ask(shunt::never, 2);
    CHECK(responder.inbox.receive(watchdog).deadline() == shunt::never);
    CHECK(asker.inbox.receive<Status>(watchdog) == Status::no_reply);

    // The first is taken out, and shows when the time has run out for the one behind it.
    Peer peer(server);
    peer.publish({"service", "back", with_header("v=1; type=test.Number; timeout_us=300000"), bytes_of(3)});
    peer.publish({"service", "back", with_header("v=1; type=test.Number; timeout_us=1000"), bytes_of(4)});
    peer.publish({"service", "", with_header("v=1; type=test.Number"), bytes_of(5)});
    REQUIRE(eventually([&] { return responder.inbox.size() == 3; }));
    const shunt::Message first = responder.inbox.receive(watchdog);
    REQUIRE(eventually([&] { return !first.is_awaited(); }));
    CHECK((first.as<Number>().value == 5 || responder.next_number() == 5));
    CHECK(!responder.dead(DropReason::expired).empty());
    shunt::reply<Answer>(kept, 0);
}

TEST_CASE("a reply of a type that the subject does not list never reaches the asker") {
    const Server server;
    const Node node(server);
    const auto rogue = node.agent([](const shunt::Agent& self) {
        self.on([](const Ping&, const shunt::Message& request) { shunt::reply<Number>(request, 1); });
    });
    const auto import = node.nats.import_subject<Ping>("service", rogue);
    CHECK(outcome_of(service(node), Ping{}) == Status::network);
    CHECK(has(shunt::last_error(), "test.Number"));
    CHECK(node.dead(DropReason::undecodable).size() == 1);
}

TEST_CASE("a request can be forwarded to a third process, and a reply follows what its handler sent") {
    const Server server;
    const Node asker(server);
    const Node relay(server);
    const Node responder(server);
    const shunt::Mbox notes = responder.nats.subject("notes");
    const auto last = responder.agent([notes](const shunt::Agent& self) {
        self.on([notes](const Ping&, const shunt::Message& request) {
            for (int number = 0; number < 2000; ++number) {
                shunt::send<Number>(notes, number);
            }
            shunt::reply<Answer>(request, request.deadline() == shunt::never ? 0 : 1);
        });
    });
    const shunt::Import imports[] = {
        responder.nats.import_subject<Ping>("far", last),
        relay.nats.import_subject<Ping>("service",
                                        relay.nats.subject("far", shunt::SubjectOptions().replies<Answer>()))};
    CHECK(shunt::ask<Answer>(service(asker), watchdog, Ping{}).value == 1);

    Peer peer(server);
    peer.subscribe("notes");
    peer.subscribe("back");
    peer.publish({"far", "back", with_header("v=1; type=test.Ping"), ""});
    for (int number = 0; number < 2000; ++number) {
        REQUIRE(peer.next().subject == "notes");
    }
    CHECK(peer.next().subject == "back");
}

TEST_CASE("a request with no deadline fails when the connection breaks") {
    Server server;
    const Node node(server);
    Peer silent(server);
    silent.subscribe("service");
    node.agent([](const shunt::Agent&) {})
        .ask(
            service(node), shunt::never, Ping{}, [](const Answer&) {},
            [&](Status status) { shunt::send(node.inbox, status); });
    CHECK(!silent.next().reply.empty());
    server.kill();
    CHECK(node.inbox.receive<Status>(watchdog) == Status::network);
}

TEST_CASE("draining stops on both sides let a request have its reply") {
    Gate gate;
    const Server server;
    const Node asker(server);
    const Node responder(server);
    const auto slow = responder.agent([&](const shunt::Agent& self) {
        self.on([&](const Ping&, const shunt::Message& request) {
            gate.pass();
            shunt::reply<Answer>(request, 7);
        });
    });
    const auto import = responder.nats.import_subject<Ping>("service", slow);
    asker.agent([](const shunt::Agent&) {})
        .ask(
            service(asker), watchdog, Ping{},
            [&](const Answer& answer) { shunt::send<Number>(asker.inbox, answer.value); },
            [&](Status) { shunt::send<Number>(asker.inbox, -1); });
    REQUIRE(gate.is_reached());
    asker.env.stop();
    responder.env.stop();
    // Longer than a stop waits for a request that nobody attends to.
    CHECK(asker.env.try_wait(1300ms) == Status::timeout);
    gate.open();
    responder.env.wait(watchdog);
    asker.env.wait(watchdog);
    CHECK(asker.next_number() == 7);
}
