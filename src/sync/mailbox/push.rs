//! The way into a mailbox.

use std::sync::Arc;

use super::gate::Announced;
use super::release::Holder;
use super::{Actor, CLOSED, Entry, LAST, Mailbox, Permits, Queued, RESTRICTED, Revocation, SEQUENCED, SHARING};
use crate::sync::{Backoff, Context, SpinGuard, context};
use crate::sys::cache;

const DEEP_BACKLOG: u64 = 1024;

/// Why a job was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Restricted,
    Closed,
    NoMemory,
}

/// The locked backlog of a mailbox that takes jobs.
pub struct Backlog<'a, T: Actor> {
    target: &'a Mailbox<T>,
    queued: SpinGuard<'a, Queued<T>>,
}

/// A job is queued, and the lock is free again. Dropping this gets the mailbox moving, which may run user code.
pub struct Pushed<'a, T: Actor> {
    mailbox: &'a Mailbox<T>,
    duty: Announced,
}

impl<T: Actor> Drop for Pushed<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.duty {
            Announced::Nothing => {}
            Announced::Schedule => {
                // SAFETY: `announce` found the gate idle and took it for this sender.
                unsafe { Holder::assume(self.mailbox) }.schedule(self.mailbox);
                if self.mailbox.has(SEQUENCED) {
                    T::on_scheduled(self.mailbox);
                }
            }
            Announced::Revoke => Revocation::send(self.mailbox),
        }
    }
}

impl<T: Actor> Mailbox<T> {
    /// Queues a message, or leaves it with the caller. A restriction refuses it.
    #[inline(always)]
    pub fn push(&self, code: u64, message: &mut T::Message) -> Result<(), Refusal> {
        self.push_job::<true>(code, message)
    }

    /// Like `push`, for a job that does not count as a waiting message.
    #[inline]
    pub fn push_uncounted(&self, code: u64, message: &mut T::Message) -> Result<(), Refusal> {
        self.push_job::<false>(code, message)
    }

    #[inline(always)]
    fn push_job<const COUNTS: bool>(&self, code: u64, message: &mut T::Message) -> Result<(), Refusal> {
        let local = self.executor_ref().and_then(|bound| bound.local.as_deref());
        let is_stored = match local {
            Some(local) => local.with(
                #[inline(always)]
                |queue| match queue {
                    Some(queue) => self.push_biased::<COUNTS>(queue, code, message),
                    None => self.push_if_idle::<COUNTS>(code, message),
                },
            ),
            None => self.push_if_idle::<COUNTS>(code, message),
        };
        if is_stored { Ok(()) } else { self.push_to_backlog::<COUNTS>(code, message) }
    }

    /// For the thread that holds the executor's local queue. Returns false if the message must go to the backlog.
    #[inline(always)]
    fn push_biased<const COUNTS: bool>(&self, queue: &Permits<T>, code: u64, message: &mut T::Message) -> bool {
        if self.has(SHARING) {
            return self.push_if_idle::<COUNTS>(code, message);
        }
        if self.gate.is_biased_and_clear() {
            if !self.is_resting.replace(false) {
                self.push_behind_own::<COUNTS>(code, message);
                return true;
            }
        } else if !self.gate.try_bias() {
            return false;
        }
        self.count_handed::<COUNTS>();
        // SAFETY: the gate rested with this thread or was idle, so the mailbox is empty.
        let filled = unsafe { Holder::assume(self) }.fill(Entry::new(self, code, message));
        // The flag is read again, now that the last holder's changes are in sight.
        if !self.has(SHARING) {
            queue.push(filled.into_permit());
        } else if let Some(permit) = Context::with(|context| filled.release(context)) {
            queue.push(permit);
        }
        true
    }

    #[inline(never)]
    fn push_behind_own<const COUNTS: bool>(&self, code: u64, message: &mut T::Message) {
        // SAFETY: the caller has seen that the gate is biased to this thread, which so owns the batch.
        unsafe { &mut *self.batch.for_write() }.push_with(|| Entry::new(self, code, message));
        self.count_handed::<COUNTS>();
        self.note_depth();
    }

    #[inline(always)]
    fn push_if_idle<const COUNTS: bool>(&self, code: u64, message: &mut T::Message) -> bool {
        cache::prefetch_for_write(&raw const self.gate);
        cache::prefetch_for_write(&raw const self.inflow);
        if !self.gate.is_idle() {
            return false;
        }
        if !self.has(SHARING) {
            self.prefetch_head();
        }
        if !self.gate.try_acquire() {
            return false;
        }
        self.count_handed::<COUNTS>();
        // SAFETY: this thread has just taken the idle gate.
        let holder = unsafe { Holder::assume(self) };
        // The flag is read again, now that the last holder's changes are in sight.
        if self.has(SHARING) {
            self.note_depth();
            holder.release_new(Entry::new(self, code, message));
        } else {
            T::dispatch(self, holder.fill(Entry::new(self, code, message)).into_permit());
        }
        true
    }

    #[inline(never)]
    fn push_to_backlog<const COUNTS: bool>(&self, code: u64, message: &mut T::Message) -> Result<(), Refusal> {
        let mut backlog = self.lock(false)?;
        backlog.reserve()?;
        drop(if COUNTS { backlog.push_message(code, message) } else { backlog.push(code, message) });
        Ok(())
    }

    #[inline(always)]
    fn count_handed<const COUNTS: bool>(&self) {
        if COUNTS {
            self.inflow.handed.bump();
        }
    }

