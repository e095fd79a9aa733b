//! Coops and supervision.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::arguments::{Options, checked_options, nonzero, optional_name, output, required, unknown};
use super::boundary::Note;
use super::boundary::{guard, invoke, notify};
use super::callback::{self, User, shunt_callback_fn, shunt_destroy_fn};
use super::dispatcher::shunt_dispatcher;
use super::env::{discards, reaction, shunt_env, shunt_reaction};
use super::handle::{
    Counted, Handle, borrow, borrow_counted, counted, lend_counted, release_counted_with, retain_counted, share,
    share_optional,
};
use super::status::shunt_status;
use super::subject::{Named, guard_about};
use crate::env::{Attachment, Binder, Coop, CoopOptions, EndedFn, Env, RestartPolicy};
use crate::error::{Result, Status};
use crate::metrics::EnvShared;
use crate::sync::running::{Awaited, waiting_for};

/// Agents that are registered and deregistered together. It is a draft until it is registered.
pub struct shunt_coop;

impl Handle for shunt_coop {
    type Core = Coop;
    type Kind = Counted;

    fn env(coop: &Coop) -> Option<&EnvShared> {
        Some(&coop.env.shared)
    }
}

impl Named for shunt_coop {
    fn note(coop: &Coop) -> Note {
        Note::new("coop", std::ptr::from_ref(coop).addr(), coop.name.as_deref().unwrap_or_default())
    }
}

/// End reason: it was deregistered.
pub const SHUNT_END_NORMAL: u32 = 0;
/// End reason: the environment stopped.
pub const SHUNT_END_SHUTDOWN: u32 = 1;
/// End reason: its parent was deregistered.
pub const SHUNT_END_PARENT: u32 = 2;
/// End reason: a callback failed.
pub const SHUNT_END_FAILURE: u32 = 3;
/// This and every higher end reason are yours to give a meaning.
pub const SHUNT_END_USER: u32 = 4096;

/// Is told why a coop ended: a SHUNT_END_ value.
pub type shunt_coop_ended_fn = Option<unsafe extern "C" fn(user: *mut c_void, reason: u32) -> shunt_status>;

/// Adds agents to a borrowed draft, which is then registered.
pub type shunt_factory_fn = Option<unsafe extern "C" fn(user: *mut c_void, draft: *mut shunt_coop) -> shunt_status>;

/// How to make a coop.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_coop_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Its name in reports of failures.
    pub name: *const c_char,
    /// Makes it a child, which is deregistered with its parent and ends before it.
    pub parent: *mut shunt_coop,
    /// For agents that name none. The default is the environment's one thread.
    pub dispatcher: *mut shunt_dispatcher,
    /// What follows when one of its callbacks fails.
    pub reaction: shunt_reaction,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: integers and pointers.
unsafe impl Options for shunt_coop_options {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// How often and how soon a supervisor restarts.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_restart_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// After this many restarts the failure goes to the parent. The default is 3, and UINT64_MAX is no limit.
    pub max_restarts: u64,
    /// The first pause, which then doubles. The default is 10 ms.
    pub backoff_ns: u64,
    /// The longest pause. The default is 10 s.
    pub max_backoff_ns: u64,
    /// Running this long without a failure clears the count. The default is 60 s.
    pub reset_after_ns: u64,
    /// Up to this share of each pause, from 0 to 1, is left out at random, so that coops that fail together do not
    /// restart together. In virtual time the numbers follow from the seed.
    pub jitter: f64,
}

// SAFETY: numbers.
unsafe impl Options for shunt_restart_options {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, jitter);
}

/// Makes a draft. Returns SHUNT_CLOSED once the environment has stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_create(
    env: *mut shunt_env,
    options: *const shunt_coop_options,
    out: *mut *mut shunt_coop,
) -> shunt_status {
    guard(|| {
        let out = output(out, "out")?;
        let env = borrow_counted(env, "env")?;
        *out = counted(Coop::new(&env, read_options(&env, options)?)?);
        Ok(())
    })
}

/// Gives a draft two notifications, either of which may be NULL, and user data that is destroyed after its agents. So
/// a coop can own a resource. `on_registered` runs on the thread that registers. `on_ended` runs if the coop was
/// registered: on the host dispatcher of its agents, or its own if it has no agent, or else on a housekeeping thread.
///
/// Returns SHUNT_WRONG_CONTEXT once the coop is registered, and SHUNT_CLOSED once it is deregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_attach(
    coop: *mut shunt_coop,
    on_registered: shunt_callback_fn,
    on_ended: shunt_coop_ended_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard_about(coop, || {
        let user = User::shared(user, destroy);
        let on_ended = on_ended.map(|call| -> Box<EndedFn> {
            let user = user.clone();
            Box::new(move |reason| notify(|| call(user.data(), reason)))
        });
        let on_registered = callback::plain(on_registered, user.clone());
        borrow(coop, "coop")?.attach(Attachment { on_registered, on_ended, resource: Some(Box::new(user)) })
    })
}

