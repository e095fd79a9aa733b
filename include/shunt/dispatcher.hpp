/// @file
/// The built-in dispatchers, which decide on which threads handlers run. To write one, see demand.hpp.

#ifndef SHUNT_DISPATCHER_HPP
#define SHUNT_DISPATCHER_HPP

#include "closure.hpp"
#include "duration.hpp"
#include "environment.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace shunt {

/// A dispatcher. It lives as long as a handle or a bound agent does.
using Dispatcher = Handle<shunt_dispatcher, shunt_dispatcher_release, shunt_dispatcher_retain>;

/// Message types that share a priority and a cap on workers in a pool(). Make one with lane().
class Lane {
public:
    /// A lane for types that are known only at run time.
    Lane(std::string name, const std::vector<Type>& types) : name_(std::move(name)) {
        for (const Type type : types) {
            types_.push_back(type.get());
        }
    }

    /// Higher goes first. Types in no lane have priority 0.
    Lane& priority(std::int32_t value) noexcept {
        priority_ = value;
        return *this;
    }

    /// Lets it occupy at most this many workers.
    Lane& max_workers(std::uint32_t count) noexcept {
        max_workers_ = count;
        return *this;
    }

    /// The C lane, which points into this one.
    [[nodiscard]] shunt_lane to_c() const noexcept {
        auto raw = detail::defaults<shunt_lane>();
        raw.name = name_.c_str();
        raw.types = types_.data();
        raw.type_count = types_.size();
        raw.priority = priority_;
        raw.max_workers = max_workers_;
        return raw;
    }

private:
    std::string name_;
    std::vector<const shunt_type*> types_;
    std::int32_t priority_ = 0;
    std::uint32_t max_workers_ = 0;
};

/// A lane for `Ts`: `shunt::lane<Init, Reinit>("slow").priority(-1).max_workers(12)`.
template <class... Ts>
[[nodiscard]] Lane lane(std::string name) {
    return {std::move(name), {type_of<Ts>()...}};
}

/// How to make a built-in dispatcher. A name or a number of threads converts to this.
class DispatcherOptions {
public:
    /// Every default.
    DispatcherOptions() = default;
    /// A dispatcher with this name.
    DispatcherOptions(const char* name) : name_(name) {}
    /// A pool of this many threads.
    template <class Count, std::enable_if_t<std::is_integral_v<Count>, int> = 0>
    DispatcherOptions(Count count) {
        threads(static_cast<std::uint64_t>(count) < UINT32_MAX ? static_cast<std::uint32_t>(count) : UINT32_MAX);
    }

    /// Names it and its threads.
    DispatcherOptions& name(std::string text) noexcept {
        name_ = std::move(text);
        return *this;
    }

    /// The size of a pool; by default, the number of processors. Other kinds refuse more than 1.
    DispatcherOptions& threads(std::uint32_t count) noexcept {
        raw_.threads = count;
        return *this;
    }

    /// Lets a pool grow to `max_threads` while its handlers block.
    DispatcherOptions& elastic(std::uint32_t max_threads) noexcept {
        raw_.max_threads = max_threads;
        return *this;
    }

    /// Retires an elastic pool's extra worker after this long with no work.
    DispatcherOptions& retire_after(Duration idle) {
        raw_.idle_ns = idle.option_ns();
        return *this;
    }

    /// Has a thread with no work poll for this long before it sleeps: a processor, for a lower latency.
    DispatcherOptions& spin(Duration duration) {
        raw_.spin_ns = duration.ns();
        return *this;
    }

    /// Gives a pool its lanes.
    DispatcherOptions& lanes(std::vector<Lane> all) noexcept {
        lanes_ = std::move(all);
        return *this;
    }

    /// How many of one agent's messages run before another agent's turn; for round robin, each priority's quota.
    DispatcherOptions& demands_per_turn(std::uint32_t count) noexcept {
        raw_.demands_per_turn = count;
        return *this;
    }

    /// For round robin: a quota for each priority, from 0 up.
    DispatcherOptions& quotas(const std::array<std::uint32_t, SHUNT_MAX_PRIORITY + 1>& by_priority) {
        quotas_.assign(by_priority.begin(), by_priority.end());
        return *this;
    }

    /// Makes the agents of a coop share one mailbox, so that they run one at a time and in order.
    DispatcherOptions& coop_fifo() noexcept {
        raw_.flags |= std::uint32_t{SHUNT_DISPATCHER_COOP_FIFO};
        return *this;
    }

    /// Runs messages in the order in which they were queued, across all its agents. It is for one_thread(),
    /// active_group() and a HostDispatcher.
    DispatcherOptions& fifo() noexcept {
        raw_.flags |= std::uint32_t{SHUNT_DISPATCHER_FIFO};
        return *this;
    }

    /// The stack size of each thread.
    DispatcherOptions& stack_size(std::size_t bytes) noexcept {
        raw_.stack_size = bytes;
        return *this;
    }

