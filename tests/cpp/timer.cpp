// Delayed, cancellable and periodic messages. Rules are tested in virtual time, and races on the real clock.

#include "message_probes.hpp"

#include <algorithm>
#include <cstdint>
#include <random>
#include <thread>

using namespace probes;
using shunt::Mchain;
using shunt::Message;
using shunt::Timer;

TEST_CASE("timers fire at their time, and equal ones in the order of their start") {
    const Rig rig;
    const Mchain chain(rig.env);
    shunt::send_delayed(chain, 2ms, 0);
    for (int value = 1; value <= 5; ++value) {
        shunt::send_delayed(chain, 1ms, value);
    }
    rig.env.advance(1ms - 1ns);
    CHECK(chain.size() == 0);
    rig.env.advance(1ns);
    CHECK(drain(chain) == Ints{1, 2, 3, 4, 5});
    rig.env.advance(1ms);
    CHECK(drain(chain) == Ints{0});
}

TEST_CASE("a delayed message stays mutable, and meets the subscribers of its firing time") {
    int owned = 0;
    Rig rig;
    const shunt::Mbox topic(rig.env, shunt::MboxKind::unique);
    shunt::send_delayed<Tracked>(topic, 1s, rig.census);
    const Timer timer = shunt::start_timer<Tracked>(topic, 1s, rig.census);
    rig.spawn([&](const shunt::Agent& self) { self.from(topic).on([&](Tracked&&) { ++owned; }); });
    CHECK(timer.is_active());
    rig.env.advance(1s);
    CHECK(owned == 2);
    CHECK_FALSE(timer.is_active());
}

TEST_CASE("a cancel or the last release destroys the payload at once") {
    Rig rig;
    const Mchain chain(rig.env);
    Timer timer = shunt::start_timer<Tracked>(chain, 1s, rig.census);
    Timer copy = timer;
    timer.reset();
    CHECK(copy.is_active());
    CHECK(rig.census.alive == 1);
    SUBCASE("cancel") {
        copy.cancel();
        copy.cancel();
    }
    SUBCASE("release") { copy.reset(); }
    CHECK_FALSE(copy.is_active());
    CHECK(rig.census.alive == 0);
    rig.env.advance(1h);
    CHECK(chain.size() == 0);
    CHECK(rig.dead.empty());
}

TEST_CASE("a cancel voids the ticks that wait, for every receiver") {
    Rig rig;
    const shunt::Mbox topic(rig.env);
    const Mchain first(rig.env);
    const Mchain second(rig.env);
    const shunt::Binding to_first = shunt::bind<Tracked>(topic, first);
    const shunt::Binding to_second = shunt::bind<Tracked>(topic, second);
    for (const auto period : {0s, 1s}) {
        const Timer timer = period == 0s ? shunt::start_timer<Tracked>(topic, 1s, rig.census)
                                         : shunt::start_periodic<Tracked>(topic, 1s, period, rig.census);
        rig.env.advance(1s);
        CHECK(first.size() == 1);
        timer.cancel();
        CHECK(drain(first).empty());
        CHECK(drain(second).empty());
    }
    CHECK(rig.dead == Reasons(4, DropReason::cancelled));
}

TEST_CASE("a tick that has been read is an ordinary message") {
    const Rig rig;
    const Mchain chain(rig.env);
    const Timer timer = shunt::start_timer(chain, 1s, 7);
    rig.env.advance(1s);
    shunt::send(chain, chain.receive(0s));
    timer.cancel();
    CHECK(drain(chain) == Ints{7});
}

TEST_CASE("a periodic timer repeats one shared payload at a fixed rate") {
    std::vector<std::chrono::nanoseconds> times;
    Rig rig;
    const shunt::Agent agent = rig.spawn([&](const shunt::Agent& self) {
        self.on([&](const Tracked&, const Message& message) {
            CHECK(message.is_shared());
            CHECK(message.missed_ticks() == 0);
            CHECK(rig.census.alive == 1);
            times.push_back(rig.env.now());
        });
    });
    const Timer timer = shunt::start_periodic<Tracked>(agent, 5ms, 10ms, rig.census);
    rig.env.advance(30ms);
    CHECK(times == decltype(times){5ms, 15ms, 25ms});
    CHECK(timer.is_active());
}

