// What becomes of the messages that are on their way when an import ends.

#include "support.hpp"

#include <optional>
#include <random>

namespace {

struct Page {
    static constexpr const char* shunt_name = "test.Page";
    std::string text;
};

enum class End { stop, release };

/// A member of the group "workers", with an agent that counts and answers.
class Worker {
public:
    Worker(const Server& server, std::atomic<int>& handled, const std::optional<shunt::Limit>& limit = {})
        : node_(server) {
        const auto agent = node_.agent([&](const shunt::Agent& self) {
            if (limit) {
                self.limit(*limit);
            }
            self.on([this, &handled](const Number& number, const shunt::Message& message) {
                ++own_;
                ++handled;
                shunt::reply<Answer>(message, number.value);
            });
        });
        import_ = node_.nats.import_subject<Number>("work", agent, shunt::ImportOptions().group("workers"));
    }

    void end(End how) {
        if (how == End::release) {
            import_ = {};
        } else {
            node_.env.stop();
        }
    }

    [[nodiscard]] int handled() const { return own_; }
    [[nodiscard]] const Node& node() const { return node_; }

private:
    std::atomic<int> own_{0};
    const Node node_;
    shunt::Import import_;
};

} // namespace

TEST_CASE("members leave a group in mid-stream, and no message is lost") {
    const Server server;
    const Node sender(server);
    const shunt::Mbox plain = sender.nats.subject("work");
    const shunt::Mbox packed = sender.nats.subject("work", shunt::SubjectOptions().packed());
    for (unsigned seed = 0; seed < 12; ++seed) {
        CAPTURE(seed);
        std::minstd_rand random(seed + 1);
        std::atomic<int> handled{0};
        Worker stayer(server, handled);
        Worker leaver(server, handled, seed % 3 == 0 ? std::optional(shunt::Limit(8).wait(watchdog)) : std::nullopt);
        const int count = 20'000;
        const int end_at = 5'000 + static_cast<int>(random() % 10'000);
        for (int number = 0; number < count; ++number) {
            shunt::send<Number>(seed % 4 == 3 ? packed : plain, number);
            if (number == end_at) {
                leaver.end(seed % 2 == 0 ? End::stop : End::release);
            }
        }
        REQUIRE(eventually([&] { return handled == count; }));
        CHECK(leaver.node().has_no_dead_letters());
        for (Worker* worker : {&stayer, &leaver}) {
            worker->node().env.shutdown();
        }
    }
}

TEST_CASE("every request is answered while the responders are replaced one after another") {
    const Server server;
    const Node asker(server);
    const shunt::Mbox work = asker.nats.subject("work", shunt::SubjectOptions().replies<Answer>());
    std::atomic<int> handled{0};
    std::atomic<int> unanswered{0};
    std::atomic<bool> is_over{false};
    auto old = std::make_unique<Worker>(server, handled);
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 8; ++thread) {
        threads.emplace_back([&] {
            while (!is_over) {
                unanswered += status_of([&] { shunt::ask<Answer>(work, watchdog, Number{1}); }) != Status::ok ? 1 : 0;
            }
        });
    }
    for (int round = 0; round < 30; ++round) {
        auto next = std::make_unique<Worker>(server, handled);
        CHECK(eventually([&] { return next->handled() > 20; }));
        old->end(round % 2 == 0 ? End::stop : End::release);
        old->node().env.shutdown();
        old = std::move(next);
    }
    is_over = true;
    for (std::thread& thread : threads) {
        thread.join();
    }
    CHECK(unanswered == 0);
}

TEST_CASE("an import gets what its connection sent before its release, and nothing after") {
    const Server server;
    const Node node(server);
    const shunt::Mbox to = node.nats.subject("numbers");
    for (int round = 0; round < 100; ++round) {
        auto import = node.nats.import_subject<Number>("numbers", node.inbox);
        shunt::send<Number>(to, round);
        import = {};
        shunt::send<Number>(to, -1);
        REQUIRE(node.next_number() == round);
    }
    node.env.shutdown();
    CHECK(node.inbox.size() == 0);
}

TEST_CASE("a draining stop handles what waits in an import, with what follows from it, before the finish hooks") {
    Gate gate;
    struct Counter {
        Counter(const shunt::Agent& self, int& total) : at_finish(total) {
            self.on([this](const Number&) { ++count; });
        }
        void on_finish() const { at_finish = count; }

        int& at_finish;
        int count = 0;
    };
    int at_finish = 0;
    const Server server;
    const Node node(server);
    const shunt::Coop coop(node.env);
    const shunt::Agent last = coop.make<Counter>(at_finish);
    coop.start();
    const auto first = node.agent([&](const shunt::Agent& self) {
        self.limit(shunt::Limit(2).wait(watchdog)).on([&gate, last](const Number& number) {
            gate.pass();
            shunt::send(last, number);
        });
    });
    const auto import = node.nats.import_subject<Number>("numbers", first);
    const shunt::Mbox to = node.nats.subject("numbers");
    for (int number = 0; number < 100; ++number) {
        shunt::send<Number>(to, number);
    }
    node.env.stop();
    gate.open();
    node.env.wait(watchdog);
    CHECK(at_finish == 100);
    CHECK(node.has_no_dead_letters());
}

