//! Learns whether a demand that a handler releases should wait for that handler's worker.
//!
//! If the handler ends soon after its send, waiting is quickest: it needs no wake-up, and the message is in the cache.
//! If the handler *lingers*, another worker should run the demand. Each worker learns which is which, for each type of
//! message that it handles, from whether others have taken its demands:
//!
//! | after | the next hand-offs |
//! |---|---|
//! | nothing was taken | wait, and wake nobody |
//! | a demand was taken | wait, but wake a worker to take them. The time that was saved pays for the wakes |
//! | the last one was taken | go to the run queue, where another worker takes them at once |
//!
//! A worker that sleeps takes nothing. So one is woken on trial now and then, while handlers are slow.

use std::cell::Cell;

use super::turn_clock::TurnClock;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND};

/// Message types share entries by their hash. One that shares with a lingering type costs some needless wakes.
const ENTRIES: usize = 64;
/// A handler lingers if it goes on for this long after its send.
const LINGER: u64 = 2 * MICROSECOND;
/// It earns a wake for each such span. An interrupt looks like lingering too, and must earn too few to keep a worker
/// up.
const TIME_PER_WAKE: u64 = 16 * MICROSECOND;
const FIRST_WAKES: u16 = 2;
const MOST_WAKES: u64 = 1024;
/// The time in slow handlers from one trial to the next. It doubles with each trial that brings nothing.
const TRIAL_INTERVALS: std::ops::Range<u64> = MILLISECOND..16 * MILLISECOND;
const WAKES_PER_TRIAL: u16 = 2;

/// Hashes an address to one of `buckets`, which is a power of two.
#[inline(always)]
pub fn bucket_of(address: usize, buckets: usize) -> usize {
    ((address as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - buckets.ilog2())) as usize
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    Keep,
    KeepAndWake,
    Share,
}

#[derive(Clone, Copy)]
struct Entry {
    wakes_left: u16,
    lingered_last: bool,
}

/// What this turn did with a demand, and the entry of the handler that did so.
#[derive(Clone, Copy, Default)]
enum Pending {
    #[default]
    Nothing,
    Kept(u8),
    Shared(u8),
}

pub struct HandOffs {
    /// The address of the message type that the worker is handling.
    handling: Cell<usize>,
    pending: Cell<Pending>,
    shared_at: Cell<u64>,
    trial_wakes: Cell<u16>,
    trial_interval: Cell<u64>,
    entries: [Cell<Entry>; ENTRIES],
}

impl Default for HandOffs {
    fn default() -> HandOffs {
        let (handling, pending, shared_at, trial_wakes) = Default::default();
        let entries = [const { Cell::new(Entry { wakes_left: FIRST_WAKES, lingered_last: false }) }; ENTRIES];
        HandOffs {
            handling,
            pending,
            shared_at,
            trial_wakes,
            trial_interval: Cell::new(TRIAL_INTERVALS.start),
            entries,
        }
    }
}

impl HandOffs {
    #[inline(always)]
    pub fn begin_handler(&self, type_address: usize) {
        self.handling.set(type_address);
    }

    #[inline(always)]
    fn index(&self) -> u8 {
        bucket_of(self.handling.get(), ENTRIES) as u8
    }

    #[inline(always)]
    fn entry(&self, index: u8) -> &Cell<Entry> {
        &self.entries[usize::from(index) % ENTRIES]
    }

    /// Does what `advise` would and returns true, if the advice is `Keep`.
    #[inline(always)]
    pub fn try_keep(&self) -> bool {
        let (index, entry) = (self.index(), self.entry(self.index()).get());
        let keeps = !entry.lingered_last && entry.wakes_left | self.trial_wakes.get() == 0;
        if keeps {
            self.pending.set(Pending::Kept(index));
        }
        keeps
    }

    /// For a demand that the running handler has released.
    pub fn advise(&self) -> Advice {
        let index = self.index();
        if self.try_keep() {
            return Advice::Keep;
        }
        if self.entry(index).get().lingered_last {
            if !matches!(self.pending.replace(Pending::Shared(index)), Pending::Shared(_)) {
                self.shared_at.set(clock::now());
            }
            return Advice::Share;
        }
        self.pending.set(Pending::Kept(index));
        Advice::KeepAndWake
    }

