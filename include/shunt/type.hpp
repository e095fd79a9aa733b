/// @file
/// How a C++ type becomes a message type, the first time it is used.

#ifndef SHUNT_TYPE_HPP
#define SHUNT_TYPE_HPP

#include "status.hpp"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <type_traits>
#include <typeinfo>

#if defined(__cpp_rtti) && defined(__GNUC__)
#include <cxxabi.h>
#endif

namespace shunt {

/// The public name of a message type, by which C, other languages and plug-ins know it.
///
/// Give the type a `static constexpr const char* shunt_name`, or specialise this for a type that you cannot change. A
/// derived type inherits `shunt_name` and so needs its own. A type with no name is known only to C++.
template <class T, class = void>
inline constexpr const char* message_name = nullptr;

/// Reads the name from the type's own `shunt_name`.
template <class T>
inline constexpr const char* message_name<T, std::void_t<decltype(T::shunt_name)>> = T::shunt_name;

namespace detail {

/// An empty type has nothing to carry, so it travels with no payload.
template <class T>
inline constexpr bool is_signal =
    std::is_empty_v<T>&& std::is_trivially_copyable_v<T>&& std::is_trivially_default_constructible_v<T>;

/// Whether the library may move a `T` by copying its bytes.
template <class T>
inline constexpr bool is_relocatable = std::is_trivially_copyable_v<T>;

template <class T>
inline constexpr std::size_t payload_size = is_signal<T> ? 0 : sizeof(T);

template <class T>
constexpr const char* decorated_name() noexcept {
#ifdef __GNUC__
    return __PRETTY_FUNCTION__;
#else
    return __FUNCSIG__;
#endif
}

/// Cuts the type out of "... [with T = Reading]". Unlike `typeid`, this needs neither RTTI nor a demangler.
inline std::string label_from(std::string_view decorated) {
    constexpr std::string_view before = "T = ";
    if (const std::size_t at = decorated.find(before); at != std::string_view::npos) {
        decorated.remove_prefix(at + before.size());
        decorated.remove_suffix(1);
    }
    std::string label(decorated.substr(0, SHUNT_MAX_NAME));
    // A cut must not leave half a UTF-8 character behind.
    while (label.size() < decorated.size() && static_cast<signed char>(label.back()) < 0) {
        label.pop_back();
    }
    return label;
}

/// Whether a type is the same one wherever it is named: neither it nor a template argument is local, unnamed or in an
/// anonymous namespace. The mangling marks those with letters that stand outside its identifiers.
inline bool has_linkage(std::string_view mangled, std::string_view readable) noexcept {
    if (mangled.find("_GLOBAL__N") != std::string_view::npos) {
        return false;
    }
    while (!mangled.empty()) {
        std::size_t length = 0;
        for (; !mangled.empty() && mangled[0] >= '0' && mangled[0] <= '9'; mangled.remove_prefix(1)) {
            length = (length * 10) + static_cast<std::size_t>(mangled[0] - '0');
        }
        // A number is the length of an identifier only if what follows is in the readable name too.
        if (length == 0 || length > mangled.size() ||
            readable.find(mangled.substr(0, length)) == std::string_view::npos) {
            length = mangled.empty() ? 0 : 1;
            if (mangled.substr(0, 1).find_first_of("ZU$.") == 0) {
                return false;
            }
        }
        mangled.remove_prefix(length);
    }
    return true;
}

/// What every shared object calls a `T`, or null if each has its own or there is no telling.
template <class T>
const char* key_of() noexcept {
#if defined(__cpp_rtti) && defined(__GNUC__)
    // The decorated name lacks default arguments, inline namespaces and ABI tags, but some types cannot be demangled.
    const char* const mangled = typeid(T).name();
    char* const demangled = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
    const bool is_shared = has_linkage(mangled, demangled != nullptr ? demangled : decorated_name<T>());
    std::free(demangled);
    return is_shared ? mangled : nullptr;
#else
    return nullptr;
#endif
}

template <class T>
void destroy_in_place(void* payload) noexcept {
    static_cast<T*>(payload)->~T();
}

/// Returns null, with the cause in last_error(), if the library refuses the type.
template <class T>
[[gnu::cold, gnu::noinline]] const shunt_type* register_type() noexcept {
    const char* const name = message_name<T>;
    const std::string label = label_from(decorated_name<T>());
    const std::uint32_t flags = is_relocatable<T> ? SHUNT_TYPE_RELOCATABLE : 0U;
    const std::size_t align = is_signal<T> ? 0 : alignof(T);
    const shunt_destroy_fn destroy = std::is_trivially_destructible_v<T> ? nullptr : &destroy_in_place<T>;
    const shunt_type* type = nullptr;
    if (name != nullptr) {
        shunt_type_register(name, payload_size<T>, align, flags, destroy, &type);
    } else if (const char* const key = key_of<T>()) {
        shunt_type_register_keyed(key, label.c_str(), payload_size<T>, align, flags, destroy, &type);
    } else {
        shunt_type_register(label.c_str(), payload_size<T>, align, flags | std::uint32_t{SHUNT_TYPE_PRIVATE}, destroy,
                            &type);
    }
    return type;
}

/// The first of several threads wins. A refusal is not kept, so that each caller finds its cause in last_error().
template <class T>
[[gnu::cold, gnu::noinline]] const shunt_type* register_into(std::atomic<const shunt_type*>& known) noexcept {
    const shunt_type* const type = register_type<T>();
    const shunt_type* earlier = nullptr;
    return known.compare_exchange_strong(earlier, type) ? type : earlier;
}

template <class T>
inline const shunt_type* type_or_null() noexcept {
    static_assert(std::is_same_v<T, std::decay_t<T>>, "shunt: name a message type without const, & or []");
    // A static that a call initialises has a lock, which another thread may hold at a fork and so for ever.
    static std::atomic<const shunt_type*> known{nullptr};
    // Pairs with the exchange in register_into.
    const shunt_type* const type = known.load(std::memory_order_acquire);
    return type != nullptr ? type : register_into<T>(known);
}

} // namespace detail

/// A message type at run time, or none. It lives as long as the process.
class Type {
public:
    /// Wraps a C type, which may be null.
    explicit Type(const shunt_type* raw = nullptr) noexcept : raw_(raw) {}

