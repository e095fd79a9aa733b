// Pools: parallel handlers, hand-off and rescue, lanes, and growth.

#include "support.hpp"

#include <algorithm>
#include <array>

namespace {

DispatcherOptions with_slow_lane(std::uint32_t threads, std::int32_t priority, std::uint32_t cap) {
    return DispatcherOptions(threads).name("pool").lanes(
        {shunt::lane<SlowClosure>("slow").priority(priority).max_workers(cap)});
}

shunt_stats_row pool_row(const shunt::EnvironmentRef& env) { return env.stats().at(StatsKind::dispatcher, "pool"); }

/// Starts agents that send to themselves until the environment stops. They leave the processor to others meanwhile.
void keep_busy(const shunt::EnvironmentRef& env, const shunt::Dispatcher& pool, int agents) {
    const shunt::Coop busy(env, pool);
    for (int count = 0; count < agents; ++count) {
        const shunt::Agent agent = busy.agent();
        agent.on([agent](const Go&) {
            std::this_thread::sleep_for(10us);
            shunt::send<Go>(agent);
        });
        shunt::send<Go>(agent);
    }
    busy.start();
}

} // namespace

TEST_CASE("a pool runs one agent's thread-safe handlers on all its workers, and a thread pool on one") {
    Count together;
    Crowd crowd;
    const shunt::Environment env;
    const shunt::Agent parallel = spawn(env, shunt::pool(env, 6));
    const shunt::Agent serial = spawn(env, shunt::thread_pool(env, 6));
    // Sent from a worker, which must not keep them for itself.
    post(parallel, [&] {
        for (int count = 0; count < 6; ++count) {
            post_safe(parallel, [&] { together.meet(6); });
        }
    });
    for (int count = 0; count < 50; ++count) {
        post_safe(serial, [&] { crowd.visit([] { std::this_thread::sleep_for(100us); }); });
    }
    together.wait(6);
    env.shutdown();
    CHECK(crowd.peak() == 1);
}

TEST_CASE("a message does not wait behind a sender that blocks for it") {
    for (const bool others_are_busy : {false, true}) {
        for (const DispatcherOptions& options : {DispatcherOptions(2), DispatcherOptions(4), with_slow_lane(2, 0, 0)}) {
            const shunt::Environment env;
            const shunt::Dispatcher pool = shunt::pool(env, options);
            keep_busy(env, pool, others_are_busy ? 4 : 0);
            const shunt::Agent sender = spawn(env, pool);
            const shunt::Agent receiver = spawn(env, pool);
            for (int round = 0; round < 21; ++round) {
                // Lets the workers and the monitor fall asleep, in some rounds.
                std::this_thread::sleep_for(round % 3 * 1ms);
                call(sender, [&] { call(receiver); });
            }
        }
    }
}

TEST_CASE("a worker hands its demands over before it waits in the library, so the monitor has none to rescue") {
    constexpr std::uint64_t rounds = 50;
    for (const DispatcherOptions& options : {DispatcherOptions(2), with_slow_lane(2, -1, 1)}) {
        const shunt::Environment env;
        const shunt::Dispatcher pool = shunt::pool(env, options);
        const shunt::Agent sender = spawn(env, pool);
        const shunt::Agent receiver = spawn(env, pool);
        // With no worker free, only the monitor could take what the sender keeps.
        const Plug other(spawn(env, pool));
        for (std::uint64_t round = 0; round < rounds; ++round) {
            Latch received;
            post(sender, [&] {
                post(receiver, [&] { received.open(); });
                sender.sleep(3ms);
            });
            received.wait();
        }
        // A worker that loses its processor looks stuck too.
        CHECK(env.stats().total().rescues() < rounds / 2);
    }
}

TEST_CASE("the monitor keeps up with a handler that sends and then blocks outside the library") {
    constexpr std::uint64_t rounds = 100;
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::pool(env, DispatcherOptions(2).name("pool"));
    std::vector<shunt::Agent> receivers(rounds);
    std::generate(receivers.begin(), receivers.end(), [&] { return spawn(env, pool); });
    const shunt::Agent sender = spawn(env, pool);
    // With no worker free, only the monitor can take what the sender keeps.
    const Plug other(spawn(env, pool));
    call(sender, [&] {
        for (const shunt::Agent& receiver : receivers) {
            post(receiver, [] {});
            std::this_thread::sleep_for(2ms);
        }
    });
    CHECK(env.stats().total().rescues() > rounds / 4);
}

TEST_CASE("agents that answer each other stay on one worker, and wake no other") {
    constexpr int hops = 100'000;
    Latch done;
    const shunt::Environment env;
    const shunt::Coop coop(env, shunt::pool(env, DispatcherOptions(4).name("pool")));
    const std::array<shunt::Agent, 2> pair{coop.agent(), coop.agent()};
    for (const shunt::Agent& agent : pair) {
        agent.on([&](const int& hop) { hop == hops ? done.open() : shunt::send(pair.at((hop + 1) % 2), hop + 1); });
    }
    coop.start();
    shunt::send(pair[0], 0);
    done.wait();
    CHECK(env.stats().total().wakes() < hops / 50);
    env.shutdown();
}

