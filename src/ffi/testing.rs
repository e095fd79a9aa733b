//! Tests in virtual time: running until something has happened, and exploring orders.

use std::ffi::c_void;

use super::arguments::{Flags, Options, checked_options, nonzero, optional_output, required};
use super::boundary::{guard, invoke};
use super::env::shunt_env;
use super::handle::borrow;
use super::opaque::shunt_agent;
use super::select::shunt_condition_fn;
use super::status::shunt_status;
use super::types::shunt_type;
use crate::env::explore;
use crate::error::Status;

const DEFAULT_SEEDS: u64 = 1000;

/// Exploration flag: other handlers may also run in the middle of one, just before each of its sends. No handler may then
/// send while it holds a lock that another takes.
pub const SHUNT_EXPLORE_PREEMPT: u32 = 1;

/// One run of a test. It makes its environments in virtual time, and ends them before it returns.
pub type shunt_test_fn = Option<unsafe extern "C" fn(user: *mut c_void, seed: u64) -> shunt_status>;

/// Which orders to explore.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_explore_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Seed 0 is the order that an environment has outside an exploration.
    pub first_seed: u64,
    /// How many seeds to try. The default is 1000.
    pub seeds: u64,
    /// SHUNT_EXPLORE_ flags.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: integers.
unsafe impl Options for shunt_explore_options {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// Runs an environment in virtual time until `condition` holds, and blocks meanwhile. That is tested on this thread: at
/// first, and then whenever a handler has ended or blocked or timers have fired. `user` is borrowed for the call.
///
/// Returns SHUNT_TIMEOUT with the clock moved on by `timeout_ns`; with SHUNT_NEVER, SHUNT_WOULD_DEADLOCK and a dump when
/// nothing can ever happen; the failure of `condition`; and otherwise what shunt_env_advance() does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_run_until(
    env: *mut shunt_env,
    condition: shunt_condition_fn,
    user: *mut c_void,
    timeout_ns: u64,
) -> shunt_status {
    guard(|| {
        let (env, call) = (borrow(env, "env")?, required(condition, "condition")?);
        env.run_until(timeout_ns, || {
            let mut holds = false;
            invoke(|| call(user, &mut holds)).map(|()| holds)
        })
    })
}

/// Like shunt_env_run_until(), until the next time that a handler of `agent` for `type` has ended. A later life of a
/// supervised agent counts as the same agent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_run_until_handled(
    env: *mut shunt_env,
    agent: *mut shunt_agent,
    r#type: *const shunt_type,
    timeout_ns: u64,
) -> shunt_status {
    guard(|| borrow(env, "env")?.run_until_handled(borrow(agent, "agent")?, borrow(r#type, "type")?, timeout_ns))
}

/// Calls `test` on this thread once for each seed, and blocks meanwhile. Every environment in virtual time that this
/// thread makes during a call takes the seed, which picks one of the orders that the guarantees allow. The same seed and
/// flags give the same order again. `user` is borrowed for the call. `seed`, if not NULL, is set before each run.
///
/// Returns SHUNT_FAILED, with the seed and the cause as its text, after the first run in which `test` fails, an
/// environment's handler fails as shunt_env_wait() would report, or an environment has not ended. Returns SHUNT_INVALID if
/// a run makes no such environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_explore(
    test: shunt_test_fn,
    user: *mut c_void,
    options: *const shunt_explore_options,
    seed: *mut u64,
) -> shunt_status {
    guard(|| {
        optional_output(seed);
        let (call, given) = (required(test, "test")?, checked_options(options)?);
        let preempts = Flags::of(given.flags, SHUNT_EXPLORE_PREEMPT)?.has(SHUNT_EXPLORE_PREEMPT);
        let last = given.first_seed.checked_add(nonzero(given.seeds).unwrap_or(DEFAULT_SEEDS) - 1);
        let last = last.ok_or_else(|| Status::TooLarge.because("the last seed would be past 2^64 - 1"))?;
        explore(given.first_seed..=last, preempts, |current| {
            optional_output(seed).into_iter().for_each(|seed| *seed = current);
            invoke(|| call(user, current))
        })
    })
}
