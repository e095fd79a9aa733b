// Subjects and imports: order, groups, limits, and what becomes of messages when a connection or a process ends.

#include "support.hpp"

#include <random>
#include <set>

using Kind = shunt::NatsEvent::Kind;

TEST_CASE("messages of any type arrive in the order of their sends, whatever their subjects and packing") {
    const Server server;
    const Node sender(server);
    const Node receiver(server);
    const auto import = receiver.nats.import_subject<Number, Text, Ping>("plant.>", receiver.inbox);
    const shunt::Mbox subjects[] = {sender.nats.subject("plant.a"),
                                    sender.nats.subject("plant.b", shunt::SubjectOptions().packed()),
                                    sender.nats.subject("plant.c.d", shunt::SubjectOptions().packed())};
    std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
    std::vector<std::string> sent;
    while (sent.size() < 6000) {
        const shunt::Mbox& to = subjects[random() % 3];
        const auto kind = random() % 3;
        for (auto run = random() % 40; run != 0; --run) {
            const int number = static_cast<int>(sent.size());
            const auto usual_size = random() % (run % 2 == 0 ? 9 : 400);
            const std::string text(random() % 100 == 0 ? 60000 + random() % 10000 : usual_size, 'x');
            kind == 0   ? shunt::send<Number>(to, number)
            : kind == 1 ? shunt::send<Text>(to, text)
                        : shunt::send<Ping>(to);
            sent.push_back(to.name() + " " + (kind == 0 ? std::to_string(number) : kind == 1 ? text : "ping"));
        }
    }
    for (const std::string& expected : sent) {
        const shunt::Message message = receiver.inbox.receive(watchdog);
        const std::string content = message.is<Number>() ? std::to_string(message.as<Number>().value)
                                    : message.is<Ping>() ? "ping"
                                                         : message.as<Text>().value;
        REQUIRE(shunt::subject_of(message) + " " + content == expected);
    }
    CHECK(sender.env.stats().at(shunt::StatsKind::mchain, "nats").handled == sent.size());
    CHECK((sender.has_no_dead_letters() && receiver.has_no_dead_letters()));
}

TEST_CASE("a group shares the messages, and a member whose mbox has closed leaves it") {
    const Server server;
    const Node node(server);
    const Node other(server);
    const shunt::Mchain second(other.env);
    const auto group = shunt::ImportOptions().group("workers");
    const auto first_import = node.nats.import_subject<Number>("work", node.inbox, group);
    const auto second_import = other.nats.import_subject<Number>("work", second, group);
    const shunt::Mbox work = node.nats.subject("work");
    for (int number = 0; number < 200; ++number) {
        shunt::send<Number>(work, number);
    }
    REQUIRE(eventually([&] { return node.inbox.size() + second.size() == 200; }));
    CHECK((node.inbox.size() != 0 && second.size() != 0));

    second.close();
    REQUIRE(eventually([&] {
        shunt::send<Number>(work, 0);
        return !other.dead(DropReason::closed).empty();
    }));
    other.nats.flush();
    node.nats.flush();
    const std::size_t before = node.inbox.size();
    for (int number = 0; number < 50; ++number) {
        shunt::send<Number>(work, number);
    }
    CHECK(eventually([&] { return node.inbox.size() >= before + 50; }));
}

TEST_CASE("timers, bindings and broadcasts work through subjects as through any mbox") {
    const Server server;
    const Node node(server);
    const shunt::Mbox local(node.env);
    const shunt::Mbox imported(node.env);
    const auto out = shunt::bind<Number>(local, node.nats.subject("loop"));
    const auto first = shunt::bind<Number>(imported, node.inbox);
    const auto second = shunt::bind<Number>(imported, node.inbox);
    auto import = node.nats.import_subject<Number>("loop", imported);
    shunt::send_delayed<Number>(local, 1ms, 7);
    CHECK((node.next_number() == 7 && node.next_number() == 7));

    import.reset();
    shunt::send<Number>(local, 8);
    node.nats.flush();
    CHECK(node.inbox.size() == 0);
}

