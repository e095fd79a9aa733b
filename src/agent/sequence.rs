//! The numbers by which a dispatcher with one FIFO orders its agents' demands.
//!
//! Each job is numbered as it enters its mailbox. A dispatcher sees only a mailbox's next demand, so one that stands in
//! for a job, or that the job gives way to, takes that job's number. With a later one it would make all those behind it
//! late. A job with no number goes ahead of all, and so no endless stream may consist of such jobs.

use std::sync::atomic::AtomicU64;

use super::data::{Agent, Demand};
use crate::message::{Envelope, ValueType};
use crate::sync::{Acquire, AtomicUsize, Backoff, Relaxed, Release};

/// After this many urgent messages in the place of one job, the other agents get what they have waiting.
const MOST_URGENT_IN_ONE_PLACE: u32 = 128;

/// For a job that carries nothing else, as an empty envelope has no metadata.
static PLACEHOLDER: ValueType<u8> = ValueType::new(c"shunt.placeholder");

pub(super) fn next_number() -> u64 {
    // Relaxed: of two sends of which one happens before the other, the first gets the lower number.
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

#[cold]
pub(super) fn set_number(carried: &mut Envelope, number: u64) {
    if carried.is_empty() {
        *carried = PLACEHOLDER.wrap(0);
    }
    carried.metadata_mut().sequence = number;
}

/// Counts a sender that may have taken a permit with the message that it evicts, until it has passed the gate on.
pub(super) struct Eviction<'a>(&'a AtomicUsize);

impl Drop for Eviction<'_> {
    fn drop(&mut self) {
        // Release: pairs with `wait_for_evictions`.
        self.0.fetch_sub(1, Release);
    }
}

impl Agent {
    /// Gives a job that does not come through the backlog the last place, if there is one FIFO.
    #[inline]
    pub(super) fn number_last(&self, carried: &mut Envelope) {
        if self.is_sequenced() {
            set_number(carried, next_number());
        }
    }

    /// The number for an urgent message that the job with the number `passed` gives way to.
    pub(super) fn number_of_urgent(&self, passed: u64) -> u64 {
        let (place, count) = &mut self.leader().reordering().urgent.lock().in_one_place;
        *count = if std::mem::replace(place, passed) == passed { *count + 1 } else { 1 };
        if *count <= MOST_URGENT_IN_ONE_PLACE {
            return passed;
        }
        *count = 0;
        next_number()
    }

    fn scheduling_senders(&self) -> Option<&AtomicUsize> {
        self.executor_ref()?.executor.scheduling_senders()
    }

    pub(super) fn begin_scheduling(&self) {
        if let Some(count) = self.scheduling_senders() {
            // Relaxed: the mailbox's lock orders this before any later send to it.
            count.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn end_scheduling(&self) {
        if let Some(count) = self.scheduling_senders() {
            // Release: pairs with the worker's load.
            count.fetch_sub(1, Release);
        }
    }

    /// `None` unless there is one FIFO.
    #[inline]
    pub(super) fn begin_eviction(&self) -> Option<Eviction<'_>> {
        let count = self.is_sequenced().then(|| &self.limits().counts.evictions)?;
        // Relaxed: the lock of the evictable messages orders this before a claim that finds the permit gone.
        count.fetch_add(1, Relaxed);
        Some(Eviction(count))
    }

    /// For a proxy that has found no permit. It has kept the mailbox's place, and the next demand may still be on its way.
    #[cold]
    pub(super) fn wait_for_evictions(&self) {
        let backoff = Backoff::new();
        // Acquire: pairs with the end of an `Eviction`, so that demand is with the dispatcher.
        while self.limits().counts.evictions.load(Acquire) != 0 {
            backoff.snooze();
        }
    }
}

impl Demand {
    /// Its place in the dispatcher's FIFO.
    pub fn sequence(&self) -> u64 {
        self.message().metadata().map_or(0, |metadata| metadata.sequence)
    }
}
