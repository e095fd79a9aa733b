//! A handler that needs no allocation, and can be called while the table that owns it changes.

use std::ffi::c_void;

use crate::error::Result;
use crate::message::{Destructor, Envelope};
use crate::sys::sanitizer::TsanEdge;

pub type RunFn = unsafe fn(code: *const (), data: *mut c_void, message: &mut Envelope) -> Result;

/// What calling a handler takes. It does not own the data.
#[derive(Clone, Copy)]
pub struct Entrance {
    pub run: RunFn,
    pub code: *const (),
    pub data: *mut c_void,
}

impl Entrance {
    /// # Safety
    /// The handler has not been destroyed.
    #[inline(always)]
    pub unsafe fn call(self, message: &mut Envelope) -> Result {
        // SAFETY: as the caller promises.
        unsafe { (self.run)(self.code, self.data, message) }
    }
}

pub struct Handler {
    pub(super) entrance: Entrance,
    destroy: Option<Destructor>,
}

impl Handler {
    /// # Safety
    /// Any thread may call `entrance`, until one calls `destroy` with its data.
    pub unsafe fn new(entrance: Entrance, destroy: Option<Destructor>) -> Handler {
        Handler { entrance, destroy }
    }

    pub fn boxed<F: Fn(&mut Envelope) -> Result + Send + Sync + 'static>(closure: F) -> Handler {
        unsafe extern "C" fn destroy<F>(data: *mut c_void) {
            // SAFETY: it is the box below.
            drop(unsafe { Box::from_raw(data.cast::<F>()) });
        }
        // SAFETY: it is the box below, which lives as long as the handler.
        let run: RunFn = |_, data, message| unsafe { (*data.cast::<F>())(message) };
        let data = Box::into_raw(Box::new(closure)).cast();
        Handler { entrance: Entrance { run, code: std::ptr::null(), data }, destroy: Some(destroy::<F>) }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the handler owns the data.
            TsanEdge::Plain.call_out(|| unsafe { destroy(self.entrance.data) });
        }
    }
}
