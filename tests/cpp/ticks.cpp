// What a cancel, a merge and a receiver's end do to a timer's ticks, and timers under load.

#include "message_probes.hpp"

#include <array>
#include <thread>

using namespace probes;
using shunt::Agent;
using shunt::Binding;
using shunt::Mbox;
using shunt::MboxKind;
using shunt::Mchain;
using shunt::Message;
using shunt::Timer;

namespace {

struct Twice {
    static Status deliver(const Message& message, const Mbox& self) {
        message.share();
        static_cast<void>(self.deliver(message.take(), 0));
        return self.deliver(message, 0);
    }
};

struct FirstOnly {
    Mbox to;
    [[nodiscard]] Status deliver(const Message& message, const Mbox&) const { return shunt::try_send(to, message); }
};

} // namespace

TEST_CASE("a tick that one subscriber has begun on reaches the others, whoever cancels") {
    for (const bool is_periodic : {false, true}) {
        int heard = 0;
        Timer timer;
        const Rig rig;
        const Mbox bus(rig.env);
        for (int count = 0; count != 3; ++count) {
            rig.spawn([&](const Agent& self) {
                self.from(bus).on([&](Signal) {
                    ++heard;
                    timer = {};
                });
            });
        }
        timer = is_periodic ? shunt::start_periodic<Signal>(bus, 1s, 1s) : shunt::start_timer<Signal>(bus, 1s);
        rig.env.advance(1min);
        CHECK(heard == 3);
        CHECK(rig.dead.empty());
    }
}

TEST_CASE("the agent that cancels does not get a tick that others have begun on") {
    int own = 0;
    Timer timer;
    const Rig rig;
    const Mbox bus(rig.env);
    const Mchain first(rig.env);
    const Mchain second(rig.env);
    const std::array<Binding, 2> bindings{shunt::bind<int>(bus, first), shunt::bind<int>(bus, second)};
    const Agent agent = rig.spawn([&](const Agent& self) {
        self.from(bus).on([&](const int&) { ++own; });
        self.on([&](Signal) {
            CHECK(drain(first) == Ints{7});
            timer.cancel();
        });
    });
    shunt::send_delayed<Signal>(agent, 1s);
    timer = shunt::start_timer(bus, 1s, 7);
    rig.env.advance(1s);
    CHECK(own == 0);
    CHECK(drain(second) == Ints{7});
    CHECK(rig.dead == Reasons{DropReason::cancelled});
}

TEST_CASE("a waiting tick stands for the later ones that others have begun on") {
    const Rig rig;
    const Mbox bus(rig.env);
    const Mchain slow(rig.env);
    const Mchain quick(rig.env);
    const Binding to_slow = shunt::bind<int>(bus, slow);
    const Timer timer = shunt::start_periodic(bus, 1s, 1s, 7);
    rig.env.advance(1s);
    const Binding to_quick = shunt::bind<int>(bus, quick);
    rig.env.advance(1s);
    CHECK(drain(quick) == Ints{7});
    rig.env.advance(1s);
    timer.cancel();
    CHECK(drain(slow) == Ints{7});
    CHECK(drain(quick).empty());
}

TEST_CASE("a cancel voids a round robin's tick, although another subscriber has begun on a different one") {
    const Rig rig;
    const Mbox jobs(rig.env, MboxKind::round_robin);
    const Mchain first(rig.env);
    const Mchain second(rig.env);
    const std::array<Binding, 2> bindings{shunt::bind<int>(jobs, first), shunt::bind<int>(jobs, second)};
    const Timer timer = shunt::start_periodic(jobs, 1s, 1s, 7);
    rig.env.advance(3s);
    CHECK(drain(second) == Ints{7});
    timer.cancel();
    CHECK(drain(first).empty());
}

TEST_CASE("a tick that a retained mbox has kept reaches old and new subscribers after a cancel") {
    const Rig rig;
    const Mbox topic(rig.env, MboxKind::retained);
    const Mchain early(rig.env);
    const Mchain late(rig.env);
    const Binding to_early = shunt::bind<int>(topic, early);
    const Timer timer = shunt::start_timer(topic, 1s, 7);
    rig.env.advance(1s);
    timer.cancel();
    const Binding to_late = shunt::bind<int>(topic, late);
    CHECK(drain(early) == Ints{7});
    CHECK(drain(late) == Ints{7});
    CHECK_FALSE(timer.is_active());
}

