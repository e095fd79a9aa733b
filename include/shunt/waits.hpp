/// @file
/// What an agent can wait for without holding a thread, and its tasks.

#ifndef SHUNT_WAITS_HPP
#define SHUNT_WAITS_HPP

#include "state.hpp"
#include "subscriber.hpp"
#include "wait.hpp"

#include <utility>

namespace shunt {

class CoopEnded;

/// A handle to a task, from Waits::spawn(). The task goes on without one.
class TaskHandle : public Handle<shunt_task, shunt_task_release, shunt_task_retain> {
public:
    using Handle::Handle;

    /// Unwinds the task, from any thread. No step of it begins after this.
    void cancel() const {
        if (get() != nullptr) {
            detail::check(shunt_task_cancel(get()));
        }
    }
    /// Whether it has ended, and what it owned is destroyed.
    [[nodiscard]] bool has_ended() const noexcept { return get() == nullptr || shunt_task_has_ended(get()); }
};

namespace detail {

template <class F>
TaskStart make_task_start(F body) {
    if constexpr (is_task<F>) {
        return F::to_start(std::move(body));
    } else {
        static_assert(std::is_invocable_v<F&>, "shunt: a task is a shunt::Task<>, or a function that takes nothing");
        using Result = std::invoke_result_t<F&>;
        if constexpr (is_task<Result>) {
            return Result::to_start(Result::owning(std::move(body)));
        } else {
            return make_callback<const void*, shunt_message*>(
                [body = std::move(body)](const void* /*payload*/, shunt_message* /*message*/) mutable {
                    return body();
                });
        }
    }
}

/// The beginning of a wait that sends a `T`, through one of two C functions.
template <auto AwaitHandle, auto AwaitCopy, class T, class... Args>
auto begin_sending(Destination to, Duration timeout, Args&&... args) {
    using WithHandle = BeginWithTwo<AwaitHandle, shunt_mbox*, Message>;
    if constexpr (std::is_same_v<T, Message>) {
        return WithHandle{to.get(), args.take()..., timeout.timeout_ns()};
    } else if constexpr (is_plain_bytes<T>) {
        return BeginWithBytes<AwaitCopy, T>{to.get(), build<T>(std::forward<Args>(args)...), timeout.timeout_ns()};
    } else {
        return WithHandle{to.get(), make_message<T>(std::forward<Args>(args)...), timeout.timeout_ns()};
    }
}

} // namespace detail

/// The part of Agent that waits without holding a thread.
///
/// Each function makes a Wait, for `co_await` in a Task or for Wait::then(). A wait begins only in the agent's own
/// exclusive code, or in its draft. One that runs out of time fails with Status::timeout.
class Waits : public detail::AgentHandle {
public:
    using Handle::Handle;

    /// Starts a task that runs between handlers, from any thread. `body` is a Task, a function that returns one, or a
    /// function that begins waits. The handle is empty if the agent is stopping.
    template <class F>
    TaskHandle spawn(F body) const {
        return start(SHUNT_TASK_FREE, default_state, std::move(body));
    }

    /// The same for a task that is cancelled when `state`, which is active, is left.
    template <class F>
    TaskHandle spawn(State state, F body) const {
        return start(SHUNT_TASK_IN_STATE, state, std::move(body));
    }

    /// Runs `body` now, as a task that keeps the agent's turn: no handler and no other task runs until it has ended. A
    /// handler that returns a Task does so by itself.
    template <class F>
    TaskHandle keep_turn(F body) const {
        return start(SHUNT_TASK_KEEP_TURN, default_state, std::move(body));
    }

    /// Runs `body` now, as a child of the running task. See children().
    template <class F>
    TaskHandle spawn_child(F body) const {
        return start(SHUNT_TASK_CHILD, default_state, std::move(body));
    }

    /// From a child task: cancels the others from spawn_child().
    void cancel_siblings() const { detail::check(shunt_task_cancel_siblings(get())); }

    /// Waits until the running task has no child from spawn_child() left. A timeout cancels them.
    auto children(Duration timeout = never) const {
        return Wait<detail::NoResult, detail::BeginChildren>(get(), {0, timeout.timeout_ns()});
    }

    /// Waits for a time. With 0 it only lets the agent's other work go first.
    auto after(Duration time) const { return Wait<detail::NoResult, detail::BeginTime>(get(), {time.timeout_ns()}); }

    /// Waits until a descriptor can be read from, has an error or has been hung up.
    auto readable(int fd, Duration timeout = never) const { return ready(fd, SHUNT_FD_READABLE, timeout); }
    /// Waits until a descriptor can be written to, has an error or has been hung up.
    auto writable(int fd, Duration timeout = never) const { return ready(fd, SHUNT_FD_WRITABLE, timeout); }

