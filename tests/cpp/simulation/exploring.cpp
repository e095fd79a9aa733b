// Seeded exploration: what it finds, what it must never do, and that a seed replays.

#include "support.hpp"

#include <algorithm>
#include <random>
#include <set>
#include <stdexcept>
#include <vector>

using shunt::DispatcherOptions;
using shunt::ExploreOptions;

namespace {

/// The order in which a collector hears from three agents that were told at the same time.
std::string race() {
    World world;
    const shunt::Coop coop(world.env);
    const shunt::Agent collector = coop.agent().on([&](const char& name) { world.log += name; });
    for (const char name : {'a', 'b', 'c'}) {
        shunt::send<Go>(coop.agent().on([=](const Go&) { shunt::send(collector, name); }));
    }
    coop.start();
    world.env.shutdown();
    return world.log;
}

/// A planted bug: the boss tells the helper to begin before it has configured the worker.
bool triangle() {
    bool is_configured = false;
    bool was_ready = false;
    const shunt::Environment env(shunt::Clock::virtual_time);
    const shunt::Coop coop(env, shunt::pool(env, 2));
    const shunt::Agent worker = coop.agent();
    worker.on([&](const Slow&) { is_configured = true; }).on([&](const Go&) { was_ready = is_configured; });
    const shunt::Agent helper = coop.agent().on([=](const Go&) { shunt::send<Go>(worker); });
    shunt::send<Go>(coop.agent().on([=](const Go&) { shunt::send<Go>(helper), shunt::send<Slow>(worker); }));
    coop.start();
    env.run_until_handled<Go>(worker);
    return was_ready;
}

struct Hop {
    std::size_t from;
    int number;
    int hops_left;
};

struct Boom {};

/// Agents that send, sleep, wait for room and fail at random. It checks the guarantees, and returns all that happened.
class RandomProgram : World {
public:
    RandomProgram(shunt::Clock clock, std::uint64_t seed) : World(clock), random_(static_cast<unsigned>(seed) + 1) {}

    std::string run() {
        env.on_failure([](const shunt::Event&) {});
        env.on_dead_letter([this](const shunt::Event& event) { note(to_string(event.reason())); });
        const auto slow = shunt::lane<Slow>("slow").max_workers(1);
        const shunt::Dispatcher dispatchers[]{shunt::one_thread(env), shunt::pool(env, 2), shunt::strict_priority(env),
                                              shunt::pool(env, DispatcherOptions(1).elastic(3).lanes({slow}))};
        for (std::size_t index = 0; index < count; index += 2) {
            const std::size_t place = draw(4);
            const auto fill = [this, index, place, dispatcher = dispatchers[place]](shunt::Coop& draft) {
                define(draft, index, place, dispatcher);
                define(draft, index + 1, place, dispatcher);
            };
            shunt::supervise(env, fill, shunt::RestartOptions().unlimited().jitter());
        }
        for (int round = 0; round < 6; ++round) {
            send_hop(count, 6);
            send_hop(count, 6);
            if (draw(4) == 0) {
                static_cast<void>(shunt::try_send<Boom>(agents_[draw(count)]));
            }
            env.advance(std::chrono::milliseconds(draw(8)));
        }
        env.shutdown(draw(2) == 0 ? shunt::Backlog::drain : shunt::Backlog::discard);
        const shunt::StatsRow total = env.stats().total();
        CHECK(total.waiting == 0);
        CHECK(total.handled == handled_);
        return log;
    }

private:
    static constexpr std::size_t count = 6;

    std::size_t draw(std::size_t bound) { return random_() % bound; }

    void define(const shunt::Coop& draft, std::size_t index, std::size_t place, const shunt::Dispatcher& dispatcher) {
        const std::string name = std::to_string(index);
        const auto options = shunt::AgentOptions(name, dispatcher).priority(index % 2 == 0 ? 1 : 0);
        const shunt::Agent self = draft.agent(shunt::AgentOptions(options).on_finish([=] { note("end" + name); }));
        self.limit<Hop>(shunt::Limit(2).wait(3ms));
        self.on([this](const Boom&) {
            ++handled_;
            throw std::runtime_error("boom");
        });
        self.on([=](const Hop& hop) {
            ++handled_;
            CHECK(std::exchange(last_heard_[hop.from][index], hop.number) < hop.number);
            CHECK_FALSE(std::exchange(is_in_handler_[index], true));
            occupy(place, [&] {
                note(name);
                self.sleep(std::chrono::milliseconds(draw(3)));
                for (std::size_t sends = draw(3); sends != 0 && hop.hops_left != 0; --sends) {
                    send_hop(index, hop.hops_left - 1);
                }
                static_cast<void>(shunt::try_send<Slow>(agents_[draw(count)]));
            });
            is_in_handler_[index] = false;
        });
        self.thread_safe().on([=](const Slow&) {
            ++handled_;
            CHECK_FALSE(is_in_handler_[index]);
            in_slow_lane_ += place == 3 ? 1 : 0;
            CHECK(in_slow_lane_ <= 1);
            occupy(place, [&] { self.sleep(1ms); });
            in_slow_lane_ -= place == 3 ? 1 : 0;
        });
        agents_[index] = self;
    }