TEST_CASE("readers that race with a cancel all get a tick, or none does") {
    const shunt::Environment env(shunt::Clock::virtual_time);
    const Mbox bus(env);
    const Mchain first(env);
    const Mchain second(env);
    const std::array<Binding, 2> bindings{shunt::bind<int>(bus, first), shunt::bind<int>(bus, second)};
    for (int round = 0; round != 500; ++round) {
        const Timer timer = shunt::start_timer(bus, 1s, round);
        env.advance(1s);
        Ints theirs;
        std::thread reader([&] { theirs = drain(first); });
        if (round % 2 == 0) {
            std::this_thread::yield();
        }
        timer.cancel();
        const Ints mine = drain(second);
        reader.join();
        REQUIRE(mine == theirs);
    }
}

TEST_CASE("copies of one firing do not merge, however they reach a receiver") {
    const Rig rig;
    const Mchain chain(rig.env);
    Mbox source(rig.env);
    std::vector<Binding> bindings;
    SUBCASE("two bindings") { bindings.push_back(shunt::bind<int>(source, chain)); }
    SUBCASE("a custom mbox") { source = shunt::make_mbox<Twice>(rig.env, ""); }
    bindings.push_back(shunt::bind<int>(source, chain));

    const Timer once = shunt::start_timer(source, 1s, 1);
    rig.env.advance(1s);
    CHECK(drain(chain) == Ints{1, 1});
    const Timer periodic = shunt::start_periodic(source, 1s, 1s, 2);
    rig.env.advance(5s);
    CHECK(chain.size() == 2);
    CHECK(chain.receive(0s).missed_ticks() == 4);
}

TEST_CASE("a timer is active for as long as releasing it would lose its tick") {
    const Rig rig;
    const Mchain chain(rig.env, shunt::Limit(1));
    const Timer queued = shunt::start_timer(chain, 1s, 1);
    const Timer refused = shunt::start_timer(chain, 1s, 2);
    rig.env.advance(1s);
    CHECK(queued.is_active());
    CHECK_FALSE(refused.is_active());
    CHECK(drain(chain) == Ints{1});
    CHECK_FALSE(queued.is_active());
}

TEST_CASE("a periodic timer ends with its agent") {
    Rig rig;
    const Agent agent = rig.spawn([](const Agent& self) { self.on([](const Tracked&) {}); });
    const Timer timer = shunt::start_periodic<Tracked>(agent, 1s, 1s, rig.census);
    rig.env.advance(2s);
    agent.coop().deregister();
    rig.env.run_until_idle();
    CHECK_FALSE(timer.is_active());
    rig.env.advance(1h);
    CHECK(rig.dead == Reasons{DropReason::closed});
    CHECK(rig.census.alive == 0);
}

TEST_CASE("a periodic timer ends with its mchain, and leaves the tick that waits there") {
    Rig rig;
    const Mchain chain(rig.env);
    const Timer timer = shunt::start_periodic<Tracked>(chain, 1s, 1s, rig.census, 5);
    rig.env.advance(1s);
    chain.close();
    rig.env.advance(1h);
    CHECK(rig.dead.size() == 1);
    CHECK(timer.is_active());
    CHECK(drain(chain) == Ints{5});
    CHECK_FALSE(timer.is_active());
    CHECK(rig.census.alive == 0);
}

TEST_CASE("a timer outlives one receiver of an mbox that may have others") {
    const Rig rig;
    const Mchain closed(rig.env);
    closed.close();
    const Timer timer = shunt::start_periodic(shunt::make_mbox<FirstOnly>(rig.env, "", closed.mbox()), 1s, 1s, 1);
    rig.env.advance(3s);
    CHECK(timer.is_active());
}

TEST_CASE("threads that start timers faster than they fire are held back") {
    std::atomic<long> fired{0};
    constexpr long total = 40'000;
    const shunt::Environment env;
    const Mbox topic(env);
    const Mchain nowhere(env);
    const Binding slow = shunt::bind_if(topic, nowhere, [&](const int&) {
        for (const auto until = env.now() + 10us; env.now() < until;) {
        }
        ++fired;
        return false;
    });
    for (long started = 0; started != total; ++started) {
        shunt::send_delayed(topic, 1ns, 0);
    }
    // Unhindered, the loop would be done with a few percent fired.
    CHECK(fired > total / 5);
}