    /// Sends a message, and waits until there is room for it. The other arguments are those of shunt::send(). It gives
    /// false if the receiver has stopped.
    template <class T = detail::Deduced, class... Args>
    auto send(Destination to, Args&&... args) const {
        return send_within<T>(to, never, std::forward<Args>(args)...);
    }

    /// Like send(), with a timeout.
    template <class T = detail::Deduced, class... Args>
    auto send_within(Destination to, Duration timeout, Args&&... args) const {
        auto begin = detail::begin_sending<shunt_await_send, shunt_await_send_copy, detail::Payload<T, Args...>>(
            to, timeout, std::forward<Args>(args)...);
        return Wait<detail::FlagResult<SHUNT_CLOSED>, decltype(begin)>(get(), std::move(begin));
    }

    /// Sends a request, and gives the reply. With `Message` as `Reply`, that may have any type.
    template <class Reply, class Request>
    auto ask(Destination to, Duration timeout, Request&& request) const {
        auto begin = detail::begin_sending<shunt_await_reply, shunt_await_reply_copy, std::decay_t<Request>>(
            to, timeout, std::forward<Request>(request));
        return Wait<detail::MessageResult<Reply>, decltype(begin)>(get(), std::move(begin));
    }

    /// Gives the next `T` that is sent to the agent, in place of any handler. With `Message` as `As` it gives the
    /// message itself, as to reply to it.
    template <class T, class As = T>
    auto next(Duration timeout = never) const {
        return next_at<T, As>(nullptr, timeout);
    }

    /// The same from another mbox, to which the agent is subscribed from now until the task ends.
    template <class T, class As = T>
    auto next(const Mbox& from, Duration timeout = never) const {
        return next_at<T, As>(from.get(), timeout);
    }

    /// Gives the next message of an mchain, which must be a `T` unless that is `Message`. It fails with Status::closed
    /// once the mchain is closed and empty, which ends a task quietly.
    template <class T = Message>
    auto receive(const Handle<shunt_mchain, shunt_mchain_release, shunt_mchain_retain>& from,
                 Duration timeout = never) const {
        using Begin = detail::BeginWithOne<shunt_await_mchain, shunt_mchain>;
        return Wait<detail::MessageResult<T>, Begin>(get(), {from.get(), timeout.timeout_ns()});
    }

    /// Calls `function()` on the environment's pool for blocking calls, and gives what it returns or throws.
    ///
    /// Unwinding the task waits for a function that has begun. A timeout does not, so a function that has one must own
    /// what it uses.
    template <class F>
    auto blocking(F&& function, Duration timeout = never) const {
        using Begin = detail::BeginBlocking<std::decay_t<F>, !std::is_lvalue_reference_v<F>>;
        return Wait<detail::BlockingCall<std::decay_t<F>>, Begin>(get(),
                                                                  {std::forward<F>(function), timeout.timeout_ns()});
    }

    /// Gives a CoopEnded once a coop has ended. That counts as hearing of its failure, as with Agent::watch().
    template <class Ended = CoopEnded>
    auto end_of(const Handle<shunt_coop, shunt_coop_release, shunt_coop_retain>& coop, Duration timeout = never) const {
        using Begin = detail::BeginWithOne<shunt_await_coop, shunt_coop>;
        return Wait<detail::MessageResult<Ended>, Begin>(get(), {coop.get(), timeout.timeout_ns()});
    }

    /// Waits for the end of a task of any agent. It gives false if that has failed or was unwound.
    auto end_of(const TaskHandle& task, Duration timeout = never) const {
        using Begin = detail::BeginWithOne<shunt_await_task, shunt_task>;
        return Wait<detail::FlagResult<SHUNT_FAILED, SHUNT_INTERRUPTED>, Begin>(get(),
                                                                                {task.get(), timeout.timeout_ns()});
    }

private:
    using BeginFd = detail::BeginWithTwo<shunt_await_fd, int, std::uint32_t>;
    using BeginNext = detail::BeginWithTwo<shunt_await_message, shunt_mbox*, const shunt_type*>;

    Wait<detail::NoResult, BeginFd> ready(int fd, std::uint32_t events, Duration timeout) const {
        return {get(), {fd, events, timeout.timeout_ns()}};
    }

    template <class T, class As>
    Wait<detail::MessageResult<As>, BeginNext> next_at(shunt_mbox* from, Duration timeout) const {
        static_assert(std::is_same_v<As, T> || std::is_same_v<As, Message>, "shunt: write next<T> or next<T, Message>");
        return {get(), {from, type_of<T>().get(), timeout.timeout_ns()}};
    }

    template <class F>
    TaskHandle start(shunt_task_kind kind, State state, F body) const {
        shunt_task* raw = nullptr;
        const detail::TaskStart first = detail::make_task_start(std::move(body));
        detail::check_unless_closed(detail::spawn(get(), kind, first, static_cast<shunt_state>(state), nullptr, &raw));
        return {adopt, raw};
    }
};

} // namespace shunt

#endif
