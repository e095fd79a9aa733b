// What happens in any program is no failure: a receiver that has ended, a stop in progress, a reply nobody asked for.

#include "support.hpp"

#include <algorithm>

namespace {

void throw_closed() { throw shunt::Error(shunt::Status::closed, "the other side has gone"); }

} // namespace

TEST_CASE("a reply to a plain send does nothing") {
    Rig rig;
    const auto token = std::make_shared<int>();
    rig.agent.on([&](const Tick& /*tick*/, const shunt::Message& message) {
        shunt::reply(message, token);
        const int answer = 1;
        CHECK(shunt_reply(message.get(), shunt::type_of<int>().get(), &answer, sizeof answer) == SHUNT_OK);
        rig.log.emplace_back("went on");
    });
    rig.start();
    shunt::send<Tick>(rig.agent);
    rig.env.shutdown();
    CHECK(rig.log == Log{"went on"});
    CHECK(token.use_count() == 1);
    CHECK(rig.dropped.empty());
}

TEST_CASE("a thrown CLOSED is no failure in a handler, hook or notification") {
    Rig rig;
    const auto closed = [&](const char* where) {
        return [&, where](const auto&... /*arguments*/) {
            rig.log.emplace_back(where);
            throw_closed();
        };
    };
    const shunt::Mchain chain(rig.env, shunt::MchainOptions().on_not_empty(closed("not empty")));
    const shunt::Mbox topic(rig.env);
    const auto binding = shunt::bind_transformed(
        topic, chain, [&](const int& /*value*/, const shunt::Mbox& /*to*/) { closed("transform")(); });
    rig.env.on_dead_letter(closed("dead letter"));
    rig.coop.on_registered(closed("registered")).on_ended(closed("ended"));
    const shunt::Agent agent = rig.coop.agent(shunt::AgentOptions().on_finish(closed("finish")));
    const shunt::State busy = agent.add_state(shunt::StateOptions("busy").on_enter(closed("enter")));
    agent.in(shunt::default_state).then(busy).on([&](const Tick& /*tick*/) { closed("handler")(); });
    agent.on_state_change(closed("listener"));
    rig.start();
    shunt::send<Tick>(agent);
    agent.ask(
        rig.agent, 1s, Tick{}, [](const int& /*answer*/) {}, closed("outcome"));
    rig.env.run_until_idle();
    shunt::send(topic, 1);
    shunt::send(chain, 1);
    shunt::receive(chain, shunt::Until().no_wait(), [&](const int& /*value*/) { closed("select")(); });
    CHECK_NOTHROW(rig.env.shutdown());
    CHECK(rig.failures.empty());
    for (const char* where : {"registered", "handler", "enter", "listener", "dead letter", "outcome", "transform",
                              "not empty", "select", "finish", "ended"}) {
        CHECK_MESSAGE(std::find(rig.log.begin(), rig.log.end(), where) != rig.log.end(), std::string(where));
    }
}

TEST_CASE("a start that ends in CLOSED is followed by no handler, and fails only if no stop explains it") {
    for (const bool is_stopping : {true, false}) {
        Rig rig;
        const shunt::Agent agent = rig.coop.agent(shunt::AgentOptions().on_start([&] {
            if (is_stopping) {
                rig.coop.deregister();
            }
            throw_closed();
        }));
        agent.on([](const Tick& /*tick*/) { FAIL("the start did not finish"); });
        shunt::send<Tick>(agent);
        rig.start();
        CHECK(rig.failures.size() == (is_stopping ? 0 : 1));
        CHECK(rig.dropped.size() == 1);
    }
}

TEST_CASE("another thrown status is a failure with its text") {
    Rig rig;
    rig.agent.on([](const Tick& /*tick*/) { throw shunt::Error(shunt::Status::full, "no room"); });
    rig.start();
    shunt::send<Tick>(rig.agent);
    rig.env.run_until_idle();
    REQUIRE(rig.failures.size() == 1);
    CHECK(contains(rig.failures[0], "no room"));
}

TEST_CASE("a refusal that is thrown in a transform is a dead letter, and in a custom mbox is the sender's") {
    struct Relay {
        shunt::Mbox next;
        void deliver(const shunt::Message& message, const shunt::Mbox& /*self*/) const {
            shunt::forward(next, message);
        }
    };
    Rig rig;
    const shunt::Mchain full(rig.env, shunt::Limit(1));
    shunt::send(full, 0);
    const shunt::Mbox topic(rig.env);
    const auto binding =
        shunt::bind_transformed(topic, full, [](const int& value, const shunt::Mbox& to) { shunt::send(to, value); });
    shunt::send(topic, 1);
    CHECK(rig.dropped == std::vector{shunt::DropReason::full});
    CHECK(shunt::try_send(shunt::make_mbox<Relay>(rig.env, "", full.mbox()), 1) == shunt::Status::full);
    CHECK(rig.failures.empty());
}

TEST_CASE("a handler that owns its answer takes a shared signal, and no other shared message") {
    Rig rig;
    rig.agent.on([](const int& kind, const shunt::Message& request) {
        const shunt::Message answer = kind == 0 ? shunt::make_message<Tick>() : shunt::make_message<Job>();
        answer.share();
        shunt::reply(request, answer);
    });
    rig.start();
    const auto on_error = [&](shunt::Status error) {
        rig.log.emplace_back(error == shunt::Status::invalid ? "invalid" : "?");
    };
    rig.agent.ask(
        rig.agent, 1s, 0, [&](Tick&& /*tick*/) { rig.log.emplace_back("tick"); }, on_error);
    rig.agent.ask(
        rig.agent, 1s, 1, [&](Job&& /*job*/) { rig.log.emplace_back("job"); }, on_error);
    rig.env.run_until_idle();
    CHECK(rig.log == Log{"tick", "invalid"});
}
