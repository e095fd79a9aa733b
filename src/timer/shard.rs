//! The timers that some of an environment's threads have started, so that the others need not share their lock.
//!
//! Invariants:
//! - `earliest` is the time of the schedule's first entry whenever the lock is free.
//! - A cancel leaves its entry in the schedule. Once cancels amount to half of the entries, a sweep removes them, a few
//!   steps at a time. A cancelled timer owns no message, so dropping it runs no user code.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::handle::{Timer, TimerRef};
use super::schedule::Schedule;
use crate::error::{Result, Status};
use crate::sync::{AtomicU64, AtomicUsize, Relaxed, Signal, SpinLock, context};
use crate::sys::cache;
use crate::sys::clock::{self, MICROSECOND, NEVER};
use crate::sys::fork::Generation;

/// Fewer cancelled timers than this are not worth a sweep.
const SMALLEST_SWEEP: usize = 256;
/// The timer thread is woken only for this many. Those who start timers sweep up the rest.
const WORTH_A_WAKE: usize = 4096;
const STEPS_FOR_EACH_START: usize = 8;
const STEPS_FOR_THE_THREAD: usize = 128;
const MOST_SPARES: usize = 2048;
/// With this many timers, the timer thread helps by allocating spares, `RESTOCK` at a time.
const BURST: usize = 8192;
const RESTOCK: usize = 256;
/// A spare may be in another processor's cache, so it is fetched this many starts ahead.
const LOOK_AHEAD: usize = 4;
const BACKLOG: usize = 1024;
const LATENESS_PER_HOLD: u64 = 512;
/// A timer thread that is this late may be waiting for the very processor on which the spin would be.
const LATENESS_TO_YIELD: u64 = 200 * MICROSECOND;
const LONGEST_HOLD: u64 = 50 * MICROSECOND;

#[derive(Default)]
struct State {
    schedule: Schedule<TimerRef>,
    /// Timers to start without allocating: swept ones, and those that `restock` has made.
    spares: Vec<TimerRef>,
    /// A burst is using the spares up.
    is_growing: bool,
}

pub struct Shard {
    /// `None` once the environment has ended.
    state: SpinLock<Option<State>>,
    /// Cancels since the last sweep began, and the number of entries. Relaxed: they only decide when to sweep, so a
    /// race may lose a count.
    cancelled: AtomicUsize,
    len: AtomicUsize,
    pub generation: Generation,
    timer_thread: Arc<Signal>,
    /// Relaxed: the timer thread reads it to choose a shard, and takes the lock before it relies on it. It has its own
    /// cache line, which starting a later timer leaves alone.
    earliest: CachePadded<AtomicU64>,
}

#[inline(always)]
fn prefetch(timer: &TimerRef) {
    (0..3).for_each(|line| cache::prefetch_for_write(timer.heap_ptr().cast::<u8>().wrapping_add(line * cache::LINE)));
}

impl Shard {
    pub fn new(timer_thread: Arc<Signal>) -> Arc<Shard> {
        Arc::new(Shard {
            state: SpinLock::new(Some(State::default())),
            cancelled: AtomicUsize::new(0),
            len: AtomicUsize::new(0),
            generation: Generation::current(),
            timer_thread,
            earliest: CachePadded::new(AtomicU64::new(NEVER)),
        })
    }

    /// Calls `arm`, under the lock, only on success.
    #[inline(always)]
    pub fn add(self: &Arc<Self>, due: u64, arm: impl FnOnce(&mut Timer)) -> Result<TimerRef> {
        let mut wakes = false;
        let added = self.edit(|State { schedule, spares, is_growing }| {
            self.sweep(schedule, STEPS_FOR_EACH_START, |timer| {
                if spares.len() < MOST_SPARES && timer.is_unique() {
                    spares.push(timer);
                }
            });
            if !schedule.make_room() {
                return None;
            }
            if spares.len() < MOST_SPARES / 2 && schedule.len() >= BURST && schedule.len().is_multiple_of(RESTOCK) {
                *is_growing = !schedule.is_sweeping();
                wakes = *is_growing;
            }
            let mut timer = spares.pop().or_else(|| Timer::blank(self))?;
            if let Some(later) = spares.iter().nth_back(LOOK_AHEAD) {
                prefetch(later);
            }
            arm(TimerRef::get_mut(&mut timer).expect("it has no other owner"));
            schedule.add(due, timer.clone());
            Some(timer)
        });
        if wakes {
            self.timer_thread.raise();
        }
        Ok(added.ok_or(Status::Closed)?.ok_or(Status::NoResources)?)
    }

