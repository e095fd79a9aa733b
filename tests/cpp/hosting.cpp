// A runtime that takes callbacks on its own thread only, and whose loop must never block.

#include "wrapper/support.hpp"

#include <atomic>
#include <future>
#include <poll.h>
#include <thread>

namespace {

/// Counts the calls that came on the thread that made it, and those that did not.
struct Witness {
    std::thread::id thread = std::this_thread::get_id();
    std::atomic<int> own{0};
    std::atomic<int> foreign{0};

    void see() { ++(std::this_thread::get_id() == thread ? own : foreign); }

    /// Its destruction is a call.
    std::shared_ptr<void> token() {
        return {this, [](Witness* self) { self->see(); }};
    }
};

/// Returns once the environment has ended.
void run_loop(const shunt::HostDispatcher& host) {
    pollfd entry{host.descriptor(), POLLIN, 0};
    std::size_t ran = 0;
    do {
        REQUIRE(poll(&entry, 1, 60000) == 1);
    } while (shunt_dispatcher_run(host.get(), 0, &ran) == SHUNT_OK);
}

} // namespace

TEST_CASE("a host dispatcher destroys its agents' callbacks and ends their coop, however that ends") {
    Witness witness;
    shunt::Environment env;
    env.on_failure([](const shunt::Event&) {});
    const shunt::HostDispatcher host(env);
    const shunt::Coop coop(env, host);
    const shunt::Agent agent =
        coop.agent(shunt::AgentOptions().on_finish([&, token = witness.token()] { witness.see(); }));
    agent.on([token = witness.token()](Tick) { return shunt::fail("as the test intends"); });
    static_cast<void>(agent.add_state(shunt::StateOptions("idle").on_enter([token = witness.token()] {})));
    coop.agent(shunt::one_thread(env));
    coop.own<std::shared_ptr<void>>(witness.token());
    coop.on_ended([&](shunt::EndReason) { witness.see(); });
    coop.start();
    SUBCASE("deregistered by another thread") {
        std::thread([&] { coop.deregister(shunt::Backlog::discard); }).join();
        coop.wait();
    }
    SUBCASE("failed") {
        shunt::send<Tick>(agent);
        coop.wait();
    }
    SUBCASE("shut down") { env.shutdown(); }
    SUBCASE("detached") {
        env.detach();
        CHECK(witness.own == 0);
        run_loop(host);
    }
    CHECK(witness.own == 6);
    CHECK(witness.foreign == 0);
}

TEST_CASE("each host dispatcher of a coop destroys its own agents, in every life") {
    Witness here;
    Witness there;
    const shunt::Environment env;
    env.on_failure([](const shunt::Event&) {});
    const shunt::HostDispatcher own(env);
    std::promise<shunt::HostDispatcher> made;
    std::thread second([&] {
        there.thread = std::this_thread::get_id();
        const shunt::HostDispatcher host(env);
        made.set_value(host);
        host.run();
    });
    const shunt::HostDispatcher other = made.get_future().get();
    int lives = 0;
    const shunt::Coop supervisor = shunt::supervise(env, [&](const shunt::Coop& draft) {
        draft.agent(other).on([token = there.token()](Tick) {});
        const shunt::Agent agent = draft.agent(own).on([&, token = here.token()](int life) {
            if (life == 1) {
                return shunt::fail("as the test intends");
            }
            env.stop();
            return shunt::Status::ok;
        });
        shunt::send(agent, ++lives);
    });
    env.wait();
    second.join();
    CHECK(std::vector<int>{here.own, there.own, here.foreign, there.foreign} == std::vector{2, 2, 0, 0});
}

TEST_CASE("a host's handler cannot wait for a coop that has no agent and ends on that host") {
    shunt::Status status = shunt::Status::ok;
    const shunt::Environment env;
    const shunt::HostDispatcher host(env);
    const shunt::Coop empty(env, host);
    const shunt::Coop coop(env, host);
    coop.agent(shunt::AgentOptions().on_start([&] {
        empty.deregister();
        status = empty.try_wait(60s);
    }));
    empty.start();
    coop.start();
    env.shutdown();
    CHECK(status == shunt::Status::would_deadlock);
}

TEST_CASE("a host's thread cannot ask an agent whose restart it has to make") {
    const shunt::Environment env;
    env.on_failure([](const shunt::Event&) {});
    const shunt::HostDispatcher host(env);
    shunt::Mbox worker;
    const auto make = [&](const shunt::Coop& draft) {
        worker = draft.agent(shunt::one_thread(env)).on([](Tick) { return shunt::fail("as the test intends"); });
    };
    shunt::supervise(env, make, shunt::RestartOptions(), host);
    shunt::send<Tick>(worker);
    pollfd restart{host.descriptor(), POLLIN, 0};
    REQUIRE(poll(&restart, 1, 60000) == 1);
    shunt::Message reply;
    CHECK(shunt::try_ask(worker, 10s, Tick{}, reply) == shunt::Status::would_deadlock);
}

TEST_CASE("a detached environment waits for no handler, and leaves its drafts to their host") {
    Witness witness;
    std::promise<void> let_go;
    shunt::Environment env;
    const shunt::HostDispatcher host(env);
    const shunt::Coop draft(env, host);
    draft.agent().on([token = witness.token()](Tick) {});
    const shunt::Coop coop(env);
    coop.agent(shunt::AgentOptions().on_start([&] { let_go.get_future().wait(); }));
    coop.start();
    env.detach();
    let_go.set_value();
    run_loop(host);
    CHECK(witness.own == 1);
}

TEST_CASE("a coop ends although its host's thread has exited") {
    Witness witness;
    const shunt::Environment env;
    const shunt::HostDispatcher host(env);
    const shunt::Coop coop(env, host);
    coop.agent().on([token = witness.token()](Tick) {});
    coop.start();
    SUBCASE("before the end") {
        std::thread([&] { host.poll(); }).join();
    }
    SUBCASE("with the end waiting") {
        std::thread([&] {
            pollfd entry{host.descriptor(), POLLIN, 0};
            host.poll();
            coop.deregister();
            poll(&entry, 1, 60000);
        }).join();
    }
    env.shutdown(shunt::Backlog::drain, 60s);
    CHECK(witness.own + witness.foreign == 1);
}
