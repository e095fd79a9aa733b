// Who runs next: hand-offs, the length of a turn, thread-safe backlogs, and lanes on the workers' own queues.

#include "support.hpp"

#include <algorithm>
#include <array>
#include <random>

namespace {

DispatcherOptions with_lane(std::uint32_t threads, std::int32_t priority, std::uint32_t cap = 0) {
    return DispatcherOptions(threads).lanes({shunt::lane<SlowClosure>("slow").priority(priority).max_workers(cap)});
}

void compute(std::chrono::nanoseconds time) {
    for (const auto end = std::chrono::steady_clock::now() + time; std::chrono::steady_clock::now() < end;) {
    }
}

/// An agent with a handler that is running, which does nothing more until it is told what.
class Paused {
public:
    explicit Paused(shunt::Destination agent) {
        post(agent, [this] {
            is_in_.open();
            has_task_.wait();
            task_();
        });
        is_in_.wait();
    }
    void resume(std::function<void()> task) {
        task_ = std::move(task);
        has_task_.open();
    }

private:
    Latch is_in_;
    Latch has_task_;
    std::function<void()> task_;
};

} // namespace

TEST_CASE("a handler that goes on after its send needs no rescue, also if it does so only sometimes") {
    constexpr std::uint64_t long_ones = 60;
    for (const std::uint64_t period : {1, 5}) {
        for (const DispatcherOptions& options : {DispatcherOptions(2), DispatcherOptions(5), with_lane(2, -1, 1)}) {
            const shunt::Environment env;
            const shunt::Dispatcher pool = shunt::pool(env, options);
            const shunt::Agent sender = spawn(env, pool);
            const shunt::Agent receiver = spawn(env, pool);
            for (std::uint64_t round = 0; round < long_ones * period; ++round) {
                Count received;
                // Lets the other workers fall asleep.
                std::this_thread::sleep_for(300us);
                call(sender, [&] {
                    post(receiver, [&] { received.add(); });
                    if (round % period == 0) {
                        received.wait(1);
                        std::this_thread::sleep_for(100us);
                    }
                });
                received.wait(1);
            }
            // Without learning there is one for each. A woken worker that finds no processor also needs one.
            CHECK(env.stats().total().rescues() < long_ones * 3 / 4);
        }
    }
}

TEST_CASE("a chain of handlers that work and then send wakes other workers only now and then") {
    constexpr int hops = 10'000;
    Latch done;
    const shunt::Environment env;
    const shunt::Coop coop(env, shunt::pool(env, 4));
    const std::array<shunt::Agent, 2> pair{coop.agent(), coop.agent()};
    for (const shunt::Agent& agent : pair) {
        agent.on([&](const int& hop) {
            compute(20us);
            hop == hops ? done.open() : shunt::send(pair.at((hop + 1) % 2), hop + 1);
        });
    }
    coop.start();
    shunt::send(pair[0], 0);
    done.wait();
    CHECK(env.stats().total().wakes() < hops / 2);
    env.shutdown();
}

TEST_CASE("a thread that is asked to spin is not woken, and one that is not asked is") {
    constexpr std::uint64_t messages = 20;
    for (const Kind& kind : standard_kinds) {
        for (const bool spins : {false, true}) {
            CAPTURE(kind.name);
            const shunt::Environment env;
            const shunt::Agent agent = spawn(env, kind.sized(2).spin(spins ? watchdog : 0s).create(env, kind.create));
            for (std::uint64_t count = 0; count < messages; ++count) {
                await([&] { return spins || env.stats().total().busy_workers == 0; });
                std::this_thread::sleep_for(1ms);
                call(agent);
            }
            CHECK((env.stats().total().wakes() != 0) == !spins);
        }
    }
}

TEST_CASE("a turn of slow handlers ends before its count is used up, and so does a chain of hand-offs") {
    for (const DispatcherOptions& base :
         {DispatcherOptions(1), DispatcherOptions(2), with_lane(1, 1), with_lane(2, 1)}) {
        for (const bool is_chain : {false, true}) {
            std::atomic<int> ran{0};
            std::function<void(int)> step;
            Count ran_before_other;
            const shunt::Environment env;
            const shunt::Dispatcher pool = shunt::pool(env, DispatcherOptions(base).demands_per_turn(1000));
            const std::array<shunt::Agent, 3> agents{spawn(env, pool), spawn(env, pool), spawn(env, pool)};
            std::unique_ptr<Plug> second_worker;
            if (env.stats().total().workers == 2) {
                second_worker = std::make_unique<Plug>(spawn(env, pool));
            }
            step = [&](int number) {
                std::this_thread::sleep_for(2ms);
                if (++ran < 10) {
                    post(agents.at(is_chain ? (number + 1) % 2 : 0), [&, number] { step(number + 1); });
                }
            };
            int ran_before = 0;
            post(agents[0], [&] {
                post(agents[2], [&] {
                    ran_before = ran;
                    ran_before_other.add();
                });
                step(0);
            });
            ran_before_other.wait(1);
            second_worker.reset();
            env.shutdown(shunt::Backlog::discard);
            CHECK(ran_before <= 3);
        }
    }
}

