//! The queue in which any thread leaves work for a pool, or a worker for itself. Workers take many items under one lock.
//!
//! Invariants:
//! - A lone item is on the lock's own cache line, so handing it over moves one line.
//! - `is_empty` takes the lock. So of a thread that pushes and then looks for sleepers, and a worker that lies down and
//!   then asks `is_empty`, one sees the other.

use std::collections::VecDeque;

use crate::sync::SpinLock;
use crate::sync::{AtomicUsize, Relaxed};
use crate::sys::blocks::shrink;

struct Items<T> {
    /// Filled only while `later` is empty.
    first: Option<T>,
    later: VecDeque<T>,
}

#[repr(C, align(128))]
pub struct Inbox<T> {
    /// What the pusher of the first item said about it, or 0 if there is none. Relaxed: it is only a hint.
    hint: AtomicUsize,
    items: SpinLock<Items<T>>,
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Items { first: None, later: VecDeque::new() }
    }
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Inbox { hint: AtomicUsize::new(0), items: SpinLock::default() }
    }
}

impl<T> Items<T> {
    #[inline(always)]
    fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.later.len()
    }
}

impl<T> Inbox<T> {
    /// `hint` is not 0.
    #[inline(always)]
    pub fn push(&self, item: T, hint: usize) {
        let mut items = self.items.lock();
        if items.len() == 0 {
            items.first = Some(item);
            self.hint.store(hint, Relaxed);
        } else {
            items.later.push_back(item);
        }
    }

    /// Like `push`, for at least one item.
    #[inline]
    pub fn extend(&self, more: impl Iterator<Item = T>, hint: usize) {
        let mut items = self.items.lock();
        items.later.extend(more);
        self.hint.store(hint, Relaxed);
    }

    pub fn len(&self) -> usize {
        self.items.lock().len()
    }

    /// Writes nothing, and may be out of date.
    #[inline(always)]
    pub fn peek(&self) -> Option<usize> {
        Some(self.hint.load(Relaxed)).filter(|&hint| hint != 0)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Gives `keep` the oldest items, no more than `most`, which is not 0. Returns how many there were in all.
    #[inline(always)]
    pub fn take(&self, most: usize, mut keep: impl FnMut(T)) -> usize {
        let mut items = self.items.lock();
        let (total, first) = (items.len(), items.first.take());
        let from_later = most.min(total) - usize::from(first.is_some());
        first.into_iter().chain(items.later.drain(..from_later)).for_each(&mut keep);
        if items.later.is_empty() {
            self.hint.store(0, Relaxed);
            shrink(&mut items.later);
        }
        total
    }
}
