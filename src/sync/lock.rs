//! Locks. No user code runs under one, so neither is ever poisoned in a way that matters.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
#[cfg(not(feature = "loom"))]
pub(super) use std::sync as locks;
use std::sync::PoisonError;

#[cfg(feature = "loom")]
pub(super) use ::loom::sync as locks;

use super::atomic::UnsafeCell;
use super::{Acquire, AtomicBool, Backoff, Relaxed, Release};

/// The lock for everything but the path of a message.
#[derive(Default)]
pub struct Mutex<T>(locks::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Mutex(locks::Mutex::new(value))
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn lock(&self) -> locks::MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A lock for short sections on the path of a message. It wakes nobody, so unlocking is a plain store.
#[derive(Default)]
#[repr(C)]
pub struct SpinLock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub struct SpinGuard<'a, T> {
    lock: &'a SpinLock<T>,
    /// Threads may share a guard only if they may share a `T`.
    lends: PhantomData<&'a mut T>,
}

impl<T> SpinLock<T> {
    pub fn new(value: T) -> Self {
        SpinLock { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        if !self.try_hold() {
            self.hold_contended();
        }
        SpinGuard { lock: self, lends: PhantomData }
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut T {
        // SAFETY: no guard can exist beside a mutable borrow of the lock.
        unsafe { &mut *self.value.for_write() }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        self.try_hold().then(|| SpinGuard { lock: self, lends: PhantomData })
    }

    #[inline(always)]
    fn try_hold(&self) -> bool {
        // Acquire: pairs with the store in `SpinGuard::drop`.
        self.is_held.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn hold_contended(&self) {
        let backoff = Backoff::new();
        loop {
            backoff.snooze();
            if self.try_hold() {
                return;
            }
        }
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock, and the reference cannot outlive it.
        unsafe { &*self.lock.value.for_read() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is itself borrowed mutably.
        unsafe { &mut *self.lock.value.for_write() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with `try_hold`.
        self.lock.is_held.store(false, Release);
    }
}
