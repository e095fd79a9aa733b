//! A lock for sections of a few instructions on the path of a message.
//!
//! Invariant: nobody is ever woken, so unlocking is a plain store. A thread that cannot get the lock spins, yields and
//! then naps, which also lets a holder of lower priority run.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use super::sync::{Acquire, AtomicBool, Relaxed, Release, back_off};

#[derive(Default)]
#[repr(C)]
pub struct QuickLock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for QuickLock<T> {}

pub struct QuickGuard<'a, T>(&'a QuickLock<T>);

impl<T> QuickLock<T> {
    pub fn new(value: T) -> Self {
        QuickLock { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> QuickGuard<'_, T> {
        if !self.try_hold() {
            self.hold_contended();
        }
        QuickGuard(self)
    }

    #[inline(always)]
    fn try_hold(&self) -> bool {
        // Acquire: pairs with the store in `drop`.
        self.is_held.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn hold_contended(&self) {
        for round in 0.. {
            back_off(round);
            if self.try_hold() {
                return;
            }
        }
    }
}

impl<T> Deref for QuickGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for QuickGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for QuickGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with `try_hold`.
        self.0.is_held.store(false, Release);
    }
}
