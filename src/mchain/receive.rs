//! The readers' side: taking one message, or a batch.

use std::iter::once;

use crossbeam_utils::Backoff;

use super::Chain;
use super::cursors::Exit;
use super::waiting::{Want, wait_for};
use crate::error::{Result, Status};
use crate::ledger::{EventKind, Reason};
use crate::message::{Envelope, Type};
use crate::sys::clock::Deadline;
use crate::sys::sync::SeqCst;

impl Chain {
    /// Puts the next message into the empty `out`. Fails with `Empty` if the timeout is 0, or else with `Timeout`,
    /// `Closed` or `Interrupted`.
    #[inline]
    pub fn receive(&self, timeout: u64, out: &mut Envelope) -> Result {
        self.read(timeout, || self.pop(out) && self.hand_out(out))
    }

    /// Waits like `receive` for the first message, moves up to `capacity` payloads out, and returns how many. It stops
    /// at a message that cannot be moved out as a `ty`, which goes into the empty `other` or else is a dead letter.
    ///
    /// # Safety
    /// `payloads` has room for `capacity` payloads of type `ty`.
    pub unsafe fn receive_batch(
        &self,
        ty: &Type,
        payloads: *mut u8,
        capacity: usize,
        timeout: u64,
        mut other: Option<&mut Envelope>,
    ) -> Result<usize> {
        if capacity == 0 {
            return Err(Status::Invalid.because("a batch's capacity is 0, and must be at least 1"));
        }
        let move_out = |message: &mut Envelope, index: usize| {
            // SAFETY: every index is below the capacity.
            message.ty() == Some(ty) && unsafe { message.move_payload_to(payloads.wrapping_add(index * ty.size)) }
        };
        let (mut message, mut received) = (Envelope::default(), 0);
        self.read(timeout, || {
            loop {
                // A run of plain messages calls no user code, so one release serves them all.
                let first = received;
                while received < capacity && self.pop(&mut message) && self.is_plain(&message) {
                    if !move_out(&mut message, received) {
                        break;
                    }
                    received += 1;
                }
                if message.is_empty() {
                    if received != first {
                        self.release(received - first, Exit::Handled);
                    }
                    return received != 0;
                }
                self.cursors.release((received - first) as u64, Exit::Handled);
                if !self.set_aside(&mut message) {
                    continue;
                }
                if message.ty() == Some(ty) || other.is_some() {
                    self.port.trace(EventKind::Handled, &message);
                }
                let moved = move_out(&mut message, received);
                match other.as_deref_mut().filter(|_| !moved) {
                    Some(other) => *other = message.take(),
                    None if moved => received += 1,
                    None => {
                        self.port.drop_message(&mut message, Reason::NoHandler);
                        return true;
                    }
                }
                self.count_handled();
                if !moved {
                    return true;
                }
            }
        })?;
        Ok(received)
    }

    /// For an agent: puts the next message into the empty `out`, checked out but not yet counted. If this returns
    /// false, the chain was empty at some moment of the call.
    pub fn try_pull(&self, out: &mut Envelope) -> bool {
        self.read(0, || self.pop(out) && self.set_aside(out)).is_ok()
    }

    /// Counts a message that was set aside.
    pub fn count_handled(&self) {
        self.handled_later.add(1);
    }

    /// Repeats `attempt` until it succeeds, waiting while the chain is empty.
    #[inline(always)]
    fn read(&self, timeout: u64, mut attempt: impl FnMut() -> bool) -> Result {
        let (mut deadline, backoff) = (None, Backoff::new());
        while !attempt() {
            self.await_message(timeout, &mut deadline, &backoff)?;
        }
        Ok(())
    }

    #[cold]
    fn await_message(&self, timeout: u64, deadline: &mut Option<Deadline>, backoff: &Backoff) -> Result {
        if deadline.is_some() {
            // The cursors promised a message. Another reader got it, or is between its steps, or the writer is.
            backoff.snooze();
        }
        match wait_for(once(((), Want::Message(self))), *deadline.get_or_insert_with(|| Deadline::after(timeout))) {
            Ok(()) if self.is_drained() => Err(Status::Closed.into()),
            Err(Status::Timeout) if timeout == 0 => Err(Status::Empty.into()),
            outcome => Ok(outcome?),
        }
    }

    /// The first step of a take, into the empty `out`. The second is `hand_out` or `set_aside`.
    #[inline(always)]
    pub(super) fn pop(&self, out: &mut Envelope) -> bool {
        self.receiver.try_recv().map(|message| *out = message).is_ok()
    }

    /// Counts a popped message as handled. Returns false if it is stale or cancelled instead, and gone.
    #[inline(always)]
    pub(super) fn hand_out(&self, message: &mut Envelope) -> bool {
        if self.is_plain(message) {
            self.release(1, Exit::Handled);
        } else if self.set_aside(message) {
            self.count_handled();
            self.port.trace(EventKind::Handled, message);
        }
        !message.is_empty()
    }

    /// Checks a popped message out, and leaves counting it to the caller. Returns false if it is stale or cancelled,
    /// and gone.
    pub(super) fn set_aside(&self, message: &mut Envelope) -> bool {
        self.release(1, Exit::SetAside);
        self.port.check_out(message)
    }

    #[inline(always)]
    fn is_plain(&self, message: &Envelope) -> bool {
        message.extras().is_none() && !self.port.ledger.is_tracing()
    }

    #[inline(always)]
    fn release(&self, count: usize, exit: Exit) {
        self.cursors.release(count as u64, exit);
        self.writers.wake();
        if self.has_edge_listener.load(SeqCst) && self.is_empty() {
            self.announce(&self.on_empty);
        }
    }

    /// Takes a message that no reader will see, and tells nobody: the caller refills its place, or has closed the chain.
    pub(super) fn remove_oldest(&self) -> Option<Envelope> {
        self.receiver.try_recv().ok().inspect(|_| self.cursors.release(1, Exit::SetAside))
    }

    pub(super) fn drop_content(&self, reason: Reason) {
        let backoff = Backoff::new();
        while !self.is_empty() {
            self.remove_oldest().map_or_else(|| backoff.snooze(), |mut old| self.port.drop_message(&mut old, reason));
        }
    }
}
