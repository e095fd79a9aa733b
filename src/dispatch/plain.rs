//! The plain queue: first come, first served, except that a worker keeps what its own handlers release.
//!
//! Invariants:
//! - What is in `shared` has been followed by a `notify`.
//! - What a worker keeps is run by that worker, stolen from its FIFO, or rescued once the worker is stuck. So keeping
//!   needs no fence, and a wake that it misses costs only parallelism.
//! - A worker serves its slot at most `MAX_STREAK` times in a row, and then its FIFO and `shared` by turns.

use std::cell::Cell;
use std::ptr::NonNull;

use crossbeam_deque::{Steal, Stealer, Worker as Fifo};
use crossbeam_utils::CachePadded;

use super::inbox::Inbox;
use super::pool::Pool;
use super::slot::{Slot, Word};
use crate::agent::{Demand, Runway};
use crate::sys::clock::{self, MICROSECOND};
use crate::sys::sync::Mutex;
use crate::wait::Pace;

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
pub struct Desk {
    pub slot: CachePadded<Slot<Demand>>,
    stealer: Stealer<Demand>,
    /// The worker's end of the FIFO, while the seat is vacant.
    fifo: Mutex<Option<Fifo<Demand>>>,
}

impl Desk {
    fn new() -> Desk {
        let fifo = Fifo::new_fifo();
        Desk { slot: CachePadded::default(), stealer: fifo.stealer(), fifo: Mutex::new(Some(fifo)) }
    }

    pub fn is_clear(&self) -> bool {
        self.slot.is_empty() && self.stealer.is_empty()
    }
}

fn settled(mut steal: impl FnMut() -> Steal<Demand>) -> Option<Demand> {
    std::iter::repeat_with(&mut steal).find(|attempt| !attempt.is_retry()).and_then(Steal::success)
}

impl Plain {
    pub fn new(seats: usize) -> Plain {
        Plain { shared: Inbox::default(), desks: (0..if seats > 1 { seats } else { 0 }).map(|_| Desk::new()).collect() }
    }

    #[inline(always)]
    pub fn push(&self, demand: Demand) {
        let address = demand.address();
        self.shared.push(demand, address);
    }

    /// Whether an idle worker could take something, given that only the first `seats` have been used.
    pub fn has_work(&self, seats: usize) -> bool {
        self.shared.peek().is_some()
            || self.desks.iter().take(seats).any(|desk| !desk.stealer.is_empty())
            || !self.shared.is_empty()
    }

    /// Moves what the worker at `seat` keeps to where any worker finds it. Returns whether there was anything.
    pub fn rescue(&self, seat: usize) -> bool {
        let desk = &self.desks[seat];
        let queued = (0..desk.stealer.len()).map_while(|_| settled(|| desk.stealer.steal()));
        queued.chain(desk.slot.take()).map(|demand| self.push(demand)).count() != 0
    }
}

/// The private side of a pool's only worker. Nobody could rescue its demands, so nothing is atomic.
pub struct Solo {
    pub runway: Runway,
    /// The turns until those that were here at the last look at `shared` have had theirs.
    lap: Cell<usize>,
    /// Holds what is taken from `shared` until its lock is free.
    taken: Cell<Vec<Demand>>,
    pace: Pace,
}

