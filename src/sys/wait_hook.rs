//! A thread's wait hook: how an interpreter gives up its lock only when a call waits, and ends waits on a signal.

use std::ffi::c_void;

use super::sanitizer::TsanEdge;

/// Its raw pointer keeps it on the thread that made it.
#[derive(Clone, Copy)]
pub struct WaitHook {
    call: unsafe extern "C" fn(user: *mut c_void) -> i32,
    user: *mut c_void,
    /// How often a long wait calls it again.
    pub period: u64,
}

impl WaitHook {
    /// # Safety
    /// `call` may be called with `user` on this thread until the hook is replaced.
    pub unsafe fn new(call: unsafe extern "C" fn(*mut c_void) -> i32, user: *mut c_void, period: u64) -> WaitHook {
        WaitHook { call, user, period }
    }

    /// Calls the hook, and returns whether it wants the wait to end.
    pub fn interrupts(self) -> bool {
        // SAFETY: this is the call that `new` allows, on the thread that it allows.
        TsanEdge::Plain.call_out(|| unsafe { (self.call)(self.user) }) != 0
    }
}
