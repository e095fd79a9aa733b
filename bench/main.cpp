// shunt_bench: the headline workloads, through the C++ wrapper with default options.

#include "scenarios.hpp"

namespace bench {
namespace {

/// The smallest dispatcher that a user could write: a chain of demands, and a thread that runs them.
class ChainWorker {
public:
    explicit ChainWorker(const shunt::EnvironmentRef& env) : queue_(env), thread_(&ChainWorker::serve, this) {}

    ~ChainWorker() {
        queue_.close();
        thread_.join();
    }

    void push(shunt::Demand demand) const { shunt::send(queue_, std::move(demand)); }

private:
    void serve() const {
        shunt::receive(queue_, [](shunt::Demand&& demand) { demand.run(); });
    }

    shunt::Mchain queue_;
    std::thread thread_;
};

shunt::Dispatcher on_chain_worker(const shunt::EnvironmentRef& env) {
    return shunt::make_dispatcher<ChainWorker>(env, "chain", env);
}

Figure thread_safe() {
    const auto place = [](const shunt::EnvironmentRef& env) { return shunt::pool(env, size::pool_workers); };
    return time_fan_in<Word>(place, Handler::thread_safe, size::thread_safe);
}

Figure one_chain(const Stream& stream) {
    const shunt::Environment env;
    const shunt::Mchain chain = blocking_chain(env, stream.capacity);
    const auto write = [&] {
        write_all(stream, [chain](Count value) { shunt::send<Word>(chain, value); });
        chain.close();
    };
    return time_stream(stream, write, [&] {
        Count sum = 0;
        shunt::receive(chain, [&sum](const Word& word) { sum += word.value; });
        return sum;
    });
}

Figure chain_select() {
    constexpr Stream stream = size::chain_select;
    const shunt::Environment env;
    const shunt::Mchain odd = blocking_chain(env, stream.capacity);
    const shunt::Mchain even = blocking_chain(env, stream.capacity);
    const auto write = [&] {
        write_all(stream, [odd, even](Count value) { shunt::send<Word>(value % 2 == 1 ? odd : even, value); });
        odd.close();
        even.close();
    };
    return time_stream(stream, write, [&] {
        Count sum = 0;
        const auto add = [&sum](const Word& word) { sum += word.value; };
        shunt::Select().on(odd, add).on(even, add).run();
        return sum;
    });
}

Figure chain_batch() {
    const shunt::Environment env;
    const shunt::Mchain chain = blocking_chain(env, size::chain_spsc.capacity);
    const auto write = [&] {
        write_batches<Word>([chain](const Word* batch) {
            expect(shunt::send_batch(chain, batch, size::batch) == size::batch, "a whole batch to be sent");
        });
        chain.close();
    };
    return time_stream(size::chain_spsc, write, [&] {
        return read_batches<Word>([&](Word* batch) { return chain.receive_batch(batch, size::batch); });
    });
}

Figure timer_lateness() {
    const shunt::Environment env;
    const shunt::Mchain inbox(env);
    Punctuality timers;
    for (Count timer = 0; timer < size::fired_timers; ++timer) {
        shunt::send_delayed<Word>(inbox, timers.delay_for(timer), timer);
    }
    shunt::receive(inbox, shunt::Until().count(size::fired_timers),
                   [&](const Word& timer) { timers.received(timer.value); });
    const Figure median = timers.median();
    expect(timers.least() >= Clock::duration::zero(), "no timer to be early");
    return median;
}

Figure spawn() { return time_spawn(size::spawned_agents, size::agents_per_coop); }

Figure trickle_cpu() {
    Debt debt(sum_to(size::trickled_messages));
    const shunt::Environment env;
    const auto place = [](const shunt::EnvironmentRef& in) { return shunt::thread_pool(in, size::trickle_workers); };
    const shunt::Mbox inbox = start_collector<Word>(env, place, Handler::exclusive, debt);
    const Figure figure = time_trickle([&](Count value) { shunt::send<Word>(inbox, value); }, [&] { env.wait(); });
    debt.expect_settled();
    return figure;
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    using namespace bench;
    return run_named(
        argc, argv,
        {
            {"pingpong_1t", [] { return time_ring(on_one_thread, size::pingpong_1t); }},
            {"pingpong_2t", [] { return time_ring(on_own_threads, size::pingpong_2t); }},
            {"ring_pool", [] { return time_ring(on_thread_pool, size::ring_pool); }},
            {"ring_pool_busy", [] { return time_ring(on_thread_pool, size::ring_pool_busy); }},
            {"fan_in", [] { return time_fan_in<Padded<64>>(on_one_thread, Handler::exclusive, size::fan_in); }},
            {"thread_safe", thread_safe},
            {"custom_dispatcher", [] { return time_ring(on_chain_worker, size::custom_dispatcher); }},
            {"broadcast", [] { return time_broadcast(size::broadcast); }},
            {"chain_spsc", [] { return one_chain(size::chain_spsc); }},
            {"chain_mpmc", [] { return one_chain(size::chain_mpmc); }},
            {"chain_tight", [] { return one_chain(size::chain_tight); }},
            {"chain_select", chain_select},
            {"chain_batch", chain_batch},
            {"timer_churn", [] { return time_timer_churn(size::churned_timers); }},
            {"timer_lateness", timer_lateness},
            {"spawn", spawn},
            {"agent_memory", [] { return memory_per_agent(spawn); }},
            {"trickle_cpu", trickle_cpu},
        });
}