TEST_CASE("a thread-safe backlog takes turns with other agents, whoever sent it and whatever the lanes") {
    constexpr int backlog = 3000;
    for (const DispatcherOptions& options : {DispatcherOptions(1), DispatcherOptions(2), with_lane(1, 0),
                                             with_lane(2, 0), with_lane(2, 1, 1), DispatcherOptions(1).elastic(2)}) {
        for (const bool from_worker : {false, true}) {
            std::atomic<int> ran{0};
            std::atomic<int> ran_before{0};
            Count others;
            Latch go_on;
            const shunt::Environment env;
            const shunt::Dispatcher pool = shunt::pool(env, options);
            const shunt::Agent flooded = spawn(env, pool);
            const shunt::Agent other = spawn(env, pool);
            const auto send_all = [&] {
                for (int count = 0; count < backlog; ++count) {
                    post_slow(flooded, [&] {
                        go_on.wait();
                        // Only until the others have run, so that no worker gets far while one has no processor.
                        std::this_thread::sleep_for(others.get() < 2 ? 200us : 0us);
                        ++ran;
                    });
                }
                const auto note = [&] {
                    ran_before = ran.load();
                    others.add();
                };
                post_slow(other, note);
                post(other, note);
                go_on.open();
            };
            from_worker ? call(spawn(env, pool), send_all) : send_all();
            others.wait(2);
            CHECK(ran_before < backlog / 4);
            env.shutdown();
            CHECK(ran == backlog);
        }
    }
}

TEST_CASE("a handler that blocks among chatty agents gets its answer, also while one worker does all their work") {
    constexpr int rounds = 20;
    for (const DispatcherOptions& options : {DispatcherOptions(2), DispatcherOptions(3), with_lane(2, -1, 1)}) {
        std::vector<shunt::Agent> agents(64);
        const shunt::Environment env;
        const shunt::Dispatcher pool = shunt::pool(env, options);
        const shunt::Coop coop(env, pool);
        for (shunt::Agent& agent : agents) {
            agent = coop.agent();
            agent.on([&](const unsigned& seed) { shunt::send(agents[seed >> 26U], seed * 1664525U + 1013904223U); });
        }
        coop.start();
        for (unsigned token = 0; token < agents.size(); ++token) {
            shunt::send(agents[token], token);
        }
        const shunt::Agent first = spawn(env, pool);
        const shunt::Agent second = spawn(env, pool);
        for (int round = 0; round < rounds; ++round) {
            // Lets the monitor try one worker, and in some rounds find that quicker.
            std::this_thread::sleep_for(round % 4 * 1ms);
            call(first, [&] { call(second); });
        }
        env.shutdown(shunt::Backlog::discard);
    }
}

TEST_CASE("a demand that another worker keeps goes before one of a lower lane") {
    for (const int kept : {1, 3}) {
        Log log;
        Latch have_been_sent;
        Latch low_has_run;
        const shunt::Environment env;
        const shunt::Dispatcher pool = shunt::pool(env, with_lane(2, -1));
        std::vector<shunt::Agent> agents(kept + 1);
        std::generate(agents.begin(), agents.end(), [&] { return spawn(env, pool); });
        Paused sender(spawn(env, pool));
        Paused chooser(spawn(env, pool));
        post_slow(agents.back(), [&] {
            log.note("low");
            low_has_run.open();
        });
        chooser.resume([&] { have_been_sent.wait(); });
        sender.resume([&] {
            std::for_each_n(agents.begin(), kept, [&](const shunt::Agent& agent) { post(agent, log.noting("high")); });
            have_been_sent.open();
            low_has_run.wait();
        });
        low_has_run.wait();
        env.shutdown();
        CHECK(log.take() == (kept == 1 ? "high low" : "high high high low"));
    }
}

