/// @file
/// Descriptors as messages.

#ifndef SHUNT_FD_WATCH_HPP
#define SHUNT_FD_WATCH_HPP

#include "mbox.hpp"
#include "message.hpp"

#include <utility>

namespace shunt {

/// Sends a message while a descriptor is ready. It is cancelled when its last copy is reset or destroyed, which must
/// come before the descriptor is closed.
class FdWatch : public Handle<shunt_fd_watch, shunt_fd_watch_release, shunt_fd_watch_retain> {
public:
    using Handle::Handle;

    /// Cancels it, with the guarantee of Timer::cancel(): not even a message that is already waiting is handled.
    void cancel() const noexcept {
        if (get() != nullptr) {
            shunt_fd_watch_cancel(get());
        }
    }
    /// Whether it may still send, or has a message waiting that cancel() would void.
    [[nodiscard]] bool is_active() const noexcept { return get() != nullptr && shunt_fd_watch_is_active(get()); }
};

namespace detail {

template <class T, class... Args>
FdWatch watch_fd_as(Destination to, int fd, std::uint32_t events, Args&&... args) {
    shunt_fd_watch* raw = nullptr;
    // A message that is built here is nobody's yet.
    constexpr std::uint32_t flags = std::is_same_v<T, Message> ? 0 : SHUNT_SEND_MAY_SHARE;
    const auto start = [&](shunt_message* message) {
        return shunt_fd_watch_start(to.get(), message, fd, events, flags, &raw);
    };
    check_unless_closed(detail::with_message<T>(start, std::forward<Args>(args)...));
    return {adopt, raw};
}

} // namespace detail

/// Sends one shared message whenever `fd` can be read from, has an error or has been hung up. The next is sent only
/// once the last has been handled or otherwise destroyed. The arguments after `fd` are those of send().
template <class T = detail::Deduced, class... Args>
[[nodiscard]] FdWatch watch_readable(Destination to, int fd, Args&&... args) {
    return detail::watch_fd_as<detail::Payload<T, Args...>>(to, fd, SHUNT_FD_READABLE, std::forward<Args>(args)...);
}

/// Like watch_readable(), whenever `fd` can be written to.
template <class T = detail::Deduced, class... Args>
[[nodiscard]] FdWatch watch_writable(Destination to, int fd, Args&&... args) {
    return detail::watch_fd_as<detail::Payload<T, Args...>>(to, fd, SHUNT_FD_WRITABLE, std::forward<Args>(args)...);
}

} // namespace shunt

#endif
