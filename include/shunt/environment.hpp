/// @file
/// The runtime: its life, clock, hooks and statistics.

#ifndef SHUNT_ENVIRONMENT_HPP
#define SHUNT_ENVIRONMENT_HPP

#include "closure.hpp"
#include "dump.hpp"
#include "duration.hpp"
#include "event.hpp"
#include "handle.hpp"
#include "stats.hpp"

#include <cstddef>
#include <cstdint>

namespace shunt {

/// What follows when a handler fails.
enum class Reaction : std::uint32_t {
    inherit = SHUNT_REACTION_INHERIT,       ///< As the parent coop or the environment does; at the top, deregister.
    deregister = SHUNT_REACTION_DEREGISTER, ///< The agent's coop is deregistered.
    ignore = SHUNT_REACTION_IGNORE,         ///< The agent goes on.
    stop = SHUNT_REACTION_STOP,             ///< The environment stops.
    abort = SHUNT_REACTION_ABORT,           ///< The process aborts.
};

/// What a stop, a deregistration or a close does with the messages that are waiting.
enum class Backlog : std::uint32_t {
    drain = 0,                    ///< They are still handled, or can still be read.
    discard = SHUNT_STOP_DISCARD, ///< They become dead letters.
};

/// Which clock an environment runs on.
enum class Clock : std::uint32_t {
    /// The monotonic clock.
    real = 0,
    /// A simulated one, for tests: handlers run one at a time, and only while the test advances it or waits.
    virtual_time = std::uint32_t{SHUNT_ENV_VIRTUAL_TIME} | std::uint32_t{SHUNT_ENV_SECOND_STACK},
    /// The same, but no handler runs on the test's thread.
    virtual_time_on_helpers = std::uint32_t{SHUNT_ENV_VIRTUAL_TIME} | std::uint32_t{SHUNT_ENV_HELPER_THREADS},
};

/// A handle to an environment, to copy and keep. Unlike its owner, Environment, it does not stop it when it ends.
class EnvironmentRef : public Handle<shunt_env, shunt_env_release, shunt_env_retain> {
public:
    using Handle::Handle;

    /// Begins to deregister every coop, and returns at once.
    void stop(Backlog backlog = Backlog::drain) const {
        detail::check_unless_closed(shunt_env_stop(get(), static_cast<std::uint32_t>(backlog)));
    }

    /// Waits for the end. Throws if a handler failed, or on a timeout, naming what holds the stop up.
    void wait(Duration timeout = never) const { detail::check(shunt_env_wait(get(), timeout.timeout_ns())); }

    /// Like wait(), with the text in last_error().
    Status try_wait(Duration timeout = never) const noexcept {
        return static_cast<Status>(shunt_env_wait(get(), timeout.timeout_ns()));
    }

    /// stop(), then wait().
    void shutdown(Backlog backlog = Backlog::drain, Duration timeout = never) const {
        stop(backlog);
        wait(timeout);
    }

    /// Waits until no coop is left, then shuts down. Throws if a handler failed.
    void run() const { detail::check(shunt_env_run(get())); }

    /// The time on the environment's clock.
    [[nodiscard]] std::chrono::nanoseconds now() const noexcept {
        return std::chrono::nanoseconds(static_cast<std::int64_t>(shunt_env_now(get())));
    }

    /// Moves virtual time on, running handlers and timers in order.
    void advance(Duration time) const { detail::check(shunt_env_advance(get(), time.ns())); }
    /// Runs every handler that is ready, leaving virtual time where it is.
    void run_until_idle() const { advance(std::chrono::seconds::zero()); }

    /// Runs in virtual time until `condition()` holds, which is tested on this thread after each handler. Returns false
    /// on a timeout. With none, it throws Status::would_deadlock when nothing can ever happen.
    template <class F>
    bool run_until(F condition, Duration timeout = never) const {
        const auto test = [](void* user, bool* holds) noexcept {
            return detail::guard([&] { *holds = static_cast<bool>((*static_cast<F*>(user))()); });
        };
        return is_in_time(shunt_env_run_until(get(), test, static_cast<void*>(&condition), timeout.timeout_ns()));
    }
    /// Like run_until(), until the next time that the agent's handler of `T` has ended.
    template <class T, class AnyAgent>
    bool run_until_handled(const AnyAgent& agent, Duration timeout = never) const {
        return is_in_time(shunt_env_run_until_handled(get(), agent.get(), type_of<T>().get(), timeout.timeout_ns()));
    }

    /// Shows each dropped message to `hook(const Event&)`. `nullptr` removes the hook.
    template <class F>
    void on_dead_letter(F hook) const {
        set_hook(shunt_env_on_dead_letter, std::move(hook));
    }
    /// Shows each failure to `hook(const Event&)` instead of stderr. `nullptr` removes the hook.
    template <class F>
    void on_failure(F hook) const {
        set_hook(shunt_env_on_failure, std::move(hook));
    }
    /// Shows each step of each delivery to `hook(const Event&)`. `nullptr` switches tracing off.
    template <class F>
    void on_trace(F hook) const {
        set_hook(shunt_env_on_trace, std::move(hook));
    }

    /// Traces only the events for which `filter(const Event&)` is true.
    template <class Filter, class F>
    void on_trace(Filter filter, F hook) const {
        on_trace([filter = std::move(filter), hook = std::move(hook)](const Event& event) mutable {
            return filter(event) ? static_cast<Status>(detail::guard([&] { return hook(event); })) : Status::ok;
        });
    }

