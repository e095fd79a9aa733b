// SObjectizer 5.8, with the dispatchers and chains that correspond to Shunt's.

#include "../workloads.hpp"

#include <so_5/all.hpp>

namespace bench {
namespace {

using Env = so_5::environment_t;
using Binder = so_5::disp_binder_shptr_t;

/// Deriving from message_t spares a payload the wrapper that SObjectizer puts round other types.
template <class Payload>
struct Native final : so_5::message_t {
    explicit Native(Count value) : payload{value} {}
    Payload payload;
};
using Narrow = Native<Word>;
using Broad = Native<Padded<64>>;

class Blank final : public so_5::agent_t {
public:
    using agent_t::agent_t;
};

Binder on_one_thread(Env& env) { return so_5::disp::one_thread::make_dispatcher(env).binder(); }
Binder on_own_threads(Env& env) { return so_5::disp::active_obj::make_dispatcher(env).binder(); }
Binder on_pool(Env& env) { return so_5::disp::adv_thread_pool::make_dispatcher(env, size::pool_workers).binder(); }
Binder on_idle_pool(Env& env) { return so_5::disp::thread_pool::make_dispatcher(env, size::trickle_workers).binder(); }

/// A queue for each agent and long turns, as Shunt has by default. SObjectizer's own defaults are slower here.
Binder on_thread_pool(Env& env) {
    using namespace so_5::disp::thread_pool;
    bind_params_t tuning;
    tuning.max_demands_at_once(64).fifo(fifo_t::individual);
    return make_dispatcher(env, size::pool_workers).binder(tuning);
}

void close(const so_5::mchain_t& chain) { so_5::close_retain_content(so_5::terminate_if_throws, chain); }

template <class Handler>
void receive_all(const so_5::mchain_t& chain, Handler handler) {
    so_5::receive(so_5::from(chain).handle_all(), handler);
}

class DemandChain final : public so_5::event_queue_t {
public:
    using Demand = so_5::execution_demand_t;

    explicit DemandChain(Env& env) : chain(so_5::create_mchain(env)) {}

    void push(Demand demand) override { so_5::send<Demand>(chain, std::move(demand)); }
    void push_evt_start(Demand start) override { push(std::move(start)); }
    void push_evt_finish(Demand finish) noexcept override { push(std::move(finish)); }

    void serve() const {
        receive_all(chain, [id = so_5::query_current_thread_id()](Demand demand) { demand.call_handler(id); });
    }

    const so_5::mchain_t chain;
};

class ChainWorker final : public so_5::disp_binder_t {
public:
    explicit ChainWorker(Env& env) : queue_(env), thread_(&DemandChain::serve, &queue_) {}

    ~ChainWorker() noexcept override {
        close(queue_.chain);
        thread_.join();
    }