    /// Starting a timer is quicker than firing it, and many threads can do it at once. So whoever adds to a backlog of
    /// overdue timers first spins for a share of their lateness, or that would grow without bound.
    #[cold]
    pub fn hold_back(&self, now: u64, lateness: u64) {
        if self.len.load(Relaxed) >= BACKLOG && context::may_wait() {
            if lateness >= LATENESS_TO_YIELD {
                std::thread::yield_now();
            }
            while clock::now() < now + LONGEST_HOLD.min(lateness / LATENESS_PER_HOLD) {
                std::hint::spin_loop();
            }
        }
    }

    /// Puts a periodic timer back. Returns false if the shard has closed meanwhile.
    pub fn repeat(&self, due: u64, timer: TimerRef) -> bool {
        self.edit(|state| state.schedule.add(due, timer)).is_some()
    }

    #[inline]
    pub fn note_cancelled(&self) {
        let cancelled = self.cancelled.load(Relaxed) + 1;
        self.cancelled.store(cancelled, Relaxed);
        if cancelled.is_multiple_of(WORTH_A_WAKE) && cancelled >= self.len.load(Relaxed) / 2 + WORTH_A_WAKE / 2 {
            self.timer_thread.raise();
        }
    }

    pub fn earliest(&self) -> u64 {
        self.earliest.load(Relaxed)
    }

    /// Takes the first timers that are due at `latest` or earlier, with their times. `take` is called under the lock.
    /// It keeps some of the `spent` ones, which have ended and have no other owner, as spares.
    pub fn take_due(&self, latest: u64, most: usize, spent: &mut Vec<TimerRef>, mut take: impl FnMut(u64, TimerRef)) {
        self.edit(|state| {
            if state.spares.len() + spent.len() <= MOST_SPARES {
                state.spares.append(spent);
            }
            for (due, timer) in std::iter::from_fn(|| state.schedule.take_due(latest)).take(most) {
                prefetch(&timer);
                take(due, timer);
            }
        });
    }

    /// Removes some cancelled timers, and returns whether there may be more. With `also_first`, it goes on until the
    /// first entry is a pending timer.
    pub fn tidy(&self, also_first: bool) -> bool {
        // These are freed after the lock, which leaves it to other threads for a while.
        let mut garbage = Vec::new();
        let has_more = self.edit(|State { schedule, .. }| {
            self.sweep(schedule, STEPS_FOR_THE_THREAD, |timer| garbage.push(timer));
            while also_first && schedule.first().is_some_and(|(_, timer)| !timer.is_pending()) {
                if garbage.len() >= STEPS_FOR_THE_THREAD {
                    return true;
                }
                garbage.extend(schedule.take_due(u64::MAX).map(|(_, timer)| timer));
            }
            schedule.shrink();
            schedule.is_sweeping() || self.needs_sweep(schedule)
        });
        has_more == Some(true)
    }

    /// During a burst, makes some spares, since most of a new timer's cost is touching fresh memory. Returns whether
    /// more are wanted.
    pub fn restock(self: &Arc<Self>) -> bool {
        if self.edit(|state| state.is_growing) != Some(true) {
            return false;
        }
        let mut fresh = Vec::new();
        if fresh.try_reserve(RESTOCK).is_ok() {
            fresh.extend((0..RESTOCK).map_while(|_| Timer::blank(self)));
        }
        let has_more = self.edit(|State { spares, is_growing, .. }| {
            *is_growing = fresh.len() == RESTOCK && spares.len() + RESTOCK < MOST_SPARES;
            spares.append(&mut fresh);
            *is_growing
        });
        has_more == Some(true)
    }

    /// Refuses later timers, and returns those that are pending.
    pub fn close(&self) -> impl Iterator<Item = TimerRef> + use<> {
        let closed = self.state.lock().take();
        self.earliest.store(NEVER, Relaxed);
        closed.unwrap_or_default().schedule.into_items()
    }

    #[inline(always)]
    fn needs_sweep(&self, schedule: &Schedule<TimerRef>) -> bool {
        self.cancelled.load(Relaxed) >= SMALLEST_SWEEP.max(schedule.len() / 2)
    }

    #[inline(always)]
    fn sweep(&self, schedule: &mut Schedule<TimerRef>, steps: usize, dispose: impl FnMut(TimerRef)) {
        if schedule.is_sweeping() {
            schedule.sweep(steps, |timer| !timer.is_pending(), dispose);
        } else if self.needs_sweep(schedule) {
            self.cancelled.store(0, Relaxed);
            schedule.start_sweep();
        }
    }

    #[inline(always)]
    fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.lock();
        let state = state.as_mut()?;
        let result = change(state);
        let earliest = state.schedule.first().map_or(NEVER, |(due, _)| due);
        if earliest != self.earliest() {
            self.earliest.store(earliest, Relaxed);
        }
        self.len.store(state.schedule.len(), Relaxed);
        Some(result)
    }
}
