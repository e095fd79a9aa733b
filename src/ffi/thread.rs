//! Settings of the calling thread.

use std::ffi::c_void;

use super::boundary::guard;
use super::callback::shunt_callback_fn;
use super::status::shunt_status;
use crate::sync::context;
use crate::sys::WaitHook;
use crate::sys::clock::NEVER;

/// Lets an interpreter release its lock only when a call really waits, and end the wait on a signal. Whenever this
/// thread begins to wait in a send, a receive, a select or an ask, or for a coop or an environment, it calls `hook`,
/// and again every `period_ns` unless that is 0. A failure ends the wait as a stop ends a handler's, usually with
/// SHUNT_INTERRUPTED. A worker also calls it whenever it runs out of work, and ignores the result.
///
/// NULL removes the hook; `user` is borrowed until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_thread_on_wait(
    hook: shunt_callback_fn,
    user: *mut c_void,
    period_ns: u64,
) -> shunt_status {
    guard(|| {
        let period = if period_ns == 0 { NEVER } else { period_ns };
        context::set_wait_hook(hook.map(|call| WaitHook::new(call, user, period)));
        Ok(())
    })
}