    void bind(so_5::agent_t& member) noexcept override { member.so_bind_to_dispatcher(queue_); }
    void unbind(so_5::agent_t& /*member*/) noexcept override {}
    void preallocate_resources(so_5::agent_t& /*member*/) override {}
    void undo_preallocation(so_5::agent_t& /*member*/) noexcept override {}

private:
    DemandChain queue_;
    std::thread thread_;
};

Binder on_chain_worker(Env& env) { return std::make_shared<ChainWorker>(env); }

void settle(Env& env, Debt& debt, Count amount) {
    if (debt.pay(amount)) {
        env.stop();
    }
}

template <class Message>
so_5::mbox_t add_collector(so_5::coop_t& coop, Debt& debt, so_5::thread_safety_t safety = so_5::not_thread_safe) {
    Blank* const agent = coop.make_agent<Blank>();
    agent->so_subscribe_self().event(
        [&env = coop.environment(), &debt](const Message& message) { settle(env, debt, message.payload.value); },
        safety);
    return agent->so_direct_mbox();
}

Figure time_ring(Binder (*place)(Env&), const Ring& ring) {
    Debt debt(ring.checksum());
    Stopwatch watch;
    so_5::launch([&](Env& env) {
        auto coop = env.make_coop(place(env));
        std::vector<Blank*> members(ring.agents);
        std::generate(members.begin(), members.end(), [&] { return coop->make_agent<Blank>(); });
        for (Count index = 0; index < ring.agents; ++index) {
            const so_5::mbox_t next = members[(index + 1) % ring.agents]->so_direct_mbox();
            members[index]->so_subscribe_self().event([&env, &debt, next, index](const Narrow& token) {
                const Count hops_left = token.payload.value;
                hops_left > 0 ? so_5::send<Narrow>(next, hops_left - 1) : settle(env, debt, index + 1);
            });
        }
        env.register_coop(std::move(coop));
        watch = {};
        for (Count token = 0; token < ring.tokens; ++token) {
            so_5::send<Narrow>(members[ring.first_stop(token)]->so_direct_mbox(), ring.hops);
        }
    });
    debt.expect_settled();
    return watch.per(ring.tokens * ring.hops);
}

/// A running environment with one agent, which stops it once `owed` has been paid.
template <class Message>
struct Collecting {
    Collecting(Binder (*place)(Env&), so_5::thread_safety_t safety, Count owed) : debt(owed) {
        auto coop = runtime.environment().make_coop(place(runtime.environment()));
        inbox = add_collector<Message>(*coop, debt, safety);
        runtime.environment().register_coop(std::move(coop));
    }

    void wait() {
        runtime.join();
        debt.expect_settled();
    }

