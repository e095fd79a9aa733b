// What a request tells its handler, and that none is started once its asker has given up.

#include "agent/placements.hpp"

using shunt::Agent;
using shunt::Message;

namespace {

/// A started asker. The server's coop is a draft, so that what is sent to it waits.
struct Asking : Bench {
    shunt::Coop askers{env};
    Agent asker = askers.agent();
    Agent server = coop.agent();

    Asking() { askers.start(); }

    void ask(shunt::Destination to, shunt::Duration timeout, int value) {
        asker.ask(
            to, timeout, Number{value}, [this](const Other&) { log.note("reply"); },
            [this](Status status) { log.note(status == Status::timeout ? "timeout" : "error"); });
    }
};

} // namespace

TEST_CASE_FIXTURE(Asking, "a handler can tell a request, its deadline, and whether its asker waits") {
    std::vector<Message> kept;
    server.on([&](const Number&, const Message& message) { kept.push_back(message.take()); });
    coop.start();
    run(1s);
    shunt::send<Number>(server, 0);
    ask(server, 2s, 1);
    ask(server, shunt::never, 2);
    run();
    CHECK((!kept[0].is_request() && !kept[0].is_awaited() && kept[0].deadline() == shunt::never));
    CHECK((kept[1].is_request() && kept[1].is_awaited() && kept[1].deadline() == 3s));
    CHECK((kept[2].is_request() && kept[2].is_awaited() && kept[2].deadline() == shunt::never));
    shunt::reply<Other>(kept[2], 0);
    CHECK(run(2s) == "reply timeout");
    CHECK((kept[1].is_request() && !kept[1].is_awaited() && !kept[2].is_awaited()));
}

TEST_CASE_FIXTURE(Asking, "a request that has timed out is a dead letter, wherever it waited") {
    const shunt::Mchain chain(env);
    shunt::Mbox to = server;
    server.on(noting_numbers());
    SUBCASE("in a mailbox") {}
    SUBCASE("under a limit") { server.limit(shunt::Limit(2)); }
    SUBCASE("under a limit that evicts") { server.limit(shunt::Limit(2).drop_oldest()); }
    SUBCASE("in an mchain that feeds the agent") {
        server.from(chain).on(noting_numbers());
        to = chain;
    }
    SUBCASE("after forwarding") {
        const shunt::Coop front(env);
        to = front.agent().on([this](const Number&, const Message& request) { shunt::send(server, request); });
        front.start();
    }
    ask(to, 1s, 1);
    ask(to, 2s, 2);
    CHECK(run(1s) == "timeout");
    coop.start();
    CHECK(run() == "expired:1 2 error");
}

TEST_CASE_FIXTURE(Asking, "no reader of an mchain gets a request that has timed out") {
    const shunt::Mchain chain(env);
    ask(chain, 1s, 1);
    shunt::send<Number>(chain, 2);
    CHECK(run(1s) == "timeout");
    SUBCASE("receive") { log.note(chain.receive<Number>(0s).value_or(Number{0}).value); }
    SUBCASE("a batch") {
        Number numbers[2] = {};
        std::size_t count = 0;
        shunt_mchain_receive_batch(chain.get(), shunt::type_of<Number>().get(), numbers, sizeof(Number), 2, 0, &count,
                                   nullptr);
        CHECK(count == 1);
        log.note(numbers[0].value);
    }
    CHECK(log.take() == "expired:1 2");
}

TEST_CASE_FIXTURE(Asking, "the requests of an agent that has ended are cancelled") {
    server.on(noting_numbers());
    ask(server, shunt::never, 1);
    askers.deregister(shunt::Backlog::discard);
    run();
    coop.start();
    CHECK(run() == "cancelled:1");
}

TEST_CASE_FIXTURE(Asking, "a request that has its answer still reaches the other subscribers") {
    const shunt::Mbox topic(env);
    for (const Agent& agent : {server, coop.agent()}) {
        agent.from(topic).on([this](const Number&, const Message& request) {
            log.note(request.is_awaited() ? "awaited" : "answered");
            shunt::reply<Other>(request, 0);
        });
    }
    coop.start();
    ask(topic, 1s, 1);
    const std::string words = run();
    CHECK((words == "awaited answered reply" || words == "awaited reply answered"));
}

TEST_CASE("a valve does not open after its caller has given up") {
    for_each_placement([](Placement placement) {
        std::atomic<int> opened{0};
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const Agent valve = add_runner(coop).on([&](const Number&) { ++opened; });
        valve.thread_safe().on([&](const Other&) { ++opened; });
        coop.start();
        Plug plug(valve);
        Message answer;
        CHECK(shunt::try_ask(valve, 1ms, Number{1}, answer) == Status::timeout);
        CHECK(shunt::try_ask(valve, 1ms, Other{1}, answer) == Status::timeout);
        plug.pull();
        stage.shutdown();
        CHECK((opened == 0 && stage.dead_letters == 2));
    });
}

TEST_CASE("a blocking ask's deadline is on the environment's clock") {
    const shunt::Environment env;
    const shunt::Coop coop(env);
    const Agent server =
        coop.agent().on([](const Go&, const Message& request) { shunt::reply(request, request.deadline()); });
    coop.start();
    const auto before = env.now();
    const auto deadline = shunt::ask<std::chrono::nanoseconds>(server, watchdog, Go{});
    CHECK((deadline >= before + watchdog && deadline <= env.now() + watchdog));
}
