/// @file
/// Waits that hold no thread, in their callback form. shunt/task.hpp lets a coroutine await them.

#ifndef SHUNT_WAIT_HPP
#define SHUNT_WAIT_HPP

#include "duration.hpp"
#include "handler.hpp"
#include "mbox.hpp"

#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace shunt {

namespace detail {

/// What stands for a `T` where `void` cannot.
template <class T>
using Storable = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

} // namespace detail

/// What a wait has given, or why it has failed. See Wait::outcome().
template <class T = void>
class [[nodiscard]] Outcome {
public:
    /// A success.
    explicit Outcome(detail::Storable<T> value) : value_(std::move(value)) {}
    /// A failure.
    Outcome(Status status, std::string cause) noexcept : status_(status), cause_(std::move(cause)) {}

    /// Whether it is a success.
    explicit operator bool() const noexcept { return value_.has_value(); }
    /// Status::ok, or the kind of failure.
    Status status() const noexcept { return status_; }
    /// The cause of a failure, or "".
    [[nodiscard]] const std::string& cause() const noexcept { return cause_; }

    /// The value. After a failure it throws what the wait would have.
    [[nodiscard]] detail::Storable<T>& value() { return checked(*this); }
    /// The same.
    [[nodiscard]] const detail::Storable<T>& value() const { return checked(*this); }

private:
    template <class Self>
    static auto& checked(Self& self) {
        if (!self.value_) {
            detail::raise(self.status_, self.cause_);
        }
        return *self.value_;
    }

    std::optional<detail::Storable<T>> value_;
    Status status_ = Status::ok;
    std::string cause_;
};

namespace detail {

/// The arguments of a continuation.
struct WaitEnd {
    shunt_status status = SHUNT_OK;
    const void* payload = nullptr;
    shunt_message* message = nullptr;
};

// A *result* says what a kind of wait gives. `judge` returns the status that makes it a failure, or SHUNT_OK, and only
// then is `take` called.

struct NoResult {
    using Value = void;
    static shunt_status judge(const WaitEnd& end) noexcept { return end.status; }
    static void take(const WaitEnd& /*end*/) noexcept {}
};

/// False for the statuses that are ordinary events.
template <shunt_status... Ordinary>
struct FlagResult {
    using Value = bool;
    static shunt_status judge(const WaitEnd& end) noexcept {
        return ((end.status == Ordinary) || ...) ? SHUNT_OK : end.status;
    }
    static bool take(const WaitEnd& end) noexcept { return end.status == SHUNT_OK; }
};

/// With `Message`, the message itself, whatever its type.
template <class T>
struct MessageResult {
    using Value = T;
    static shunt_status judge(const WaitEnd& end) noexcept { return end.status; }
    static T take(const WaitEnd& end) {
        const Borrowed<Message> message(end.message);
        if constexpr (std::is_same_v<T, Message>) {
            return (*message).take();
        } else if constexpr (std::is_trivially_copyable_v<T> && std::is_copy_constructible_v<T>) {
            const bool is_right = shunt_message_type(end.message) == type_of<T>().get();
            return is_right ? payload_as<T>(end.payload) : (*message).template as<T>();
        } else {
            return (*message).template extract<T>();
        }
    }
};

template <class Result>
struct OutcomeResult {
    using Value = Outcome<typename Result::Value>;
    static shunt_status judge(const WaitEnd& /*end*/) noexcept { return SHUNT_OK; }
    static Value take(const WaitEnd& end) {
        if (const shunt_status status = Result::judge(end); status != SHUNT_OK) {
            return {static_cast<Status>(status), last_error()};
        }
#ifdef __cpp_exceptions
        try {
            return succeed(end);
        } catch (const Error& error) {
            return {error.status(), error.what()};
        } catch (const std::exception& error) {
            return {Status::failed, error.what()};
        }
#else
        return succeed(end);
#endif
    }

    static Value succeed(const WaitEnd& end) {
        if constexpr (std::is_void_v<typename Result::Value>) {
            Result::take(end);
            return Value(std::monostate());
        } else {
            return Value(Result::take(end));
        }
    }
};

template <class Result>
typename Result::Value result_of(const WaitEnd& end) {
    check(Result::judge(end));
    return Result::take(end);
}

/// A function for the pool of blocking calls, and what it has returned. It stands between the library and the
/// continuation, which gets its address as the payload.
template <class F>
struct BlockingCall {
    using Value = std::decay_t<std::invoke_result_t<F&>>;

    F function;
    shunt_continuation then;
    std::optional<Storable<Value>> value;
    std::exception_ptr thrown;

    static shunt_status begin(shunt_agent* agent, F& function, std::uint64_t timeout, const shunt_continuation& then) {
        auto* const call = new BlockingCall{std::move(function), then, std::nullopt, nullptr};
        const shunt_continuation own{&resume, call, &destroy};
        return shunt_await_blocking(agent, &run, timeout, &own);
    }

    static shunt_status run(void* user) noexcept {
        BlockingCall& call = *static_cast<BlockingCall*>(user);
#ifdef __cpp_exceptions
        try {
            call.store();
        } catch (...) {
            call.thrown = std::current_exception();
        }
#else
        call.store();
#endif
        return SHUNT_OK;
    }

