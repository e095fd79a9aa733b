//! The writers' side: storing, waiting for room, and overflow.

use std::iter::once;

use super::Chain;
use super::waiting::{Want, wait_for};
use crate::error::{Result, Status};
use crate::mbox::Overflow;
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::sync::context;
use crate::sync::{Backoff, SeqCst};
use crate::sys::clock::Deadline;

type Stored = std::result::Result<usize, Status>;

impl Chain {
    #[inline]
    pub(super) fn send(&self, message: &mut Envelope) -> Result {
        if !self.header.on_enqueue(message, self.max_age) {
            return Ok(());
        }
        match self.store_one(message) {
            Ok(_) => Ok(()),
            Err(refusal) => self.send_refused(message, refusal),
        }
    }

    pub(super) fn send_many(&self, count: usize, fill: &mut dyn FnMut(&mut Envelope)) -> usize {
        // A message that has to be checked in goes by itself.
        if count == 0 || self.max_age.is_some() || self.header.env.is_observing() {
            return 0;
        }
        self.store(count, fill).unwrap_or(0)
    }

    /// Sends if there is room, with no wait and no reaction. Fails with `Full` or `Closed`.
    pub(super) fn offer(&self, message: &mut Envelope) -> std::result::Result<(), Status> {
        if self.cursors.room() == 0 && !self.is_closed() {
            return Err(Status::Full);
        }
        if self.header.on_enqueue(message, self.max_age) {
            self.store_one(message).inspect_err(|_| self.header.undo_enqueue(message))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn store_one(&self, message: &mut Envelope) -> Stored {
        // SAFETY: the place is an empty envelope.
        self.store(1, |place| unsafe { message.move_into(place) })
    }

    /// Stores as many of `wanted` messages as fit, or fails with `Full` or `Closed`.
    #[inline(always)]
    fn store(&self, wanted: usize, fill: impl FnMut(&mut Envelope)) -> Stored {
        let reservation = self.cursors.reserve(wanted as u64)?;
        let is_edge = self.has_edge_listener.load(SeqCst) && self.cursors.ended_emptiness(&reservation);
        let count = reservation.positions().count();
        self.storage.put(&self.cursors, reservation, fill);
        self.bells.ring();
        self.readers.wake();
        let idle = &self.watchers.idle;
        (0..count).all(|_| idle.has_listeners() && idle.notify_next());
        if is_edge {
            self.announce(&self.on_not_empty);
        }
        Ok(count)
    }

    #[cold]
    fn send_refused(&self, message: &mut Envelope, refusal: Status) -> Result {
        let may_wait = refusal == Status::Full && self.wait != 0 && context::may_wait();
        let outcome = if may_wait { self.store_in_time(message) } else { Err(refusal) };
        outcome.map(drop).or_else(|refusal| self.react(message, refusal)).inspect_err(|_| {
            self.header.undo_enqueue(message);
        })
    }

    fn store_in_time(&self, message: &mut Envelope) -> Stored {
        let deadline = Deadline::after(self.wait);
        loop {
            wait_for(once(((), Want::Room(self))), deadline)
                .map_err(|status| if status == Status::Timeout { Status::Full } else { status })?;
            match self.store_one(message) {
                Err(Status::Full) => {}
                outcome => return outcome,
            }
        }
    }

    fn react(&self, message: &mut Envelope, refusal: Status) -> Result {
        // Only a closed chain has let go of its limit.
        let limit = (refusal != Status::Closed).then(|| self.limit.get()).flatten().ok_or(Status::Closed)?;
        match limit.overflow {
            Overflow::DropOldest => self.store_by_evicting(message),
            _ => limit
                .overflow(&self.header, message, refusal, |error| self.header.env.fail("an mchain's redirect", error)),
        }
    }

    fn store_by_evicting(&self, message: &mut Envelope) -> Result {
        // These are dropped last, or a dead-letter hook that sends here would take each place that was made.
        let mut evicted = Vec::new();
        let backoff = Backoff::new();
        let outcome = loop {
            match self.store_one(message) {
                Err(Status::Full) => self.remove_oldest().map_or_else(|| backoff.snooze(), |old| evicted.push(old)),
                outcome => break outcome,
            }
        };
        evicted.iter_mut().for_each(|old| self.header.drop_message(old, Reason::Evicted));
        outcome.map(drop).map_err(Into::into)
    }
}
