/// @file
/// An agent: handlers, limits and states behind one mailbox.

#ifndef SHUNT_AGENT_HPP
#define SHUNT_AGENT_HPP

#include "ask.hpp"
#include "dispatcher.hpp"
#include "limit.hpp"
#include "state.hpp"
#include "subscriber.hpp"
#include "waits.hpp"

#include <cstdint>

namespace shunt {

class Coop;

/// A handle to an agent, from Coop::agent() or Coop::make().
///
/// Subscriptions and states may be changed while its coop is a draft, and later from its own start, finish and
/// exclusive handlers. Limits are set in the draft, and any thread may change one later.
class Agent : public Waits {
public:
    using Waits::ask;
    using Waits::Waits;

    /// The agent whose handler is running on this thread, or an empty handle.
    static Agent current() noexcept { return {retain, shunt_agent_current()}; }

    /// Its direct mbox.
    [[nodiscard]] Mbox mbox() const noexcept { return {retain, shunt_agent_mbox(get())}; }
    /// Its direct mbox.
    operator Mbox() const noexcept { return mbox(); }
    /// Lets it be sent to.
    operator Destination() const noexcept { return Destination(shunt_agent_mbox(get())); }

    /// Its coop.
    [[nodiscard]] Coop coop() const noexcept;
    /// Its environment.
    [[nodiscard]] EnvironmentRef env() const noexcept { return {retain, shunt_coop_env(shunt_agent_coop(get()))}; }
    /// Its name, or "".
    [[nodiscard]] std::string name() const {
        const char* const text = shunt_agent_name(get());
        return text != nullptr ? text : "";
    }
    /// Its dispatcher, on which other agents can be placed too. Throws once its coop has ended.
    [[nodiscard]] Dispatcher dispatcher() const { return detail::create<Dispatcher>(shunt_agent_dispatcher, get()); }
    /// Its priority.
    [[nodiscard]] std::uint32_t priority() const noexcept { return shunt_agent_priority(get()); }
    /// Whether its coop is being deregistered: the sign for a long handler to give up.
    [[nodiscard]] bool is_stopping() const noexcept { return shunt_agent_is_stopping(get()); }

    /// Blocks the calling handler. Returns false, early, if the agent is stopping.
    bool sleep(Duration time) const { return detail::check_wait(shunt_agent_sleep(get(), time.timeout_ns())); }

    /// Subscribes an exclusive handler to the direct mbox. Its parameters say what it handles:
    ///
    /// | parameters | meaning |
    /// |---|---|
    /// | `(const T&)` | reads a `T` |
    /// | `(T&&)` | owns a `T`, so it cannot take a shared one |
    /// | either, then `const Message&` | can also forward it, reply to it or read its missed ticks |
    /// | `(const Message&)` | gets every message that no other handler takes |
    ///
    /// It may be a coroutine that returns Task, and then keeps the agent's turn until it has ended.
    template <class F>
    const Agent& on(F handler) const {
        detail::subscribe(get(), detail::defaults<shunt_subscription>(), detail::make_handler(std::move(handler)));
        return *this;
    }

    /// Subscribes a member function: `self.on<&Meter::on_reading>(this)`.
    template <auto Member, class Object>
    const Agent& on(Object* object) const {
        return on(method<Member>(object));
    }

    /// Subscribes an exclusive handler of `(const Batch<T>&)`, or of `(std::vector<T>)` to own the payloads.
    ///
    /// A batch ends when it has `max_count` messages, `max_age` after the first joined it, before any other callback of
    /// the agent, or when a stop begins to drain. With a `max_age` of 0 it takes what is waiting.
    template <class F>
    const Agent& on_batch(std::size_t max_count, Duration max_age, F handler) const {
        Subscriber(*this).on_batch(max_count, max_age, std::move(handler));
        return *this;
    }

    /// Begins a subscription to another mbox, or to an mchain.
    [[nodiscard]] Subscriber from(Mbox source) const noexcept { return Subscriber(*this).from(std::move(source)); }
    /// Begins a subscription in a state.
    [[nodiscard]] Subscriber in(State state) const noexcept { return Subscriber(*this).in(state); }
    /// Begins a subscription of handlers that may run in parallel.
    [[nodiscard]] Subscriber thread_safe() const noexcept { return Subscriber(*this).thread_safe(); }

    /// Removes the handlers for `T` on the direct mbox, in every state.
    template <class T>
    void unsubscribe() const {
        in(all_states).unsubscribe<T>();
    }

    /// Whether it has a handler for `T` on the direct mbox, in any state.
    template <class T>
    [[nodiscard]] bool is_subscribed() const {
        return in(all_states).is_subscribed<T>();
    }

    /// Leaves its states, and removes its handlers and filters for good. It stays in its coop, and gets its finish.
    void deactivate() const { detail::check(shunt_agent_deactivate(get())); }

    /// Bounds the waiting messages of type `T`.
    template <class T>
    const Agent& limit(const Limit& bound) const {
        return set_limit(type_of<T>(), bound);
    }
    /// Bounds the whole mailbox.
    const Agent& limit(const Limit& bound) const { return set_limit(Type(), bound); }

