//! Tells a worker how long its demands take, without reading the clock after each.
//!
//! A reading costs as much as a short handler. So the clock is read after every demand only while they are slow enough
//! to pay for it, and otherwise once in `STRIDE`.

use std::cell::Cell;

use crate::sys::clock::{self, MICROSECOND, MILLISECOND};

/// One mailbox's turn, or one chain of hand-offs, ends after this long.
const LONGEST_TURN: u64 = MILLISECOND;
const STRIDE: u32 = 64;
/// This much time in demands pays for one reading.
const TIME_PER_READING: u64 = 1024;
const MOST_READINGS_SAVED: u64 = 1024;
/// If this much time passes between two readings, some handler may have done real work.
const SLOW_SPAN: u64 = 8 * MICROSECOND;

#[derive(Default)]
pub struct TurnClock {
    /// The last reading, or 0 if there has been none since the worker was idle.
    last: Cell<u64>,
    /// The last reading before the turn began, or else the first in it.
    turn_began: Cell<u64>,
    demands_to_reading: Cell<u32>,
    readings_saved: Cell<u64>,
    /// The sum of the slow spans, since it was last taken.
    pub slow_time: Cell<u64>,
}

impl TurnClock {
    /// The worker has been idle. Unless it reads the clock now, its first demand goes untimed.
    #[inline]
    pub fn resume(&self, reads_now: bool) {
        self.last.set(if reads_now { clock::now() } else { 0 });
        self.demands_to_reading.set(1);
    }

    #[inline(always)]
    pub fn begin_turn(&self) {
        self.turn_began.set(self.last.get());
    }

    #[inline(always)]
    pub fn turn_began(&self) -> u64 {
        self.turn_began.get()
    }

    /// Call it after each demand. Returns whether the turn has lasted too long.
    #[inline(always)]
    pub fn tick(&self) -> bool {
        let left = self.demands_to_reading.get() - 1;
        self.demands_to_reading.set(left);
        left == 0 && self.record(clock::now())
    }

    #[inline(never)]
    fn record(&self, now: u64) -> bool {
        let before = self.last.replace(now);
        if before == 0 {
            self.turn_began.set(now);
            self.demands_to_reading.set(1);
            return false;
        }
        let span = now - before;
        if span >= SLOW_SPAN {
            self.slow_time.set(self.slow_time.get() + span);
        }
        let saved = (self.readings_saved.get() + span / TIME_PER_READING).min(MOST_READINGS_SAVED);
        self.readings_saved.set(saved.saturating_sub(1));
        self.demands_to_reading.set(if saved > 1 { 1 } else { STRIDE });
        self.is_too_long_since(self.turn_began.get())
    }

    /// Whether a turn that began then would be over, as of the last reading.
    #[inline(always)]
    pub fn is_too_long_since(&self, began: u64) -> bool {
        self.last.get() >= began + LONGEST_TURN
    }
}
