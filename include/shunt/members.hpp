/// @file
/// Finds the optional members of a user's class, also those that cannot be called, so that none is ignored.

#ifndef SHUNT_MEMBERS_HPP
#define SHUNT_MEMBERS_HPP

#include "closure.hpp"

#include <type_traits>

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

/// Whether `T` has a member that `Name` names, but on which `Call` does not compile. Of a final class, the language
/// shows only the public members.
template <template <class> class Name, template <class> class Call, class T>
constexpr bool has_uncallable() noexcept {
    if constexpr (has<Call, T>) {
        return false;
    } else if constexpr (std::is_class_v<T> && !std::is_final_v<T>) {
        return !has<Name, WithOptionalMembers<T>>;
    } else {
        return has<Name, T>;
    }
}

} // namespace shunt::detail

#endif
