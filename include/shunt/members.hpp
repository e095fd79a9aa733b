/// @file
/// Finds the optional members of a user's class, also those that cannot be called, so that none is ignored.

#ifndef SHUNT_MEMBERS_HPP
#define SHUNT_MEMBERS_HPP

#include "closure.hpp"

#include <type_traits>
#include <utility>

namespace shunt::detail {

/// A name that a class shares with this one is ambiguous in a class derived from both, whatever its access and type.
struct OptionalMembers {
    int on_start, on_finish, bind, unbind, on_subscribers;
};

#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wnon-virtual-dtor"
#endif
template <class T>
struct WithOptionalMembers : T, OptionalMembers {};
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

template <class T>
using NamesOnStart = decltype(&T::on_start);
template <class T>
using NamesOnFinish = decltype(&T::on_finish);
template <class T>
using NamesBind = decltype(&T::bind);
template <class T>
using NamesUnbind = decltype(&T::unbind);
template <class T>
using NamesOnSubscribers = decltype(&T::on_subscribers);

template <class T>
struct Refusal {
    static_assert(!std::is_final_v<T>,
                  "shunt: a final class's on_start, on_finish, bind, unbind or on_subscribers must be public");
};

template <class T, class Member>
struct Found : Refusal<T> {
    using Is = T*;
};

template <template <class> class Name, class T>
struct Search {};

// Nothing derives from a final class, and a private member fails a substitution as a missing one does. But GCC and
// Clang check access after the rest of a signature, unless an alias hides it. So they get to `Found` if the member
// exists.
template <class T>
typename Found<T, decltype(&T::on_start)>::Is find_private(Search<NamesOnStart, T>);
template <class T>
typename Found<T, decltype(&T::on_finish)>::Is find_private(Search<NamesOnFinish, T>);
template <class T>
typename Found<T, decltype(&T::bind)>::Is find_private(Search<NamesBind, T>);
template <class T>
typename Found<T, decltype(&T::unbind)>::Is find_private(Search<NamesUnbind, T>);
template <class T>
typename Found<T, decltype(&T::on_subscribers)>::Is find_private(Search<NamesOnSubscribers, T>);
// Only a call finds one of several overloads.
template <class T>
typename Found<T, decltype(std::declval<T&>().on_start())>::Is find_private(Search<NamesOnStart, T>);
template <class T>
typename Found<T, decltype(std::declval<T&>().on_finish())>::Is find_private(Search<NamesOnFinish, T>);

template <class Wanted>
using FindsPrivate = decltype(detail::find_private(Wanted()));

/// Whether `T` has a member that `Name` names, but on which `Call` does not compile. For a private one of a final class
/// this does not compile itself.
template <template <class> class Name, template <class> class Call, class T>
constexpr bool has_uncallable() noexcept {
    if constexpr (has<Call, T>) {
        return false;
    } else if constexpr (std::is_class_v<T> && !std::is_final_v<T>) {
        return !has<Name, WithOptionalMembers<T>>;
    } else if constexpr (has<Name, T>) {
        return true;
    } else {
        return has<FindsPrivate, Search<Name, T>>;
    }
}

} // namespace shunt::detail

#endif
