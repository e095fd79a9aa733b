// A draining stop does the work that was accepted, with whatever follows from it.

#include "placements.hpp"

#include <algorithm>
#include <random>

namespace {

auto passing_to(shunt::Mbox next) {
    return [next = std::move(next)](const Number& number) { shunt::send(next, number); };
}

/// The ways from one stage of a pipeline to the next.
enum class Way { direct, topic, round_robin, binding, transform, mchain, redirect };
constexpr int way_count = 7;

/// Has `subscriber` hear of what is sent to the result.
shunt::Mbox connect(Way way, const shunt::Coop& coop, const shunt::Agent& agent, const shunt::Subscriber& subscriber,
                    const std::function<void(const Number&)>& handler) {
    const shunt::EnvironmentRef env = coop.env();
    shunt::Mbox entry = agent;
    shunt::Mbox source = agent;
    if (way == Way::topic || way == Way::round_robin) {
        source = entry =
            shunt::Mbox(env, way == Way::topic ? shunt::MboxKind::broadcast : shunt::MboxKind::round_robin);
    } else if (way == Way::mchain) {
        source = entry = shunt::Mchain(env);
    } else if (way == Way::binding || way == Way::transform) {
        entry = shunt::Mbox(env);
        coop.own<shunt::Binding>(way == Way::binding
                                     ? shunt::bind<Number>(entry, agent)
                                     : shunt::bind_transformed(entry, agent, [](const Number& n) { return n; }));
    } else if (way == Way::redirect) {
        entry = coop.agent().limit<Number>(shunt::Limit(1).redirect(agent)).on(passing_to(agent));
    }
    subscriber.from(source).on([handler](const Number& number) { handler(number); });
    return entry;
}

/// An agent that is in a handler until its coop stops.
void hold_until_stop(const shunt::Agent& agent) {
    agent.on([agent](const Go&) { await([&] { return agent.is_stopping(); }); });
    shunt::send<Go>(agent);
}

auto noting_status(Log& log) {
    return [&log](Status status) { log.note(shunt::to_string(status)); };
}

} // namespace

TEST_CASE_FIXTURE(Bench, "a pipeline of two thousand coops drains whole and in order") {
    shunt::Mbox next = coop.agent().on(noting_numbers());
    coop.start();
    for (int stage = 0; stage != 2000; ++stage) {
        const shunt::Coop link(env);
        const shunt::Agent agent = link.agent();
        next =
            connect(static_cast<Way>(stage % (way_count - 1)), link, agent, shunt::Subscriber(agent), passing_to(next));
        link.start();
    }
    send_range(next, 0, 3);
    env.shutdown();
    CHECK(log.take() == "0 1 2");
}

TEST_CASE("seeded graphs of agents drain exactly what they accepted, on every dispatcher") {
    for (unsigned seed = 0; seed != 64; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        std::atomic<long> arrived{0};
        const Stage stage(placements[seed % std::size(placements)]);
        const bool stops_environment = random() % 2 == 0;
        const shunt::Coop top(stage.env);
        top.start();
        // Each entry, with how many messages reach the end for one that is sent to it.
        std::vector<std::pair<shunt::Mbox, long>> entries;
        std::vector<shunt::Coop> coops{top};
        for (int index = 0; index != 8; ++index) {
            const shunt::Coop coop = coops[random() % coops.size()].child(stage.dispatcher);
            for (auto count = 1 + random() % 2; count != 0; --count) {
                std::vector<shunt::Mbox> targets;
                long reach = entries.empty() ? 1 : 0;
                for (auto edges = entries.empty() ? 0 : 1 + random() % 2; edges != 0; --edges) {
                    const auto& [target, target_reach] = entries[random() % entries.size()];
                    targets.push_back(target);
                    reach += target_reach;
                }
                const auto handler = [&arrived, targets](const Number& number) {
                    arrived += targets.empty() ? 1 : 0;
                    for (const shunt::Mbox& target : targets) {
                        shunt::send(target, number);
                    }
                };
                auto way = static_cast<Way>(random() % way_count);
                // One coop's end leaves what an mchain holds to other readers.
                way = way == Way::mchain && !stops_environment ? Way::direct : way;
                const shunt::Agent agent = coop.agent(random() % 2 == 0 ? stage.dispatcher : shunt::Dispatcher());
                const auto subscriber = random() % 2 == 0 ? agent.thread_safe() : shunt::Subscriber(agent);
                entries.emplace_back(connect(way, coop, agent, subscriber, handler), reach);
            }
            coop.start();
            coops.push_back(coop);
        }
        long expected = 0;
        for (int count = 0; count != 100; ++count) {
            const auto& [entry, reach] = entries[random() % entries.size()];
            shunt::send<Number>(entry, count);
            expected += reach;
        }
        if (!stops_environment) {
            top.deregister();
            top.wait(watchdog);
        }
        stage.shutdown();
        CHECK(arrived == expected);
        CHECK(stage.dead_letters == 0);
    }
}

