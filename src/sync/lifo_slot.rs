//! The place where a worker keeps what it will run next, and from which another thread can rescue it.
//!
//! Invariants:
//! - Whoever swaps an item out owns it. One thread, the owner, fills the slot; two at once could leak an item.
//! - `watched` is a hint that spares the owner a fence. An owner that is running while the watcher clears it may miss
//!   that, so a watcher that has seen the owner busy must look again some time, roused or not.

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use super::{AcqRel, Acquire, AtomicBool, AtomicPtr, Relaxed, Release, SeqCst};

/// An owned value that fits in a pointer.
pub trait Word: Send {
    fn into_word(self) -> NonNull<()>;

    /// # Safety
    /// `word` came from `into_word`, and is not used again.
    unsafe fn from_word(word: NonNull<()>) -> Self;
}

pub struct LifoSlot<T: Word> {
    item: AtomicPtr<()>,
    /// SeqCst: pairs with the fence that the watcher passes before it sleeps.
    watched: AtomicBool,
    /// The slot gives items away and never lends them, so threads may share it whatever `T` is.
    owns: PhantomData<fn() -> T>,
}

impl<T: Word> Default for LifoSlot<T> {
    fn default() -> Self {
        LifoSlot { item: AtomicPtr::new(null_mut()), watched: AtomicBool::new(false), owns: PhantomData }
    }
}

impl<T: Word> LifoSlot<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.item.load(Relaxed).is_null()
    }

    /// For the owner. Returns the item that this one displaces.
    #[inline]
    pub fn put(&self, item: T) -> Option<T> {
        let word = item.into_word().as_ptr();
        if self.is_empty() {
            // Release: pairs with the swap in `take`.
            self.item.store(word, Release);
            return None;
        }
        // SAFETY: the swap hands over what the slot held. AcqRel: pairs with the swap in `take`.
        NonNull::new(self.item.swap(word, AcqRel)).map(|word| unsafe { T::from_word(word) })
    }

    #[inline]
    pub fn take(&self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        // SAFETY: the swap hands over what the slot held. Acquire: pairs with the writes in `put`.
        NonNull::new(self.item.swap(null_mut(), Acquire)).map(|word| unsafe { T::from_word(word) })
    }

    /// For the owner, after it has kept something. Returns whether it must rouse the watcher.
    #[inline]
    pub fn ask_for_watch(&self) -> bool {
        let unwatched = !self.is_watched();
        if unwatched {
            self.set_watched(true);
        }
        unwatched
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        self.watched.load(SeqCst)
    }

    /// The watcher clears the flag before it looks at what the owner keeps.
    pub fn set_watched(&self, watched: bool) {
        self.watched.swap(watched, SeqCst);
    }
}

impl<T: Word> Drop for LifoSlot<T> {
    fn drop(&mut self) {
        drop(self.take());
    }
}
