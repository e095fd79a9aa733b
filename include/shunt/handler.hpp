/// @file
/// What a handler's or a filter's parameter says, and the trampolines that call them.

#ifndef SHUNT_HANDLER_HPP
#define SHUNT_HANDLER_HPP

#include "closure.hpp"
#include "message.hpp"

#include <cstdint>

namespace shunt {

namespace detail {

/// What one parameter asks for. A value is a copy, unless the type is move-only, in which case it takes ownership.
template <class P>
struct PayloadParameter {
    using Type = std::decay_t<P>;
    static constexpr bool is_const = std::is_const_v<std::remove_reference_t<P>>;
    static constexpr bool is_valid =
        !std::is_same_v<Type, Message> && !std::is_pointer_v<Type> && (std::is_lvalue_reference_v<P> == is_const);
    static constexpr bool moves =
        std::is_rvalue_reference_v<P> || !(std::is_reference_v<P> || std::is_copy_constructible_v<Type>);
    static constexpr bool needs_mutable = moves && !is_signal<Type>;

    static decltype(auto) from(const void* payload) noexcept {
        return static_cast<std::conditional_t<moves, Type&&, const Type&>>(payload_as<Type>(payload));
    }
};

template <class Takes>
struct HandlerParameters {
    static constexpr bool is_valid = false;
};

template <class P>
struct HandlerParameters<Parameters<P>> : PayloadParameter<P> {
    static const shunt_type* type() { return type_of<std::decay_t<P>>().get(); }

    template <class F>
    static auto call(void* user, const void* payload, shunt_message* /*message*/) {
        return Closure<F>::call(user, PayloadParameter<P>::from(payload));
    }
};

template <class P>
struct HandlerParameters<Parameters<P, const Message&>> : HandlerParameters<Parameters<P>> {
    template <class F>
    static auto call(void* user, const void* payload, shunt_message* message) {
        return Closure<F>::call(user, PayloadParameter<P>::from(payload), *Borrowed<Message>(message));
    }
};

/// The catch-all: any type that no other handler takes.
template <>
struct HandlerParameters<Parameters<const Message&>> {
    static constexpr bool is_valid = true;
    static constexpr bool needs_mutable = false;

    static const shunt_type* type() noexcept { return nullptr; }

    template <class F>
    static auto call(void* user, const void* /*payload*/, shunt_message* message) {
        return Closure<F>::call(user, *Borrowed<Message>(message));
    }
};

template <class F>
using HandlerOf = HandlerParameters<typename Signature<F>::Takes>;

/// A handler as C takes it.
struct Handler : Callback<const void*, shunt_message*> {
    const shunt_type* type = nullptr;
    std::uint32_t flags = 0;
};

template <class T>
using IsTask = typename T::IsTask;
/// Whether it is a Task, which only C++20 can name.
template <class T>
inline constexpr bool is_task = has<IsTask, T>;

/// A task's first step, and what the task owns.
using TaskStart = Callback<const void*, shunt_message*>;

inline shunt_status spawn(shunt_agent* agent, shunt_task_kind kind, const TaskStart& start, shunt_state state = 0,
                          shunt_message* message = nullptr, shunt_task** out = nullptr) noexcept {
    const shunt_task_options options{sizeof(options), kind,           0,          state,
                                     message,         start.function, start.user, start.destroy};
    return shunt_task_spawn(agent, &options, out);
}

template <class F>
shunt_status handler_trampoline(void* user, const void* payload, shunt_message* message) noexcept {
    return guard([=] { return HandlerOf<F>::template call<F>(user, payload, message); });
}

template <class F>
Handler make_handler([[maybe_unused]] F function) {
    using Result = typename Signature<F>::Result;
    constexpr bool is_handler = HandlerOf<F>::is_valid && (is_callback_result<Result> || is_task<Result>);
    static_assert(is_handler, "shunt: a handler takes (const T&) to read or (T&&) to own, then optionally "
                              "(const shunt::Message&), and returns void or shunt::Status; T cannot be auto");
    if constexpr (is_handler) {
        const shunt_type* const type = HandlerOf<F>::type();
        const std::uint32_t flags = HandlerOf<F>::needs_mutable ? SHUNT_HANDLER_MUTABLE : 0U;
        if constexpr (is_task<Result>) {
            return {Result::to_handler(std::move(function)), type, flags};
        } else {
            return {{Closure<F>::store(std::move(function)), &handler_trampoline<F>}, type, flags};
        }
    } else {
        return {};
    }
}

template <class Takes>
struct ReaderParameters {
    static constexpr bool is_valid = false;
    using Type = int; // Any message type will do: it keeps further errors from following the assertion.
};

template <class P, class... Rest>
struct ReaderParameters<Parameters<P, Rest...>> : PayloadParameter<P> {
    static constexpr bool is_valid = PayloadParameter<P>::is_valid && !PayloadParameter<P>::moves;
};

template <class F>
struct Reader : ReaderParameters<typename Signature<F>::Takes> {
    static_assert(Reader::is_valid, "shunt: a filter, key or transform takes (const T&); T cannot be auto");
};

/// The type that a filter, key or transform reads.
template <class F>
using ReadBy = typename Reader<F>::Type;

/// Adapts `Answer(const T&)` to a C callback that answers through a pointer, as filters and keys do.
template <class Answer, class F>
struct Question {
    F function;

    void operator()(const void* payload, Answer* answer) {
        *answer = static_cast<Answer>(function(std::as_const(payload_as<ReadBy<F>>(payload))));
    }
};

} // namespace detail

} // namespace shunt

#endif