impl Solo {
    pub fn new(pool: &Pool) -> Solo {
        Solo { runway: Runway::new(pool), lap: Cell::new(0), taken: Cell::default(), pace: Pace::new() }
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
pub struct Teammate {
    seat: usize,
    fifo: Fifo<Demand>,
    streak: Cell<u32>,
    shared_goes_first: Cell<bool>,
    /// When it last took from `shared`, and how many.
    last_share: Cell<(u64, usize)>,
    /// How many of those are still in the FIFO, at most.
    share_left: Cell<usize>,
    pace: Pace,
}

impl Teammate {
    pub fn new(plain: &Plain, seat: usize) -> Teammate {
        let fifo = plain.desks[seat].fifo.lock().take().expect("a seat has one worker at a time");
        let (streak, shared_goes_first, last_share, share_left, pace) = Default::default();
        Teammate { seat, fifo, streak, shared_goes_first, last_share, share_left, pace }
    }

    /// Returns the oldest shared demand. While turns are quick, it moves more to an empty FIFO.
    #[inline(always)]
    fn take_shared(&self, pool: &Pool, plain: &Plain) -> Option<Demand> {
        Demand::prefetch(plain.shared.peek()?);
        self.take_share(pool, plain)
    }

    fn take_share(&self, pool: &Pool, plain: &Plain) -> Option<Demand> {
        let (now, (before, count), mut first) = (clock::now(), self.last_share.get(), None);
        let is_quick = now - before < count as u64 * QUICK_TURN && self.fifo.is_empty();
        let (most, mut count) = (if is_quick { MAX_SHARE.min(2 * count) } else { 1 }, 0);
        let total = plain.shared.take(most, |demand| {
            Demand::prefetch(demand.address());
            count += 1;
            if first.is_none() { first = Some(demand) } else { self.fifo.push(demand) }
        });
        self.last_share.set((now, count));
        if total == count {
            self.pace.took(count)
        } else {
            self.pace.reset()
        }
        if count > 1 {
            self.share_left.set(count - 1);
            pool.watch(&plain.desks[self.seat].slot);
        }
        first
    }

    /// Makes `demand` the next that this worker runs, and wakes nobody for it.
    #[inline]
    pub fn hand_off(&self, pool: &Pool, plain: &Plain, demand: Demand) {
        let slot = &plain.desks[self.seat].slot;
        match slot.put(demand) {
            Some(displaced) => self.set_aside(pool, slot, displaced),
            None => pool.watch(slot),
        }
    }

    fn set_aside(&self, pool: &Pool, slot: &Slot<Demand>, demand: Demand) {
        self.fifo.push(demand);
        pool.watch(slot);
        pool.notify();
    }

    /// `again` is what the last turn left over.
    #[inline]
    pub fn next(&self, pool: &Pool, plain: &Plain, again: Option<Demand>) -> Option<Demand> {
        let slot = &plain.desks[self.seat].slot;
        let Some(handed) = slot.take() else { return self.yield_to_queued(pool, plain, again) };
        if let Some(again) = again {
            self.set_aside(pool, slot, again);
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
        let queued = shared_goes_first.then(shared).flatten().or_else(|| self.pop_own()).or_else(|| {
            if held.is_none() {
                self.pace.wait();
            }
            shared()
        });
        let Some(queued) = queued else { return held };
        if let Some(held) = held {
            self.set_aside(pool, &plain.desks[self.seat].slot, held);
        }
        Some(queued)
    }

    fn has_share_left(&self) -> bool {
        self.share_left.get() != 0
    }

    #[inline(always)]
    fn pop_own(&self) -> Option<Demand> {
        let own = self.fifo.pop();
        self.share_left.set(if own.is_some() { self.share_left.get().saturating_sub(1) } else { 0 });
        own
    }

    /// For a worker that keeps nothing. It takes half of another's FIFO, so that busy workers seldom meet.
    pub fn search(&self, pool: &Pool, plain: &Plain) -> Option<Demand> {
        self.take_shared(pool, plain).or_else(|| {
            let (before, after) = plain.desks[..pool.seats_used()].split_at(self.seat);
            let mut others = after[1..].iter().chain(before).filter(|desk| !desk.stealer.is_empty());
            let stolen = others.find_map(|desk| settled(|| desk.stealer.steal_batch_and_pop(&self.fifo)))?;
            if !self.fifo.is_empty() {
                pool.watch(&plain.desks[self.seat].slot);
            }
            Some(stolen)
        })
    }

    /// For a worker that keeps nothing.
    pub fn leave(self, plain: &Plain) {
        *plain.desks[self.seat].fifo.lock() = Some(self.fifo);
    }
}
