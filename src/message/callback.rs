//! A handler of messages that needs no allocation: a C function and its user data.

use std::ffi::c_void;

use super::{Destructor, Envelope};
use crate::error::Result;
use crate::sys::sanitizer::TsanEdge;

/// Calls `code`, which it knows the real type of.
pub type RunFn = unsafe fn(code: *const (), data: *mut c_void, message: &mut Envelope) -> Result;

pub struct RawCallback {
    run: RunFn,
    code: *const (),
    data: *mut c_void,
    destroy: Option<Destructor>,
}

// SAFETY: `new` requires that any thread may call or destroy it.
unsafe impl Send for RawCallback {}
// SAFETY: as above, also several at once.
unsafe impl Sync for RawCallback {}

impl RawCallback {
    /// # Safety
    /// Any threads may call `run` with `code` and `data`, until one calls `destroy` with `data`.
    pub unsafe fn new(run: RunFn, code: *const (), data: *mut c_void, destroy: Option<Destructor>) -> RawCallback {
        RawCallback { run, code, data, destroy }
    }

    pub fn boxed<F: Fn(&mut Envelope) -> Result + Send + Sync + 'static>(closure: F) -> RawCallback {
        unsafe extern "C" fn destroy<F>(data: *mut c_void) {
            // SAFETY: it is the box below.
            drop(unsafe { Box::from_raw(data.cast::<F>()) });
        }
        // SAFETY: it is the box below, which lives as long as the callback.
        let run: RunFn = |_, data, message| unsafe { (*data.cast::<F>())(message) };
        let data = Box::into_raw(Box::new(closure)).cast();
        RawCallback { run, code: std::ptr::null(), data, destroy: Some(destroy::<F>) }
    }

    #[inline(always)]
    pub fn call(&self, message: &mut Envelope) -> Result {
        // SAFETY: the data is destroyed only when `self` is dropped.
        unsafe { (self.run)(self.code, self.data, message) }
    }
}

impl Drop for RawCallback {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the callback owns the data, and nothing calls it again.
            TsanEdge::Plain.call_out(|| unsafe { destroy(self.data) });
        }
    }
}
