//! One FIFO across a dispatcher's agents. Each job is numbered as it enters its mailbox, and the only worker always
//! runs the lowest number that has been released.
//!
//! Invariant: while a sender holds a mailbox's gate, the numbers in that mailbox are out of the worker's sight. Such
//! senders are counted, and the worker runs a demand only after it has seen none of them since that demand came.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::single::SingleWorker;
use super::turn_clock::TurnClock;
use super::worker_set::Source;
use crate::agent::Demand;
use crate::sync::{Acquire, AtomicUsize, Backoff};

/// The lowest number is the greatest.
struct Numbered(u64, Demand);

impl Ord for Numbered {
    fn cmp(&self, other: &Numbered) -> Ordering {
        other.0.cmp(&self.0)
    }
}

impl PartialOrd for Numbered {
    fn partial_cmp(&self, other: &Numbered) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numbered {
    fn eq(&self, other: &Numbered) -> bool {
        self.0 == other.0
    }
}

impl Eq for Numbered {}

pub struct SequenceWorker<'a> {
    worker: SingleWorker<'a>,
    scheduling: &'a AtomicUsize,
    released: RefCell<BinaryHeap<Numbered>>,
}

impl<'a> SequenceWorker<'a> {
    pub fn new(worker: SingleWorker<'a>, scheduling: &'a AtomicUsize) -> Self {
        SequenceWorker { worker, scheduling, released: RefCell::default() }
    }

    /// Returns the lowest number.
    fn collect(&self, again: Option<Demand>) -> Option<u64> {
        let mut released = self.released.borrow_mut();
        released.extend(self.worker.take_all().chain(again).map(|demand| Numbered(demand.sequence(), demand)));
        released.peek().map(|first| first.0)
    }
}

impl Source for SequenceWorker<'_> {
    const HAS_PEERS: bool = false;

    fn next(&self, again: Option<Demand>, _: &TurnClock) -> Option<Demand> {
        let mut lowest = self.collect(again)?;
        loop {
            // This ends: while the worker stands still, no mailbox becomes idle for another sender to find.
            let backoff = Backoff::new();
            // Acquire: pairs with `end_scheduling`, so the sender's demand is in the injector.
            while self.scheduling.load(Acquire) != 0 {
                backoff.snooze();
            }
            let checked = std::mem::replace(&mut lowest, self.collect(None)?);
            if lowest == checked {
                return self.released.borrow_mut().pop().map(|first| first.1);
            }
        }
    }

    fn search(&self, clock: &TurnClock) -> Option<Demand> {
        self.next(None, clock)
    }

    fn has_work(&self) -> bool {
        self.worker.has_work()
    }
}

/// A host's poll may end before its demands do.
impl Drop for SequenceWorker<'_> {
    fn drop(&mut self) {
        for left in self.released.take().into_sorted_vec().into_iter().rev() {
            self.worker.put_back(left.1);
        }
    }
}
