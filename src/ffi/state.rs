//! The states of an agent.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::arguments::{Flags, Options, copy_options, nonzero, optional_name, optional_output, output, required};
use super::boundary::{copy_text, guard, notify};
use super::callback::{self, User, shunt_callback_fn, shunt_destroy_fn};
use super::handle::borrow;
use super::opaque::shunt_agent;
use super::status::shunt_status;
use super::subject::{guard_about, naming};
use super::types::shunt_type;
use crate::agent::{History, ListenerFn, StateId, StateSpec};
use crate::error::Status;

/// One state of one agent. The functions on states change the agent, unless they say otherwise.
pub type shunt_state = u64;

/// The state that an agent starts in.
pub const SHUNT_STATE_DEFAULT: shunt_state = 0;
/// In a subscription: the fallback, for when no active state has a handler.
pub const SHUNT_STATE_ANY: shunt_state = 18446744073709551615;
/// For shunt_agent_unsubscribe(): every state at once.
pub const SHUNT_STATE_ALL: shunt_state = 18446744073709551614;

/// State flag: entering its parent leads here.
pub const SHUNT_STATE_INITIAL: u32 = 1;
/// State flag: entering it again returns to its direct substate that was last active.
pub const SHUNT_STATE_SHALLOW_HISTORY: u32 = 2;
/// State flag: entering it again returns to the innermost substate that was last active.
pub const SHUNT_STATE_DEEP_HISTORY: u32 = 4;

/// Is told the state that an agent has switched to.
pub type shunt_state_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, state: shunt_state, name: *const c_char) -> shunt_status>;

/// How to make a state.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_state_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Its name in traces.
    pub name: *const c_char,
    /// Makes it a substate, which inherits its parent's handlers.
    pub parent: shunt_state,
    /// SHUNT_STATE_INITIAL, and one kind of history.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
    /// Runs on entering it, after its parent's.
    pub on_enter: shunt_callback_fn,
    /// Runs on leaving it, before its parent's, and when the agent has finished.
    pub on_exit: shunt_callback_fn,
    /// For the two hooks.
    pub user: *mut c_void,
    /// Destroys `user`.
    pub destroy: shunt_destroy_fn,
}

// SAFETY: integers, pointers and nullable functions.
unsafe impl Options for shunt_state_options {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// Adds a state, which lasts as long as the agent. Returns SHUNT_EXISTS for a second initial substate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_create(
    agent: *mut shunt_agent,
    options: *const shunt_state_options,
    out: *mut shunt_state,
) -> shunt_status {
    guard_about(agent, || {
        let (given, acceptable) = copy_options(options);
        let (user, out) = (User::shared(given.user, given.destroy), output(out, "out")?);
        acceptable?;
        let flags =
            Flags::of(given.flags, SHUNT_STATE_INITIAL | SHUNT_STATE_SHALLOW_HISTORY | SHUNT_STATE_DEEP_HISTORY)?;
        let spec = StateSpec {
            name: optional_name(given.name)?,
            parent: nonzero(given.parent).map(StateId),
            initial: flags.has(SHUNT_STATE_INITIAL),
            history: match (flags.has(SHUNT_STATE_SHALLOW_HISTORY), flags.has(SHUNT_STATE_DEEP_HISTORY)) {
                (false, false) => History::None,
                (true, false) => History::Shallow,
                (false, true) => History::Deep,
                (true, true) => return Err(Status::Invalid.because("a state's history is shallow or deep, not both")),
            },
            on_enter: callback::plain(given.on_enter, user.clone()),
            on_exit: callback::plain(given.on_exit, user),
        };
        borrow(agent, "agent")?.edit(|access| access.create_state(spec)).map(|state| *out = state.0)
    })
}

/// Switches, and runs the exit and enter hooks during the call. From a hook or a listener, the switch follows the one
/// in progress. Returns SHUNT_INVALID for a parent with no initial substate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_switch(agent: *mut shunt_agent, state: shunt_state) -> shunt_status {
    guard(naming(agent, || None, || borrow(agent, "agent")?.edit(|access| access.switch_to(StateId(state)))))
}

/// Gives the innermost active state. A thread-safe handler may call it too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_current(agent: *mut shunt_agent, out: *mut shunt_state) -> shunt_status {
    guard(naming(
        agent,
        || None,
        || {
            let out = output(out, "out")?;
            borrow(agent, "agent")?.current_state().map(|state| *out = state.0)
        },
    ))
}

/// Tells whether a state or one of its substates is the current one. A thread-safe handler may call it too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_is_active(
    agent: *mut shunt_agent,
    state: shunt_state,
    out: *mut bool,
) -> shunt_status {
    guard(naming(
        agent,
        || None,
        || {
            let out = output(out, "out")?;
            borrow(agent, "agent")?.is_in_state(StateId(state)).map(|is_active| *out = is_active)
        },
    ))
}

/// Copies the names of a state's ancestors and its own, joined by dots, to `buf`: cut to `cap` bytes with the NUL. Gives
/// the whole length without it. `buf` and `length` may be NULL. A thread-safe handler may call it too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_full_name(
    agent: *mut shunt_agent,
    state: shunt_state,
    buf: *mut c_char,
    cap: usize,
    length: *mut usize,
) -> shunt_status {
    guard_about(agent, || {
        let length = optional_output(length);
        let whole = copy_text(&borrow(agent, "agent")?.full_state_name(StateId(state))?, buf, cap);
        if let Some(length) = length {
            *length = whole;
        }
        Ok(())
    })
}

/// Makes the agent switch to `next` after `limit_ns` in `state`; SHUNT_NEVER removes the limit. If the state is active,
/// its time starts anew.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_time_limit(
    agent: *mut shunt_agent,
    state: shunt_state,
    limit_ns: u64,
    next: shunt_state,
) -> shunt_status {
    guard_about(agent, || {
        borrow(agent, "agent")?.edit(|access| access.set_time_limit(StateId(state), limit_ns, StateId(next)))
    })
}

/// Makes a state, or SHUNT_STATE_ANY, defer a type from every mbox, unless an active state within it subscribes to that.
/// Such messages go on waiting, under the agent's limits. Once they are no longer deferred they come first, in order.
/// Those that are left when the agent ends are dead letters. Returns SHUNT_EXISTS if the state defers the type already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_defer(
    agent: *mut shunt_agent,
    state: shunt_state,
    r#type: *const shunt_type,
) -> shunt_status {
    guard_about(agent, || {
        let ty = borrow(r#type, "type")?;
        borrow(agent, "agent")?.edit(|access| access.defer_in(StateId(state), ty))
    })
}

/// Makes a state forget which of its substates was last active.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_clear_history(agent: *mut shunt_agent, state: shunt_state) -> shunt_status {
    guard_about(agent, || borrow(agent, "agent")?.edit(|access| access.clear_history(StateId(state))))
}

/// Adds a listener, which is called after each switch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_state_listen(
    agent: *mut shunt_agent,
    listener: shunt_state_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard_about(agent, || {
        let (user, call) = (User::new(user, destroy), required(listener, "listener")?);
        let listener: Arc<ListenerFn> =
            Arc::new(move |state, name| notify(|| call(user.data(), state.0, name.as_ptr())));
        borrow(agent, "agent")?.edit(|access| {
            access.add_state_listener(listener);
            Ok(())
        })
    })
}