    Debt debt;
    so_5::wrapped_env_t runtime;
    so_5::mbox_t inbox;
};

template <class Message>
Figure time_fan_in(Binder (*place)(Env&), so_5::thread_safety_t safety, const Stream& stream) {
    Collecting<Message> sink(place, safety, stream.checksum());
    const Stopwatch watch;
    write_all(stream, [inbox = sink.inbox](Count value) { so_5::send<Message>(inbox, value); });
    sink.wait();
    return watch.per(stream.messages());
}

Figure trickle_cpu() {
    Collecting<Narrow> sink(on_idle_pool, so_5::not_thread_safe, sum_to(size::trickled_messages));
    return time_trickle([&](Count value) { so_5::send<Narrow>(sink.inbox, value); }, [&] { sink.wait(); });
}

Figure broadcast() {
    constexpr Stream stream = size::broadcast;
    SoloDebt debt(stream.readers * stream.checksum());
    so_5::wrapped_env_t runtime;
    Env& env = runtime.environment();
    const so_5::mbox_t topic = env.create_mbox();
    auto coop = env.make_coop(on_one_thread(env));
    for (Count reader = 0; reader < stream.readers; ++reader) {
        coop->make_agent<Blank>()->so_subscribe(topic).event([&](const Broad& news) {
            if (debt.pay(news.payload.value)) {
                env.stop();
            }
        });
    }
    env.register_coop(std::move(coop));
    const Stopwatch watch;
    for (Count value = 1; value <= stream.each; ++value) {
        so_5::send<Broad>(topic, value);
    }
    runtime.join();
    debt.expect_settled();
    return watch.per(stream.readers * stream.each);
}

so_5::mchain_t blocking_chain(so_5::wrapped_env_t& runtime, Count capacity) {
    using namespace so_5::mchain_props;
    return so_5::create_mchain(runtime, std::chrono::minutes(1), capacity, memory_usage_t::preallocated,
                               overflow_reaction_t::abort_app);
}

Figure one_chain(const Stream& stream) {
    so_5::wrapped_env_t runtime;
    const so_5::mchain_t chain = blocking_chain(runtime, stream.capacity);
    const auto write = [&] {
        write_all(stream, [chain](Count value) { so_5::send<Narrow>(chain, value); });
        close(chain);
    };
    return time_stream(stream, write, [&] {
        Count sum = 0;
        receive_all(chain, [&sum](const Narrow& word) { sum += word.payload.value; });
        return sum;
    });
}

Figure chain_select() {
    so_5::wrapped_env_t runtime;
    const so_5::mchain_t odd = blocking_chain(runtime, size::chain_select.capacity);
    const so_5::mchain_t even = blocking_chain(runtime, size::chain_select.capacity);
    const auto write = [&] {
        write_all(size::chain_select,
                  [odd, even](Count value) { so_5::send<Narrow>(value % 2 == 1 ? odd : even, value); });
        close(odd);
        close(even);
    };
    return time_stream(size::chain_select, write, [&] {
        Count sum = 0;
        const auto add = [&sum](const Narrow& word) { sum += word.payload.value; };
        so_5::select(so_5::from_all().handle_all(), so_5::receive_case(odd, add), so_5::receive_case(even, add));
        return sum;
    });
}

Figure timer_churn() {
    so_5::wrapped_env_t runtime;
    const so_5::mchain_t inbox = so_5::create_mchain(runtime);
    // A period of zero is the way to a one-shot timer that can be cancelled.
    const Figure figure = time_churn(size::churned_timers, [&](Count index) {
        return so_5::send_periodic<Narrow>(inbox, distant_delay(index), Clock::duration::zero(), index);
    });
    expect(inbox->empty(), "no timer to fire");
    return figure;
}

Figure timer_lateness() {
    so_5::wrapped_env_t runtime;
    const so_5::mchain_t inbox = so_5::create_mchain(runtime);
    Punctuality timers;
    for (Count timer = 0; timer < size::fired_timers; ++timer) {
        so_5::send_delayed<Narrow>(inbox, timers.delay_for(timer), timer);
    }
    so_5::receive(so_5::from(inbox).handle_n(size::fired_timers),
                  [&](const Narrow& timer) { timers.received(timer.payload.value); });
    return timers.median();
}

Figure spawn() {
    Debt debt(size::spawned_agents);
    const Stopwatch watch;
    so_5::launch([&](Env& env) {
        const Binder workers = on_thread_pool(env);
        std::vector<so_5::mbox_t> inboxes(size::agents_per_coop);
        for (Count made = 0; made < size::spawned_agents; made += inboxes.size()) {
            auto coop = env.make_coop(workers);
            std::generate(inboxes.begin(), inboxes.end(), [&] { return add_collector<Narrow>(*coop, debt); });
            env.register_coop(std::move(coop));
            for (const so_5::mbox_t& inbox : inboxes) {
                so_5::send<Narrow>(inbox, Count{1});
            }
        }
    });
    debt.expect_settled();
    return watch.per(size::spawned_agents);
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    using namespace bench;
    const std::vector<Workload> workloads{
        {"pingpong_1t", [] { return time_ring(on_one_thread, size::pingpong_1t); }},
        {"pingpong_2t", [] { return time_ring(on_own_threads, size::pingpong_2t); }},
        {"ring_pool", [] { return time_ring(on_thread_pool, size::ring_pool); }},
        {"ring_pool_busy", [] { return time_ring(on_thread_pool, size::ring_pool_busy); }},
        {"fan_in", [] { return time_fan_in<Broad>(on_one_thread, so_5::not_thread_safe, size::fan_in); }},
        {"thread_safe", [] { return time_fan_in<Narrow>(on_pool, so_5::thread_safe, size::thread_safe); }},
        {"custom_dispatcher", [] { return time_ring(on_chain_worker, size::custom_dispatcher); }},
        {"broadcast", broadcast},
        {"chain_spsc", [] { return one_chain(size::chain_spsc); }},
        {"chain_mpmc", [] { return one_chain(size::chain_mpmc); }},
        {"chain_tight", [] { return one_chain(size::chain_tight); }},
        {"chain_select", chain_select},
        {"timer_churn", timer_churn},
        {"timer_lateness", timer_lateness},
        {"spawn", spawn},
        {"agent_memory", [] { return memory_per_agent(spawn); }},
        {"trickle_cpu", trickle_cpu},
    };
    return run_named(argc, argv, workloads);
}