    /// Tells `hook(const Event&)` once of each handler that has been running for `threshold`, while it still runs.
    /// `nullptr` removes the hook.
    template <class F>
    void on_slow_handler(Duration threshold, F hook) const {
        const auto set = [ns = threshold.ns()](shunt_env* env, shunt_event_fn call, void* user, shunt_destroy_fn end) {
            return shunt_env_on_slow_handler(env, ns, call, user, end);
        };
        set_hook(set, std::move(hook));
    }

    /// What the agents are doing now. Any thread may ask at any time.
    [[nodiscard]] Dump dump() const { return detail::create<Dump>(shunt_env_dump, get()); }

    /// Starts to record the last `events` sends, handlers, drops and changes of state, and forgets any earlier ones.
    void start_timeline(std::size_t events = SHUNT_TIMELINE_DEFAULT_EVENTS) const {
        detail::check(shunt_env_start_timeline(get(), events));
    }
    /// Stops recording, and keeps what has been recorded.
    void stop_timeline() const { detail::check(shunt_env_stop_timeline(get())); }
    /// Writes the timeline for Perfetto or Chromium's trace viewer, at any time, also after the end.
    void write_timeline(const std::string& path) const { detail::check(shunt_env_write_timeline(get(), path.c_str())); }

    /// Switches the measuring of wait and run times on or off.
    void set_timing(bool on) const { detail::check(shunt_env_set_timing(get(), on)); }
    /// A snapshot of the counters.
    [[nodiscard]] Stats stats() const { return detail::create<Stats>(shunt_env_stats, get()); }

private:
    static bool is_in_time(shunt_status status) {
        if (status != SHUNT_TIMEOUT) {
            detail::check(status);
        }
        return status == SHUNT_OK;
    }

    template <class Set>
    void set_hook(Set set, std::nullptr_t) const {
        detail::check(set(get(), nullptr, nullptr, nullptr));
    }

    template <class Set, class F>
    void set_hook(Set set, F hook) const {
        const auto callback = detail::make_callback<const shunt_event*>(
            [hook = std::move(hook)](const shunt_event* event) mutable { return hook(Event(event)); });
        detail::check(set(get(), callback.function, callback.user, callback.destroy));
    }
};

/// How to make an environment.
class EnvironmentOptions {
public:
    /// The clock that it runs on.
    EnvironmentOptions& clock(Clock value) noexcept {
        raw_.flags = static_cast<std::uint32_t>(value);
        return *this;
    }

    /// The reaction to a failing handler that its coops inherit.
    EnvironmentOptions& reaction(Reaction value) noexcept {
        raw_.reaction = static_cast<shunt_reaction>(value);
        return *this;
    }

    /// The most threads that run blocking functions. The default is 512.
    EnvironmentOptions& max_blocking_threads(std::size_t count) noexcept {
        raw_.max_blocking_threads = count;
        return *this;
    }

    /// The options as C takes them.
    [[nodiscard]] const shunt_env_options* get() const noexcept { return &raw_; }

private:
    shunt_env_options raw_ = detail::defaults<shunt_env_options>();
};

/// Owns one independent runtime. Its destructor stops it and waits, so declare what handlers refer to before it.
class Environment : public EnvironmentRef {
public:
    /// An environment on the real clock, in which a failing handler ends its coop.
    Environment() : Environment(Clock::real) {}
    /// An environment with another reaction to a failing handler.
    explicit Environment(Reaction reaction) : Environment(Clock::real, reaction) {}
    /// An environment with a choice of clock.
    explicit Environment(Clock clock, Reaction reaction = Reaction::inherit)
        : Environment(EnvironmentOptions().clock(clock).reaction(reaction)) {}
    /// An environment with any options.
    explicit Environment(const EnvironmentOptions& options)
        : EnvironmentRef(detail::create<EnvironmentRef>(shunt_env_create, options.get())) {}
    /// Leaves `other` empty.
    Environment(Environment&& other) noexcept = default;

    /// Ends the environment that it owned, and takes over `other`.
    Environment& operator=(Environment&& other) noexcept {
        Environment old(std::move(other));
        std::swap<EnvironmentRef>(*this, old);
        return *this;
    }

    /// Begins a stop, and leaves this empty without waiting for the end. Keep running its host dispatchers until then.
    void detach() noexcept {
        if (get() != nullptr) {
            shunt_env_stop(get(), 0);
            shunt_env_detach(release());
        }
    }

    /// Drains and waits. It cannot throw, so call shutdown() or run() first to hear of a failure.
    ~Environment() {
        if (get() != nullptr) {
            shunt_env_stop(get(), 0);
            shunt_env_wait(get(), SHUNT_NEVER);
        }
    }
};

/// Holds a stop back until it is reset or destroyed, so that work can be wound up while agents still run.
class StopGuard : public Handle<shunt_stop_guard, shunt_stop_guard_release> {
public:
    using Handle::Handle;

    /// `on_stop()` is called when a stop begins. A wait that times out reports `name`.
    template <class F>
    StopGuard(const EnvironmentRef& env, const std::string& name, F on_stop) {
        const auto callback = detail::make_callback<>(std::move(on_stop));
        *this = detail::create<StopGuard>(shunt_stop_guard_create, env.get(), name.c_str(), callback.function,
                                          callback.user, callback.destroy);
    }
};

} // namespace shunt

#endif
