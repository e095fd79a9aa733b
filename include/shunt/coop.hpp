/// @file
/// Coops: agents that start and end together, and their supervision.

#ifndef SHUNT_COOP_HPP
#define SHUNT_COOP_HPP

#include "agent.hpp"
#include "dispatcher.hpp"
#include "members.hpp"

#include <cstdint>
#include <optional>
#include <string_view>

namespace shunt {

namespace detail {

/// Calls a start hook, which may be a coroutine.
template <class Hook>
auto run_start(Hook hook) {
    if constexpr (is_task<decltype(hook())>) {
        return decltype(hook())::run_as_start(hook());
    } else {
        return hook();
    }
}

} // namespace detail

/// How to make an agent. A name, a dispatcher, or both in braces convert to this.
class AgentOptions {
public:
    /// An agent with no name, on its coop's dispatcher.
    AgentOptions() = default;
    /// An agent with this name in statistics and traces.
    AgentOptions(const char* name) : name_(name) {}
    /// An agent on this dispatcher.
    AgentOptions(Dispatcher dispatcher) noexcept : dispatcher_(std::move(dispatcher)) {}
    /// Both.
    AgentOptions(std::string name, Dispatcher dispatcher = {}) noexcept
        : name_(std::move(name)), dispatcher_(std::move(dispatcher)) {}

    /// Its priority, from 0 up to SHUNT_MAX_PRIORITY, for the dispatchers that heed one.
    AgentOptions& priority(std::uint32_t value) noexcept {
        priority_ = value;
        return *this;
    }

    /// What follows when one of its handlers fails, in place of its coop's reaction.
    AgentOptions& reaction(Reaction value) noexcept {
        reaction_ = value;
        return *this;
    }

    /// Calls `hook()` or `hook(const Agent& self)` before any handler. It may return a Task.
    template <class F>
    AgentOptions& on_start(F hook) {
        const auto call = [](F& kept) {
            if constexpr (std::is_invocable_v<F&>) {
                return kept();
            } else if constexpr (detail::is_task<std::invoke_result_t<F&, const Agent&>>) {
                return std::invoke_result_t<F&, const Agent&>::owning(std::ref(kept), Agent::current());
            } else {
                return kept(Agent::current());
            }
        };
        hooks_.first = detail::make_hook(
            [call, hook = std::move(hook)]() mutable { return detail::run_start([&] { return call(hook); }); });
        return *this;
    }

    /// Calls `hook()` or `hook(const Agent& self)` after every handler.
    template <class F>
    AgentOptions& on_finish(F hook) {
        hooks_.second = with_self(std::move(hook));
        return *this;
    }

private:
    friend class Coop;

    template <class F>
    static detail::Hook with_self(F hook) {
        if constexpr (std::is_invocable_v<F&>) {
            return detail::make_hook(std::move(hook));
        } else {
            return detail::make_hook([hook = std::move(hook)]() mutable { return hook(Agent::current()); });
        }
    }

    [[nodiscard]] shunt_agent_options without_hooks() const noexcept {
        auto raw = detail::defaults<shunt_agent_options>();
        raw.name = detail::name_or_null(name_);
        raw.dispatcher = dispatcher_.get();
        raw.priority = priority_;
        raw.reaction = static_cast<shunt_reaction>(reaction_);
        return raw;
    }

    std::string name_;
    Dispatcher dispatcher_;
    std::uint32_t priority_ = 0;
    Reaction reaction_ = Reaction::inherit;
    detail::HookPair hooks_;
};

/// Why a coop ended.
enum class EndReason : std::uint32_t {
    normal = SHUNT_END_NORMAL,     ///< It was deregistered.
    shutdown = SHUNT_END_SHUTDOWN, ///< The environment stopped.
    parent = SHUNT_END_PARENT,     ///< Its parent ended.
    failure = SHUNT_END_FAILURE,   ///< A handler failed.
    user = SHUNT_END_USER,         ///< This and every higher value are yours to give a meaning.
};

namespace detail {

using CoopHandle = Handle<shunt_coop, shunt_coop_release, shunt_coop_retain>;

template <class T>
using OnStart = decltype(std::declval<T&>().on_start());
template <class T>
using OnFinish = decltype(std::declval<T&>().on_finish());

/// Discards a draft when an exception leaves the scope.
struct DraftGuard {
    shunt_coop* draft;

