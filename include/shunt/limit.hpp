/// @file
/// Bounds on a queue: one vocabulary for mchains and mailboxes.

#ifndef SHUNT_LIMIT_HPP
#define SHUNT_LIMIT_HPP

#include "binding.hpp"
#include "duration.hpp"
#include "handler.hpp"
#include "mbox.hpp"

#include <cstddef>
#include <cstdint>
#include <functional>

namespace shunt {

/// A capacity, an optional wait for room, then one reaction: `shunt::Limit(10).wait(150ms).drop_oldest()`.
///
/// With no reaction chosen, the send is refused.
class Limit {
public:
    /// At most `capacity` messages wait.
    explicit Limit(std::size_t capacity) noexcept { raw_.capacity = capacity; }

    /// Makes a sender wait this long for room before the reaction applies.
    Limit& wait(Duration time) noexcept {
        raw_.wait_ns = time.timeout_ns();
        return *this;
    }

    /// Makes a dead letter of a message that has waited this long.
    Limit& max_age(Duration age) {
        raw_.max_age_ns = age.option_ns();
        return *this;
    }

    /// Reacts by dropping the message that found no room.
    Limit& drop_newest() noexcept { return react(SHUNT_OVERFLOW_DROP_NEWEST); }
    /// Reacts by dropping the message that has waited longest.
    Limit& drop_oldest() noexcept { return react(SHUNT_OVERFLOW_DROP_OLDEST); }
    /// Reacts by aborting the process.
    Limit& abort() noexcept { return react(SHUNT_OVERFLOW_ABORT); }

    /// Reacts by sending the message to another mbox.
    Limit& redirect(Mbox to) noexcept {
        redirect_ = std::move(to);
        return react(SHUNT_OVERFLOW_REDIRECT);
    }

    /// Redirects through a transform, as bind_transformed() takes one. Other types are redirected as they are.
    template <class F>
    Limit& redirect(Mbox to, F transform) {
        callbacks_.transform = detail::Transform<F>{std::move(transform)};
        return redirect(std::move(to));
    }

    /// For Agent::limit<T>(): a newer message takes the place of the waiting one with the same integer `key(const T&)`.
    template <class F>
    Limit& latest_by(F key) {
        key_type_ = type_of<detail::ReadBy<F>>();
        callbacks_.key = detail::Question<std::uint64_t, F>{std::move(key)};
        return *this;
    }

    /// The C limit for messages of `type`, or of every type. Pass it to the library, which frees its user data.
    [[nodiscard]] shunt_limit to_c(Type type = Type()) const {
        if (key_type_ && key_type_ != type) {
            detail::raise(Status::invalid, std::string("this key needs a mailbox limit on ") + key_type_.name());
        }
        shunt_limit limit = raw_;
        limit.redirect = redirect_.get();
        if (callbacks_.transform || callbacks_.key) {
            limit.transform = callbacks_.transform ? &Callbacks::call_transform : nullptr;
            limit.key = callbacks_.key ? &Callbacks::call_key : nullptr;
            limit.user = new Callbacks(callbacks_);
            limit.destroy = &detail::delete_object<Callbacks>;
        }
        return limit;
    }

private:
    struct Callbacks {
        std::function<Status(const void*, shunt_message*, shunt_mbox*)> transform;
        std::function<void(const void*, std::uint64_t*)> key;

        static shunt_status call_transform(void* user, const void* payload, shunt_message* message,
                                           shunt_mbox* to) noexcept {
            return detail::guard([=] { return static_cast<Callbacks*>(user)->transform(payload, message, to); });
        }

        static shunt_status call_key(void* user, const void* payload, std::uint64_t* out) noexcept {
            return detail::guard([=] { static_cast<Callbacks*>(user)->key(payload, out); });
        }
    };

    Limit& react(std::uint32_t overflow) noexcept {
        raw_.overflow = overflow;
        return *this;
    }

    shunt_limit raw_ = detail::defaults<shunt_limit>();
    Mbox redirect_;
    Callbacks callbacks_;
    Type key_type_;
};

} // namespace shunt

#endif