TEST_CASE("a sender that races a stop, or waits for room then, has each message either refused or handled") {
    for_each_placement([](Placement placement) {
        for (const unsigned variant : {0U, 1U, 2U, 3U}) {
            CAPTURE(variant);
            std::atomic<int> handled{0};
            const Stage stage(placement);
            const shunt::Coop coop(stage.env, stage.dispatcher);
            const shunt::Agent last = coop.agent().on([&](const Number&) { ++handled; });
            const shunt::Agent first = coop.agent();
            const shunt::Limit limit = shunt::Limit((variant & 1U) != 0 ? 1 : 1'000'000).wait(shunt::never);
            const shunt::Mbox entry = (variant & 2U) != 0 ? shunt::Mchain(stage.env, limit) : first.limit(limit).mbox();
            first.from(entry).thread_safe().on(passing_to(last));
            coop.start();
            int accepted = 0;
            Latch is_sending;
            std::thread sender([&] {
                while (shunt::try_send<Number>(entry, 0) == Status::ok) {
                    if (++accepted == 20) {
                        is_sending.open();
                    }
                }
            });
            is_sending.wait();
            stage.shutdown();
            sender.join();
            CHECK(handled == accepted);
        }
    });
}

TEST_CASE("a stop waits for a send to an mchain that has begun before it") {
    Log log;
    Latch has_begun, may_go_on;
    const Stage stage;
    const shunt::Mchain jobs(stage.env);
    const shunt::Coop coop(stage.env);
    coop.agent().from(jobs).on([&](const Number& number) { log.note(number.value); });
    coop.start();
    stage.env.on_trace([&](const shunt::Event& event) {
        if (event.kind() == shunt::EventKind::offered) {
            has_begun.open();
            may_go_on.wait();
        }
    });
    std::thread sender([&] { CHECK(shunt::try_send<Number>(jobs, 1) == Status::ok); });
    has_begun.wait();
    stage.env.stop();
    CHECK(coop.try_wait(20ms) == Status::timeout);
    may_go_on.open();
    sender.join();
    stage.shutdown();
    CHECK(log.take() == "1");
}

TEST_CASE_FIXTURE(Bench, "threads, timers and running agents are shut out of a coop that drains") {
    const shunt::Agent inside = coop.agent().on(noting_numbers());
    coop.start();
    const shunt::Coop other(env);
    const shunt::Agent outside = other.agent();
    outside.on([&](const Go&) { CHECK(shunt::try_send<Number>(inside, 2) == Status::closed); });
    other.start();
    shunt::send<Go>(outside);
    shunt::send<Number>(inside, 1);
    coop.deregister();
    CHECK(shunt::try_send<Number>(inside, 3) == Status::closed);
    CHECK(shunt_send(inside.mbox().get(), shunt::type_of<Go>().get(), nullptr, 0) == SHUNT_CLOSED);
    coop.wait();
    CHECK(env.stats().total().handled == 2);
}

