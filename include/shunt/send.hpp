/// @file
/// Sending. Each function takes `<T>(to, arguments...)`, which builds a `T`, or `(to, value)`, or `(to, message)`.

#ifndef SHUNT_SEND_HPP
#define SHUNT_SEND_HPP

#include "duration.hpp"
#include "mbox.hpp"
#include "message.hpp"

#include <cstddef>
#include <new>
#include <utility>

namespace shunt {

/// How to send: `shunt::SendOptions().delay(1s).max_age(50ms)`.
class SendOptions {
public:
    /// Delivers it after this time. To be able to cancel, use start_timer().
    SendOptions& delay(Duration time) {
        raw_.delay_ns = time.ns();
        return *this;
    }

    /// Makes it a dead letter if it has waited this long since it was delivered.
    SendOptions& max_age(Duration age) {
        raw_.max_age_ns = age.option_ns();
        return *this;
    }

    /// Does not wait for room, even where the limit allows that.
    SendOptions& no_wait() noexcept {
        raw_.flags |= std::uint32_t{SHUNT_SEND_NO_WAIT};
        return *this;
    }

    /// Lets a broadcast share a mutable Message instead of refusing it.
    SendOptions& may_share() noexcept {
        raw_.flags |= std::uint32_t{SHUNT_SEND_MAY_SHARE};
        return *this;
    }

    /// Leaves a shared Message in its handle, to be sent again.
    SendOptions& keep_shared() noexcept {
        raw_.flags |= std::uint32_t{SHUNT_SEND_KEEP_SHARED};
        return *this;
    }

    /// The C options.
    [[nodiscard]] const shunt_send_options* get() const noexcept { return &raw_; }

private:
    shunt_send_options raw_ = detail::defaults<shunt_send_options>();
};

namespace detail {

/// A larger payload is built in its message, which spares a copy and the sender's stack.
inline constexpr std::size_t max_stack_payload = 1024;

template <class T>
inline shunt_status send_bytes(Destination to, const SendOptions* options, const T& value) noexcept {
    const shunt_type* const type = type_or_null<T>();
    if (type == nullptr) {
        return SHUNT_INVALID;
    }
    const void* const payload = is_signal<T> ? nullptr : &value;
    return options == nullptr ? shunt_send(to.get(), type, payload, payload_size<T>)
                              : shunt_send_with(to.get(), type, payload, payload_size<T>, options->get());
}

template <class T, class... Args>
inline shunt_status send_as(Destination to, const SendOptions* options, Args&&... args) {
    constexpr bool is_built = sizeof...(Args) == 1 && (std::is_same_v<std::decay_t<Args>, T> && ...);
    if (!detail::fits<T, Args...>(args...)) {
        return SHUNT_INVALID;
    }
    if constexpr (std::is_same_v<T, Message>) {
        return shunt_message_send(to.get(), args.get()..., options != nullptr ? options->get() : nullptr);
    } else if constexpr (std::is_trivially_copyable_v<T> && is_built) {
        return detail::send_bytes<T>(to, options, args...);
    } else if constexpr (is_relocatable<T> && sizeof(T) <= max_stack_payload) {
        // Not a plain local: once its bytes are sent, what it owns is the library's to destroy.
        alignas(T) unsigned char storage[sizeof(T)];
        T* const value = ::new (static_cast<void*>(storage)) T(detail::build_unchecked<T>(std::forward<Args>(args)...));
        const shunt_status status = detail::send_bytes(to, options, *value);
        if (status != SHUNT_OK) {
            value->~T();
        }
        return status;
    } else {
        const shunt_type* const type = type_or_null<T>();
        if (type == nullptr) {
            return SHUNT_INVALID;
        }
        const auto use = [&](shunt_construct_fn construct, void* user) {
            return shunt_send_construct(to.get(), type, construct, user, options != nullptr ? options->get() : nullptr);
        };
        return detail::with_constructor<T>(use, std::forward<Args>(args)...);
    }
}

template <class T, class... Args>
Status try_send_as(Destination to, const SendOptions* options, Args&&... args) noexcept {
    return static_cast<Status>(
        guard([&] { return static_cast<Status>(detail::send_as<T>(to, options, std::forward<Args>(args)...)); }));
}

} // namespace detail

/// Sends a message. Throws if a limit refuses it or the call is wrong; to a stopped receiver it is a dead letter.
template <class T = detail::Deduced, class... Args>
void send(Destination to, Args&&... args) {
    detail::check_unless_closed(detail::send_as<detail::Payload<T, Args...>>(to, nullptr, std::forward<Args>(args)...));
}

/// Like send(), with options.
template <class T = detail::Deduced, class... Args>
void send_with(Destination to, const SendOptions& options, Args&&... args) {
    detail::check_unless_closed(
        detail::send_as<detail::Payload<T, Args...>>(to, &options, std::forward<Args>(args)...));
}

/// Like send(), after a delay.
template <class T = detail::Deduced, class... Args>
void send_delayed(Destination to, Duration delay, Args&&... args) {
    shunt::send_with<T>(to, SendOptions().delay(delay), std::forward<Args>(args)...);
}

/// Sends a message and says how that went; a constructor that throws gives Status::failed.
///
/// A refused payload is destroyed. To try again with one that cannot be copied, send the result of make_message().
template <class T = detail::Deduced, class... Args>
[[nodiscard]] Status try_send(Destination to, Args&&... args) noexcept {
    return detail::try_send_as<detail::Payload<T, Args...>>(to, nullptr, std::forward<Args>(args)...);
}

/// Like try_send(), with options.
template <class T = detail::Deduced, class... Args>
[[nodiscard]] Status try_send_with(Destination to, const SendOptions& options, Args&&... args) noexcept {
    return detail::try_send_as<detail::Payload<T, Args...>>(to, &options, std::forward<Args>(args)...);
}

/// Passes a message on to any mbox, without a copy. A shared one can be forwarded any number of times.
inline void forward(Destination to, const Message& message) {
    send_with(to, SendOptions().may_share().keep_shared(), message);
}

/// Sends `count` values in order, until one is refused or the receiver has stopped. Returns how many went.
template <class T>
[[nodiscard]] std::size_t send_batch(Destination to, const T* values, std::size_t count) {
    static_assert(std::is_trivially_copyable_v<T>, "shunt: a batch holds trivially copyable messages");
    std::size_t sent = 0;
    const shunt_status status =
        shunt_send_batch(to.get(), type_of<T>().get(), values, detail::payload_size<T>, count, &sent);
    if (status != SHUNT_FULL) {
        detail::check_unless_closed(status);
    }
    return sent;
}

} // namespace shunt

#endif
