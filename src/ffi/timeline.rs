//! Recording what happens, for a trace viewer.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use super::arguments::null;
use super::boundary::guard;
use super::env::shunt_env;
use super::handle::borrow;
use super::status::shunt_status;
use crate::error::at_most;

/// The events that a timeline keeps by default.
pub const SHUNT_TIMELINE_DEFAULT_EVENTS: usize = 131072;
/// The most events that a timeline can keep.
pub const SHUNT_TIMELINE_MAX_EVENTS: usize = 1073741824;

/// Starts to record sends, handlers, drops and changes of state, and forgets any earlier recording. It keeps the last
/// `events` of them, or with 0 the default number. A message takes two, and each takes 48 bytes once it is recorded.
///
/// Returns SHUNT_TOO_LARGE above SHUNT_TIMELINE_MAX_EVENTS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_start_timeline(env: *mut shunt_env, events: usize) -> shunt_status {
    guard(|| {
        let env = borrow(env, "env")?;
        at_most("the number of a timeline's events", events, SHUNT_TIMELINE_MAX_EVENTS)?;
        env.shared.start_timeline(if events == 0 { SHUNT_TIMELINE_DEFAULT_EVENTS } else { events });
        Ok(())
    })
}

/// Stops recording, and keeps what has been recorded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_stop_timeline(env: *mut shunt_env) -> shunt_status {
    guard(|| borrow(env, "env").map(|env| env.stop_timeline()))
}

/// Replaces the file at `path` with the timeline, as JSON that Perfetto and Chromium's trace viewer open. Any thread may
/// call it, while recording goes on or after the environment has ended. It blocks only on the file.
///
/// Returns SHUNT_WRONG_CONTEXT if the timeline was never started, and SHUNT_NO_RESOURCES if the file cannot be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_write_timeline(env: *mut shunt_env, path: *const c_char) -> shunt_status {
    guard(|| {
        let env = borrow(env, "env")?;
        if path.is_null() {
            return Err(null("path"));
        }
        env.write_timeline(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()).as_ref())
    })
}