TEST_CASE("loops end: to oneself, between two, round a topic, through an mchain and by asking") {
    for_each_placement([](Placement placement) {
        Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const shunt::Agent self = coop.agent(), ping = coop.agent(), pong = coop.agent(), asker = coop.agent();
        const shunt::Mbox topic(stage.env);
        const shunt::Mchain chain(stage.env);
        self.on(passing_to(self));
        ping.on(passing_to(pong)).on([](const Go&, const shunt::Message& request) { shunt::reply<Go>(request); });
        pong.thread_safe().on(passing_to(ping));
        coop.agent().from(topic).on(passing_to(topic));
        coop.agent().from(chain).on(passing_to(chain));
        auto& ask = coop.own<std::function<void()>>();
        ask = [&ask, asker, ping] {
            asker.ask(
                ping, shunt::never, Go{}, [&ask](const Go&) { ask(); }, [&ask](Status) { ask(); });
        };
        asker.on([&ask](const Number&) { ask(); });
        coop.start();
        for (const shunt::Mbox& start : {self.mbox(), ping.mbox(), topic, chain.mbox(), asker.mbox()}) {
            shunt::send<Number>(start, 0);
        }
        stage.shutdown();
        CHECK(stage.failures.get() == 0);
    });
}

TEST_CASE_FIXTURE(Bench, "a question by plain messages gets its answer, and what follows from that is done") {
    const shunt::Agent client = coop.agent(), server = coop.agent(), sink = coop.agent().on(noting_numbers());
    client.on([=](const Number& number) { shunt::send(number.value == 1 ? server : sink, number); });
    server.on([=](const Number& number) { shunt::send<Number>(client, number.value + 1); });
    shunt::send<Number>(coop.agent().on(passing_to(client)), 1);
    coop.start();
    env.shutdown();
    CHECK(log.take() == "2");
}

TEST_CASE("asks that are under way get their answers, also through a middleman and from outside the stop") {
    for_each_placement([](Placement placement) {
        for (const bool stops_environment : {false, true}) {
            std::vector<int> answers;
            const Stage stage(placement);
            const shunt::Coop clients(stage.env, stage.dispatcher), servers(stage.env, stage.dispatcher);
            const shunt::Agent server = servers.agent(), client = clients.agent();
            server.on([](const Number& number, const shunt::Message& request) { shunt::reply(request, number); });
            const shunt::Agent middleman = servers.agent().on(
                [server](const Number&, const shunt::Message& request) { shunt::forward(server, request); });
            client.on([&, client, middleman](const Number& number) {
                client.ask(
                    middleman, shunt::never, number, [&](const Number& answer) { answers.push_back(answer.value); },
                    [&](Status) { answers.push_back(-1); });
            });
            servers.start();
            clients.start();
            send_range(client, 0, 100);
            if (!stops_environment) {
                clients.deregister();
                clients.wait(watchdog);
            }
            stage.shutdown();
            CHECK(answers == range(0, 100));
        }
    });
}

TEST_CASE("an ask that nobody works on is interrupted, and a blocked asker does not outlast the environment") {
    for (const auto clock : {shunt::Clock::real, shunt::Clock::virtual_time}) {
        Log log;
        const shunt::Environment env(clock);
        const shunt::Mchain unread(env);
        const shunt::Coop coop(env);
        const shunt::Agent agent = coop.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
        agent.on([&](const Go&) {
            agent.ask(
                unread, shunt::never, Go{}, [](const Go&) {}, noting_status(log));
        });
        coop.start();
        shunt::send<Go>(agent);
        std::thread asker([&] {
            shunt::Message answer;
            CHECK(shunt::try_ask(unread, shunt::never, Go{}, answer) == Status::closed);
        });
        env.shutdown(shunt::Backlog::drain, watchdog);
        asker.join();
        CHECK(log.take() == shunt::to_string(Status::interrupted) + std::string(" finish"));
    }
}

