//! The thread that rescues demands from stuck workers, and adds workers to an elastic pool.
//!
//! Invariants:
//! - It samples while a worker keeps a demand or the pool could use another worker, and otherwise sleeps.
//! - It sleeps without a timeout only if no worker that could have missed the end of its watch is busy (see `slot`).

use std::sync::Arc;

use super::crew;
use super::plain::Desk;
use super::pool::{Pool, Queue};
use crate::sync::SeqCst;
use crate::sync::{Wait, wait};
use crate::sys::clock::{Deadline, MICROSECOND, MILLISECOND, NEVER};
use crate::sys::thread::processors;

const PERIOD: u64 = 500 * MICROSECOND;
/// Asking the system about a thread is slow, so a pool whose workers all run is asked less often.
const CALM_PERIOD: u64 = 2 * MILLISECOND;
const LATE_LOOK: u64 = 100 * MILLISECOND;

struct Monitor<'a> {
    pool: &'a Arc<Pool>,
    /// Each seat's count of turns at the last sample.
    turns: Vec<u64>,
    /// The seats whose workers were blocked at the last probe.
    blocked: Vec<usize>,
    next_probe: Deadline,
}

pub fn run(pool: &Arc<Pool>) {
    let mut monitor = Monitor { pool, turns: vec![0; pool.seats.len()], blocked: Vec::new(), next_probe: Deadline(0) };
    loop {
        monitor.sleep_until_needed();
        monitor.rescue_from_stuck_workers();
        monitor.grow_if_blocked();
        if pool.stopping.wait(Deadline::after(PERIOD)) {
            return;
        }
    }
}

impl<'a> Monitor<'a> {
    fn desks(&self) -> &'a [Desk] {
        match &self.pool.queue {
            Queue::Plain(plain) => &plain.desks[..self.pool.seats_used()],
            Queue::Ranked(_) => &[],
        }
    }

    fn is_short_of_workers(&self) -> bool {
        self.pool.crew.can_grow() && !self.pool.idle.is_anyone_idle() && self.pool.has_work()
    }

    fn sleep_until_needed(&mut self) {
        let pool = self.pool;
        if !self.is_short_of_workers() {
            self.blocked.clear();
        }
        // SeqCst: pairs with the store in `Worker::run`.
        let may_have_missed = pool.seats[..self.desks().len()].iter().any(|seat| seat.is_busy.load(SeqCst));
        let deadline = Deadline::after(if may_have_missed { LATE_LOOK } else { NEVER });
        // What a worker kept just as its watch ended is in sight by now, and need not wait for the late look.
        let is_needed = || {
            pool.stopping.is_set()
                || self.desks().iter().any(|desk| desk.slot.is_watched() || !desk.is_clear())
                || self.is_short_of_workers()
        };
        let _ = wait([&pool.alarm, &pool.stopping.event], Wait::until(deadline), || is_needed().then_some(()));
    }

    fn rescue_from_stuck_workers(&mut self) {
        for (seat, desk) in self.desks().iter().enumerate() {
            let turns = self.pool.seats[seat].turns.get();
            let is_stuck = std::mem::replace(&mut self.turns[seat], turns) == turns;
            desk.slot.set_watched(false);
            if desk.is_clear() {
                continue;
            }
            if is_stuck {
                self.pool.rescue(seat);
            }
            desk.slot.set_watched(true);
        }
    }

    fn grow_if_blocked(&mut self) {
        if !self.is_short_of_workers() || !self.next_probe.has_passed() {
            return;
        }
        let Some(probes) = self.pool.crew.probes() else { return };
        let enough = self.pool.crew.min.min(processors());
        let (mut blocked, mut running) = (Vec::new(), 0);
        for &(seat, probe) in &probes {
            if probe.is_blocked() {
                blocked.push(seat);
            } else {
                running += 1;
            }
            if running == enough {
                self.next_probe = Deadline::after(CALM_PERIOD);
                break;
            }
        }
        // One sample may catch a worker that only waits for a lock.
        let still_blocked = blocked.iter().filter(|seat| self.blocked.binary_search(seat).is_ok()).count();
        self.blocked = blocked;
        if probes.len() - still_blocked < enough && self.is_short_of_workers() && crew::add_worker(self.pool).is_err() {
            // The pool carries on with the workers that it has.
            self.next_probe = Deadline::after(LATE_LOOK);
        }
    }
}
