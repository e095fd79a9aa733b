//! One timer: what it does when it is due, and the handles that cancel it.
//!
//! Invariant: the ticket is made before a firing touches the slot, and a cancel looks for it after touching the slot.
//! So either the firing finds the slot ended, or the cancel finds the ticket and voids the tick.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use super::slot::Slot;
use crate::ledger::Ledger;
use crate::mbox::Mbox;
use crate::message::{Envelope, Tick, Ticket};
use crate::sys::fork::Generation;
use crate::sys::sync::{AcqRel, Acquire, AtomicU32, Relaxed};

pub(super) enum Job {
    Send { to: Mbox, message: Envelope },
    Call { ledger: Arc<Ledger>, call: Box<dyn FnOnce() + Send> },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// What it sends cannot be recalled.
    Plain,
    Cancellable,
}

pub struct Timer {
    pub(super) job: Slot<Job>,
    /// 0 for once.
    pub(super) period: u64,
    ticket: OnceLock<Arc<Ticket>>,
    /// Together the handles own one count of the timer's `Arc`.
    handles: AtomicU32,
    generation: Generation,
    mode: Mode,
}

impl Job {
    pub(super) fn ledger(&self) -> &Arc<Ledger> {
        match self {
            Job::Send { to, .. } => &to.ledger,
            Job::Call { ledger, .. } => ledger,
        }
    }

    /// The job of one period.
    fn repeat(&self) -> Option<Job> {
        let Job::Send { to, message } = self else { return None };
        Some(Job::Send { to: to.clone(), message: message.duplicate() })
    }
}

impl Timer {
    pub(super) fn new(job: Job, period: u64, mode: Mode) -> Arc<Timer> {
        let (handles, generation) = (AtomicU32::new(1), job.ledger().generation);
        Arc::new(Timer { job: Slot::new(job), period, ticket: OnceLock::new(), handles, generation, mode })
    }

    /// Never waits. Once it has returned, no handler or reader begins on a tick of this timer.
    pub fn cancel(&self) {
        if self.generation.is_inherited() {
            return;
        }
        let job = self.job.end();
        if let Some(ticket) = self.ticket.get() {
            ticket.cancel();
        }
        if let Some(timers) = job.as_ref().and_then(|job| super::of(job.ledger()).ok()) {
            timers.note_cancelled();
        }
    }

    /// Whether it is yet to fire, or to fire again.
    pub fn is_active(&self) -> bool {
        !self.generation.is_inherited() && !self.job.has_ended()
    }

    /// `skipped` periods have passed without a firing since the last one.
    pub(super) fn fire(&self, skipped: u64) {
        let ticket = (self.mode == Mode::Cancellable).then(|| self.ticket.get_or_init(Arc::default));
        match if self.period == 0 { self.job.end() } else { self.job.lend(Job::repeat).flatten() } {
            Some(Job::Send { to, mut message }) => {
                if let Some(ticket) = ticket {
                    message.extras_mut().tick = Some(Tick::new(ticket.clone(), skipped));
                }
                to.post(&mut message);
            }
            Some(Job::Call { call, .. }) => call(),
            None => {}
        }
    }
}

/// A counted handle. Dropping the last one cancels the timer.
#[must_use = "dropping the handle cancels the timer"]
pub struct TimerHandle(NonNull<Timer>);

// SAFETY: it is an `Arc` of a timer, which is Send and Sync.
unsafe impl Send for TimerHandle {}
// SAFETY: as above.
unsafe impl Sync for TimerHandle {}

impl TimerHandle {
    /// The timer's first handle.
    pub(super) fn new(timer: Arc<Timer>) -> TimerHandle {
        TimerHandle(NonNull::new(Arc::into_raw(timer).cast_mut()).expect("an Arc is not null"))
    }

    /// Drops the handle, but leaves the timer running if it is the last.
    pub fn detach(self) {
        ManuallyDrop::new(self).give_up(|_| {});
    }

    /// The last use of this handle.
    #[inline]
    fn give_up(&mut self, if_last: impl FnOnce(&Timer)) {
        // Acquire, AcqRel: pair with the other handles' decrements. Nobody can add to an only handle that is dropped.
        let is_last = self.handles.load(Acquire) == 1 || self.handles.fetch_sub(1, AcqRel) == 1;
        if is_last && !self.generation.is_inherited() {
            if_last(self);
            // SAFETY: the last handle gives up the count that the first was made from.
            drop(unsafe { Arc::from_raw(self.0.as_ptr()) });
        }
    }

    pub fn into_raw(self) -> NonNull<Timer> {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `timer` came from `into_raw`, and gives up that count.
    pub unsafe fn from_raw(timer: NonNull<Timer>) -> TimerHandle {
        TimerHandle(timer)
    }
}

impl Deref for TimerHandle {
    type Target = Timer;

    fn deref(&self) -> &Timer {
        // SAFETY: the handles keep the timer alive.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for TimerHandle {
    fn clone(&self) -> TimerHandle {
        // Relaxed: this handle keeps the timer alive.
        self.handles.fetch_add(1, Relaxed);
        TimerHandle(self.0)
    }
}

impl Drop for TimerHandle {
    fn drop(&mut self) {
        self.give_up(Timer::cancel);
    }
}