TEST_CASE("a blocking ask between two stopping agents gets its answer") {
    std::vector<int> answers;
    const Stage stage(Placement::active_object);
    const shunt::Coop coop(stage.env, stage.dispatcher);
    const shunt::Agent server = coop.agent(), client = coop.agent();
    server.on([](const Number& number, const shunt::Message& request) { shunt::reply(request, number); });
    client.on([&](const Number& number) { answers.push_back(shunt::ask<Number>(server, shunt::never, number).value); });
    hold_until_stop(client);
    coop.start();
    send_range(client, 0, 50);
    stage.shutdown();
    CHECK(answers == range(0, 50));
}

TEST_CASE("a wait for room goes on through a stop, in a mailbox and in an mchain") {
    for (unsigned variant = 0; variant != 8; ++variant) {
        CAPTURE(variant);
        const bool is_fed = (variant & 1U) != 0, stops_environment = (variant & 2U) != 0,
                   waits_early = (variant & 4U) != 0;
        std::vector<int> handled;
        const Stage stage(Placement::active_object);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const shunt::Agent producer = coop.agent(), consumer = coop.agent();
        const shunt::Limit limit = shunt::Limit(2).wait(shunt::never);
        const shunt::Mbox queue = is_fed ? shunt::Mchain(stage.env, limit) : consumer.limit<Number>(limit).mbox();
        hold_until_stop(consumer);
        consumer.from(queue).on([&](const Number& number) { handled.push_back(number.value); });
        producer.on(passing_to(queue));
        if (!waits_early) {
            hold_until_stop(producer);
        }
        send_range(queue, 0, 2);
        send_range(producer, 2, 50);
        coop.start();
        await([&] { return stage.env.stats().total().handled >= 2; });
        if (!stops_environment) {
            coop.deregister();
            coop.wait(watchdog);
        }
        stage.shutdown();
        CHECK(handled == range(0, 50));
    }
}

TEST_CASE("a stop interrupts a sleep and a receive at once, and a wait for room that nobody makes") {
    Log log;
    const Stage stage;
    const shunt::Mchain empty(stage.env), full(stage.env, shunt::Limit(1).wait(shunt::never));
    const shunt::Agent agent = spawn(stage.env, stage.dispatcher);
    shunt::send<Go>(full);
    post(agent, [&] {
        shunt::Message message;
        CHECK(!agent.sleep(shunt::never));
        CHECK(empty.try_receive(message) == Status::interrupted);
        CHECK(shunt::try_send<Go>(full) == Status::interrupted);
        log.note("done");
    });
    stage.shutdown();
    CHECK(log.take() == "done");
}

TEST_CASE_FIXTURE(Bench, "limits keep their reactions in a drain") {
    const shunt::Agent spare = coop.agent().on([this](const Number& n) { log.note(-n.value); });
    const shunt::Agent target = coop.agent().on(noting_numbers());
    std::string expected;
    SUBCASE("drop oldest") {
        target.limit<Number>(shunt::Limit(2).drop_oldest());
        expected = "evicted:1 2 3";
    }
    SUBCASE("key") {
        target.limit<Number>(shunt::Limit(2).latest_by([](const Number& n) { return n.value % 2; }));
        expected = "replaced:1 3 2";
    }
    SUBCASE("redirect") {
        target.limit<Number>(shunt::Limit(2).redirect(spare));
        expected = "1 2 -3";
    }
    const shunt::Agent source = coop.agent().on([=](const Go&) { send_range(target, 1, 4); });
    coop.start();
    run();
    shunt::send<Go>(source);
    env.shutdown();
    std::string got = log.take();
    std::sort(got.begin(), got.end());
    std::sort(expected.begin(), expected.end());
    CHECK(got == expected);
}