    explicit DraftGuard(shunt_coop* coop) noexcept : draft(coop) {}
    DraftGuard(const DraftGuard&) = delete;
    DraftGuard& operator=(const DraftGuard&) = delete;

    ~DraftGuard() {
        if (draft != nullptr) {
            shunt_coop_deregister(draft, SHUNT_END_FAILURE, SHUNT_STOP_DISCARD);
        }
    }
};

} // namespace detail

/// How to make a coop. A name, a dispatcher, or both in braces convert to this.
class CoopOptions {
public:
    /// A coop with no name or parent, on the default dispatcher.
    CoopOptions() = default;
    /// A coop with this name.
    CoopOptions(const char* name) : name_(name) {}
    /// A coop whose agents run on this dispatcher unless they name another.
    CoopOptions(Dispatcher dispatcher) noexcept : dispatcher_(std::move(dispatcher)) {}
    /// Both.
    CoopOptions(std::string name, Dispatcher dispatcher = {}) noexcept
        : name_(std::move(name)), dispatcher_(std::move(dispatcher)) {}

    /// Makes it a child, which ends before its parent does.
    CoopOptions& parent(detail::CoopHandle coop) noexcept {
        parent_ = std::move(coop);
        return *this;
    }

    /// What follows when one of its handlers fails.
    CoopOptions& reaction(Reaction value) noexcept {
        reaction_ = value;
        return *this;
    }

    /// The C options, which point into these.
    [[nodiscard]] shunt_coop_options to_c() const noexcept {
        auto raw = detail::defaults<shunt_coop_options>();
        raw.name = detail::name_or_null(name_);
        raw.parent = parent_.get();
        raw.dispatcher = dispatcher_.get();
        raw.reaction = static_cast<shunt_reaction>(reaction_);
        return raw;
    }

private:
    std::string name_;
    Dispatcher dispatcher_;
    detail::CoopHandle parent_;
    Reaction reaction_ = Reaction::inherit;
};

/// Agents that are registered and deregistered together.
///
/// A coop is a draft until start(). A draft ends with its last handle or its environment; a started
/// coop runs on without one.
class Coop : public detail::CoopHandle {
public:
    using Handle::Handle;

    /// A new draft.
    explicit Coop(const EnvironmentRef& env, const CoopOptions& options = {}) {
        const shunt_coop_options raw = options.to_c();
        *this = detail::create<Coop>(shunt_coop_create, env.get(), &raw);
    }

    /// The same for a dispatcher alone, which it only borrows.
    template <class D, std::enable_if_t<std::is_same_v<D, Dispatcher>, int> = 0>
    explicit Coop(const EnvironmentRef& env, const D& dispatcher) {
        auto raw = detail::defaults<shunt_coop_options>();
        raw.dispatcher = dispatcher.get();
        *this = detail::create<Coop>(shunt_coop_create, env.get(), &raw);
    }

    /// A new draft that is a child of this coop.
    [[nodiscard]] Coop child(CoopOptions options = {}) const { return Coop(env(), options.parent(*this)); }

    /// Adds an agent, to be given lambdas as handlers.
    Agent agent(const AgentOptions& options = {}) const {
        shunt_agent_options raw = options.without_hooks();
        options.hooks_.install(raw, raw.on_start, raw.on_finish);
        return detail::create<Agent>(shunt_agent_create, get(), &raw);
    }

    /// Adds an agent that owns a `T(Agent self, args...)`, whose constructor subscribes.
    ///
    /// Public `on_start()` and `on_finish()` members are called if there are any, and other members with those names
    /// do not compile. A constructor that throws discards the whole draft.
    template <class T, class... Args>
    Agent make(Args&&... args) const {
        return make_with<T>({}, std::forward<Args>(args)...);
    }

