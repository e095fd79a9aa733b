/// @file
/// What the dead-letter, failure and trace hooks are shown.

#ifndef SHUNT_EVENT_HPP
#define SHUNT_EVENT_HPP

#include "message.hpp"

#include <cstdint>
#include <cstdio>

namespace shunt {

/// What happened to a message or an agent.
enum class EventKind : std::uint32_t {
    offered = SHUNT_EVENT_OFFERED,             ///< It reached a mailbox or an mchain, which may yet refuse it.
    handled = SHUNT_EVENT_HANDLED,             ///< A handler or a reader got it.
    dropped = SHUNT_EVENT_DROPPED,             ///< It became a dead letter.
    refused = SHUNT_EVENT_REFUSED,             ///< Its sender was told no.
    forwarded = SHUNT_EVENT_FORWARDED,         ///< It went on to another mbox.
    filtered = SHUNT_EVENT_FILTERED,           ///< A filter kept it out.
    state_changed = SHUNT_EVENT_STATE_CHANGED, ///< An agent switched state.
    failed = SHUNT_EVENT_FAILED,               ///< A callback failed.
    slow_handler = SHUNT_EVENT_SLOW_HANDLER,   ///< A handler has been running for long.
};

/// Why a message became a dead letter.
enum class DropReason : std::uint32_t {
    none = SHUNT_DROP_NONE,                   ///< It was not dropped.
    no_subscriber = SHUNT_DROP_NO_SUBSCRIBER, ///< Nobody subscribes to its type on that mbox.
    no_handler = SHUNT_DROP_NO_HANDLER,       ///< The receiver has no handler for it in this state.
    closed = SHUNT_DROP_CLOSED,               ///< The receiver has stopped.
    full = SHUNT_DROP_FULL,                   ///< A limit had no room for it.
    evicted = SHUNT_DROP_EVICTED,             ///< It was the oldest, and a newer one needed the room.
    replaced = SHUNT_DROP_REPLACED,           ///< A newer one has the same key.
    expired = SHUNT_DROP_EXPIRED,             ///< It waited past its age, or its asker timed out.
    cancelled = SHUNT_DROP_CANCELLED,         ///< Its timer, request or watch was cancelled.
    coalesced = SHUNT_DROP_COALESCED,         ///< An earlier tick is still waiting.
    discarded = SHUNT_DROP_DISCARDED,         ///< A stop or a dispatcher threw it away.
    not_mutable = SHUNT_DROP_NOT_MUTABLE,     ///< It is shared, and the handler takes ownership.
    too_many_hops = SHUNT_DROP_TOO_MANY_HOPS, ///< It was going round a loop.
    failed = SHUNT_DROP_FAILED,               ///< A filter, key or transform failed.
    slow_consumer = SHUNT_DROP_SLOW_CONSUMER, ///< Its import from the network was at its capacity.
    too_large = SHUNT_DROP_TOO_LARGE,         ///< It is larger than the server takes.
    undecodable = SHUNT_DROP_UNDECODABLE,     ///< Its header, type or bytes are not accepted.
    rejected = SHUNT_DROP_REJECTED,           ///< The server would not take it, or deliver it again.
};

/// The name of a reason.
inline const char* to_string(DropReason reason) noexcept {
    return shunt_drop_reason_name(static_cast<std::uint32_t>(reason));
}

/// One event. It, and all that it points to, is valid only during the hook's call.
class Event {
public:
    /// Wraps a C event.
    explicit Event(const shunt_event* raw) noexcept : raw_(raw) {}

    /// What happened.
    [[nodiscard]] EventKind kind() const noexcept { return static_cast<EventKind>(raw_->kind); }
    /// Why the message was dropped.
    [[nodiscard]] DropReason reason() const noexcept { return static_cast<DropReason>(raw_->reason); }
    /// The type of the message, or none.
    [[nodiscard]] Type type() const noexcept { return Type(raw_->type); }
    /// Whether the type of the message is one of `Ts`.
    template <class... Ts>
    [[nodiscard]] bool is() const noexcept {
        return type().is<Ts...>();
    }
    /// The name of the receiver, or "".
    [[nodiscard]] std::string_view receiver_name() const noexcept { return raw_->receiver_name; }
    /// The text of a failure, the name of a state, what a slow handler is doing, or "".
    [[nodiscard]] std::string_view detail() const noexcept { return raw_->detail; }
    /// The C event.
    [[nodiscard]] const shunt_event* get() const noexcept { return raw_; }

    /// The payload, if the event still has a message and that is a `T`; else null.
    template <class T>
    [[nodiscard]] const T* payload() const noexcept {
        if (raw_->message == nullptr || !Type(shunt_message_type(raw_->message)).is<T>()) {
            return nullptr;
        }
        return &shunt::detail::payload_as<T>(shunt_message_payload(raw_->message));
    }

private:
    const shunt_event* raw_;
};

/// Describes an event in one line.
inline std::string to_string(const Event& event) {
    return detail::read_text([&](char* text, std::size_t size) { return shunt_event_format(event.get(), text, size); });
}

/// A ready-made hook that writes each event to stderr: `env.on_trace(shunt::print_event)`.
inline void print_event(const Event& event) { std::fprintf(stderr, "%s\n", to_string(event).c_str()); }

} // namespace shunt

#endif
