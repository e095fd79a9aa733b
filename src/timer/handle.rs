//! One timer: what it does when it is due, and the handles that cancel it.
//!
//! Invariants:
//! - A firing and a cancel both replace the state under its lock. So either the firing finds the timer cancelled, or
//!   the cancel finds the token and voids the tick.
//! - The lock is held only to move the state. Messages are sent and destroyed outside it.

use std::sync::Arc;

use super::Destination;
use super::shard::Shard;
use crate::error::{Result, Status};
use crate::message::{CancelToken, Envelope, Tick};
use crate::sync::{AcqRel, AtomicBool, AtomicU32, Relaxed, SpinLock};
use crate::sys::clock;

/// Unlike std's `Arc`, it can report that there is no memory.
pub type TimerRef = triomphe::Arc<Timer>;
pub type Call = Box<dyn FnOnce() + Send>;

/// It is split in two, so that the tag fits inside `to` and a timer stays small.
pub(super) enum TimerState {
    Once { to: Arc<dyn Destination>, message: Envelope },
    Other(OtherState),
}

pub(super) enum OtherState {
    Periodic(Arc<Periodic>),
    Call(Call),
    /// It will not fire again, but a tick may still wait in a queue.
    Fired(Arc<CancelToken>),
    Ended,
}

pub(super) struct Periodic {
    pub to: Arc<dyn Destination>,
    pub message: Envelope,
    pub period: u64,
    pub token: Arc<CancelToken>,
}

const ENDED: TimerState = TimerState::Other(OtherState::Ended);

pub struct Timer {
    state: SpinLock<TimerState>,
    shard: Arc<Shard>,
    /// How many handles C has.
    handles: AtomicU32,
    /// Whether a cancel also voids the messages that it has sent.
    has_ticks: bool,
    /// Repeats what the state says, for the sweep. Relaxed: whoever relies on it takes the lock.
    is_pending: AtomicBool,
}

#[cfg(not(feature = "loom"))]
const _: () = assert!(size_of::<Timer>() <= 96);

impl Timer {
    /// It starts with one handle.
    #[inline(always)]
    pub(super) fn new(shard: &Arc<Shard>, has_ticks: bool) -> Result<TimerRef> {
        let (state, handles, is_pending) = (SpinLock::new(ENDED), AtomicU32::new(1), AtomicBool::new(true));
        let timer = Timer { state, shard: shard.clone(), handles, has_ticks, is_pending };
        TimerRef::try_new(timer).map_err(|_| Status::NoResources.into())
    }

    #[inline(always)]
    pub(super) fn arm(&self, state: TimerState) {
        // It replaces `ENDED`, which owns nothing.
        std::mem::forget(std::mem::replace(&mut *self.state.lock(), state));
    }

    /// Whether the timer is yet to fire, or to fire again.
    pub fn is_active(&self) -> bool {
        !self.shard.generation.is_inherited() && self.is_pending()
    }

    pub(super) fn is_pending(&self) -> bool {
        self.is_pending.load(Relaxed)
    }

    /// Once this has returned, no handler or reader begins on a tick of this timer. It waits for no firing.
    #[inline]
    pub fn cancel(&self) {
        if self.shard.generation.is_inherited() {
            return;
        }
        let mut state = self.state.lock();
        if let Some(token) = state.token() {
            token.cancel();
        }
        let was_pending = self.is_pending();
        self.is_pending.store(false, Relaxed);
        let ended = std::mem::replace(&mut *state, ENDED);
        drop(state);
        if was_pending {
            self.shard.note_cancelled();
        }
        drop(ended);
    }

    /// Stops the timer, and leaves alone the ticks that it has sent.
    pub(super) fn end(&self) {
        let mut state = self.state.lock();
        let next = state.token().map_or(ENDED, |token| TimerState::Other(OtherState::Fired(token.clone())));
        self.is_pending.store(false, Relaxed);
        let ended = std::mem::replace(&mut *state, next);
        drop(state);
        drop(ended);
    }

    pub fn add_handle(&self) {
        // Relaxed: the caller has a handle already.
        self.handles.fetch_add(1, Relaxed);
    }

    /// Returns whether that was the last.
    pub fn remove_handle(&self) -> bool {
        // AcqRel: pairs with the other removals, so that every use of a handle comes before the last one's cancel.
        self.handles.fetch_sub(1, AcqRel) == 1
    }

    /// Fires the timer, which was due at `due`. A periodic one first calls `repeat` with its next time.
    pub(super) fn fire(&self, due: u64, now: u64, repeat: impl FnOnce(u64)) {
        let mut state = self.state.lock();
        if let TimerState::Other(OtherState::Periodic(periodic)) = &*state {
            let periodic = periodic.clone();
            drop(state);
            // The rate is fixed: lateness skips periods, and does not move later ticks.
            let skipped = (now - due) / periodic.period;
            repeat(clock::after(due + skipped * periodic.period, periodic.period));
            let mut message = periodic.message.duplicate();
            message.metadata_mut().tick = Some(Tick::new(periodic.token.clone(), skipped));
            return periodic.to.fire(&mut message);
        }
        if !self.is_pending() {
            return;
        }
        let token = self.has_ticks.then(Arc::<CancelToken>::default);
        let next = token.clone().map_or(ENDED, |token| TimerState::Other(OtherState::Fired(token)));
        self.is_pending.store(false, Relaxed);
        let due_state = std::mem::replace(&mut *state, next);
        drop(state);
        match due_state {
            TimerState::Once { to, mut message } => {
                if let Some(token) = token {
                    message.metadata_mut().tick = Some(Tick::new(token, 0));
                }
                to.fire(&mut message);
            }
            TimerState::Other(OtherState::Call(call)) => call(),
            TimerState::Other(_) => {}
        }
    }
}

impl TimerState {
    #[inline]
    fn token(&self) -> Option<&Arc<CancelToken>> {
        match self {
            TimerState::Other(OtherState::Periodic(periodic)) => Some(&periodic.token),
            TimerState::Other(OtherState::Fired(token)) => Some(token),
            _ => None,
        }
    }
}

/// The library's own handle to a timer. Dropping it cancels.
#[must_use = "dropping the handle cancels the timer"]
pub struct TimerHandle(pub(super) Option<TimerRef>);

impl TimerHandle {
    /// Leaves the timer running.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for TimerHandle {
    fn drop(&mut self) {
        if let Some(timer) = &self.0 {
            timer.cancel();
        }
    }
}
