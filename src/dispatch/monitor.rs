//! The thread that rescues demands from stuck workers, and adds workers to an elastic pool.
//!
//! Invariants:
//! - It samples while a worker keeps a demand or the pool could use another worker, and otherwise sleeps.
//! - It sleeps without a timeout only if no worker that could have missed the end of its watch is busy (see `LifoSlot`).

use std::sync::Arc;

use super::fifo::{FifoScheduler, QUEUE_CAPACITY, RunQueue};
use super::pool::{Pool, Scheduler};
use super::threads::Retired;
use super::worker::add_worker;
use crate::error::Result;
use crate::sync::{SeqCst, Wait, wait};
use crate::sys::clock::{Deadline, MICROSECOND, MILLISECOND, NEVER};
use crate::sys::thread::processors;

const PERIOD: u64 = 500 * MICROSECOND;
/// Asking the system about a thread is slow, so a pool whose workers all run is asked less often.
const CALM_PERIOD: u64 = 2 * MILLISECOND;
const LATE_LOOK: u64 = 100 * MILLISECOND;

struct Monitor<'a> {
    pool: &'a Arc<Pool>,
    /// `None` if the workers keep no demands.
    fifo: Option<&'a FifoScheduler>,
    /// Empty, except during a rescue.
    queue: RunQueue,
    /// Each worker's count of turns at the last sample.
    turns: Vec<u64>,
    /// The workers that were blocked at the last probe.
    blocked: Vec<usize>,
    next_probe: Deadline,
}

/// Starts a monitor, if the pool needs one.
pub fn start(pool: &Arc<Pool>) -> Result {
    if !matches!(pool.scheduler, Scheduler::Fifo(_)) && !pool.workers.threads.can_grow() {
        return Ok(());
    }
    let watched = pool.clone();
    pool.monitor.spawn(move |_| {
        run(&watched);
        Retired::default()
    })
}

fn run(pool: &Arc<Pool>) {
    let mut monitor = Monitor {
        pool,
        fifo: if let Scheduler::Fifo(fifo) = &pool.scheduler { Some(fifo) } else { None },
        queue: RunQueue::new(QUEUE_CAPACITY),
        turns: vec![0; pool.workers.metrics.len()],
        blocked: Vec::new(),
        next_probe: Deadline(0),
    };
    loop {
        monitor.sleep_until_needed();
        monitor.rescue_from_stuck_workers();
        monitor.grow_if_blocked();
        if pool.workers.stopping.wait(Deadline::after(PERIOD)) {
            return;
        }
    }
}

impl Monitor<'_> {
    fn is_short_of_workers(&self) -> bool {
        let workers = &self.pool.workers;
        workers.threads.can_grow() && !workers.idle.is_anyone_idle() && self.pool.has_work(&self.queue)
    }

    fn sleep_until_needed(&mut self) {
        if !self.is_short_of_workers() {
            self.blocked.clear();
        }
        let workers = &self.pool.workers;
        let remotes = || self.fifo.into_iter().flat_map(|fifo| fifo.remotes(workers));
        // SeqCst: pairs with the store in `Worker::run`.
        let may_have_missed = remotes().any(|(index, _)| workers.metrics[index].is_busy.load(SeqCst));
        let deadline = Deadline::after(if may_have_missed { LATE_LOOK } else { NEVER });
        // What a worker kept just as its watch ended is in sight by now, and need not wait for the late look.
        let is_needed = || {
            workers.stopping.is_set()
                || remotes().any(|(_, remote)| remote.slot.is_watched() || remote.keeps_any(&self.queue))
                || self.is_short_of_workers()
        };
        let alarms = [&workers.monitor_alarm, &workers.stopping.event];
        let _ = wait(alarms, Wait::until(deadline), || is_needed().then_some(()));
    }

    fn rescue_from_stuck_workers(&mut self) {
        let (Some(fifo), workers) = (self.fifo, &self.pool.workers) else { return };
        for (index, remote) in fifo.remotes(workers) {
            let turns = workers.metrics[index].turns.get();
            let is_stuck = std::mem::replace(&mut self.turns[index], turns) == turns;
            remote.slot.set_watched(false);
            if !remote.keeps_any(&self.queue) {
                continue;
            }
            if is_stuck {
                workers.rescues.bump();
                fifo.rescue(workers, remote, &self.queue);
            }
            remote.slot.set_watched(true);
        }
    }

    fn grow_if_blocked(&mut self) {
        if !self.is_short_of_workers() || !self.next_probe.has_passed() {
            return;
        }
        let threads = &self.pool.workers.threads;
        let Some(probes) = threads.probes() else { return };
        let enough = threads.min.min(processors());
        let (mut blocked, mut running) = (Vec::new(), 0);
        for &(index, probe) in &probes {
            if probe.is_blocked() {
                blocked.push(index);
            } else {
                running += 1;
            }
            if running == enough {
                self.next_probe = Deadline::after(CALM_PERIOD);
                break;
            }
        }
        // One sample may catch a worker that only waits for a lock.
        let still_blocked = blocked.iter().filter(|index| self.blocked.binary_search(index).is_ok()).count();
        self.blocked = blocked;
        if probes.len() - still_blocked < enough && self.is_short_of_workers() && add_worker(self.pool).is_err() {
            // The pool carries on with the workers that it has.
            self.next_probe = Deadline::after(LATE_LOOK);
        }
    }
}
