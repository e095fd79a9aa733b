/// @file
/// Reading mchains with typed handlers.

#ifndef SHUNT_SELECT_HPP
#define SHUNT_SELECT_HPP

#include "duration.hpp"
#include "handler.hpp"
#include "mchain.hpp"

#include <cstdint>
#include <exception>
#include <memory>

namespace shunt {

/// When a select or a receive returns: `shunt::Until().count(5).no_wait()`. By default, when every chain is closed.
class Until {
public:
    /// After this many messages have been handled or sent, so at once for 0.
    Until& count(std::uint64_t messages) noexcept {
        count_ = messages;
        return *this;
    }

    /// After this long with nothing to do.
    Until& idle(Duration time) noexcept {
        idle_ns_ = time.timeout_ns();
        return *this;
    }

    /// After this long in all.
    Until& total(Duration time) noexcept {
        total_ns_ = time.timeout_ns();
        return *this;
    }

    /// As soon as there is nothing to do.
    Until& no_wait() noexcept { return idle(std::chrono::seconds::zero()); }

private:
    friend class Select;

    std::uint64_t count_ = SHUNT_NEVER;
    std::uint64_t idle_ns_ = SHUNT_NEVER;
    std::uint64_t total_ns_ = SHUNT_NEVER;
};

/// What one run of a select did: the counts of shunt_select_result, and why it returned.
struct SelectResult : shunt_select_result {
    /// Status::ok if it did what was asked; else closed, empty, timeout or interrupted.
    Status status = Status::ok;
};

/// Which chain a select serves when several are ready.
enum class SelectOrder : std::uint32_t {
    fair = 0,                         ///< Each in turn.
    in_order = SHUNT_SELECT_IN_ORDER, ///< The one that was added first.
};

namespace detail {

/// Where a select's callbacks leave an exception, which so goes round the library's frames with its type intact.
using Thrown = std::shared_ptr<std::exception_ptr>;

template <class Body>
Status guard_keeping([[maybe_unused]] const Thrown& thrown, Body&& body) noexcept {
#ifdef __cpp_exceptions
    try {
        const shunt_status status = detail::status_of(body);
        if (status != SHUNT_OK) {
            *thrown = nullptr;
        }
        return static_cast<Status>(status);
    } catch (...) {
        const shunt_status status = status_of_current_exception(false);
        *thrown = status == SHUNT_FAILED ? std::current_exception() : nullptr;
        return static_cast<Status>(status);
    }
#else
    return static_cast<Status>(detail::status_of(body));
#endif
}

/// Owns a handler's user data, beside the place for its exception.
struct SelectHandler {
    Thrown thrown;
    UserData data;

    explicit SelectHandler(Thrown place) noexcept : thrown(std::move(place)) {}
    SelectHandler(const SelectHandler&) = delete;
    SelectHandler& operator=(const SelectHandler&) = delete;

    ~SelectHandler() {
        if (data.destroy != nullptr) {
            data.destroy(data.user);
        }
    }

    template <class F>
    static shunt_status trampoline(void* user, const void* payload, shunt_message* message) noexcept {
        const auto& self = *static_cast<const SelectHandler*>(user);
        const auto call = [&] { return HandlerOf<F>::template call<F>(self.data.user, payload, message); };
        return static_cast<shunt_status>(detail::guard_keeping(self.thrown, call));
    }
};

} // namespace detail

/// Waits on several mchains at once. Prepare it once, then run it any number of times, on one thread at a time.
class Select {
public:
    /// A select with no cases yet.
    explicit Select(SelectOrder order = SelectOrder::fair)
        : handle_(detail::create<Owner>(shunt_select_create, static_cast<std::uint32_t>(order))) {}

    /// Adds handlers for a chain, as Agent::on() takes them. With none, the chain is read all the same: its messages
    /// are extracted, and are dead letters.
    template <class... Fs>
    Select& on(const Mchain& chain, Fs... handlers) {
        if constexpr (sizeof...(Fs) == 0) {
            detail::check(shunt_select_read(get(), chain.get()));
        }
        (add(chain, std::move(handlers)), ...);
        return *this;
    }

