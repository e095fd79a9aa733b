// Request and reply, blocking and from agents.

#include "message_probes.hpp"

#include <future>
#include <thread>

using namespace probes;
using shunt::Agent;
using shunt::Mchain;
using shunt::Message;

namespace {

using Statuses = std::vector<Status>;

Status outcome_of_ask(shunt::Destination to, shunt::Duration timeout = watchdog) {
    Message answer;
    const Status status = shunt::try_ask(to, timeout, 1, answer);
    CHECK(static_cast<bool>(answer) == (status == Status::ok));
    return status;
}

Status try_reply(const Message& request, const Message& answer) {
    return static_cast<Status>(shunt_message_reply(request.get(), answer.get()));
}

void doubler(int value, const Message& request) { shunt::reply(request, 2 * value); }

/// An agent in virtual time that asks, and records what it hears.
struct Asker {
    Ints answers;
    Statuses errors;
    Rig rig;
    Mchain server{rig.env};
    Agent agent = rig.spawn([](const Agent& self) { self.on([](const std::function<void()>& task) { task(); }); });

    /// Returns the status of the call itself.
    Status ask(shunt::Destination to, shunt::Duration timeout, const Message& request = shunt::make_message(1)) {
        Status status = Status::panic;
        shunt::send<std::function<void()>>(agent, [&] {
            const auto on_reply = [this](int answer) { answers.push_back(answer); };
            const auto on_error = [this](Status error) { errors.push_back(error); };
            status = thrown_by([&] { agent.ask(to, timeout, request, on_reply, on_error); });
        });
        rig.env.run_until_idle();
        return status;
    }

    [[nodiscard]] bool heard(const Ints& expected_answers, const Statuses& expected_errors) const {
        rig.env.run_until_idle();
        return answers == expected_answers && errors == expected_errors;
    }
};

} // namespace

TEST_CASE("threads ask one agent, and each gets its own answer") {
    const shunt::Environment env;
    const shunt::Coop coop(env);
    const Agent server = coop.agent().on([](int value, const Message& request) { doubler(value, request); });
    coop.start();
    std::vector<std::future<int>> wrong_answers;
    for (int first = 0; first < 4000; first += 1000) {
        wrong_answers.push_back(std::async(std::launch::async, [&, first] {
            int wrong = 0;
            for (int value = first; value < first + 1000; ++value) {
                wrong += shunt::ask<int>(server, watchdog, value) == 2 * value ? 0 : 1;
            }
            return wrong;
        }));
    }
    for (auto& wrong : wrong_answers) {
        CHECK(wrong.get() == 0);
    }
}

TEST_CASE("a blocking asker hears at once that there will be no reply") {
    const shunt::Environment env(shunt::Reaction::ignore);
    env.on_failure([](const shunt::Event&) {});
    const shunt::Coop coop(env);
    const Agent silent = coop.agent().on([](int) {});
    const Agent deaf = coop.agent();
    const Agent broken = coop.agent().on([](int) { throw std::runtime_error("broken"); });
    coop.start();
    for (const shunt::Mbox& to :
         {silent.mbox(), deaf.mbox(), broken.mbox(), shunt::Mbox(env, shunt::MboxKind::unique)}) {
        CHECK(outcome_of_ask(to, shunt::never) == Status::no_reply);
    }
    coop.deregister();
    coop.wait();
    CHECK(outcome_of_ask(silent, shunt::never) == Status::closed);
}

TEST_CASE("a reply after the timeout is refused and stays with the replier") {
    Census census;
    const shunt::Environment env;
    Message kept;
    Mchain server;
    server = Mchain(env, shunt::MchainOptions().on_not_empty([&] { kept = server.receive(0s); }));
    for (const auto timeout : {0ms, 1ms}) {
        CHECK(outcome_of_ask(server, timeout) == Status::timeout);
        const auto answer = shunt::make_message<Tracked>(census);
        CHECK(try_reply(kept, answer) == Status::closed);
        CHECK(answer);
    }
}

