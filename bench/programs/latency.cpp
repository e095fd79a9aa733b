// How long work waits beside handlers that compute or block. Figures are in microseconds.

#include "program.hpp"

#include <algorithm>

namespace bench {
namespace {

using std::chrono::microseconds;

void spin_until(Clock::time_point end) {
    while (Clock::now() < end) {
    }
}

/// Keeps the processor busy, as a handler that computes does.
void work_for(microseconds time) { spin_until(Clock::now() + time); }

/// A message that says since when it has been waiting.
struct Probe {
    Clock::time_point since;
};

/// The waits of the probes that one agent gets.
class alignas(128) Waits {
public:
    /// Touches all the memory now, so that no page fault is measured.
    explicit Waits(Count probes) : waits_(probes) {}

    void record_at(const runtime::Agent& agent) {
        agent.on([this](const Probe& probe) { waits_.at(recorded_++) = Clock::now() - probe.since; });
    }

    Figure percentile(Count percent) {
        expect(recorded_ == waits_.size(), "every probe once");
        std::sort(waits_.begin(), waits_.end());
        const Count rank = std::min<Count>(recorded_ * percent / 100, recorded_ - 1);
        return {std::chrono::duration<double, std::micro>(waits_[rank]).count(), "us"};
    }

private:
    std::vector<Clock::duration> waits_;
    Count recorded_ = 0;
};

/// In each round an agent gives a job to each of its helpers, does `own` work, and waits for their answers.
Figure time_rounds(const Sizes& sizes, microseconds own) {
    const Count helpers = sizes.at("helpers"), rounds = sizes.at("rounds");
    const microseconds job(sizes.at("work_us"));
    Count awaited = 1, begun = 0;
    PoolRig rig(sizes);
    const auto agents = rig.add_agents(helpers);
    const runtime::Agent leader = rig.coop.agent();
    const runtime::Mbox answers = leader.mbox();
    for (const runtime::Agent& helper : agents) {
        helper.on([job, answers](const Word& round) {
            work_for(job);
            runtime::send(answers, round);
        });
    }
    leader.on([&, targets = mboxes_of(agents)](const Word& round) {
        expect(round.value == begun, "an answer from this round");
        if (--awaited > 0) {
            return;
        }
        if (begun == rounds) {
            rig.env.stop();
            return;
        }
        ++begun;
        awaited = helpers;
        for (const runtime::Mbox& target : targets) {
            runtime::send(target, Word{begun});
        }
        work_for(own);
    });
    const Figure figure = rig.time(rounds, [&] { runtime::send(answers, Word{0}); });
    expect(begun == rounds && awaited == 0, "every round");
    return {figure.value / 1e3, "us/round"};
}

Figure split(const Sizes& sizes) { return time_rounds(sizes, microseconds(sizes.at("work_us"))); }
Figure scatter(const Sizes& sizes) { return time_rounds(sizes, microseconds(0)); }

/// The wait of a message whose sender goes on to block in a system call, while another worker is idle.
Figure send_then_block(const Sizes& sizes) {
    const Count rounds = sizes.at("rounds");
    const microseconds block(sizes.at("block_us"));
    Waits waits(rounds);
    PoolRig rig(sizes);
    const runtime::Agent sender = rig.coop.agent(), receiver = rig.coop.agent();
    waits.record_at(receiver);
    sender.on([&, target = receiver.mbox()](const Word& round) {
        runtime::send(target, Probe{Clock::now()});
        std::this_thread::sleep_for(block);
        if (round.value == rounds) {
            rig.env.stop();
        }
    });
    rig.time(rounds, [&, trigger = sender.mbox()] {
        for (Count round = 1; round <= rounds; ++round) {
            runtime::send(trigger, Word{round});
            std::this_thread::sleep_for(block + block / 2);
        }
    });
    return waits.percentile(sizes.at("percentile"));
}

/// A plain thread sends to an agent at a steady rate. A wait counts from when the send was due, so a late sender shows.
Figure time_steady(const Sizes& sizes, const runtime::DispatcherOptions& options) {
    const Count rate = sizes.at("per_second"), probes = std::max<Count>(rate * sizes.at("duration_ms") / 1'000, 1);
    Waits waits(probes);
    runtime::Environment env;
    runtime::Coop coop(env, runtime::one_thread(env, options));
    const runtime::Agent receiver = coop.agent();
    waits.record_at(receiver);
    const runtime::Mbox target = receiver.mbox();
    coop.start();
    const Clock::time_point first = Clock::now() + std::chrono::milliseconds(5);
    for (Count index = 0; index < probes; ++index) {
        const Clock::time_point due = first + std::chrono::nanoseconds(index * 1'000'000'000 / rate);
        spin_until(due);
        runtime::send(target, Probe{due});
    }
    env.stop();
    env.wait();
    return waits.percentile(sizes.at("percentile"));
}

Figure steady(const Sizes& sizes) { return time_steady(sizes, {}); }
Figure steady_spinning(const Sizes& sizes) {
    return time_steady(sizes, runtime::DispatcherOptions().spin(microseconds(sizes.at("spin_us"))));
}

/// The wait of an occasional message to one agent, while `busy` others keep the pool's workers occupied.
Figure beside_flood(const Sizes& sizes) {
    const Count busy = sizes.at("busy"), probes = sizes.at("probes");
    const microseconds work(sizes.at("work_us")), interval(sizes.at("interval_us"));
    Waits waits(probes);
    std::atomic<bool> flooding{true};
    PoolRig rig(sizes);
    const auto agents = rig.add_agents(busy);
    const auto mboxes = mboxes_of(agents);
    for (Count index = 0; index < busy; ++index) {
        agents[index].on([&, &next = mboxes[(7 * index + 1) % busy]](const Word& token) {
            work_for(work);
            if (flooding) {
                runtime::send(next, token);
            }
        });
    }
    const runtime::Agent quiet = rig.coop.agent();
    waits.record_at(quiet);
    rig.time(probes, [&, target = quiet.mbox()] {
        for (const runtime::Mbox& mbox : mboxes) {
            runtime::send(mbox, Word{0});
        }
        for (Count sent = 0; sent < probes; ++sent) {
            std::this_thread::sleep_for(interval);
            runtime::send(target, Probe{Clock::now()});
        }
        flooding = false;
        rig.env.stop();
    });
    return waits.percentile(sizes.at("percentile"));
}

} // namespace

std::vector<Program> latency_programs() {
    return {
        {"split_100us", split, {{"workers", 2}, {"helpers", 1}, {"work_us", 100}, {"rounds", 3'000}}},
        {"scatter_20us", scatter, {{"workers", 2}, {"helpers", 2}, {"work_us", 20}, {"rounds", 10'000}}},
        {"send_then_block",
         send_then_block,
         {{"workers", 2}, {"block_us", 2'000}, {"rounds", 200}, {"percentile", 50}}},
        {"latency_5k_spinning",
         steady_spinning,
         {{"per_second", 5'000}, {"duration_ms", 500}, {"percentile", 50}, {"spin_us", 1'000}}},
        {"latency_5k", steady, {{"per_second", 5'000}, {"duration_ms", 500}, {"percentile", 50}}},
        {"latency_50k", steady, {{"per_second", 50'000}, {"duration_ms", 500}, {"percentile", 90}}},
        {"latency_3m", steady, {{"per_second", 3'000'000}, {"duration_ms", 500}, {"percentile", 50}}},
        {"beside_flood",
         beside_flood,
         {{"workers", 2}, {"busy", 200}, {"work_us", 1}, {"probes", 2'000}, {"interval_us", 200}, {"percentile", 90}}},
    };
}

} // namespace bench