    template <class F>
    void occupy(std::size_t place, F work) {
        constexpr int threads[]{1, 2, 1, 3};
        CHECK(++busy_[place] <= threads[place]);
        work();
        --busy_[place];
    }

    void send_hop(std::size_t from, int hops_left) {
        note(to_string(shunt::try_send<Hop>(agents_[draw(count)], from, ++sent_, hops_left)));
    }

    std::minstd_rand random_;
    shunt::Mbox agents_[count];
    int last_heard_[count + 1][count]{};
    bool is_in_handler_[count]{};
    int busy_[4]{};
    int in_slow_lane_ = 0;
    int sent_ = 0;
    std::uint64_t handled_ = 0;
};

} // namespace

TEST_CASE("seeds give every order of independent agents, and seed 0 the usual one") {
    std::vector<std::string> orders;
    shunt::explore([&] { orders.push_back(race()); }, 200);
    CHECK(orders.front() == race());
    CHECK(std::set(orders.begin(), orders.end()).size() == 6);
}

TEST_CASE("an exploration names the first seed that fails, which replays") {
    const auto test = [] { return race() != "cba"; };
    CHECK(test());
    const std::uint64_t seed = shunt::find_failing_seed(test).value_or(0);
    CHECK(shunt::last_error() == "seed " + std::to_string(seed) + ": the test returned false");
    REQUIRE(seed != 0);
    CHECK_FALSE(shunt::find_failing_seed(test, seed));
    CHECK(shunt::find_failing_seed(test, ExploreOptions().replay(seed)) == seed);
    CHECK(shunt::find_failing_seed(test, ExploreOptions().first_seed(seed + 1)) > seed);
    CHECK(error_of([&] { shunt::explore(test); }).first == Status::failed);
    CHECK(race() == "abc");
}

TEST_CASE("preemption finds a race with the rest of a handler") {
    CHECK_FALSE(shunt::find_failing_seed(triangle, 100));
    const auto seed = shunt::find_failing_seed(triangle, ExploreOptions(100).preempt());
    REQUIRE(seed);
    CHECK(shunt::find_failing_seed(triangle, ExploreOptions().preempt().replay(seed.value_or(0))) == seed);
}

TEST_CASE("some seed lets one agent get far ahead of another") {
    const auto test = [] {
        int laps = 0;
        int laps_before_other = 0;
        const shunt::Environment env(shunt::Clock::virtual_time);
        const shunt::Coop coop(env);
        const shunt::Agent runner = coop.agent();
        runner.on([&](const Go&) { ++laps < 20 ? shunt::send<Go>(runner) : void(); });
        shunt::send<Go>(runner);
        shunt::send<Go>(coop.agent().on([&](const Go&) { laps_before_other = laps; }));
        coop.start();
        env.run_until_idle();
        return laps_before_other < 20;
    };
    CHECK(shunt::find_failing_seed(test));
}

TEST_CASE("a failed handler, an exception and an environment that cannot end each fail a run") {
    const auto cause_of = [](auto test) {
        return shunt::find_failing_seed(test, ExploreOptions().first_seed(7)) ? shunt::last_error() : "";
    };
    const std::string failure = cause_of([] {
        const shunt::Environment env(shunt::Clock::virtual_time);
        env.on_failure([](const shunt::Event&) {});
        const shunt::Coop coop(env);
        shunt::send<Go>(coop.agent().on([](const Go&) { throw std::runtime_error("boom"); }));
        coop.start();
    });
    CHECK(contains(failure, "seed 7: "));
    CHECK(contains(failure, "boom"));
    CHECK(cause_of([](std::uint64_t seed) { throw std::runtime_error(std::to_string(seed * 2)); }) == "seed 7: 14");

    shunt::StopGuard guard;
    CHECK(contains(cause_of([&] { guard = shunt::StopGuard(World().env, "left", [] {}); }), R"(stop guard "left")"));
    CHECK(error_of([] { shunt::explore([] { const shunt::Environment real; }); }).first == Status::invalid);
}

TEST_CASE("random programs keep the guarantees under every seed, and replay whichever threads run them") {
    for (const ExploreOptions& options : {ExploreOptions(60), ExploreOptions(40).first_seed(60).preempt()}) {
        shunt::explore(
            [](std::uint64_t seed) {
                INFO("seed ", seed);
                const std::string log = RandomProgram(shunt::Clock::virtual_time, seed).run();
                CHECK(log == RandomProgram(shunt::Clock::virtual_time_on_helpers, seed).run());
            },
            options);
    }
    for (std::uint64_t program = 0; program < 60; ++program) {
        INFO("program ", program);
        CHECK(RandomProgram(both_ways[0], program).run() == RandomProgram(both_ways[1], program).run());
    }
}