    /// Keeps the threads on these processors.
    DispatcherOptions& cpus(std::vector<std::uint32_t> allowed) noexcept {
        cpus_ = std::move(allowed);
        return *this;
    }

    /// Calls `hook()` on each thread as it starts.
    template <class F>
    DispatcherOptions& on_thread_start(F hook) {
        hooks_.first = detail::make_hook(std::move(hook));
        return *this;
    }

    /// Calls `hook()` on each thread as it ends.
    template <class F>
    DispatcherOptions& on_thread_stop(F hook) {
        hooks_.second = detail::make_hook(std::move(hook));
        return *this;
    }

    /// Calls one of the C constructors, such as shunt_dispatcher_create_pool(), with these options.
    [[nodiscard]] Dispatcher create(const EnvironmentRef& env, decltype(&shunt_dispatcher_create_pool) kind) const {
        std::vector<shunt_lane> c_lanes(lanes_.size());
        std::vector<const shunt_lane*> lane_pointers(lanes_.size());
        for (std::size_t index = 0; index < lanes_.size(); ++index) {
            c_lanes[index] = lanes_[index].to_c();
            lane_pointers[index] = &c_lanes[index];
        }
        shunt_dispatcher_options raw = raw_;
        raw.name = detail::name_or_null(name_);
        raw.lanes = lane_pointers.data();
        raw.lane_count = lane_pointers.size();
        raw.quotas = quotas_.empty() ? nullptr : quotas_.data();
        raw.cpus = cpus_.data();
        raw.cpu_count = cpus_.size();
        hooks_.install(raw, raw.on_thread_start, raw.on_thread_stop);
        return detail::create<Dispatcher>(kind, env.get(), &raw);
    }

private:
    shunt_dispatcher_options raw_ = detail::defaults<shunt_dispatcher_options>();
    std::string name_;
    std::vector<Lane> lanes_;
    std::vector<std::uint32_t> quotas_;
    std::vector<std::uint32_t> cpus_;
    detail::HookPair hooks_;
};

/// One thread for all its agents.
[[nodiscard]] inline Dispatcher one_thread(const EnvironmentRef& env, const DispatcherOptions& options = {}) {
    return options.create(env, shunt_dispatcher_create_one_thread);
}

/// A thread for each agent.
[[nodiscard]] inline Dispatcher active_object(const EnvironmentRef& env, const DispatcherOptions& options = {}) {
    return options.create(env, shunt_dispatcher_create_active_object);
}

/// One thread for all agents whose group has the same name.
[[nodiscard]] inline Dispatcher active_group(const EnvironmentRef& env, const DispatcherOptions& options) {
    return options.create(env, shunt_dispatcher_create_active_group);
}

/// A pool that runs one handler of an agent at a time.
[[nodiscard]] inline Dispatcher thread_pool(const EnvironmentRef& env, const DispatcherOptions& options = {}) {
    return options.create(env, shunt_dispatcher_create_thread_pool);
}

/// A pool that runs an agent's thread-safe handlers in parallel. It may have lanes and be elastic.
[[nodiscard]] inline Dispatcher pool(const EnvironmentRef& env, const DispatcherOptions& options = {}) {
    return options.create(env, shunt_dispatcher_create_pool);
}

/// One thread that always serves the agent with the highest priority.
[[nodiscard]] inline Dispatcher strict_priority(const EnvironmentRef& env, const DispatcherOptions& options = {}) {
    return options.create(env, shunt_dispatcher_create_strict_priority);
}

/// One thread that serves each priority in turn, up to its quota.
[[nodiscard]] inline Dispatcher round_robin_priority(const EnvironmentRef& env, const DispatcherOptions& options = {}) {
    return options.create(env, shunt_dispatcher_create_round_robin_priority);
}

/// A thread for each priority.
[[nodiscard]] inline Dispatcher thread_per_priority(const EnvironmentRef& env, const DispatcherOptions& options = {}) {
    return options.create(env, shunt_dispatcher_create_thread_per_priority);
}

/// A dispatcher with no thread of its own: handlers run on the thread that calls run() or poll().
class HostDispatcher : public Dispatcher {
public:
    using Dispatcher::Dispatcher;

    /// A new one.
    explicit HostDispatcher(const EnvironmentRef& env, const DispatcherOptions& options = {})
        : Dispatcher(options.create(env, shunt_dispatcher_create_host)) {}

    /// Runs handlers for a time, or until the environment ends. Returns how many ran.
    std::size_t run(Duration time = never) const {
        std::size_t ran = 0;
        detail::check_wait(shunt_dispatcher_run(get(), time.timeout_ns(), &ran));
        return ran;
    }

    /// Runs the handlers that are ready. Returns how many ran.
    std::size_t poll() const { return run(std::chrono::seconds::zero()); }

    /// A descriptor for an outside event loop, readable while poll() has work. The dispatcher owns it.
    [[nodiscard]] int descriptor() const {
        int descriptor = -1;
        detail::check(shunt_dispatcher_descriptor(get(), &descriptor));
        return descriptor;
    }
};

} // namespace shunt

#endif
