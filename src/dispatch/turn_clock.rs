//! Tells a worker how long its demands take, without reading the clock after each.
//!
//! A reading costs as much as a short handler. So the clock is read after every demand only while they are slow enough
//! to pay for it, and otherwise once in `STRIDE`.

use std::cell::Cell;

use crate::sync::Counter;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND};

/// One mailbox's turn, or one chain of hand-offs, ends after this long.
const LONGEST_TURN: u64 = MILLISECOND;
/// A turn this short is worth extending, because each may end with the mailbox moving to another processor's cache.
const BRIEF_TURN: u64 = 10 * MICROSECOND;
const STRIDE: u32 = 128;
/// What a demand may take with a handler that does next to nothing. Only time beyond that counts as work.
const OVERHEAD: u64 = 64;
const WORK_PER_READING: u64 = 1024;
const MOST_READINGS_SAVED: u64 = 1024;
/// With this much work between two readings, some handler may have been slow.
const SLOW_WORK: u64 = 4 * MICROSECOND;

pub struct TurnClock<'a> {
    /// The demands up to the last reading.
    demands: &'a Counter,
    /// The last reading, or 0 if there has been none since the worker was idle.
    last: Cell<u64>,
    /// The last reading before the turn began, or else the first in it, or 0.
    turn_began: Cell<u64>,
    /// The demands from the last reading to the next, and how many of those are still to come.
    stride: Cell<u32>,
    stride_left: Cell<u32>,
    readings_saved: Cell<u64>,
    /// The time that may have been in slow handlers, since it was last reset.
    pub slow_time: Cell<u64>,
}

impl TurnClock<'_> {
    pub fn new(demands: &Counter) -> TurnClock<'_> {
        let (last, turn_began, stride, stride_left, readings_saved, slow_time) = Default::default();
        TurnClock { demands, last, turn_began, stride, stride_left, readings_saved, slow_time }
    }

    /// The worker has been idle. Unless it reads the clock now, its first demand goes untimed.
    #[inline]
    pub fn resume(&self, reads_now: bool) {
        self.last.set(if reads_now { clock::now() } else { 0 });
        self.begin_stride(1);
    }

    #[inline]
    fn begin_stride(&self, length: u32) {
        self.demands.set(self.demands());
        self.stride.set(length);
        self.stride_left.set(length);
    }

    /// How many ticks there have been.
    #[inline]
    pub fn demands(&self) -> u64 {
        self.demands.get() + u64::from(self.stride.get() - self.stride_left.get())
    }

    /// If some demands go without a tick, the last reading may be long past, and the turn is timed from the next.
    #[inline(always)]
    pub fn begin_turn(&self, has_missed_ticks: bool) {
        self.turn_began.set(if has_missed_ticks { 0 } else { self.last.get() });
    }

    #[inline(always)]
    pub fn turn_began(&self) -> u64 {
        self.turn_began.get()
    }

    /// Call it after a demand. Returns whether the turn has lasted too long.
    #[inline(always)]
    pub fn tick(&self) -> bool {
        let left = self.stride_left.get() - 1;
        self.stride_left.set(left);
        left == 0 && self.read()
    }

    #[inline(never)]
    fn read(&self) -> bool {
        let now = clock::now();
        let before = self.last.replace(now);
        if self.turn_began.get() == 0 {
            self.turn_began.set(now);
        }
        if before == 0 {
            self.begin_stride(1);
            return false;
        }
        let work = (now - before).saturating_sub(u64::from(self.stride.get()) * OVERHEAD);
        if work >= SLOW_WORK {
            self.slow_time.set(self.slow_time.get() + work);
        }
        let saved = (self.readings_saved.get() + work / WORK_PER_READING).min(MOST_READINGS_SAVED);
        self.readings_saved.set(saved.saturating_sub(1));
        self.begin_stride(if saved > 1 { 1 } else { STRIDE });
        self.is_too_long_since(self.turn_began.get())
    }

    #[inline(never)]
    pub fn is_turn_brief(&self) -> bool {
        clock::now() < self.turn_began.get() + BRIEF_TURN
    }

    /// Whether a turn that began then would be over, as of the last reading.
    #[inline(always)]
    pub fn is_too_long_since(&self, began: u64) -> bool {
        self.last.get() >= began + LONGEST_TURN
    }
}