TEST_CASE("a lone message is never stranded, whether it finds the workers searching, falling asleep or retiring") {
    bool is_first = true;
    for (const DispatcherOptions& options : {DispatcherOptions(1), DispatcherOptions(3), with_slow_lane(3, 0, 1),
                                             DispatcherOptions(1).elastic(3).retire_after(20us)}) {
        const shunt::Environment env;
        const shunt::Dispatcher pool = shunt::pool(env, options);
        const shunt::Agent first = spawn(env, pool);
        const shunt::Agent second = spawn(env, pool);
        const bool is_single = std::exchange(is_first, false);
        for (int round = 0; round < 1500; ++round) {
            for (const auto until = env.now() + round * 37 % 100 * 1us; env.now() < until;) {
            }
            call(first, [&] { round % 50 == 0 && !is_single ? call(second) : post_slow(second, [] {}); });
        }
        env.shutdown();
        CHECK(env.stats().total().handled == 3000);
    }
}

TEST_CASE("a blocked worker's other hand-offs go to the free ones, all at once") {
    Count together;
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::thread_pool(env, 5);
    std::vector<shunt::Agent> receivers;
    receivers.reserve(4);
    for (int count = 0; count < 4; ++count) {
        call(receivers.emplace_back(spawn(env, pool)));
    }
    call(spawn(env, pool), [&] {
        for (const shunt::Agent& receiver : receivers) {
            post(receiver, [&] { together.meet(5); });
        }
        together.meet(5);
    });
    env.shutdown();
}

TEST_CASE("a fixed pool adds no worker, however long its handlers block") {
    Count ran;
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::pool(env, DispatcherOptions(2).name("pool"));
    const shunt::Agent third = spawn(env, pool);
    Plug first(spawn(env, pool));
    const Plug second(spawn(env, pool));
    post(third, [&] { ran.add(); });
    std::this_thread::sleep_for(30ms);
    CHECK(ran.get() == 0);
    CHECK(pool_row(env).peak_workers == 2);
    CHECK(pool_row(env).busy_workers == 2);
    first.pull();
    ran.wait(1);
}

TEST_CASE("lanes and growth keep the contract") {
    unsigned seed = 0;
    for (const DispatcherOptions& options :
         {with_slow_lane(3, -1, 1), with_slow_lane(3, 1, 2), with_slow_lane(1, 1, 0).elastic(6).retire_after(50us),
          DispatcherOptions(1).elastic(6).retire_after(50us), DispatcherOptions(3).coop_fifo()}) {
        CAPTURE(++seed);
        const shunt::Environment env;
        CHECK(check_contract(env, shunt::pool(env, options), seed) == 0);
    }
}

TEST_CASE("a lane fills its cap and no more, and the other workers stay free") {
    for (const int agents : {1, 2000}) {
        Crowd crowd;
        Count inside;
        Latch go_on;
        const shunt::Environment env;
        const shunt::Dispatcher pool = shunt::pool(env, with_slow_lane(4, 1, 2));
        std::vector<shunt::Agent> slow;
        slow.reserve(agents);
        for (int count = 0; count < agents; ++count) {
            slow.push_back(spawn(env, pool));
        }
        for (int count = 0; count < 2000; ++count) {
            post_slow(slow[count % agents], [&] {
                crowd.visit([&] {
                    inside.add();
                    go_on.wait();
                });
            });
        }
        inside.wait(2);
        Count together;
        post(spawn(env, pool), [&] { together.meet(2); });
        call(spawn(env, pool), [&] { together.meet(2); });
        CHECK(env.stats().at(StatsKind::lane, "slow").busy_workers == 2);
        CHECK(env.stats().at(StatsKind::lane, "slow").waiting == 1998);
        go_on.open();
        env.shutdown();
        CHECK(crowd.peak() == 2);
        CHECK(env.stats().at(StatsKind::lane, "slow").handled == 2000);
    }
}

TEST_CASE("a higher lane goes first, but not past an exclusive message of its agent") {
    Log log;
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::pool(env, with_slow_lane(1, -1, 0));
    const shunt::Agent agent = spawn(env, pool);
    call(agent);
    Plug plug(spawn(env, pool));
    post_slow(agent, log.noting("slow1"));
    post_safe(agent, log.noting("quick1"));
    post_slow(agent, log.noting("slow2"));
    post_safe(agent, log.noting("quick2"));
    post(agent, log.noting("exclusive"));
    post_slow(agent, log.noting("slow3"));
    post_safe(agent, log.noting("quick3"));
    plug.pull();
    env.shutdown();
    CHECK(log.take() == "quick1 quick2 slow1 slow2 exclusive quick3 slow3");
}