TEST_CASE("a send that cannot cross says why, and one with no sender to tell is a dead letter") {
    struct Stranger {
        int value;
    };
    const Server server("max_payload: 1024\n");
    const Node node(server);
    const shunt::Mbox to = node.nats.subject("a");
    CHECK(shunt::try_send<Stranger>(to, 1) == Status::invalid);
    CHECK(has(shunt::last_error(), "Stranger"));
    CHECK(shunt::try_send<Text>(to, "unwritable") == Status::failed);

    const auto import = node.nats.import_subject<Text>("a", node.inbox);
    const std::size_t most = 1024 - with_header("v=1; type=test.Text").size();
    CHECK(shunt::try_send<Text>(to, std::string(most + 1, 'x')) == Status::too_large);
    CHECK(has(shunt::last_error(), "1024"));
    const shunt::Mbox packed = node.nats.subject("a", shunt::SubjectOptions().packed());
    for (std::size_t size = most - 30; size <= most; ++size) {
        shunt::send<Text>(packed, "");
        shunt::send<Text>(packed, std::string(size, 'x'));
    }
    CHECK(eventually([&] { return node.inbox.size() == 62; }));
    CHECK(node.has_no_dead_letters());

    shunt::send_delayed<Text>(to, 1ms, std::string(most + 1, 'x'));
    CHECK(eventually([&] { return node.dead(DropReason::too_large).size() == 1; }));
    shunt::Message answer;
    CHECK(shunt::try_ask(to, watchdog, Text{std::string(most, 'x')}, answer) == Status::too_large);
}

TEST_CASE("an import holds no more than its capacity, and counts each message beyond it") {
    Gate gate;
    std::atomic<int> handled{0};
    const Server server;
    const Node sender(server);
    const Node receiver(server);
    const auto slow = receiver.agent([&](const shunt::Agent& self) {
        self.on([&](const Text&) {
            gate.pass();
            ++handled;
        });
    });
    shunt::ImportOptions bound;
    shunt::SubjectOptions how;
    SUBCASE("by count") { bound.capacity(10); }
    SUBCASE("by count, in packs") {
        bound.capacity(10);
        how.packed();
    }
    SUBCASE("by bytes") { bound.max_bytes(1000); }
    const auto import = receiver.nats.import_subject<Text>("flood", slow, bound);
    const shunt::Mbox flood = sender.nats.subject("flood", how);
    for (int number = 0; number < 3000; ++number) {
        shunt::send<Text>(flood, std::string(100, 'x'));
    }
    CHECK(eventually([&] { return receiver.env.stats().total().dropped_for(DropReason::slow_consumer) == 2990; }));
    gate.open();
    CHECK(eventually([&] { return handled == 10; }));
    CHECK(eventually([&] {
        shunt::send<Text>(flood, "");
        return handled > 10;
    }));
}

TEST_CASE("the receiver's limit applies, with its wait, and holds up no other import") {
    const Server server;
    const Node node(server);
    const shunt::Mchain waits(node.env, shunt::MchainOptions().limit(shunt::Limit(2).wait(shunt::never)));
    const shunt::Mchain refuses(node.env, shunt::MchainOptions().limit(shunt::Limit(2)));
    const shunt::Mchain gives_up(node.env, shunt::MchainOptions().limit(shunt::Limit(2).wait(2ms).drop_oldest()));
    const shunt::Import imports[] = {node.nats.import_subject<Number>("a", waits),
                                     node.nats.import_subject<Number>("a", refuses),
                                     node.nats.import_subject<Number>("a", gives_up)};
    for (int number = 0; number < 20; ++number) {
        shunt::send<Number>(node.nats.subject("a"), number);
    }
    CHECK(eventually([&] { return node.dead(DropReason::full).size() == 18; }));
    CHECK(eventually([&] { return node.dead(DropReason::evicted).size() == 18; }));
    for (int number = 0; number < 20; ++number) {
        REQUIRE(waits.receive<Number>(watchdog).value().value == number);
    }
    CHECK(node.dead(DropReason::full).size() == 18);
}