TEST_CASE("a periodic timer refuses a mutable message and leaves it with the caller") {
    Rig rig;
    const Mchain chain(rig.env);
    const auto message = shunt::make_message<Tracked>(rig.census);
    CHECK(thrown_by([&] { static_cast<void>(shunt::start_periodic(chain, 1s, 1s, message)); }) == Status::invalid);
    CHECK(message.as_mutable<Tracked>().value == 0);
    message.share();
    CHECK(shunt::start_periodic(chain, 1s, 1s, message).is_active());
}

TEST_CASE("ticks coalesce for each receiver, and the number missed can be read") {
    int prompt_ticks = 0;
    const Rig rig;
    const shunt::Mbox topic(rig.env);
    const Mchain slow(rig.env);
    const shunt::Binding binding = shunt::bind<Signal>(topic, slow);
    rig.spawn([&](const shunt::Agent& self) { self.from(topic).on([&](Signal) { ++prompt_ticks; }); });
    const Timer timer = shunt::start_periodic<Signal>(topic, 1ms, 1ms);
    rig.env.advance(100ms);
    CHECK(prompt_ticks == 100);
    CHECK(slow.size() == 1);
    CHECK(slow.receive(0s).missed_ticks() == 99);
    CHECK(rig.dead == Reasons(99, DropReason::coalesced));
    rig.env.advance(1ms);
    CHECK(slow.receive(0s).missed_ticks() == 0);
}

TEST_CASE("a timer never waits for room, and a refused tick does not block the next") {
    const Rig rig;
    const Mchain chain(rig.env, shunt::Limit(1).wait(shunt::never));
    shunt::send(chain, 0);
    const Timer timer = shunt::start_periodic(chain, 1s, 1s, 1);
    rig.env.advance(1s);
    CHECK(rig.dead == Reasons{DropReason::full});
    CHECK(drain(chain) == Ints{0});
    rig.env.advance(1s);
    CHECK(drain(chain) == Ints{1});
}

TEST_CASE("huge times mean never") {
    for (const auto clock : {shunt::Clock::real, shunt::Clock::virtual_time}) {
        const shunt::Environment env(clock);
        const Mchain chain(env);
        std::vector<Timer> timers;
        const auto start = [&](std::uint64_t delay, std::uint64_t period, int value) {
            const Message message = shunt::make_message(value);
            message.share();
            timers.push_back(
                shunt::detail::create<Timer>(shunt_timer_start, chain.mbox().get(), message.get(), delay, period, 0U));
        };
        for (const std::uint64_t huge : {std::uint64_t{1} << 62U, std::uint64_t{1} << 63U, UINT64_MAX}) {
            start(huge, 0, -1);
            start(0, huge, 1);
        }
        shunt::send_delayed(chain, std::chrono::hours::max(), -1);
        timers.push_back(shunt::start_periodic(chain, std::chrono::nanoseconds::max(), 1ns, -1));
        shunt::send_delayed(chain, 5ms, 2);
        if (clock == shunt::Clock::virtual_time) {
            env.advance(24h * 365);
        }
        for (const int value : {1, 1, 1, 2}) {
            CHECK(chain.receive<int>(watchdog) == value);
        }
        CHECK(chain.size() == 0);
        CHECK(thrown_by([&] { shunt::send_delayed(chain, -1ms, 0); }) == Status::invalid);
    }
}