TEST_CASE("a flood of a higher lane starves neither a lower one nor a start or finish") {
    Count served;
    std::function<void()> flood;
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::pool(env, with_slow_lane(1, 100, 0));
    const shunt::Agent flooder = spawn(env, pool);
    flood = [flooder, &flood] { post_slow(flooder, flood); };
    for (int count = 0; count < 10; ++count) {
        flood();
    }
    const shunt::Agent low = spawn(env, pool);
    for (int count = 0; count < 20; ++count) {
        post(low, [&] { served.add(); });
    }
    low.coop().deregister();
    low.coop().wait(watchdog);
    CHECK(served.get() == 20);
}

TEST_CASE("options that contradict each other are refused") {
    const shunt::Environment env;
    const auto refusal = [&](const DispatcherOptions& options, const Kind& kind) {
        CHECK(status_of([&] { options.create(env, kind.create).reset(); }) == Status::invalid);
        return shunt::last_error();
    };
    const Kind& pool = standard_kinds[4];
    CHECK(refusal(DispatcherOptions(4).elastic(2), pool) == "max_threads is 2, below threads, which is 4");
    for (const auto& options : {with_slow_lane(1, 0, 0), DispatcherOptions(4), DispatcherOptions().retire_after(1s)}) {
        CHECK(refusal(options, standard_kinds[0]) ==
              "only a pool takes lanes, a number of threads or a time to retire");
    }
    CHECK(refusal(DispatcherOptions().quotas({1, 2}), pool) == "only round_robin_priority takes quotas");
    CHECK(status_of([&] { shunt::HostDispatcher(env, DispatcherOptions().cpus({0})).reset(); }) == Status::invalid);
    CHECK(refusal(DispatcherOptions().lanes({shunt::lane<Go>("a"), shunt::lane<Closure>("a")}), pool) ==
          "two lanes are named \"a\"");
    CHECK(refusal(DispatcherOptions().lanes({shunt::lane<Go>("a"), shunt::lane<Go>("b")}), pool).find("two lanes") !=
          std::string::npos);
}

TEST_CASE("an elastic pool grows to its maximum while handlers block, retires to its minimum, and does so again") {
    for (const DispatcherOptions& base : {DispatcherOptions(1), DispatcherOptions(2), with_slow_lane(1, 0, 0)}) {
        Count started;
        Count stopped;
        const shunt::Environment env;
        auto options = DispatcherOptions(base).name("pool").elastic(6).retire_after(5ms);
        options.on_thread_start([&] { started.add(); }).on_thread_stop([&] { stopped.add(); });
        const shunt::Dispatcher pool = shunt::pool(env, options);
        const std::uint64_t minimum = pool_row(env).workers;
        const shunt::Agent agent = spawn(env, pool);
        for (int round = 0; round < 3; ++round) {
            Count inside;
            Latch go_on;
            for (int count = 0; count < 9; ++count) {
                post_slow(agent, [&] {
                    inside.add();
                    go_on.wait();
                });
            }
            inside.wait(6);
            std::this_thread::sleep_for(5ms);
            CHECK(inside.get() == 6);
            go_on.open();
            call(agent);
            await([&] { return pool_row(env).workers == minimum; });
        }
        CHECK(pool_row(env).peak_workers == 6);
        env.shutdown();
        CHECK(started.get() == stopped.get());
    }
}

TEST_CASE("an elastic pool grows for a chain of agents that each block for the next") {
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::pool(env, DispatcherOptions(1).elastic(8));
    const std::function<void(int)> descend = [&](int depth) {
        if (depth > 0) {
            call(spawn(env, pool), [&] { descend(depth - 1); });
        }
    };
    descend(8);
}

TEST_CASE("a capped lane does not make an elastic pool grow past its cap, and other work still can") {
    Count inside;
    Latch go_on;
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::pool(env, with_slow_lane(1, 0, 3).elastic(16));
    const shunt::Agent agent = spawn(env, pool);
    for (int count = 0; count < 12; ++count) {
        post_slow(agent, [&] {
            inside.add();
            go_on.wait();
        });
    }
    inside.wait(3);
    std::this_thread::sleep_for(20ms);
    CHECK(pool_row(env).peak_workers <= 4);
    call(spawn(env, pool));
    CHECK(inside.get() == 3);
    go_on.open();
}

#ifdef __linux__
TEST_CASE("an elastic pool does not grow for work that only computes") {
    std::atomic<int> inside{0};
    std::atomic<bool> go_on{false};
    const shunt::Environment env;
    const shunt::Agent agent = spawn(env, shunt::pool(env, DispatcherOptions(1).name("pool").elastic(16)));
    const auto compute = [&] {
        for (++inside; !go_on;) {
        }
    };
    post_safe(agent, compute);
    await([&] { return inside == 1; });
    // A worker may have been added while the first one was starting, and it would take one of these.
    const std::uint64_t before = pool_row(env).workers;
    for (int count = 0; count < 20; ++count) {
        post_safe(agent, compute);
    }
    std::this_thread::sleep_for(100ms);
    CHECK(pool_row(env).workers == before);
    go_on = true;
}
#endif
