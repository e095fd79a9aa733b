//! The way out of a mailbox: what the gate's holder does to release the next permits.

use std::ptr::NonNull;

use super::{Actor, Entry, LAST, Mailbox, Message, Permit, Revocation, SEALED, SHARING};
use crate::sync::Context;
use crate::sync::context::address_of;
use crate::sys::fifo::Fifo;

/// Once a thread has released this many shared permits in a row, it takes no further batch.
const LONGEST_RUN: usize = 1024;
/// How many jobs ahead a message is fetched into the cache.
const LOOK_AHEAD: u16 = 6;

/// Holds the gate of a leader whose head is vacant. Its methods that take `self` may let the mailbox end, so it has no
/// lifetime that could outlast them.
pub(super) struct Holder<T: Actor>(NonNull<Mailbox<T>>);

/// Holds the gate of a leader whose head is filled.
pub(super) struct Filled<T: Actor>(Holder<T>);

// SAFETY: the mailbox is Sync, and `fetch` sends a biased gate back to its thread.
unsafe impl<T: Actor> Send for Holder<T> {}

impl<T: Actor> Holder<T> {
    /// # Safety
    /// The caller has the gate of `mailbox`, whose head is vacant, and gives it to the result. The mailbox is alive for
    /// as long as the result is: it or a follower has not ended, or the caller keeps it.
    #[inline(always)]
    pub unsafe fn assume(mailbox: &Mailbox<T>) -> Holder<T> {
        Holder(mailbox.into())
    }

    #[inline(always)]
    pub fn mailbox(&self) -> &Mailbox<T> {
        // SAFETY: no last job can end without the gate, so what `assume` required still holds.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn fill(self, entry: Entry<T>) -> Filled<T> {
        // SAFETY: the head belongs to the holder, and is vacant.
        unsafe { (*self.mailbox().head.for_write()).write(entry) };
        Filled(self)
    }

    /// For a gate that is not biased, or is biased to this thread.
    #[inline(always)]
    pub fn batch(&mut self) -> &mut Fifo<Entry<T>> {
        // SAFETY: the batch belongs to the holder. Every caller has ruled another thread's bias out, and runs no code
        // that could push before the reference is gone.
        unsafe { &mut *self.mailbox().batch.for_write() }
    }

    /// Dispatches every permit that may go now. `alive` is the caller's own reference to the mailbox.
    pub fn schedule(self, alive: &Mailbox<T>) {
        if let Some(permit) = Context::with(|context| self.advance(context)) {
            permit.dispatch_from(alive);
        }
    }

    /// Dispatches the shared permits that may go now, and returns the exclusive one, if one may go.
    #[inline(always)]
    pub fn advance(self, context: &Context) -> Option<Permit<T>> {
        self.fetch(context)?.release(context)
    }

    /// Releases a job that found the mailbox empty. A shared one goes past the head, whose cache lines the workers are
    /// writing to. The caller keeps the mailbox alive.
    #[inline(never)]
    pub fn release_new(self, entry: Entry<T>) {
        if !self.is_shared(&entry) {
            return Context::with(|context| self.fill(entry).release(context)).into_iter().for_each(Permit::dispatch);
        }
        // SAFETY: the caller's own reference outlasts this call.
        let mailbox = unsafe { self.0.as_ref() };
        let permit = self.share(entry);
        let is_released = mailbox.gate.try_release();
        T::dispatch(mailbox, permit);
        if !is_released {
            self.schedule(mailbox);
        }
    }

    fn is_shared(&self, entry: &Entry<T>) -> bool {
        let target = entry.target();
        // SAFETY: the target is sealed and this holds its gate, so no exclusive access to its state exists.
        entry.code & LAST == 0
            && target.has(SEALED)
            && unsafe {
                T::is_shared(
                    target,
                    &*target.state.for_read(),
                    &*target.handlers.for_read(),
                    entry.code,
                    &entry.message,
                )
            }
    }

    #[inline(always)]
    fn share(&self, entry: Entry<T>) -> Permit<T> {
        Permit::shared(entry, self.mailbox().gate.add_shared())
    }

    /// Moves the next job into the head. If there is none, it releases the gate, or lets a biased one rest.
    #[inline(always)]
    pub fn fetch(mut self, context: &Context) -> Option<Filled<T>> {
        let mailbox = self.mailbox();
        // The gate is on the senders' cache line, so it is left alone where there can be no bias to another thread.
        let local = mailbox.executor_ref().and_then(|bound| bound.local.as_deref());
        if local.is_some_and(|local| !local.is_held()) && mailbox.gate.is_biased() {
            Revocation::send_back(self);
            return None;
        }
        let head = mailbox.head.for_write();
        // SAFETY: the head belongs to the holder.
        if self.batch().pop_into(unsafe { &mut *head }) {
            if let Some(coming) = self.batch().peek(LOOK_AHEAD) {
                coming.message.prefetch();
            }
            return Some(Filled(self));
        }
        let mailbox = self.mailbox();
        if mailbox.gate.is_biased() {
            mailbox.is_resting.set(true);
            return None;
        }
        if mailbox.gate.try_release() { None } else { self.fetch_from_backlog(context) }
    }

