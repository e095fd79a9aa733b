// A producer that is half again as fast as its consumer, under each policy for a full mailbox.
//
// With no limit the queue, and so the memory and the age of each reading, grows for as long as the overload lasts. Any
// limit keeps it flat. The policies differ in who pays, and none loses a reading without counting it.

#include <shunt.hpp>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <future>
#include <optional>
#include <thread>
#include <vector>

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int readings = 300;
constexpr int sensors = 8;
constexpr std::size_t capacity = 16;
constexpr auto time_to_produce = 2ms;
constexpr auto time_to_consume = 3ms;

struct Reading {
    int sensor;
    Clock::time_point taken;
};

struct Policy {
    const char* name;
    std::optional<shunt::Limit> limit;
};

std::vector<Policy> all_policies() {
    return {
        {"no limit", std::nullopt},
        {"refuse", shunt::Limit(capacity)},
        {"wait", shunt::Limit(capacity).wait(shunt::never)},
        {"drop newest", shunt::Limit(capacity).drop_newest()},
        {"drop oldest", shunt::Limit(capacity).drop_oldest()},
        {"latest per key", shunt::Limit(capacity).latest_by([](const Reading& reading) { return reading.sensor; })},
        {"deadline", shunt::Limit(capacity).max_age(15ms)},
    };
}

struct Outcome {
    int handled = 0;
    int dropped = 0;
    int refused = 0;
    /// The longest that the queue had been after half of the readings, and after all of them.
    std::size_t peak_halfway = 0;
    std::size_t peak = 0;
    Clock::duration oldest_handled{};
    Clock::duration sending_time{};
};

Outcome overload(const Policy& policy) {
    Outcome outcome;
    std::atomic<int> dead_letters{0};
    shunt::Environment env;
    env.on_dead_letter([&](const shunt::Event&) { ++dead_letters; });

    const shunt::Coop coop(env);
    const shunt::Agent consumer = coop.agent("consumer");
    if (policy.limit) {
        consumer.limit<Reading>(*policy.limit);
    }
    consumer.on([&](const Reading& reading) {
        ++outcome.handled;
        outcome.oldest_handled = std::max(outcome.oldest_handled, Clock::now() - reading.taken);
        std::this_thread::sleep_for(time_to_consume);
    });
    coop.start();

    const auto peak = [&] { return env.stats().at(shunt::StatsKind::agent, "consumer").high_water; };
    const Clock::time_point start = Clock::now();
    for (int count = 1; count <= readings; ++count) {
        std::this_thread::sleep_until(start + count * time_to_produce);
        outcome.refused += shunt::try_send<Reading>(consumer, count % sensors, Clock::now()) == shunt::Status::full;
        if (count == readings / 2) {
            outcome.peak_halfway = peak();
        }
    }
    outcome.sending_time = Clock::now() - start;
    outcome.peak = peak();

    env.shutdown();
    outcome.dropped = dead_letters;
    return outcome;
}

int main() {
    const std::vector<Policy> policies = all_policies();
    std::vector<std::future<Outcome>> runs(policies.size());
    std::transform(policies.begin(), policies.end(), runs.begin(),
                   [](const Policy& policy) { return std::async(std::launch::async, overload, policy); });

    bool is_right = true;
    std::puts("policy           sent = handled + dropped + refused   peak queue: halfway  end   oldest   sending");
    for (std::size_t index = 0; index < runs.size(); ++index) {
        const Policy& policy = policies[index];
        const Outcome run = runs[index].get();
        std::printf("%-16s %4d %9d %9d %9d %21zu %4zu %5d ms %6d ms\n", policy.name, readings, run.handled, run.dropped,
                    run.refused, run.peak_halfway, run.peak, int(run.oldest_handled / 1ms),
                    int(run.sending_time / 1ms));
        is_right &= run.handled + run.dropped + run.refused == readings && (!policy.limit || run.peak <= capacity);
    }
    return is_right ? 0 : 1;
}
