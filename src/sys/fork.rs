//! Tells objects of this process from those inherited through `fork`, whose threads are gone and whose locks may be held.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Relaxed: it changes only in a child that has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Generation {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            // Sets the clock's origin before a thread of ours could be caught doing so.
            super::clock::now();
            // SAFETY: the handler is async-signal-safe, and the library is never unmapped.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        });
        Generation(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}
