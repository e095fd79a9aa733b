/// @file
/// Request and reply. An agent asks without blocking through Agent::ask().

#ifndef SHUNT_ASK_HPP
#define SHUNT_ASK_HPP

#include "duration.hpp"
#include "handler.hpp"
#include "mbox.hpp"

#include <utility>

namespace shunt {

/// Sends a request and blocks for the answer, which it puts in `answer`.
///
/// Returns Status::no_reply as soon as the request is destroyed unanswered, and Status::would_deadlock where the
/// receiver could never run.
template <class Request>
Status try_ask(Destination to, Duration timeout, Request&& request, Message& answer) noexcept {
    shunt_message* raw = nullptr;
    const auto use = [&](shunt_message* message) { return shunt_ask(to.get(), message, timeout.timeout_ns(), &raw); };
    const shunt_status status = detail::guard([&] {
        return static_cast<Status>(detail::with_message<std::decay_t<Request>>(use, std::forward<Request>(request)));
    });
    answer = Message(adopt, raw);
    return static_cast<Status>(status);
}

/// Like try_ask(), but returns the answer or throws: `shunt::ask<Level>(tank, 1s, GetLevel{})`.
template <class Reply, class Request>
Reply ask(Destination to, Duration timeout, Request&& request) {
    Message answer;
    detail::check(static_cast<shunt_status>(shunt::try_ask(to, timeout, std::forward<Request>(request), answer)));
    return answer.extract<Reply>();
}

/// Answers a request; the other arguments are those of send(). It does nothing if nobody asked or still waits.
template <class T = detail::Deduced, class... Args>
void reply(const Message& request, Args&&... args) {
    using Answer = detail::Payload<T, Args...>;
    if constexpr (detail::is_plain_bytes<Answer>) {
        const Answer answer = detail::build<Answer>(std::forward<Args>(args)...);
        const void* const payload = detail::is_signal<Answer> ? nullptr : &answer;
        detail::check_unless_closed(
            shunt_reply(request.get(), type_of<Answer>().get(), payload, detail::payload_size<Answer>));
    } else {
        const auto use = [&](shunt_message* answer) { return shunt_message_reply(request.get(), answer); };
        detail::check_unless_closed(detail::with_message<Answer>(use, std::forward<Args>(args)...));
    }
}

namespace detail {

/// Gives an answer to a handler, or to `on_error` the reason why there is none that the handler can take.
template <class OnReply, class OnError>
class ReplyHandler {
public:
    ReplyHandler(OnReply on_reply, OnError on_error)
        : on_error_(std::move(on_error)), on_reply_(make_handler(std::move(on_reply))) {}
    ReplyHandler(const ReplyHandler&) = delete;
    ReplyHandler& operator=(const ReplyHandler&) = delete;

    ~ReplyHandler() {
        if (on_reply_.destroy != nullptr) {
            on_reply_.destroy(on_reply_.user);
        }
    }

    static shunt_status trampoline(void* user, shunt_status outcome, const void* payload,
                                   shunt_message* answer) noexcept {
        ReplyHandler& self = *static_cast<ReplyHandler*>(user);
        if (outcome == SHUNT_OK && self.accepts(answer)) {
            return self.on_reply_.function(self.on_reply_.user, payload, answer);
        }
        return guard(
            [&] { return self.on_error_(outcome == SHUNT_OK ? Status::invalid : static_cast<Status>(outcome)); });
    }

private:
    bool accepts(shunt_message* answer) const noexcept {
        const bool has_type = on_reply_.type == nullptr || on_reply_.type == shunt_message_type(answer);
        return has_type && (on_reply_.flags != SHUNT_HANDLER_MUTABLE || shunt_message_is_ownable(answer));
    }

    OnError on_error_;
    Handler on_reply_;
};

} // namespace detail

} // namespace shunt

#endif
