// Threads, priorities, lanes and growth in virtual time.

#include "support.hpp"

#include <poll.h>

#include <thread>
#include <vector>

using shunt::DispatcherOptions;
using shunt::StatsKind;

namespace {

/// When each of five agents that block for 100 ms starts.
template <class Make>
std::string starts_on(shunt::Clock clock, Make make) {
    World world(clock);
    const shunt::Coop coop(world.env, make(world.env));
    std::vector<shunt::Agent> agents;
    for (const char* name : {"a", "b", "c", "d", "e"}) {
        const auto priority = static_cast<std::uint32_t>(agents.size() / 2);
        agents.push_back(world.sleeper(coop, name, 100ms, priority));
    }
    coop.start();
    world.env.run_until_idle();
    for (const shunt::Agent& agent : agents) {
        shunt::send<Go>(agent);
    }
    world.env.advance(1s);
    return world.take();
}

} // namespace

TEST_CASE("a handler that sleeps occupies its worker, on every kind of dispatcher") {
    using Env = const shunt::Environment&;
    for (const auto clock : both_ways) {
        CHECK(starts_on(clock, [](Env env) { return shunt::one_thread(env); }) == "a@0 b@100 c@200 d@300 e@400");
        CHECK(starts_on(clock, [](Env env) { return shunt::HostDispatcher(env); }) == "a@0 b@100 c@200 d@300 e@400");
        CHECK(starts_on(clock, [](Env env) { return shunt::active_object(env); }) == "a@0 b@0 c@0 d@0 e@0");
        CHECK(starts_on(clock, [](Env env) { return shunt::pool(env, 2); }) == "a@0 b@0 c@100 d@100 e@200");
        CHECK(starts_on(clock, [](Env env) { return shunt::thread_pool(env, 3); }) == "a@0 b@0 c@0 d@100 e@100");
        CHECK(starts_on(clock, [](Env env) { return shunt::strict_priority(env); }) == "e@0 c@100 d@200 a@300 b@400");
        CHECK(starts_on(clock, [](Env env) { return shunt::thread_per_priority(env); }) == "a@0 c@0 e@0 b@100 d@100");
        CHECK(starts_on(clock, [](Env env) {
                  return shunt::round_robin_priority(env, DispatcherOptions().demands_per_turn(1));
              }) == "e@0 c@100 a@200 d@300 b@400");
        CHECK(starts_on(clock, [](Env env) { return shunt::pool(env, DispatcherOptions(5).coop_fifo()); }) ==
              "a@0 b@100 c@200 d@300 e@400");
        CHECK(starts_on(clock, [](Env env) { return shunt::pool(env, DispatcherOptions(1).elastic(3)); }) ==
              "a@0 b@1 c@2 d@100 e@101");
    }
}

TEST_CASE_FIXTURE(World, "a lane keeps to its cap, and yields to a higher one") {
    const auto slow = shunt::lane<Slow>("slow").priority(-1).max_workers(2);
    const shunt::Coop coop(env, shunt::pool(env, DispatcherOptions("pool").threads(3).lanes({slow})));
    const shunt::Agent agent = coop.agent();
    agent.thread_safe().on([=](const Slow&) { note("slow"), agent.sleep(100ms); }).on([=](const Quick&) {
        note("quick"), agent.sleep(60ms);
    });
    coop.start();
    for (int count = 0; count < 3; ++count) {
        shunt::send<Slow>(agent);
    }
    env.advance(10ms);
    const shunt::Stats stats = env.stats();
    CHECK(stats.at(StatsKind::dispatcher, "pool").workers == 3);
    CHECK(stats.at(StatsKind::dispatcher, "pool").busy_workers == 2);
    CHECK(stats.at(StatsKind::lane, "slow").busy_workers == 2);
    CHECK(stats.at(StatsKind::lane, "slow").waiting == 1);
    for (int count = 0; count < 4; ++count) {
        shunt::send<Quick>(agent);
    }
    env.advance(1s);
    CHECK(take() == "slow@0 slow@0 quick@10 quick@70 quick@100 quick@100 slow@130");
    CHECK(env.stats().at(StatsKind::lane, "slow").handled == 3);
}

