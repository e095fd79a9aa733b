//! A thread's wait hook: how an interpreter gives up its lock only when a call waits, and ends waits on a signal.
//!
//! Invariant: the hook runs while the thread holds no lock and is on no list of waiters, so it may call back in.

use std::cell::Cell;
use std::ffi::c_void;

use crate::error::Status;
use crate::sys::clock::Deadline;
use crate::sys::sanitizer::Passage;

/// Has no destructor, so waits work while the thread exits.
#[derive(Clone, Copy)]
pub struct WaitHook {
    /// Returns 0 to let the wait go on.
    pub call: unsafe extern "C" fn(user: *mut c_void) -> i32,
    pub user: *mut c_void,
    pub period: u64,
}

thread_local! {
    static HOOK: Cell<Option<WaitHook>> = const { Cell::new(None) };
}

/// # Safety
/// The hook may be called with its user data on this thread until it is replaced.
pub unsafe fn set(hook: Option<WaitHook>) {
    HOOK.set(hook);
}

/// Call it as a wait begins, before any spinning.
#[inline]
pub fn consult() -> Result<(), Status> {
    // SAFETY: as the caller of `set` promised.
    let interrupts = HOOK.get().is_some_and(|hook| Passage::Plain.call_out(|| unsafe { (hook.call)(hook.user) }) != 0);
    if interrupts { Err(Status::Interrupted) } else { Ok(()) }
}

/// Repeats `wait` until it returns true or the deadline has passed, and consults the hook once in each of its periods.
pub fn in_slices(deadline: Deadline, mut wait: impl FnMut(Deadline) -> bool) -> Result<bool, Status> {
    loop {
        let slice = HOOK.get().map_or(deadline, |hook| Deadline::after(hook.period).min(deadline));
        let is_done = wait(slice);
        if is_done || slice == deadline {
            return Ok(is_done);
        }
        consult()?;
    }
}

/// `consult` and `in_slices`, for a wait with no spinning between them.
pub fn around(deadline: Deadline, wait: impl FnMut(Deadline) -> bool) -> Result<bool, Status> {
    if !deadline.has_passed() {
        consult()?;
    }
    in_slices(deadline, wait)
}
