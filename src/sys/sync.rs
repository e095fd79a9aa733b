//! The one source of atomics and locks, so that a model checker can stand in for them.

use std::sync::PoisonError;
use std::time::Duration;

pub use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

pub use atomics::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use locks::MutexGuard;
pub use spinning::Backoff;
#[cfg(not(feature = "loom"))]
use {super::backoff as spinning, std::sync as locks, std::sync::atomic as atomics};
#[cfg(feature = "loom")]
use {super::stand_ins as atomics, super::stand_ins as spinning, loom::sync as locks};

/// A mutex for short sections that run no user code, and so has no use for poisoning.
#[derive(Default)]
pub struct Mutex<T>(locks::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Mutex(locks::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        if cfg!(feature = "loom") {
            return self.0.lock().unwrap_or_else(PoisonError::into_inner);
        }
        self.0.try_lock().unwrap_or_else(|_| self.lock_contended())
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }

    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        for round in 0..ROUNDS_AWAKE {
            back_off(round);
            if let Ok(guard) = self.0.try_lock() {
                return guard;
            }
        }
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const ROUNDS_AWAKE: u64 = 12;

/// Stays off a lock's cache line between two tries, so that its holder gets a run of turns without losing it.
pub(super) fn back_off(round: u64) {
    match round {
        _ if cfg!(feature = "loom") => Backoff::new().snooze(),
        ..4 if super::thread::processors() > 1 => (0..8 << round).for_each(|_| std::hint::spin_loop()),
        ..ROUNDS_AWAKE => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(round.min(1000))),
    }
}

#[derive(Default)]
pub struct Condvar(locks::Condvar);

impl Condvar {
    /// May return early.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>, timeout: Option<Duration>) -> MutexGuard<'a, T> {
        match timeout {
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
            Some(timeout) => self.0.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner).0,
        }
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }
}

/// A statistic. It orders nothing, so every access is relaxed.
#[derive(Default)]
pub struct Counter(std::sync::atomic::AtomicU64);

impl Counter {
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
        self.set(self.get() + 1);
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
