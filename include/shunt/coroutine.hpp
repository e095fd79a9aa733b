/// @file
/// The coroutine type. Include shunt/task.hpp for it.

#ifndef SHUNT_COROUTINE_HPP
#define SHUNT_COROUTINE_HPP

#include "agent.hpp"

#include <coroutine>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

namespace shunt {

template <class T = void>
class Task;

namespace detail {

template <class A>
inline constexpr bool is_awaitable = false;
template <class T>
inline constexpr bool is_awaitable<Task<T>> = true;
template <class Result, class Begin>
inline constexpr bool is_awaitable<Wait<Result, Begin>> = true;

template <class A>
concept Awaitable = is_awaitable<A>;

template <class Begin>
inline constexpr bool has_owning_temporary = false;
template <class F>
inline constexpr bool has_owning_temporary<BeginBlocking<F, true>> = !std::is_trivially_destructible_v<F>;

struct PromiseBase {
    /// The outermost coroutine of this task. The library destroys that one, and each destroys the one that it awaits.
    PromiseBase* root = this;
    /// The coroutine that awaits this one, once that has had to suspend.
    std::coroutine_handle<> awaiting = std::noop_coroutine();
    std::exception_ptr thrown;

    struct Final {
        std::coroutine_handle<> next;
        [[nodiscard]] bool await_ready() const noexcept { return false; }
        [[nodiscard]] std::coroutine_handle<> await_suspend(std::coroutine_handle<> /*own*/) const noexcept {
            return next;
        }
        void await_resume() const noexcept {}
    };

    [[nodiscard]] std::suspend_always initial_suspend() const noexcept { return {}; }
    [[nodiscard]] Final final_suspend() const noexcept { return {awaiting}; }
    void unhandled_exception() noexcept { thrown = std::current_exception(); }

    /// Takes one step of the task, in the coroutine `innermost`.
    shunt_status step(std::coroutine_handle<> innermost) const noexcept {
        // This promise may be gone afterwards, but its root is not.
        const PromiseBase& outermost = *root;
        innermost.resume();
        return outermost.thrown ? guard([&] { std::rethrow_exception(outermost.thrown); }) : SHUNT_OK;
    }

    template <class Result, class Begin>
    WaitAwaiter<Result, Begin> await_transform(Wait<Result, Begin>&& wait) const noexcept {
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
        static_assert(!has_owning_temporary<Begin>,
                      "shunt: GCC 12 would destroy this lambda's captures twice; give the "
                      "lambda or the wait a name first, and await that");
#endif
        return WaitAwaiter<Result, Begin>(wait, *this);
    }

    template <class Result, class Begin>
    WaitAwaiter<Result, Begin> await_transform(Wait<Result, Begin>& wait) const noexcept {
        return WaitAwaiter<Result, Begin>(wait, *this);
    }

    template <class A>
    auto await_transform(A&& other) const noexcept {
        // The library knows nothing of a foreign awaitable, and would end the task under it.
        static_assert(is_awaitable<std::remove_cvref_t<A>>,
                      "shunt: a Task awaits only an agent's waits and other Tasks");
        return other.awaiter(*this);
    }
};

template <class Result, class Begin>
class WaitAwaiter {
public:
    WaitAwaiter(Wait<Result, Begin>& wait, const PromiseBase& promise) noexcept : wait_(&wait), promise_(&promise) {}

    [[nodiscard]] bool await_ready() const noexcept { return false; }

    bool await_suspend(std::coroutine_handle<> own) {
        own_ = own;
        end_.status = wait_->begin_(wait_->agent_, {&resume, this, nullptr});
        return end_.status == SHUNT_OK;
    }

    typename Result::Value await_resume() const { return result_of<Result>(end_); }

private:
    static shunt_status resume(void* user, shunt_status status, const void* payload, shunt_message* message) noexcept {
        WaitAwaiter& self = *static_cast<WaitAwaiter*>(user);
        self.end_ = {status, payload, message};
        return self.promise_->step(self.own_);
    }

    Wait<Result, Begin>* wait_;
    const PromiseBase* promise_;
    std::coroutine_handle<> own_;
    WaitEnd end_;
};

template <class T>
struct Returning : PromiseBase {
    std::optional<T> value;

    void return_value(T given) { value.emplace(std::move(given)); }
    T take() { return std::move(*value); } // NOLINT(bugprone-unchecked-optional-access): it has returned.
};

template <>
struct Returning<void> : PromiseBase {
    void return_void() const noexcept {}
    void take() const noexcept {}
};

template <class F, class P>
auto call_handler(F& handler, Parameters<P> /*takes*/, const void* payload, const Message& message) {
    if constexpr (std::is_same_v<P, const Message&>) {
        return handler(message);
    } else {
        return handler(PayloadParameter<P>::from(payload));
    }
}

template <class F, class P>
auto call_handler(F& handler, Parameters<P, const Message&> /*takes*/, const void* payload, const Message& message) {
    return handler(PayloadParameter<P>::from(payload), message);
}

} // namespace detail

/// A coroutine of an agent, which gives a `T`. It starts when it is awaited, spawned, or returned from a handler or
/// from `on_start`. Unwinding it destroys its frame, and those of the tasks that it awaits.
///
/// As with any coroutine, a parameter that is a reference must outlast it. A handler's message and closure do.
template <class T>
class [[nodiscard]] Task {
public:
    /// What awaiting it gives.
    using Value = T;