    /// A worker was woken on the last advice.
    pub fn pay_for_wake(&self) {
        let entry = self.entry(self.index());
        match entry.get().wakes_left {
            0 => self.trial_wakes.set(self.trial_wakes.get().saturating_sub(1)),
            left => entry.set(Entry { wakes_left: left - 1, ..entry.get() }),
        }
    }

    /// The worker has given its demands away itself, which tells nothing about the handler.
    pub fn forget(&self) {
        self.pending.take();
    }

    /// Call it after each turn, with whether another worker has come for the demand in the slot, if there was one.
    #[inline(always)]
    pub fn learn(&self, clock: &TurnClock, was_wanted: impl FnOnce() -> bool, queue_is_empty: impl FnOnce() -> bool) {
        match self.pending.take() {
            Pending::Nothing => {}
            Pending::Kept(_) if !was_wanted() => {
                if clock.slow_time.get() >= self.trial_interval.get() {
                    self.begin_trial(clock);
                }
            }
            Pending::Kept(index) => self.record(index, true, clock::now() - clock.turn_began()),
            Pending::Shared(index) => self.record(index, queue_is_empty(), clock::now() - self.shared_at.get()),
        }
    }

    #[cold]
    fn begin_trial(&self, clock: &TurnClock) {
        clock.slow_time.set(0);
        self.trial_wakes.set(WAKES_PER_TRIAL);
        self.trial_interval.set(TRIAL_INTERVALS.end.min(2 * self.trial_interval.get()));
    }

    #[inline(never)]
    fn record(&self, index: u8, was_taken: bool, went_on_for: u64) {
        let (entry, lingered_last) = (self.entry(index), was_taken && went_on_for >= LINGER);
        let earned = if lingered_last { went_on_for.div_ceil(TIME_PER_WAKE) } else { 0 };
        let wakes_left = MOST_WAKES.min(u64::from(entry.get().wakes_left) + earned) as u16;
        entry.set(Entry { wakes_left, lingered_last });
        if lingered_last {
            self.trial_interval.set(TRIAL_INTERVALS.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many wakes it takes for the advice to become `Keep`.
    fn wakes_until_calm(hand_offs: &HandOffs) -> u64 {
        let pay = || (hand_offs.advise() == Advice::KeepAndWake).then(|| hand_offs.pay_for_wake());
        std::iter::from_fn(pay).count() as u64
    }

    #[test]
    fn wakes_are_paid_for_by_the_time_that_was_saved() {
        for seed in 0..100 {
            let (mut rng, hand_offs) = (fastrand::Rng::with_seed(seed), HandOffs::default());
            hand_offs.begin_handler(rng.usize(..));
            assert_eq!(wakes_until_calm(&hand_offs), u64::from(FIRST_WAKES));
            let mut saved = 0;
            for _ in 0..rng.u32(1..20) {
                let (was_taken, went_on_for) = (rng.bool(), rng.u64(..20 * LINGER) >> rng.u32(..6));
                hand_offs.record(hand_offs.index(), was_taken, went_on_for);
                assert_eq!(hand_offs.advise() == Advice::Share, was_taken && went_on_for >= LINGER, "seed {seed}");
                saved += u64::from(was_taken && went_on_for >= LINGER) * went_on_for.div_ceil(TIME_PER_WAKE);
            }
            hand_offs.record(hand_offs.index(), false, 0);
            assert_eq!(wakes_until_calm(&hand_offs), saved, "seed {seed}");
        }
    }

    #[test]
    fn trials_that_bring_nothing_grow_rare() {
        let demands = crate::sync::Counter::default();
        let (hand_offs, clock) = (HandOffs::default(), TurnClock::new(&demands));
        wakes_until_calm(&hand_offs);
        let mut wakes = 0;
        for _ in 0..1000 {
            clock.slow_time.set(clock.slow_time.get() + MILLISECOND);
            wakes += wakes_until_calm(&hand_offs);
            hand_offs.learn(&clock, || false, || true);
        }
        assert_eq!(wakes, u64::from(WAKES_PER_TRIAL) * (4 + (1000 - 15) / 16));
    }
}
