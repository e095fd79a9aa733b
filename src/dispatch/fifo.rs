//! The scheduler of several workers and one lane.

use super::queues::{LaneQueue, Queues};
use super::stealing::StealingWorker;
use super::turn_clock::TurnClock;
use super::worker_set::{Source, WorkerSet};
use crate::agent::Demand;
use crate::sync::context::address_of;

pub struct FifoScheduler {
    pub queues: Queues,
}

impl FifoScheduler {
    pub fn new(max_workers: usize) -> FifoScheduler {
        FifoScheduler { queues: Queues::new(Box::new([LaneQueue::default()]), max_workers) }
    }

    /// Runs `body` as the worker with this index.
    pub fn serve<R>(&self, workers: &WorkerSet, index: usize, body: impl FnOnce(FifoWorker) -> R) -> R {
        self.queues.serve(index, |remote, local| {
            body(FifoWorker(StealingWorker::new(&self.queues, workers, remote, local, 0)))
        })
    }

    #[inline(always)]
    pub fn push(&self, workers: &WorkerSet, demand: Demand) {
        self.queues.with_own(
            #[inline(always)]
            |own| match own {
                Some((remote, local)) => StealingWorker::new(&self.queues, workers, remote, local, 0).hand_off(demand),
                None => self.queues.lanes[0].inject(workers, demand),
            },
        );
    }
}

pub struct FifoWorker<'a>(StealingWorker<'a>);

impl Source for FifoWorker<'_> {
    #[inline(always)]
    fn before_running(&self, demand: &Demand) {
        self.0.local.hand_offs.begin_handler(demand.message().ty().map_or(0, address_of));
    }

    #[inline(always)]
    fn next(&self, again: Option<Demand>, clock: &TurnClock) -> Option<Demand> {
        self.0.local.hand_offs.learn(clock, || !self.0.is_handed_undisturbed(), || !self.0.has_queued());
        let next = self.0.next(again, clock, true);
        if next.is_none() {
            self.0.pace_stealing(clock);
        }
        next
    }

    fn search(&self, _: &TurnClock) -> Option<Demand> {
        let found = match self.0.find_waiting() {
            Some(waiting) => waiting,
            None => self.0.find_stuck_slot()?.1,
        };
        self.0.take(found, true)
    }

    fn has_work(&self) -> bool {
        self.0.pool_has_work()
    }

    fn hand_over(&self) {
        self.0.hand_over();
    }
}
