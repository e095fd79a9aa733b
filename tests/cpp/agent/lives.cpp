// Coops that come and go on many threads, and those that drain with a single agent.

#include "support.hpp"

#include <functional>

TEST_CASE("a stop reaches the coops and drafts of every thread") {
    constexpr int threads = 12;
    std::atomic<int> shut_down{0};
    const auto witness = std::make_shared<int>();
    std::vector<shunt::Coop> drafts(threads);
    {
        const shunt::Environment env;
        for (shunt::Coop& draft : drafts) {
            std::thread([&] {
                const shunt::Coop coop(env);
                coop.agent();
                coop.on_ended([&](auto reason) { shut_down += reason == shunt::EndReason::shutdown ? 1 : 0; }).start();
                draft = shunt::Coop(env);
                draft.agent().on([witness](const Go& /*go*/) {});
            }).join();
        }
    }
    CHECK(shut_down == threads);
    CHECK(witness.use_count() == 1);
}

TEST_CASE("run goes on while each coop has another thread make the next before it ends") {
    constexpr int relays = 500;
    std::atomic<int> made{0};
    std::function<void()> make;
    const shunt::Environment env;
    const auto pool = shunt::thread_pool(env, 2);
    make = [&] {
        const shunt::Coop coop(env, pool);
        coop.agent(shunt::AgentOptions().on_start([&](const shunt::Agent& self) {
            if (++made < relays) {
                std::thread(make).join();
            }
            self.coop().deregister();
        }));
        coop.start();
    };
    make();
    env.run();
    CHECK(made == relays);
}

TEST_CASE("destructors that block amid a stream of ends hold up neither the pool nor the other coops") {
    constexpr int coops = 20'000;
    constexpr int blocked = 4;
    struct Witness {
        std::function<void()> destroy;
        ~Witness() { destroy(); }
    };
    std::atomic<int> left{coops - blocked};
    Latch others_have_ended;
    const shunt::Environment env;
    const auto pool = shunt::thread_pool(env, 2);
    for (int count = 0; count < coops; ++count) {
        auto witness = std::make_shared<Witness>();
        witness->destroy = [&, blocks = count % (coops / blocked) == 1000] {
            if (blocks) {
                others_have_ended.wait();
            } else if (--left == 0) {
                others_have_ended.open();
            }
        };
        const shunt::Coop coop(env, pool);
        const shunt::Agent agent = coop.agent();
        agent.on([agent, witness = std::move(witness)](const Go& /*go*/) { agent.coop().deregister(); });
        coop.start();
        shunt::send(agent, Go{});
    }
    env.run();
    CHECK(left == 0);
}

TEST_CASE_FIXTURE(Bench, "an agent that drains alone still hears the answer to what its backlog asks") {
    const shunt::Agent server = coop.agent();
    server.on(
        [](const Number& asked, const shunt::Message& request) { shunt::reply(request, Number{asked.value + 1}); });
    // The detour makes the answer come after the backlog is done.
    const shunt::Agent relay = coop.agent();
    relay.on([server](const Number& /*asked*/, const shunt::Message& request) { shunt::forward(server, request); });
    coop.start();
    for (const bool asks_before_the_stop : {false, true}) {
        const shunt::Coop lone(env);
        const shunt::Agent asker = lone.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
        asker.on([&, asker](const Number& number) {
            asker.ask(relay, shunt::never, Number{number}, noting_numbers(), [&](Status) { log.note("error"); });
            if (asks_before_the_stop) {
                asker.coop().deregister();
            }
        });
        lone.start();
        shunt::send(asker, Number{1});
        if (!asks_before_the_stop) {
            lone.deregister();
        }
        CHECK(run() == "2 finish");
    }
}

TEST_CASE_FIXTURE(Bench, "an agent that drains alone shuts the outside out, and lets another stop's agents in") {
    const shunt::Agent lone = coop.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
    lone.on(noting_numbers());
    const shunt::Coop other(env);
    const shunt::Agent sender = other.agent();
    sender.on([lone](const Number& number) { shunt::send(lone, number); });
    coop.start();
    other.start();
    shunt::send(sender, Number{2});
    shunt::send(lone, Number{1});
    other.deregister();
    coop.deregister();
    CHECK(shunt::try_send(lone, Number{3}) == Status::closed);
    CHECK(run() == "closed:3 1 2 finish");
}
