//! The built-in dispatchers.

use std::ffi::{c_char, c_int, c_void};

use super::arguments::{
    Flags, Options, array, checked_options, copy_options, null, optional_name, optional_output, output,
};
use super::boundary::Note;
use super::boundary::guard;
use super::callback::{self, User, shunt_callback_fn, shunt_destroy_fn};
use super::env::shunt_env;
use super::handle::{Counted, Handle, borrow, counted, release_counted, retain_counted, share};
use super::status::shunt_status;
use super::subject::{Named, guard_about};
use super::types::shunt_type;
use crate::dispatch::{self, Dispatcher, Kind, Lane, MAX_LANES, PRIORITIES};
use crate::error::Result;
use crate::metrics::EnvShared;

/// Decides where the demands of its agents wait, and on which thread they run.
pub struct shunt_dispatcher;

impl Handle for shunt_dispatcher {
    type Core = Dispatcher;
    type Kind = Counted;

    fn env(dispatcher: &Dispatcher) -> Option<&EnvShared> {
        Some(&dispatcher.env)
    }
}

impl Named for shunt_dispatcher {
    fn note(dispatcher: &Dispatcher) -> Note {
        Note::new("dispatcher", std::ptr::from_ref(dispatcher).addr(), &dispatcher.name)
    }
}

/// Dispatcher flag: the agents of a coop share one mailbox, so that they run one at a time and in order. Active
/// objects and a thread per priority refuse it.
pub const SHUNT_DISPATCHER_COOP_FIFO: u32 = 1;
/// Dispatcher flag: messages run in the order in which they were queued, across all its agents and coops. Only one
/// thread, an active group and a host dispatcher take it.
pub const SHUNT_DISPATCHER_FIFO: u32 = 2;

/// The most types in a lane, and processors in a list.
const MAX_LIST: usize = 1 << 16;

/// Message types that share a priority and a cap on workers in a pool.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_lane {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Its name in statistics. The lane "default" takes what no lane lists, and exists in any case.
    pub name: *const c_char,
    /// Its types.
    pub types: *const *const shunt_type,
    /// The length of `types`, at most 65,536.
    pub type_count: usize,
    /// Higher goes first, but no lane starves.
    pub priority: i32,
    /// The most workers that it may occupy. The default is all.
    pub max_workers: u32,
}

// SAFETY: integers and pointers.
unsafe impl Options for shunt_lane {}

/// How to make a built-in dispatcher.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_dispatcher_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Names it in statistics, and its threads.
    pub name: *const c_char,
    /// The size of a pool, by default the number of processors. Other kinds refuse more than 1.
    pub threads: u32,
    /// Lets a pool grow to this size while demands wait and its handlers are blocked.
    pub max_threads: u32,
    /// How many of one agent's messages run before another's turn. The default is 16, or on a pool as many as take 10
    /// microseconds. Any turn ends after a millisecond.
    pub demands_per_turn: u32,
    /// SHUNT_DISPATCHER_ flags.
    pub flags: u32,
    /// A worker above `threads` retires after this long with no work. The default is 5 s.
    pub idle_ns: u64,
    /// The lanes of a pool.
    pub lanes: *const *const shunt_lane,
    /// The length of `lanes`.
    pub lane_count: usize,
    /// For round robin: SHUNT_MAX_PRIORITY + 1 quotas, from priority 0 up. The default of each is `demands_per_turn`.
    pub quotas: *const u32,
    /// The stack of each thread, in bytes: raised to 256 KiB, and at most 1 GiB. The default is 8 MiB.
    pub stack_size: usize,
    /// Keeps the threads on these processors. Linux only.
    pub cpus: *const u32,
    /// The length of `cpus`.
    pub cpu_count: usize,
    /// Runs on each thread as it starts.
    pub on_thread_start: shunt_callback_fn,
    /// Runs on each thread as it ends.
    pub on_thread_stop: shunt_callback_fn,
    /// For the two hooks.
    pub user: *mut c_void,
    /// Destroys `user`.
    pub destroy: shunt_destroy_fn,
    /// How long a thread with no work polls before it sleeps, which spares the next message a wake-up. The default is
    /// a few microseconds, and none while work only trickles in.
    pub spin_ns: u64,
}

// SAFETY: integers, pointers and nullable functions.
unsafe impl Options for shunt_dispatcher_options {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, spin_ns);
}

/// Makes a dispatcher with one thread for all its agents. A dispatcher lives as long as a handle or a bound agent does.
///
/// This and the other constructors return SHUNT_INVALID for an option that their kind cannot use; SHUNT_NO_RESOURCES if
/// a thread cannot start, and then leave none running; and SHUNT_CLOSED once the environment has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_one_thread(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::OneThread, options, out)
}

/// Makes a dispatcher with a thread for each agent, started when the agent is registered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_active_object(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::ActiveObject, options, out)
}