TEST_CASE("a stop destroys pending timers at once, and refuses new ones") {
    Census census;
    const shunt::Environment env;
    const Mchain chain(env);
    shunt::send_delayed<Tracked>(chain, 1h, census);
    const Timer once = shunt::start_timer<Tracked>(chain, 1h, census);
    const Timer periodic = shunt::start_periodic<Tracked>(chain, 1h, 1h, census);
    env.shutdown(shunt::Backlog::drain, watchdog);
    CHECK(census.alive == 0);
    CHECK_FALSE(once.is_active());
    periodic.cancel();

    const auto message = shunt::make_message<Tracked>(census, 7);
    CHECK(shunt::try_send_with(chain, shunt::SendOptions().delay(1s), message) == Status::closed);
    CHECK_FALSE(shunt::start_timer(chain, 1s, message));
    CHECK(message.as<Tracked>().value == 7);
}

TEST_CASE("filters and payload destructors may start and cancel timers") {
    const Rig rig;
    const shunt::Mbox topic(rig.env);
    const Mchain chain(rig.env);
    Timer timer;
    const shunt::Binding binding = shunt::bind_if(topic, chain, [&](const LastWords&) {
        timer.reset();
        shunt::send_delayed(chain, 1s, 1);
        return false;
    });
    timer = shunt::start_periodic<LastWords>(topic, 1s, 1s, [&] { shunt::send_delayed(chain, 1s, 2); });
    shunt::send_delayed<LastWords>(chain, 1h, [&] { shunt::send_delayed(chain, 1s, 3); });
    rig.env.advance(10s);
    rig.env.shutdown();
    CHECK(drain(chain) == Ints{1, 2});
}

TEST_CASE("random starts and cancels fire in the order of a model") {
    for (unsigned seed = 0; seed < 4; ++seed) {
        CAPTURE(seed);
        Rig rig;
        const Mchain chain(rig.env);
        std::mt19937 random(seed);
        std::vector<Timer> timers;
        std::vector<std::chrono::nanoseconds> due;
        // Enough cancels for several purges.
        for (int value = 0; value < 8000; ++value) {
            const std::chrono::milliseconds delay(1 + random() % 50);
            timers.push_back(shunt::start_timer<Tracked>(chain, delay, rig.census, value));
            due.emplace_back(delay);
            timers[timers.size() - 1 - random() % std::min<std::size_t>(timers.size(), 20)].reset();
        }
        Ints expected;
        for (std::size_t index = 0; index < timers.size(); ++index) {
            if (timers[index]) {
                expected.push_back(static_cast<int>(index));
            }
        }
        CHECK(rig.census.alive == expected.size());
        std::sort(expected.begin(), expected.end(),
                  [&](int a, int b) { return std::pair(due[a], a) < std::pair(due[b], b); });
        rig.env.advance(1s);
        CHECK(drain(chain) == expected);
    }
}

TEST_CASE("on the real clock no timer is early, and an earlier one overtakes a later") {
    using Clock = std::chrono::steady_clock;
    const shunt::Environment env;
    const Mchain chain(env);
    shunt::send_delayed<Signal>(chain, 1h);
    std::mt19937 random(1);
    for (int round = 0; round < 200; ++round) {
        const std::chrono::microseconds delay(1 + random() % 300);
        shunt::send_delayed(chain, delay, Clock::now() + delay);
        const auto due = chain.receive<Clock::time_point>(watchdog);
        CHECK(Clock::now() >= due.value());
    }
}

TEST_CASE("a handler cancels a timeout that has fired behind it") {
    Census census;
    int timeouts = 0;
    const shunt::Environment env;
    const Mchain events(env);
    const shunt::Coop coop(env);
    const shunt::Agent agent = coop.agent();
    agent.on([&](const Tracked&) { ++timeouts; }).on([&](Signal) {
        const Timer timeout = shunt::start_timer<Tracked>(agent, 1ms, census);
        // Timers fire in order, so the timeout is in the mailbox once this one has come.
        shunt::send_delayed(events, 1ms, 1);
        CHECK(events.receive<int>(watchdog) == 1);
        timeout.cancel();
        shunt::Agent::current().coop().deregister();
    });
    coop.start();
    shunt::send<Signal>(agent);
    env.run();
    CHECK(timeouts == 0);
    CHECK(env.stats().total().dropped_for(DropReason::cancelled) == 1);
}

