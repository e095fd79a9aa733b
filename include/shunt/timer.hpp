/// @file
/// Timers that can be cancelled.

#ifndef SHUNT_TIMER_HPP
#define SHUNT_TIMER_HPP

#include "duration.hpp"
#include "mbox.hpp"
#include "message.hpp"

#include <utility>

namespace shunt {

/// A running timer. It is cancelled when its last copy is reset or destroyed.
class Timer : public Handle<shunt_timer, shunt_timer_release, shunt_timer_retain> {
public:
    using Handle::Handle;

    /// Cancels it. No tick is handled afterwards, not even one that is already waiting. But a broadcast tick that
    /// one subscriber has begun on reaches all the others, except the agent that cancels.
    void cancel() const noexcept { shunt_timer_cancel(get()); }
    /// Whether it may still fire, or has a tick waiting that cancel() would void.
    [[nodiscard]] bool is_active() const noexcept { return get() != nullptr && shunt_timer_is_active(get()); }
};

namespace detail {

template <class T, class... Args>
Timer start_timer_as(Destination to, std::uint64_t delay_ns, std::uint64_t period_ns, Args&&... args) {
    shunt_timer* raw = nullptr;
    // A message that is built here is nobody's yet.
    constexpr std::uint32_t flags = std::is_same_v<T, Message> ? 0 : SHUNT_SEND_MAY_SHARE;
    const auto start = [&](shunt_message* message) {
        return shunt_timer_start(to.get(), message, delay_ns, period_ns, flags, &raw);
    };
    check_unless_closed(detail::with_message<T>(start, std::forward<Args>(args)...));
    return {adopt, raw};
}

} // namespace detail

/// Sends a message after `delay`, unless the timer is cancelled first. The arguments are those of send().
template <class T = detail::Deduced, class... Args>
[[nodiscard]] Timer start_timer(Destination to, Duration delay, Args&&... args) {
    return detail::start_timer_as<detail::Payload<T, Args...>>(to, delay.ns(), 0, std::forward<Args>(args)...);
}

/// Sends one shared message after `delay` and then every `period`. See also Message::missed_ticks().
template <class T = detail::Deduced, class... Args>
[[nodiscard]] Timer start_periodic(Destination to, Duration delay, Duration period, Args&&... args) {
    if (period.ns() == 0) {
        detail::raise(Status::invalid, "a period must be more than 0");
    }
    return detail::start_timer_as<detail::Payload<T, Args...>>(to, delay.ns(), period.ns(),
                                                               std::forward<Args>(args)...);
}

} // namespace shunt

#endif
