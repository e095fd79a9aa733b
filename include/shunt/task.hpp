/// @file
/// C++20 coroutines over an agent's waits. shunt.hpp does not include it.

#ifndef SHUNT_TASK_HPP
#define SHUNT_TASK_HPP

#ifndef __cpp_impl_coroutine
#error "shunt/task.hpp needs C++20 coroutines. In C++17, give each wait a callback with then()."
#else

#include "../shunt.hpp"
#include "coroutine.hpp"

#include <cstddef>
#include <iterator>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

namespace shunt {

namespace detail {

/// What awaiting an `A` gives, as something that can be stored.
template <class A>
using Gives = Storable<typename A::Value>;

/// Runs awaitables side by side, each as a child task.
class Branches {
public:
    /// If `first_wins`, the first to end cancels the others. A failure always does.
    explicit Branches(bool first_wins) noexcept : first_wins_(first_wins) {}

    /// `store` gets what it gives.
    template <class A, class Store>
    void add(A& awaitable, Store store) {
        if (!is_decided_) {
            const TaskStart start = Task<>::to_start(run(std::move(awaitable), std::move(store)));
            const shunt_task_options options{sizeof(options), SHUNT_TASK_CHILD, group,      0,
                                             nullptr,         start.function,   start.user, start.destroy};
            if (const shunt_status status = shunt_task_spawn(agent_, &options, nullptr); status != SHUNT_OK) {
                // It is thrown later, as the branches so far refer to the caller's frame.
                is_decided_ = true;
                refusal_.emplace(static_cast<Status>(status), last_error());
            }
        }
    }

    Wait<NoResult, BeginChildren> all_ended(Duration timeout = never) const {
        return {agent_, {group, timeout.timeout_ns()}};
    }

    void throw_failure() const {
        if (refusal_) {
            raise(refusal_->first, refusal_->second);
        }
        if (thrown_) {
            std::rethrow_exception(thrown_);
        }
    }

private:
    /// A task awaits one set of branches at a time, so one number serves them all.
    static constexpr std::uint32_t group = UINT32_MAX;

    template <class A, class Store>
    Task<> run(A awaitable, Store store) {
#ifdef __cpp_exceptions
        try {
#endif
            if constexpr (std::is_void_v<typename A::Value>) {
                co_await awaitable;
                store(std::monostate());
            } else {
                auto value = co_await awaitable;
                store(std::move(value));
            }
#ifdef __cpp_exceptions
        } catch (...) {
            thrown_ = std::current_exception();
        }
#endif
        if (first_wins_ || thrown_) {
            is_decided_ = true;
            check_unless_closed(shunt_task_cancel_siblings(agent_));
        }
    }

    shunt_agent* agent_ = shunt_agent_current();
    bool first_wins_;
    bool is_decided_ = false;
    std::exception_ptr thrown_;
    std::optional<std::pair<Status, std::string>> refusal_;
};

template <class T>
auto store_in(std::optional<T>& place) {
    return [&place](T value) { place.emplace(std::move(value)); };
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): each branch has stored its value unless `throw_failure` throws.

template <std::size_t... Is, class... As>
Task<std::tuple<Gives<As>...>> await_all(std::index_sequence<Is...> /*indices*/, As... awaitables) {
    std::tuple<std::optional<Gives<As>>...> values;
    Branches branches(false);
    (branches.add(awaitables, store_in(std::get<Is>(values))), ...);
    co_await branches.all_ended();
    branches.throw_failure();
    co_return std::tuple<Gives<As>...>(std::move(*std::get<Is>(values))...);
}

template <std::size_t Index, class Variant>
auto store_as(std::optional<Variant>& place) {
    return [&place](auto value) { place.emplace(std::in_place_index<Index>, std::move(value)); };
}

template <std::size_t... Is, class... As>
Task<std::variant<Gives<As>...>> await_any(std::index_sequence<Is...> /*indices*/, As... awaitables) {
    std::optional<std::variant<Gives<As>...>> first;
    Branches branches(true);
    (branches.add(awaitables, store_as<Is>(first)), ...);
    co_await branches.all_ended();
    branches.throw_failure();
    co_return std::move(*first);
}

} // namespace detail

/// Awaits tasks and waits side by side, and gives a tuple of what each gives, with `std::monostate` for nothing. The
/// first exception cancels the others, and is then thrown here.
template <detail::Awaitable... As>
auto when_all(As... awaitables) {
    return detail::await_all(std::index_sequence_for<As...>(), std::move(awaitables)...);
}

/// The same for any number of one kind.
template <detail::Awaitable A>
Task<std::vector<detail::Gives<A>>> when_all(std::vector<A> awaitables) {
    std::vector<std::optional<detail::Gives<A>>> places(awaitables.size());
    detail::Branches branches(false);
    for (std::size_t index = 0; index < awaitables.size(); ++index) {
        branches.add(awaitables[index], detail::store_in(places[index]));
    }
    co_await branches.all_ended();
    branches.throw_failure();
    std::vector<detail::Gives<A>> values;
    values.reserve(places.size());
    for (auto& place : places) {
        values.push_back(std::move(*place));
    }
    co_return values;
}

/// Awaits tasks and waits side by side until the first has ended, and gives a variant whose index says which that was.
/// The others have been cancelled and unwound by then.
template <detail::Awaitable First, detail::Awaitable... Others>
auto when_any(First first, Others... others) {
    return detail::await_any(std::index_sequence_for<First, Others...>(), std::move(first), std::move(others)...);
}

/// The same for one or more of one kind. It gives the index of the first to end, and what that gives.
template <detail::Awaitable A>
Task<std::pair<std::size_t, detail::Gives<A>>> when_any(std::vector<A> awaitables) {
    if (awaitables.empty()) {
        detail::raise(Status::invalid, "when_any has nothing to wait for");
    }
    std::optional<std::pair<std::size_t, detail::Gives<A>>> first;
    detail::Branches branches(true);
    for (std::size_t index = 0; index < awaitables.size(); ++index) {
        branches.add(awaitables[index], [&first, index](auto value) { first.emplace(index, std::move(value)); });
    }
    co_await branches.all_ended();
    branches.throw_failure();
    co_return std::move(*first);
}

/// Awaits a task. If that takes too long, it is unwound, and this fails with Status::timeout.
template <class T>
Task<T> with_timeout(Task<T> task, Duration timeout) {
    std::optional<detail::Storable<T>> value;
    detail::Branches branches(false);
    branches.add(task, detail::store_in(value));
    co_await branches.all_ended(timeout);
    branches.throw_failure();
    if constexpr (!std::is_void_v<T>) {
        co_return std::move(*value);
    }
}

// NOLINTEND(bugprone-unchecked-optional-access)

/// Asks each of `targets` at once with a copy of `request`, and gives each one's Outcome, in their order.
template <class Reply, class Targets, class Request>
Task<std::vector<Outcome<Reply>>> ask_all(const Agent& self, const Targets& targets, Duration timeout,
                                          const Request& request) {
    std::vector<decltype(self.ask<Reply>(*std::begin(targets), timeout, request).outcome())> asks;
    asks.reserve(std::size(targets));
    for (const auto& target : targets) {
        asks.push_back(self.ask<Reply>(target, timeout, request).outcome());
    }
    return when_all(std::move(asks));
}

} // namespace shunt

#endif
#endif