    /// Like make(), with a name, a dispatcher or a priority.
    template <class T, class... Args>
    Agent make_with(const AgentOptions& options, Args&&... args) const {
        constexpr bool takes_self = std::is_constructible_v<T, Agent&, Args...>;
        static_assert(takes_self,
                      "shunt: make<T>(arguments...) needs a constructor T(shunt::Agent self, arguments...)");
        static_assert(!detail::has_uncallable<detail::NamesOnStart, detail::OnStart, T>(),
                      "shunt: on_start must be public and take no arguments");
        static_assert(!detail::has_uncallable<detail::NamesOnFinish, detail::OnFinish, T>(),
                      "shunt: on_finish must be public and take no arguments");
        if (options.hooks_.first || options.hooks_.second) {
            detail::raise(Status::invalid, "an agent that owns an object has that object's on_start and on_finish");
        }
        if constexpr (takes_self) {
            Agent none;
            if (!detail::fits<T, Agent&, Args...>(none, args...)) {
                detail::raise(SHUNT_INVALID);
            }
        }
        // The agent has to exist before the object that subscribes to it, so it first owns only room for one.
        using Slot = std::optional<T>;
        shunt_agent_options raw = options.without_hooks();
        if constexpr (detail::has<detail::OnStart, T>) {
            raw.on_start = [](void* user) noexcept {
                return detail::guard(
                    [=] { return detail::run_start([=] { return (*static_cast<Slot*>(user))->on_start(); }); });
            };
        }
        if constexpr (detail::has<detail::OnFinish, T>) {
            raw.on_finish = [](void* user) noexcept {
                return detail::guard([=] { return (*static_cast<Slot*>(user))->on_finish(); });
            };
        }
        raw.user = new Slot;
        raw.destroy = &detail::delete_object<Slot>;
        auto self = detail::create<Agent>(shunt_agent_create, get(), &raw);
        // Handlers that a failed constructor subscribed would point at no object.
        detail::DraftGuard guard(get());
        if constexpr (takes_self) {
            static_cast<Slot*>(raw.user)->emplace(self, std::forward<Args>(args)...);
        }
        guard.draft = nullptr;
        return self;
    }

    /// Builds a `T` that the draft's agents may share, and that is destroyed after they have finished.
    template <class T, class... Args>
    T& own(Args&&... args) const {
        T* const resource = new T(detail::build<T>(std::forward<Args>(args)...));
        detail::check(shunt_coop_attach(get(), nullptr, nullptr, resource, &detail::delete_object<T>));
        return *resource;
    }

    /// Makes the draft call `hook()` once it is registered.
    template <class F>
    const Coop& on_registered(F hook) const {
        const auto callback = detail::make_callback<>(std::move(hook));
        detail::check(shunt_coop_attach(get(), callback.function, nullptr, callback.user, callback.destroy));
        return *this;
    }

    /// Makes the draft call `hook(EndReason)` once it has ended.
    template <class F>
    const Coop& on_ended(F hook) const {
        const auto callback = detail::make_callback<std::uint32_t>(
            [hook = std::move(hook)](std::uint32_t reason) mutable { return hook(static_cast<EndReason>(reason)); });
        detail::check(shunt_coop_attach(get(), nullptr, callback.function, callback.user, callback.destroy));
        return *this;
    }

    /// Registers the coop: all its agents start, or none does.
    void start() const { detail::check(shunt_coop_register(get())); }
    /// Like start(). Status::closed means that the environment or the parent is stopping.
    Status try_start() const noexcept { return static_cast<Status>(shunt_coop_register(get())); }

    /// Begins to end the coop and its children, and returns at once.
    void deregister(Backlog backlog = Backlog::drain, EndReason reason = EndReason::normal) const {
        detail::check_unless_closed(
            shunt_coop_deregister(get(), static_cast<std::uint32_t>(reason), static_cast<std::uint32_t>(backlog)));
    }

    /// Waits until it has ended, after which none of its callbacks runs. Throws on a timeout.
    void wait(Duration timeout = never) const { detail::check(shunt_coop_wait(get(), timeout.timeout_ns())); }

