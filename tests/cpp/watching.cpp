// Watching coops, and restarts that never give up.

#include "agent/placements.hpp"

#include <set>

using shunt::Agent;
using shunt::Coop;
using shunt::CoopEnded;
using shunt::EndReason;

namespace {

Agent start_device(const Coop& coop) {
    Agent device = coop.agent().on(explode);
    coop.start();
    return device;
}

/// A watcher and a coop that fails on a Boom, both started.
struct Watching : Bench {
    Agent watcher = coop.agent();
    Coop devices{env, "devices"};
    Agent device = start_device(devices);

    void start_noting_ends() {
        watcher.on([this](const CoopEnded& end) {
            const bool says_why = end.failure().find("boom") != std::string_view::npos;
            log.note(std::string(end.name()) + ":" + std::to_string(static_cast<unsigned>(end.reason())) +
                     (says_why ? ":boom" : ""));
        });
        coop.start();
    }

    Status shut_down() const {
        env.stop();
        return env.try_wait();
    }
};

/// The times at which each of `count` supervised coops started, when each fails in its start.
std::vector<std::vector<std::chrono::nanoseconds>> starts_of(std::size_t count, const shunt::RestartOptions& options) {
    std::vector<std::vector<std::chrono::nanoseconds>> starts(count);
    const Bench bench;
    for (auto& own : starts) {
        const auto fail = [&] {
            own.push_back(bench.env.now());
            throw std::runtime_error("unreachable");
        };
        const auto factory = [fail](Coop& draft) { draft.agent(shunt::AgentOptions().on_start(fail)); };
        shunt::supervise(bench.env, factory, options);
    }
    bench.env.advance(100s);
    bench.env.shutdown();
    return starts;
}

} // namespace

TEST_CASE_FIXTURE(Watching, "a watcher is sent the end once, with the coop, its tag and the reason") {
    watcher.watch(devices, 7).on([this](const CoopEnded& end) {
        CHECK((end.is(devices) && !end.is(coop) && end.failure().empty()));
        CHECK(end.reason() == EndReason::user);
        log.note(static_cast<int>(end.tag()));
    });
    coop.start();
    CHECK(run().empty());
    devices.deregister(shunt::Backlog::drain, EndReason::user);
    CHECK(run() == "7");
    CHECK(shut_down() == Status::ok);
    CHECK(log.take().empty());
}

TEST_CASE_FIXTURE(Watching, "a failure that a watcher hears does not fail the shutdown") {
    start_noting_ends();
    SUBCASE("watched before") {
        watcher.watch(devices);
        shunt::send<Boom>(device);
        run();
    }
    SUBCASE("watched after its end") {
        shunt::send<Boom>(device);
        CHECK(run().empty());
        watcher.watch(devices);
        CHECK(run() == "devices:3:boom");
    }
    CHECK(shut_down() == Status::ok);
}

TEST_CASE_FIXTURE(Watching, "a coop that fails during a stop ends before its watcher finishes") {
    const Coop late(env);
    const Agent with_finish = late.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
    with_finish.watch(devices).on([this](const CoopEnded& end) { log.note(static_cast<int>(end.reason())); });
    late.start();
    shunt::send<Boom>(device);
    CHECK(shut_down() == Status::ok);
    CHECK(log.take() == "3 finish");
}

TEST_CASE_FIXTURE(Watching, "a stop tells a watcher that is above the coop or has no finish hook") {
    start_noting_ends();
    const Coop child = coop.child("child");
    child.start();
    watcher.watch(devices).watch(child);
    CHECK(shut_down() == Status::ok);
    CHECK(log.take() == "child:2 devices:1");
}

TEST_CASE_FIXTURE(Watching, "a failure that no handler hears still fails the shutdown") {
    watcher.watch(devices);
    SUBCASE("there is no handler") {
        coop.start();
        shunt::send<Boom>(device);
        CHECK(run() == "no_handler");
    }
    SUBCASE("the watch was ended") {
        start_noting_ends();
        watcher.unwatch(devices);
        shunt::send<Boom>(device);
        CHECK(run().empty());
    }
    SUBCASE("the watch was ended with its message waiting") {
        start_noting_ends();
        watcher.unwatch(devices);
        shunt::send<Boom>(device);
        run();
        watcher.watch(devices).unwatch(devices);
        CHECK(run() == "cancelled");
    }
    SUBCASE("the watcher has ended") {
        start_noting_ends();
        coop.deregister();
        run();
        shunt::send<Boom>(device);
        CHECK(run().empty());
        CHECK(status_of([&] { watcher.watch(devices); }) == Status::closed);
    }
    CHECK(shut_down() == Status::failed);
}

TEST_CASE_FIXTURE(Watching, "hearing one failure leaves another, and one that was to stop the environment") {
    start_noting_ends();
    const Coop other(env, shunt::CoopOptions("other").reaction(shunt::Reaction::stop));
    const Agent second = other.agent("second").on(explode);
    other.start();
    watcher.watch(devices).watch(other);
    shunt::send<Boom>(device);
    CHECK(run() == "devices:3:boom");
    shunt::send<Boom>(second);
    CHECK(run() == "other:3:boom");
    CHECK(env.try_wait() == Status::failed);
    CHECK(shunt::last_error().find("second") != std::string::npos);
}

