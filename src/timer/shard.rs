//! The timers that some of an environment's threads have started, so that the others need not share their lock.
//!
//! Invariants:
//! - `earliest` is the time of the schedule's first entry whenever the lock is free.
//! - Cancelling does not touch the schedule. Once cancels amount to half of it, the cancelled timers are purged in one
//!   pass, by the timer thread or by whoever adds a timer.

use std::sync::Arc;

use super::arena::{Arena, Spare};
use super::handle::{Job, Owner, Terms, TimerHandle};
use super::schedule::Schedule;
use crate::error::{Result, Status};
use crate::sync::Counter;
use crate::sync::{Signal, SpinLock};
use crate::sys::clock::{self, NEVER};

/// Fewer cancelled timers than this are not worth a purge.
const SMALLEST_PURGE: u64 = 1024;
/// Timers beyond this many are a burst, and come from the arena.
const BURST: usize = 8192;

#[repr(align(128))]
pub struct Shard {
    state: SpinLock<State>,
    /// The timer thread reads it to choose a shard, and takes the lock before it relies on it.
    earliest: Counter,
    /// Cancels since the last purge, and how many call for the next. They only decide when to tidy up, so a race may
    /// lose a count.
    cancelled: Counter,
    purge_at: Counter,
    thread: Arc<Signal>,
}

#[derive(Default)]
struct State {
    schedule: Schedule,
    arena: Arena,
    closed: bool,
}

impl Shard {
    pub fn new(thread: Arc<Signal>) -> Arc<Shard> {
        let [earliest, cancelled, purge_at] = Default::default();
        let shard = Shard { state: SpinLock::default(), earliest, cancelled, purge_at, thread };
        shard.edit(|state| shard.tidy(state));
        Arc::new(shard)
    }

    /// Calls `job`, under the lock, only on success.
    #[inline(always)]
    pub fn add(&self, due: u64, terms: Terms, job: impl FnOnce() -> Job) -> Result<Option<TimerHandle>> {
        let state = &mut *self.state.lock();
        if state.closed {
            return Err(Status::Closed.into());
        }
        if self.cancelled.get() >= self.purge_at.get() {
            self.tidy(state);
        }
        let cell = if state.schedule.len() < BURST { None } else { state.arena.allocate(|| self.thread.raise()) };
        let (timer, handle) = Owner::new(cell, terms, job);
        state.schedule.add(due, timer);
        self.publish(state);
        Ok(handle)
    }

    pub fn note_cancelled(&self) {
        let cancelled = self.cancelled.get() + 1;
        self.cancelled.set(cancelled);
        // Repeated now and then, because the threshold moves.
        if cancelled >= self.purge_at.get() && cancelled.is_multiple_of(SMALLEST_PURGE) {
            self.wake_to_purge(cancelled);
        }
    }

    /// A thread that goes on adding timers purges a small schedule itself, before the second of these.
    #[cold]
    fn wake_to_purge(&self, cancelled: u64) {
        if cancelled > SMALLEST_PURGE {
            self.thread.raise();
        }
    }

    pub fn earliest(&self) -> u64 {
        self.earliest.get()
    }

    /// Tidies up, and returns when the first timer is due.
    pub fn next_due(&self, counts_cancelled: bool) -> u64 {
        self.edit(|state| {
            if !counts_cancelled {
                state.schedule.skip_cancelled();
            }
            self.tidy(state);
            state.schedule.earliest().unwrap_or(NEVER)
        })
    }

    /// Gets the pages that a burst will need next.
    pub fn provide(&self) {
        if self.edit(|State { arena, .. }| arena.is_growing && arena.spare.is_none()) {
            let spare = Spare::new();
            self.edit(|State { arena, .. }| arena.spare = spare.filter(|_| arena.is_growing));
        }
    }

    /// Takes the first timer unless it is later than `latest`, with the number of periods that it has skipped by `now`.
    pub fn take(&self, latest: u64, now: u64) -> Option<(Owner, u64)> {
        self.edit(|State { schedule, .. }| {
            let (due, timer) = schedule.take_due(latest)?;
            let period = timer.terms.period;
            let skipped = (now - due).checked_div(period).unwrap_or(0);
            if period != 0 && timer.is_active() {
                // The rate is fixed: lateness does not move later ticks.
                schedule.add(clock::after(due + skipped * period, period), timer.clone());
            }
            Some((timer, skipped))
        })
    }

    /// Refuses later timers, and returns those that are pending.
    pub fn close(&self) -> Schedule {
        self.edit(|state| std::mem::replace(state, State { closed: true, ..State::default() })).schedule
    }

    fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        self.publish(state);
        result
    }

    #[inline(always)]
    fn publish(&self, state: &State) {
        self.earliest.set(state.schedule.earliest().unwrap_or(NEVER));
    }

    #[cold]
    fn tidy(&self, State { schedule, arena, .. }: &mut State) {
        let threshold = |schedule: &Schedule| SMALLEST_PURGE.max(schedule.len() as u64 / 2);
        while self.cancelled.get() >= threshold(schedule) {
            self.cancelled.set(0);
            schedule.purge_cancelled();
        }
        self.purge_at.set(threshold(schedule));
        schedule.shrink(BURST);
        if schedule.len() < BURST / 2 {
            arena.shrink();
        }
    }
}