    /// Locks the backlog, if the mailbox is open; or, if the caller `passes` a restriction, unless it is closed.
    #[inline(always)]
    pub fn lock(&self, passes: bool) -> Result<Backlog<'_, T>, Refusal> {
        let queued = self.leader().backlog.try_lock().unwrap_or_else(|| self.lock_contended());
        if !self.has(if passes { CLOSED } else { CLOSED | RESTRICTED }) {
            return Ok(Backlog { target: self, queued });
        }
        Err(if self.has(CLOSED) { Refusal::Closed } else { Refusal::Restricted })
    }

    /// Senders that take turns at the lock move its cache line for every message, and keep the worker from a processor.
    /// So behind a deep backlog, a plain thread that loses the lock to another sender naps, as it would on any mutex.
    #[cold]
    fn lock_contended(&self) -> SpinGuard<'_, Queued<T>> {
        let queued_before = self.inflow.queued.get();
        Backoff::new().spin();
        let has_rival = self.inflow.queued.get().wrapping_sub(queued_before).cast_signed() > 1;
        if has_rival && self.depth().0 > DEEP_BACKLOG && context::may_wait() && !context::is_in_scope() {
            Backoff::nap();
        }
        self.leader().backlog.lock()
    }

    /// Refuses all pushes from now on but those that ask to pass. Returns the locked backlog if a job from before may
    /// still be waiting or running.
    pub fn restrict(&self) -> Option<Backlog<'_, T>> {
        let backlog = self.lock(true).ok()?;
        self.raise(RESTRICTED);
        self.leader().gate.close_fast_path();
        self.is_busy().then_some(backlog)
    }

    /// Whether a job may be waiting or running. Without the lock, it may be out of date.
    pub fn is_busy(&self) -> bool {
        !self.leader().gate.is_at_rest()
    }

    /// Queues the last job, unless the mailbox is closed already. An idle mailbox ends on the spot, with no job, unless
    /// it `needs_job`.
    pub fn close(&self, code: u64, message: &mut T::Message, needs_job: impl FnOnce() -> bool) {
        let Ok(mut backlog) = self.lock(true) else { return };
        self.raise(CLOSED);
        let gate = &self.leader().gate;
        gate.close_fast_path();
        // Nobody can take the gate now without the lock, so one that is at rest stays so.
        if gate.is_at_rest() && !needs_job() {
            // SAFETY: no job of this mailbox is left, and `CLOSED` lets only this call get here. It is unsealed under the
            // lock, so no pause can open it any more.
            let own = unsafe { self.take_own_count() };
            drop(backlog);
            return T::on_ended(own);
        }
        if self.has(SEQUENCED) {
            T::number(message);
        }
        backlog.queued.jobs.push_with(|| Entry { code: code | LAST, ..Entry::new(self, code, message) });
        backlog.unlock();
    }

    /// # Safety
    /// The last job has ended or is not needed, and this is called once.
    pub(super) unsafe fn take_own_count(&self) -> Arc<Mailbox<T>> {
        self.lower(super::SEALED);
        // SAFETY: this is the count that `new` set aside, and no job is left that relies on it.
        unsafe { Arc::from_raw(self.this.as_ptr()) }
    }

    #[inline(always)]
    pub(super) fn prefetch_head(&self) {
        let head = &raw const self.head;
        cache::prefetch_for_write(head);
        cache::prefetch_for_write(head.wrapping_byte_add(size_of::<Entry<T>>() - 1));
    }
}

impl<'a, T: Actor> Backlog<'a, T> {
    /// Makes sure that the next push needs no large allocation.
    #[inline(always)]
    pub fn reserve(&mut self) -> Result<(), Refusal> {
        if self.queued.jobs.try_reserve() { Ok(()) } else { Err(Refusal::NoMemory) }
    }

    /// Queues a job that counts as a waiting message, and unlocks.
    #[inline(always)]
    pub fn push_message(self, code: u64, message: &mut T::Message) -> Pushed<'a, T> {
        self.target.inflow.queued.bump();
        self.target.note_depth();
        self.push(code, message)
    }

    /// Queues a job, and unlocks.
    #[inline(always)]
    pub fn push(mut self, code: u64, message: &mut T::Message) -> Pushed<'a, T> {
        if self.target.has(SEQUENCED) {
            T::number(message);
        }
        let queued = &mut *self.queued;
        queued.jobs.push_with(|| Entry::new(self.target, code, message));
        queued.arrivals += 1;
        self.unlock()
    }

    /// For a message that waits beside the queue, and will be taken like the others.
    pub fn count_added(&self) {
        self.target.inflow.queued.bump();
        self.target.note_depth();
    }

    /// For a message that has left without being taken.
    pub fn count_removed(&self) {
        self.target.inflow.queued.set(self.target.inflow.queued.get().wrapping_sub(1));
    }

    /// How many jobs the lock guards.
    pub fn len(&self) -> usize {
        self.queued.arrivals
    }

    /// Drops those of this mailbox's jobs that `is_void` picks. Their messages must own nothing.
    pub fn purge(&mut self, mut is_void: impl FnMut(u64, &T::Message) -> bool) {
        let (mut old, queued) = (std::mem::take(&mut self.queued.jobs), &mut *self.queued);
        queued.arrivals = 0;
        while let Some(entry) = old.pop() {
            if entry.target != self.target.into() || !is_void(entry.code, &entry.message) {
                queued.jobs.push_with(|| entry);
                queued.arrivals += 1;
            }
        }
    }

    #[inline(always)]
    fn unlock(self) -> Pushed<'a, T> {
        let mailbox = self.target.leader();
        let duty = mailbox.gate.announce();
        if matches!(duty, Announced::Schedule) && mailbox.has(SEQUENCED) {
            T::on_scheduling(mailbox);
        }
        Pushed { mailbox, duty }
    }
}
