/// @file
/// Whether the numbers that a `T` is built from fit its fields.
///
/// Forwarding hides that an argument was a literal, so braces would refuse send<Size>(to, 7) for an unsigned field. The
/// values are checked instead. Stand-ins for the arguments, which are never evaluated, find out what each field takes.

#ifndef SHUNT_FIT_HPP
#define SHUNT_FIT_HPP

#include "type.hpp"

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

namespace shunt::detail {

/// An enum counts if it converts by itself.
template <class A>
inline constexpr bool is_number = std::is_arithmetic_v<A> || (std::is_enum_v<A> && std::is_convertible_v<A, int>);

/// A number in a box that reads like one, such as a `std::atomic`.
template <class A, class = void>
inline constexpr bool is_boxed_number = false;
template <class A>
inline constexpr bool is_boxed_number<A, std::enable_if_t<std::is_arithmetic_v<typename A::value_type>>> =
    !std::is_aggregate_v<A> && std::is_convertible_v<const A&, typename A::value_type>;

/// Its constructor takes any number, and converts that where no brace can see it.
template <class T>
inline constexpr bool converts_inside = false;
template <class First, class Second>
inline constexpr bool converts_inside<std::pair<First, Second>> = true;
template <class... Ts>
inline constexpr bool converts_inside<std::tuple<Ts...>> = true;
template <class T>
inline constexpr bool converts_inside<std::optional<T>> = true;
template <class Count, class Period>
inline constexpr bool converts_inside<std::chrono::duration<Count, Period>> = true;

/// Stands for an argument that initialises a `U`, and no other kind of number.
template <class U>
struct Exactly {
    template <class Field, std::enable_if_t<std::is_same_v<std::remove_const_t<Field>, U>, int> = 0>
    operator Field() const& {
        std::abort();
    }
};

/// Stands for an argument that initialises whatever an `A` does, but never narrows.
template <class A>
struct Loosely {
    template <class Field, std::enable_if_t<std::is_convertible_v<A, Field>, int> = 0>
    operator Field() const& {
        std::abort();
    }
};

template <class Void, class T, class... Args>
inline constexpr bool takes_in_braces = false;
template <class T, class... Args>
inline constexpr bool takes_in_braces<std::void_t<decltype(T{std::declval<Args>()...})>, T, Args...> = true;

/// Stands for an argument that initialises a class in a `T`, which converts from a `U` with no loss.
template <class T, class U>
struct Losslessly {
    template <class Field, std::enable_if_t<std::is_class_v<Field> && !std::is_same_v<const Field, const T>, int> = 0,
              std::enable_if_t<std::is_convertible_v<U, Field> && takes_in_braces<void, Field, U>, int> = 0>
    operator Field() const& {
        std::abort();
    }
};

#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wfloat-equal"
#endif
/// Whether a `U` holds this value. Only a fraction may be rounded, and only to another fraction.
template <class U, class A>
constexpr bool holds(A value) noexcept {
    using Limits = std::numeric_limits<U>;
    if constexpr (std::is_floating_point_v<A> && std::is_floating_point_v<U>) {
        using Wider = std::common_type_t<A, U>;
        const auto size = static_cast<Wider>(value < 0 ? -value : value);
        return !(size > static_cast<Wider>(Limits::max())) || size > static_cast<Wider>(std::numeric_limits<A>::max());
    } else if constexpr (std::is_floating_point_v<A>) {
        // The maximum itself may be no `A`, but the power of two above it is.
        constexpr auto half = (Limits::max() / 2) + 1;
        return value >= static_cast<A>(Limits::min()) && value < static_cast<A>(half) * 2 &&
               static_cast<A>(static_cast<U>(value)) == value;
    } else if constexpr (std::is_floating_point_v<U>) {
        return detail::holds<A>(static_cast<U>(value)) && static_cast<A>(static_cast<U>(value)) == value;
    } else {
        return static_cast<A>(static_cast<U>(value)) == value && (static_cast<U>(value) > U{}) == (value > A{});
    }
}
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

/// The field or parameter that argument number `At` goes to.
template <class T, std::size_t At, class Indices, class... Args>
struct Field;

template <class T, std::size_t At, std::size_t... Is, class... Args>
struct Field<T, At, std::index_sequence<Is...>, Args...> {
    static constexpr bool is_parameter = !std::is_aggregate_v<T> && std::is_constructible_v<T, Args...>;

