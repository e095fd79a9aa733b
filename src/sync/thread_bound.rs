//! A value that lives among shared ones, but that only one thread at a time may use, with no atomic write for each use.
//!
//! Invariant: `holder` is 0, or the id of the thread that is inside `hold` and not in `lend`. Only that thread writes its own id there or
//! takes it out, so a thread that reads its own id is the holder.

use crossbeam_utils::CachePadded;

use super::{Acquire, AtomicUsize, Relaxed, Release};
#[cfg(not(feature = "loom"))]
use crate::sys::thread::current_id;

/// The model checker runs all its threads on one of the system's.
#[cfg(feature = "loom")]
fn current_id() -> usize {
    super::Context::with(super::context::address_of)
}

#[derive(Default)]
pub struct ThreadBound<T> {
    /// Other threads read it, so it is off the cache lines that the holder writes to.
    holder: CachePadded<AtomicUsize>,
    value: T,
}

// SAFETY: only the holder gets a reference, which cannot outlast its `hold`, and each holder sees what the last did.
unsafe impl<T: Send> Sync for ThreadBound<T> {}

impl<T> ThreadBound<T> {
    pub fn new(value: T) -> ThreadBound<T> {
        ThreadBound { holder: CachePadded::default(), value }
    }

    /// Runs `body` as the holder. `None` if there is one already, which may be this thread.
    pub fn hold<R>(&self, body: impl FnOnce(&T) -> R) -> Option<R> {
        struct Holding<'a>(&'a AtomicUsize);

        impl Drop for Holding<'_> {
            fn drop(&mut self) {
                // Release: pairs with the next holder's exchange.
                self.0.store(0, Release);
            }
        }

        // Acquire: pairs with the store in `Holding::drop`.
        self.holder.compare_exchange(0, current_id(), Acquire, Relaxed).ok()?;
        let _holding = Holding(&self.holder);
        Some(body(&self.value))
    }

    /// Lends `body` the value if the calling thread is inside `hold`, and otherwise `None`.
    #[inline(always)]
    pub fn with<R>(&self, body: impl FnOnce(Option<&T>) -> R) -> R {
        body(self.is_held().then_some(&self.value))
    }

    #[inline(always)]
    pub fn is_held(&self) -> bool {
        // Relaxed: see the invariant.
        self.holder.load(Relaxed) == current_id()
    }
}

/// A `ThreadBound` of any type, for a simulation, in which one thread runs at a time.
pub(super) trait Lendable: Send + Sync {
    /// If the calling thread is the holder, lets others hold the value until `wait` returns. `wait` must not use a
    /// reference that `hold` or `with` has given, and must return only when no other thread holds it.
    fn lend(&self, wait: &mut dyn FnMut());
}

impl<T: Send> Lendable for ThreadBound<T> {
    fn lend(&self, wait: &mut dyn FnMut()) {
        struct Reclaim<'a>(&'a AtomicUsize);

        impl Drop for Reclaim<'_> {
            fn drop(&mut self) {
                // Acquire: pairs with the store in `Holding::drop`, or the one below.
                if self.0.compare_exchange(0, current_id(), Acquire, Relaxed).is_err() {
                    // Unwinding would run code that still has a reference.
                    std::process::abort();
                }
            }
        }

        if !self.is_held() {
            return wait();
        }
        // Release: pairs with the next holder's exchange.
        self.holder.store(0, Release);
        let _reclaim = Reclaim(&self.holder);
        wait();
    }
}
