//! The scheduler of several workers: first come, first served, except that a worker keeps what its own handlers release.
//!
//! Each worker has a LIFO slot for the demand that it runs next, and a run queue from which the others may steal.
//!
//! Invariants:
//! - Every push to the injector is followed by a `notify`.
//! - What a worker keeps is run by that worker, stolen from its queue, or rescued once the worker is stuck. So keeping
//!   needs no fence, and a wake that it misses costs only parallelism.
//! - A worker serves its slot at most `MAX_STREAK` times in a row, and then its queue and the injector by turns.

use std::cell::Cell;
use std::sync::OnceLock;

use crossbeam_utils::CachePadded;
use st3::StealError;
use st3::fifo::Stealer;

use super::injector::Injector;
use super::worker_set::{Source, WorkerSet};
use crate::agent::Demand;
use crate::sync::{BatchDelay, Context, LifoSlot, ThreadBound};
use crate::sys::clock::{self, MICROSECOND};

pub type RunQueue = st3::fifo::Worker<Demand>;

pub const QUEUE_CAPACITY: usize = 256;
const MAX_STREAK: u32 = 16;
/// A worker takes at most this many demands from another queue at a time,
const MAX_BATCH: usize = 64;
/// and more than one from the injector only while it gets through each in this time.
const QUICK_TURN: u64 = MICROSECOND;

pub struct FifoScheduler {
    injector: Injector<Demand>,
    /// Made as each worker first starts, because an elastic pool may never need most of them.
    remotes: Box<[OnceLock<Box<Remote>>]>,
}

/// What other threads can reach of one worker.
pub struct Remote {
    pub slot: CachePadded<LifoSlot<Demand>>,
    stealer: Stealer<Demand>,
    local: ThreadBound<Local>,
}

struct Local {
    queue: RunQueue,
    /// Holds what is taken from the injector until its lock is free.
    batch: Cell<Vec<Demand>>,
    streak: Cell<u32>,
    injector_goes_first: Cell<bool>,
    /// When it last took from the injector, and how many.
    last_batch: Cell<(u64, usize)>,
    /// How many of those are still in the queue, at most.
    batch_left: Cell<usize>,
    delay: BatchDelay,
}

impl Remote {
    fn new() -> Box<Remote> {
        let queue = RunQueue::new(QUEUE_CAPACITY);
        let (slot, batch, streak, injector_goes_first, last_batch, batch_left, delay) = Default::default();
        let stealer = queue.stealer();
        let local = Local { queue, batch, streak, injector_goes_first, last_batch, batch_left, delay };
        Box::new(Remote { slot, stealer, local: ThreadBound::new(local) })
    }

    /// The queue can only be asked by stealing nothing from it, into a queue of the caller's.
    fn has_queued(&self, own: &RunQueue) -> bool {
        let mut len = 0;
        let count_only = |found| {
            len = found;
            0
        };
        self.stealer.steal(own, count_only) == Err(StealError::Busy) || len != 0
    }

    pub fn keeps_any(&self, own: &RunQueue) -> bool {
        !self.slot.is_empty() || self.has_queued(own)
    }
}

impl FifoScheduler {
    pub fn new(max_workers: usize) -> FifoScheduler {
        FifoScheduler { injector: Injector::default(), remotes: (0..max_workers).map(|_| OnceLock::new()).collect() }
    }

    /// The workers that have ever run, with their indices.
    pub fn remotes(&self, workers: &WorkerSet) -> impl Iterator<Item = (usize, &Remote)> + Clone {
        let made = self.remotes[..workers.threads.peak()].iter().enumerate();
        made.filter_map(|(index, remote)| Some((index, &**remote.get()?)))
    }

    /// Runs `body` as the worker with this index.
    pub fn serve<R>(&self, workers: &WorkerSet, index: usize, body: impl FnOnce(StealingWorker) -> R) -> R {
        let remote = self.remotes[index].get_or_init(Remote::new);
        let serve = |local: &Local| body(StealingWorker { scheduler: self, workers, remote, local });
        remote.local.hold(serve).expect("no two threads have one index")
    }

    #[inline(always)]
    pub fn push(&self, workers: &WorkerSet, demand: Demand) {
        Context::with(|context| {
            let Some(remote) = context.worker.get().and_then(|index| self.remotes.get(index)?.get()) else {
                return self.inject(workers, demand);
            };
            remote.local.with(context, |local| match local {
                Some(local) => StealingWorker { scheduler: self, workers, remote, local }.keep(demand),
                None => self.inject(workers, demand),
            });
        });
    }

    #[inline(never)]
    fn inject(&self, workers: &WorkerSet, demand: Demand) {
        self.injector.push(demand);
        workers.notify();
    }

    /// Whether an idle worker could take something.
    pub fn has_work(&self, workers: &WorkerSet, own: &RunQueue) -> bool {
        !self.injector.is_empty() || self.remotes(workers).any(|(_, remote)| remote.has_queued(own))
    }

    /// Moves what a stuck worker keeps to the injector, by way of an empty queue of the caller's.
    pub fn rescue(&self, workers: &WorkerSet, stuck: &Remote, own: &RunQueue) {
        // It fails if there is nothing to steal, or if a worker is stealing already.
        let _ = stuck.stealer.steal(own, |all| all);
        self.share(workers, own, stuck.slot.take());
    }

