/// @file
/// Passing one type of message from an mbox on to another, with a filter or a transform.

#ifndef SHUNT_BINDING_HPP
#define SHUNT_BINDING_HPP

#include "handler.hpp"
#include "mbox.hpp"
#include "send.hpp"

#include <utility>

namespace shunt {

/// A standing route between two mboxes. Resetting or destroying it unbinds them.
using Binding = Handle<shunt_binding, shunt_binding_release>;

namespace detail {

/// Adapts a transform, in any form that bind_transformed() takes, to C's forwarding callback.
template <class F>
struct Transform {
    F function;

    Status operator()(const void* payload, shunt_message* message, shunt_mbox* to) {
        using T = ReadBy<F>;
        const Borrowed<Message> original(message);
        // The limit of an mchain or of a whole mailbox sees every type.
        if (!(*original).is<T>()) {
            return try_send_with(Destination(to), SendOptions().may_share(), *original);
        }
        const T& value = payload_as<T>(payload);
        if constexpr (std::is_invocable_v<F&, const T&>) {
            return shunt::try_send(Destination(to), function(value));
        } else if constexpr (std::is_invocable_v<F&, const T&, const Mbox&>) {
            return static_cast<Status>(guard_passing_on([&] { return function(value, *Borrowed<Mbox>(to)); }));
        } else {
            return static_cast<Status>(
                guard_passing_on([&] { return function(value, *Borrowed<Mbox>(to), *original); }));
        }
    }
};

/// A filter and a transform behind one user pointer. Either may be `nullptr`.
template <class Filter, class Forward>
struct Route {
    Filter filter;
    Forward forward;
};

template <class T, class Filter, class Forward>
Binding make_binding(Destination from, Destination to, Filter filter, Forward forward) {
    using Both = Route<Filter, Forward>;
    const Type type = type_of<T>();
    auto options = defaults<shunt_binding_options>();
    if constexpr (!std::is_null_pointer_v<Filter>) {
        options.filter = [](void* user, const void* payload, bool* pass) noexcept {
            return guard([=] { static_cast<Both*>(user)->filter(payload, pass); });
        };
    }
    if constexpr (!std::is_null_pointer_v<Forward>) {
        options.transform = [](void* user, const void* payload, shunt_message* message, shunt_mbox* next) noexcept {
            return guard([=] { return static_cast<Both*>(user)->forward(payload, message, next); });
        };
    }
    options.user = new Both{std::move(filter), std::move(forward)};
    options.destroy = &delete_object<Both>;
    return create<Binding>(shunt_binding_create, from.get(), type.get(), to.get(), &options);
}

} // namespace detail

/// Passes each `T` that is sent to `from` on to `to`.
template <class T>
[[nodiscard]] Binding bind(Destination from, Destination to) {
    return detail::create<Binding>(shunt_binding_create, from.get(), type_of<T>().get(), to.get(), nullptr);
}

/// Passes on each `T` for which `filter(const T&)` is true.
template <class Filter>
[[nodiscard]] Binding bind_if(Destination from, Destination to, Filter filter) {
    return detail::make_binding<detail::ReadBy<Filter>>(from, to, detail::Question<bool, Filter>{std::move(filter)},
                                                        nullptr);
}

/// Sends on what `transform(const T&)` returns. As `transform(const T&, const Mbox& to)` it sends what it likes.
///
/// With a third parameter, `const Message&`, it can also forward the original, answer it or move out of it.
template <class F>
[[nodiscard]] Binding bind_transformed(Destination from, Destination to, F transform) {
    return detail::make_binding<detail::ReadBy<F>>(from, to, nullptr, detail::Transform<F>{std::move(transform)});
}

/// Filters, then transforms.
template <class Filter, class F>
[[nodiscard]] Binding bind_if(Destination from, Destination to, Filter filter, F transform) {
    static_assert(std::is_same_v<detail::ReadBy<Filter>, detail::ReadBy<F>>,
                  "shunt: the filter and the transform of a binding take the same type");
    return detail::make_binding<detail::ReadBy<F>>(from, to, detail::Question<bool, Filter>{std::move(filter)},
                                                   detail::Transform<F>{std::move(transform)});
}

} // namespace shunt

#endif