    template <class Arg>
    static constexpr bool may_narrow = is_number<Arg> || (is_boxed_number<Arg> && !is_parameter);

    template <class Arg>
    using Other = std::conditional_t<may_narrow<std::decay_t<Arg>>, Loosely<Arg>, Arg>;

    template <class Probe>
    static constexpr bool takes() noexcept {
        if constexpr (is_parameter) {
            return std::is_constructible_v<T, std::conditional_t<Is == At, Probe, Other<Args>>...>;
        } else {
            return takes_in_braces<void, T, std::conditional_t<Is == At, Probe, Other<Args>>...>;
        }
    }

    template <class... Us, class A>
    static constexpr bool holds_as_one_of([[maybe_unused]] A value) noexcept {
        if constexpr ((takes<Exactly<Us>>() || ...)) {
            return ((takes<Exactly<Us>>() && detail::holds<Us>(value)) || ...);
        } else {
            return !(takes<Losslessly<T, Us>>() || ...) ||
                   ((takes<Losslessly<T, Us>>() && detail::holds<Us>(value)) || ...);
        }
    }

    template <class A>
    static constexpr bool holds([[maybe_unused]] A value) noexcept {
        if constexpr (std::is_enum_v<T>) {
            return detail::holds<std::underlying_type_t<T>>(+value);
            // NOLINTNEXTLINE(bugprone-branch-clone): joined, the first test would not spare the compiler the second.
        } else if constexpr (takes<Exactly<A>>()) {
            return true;
        } else if constexpr (is_parameter && !converts_inside<T> && takes_in_braces<void, T, Args...>) {
            return true;
        } else {
            return holds_as_one_of<bool, char, signed char, unsigned char, wchar_t, char16_t, char32_t, short,
                                   unsigned short, int, unsigned, long, unsigned long, long long, unsigned long long,
                                   float, double, long double>(+value);
        }
    }
};

/// Leaves the cause in last_error().
template <class A>
[[gnu::cold, gnu::noinline]] void report_misfit(const char* decorated, std::size_t at, A value) {
    char number[48];
    std::snprintf(number, sizeof number, std::is_same_v<A, float> ? "%.7Lg" : "%.15Lg",
                  static_cast<long double>(value));
    if constexpr (std::is_integral_v<A>) {
        std::snprintf(number, sizeof number, "%.0Lf", static_cast<long double>(value));
    }
    const std::string place = "argument " + std::to_string(at + 1) + " of " + label_from(decorated);
    shunt_fail((place + " is " + number + ", which does not fit its field").c_str());
}

template <class T, class Target, class Arg>
bool argument_fits([[maybe_unused]] std::size_t at, [[maybe_unused]] const Arg& argument) {
    if constexpr (is_number<std::remove_cv_t<Arg>>) {
        if (!Target::holds(argument)) {
            detail::report_misfit(decorated_name<T>(), at, +argument);
            return false;
        }
    } else if constexpr (is_boxed_number<Arg>) {
        return detail::argument_fits<T, Target, typename Arg::value_type>(at, argument);
    }
    return true;
}

template <class T, class... Args, std::size_t... Is>
bool each_fits(std::index_sequence<Is...> /*places*/, const std::remove_reference_t<Args>&... args) {
    return (detail::argument_fits<T, Field<T, Is, std::index_sequence<Is...>, Args...>>(Is, args) && ...);
}

/// Whether building a `T` keeps every number. If not, last_error() says which. Matching types leave no code behind.
template <class T, class... Args>
bool fits([[maybe_unused]] const std::remove_reference_t<Args>&... args) {
    if constexpr (((is_number<std::decay_t<Args>> || is_boxed_number<std::decay_t<Args>>) || ...)) {
        return detail::each_fits<T, Args...>(std::index_sequence_for<Args...>(), args...);
    } else {
        return true;
    }
}

#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wnarrowing"
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wfloat-conversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#endif
/// For arguments that fit.
template <class T, class... Args>
T build_unchecked(Args&&... args) {
    if constexpr (std::is_constructible_v<T, Args...>) {
        return T(std::forward<Args>(args)...);
    } else {
        return T{std::forward<Args>(args)...};
    }
}
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

template <class T, class... Args>
T build(Args&&... args) {
    if (!detail::fits<T, Args...>(args...)) {
        detail::raise(SHUNT_INVALID);
    }
    return detail::build_unchecked<T>(std::forward<Args>(args)...);
}

} // namespace shunt::detail

#endif
