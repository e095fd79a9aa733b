//! The plain queue: first come, first served, except that a worker keeps what its own handlers release.
//!
//! Invariants:
//! - What is in `shared` has been followed by a `notify`.
//! - What a worker keeps is run by that worker, stolen from its FIFO, or rescued once the worker is stuck. So keeping
//!   needs no fence, and a wake that it misses costs only parallelism.
//! - A worker serves its slot at most `MAX_STREAK` times in a row, and then its FIFO and `shared` by turns.

use std::cell::Cell;
use std::ptr::NonNull;

use crossbeam_deque::{Injector, Steal, Stealer, Worker as Fifo};
use crossbeam_utils::CachePadded;

use super::pool::Pool;
use super::slot::{Slot, Word};
use crate::agent::{Demand, Runway};
use crate::sys::sync::Mutex;

const MAX_STREAK: u32 = 16;
/// A lone worker takes in this many at a time, so that senders cannot keep it from running any.
const MAX_ADMITTED: usize = 256;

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
    shared: Injector<Demand>,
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
        Plain { shared: Injector::new(), desks: (0..if seats > 1 { seats } else { 0 }).map(|_| Desk::new()).collect() }
    }

    /// The injector claims its place with a SeqCst write, as `Idle` needs.
    #[inline]
    pub fn push(&self, demand: Demand) {
        self.shared.push(demand);
    }

    #[inline]
    fn pop(&self) -> Option<Demand> {
        // Looking first spares the fence that stealing from an empty queue costs.
        if self.shared.is_empty() { None } else { settled(|| self.shared.steal()) }
    }

    /// Whether an idle worker could take something, given that only the first `seats` have been used.
    pub fn has_work(&self, seats: usize) -> bool {
        !self.shared.is_empty() || self.desks.iter().take(seats).any(|desk| !desk.stealer.is_empty())
    }

    /// Moves what the worker at `seat` keeps to where any worker finds it. Returns whether there was anything.
    pub fn rescue(&self, seat: usize) -> bool {
        let desk = &self.desks[seat];
        let queued = (0..desk.stealer.len()).map_while(|_| settled(|| desk.stealer.steal()));
        queued.chain(desk.slot.take()).map(|demand| self.push(demand)).count() != 0
    }
}

/// The private side of a pool's only worker. Nobody could rescue its demands, so nothing is atomic.
pub struct Solo(pub Runway);

impl Solo {
    /// `again` is what the last turn left over.
    #[inline(always)]
    pub fn next(&self, plain: &Plain, again: Option<Demand>) -> Option<Demand> {
        if !plain.shared.is_empty() {
            self.admit(plain);
        }
        if let Some(again) = again {
            self.0.push(again);
        }
        self.0.pop()
    }

    #[inline(never)]
    fn admit(&self, plain: &Plain) {
        std::iter::from_fn(|| plain.pop()).take(MAX_ADMITTED).for_each(|demand| self.0.admit(demand));
    }

    pub fn leave(&self, plain: &Plain) {
        std::iter::from_fn(|| self.0.pop()).for_each(|demand| plain.push(demand));
    }
}

/// The private side of one of several workers.
pub struct Teammate {
    seat: usize,
    fifo: Fifo<Demand>,
    streak: Cell<u32>,
    shared_goes_first: Cell<bool>,
}

impl Teammate {
    pub fn new(plain: &Plain, seat: usize) -> Teammate {
        let fifo = plain.desks[seat].fifo.lock().take().expect("a seat has one worker at a time");
        Teammate { seat, fifo, streak: Cell::new(0), shared_goes_first: Cell::new(false) }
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
        let queued = if self.shared_goes_first.replace(!self.shared_goes_first.get()) {
            plain.pop().or_else(|| self.fifo.pop())
        } else {
            self.fifo.pop().or_else(|| plain.pop())
        };
        let Some(queued) = queued else { return held };
        if let Some(held) = held {
            self.set_aside(pool, &plain.desks[self.seat].slot, held);
        }
        Some(queued)
    }

    /// For a worker that keeps nothing. It takes half of another's FIFO, so that busy workers seldom meet.
    pub fn search(&self, pool: &Pool, plain: &Plain) -> Option<Demand> {
        plain.pop().or_else(|| {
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