TEST_CASE_FIXTURE(World, "an elastic pool grows only for work that could run, and its workers retire") {
    const auto capped = shunt::lane<Slow>("slow").max_workers(4);
    const auto options = DispatcherOptions("pool").threads(2).elastic(8).retire_after(5s).lanes({capped});
    const shunt::Coop coop(env, shunt::pool(env, options));
    const shunt::Agent agent = coop.agent();
    agent.thread_safe().on([=](const Slow&) { agent.sleep(1s); });
    coop.start();
    for (int count = 0; count < 8; ++count) {
        shunt::send<Slow>(agent);
    }
    const auto workers_after = [&](std::chrono::seconds time) {
        env.advance(time);
        return env.stats().at(StatsKind::dispatcher, "pool").workers;
    };
    CHECK(workers_after(1s) == 4);
    CHECK(workers_after(5s) == 4);
    CHECK(workers_after(2s) == 2);
    CHECK(env.stats().at(StatsKind::dispatcher, "pool").peak_workers == 4);
}

TEST_CASE_FIXTURE(World, "a host dispatcher is polled, run for a time, and has a descriptor") {
    const shunt::HostDispatcher host(env);
    const shunt::Coop coop(env, host);
    const shunt::Agent agent = coop.agent();
    agent.on([&](const Go&) { note("go"); }).on([=](const Quick&) { shunt::send<Quick>(agent); });
    coop.start();
    pollfd entry{host.descriptor(), POLLIN, 0};
    host.poll();
    CHECK(poll(&entry, 1, 0) == 0);
    shunt::send<Go>(agent);
    CHECK(poll(&entry, 1, 0) == 1);
    CHECK(host.poll() == 1);
    shunt::send_delayed<Go>(agent, 30ms);
    CHECK(host.run(50ms) == 1);
    CHECK(take() == "go@0 go@30");
    CHECK(now_ms() == 50);
    shunt::send_delayed<Go>(agent, 1h);
    CHECK(host.run() == 1);
    shunt::send<Quick>(agent);
    CHECK(host.poll() == 1024);
    env.shutdown();
    CHECK(poll(&entry, 1, 0) == 1);
}

TEST_CASE("a custom dispatcher's own thread works beside virtual time, and the test's waits give it real time") {
    struct OwnThread {
        shunt::Mchain queue;
        std::thread thread;

        explicit OwnThread(const shunt::EnvironmentRef& env)
            : queue(env), thread([this] { shunt::receive(queue, [](shunt::Demand&& demand) { demand.run(); }); }) {}
        ~OwnThread() {
            queue.close();
            thread.join();
        }
        void push(shunt::Demand demand) const { shunt::send(queue, std::move(demand)); }
    };
    const shunt::Environment env(shunt::Clock::virtual_time);
    const shunt::Coop coop(env, shunt::make_dispatcher<OwnThread>(env, "own", env));
    const shunt::Agent agent = coop.agent().on([](const int& number, const shunt::Message& request) {
        std::this_thread::sleep_for(2ms);
        shunt::reply(request, number + 1);
    });
    coop.start();
    CHECK(shunt::ask<int>(agent, 60s, 1) == 2);
    CHECK(shunt::ask<int>(agent, shunt::never, 2) == 3);
    CHECK(env.now() == 0s);
    CHECK_FALSE(shunt::Mchain(env).receive(5ms));
    CHECK(env.now() == 5ms);
    CHECK(agent.sleep(1h));
    shunt::send(agent, 3);
    env.shutdown(shunt::Backlog::drain, 60s);
}

TEST_CASE("blocking functions run side by side, up to the size of their pool") {
    std::string log;
    const shunt::Environment env(shunt::EnvironmentOptions().clock(shunt::Clock::virtual_time).max_blocking_threads(2));
    const shunt::Coop coop(env);
    for (int count = 0; count < 3; ++count) {
        const shunt::Agent agent = coop.agent();
        agent.on([&, agent](const Go&) {
            agent.blocking([agent] { agent.sleep(100ms); }).then([&] { log += std::to_string(env.now() / 1ms) + " "; });
        });
        shunt::send<Go>(agent);
    }
    coop.start();
    env.advance(1s);
    CHECK(log == "100 100 200 ");
}
