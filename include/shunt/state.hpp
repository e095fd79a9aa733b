/// @file
/// The states of an agent.

#ifndef SHUNT_STATE_HPP
#define SHUNT_STATE_HPP

#include "closure.hpp"

#include <cstdint>

namespace shunt {

/// One state of one agent, from Agent::add_state().
enum class State : shunt_state {};

/// The state that an agent starts in.
inline constexpr State default_state{SHUNT_STATE_DEFAULT};
/// Subscribes a fallback, for when no active state handles the message.
inline constexpr State any_state{SHUNT_STATE_ANY};
/// Unsubscribes from every state at once.
inline constexpr State all_states{SHUNT_STATE_ALL};

/// How to make a state. A name converts to this.
class StateOptions {
public:
    /// A state at the top, with this name.
    StateOptions(const char* name) : name_(name) {}
    /// A state at the top, with this name.
    StateOptions(std::string name) noexcept : name_(std::move(name)) {}

    /// Makes it a substate of `state`.
    StateOptions& parent(State state) noexcept {
        parent_ = state;
        return *this;
    }

    /// Makes it the substate that entering `state` leads to.
    StateOptions& initial_of(State state) noexcept { return parent(state).set(SHUNT_STATE_INITIAL); }
    /// Entering it again returns to its direct substate that was last active.
    StateOptions& shallow_history() noexcept { return set(SHUNT_STATE_SHALLOW_HISTORY); }
    /// Entering it again returns to the innermost substate that was last active.
    StateOptions& deep_history() noexcept { return set(SHUNT_STATE_DEEP_HISTORY); }

    /// Calls `hook()` on entering it.
    template <class F>
    StateOptions& on_enter(F hook) {
        hooks_.first = detail::make_hook(std::move(hook));
        return *this;
    }

    /// Calls `hook()` on leaving it.
    template <class F>
    StateOptions& on_exit(F hook) {
        hooks_.second = detail::make_hook(std::move(hook));
        return *this;
    }

private:
    friend class Agent;

    StateOptions& set(std::uint32_t flag) noexcept {
        flags_ |= flag;
        return *this;
    }

    std::string name_;
    State parent_{};
    std::uint32_t flags_ = 0;
    detail::HookPair hooks_;
};

} // namespace shunt

#endif