    #[inline(never)]
    fn fetch_from_backlog(mut self, context: &Context) -> Option<Filled<T>> {
        let (last_mailbox, delay) = &context.stream;
        if last_mailbox.replace(address_of(self.mailbox())) == address_of(self.mailbox()) {
            delay.wait();
        } else {
            delay.reset();
        }
        loop {
            let mut queued = self.mailbox().backlog.lock();
            let (mut batch, arrivals) = (std::mem::take(&mut queued.jobs), std::mem::take(&mut queued.arrivals));
            self.mailbox().gate.clear_queued();
            drop(queued);
            batch.prefetch();
            delay.took(arrivals);
            if let Some(first) = batch.pop() {
                *self.batch() = batch;
                return Some(self.fill(first));
            }
            if self.mailbox().gate.try_release() {
                return None;
            }
        }
    }

    /// Like `fetch` with an empty batch, but releases the shared jobs on the way. Senders can refill the backlog as fast
    /// as those are dispatched, which would keep this thread for as long as they go on. So they are shut out for
    /// most of the time, in stretches that grow only while the backlog does not shrink.
    #[cold]
    fn fetch_past_shared(self) -> Option<Filled<T>> {
        let (mut permits, mut queued) = (Fifo::default(), self.mailbox().backlog.lock());
        let (mut stretch, mut left_of_stretch, mut backlog_before) = (LONGEST_RUN, LONGEST_RUN, queued.arrivals);
        let exclusive = loop {
            let Some(entry) = queued.jobs.pop() else { break None };
            queued.arrivals = queued.arrivals.saturating_sub(1);
            if !self.is_shared(&entry) {
                break Some(entry);
            }
            permits.push_with(|| self.share(entry));
            left_of_stretch -= 1;
            if left_of_stretch == 0 {
                drop(queued);
                std::iter::from_fn(|| permits.pop()).take(LONGEST_RUN / 8).for_each(Permit::dispatch);
                queued = self.mailbox().backlog.lock();
                if queued.arrivals >= backlog_before {
                    stretch *= 2;
                }
                (left_of_stretch, backlog_before) = (stretch, queued.arrivals);
            }
        };
        if exclusive.is_none() {
            self.mailbox().gate.clear_queued();
            // The permits that this run has released may all have ended, but no last job gets past the lock.
            assert!(self.mailbox().gate.try_release(), "nothing is queued while the lock is held");
        }
        drop(queued);
        std::iter::from_fn(|| permits.pop()).for_each(Permit::dispatch);
        exclusive.map(|entry| self.fill(entry))
    }
}

impl<T: Actor> Filled<T> {
    /// # Safety
    /// As for `Holder::assume`, with the head filled.
    #[inline(always)]
    pub unsafe fn assume(mailbox: &Mailbox<T>) -> Filled<T> {
        Filled(Holder(mailbox.into()))
    }

    /// For a mailbox that has no shared permit out.
    #[inline(always)]
    pub fn into_permit(self) -> Permit<T> {
        Permit::exclusive(self.0.0)
    }

    /// Drops the job where it lies.
    #[inline(always)]
    pub fn clear(self) -> Holder<T> {
        // SAFETY: the head is filled, and counts as vacant from here on.
        unsafe { (*self.0.mailbox().head.for_write()).assume_init_drop() };
        self.0
    }

    /// Moves the job out.
    pub fn take(self) -> (Holder<T>, Entry<T>) {
        // SAFETY: the head is filled, and counts as vacant from here on.
        let entry = unsafe { (*self.0.mailbox().head.for_write()).assume_init_read() };
        (self.0, entry)
    }

    #[inline(always)]
    pub fn release(self, context: &Context) -> Option<Permit<T>> {
        if self.0.mailbox().has(SHARING) { self.release_shared(context) } else { Some(self.into_permit()) }
    }

    #[inline(never)]
    fn release_shared(mut self, context: &Context) -> Option<Permit<T>> {
        for released in 1.. {
            let (mut holder, entry) = self.take();
            if !holder.is_shared(&entry) {
                self = holder.fill(entry);
                break;
            }
            // SAFETY: the target's last job needs the gate, which is held until after the call.
            let target = unsafe { entry.target.as_ref() };
            T::dispatch(target, holder.share(entry));
            let has_done_enough =
                released >= LONGEST_RUN && !holder.mailbox().gate.is_biased() && holder.batch().is_empty();
            self = if has_done_enough { holder.fetch_past_shared() } else { holder.fetch(context) }?;
        }
        let mailbox = self.0.mailbox();
        mailbox.gate.settle(&mailbox.shared).then(|| self.into_permit())
    }
}
