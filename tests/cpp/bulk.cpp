// What is done in batches, or with memory that is used again: thread-safe backlogs, due timers, and agents' lives.

#include "dispatch/support.hpp"

#include <algorithm>
#include <memory>
#include <random>

TEST_CASE("a long thread-safe backlog that senders keep filling stays in order with the exclusive messages in it") {
    struct Safe {
        long round;
    };
    struct Barrier {
        long round;
    };
    constexpr long rounds = 4;
    constexpr long each = 20'000;
    std::atomic<long> handled{0};
    std::atomic<long> out_of_order{0};
    std::atomic<long> pushed{0};
    long barriers = 0;
    Latch has_begun;
    Latch is_filled;
    Count done;
    const shunt::Environment env;
    // The rest arrives while the first batch is being released, and so is met under the lock.
    const shunt::Agent runner = spawn(env, shunt::pool(env, 2));
    const auto relay = [&](shunt::Demand demand) {
        if (demand.is_thread_safe() && pushed++ == 0) {
            has_begun.open();
            is_filled.wait();
        }
        post_safe(runner, [held = std::make_shared<shunt::Demand>(std::move(demand))] { held->run(); });
    };
    const shunt::Coop coop(env, shunt::custom_dispatcher(env, "relay", relay));
    const shunt::Agent agent = coop.agent();
    agent.thread_safe().on([&](const Safe& safe) {
        out_of_order += safe.round != barriers ? 1 : 0;
        ++handled;
    });
    agent.on([&](const Barrier& barrier) {
        out_of_order += handled != (barrier.round + 1) * each ? 1 : 0;
        ++barriers;
        done.add();
    });
    for (long sent = 0; sent < 2'000; ++sent) {
        shunt::send<Safe>(agent, 0L);
    }
    coop.start();
    has_begun.wait();
    for (long sent = 2'000; sent < rounds * each; ++sent) {
        shunt::send<Safe>(agent, sent / each);
        if (sent == each / 2) {
            is_filled.open();
        }
        if (sent % each == each - 1) {
            shunt::send<Barrier>(agent, sent / each);
        }
    }
    done.wait(rounds);
    coop.deregister();
    coop.wait(watchdog);
    CHECK(handled == rounds * each);
    CHECK(out_of_order == 0);
}

TEST_CASE("timers that are overdue together fire in the order in which they were started, whichever thread did so") {
    constexpr int turns = 12;
    constexpr int each = 50;
    Latch is_held;
    Latch go_on;
    const shunt::Environment env;
    const shunt::Mchain fired(env);
    const shunt::Mbox plug(env);
    const shunt::Binding holds_the_timer_thread = shunt::bind_if(plug, fired, [&](const int& /*value*/) {
        is_held.open();
        go_on.wait();
        return false;
    });
    shunt::send_delayed(plug, 1ns, 0);
    is_held.wait();
    for (int turn = 0; turn < turns; ++turn) {
        std::thread([&] {
            for (int number = turn * each; number < (turn + 1) * each; ++number) {
                shunt::send_delayed(fired, 1ns, number);
            }
        }).join();
    }
    go_on.open();
    for (int number = 0; number < turns * each; ++number) {
        REQUIRE(fired.receive<int>(watchdog) == number);
    }
}

TEST_CASE("each agent of a coop gets its own early message, however the dispatchers are interleaved") {
    const shunt::Environment env;
    const std::vector<shunt::Dispatcher> dispatchers{shunt::one_thread(env), shunt::thread_pool(env, 2),
                                                     shunt::thread_pool(env, DispatcherOptions(2).coop_fifo()),
                                                     shunt::one_thread(env), shunt::one_thread(env)};
    for (unsigned seed = 0; seed < 50; ++seed) {
        std::mt19937 random(seed);
        const std::size_t agents = 1 + random() % 12;
        std::vector<int> steps(agents);
        const shunt::Coop coop(env);
        for (int& step : steps) {
            shunt::AgentOptions options(dispatchers[random() % dispatchers.size()]);
            const shunt::Agent agent = coop.agent(options.on_start([&step] { step = 1; }));
            agent.on([&step](const int& factor) { step *= factor; });
            shunt::send(agent, 7);
        }
        coop.start();
        coop.deregister();
        coop.wait(watchdog);
        CHECK(steps == std::vector<int>(agents, 7));
    }
}

TEST_CASE("a destructor may use the other agents of its coop through handles that it only borrows") {
    struct Borrower {
        const std::vector<shunt_agent*>& agents;
        std::atomic<int>& stopping;
        Borrower(const shunt::Agent& /*self*/, const std::vector<shunt_agent*>& all, std::atomic<int>& count)
            : agents(all), stopping(count) {}
        Borrower(const Borrower&) = delete;
        Borrower& operator=(const Borrower&) = delete;
        ~Borrower() {
            stopping += static_cast<int>(std::count_if(agents.begin(), agents.end(), shunt_agent_is_stopping));
        }
    };
    std::vector<shunt_agent*> agents;
    std::atomic<int> stopping{0};
    const shunt::Environment env;
    const shunt::Coop coop(env);
    for (const char* name : {"first", "second", "third"}) {
        agents.push_back(coop.make_with<Borrower>(name, agents, stopping).get());
    }
    coop.start();
    coop.deregister();
    coop.wait(watchdog);
    CHECK(stopping == 9);
}