    void store() {
        if constexpr (std::is_void_v<Value>) {
            function();
        } else {
            value.emplace(function());
        }
    }

    static shunt_status resume(void* user, shunt_status status, const void* /*payload*/,
                               shunt_message* /*message*/) noexcept {
        const shunt_continuation& then = static_cast<BlockingCall*>(user)->then;
        return then.resume(then.user, status, user, nullptr);
    }

    static void destroy(void* user) noexcept {
        const shunt_continuation then = static_cast<BlockingCall*>(user)->then;
        delete_object<BlockingCall>(user);
        if (then.destroy != nullptr) {
            then.destroy(then.user);
        }
    }

    static shunt_status judge(const WaitEnd& end) noexcept { return end.status; }

    static Value take(const WaitEnd& end) {
        BlockingCall& call = *static_cast<BlockingCall*>(const_cast<void*>(end.payload));
        if (call.thrown) {
            std::rethrow_exception(call.thrown);
        }
        if constexpr (!std::is_void_v<Value>) {
            return std::move(*call.value); // NOLINT(bugprone-unchecked-optional-access): it has not thrown.
        }
    }
};

// A *beginning* has the arguments of a wait, and begins it with a continuation, whose user data it takes over.

struct BeginTime {
    std::uint64_t time;
    shunt_status operator()(shunt_agent* agent, const shunt_continuation& then) const noexcept {
        return shunt_await_time(agent, time, &then);
    }
};

struct BeginChildren {
    std::uint32_t group;
    std::uint64_t timeout;
    shunt_status operator()(shunt_agent* agent, const shunt_continuation& then) const noexcept {
        return shunt_await_children(agent, group, timeout, &then);
    }
};

/// For the C functions that take the agent, two more arguments, the timeout and the continuation.
template <auto Await, class First, class Second>
struct BeginWithTwo {
    First first;
    Second second;
    std::uint64_t timeout;
    shunt_status operator()(shunt_agent* agent, const shunt_continuation& then) const noexcept {
        if constexpr (std::is_same_v<Second, Message>) {
            return Await(agent, first, second.get(), timeout, &then);
        } else {
            return Await(agent, first, second, timeout, &then);
        }
    }
};

/// For a message that is only its bytes, which so needs no handle.
template <auto Await, class T>
struct BeginWithBytes {
    shunt_mbox* to;
    T value;
    std::uint64_t timeout;
    const shunt_type* type = type_of<T>().get();
    shunt_status operator()(shunt_agent* agent, const shunt_continuation& then) const noexcept {
        return Await(agent, to, type, is_signal<T> ? nullptr : &value, payload_size<T>, timeout, &then);
    }
};

/// For those that take one handle.
template <auto Await, class Raw>
struct BeginWithOne {
    Raw* handle;
    std::uint64_t timeout;
    shunt_status operator()(shunt_agent* agent, const shunt_continuation& then) const noexcept {
        return Await(agent, handle, timeout, &then);
    }
};

/// `IsTemporary` tells whether the function was given as an rvalue.
template <class F, bool IsTemporary>
struct BeginBlocking {
    F function;
    std::uint64_t timeout;
    shunt_status operator()(shunt_agent* agent, const shunt_continuation& then) {
        return BlockingCall<F>::begin(agent, function, timeout, then);
    }
};

template <class Result, class Begin>
class WaitAwaiter;

} // namespace detail

/// Something that an agent can wait for, from one of the functions of Waits. Nothing happens until it is given a
/// callback with then(), or is awaited in a Task. Until then it only borrows the handles that it was made from.
///
/// A wait that fails throws Error, as with Status::timeout. If that is not caught, it is the agent's failure.
template <class Result, class Begin>
class [[nodiscard]] Wait {
public:
    /// What it gives.
    using Value = typename Result::Value;

    /// For the functions of Waits.
    Wait(shunt_agent* agent, Begin begin) : agent_(agent), begin_(std::move(begin)) {}

    /// The same wait, which gives an Outcome and does not throw.
    Wait<detail::OutcomeResult<Result>, Begin> outcome() && { return {agent_, std::move(begin_)}; }

    /// Begins the wait, and later calls `next(Value)` or `next()` as an exclusive handler. In a step of a task the wait
    /// is that task's, and otherwise it is a task of its own.
    template <class F>
    void then(F next) && {
        const auto resume = [](void* user, shunt_status status, const void* payload, shunt_message* message) noexcept {
            return detail::guard([=] { return call(*static_cast<F*>(user), {status, payload, message}); });
        };
        const detail::UserData data = detail::make_user_data<F>(std::move(next));
        detail::check_unless_closed(begin_(agent_, {resume, data.user, data.destroy}));
    }

private:
    friend class detail::WaitAwaiter<Result, Begin>;

    template <class F>
    static auto call(F& next, const detail::WaitEnd& end) {
        if constexpr (std::is_invocable_v<F&>) {
            static_cast<void>(detail::result_of<Result>(end));
            return next();
        } else {
            static_assert(std::is_invocable_v<F&, detail::Storable<Value>> && !std::is_void_v<Value>,
                          "shunt: the callback of a wait takes what the wait gives, or nothing");
            return next(detail::result_of<Result>(end));
        }
    }

    shunt_agent* agent_;
    Begin begin_;
};

} // namespace shunt

#endif
