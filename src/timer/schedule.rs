//! Timers in the order in which they are due.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::handle::Owner;

struct Entry {
    due: u64,
    /// Keeps equal times in the order in which they were added.
    number: u64,
    timer: Owner,
}

impl Ord for Entry {
    /// The earliest is the greatest.
    fn cmp(&self, other: &Entry) -> Ordering {
        (other.due, other.number).cmp(&(self.due, self.number))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Entry) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        self.number == other.number
    }
}

impl Eq for Entry {}

/// A cancelled timer stays here until it comes first or is purged. It has lost its job, so dropping it runs no user code.
#[derive(Default)]
pub struct Schedule {
    heap: BinaryHeap<Entry>,
    added: u64,
}

impl Schedule {
    pub fn len(&self) -> usize {
        self.heap.len()
    }

    #[inline(always)]
    pub fn add(&mut self, due: u64, timer: Owner) {
        self.added += 1;
        // With the room there already, the entry is written in place and not copied from the stack, which stalls.
        self.heap.reserve(1);
        self.heap.push(Entry { due, number: self.added, timer });
    }

    pub fn earliest(&self) -> Option<u64> {
        self.heap.peek().map(|entry| entry.due)
    }

    /// Takes the earliest timer, with its time, if that has come.
    pub fn take_due(&mut self, now: u64) -> Option<(u64, Owner)> {
        self.earliest().filter(|&due| due <= now)?;
        self.heap.pop().map(|entry| (entry.due, entry.timer))
    }

    pub fn skip_cancelled(&mut self) {
        while self.heap.peek().is_some_and(|entry| entry.timer.has_ended()) {
            self.heap.pop();
        }
    }

    pub fn purge_cancelled(&mut self) {
        self.heap.retain(|entry| !entry.timer.has_ended());
    }

    /// Gives back the room of a burst.
    pub fn shrink(&mut self, least: usize) {
        let enough = least.max(2 * self.heap.len());
        if self.heap.capacity() > 2 * enough {
            self.heap.shrink_to(enough);
        }
    }

    /// Destroys the jobs that are left. Hold no lock.
    pub fn abandon(self) {
        self.heap.into_iter().for_each(|entry| drop(entry.timer.end()));
    }
}
