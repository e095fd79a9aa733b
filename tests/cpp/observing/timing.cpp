// Which messages are timed, and until when.

#include "support.hpp"

namespace {

/// `part` is "count" or "sum".
double run_seconds(const shunt::EnvironmentRef& env, const std::string& part, const std::string& agent) {
    const std::string labels = R"({kind="agent",name=")" + agent + R"(",dispatcher="default"} )";
    return number_after(env.stats().prometheus(), "shunt_run_seconds_" + part + labels);
}

} // namespace

TEST_CASE("a quiet agent's count is exact, though its sender also sends bursts") {
    Latch is_inside;
    Latch has_read;
    const shunt::Environment env;
    env.set_timing(true);
    const shunt::Coop coop(env);
    const shunt::Mchain done(env);
    const auto quick = coop.agent("quick").on([](const Go&) {}).on([&](const Other&) { shunt::send<Go>(done); });
    const auto quiet = coop.agent("quiet").on([](const Go&) {});
    quiet.on([&](const Other&) {
        is_inside.open();
        has_read.wait();
    });
    coop.start();
    for (int round = 0; round != 10; ++round) {
        for (int i = 0; i != 1000; ++i) {
            shunt::send<Go>(quick);
        }
        shunt::send<Go>(quiet);
        std::this_thread::sleep_for(5ms);
    }
    shunt::send<Other>(quick, 0);
    REQUIRE(done.receive(watchdog));
    shunt::send<Other>(quiet, 0); // Its earlier handlers have ended by then, and this one is not counted yet.
    is_inside.wait();
    CHECK(run_seconds(env, "count", "quiet") == 10);
    CHECK(run_seconds(env, "count", "quick") == doctest::Approx(10'000).epsilon(0.5));
    has_read.open();
}

TEST_CASE_FIXTURE(Bench, "in virtual time every message is timed") {
    env.set_timing(true);
    const auto agent = coop.agent("quick").on([](const Go&) {});
    coop.start();
    for (int sent = 1; sent <= 1020; ++sent) {
        shunt::send<Go>(agent);
        if (sent >= 1000) {
            run(1s);
            CHECK(run_seconds(env, "count", "quick") == sent);
        }
    }
}

TEST_CASE_FIXTURE(Bench, "a handler that keeps its turn is timed to its end") {
    env.set_timing(true);
    const shunt::Mchain jobs(env, "jobs");
    const auto self = coop.agent("disk");
    const auto write = [&](const Go&) {
        self.keep_turn([] {});
        self.keep_turn([&] { self.after(1s).then([&] { self.after(1s).then([] {}); }); });
    };
    self.on(write).from(jobs).on(write);
    coop.start();
    shunt::send<Go>(self);
    shunt::send<Go>(self);
    run(3s);
    CHECK(run_seconds(env, "count", "disk") == 1);
    shunt::send<Go>(jobs);
    run(1min);
    CHECK(run_seconds(env, "count", "disk") == 3);
    CHECK(run_seconds(env, "sum", "disk") == 6);
    CHECK(env.stats().at(shunt::StatsKind::mchain, "jobs").run_max_ns == 2'000'000'000);
}

TEST_CASE_FIXTURE(Bench, "a run until a handler has ended outlasts its waits") {
    const auto self = coop.agent();
    self.on([&](const Number& number) {
        self.keep_turn([] {});
        self.sleep(1s);
        self.keep_turn([&, number] {
            self.after(1s).then([&, number] {
                self.sleep(1s);
                self.after(1s).then([&, number] { log.note(number.value); });
            });
        });
    });
    coop.start();
    // It is called before the handler, and in each of its four parts.
    for (const auto head_start : {0ms, 500ms, 1500ms, 2500ms, 3500ms}) {
        CAPTURE(head_start.count());
        shunt::send<Number>(self, 1);
        shunt::send<Number>(self, 2);
        if (head_start != 0ms) {
            env.advance(head_start);
        }
        CHECK(env.run_until_handled<Number>(self));
        CHECK(log.take() == "1");
        CHECK(env.run_until_handled<Number>(self));
        CHECK(log.take() == "2");
    }
}