    /// Bounds each type that has no limit of its own.
    const Agent& default_limit(const Limit& bound) const {
        const shunt_limit raw = bound.to_c();
        detail::check(shunt_agent_default_limit(get(), &raw));
        return *this;
    }

    /// Replaces the limit on `T`, from any thread and at any time. The messages that wait stay.
    template <class T>
    const Agent& change_limit(const Limit& bound) const {
        return set_limit(type_of<T>(), bound, shunt_agent_change_limit);
    }
    /// The same for the limit on the whole mailbox.
    const Agent& change_limit(const Limit& bound) const { return set_limit(Type(), bound, shunt_agent_change_limit); }

    /// The same for the default limit.
    const Agent& change_default_limit(const Limit& bound) const {
        const shunt_limit raw = bound.to_c();
        detail::check(shunt_agent_change_default_limit(get(), &raw));
        return *this;
    }

    /// Lets a `T` pass the backlog, and every limit but one on `T` itself. Call it in the draft.
    template <class T>
    const Agent& urgent() const {
        detail::check(shunt_agent_urgent(get(), type_of<T>().get()));
        return *this;
    }

    /// Sends a request without blocking. Later, as an exclusive handler, either `on_reply` gets the answer, or
    /// `on_error(Status)` hears why there is none, as that the receiver is closed or full. Status::invalid is an answer
    /// that `on_reply` cannot take.
    template <class Request, class OnReply, class OnError>
    void ask(Destination to, Duration timeout, Request&& request, OnReply on_reply, OnError on_error) const {
        using Handler = detail::ReplyHandler<OnReply, OnError>;
        const auto use = [&](shunt_message* message) {
            const detail::UserData data = detail::make_user_data<Handler>(std::move(on_reply), std::move(on_error));
            return shunt_agent_ask(get(), to.get(), message, timeout.timeout_ns(), &Handler::trampoline, data.user,
                                   data.destroy);
        };
        detail::check(detail::with_message<std::decay_t<Request>>(use, std::forward<Request>(request)));
    }

    /// Has a CoopEnded sent to the direct mbox once `coop` has ended, and at once if it has already. If a handler gets
    /// that, the coop's failure no longer makes the environment end in an error.
    const Agent& watch(const Coop& coop, std::uint64_t tag = 0) const;
    /// Ends a watch. No handler gets its message afterwards.
    void unwatch(const Coop& coop) const;

    /// Adds a state: `agent.add_state("idle")`.
    [[nodiscard]] State add_state(const StateOptions& options) const {
        auto raw = detail::defaults<shunt_state_options>();
        raw.name = detail::name_or_null(options.name_);
        raw.parent = static_cast<shunt_state>(options.parent_);
        raw.flags = options.flags_;
        options.hooks_.install(raw, raw.on_enter, raw.on_exit);
        shunt_state created = 0;
        detail::check(shunt_state_create(get(), &raw, &created));
        return State{created};
    }

    /// Leaves the current state and enters `next`. If that is the current one, only its time limit restarts.
    void switch_to(State next) const { detail::check(shunt_state_switch(get(), static_cast<shunt_state>(next))); }

    /// The innermost active state.
    [[nodiscard]] State current_state() const {
        shunt_state state = 0;
        detail::check(shunt_state_current(get(), &state));
        return State{state};
    }

    /// Whether `state` or one of its substates is the current one.
    [[nodiscard]] bool is_in(State state) const {
        bool active = false;
        detail::check(shunt_state_is_active(get(), static_cast<shunt_state>(state), &active));
        return active;
    }

    /// The names of the state's ancestors and its own: "on.heating".
    [[nodiscard]] std::string full_name(State state) const {
        return detail::read_text([&](char* text, std::size_t room) {
            std::size_t length = 0;
            detail::check(shunt_state_full_name(get(), static_cast<shunt_state>(state), text, room, &length));
            return length;
        });
    }

    /// Switches to `next` after this long in `state`. shunt::never removes the limit.
    void time_limit(State state, Duration time, State next) const {
        detail::check(
            shunt_state_time_limit(get(), static_cast<shunt_state>(state), time.ns(), static_cast<shunt_state>(next)));
    }

    /// Makes `state` forget which of its substates was last active.
    void clear_history(State state) const {
        detail::check(shunt_state_clear_history(get(), static_cast<shunt_state>(state)));
    }

    /// Calls `listener(State, const char* name)` after each switch.
    template <class F>
    void on_state_change(F listener) const {
        const auto callback = detail::make_callback<shunt_state, const char*>(
            [listener = std::move(listener)](shunt_state state, const char* name) mutable {
                return listener(State{state}, name);
            });
        detail::check(shunt_state_listen(get(), callback.function, callback.user, callback.destroy));
    }

private:
    const Agent& set_limit(Type type, const Limit& bound, decltype(&shunt_agent_limit) set = shunt_agent_limit) const {
        const shunt_limit raw = bound.to_c(type);
        detail::check(set(get(), type.get(), &raw));
        return *this;
    }
};

} // namespace shunt

#endif
