//! The plain queue: first come, first served, except that a worker keeps what its own handlers release.
//!
//! Invariants:
//! - What is in `shared` has been followed by a `notify`.
//! - What a worker keeps is run by that worker, stolen from its FIFO, or rescued once the worker is stuck. So keeping
//!   needs no fence, and a wake that it misses costs only parallelism.
//! - A worker serves its slot at most `MAX_STREAK` times in a row, and then its FIFO and `shared` by turns.

use std::cell::Cell;
use std::ptr::NonNull;

use crossbeam_utils::CachePadded;

use super::inbox::Inbox;
use super::pool::Pool;
use super::slot::{Slot, Word};
use crate::agent::{Demand, Runway};
use crate::sync::BatchDelay;
use crate::sys::clock::{self, MICROSECOND};

const MAX_STREAK: u32 = 16;
/// A lone worker takes at most this many from `shared` at a time.
const MAX_ADMITTED: usize = 1024;
/// One of several workers takes at most this many from `shared` at a time,
const MAX_SHARE: usize = 64;
/// and more than one only while it gets through each in this time.
const QUICK_TURN: u64 = MICROSECOND;

impl Word for Demand {
    #[inline]
    fn into_word(self) -> NonNull<()> {
        self.into_raw()
    }

    #[inline]
    unsafe fn from_word(word: NonNull<()>) -> Demand {
        // SAFETY: as the caller promises.
        unsafe { Demand::from_raw(word) }
    }
}

pub struct Plain {
    shared: Inbox<Demand>,
    /// One for each seat; none if there is only one seat.
    pub desks: Box<[Desk]>,
}

/// What other threads can reach of the demands that one worker keeps.
#[derive(Default)]
pub struct Desk {
    pub slot: CachePadded<Slot<Demand>>,
    fifo: Inbox<Demand>,
}

impl Desk {
    pub fn is_clear(&self) -> bool {
        self.slot.is_empty() && self.fifo.peek().is_none()
    }
}

impl Plain {
    pub fn new(seats: usize) -> Plain {
        Plain {
            shared: Inbox::default(),
            desks: (0..if seats > 1 { seats } else { 0 }).map(|_| Desk::default()).collect(),
        }
    }

    #[inline(always)]
    pub fn push(&self, demand: Demand) {
        let address = demand.address();
        self.shared.push(demand, address);
    }

    /// Whether an idle worker could take something, given that only the first `seats` have been used.
    pub fn has_work(&self, seats: usize) -> bool {
        self.shared.peek().is_some()
            || self.desks.iter().take(seats).any(|desk| desk.fifo.peek().is_some())
            || !self.shared.is_empty()
    }

    /// Moves what the worker at `seat` keeps to where any worker finds it. Returns whether there was anything.
    pub fn rescue(&self, seat: usize) -> bool {
        let (desk, mut queued) = (&self.desks[seat], Vec::new());
        if desk.fifo.peek().is_some() {
            desk.fifo.take(usize::MAX, |demand| queued.push(demand));
        }
        queued.into_iter().chain(desk.slot.take()).map(|demand| self.push(demand)).count() != 0
    }
}

/// The private side of a pool's only worker. Nobody could rescue its demands, so nothing is atomic.
pub struct Solo {
    pub runway: Runway,
    /// The turns until those that were here at the last look at `shared` have had theirs.
    lap: Cell<usize>,
    /// Holds what is taken from `shared` until its lock is free.
    taken: Cell<Vec<Demand>>,
    pace: BatchDelay,
}

impl Solo {
    pub fn new(pool: &Pool) -> Solo {
        Solo { runway: Runway::new(pool), lap: Cell::new(0), taken: Cell::default(), pace: BatchDelay::new() }
    }

    /// `again` is what the last turn left over.
    #[inline(always)]
    pub fn next(&self, plain: &Plain, again: Option<Demand>) -> Option<Demand> {
        if self.lap.get() > 0 {
            self.lap.set(self.lap.get() - 1);
        } else {
            if again.is_none() && self.runway.is_empty() {
                self.pace.wait();
            }
            if let Some(first) = plain.shared.peek() {
                Demand::prefetch(first);
                self.admit(plain);
            }
        }
        if let Some(again) = again {
            self.runway.push(again);
        }
        self.runway.pop()
    }

    #[inline(never)]
    fn admit(&self, plain: &Plain) {
        let mut taken = self.taken.take();
        plain.shared.take(MAX_ADMITTED, |demand| taken.push(demand));
        self.pace.took(taken.len());
        taken.iter().take(4).map(Demand::address).for_each(Demand::prefetch);
        taken.drain(..).for_each(|demand| self.runway.admit(demand));
        self.taken.set(taken);
        self.lap.set(self.runway.len().saturating_sub(1));
    }

    pub fn leave(&self, plain: &Plain) {
        std::iter::from_fn(|| self.runway.pop()).for_each(|demand| plain.push(demand));
    }
}

/// The private side of one of several workers.
#[derive(Default)]
pub struct Teammate {
    seat: usize,
    /// Holds what is taken from another queue until its lock is free.
    taken: Cell<Vec<Demand>>,
    streak: Cell<u32>,
    shared_goes_first: Cell<bool>,
    /// When it last took from `shared`, and how many.
    last_share: Cell<(u64, usize)>,
    /// How many of those are still in the FIFO, at most.
    share_left: Cell<usize>,
    pace: BatchDelay,
}

