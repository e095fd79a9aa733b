//! Tells objects of this process from those inherited through `fork`, whose threads are gone and whose locks may be held.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

/// Relaxed: it changes only in a child that has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Generation {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        // Not a `Once`, which a `fork` could leave locked. Threads that race here only make a fork count for more.
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        // Acquire: pairs with the store below.
        if !IS_WATCHING.load(Acquire) {
            // SAFETY: the handler is async-signal-safe, and the library is never unmapped.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            IS_WATCHING.store(true, Release);
        }
        Generation(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}