TEST_CASE("finish hooks run after all the work, children first, and what they flush is handled") {
    for_each_placement([](Placement placement) {
        Log log;
        const Stage stage(placement);
        const shunt::Coop top(stage.env, stage.dispatcher), aside(stage.env, stage.dispatcher);
        // It has no finish hook, so it is open to all the others'.
        const shunt::Agent sink = aside.agent().on([&](const Number& number) { log.note(number.value); });
        aside.start();
        const auto add_batcher = [](const shunt::Coop& coop, const shunt::Mbox& next) {
            int& sum = coop.own<int>(0);
            shunt::Mbox batcher =
                coop.agent(shunt::AgentOptions().on_finish([&sum, next] { shunt::send<Number>(next, sum); }))
                    .on([&sum](const Number& number) { sum += number.value; });
            coop.start();
            return batcher;
        };
        const shunt::Mbox parent = add_batcher(top, sink);
        const shunt::Coop middle = top.child(stage.dispatcher);
        const shunt::Mbox child = add_batcher(middle, parent);
        send_range(add_batcher(middle.child(stage.dispatcher), child), 0, 100);
        send_range(child, 0, 10);
        stage.shutdown();
        CHECK(log.take() == "4995");
    });
}

TEST_CASE("a draining parent hears of its children's ends before it finishes") {
    for_each_placement([](Placement placement) {
        Log log;
        const Stage stage(placement);
        const shunt::Coop top(stage.env, stage.dispatcher);
        const shunt::Agent parent = top.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
        parent.on([&](const Go&) { log.note("ended"); });
        top.start();
        for (const bool is_ending_already : {false, true}) {
            const shunt::Coop child = top.child(stage.dispatcher);
            child.on_ended([parent](shunt::EndReason) { shunt::send<Go>(parent); });
            send_range(child.agent().on([](const Number&) {}), 0, 100);
            child.start();
            if (is_ending_already) {
                child.deregister();
            }
        }
        stage.shutdown();
        CHECK(log.take() == "ended ended finish");
    });
}

TEST_CASE("a handler that waits for a coop does not hold a stop up") {
    enum Awaited { child, sibling, parent_of_sibling, running };
    for (const Awaited awaited : {child, sibling, parent_of_sibling, running}) {
        CAPTURE(awaited);
        Latch waits;
        Status outcome = Status::panic;
        const Stage stage(Placement::active_object);
        const shunt::Agent waiter = spawn(stage.env, stage.dispatcher);
        const shunt::Coop other = awaited == child ? waiter.coop().child() : shunt::Coop(stage.env);
        other.agent();
        other.start();
        if (awaited == parent_of_sibling) {
            other.child().start();
        }
        post(waiter, [&] {
            waits.open();
            outcome = other.try_wait();
        });
        waits.wait();
        if (awaited == running) {
            waiter.coop().deregister();
            waiter.coop().wait(watchdog);
            CHECK(outcome == Status::interrupted);
        }
        stage.shutdown();
        CHECK((outcome == Status::ok || outcome == Status::interrupted));
    }
}

TEST_CASE("a draining handler can end a child and wait for it, and the child's work is done") {
    std::atomic<int> handled{0};
    const Stage stage(Placement::active_object);
    const shunt::Agent parent = spawn(stage.env, stage.dispatcher);
    const shunt::Coop child = parent.coop().child(stage.dispatcher);
    const shunt::Agent first = child.agent(), second = child.agent().on([&](const Number&) { ++handled; });
    hold_until_stop(first.on(passing_to(second)));
    send_range(first, 0, 1000);
    child.start();
    post(parent, [&] {
        await([&] { return parent.is_stopping(); });
        child.deregister();
        CHECK(child.try_wait(watchdog) == Status::ok);
    });
    stage.shutdown();
    CHECK(handled == 1000);
}

