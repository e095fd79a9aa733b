// Corners on the path of one message: payloads, states, limits, requests, timers and observation.

#include "rig.hpp"

#include <memory>

namespace bench {
namespace {

using namespace std::chrono_literals;

// Each payload has a weight of one when it arrives intact.
struct Signal {
    [[nodiscard]] static Count weight() { return 1; }
};
template <std::size_t Bytes>
struct Blob {
    std::array<unsigned char, Bytes> bytes{1};
    [[nodiscard]] Count weight() const { return bytes.front(); }
};
struct Text {
    std::string text = "long enough to be kept on the heap";
    [[nodiscard]] Count weight() const { return text.back() == 'p' ? 1 : 0; }
};
struct Boxed {
    std::unique_ptr<Count> box = std::make_unique<Count>(1);
    [[nodiscard]] Count weight() const { return *box; }
};

/// Starts the rig with `begin()`, whose handlers then keep each other busy until they have counted `operations`.
Figure time_unattended(Rig& rig, Count operations, const std::function<void()>& begin) {
    rig.coop.start();
    const Stopwatch watch;
    begin();
    rig.env.wait();
    const Figure figure = watch.per(operations);
    rig.finish(operations);
    return figure;
}

template <class T>
void add_payload(Catalog& catalog, const std::string& name) {
    catalog.add("payload/to_self/" + name, [](Count messages) {
        Rig rig;
        rig.agent.on([&rig, messages](const T& payload) {
            rig.tally.add(payload.weight());
            rig.tally.total() < messages ? shunt::send<T>(rig.agent) : rig.env.stop();
        });
        return time_unattended(rig, messages, [&] { shunt::send<T>(rig.agent); });
    });
    for (const bool broadcast : {false, true}) {
        catalog.add((broadcast ? "payload/to_topic/" : "payload/to_agent/") + name, [broadcast](Count messages) {
            Rig rig;
            const shunt::Mbox to = broadcast ? shunt::Mbox(rig.env) : rig.agent.mbox();
            rig.agent.from(to).on([&rig](const T& payload) { rig.tally.add(payload.weight()); });
            return rig.flood(messages, [&](Count) { shunt::send<T>(to); });
        });
    }
    catalog.add("payload/to_chain/" + name, [](Count messages) {
        Rig rig;
        const shunt::Mchain chain(rig.env);
        Threads reader(1, [&](Count) {
            while (const auto payload = chain.receive<T>()) {
                rig.tally.add(payload->weight());
            }
        });
        const Figure figure = rig.flood(messages, [&](Count) { shunt::send<T>(chain); });
        reader.join();
        return figure;
    });
}

/// Each message switches the agent to the next of `count` states, each nested `depth` deep.
Figure switch_states(Count count, Count depth, bool time_limited, Count messages) {
    Rig rig;
    const auto states = several(count, [&](Count index) {
        shunt::State state = rig.agent.add_state("s" + std::to_string(index));
        for (Count level = 1; level < depth; ++level) {
            state = rig.agent.add_state(shunt::StateOptions("inner").initial_of(state));
        }
        return state;
    });
    for (Count index = 0; index < count; ++index) {
        rig.agent.in(states[index]).then(states[(index + 1) % count]).on([&rig, index, count](const Word&) {
            rig.tally.add(rig.tally.total() % count == index ? 1 : 2);
        });
        if (time_limited) {
            rig.agent.time_limit(states[index], 1h, shunt::default_state);
        }
    }
    rig.agent.switch_to(states.front());
    return rig.flood_to(rig.agent, messages);
}

using Overflow = std::function<shunt::Limit(shunt::Limit, const shunt::Mchain& spill)>;

/// Times sends to a mailbox or a chain that is full, and stays so.
Figure overflow(const Overflow& react, bool to_chain, Count capacity, Count messages) {
    Rig rig;
    const shunt::Mchain spill(rig.env);
    const shunt::Limit limit = react(shunt::Limit(capacity), spill);
    const shunt::Mchain chain = to_chain ? shunt::Mchain(rig.env, limit) : shunt::Mchain();
    const shunt::Mbox to = to_chain ? chain.mbox() : rig.agent.limit<Word>(limit).mbox();
    rig.agent.on([&rig](const Word&) { rig.tally.add(); });
    Figure figure{};
    {
        const auto hold = rig.start_held();
        for (Count key = 0; key < capacity; ++key) {
            shunt::send<Word>(to, key);
        }
        const Stopwatch watch;
        for (Count index = 0; index < messages; ++index) {
            static_cast<void>(shunt::try_send<Word>(to, scatter(index, static_cast<std::uint32_t>(capacity))));
        }
        figure = watch.per(messages);
        const shunt::Stats stats = rig.env.stats();
        const shunt::StatsRow& total = stats.total();
        expect(total.refused + total.dropped + spill.size() == messages, "each surplus message to be accounted for");
        expect(!to_chain || chain.size() == capacity, "the chain to stay full");
    }
    rig.finish(to_chain ? 0 : capacity);
    return figure;
}

void add_limits(Catalog& catalog) {
    using shunt::Limit;
    const std::vector<std::pair<std::string, Limit>> within{
        {"roomy", Limit(10'000)},
        {"roomy_evicting", Limit(10'000).drop_oldest()},
        {"max_age", Limit(10'000).max_age(1h)},
        {"wait/10", Limit(10).wait(1min)},
        {"wait/100", Limit(100).wait(1min)},
    };
    for (const auto& [name, limit] : within) {
        catalog.add("limit/mailbox/" + name, [limit = limit](Count messages) {
            Rig rig;
            return rig.flood_to(rig.agent.limit<Word>(limit).on(rig.counter()), messages);
        });
    }
    const auto sweep = [&](const std::string& name, bool to_chain, const Overflow& react) {
        catalog.sweep((to_chain ? "limit/chain/" : "limit/mailbox/") + name, {10, 1'000, 100'000},
                      [=](Count capacity, Count messages) { return overflow(react, to_chain, capacity, messages); });
    };
    for (const bool to_chain : {false, true}) {
        sweep("refuse", to_chain, [](Limit limit, const auto&) { return limit; });
        sweep("drop_newest", to_chain, [](Limit limit, const auto&) { return limit.drop_newest(); });
        sweep("drop_oldest", to_chain, [](Limit limit, const auto&) { return limit.drop_oldest(); });
        sweep("redirect", to_chain, [](Limit limit, const auto& spill) { return limit.redirect(spill); });
    }
    sweep("latest_by", false,
          [](Limit limit, const auto&) { return limit.latest_by([](const Word& key) { return key.value; }); });
}

void answer_requests(const shunt::Agent& server) {
    server.on([](const Word& word, const shunt::Message& request) { shunt::reply<Word>(request, word.value + 1); });
}

Figure ask_blocking(Count requests) {
    Rig rig;
    answer_requests(rig.agent);
    return rig.flood(requests,
                     [&](Count index) { rig.tally.add(shunt::ask<Word>(rig.agent, 1min, Word{index}).value - index); });
}

/// An agent keeps `outstanding` requests open to another on its thread.
Figure ask_from_agent(Count outstanding, Count requests) {
    Rig rig;
    requests = std::max(requests, outstanding);
    const shunt::Agent server = rig.coop.agent();
    answer_requests(server);
    Count asked = 0;
    std::function<void()> ask = [&] {
        const auto on_reply = [&](const Word& answer) {
            rig.tally.add(answer.value);
            if (asked < requests) {
                ask();
            } else if (rig.tally.total() == requests) {
                rig.env.stop();
            }
        };
        ++asked;
        rig.agent.ask(server, 1min, Word{0}, on_reply, [](shunt::Status) { expect(false, "a reply"); });
    };
    rig.agent.on([&](const Signal&) {
        while (asked < outstanding) {
            ask();
        }
    });
    return time_unattended(rig, requests, [&] { shunt::send<Signal>(rig.agent); });
}

/// Arms and cancels one timer at a time, as a timeout does, while `pending` others wait.
Figure timer_among(Count pending, Count operations) {
    const shunt::Environment env;
    const shunt::Mchain inbox(env);
    const auto arm = [&](Count index) { return shunt::start_timer<Word>(inbox, distant_delay(index), index); };
    const auto others = several(pending, arm);
    Count index = 0;
    return time_rounds(1, operations, [&] { expect(arm(++index).is_active(), "the timer to be armed"); });
}

/// Arms `burst` delayed sends and waits for them, over and over. The figure includes one short delay for each burst.
Figure delayed_bursts(Count burst, Count messages) {
    Rig rig;
    rig.agent.on(rig.counter());
    rig.coop.start();
    Count sent = 0;
    const Figure figure = time_rounds(burst, messages, [&] {
        for (const Count last = sent + burst; sent < last; ++sent) {
            shunt::send_delayed(rig.agent, std::chrono::microseconds(1 + scatter(sent, 100)), Word{1});
        }
        rig.tally.await(sent);
    });
    rig.finish(sent);
    return figure;
}

/// Periodic timers on virtual time, so that the figure is work and not waiting.
Figure periodic_ticks(Count timers, Count ticks) {
    Count handled = 0;
    const shunt::Environment env(shunt::Clock::virtual_time);
    const shunt::Coop coop(env);
    const shunt::Agent agent = coop.agent().on([&](const Word& word) { handled += word.value; });
    coop.start();
    const auto running = several(timers, [&](Count) { return shunt::start_periodic(agent, 1s, 1s, Word{1}); });
    const Figure figure = time_rounds(timers, ticks, [&] { env.advance(1s); });
    expect(handled == rounds_of(timers, ticks) * timers, "every tick");
    return figure;
}

void add_observed(Catalog& catalog, const std::string& name, void (*observe)(const shunt::Environment&)) {
    catalog.add("observe/" + name, [observe](Count messages) {
        Rig rig;
        observe(rig.env);
        return rig.flood_to(rig.agent.on(rig.counter()), messages);
    });
}

Figure dead_letters(Count messages) {
    Rig rig;
    rig.env.on_dead_letter([&rig](const shunt::Event&) { rig.tally.add_concurrently(); });
    return rig.flood_to(rig.agent, messages);
}

/// The figure is for each row of a snapshot.
Figure snapshots(Count agents, Count rows) {
    const Rig rig;
    several(agents, [&](Count index) { return rig.coop.agent({"agent " + std::to_string(index)}); });
    rig.coop.start();
    return time_rounds(agents, rows, [&] {
        const shunt::Stats stats = rig.env.stats();
        expect(static_cast<Count>(stats.end() - stats.begin()) > agents, "a row for each named agent");
    });
}

} // namespace

void add_message_corners(Catalog& catalog) {
    add_payload<Signal>(catalog, "0");
    add_payload<Blob<8>>(catalog, "8");
    add_payload<Blob<64>>(catalog, "64");
    add_payload<Blob<1'024>>(catalog, "1024");
    add_payload<Blob<65'536>>(catalog, "65536");
    add_payload<Text>(catalog, "string");
    add_payload<Boxed>(catalog, "unique_ptr");

    catalog.sweep("state/count", tenfold(10, 10'000),
                  [](Count states, Count n) { return switch_states(states, 1, false, n); });
    catalog.sweep("state/depth", {1, 10}, [](Count depth, Count n) { return switch_states(2, depth, false, n); });
    catalog.add("state/time_limit", [](Count n) { return switch_states(2, 1, true, n); });
    add_limits(catalog);

    catalog.add("ask/blocking", ask_blocking);
    catalog.sweep("ask/outstanding", tenfold(1, 10'000), ask_from_agent);

    catalog.sweep("timer/churn", tenfold(10'000, 1'000'000),
                  [](Count timers, Count n) { return time_rounds(timers, n, [timers] { time_timer_churn(timers); }); });
    catalog.sweep("timer/among", {0, 1'000, 100'000}, timer_among);
    catalog.sweep("timer/delayed", tenfold(1'000, 100'000), delayed_bursts);
    catalog.sweep("timer/periodic", tenfold(10, 10'000), periodic_ticks);

    add_observed(catalog, "timing_off", [](const shunt::Environment& env) { env.set_timing(false); });
    add_observed(catalog, "timing_on", [](const shunt::Environment& env) { env.set_timing(true); });
    add_observed(catalog, "tracing", [](const shunt::Environment& env) { env.on_trace([](const shunt::Event&) {}); });
    add_observed(catalog, "timeline", [](const shunt::Environment& env) { env.start_timeline(); });
    catalog.add("observe/dead_letters", dead_letters);
    catalog.sweep("observe/snapshot", tenfold(10, 10'000), snapshots);
}

} // namespace bench
