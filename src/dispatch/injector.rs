//! The queue in which any thread leaves work for a pool. Workers take many items under one lock.
//!
//! Invariants:
//! - A lone item is on the lock's own cache line, so handing it over moves one line.
//! - `is_empty` takes the lock. So of a thread that pushes and then looks for sleepers, and a worker that parks and
//!   then asks `is_empty`, one sees the other.

use std::collections::VecDeque;

use crate::agent::Demand;
use crate::sync::{AtomicUsize, Relaxed, SpinLock};
use crate::sys::blocks::shrink;

/// What an injector holds: demands, or a model's stand-ins for them.
pub trait Item {
    /// Not 0. A worker fetches the memory there while it waits for the lock.
    fn address(&self) -> usize;
}

impl Item for Demand {
    #[inline(always)]
    fn address(&self) -> usize {
        Demand::address(self)
    }
}

struct Items<T> {
    /// Filled only while `later` is empty.
    first: Option<T>,
    later: VecDeque<T>,
}

#[repr(C, align(128))]
pub struct Injector<T> {
    /// The address of the item that came to an empty queue, or 0 if it is empty. Relaxed: it is only a hint.
    hint: AtomicUsize,
    items: SpinLock<Items<T>>,
}

impl<T> Default for Injector<T> {
    fn default() -> Self {
        Injector { hint: AtomicUsize::new(0), items: SpinLock::new(Items { first: None, later: VecDeque::new() }) }
    }
}

impl<T> Items<T> {
    #[inline(always)]
    fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.later.len()
    }
}

impl<T: Item> Injector<T> {
    #[inline(always)]
    pub fn push(&self, item: T) {
        self.extend([item]);
    }

    #[inline(always)]
    pub fn extend(&self, more: impl IntoIterator<Item = T>) {
        let mut items = self.items.lock();
        for item in more {
            if items.len() == 0 {
                self.hint.store(item.address(), Relaxed);
                items.first = Some(item);
            } else {
                items.later.push_back(item);
            }
        }
    }

    /// An address to prefetch, if there are items. It writes nothing, and may be out of date.
    #[inline(always)]
    pub fn peek(&self) -> Option<usize> {
        Some(self.hint.load(Relaxed)).filter(|&hint| hint != 0)
    }

    pub fn is_empty(&self) -> bool {
        self.peek().is_none() && self.items.lock().len() == 0
    }

    /// Moves the oldest items to `batch`, no more than `most`, which is not 0. Returns whether that was all of them.
    #[inline(always)]
    pub fn take(&self, most: usize, batch: &mut Vec<T>) -> bool {
        let mut items = self.items.lock();
        let (total, first) = (items.len(), items.first.take());
        let from_later = most.min(total) - usize::from(first.is_some());
        batch.extend(first);
        batch.extend(items.later.drain(..from_later));
        if total <= most {
            self.hint.store(0, Relaxed);
            shrink(&mut items.later);
        }
        total <= most
    }
}