TEST_CASE("an import takes turns with other senders that wait for the same room, and loses nothing") {
    const Server server;
    const Node node(server);
    const int count = 2000;
    std::atomic<int> in_order{0};
    const auto take = [&](const Number& number) { in_order += number.value == in_order ? 1 : 0; };
    const auto limit = shunt::Limit(4).wait(watchdog);
    shunt::Mbox receiver;
    SUBCASE("of an agent") {
        receiver = node.agent([&](const shunt::Agent& self) { self.limit(limit).on(take); });
    }
    SUBCASE("of an mchain") {
        receiver = shunt::Mchain(node.env, shunt::MchainOptions().limit(limit));
        node.agent([&](const shunt::Agent& self) { self.from(receiver).on(take); });
    }
    SUBCASE("of a subscriber") {
        receiver = shunt::Mbox(node.env);
        node.agent([&](const shunt::Agent& self) { self.limit(limit).from(receiver).on(take); });
    }
    const auto import = node.nats.import_subject<Number>("numbers", receiver);
    std::atomic<bool> is_over{false};
    std::thread rival([&] {
        while (!is_over) {
            shunt::send<Number>(receiver, -1);
        }
    });
    const shunt::Mbox to = node.nats.subject("numbers");
    for (int number = 0; number < count; ++number) {
        shunt::send<Number>(to, number);
    }
    CHECK(eventually([&] { return in_order == count || !node.has_no_dead_letters(); }));
    is_over = true;
    rival.join();
    CHECK(in_order == count);
    node.env.shutdown();
}

TEST_CASE("while a server restarts, messages wait under the limit, and then go on in order") {
    Server server;
    const Node node(server, shunt::NatsOptions().name("plant").limit(shunt::Limit(3)));
    CHECK(std::string(node.await(Kind::connected).name()) == "plant");
    const auto import = node.nats.import_subject<Number>("a", node.inbox);
    const shunt::Mbox to = node.nats.subject("a");
    shunt::send<Number>(to, 0);
    node.nats.flush();
    CHECK(node.next_number() == 0);

    server.kill();
    CHECK(node.await(Kind::disconnected).unconfirmed() == 0);
    CHECK(!node.nats.is_connected());
    const auto later_import = node.nats.import_subject<Number>("b", node.inbox);
    for (int number = 1; number <= 4; ++number) {
        CHECK(shunt::try_send<Number>(to, number) == (number <= 3 ? Status::ok : Status::full));
    }
    CHECK(node.nats.try_flush(10ms) == Status::timeout);
    node.await(Kind::error);

    server.start();
    node.await(Kind::connected);
    CHECK((node.next_number() == 1 && node.next_number() == 2 && node.next_number() == 3));
    shunt::send<Number>(node.nats.subject("b"), 5);
    CHECK(node.next_number() == 5);
    node.nats.flush();
}

TEST_CASE("what was on its way when the connection broke is told of, by an event and by the next flush") {
    Server server;
    const Node node(server);
    node.nats.flush();
    server.freeze();
    for (int number = 0; number < 5; ++number) {
        shunt::send<Number>(node.nats.subject("a"), number);
    }
    CHECK(node.nats.try_flush(20ms) == Status::timeout);
    REQUIRE(eventually([&] { return node.env.stats().at(shunt::StatsKind::mchain, "nats").handled == 5; }));
    server.kill();
    CHECK(node.await(Kind::disconnected).unconfirmed() == 5);
    server.start();
    CHECK(node.nats.try_flush(watchdog) == Status::network);
    CHECK(node.nats.try_flush(watchdog) == Status::ok);
}

TEST_CASE("a server that reads nothing fills the outbox, and no other buffer") {
    const Server server;
    const Node node(server, shunt::NatsOptions().limit(shunt::Limit(4).wait(200ms)));
    server.freeze();
    int sent = 0;
    while (sent < 1000 && shunt::try_send<Text>(node.nats.subject("a"), std::string(100000, 'x')) == Status::ok) {
        ++sent;
    }
    CHECK(sent < 300); // The system's own buffers take some megabytes.
    server.thaw();
    node.nats.flush();
}

TEST_CASE("a connection in the background starts without its server") {
    Server server;
    server.kill();
    const shunt::Environment env;
    CHECK(status_of([&] { shunt::Nats(env, server.url()); }) == Status::network);
    CHECK(has(shunt::last_error(), std::to_string(server.port())));

    const Node node(server, shunt::NatsOptions().in_background());
    const auto import = node.nats.import_subject<Number>("a", node.inbox);
    shunt::send<Number>(node.nats.subject("a"), 1);
    server.start();
    CHECK(node.next_number() == 1);
}

