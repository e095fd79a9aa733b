//! One timer: what it does when it is due, and the handles that cancel it.
//!
//! Invariant: the ticket is made before a firing touches the slot, and a cancel looks for it after touching the slot.
//! So either the firing finds the slot ended, or the cancel finds the ticket and voids the tick.

use std::alloc::Layout;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use super::arena::{self, Arena};
use super::shard::Shard;
use super::slot::Slot;
use crate::mbox::Mbox;
use crate::message::{Envelope, Tick, Ticket};
use crate::sys::blocks;
use crate::sys::fork::Generation;
use crate::sys::sync::{AcqRel, Acquire, AtomicU8, AtomicU32, Relaxed};

pub(super) enum Job {
    Send { to: Mbox, message: Envelope },
    Call { shard: Arc<Shard>, call: Box<dyn FnOnce() + Send> },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// It has no handle.
    Detached,
    /// A cancel does not reach what it has set off.
    Plain,
    Cancellable,
}

/// What a timer is made with.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// 0 for once.
    pub period: u64,
    pub generation: Generation,
    pub shard: u8,
    pub mode: Mode,
}

pub struct Timer {
    pub(super) job: Slot<Job>,
    pub(super) terms: Terms,
    ticket: OnceLock<Arc<Ticket>>,
    /// Together the handles are one owner.
    handles: AtomicU32,
    owners: AtomicU8,
    is_in_arena: bool,
}

const _: () = assert!(size_of::<Timer>() <= arena::CELL);

/// Keeps a timer's memory, for its schedule, for a firing, or for its handles.
pub(super) struct Owner(NonNull<Timer>);

// SAFETY: it is a counted reference to a timer, which is Send and Sync.
unsafe impl Send for Owner {}

impl Owner {
    /// Makes a timer, and its first handle unless it is detached.
    #[inline(always)]
    pub fn new(arena: Option<&mut Arena>, terms: Terms, job: impl FnOnce() -> Job) -> (Owner, Option<TimerHandle>) {
        let (cell, has_handle) = (arena.and_then(Arena::allocate), terms.mode != Mode::Detached);
        let place = cell.unwrap_or_else(|| blocks::allocate(Layout::new::<Timer>())).cast();
        let (handles, owners) = (AtomicU32::new(1), AtomicU8::new(1 + u8::from(has_handle)));
        let (job, ticket, is_in_arena) = (Slot::new(job()), OnceLock::new(), cell.is_some());
        // SAFETY: the place is fresh and fits a timer.
        unsafe { place.write(Timer { job, terms, ticket, handles, owners, is_in_arena }) };
        (Owner(place), has_handle.then(|| TimerHandle(place)))
    }
}

impl Deref for Owner {
    type Target = Timer;

    fn deref(&self) -> &Timer {
        // SAFETY: this owner keeps the timer alive.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for Owner {
    fn clone(&self) -> Owner {
        // Relaxed: this owner keeps the timer alive.
        self.owners.fetch_add(1, Relaxed);
        Owner(self.0)
    }
}

impl Drop for Owner {
    #[inline]
    fn drop(&mut self) {
        // Acquire, AcqRel: pair with the other owners' decrements. Nobody can add to an only owner that is dropped.
        if self.owners.load(Acquire) == 1 || self.owners.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: this was the last owner, and the flag tells where the memory came from.
            unsafe {
                if self.is_in_arena {
                    self.0.drop_in_place();
                    arena::free(self.0.cast());
                } else {
                    blocks::destroy(self.0);
                }
            }
        }
    }
}

impl Job {
    /// The job of one period.
    fn repeat(&self) -> Option<Job> {
        let Job::Send { to, message } = self else { return None };
        Some(Job::Send { to: to.clone(), message: message.duplicate() })
    }
}

impl Timer {
    /// Never waits. Once it has returned, no handler or reader begins on a tick of this timer.
    pub fn cancel(&self) {
        if self.terms.generation.is_inherited() {
            return;
        }
        let job = self.job.end();
        if let Some(ticket) = self.ticket.get() {
            ticket.cancel();
        }
        match &job {
            Some(Job::Send { to, .. }) => {
                super::of(&to.ledger)
                    .map_or((), |timers| timers.shards[usize::from(self.terms.shard)].note_cancelled());
            }
            Some(Job::Call { shard, .. }) => shard.note_cancelled(),
            None => {}
        }
    }

    /// Whether it is yet to fire, or to fire again.
    pub fn is_active(&self) -> bool {
        !self.terms.generation.is_inherited() && !self.job.has_ended()
    }

    /// `skipped` periods have passed without a firing since the last one.
    pub(super) fn fire(&self, skipped: u64) {
        let ticket = (self.terms.mode == Mode::Cancellable).then(|| self.ticket.get_or_init(Arc::default));
        match if self.terms.period == 0 { self.job.end() } else { self.job.lend(Job::repeat).flatten() } {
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

// SAFETY: it is a counted reference to a timer, which is Send and Sync.
unsafe impl Send for TimerHandle {}
// SAFETY: as above.
unsafe impl Sync for TimerHandle {}

impl TimerHandle {
    /// Drops the handle, but leaves the timer running if it is the last.
    pub fn detach(self) {
        ManuallyDrop::new(self).give_up(|_| {});
    }

    /// The last use of this handle.
    #[inline]
    fn give_up(&mut self, if_last: impl FnOnce(&Timer)) {
        // Acquire, AcqRel: pair with the other handles' decrements. Nobody can add to an only handle that is dropped.
        let is_last = self.handles.load(Acquire) == 1 || self.handles.fetch_sub(1, AcqRel) == 1;
        if is_last && !self.terms.generation.is_inherited() {
            if_last(self);
            drop(Owner(self.0));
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
