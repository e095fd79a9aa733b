/// @file
/// From `std::chrono` to the library's nanoseconds, without overflow.

#ifndef SHUNT_DURATION_HPP
#define SHUNT_DURATION_HPP

#include "status.hpp"

#include <chrono>
#include <cstdint>

namespace shunt {

/// A timeout, delay or period that never ends.
inline constexpr std::chrono::nanoseconds never = std::chrono::nanoseconds::max();

/// A parameter that takes any `std::chrono::duration`. It rounds up, and saturates to never.
class Duration {
public:
    /// The maximum of any duration type means never, as does anything from 2^62 ns.
    template <class Rep, class Period>
    constexpr Duration(std::chrono::duration<Rep, Period> time) noexcept : count_(saturate(time)) {}

    /// As a time to wait. A negative one has passed already, so it polls.
    [[nodiscard]] constexpr std::uint64_t timeout_ns() const noexcept {
        return count_ < 0 ? 0 : static_cast<std::uint64_t>(count_);
    }

    /// As a delay, period or age, which must not be negative.
    [[nodiscard]] std::uint64_t ns() const {
        if (count_ < 0) {
            detail::raise(Status::invalid, "a delay, period or age is negative");
        }
        return timeout_ns();
    }

    /// As ns(), for a field of C options, where 0 would stand for the default and not for "at once".
    [[nodiscard]] std::uint64_t option_ns() const { return count_ == 0 ? 1 : ns(); }

private:
    template <class Rep, class Period>
    static constexpr std::int64_t saturate(std::chrono::duration<Rep, Period> time) noexcept {
        using Scale = std::ratio_divide<Period, std::nano>;
        constexpr auto endless = static_cast<std::int64_t>(SHUNT_NEVER);
        if (time.count() == decltype(time)::max().count()) {
            return endless;
        }
        if (!(time.count() > Rep{})) { // Written this way round so that NaN is refused too.
            return time.count() == Rep{} ? 0 : -1;
        }
        if constexpr (std::is_integral_v<Rep> && Scale::den == 1) {
            const bool fits = static_cast<std::uint64_t>(time.count()) <= std::uint64_t{endless / Scale::num};
            return fits ? static_cast<std::int64_t>(time.count()) * Scale::num : endless;
        } else {
            const long double exact = static_cast<long double>(time.count()) * Scale::num / Scale::den;
            if (exact >= static_cast<long double>(endless)) {
                return endless;
            }
            const auto whole = static_cast<std::int64_t>(exact);
            return static_cast<long double>(whole) < exact ? whole + 1 : whole;
        }
    }

    std::int64_t count_;
};

} // namespace shunt

#endif