TEST_CASE_FIXTURE(Bench, "one coop's end leaves an mchain to other readers, and the environment's drains it") {
    const shunt::Mchain jobs(env);
    const shunt::Coop stays(env);
    coop.agent().from(jobs).on([this](const Number&) { log.note("leaver"); });
    stays.agent().from(jobs).on(noting_numbers());
    coop.start();
    run();
    send_range(jobs, 0, 3);
    coop.deregister();
    CHECK(run().empty());
    stays.start();
    env.stop();
    CHECK(shunt::try_send<Number>(jobs, 3) == Status::closed);
    env.wait();
    CHECK(log.take() == "closed:3 0 1 2");
}

TEST_CASE("a discard cuts a drain short, whatever that waits for") {
    for_each_placement([](Placement placement) {
        Log log;
        Latch is_in, discarded;
        const Stage stage(placement);
        const shunt::Mchain unread(stage.env);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const shunt::Agent agent = add_runner(coop, shunt::AgentOptions().on_finish(log.noting("finish")));
        agent.on([&](const Number& number) { log.note(number.value); });
        post(agent, [&] {
            agent.ask(
                unread, shunt::never, Go{}, [](const Go&) {}, [](Status) {});
            is_in.open();
            discarded.wait();
        });
        send_range(agent, 0, 10);
        coop.start();
        is_in.wait();
        stage.env.stop();
        stage.env.stop(shunt::Backlog::discard);
        discarded.open();
        stage.env.wait(watchdog);
        CHECK(log.take() == "finish");
        CHECK(stage.dead_letters == 10);
    });
}

TEST_CASE("after a discard in a drain, a child's finish still comes before its parent's") {
    Log log;
    Latch is_finishing, may_finish;
    const Stage stage(Placement::active_object);
    const shunt::Coop top(stage.env, stage.dispatcher), below = top.child(stage.dispatcher);
    const shunt::Agent parent = add_runner(top, shunt::AgentOptions().on_finish(log.noting("parent")));
    below.agent(shunt::AgentOptions().on_finish([&] {
        is_finishing.open();
        may_finish.wait();
        log.note("child");
    }));
    top.start();
    below.start();
    Plug plug(parent);
    stage.env.stop();
    stage.env.stop(shunt::Backlog::discard);
    is_finishing.wait();
    plug.pull();
    CHECK(top.try_wait(20ms) == Status::timeout);
    may_finish.open();
    stage.shutdown();
    CHECK(log.take() == "child parent");
}

TEST_CASE("a failure in a drain discards that agent's backlog alone") {
    for_each_placement([](Placement placement) {
        std::atomic<int> handled{0};
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const shunt::Agent last = coop.agent().on([&](const Number&) { ++handled; });
        const shunt::Agent first = coop.agent().on(passing_to(last)).on(&explode);
        hold_until_stop(first);
        send_range(first, 0, 20);
        shunt::send<Boom>(first);
        send_range(first, 0, 5);
        coop.start();
        CHECK(status_of([&] { stage.shutdown(); }) == Status::failed);
        CHECK(handled == 20);
        CHECK(stage.dead_letters == 5);
    });
}

TEST_CASE("destructors, end hooks and factories that block hold up only their own coops") {
    Count blocked;
    Latch released;
    Stage stage;
    const auto block = [&] {
        blocked.add();
        released.wait();
    };
    for (int round = 0; round != 3; ++round) {
        const shunt::Coop owner(stage.env), hooked(stage.env);
        owner.own<std::shared_ptr<void>>(nullptr, [block](void*) { block(); });
        hooked.on_ended([block](shunt::EndReason) { block(); });
        for (const shunt::Coop& coop : {owner, hooked}) {
            coop.start();
            coop.deregister();
        }
        shunt::supervise(stage.env, [block, lives = 0](shunt::Coop& draft) mutable {
            if (++lives == 1) {
                shunt::send<Boom>(draft.agent().on(&explode));
            } else {
                block();
            }
        });
    }
    blocked.wait(9);
    const shunt::Agent bystander = spawn(stage.env, stage.dispatcher);
    bystander.coop().deregister();
    bystander.coop().wait(watchdog);
    released.open();
    stage.shutdown();
}
