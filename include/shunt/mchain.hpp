/// @file
/// A queue that threads read themselves.

#ifndef SHUNT_MCHAIN_HPP
#define SHUNT_MCHAIN_HPP

#include "closure.hpp"
#include "limit.hpp"
#include "mbox.hpp"

#include <cstddef>
#include <new>
#include <optional>

namespace shunt {

/// How to make an mchain. A name or a Limit converts to this.
class MchainOptions {
public:
    /// An unbounded chain.
    MchainOptions() = default;
    /// A chain with this name in statistics and traces.
    MchainOptions(const char* name) : name_(name) {}
    /// A bounded chain.
    MchainOptions(Limit limit) : limit_(std::move(limit)) {}

    /// Names it in statistics and traces.
    MchainOptions& name(std::string text) noexcept {
        name_ = std::move(text);
        return *this;
    }

    /// Bounds it.
    MchainOptions& limit(Limit bound) {
        limit_ = std::move(bound);
        return *this;
    }

    /// Allocates room for the whole capacity at once.
    MchainOptions& preallocate() noexcept {
        flags_ |= std::uint32_t{SHUNT_MCHAIN_PREALLOCATE};
        return *this;
    }

    /// Has a reader that finds the chain empty poll for this long before it sleeps: a processor, for a lower latency.
    MchainOptions& spin(Duration duration) {
        spin_ns_ = duration.ns();
        return *this;
    }

    /// Calls `hook()` when the chain stops being empty.
    template <class F>
    MchainOptions& on_not_empty(F hook) {
        hooks_.first = detail::make_hook(std::move(hook));
        return *this;
    }

    /// Calls `hook()` when the chain becomes empty.
    template <class F>
    MchainOptions& on_empty(F hook) {
        hooks_.second = detail::make_hook(std::move(hook));
        return *this;
    }

private:
    friend class Mchain;

    std::string name_;
    std::optional<Limit> limit_;
    std::uint32_t flags_ = 0;
    std::uint64_t spin_ns_ = 0;
    detail::HookPair hooks_;
};

/// A queue that is sent to like any mbox, and that threads read with receive() or a Select.
class Mchain : public Handle<shunt_mchain, shunt_mchain_release, shunt_mchain_retain> {
public:
    using Handle::Handle;

    /// A new chain: `shunt::Mchain jobs(env, shunt::Limit(100))`.
    explicit Mchain(const EnvironmentRef& env, const MchainOptions& options = {}) {
        auto raw = detail::defaults<shunt_mchain_options>();
        raw.name = detail::name_or_null(options.name_);
        raw.flags = options.flags_;
        raw.spin_ns = options.spin_ns_;
        const shunt_limit limit = options.limit_ ? options.limit_->to_c() : shunt_limit{};
        raw.limit = options.limit_ ? &limit : nullptr;
        options.hooks_.install(raw, raw.on_not_empty, raw.on_empty);
        *this = detail::create<Mchain>(shunt_mchain_create, env.get(), &raw);
    }

    /// The chain as an ordinary mbox.
    [[nodiscard]] Mbox mbox() const noexcept { return {retain, shunt_mchain_mbox(get())}; }
    /// The chain as an ordinary mbox.
    operator Mbox() const noexcept { return mbox(); }
    /// Lets it be sent to.
    operator Destination() const noexcept { return Destination(shunt_mchain_mbox(get())); }

    /// Refuses further sends. Readers get what is left, unless that is discarded.
    void close(Backlog backlog = Backlog::drain) const {
        detail::check_unless_closed(shunt_mchain_close(get(), static_cast<std::uint32_t>(backlog)));
    }

    /// Whether it has been closed.
    [[nodiscard]] bool is_closed() const noexcept { return shunt_mchain_is_closed(get()); }
    /// How many messages wait.
    [[nodiscard]] std::size_t size() const noexcept { return shunt_mchain_size(get()); }

    /// A descriptor for an outside event loop, readable while there is something to receive. The chain owns it.
    [[nodiscard]] int descriptor() const {
        int descriptor = -1;
        detail::check(shunt_mchain_descriptor(get(), &descriptor));
        return descriptor;
    }

    /// Puts the next message in `out`, or says why there is none: empty, timeout, closed or interrupted.
    Status try_receive(Message& out, Duration timeout = never) const noexcept {
        shunt_message* raw = nullptr;
        const shunt_status status = shunt_mchain_receive(get(), timeout.timeout_ns(), &raw);
        out = Message(adopt, raw);
        return static_cast<Status>(status);
    }

    /// The next message of any type. It is empty if the time ran out, the chain is closed or a stop interrupted.
    [[nodiscard]] Message receive(Duration timeout = never) const {
        Message message;
        detail::check_wait(static_cast<shunt_status>(try_receive(message, timeout)));
        return message;
    }

    /// The next message, which must be a `T`: `while (auto job = jobs.receive<Job>())`.
    template <class T>
    [[nodiscard]] std::optional<T> receive(Duration timeout = never) const {
        Message message;
        if constexpr (detail::is_relocatable<T> && !detail::is_signal<T> && sizeof(T) <= detail::max_stack_payload) {
            // A batch of one moves the payload straight here, with no message to allocate.
            alignas(T) unsigned char storage[sizeof(T)];
            if (move_out<T>(storage, 1, timeout, &message) == 1) {
                return std::move(*std::launder(reinterpret_cast<T*>(storage)));
            }
        } else {
            message = receive(timeout);
        }
        if (message.get() == nullptr) {
            return std::nullopt;
        }
        // Not through extract(), whose result would be one more copy of a large payload.
        if constexpr (std::is_copy_constructible_v<T>) {
            if (message.is_shared()) {
                return std::optional<T>(std::in_place, message.as<T>());
            }
        }
        return std::optional<T>(std::in_place, std::move(message.as_mutable<T>()));
    }

    /// Waits for one `T`, takes up to `capacity`, and returns how many.
    ///
    /// A message of another type ends the batch. It goes to `*other` if that is given, and else is a dead letter.
    template <class T>
    [[nodiscard]] std::size_t receive_batch(T* values, std::size_t capacity, Duration timeout = never,
                                            Message* other = nullptr) const {
        static_assert(std::is_trivially_copyable_v<T>, "shunt: a batch holds trivially copyable messages");
        return move_out<T>(values, capacity, timeout, other);
    }

private:
    template <class T>
    std::size_t move_out(void* values, std::size_t capacity, Duration timeout, Message* other) const {
        std::size_t received = 0;
        shunt_message* raw = nullptr;
        detail::check_wait(shunt_mchain_receive_batch(get(), type_of<T>().get(), values, detail::payload_size<T>,
                                                      capacity, timeout.timeout_ns(), &received,
                                                      other != nullptr ? &raw : nullptr));
        if (other != nullptr) {
            *other = Message(adopt, raw);
        }
        return received;
    }
};

} // namespace shunt

#endif