TEST_CASE_FIXTURE(Watching, "the end passes a full limit, is not evicted, and can be sent on") {
    const shunt::Mchain copies(env);
    watcher.limit(shunt::Limit(1).drop_oldest()).on(noting_numbers());
    watcher.on([copies](const CoopEnded& end) { shunt::send(copies, end); });
    devices.deregister();
    run();
    shunt::send<Number>(watcher, 1);
    watcher.watch(devices);
    shunt::send<Number>(watcher, 2);
    coop.start();
    CHECK(run() == "evicted:1 2");
    const auto copy = copies.receive<CoopEnded>(0s);
    CHECK((copy && copy->name() == "devices"));
    CHECK(shunt::type_of<CoopEnded>().get() == shunt_coop_end_type());
}

TEST_CASE_FIXTURE(Watching, "a watch that could never be heard, or a second one, is refused") {
    start_noting_ends();
    const Coop child = coop.child();
    CHECK(status_of([&] { watcher.watch(coop); }) == Status::would_deadlock);
    CHECK(status_of([&] { child.agent().watch(coop); }) == Status::would_deadlock);
    watcher.watch(devices);
    CHECK(status_of([&] { watcher.watch(devices); }) == Status::exists);
    watcher.unwatch(devices);
    watcher.unwatch(devices);
    watcher.watch(devices);
    devices.deregister();
    CHECK(run() == "devices:0");
}

TEST_CASE_FIXTURE(Watching, "a supervisor's watcher hears only that it has given up") {
    start_noting_ends();
    const auto factory = [](Coop& draft) { draft.agent(shunt::AgentOptions().on_start([] { explode({}); })); };
    watcher.watch(shunt::supervise(env, factory, shunt::RestartOptions().backoff(1s), "supervisor"));
    CHECK(run(6s).empty());
    CHECK(run(1s) == "supervisor:3:boom");
    CHECK(shut_down() == Status::ok);
}

TEST_CASE_FIXTURE(Watching, "a watcher that watches in each life hears an end that waited at its restart once") {
    env.on_dead_letter(nullptr);
    devices.deregister();
    run();
    int lives = 0;
    shunt::supervise(env, [&](Coop& draft) {
        const Agent life = draft.agent().on(explode).on([this](const CoopEnded&) { log.note("end"); });
        if (++lives == 1) {
            shunt::send<Boom>(life);
        }
        life.watch(devices);
    });
    CHECK(run(1s) == "end");
    CHECK(lives == 2);
}

TEST_CASE("every end is heard once, however the watch, the failure and the shutdown race") {
    constexpr int count = 60;
    for_each_placement([](Placement placement) {
        std::multiset<std::uint64_t> heard;
        const Stage stage(placement);
        const Coop top(stage.env, stage.dispatcher);
        const Agent watcher = top.agent(shunt::AgentOptions().on_finish([] {}));
        watcher.on([&](const CoopEnded& end) { heard.insert(end.reason() == EndReason::failure ? end.tag() : 0); });
        top.start();
        std::multiset<std::uint64_t> expected;
        for (std::uint64_t tag = 1; tag <= count; ++tag) {
            const Coop coop(stage.env, stage.dispatcher);
            shunt::send<Boom>(start_device(coop));
            watcher.watch(coop, tag);
            expected.insert(tag);
        }
        stage.shutdown();
        CHECK((heard == expected));
    });
}

TEST_CASE("unlimited restarts go on at the longest pause") {
    const auto starts = starts_of(1, shunt::RestartOptions().unlimited().backoff(250ms).max_backoff(1s))[0];
    REQUIRE(starts.size() == 102);
    CHECK(starts[101] - starts[100] == 1s);
}

TEST_CASE_FIXTURE(Bench, "a device that is removed while unreachable, with a backlog, ends no sibling") {
    const Agent sibling = coop.agent().on(noting_numbers());
    coop.start();
    shunt::Mbox device;
    const auto factory = [&](Coop& draft) {
        device = draft.agent(shunt::AgentOptions().on_start([] { explode({}); }));
    };
    const Coop supervisor =
        shunt::supervise(env, factory, shunt::RestartOptions().unlimited(), shunt::CoopOptions().parent(coop));
    shunt::send<Number>(device, 1);
    CHECK(run(1h).empty());
    supervisor.deregister();
    CHECK(run(1s) == "discarded:1");
    shunt::send<Number>(sibling, 2);
    CHECK(run() == "2");
    env.shutdown();
}

TEST_CASE("jitter spreads the pauses within its share, and the same way in each virtual run") {
    const auto options = shunt::RestartOptions().unlimited().backoff(1s).max_backoff(1s).jitter(0.25);
    const auto starts = starts_of(5, options);
    std::set<std::chrono::nanoseconds> pauses;
    for (const auto& own : starts) {
        for (std::size_t index = 1; index < own.size(); ++index) {
            pauses.insert(own[index] - own[index - 1]);
        }
    }
    CHECK(pauses.size() > 500);
    CHECK((*pauses.begin() >= 750ms && *pauses.begin() < 760ms));
    CHECK((*pauses.rbegin() <= 1s && *pauses.rbegin() > 990ms));
    CHECK((starts == starts_of(5, options)));
    CHECK(status_of([] { starts_of(1, shunt::RestartOptions().jitter(1.5)); }) == Status::invalid);
}
