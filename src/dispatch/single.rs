//! The scheduler of a pool's only worker. Nobody could take its demands from it, so its own queue needs no atomics.

use std::cell::Cell;

use super::injector::{Injector, Item};
use super::turn_clock::TurnClock;
use super::worker_set::Source;
use crate::agent::{Demand, LocalQueue, Permits, Revocation};
use crate::sync::BatchDelay;
use crate::sync::context::address_of;

/// The most demands that it takes from the injector at a time.
const MAX_BATCH: usize = 1024;

/// What other threads leave for the worker.
pub enum Injected {
    Demand(Demand),
    Revocation(Box<Revocation>),
}

impl Item for Injected {
    #[inline(always)]
    fn address(&self) -> usize {
        match self {
            Injected::Demand(demand) => demand.address(),
            Injected::Revocation(revocation) => address_of(&**revocation),
        }
    }
}

pub struct SingleWorker<'a> {
    injector: &'a Injector<Injected>,
    queue: &'a Permits,
    /// The turns until all that were queued at the last look at the injector have had one.
    turns_left: Cell<usize>,
    /// Holds what is taken from the injector until its lock is free.
    batch: Cell<Vec<Injected>>,
    delay: BatchDelay,
}

impl SingleWorker<'_> {
    /// Runs `body` as the only worker. What that leaves undone goes back to the injector.
    pub fn serve<R>(local: &LocalQueue, injector: &Injector<Injected>, body: impl FnOnce(SingleWorker) -> R) -> R {
        let serve = |queue: &Permits| {
            let (turns_left, batch, delay) = Default::default();
            let result = body(SingleWorker { injector, queue, turns_left, batch, delay });
            while let Some(demand) = queue.pop() {
                injector.push(Injected::Demand(demand));
            }
            result
        };
        local.hold(serve).expect("the pool has one worker at a time")
    }

    /// Every demand that has been released so far.
    #[inline(always)]
    pub fn take_all(&self) -> impl Iterator<Item = Demand> {
        if self.injector.peek().is_some() {
            self.take_batch(usize::MAX);
        }
        std::iter::from_fn(|| self.queue.pop())
    }

    /// For a demand that `take_all` gave, and that has not run.
    pub fn put_back(&self, demand: Demand) {
        self.queue.push(demand);
    }

    #[inline(never)]
    fn take_batch(&self, most: usize) {
        let mut batch = self.batch.take();
        self.injector.take(most, &mut batch);
        self.delay.took(batch.len());
        batch.iter().take(4).map(Injected::address).for_each(Demand::prefetch);
        for injected in batch.drain(..) {
            match injected {
                Injected::Demand(demand) => self.queue.push(demand),
                Injected::Revocation(revocation) => revocation.apply(),
            }
        }
        batch.shrink_to(MAX_BATCH);
        self.batch.set(batch);
        self.turns_left.set(self.queue.len().saturating_sub(1));
    }
}

impl Source for SingleWorker<'_> {
    const HAS_PEERS: bool = false;

    #[inline(always)]
    fn next(&self, again: Option<Demand>, _: &TurnClock) -> Option<Demand> {
        if self.turns_left.get() > 0 {
            self.turns_left.set(self.turns_left.get() - 1);
        } else {
            if again.is_none() && self.queue.is_empty() {
                self.delay.wait();
            }
            if let Some(first) = self.injector.peek() {
                Demand::prefetch(first);
                self.take_batch(MAX_BATCH);
            }
        }
        if let Some(again) = again {
            self.queue.push(again);
        }
        self.queue.pop()
    }

    fn search(&self, clock: &TurnClock) -> Option<Demand> {
        self.next(None, clock)
    }

    fn has_work(&self) -> bool {
        !self.injector.is_empty()
    }
}
