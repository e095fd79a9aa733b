//! A callback that needs no allocation: a C function and its user data.

use std::ffi::c_void;

use super::{Destructor, Envelope};
use crate::error::Result;
use crate::sys::sanitizer::TsanEdge;

/// Calls `code`, which it knows the real type of.
pub type RunFn<A = Envelope> = unsafe fn(code: *const (), data: *mut c_void, message: &mut A) -> Result;

pub struct RawCallback<A = Envelope> {
    run: RunFn<A>,
    code: *const (),
    data: *mut c_void,
    destroy: Option<Destructor>,
}

// SAFETY: `new` requires that any thread may call or destroy it.
unsafe impl<A> Send for RawCallback<A> {}
// SAFETY: as above, also several at once.
unsafe impl<A> Sync for RawCallback<A> {}

impl<A> RawCallback<A> {
    /// # Safety
    /// Any threads may call `run` with `code` and `data`, until one calls `destroy` with `data`.
    pub unsafe fn new(run: RunFn<A>, code: *const (), data: *mut c_void, destroy: Option<Destructor>) -> Self {
        RawCallback { run, code, data, destroy }
    }

    pub fn data_address(&self) -> usize {
        self.data.addr()
    }

    pub fn boxed<F: Fn(&mut A) -> Result + Send + Sync + 'static>(closure: F) -> Self {
        unsafe extern "C" fn destroy<F>(data: *mut c_void) {
            // SAFETY: it is the box below.
            drop(unsafe { Box::from_raw(data.cast::<F>()) });
        }
        // SAFETY: it is the box below, which lives as long as the callback.
        let run: RunFn<A> = |_, data, message| unsafe { (*data.cast::<F>())(message) };
        let data = Box::into_raw(Box::new(closure)).cast();
        RawCallback { run, code: std::ptr::null(), data, destroy: Some(destroy::<F>) }
    }

    #[inline(always)]
    pub fn call(&self, message: &mut A) -> Result {
        // SAFETY: the data is destroyed only when `self` is dropped.
        unsafe { (self.run)(self.code, self.data, message) }
    }
}

impl<A> Drop for RawCallback<A> {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the callback owns the data, and nothing calls it again.
            TsanEdge::Plain.call_out(|| unsafe { destroy(self.data) });
        }
    }
}
