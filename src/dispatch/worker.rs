//! One thread's service of one pool: a thread of the pool's own, or the host's.
//!
//! Invariant: a stop looks like work that never runs out, so each worker that sees it wakes the next.

use std::sync::Arc;

use super::levels::LevelsWorker;
use super::pool::{Pool, Scheduler};
use super::queues::RunQueue;
use super::single::SingleWorker;
use super::threads::Retired;
use super::turn_clock::TurnClock;
use super::worker_set::Source;
use crate::agent::Demand;
use crate::error::Result;
use crate::sync::context::{self, Context, Scope, address_of};
use crate::sync::{Relaxed, Release, SeqCst};
use crate::sys::clock::NEVER;

/// A poll ends after this many demands, so that agents which keep each other busy cannot hold the host's loop.
const MAX_POLL: usize = 1024;

struct Worker<'a, S> {
    pool: &'a Pool,
    index: usize,
    source: S,
    clock: TurnClock<'a>,
}

/// The caller has seen that the pool is below its maximum, and nobody else adds to it.
pub fn add_worker(pool: &Arc<Pool>) -> Result {
    let served = pool.clone();
    pool.workers.threads.spawn(move |index| serve_until_retired(&served, index))
}

fn serve_until_retired(pool: &Pool, index: usize) -> Retired {
    let workers = &pool.workers;
    loop {
        match &pool.scheduler {
            Scheduler::Single(injector, local) => SingleWorker::serve(local, injector, |single| match &pool.levels {
                None => Worker::new(pool, index, single).serve(),
                Some(policy) => Worker::new(pool, index, LevelsWorker::new(single, policy.clone())).serve(),
            }),
            Scheduler::Fifo(fifo) => fifo.serve(workers, index, |source| Worker::new(pool, index, source).serve()),
            Scheduler::Priority(lanes) => {
                lanes.serve(workers, index, |source| Worker::new(pool, index, source).serve())
            }
        }
        if workers.stopping.is_set() {
            return Retired::default();
        }
        if let Some(retired) = workers.threads.try_retire(index) {
            // Work that came meanwhile found the pool at its maximum, and so may have woken nobody.
            if pool.has_work(&RunQueue::new(1)) {
                workers.notify();
            }
            return retired;
        }
    }
}

/// Runs a host pool's ready demands while `go_on`, and returns how many; `None` if the pool is being run already.
pub fn poll_host(pool: &Pool, go_on: impl Fn() -> bool) -> Option<usize> {
    let (Some(host), Scheduler::Single(injector, local)) = (&pool.host, &pool.scheduler) else { return None };
    let mut ran = 0;
    let mut count_one = || {
        ran += 1;
        ran < MAX_POLL && go_on()
    };
    let poll = |source: SingleWorker| {
        let worker = Worker::new(pool, 0, source);
        worker.enter(|| {
            if let Some(first) = worker.source.next(None, &worker.clock) {
                context::with_no_hops(|| worker.run(first, &mut count_one));
            }
        });
    };
    host.run_alone(|| SingleWorker::serve(local, injector, poll))?;
    pool.notify();
    Some(ran)
}

impl<'a, S: Source> Worker<'a, S> {
    fn new(pool: &'a Pool, index: usize, source: S) -> Self {
        Worker { pool, index, source, clock: TurnClock::new(&pool.workers.metrics[index].demands) }
    }

    /// Runs `body` as this worker, and starts it again if it panics.
    fn enter(&self, mut body: impl FnMut()) {
        let until_it_returns = || while self.pool.env.survive("a worker", &mut body).is_none() {};
        Context::with(|context| {
            context::with_value(&context.worker, Some(self.index), || context::enter(self, until_it_returns));
        });
    }

    /// Serves until the pool stops, or this worker has been idle for long enough to retire.
    fn serve(&self) {
        self.enter(|| {
            let workers = &self.pool.workers;
            // A panic may have left demands behind.
            let mut next = self.source.next(None, &self.clock);
            while let Some(first) = next.take().or_else(|| self.wait_for_demand()) {
                let mut may_work = true;
                self.run(first, || {
                    may_work = !S::HAS_PEERS || workers.may_work(self.index);
                    may_work
                });
                if !may_work {
                    self.source.stand_down();
                    // An interpreter may have kept its lock since the last handler.
                    let _ = context::call_wait_hook();
                    workers.wait_until_spread();
                }
            }
        });
    }

    fn wait_for_demand(&self) -> Option<Demand> {
        let workers = &self.pool.workers;
        // An interpreter may have kept its lock since the last handler. Only the pool's stop can end this wait.
        let _ = context::call_wait_hook();
        let timeout = if workers.threads.len() > workers.threads.min { self.pool.retire_after } else { NEVER };
        let demand_or_stop = || match self.source.search(&self.clock) {
            None if !workers.stopping.is_set() => None,
            found => Some(found),
        };
        let pass_on = || {
            if self.source.has_work() || workers.stopping.is_set() {
                workers.notify();
            }
        };
        workers.idle.find(self.index, timeout, demand_or_stop, pass_on)?
    }

    /// Takes turns, starting with `demand`, until nothing is left or `go_on` says no after one.
    #[inline(never)]
    fn run(&self, mut demand: Demand, mut go_on: impl FnMut() -> bool) {
        let (metrics, turn) = (&self.pool.workers.metrics[self.index], self.pool.turn);
        let (clock, is_alone) = (&self.clock, self.pool.workers.metrics.len() == 1);
        // SeqCst: pairs with the monitor's load, so that it sees this worker busy or the worker sees itself unwatched.
        metrics.is_busy.store(true, if is_alone { Relaxed } else { SeqCst });
        clock.resume(!is_alone);
        Context::with(|context| {
            loop {
                metrics.turns.bump();
                clock.begin_turn(!S::HAS_PEERS);
                let mut left = turn;
                let again = loop {
                    self.source.before_running(&demand);
                    let again = demand.run_next(context);
                    let is_timed = S::HAS_PEERS || again.is_some();
                    left = if is_timed && clock.tick() { 0 } else { left - 1 };
                    if left == 0 && S::HAS_PEERS && again.is_some() && self.pool.extends_turns && clock.is_turn_brief()
                    {
                        left = turn;
                    }
                    match again {
                        Some(next) if left != 0 && self.source.may_continue(&next) => demand = next,
                        _ => break again,
                    }
                };
                if !go_on() {
                    return again.into_iter().for_each(Demand::dispatch);
                }
                let Some(next) = self.source.next(again, clock) else { return };
                demand = next;
            }
        });
        // Release: pairs with the monitor's load.
        metrics.is_busy.store(false, Release);
    }
}

impl<S: Source> Scope for Worker<'_, S> {
    fn holds_up(&self, address: usize) -> bool {
        address == address_of(self.pool) || self.pool.env.holds_up(address)
    }

    fn before_blocking(&self) {
        self.source.hand_over();
        if self.pool.workers.may_work(self.index) {
            self.pool.workers.spread();
        }
    }
}