    /// Removes all the cases for a chain, if there are any. What its sends still hold becomes dead letters.
    Select& remove(const Mchain& chain) {
        detail::check(shunt_select_remove(get(), chain.get()));
        return *this;
    }

    /// Adds a case that sends a value or a Message once, when the chain has room, and then calls `on_sent()`.
    template <class Value, class F>
    Select& send(const Mchain& chain, Value&& value, F on_sent) {
        const auto use = [&](shunt_message* message) {
            const auto callback = keeping<>(std::move(on_sent));
            return shunt_select_send(get(), chain.get(), message, callback.function, callback.user, callback.destroy);
        };
        detail::check(detail::with_message<std::decay_t<Value>>(use, std::forward<Value>(value)));
        return *this;
    }

    /// Adds a case that sends a value or a Message once, when the chain has room.
    template <class Value>
    Select& send(const Mchain& chain, Value&& value) {
        return send(chain, std::forward<Value>(value), [] {});
    }

    /// Calls `hook()` on finding the chain closed and empty.
    template <class F>
    Select& on_close(const Mchain& chain, F hook) {
        const auto callback = keeping<>(std::move(hook));
        detail::check(shunt_select_on_close(get(), chain.get(), callback.function, callback.user, callback.destroy));
        return *this;
    }

    /// Ends a run once `condition()` is true.
    template <class F>
    Select& stop_when(F condition) {
        const auto callback = keeping<bool*>(
            [condition = std::move(condition)](bool* stop) mutable { *stop = static_cast<bool>(condition()); });
        detail::check(shunt_select_stop_when(get(), callback.function, callback.user, callback.destroy));
        return *this;
    }

    /// Runs the cases on this thread. A callback's exception ends the run and is thrown on as it is, and a failure
    /// that one returns is thrown as an Error.
    SelectResult run(const Until& until = {}) const {
        SelectResult result{};
        const shunt_status status = shunt_select_run(get(), until.count_, until.idle_ns_, until.total_ns_, &result);
        if (status == SHUNT_FAILED && *thrown_) {
            std::rethrow_exception(std::exchange(*thrown_, nullptr));
        }
        detail::check_wait(status);
        result.status = static_cast<Status>(status);
        return result;
    }

    /// The C select, borrowed.
    [[nodiscard]] shunt_select* get() const noexcept { return handle_.get(); }

private:
    using Owner = Handle<shunt_select, shunt_select_release>;

    template <class F>
    void add(const Mchain& chain, F function) const {
        auto owner = std::make_unique<detail::SelectHandler>(thrown_);
        detail::Handler handler = detail::make_handler(std::move(function));
        if constexpr (detail::HandlerOf<F>::is_valid &&
                      detail::is_callback_result<typename detail::Signature<F>::Result>) {
            owner->data = {handler.user, handler.destroy};
            handler.function = &detail::SelectHandler::trampoline<F>;
            handler.user = owner.release();
            handler.destroy = &detail::delete_object<detail::SelectHandler>;
        }
        detail::check(shunt_select_on(get(), chain.get(), handler.type, handler.flags, handler.function, handler.user,
                                      handler.destroy));
    }

    template <class... Args, class F>
    [[nodiscard]] detail::Callback<Args...> keeping(F function) const {
        return detail::make_callback<Args...>([thrown = thrown_, function = std::move(function)](Args... args) mutable {
            return detail::guard_keeping(thrown, [&] { return function(args...); });
        });
    }

    Owner handle_;
    detail::Thrown thrown_ = std::make_shared<std::exception_ptr>();
};

/// Handles the messages of one chain on this thread. In a hot loop, keep a Select instead.
template <class... Fs>
SelectResult receive(const Mchain& chain, Until until, Fs... handlers) {
    return Select().on(chain, std::move(handlers)...).run(until);
}

/// Handles the messages of one chain on this thread until it is closed.
template <class... Fs>
SelectResult receive(const Mchain& chain, Fs... handlers) {
    return shunt::receive(chain, Until(), std::move(handlers)...);
}

} // namespace shunt

#endif
