/// @file
/// How a C++ callable becomes a C function pointer and its user data.

#ifndef SHUNT_CLOSURE_HPP
#define SHUNT_CLOSURE_HPP

#include "status.hpp"

#include <cstring>
#include <functional>
#include <new>
#include <type_traits>
#include <utility>

namespace shunt {

namespace detail {

template <class... Ps>
struct Parameters {};

template <class R, bool Const, class... Ps>
struct KnownSignature {
    using Result = R;
    using Takes = Parameters<Ps...>;
    static constexpr bool is_const = Const;
};

/// A generic lambda, an overload set, or something that cannot be called.
struct UnknownSignature {
    using Result = void;
    using Takes = void;
    static constexpr bool is_const = false;
};

template <class R, class... Ps>
KnownSignature<R, true, Ps...> signature_of(R (*)(Ps...));
template <class R, class C, class... Ps>
KnownSignature<R, false, Ps...> signature_of_member(R (C::*)(Ps...));
template <class R, class C, class... Ps>
KnownSignature<R, true, Ps...> signature_of_member(R (C::*)(Ps...) const);
template <class F>
decltype(signature_of_member(&F::operator())) signature_of(const F&);

template <class F, class = void>
struct Signature : UnknownSignature {};
template <class F>
struct Signature<F, std::void_t<decltype(detail::signature_of(std::declval<F>()))>>
    : decltype(detail::signature_of(std::declval<F>())) {};

/// What C calls `user` and `destroy`. The library owns it from the call that receives it, even if that call fails, so
/// nothing that can throw may come between making one and passing it on.
struct UserData {
    void* user = nullptr;
    shunt_destroy_fn destroy = nullptr;
};

template <class T>
void delete_object(void* user) noexcept {
    delete static_cast<T*>(user);
}

template <class T, class... Args>
UserData make_user_data(Args&&... args) {
    return {new T(std::forward<Args>(args)...), &delete_object<T>};
}

/// Stores a callable as user data: in the pointer itself if it fits and cannot change, and else on the heap.
template <class F>
struct Closure {
    static constexpr bool fits_in_pointer =
        std::is_trivially_copyable_v<F> && sizeof(F) <= sizeof(void*) && Signature<F>::is_const;

    static UserData store(F&& function) {
        if constexpr (fits_in_pointer) {
            UserData data;
            if constexpr (!std::is_empty_v<F>) {
                std::memcpy(static_cast<void*>(&data.user), static_cast<const void*>(&function), sizeof(F));
            }
            return data;
        } else {
            return make_user_data<F>(std::move(function));
        }
    }

    template <class... Args>
    static decltype(auto) call(void* user, Args&&... args) {
        if constexpr (fits_in_pointer) {
            alignas(F) unsigned char bytes[sizeof(F)];
            std::memcpy(bytes, static_cast<const void*>(&user), sizeof(F));
            return (*std::launder(reinterpret_cast<const F*>(bytes)))(std::forward<Args>(args)...);
        } else {
            return (*static_cast<F*>(user))(std::forward<Args>(args)...);
        }
    }

    /// The trampoline for a C callback whose arguments `F` takes as they are.
    template <class... Args>
    static shunt_status trampoline(void* user, Args... args) noexcept {
        return guard([&] { return call(user, args...); });
    }
};

/// A C callback with its user data.
template <class... Args>
struct Callback : UserData {
    shunt_status (*function)(void*, Args...) = nullptr;
};

template <class... Args, class F>
Callback<Args...> make_callback(F function) {
    return {Closure<F>::store(std::move(function)), &Closure<F>::template trampoline<Args...>};
}

/// A callback that waits in an options object, which may be copied and used many times.
using Hook = std::function<shunt_status()>;

template <class F>
Hook make_hook(F function) {
    return [function = std::move(function)]() mutable noexcept { return guard(function); };
}

/// Two optional hooks that share one user pointer, such as enter and exit.
struct HookPair {
    Hook first;
    Hook second;

    /// Fills in a C options struct. With neither hook set it allocates nothing.
    template <class Options>
    void install(Options& options, shunt_callback_fn& first_slot, shunt_callback_fn& second_slot) const {
        if (first || second) {
            first_slot = first ? &call<&HookPair::first> : nullptr;
            second_slot = second ? &call<&HookPair::second> : nullptr;
            options.user = new HookPair(*this);
            options.destroy = &delete_object<HookPair>;
        }
    }

    template <Hook HookPair::*Which>
    static shunt_status call(void* user) noexcept {
        return (static_cast<HookPair*>(user)->*Which)();
    }
};

template <auto Member, class Object, class R, bool Const, class... Ps>
auto bind_method(Object* object, KnownSignature<R, Const, Ps...> /*signature*/) noexcept {
    return [object](Ps... args) -> R { return (object->*Member)(std::forward<Ps>(args)...); };
}

/// Whether `Expression<T>` compiles: how the optional members of a user's class are found.
template <template <class> class Expression, class T, class = void>
inline constexpr bool has = false;
template <template <class> class Expression, class T>
inline constexpr bool has<Expression, T, std::void_t<Expression<T>>> = true;

} // namespace detail

/// A member function as a callback, with no allocation: `shunt::method<&Meter::on_reading>(this)`.
template <auto Member, class Object>
auto method(Object* object) noexcept {
    return detail::bind_method<Member>(object, decltype(detail::signature_of_member(Member)){});
}

} // namespace shunt

#endif
