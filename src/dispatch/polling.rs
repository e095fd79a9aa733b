//! How a pool's workers attend to its poller. `idle` has one of the sleepers sleep in it, and busy workers poll between
//! turns.
//!
//! Invariant: while the poller is unattended and a worker could be had, the monitor samples. A worker that stops polling
//! to run demands calls `watch_poller`, and one that starts to sleep counts itself and then tries for the poller. Both
//! are SeqCst, so one sees the other.

use std::cell::Cell;
use std::sync::Arc;

use super::idle::wake_waiters;
use super::worker_set::WorkerSet;
use crate::io::{Io, Poller};
use crate::sys::clock::{self, Deadline, MICROSECOND};

/// How often a busy worker polls, if its turns are shorter than that.
const BUSY_INTERVAL: u64 = 100 * MICROSECOND;
/// It waits this much longer for each wait that the last poll found. More would only queue up behind those, and be out of
/// the cache by their turn.
const INTERVAL_PER_WAIT: u64 = 16 * MICROSECOND;
/// While turns are quick, it reads the clock only once in this many.
const LONGEST_STRIDE: u32 = 16;

impl WorkerSet {
    /// The pool's poller, which the first call makes. `None` if the environment has none to spare.
    pub fn poller(&self, io: &Io) -> Option<&Arc<Poller>> {
        let make = || {
            let poller = self.idle.poller_or(|| io.pool_poller());
            self.watch_poller();
            poller
        };
        self.idle.poller().or_else(make)
    }

    /// Whether nobody polls, although a worker is asleep or could be added.
    pub fn is_poller_unattended(&self) -> bool {
        self.idle.poller().is_some_and(|poller| !poller.is_polled())
            && (self.idle.has_sleepers() || self.threads.can_grow())
    }

    /// For a worker that may have polled, and goes on to a handler that may never return. Waking a sleeper to take its
    /// place would cost a wake for each event, so that is left to the monitor.
    #[inline]
    pub fn watch_poller(&self) {
        if self.is_poller_unattended() {
            self.monitor_alarm.notify_one();
        }
    }

    /// For the monitor, which passes the count of polls at its last sample.
    pub fn attend_to_poller(&self, polls: &mut u64) {
        let Some(poller) = self.idle.poller() else { return };
        let is_stalled = std::mem::replace(polls, poller.polls.get()) == *polls;
        if is_stalled && self.is_poller_unattended() && !self.idle.notify() {
            // What this finds makes the pool grow.
            poller.poll(Deadline(0)).wake();
            *polls = poller.polls.get();
        }
    }
}

/// When one busy worker polls.
#[derive(Default)]
pub struct BusyPolling {
    stride: Cell<u32>,
    stride_left: Cell<u32>,
    last_reading: Cell<u64>,
    next_check: Cell<u64>,
    /// The count of polls at the last check. If that has changed since, there is no need for another.
    polls: Cell<u64>,
}

impl BusyPolling {
    #[inline(always)]
    pub fn after_turn(&self, workers: &WorkerSet) {
        if let Some(poller) = workers.idle.poller() {
            self.poll_if_due(workers, poller);
        }
    }

    #[inline(never)]
    fn poll_if_due(&self, workers: &WorkerSet, poller: &Poller) {
        if self.stride_left.get() > 0 {
            return self.stride_left.set(self.stride_left.get() - 1);
        }
        let now = clock::now();
        let is_quick = now - self.last_reading.replace(now) < BUSY_INTERVAL;
        self.stride.set(if is_quick { LONGEST_STRIDE.min(self.stride.get() + 1) } else { 0 });
        self.stride_left.set(self.stride.get());
        if now < self.next_check.get() {
            return;
        }
        if self.polls.get() == poller.polls.get() {
            wake_waiters(poller.poll(Deadline(0)));
            workers.watch_poller();
        }
        self.polls.set(poller.polls.get());
        self.next_check.set(now + BUSY_INTERVAL + poller.last_found.get() * INTERVAL_PER_WAIT);
    }
}
