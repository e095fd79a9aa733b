// The sizes of the workloads, and the parts of them that are the same for Shunt and for every peer.

#ifndef SHUNT_BENCH_WORKLOADS_HPP
#define SHUNT_BENCH_WORKLOADS_HPP

#include "harness.hpp"

#include <algorithm>
#include <ctime>

namespace bench {

/// Tokens start evenly spread over a ring of agents, and each is passed on `hops` times.
struct Ring {
    Count agents, tokens, hops;

    [[nodiscard]] constexpr Count first_stop(Count token) const { return token * agents / tokens; }

    /// What the tokens pay in all, if each pays one more than the index of the agent where it ends.
    [[nodiscard]] constexpr Count checksum() const {
        Count sum = 0;
        for (Count token = 0; token < tokens; ++token) {
            sum += (first_stop(token) + hops) % agents + 1;
        }
        return sum;
    }
};

/// Each writer sends the values from 1 to `each`. A capacity of 0 means unbounded.
struct Stream {
    Count writers, readers, each, capacity;

    [[nodiscard]] constexpr Count messages() const { return writers * each; }
    [[nodiscard]] constexpr Count checksum() const { return writers * sum_to(each); }
};

namespace size {

constexpr Ring pingpong_1t{2, 1, 10'000'000};
constexpr Ring pingpong_2t{2, 1, 1'000'000};
constexpr Ring ring_pool{1'000, 1, 2'000'000};
constexpr Ring ring_pool_busy{1'000, 100, 50'000};
constexpr Ring custom_dispatcher{2, 1, 5'000'000};
constexpr Stream fan_in{4, 1, 1'000'000, 0};
constexpr Stream thread_safe{1, 1, 1'000'000, 0};
constexpr Stream broadcast{1, 100, 50'000, 0};
constexpr Stream chain_spsc{1, 1, 3'000'000, 1'024};
constexpr Stream chain_mpmc{4, 4, 500'000, 1'024};
constexpr Stream chain_tight{40, 1, 5'000, 10};
constexpr Stream chain_select{1, 1, 2'000'000, 1'024};
constexpr Count batch = 64;
constexpr Count churned_timers = 1'000'000;
constexpr Count fired_timers = 10'000;
constexpr Count spawned_agents = 1'000'000;
constexpr Count agents_per_coop = 100;
constexpr Count trickled_messages = 2'000;
constexpr unsigned pool_workers = 2;
constexpr unsigned trickle_workers = 20;

} // namespace size

/// Runs the writers to their end. `put(value)` sends one message.
template <class Put>
void write_all(const Stream& stream, const Put& put) {
    Threads(stream.writers, [put, each = stream.each](Count) {
        for (Count value = 1; value <= each; ++value) {
            put(value);
        }
    }).join();
}

/// Runs the writer of chain_spsc to its end. `put(items)` sends one whole batch.
template <class T, class Put>
void write_batches(const Put& put) {
    static_assert(size::chain_spsc.each % size::batch == 0);
    Threads(size::chain_spsc.writers, [put](Count) {
        std::array<T, size::batch> batch{};
        for (Count value = 0; value < size::chain_spsc.each; put(batch.data())) {
            std::generate(batch.begin(), batch.end(), [&] { return T{++value}; });
        }
    }).join();
}

/// Sums all of chain_spsc. `take(items)` receives up to a batch, and returns how many.
template <class T, class Take>
Count read_batches(const Take& take) {
    std::array<T, size::batch> batch{};
    Count sum = 0;
    for (Count left = size::chain_spsc.messages(); left > 0;) {
        const std::size_t taken = take(batch.data());
        expect(taken > 0 && taken <= left, "as many items as were sent");
        std::for_each_n(batch.begin(), taken, [&](const T& item) { sum += item.value; });
        left -= taken;
    }
    return sum;
}

/// Times a stream from the start of its threads to their end. `write()` sends everything, and each reader
/// calls `read()`, which returns the sum of what it got.
template <class Write, class Read>
Figure time_stream(const Stream& stream, const Write& write, const Read& read) {
    Debt debt(stream.checksum());
    const Stopwatch watch;
    Threads readers(stream.readers, [&](Count) { debt.pay(read()); });
    write();
    readers.join();
    debt.expect_settled();
    return watch.per(stream.messages());
}

/// Spreads consecutive indices over `0..range` in no order, so that no timer queue gets sorted input.
constexpr std::uint32_t scatter(Count index, std::uint32_t range) {
    return static_cast<std::uint32_t>(index * 7'919) % range;
}

/// One to two minutes, so that no churned timer fires.
constexpr std::chrono::milliseconds distant_delay(Count index) {
    return std::chrono::milliseconds(60'000 + scatter(index, 60'000));
}

/// Keeps `count` timers from `arm(index)`, then cancels them all by letting them go.
template <class Arm>
Figure time_churn(Count count, const Arm& arm) {
    std::vector<decltype(arm(count))> timers;
    timers.reserve(count);
    const Stopwatch watch;
    for (Count index = 0; index < count; ++index) {
        timers.push_back(arm(index));
    }
    expect(timers.front().is_active() && timers.back().is_active(), "the timers to be armed");
    timers.clear();
    return watch.per(count);
}

/// Hands out delays within a second, and notes how late each timer's message is received.
class Punctuality {
public:
    std::chrono::microseconds delay_for(Count timer) {
        const std::chrono::microseconds delay(100'000 + scatter(timer, 1'000'000));
        due_[timer] = Clock::now() + delay;
        return delay;
    }

    void received(Count timer) { lateness_.push_back(Clock::now() - due_[timer]); }

    Figure median() {
        expect(lateness_.size() == due_.size(), "every timer to fire");
        std::sort(lateness_.begin(), lateness_.end());
        return {std::chrono::duration<double, std::micro>(lateness_[lateness_.size() / 2]).count(), "us"};
    }

    [[nodiscard]] Clock::duration least() const { return *std::min_element(lateness_.begin(), lateness_.end()); }

private:
    std::vector<Clock::time_point> due_{size::fired_timers};
    std::vector<Clock::duration> lateness_;
};

/// The process's processor time for each message, when `put(value)` is called once a millisecond until `finish()`.
template <class Put, class Finish>
Figure time_trickle(const Put& put, const Finish& finish) {
    const std::clock_t before = std::clock();
    for (Count value = 1; value <= size::trickled_messages; ++value) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        put(value);
    }
    finish();
    const double seconds = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    return {seconds * 1e6 / size::trickled_messages, "cpu-us/op"};
}

/// How far `spawn()` raises the process's peak memory, for each agent.
template <class Spawn>
Figure memory_per_agent(const Spawn& spawn) {
    const double before = peak_memory_bytes();
    spawn();
    return {(peak_memory_bytes() - before) / size::spawned_agents, "bytes/agent"};
}

} // namespace bench

#endif