TEST_CASE("a stop waits for an import whose decoder takes longer than the timeout") {
    const Server server;
    const Node sender(server);
    Gate gate;
    int decoded = 0;
    const Node node(server, shunt::NatsOptions().timeout(1s));
    for (const Node* each : {&sender, &node}) {
        each->nats.add_codec<Page>([](const Page& page) { return page.text; },
                                   [&](std::string_view bytes) {
                                       gate.pass();
                                       std::this_thread::sleep_for(++decoded == 200 ? 1200ms : 0ms);
                                       return Page{std::string(bytes)};
                                   });
    }
    const auto import = node.nats.import_subject<Page>("pages", node.inbox);
    const shunt::Mbox to = sender.nats.subject("pages");
    // More than the sockets hold, so that most of it waits in the server.
    const std::size_t count = 1500;
    for (std::size_t page = 0; page < count; ++page) {
        shunt::send<Page>(to, std::string(16'000, 'x'));
    }
    sender.nats.flush();
    node.env.stop();
    gate.open();
    node.env.wait(watchdog);
    CHECK(node.inbox.size() == count);
}

TEST_CASE("an import that cannot keep up with its sender still ends") {
    const Server server;
    const Node node(server, shunt::NatsOptions().timeout(2 * watchdog));
    std::atomic<int> decoded{0};
    node.nats.add_codec<Page>([](const Page& page) { return page.text; },
                              [&decoded](std::string_view) {
                                  ++decoded;
                                  std::this_thread::sleep_for(50us);
                                  return Page{};
                              });
    const auto agent = node.agent([](const shunt::Agent& self) { self.on([](const Page&) {}); });
    const auto import = node.nats.import_subject<Page>("pages", agent, shunt::ImportOptions().bare());
    std::atomic<bool> is_over{false};
    std::thread flood([&] {
        const Peer peer(server);
        const Frame page{"pages", "", "", std::string(8000, 'x')};
        while (!is_over) {
            peer.publish(page);
        }
    });
    CHECK(eventually([&] { return decoded > 10'000; }));
    CHECK(status_of([&] { node.env.shutdown(shunt::Backlog::drain, watchdog); }) == Status::ok);
    is_over = true;
    flood.join();
}

TEST_CASE("the time for which a receiver was full before a stop does not count against it") {
    const Server server;
    Gate gate;
    std::atomic<int> handled{0};
    const Node node(server);
    const auto agent = node.agent([&](const shunt::Agent& self) {
        self.limit(shunt::Limit(1).wait(watchdog)).on([&](const Number&) {
            gate.pass();
            ++handled;
        });
    });
    const auto import = node.nats.import_subject<Number>("numbers", agent);
    const shunt::Mbox to = node.nats.subject("numbers");
    for (int number = 0; number < 30; ++number) {
        shunt::send<Number>(to, number);
    }
    REQUIRE(gate.is_reached());
    std::this_thread::sleep_for(1200ms);
    node.env.stop();
    std::this_thread::sleep_for(100ms);
    gate.open();
    node.env.wait(watchdog);
    CHECK(handled == 30);
}

TEST_CASE("a stop does not wait out a limit's wait for each message of an import") {
    const Server server;
    const Node node(server);
    const shunt::Mchain unread(node.env, shunt::MchainOptions().limit(shunt::Limit(1).wait(200ms)));
    const auto import = node.nats.import_subject<Number>("numbers", unread);
    const shunt::Mbox to = node.nats.subject("numbers");
    for (int number = 0; number < 200; ++number) {
        shunt::send<Number>(to, number);
    }
    node.env.shutdown(shunt::Backlog::drain, watchdog);
    CHECK(node.dead(DropReason::closed).size() + node.dead(DropReason::full).size() == 199);
}

TEST_CASE("a stop with nothing to send does not wait for a server that is gone") {
    Server server;
    const Node node(server, shunt::NatsOptions().timeout(2 * watchdog));
    auto import = node.nats.import_subject<Number>("numbers", node.inbox);
    server.kill();
    node.await(shunt::NatsEvent::Kind::disconnected);
    SUBCASE("with an import that runs") {}
    SUBCASE("with one that is released") { import = {}; }
    SUBCASE("with one that has yet to begin") { import = node.nats.import_subject<Number>("others", node.inbox); }
    CHECK(status_of([&] { node.env.shutdown(shunt::Backlog::drain, watchdog); }) == Status::ok);
}

TEST_CASE("a stop does not wait for ever for an import") {
    Server server;
    const Node node(server, shunt::NatsOptions().timeout(200ms));
    const shunt::Mchain unread(node.env, shunt::MchainOptions().limit(shunt::Limit(1).wait(shunt::never)));
    const auto import = node.nats.import_subject<Number>("numbers", unread);
    const shunt::Mbox to = node.nats.subject("numbers");
    for (int number = 0; number < 10; ++number) {
        shunt::send<Number>(to, number);
    }
    node.nats.flush();
    shunt::Backlog backlog = shunt::Backlog::drain;
    SUBCASE("whose receiver is not read") {}
    SUBCASE("whose server is silent") { server.freeze(); }
    SUBCASE("whose server is gone") { server.kill(); }
    SUBCASE("if it discards") { backlog = shunt::Backlog::discard; }
    node.env.shutdown(backlog, watchdog);
    CHECK(node.dead(DropReason::closed).size() == 9);
}
