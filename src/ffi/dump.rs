//! What an environment is doing now: dumps, and the hook for slow handlers.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use super::arguments::output;
use super::boundary::{guard, guard_or};
use super::callback::{User, shunt_destroy_fn};
use super::env::shunt_env;
use super::event::{event_hook, shunt_event_fn};
use super::handle::{Boxed, Handle, borrow, borrow_counted, boxed, release_boxed};
use super::status::shunt_status;
use crate::env::Dump;

/// What an environment's agents were doing at one moment. Any number of threads may read it.
pub struct shunt_dump;

impl Handle for shunt_dump {
    type Core = Rendered;
    type Kind = Boxed;
}

pub(super) struct Rendered {
    dump: Dump,
    text: OnceLock<CString>,
    json: OnceLock<CString>,
}

/// Takes a dump of the agents that are busy, suspended or have a backlog, and of the cycles in which they wait for each
/// other. Any thread may call it at any time, also a handler or a hook, but not a signal handler. It waits for no
/// agent, and its cost grows with the number of agents. Release `*out` with shunt_dump_release().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_dump(env: *mut shunt_env, out: *mut *mut shunt_dump) -> shunt_status {
    guard(|| {
        let (out, dump) = (output(out, "out")?, borrow(env, "env")?.dump());
        *out = boxed(Rendered { dump, text: OnceLock::new(), json: OnceLock::new() });
        Ok(())
    })
}

/// Returns the dump as lines for people to read. The text lasts as long as the dump.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dump_text(dump: *const shunt_dump) -> *const c_char {
    guard_or(null(), || {
        let Rendered { dump, text, .. } = borrow(dump, "dump")?;
        Ok(text.get_or_init(|| CString::new(dump.to_string()).expect("names hold no NUL")).as_ptr())
    })
}

/// Returns the dump as a JSON object. The text lasts as long as the dump.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dump_json(dump: *const shunt_dump) -> *const c_char {
    guard_or(null(), || {
        let Rendered { dump, json, .. } = borrow(dump, "dump")?;
        Ok(json.get_or_init(|| CString::new(dump.to_json()).expect("JSON holds no NUL")).as_ptr())
    })
}

/// Returns how many cycles of waiting agents the dump names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dump_cycles(dump: *const shunt_dump) -> usize {
    guard_or(0, || Ok(borrow(dump, "dump")?.dump.cycles.len()))
}

/// Frees a dump.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dump_release(dump: *mut shunt_dump) {
    release_boxed(dump);
}

/// Replaces the hook that is told once of each handler, start, finish or blocking function that has been running for
/// `threshold_ns`, while it still runs. The event is a SHUNT_EVENT_SLOW_HANDLER. The hook runs on a thread of its own,
/// and may take a dump. NULL removes it.
///
/// Returns SHUNT_INVALID for a threshold of 0, SHUNT_NO_RESOURCES if the thread cannot start, and SHUNT_CLOSED once the
/// environment has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_on_slow_handler(
    env: *mut shunt_env,
    threshold_ns: u64,
    hook: shunt_event_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard(|| {
        let hook = event_hook(hook, User::new(user, destroy));
        borrow_counted(env, "env")?.set_slow_handler_hook(threshold_ns, hook)
    })
}