    /// Moves all of `queue`, and then `last`, to the injector.
    #[inline(never)]
    fn share(&self, workers: &WorkerSet, queue: &RunQueue, last: Option<Demand>) {
        if last.is_some() || !queue.is_empty() {
            self.injector.extend(std::iter::from_fn(|| queue.pop()).chain(last));
            workers.notify();
        }
    }
}

#[derive(Clone, Copy)]
pub struct StealingWorker<'a> {
    scheduler: &'a FifoScheduler,
    workers: &'a WorkerSet,
    remote: &'a Remote,
    local: &'a Local,
}

impl StealingWorker<'_> {
    /// An exclusive demand runs next, and wakes nobody. A thread-safe one is meant for another worker.
    #[inline(always)]
    fn keep(self, demand: Demand) {
        if demand.is_thread_safe() {
            return self.enqueue(demand);
        }
        match self.remote.slot.put(demand) {
            Some(displaced) => self.enqueue(displaced),
            None => self.ask_for_watch(),
        }
    }

    fn enqueue(&self, demand: Demand) {
        if let Err(demand) = self.local.queue.push(demand) {
            return self.scheduler.share(self.workers, &self.local.queue, Some(demand));
        }
        self.ask_for_watch();
        self.workers.notify();
    }

    /// Has the monitor watch this worker, which now keeps a demand.
    #[inline(always)]
    fn ask_for_watch(&self) {
        if self.remote.slot.ask_for_watch() {
            self.workers.monitor_alarm.notify_one();
        }
    }

    /// Returns the injector's oldest demand. While turns are quick, it moves more to an empty queue.
    fn take_injected(&self) -> Option<Demand> {
        let (local, injector) = (self.local, &self.scheduler.injector);
        Demand::prefetch(injector.peek()?);
        let (now, (before, count)) = (clock::now(), local.last_batch.get());
        let is_quick = now - before < count as u64 * QUICK_TURN && local.queue.is_empty();
        let most = if is_quick { MAX_BATCH.min(2 * count).min(local.queue.spare_capacity() + 1) } else { 1 };
        let mut batch = local.batch.take();
        if injector.take(most, &mut batch) {
            local.delay.took(batch.len());
        } else {
            local.delay.reset();
        }
        local.last_batch.set((now, batch.len()));
        let mut taken = batch.drain(..).inspect(|demand| Demand::prefetch(demand.address()));
        let first = taken.next();
        if taken.len() != 0 {
            local.batch_left.set(taken.len());
            local.queue.extend(&mut taken);
            self.ask_for_watch();
        }
        drop(taken);
        local.batch.set(batch);
        first
    }

    /// The older of the queue's and the injector's next, as nearly as taking turns can tell.
    fn take_waiting(&self, is_idle: bool) -> Option<Demand> {
        let local = self.local;
        // What is left of a batch is older than anything in the injector, and short work.
        if local.injector_goes_first.replace(!local.injector_goes_first.get())
            && local.batch_left.get() == 0
            && let Some(injected) = self.take_injected()
        {
            return Some(injected);
        }
        if let Some(own) = local.queue.pop() {
            local.batch_left.set(local.batch_left.get().saturating_sub(1));
            return Some(own);
        }
        local.batch_left.set(0);
        if is_idle {
            local.delay.wait();
        }
        self.take_injected()
    }

    /// Takes a waiting demand in exchange for `held`, or goes on with `held` if there is none.
    fn yield_to_waiting(&self, held: Option<Demand>) -> Option<Demand> {
        self.local.streak.set(0);
        let Some(waiting) = self.take_waiting(held.is_none()) else { return held };
        if let Some(held) = held {
            self.enqueue(held);
        }
        Some(waiting)
    }
}

impl Source for StealingWorker<'_> {
    #[inline(always)]
    fn next(&self, again: Option<Demand>) -> Option<Demand> {
        let Some(handed) = self.remote.slot.take() else { return self.yield_to_waiting(again) };
        if let Some(again) = again {
            self.enqueue(again);
        }
        if self.local.streak.replace(self.local.streak.get() + 1) < MAX_STREAK {
            return Some(handed);
        }
        self.yield_to_waiting(Some(handed))
    }

    /// It steals half of a queue, so that busy workers seldom meet.
    fn search(&self) -> Option<Demand> {
        if let Some(injected) = self.take_injected() {
            return Some(injected);
        }
        let half = |len: usize| len.div_ceil(2).min(MAX_BATCH);
        let mut victims = self.scheduler.remotes(self.workers);
        let (first, kept) =
            victims.find_map(|(_, victim)| victim.stealer.steal_and_pop(&self.local.queue, half).ok())?;
        if kept != 0 {
            self.ask_for_watch();
        }
        Some(first)
    }

    fn has_work(&self) -> bool {
        self.scheduler.has_work(self.workers, &self.local.queue)
    }

    fn hand_over(&self) {
        self.scheduler.share(self.workers, &self.local.queue, self.remote.slot.take());
    }
}
