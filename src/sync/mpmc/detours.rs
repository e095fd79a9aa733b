//! The ways round a thread that has been preempted between moving a cursor and using its slot.
//!
//! A reader voids the position of a writer that does not finish. The writer finds that out, takes its item back and
//! pushes again. A writer whose cell is still in use spills its item into a map.
//!
//! Invariants:
//! - A position is void if the head was moved past it under the lock, while it had no item. It stays in the map until
//!   its writer has heard.
//! - A reader doubts a position before it voids it. A writer that sees no doubt after its stamp has nothing to check.

use std::collections::BTreeMap;

use super::{Exit, Item, Queue, Reader};
use crate::sync::{AtomicBool, AtomicU64, Backoff, Mutex, Relaxed, SeqCst};
use crate::sys::membarrier;

#[derive(Default)]
pub struct Detours<T> {
    /// The positions before this one may be void. Relaxed: the fences in `void` and `reserve_and_write` order it.
    doubted_below: AtomicU64,
    /// Whether the map has an entry. SeqCst: a reader that finds the stamp missing must see an earlier spill.
    is_any: AtomicBool,
    /// Spilled items, and `None` for void positions.
    map: Mutex<BTreeMap<u64, Option<T>>>,
}

impl<T: Item> Queue<T> {
    #[inline(always)]
    pub(super) fn is_doubted(&self, position: u64) -> bool {
        position < self.detours.doubted_below.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn has_detours(&self) -> bool {
        self.detours.is_any.load(SeqCst)
    }

    fn edit_detours<R>(&self, change: impl FnOnce(&mut BTreeMap<u64, Option<T>>) -> R) -> R {
        let mut map = self.detours.map.lock();
        let result = change(&mut map);
        self.detours.is_any.store(!map.is_empty(), SeqCst);
        result
    }

    /// Passes the reserved positions from `head` on, up to the first that has an item.
    #[cold]
    pub(super) fn void(&self, head: u64, backoff: &Backoff) {
        let tail = self.tail();
        self.detours.doubted_below.fetch_max(tail, Relaxed);
        if !membarrier::heavy() {
            return backoff.snooze();
        }
        self.edit_detours(|map| {
            for position in head..tail {
                let has_item = map.contains_key(&position) || self.peek_in_ring(position).is_some();
                if has_item || !self.claim(position, position + 1, Exit::SetAside) {
                    break;
                }
                map.insert(position, None);
            }
        });
    }

    /// For the writer of a doubted position: returns whether it is void, and then gives up the rest, up to `end`, too.
    #[cold]
    pub(super) fn forget_if_void(&self, position: u64, end: u64) -> bool {
        self.edit_detours(|map| self.give_up_if_void(map, position, end))
    }

    fn give_up_if_void(&self, map: &mut BTreeMap<u64, Option<T>>, position: u64, end: u64) -> bool {
        if map.remove(&position).is_none() {
            return false;
        }
        for next in position + 1..end {
            // The head is here if the position is not void yet, and without an item only the lock's holder moves it.
            if map.remove(&next).is_none() {
                self.claim(next, next + 1, Exit::SetAside);
            }
        }
        true
    }

    /// Stores a position's item outside the ring. If the position is void, it returns false, and the item is in `source`.
    #[cold]
    #[inline(never)]
    pub(super) fn spill(&self, position: u64, end: u64, source: &mut T, fill: &mut dyn FnMut(&mut T, &mut T)) -> bool {
        let mut item = T::default();
        fill(source, &mut item);
        self.edit_detours(|map| {
            let is_void = self.give_up_if_void(map, position, end);
            if is_void {
                item.transfer(source);
            } else {
                map.insert(position, Some(item));
            }
            !is_void
        })
    }

    pub(super) fn peek_spilled(&self, position: u64) -> Option<T::Tag> {
        if !self.has_detours() {
            return None;
        }
        Some(self.detours.map.lock().get(&position)?.as_ref()?.tag())
    }

    /// Returns how many it took.
    #[cold]
    pub(super) fn pop_spilled(&self, head: u64, reader: &mut impl Reader<T>) -> u64 {
        let Some(exit) = self.peek_spilled(head).and_then(|tag| reader.choose(tag)) else { return 0 };
        if !self.claim(head, head + 1, exit) {
            return 0;
        }
        let item = self.edit_detours(|map| map.remove(&head)).flatten();
        reader.consume(item.expect("only the claim's winner takes a spilled item"), exit);
        1
    }
}
