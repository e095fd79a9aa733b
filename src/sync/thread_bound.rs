//! A value that lives among shared ones, but that only one thread at a time may use, with no atomic write for each use.
//!
//! Invariant: `holder` is 0, or the address of the context of the thread that is inside `hold`. Only that thread writes
//! its own address there or takes it out, so a thread that reads its own address is the holder.

use crossbeam_utils::CachePadded;

use super::context::address_of;
use super::{Acquire, AtomicUsize, Context, Relaxed, Release};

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
        Context::with(|context| self.holder.compare_exchange(0, address_of(context), Acquire, Relaxed)).ok()?;
        let _holding = Holding(&self.holder);
        Some(body(&self.value))
    }

    /// Lends `body` the value if the calling thread is inside `hold`, and otherwise `None`.
    #[inline(always)]
    pub fn with<R>(&self, context: &Context, body: impl FnOnce(Option<&T>) -> R) -> R {
        body(self.is_held(context).then_some(&self.value))
    }

    #[inline(always)]
    pub fn is_held(&self, context: &Context) -> bool {
        // Relaxed: see the invariant.
        self.holder.load(Relaxed) == address_of(context)
    }
}
