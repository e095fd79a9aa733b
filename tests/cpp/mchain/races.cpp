// What a chain promises to several threads.

#include "support.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <random>

using namespace std::chrono_literals;
using namespace support;
using shunt::Limit;
using shunt::Mchain;
using shunt::Status;

TEST_CASE("exactly the capacity fits, and again after a drain") {
    const shunt::Environment env;
    for (const std::size_t capacity : {1U, 3U, 1000U, 2048U}) {
        for (const int writers : {1, 20}) {
            for (const bool preallocate : {false, true}) {
                const Mchain chain(env, named(Limit(capacity), preallocate));
                for (int round = 0; round < 2; ++round) {
                    std::atomic<std::size_t> accepted{0};
                    run_threads(writers, [&](int writer) {
                        while (shunt::try_send(chain, writer) == Status::ok) {
                            ++accepted;
                        }
                    });
                    CHECK(accepted == capacity);
                    CHECK(chain.size() == capacity);
                    CHECK(drain(chain).size() == capacity);
                }
            }
        }
    }
}

TEST_CASE("every accepted message comes out before closed") {
    constexpr int races = 100'000;
    constexpr int races_per_wave = 500;
    const shunt::Environment env;
    for (int wave = 0; wave < races / races_per_wave; ++wave) {
        std::vector<Mchain> chains;
        chains.reserve(races_per_wave);
        for (int race = 0; race < races_per_wave; ++race) {
            chains.emplace_back(env, named(Limit(4).wait(watchdog), race % 2 == 0));
        }
        Ints accepted(chains.size());
        Ints received(chains.size());
        // The writer goes on until the close, which so always meets a send in progress or a waiting one.
        run_threads(2, [&](int role) {
            for (std::size_t race = 0; race < chains.size(); ++race) {
                while (role == 0 && shunt::try_send(chains[race], 0) == Status::ok) {
                    ++accepted[race];
                }
                while (role == 1 && read_status(chains[race], watchdog) == Status::ok) {
                    if (++received[race] == 1 + static_cast<int>(race % 3)) {
                        chains[race].close();
                    }
                }
            }
        });
        REQUIRE(received == accepted);
    }
}

TEST_CASE("a reader that reads only when woken strands no message") {
    constexpr int writers = 4;
    constexpr int each = 5000;
    const shunt::Environment env;
    const Mchain bell(env);
    shunt::MchainOptions options = named(Limit(5).wait(watchdog), true);
    Mchain chain;
    std::function<bool()> await_wake;
    SUBCASE("by the notificator") {
        chain = Mchain(env, options.on_not_empty([&] { shunt::send(bell, 0); }));
        await_wake = [&] { return read_status(bell, watchdog) == Status::ok; };
    }
    SUBCASE("by the descriptor") {
        chain = Mchain(env, options);
        await_wake = [descriptor = chain.descriptor()] { return is_readable(descriptor, watchdog); };
    }
    std::size_t received = 0;
    SUBCASE("by select") {
        chain = Mchain(env, options);
        await_wake = [&] {
            shunt::Select select;
            select.on(bell, [](const int&) {}).on(chain, [&](const int&) { ++received; });
            return select.run(shunt::Until().count(1).idle(watchdog)).status == Status::ok;
        };
    }
    const Threads threads(writers, [&](int) { fill(chain, count_to(each)); });
    while (received < std::size_t{writers} * each && await_wake()) {
        received += drain(chain).size();
    }
    CHECK(received == std::size_t{writers} * each);
}

namespace {

/// Sends `values` in runs of random length, singly or as batches.
void write_randomly(const Mchain& chain, const Ints& values, std::mt19937 random) {
    for (std::size_t next = 0; next < values.size();) {
        const std::size_t run = std::min<std::size_t>(1 + (random() % 9), values.size() - next);
        if (run == 1) {
            shunt::send(chain, values[next]);
        } else {
            CHECK(shunt::send_batch(chain, &values[next], run) == run);
        }
        next += run;
    }
}

/// Reads until the close, by every means that there is.
Ints read_randomly(const Mchain& chain, std::mt19937 random) {
    Ints seen;
    shunt::Select select;
    select.on(chain, [&](const int& value) { seen.push_back(value); });
    for (std::size_t before = 1; before != seen.size();) {
        before = seen.size();
        if (const auto means = random() % 3; means == 0) {
            select.run(shunt::Until().count(1 + (random() % 5)).idle(watchdog));
        } else if (means == 1) {
            seen.resize(before + 7);
            seen.resize(before + chain.receive_batch(&seen[before], 7, watchdog));
        } else if (const shunt::Message message = chain.receive(watchdog)) {
            seen.push_back(message.as<int>());
        }
    }
    return seen;
}

} // namespace

