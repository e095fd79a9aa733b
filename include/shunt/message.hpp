/// @file
/// A message of any type, and how one is built in place.

#ifndef SHUNT_MESSAGE_HPP
#define SHUNT_MESSAGE_HPP

#include "duration.hpp"
#include "fit.hpp"
#include "handle.hpp"
#include "type.hpp"

#include <chrono>
#include <cstdint>
#include <exception>
#include <new>
#include <utility>

namespace shunt {

namespace detail {

/// The `T` behind a payload pointer, which is null for a signal.
template <class T>
T& payload_as(const void* payload) noexcept {
    if constexpr (is_signal<T>) {
        static T signal;
        return signal;
    } else {
        return *static_cast<T*>(const_cast<void*>(payload));
    }
}

/// The work on a message that an exception destroys is not done, so a durable queue must not be told that it is.
inline void release_message(shunt_message* message) noexcept {
    if (std::uncaught_exceptions() != 0 && shunt_nats_deliveries(message) != 0) {
        shunt_nats_redeliver(message);
    }
    shunt_message_release(message);
}

} // namespace detail

/// Owns one message of any type.
///
/// A handler that adds a `const Message&` parameter borrows the message that it is handling, and can pass it to send(),
/// forward() or reply(), or take() it. Its reference to the payload stays valid until it returns, though whoever owns a
/// mutable message next may change it. A borrowed message that is shared can be sent any number of times. Otherwise a
/// successful send leaves the handle empty, and a refused one can be tried again.
class Message : public Handle<shunt_message, detail::release_message> {
public:
    using Handle::Handle;

    /// Whether it holds a message. One that has been sent has a C handle still, but no message.
    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
    explicit operator bool() const noexcept { return static_cast<bool>(type()); }
    /// Its type, or none if it is empty.
    [[nodiscard]] Type type() const noexcept { return Type(get() != nullptr ? shunt_message_type(get()) : nullptr); }
    /// Whether its type is one of `Ts`.
    template <class... Ts>
    [[nodiscard]] bool is() const noexcept {
        return type().is<Ts...>();
    }
    /// Whether it is read-only and may have other readers.
    [[nodiscard]] bool is_shared() const noexcept { return shunt_message_is_shared(get()); }
    /// How many ticks of a periodic timer were merged into this one.
    [[nodiscard]] std::uint64_t missed_ticks() const noexcept { return shunt_message_missed_ticks(get()); }
    /// Whether it was sent by an ask.
    [[nodiscard]] bool is_request() const noexcept { return shunt_message_is_request(get()); }
    /// Whether it is a request whose asker still waits for the answer.
    [[nodiscard]] bool is_awaited() const noexcept { return shunt_message_is_awaited(get()); }
    /// When its asker gives up, by the environment's `now()`; or shunt::never.
    [[nodiscard]] std::chrono::nanoseconds deadline() const noexcept {
        const std::uint64_t time = shunt_message_deadline(get());
        return time >= SHUNT_NEVER ? never : std::chrono::nanoseconds(static_cast<std::int64_t>(time));
    }

    /// The payload, which must be a `T`.
    template <class T>
    [[nodiscard]] const T& as() const;

    /// The payload, to change or to move from. It must be a `T` and not shared.
    template <class T>
    [[nodiscard]] T& as_mutable() const {
        static_cast<void>(as<T>());
        if (!shunt_message_is_ownable(get())) {
            detail::raise(Status::invalid, std::string("a shared ") + type().name() + " is read-only");
        }
        return detail::payload_as<T>(shunt_message_payload_mut(get()));
    }

    /// The payload as a value: moved out if the message is mutable, and copied if it is shared.
    template <class T>
    [[nodiscard]] T extract() const {
        if constexpr (std::is_copy_constructible_v<T>) {
            if (is_shared()) {
                return as<T>();
            }
        }
        return std::move(as_mutable<T>());
    }

    /// Keeps a message past its handler: moves a mutable one out, or adds a reference to a shared one.
    [[nodiscard]] Message take() const { return detail::create<Message>(shunt_message_take, get()); }

