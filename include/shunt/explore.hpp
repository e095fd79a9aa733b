/// @file
/// Runs a test in virtual time under many of the orders that the guarantees allow.

#ifndef SHUNT_EXPLORE_HPP
#define SHUNT_EXPLORE_HPP

#include "closure.hpp"
#include "handle.hpp"

#include <cstdint>
#include <optional>
#include <type_traits>

namespace shunt {

/// Which orders to explore: those of seeds 0 to 999, unless it says otherwise.
class ExploreOptions {
public:
    /// The default seeds.
    ExploreOptions() = default;
    /// This many seeds.
    ExploreOptions(std::uint64_t seeds) noexcept { options_.seeds = seeds; }

    /// Begins with this seed. Seed 0 is the order that an environment has outside an exploration.
    ExploreOptions& first_seed(std::uint64_t seed) noexcept {
        options_.first_seed = seed;
        return *this;
    }
    /// Tries only this seed, which gives the order that it gave before.
    ExploreOptions& replay(std::uint64_t seed) noexcept {
        options_.seeds = 1;
        return first_seed(seed);
    }
    /// Lets other handlers run in the middle of one, before each of its sends. None may send while it holds a lock that
    /// another takes.
    ExploreOptions& preempt() noexcept {
        options_.flags |= std::uint32_t{SHUNT_EXPLORE_PREEMPT};
        return *this;
    }

    /// The C options.
    [[nodiscard]] const shunt_explore_options* get() const noexcept { return &options_; }

private:
    shunt_explore_options options_ = detail::defaults<shunt_explore_options>();
};

namespace detail {

template <class Test>
shunt_status run_test(void* user, std::uint64_t seed) noexcept {
    const auto call = [&test = *static_cast<Test*>(user), seed] {
        if constexpr (std::is_invocable_v<Test&, std::uint64_t>) {
            return test(seed);
        } else {
            static_cast<void>(seed);
            return test();
        }
    };
    if constexpr (std::is_same_v<decltype(call()), bool>) {
        return guard([&] { return call() ? Status::ok : static_cast<Status>(shunt_fail("the test returned false")); });
    } else {
        return guard(call);
    }
}

} // namespace detail

/// Calls `test()` or `test(seed)` once for each seed, which every environment that it makes in virtual time takes.
/// Returns the first seed that fails, with the cause in last_error().
///
/// A run fails if it throws or returns `false` or a failure, if a handler fails, or if an environment has not ended.
template <class Test>
[[nodiscard]] std::optional<std::uint64_t> find_failing_seed(Test test, const ExploreOptions& options = {}) {
    std::uint64_t seed = 0;
    const shunt_status status = shunt_explore(&detail::run_test<Test>, static_cast<void*>(&test), options.get(), &seed);
    if (status == SHUNT_FAILED) {
        return seed;
    }
    detail::check(status);
    return std::nullopt;
}

/// Like find_failing_seed(), but throws an Error that names the seed and the cause.
template <class Test>
void explore(Test test, const ExploreOptions& options = {}) {
    detail::check(shunt_explore(&detail::run_test<Test>, static_cast<void*>(&test), options.get(), nullptr));
}

} // namespace shunt

#endif
