//! The readers' side: taking one message, or a batch.

use std::iter::once;

use super::Chain;
use super::cursors::Exit;
use super::ring::Label;
use super::waiting::{Want, wait_for};
use crate::error::{Result, Status};
use crate::message::{Envelope, Type};
use crate::metrics::{EventKind, Reason};
use crate::sync::{Backoff, SeqCst};
use crate::sys::clock::Deadline;

impl Chain {
    /// Puts the next message into the empty `out`. Fails with `Empty` if the timeout is 0, or else with `Timeout`,
    /// `Closed` or `Interrupted`.
    #[inline]
    pub fn receive(&self, timeout: u64, out: &mut Envelope) -> Result {
        self.read(timeout, || self.take(out, |_| true).is_some_and(|exit| self.hand_out(out, exit)))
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
        let can_move = |label: Label| ty.destructor.is_none() || (ty.relocatable && !label.is_shared());
        let fits = |label: Label| label.ty() == Some(ty) && can_move(label) && self.is_plain(label);
        let (mut message, mut received) = (Envelope::default(), 0);
        self.read(timeout, || {
            loop {
                // A run of plain messages calls no user code, so one step of the cursor serves them all.
                let (room, mut next) = ((capacity - received) as u64, received);
                let consume = |message: &mut Envelope| next += usize::from(move_out(message, next));
                let count = self.storage.take_run(&self.cursors, room, fits, consume, &mut message);
                received = next;
                if count != 0 || !message.is_empty() {
                    self.note_taken();
                }
                if message.is_empty() {
                    return received != 0;
                }
                if !self.header.on_dequeue(&mut message) {
                    continue;
                }
                if message.ty() == Some(ty) || other.is_some() {
                    self.header.trace(EventKind::Handled, &message);
                }
                let moved = move_out(&mut message, received);
                match other.as_deref_mut().filter(|_| !moved) {
                    Some(other) => *other = message.take(),
                    None if moved => received += 1,
                    None => {
                        self.header.drop_message(&mut message, Reason::NoHandler);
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
        self.read(0, || self.take(out, |_| false).is_some() && self.header.on_dequeue(out)).is_ok()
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

    /// Moves the next message into the empty `out`. A plain one that `is_for_handler` is counted as handled. Any other
    /// is set aside, for the caller to check out and count.
    #[inline(always)]
    pub(super) fn take(&self, out: &mut Envelope, mut is_for_handler: impl FnMut(Label) -> bool) -> Option<Exit> {
        let exit_for =
            |label| if is_for_handler(label) && self.is_plain(label) { Exit::Handled } else { Exit::SetAside };
        self.storage.take(&self.cursors, out, exit_for).inspect(|_| self.note_taken())
    }

    /// Makes sure that a taken message counts as handled. Returns false if it is stale or cancelled instead, and gone.
    #[inline(always)]
    pub(super) fn hand_out(&self, message: &mut Envelope, exit: Exit) -> bool {
        if exit == Exit::SetAside && self.header.on_dequeue(message) {
            self.count_handled();
            self.header.trace(EventKind::Handled, message);
        }
        !message.is_empty()
    }

    #[inline(always)]
    fn is_plain(&self, label: Label) -> bool {
        !label.has_metadata() && !self.header.env.is_tracing()
    }

    #[inline(always)]
    fn note_taken(&self) {
        self.writers.wake();
        if self.has_edge_listener.load(SeqCst) && self.is_empty() {
            self.announce(&self.on_empty);
        }
    }

    /// Takes a message that no reader will see, and tells nobody: the caller refills its place, or has closed the chain.
    pub(super) fn remove_oldest(&self) -> Option<Envelope> {
        let mut oldest = Envelope::default();
        self.storage.take(&self.cursors, &mut oldest, |_| Exit::SetAside).map(|_| oldest)
    }

    pub(super) fn drop_content(&self, reason: Reason) {
        let backoff = Backoff::new();
        while !self.is_empty() {
            self.remove_oldest().map_or_else(|| backoff.snooze(), |mut old| self.header.drop_message(&mut old, reason));
        }
    }
}
