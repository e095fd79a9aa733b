//! Agents, their subscriptions and their limits.

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::arguments::{self, Flags, Options, copy_options, optional_name, output, required};
use super::boundary::{guard, guard_or, invoke, notify, outcome};
use super::callback::{self, User, shunt_callback_fn, shunt_destroy_fn, shunt_filter_fn, shunt_handler_fn};
use super::coop::optional_binder;
use super::coop::shunt_coop;
use super::dispatcher::shunt_dispatcher;
use super::env::{reaction, shunt_reaction};
use super::handle::{borrow, borrow_counted, borrow_optional, counted, lend, release_counted, retain_counted};
use super::limit::{shunt_limit, take_limit};
use super::opaque::{shunt_agent, shunt_mbox};
use super::state::{SHUNT_STATE_ALL, shunt_state};
use super::status::{SHUNT_OK, shunt_status};
use super::subject::guard_about;
use super::types::shunt_type;
use crate::agent::{Action, Agent, Lifecycle, LimitScope, StateId, Transition};
use crate::env::AgentOptions;
use crate::error::{Result, Status};

/// Handler flag: it may run beside the agent's other thread-safe handlers, and so may not change the agent.
pub const SHUNT_HANDLER_THREAD_SAFE: u32 = 1;
/// Handler flag: it may write to the payload or move parts out. A shared message never reaches it.
pub const SHUNT_HANDLER_MUTABLE: u32 = 2;
/// Handler flag: after the handler, the agent switches to `next_state`.
pub const SHUNT_HANDLER_SWITCH: u32 = 4;
/// Handler flag, with no handler: the agent switches to `next_state`, and looks the message up there.
pub const SHUNT_HANDLER_TRANSFER: u32 = 8;

/// How to make an agent.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_agent_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Its name in traces. An agent with a name has a row of statistics.
    pub name: *const c_char,
    /// The default is its coop's.
    pub dispatcher: *mut shunt_dispatcher,
    /// From 0 up to SHUNT_MAX_PRIORITY, for the dispatchers that heed one.
    pub priority: u32,
    /// What follows when one of its callbacks fails. The default is its coop's reaction.
    pub reaction: shunt_reaction,
    /// Runs alone, before any other handler. SHUNT_CLOSED is a failure here, unless the agent is stopping: then it only
    /// deactivates the agent.
    pub on_start: shunt_callback_fn,
    /// Runs alone, after every other handler.
    pub on_finish: shunt_callback_fn,
    /// For `on_start` and `on_finish`. It is destroyed after the agent's handlers, so they may use it too.
    pub user: *mut c_void,
    /// Destroys `user`.
    pub destroy: shunt_destroy_fn,
}

// SAFETY: integers, pointers and nullable functions.
unsafe impl Options for shunt_agent_options {}

/// A handler for one mbox, type and state.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_subscription {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// The default is the agent's direct mbox. An mchain gives each message to the first free agent that subscribes.
    pub from: *mut shunt_mbox,
    /// With NULL, and no `from`, it gets every message that no other handler takes.
    pub r#type: *const shunt_type,
    /// It applies in this state and in substates with no handler of their own, or as a fallback with SHUNT_STATE_ANY.
    pub state: shunt_state,
    /// For SHUNT_HANDLER_SWITCH and SHUNT_HANDLER_TRANSFER.
    pub next_state: shunt_state,
    /// SHUNT_HANDLER_ flags.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
    /// With NULL the message is only consumed, which hides it from the parent state.
    pub handler: shunt_handler_fn,
    /// For `handler`.
    pub user: *mut c_void,
    /// Destroys `user`.
    pub destroy: shunt_destroy_fn,
}

// SAFETY: integers, pointers and nullable functions.
unsafe impl Options for shunt_subscription {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

struct Ends {
    on_start: shunt_callback_fn,
    on_finish: shunt_callback_fn,
    user: User,
}

impl Lifecycle for Ends {
    fn start(&self) -> Result {
        let Some(call) = self.on_start else { return Ok(()) };
        // SAFETY: the user data lives as long as this, and the current agent as long as its callback.
        unsafe {
            let started = invoke(|| call(self.user.data()));
            // A start that a stop cut short has not failed, but no handler may follow one that gave up half-way.
            let agent = shunt_agent_current();
            if started.as_ref().is_err_and(|error| error.status == Status::Closed) && shunt_agent_is_stopping(agent) {
                return outcome(shunt_agent_deactivate(agent));
            }
            started
        }
    }

