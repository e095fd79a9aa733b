//! One timer: what it does when it is due, and the handles that cancel it.
//!
//! Invariant: the token is made before a firing asks for the job, and a cancel looks for it after its end.
//! So either the firing finds the timer ended, or the cancel finds the token and voids the tick.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use super::arena::{self, Cell};
use super::custody::Custody;
use super::shard::Shard;
use crate::mbox::Mbox;
use crate::message::{CancelToken, Envelope, Tick};
use crate::sync::{AcqRel, Acquire, AtomicPtr, AtomicU32, Relaxed, Release};
use crate::sys::blocks;
use crate::sys::fork::Generation;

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
    /// Never written again. `custody` says who may read it, or move it out.
    job: UnsafeCell<MaybeUninit<Job>>,
    custody: Custody,
    pub(super) terms: Terms,
    /// One count of an `Arc`, made by the first firing of a cancellable timer.
    token: AtomicPtr<CancelToken>,
    handles: AtomicU32,
    /// Its number in an arena, or 0 if it is in a block.
    cell: u16,
}

// SAFETY: the custody gives the job, which is Send, to one thread at a time.
unsafe impl Sync for Timer {}

#[cfg(not(feature = "loom"))]
const _: () = assert!(size_of::<Timer>() <= arena::CELL);

/// Keeps a timer's memory, for its schedule, for a firing, or for its handles.
pub(super) struct Owner(NonNull<Timer>);

// SAFETY: it is a counted reference to a timer, which is Send and Sync.
unsafe impl Send for Owner {}

impl Owner {
    /// Makes a timer, in a new cell or else in a block, and its first handle unless it is detached.
    #[inline(always)]
    pub fn new(cell: Option<Cell>, terms: Terms, job: impl FnOnce() -> Job) -> (Owner, Option<TimerHandle>) {
        let has_handle = terms.mode != Mode::Detached;
        let (place, cell) = cell.unwrap_or_else(|| (blocks::allocate(Layout::new::<Timer>()), 0));
        let (place, handles, custody) = (place.cast(), AtomicU32::new(1), Custody::new(1 + u8::from(has_handle)));
        let (job, token) = (UnsafeCell::new(MaybeUninit::new(job())), AtomicPtr::new(null_mut()));
        // SAFETY: the place is fresh and fits a timer.
        unsafe { place.write(Timer { job, custody, terms, token, handles, cell }) };
        (Owner(place), has_handle.then(|| TimerHandle(place)))
    }

    /// A timer that fires once and still has its job has no tick to void, so one atomic step does both.
    #[inline(always)]
    fn cancel_and_leave(self) {
        let (timer, job, terms) = (self.0, self.copy_job(), self.terms);
        // SAFETY: this owner keeps the timer until the step succeeds, and then the copy is the job.
        unsafe {
            if terms.period == 0 && timer.as_ref().custody.end_and_leave() {
                std::mem::forget(self);
                return job.assume_init().note_cancelled(terms.shard);
            }
        }
        self.cancel();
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
        self.custody.join();
        Owner(self.0)
    }
}

impl Drop for Owner {
    #[inline]
    fn drop(&mut self) {
        if self.custody.leave() {
            let cell = self.cell;
            // SAFETY: this was the last owner, and the number tells where the memory came from.
            unsafe {
                if cell == 0 {
                    blocks::destroy(self.0);
                } else {
                    self.0.drop_in_place();
                    arena::free((self.0.cast(), cell));
                }
            }
        }
    }
}

impl Job {
    #[inline(always)]
    fn note_cancelled(&self, shard: u8) {
        match self {
            Job::Send { to, .. } => {
                super::of(&to.header().env)
                    .iter()
                    .for_each(|timers| timers.shards[usize::from(shard)].note_cancelled());
            }
            Job::Call { shard, .. } => shard.note_cancelled(),
        }
    }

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
        let job = self.end();
        // SAFETY: the timer keeps its token. Acquire: pairs with the store in `share_token`.
        if let Some(token) = unsafe { self.token.load(Acquire).as_ref() } {
            token.cancel();
        }
        job.inspect(|job| job.note_cancelled(self.terms.shard));
    }

    /// Whether it is yet to fire, or to fire again.
    pub fn is_active(&self) -> bool {
        !self.terms.generation.is_inherited() && !self.has_ended()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.custody.has_ended()
    }

    pub(super) fn end(&self) -> Option<Job> {
        // SAFETY: the custody has given the job to this call.
        self.custody.end().then(|| unsafe { self.copy_job().assume_init() })
    }

    fn repeat(&self) -> Option<Job> {
        // SAFETY: a borrower has the job to itself, and keeps it if the custody says so.
        self.custody.borrow().then(|| unsafe {
            let repeated = (*self.job.get()).assume_init_ref().repeat();
            drop(self.custody.give_back().then(|| self.copy_job().assume_init()));
            repeated
        })?
    }

    #[inline(always)]
    fn copy_job(&self) -> MaybeUninit<Job> {
        // SAFETY: nobody writes to it.
        unsafe { self.job.get().read() }
    }

    /// Only the firing thread calls this.
    fn share_token(&self) -> Arc<CancelToken> {
        // Relaxed: firings are in sequence. Release: pairs with the load in `cancel`.
        if self.token.load(Relaxed).is_null() {
            self.token.store(Arc::into_raw(Arc::<CancelToken>::default()).cast_mut(), Release);
        }
        // SAFETY: the timer keeps its count.
        Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(self.token.load(Relaxed)) }))
    }

    /// `skipped` periods have passed without a firing since the last one.
    pub(super) fn fire(&self, skipped: u64) {
        let token = (self.terms.mode == Mode::Cancellable && !self.has_ended()).then(|| self.share_token());
        match if self.terms.period == 0 { self.end() } else { self.repeat() } {
            Some(Job::Send { to, mut message }) => {
                if let Some(token) = token {
                    message.metadata_mut().tick = Some(Tick::new(token, skipped));
                }
                to.post(&mut message);
            }
            Some(Job::Call { call, .. }) => call(),
            None => {}
        }
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        drop(self.end());
        // SAFETY: this is the timer's count. Relaxed: the custody has ordered the store.
        drop(NonNull::new(self.token.load(Relaxed)).map(|token| unsafe { Arc::from_raw(token.as_ptr()) }));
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
        ManuallyDrop::new(self).give_up(drop);
    }

    /// The last use of this handle.
    #[inline]
    fn give_up(&mut self, if_last: impl FnOnce(Owner)) {
        // Acquire, AcqRel: pair with the other handles' decrements. Nobody can add to an only handle that is dropped.
        let is_last = self.handles.load(Acquire) == 1 || self.handles.fetch_sub(1, AcqRel) == 1;
        if is_last && !self.terms.generation.is_inherited() {
            if_last(Owner(self.0));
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
        self.give_up(Owner::cancel_and_leave);
    }
}
