/// @file
/// Subscriptions that name an mbox, a state or thread safety.

#ifndef SHUNT_SUBSCRIBER_HPP
#define SHUNT_SUBSCRIBER_HPP

#include "batch.hpp"
#include "handler.hpp"
#include "mbox.hpp"
#include "state.hpp"

#include <cstdint>

namespace shunt {

namespace detail {

using AgentHandle = Handle<shunt_agent, shunt_agent_release, shunt_agent_retain>;

inline void subscribe(shunt_agent* agent, shunt_subscription subscription, const Handler& handler) {
    subscription.type = handler.type;
    subscription.flags |= handler.flags;
    subscription.handler = handler.function;
    subscription.user = handler.user;
    subscription.destroy = handler.destroy;
    check(shunt_agent_subscribe(agent, &subscription));
}

} // namespace detail

/// Says where and when an agent listens, and then to what: `agent.in(idle).from(panel).then(busy).on(handler)`.
///
/// It starts out with the agent's direct mbox, its default state and exclusive handlers. Each qualifier returns a
/// changed copy.
class Subscriber {
public:
    /// Subscribes for `agent`.
    explicit Subscriber(detail::AgentHandle agent) noexcept : agent_(std::move(agent)) {}

    /// Listens to an mbox. An mchain gives each message to the first free agent that listens to it.
    [[nodiscard]] Subscriber from(Mbox source) const noexcept {
        Subscriber changed = *this;
        changed.raw_.from = source.get();
        changed.source_ = std::move(source);
        return changed;
    }

    /// Listens while `state`, or a substate with no handler of its own, is active.
    [[nodiscard]] Subscriber in(State state) const noexcept {
        Subscriber changed = *this;
        changed.raw_.state = static_cast<shunt_state>(state);
        return changed;
    }

    /// Switches to `next` after the handler.
    [[nodiscard]] Subscriber then(State next) const noexcept { return leading_to(next, SHUNT_HANDLER_SWITCH); }

    /// Lets the handlers run in parallel with the agent's other thread-safe ones.
    [[nodiscard]] Subscriber thread_safe() const noexcept {
        Subscriber changed = *this;
        changed.raw_.flags |= std::uint32_t{SHUNT_HANDLER_THREAD_SAFE};
        return changed;
    }

    /// Subscribes a handler, as Agent::on() takes it.
    template <class F>
    const Subscriber& on(F handler) const {
        if (detail::is_task<typename detail::Signature<F>::Result> &&
            (raw_.flags & std::uint32_t{SHUNT_HANDLER_THREAD_SAFE}) != 0) {
            detail::raise(Status::invalid,
                          "a handler that is a coroutine keeps its agent's turn, so it is not thread-safe");
        }
        detail::subscribe(agent_.get(), raw_, detail::make_handler(std::move(handler)));
        return *this;
    }

    /// Subscribes a member function: `on<&Meter::on_reading>(this)`.
    template <auto Member, class Object>
    const Subscriber& on(Object* object) const {
        return on(method<Member>(object));
    }

    /// Subscribes a handler of batches, as Agent::on_batch() takes it.
    template <class F>
    const Subscriber& on_batch(std::size_t max_count, Duration max_age, F handler) const {
        detail::subscribe_batch(agent_.get(), raw_, max_count, max_age, std::move(handler));
        return *this;
    }

    /// Keeps a `T` from any mbox waiting until the state is left, unless a substate subscribes to it.
    template <class T>
    const Subscriber& defer() const {
        if (raw_.from != nullptr || raw_.flags != 0) {
            detail::raise(Status::invalid, "a state defers a type from every mbox: write in(state).defer<T>()");
        }
        detail::check(shunt_state_defer(agent_.get(), raw_.state, type_of<T>().get()));
        return *this;
    }

    /// Makes a `T` switch to `next` and do nothing else.
    template <class T>
    const Subscriber& switch_on(State next) const {
        then(next).on([](const T& /*trigger*/) {});
        return *this;
    }

    /// Makes a `T` switch to `next` and be handled there.
    template <class T>
    const Subscriber& transfer(State next) const {
        leading_to(next, SHUNT_HANDLER_TRANSFER).suppress<T>();
        return *this;
    }

    /// Ignores a `T` here, though a parent state handles it.
    template <class T>
    const Subscriber& suppress() const {
        detail::subscribe(agent_.get(), raw_, {{}, type_of<T>().get()});
        return *this;
    }

    /// Removes the subscription to `T`, and with no from() the deferral of it.
    template <class T>
    const Subscriber& unsubscribe() const {
        detail::check(shunt_agent_unsubscribe(agent_.get(), raw_.from, type_of<T>().get(), raw_.state));
        return *this;
    }

    /// Whether there is a subscription to `T` for this mbox and this very state.
    template <class T>
    [[nodiscard]] bool is_subscribed() const {
        bool found = false;
        detail::check(shunt_agent_is_subscribed(agent_.get(), raw_.from, type_of<T>().get(), raw_.state, &found));
        return found;
    }

    /// Delivers a `T` from this mbox only if `passes(const T&)`, which runs on the sender's thread, in every state.
    template <class F>
    const Subscriber& filter(F passes) const {
        const Type type = type_of<detail::ReadBy<F>>();
        return set_filter(type,
                          detail::make_callback<const void*, bool*>(detail::Question<bool, F>{std::move(passes)}));
    }

    /// Removes the filter for `T`.
    template <class T>
    const Subscriber& remove_filter() const {
        return set_filter(type_of<T>(), {});
    }

private:
    [[nodiscard]] Subscriber leading_to(State next, std::uint32_t flag) const noexcept {
        Subscriber changed = *this;
        changed.raw_.next_state = static_cast<shunt_state>(next);
        changed.raw_.flags |= flag;
        return changed;
    }

    const Subscriber& set_filter(Type type, const detail::Callback<const void*, bool*>& passes) const {
        detail::check(
            shunt_agent_filter(agent_.get(), raw_.from, type.get(), passes.function, passes.user, passes.destroy));
        return *this;
    }

    detail::AgentHandle agent_;
    Mbox source_;
    shunt_subscription raw_ = detail::defaults<shunt_subscription>();
};

} // namespace shunt

#endif
