//! The thread that rescues demands from stuck workers, consolidates work on one, and adds workers to an elastic pool.
//!
//! Invariants:
//! - It samples while a worker keeps a demand, or the pool is consolidated, could use another worker or has an
//!   unattended poller, and otherwise sleeps.
//! - It sleeps without a timeout only if no worker that could have missed the end of its watch is busy (see `Watch`).

use std::sync::Arc;

use super::consolidation::{Consolidation, Sample};
use super::growth::Growth;
use super::pool::Pool;
use super::queues::{QUEUE_CAPACITY, Queues, RunQueue};
use super::threads::Retired;
use super::worker::add_worker;
use crate::error::Result;
use crate::sync::{SeqCst, Wait, wait};
use crate::sys::clock::{self, Deadline, MICROSECOND, MILLISECOND, NEVER};
use crate::sys::thread::processors;

pub const PERIOD: u64 = 500 * MICROSECOND;
/// A larger pool is never consolidated, because all its workers would wake each time that ends.
const MOST_TO_CONSOLIDATE: usize = 64;
const LATE_LOOK: u64 = 100 * MILLISECOND;

struct Monitor<'a> {
    pool: &'a Arc<Pool>,
    queues: &'a Queues,
    /// Empty, except during a rescue.
    queue: RunQueue,
    /// Each worker's count of turns at the last sample.
    turns: Vec<u64>,
    growth: Growth,
    consolidation: Consolidation,
    /// When it last sampled, and each worker's count of demands then.
    sampled_at: u64,
    demands: Vec<u64>,
    /// The count of polls at the last sample.
    polls: u64,
}

/// Starts a monitor, if the pool needs one.
pub fn start(pool: &Arc<Pool>) -> Result {
    if pool.workers.metrics.len() == 1 {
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
        queues: pool.queues().expect("it has several workers"),
        queue: RunQueue::new(QUEUE_CAPACITY),
        turns: vec![0; pool.workers.metrics.len()],
        growth: Growth::default(),
        consolidation: Consolidation::new(),
        sampled_at: 0,
        demands: vec![0; pool.workers.metrics.len()],
        polls: 0,
    };
    loop {
        monitor.sleep_until_needed();
        monitor.spread_or_consolidate();
        monitor.rescue_from_stuck_workers();
        pool.workers.attend_to_poller(&mut monitor.polls);
        monitor.grow_if_blocked();
        if pool.workers.stopping.wait(Deadline::after(PERIOD)) {
            return;
        }
    }
}

impl Monitor<'_> {
    fn is_short_of_workers(&self) -> bool {
        let workers = &self.pool.workers;
        workers.threads.can_grow()
            && !workers.is_consolidated()
            && !workers.idle.is_anyone_idle()
            && self.pool.has_work(&self.queue)
    }

    fn sleep_until_needed(&mut self) {
        let workers = &self.pool.workers;
        let remotes = || self.queues.remotes(workers);
        // SeqCst: pairs with the store in `Worker::run`.
        let may_have_missed = remotes().any(|(index, _)| workers.metrics[index].is_busy.load(SeqCst));
        let deadline = Deadline::after(if may_have_missed { LATE_LOOK } else { NEVER });
        // What a worker kept just as its watch ended is in sight by now, and need not wait for the late look.
        let is_needed = || {
            workers.stopping.is_set()
                || workers.is_consolidated()
                || remotes().any(|(_, remote)| remote.watch.is_on() || remote.keeps_any(&self.queue))
                || self.is_short_of_workers()
                || workers.is_poller_unattended()
        };
        let alarms = [&workers.monitor_alarm, &workers.stopping.event];
        let _ = wait(alarms, Wait::until(deadline), || is_needed().then_some(()));
    }

    fn spread_or_consolidate(&mut self) {
        let (workers, now) = (&self.pool.workers, clock::now());
        let (mut total, mut running, mut busiest) = (0, 0, (0, 0));
        for (index, before) in self.demands[..workers.threads.peak()].iter_mut().enumerate() {
            let count = workers.metrics[index].demands.get();
            let ran = count - std::mem::replace(before, count);
            total += ran;
            running += usize::from(ran != 0);
            busiest = busiest.max((ran, index));
        }
        let time_per_demand = (now - std::mem::replace(&mut self.sampled_at, now)) as f64 / total as f64;
        let sample = Sample { now, time_per_demand, running: running.min(processors()) };
        let is_alone = workers.is_consolidated();
        if !self.consolidation.decide(sample, is_alone) {
            workers.spread();
        } else if !is_alone && workers.threads.len() <= MOST_TO_CONSOLIDATE {
            workers.consolidate(busiest.1);
        }
    }

    fn rescue_from_stuck_workers(&mut self) {
        let workers = &self.pool.workers;
        for (index, remote) in self.queues.remotes(workers) {
            let turns = workers.metrics[index].turns.get();
            let is_stuck = std::mem::replace(&mut self.turns[index], turns) == turns;
            if remote.watch.is_on() {
                remote.watch.set(false);
            }
            if !remote.keeps_any(&self.queue) {
                continue;
            }
            if is_stuck {
                workers.rescues.bump();
                self.queues.rescue(workers, remote, &self.queue);
            }
            remote.watch.set(true);
        }
    }

    fn grow_if_blocked(&mut self) {
        let workers = &self.pool.workers;
        let enough = workers.threads.min.min(processors());
        if self.is_short_of_workers()
            && self.growth.is_needed(&workers.threads, enough, |index| workers.metrics[index].turns.get())
            && self.is_short_of_workers()
            && add_worker(self.pool).is_err()
        {
            // The pool carries on with the workers that it has.
            self.growth.pause(LATE_LOOK);
        }
    }
}