    /// @cond
    struct promise_type : detail::Returning<T> {
        Task get_return_object() noexcept { return Task(Frame::from_promise(*this)); }
    };
    /// @endcond

    /// No coroutine.
    Task() noexcept = default;
    /// Leaves `other` empty.
    Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
    /// Destroys the frame that it had.
    Task& operator=(Task&& other) noexcept {
        const Task old(std::exchange(frame_, std::exchange(other.frame_, nullptr)));
        return *this;
    }
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;

    ~Task() {
        if (frame_) {
            frame_.destroy();
        }
    }

    /// @cond
    // The rest is how the C++17 headers, which cannot name this class, run one.
    using IsTask = void;

    auto awaiter(const detail::PromiseBase& outer) noexcept { return Awaiter{std::move(*this), outer.root}; }

    static detail::TaskStart to_start(Task task) {
        static_assert(std::is_void_v<T>, "shunt: only a Task<> can be spawned; await one that gives a value");
        task.check_has_frame();
        const auto destroy = [](void* user) noexcept { Frame::from_address(user).destroy(); };
        const auto start = [](void* user, const void* /*payload*/, shunt_message* /*message*/) noexcept {
            return Frame::from_address(user).promise().step(Frame::from_address(user));
        };
        return {{std::exchange(task.frame_, nullptr).address(), destroy}, start};
    }

    /// A lambda's frame only points to its captures, so this keeps those.
    template <class F, class... Args>
    static Task owning(F function, Args... args) {
        co_await function(args...);
    }

    static Status run_as_start(Task task) {
        const detail::TaskStart start = to_start(as_start(std::move(task)));
        return static_cast<Status>(detail::spawn(shunt_agent_current(), SHUNT_TASK_KEEP_TURN, start));
    }

    template <class F>
    static detail::TaskStart to_handler(F function) {
        static_assert(std::is_void_v<T>, "shunt: a handler that is a coroutine returns shunt::Task<>");
        // It is shared, as a handler may be unsubscribed while it is suspended.
        using Shared = std::shared_ptr<F>;
        const auto handle = [](void* user, const void* /*payload*/, shunt_message* message) noexcept {
            return detail::guard([=] {
                const detail::TaskStart start{detail::make_user_data<Handling<F>>(*static_cast<Shared*>(user)),
                                              &Handling<F>::start};
                return static_cast<Status>(
                    detail::spawn(shunt_agent_current(), SHUNT_TASK_KEEP_TURN, start, 0, message));
            });
        };
        return {detail::make_user_data<Shared>(std::make_shared<F>(std::move(function))), handle};
    }
    /// @endcond

private:
    using Frame = std::coroutine_handle<promise_type>;

    struct Awaiter;
    template <class F>
    struct Handling;

    explicit Task(Frame frame) noexcept : frame_(frame) {}

    void check_has_frame() const {
        if (!frame_) {
            detail::raise(Status::invalid, "the Task is empty: it has been awaited, spawned or moved");
        }
    }

    /// A start that gives up half-way must not be followed by handlers.
    static Task as_start(Task task) {
#ifdef __cpp_exceptions
        try {
            co_await task;
        } catch (const Error& error) {
            const Agent self = Agent::current();
            if (error.status() != Status::closed || !self.is_stopping()) {
                throw Error(Status::failed, error.what());
            }
            self.deactivate();
        }
#else
        co_await task;
#endif
    }

    Frame frame_;
};

/// @cond
template <class T>
struct Task<T>::Awaiter {
    Task task;
    detail::PromiseBase* root;

    [[nodiscard]] bool await_ready() const {
        task.check_has_frame();
        return false;
    }

    // The task is called, not transferred to. Without optimisation a transfer is a call that never returns, and a
    // loop over tasks that end at once would use the stack up.
    bool await_suspend(std::coroutine_handle<> outer) const noexcept {
        task.frame_.promise().root = root;
        task.frame_.resume();
        task.frame_.promise().awaiting = outer;
        return !task.frame_.done();
    }

    T await_resume() const {
        if (task.frame_.promise().thrown) {
            std::rethrow_exception(task.frame_.promise().thrown);
        }
        return task.frame_.promise().take();
    }
};

/// One call of a handler that is a coroutine, with all that its frame refers to.
template <class T>
template <class F>
struct Task<T>::Handling {
    std::shared_ptr<F> function;
    std::optional<detail::Borrowed<Message>> message;
    Task task;

    explicit Handling(std::shared_ptr<F> shared) noexcept : function(std::move(shared)) {}

    static shunt_status start(void* user, const void* payload, shunt_message* message) noexcept {
        Handling& self = *static_cast<Handling*>(user);
        return detail::guard([&] {
            const Message& kept = *self.message.emplace(message);
            self.task = detail::call_handler(*self.function, typename detail::Signature<F>::Takes(), payload, kept);
            self.task.check_has_frame();
            return static_cast<Status>(self.task.frame_.promise().step(self.task.frame_));
        });
    }
};
/// @endcond

} // namespace shunt

#endif
