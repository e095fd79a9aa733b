// Where a draining stop meets a restart, or the end of the agents that an mchain feeds.

#include "support.hpp"

#include <future>

TEST_CASE("a drain restarts a failed stage for what the stage before it sends later") {
    enum Inlet { direct, chain, waiting_chain };
    for (const Inlet inlet : {direct, chain, waiting_chain}) {
        for (const bool fails_in_drain : {false, true}) {
            CAPTURE(inlet);
            CAPTURE(fails_in_drain);
            std::atomic<int> handled{0};
            std::promise<void> first_life_ended, stop_begun;
            const std::shared_future<void> stopping = stop_begun.get_future();
            const shunt::Environment env;
            env.on_failure([](const shunt::Event& /*event*/) {});
            const shunt::Mchain jobs(env,
                                     inlet == waiting_chain ? shunt::Limit(1).wait(watchdog) : shunt::MchainOptions());
            shunt::Mbox target, direct_mbox;
            const auto factory = [&](shunt::Coop& draft) {
                const shunt::Agent sink = draft.agent();
                (inlet == direct ? shunt::Subscriber(sink) : sink.from(jobs)).on([&](const Number& /*job*/) {
                    ++handled;
                });
                sink.on([&](const Boom& boom) {
                    if (fails_in_drain) {
                        stopping.wait();
                    }
                    explode(boom);
                });
                if (target.get() == nullptr) {
                    direct_mbox = sink;
                    target = inlet == direct ? sink.mbox() : jobs.mbox();
                    draft.on_ended([&](shunt::EndReason /*reason*/) { first_life_ended.set_value(); });
                }
            };
            shunt::supervise(env, factory, shunt::RestartOptions().backoff(1h).max_backoff(1h));

            const shunt::Coop coop(env, shunt::one_thread(env));
            const shunt::Agent source = coop.agent();
            const std::shared_future<void> ended = first_life_ended.get_future();
            source.on([&](const Go& /*go*/) {
                stopping.wait();
                ended.wait();
                // Nothing shows when the supervisor has found no backlog. If that is later, the test only checks less.
                std::this_thread::sleep_for(10ms);
                for (int job = 0; job < 10; ++job) {
                    shunt::send<Number>(target, job);
                }
            });
            coop.start();
            shunt::send<Go>(source);
            shunt::send<Boom>(direct_mbox);
            if (!fails_in_drain) {
                ended.wait();
            }
            env.stop();
            stop_begun.set_value();
            CHECK(env.try_wait(watchdog) == Status::ok);
            CHECK(handled == 10);
        }
    }
}

TEST_CASE("what a failed life redirects to a sibling that has finished is kept for the next life") {
    int handled = 0, lives = 0;
    shunt::Mbox inbox;
    const shunt::Environment env(shunt::Clock::virtual_time);
    env.on_failure([](const shunt::Event& /*event*/) {});
    shunt::supervise(env, [&](shunt::Coop& draft) {
        const bool is_first = ++lives == 1;
        const auto overflow = [&, is_first] {
            for (int job = 0; is_first && job < 3; ++job) {
                shunt::send<Number>(inbox, job);
            }
        };
        const shunt::Agent spare = draft.agent("spare"), worker = draft.agent("worker");
        draft.agent(shunt::AgentOptions("sender").on_finish(overflow));
        for (const shunt::Agent& agent : {spare, worker}) {
            agent.on([&](const Number& /*job*/) { ++handled; }).on(explode);
        }
        worker.limit<Number>(shunt::Limit(1).redirect(spare));
        inbox = worker;
    });
    shunt::send<Boom>(inbox);
    env.advance(1s);
    CHECK(lives == 2);
    CHECK(handled == 3);
}

TEST_CASE("an mchain still shuts the outside out once a stop has ended the agents that it fed") {
    Status late = Status::ok;
    const shunt::Environment env;
    const shunt::Mchain jobs(env);
    const shunt::Coop coop(env);
    coop.agent().from(jobs).on([](const Number& /*job*/) {});
    coop.on_ended(
        [&](shunt::EndReason /*reason*/) { std::thread([&] { late = shunt::try_send<Number>(jobs, 1); }).join(); });
    coop.start();
    env.shutdown();
    CHECK(late == Status::closed);
}

TEST_CASE("agents that drain make room in their mchain for a sender that drains with them") {
    std::atomic<int> handled{0};
    std::promise<void> is_full;
    const shunt::Environment env;
    const shunt::Mchain jobs(env, shunt::Limit(1).wait(watchdog));
    const shunt::Coop coop(env, shunt::active_object(env));
    const shunt::Agent source = coop.agent(), sink = coop.agent();
    sink.from(jobs).on([&](const Number& /*job*/) {
        sink.sleep(watchdog);
        ++handled;
    });
    source.on([&](const Go& /*go*/) {
        for (int job = 0; job < 5; ++job) {
            shunt::send<Number>(jobs, job);
            if (job == 1) {
                is_full.set_value();
            }
        }
    });
    coop.start();
    shunt::send<Go>(source);
    is_full.get_future().wait();
    coop.deregister();
    coop.wait(watchdog);
    CHECK(handled == 5);
}
