//! One timer: what it does when it is due, and the handles that cancel it.
//!
//! Invariants:
//! - A firing and a cancel both replace the state under its lock. So either the firing finds the timer cancelled, or
//!   the cancel finds the token and voids the tick.
//! - The lock is held only to move the state. Messages are sent and destroyed outside it.

use std::sync::Arc;

use super::Destination;
use super::shard::Shard;
use crate::message::{CancelToken, Envelope, Tick};
use crate::sync::{AcqRel, Acquire, AtomicBool, AtomicU32, Relaxed, SpinLock, context};
use crate::sys::{clock, sanitizer};

/// Unlike std's `Arc`, it can report that there is no memory.
pub type TimerRef = triomphe::Arc<Timer>;
pub type Call = Box<dyn FnOnce() + Send>;

pub(super) enum TimerState {
    Once {
        to: Arc<dyn Destination>,
        message: Envelope,
    },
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

// A smaller one would land in glibc's fast bins, and the host's next large `malloc` would have to merge a whole burst.
#[cfg(all(not(feature = "loom"), target_pointer_width = "64"))]
const _: () = assert!(size_of::<Timer>() == 112);

impl Drop for Timer {
    fn drop(&mut self) {
        // `TimerRef` orders its last owner by a fence after its count, which lies just before the timer.
        sanitizer::note_acquire_fence(context::address_of(self) - align_of::<Timer>());
    }
}

impl Timer {
    /// A timer with nothing to do yet, and no other owner.
    pub(super) fn blank(shard: &Arc<Shard>) -> Option<TimerRef> {
        let (state, shard) = (SpinLock::new(TimerState::Ended), shard.clone());
        let timer =
            Timer { state, shard, handles: AtomicU32::new(0), has_ticks: false, is_pending: AtomicBool::new(false) };
        TimerRef::try_new(timer).ok()
    }

    /// Starts a blank or cancelled timer, with one handle.
    #[inline(always)]
    pub(super) fn arm(&mut self, has_ticks: bool, state: impl FnOnce() -> TimerState) {
        (self.handles, self.has_ticks, self.is_pending) = (AtomicU32::new(1), has_ticks, AtomicBool::new(true));
        match self.state.get_mut() {
            // This owns nothing, and saying so saves a call.
            old @ TimerState::Ended => std::mem::forget(std::mem::replace(old, state())),
            old => *old = state(),
        }
    }

    /// Whether the timer is yet to fire, or has a tick that a cancel would void.
    pub fn is_active(&self) -> bool {
        if self.shard.generation.is_inherited() {
            return false;
        }
        match &*self.state.lock() {
            TimerState::Once { to, .. } => !to.has_ended(),
            TimerState::Periodic(periodic) => !periodic.to.has_ended() || periodic.token.has_outstanding(),
            TimerState::Call(_) => true,
            TimerState::Fired(token) => token.has_outstanding(),
            TimerState::Ended => false,
        }
    }

    pub(super) fn is_pending(&self) -> bool {
        self.is_pending.load(Relaxed)
    }

    /// Stops the timer and voids its ticks, as far as `Tick::begin` allows. It waits for no firing.
    #[inline]
    pub fn cancel(&self) {
        if self.shard.generation.is_inherited() {
            return;
        }
        let ended = self.stop();
        if let Some(token) = ended.token() {
            token.cancel(context::find(|scope| scope.agent_handle()).map(|agent| agent.addr()));
        }
        match ended {
            TimerState::Fired(_) | TimerState::Ended => {}
            // Dropping this runs no user code.
            TimerState::Once { ref to, ref message } if !message.owns_resources() && Arc::strong_count(to) > 1 => {
                self.shard.note_cancelled();
            }
            _ => {
                self.shard.note_cancelled();
                context::drop_without_recursion(ended);
            }
        }
    }

    /// Stops the timer, and leaves alone the ticks that it has sent.
    pub(super) fn end(&self) {
        drop(self.stop());
    }

    /// Returns the state that it had.
    #[inline(always)]
    fn stop(&self) -> TimerState {
        let mut state = self.state.lock();
        let next = state.token().cloned().map_or(TimerState::Ended, TimerState::Fired);
        self.is_pending.store(false, Relaxed);
        std::mem::replace(&mut *state, next)
    }

    pub fn add_handle(&self) {
        // Relaxed: the caller has a handle already.
        self.handles.fetch_add(1, Relaxed);
    }

    /// Returns whether that was the last.
    pub fn remove_handle(&self) -> bool {
        // Acquire, AcqRel: pair with the other removals, so that every use of a handle comes before the last one's
        // cancel. Nobody can add to an only handle while it is removed.
        self.handles.load(Acquire) == 1 || self.handles.fetch_sub(1, AcqRel) == 1
    }

    /// Fires the timer, which was due at `due`. A periodic one first calls `repeat` with its next time.
    pub(super) fn fire(&self, due: u64, now: u64, repeat: impl FnOnce(u64)) {
        let mut state = self.state.lock();
        if let TimerState::Periodic(periodic) = &*state {
            let periodic = periodic.clone();
            drop(state);
            // The rate is fixed: lateness skips periods, and does not move later ticks.
            let skipped = (now - due) / periodic.period;
            repeat(clock::after(due + skipped * periodic.period, periodic.period));
            let mut message = periodic.message.duplicate();
            message.metadata_mut().tick = Some(Tick::new(periodic.token.clone(), Some(skipped)));
            periodic.to.fire(&mut message);
            if periodic.to.has_ended() || (self.is_pending() && periodic.token.is_cancelled()) {
                self.end();
                self.shard.note_cancelled();
            }
            return;
        }
        if !self.is_pending() {
            return;
        }
        // The tick is made under the lock, so that the timer is active all the time until somebody begins on it.
        let token = self.has_ticks.then(Arc::<CancelToken>::default);
        let tick = token.clone().map(|token| Tick::new(token, None));
        self.is_pending.store(false, Relaxed);
        let due_state = std::mem::replace(&mut *state, token.map_or(TimerState::Ended, TimerState::Fired));
        drop(state);
        match due_state {
            TimerState::Once { to, mut message } => {
                if tick.is_some() {
                    message.metadata_mut().tick = tick;
                }
                to.fire(&mut message);
            }
            TimerState::Call(call) => call(),
            _ => {}
        }
    }
}

impl TimerState {
    #[inline]
    fn token(&self) -> Option<&Arc<CancelToken>> {
        match self {
            TimerState::Periodic(periodic) => Some(&periodic.token),
            TimerState::Fired(token) => Some(token),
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
