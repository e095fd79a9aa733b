//! One thread's service of one pool: a thread of the pool's own, or the host's.
//!
//! Invariant: a stop looks like work that never runs out, so each worker that sees it wakes the next.

use std::sync::Arc;

use super::levels::LevelsWorker;
use super::polling::BusyPolling;
use super::pool::{Pool, Scheduler};
use super::queues::RunQueue;
use super::sequence::SequenceWorker;
use super::single::SingleWorker;
use super::threads::Retired;
use super::turn_clock::TurnClock;
use super::worker_set::Source;
use crate::agent::Demand;
use crate::error::Result;
use crate::sync::context::{self, Context, Scope, address_of};
use crate::sync::{Relaxed, Release, SeqCst, running};
use crate::sys::clock::NEVER;

/// A poll ends after this many demands, so that agents which keep each other busy cannot hold the host's loop.
pub const MAX_POLL: usize = 1024;

struct Worker<'a, S> {
    pool: &'a Pool,
    index: usize,
    source: S,
    clock: TurnClock<'a>,
    polling: BusyPolling,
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
            Scheduler::Single(injector, local) => {
                SingleWorker::serve(local, injector, |single| match (&pool.levels, &pool.scheduling) {
                    (Some(policy), _) => Worker::new(pool, index, LevelsWorker::new(single, policy.clone())).serve(),
                    (_, Some(senders)) => Worker::new(pool, index, SequenceWorker::new(single, senders)).serve(),
                    (None, None) => Worker::new(pool, index, single).serve(),
                })
            }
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

/// Runs a host pool's ready demands and tasks while `go_on`, and returns how many; `None` if the pool is being run already.
pub fn poll_host(pool: &Pool, go_on: impl Fn() -> bool) -> Option<usize> {
    let (Some(host), Scheduler::Single(injector, local)) = (&pool.host, &pool.scheduler) else { return None };
    let mut ran = 0;
    let mut count_one = || {
        ran += 1;
        ran < MAX_POLL && go_on()
    };
    host.run_alone(|| {
        SingleWorker::serve(local, injector, |single| match &pool.scheduling {
            None => Worker::new(pool, 0, single).poll(&mut count_one),
            Some(senders) => Worker::new(pool, 0, SequenceWorker::new(single, senders)).poll(&mut count_one),
        });
        // One runs even if the demands have used the poll up, so that busy agents cannot put it off for ever.
        while let Some(task) = host.tasks.pop() {
            pool.env.survive("housekeeping", || context::with_no_hops(|| task.run()));
            if !count_one() {
                break;
            }
        }
    })?;
    pool.notify();
    Some(ran)
}

impl<'a, S: Source> Worker<'a, S> {
    fn new(pool: &'a Pool, index: usize, source: S) -> Self {
        let clock = TurnClock::new(&pool.workers.metrics[index].demands);
        Worker { pool, index, source, clock, polling: BusyPolling::default() }
    }

    /// Runs `body` as this worker, and starts it again if it panics.
    fn enter(&self, mut body: impl FnMut()) {
        let until_it_returns = || while self.pool.env.survive("a worker", &mut body).is_none() {};
        Context::with(|context| {
            context::with_value(&context.worker, Some(self.index), || context::enter(self, until_it_returns));
        });
    }

    /// Runs what is ready, while `go_on`.
    fn poll(&self, mut go_on: impl FnMut() -> bool) {
        self.enter(|| {
            if let Some(first) = self.source.next(None, &self.clock) {
                context::with_no_hops(|| self.run(first, &mut go_on));
            }
        });
    }

    /// Serves until the pool stops, or this worker has been idle for long enough to retire.
    fn serve(&self) {
        self.enter(|| {
            let (workers, metrics) = (&self.pool.workers, &*self.pool.workers.metrics[self.index]);
            // A panic may have left demands behind.
            let mut next = self.source.next(None, &self.clock);
            while let Some(first) = next.take().or_else(|| self.wait_for_demand()) {
                if !self.run(first, || !(S::HAS_PEERS && metrics.is_resting())) {
                    self.source.stand_down();
                    // An interpreter may have kept its lock since the last handler.
                    let _ = context::call_wait_hook();
                    workers.wait_while_resting(metrics);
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
        let found = workers.idle.find(self.index, timeout, demand_or_stop, pass_on);
        workers.watch_poller();
        found?
    }

    /// Takes turns, starting with `first`. Returns true once nothing is left, or false once `go_on` says no after one.
    #[inline(never)]
    fn run(&self, first: Demand, mut go_on: impl FnMut() -> bool) -> bool {
        let (metrics, is_alone) = (&self.pool.workers.metrics[self.index], self.pool.workers.metrics.len() == 1);
        // SeqCst: pairs with the monitor's load, so that it sees this worker busy or the worker sees itself unwatched.
        metrics.is_busy.store(true, if is_alone { Relaxed } else { SeqCst });
        self.clock.resume(!is_alone);
        let has_run_out = Context::with(|context| {
            running::resume(context);
            let mut next = Some(first);
            while let Some(demand) = next {
                metrics.turns.bump();
                let again = self.take_turn(demand, context);
                if !go_on() {
                    again.into_iter().for_each(Demand::dispatch);
                    return false;
                }
                self.polling.after_turn(&self.pool.workers);
                next = self.source.next(again, &self.clock);
            }
            true
        });
        // Release: pairs with the monitor's load.
        metrics.is_busy.store(false, Release);
        has_run_out
    }

    /// Runs demands of one mailbox, and returns the next of them if the turn ends first.
    #[inline(always)]
    fn take_turn(&self, mut demand: Demand, context: &Context) -> Option<Demand> {
        let (pool, clock) = (self.pool, &self.clock);
        clock.begin_turn(!S::HAS_PEERS);
        let mut ran = 0;
        loop {
            self.source.before_running(&demand);
            let again = demand.run_next(context);
            let is_too_long = (S::HAS_PEERS || again.is_some()) && clock.tick();
            demand = again?;
            ran += 1;
            if ran == pool.turn && S::HAS_PEERS && pool.extends_turns && clock.is_turn_brief() {
                ran = 0;
            }
            if ran == pool.turn || is_too_long || !self.source.may_continue(&demand) {
                return Some(demand);
            }
        }
    }
}

impl<S: Source> Scope for Worker<'_, S> {
    fn holds_up(&self, address: usize) -> bool {
        address == address_of(self.pool) || self.pool.env.holds_up(address)
    }

    fn before_blocking(&self) {
        self.source.hand_over();
        if !self.pool.workers.metrics[self.index].is_resting() {
            self.pool.workers.spread();
        }
    }
}