impl Teammate {
    pub fn new(seat: usize) -> Teammate {
        Teammate { seat, ..Teammate::default() }
    }

    /// Takes up to `most` demands, keeps all but the first, and returns that with how many were taken and found.
    #[inline(always)]
    fn take_from(
        &self,
        pool: &Pool,
        plain: &Plain,
        from: &Inbox<Demand>,
        most: usize,
    ) -> (Option<Demand>, usize, usize) {
        let (mut first, mut rest) = (None, self.taken.take());
        let found = from.take(most, |demand| {
            Demand::prefetch(demand.address());
            if first.is_none() { first = Some(demand) } else { rest.push(demand) }
        });
        if let Some(hint) = rest.first().map(Demand::address) {
            let desk = &plain.desks[self.seat];
            desk.fifo.extend(rest.drain(..), hint);
            pool.watch(&desk.slot);
        }
        self.taken.set(rest);
        (first, found.min(most), found)
    }

    /// Returns the oldest shared demand. While turns are quick, it moves more to an empty FIFO.
    #[inline(always)]
    fn take_shared(&self, pool: &Pool, plain: &Plain) -> Option<Demand> {
        Demand::prefetch(plain.shared.peek()?);
        self.take_share(pool, plain)
    }

    fn take_share(&self, pool: &Pool, plain: &Plain) -> Option<Demand> {
        let (now, (before, count)) = (clock::now(), self.last_share.get());
        let is_quick = now - before < count as u64 * QUICK_TURN && plain.desks[self.seat].fifo.peek().is_none();
        let most = if is_quick { MAX_SHARE.min(2 * count) } else { 1 };
        let (first, count, total) = self.take_from(pool, plain, &plain.shared, most);
        self.last_share.set((now, count));
        if total == count {
            self.pace.took(count)
        } else {
            self.pace.reset()
        }
        if count > 1 {
            self.share_left.set(count - 1);
        }
        first
    }

    /// Makes `demand` the next that this worker runs, and wakes nobody for it.
    #[inline]
    pub fn hand_off(&self, pool: &Pool, plain: &Plain, demand: Demand) {
        let desk = &plain.desks[self.seat];
        match desk.slot.put(demand) {
            Some(displaced) => self.set_aside(pool, desk, displaced),
            None => pool.watch(&desk.slot),
        }
    }

    fn set_aside(&self, pool: &Pool, desk: &Desk, demand: Demand) {
        let address = demand.address();
        desk.fifo.push(demand, address);
        pool.watch(&desk.slot);
        pool.notify();
    }

    /// `again` is what the last turn left over.
    #[inline]
    pub fn next(&self, pool: &Pool, plain: &Plain, again: Option<Demand>) -> Option<Demand> {
        let desk = &plain.desks[self.seat];
        let Some(handed) = desk.slot.take() else { return self.yield_to_queued(pool, plain, again) };
        if let Some(again) = again {
            self.set_aside(pool, desk, again);
        }
        if self.streak.replace(self.streak.get() + 1) < MAX_STREAK {
            return Some(handed);
        }
        self.yield_to_queued(pool, plain, Some(handed))
    }

    /// Takes a queued demand in exchange for `held`, or goes on with `held` if there is none.
    fn yield_to_queued(&self, pool: &Pool, plain: &Plain, held: Option<Demand>) -> Option<Demand> {
        self.streak.set(0);
        // What is left of a large share is older than anything shared, and short work.
        let shared_goes_first = self.shared_goes_first.replace(!self.shared_goes_first.get()) && !self.has_share_left();
        let shared = || self.take_shared(pool, plain);
        let queued = shared_goes_first.then(shared).flatten().or_else(|| self.pop_own(plain)).or_else(|| {
            if held.is_none() {
                self.pace.wait();
            }
            shared()
        });
        let Some(queued) = queued else { return held };
        if let Some(held) = held {
            self.set_aside(pool, &plain.desks[self.seat], held);
        }
        Some(queued)
    }

    fn has_share_left(&self) -> bool {
        self.share_left.get() != 0
    }

    #[inline(always)]
    fn pop_own(&self, plain: &Plain) -> Option<Demand> {
        let (fifo, mut own) = (&plain.desks[self.seat].fifo, None);
        if fifo.peek().is_some() {
            fifo.take(1, |demand| own = Some(demand));
        }
        self.share_left.set(if own.is_some() { self.share_left.get().saturating_sub(1) } else { 0 });
        own
    }

    /// For a worker that keeps nothing. It takes half of another's FIFO, so that busy workers seldom meet.
    pub fn search(&self, pool: &Pool, plain: &Plain) -> Option<Demand> {
        self.take_shared(pool, plain).or_else(|| {
            let (before, after) = plain.desks[..pool.seats_used()].split_at(self.seat);
            let mut others = after[1..].iter().chain(before).filter(|desk| desk.fifo.peek().is_some());
            others.find_map(|desk| self.take_from(pool, plain, &desk.fifo, (desk.fifo.len() / 2).clamp(1, MAX_SHARE)).0)
        })
    }
}
