//! The scheduler with lanes: by message type, or by agent priority.
//!
//! Invariants:
//! - Each choice is made under one lock and is for one demand, so nothing overrides a priority or a cap.
//! - A lane's `busy` counts the workers that took from it and have not come back; it never exceeds the cap.
//! - `has_work` tells whether any lane is ready whenever the lock is free.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::lanes::Lanes;
use super::policy::Policy;
use super::worker_set::{Source, WorkerSet};
use crate::agent::Demand;
use crate::metrics::{Metrics, QueueStats};
use crate::sync::{AtomicBool, Relaxed, SeqCst, SpinLock};
use crate::sys::blocks::shrink;

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Demand>,
    cap: u32,
    busy: u32,
    handled: u64,
    high_water: u64,
}

impl Queue {
    fn is_ready(&self) -> bool {
        !self.waiting.is_empty() && self.busy < self.cap
    }

    fn push(&mut self, demand: Demand) {
        self.waiting.push_back(demand);
        self.high_water = self.high_water.max(self.waiting.len() as u64);
    }
}

pub struct PriorityScheduler {
    pub lanes: Lanes,
    state: SpinLock<(Policy, Vec<Queue>)>,
    /// SeqCst: pairs with the fence in `Idle`.
    has_work: AtomicBool,
}

impl PriorityScheduler {
    pub fn new(lanes: Lanes) -> PriorityScheduler {
        let queues = lanes.caps.iter().map(|&cap| Queue { cap, ..Queue::default() }).collect();
        PriorityScheduler {
            state: SpinLock::new((lanes.policy.clone(), queues)),
            has_work: AtomicBool::new(false),
            lanes,
        }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.has_work.load(SeqCst)
    }

    pub fn push(&self, workers: &WorkerSet, demand: Demand) {
        let lane = self.lanes.of(&demand);
        self.edit(workers, |_, queues| queues[lane].push(demand));
    }

    fn edit<T>(&self, workers: &WorkerSet, change: impl FnOnce(&mut Policy, &mut [Queue]) -> T) -> T {
        let mut state = self.state.lock();
        let (policy, queues) = &mut *state;
        let result = change(policy, queues);
        let has_work = queues.iter().any(Queue::is_ready);
        // Relaxed: the flag is written only under the lock.
        if self.has_work.load(Relaxed) != has_work {
            self.has_work.store(has_work, SeqCst);
        }
        drop(state);
        if has_work {
            workers.notify();
        }
        result
    }

    /// Each lane's metrics, counts and busy workers.
    pub fn stats(&self) -> Vec<(Arc<Metrics>, QueueStats, u64)> {
        let row = |(metrics, queue): (&Arc<Metrics>, &Queue)| {
            let Queue { handled, high_water, busy, .. } = *queue;
            (metrics.clone(), QueueStats { handled, waiting: queue.waiting.len() as u64, high_water }, busy.into())
        };
        self.lanes.metrics.iter().zip(&self.state.lock().1).map(row).collect()
    }
}

pub struct PriorityWorker<'a> {
    pub scheduler: &'a PriorityScheduler,
    pub workers: &'a WorkerSet,
    /// The lane of the demand that it took last, and whether that was a message.
    pub serving: Cell<Option<(usize, bool)>>,
}

impl Source for PriorityWorker<'_> {
    fn next(&self, again: Option<Demand>) -> Option<Demand> {
        let again = again.map(|demand| (self.scheduler.lanes.of(&demand), demand));
        let (lane, demand) = self.scheduler.edit(self.workers, |policy, queues| {
            if let Some((lane, was_message)) = self.serving.take() {
                queues[lane].busy -= 1;
                queues[lane].handled += u64::from(was_message);
            }
            if let Some((lane, demand)) = again {
                queues[lane].push(demand);
            }
            let lane = policy.choose((0..queues.len()).filter(|&lane| queues[lane].is_ready()))?;
            let demand = queues[lane].waiting.pop_front()?;
            queues[lane].busy += 1;
            shrink(&mut queues[lane].waiting);
            Some((lane, demand))
        })?;
        self.serving.set(Some((lane, demand.ty().is_some())));
        Some(demand)
    }

    fn search(&self) -> Option<Demand> {
        if self.has_work() { self.next(None) } else { None }
    }

    fn has_work(&self) -> bool {
        self.scheduler.has_work()
    }
}
