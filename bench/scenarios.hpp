// Shunt's side of the workloads that both shunt_bench and shunt_corners run, at different sizes.

#ifndef SHUNT_BENCH_SCENARIOS_HPP
#define SHUNT_BENCH_SCENARIOS_HPP

#include "workloads.hpp"

#include <shunt.hpp>

#include <functional>

namespace bench {

/// Makes the dispatcher that a scenario's agents run on.
using Placement = std::function<shunt::Dispatcher(const shunt::EnvironmentRef&)>;

inline shunt::Dispatcher on_one_thread(const shunt::EnvironmentRef& env) { return shunt::one_thread(env); }
inline shunt::Dispatcher on_own_threads(const shunt::EnvironmentRef& env) { return shunt::active_object(env); }
inline shunt::Dispatcher on_thread_pool(const shunt::EnvironmentRef& env) {
    return shunt::thread_pool(env, size::pool_workers);
}

/// A handler that pays each message's value, and stops the environment with the last.
template <class Message>
auto collector(const shunt::EnvironmentRef& env, Debt& debt) {
    return [&env, &debt](const Message& message) {
        if (debt.pay(message.value)) {
            env.stop();
        }
    };
}

/// Starts the agents of a ring, and returns the mbox where each token begins.
inline std::vector<shunt::Mbox> start_ring(const shunt::EnvironmentRef& env, const Placement& place, const Ring& ring,
                                           Debt& debt) {
    const shunt::Coop coop(env, place(env));
    std::vector<shunt::Agent> agents(ring.agents);
    std::generate(agents.begin(), agents.end(), [&] { return coop.agent(); });
    for (Count index = 0; index < ring.agents; ++index) {
        const shunt::Mbox next = agents[(index + 1) % ring.agents];
        agents[index].on([next, index, arrive = collector<Word>(env, debt)](const Word& hops_left) {
            if (hops_left.value > 0) {
                shunt::send<Word>(next, hops_left.value - 1);
            } else {
                arrive(Word{index + 1});
            }
        });
    }
    coop.start();
    std::vector<shunt::Mbox> first_stops(ring.tokens);
    for (Count token = 0; token < ring.tokens; ++token) {
        first_stops[token] = agents[ring.first_stop(token)];
    }
    return first_stops;
}

/// Timed from the first send until the environment is gone.
inline Figure time_ring(const Placement& place, const Ring& ring) {
    Debt debt(ring.checksum());
    Stopwatch watch;
    {
        const shunt::Environment env;
        const std::vector<shunt::Mbox> first_stops = start_ring(env, place, ring, debt);
        watch = {};
        for (const shunt::Mbox& stop : first_stops) {
            shunt::send<Word>(stop, ring.hops);
        }
        env.wait();
    }
    debt.expect_settled();
    return watch.per(ring.tokens * ring.hops);
}

enum class Handler { exclusive, thread_safe };

template <class Message>
shunt::Mbox start_collector(const shunt::EnvironmentRef& env, const Placement& place, Handler kind, Debt& debt) {
    const shunt::Coop coop(env, place(env));
    const shunt::Agent agent = coop.agent();
    (kind == Handler::thread_safe ? agent.thread_safe() : shunt::Subscriber(agent)).on(collector<Message>(env, debt));
    coop.start();
    return agent;
}

/// Plain threads send to one agent. Timed from their start until the environment has ended.
template <class Message>
Figure time_fan_in(const Placement& place, Handler kind, const Stream& stream) {
    Debt debt(stream.checksum());
    const shunt::Environment env;
    const shunt::Mbox inbox = start_collector<Message>(env, place, kind, debt);
    const Stopwatch watch;
    write_all(stream, [inbox](Count value) { shunt::send<Message>(inbox, value); });
    env.wait();
    debt.expect_settled();
    return watch.per(stream.messages());
}

/// The calling thread sends to subscribers that share one thread. The figure is for each delivery.
inline Figure time_broadcast(const Stream& stream) {
    SoloDebt debt(stream.readers * stream.checksum());
    const shunt::Environment env;
    const shunt::Mbox topic(env);
    {
        const shunt::Coop coop(env, on_one_thread(env));
        for (Count reader = 0; reader < stream.readers; ++reader) {
            coop.agent().from(topic).on([&](const Padded<64>& news) {
                if (debt.pay(news.value)) {
                    env.stop();
                }
            });
        }
        coop.start();
    }
    const Stopwatch watch;
    for (Count value = 1, last = stream.each; value <= last; ++value) {
        shunt::send<Padded<64>>(topic, value);
    }
    env.wait();
    debt.expect_settled();
    return watch.per(stream.readers * stream.each);
}

/// A chain whose writers wait for room.
inline shunt::Mchain blocking_chain(const shunt::EnvironmentRef& env, Count capacity) {
    const shunt::Limit limit = shunt::Limit(capacity).wait(std::chrono::minutes(1)).abort();
    return shunt::Mchain(env, shunt::MchainOptions(limit).preallocate());
}

/// Starts, messages and stops agents. Timed from before the environment is made until it is gone.
inline Figure time_spawn(Count agents, Count per_coop) {
    Debt debt(agents);
    const Stopwatch watch;
    {
        const shunt::Environment env;
        const shunt::Dispatcher workers = on_thread_pool(env);
        std::vector<shunt::Mbox> inboxes(per_coop);
        for (Count made = 0; made < agents; made += per_coop) {
            const shunt::Coop coop(env, workers);
            for (shunt::Mbox& inbox : inboxes) {
                inbox = coop.agent().on(collector<Word>(env, debt));
            }
            coop.start();
            for (const shunt::Mbox& inbox : inboxes) {
                shunt::send(inbox, Word{1});
            }
        }
        env.wait();
    }
    debt.expect_settled();
    return watch.per(agents);
}

inline Figure time_timer_churn(Count count) {
    const shunt::Environment env;
    const shunt::Mchain inbox(env);
    const Figure figure =
        time_churn(count, [&](Count index) { return shunt::start_timer<Word>(inbox, distant_delay(index), index); });
    expect(inbox.size() == 0, "no timer to fire");
    return figure;
}

} // namespace bench

#endif
