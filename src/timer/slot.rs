//! The race between firing a timer and cancelling it.
//!
//! Invariants:
//! - The value leaves exactly once: with the first `end`, or with the `lend` that this `end` found under way.
//! - Neither side waits for the other.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;

use crate::sys::sync::{AcqRel, Acquire, AtomicU8};

const ENDED: u8 = 1;
const LENT: u8 = 2;

/// Holds a value until any thread ends it.
pub struct Slot<T> {
    /// AcqRel: each change pairs with the next, so whoever takes the value has seen the borrower's reads, and an `end`
    /// sees all that was done before a `lend` or `end` that got in first.
    state: AtomicU8,
    value: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: the state gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    pub fn new(value: T) -> Slot<T> {
        Slot { state: AtomicU8::new(0), value: UnsafeCell::new(ManuallyDrop::new(value)) }
    }

    pub fn has_ended(&self) -> bool {
        // Acquire: pairs with the write in `end`.
        self.state.load(Acquire) & ENDED != 0
    }

    /// Takes the value, unless it is gone, or is lent and will be dropped by the borrower.
    pub fn end(&self) -> Option<T> {
        // SAFETY: this call set `ENDED`, and nobody has the value.
        (self.state.fetch_or(ENDED, AcqRel) == 0).then(|| unsafe { self.take() })
    }

    /// Shows the value to `read`, unless it is gone or lent.
    pub fn lend<R>(&self, read: impl FnOnce(&T) -> R) -> Option<R> {
        self.state.compare_exchange(0, LENT, AcqRel, Acquire).ok()?;
        // SAFETY: while `LENT` is set, nobody else touches the value.
        let result = read(unsafe { &*self.value.get() });
        if self.state.fetch_sub(LENT, AcqRel) & ENDED != 0 {
            // SAFETY: the `end` that came meanwhile left the value to this call.
            drop(unsafe { self.take() });
        }
        Some(result)
    }

    /// # Safety
    /// The state has given the value to the caller for good.
    unsafe fn take(&self) -> T {
        // SAFETY: as the caller promises.
        unsafe { ManuallyDrop::take(&mut *self.value.get()) }
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        if !self.has_ended() {
            drop(self.end());
        }
    }
}