TEST_CASE("each message reaches one reader in its writer's order, or is evicted") {
    constexpr int each = 2000;
    for (unsigned seed = 0; seed < 40; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        const int writers = 1 + static_cast<int>(random() % 8);
        const int readers = 1 + static_cast<int>(random() % 5);
        const std::size_t capacity = std::size_t{1} << (random() % 9);
        const bool evicts = seed % 4 == 0;
        std::vector<std::atomic<int>> fates(static_cast<std::size_t>(writers) * each);
        const shunt::Environment env;
        env.on_dead_letter([&](const shunt::Event& event) {
            CHECK((evicts && event.reason() == shunt::DropReason::evicted));
            ++fates.at(static_cast<std::size_t>(*event.payload<int>()));
        });
        const Mchain chain(
            env, named(evicts ? Limit(capacity).drop_oldest() : Limit(capacity).wait(watchdog), random() % 2 == 0));
        {
            const Threads reading(readers, [&](int reader) {
                Ints last(static_cast<std::size_t>(writers), -1);
                bool in_order = true;
                for (const int value : read_randomly(chain, std::mt19937(seed + static_cast<unsigned>(reader)))) {
                    in_order &= std::exchange(last.at(static_cast<std::size_t>(value / each)), value) < value;
                    ++fates.at(static_cast<std::size_t>(value));
                }
                CHECK(in_order);
            });
            run_threads(writers, [&](int writer) {
                Ints values(each);
                std::iota(values.begin(), values.end(), writer * each);
                write_randomly(chain, values, std::mt19937(seed * static_cast<unsigned>(writer)));
            });
            chain.close();
        }
        CHECK(std::all_of(fates.begin(), fates.end(), [](const std::atomic<int>& count) { return count == 1; }));
        const shunt::Stats stats = env.stats();
        CHECK(stats.total().handled + stats.total().dropped == fates.size());
        CHECK(stats.at(shunt::StatsKind::mchain, "chain").high_water <= capacity);
    }
}

TEST_CASE("one batch serves every sleeper that it can") {
    constexpr int sleepers = 8;
    const shunt::Environment env;
    const Mchain other(env);
    for (int round = 0; round < 200; ++round) {
        const Mchain chain(env, Limit(sleepers).wait(shunt::never));
        Ints values = count_to(sleepers);
        {
            // Each thread takes one and leaves, so a wake that is not passed on leaves the rest asleep.
            const Threads readers(sleepers, [&](int reader) {
                shunt::Select select;
                select.on(other, [](const int&) {}).on(chain, [](const int&) {});
                CHECK((reader % 2 == 0 ? read_status(chain, shunt::never)
                                       : select.run(shunt::Until().count(1)).status) == Status::ok);
            });
            CHECK(shunt::send_batch(chain, values.data(), values.size()) == sleepers);
        }
        fill(chain, values);
        {
            const Threads writers(sleepers, [&](int writer) { shunt::send(chain, writer); });
            CHECK(chain.receive_batch(values.data(), values.size()) == sleepers);
        }
        CHECK(chain.size() == sleepers);
    }
}

TEST_CASE("a close ends every wait") {
    const shunt::Environment env;
    for (int round = 0; round < 100; ++round) {
        const Mchain empty(env);
        const Mchain full(env, Limit(1).wait(std::chrono::hours::max()));
        shunt::send(full, 0);
        const Threads waiting(6, [&](int index) {
            CHECK((index % 2 == 0 ? read_status(empty, std::chrono::hours::max()) : shunt::try_send(full, 1)) ==
                  Status::closed);
        });
        empty.close();
        full.close();
    }
}

TEST_CASE("a stop interrupts waits inside a handler, and chains outlive the coops") {
    std::promise<void> started;
    std::vector<Status> outcomes;
    const shunt::Environment env;
    const Mchain empty(env);
    const Mchain full(env, Limit(1).wait(shunt::never));
    const Mchain lossy(env, Limit(1).wait(shunt::never).drop_oldest());
    shunt::send(full, 0);
    shunt::send(lossy, 0);
    const shunt::Coop coop(env);
    coop.agent(shunt::AgentOptions().on_start([&] {
        started.set_value();
        outcomes = {read_status(empty, shunt::never), shunt::receive(empty, [](const int&) {}).status,
                    shunt::try_send(full, 1), shunt::try_send(lossy, 1), read_status(full, shunt::never)};
    }));
    coop.start();
    started.get_future().wait();
    env.shutdown(shunt::Backlog::drain, watchdog);
    CHECK(outcomes ==
          std::vector{Status::interrupted, Status::interrupted, Status::interrupted, Status::ok, Status::ok});
    CHECK(drain(lossy) == Ints{1});
}