TEST_CASE("a demand that a blocking worker is giving away goes before one of a lower lane") {
    std::mt19937 random(1);
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::pool(env, with_lane(2, -1));
    const shunt::Agent sending = spawn(env, pool);
    const shunt::Agent choosing = spawn(env, pool);
    const shunt::Agent high = spawn(env, pool);
    const shunt::Agent low = spawn(env, pool);
    const shunt::Mchain low_has_run(env);
    for (int round = 0; round < 300; ++round) {
        Log log;
        std::atomic<int> steps{0};
        // Neither sleeps, so that the choice can fall within the move, which takes less than a microsecond.
        const auto meet = [&] {
            for (++steps; steps != 2;) {
                std::this_thread::yield();
            }
        };
        const auto lead = static_cast<int>(random() % 4000) * 1ns - 2us;
        Paused sender(sending);
        Paused chooser(choosing);
        post_slow(low, [&] {
            log.note("low");
            shunt::send(low_has_run, round);
        });
        chooser.resume([&] {
            meet();
            compute(lead);
        });
        sender.resume([&] {
            post(high, log.noting("high"));
            meet();
            compute(-lead);
            CHECK(low_has_run.receive<int>() == round);
        });
        for (const shunt::Agent& agent : {sending, choosing, high, low}) {
            call(agent);
        }
        REQUIRE(log.take() == std::string("high low"));
    }
}

TEST_CASE("tokens that wander between agents and lanes all arrive, and no cap is exceeded") {
    struct Token {
        int hops_left;
    };
    struct Capped : Token {};
    struct Narrow : Token {};
    constexpr int tokens = 40;
    for (unsigned seed = 0; seed < 12; ++seed) {
        CAPTURE(seed);
        std::minstd_rand random(seed + 1);
        const auto priority = [&] { return static_cast<std::int32_t>(random() % 3) - 1; };
        auto options = DispatcherOptions(1 + seed % 4)
                           .lanes({shunt::lane<Capped>("two").priority(priority()).max_workers(2),
                                   shunt::lane<Narrow>("one").priority(priority()).max_workers(1)});
        Crowd two;
        Crowd one;
        Count arrived;
        std::atomic<unsigned> dice{seed};
        std::vector<shunt::Agent> agents(9);
        const shunt::Environment env;
        const shunt::Dispatcher pool =
            shunt::pool(env, seed % 3 == 0 ? options.elastic(6).retire_after(100us) : options);
        const shunt::Coop coop(env, pool);
        const auto pass = [&](const Token& token) {
            const unsigned roll = (++dice * 2654435761U) >> 12U;
            const shunt::Agent& to = agents[roll % agents.size()];
            const Token next{token.hops_left - 1};
            if (token.hops_left == 0) {
                arrived.add();
            } else if (roll % 4 < 2) {
                roll % 4 == 0 ? shunt::send(to, Capped{next}) : shunt::send(to, Narrow{next});
            } else {
                shunt::send(to, next);
            }
            if (roll % 97 == 0) {
                std::this_thread::sleep_for(100us);
            }
        };
        for (std::size_t index = 0; index < agents.size(); ++index) {
            agents[index] = coop.agent();
            (index % 3 == 0 ? agents[index].thread_safe() : shunt::Subscriber(agents[index]))
                .on(pass)
                .on([&](const Capped& token) { two.visit([&] { pass(token); }); })
                .on([&](const Narrow& token) { one.visit([&] { pass(token); }); });
        }
        coop.start();
        for (int token = 0; token < tokens; ++token) {
            pass(Token{200});
        }
        arrived.wait(tokens);
        env.shutdown();
        CHECK(two.peak() <= 2);
        CHECK(one.peak() == 1);
        std::uint64_t handled = 0;
        for (const shunt::StatsRow& row : env.stats()) {
            handled += row.is(StatsKind::lane) ? row.handled : 0;
        }
        CHECK(handled == tokens * 200);
    }
}

TEST_CASE("agents that keep a capped lane full let others into it") {
    std::function<void()> flood;
    Count served;
    const shunt::Environment env;
    const shunt::Dispatcher pool = shunt::pool(env, with_lane(3, 1, 1));
    const shunt::Agent flooder = spawn(env, pool);
    flood = [flooder, &flood] { post_slow(flooder, flood); };
    flood();
    const shunt::Agent other = spawn(env, pool);
    for (int count = 0; count < 20; ++count) {
        post(spawn(env, pool), [&] { post_slow(other, [&] { served.add(); }); });
    }
    served.wait(20);
    env.shutdown(shunt::Backlog::discard);
}