TEST_CASE("a draining stop flushes, also what finish hooks send, and so does releasing the last handle") {
    const Server server;
    const Node receiver(server);
    const auto import = receiver.nats.import_subject<Number>("a", receiver.inbox);
    Node sender(server);
    shunt::Mbox to = sender.nats.subject("a");
    for (int number = 0; number < 5000; ++number) {
        shunt::send<Number>(to, number);
    }
    SUBCASE("a stop") {
        struct Last {
            shunt::Mbox to;
            Last(const shunt::Agent& /*self*/, shunt::Mbox subject) : to(std::move(subject)) {}
            void on_finish() const { shunt::send<Number>(to, 5000); }
        };
        shunt::Coop coop(sender.env);
        coop.make<Last>(to);
        coop.start();
        sender.env.shutdown();
        CHECK(shunt::try_send<Number>(to, 0) == Status::closed);
        CHECK(sender.nats.try_flush() == Status::closed);
        CHECK(status_of([&] { shunt::Nats(sender.env, server.url()); }) == Status::closed);
    }
    SUBCASE("a release") {
        shunt::send<Number>(to, 5000);
        to.reset();
        sender.nats.reset();
    }
    for (int number = 0; number <= 5000; ++number) {
        REQUIRE(receiver.next_number() == number);
    }
}

TEST_CASE("a stop with no server ends, and counts what it could not send") {
    Server server;
    const Node node(server, shunt::NatsOptions().timeout(500ms));
    server.kill();
    node.await(Kind::disconnected);
    for (int number = 0; number < 3; ++number) {
        shunt::send<Number>(node.nats.subject("a"), number);
    }
    SUBCASE("draining") {
        node.env.shutdown(shunt::Backlog::drain, watchdog);
        CHECK(node.dead(DropReason::closed).size() == 3);
    }
    SUBCASE("discarding") {
        node.env.shutdown(shunt::Backlog::discard, watchdog);
        CHECK(node.dead(DropReason::discarded).size() == 3);
    }
}

TEST_CASE("a codec is destroyed with the environment, though it holds the connection") {
    const Server server;
    const auto witness = std::make_shared<int>();
    {
        const shunt::Environment env;
        const shunt::Nats nats(env, server.url());
        nats.add_codec<Text>([witness, nats](const Text& text) { return text.value; },
                             [](std::string_view bytes) { return Text{std::string(bytes)}; });
    }
    CHECK(witness.use_count() == 1);
}

TEST_CASE("on the connection's own thread, waiting for it is an error") {
    const Server server;
    const Node node(server);
    struct Router {
        const Node& node;
        void deliver(const shunt::Message& /*message*/, const shunt::Mbox& /*self*/) const {
            shunt::Message answer;
            shunt::send(node.inbox, node.nats.try_flush());
            shunt::send(node.inbox, shunt::try_ask(node.nats.subject("b"), watchdog, Ping{}, answer));
        }
    };
    const auto import = node.nats.import_subject<Ping>("a", shunt::make_mbox<Router>(node.env, "", node));
    shunt::send<Ping>(node.nats.subject("a"));
    CHECK(node.inbox.receive<Status>(watchdog) == Status::would_deadlock);
    CHECK(node.inbox.receive<Status>(watchdog) == Status::would_deadlock);
}

TEST_CASE("a forked child cannot use the connection, and does not disturb it") {
    const Server server;
    Node node(server);
    auto import = node.nats.import_subject<Number>("a", node.inbox);
    shunt::Mbox to = node.nats.subject("a");
    const pid_t child = fork();
    if (child == 0) {
        const bool is_refused =
            shunt::try_send<Number>(to, 1) == Status::forked && node.nats.try_flush() == Status::forked;
        import.reset();
        to.reset();
        node.nats.reset();
        _exit(is_refused ? 0 : 1);
    }
    int outcome = -1;
    REQUIRE(waitpid(child, &outcome, 0) == child);
    CHECK(outcome == 0);
    shunt::send<Number>(to, 2);
    CHECK(node.next_number() == 2);
}

TEST_CASE("virtual time has no network") {
    const Server server;
    const shunt::Environment env(shunt::Clock::virtual_time);
    CHECK(status_of([&] { shunt::Nats(env, server.url()); }) == Status::wrong_context);
}