    fn finish(&self) -> Result {
        let Some(call) = self.on_finish else { return Ok(()) };
        // SAFETY: the user data lives as long as this.
        notify(|| unsafe { call(self.user.data()) })
    }

    fn has_start(&self) -> bool {
        self.on_start.is_some()
    }

    fn has_finish(&self) -> bool {
        self.on_finish.is_some()
    }
}

/// Adds an agent to a draft. What is sent to it waits until it has started.
///
/// Returns SHUNT_WRONG_CONTEXT once the coop is registered, SHUNT_CLOSED once it is deregistered, and
/// SHUNT_NO_RESOURCES if the default dispatcher's thread cannot start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_create(
    coop: *mut shunt_coop,
    options: *const shunt_agent_options,
    out: *mut *mut shunt_agent,
) -> shunt_status {
    guard_about(coop, || {
        let (given, acceptable) = copy_options(options);
        let shunt_agent_options { on_start, on_finish, destroy, priority, .. } = given;
        let ends = Ends { on_start, on_finish, user: User::new(given.user, destroy) };
        let out = output(out, "out")?;
        acceptable?;
        let coop = borrow_counted(coop, "coop")?;
        let is_needed = on_start.is_some() || on_finish.is_some() || destroy.is_some();
        let options = AgentOptions {
            name: (!given.name.is_null())
                .then(|| optional_name(given.name))
                .transpose()?
                .filter(|name| !name.is_empty()),
            dispatcher: optional_binder(&coop.env, given.dispatcher)?,
            priority,
            reaction: reaction(given.reaction)?,
            lifecycle: is_needed.then(|| Box::new(ends) as Box<dyn Lifecycle>),
        };
        *out = counted(coop.add_agent(options)?);
        Ok(())
    })
}

/// Returns the agent's direct mbox, which lasts as long as the agent. An agent of a supervised coop has the same one in
/// each of its lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_mbox(agent: *const shunt_agent) -> *mut shunt_mbox {
    agent.cast::<Agent>().as_ref().map_or(null_mut(), |agent| lend(agent.direct_mbox()))
}

/// Returns the agent's coop, which lasts as long as the agent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_coop(agent: *const shunt_agent) -> *mut shunt_coop {
    // Only a coop makes agents, and it is their owner.
    agent.cast::<Agent>().as_ref().map_or(null_mut(), |agent| Arc::as_ptr(agent.owner()).cast_mut().cast())
}

/// Returns the agent whose callback is running on this thread, borrowed for that callback, or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn shunt_agent_current() -> *mut shunt_agent {
    crate::sync::context::find(|scope| scope.agent_handle()).map_or(null_mut(), |agent| agent.cast_mut().cast())
}

/// Returns the agent's name, or "" if it has none. The text lasts as long as the agent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_name(agent: *const shunt_agent) -> *const c_char {
    guard_or(null(), || Ok(borrow(agent, "agent")?.header.name().as_ptr()))
}

/// Gives a new handle to the agent's dispatcher. Returns SHUNT_CLOSED once its coop has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_dispatcher(
    agent: *mut shunt_agent,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    guard_about(agent, || {
        let (out, member) = (output(out, "out")?, borrow(agent, "agent")?);
        let dispatcher = borrow(shunt_agent_coop(agent), "agent")?.dispatcher_of(member);
        *out = counted(dispatcher.ok_or_else(|| Status::Closed.because("the agent has ended"))?);
        Ok(())
    })
}

/// Returns the agent's priority.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_priority(agent: *const shunt_agent) -> u32 {
    guard_or(0, || Ok(borrow(agent, "agent")?.priority.into()))
}

/// Returns whether the agent's coop is being deregistered: the sign for a long handler to give up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_is_stopping(agent: *const shunt_agent) -> bool {
    guard_or(true, || borrow(agent, "agent").map(|agent| agent.is_stopping()))
}

/// Blocks for a time on the environment's clock.
///
/// Returns SHUNT_INTERRUPTED, early, if the agent is stopping.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_sleep(agent: *mut shunt_agent, duration_ns: u64) -> shunt_status {
    guard_about(agent, || borrow(agent, "agent")?.sleep(duration_ns))
}

