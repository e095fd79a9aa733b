/// @file
/// Statuses, the exception that carries one, and the bridge between the two.

#ifndef SHUNT_STATUS_HPP
#define SHUNT_STATUS_HPP

#include "../shunt.h"

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace shunt {

/// How a call ended. The values are those of the C interface.
enum class [[nodiscard]] Status : shunt_status{
    ok = SHUNT_OK,                         ///< It worked.
    full = SHUNT_FULL,                     ///< A limit refused the message.
    empty = SHUNT_EMPTY,                   ///< A poll found nothing.
    timeout = SHUNT_TIMEOUT,               ///< The time ran out.
    closed = SHUNT_CLOSED,                 ///< The other side has stopped.
    invalid = SHUNT_INVALID,               ///< An argument is wrong.
    too_large = SHUNT_TOO_LARGE,           ///< An argument is past a stated limit.
    no_resources = SHUNT_NO_RESOURCES,     ///< The system refused memory, a thread or a descriptor.
    would_deadlock = SHUNT_WOULD_DEADLOCK, ///< The caller would wait for itself.
    interrupted = SHUNT_INTERRUPTED,       ///< A stop ended the wait.
    failed = SHUNT_FAILED,                 ///< A callback failed.
    wrong_context = SHUNT_WRONG_CONTEXT,   ///< The call is not allowed from here, or not now.
    exists = SHUNT_EXISTS,                 ///< It is there already.
    no_reply = SHUNT_NO_REPLY,             ///< The request was destroyed unanswered.
    forked = SHUNT_FORKED,                 ///< The handle is from before `fork()`.
    panic = SHUNT_PANIC,                   ///< A bug in the library.
    unsupported = SHUNT_UNSUPPORTED,       ///< The library was built without that part.
    network = SHUNT_NETWORK,               ///< A server could not be reached, or has refused.
};

/// Describes a status in a few words.
inline const char* to_string(Status status) noexcept { return shunt_strerror(static_cast<shunt_status>(status)); }

/// The version of the library.
inline const char* version() noexcept { return shunt_version(); }

/// What a callback returns to fail without throwing.
inline Status fail(const char* text) noexcept { return static_cast<Status>(shunt_fail(text)); }

/// What a failed call throws.
class Error : public std::runtime_error {
public:
    /// An error whose `what()` is `text`.
    Error(Status status, const std::string& text) : std::runtime_error(text), status_(status) {}

    /// The kind of failure.
    Status status() const noexcept { return status_; }

private:
    Status status_;
};

namespace detail {

/// Collects the text of a C function that works like `snprintf`.
template <class Write>
std::string read_text(Write write) {
    std::string text(write(nullptr, 0), '\0');
    write(text.data(), text.size() + 1);
    return text;
}

} // namespace detail

/// The cause of the last failure on this thread.
inline std::string last_error() { return detail::read_text(shunt_last_error); }

namespace detail {

[[noreturn, gnu::cold]] inline void raise(Status status, const std::string& text) {
#ifdef __cpp_exceptions
    throw Error(status, text);
#else
    std::fprintf(stderr, "shunt: %s (%s)\n", text.c_str(), to_string(status));
    std::abort();
#endif
}

[[noreturn, gnu::cold]] inline void raise(shunt_status status) { raise(static_cast<Status>(status), last_error()); }

inline void check(shunt_status status) {
    if (status != SHUNT_OK) {
        raise(status);
    }
}

/// Checks a call that has nothing left to do once its target has stopped.
inline void check_unless_closed(shunt_status status) {
    if (status != SHUNT_OK && status != SHUNT_CLOSED) {
        raise(status);
    }
}

/// Checks a wait, for which ending with nothing is no error. Returns whether it got something.
inline bool check_wait(shunt_status status) {
    if (status != SHUNT_EMPTY && status != SHUNT_TIMEOUT && status != SHUNT_INTERRUPTED) {
        check_unless_closed(status);
    }
    return status == SHUNT_OK;
}

template <class Result>
inline constexpr bool is_callback_result = std::is_void_v<Result> || std::is_same_v<Result, Status>;

template <class Body>
shunt_status status_of(Body& body) {
    using Result = decltype(body());
    static_assert(is_callback_result<Result>, "shunt: a callback returns void or shunt::Status");
    if constexpr (std::is_same_v<Result, Status>) {
        return static_cast<shunt_status>(body());
    } else {
        body();
        return SHUNT_OK;
    }
}

#ifdef __cpp_exceptions
inline shunt_status status_of_current_exception(bool passes_on) noexcept {
    try {
        throw;
    } catch (const Error& error) {
        const Status status = error.status();
        const bool is_refusal =
            status == Status::full || status == Status::would_deadlock || status == Status::interrupted;
        const bool is_ordinary = status == Status::closed || (passes_on && is_refusal);
        return is_ordinary ? static_cast<shunt_status>(status) : shunt_fail(error.what());
    } catch (const std::exception& error) {
        return shunt_fail(error.what());
    } catch (...) {
        return shunt_fail("an exception that is not a std::exception");
    }
}
#endif

/// Runs user code on behalf of the library. Every trampoline goes through here, so no exception reaches C.
///
/// A thrown Status::closed counts as if it had been returned. So does a send's refusal, in code that `PassesOn`
/// messages for a sender. Any other exception is a failure.
template <bool PassesOn = false, class Body>
shunt_status guard(Body&& body) noexcept {
#ifdef __cpp_exceptions
    try {
        return detail::status_of(body);
    } catch (...) {
        return status_of_current_exception(PassesOn);
    }
#else
    return detail::status_of(body);
#endif
}

template <class Body>
shunt_status guard_passing_on(Body&& body) noexcept {
    return detail::guard<true>(body);
}

} // namespace detail

} // namespace shunt

#endif
