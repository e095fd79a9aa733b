//! The place where a worker keeps what it will run next, and from which another thread can rescue it.
//!
//! The owner takes nearly every item back itself, and an atomic swap for that would be a sixth of a message's cost. So
//! an item that no thief is expected for goes in a *private* cell, which the owner empties with plain accesses.
//!
//! Invariants:
//! - Only the owner fills a cell, and only while both are empty. Whoever empties one owns the item.
//! - The owner sets `is_taking`, fences and reads `thieves`. A thief raises `thieves`, fences and reads `is_taking`. So
//!   one sees the other: then the owner swaps too, or the thief gives up. The thief's fence is the costly one.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::time::Duration;

use super::{Acquire, AtomicBool, AtomicPtr, AtomicU32, Counter, Relaxed, Release, SeqCst};
use crate::sys::membarrier;

/// An owned value that fits in a pointer.
pub trait Word: Send {
    fn into_word(self) -> NonNull<()>;

    /// # Safety
    /// `word` came from `into_word`, and is not used again.
    unsafe fn from_word(word: NonNull<()>) -> Self;
}

/// The side that any thread may use.
#[repr(align(128))]
pub struct LifoSlot<T: Word> {
    /// Release and Acquire, on both cells: they pass an item from `put` to a thief.
    private: AtomicPtr<()>,
    shared: AtomicPtr<()>,
    is_taking: AtomicBool,
    thieves: AtomicU32,
    /// Stands still while one item waits.
    pub puts: Counter,
    /// The slot gives items away and never lends them, so threads may share it whatever `T` is.
    owns: PhantomData<fn() -> T>,
}

/// There is one for each slot, and threads cannot share it.
pub struct SlotOwner<T: Word>(Arc<LifoSlot<T>>, PhantomData<Cell<()>>);

/// Swaps the word out of a cell. It does not write to an empty one.
#[inline(always)]
fn empty(cell: &AtomicPtr<()>) -> *mut () {
    let word = cell.load(Relaxed);
    if word.is_null() { word } else { cell.compare_exchange(word, null_mut(), Acquire, Relaxed).unwrap_or(null_mut()) }
}

impl<T: Word> LifoSlot<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.private.load(Relaxed).is_null() && self.shared.load(Relaxed).is_null()
    }

    /// It may miss an item that the owner is about to take.
    pub fn steal(&self) -> Option<T> {
        if self.private.load(Relaxed).is_null() {
            return self.take_shared();
        }
        self.thieves.fetch_add(1, SeqCst);
        if !membarrier::heavy() {
            // The item must not be stranded, and no processor holds a store back for this long.
            std::thread::sleep(Duration::from_millis(1));
        }
        // Acquire: pairs with the owner's store of false, which follows its emptying of the cell.
        let word = if self.is_taking.load(Acquire) { null_mut() } else { empty(&self.private) };
        // Release: pairs with the owner's load, so that it finds the cell empty.
        self.thieves.fetch_sub(1, Release);
        // SAFETY: the word came from `put`. While `thieves` was raised every taker swapped, so only one has got it.
        NonNull::new(word).map(|word| unsafe { T::from_word(word) })
    }

    #[inline(always)]
    fn take_shared(&self) -> Option<T> {
        // SAFETY: the word came from `put`, and every taker swaps this cell.
        NonNull::new(empty(&self.shared)).map(|word| unsafe { T::from_word(word) })
    }
}

impl<T: Word> Default for SlotOwner<T> {
    fn default() -> Self {
        let (private, shared) = (AtomicPtr::new(null_mut()), AtomicPtr::new(null_mut()));
        let (is_taking, thieves, puts, owns) = Default::default();
        SlotOwner(Arc::new(LifoSlot { private, shared, is_taking, thieves, puts, owns }), PhantomData)
    }
}

impl<T: Word> SlotOwner<T> {
    #[inline(always)]
    pub fn slot(&self) -> &Arc<LifoSlot<T>> {
        &self.0
    }

    /// Returns the item that this one displaces. Unless it `expects_thief`, stealing takes some microseconds.
    #[inline(always)]
    pub fn put(&self, item: T, expects_thief: bool) -> Option<T> {
        let displaced = self.take();
        self.0.puts.bump();
        let cell = if expects_thief { &self.0.shared } else { &self.0.private };
        cell.store(item.into_word().as_ptr(), Release);
        displaced
    }

    #[inline(always)]
    pub fn take(&self) -> Option<T> {
        let slot = &*self.0;
        if slot.private.load(Relaxed).is_null() {
            return slot.take_shared();
        }
        slot.is_taking.store(true, Relaxed);
        membarrier::light();
        let word = if slot.thieves.load(Acquire) == 0 {
            let word = slot.private.load(Relaxed);
            slot.private.store(null_mut(), Relaxed);
            word
        } else {
            empty(&slot.private)
        };
        slot.is_taking.store(false, Release);
        // SAFETY: the word came from `put`. Either this swapped, as thieves do, or any thief sees `is_taking` until the
        // cell is empty.
        NonNull::new(word).map(|word| unsafe { T::from_word(word) })
    }

    /// Whether the item is there, and no thief has come for it.
    #[inline(always)]
    pub fn is_undisturbed(&self) -> bool {
        !self.0.is_empty() && self.0.thieves.load(Relaxed) == 0
    }
}

impl<T: Word> Drop for SlotOwner<T> {
    fn drop(&mut self) {
        drop(self.take());
    }
}

/// Whether a watcher is checking on what an owner keeps. It spares the owner a fence for each item.
///
/// An owner that is running while the watcher turns it off may miss that. So a watcher that has seen the owner busy
/// must look again some time, whether it is woken or not. SeqCst: pairs with the fence that it passes before it sleeps.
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
