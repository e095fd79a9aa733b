//! The place where a worker keeps what it will run next, and from which another thread can rescue it.
//!
//! Invariant: whoever swaps an item out owns it. One thread, the owner, fills the slot; two at once could leak an item.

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
    /// The slot gives items away and never lends them, so threads may share it whatever `T` is.
    owns: PhantomData<fn() -> T>,
}

impl<T: Word> Default for LifoSlot<T> {
    fn default() -> Self {
        LifoSlot { item: AtomicPtr::new(null_mut()), owns: PhantomData }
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
}

impl<T: Word> Drop for LifoSlot<T> {
    fn drop(&mut self) {
        drop(self.take());
    }
}

/// Whether a watcher is checking on what an owner keeps. It spares the owner a fence for each item.
///
/// An owner that is running while the watcher turns it off may miss that. So a watcher that has seen the owner busy must
/// look again some time, whether it is woken or not. SeqCst: pairs with the fence that it passes before it sleeps.
#[derive(Default)]
pub struct Watch(AtomicBool);

impl Watch {
    /// For the owner, after it has kept something. Returns whether it must wake the watcher.
    #[inline(always)]
    pub fn request(&self) -> bool {
        let was_off = !self.is_on();
        if was_off {
            self.set(true);
        }
        was_off
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// The watcher turns it off before it looks at what the owner keeps.
    pub fn set(&self, is_on: bool) {
        self.0.swap(is_on, SeqCst);
    }
}
