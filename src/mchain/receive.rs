//! The readers' side: taking one message, or a batch.
//!
//! Taking has two halves. The first runs no user code, so a wait can do it while the reader still has its place in the
//! queue of waiters. The second, from `after_take` on, tells others and applies the message's deadline.

use super::Chain;
use crate::error::{Result, Status};
use crate::message::{Envelope, PayloadArray, Tag};
use crate::metrics::Reason;
use crate::sync::mpmc::{Exit, Reader};
use crate::sync::running::{Awaited, waiting_for};
use crate::sync::{BatchDelay, OnStop, SeqCst, Wait, wait};
use crate::sys::clock::Deadline;

impl Chain {
    /// Puts the next message into the empty `out`. Fails with `Empty` if the timeout is 0, or else with `Timeout`,
    /// `Closed` or `Interrupted`.
    #[inline]
    pub fn receive(&self, timeout: u64, out: &mut Envelope) -> Result {
        let mut deadline = None;
        loop {
            let exit = match if self.may_go_first(timeout) { self.take(out, |_| true) } else { None } {
                Some(exit) => exit,
                None => self.wait_to_take(timeout, &mut deadline, || self.take(out, |_| true))?,
            };
            self.after_take();
            if self.hand_out(out, exit) {
                return Ok(());
            }
        }
    }

    /// Waits like `receive` for the first message, and moves payloads into `batch`. It stops at a message that cannot
    /// go there, which goes into the empty `other` or else is a dead letter.
    #[inline]
    pub fn receive_batch(&self, batch: &mut PayloadArray, timeout: u64, mut other: Option<&mut Envelope>) -> Result {
        if batch.room() == 0 {
            return Err(Status::Invalid.because("a batch's capacity is 0, and must be at least 1"));
        }
        let (odd, mut deadline) = (&mut Envelope::default(), None);
        loop {
            if batch.len() == 0 {
                if !self.may_go_first(timeout) || self.take_run(batch, odd).is_none() {
                    self.wait_to_take(timeout, &mut deadline, || self.take_run(batch, odd))?;
                }
            } else if batch.room() == 0 || self.take_run(batch, odd).is_none() {
                return Ok(());
            }
            self.after_take();
            if !odd.is_empty() && self.on_dequeue(odd) && !self.add_with_care(batch, odd, other.as_deref_mut()) {
                return Ok(());
            }
        }
    }

    /// Moves a run of plain messages into the batch, with one step of the cursor, or else sets one aside into `odd`.
    #[inline(always)]
    fn take_run(&self, batch: &mut PayloadArray, odd: &mut Envelope) -> Option<()> {
        let count = self.queue.pop(batch.room() as u64, &mut BatchReader { chain: self, batch, odd });
        (count != 0).then_some(())
    }

    /// Gives a message that was set aside to the batch or to `other`. Returns whether the batch goes on.
    #[cold]
    fn add_with_care(&self, batch: &mut PayloadArray, message: &mut Envelope, other: Option<&mut Envelope>) -> bool {
        if message.ty() == Some(batch.ty()) || other.is_some() {
            self.header.on_read(message);
        }
        let is_added = batch.push(message);
        if !is_added {
            let Some(other) = other else {
                self.header.drop_message(message, Reason::NoHandler);
                return false;
            };
            *other = message.take();
        }
        self.count_handled();
        is_added
    }

    /// For an agent: puts the next message into the empty `out`, dequeued but not yet counted. If this returns false,
    /// the chain was empty at some moment of the call.
    pub fn try_pull(&self, out: &mut Envelope) -> bool {
        self.try_pull_if(out, |_| true)
    }

    /// Like `try_pull`, but it also returns false, and leaves the next message, if that is not wanted. `is_wanted` must
    /// not use the chain, and may be asked about messages that other readers then get.
    pub fn try_pull_if(&self, out: &mut Envelope, mut is_wanted: impl FnMut(Tag) -> bool) -> bool {
        while self.try_remove_if(out, &mut is_wanted) {
            if self.header.on_dequeue(out) {
                return true;
            }
        }
        false
    }

    /// Like `try_pull_if`, for a message that may go on waiting elsewhere. It has yet to pass an `on_dequeue`.
    #[inline]
    pub fn try_remove_if(&self, out: &mut Envelope, mut is_wanted: impl FnMut(Tag) -> bool) -> bool {
        loop {
            let mut is_refused = false;
            let choose = |tag| {
                is_refused = !is_wanted(tag);
                (!is_refused).then_some(Exit::SetAside)
            };
            if self.queue.pop(1, &mut (choose, |message, _| *out = message)) != 0 {
                self.after_take();
                self.askers.leave(out);
                return true;
            }
            if is_refused || !self.queue.has_item() {
                return false;
            }
        }
    }

    /// Counts a message that was set aside.
    pub fn count_handled(&self) {
        self.handled_later.by_threads.add(1);
    }

    /// Counts a message that an agent has pulled, and counts as its own too.
    pub fn count_handled_by_agent(&self) {
        self.handled_later.by_agents.add(1);
    }

    /// A reader that may wait queues up behind one that has been passed over for too long.
    #[inline(always)]
    fn may_go_first(&self, timeout: u64) -> bool {
        timeout == 0 || !self.readers.sleepers.has_overdue()
    }