    /// The type with this public name, or none.
    static Type find(const char* name) noexcept { return Type(shunt_type_find(name)); }

    /// Whether it is one of `Ts`.
    template <class... Ts>
    [[nodiscard]] bool is() const noexcept {
        return raw_ != nullptr && ((raw_ == detail::type_or_null<Ts>()) || ...);
    }

    /// The public name, or else the C++ name; "" for none.
    [[nodiscard]] const char* name() const noexcept { return raw_ != nullptr ? shunt_type_name(raw_) : ""; }
    /// The size of a payload; 0 for a signal.
    [[nodiscard]] std::size_t size() const noexcept { return shunt_type_size(raw_); }
    /// The C type.
    [[nodiscard]] const shunt_type* get() const noexcept { return raw_; }

    /// Whether there is a type.
    explicit operator bool() const noexcept { return raw_ != nullptr; }
    /// Whether both are the same type.
    friend bool operator==(Type left, Type right) noexcept { return left.raw_ == right.raw_; }
    /// Whether they are different types.
    friend bool operator!=(Type left, Type right) noexcept { return left.raw_ != right.raw_; }

private:
    const shunt_type* raw_;
};

/// The message type of `T`. Throws if its public name is already taken by another layout.
template <class T>
Type type_of() {
    const shunt_type* const type = detail::type_or_null<T>();
    if (type == nullptr) {
        detail::raise(SHUNT_INVALID);
    }
    return Type(type);
}

} // namespace shunt

#endif