TEST_CASE("a refused request stays with the asker, as a plain message") {
    Census census;
    const shunt::Environment env;
    const Mchain server(env, shunt::Limit(1));
    shunt::send(server, 0);
    const auto request = shunt::make_message<Tracked>(census);
    Message answer;
    CHECK(shunt::try_ask(server, watchdog, request, answer) == Status::full);
    CHECK(request.is<Tracked>());
    // A request that is settled would answer Status::closed.
    CHECK(try_reply(request, shunt::make_message(1)) == Status::ok);
}

TEST_CASE("an ask that can only deadlock is an error") {
    Statuses outcomes;
    const shunt::Environment env;
    const shunt::Mbox topic(env, shunt::MboxKind::round_robin);
    const shunt::Coop coop(env);
    const auto serve = [](int value, const Message& request) { doubler(value, request); };
    const Agent neighbour = coop.agent().on(serve);
    neighbour.from(topic).on(serve);
    const Agent remote = coop.agent(shunt::one_thread(env)).on(serve);
    const Agent asker = coop.agent().on(serve).on([&](Signal) {
        outcomes = {outcome_of_ask(Agent::current()), outcome_of_ask(neighbour), outcome_of_ask(topic),
                    outcome_of_ask(remote)};
        Agent::current().coop().deregister();
    });
    coop.start();
    shunt::send<Signal>(asker);
    env.run();
    CHECK(outcomes == Statuses{Status::would_deadlock, Status::would_deadlock, Status::would_deadlock, Status::ok});
}

TEST_CASE("an exclusive handler on a pool cannot ask its own agent") {
    Status outcome = Status::ok;
    const shunt::Environment env;
    const shunt::Coop coop(env, shunt::pool(env, 2));
    const Agent agent = coop.agent().on([](int) {}).on([&](Signal) {
        outcome = outcome_of_ask(Agent::current());
        Agent::current().coop().deregister();
    });
    coop.start();
    shunt::send<Signal>(agent);
    env.run();
    CHECK(outcome == Status::would_deadlock);
}

TEST_CASE("the timer thread does not block in an ask") {
    const shunt::Environment env;
    const shunt::Mbox topic(env);
    const Mchain server(env);
    const Mchain outcomes(env);
    const shunt::Binding binding =
        shunt::bind_transformed(topic, outcomes, [&](const Signal&) { return outcome_of_ask(server); });
    shunt::send_delayed<Signal>(topic, 1ns);
    CHECK(outcomes.receive<Status>(watchdog) == Status::would_deadlock);
}

TEST_CASE("a stop interrupts an ask inside a handler") {
    Status outcome = Status::ok;
    const shunt::Environment env;
    const Mchain server(env);
    const shunt::Coop coop(env);
    const Agent agent = coop.agent().on([&](Signal) { outcome = outcome_of_ask(server, shunt::never); });
    coop.start();
    shunt::send<Signal>(agent);
    const Message request = server.receive(watchdog);
    env.shutdown(shunt::Backlog::drain, watchdog);
    CHECK(outcome == Status::interrupted);
}

TEST_CASE("a reply that races with the timeout is either received or refused") {
    Census census;
    const shunt::Environment env;
    const Mchain server(env);
    auto accepted = std::async(std::launch::async, [&] {
        int count = 0;
        while (const Message request = server.receive(watchdog)) {
            count += try_reply(request, shunt::make_message<Tracked>(census)) == Status::ok ? 1 : 0;
        }
        return count;
    });
    int received = 0;
    for (int round = 0; round < 5000; ++round) {
        received += outcome_of_ask(server, std::chrono::microseconds(round % 10)) == Status::ok ? 1 : 0;
    }
    server.close();
    CHECK(accepted.get() == received);
}