    /// Like wait().
    Status try_wait(Duration timeout = never) const noexcept {
        return static_cast<Status>(shunt_coop_wait(get(), timeout.timeout_ns()));
    }

    /// Its environment.
    [[nodiscard]] EnvironmentRef env() const noexcept { return {retain, shunt_coop_env(get())}; }
};

inline Coop Agent::coop() const noexcept { return {retain, shunt_agent_coop(get())}; }

inline const Agent& Agent::watch(const Coop& coop, std::uint64_t tag) const {
    detail::check(shunt_agent_watch(get(), coop.get(), tag));
    return *this;
}

inline void Agent::unwatch(const Coop& coop) const { detail::check(shunt_agent_unwatch(get(), coop.get())); }

/// The message that tells an agent of the end of a coop that it watches. See Agent::watch().
class CoopEnded {
public:
    /// The name by which C knows the type.
    static constexpr const char* shunt_name = "shunt.coop_end";

    /// Whether it is about this coop, for a handle that you have held since the watch began.
    [[nodiscard]] bool is(const Coop& coop) const noexcept { return raw_.coop == coop.get(); }
    /// What was given to Agent::watch().
    [[nodiscard]] std::uint64_t tag() const noexcept { return raw_.tag; }
    /// Why it ended: EndReason::failure for any coop that has failed, even if it was ending already.
    [[nodiscard]] EndReason reason() const noexcept { return static_cast<EndReason>(raw_.reason); }
    /// The coop's name, or "".
    [[nodiscard]] std::string_view name() const noexcept { return raw_.name; }
    /// The text of its first failure, or "".
    [[nodiscard]] std::string_view failure() const noexcept { return raw_.failure; }

private:
    shunt_coop_end raw_{};
};

/// How often and how soon supervise() restarts: `shunt::RestartOptions().max_restarts(5).backoff(100ms)`.
class RestartOptions {
public:
    /// After this many restarts the failure goes to the parent. It is at least 1, and by default 3.
    RestartOptions& max_restarts(std::uint64_t count) {
        if (count == 0) {
            detail::raise(Status::invalid, "max_restarts is 0: a coop that is never restarted needs no supervisor");
        }
        raw_.max_restarts = count;
        return *this;
    }

    /// Never gives up.
    RestartOptions& unlimited() noexcept {
        raw_.max_restarts = UINT64_MAX;
        return *this;
    }

    /// Leaves up to this share of each pause out at random, so that coops that fail together do not restart together.
    RestartOptions& jitter(double share = 0.5) noexcept {
        raw_.jitter = share;
        return *this;
    }

    /// The first pause, which then doubles. The default is 10 ms.
    RestartOptions& backoff(Duration first) {
        raw_.backoff_ns = first.option_ns();
        return *this;
    }

    /// The longest pause. The default is 10 s.
    RestartOptions& max_backoff(Duration longest) {
        raw_.max_backoff_ns = longest.option_ns();
        return *this;
    }

    /// Running this long without a failure clears the count. The default is 60 s.
    RestartOptions& reset_after(Duration time) {
        raw_.reset_after_ns = time.option_ns();
        return *this;
    }

    /// The C options.
    [[nodiscard]] const shunt_restart_options* get() const noexcept { return &raw_; }

private:
    shunt_restart_options raw_ = detail::defaults<shunt_restart_options>();
};

/// Starts a coop that `factory(Coop& draft)` fills in, and a new one each time that it fails.
///
/// Returns the supervisor, which is their parent: deregister it to end them.
template <class F>
Coop supervise(const EnvironmentRef& env, F factory, const RestartOptions& restart = {},
               const CoopOptions& options = {}) {
    const shunt_coop_options raw = options.to_c();
    const auto callback = detail::make_callback<shunt_coop*>([factory = std::move(factory)](shunt_coop* coop) mutable {
        Coop draft(retain, coop);
        return factory(draft);
    });
    return detail::create<Coop>(shunt_coop_supervise, env.get(), &raw, restart.get(), callback.function, callback.user,
                                callback.destroy);
}

} // namespace shunt

#endif
