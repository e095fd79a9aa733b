// Nobody starves, nothing is left waiting, and large numbers cost no more for each item than small ones.

#include "../resources.hpp"
#include "support.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <future>

using namespace std::chrono_literals;
using namespace support;
using shunt::DropReason;
using shunt::Limit;
using shunt::Mchain;
using shunt::MchainOptions;
using shunt::Select;
using shunt::Status;
using shunt::Until;

namespace {

void ignore(const int& /*value*/) {}

/// Clients compete for one thing, and each asks again as soon as it has given it back. It should change hands every
/// other turn, and does so hardly ever if a running thread may always go first.
template <class MakeAcquire, class Release>
void check_turns(const MakeAcquire& make_acquire, const Release& release) {
    constexpr int clients = 4;
    constexpr int all_turns = 120;
    std::atomic<int> started{0};
    std::atomic<int> turns{0};
    std::atomic<int> holder{-1};
    std::atomic<int> changes{0};
    run_threads(clients, [&](int client) {
        auto acquire = make_acquire();
        ++started;
        while (turns < all_turns) {
            REQUIRE(acquire());
            turns += static_cast<int>(started == clients);
            changes += static_cast<int>(holder.exchange(client) != client);
            std::this_thread::sleep_for(1ms);
            release();
        }
    });
    CHECK(changes >= all_turns / 6);
}

/// A select that also reads this many chains that stay empty.
Select with_idle_chains(const shunt::Environment& env, int count) {
    Select select;
    for (int index = 0; index < count; ++index) {
        select.on(Mchain(env), &ignore);
    }
    return select;
}

} // namespace

TEST_CASE("waiting readers take turns") {
    const shunt::Environment env;
    const Mchain pool(env);
    const auto release = [&] { shunt::send(pool, 1); };
    release();
    SUBCASE("in receive") {
        check_turns([&] { return [&] { return pool.receive<int>(watchdog).has_value(); }; }, release);
    }
    SUBCASE("in selects, small and large") {
        for (const int idle : {0, 2, 30}) {
            CAPTURE(idle);
            const auto make_acquire = [&] {
                Select select = with_idle_chains(env, idle);
                select.on(pool, &ignore);
                return
                    [select = std::move(select)] { return select.run(Until().count(1).idle(watchdog)).handled == 1; };
            };
            check_turns(make_acquire, release);
        }
    }
}

TEST_CASE("waiting senders take turns") {
    const shunt::Environment env;
    const Mchain place(env, Limit(1).wait(watchdog));
    const auto release = [&] { CHECK(place.receive<int>(now) == 1); };
    SUBCASE("in send") {
        check_turns([&] { return [&] { return shunt::try_send(place, 1) == Status::ok; }; }, release);
    }
    SUBCASE("in selects") {
        const auto make_acquire = [&] {
            return [&, select = with_idle_chains(env, 2)]() mutable {
                return select.send(place, 1).run(Until().count(1).idle(watchdog)).sent == 1;
            };
        };
        check_turns(make_acquire, release);
    }
}

TEST_CASE("a poll after a send finds a message, whichever threads are preempted") {
    constexpr int threads = 8;
    const shunt::Environment env;
    for (const bool preallocate : {false, true}) {
        const Mchain chain(env, named(Limit(4 * threads), preallocate));
        std::atomic<int> balance{0};
        std::atomic<int> misses{0};
        run_threads(threads, [&](int thread) {
            const std::array batch{thread, thread, thread};
            for (int round = 0; round < 10000; ++round) {
                std::size_t sent = 0;
                const std::size_t count = 1 + static_cast<std::size_t>(round) % batch.size();
                const shunt_type* const type = shunt::type_of<int>().get();
                shunt_send_batch(shunt_mchain_mbox(chain.get()), type, batch.data(), sizeof(int), count, &sent);
                misses += static_cast<int>(count - sent);
                for (; sent > 0; --sent) {
                    const auto value = chain.receive<int>(now);
                    value ? balance += *value - thread : ++misses;
                }
            }
        });
        CHECK(misses == 0);
        CHECK(balance == 0);
        CHECK(chain.size() == 0);
    }
}

TEST_CASE("a long line of redirects is released without recursion") {
    const shunt::Environment env;
    Mchain chain(env);
    shunt::send(chain, 1);
    for (int link = 0; link < 50000; ++link) {
        chain = Mchain(env, Limit(1).redirect(chain));
    }
    chain = Mchain();
    CHECK(dropped(env, DropReason::closed) == 1);
}

TEST_CASE("an asker whose request is still in a chain hears of the environment's end") {
    const shunt::Environment env;
    const Mchain chain(env);
    const auto ask = [&](const Mchain& to) {
        const std::size_t before = to.size();
        auto outcome = std::async(std::launch::async,
                                  [&to] { return thrown_by([&] { (void)shunt::ask<int>(to, shunt::never, 1); }); });
        while (to.size() == before) {
            std::this_thread::yield();
        }
        return outcome;
    };
    auto answered = ask(chain);
    auto unread = ask(chain);
    chain.close();
    // A closed chain is still read, so that alone fails no request.
    shunt::reply(chain.receive(), 2);
    CHECK(answered.get() == Status::ok);
    env.shutdown();
    CHECK(unread.wait_for(watchdog) == std::future_status::ready);
    CHECK(!chain.receive<int>(now));
    CHECK(unread.get() == Status::closed);
}

