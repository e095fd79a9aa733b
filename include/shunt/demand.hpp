/// @file
/// Writing a dispatcher: the library orders the demands, and yours only places them.

#ifndef SHUNT_DEMAND_HPP
#define SHUNT_DEMAND_HPP

#include "agent.hpp"
#include "dispatcher.hpp"
#include "members.hpp"

#include <cstdint>

namespace shunt {

/// What a demand will do.
enum class DemandKind : std::uint32_t {
    message = SHUNT_DEMAND_MESSAGE,   ///< Handle a message.
    start = SHUNT_DEMAND_START,       ///< Start the agent.
    finish = SHUNT_DEMAND_FINISH,     ///< Finish the agent.
    internal = SHUNT_DEMAND_INTERNAL, ///< The library's own work for the agent.
};

/// The right to run one handler once, on any thread and at any time. Destroying it discards it.
///
/// It is a message too, and travels through an mchain with no allocation: `shunt::send(chain, std::move(demand))`.
class Demand : public Handle<shunt_demand, shunt_demand_release> {
public:
    using Handle::Handle;

    /// Runs the handler on this thread and leaves the handle empty.
    void run() { detail::check(shunt_demand_run(release())); }

    /// What it will do.
    [[nodiscard]] DemandKind kind() const noexcept { return static_cast<DemandKind>(shunt_demand_kind(get())); }
    /// The type of its message, or none.
    [[nodiscard]] Type message_type() const noexcept { return Type(shunt_demand_message_type(get())); }
    /// Whether it handles a message of one of the types `Ts`.
    template <class... Ts>
    [[nodiscard]] bool is() const noexcept {
        return message_type().is<Ts...>();
    }
    /// Its agent.
    [[nodiscard]] Agent agent() const noexcept { return {retain, shunt_demand_agent(get())}; }
    /// Its agent's priority.
    [[nodiscard]] std::uint32_t priority() const noexcept { return shunt_agent_priority(shunt_demand_agent(get())); }
    /// Whether its handler is thread-safe.
    [[nodiscard]] bool is_thread_safe() const noexcept { return shunt_demand_is_thread_safe(get()); }
};

namespace detail {

// A Demand is laid out as the payload of the library's own type: one pointer, which is null once moved from.
static_assert(sizeof(Demand) == sizeof(void*) && std::is_standard_layout_v<Demand>);
template <>
inline constexpr bool is_relocatable<Demand> = true;
template <>
inline const shunt_type* register_type<Demand>() noexcept {
    return shunt_demand_type();
}

template <class T>
using Bind = decltype(std::declval<T&>().bind(std::declval<const Agent&>()));
template <class T>
using Unbind = decltype(std::declval<T&>().unbind(std::declval<const Agent&>()));

template <class F>
struct PushOnly {
    F push;
};

} // namespace detail

/// A dispatcher that owns a `Placer` built from `args`.
///
/// `Placer::push(Demand)` gets each demand, from any thread. The optional `bind(const Agent&)` may refuse an agent by
/// failing, and `unbind(const Agent&)` hears that one has gone. The destructor never runs inside one of this
/// dispatcher's demands, so it can join its threads.
template <class Placer, class... Args>
[[nodiscard]] Dispatcher make_dispatcher(const EnvironmentRef& env, const std::string& name, Args&&... args) {
    static_assert(!detail::has_uncallable<detail::NamesBind, detail::Bind, Placer>(),
                  "shunt: bind must be public and take (const shunt::Agent&)");
    static_assert(!detail::has_uncallable<detail::NamesUnbind, detail::Unbind, Placer>(),
                  "shunt: unbind must be public and take (const shunt::Agent&)");
    auto table = detail::defaults<shunt_dispatcher_table>();
    table.push = [](void* user, shunt_demand* demand) noexcept {
        return detail::guard([=] { return static_cast<Placer*>(user)->push(Demand(adopt, demand)); });
    };
    if constexpr (detail::has<detail::Bind, Placer>) {
        table.bind = [](void* user, shunt_agent* agent) noexcept {
            return detail::guard([=] { return static_cast<Placer*>(user)->bind(*detail::Borrowed<Agent>(agent)); });
        };
    }
    if constexpr (detail::has<detail::Unbind, Placer>) {
        table.unbind = [](void* user, shunt_agent* agent) noexcept {
            return detail::guard([=] { return static_cast<Placer*>(user)->unbind(*detail::Borrowed<Agent>(agent)); });
        };
    }
    table.destroy = &detail::delete_object<Placer>;
    void* const placer = new Placer(detail::build<Placer>(std::forward<Args>(args)...));
    return detail::create<Dispatcher>(shunt_dispatcher_create_custom, env.get(), detail::name_or_null(name), &table,
                                      placer);
}

/// A dispatcher that is just a function `push(Demand)`.
template <class F>
[[nodiscard]] Dispatcher custom_dispatcher(const EnvironmentRef& env, const std::string& name, F push) {
    return make_dispatcher<detail::PushOnly<F>>(env, name, detail::PushOnly<F>{std::move(push)});
}

} // namespace shunt

#endif
