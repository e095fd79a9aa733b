/// @file
/// Handlers that take several messages at once.

#ifndef SHUNT_BATCH_HPP
#define SHUNT_BATCH_HPP

#include "handler.hpp"

#include <cstddef>
#include <iterator>
#include <memory>
#include <vector>

namespace shunt {

/// The messages that a handler of batches borrows: at least one, in order. See Agent::on_batch().
template <class T>
class Batch {
public:
    /// Walks over the payloads.
    class Iterator {
    public:
        using iterator_category = std::forward_iterator_tag; ///< For the standard algorithms.
        using value_type = T;                                ///< The same.
        using difference_type = std::ptrdiff_t;              ///< The same.
        using pointer = const T*;                            ///< The same.
        using reference = const T&;                          ///< The same.

        /// At this place in an array of payloads.
        explicit Iterator(const void* const* place = nullptr) noexcept : place_(place) {}

        /// The payload.
        reference operator*() const noexcept { return detail::payload_as<T>(*place_); }
        /// The payload.
        pointer operator->() const noexcept { return &**this; }
        /// Goes on to the next.
        Iterator& operator++() noexcept {
            ++place_;
            return *this;
        }
        /// Goes on to the next.
        Iterator operator++(int) noexcept { return Iterator(place_++); }
        /// Whether both are at the same place.
        friend bool operator==(Iterator left, Iterator right) noexcept { return left.place_ == right.place_; }
        /// Whether they are at different places.
        friend bool operator!=(Iterator left, Iterator right) noexcept { return left.place_ != right.place_; }

    private:
        const void* const* place_;
    };

    /// Wraps the arguments of a shunt_batch_fn.
    Batch(const void* const* payloads, shunt_message* const* messages, std::size_t size) noexcept
        : payloads_(payloads), messages_(messages), size_(size) {}
    Batch(const Batch&) = delete;
    Batch& operator=(const Batch&) = delete;
    ~Batch() = default;

    /// How many messages it has.
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    /// The payload of one.
    const T& operator[](std::size_t index) const noexcept { return detail::payload_as<T>(payloads_[index]); }
    /// The first payload.
    [[nodiscard]] Iterator begin() const noexcept { return Iterator(payloads_); }
    /// Past the last payload.
    [[nodiscard]] Iterator end() const noexcept { return Iterator(payloads_ + size_); }

    /// As Message::take(), to answer, forward or keep one: `shunt::reply(batch.take(index), answer)`.
    [[nodiscard]] Message take(std::size_t index) const {
        return detail::create<Message>(shunt_message_take, messages_[index]);
    }

    /// The payloads as values: each is moved out if its message is mutable, and copied if that is shared.
    [[nodiscard]] std::vector<T> extract() const {
        std::vector<T> values;
        values.reserve(size_);
        for (std::size_t index = 0; index != size_; ++index) {
            if constexpr (std::is_trivially_copyable_v<T> && std::is_copy_constructible_v<T>) {
                values.push_back((*this)[index]);
            } else {
                values.push_back((*detail::Borrowed<Message>(messages_[index])).extract<T>());
            }
        }
        return values;
    }

private:
    const void* const* payloads_;
    shunt_message* const* messages_;
    std::size_t size_;
};

namespace detail {

template <class Container>
struct BatchParameter {
    static constexpr bool is_valid = false;
};

template <class T>
struct BatchParameter<Batch<T>> {
    using Type = T;
    static constexpr bool is_valid = true;
    static constexpr bool needs_mutable = false;

    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the trampoline's batch outlasts the call.
    static const Batch<T>& from(const Batch<T>& batch) noexcept { return batch; }
};

template <class T>
struct BatchParameter<std::vector<T>> {
    using Type = T;
    static constexpr bool is_valid = true;
    static constexpr bool needs_mutable = !std::is_copy_constructible_v<T>;

    static std::vector<T> from(const Batch<T>& batch) { return batch.extract(); }
};

template <class Takes>
struct BatchParameters : BatchParameter<void> {};

template <class P>
struct BatchParameters<Parameters<P>> : BatchParameter<std::decay_t<P>> {};

template <class F>
using BatchOf = BatchParameters<typename Signature<F>::Takes>;

template <class F>
shunt_status batch_trampoline(void* user, const void* const* payloads, shunt_message* const* messages,
                              std::size_t size) noexcept {
    const Batch<typename BatchOf<F>::Type> batch(payloads, messages, size);
    using Result = typename Signature<F>::Result;
    if constexpr (is_task<Result>) {
        return guard([&] {
            auto call = [shared = *static_cast<std::shared_ptr<F>*>(user), values = batch.extract()]() mutable {
                return (*shared)(std::move(values));
            };
            const TaskStart start = Result::to_start(Result::owning(std::move(call)));
            return static_cast<Status>(spawn(shunt_agent_current(), SHUNT_TASK_KEEP_TURN, start));
        });
    } else {
        return guard([&] { return Closure<F>::call(user, BatchOf<F>::from(batch)); });
    }
}

/// One that is a coroutine is shared, as it may be unsubscribed while it is suspended.
template <class F>
UserData store_batch_handler(F handler) {
    if constexpr (is_task<typename Signature<F>::Result>) {
        static_assert(std::is_invocable_v<F&, std::vector<typename BatchOf<F>::Type>>,
                      "shunt: a handler of batches that is a coroutine takes (std::vector<T>)");
        return make_user_data<std::shared_ptr<F>>(std::make_shared<F>(std::move(handler)));
    } else {
        return Closure<F>::store(std::move(handler));
    }
}

template <class F>
void subscribe_batch([[maybe_unused]] shunt_agent* agent, [[maybe_unused]] shunt_subscription subscription,
                     [[maybe_unused]] std::size_t max_count, [[maybe_unused]] Duration max_age,
                     [[maybe_unused]] F handler) {
    using Result = typename Signature<F>::Result;
    constexpr bool is_handler = BatchOf<F>::is_valid && (is_callback_result<Result> || is_task<Result>);
    static_assert(is_handler, "shunt: a handler of batches takes (const shunt::Batch<T>&) or (std::vector<T>), and "
                              "returns void or shunt::Status; T cannot be auto");
    if constexpr (is_handler) {
        const std::uint64_t age = max_age.ns();
        subscription.type = type_of<typename BatchOf<F>::Type>().get();
        subscription.flags |= BatchOf<F>::needs_mutable ? SHUNT_HANDLER_MUTABLE : 0U;
        const UserData data = store_batch_handler(std::move(handler));
        subscription.user = data.user;
        subscription.destroy = data.destroy;
        check(shunt_agent_subscribe_batch(agent, &subscription, max_count, age, &batch_trampoline<F>));
    }
}

} // namespace detail

} // namespace shunt

#endif