/// Makes a dispatcher with one thread, or finds the active group with the same name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_active_group(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::ActiveGroup, options, out)
}

/// Makes a pool that runs one handler of an agent at a time. It may have lanes and be elastic.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_thread_pool(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::ThreadPool, options, out)
}

/// Makes a pool that runs an agent's thread-safe handlers in parallel. It may have lanes and be elastic.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_pool(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::Pool, options, out)
}

/// Makes a dispatcher with one thread, which always serves the agent with the highest priority.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_strict_priority(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::StrictPriority, options, out)
}

/// Makes a dispatcher with one thread, which serves each priority in turn, up to its quota.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_round_robin_priority(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::RoundRobinPriority, options, out)
}

/// Makes a dispatcher with a thread for each priority.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_thread_per_priority(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::ThreadPerPriority, options, out)
}

/// Makes a dispatcher with no thread: its handlers run inside shunt_dispatcher_run(), and while the thread that made or
/// last ran it waits for a coop or the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_host(
    env: *mut shunt_env,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    create(env, Kind::Host, options, out)
}

/// Blocks, and runs a host dispatcher's demands on this thread for a time, or until the environment has ended. With 0
/// it runs those that are ready, up to 1,024. `*ran`, which may be NULL, tells how many.
///
/// Returns SHUNT_WRONG_CONTEXT if it is being run already, and SHUNT_CLOSED if the environment had ended before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_run(
    dispatcher: *mut shunt_dispatcher,
    duration_ns: u64,
    ran: *mut usize,
) -> shunt_status {
    guard_about(dispatcher, || {
        let ran = optional_output(ran);
        // A share, because a handler may release the caller's handle.
        let count = share(dispatcher, "dispatcher")?.run(duration_ns)?;
        ran.into_iter().for_each(|ran| *ran = count);
        Ok(())
    })
}

/// Gives a descriptor for an event loop, readable while a host dispatcher has demands and once its environment has
/// ended. The dispatcher owns it: do not read or close it. Returns SHUNT_NO_RESOURCES if the system has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_descriptor(
    dispatcher: *mut shunt_dispatcher,
    fd: *mut c_int,
) -> shunt_status {
    guard_about(dispatcher, || {
        let fd = output(fd, "fd")?;
        *fd = -1;
        borrow(dispatcher, "dispatcher")?.descriptor().map(|descriptor| *fd = descriptor)
    })
}

/// Returns `dispatcher`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_retain(dispatcher: *mut shunt_dispatcher) -> *mut shunt_dispatcher {
    retain_counted(dispatcher)
}

/// Releases a handle. With no other handle and no bound agent, it blocks until the threads are joined, or inside a
/// callback leaves that to the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_release(dispatcher: *mut shunt_dispatcher) {
    release_counted(dispatcher);
}

unsafe fn create(
    env: *mut shunt_env,
    kind: Kind,
    options: *const shunt_dispatcher_options,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    guard(|| {
        let (given, acceptable) = copy_options(options);
        let (user, out) = (User::shared(given.user, given.destroy), output(out, "out")?);
        acceptable?;
        let lanes = array(given.lanes, given.lane_count, MAX_LANES, "lanes")?;
        let flags = Flags::of(given.flags, SHUNT_DISPATCHER_COOP_FIFO | SHUNT_DISPATCHER_FIFO)?;
        let options = dispatch::Options {
            name: optional_name(given.name)?,
            threads: given.threads,
            max_threads: given.max_threads,
            demands_per_turn: given.demands_per_turn,
            coop_fifo: flags.has(SHUNT_DISPATCHER_COOP_FIFO),
            fifo: flags.has(SHUNT_DISPATCHER_FIFO),
            idle_ns: given.idle_ns,
            spin_ns: given.spin_ns,
            lanes: lanes.iter().map(|&lane| read_lane(lane)).collect::<Result<_>>()?,
            quotas: given.quotas.cast::<[u32; PRIORITIES]>().as_ref().copied(),
            stack_size: given.stack_size,
            cpus: array(given.cpus, given.cpu_count, MAX_LIST, "cpus")?.to_vec(),
            on_thread_start: callback::plain(given.on_thread_start, user.clone()),
            on_thread_stop: callback::plain(given.on_thread_stop, user),
        };
        *out = counted(borrow(env, "env")?.dispatchers.create(kind, options)?);
        Ok(())
    })
}

unsafe fn read_lane(lane: *const shunt_lane) -> Result<Lane> {
    if lane.is_null() {
        return Err(null("lanes[i]"));
    }
    let given = checked_options(lane)?;
    let types = array(given.types, given.type_count, MAX_LIST, "types")?.iter().map(|&ty| borrow(ty, "types[i]"));
    let (priority, max_workers) = (given.priority, given.max_workers);
    Ok(Lane { name: optional_name(given.name)?, types: types.collect::<Result<_>>()?, priority, max_workers })
}