/// Binds every agent of a draft to its dispatcher and starts it. On failure the agents are destroyed, and none of their
/// handlers has run.
///
/// Returns SHUNT_CLOSED if the environment or the parent is stopping, SHUNT_WRONG_CONTEXT if the coop is registered or
/// its parent is not, or the failure of a dispatcher that refuses an agent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_register(coop: *mut shunt_coop) -> shunt_status {
    // A share, because a handler may release the caller's handle before this returns.
    guard_about(coop, || share(coop, "coop")?.register())
}

/// Begins to end a coop and its descendants, or abandons a draft. Senders that are not stopping get SHUNT_CLOSED from
/// now on. The agents handle their backlog and what follows from it, and then finish, children first. With
/// SHUNT_STOP_DISCARD in `flags`, which a later call may add, the backlog becomes dead letters. The first `reason`, a
/// SHUNT_END_ value, counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_deregister(coop: *mut shunt_coop, reason: u32, flags: u32) -> shunt_status {
    guard_about(coop, || {
        if (SHUNT_END_FAILURE + 1..SHUNT_END_USER).contains(&reason) {
            return Err(unknown("reason", reason));
        }
        share(coop, "coop")?.deregister(reason, discards(flags)?);
        Ok(())
    })
}

/// Blocks until the coop has ended. Then none of its callbacks runs again, and its user data has been destroyed.
///
/// Returns SHUNT_TIMEOUT, or SHUNT_WOULD_DEADLOCK on a thread that the coop needs in order to end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_wait(coop: *mut shunt_coop, timeout_ns: u64) -> shunt_status {
    guard_about(coop, || {
        waiting_for(Awaited::CoopEnd, coop.addr(), None, || borrow_counted(coop, "coop")?.wait(timeout_ns))
    })
}

/// Returns the coop's environment, which lasts as long as the coop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_env(coop: *const shunt_coop) -> *mut shunt_env {
    coop.cast::<Coop>().as_ref().map_or(null_mut(), |coop| lend_counted(&coop.env))
}

/// Registers a supervisor, which is an empty coop, and as its child a coop that `factory` fills. Each time that child
/// fails, the factory fills a new one. Deregister the supervisor to end both. Each new agent takes over the direct mbox
/// and the backlog of the last one with its name, or else with its place in the order.
///
/// The first call of the factory is on this thread. Its failure, or that of a registration, is returned. Later calls
/// and `destroy` are on the host dispatcher of those agents or of the supervisor, or else on a housekeeping thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_supervise(
    env: *mut shunt_env,
    options: *const shunt_coop_options,
    restart: *const shunt_restart_options,
    factory: shunt_factory_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
    out: *mut *mut shunt_coop,
) -> shunt_status {
    guard(|| {
        let (user, out) = (User::new(user, destroy), output(out, "out")?);
        let (call, given, default) = (required(factory, "factory")?, checked_options(restart)?, RestartPolicy::DEFAULT);
        if !(0.0..=1.0).contains(&given.jitter) {
            return Err(Status::Invalid.because(format_args!("`jitter` is {}, and must be from 0 to 1", given.jitter)));
        }
        let policy = RestartPolicy {
            jitter: given.jitter,
            max_restarts: nonzero(given.max_restarts).unwrap_or(default.max_restarts),
            backoff: nonzero(given.backoff_ns).unwrap_or(default.backoff),
            max_backoff: nonzero(given.max_backoff_ns).unwrap_or(default.max_backoff),
            reset_after: nonzero(given.reset_after_ns).unwrap_or(default.reset_after),
        };
        let factory = Box::new(move |draft: &Arc<Coop>| invoke(|| call(user.data(), lend_counted(draft))));
        let env = borrow_counted(env, "env")?;
        *out = counted(Coop::supervise(&env, read_options(&env, options)?, policy, factory)?);
        Ok(())
    })
}

/// Returns `coop`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_retain(coop: *mut shunt_coop) -> *mut shunt_coop {
    coop.cast::<Coop>().as_ref().map(Coop::add_handle);
    retain_counted(coop)
}

/// Releases a handle. A registered coop runs on without one; the last handle to a draft abandons it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_coop_release(coop: *mut shunt_coop) {
    release_counted_with(coop, |coop| coop.remove_handle());
}

pub(super) unsafe fn optional_binder(env: &Env, dispatcher: *const shunt_dispatcher) -> Result<Option<Arc<Binder>>> {
    if dispatcher.is_null() {
        return Ok(None);
    }
    env.binder(&*borrow_counted(dispatcher, "dispatcher")?).map(Some)
}

unsafe fn read_options(env: &Env, options: *const shunt_coop_options) -> Result<CoopOptions> {
    let given = checked_options(options)?;
    Ok(CoopOptions {
        name: if given.name.is_null() { None } else { Some(optional_name(given.name)?) },
        parent: share_optional(given.parent)?,
        dispatcher: optional_binder(env, given.dispatcher)?,
        reaction: reaction(given.reaction)?,
    })
}