/// The short form of shunt_agent_subscribe(): an exclusive handler that reads one type from the direct mbox, in the
/// default state. `user` is borrowed for as long as the handler is subscribed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_on(
    agent: *mut shunt_agent,
    r#type: *const shunt_type,
    handler: shunt_handler_fn,
    user: *mut c_void,
) -> shunt_status {
    let checked = guard(|| borrow(r#type, "type").and(required(handler, "handler")).map(drop));
    if checked != SHUNT_OK {
        return checked;
    }
    shunt_agent_subscribe(agent, &shunt_subscription { r#type, handler, user, ..std::mem::zeroed() })
}

/// Adds a handler. Returns SHUNT_EXISTS if the agent has one for this mbox, type and state, or if a unique mbox has its
/// subscriber; and SHUNT_INVALID for a mutable handler on a broadcast, or for another agent's direct mbox.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_subscribe(
    agent: *mut shunt_agent,
    subscription: *const shunt_subscription,
) -> shunt_status {
    guard_about(agent, || {
        let (given, acceptable) = copy_options(subscription);
        let user = User::new(given.user, given.destroy);
        subscription.as_ref().map_or_else(|| Err(arguments::null("subscription")), |_| acceptable)?;
        let (mut action, agent) = (read_action(&given)?, borrow(agent, "agent")?);
        action.handler = callback::agent_handler(given.handler, user, agent, action.thread_safe);
        let (from, ty) = (borrow_optional(given.from)?, borrow_optional(given.r#type)?);
        agent.edit(|access| access.subscribe(from, ty, StateId(given.state), action))
    })
}

/// Removes a handler, if there is one; `from` and `type` may be NULL as in a subscription, and `state` may be
/// SHUNT_STATE_ALL. A handler may remove itself: it is destroyed after it returns. With no `from`, the state also
/// stops deferring the type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_unsubscribe(
    agent: *mut shunt_agent,
    from: *mut shunt_mbox,
    r#type: *const shunt_type,
    state: shunt_state,
) -> shunt_status {
    guard_about(agent, || {
        let (from, ty) = (borrow_optional(from)?, borrow_optional(r#type)?);
        let state = (state != SHUNT_STATE_ALL).then_some(StateId(state));
        borrow(agent, "agent")?.edit(|access| access.unsubscribe(from, ty, state))
    })
}

/// Tells whether there is a handler that shunt_agent_unsubscribe() would remove, given the same arguments. One that the
/// state only inherits does not count. It is for whoever may change the agent, and for its thread-safe handlers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_is_subscribed(
    agent: *mut shunt_agent,
    from: *mut shunt_mbox,
    r#type: *const shunt_type,
    state: shunt_state,
    out: *mut bool,
) -> shunt_status {
    guard_about(agent, || {
        let out = output(out, "out")?;
        let (from, ty) = (borrow_optional(from)?, borrow_optional(r#type)?);
        let state = (state != SHUNT_STATE_ALL).then_some(StateId(state));
        *out = borrow(agent, "agent")?.has_subscription(from, ty, state)?;
        Ok(())
    })
}

/// Returns the agent to its default state and removes all its handlers and filters. It stays in its coop, hears the
/// outcomes of its requests, and gets its finish. A later subscription, filter or switch is SHUNT_WRONG_CONTEXT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_deactivate(agent: *mut shunt_agent) -> shunt_status {
    guard_about(agent, || {
        borrow(agent, "agent")?.edit(|access| {
            access.deactivate();
            Ok(())
        })
    })
}

/// Replaces the filter on one type from one mbox (NULL is the direct one), in every state. A NULL filter removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_filter(
    agent: *mut shunt_agent,
    from: *mut shunt_mbox,
    r#type: *const shunt_type,
    filter: shunt_filter_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard_about(agent, || {
        let filter = callback::filter(filter, User::new(user, destroy)).map(Arc::from);
        let (from, ty) = (borrow_optional(from)?, borrow(r#type, "type")?);
        borrow(agent, "agent")?.edit(|access| access.set_filter(from, ty, filter))
    })
}

/// Bounds the waiting messages of one type, or with a NULL type the whole mailbox. Start, finish, replies and time
/// limits always get in.
///
/// Returns SHUNT_WRONG_CONTEXT once the coop is registered, and SHUNT_EXISTS if there is such a limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_limit(
    agent: *mut shunt_agent,
    r#type: *const shunt_type,
    limit: *const shunt_limit,
) -> shunt_status {
    guard_about(agent, || {
        set_limit(agent, borrow_optional(r#type)?.map_or(LimitScope::Mailbox, LimitScope::Type), limit)
    })
}

/// Like shunt_agent_limit(), for each type that has no limit of its own, counted apart.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_default_limit(agent: *mut shunt_agent, limit: *const shunt_limit) -> shunt_status {
    guard_about(agent, || set_limit(agent, LimitScope::EachType, limit))
}

/// Replaces the limit that shunt_agent_limit() has set for `type`. Any thread may call it, at any time. The messages that
/// wait stay, even beyond a lower capacity, and senders that wait for room get what a higher one makes. It lasts for
/// this life of a supervised agent.
///
/// Returns SHUNT_INVALID if there is no such limit, and SHUNT_CLOSED once the agent is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_change_limit(
    agent: *mut shunt_agent,
    r#type: *const shunt_type,
    limit: *const shunt_limit,
) -> shunt_status {
    guard_about(agent, || {
        change_limit(agent, borrow_optional(r#type)?.map_or(LimitScope::Mailbox, LimitScope::Type), limit)
    })
}

/// Like shunt_agent_change_limit(), for the limit that shunt_agent_default_limit() has set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_change_default_limit(
    agent: *mut shunt_agent,
    limit: *const shunt_limit,
) -> shunt_status {
    guard_about(agent, || change_limit(agent, LimitScope::EachType, limit))
}

/// Declares a type urgent. Such a message passes every other that has not begun, except start and earlier urgent ones.
/// Only a limit on its own type applies to it. A message that the agent takes from an mchain passes nothing.
///
/// Returns SHUNT_WRONG_CONTEXT once the coop is registered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_urgent(agent: *mut shunt_agent, r#type: *const shunt_type) -> shunt_status {
    guard_about(agent, || {
        let ty = borrow(r#type, "type")?;
        borrow(agent, "agent")?.edit(|access| access.declare_urgent(ty))
    })
}

/// Returns `agent`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_retain(agent: *mut shunt_agent) -> *mut shunt_agent {
    retain_counted(agent)
}

/// Releases a handle. The agent runs until its coop ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_release(agent: *mut shunt_agent) {
    release_counted(agent);
}

unsafe fn set_limit(agent: *mut shunt_agent, scope: LimitScope, limit: *const shunt_limit) -> Result {
    let limit = required(take_limit(limit)?, "limit")?;
    borrow(agent, "agent")?.edit(|access| access.set_limit(scope, limit))
}

/// All but the handler.
#[inline]
pub(super) fn read_action(given: &shunt_subscription) -> Result<Action> {
    let known = SHUNT_HANDLER_THREAD_SAFE | SHUNT_HANDLER_MUTABLE | SHUNT_HANDLER_SWITCH | SHUNT_HANDLER_TRANSFER;
    let (flags, next) = (Flags::of(given.flags, known)?, StateId(given.next_state));
    let transition = match (flags.has(SHUNT_HANDLER_SWITCH), flags.has(SHUNT_HANDLER_TRANSFER)) {
        (false, false) if next == StateId::DEFAULT => Transition::Stay,
        (true, false) => Transition::Switch,
        (false, true) => Transition::Transfer,
        _ => {
            let cause = "`next_state` needs one of SHUNT_HANDLER_SWITCH and SHUNT_HANDLER_TRANSFER";
            return Err(Status::Invalid.because(cause));
        }
    };
    let (thread_safe, mutable) = (flags.has(SHUNT_HANDLER_THREAD_SAFE), flags.has(SHUNT_HANDLER_MUTABLE));
    Ok(Action { handler: None, transition, next_state: next, thread_safe, mutable })
}

unsafe fn change_limit(agent: *mut shunt_agent, scope: LimitScope, limit: *const shunt_limit) -> Result {
    let limit = required(take_limit(limit)?, "limit")?;
    borrow(agent, "agent")?.change_limit(scope, limit)
}
