/// @file
/// The one RAII template behind every handle.

#ifndef SHUNT_HANDLE_HPP
#define SHUNT_HANDLE_HPP

#include "status.hpp"

#include <type_traits>
#include <utility>

namespace shunt {

/// The type of shunt::adopt.
struct Adopt {};
/// The type of shunt::retain.
struct Retain {};

/// Makes a handle take over the reference that a C pointer carries: `shunt::Mbox(shunt::adopt, pointer)`.
inline constexpr Adopt adopt{};
/// Makes a handle add a reference of its own to a borrowed C pointer.
inline constexpr Retain retain{};

/// Owns a C handle, or nothing. It is copyable if the C type is counted, and move-only if not.
template <class T, auto ReleaseFn, auto RetainFn = nullptr>
class Handle {
    // It has no default constructor, which would make `handle = {}` ambiguous.
    struct NoCopy {
        explicit NoCopy(Adopt tag);
    };
    // For a type that is not counted, this turns the copy operations into overloads that nothing can call.
    using CopySource = std::conditional_t<std::is_null_pointer_v<decltype(RetainFn)>, NoCopy, Handle>;

public:
    /// The C type.
    using Raw = T;

    /// An empty handle.
    Handle() noexcept = default;
    /// Takes over a reference.
    Handle(Adopt /*tag*/, T* raw) noexcept : raw_(raw) {}
    /// Adds a reference.
    Handle(Retain /*tag*/, T* raw) noexcept : raw_(raw != nullptr ? RetainFn(raw) : nullptr) {}
    /// Adds a reference.
    Handle(const CopySource& other) noexcept : Handle(retain, other.raw_) {}
    /// Leaves `other` empty.
    Handle(Handle&& other) noexcept : raw_(other.release()) {}
    ~Handle() { reset(); }

    /// Releases what it held and adds a reference to `other`.
    Handle& operator=(const CopySource& other) noexcept {
        if (this != &other) {
            *this = Handle(other);
        }
        return *this;
    }

    /// Releases what it held and leaves `other` empty.
    Handle& operator=(Handle&& other) noexcept {
        const Handle old(adopt, std::exchange(raw_, other.release()));
        return *this;
    }

    /// The C handle, borrowed.
    [[nodiscard]] T* get() const noexcept { return raw_; }
    /// Gives the C handle and its reference to the caller.
    [[nodiscard]] T* release() noexcept { return std::exchange(raw_, nullptr); }

    /// Releases what it holds.
    void reset() noexcept {
        if (raw_ != nullptr) {
            ReleaseFn(release());
        }
    }

    /// Whether it holds anything.
    explicit operator bool() const noexcept { return raw_ != nullptr; }
    /// Whether both name the same thing.
    friend bool operator==(const Handle& left, const Handle& right) noexcept { return left.raw_ == right.raw_; }
    /// Whether they name different things.
    friend bool operator!=(const Handle& left, const Handle& right) noexcept { return left.raw_ != right.raw_; }

private:
    T* raw_ = nullptr;
};

namespace detail {

/// Shows a borrowed C pointer to a callback as a `const H&`, without touching its count.
template <class H>
class Borrowed {
public:
    explicit Borrowed(typename H::Raw* raw) noexcept : handle_(adopt, raw) {}
    Borrowed(const Borrowed&) = delete;
    Borrowed& operator=(const Borrowed&) = delete;
    ~Borrowed() { static_cast<void>(handle_.release()); }

    const H& operator*() const noexcept { return handle_; }

private:
    H handle_;
};

/// Calls a C function that returns a new handle through its last parameter.
template <class H, class Create, class... Args>
H create(Create function, Args... args) {
    typename H::Raw* raw = nullptr;
    check(function(args..., &raw));
    return H(adopt, raw);
}

/// A C options struct with every default.
template <class Options>
Options defaults() noexcept {
    Options options{};
    options.struct_size = sizeof(Options);
    return options;
}

inline const char* name_or_null(const std::string& name) noexcept { return name.empty() ? nullptr : name.c_str(); }

} // namespace detail

} // namespace shunt

#endif
