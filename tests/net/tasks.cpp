// Coroutines and batches with the network.

#include "support.hpp"

#include <shunt/task.hpp>

namespace {

using Kind = shunt::NatsEvent::Kind;

struct Rig {
    Server server;
    Node node{server};
    shunt::Import import;

    /// Has an agent work off a queue of `count` numbers.
    template <class F>
    shunt::Agent serve(int count, F define) {
        node.nats.create_queue("jobs");
        for (int number = 0; number < count; ++number) {
            shunt::send<Number>(node.nats.subject("jobs", shunt::SubjectOptions().durable()), number);
        }
        node.nats.flush();
        shunt::Agent worker = node.agent(define);
        import = node.nats.import_queue<Number>("jobs", worker, shunt::ImportOptions().retry_delay(1ms));
        return worker;
    }

    [[nodiscard]] long stored() const { return Peer(server).jetstream_number("STREAM.INFO.jobs", "messages"); }
};

shunt::Task<> fail_late(shunt::Agent self, shunt::Mbox notes, int& attempts, int failures) {
    for (;;) {
        const Number number = co_await self.next<Number>();
        co_await self.after(1ms);
        if (number.value == 1 && attempts++ < failures) {
            self.spawn(fail_late(self, notes, attempts, failures));
            throw std::runtime_error("a failure");
        }
        shunt::send(notes, number);
    }
}

shunt::Task<> send_and_ask(shunt::Agent self, shunt::Mbox to, shunt::Mbox notes) {
    for (int number = 0; number < 20; ++number) {
        co_await self.send(to, Number{number});
    }
    shunt::send<Number>(notes, (co_await self.ask<Answer>(to, watchdog, Ping{})).value);
}

} // namespace

TEST_CASE("a handler that is a coroutine has its message acknowledged only when it has run to its end") {
    int attempts = 0;
    Rig rig;
    rig.serve(1, [&](const shunt::Agent& self) {
        self.on([&](const Number&) -> shunt::Task<> {
            co_await shunt::Agent::current().after(1ms);
            shunt::send<Number>(rig.node.inbox, ++attempts);
            if (attempts <= 2) {
                throw shunt::Error(attempts == 1 ? Status::failed : Status::closed, "cut short");
            }
        });
    });
    CHECK(eventually([&] { return rig.stored() == 0; }));
    CHECK(rig.node.inbox.size() == 3);
}

TEST_CASE("a coroutine that a stop unwinds leaves its message in the queue") {
    Rig rig;
    rig.serve(1, [&](const shunt::Agent& self) {
        self.on([&](const Number& number) -> shunt::Task<> {
            shunt::send(rig.node.inbox, number);
            co_await shunt::Agent::current().after(1h);
        });
    });
    CHECK(rig.node.next_number() == 0);
    rig.node.env.shutdown(shunt::Backlog::discard);
    const Node other(rig.server);
    const auto import = other.nats.import_queue<Number>("jobs", other.inbox);
    CHECK(other.next_number() == 0);
}

TEST_CASE("a task works on a message that it has awaited until it awaits the next") {
    int attempts = 0;
    Rig rig;
    rig.serve(3, [&](const shunt::Agent& self) { self.spawn(fail_late(self, rig.node.inbox, attempts, 2)); });
    CHECK(eventually([&] { return rig.stored() == 0; }));
    CHECK(rig.node.inbox.size() == 3);
}

TEST_CASE("every message of a batch that fails comes again") {
    int batches = 0;
    Rig rig;
    rig.serve(5, [&](const shunt::Agent& self) {
        self.on_batch(5, shunt::never, [&](const shunt::Batch<Number>& batch) {
            if (++batches == 1) {
                throw std::runtime_error("a failure");
            }
            shunt::send<Number>(rig.node.inbox, static_cast<int>(batch.size()));
        });
    });
    CHECK(rig.node.next_number() == 5);
    CHECK(eventually([&] { return rig.stored() == 0; }));
}

TEST_CASE("a task waits for room in the outbox, and for a reply") {
    Server server;
    const Node node(server, shunt::NatsOptions().limit(shunt::Limit(2).wait(shunt::never)));
    int count = 0;
    const auto counter = node.agent([&](const shunt::Agent& self) {
        self.on([&](const Number& number) { count += number.value == count ? 1 : 0; });
        self.on([&](const Ping&, const shunt::Message& request) { shunt::reply<Answer>(request, count); });
    });
    const auto import = node.nats.import_subject<Number, Ping>("a", counter);
    server.kill();
    node.await(Kind::disconnected);
    const shunt::Mbox to = node.nats.subject("a", shunt::SubjectOptions().replies<Answer>());
    node.agent([&](const shunt::Agent& self) { self.spawn(send_and_ask(self, to, node.inbox)); });
    REQUIRE(eventually([&] { return node.env.stats().at(shunt::StatsKind::mchain, "nats").waiting == 2; }));
    server.start();
    CHECK(node.next_number() == 20);
}
