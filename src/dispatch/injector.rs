//! The queue in which any thread leaves work for a pool. Workers take many items under one lock.
//!
//! An agent has one exclusive demand out at a time, but any number of thread-safe ones. So that those cannot hold other
//! agents up, they form a group, which has one place in the queue and goes to the back after each turn.
//!
//! Invariants:
//! - A lone item is on the lock's own cache line, so handing it over moves one line.
//! - The items of one group come out in the order in which they went in.
//! - `is_empty` takes the lock. So of a thread that pushes and then looks for sleepers, and a worker that parks and
//!   then asks `is_empty`, one sees the other.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::agent::Demand;
use crate::sync::context::address_of;
use crate::sync::{AtomicUsize, Relaxed, SpinLock};
use crate::sys::blocks::shrink;

/// The most items of one group that come out in a row while others wait.
const GROUP_TURN: usize = 16;

/// What an injector holds: demands, or a test's stand-ins for them.
pub trait Item {
    /// Not 0. A worker fetches the memory there while it waits for the lock.
    fn address(&self) -> usize;

    fn group(&self) -> Option<usize> {
        None
    }
}

impl Item for Demand {
    #[inline(always)]
    fn address(&self) -> usize {
        Demand::address(self)
    }

    #[inline(always)]
    fn group(&self) -> Option<usize> {
        self.is_thread_safe().then(|| address_of(self.agent()))
    }
}

enum Place<T> {
    Item(T),
    Group(usize),
}

#[repr(C)]
struct Items<T> {
    len: usize,
    /// Filled only while the queue is empty.
    first: Option<T>,
    high_water: usize,
    later: VecDeque<Place<T>>,
    /// None is empty, and each has one place in `later`.
    groups: HashMap<usize, VecDeque<T>>,
    /// The memory of the last group to go, so that a stream allocates nothing under the lock.
    spare: VecDeque<T>,
}

#[repr(C, align(128))]
pub struct Injector<T> {
    /// The address of the item that came to an empty queue, or 0 if it is empty. Relaxed: it is only a hint.
    hint: AtomicUsize,
    items: SpinLock<Items<T>>,
}

impl<T> Default for Injector<T> {
    fn default() -> Self {
        let (len, first, high_water, later, groups, spare) = Default::default();
        Injector {
            hint: AtomicUsize::new(0),
            items: SpinLock::new(Items { len, first, high_water, later, groups, spare }),
        }
    }
}

impl<T: Item> Items<T> {
    #[inline(always)]
    fn push_later(&mut self, item: T) {
        // A short queue is fair enough as it is, and groups cost an allocation.
        let needs_group = self.len >= GROUP_TURN || !self.groups.is_empty();
        match item.group().filter(|_| needs_group) {
            None => self.later.push_back(Place::Item(item)),
            Some(key) => {
                let group = self.groups.entry(key).or_insert_with(|| std::mem::take(&mut self.spare));
                if group.is_empty() {
                    self.later.push_back(Place::Group(key));
                }
                group.push_back(item);
            }
        }
    }

    #[inline(never)]
    fn take_later(&mut self, mut wanted: usize, batch: &mut Vec<T>) {
        while wanted != 0 {
            match self.later.pop_front().expect("`len` counts the items") {
                Place::Item(item) => {
                    batch.push(item);
                    wanted -= 1;
                }
                Place::Group(key) => wanted -= self.take_from_group(key, wanted.min(GROUP_TURN), batch),
            }
        }
        shrink(&mut self.later);
    }

    fn take_from_group(&mut self, key: usize, most: usize, batch: &mut Vec<T>) -> usize {
        let group = self.groups.get_mut(&key).expect("a group with a place is listed");
        let count = most.min(group.len());
        batch.extend(group.drain(..count));
        if group.is_empty() {
            self.spare = self.groups.remove(&key).unwrap_or_default();
            shrink(&mut self.spare);
            if self.groups.is_empty() {
                self.groups.shrink_to(GROUP_TURN);
            }
        } else {
            self.later.push_back(Place::Group(key));
        }
        count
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
            if items.len == 0 {
                self.hint.store(item.address(), Relaxed);
                items.first = Some(item);
            } else {
                items.push_later(item);
            }
            items.len += 1;
        }
        items.high_water = items.high_water.max(items.len);
    }

    /// An address to prefetch, if there are items. It writes nothing, and may be out of date.
    #[inline(always)]
    pub fn peek(&self) -> Option<usize> {
        Some(self.hint.load(Relaxed)).filter(|&hint| hint != 0)
    }

    pub fn is_empty(&self) -> bool {
        self.peek().is_none() && self.items.lock().len == 0
    }

    /// How many items there are, and the most that there have been.
    pub fn depth(&self) -> (usize, usize) {
        let items = self.items.lock();
        (items.len, items.high_water)
    }

    /// Moves the next items to `batch`, no more than `most`, which is not 0. Returns whether that was all of them.
    #[inline(always)]
    pub fn take(&self, most: usize, batch: &mut Vec<T>) -> bool {
        let mut items = self.items.lock();
        let (count, first) = (most.min(items.len), items.first.take());
        let from_later = count - usize::from(first.is_some());
        batch.extend(first);
        if from_later != 0 {
            items.take_later(from_later, batch);
        }
        items.len -= count;
        if items.len == 0 {
            self.hint.store(0, Relaxed);
        }
        items.len == 0
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;

    /// A serial number, and a group.
    impl Item for (usize, Option<usize>) {
        fn address(&self) -> usize {
            1
        }

        fn group(&self) -> Option<usize> {
            self.1
        }
    }

    #[test]
    fn every_item_comes_out_once_in_its_groups_order_and_no_group_holds_a_lone_item_up() {
        const GROUPS: usize = 3;
        for seed in 0..100 {
            let (mut rng, injector) = (fastrand::Rng::with_seed(seed), Injector::default());
            // What waits, in the order of arrival, and how many grouped items have come out before each.
            let (mut waiting, mut serial) = (Vec::<((usize, Option<usize>), usize)>::new(), 0);
            for step in 0.. {
                if step < 200 && rng.usize(..4) == 0 {
                    let group = rng.bool().then(|| rng.usize(..GROUPS));
                    for _ in 0..if group.is_some() { rng.usize(..300) } else { 1 } {
                        serial += 1;
                        injector.push((serial, group));
                        waiting.push(((serial, group), 0));
                    }
                }
                let (most, mut batch) = (rng.usize(1..40), Vec::new());
                assert_eq!(injector.take(most, &mut batch), waiting.len() <= most, "seed {seed}");
                assert_eq!(batch.len(), most.min(waiting.len()), "seed {seed}");
                for item in batch {
                    let oldest_of_group = waiting.iter().position(|(other, _)| other.1 == item.1).unwrap();
                    let (expected, passed_by) = waiting.remove(oldest_of_group);
                    assert_eq!(item, expected, "seed {seed}");
                    assert!(item.1.is_some() || passed_by <= (GROUPS + 1) * GROUP_TURN, "seed {seed}");
                    waiting.iter_mut().for_each(|(_, passed_by)| *passed_by += usize::from(item.1.is_some()));
                }
                assert_eq!(injector.peek().is_none(), waiting.is_empty(), "seed {seed}");
                if step >= 200 && waiting.is_empty() {
                    break;
                }
            }
        }
    }
}