TEST_CASE_FIXTURE(Asker, "an agent hears one reply, and no timeout after it") {
    REQUIRE(ask(server, 1s) == Status::ok);
    const Message request = server.receive(0s);
    CHECK(try_reply(request, shunt::make_message(2)) == Status::ok);
    CHECK(try_reply(request, shunt::make_message(3)) == Status::closed);
    rig.env.advance(1h);
    CHECK(heard({2}, {}));
}

TEST_CASE_FIXTURE(Asker, "an agent hears the timeout, and no reply after it") {
    REQUIRE(ask(server, 1s) == Status::ok);
    rig.env.advance(1s - 1ns);
    CHECK(heard({}, {}));
    const Message kept = server.receive(0s);
    rig.env.advance(1ns);
    CHECK(try_reply(kept, shunt::make_message(2)) == Status::closed);
    CHECK(heard({}, {Status::timeout}));
}

TEST_CASE_FIXTURE(Asker, "a pending timeout does not keep a dropped request alive") {
    REQUIRE(ask(server, 1h) == Status::ok);
    REQUIRE(ask(server, shunt::never) == Status::ok);
    server.close(shunt::Backlog::discard);
    CHECK(heard({}, {Status::no_reply, Status::no_reply}));
    rig.env.advance(2h);
    CHECK(errors.size() == 2);
}

TEST_CASE_FIXTURE(Asker, "an agent hears that its ask was refused, and nothing later") {
    server.close();
    const auto request = shunt::make_message<Tracked>(rig.census);
    CHECK(ask(server, 0s, request) == Status::ok);
    CHECK(rig.census.alive == 0);
    rig.env.advance(1h);
    CHECK(heard({}, {Status::closed}));
}

TEST_CASE_FIXTURE(Asker, "an agent may ask itself, and a request survives forwarding and delay") {
    const Agent relay = rig.spawn([&](const Agent& self) {
        self.on([&](int, const Message& request) { shunt::send_delayed(server, 1s, request); });
    });
    REQUIRE(ask(relay, 2s) == Status::ok);
    rig.env.advance(1s);
    shunt::reply(server.receive(0s), 2);
    REQUIRE(ask(agent, 1s) == Status::ok);
    CHECK(heard({2}, {Status::no_reply}));
}

TEST_CASE_FIXTURE(Asker, "a broadcast request takes the first reply, and fails only with its last receiver") {
    const shunt::Mbox topic(rig.env, shunt::MboxKind::retained);
    const shunt::Binding first = shunt::bind<int>(topic, server);
    const shunt::Binding second = shunt::bind<int>(topic, server);
    const Message request = shunt::make_message(1);
    request.share();
    REQUIRE(ask(topic, 1s, request) == Status::ok);
    server.receive(0s).reset();
    CHECK(heard({}, {}));
    SUBCASE("answered") {
        shunt::reply(server.receive(0s), 2);
        CHECK(heard({2}, {}));
    }
    SUBCASE("only the retained value is left") {
        server.receive(0s).reset();
        CHECK(heard({}, {Status::no_reply}));
    }
}

TEST_CASE_FIXTURE(Asker, "a request may be its own reply") {
    REQUIRE(ask(server, 1s) == Status::ok);
    const Message request = server.receive(0s);
    request.as_mutable<int>() = 9;
    CHECK(try_reply(request, request) == Status::ok);
    CHECK(heard({9}, {}));
}

TEST_CASE_FIXTURE(Asker, "an agent that stops gives up a request that nobody works on, and its reply is destroyed") {
    REQUIRE(ask(server, 1h) == Status::ok);
    const Message kept = server.receive(0s);
    agent.coop().deregister();
    rig.env.advance(1s);
    shunt::reply<Tracked>(kept, rig.census);
    CHECK(heard({}, {Status::interrupted}));
    CHECK(rig.census.alive == 0);
}

TEST_CASE_FIXTURE(Asker, "an agent hears when the environment that it asked ends before the timeout") {
    const Rig other;
    const Mchain remote(other.env);
    REQUIRE(ask(remote, 1h) == Status::ok);
    other.env.shutdown();
    CHECK(heard({}, {Status::closed}));
}
