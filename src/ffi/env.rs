//! Environments and their stop guards.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::arguments::{Flags, Options, checked_options, optional_name, output, unknown};
use super::boundary::{guard, guard_or};
use super::callback::{self, User, shunt_callback_fn, shunt_destroy_fn};
use super::event::{event_hook, shunt_event_fn};
use super::handle::{
    Boxed, Counted, Handle, borrow, borrow_counted, boxed, counted, release_boxed, release_counted_with, retain_counted,
};
use super::status::shunt_status;
use crate::env::{Env, Reaction, StopGuard};
use crate::error::{Result, Status};
use crate::metrics::{EnvShared, EventFn};
use crate::sync::SimulationOptions;

/// One independent runtime. A process may hold any number.
pub struct shunt_env;

impl Handle for shunt_env {
    type Core = Env;
    type Kind = Counted;

    fn env(env: &Env) -> Option<&EnvShared> {
        Some(&env.shared)
    }
}

/// Holds a stop back until it is released.
pub struct shunt_stop_guard;

impl Handle for shunt_stop_guard {
    type Core = StopGuard;
    type Kind = Boxed;

    fn env(guard: &StopGuard) -> Option<&EnvShared> {
        Some(&guard.env.shared)
    }
}

/// Environment flag, for tests: its clock is virtual, and it runs one handler at a time, only while the test's thread is in
/// shunt_env_advance() or another call that waits. Handlers run on that thread until one of them blocks.
pub const SHUNT_ENV_VIRTUAL_TIME: u32 = 1;
/// Environment flag, with virtual time: handlers run on a second stack of the test's thread, so that a call returns on time
/// even if the first handler to block is still blocked. For C and C++, and not for languages that watch their stacks.
pub const SHUNT_ENV_SECOND_STACK: u32 = 2;
/// Environment flag, with virtual time: no handler runs on the test's thread. It has the effect of SHUNT_ENV_SECOND_STACK, in
/// any language.
pub const SHUNT_ENV_HELPER_THREADS: u32 = 4;
/// Flag of a stop, a deregistration or a close: the waiting messages become dead letters.
pub const SHUNT_STOP_DISCARD: u32 = 1;

/// What follows when a callback fails: a SHUNT_REACTION_ value. The failure is reported in any case.
pub type shunt_reaction = u32;

/// As the parent coop or the environment does; at the top, SHUNT_REACTION_DEREGISTER.
pub const SHUNT_REACTION_INHERIT: shunt_reaction = 0;
/// The agent's coop is deregistered, and waiting for the environment returns SHUNT_FAILED.
pub const SHUNT_REACTION_DEREGISTER: shunt_reaction = 1;
/// The agent goes on.
pub const SHUNT_REACTION_IGNORE: shunt_reaction = 2;
/// The environment stops, and waiting for it returns SHUNT_FAILED.
pub const SHUNT_REACTION_STOP: shunt_reaction = 3;
/// The process aborts.
pub const SHUNT_REACTION_ABORT: shunt_reaction = 4;

/// How to make an environment.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_env_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// SHUNT_ENV_ flags.
    pub flags: u32,
    /// The reaction that its coops inherit.
    pub reaction: shunt_reaction,
    /// The most threads that run blocking functions, up to 4096. The default is 512.
    pub max_blocking_threads: usize,
}

// SAFETY: integers.
unsafe impl Options for shunt_env_options {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, max_blocking_threads);
}

/// Starts an environment. Returns SHUNT_NO_RESOURCES if its thread cannot start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_create(options: *const shunt_env_options, out: *mut *mut shunt_env) -> shunt_status {
    guard(|| {
        let (out, given) = (output(out, "out")?, checked_options(options)?);
        *out =
            counted(Env::new(simulation_options(given.flags)?, reaction(given.reaction)?, given.max_blocking_threads)?);
        Ok(())
    })
}

/// `None` for real time.
fn simulation_options(flags: u32) -> Result<Option<SimulationOptions>> {
    let flags = Flags::of(flags, SHUNT_ENV_VIRTUAL_TIME | SHUNT_ENV_SECOND_STACK | SHUNT_ENV_HELPER_THREADS)?;
    let (may_switch_stacks, uses_helpers) = (flags.has(SHUNT_ENV_SECOND_STACK), flags.has(SHUNT_ENV_HELPER_THREADS));
    if flags.has(SHUNT_ENV_VIRTUAL_TIME) {
        return Ok(Some(SimulationOptions { may_switch_stacks, uses_helpers, ..SimulationOptions::default() }));
    }
    if may_switch_stacks || uses_helpers {
        return Err(Status::Invalid.because("a second stack and helper threads need SHUNT_ENV_VIRTUAL_TIME"));
    }
    Ok(None)
}

/// Begins to deregister every coop as in shunt_coop_deregister(), once no stop guard is left, and also drains the
/// mchains that feed agents. `flags` may be SHUNT_STOP_DISCARD, also in a later call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_stop(env: *mut shunt_env, flags: u32) -> shunt_status {
    guard(|| {
        borrow(env, "env")?.stop(discards(flags)?);
        Ok(())
    })
}

