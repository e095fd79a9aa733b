// As much of Shunt's API as bench/programs uses, on SObjectizer 5.8.

#ifndef SHUNT_BENCH_PEERS_SOBJECTIZER_AS_SHUNT_HPP
#define SHUNT_BENCH_PEERS_SOBJECTIZER_AS_SHUNT_HPP

#include <so_5/all.hpp>

#include <chrono>
#include <utility>

namespace bench::runtime {

using Dispatcher = so_5::disp_binder_shptr_t;
using Timer = so_5::timer_id_t;

struct Environment : so_5::wrapped_env_t {
    void wait() { join(); }
};

struct Mbox {
    Mbox() = default;
    explicit Mbox(so_5::mbox_t mbox) : raw(std::move(mbox)) {}
    explicit Mbox(Environment& env) : raw(env.environment().create_mbox()) {}

    so_5::mbox_t raw;
};

template <class T>
void send(const Mbox& to, T message) {
    so_5::send<T>(to.raw, std::move(message));
}

/// A period of zero is the way to a one-shot timer that can be cancelled.
template <class T>
Timer start_timer(const Mbox& to, std::chrono::nanoseconds delay, T message) {
    return so_5::send_periodic<T>(to.raw, delay, std::chrono::nanoseconds::zero(), std::move(message));
}

/// Its threads spin for a millisecond by default, so there is nothing to switch on.
struct DispatcherOptions {
    DispatcherOptions& spin(std::chrono::nanoseconds /*time*/) { return *this; }
};

inline Dispatcher one_thread(Environment& env, const DispatcherOptions& /*options*/) {
    return so_5::disp::one_thread::make_dispatcher(env.environment()).binder();
}

/// A queue for each agent and long turns, as Shunt has by default. SObjectizer's own defaults are slower here.
inline Dispatcher thread_pool(Environment& env, unsigned workers) {
    namespace pool = so_5::disp::thread_pool;
    pool::bind_params_t tuning;
    tuning.max_demands_at_once(64).fifo(pool::fifo_t::individual);
    return pool::make_dispatcher(env.environment(), workers).binder(tuning);
}

struct AgentObject final : so_5::agent_t {
    using agent_t::agent_t;
    void deregister() { so_deregister_agent_coop_normally(); }
};

struct Subscriber {
    template <class F>
    void on(F handler) const {
        agent->so_subscribe(source).event(std::move(handler));
    }

    AgentObject* agent;
    const so_5::mbox_t& source;
};

/// Unlike Shunt's, it does not keep the agent alive.
struct Agent {
    template <class F>
    void on(F handler) const {
        Subscriber{object, object->so_direct_mbox()}.on(std::move(handler));
    }
    [[nodiscard]] Subscriber from(const Mbox& source) const { return {object, source.raw}; }
    [[nodiscard]] Mbox mbox() const { return Mbox(object->so_direct_mbox()); }
    [[nodiscard]] AgentObject& coop() const { return *object; }

    AgentObject* object;
};

class Coop {
public:
    Coop(Environment& env, const Dispatcher& dispatcher)
        : env_(env.environment()), draft_(env_.make_coop(dispatcher)) {}

    Agent agent() { return {draft_->make_agent<AgentObject>()}; }
    void start() { env_.register_coop(std::move(draft_)); }

private:
    so_5::environment_t& env_;
    so_5::coop_unique_holder_t draft_;
};

} // namespace bench::runtime

#endif