TEST_CASE("periods that pass while the timer thread is held up are reported, not sent in a burst") {
    const shunt::Environment env;
    const shunt::Mbox topic(env);
    const Mchain ticks(env);
    const Mchain after(env);
    Timer timer;
    const shunt::Binding binding = shunt::bind_transformed(topic, after, [&](const Signal&) {
        timer = shunt::start_periodic<Signal>(ticks, 0s, 1ms);
        std::this_thread::sleep_for(100ms);
        shunt::send_delayed(after, 1ns, 2);
        return 1;
    });
    shunt::send_delayed<Signal>(topic, 1ns);
    REQUIRE(after.receive<int>(watchdog) == 1);
    REQUIRE(after.receive<int>(watchdog) == 2);
    const std::uint64_t merged = env.stats().total().dropped_for(DropReason::coalesced);
    CHECK(ticks.receive(0s).missed_ticks() >= merged + 100);
}

TEST_CASE("no tick is read after a cancel that races with the firing") {
    Census census;
    const shunt::Environment env;
    const Mchain chain(env);
    std::mt19937 random(1);
    for (int round = 0; round < 5000; ++round) {
        const Timer timer = round % 2 == 0 ? shunt::start_timer<Tracked>(chain, 0s, census, round)
                                           : shunt::start_periodic<Tracked>(chain, 0s, 5us, census, round);
        const auto until = env.now() + std::chrono::microseconds(random() % 60);
        while (env.now() < until) {
            std::this_thread::yield();
        }
        timer.cancel();
        REQUIRE(drain(chain).empty());
    }
    env.shutdown();
    CHECK(drain(chain).empty());
}

TEST_CASE("threads start, share and cancel timers while the environment stops") {
    for (int round = 0; round < 20; ++round) {
        Census census;
        const shunt::Environment env;
        const shunt::Mbox topic(env);
        const Mchain started(env);
        const Timer common = shunt::start_periodic<Tracked>(topic, 0s, 10us, census);
        const auto churn = [&, common] {
            for (int count = 0; shunt::start_periodic<Tracked>(topic, 0s, 1us, census); ++count) {
                if (count == 200) {
                    common.cancel();
                    shunt::send<Signal>(started);
                }
            }
        };
        std::thread first(churn);
        std::thread second(churn);
        CHECK(started.receive(watchdog));
        env.shutdown();
        first.join();
        second.join();
        CHECK(census.alive == 0);
    }
}

TEST_CASE("a burst of timers keeps its order through cancels, and its handles outlive the environment") {
    constexpr int count = 20'000;
    std::vector<Timer> timers;
    const Rig rig;
    const Mchain chain(rig.env);
    timers.reserve(count);
    for (int value = 0; value < count; ++value) {
        timers.push_back(shunt::start_timer(chain, 1ms, value));
    }
    Ints kept;
    for (int value = 0; value < count; ++value) {
        if (value % 4 == 0) {
            kept.push_back(value);
        } else {
            timers.at(static_cast<std::size_t>(value)) = {};
        }
    }
    for (int value = count; value < 2 * count; ++value) {
        shunt::send_delayed(chain, 1ms, kept.emplace_back(value));
    }
    rig.env.advance(1ms);
    CHECK(drain(chain) == kept);
}

TEST_CASE("timers that different threads start one after another fire in that order") {
    const shunt::Environment env;
    const Mchain chain(env);
    constexpr int count = 50;
    for (int value = 0; value < count; ++value) {
        std::thread([&] { shunt::send_delayed(chain, 2ms, value); }).join();
    }
    for (int value = 0; value < count; ++value) {
        REQUIRE(chain.receive<int>(watchdog) == value);
    }
}