    /// Repeats `take` until it yields, and waits while the chain is empty. The first wait of a call sets the deadline.
    #[cold]
    #[inline(never)]
    fn wait_to_take<T>(
        &self,
        timeout: u64,
        deadline: &mut Option<Deadline>,
        mut take: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let clock = self.header.env.wait_clock();
        let deadline = *deadline.get_or_insert_with(|| clock.deadline(timeout));
        if timeout != 0 {
            BatchDelay::before_next_look(&self.readers, self.queue.head(), self.queue.capacity());
        }
        let has_more = |_| self.is_readable();
        let how =
            Wait::on_clock(clock, deadline).interruptible(OnStop::Interrupt).spinning(self.spin).competing(&has_more);
        let mut wait = || wait([&self.readers.sleepers], how, || self.poll(&mut take));
        match if timeout == 0 { wait() } else { waiting_for(Awaited::Message, self.header.address(), None, wait) } {
            Ok(Some(taken)) => Ok(taken),
            Ok(None) => Err(Status::Closed.into()),
            Err(Status::Timeout) if timeout == 0 => Err(Status::Empty.into()),
            Err(status) => Err(clock.explain(status)),
        }
    }

    /// Repeats `take` until it yields. `Some(None)` means that the chain is drained, and `None` that it was empty.
    #[inline(always)]
    pub(super) fn poll<T>(&self, mut take: impl FnMut() -> Option<T>) -> Option<Option<T>> {
        let was_closed = self.is_closed();
        while self.queue.has_item() {
            if let Some(taken) = take() {
                return Some(Some(taken));
            }
        }
        was_closed.then_some(None)
    }

    /// Moves the next message into the empty `out`, if its writer has finished. A plain one that `has_handler` is
    /// counted as handled, and any other is set aside.
    #[inline(always)]
    pub(super) fn take(&self, out: &mut Envelope, has_handler: impl FnMut(Tag) -> bool) -> Option<Exit> {
        let mut reader = OneReader { chain: self, has_handler, out, exit: None };
        self.queue.pop(1, &mut reader);
        reader.exit
    }

    #[inline(always)]
    fn exit_for(&self, tag: Tag, has_handler: bool) -> Exit {
        if has_handler && !tag.has_metadata() && !self.header.env.follows_each_message() {
            Exit::Handled
        } else {
            Exit::SetAside
        }
    }

    #[inline(always)]
    pub(super) fn after_take(&self) {
        self.writers.notify_one();
        if self.has_edge_listener.load(SeqCst) && self.is_empty() {
            self.announce(&self.on_empty);
        }
    }

    /// For a message that was set aside. Returns false if it is stale or cancelled, and gone.
    pub(super) fn on_dequeue(&self, message: &mut Envelope) -> bool {
        self.askers.leave(message);
        self.header.on_dequeue(message)
    }

    /// Makes sure that a taken message counts as handled. Returns false if it is stale or cancelled instead, and gone.
    #[inline(always)]
    pub(super) fn hand_out(&self, message: &mut Envelope, exit: Exit) -> bool {
        if exit == Exit::SetAside && self.on_dequeue(message) {
            self.count_handled();
            self.header.on_read(message);
        }
        !message.is_empty()
    }

    /// Takes a message that no reader will see, and tells nobody: the caller refills its place, or has closed the chain.
    pub(super) fn remove_oldest(&self) -> Option<Envelope> {
        let mut oldest = Envelope::default();
        self.poll(|| self.take(&mut oldest, |_| false))??;
        self.askers.leave(&oldest);
        Some(oldest)
    }

    pub fn drop_content(&self, reason: Reason) {
        while let Some(mut message) = self.remove_oldest() {
            self.header.drop_message(&mut message, reason);
        }
    }
}

struct OneReader<'a, F> {
    chain: &'a Chain,
    has_handler: F,
    out: &'a mut Envelope,
    exit: Option<Exit>,
}

impl<F: FnMut(Tag) -> bool> Reader<Envelope> for OneReader<'_, F> {
    #[inline(always)]
    fn choose(&mut self, tag: Tag) -> Option<Exit> {
        Some(self.chain.exit_for(tag, (self.has_handler)(tag)))
    }

    #[inline(always)]
    fn consume(&mut self, message: Envelope, exit: Exit) {
        // It is empty. Not dropping it lets the message be copied straight there.
        std::mem::forget(std::mem::replace(self.out, message));
        self.exit = Some(exit);
    }
}

struct BatchReader<'a> {
    chain: &'a Chain,
    batch: &'a mut PayloadArray,
    odd: &'a mut Envelope,
}

impl Reader<Envelope> for BatchReader<'_> {
    #[inline(always)]
    fn choose(&mut self, tag: Tag) -> Option<Exit> {
        Some(self.chain.exit_for(tag, tag.ty() == Some(self.batch.ty()) && tag.is_surely_movable()))
    }

    #[inline(always)]
    fn consume(&mut self, mut message: Envelope, exit: Exit) {
        if exit == Exit::SetAside || !self.batch.push(&mut message) {
            *self.odd = message;
        }
    }
}