/// Blocks until the environment has ended and its threads are joined. Meanwhile it runs this thread's host dispatchers.
///
/// Returns SHUNT_TIMEOUT with a text that names the agents and handlers that hold the stop up, SHUNT_FAILED with the
/// text of the first failure, and SHUNT_WOULD_DEADLOCK inside one of the environment's callbacks, or in virtual time when
/// nothing can ever happen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_wait(env: *mut shunt_env, timeout_ns: u64) -> shunt_status {
    guard(|| borrow(env, "env")?.wait(timeout_ns))
}

/// Blocks until the environment is stopped or has no coop left, which stops it; then ends like shunt_env_wait().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_run(env: *mut shunt_env) -> shunt_status {
    guard(|| borrow(env, "env")?.run())
}

/// Returns the time on the environment's clock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_now(env: *const shunt_env) -> u64 {
    guard_or(0, || Ok(borrow(env, "env")?.shared.now()))
}

/// Moves virtual time on, and runs every handler and timer that falls due, in order. With 0 it runs until all that
/// is left is blocked or waits for a later time.
///
/// Returns SHUNT_WRONG_CONTEXT in real time or while another thread is advancing it, and SHUNT_WOULD_DEADLOCK inside
/// one of the environment's callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_advance(env: *mut shunt_env, duration_ns: u64) -> shunt_status {
    guard(|| borrow(env, "env")?.advance(duration_ns))
}

/// Replaces the hook that is shown each dead letter. NULL removes it. Returns SHUNT_CLOSED once the environment has
/// ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_on_dead_letter(
    env: *mut shunt_env,
    hook: shunt_event_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    set_hook(env, hook, User::new(user, destroy), |env, hook| env.dead_letter_hook.set(hook))
}

/// Like shunt_env_on_dead_letter(), for failures of callbacks. With no hook they go to stderr.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_on_failure(
    env: *mut shunt_env,
    hook: shunt_event_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    set_hook(env, hook, User::new(user, destroy), |env, hook| env.failure_hook.set(hook))
}

/// Like shunt_env_on_dead_letter(), for every step of every delivery. Tracing is off while there is no hook.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_on_trace(
    env: *mut shunt_env,
    hook: shunt_event_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    set_hook(env, hook, User::new(user, destroy), EnvShared::set_tracer)
}

/// Returns `env`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_retain(env: *mut shunt_env) -> *mut shunt_env {
    env.cast::<Env>().as_ref().map(Env::add_handle);
    retain_counted(env)
}

/// Releases a handle. The last one stops the environment and blocks until it has ended, unless a stop guard is left or
/// the caller is one of its callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_release(env: *mut shunt_env) {
    release_counted_with(env, |env| env.remove_handle(true));
}

/// Releases a handle, and never waits. The last one stops the environment, which then ends by itself: keep running its
/// host dispatchers until they return SHUNT_CLOSED. In virtual time it is shunt_env_release().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_detach(env: *mut shunt_env) {
    release_counted_with(env, |env| env.remove_handle(false));
}

/// Makes a guard, so that work can be wound up while the agents still run. `on_stop`, which may be NULL, is called on
/// the thread that asks for the stop. A wait that times out reports `name`.
///
/// Returns SHUNT_CLOSED if a stop has been asked for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stop_guard_create(
    env: *mut shunt_env,
    name: *const c_char,
    on_stop: shunt_callback_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
    out: *mut *mut shunt_stop_guard,
) -> shunt_status {
    guard(|| {
        let on_stop = callback::plain(on_stop, User::new(user, destroy));
        let out = output(out, "out")?;
        *out = boxed(borrow_counted(env, "env")?.add_stop_guard(optional_name(name)?, on_stop)?);
        Ok(())
    })
}

/// Lets the stop go on, if this was the last guard.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stop_guard_release(stop_guard: *mut shunt_stop_guard) {
    release_boxed(stop_guard);
}

unsafe fn set_hook(
    env: *mut shunt_env,
    hook: shunt_event_fn,
    user: User,
    set: fn(&EnvShared, Option<Arc<EventFn>>),
) -> shunt_status {
    guard(|| {
        let hook = event_hook(hook, user);
        borrow(env, "env")?.shared.change_hooks(|env| set(env, hook))
    })
}

/// `None` inherits.
pub(super) fn reaction(value: shunt_reaction) -> Result<Option<Reaction>> {
    Ok(Some(match value {
        SHUNT_REACTION_INHERIT => return Ok(None),
        SHUNT_REACTION_DEREGISTER => Reaction::Deregister,
        SHUNT_REACTION_IGNORE => Reaction::Ignore,
        SHUNT_REACTION_STOP => Reaction::Stop,
        SHUNT_REACTION_ABORT => Reaction::Abort,
        other => return Err(unknown("reaction", other)),
    }))
}

pub(super) fn discards(flags: u32) -> Result<bool> {
    Flags::of(flags, SHUNT_STOP_DISCARD).map(|flags| flags.has(SHUNT_STOP_DISCARD))
}
