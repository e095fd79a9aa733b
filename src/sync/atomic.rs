//! The one source of atomics and cells, so that the model checker can replace them.

pub use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
#[cfg(not(feature = "loom"))]
pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};

#[cfg(feature = "loom")]
pub use super::loom::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};

#[cfg(feature = "loom")]
pub(super) use super::loom::UnsafeCell;

/// A cell that tells reads from writes, which is how the model checker finds a race. Use each pointer at once.
#[cfg(not(feature = "loom"))]
#[derive(Default)]
#[repr(transparent)]
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(feature = "loom"))]
impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        UnsafeCell(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn for_read(&self) -> *const T {
        self.0.get()
    }

    #[inline(always)]
    pub fn for_write(&self) -> *mut T {
        self.0.get()
    }
}

/// A statistic. It orders nothing, so every access is relaxed.
#[derive(Default)]
pub struct Counter(std::sync::atomic::AtomicU64);

impl Counter {
    pub const fn new() -> Counter {
        Counter(std::sync::atomic::AtomicU64::new(0))
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// For the one thread that may write now, which so avoids an atomic read-modify-write.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Adds one, for the one thread that may write now.
    #[inline]
    pub fn bump(&self) {
        self.set(self.get().wrapping_add(1));
    }

    /// Adds one, without an atomic read-modify-write if no other thread may write now.
    #[inline(always)]
    pub fn add_one(&self, is_only_writer: bool) {
        if is_only_writer { self.bump() } else { self.add(1) }
    }

    #[inline]
    pub fn raise_to(&self, value: u64) {
        if value > self.get() {
            self.0.fetch_max(value, Relaxed);
        }
    }
}