    /// Makes it read-only, which a broadcast needs.
    void share() const { detail::check(shunt_message_share(get())); }
};

namespace detail {

/// The default of the type parameter of every sending function: the one argument is the message.
struct Deduced;

template <class T, class... Args>
struct PayloadOf {
    static_assert(!std::is_same_v<T, Deduced>, "shunt: write send<T>(to, arguments...) or send(to, value)");
    using Is = T;
};
template <class Value>
struct PayloadOf<Deduced, Value> {
    using Is = std::decay_t<Value>;
};
template <class T, class... Args>
using Payload = typename PayloadOf<T, Args...>::Is;

/// Calls `use` with a C function that builds a `T`, and its user data. A constructor's exception goes round the
/// library's frames and on to the caller, with its type intact.
template <class T, class Use, class... Args>
shunt_status with_constructor(Use use, Args&&... args) {
    const auto construct = [&](void* payload) {
        ::new (payload) T(detail::build_unchecked<T>(std::forward<Args>(args)...));
    };
    struct Attempt {
        decltype(construct)& run;
        std::exception_ptr thrown;
    } attempt{construct, nullptr};
    const auto trampoline = [](void* user, void* payload) noexcept -> shunt_status {
        Attempt& current = *static_cast<Attempt*>(user);
#ifdef __cpp_exceptions
        try {
            current.run(payload);
        } catch (...) {
            current.thrown = std::current_exception();
            return SHUNT_FAILED;
        }
#else
        current.run(payload);
#endif
        return SHUNT_OK;
    };
    const shunt_status status = use(trampoline, &attempt);
    if (attempt.thrown) {
        std::rethrow_exception(attempt.thrown);
    }
    return status;
}

/// Whether a `T` is best passed as a copy of its bytes.
template <class T>
inline constexpr bool is_plain_bytes = std::is_trivially_copyable_v<T>&& std::is_copy_constructible_v<T> &&
                                       sizeof(T) <= 128;

template <class T, class... Args>
shunt_status create_message(Message& out, Args&&... args) {
    const shunt_type* const type = type_or_null<T>();
    if (type == nullptr || !detail::fits<T, Args...>(args...)) {
        return SHUNT_INVALID;
    }
    shunt_message* raw = nullptr;
    shunt_status status = SHUNT_OK;
    if constexpr (is_signal<T>) {
        static_cast<void>(detail::build_unchecked<T>(std::forward<Args>(args)...));
        status = shunt_message_create(type, nullptr, 0, &raw);
    } else {
        const auto use = [&](shunt_construct_fn construct, void* user) {
            return shunt_message_construct(type, construct, user, &raw);
        };
        status = detail::with_constructor<T>(use, std::forward<Args>(args)...);
    }
    out = Message(adopt, raw);
    return status;
}

/// Calls `use` with a C message: the argument itself if that is a Message, and else a new `T`.
template <class T, class Use, class... Args>
shunt_status with_message(Use use, Args&&... args) {
    if constexpr (std::is_same_v<T, Message>) {
        return use(args.get()...);
    } else {
        Message message;
        const shunt_status status = detail::create_message<T>(message, std::forward<Args>(args)...);
        return status == SHUNT_OK ? use(message.get()) : status;
    }
}

} // namespace detail

template <class T>
const T& Message::as() const {
    if (!is<T>()) {
        const char* const held = *this ? type().name() : "an empty message";
        detail::raise(Status::invalid, std::string("expected ") + type_of<T>().name() + " but got " + held);
    }
    return detail::payload_as<T>(shunt_message_payload(get()));
}

/// Builds a mutable message in place, to be sent later, or to be tried again if it is refused.
template <class T = detail::Deduced, class... Args>
[[nodiscard]] Message make_message(Args&&... args) {
    Message message;
    detail::check(detail::create_message<detail::Payload<T, Args...>>(message, std::forward<Args>(args)...));
    return message;
}

} // namespace shunt

#endif
