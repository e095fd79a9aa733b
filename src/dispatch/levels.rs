//! A single worker that serves its agents by priority. It sorts all that has been released before each demand.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::options::PRIORITIES;
use super::policy::{LaneSet, Policy};
use super::single::SingleWorker;
use super::turn_clock::TurnClock;
use super::worker_set::Source;
use crate::agent::Demand;
use crate::sys::blocks::shrink;

pub struct LevelsWorker<'a> {
    worker: SingleWorker<'a>,
    levels: RefCell<Levels>,
}

struct Levels {
    policy: Policy,
    queues: [VecDeque<Demand>; PRIORITIES],
    /// The levels whose queues are not empty.
    ready: LaneSet,
}

impl Levels {
    #[inline(always)]
    fn push(&mut self, demand: Demand) {
        let level = usize::from(demand.agent().priority);
        self.queues[level].push_back(demand);
        self.ready.insert(level);
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Demand> {
        let level = self.policy.choose(self.ready)?;
        let queue = &mut self.queues[level];
        if queue.len() == 1 {
            self.ready.remove(level);
            shrink(queue);
        }
        queue.pop_front()
    }
}

impl LevelsWorker<'_> {
    pub fn new(worker: SingleWorker, policy: Policy) -> LevelsWorker {
        LevelsWorker {
            worker,
            levels: RefCell::new(Levels { policy, queues: Default::default(), ready: LaneSet::EMPTY }),
        }
    }
}

impl Source for LevelsWorker<'_> {
    const HAS_PEERS: bool = false;

    #[inline(always)]
    fn next(&self, again: Option<Demand>, _: &TurnClock) -> Option<Demand> {
        for demand in self.worker.take_all().chain(again) {
            self.levels.borrow_mut().push(demand);
        }
        self.levels.borrow_mut().pop()
    }

    fn search(&self, clock: &TurnClock) -> Option<Demand> {
        self.next(None, clock)
    }

    fn has_work(&self) -> bool {
        self.worker.has_work()
    }
}
