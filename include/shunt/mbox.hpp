/// @file
/// Anything that can be sent to.

#ifndef SHUNT_MBOX_HPP
#define SHUNT_MBOX_HPP

#include "closure.hpp"
#include "environment.hpp"
#include "members.hpp"
#include "message.hpp"

#include <cstddef>
#include <cstdint>

namespace shunt {

/// Which subscribers of an mbox get a message.
enum class MboxKind : std::uint32_t {
    broadcast = SHUNT_MBOX_BROADCAST,     ///< All of them.
    round_robin = SHUNT_MBOX_ROUND_ROBIN, ///< One, in turn.
    retained = SHUNT_MBOX_RETAINED,       ///< All of them; a new one gets the last value at once.
    unique = SHUNT_MBOX_UNIQUE,           ///< The only one that its type may have.
};

/// Anything that can be sent to. An Agent and an Mchain convert to one.
class Mbox : public Handle<shunt_mbox, shunt_mbox_release, shunt_mbox_retain> {
public:
    using Handle::Handle;

    /// A new mbox with no name.
    explicit Mbox(const EnvironmentRef& env, MboxKind kind = MboxKind::broadcast) : Mbox(env, "", kind) {}

    /// The mbox with this name, created if there is none.
    Mbox(const EnvironmentRef& env, const std::string& name, MboxKind kind = MboxKind::broadcast) {
        auto options = detail::defaults<shunt_mbox_options>();
        options.name = detail::name_or_null(name);
        options.kind = static_cast<std::uint32_t>(kind);
        *this = detail::create<Mbox>(shunt_mbox_create, env.get(), &options);
    }

    /// Its name, or "".
    [[nodiscard]] std::string name() const {
        const char* const text = shunt_mbox_name(get());
        return text != nullptr ? text : "";
    }

    /// How many subscribe to a type.
    [[nodiscard]] std::size_t subscribers(Type type) const noexcept {
        return shunt_mbox_subscribers(get(), type.get());
    }
    /// How many subscribe to `T`.
    template <class T>
    [[nodiscard]] std::size_t subscribers() const {
        return subscribers(type_of<T>());
    }

    /// For a custom mbox: hands a message straight to one of its subscribers, or to all.
    Status deliver(const Message& message, std::size_t index = SHUNT_ALL_SUBSCRIBERS) const noexcept {
        return static_cast<Status>(shunt_mbox_deliver(get(), message.get(), index));
    }
};

/// A parameter that borrows the mbox of an Mbox, an Agent or an Mchain for one call. To keep one, use Mbox.
class Destination {
public:
    /// Borrows a C mbox.
    explicit Destination(shunt_mbox* raw) noexcept : raw_(raw) {}
    /// Borrows an mbox.
    Destination(const Mbox& mbox) noexcept : raw_(mbox.get()) {}

    /// The C mbox.
    [[nodiscard]] shunt_mbox* get() const noexcept { return raw_; }

private:
    shunt_mbox* raw_;
};

namespace detail {

template <class T>
using OnSubscribers = decltype(std::declval<T&>().on_subscribers(Type(), std::size_t{}));

} // namespace detail

/// A custom mbox that owns a `Router` built from `args`.
///
/// `Router::deliver(const Message&, const Mbox& self)` gets each message, on its sender's thread. The optional
/// `on_subscribers(Type, std::size_t count)` hears when the number of subscribers has changed.
template <class Router, class... Args>
[[nodiscard]] Mbox make_mbox(const EnvironmentRef& env, const std::string& name, Args&&... args) {
    static_assert(!detail::has_uncallable<detail::NamesOnSubscribers, detail::OnSubscribers, Router>(),
                  "shunt: on_subscribers must be public and take (shunt::Type, std::size_t)");
    auto table = detail::defaults<shunt_mbox_table>();
    table.deliver = [](void* user, const void* /*payload*/, shunt_message* message, shunt_mbox* self) noexcept {
        return detail::guard_passing_on([=] {
            return static_cast<Router*>(user)->deliver(*detail::Borrowed<Message>(message),
                                                       *detail::Borrowed<Mbox>(self));
        });
    };
    if constexpr (detail::has<detail::OnSubscribers, Router>) {
        table.on_subscribers = [](void* user, const shunt_type* type, std::size_t count) noexcept {
            return detail::guard([=] { return static_cast<Router*>(user)->on_subscribers(Type(type), count); });
        };
    }
    table.destroy = &detail::delete_object<Router>;
    void* const router = new Router(detail::build<Router>(std::forward<Args>(args)...));
    return detail::create<Mbox>(shunt_mbox_create_custom, env.get(), detail::name_or_null(name), &table, router);
}

} // namespace shunt

#endif