TEST_CASE("the unsent messages of a released select are dead letters") {
    const shunt::Environment env;
    const Mchain chain(env, Limit(1));
    CHECK(Select().send(chain, 1).send(chain, 2).send(chain, 3).run(Until().no_wait()).sent == 1);
    CHECK(dropped(env, DropReason::discarded) == 2);
}

TEST_CASE("a handler that owns gets a periodic signal") {
    struct Tick {};
    const shunt::Environment env;
    const Mchain chain(env);
    const shunt::Timer timer = shunt::start_periodic<Tick>(chain, 1ms, 1ms);
    Select select;
    select.on(chain, [](Tick&&) {}).stop_when([] { return true; });
    CHECK(select.run(Until().idle(watchdog)).handled == 1);
}

TEST_CASE("a large select passes over closed chains until no other is left") {
    constexpr std::size_t count = 100;
    std::size_t closes = 0;
    const shunt::Environment env;
    const Mchain open(env);
    Select select;
    select.on(open, &ignore);
    for (std::size_t index = 0; index < count; ++index) {
        const Mchain closed(env);
        closed.close();
        select.on(closed, &ignore).on_close(closed, [&] { ++closes; });
    }
    CHECK(select.run(Until().no_wait()).closed == count);
    shunt::send(open, 1);
    const shunt::SelectResult result = select.run(Until().no_wait());
    CHECK(result.handled == 1);
    CHECK(closes == count);
    open.close();
    for (int run = 0; run < 2; ++run) {
        const shunt::SelectResult last = select.run();
        CHECK(last.status == Status::closed);
        CHECK(last.closed == count + 1);
    }
}

TEST_CASE("a large select keeps its order while send cases come and go") {
    Ints seen;
    const shunt::Environment env;
    std::vector<Mchain> inputs;
    Select select(shunt::SelectOrder::in_order);
    for (int round = 0; round < 40; ++round) {
        select.on(inputs.emplace_back(env), [&](const int& value) { seen.push_back(value); });
        std::vector<Mchain> outputs;
        for (int index = 0; index < 15; ++index) {
            shunt::send(outputs.emplace_back(env, Limit(1)), 0);
            select.send(outputs.back(), 1);
        }
        for (int idle_run = 0; idle_run < 3; ++idle_run) {
            REQUIRE(select.run(Until().no_wait()).sent == 0);
        }
        for (const Mchain& output : outputs) {
            REQUIRE(output.receive<int>(now) == 0);
            REQUIRE(select.run(Until().no_wait()).sent == 1);
        }
        seen.clear();
        for (int index = round; index >= 0; --index) {
            shunt::send(inputs.at(static_cast<std::size_t>(index)), index);
        }
        select.run(Until().no_wait());
        REQUIRE(seen == count_to(round + 1));
    }
}

TEST_CASE("every select that has stopped looking at a chain learns of its message") {
    const shunt::Environment env;
    const Mchain shared(env);
    std::vector<Select> selects;
    for (int index = 0; index < 50; ++index) {
        Select& select = selects.emplace_back(with_idle_chains(env, 10));
        select.on(shared, &ignore).run(Until().no_wait());
        select.run(Until().no_wait());
    }
    for (; !selects.empty(); selects.pop_back()) {
        shunt::send(shared, 1);
        CHECK(selects.back().run(Until().no_wait()).handled == 1);
        CHECK(selects.front().run(Until().no_wait()).handled == 0);
    }
}

TEST_CASE("a reader that spins does not sleep, and still keeps its timeout") {
    const shunt::Environment env;
    const Mchain chain(env, MchainOptions().spin(1h));
    const auto sleeps = [] { return status_field("voluntary_ctxt_switches:", "/proc/thread-self/status"); };
    Select select;
    select.on(chain, &ignore);
    constexpr std::size_t rounds = 20;
    const std::size_t before = sleeps();
    for (std::size_t round = 0; round < rounds; ++round) {
        CHECK(read_status(chain, 1ms) == Status::timeout);
        CHECK(select.run(Until().idle(1ms)).status == Status::timeout);
    }
    CHECK(sleeps() - before < rounds);
    const Threads sender(1, [&](int) {
        shunt::send(chain, 1);
        chain.close();
    });
    CHECK(chain.receive<int>() == 1);
    CHECK(read_status(chain, shunt::never) == Status::closed);
}

TEST_CASE("options of the first size ask for no spinning") {
    const shunt::Environment env;
    for (const std::size_t size : {std::size_t{0}, offsetof(shunt_mchain_options, spin_ns)}) {
        shunt_mchain_options options{};
        options.struct_size = size;
        options.spin_ns = SHUNT_NEVER;
        shunt_mchain* raw = nullptr;
        REQUIRE(shunt_mchain_create(env.get(), &options, &raw) == SHUNT_OK);
        const Mchain chain(shunt::adopt, raw);
        const auto sleeps = [] { return status_field("voluntary_ctxt_switches:", "/proc/thread-self/status"); };
        const std::size_t before = sleeps();
        for (int round = 0; round < 5; ++round) {
            CHECK(read_status(chain, 5ms) == Status::timeout);
        }
        CHECK((sleeps() > before || thread_count() == 0));
    }
}
