//! The scheduler with lanes. Each worker chooses a lane before each demand.
//!
//! Invariants:
//! - A worker runs a demand of a capped lane only while it has a place there, so no cap is ever exceeded.
//! - A lane counts as ready if this worker or the injector has a demand of it. So does one whose demands other workers
//!   keep, if this worker would otherwise serve a lower one. So neither a slot nor a run queue overrides a priority.
//! - A pool's only worker keeps a demand only while the injector is empty, and so serves each lane strictly in order.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::lane_state::{Cap, Mark};
use super::lanes::Lanes;
use super::policy::{LaneSet, Policy};
use super::queues::{LaneQueue, Queues, RunQueue};
use super::stealing::{Found, StealingWorker};
use super::turn_clock::TurnClock;
use super::worker_set::{Source, WorkerSet};
use crate::agent::Demand;
use crate::metrics::{Metrics, QueueStats};
use crate::sync::context::address_of;

pub struct PriorityScheduler {
    pub lanes: Lanes,
    pub queues: Queues,
}

impl PriorityScheduler {
    pub fn new(lanes: Lanes, max_workers: usize) -> PriorityScheduler {
        let lowest = lanes.priorities.iter().min();
        let queue = |(&cap, priority)| LaneQueue {
            cap: ((cap as usize) < max_workers).then(|| CachePadded::new(Cap::new(cap))),
            mark: (max_workers > 1 && Some(priority) != lowest).then(Mark::default),
            ..LaneQueue::default()
        };
        let queues = Queues::new(lanes.caps.iter().zip(&lanes.priorities).map(queue).collect(), max_workers);
        PriorityScheduler { lanes, queues }
    }

    /// Runs `body` as the worker with this index.
    pub fn serve<R>(&self, workers: &WorkerSet, index: usize, body: impl FnOnce(PriorityWorker) -> R) -> R {
        self.queues.serve(index, |remote, local| {
            let worker = StealingWorker::new(&self.queues, workers, remote, local, 0);
            body(PriorityWorker {
                lanes: &self.lanes,
                worker,
                policy: RefCell::new(Policy::lanes(self.lanes.priorities.clone())),
                lane: Cell::new(0),
            })
        })
    }

    #[inline(never)]
    pub fn push(&self, workers: &WorkerSet, demand: Demand) {
        let lane = self.lanes.of(&demand);
        self.queues.with_own(|own| match own {
            Some((remote, local)) => {
                keep(
                    StealingWorker::new(&self.queues, workers, remote, local, lane),
                    lane,
                    demand,
                    StealingWorker::hand_off,
                );
            }
            None => self.queues.lanes[lane].inject(workers, demand),
        });
    }

    /// Each lane's metrics, counts and busy workers.
    pub fn stats(&self, workers: &WorkerSet) -> Vec<(Arc<Metrics>, QueueStats, u64)> {
        let own = RunQueue::new(1);
        let row = |(lane, metrics): (usize, &Arc<Metrics>)| {
            let (waiting, high_water) = self.queues.lanes[lane].injector.depth();
            let (mut stats, mut busy) =
                (QueueStats { handled: 0, waiting: waiting as u64, high_water: high_water as u64 }, 0);
            for (_, remote) in self.queues.remotes(workers) {
                let (kept, counts) = (remote.lanes[lane].kept(&own) as u64, &remote.lanes[lane].counts);
                stats +=
                    QueueStats { handled: counts.handled.get(), waiting: kept, high_water: counts.high_water.get() };
                busy += u64::from(remote.busy_lane.get() == lane as u64 + 1);
            }
            (metrics.clone(), QueueStats { high_water: stats.high_water.max(stats.waiting), ..stats }, busy)
        };
        self.lanes.metrics.iter().enumerate().map(row).collect()
    }
}

/// Leaves a demand with the worker, which is in the demand's lane, if that is allowed. One of several workers does so
/// by `put`.
#[inline(always)]
fn keep<'a>(worker: StealingWorker<'a>, lane: usize, demand: Demand, put: impl FnOnce(StealingWorker<'a>, Demand)) {
    let (shared, is_alone) = (&worker.queues.lanes[lane], worker.queues.has_one_worker());
    let may_keep = if is_alone {
        !worker.has_injected() && !demand.is_thread_safe()
    } else {
        shared.cap.is_none() || worker.local.place.get() == Some(lane)
    };
    if !may_keep {
        return shared.inject(worker.workers, demand);
    }
    if is_alone {
        worker.enqueue(demand)
    } else {
        put(worker, demand)
    }
    worker.note_kept();
}

pub struct PriorityWorker<'a> {
    lanes: &'a Lanes,
    worker: StealingWorker<'a>,
    policy: RefCell<Policy>,
    /// The lane of the demand that it runs.
    lane: Cell<usize>,
}

impl<'a> PriorityWorker<'a> {
    fn shared(&self, lane: usize) -> &LaneQueue {
        &self.worker.queues.lanes[lane]
    }

    /// The lanes that this worker could serve from its own queues or an injector, and those that others may keep
    /// demands of.
    #[inline(always)]
    fn survey(&self) -> (LaneSet, LaneSet) {
        let (mut near, mut marked) = (self.kept(), LaneSet::EMPTY);
        for (lane, shared) in self.worker.queues.lanes.iter().enumerate() {
            let is_injected = shared.injector.peek().is_some();
            if (is_injected || shared.mark.as_ref().is_some_and(Mark::is_set))
                && (shared.has_room() || self.worker.local.place.get() == Some(lane))
            {
                if is_injected { &mut near } else { &mut marked }.insert(lane);
            }
        }
        (near, marked)
    }

    /// The lanes of which it keeps a demand.
    #[inline(always)]
    fn kept(&self) -> LaneSet {
        let mut kept = self.worker.local.kept.get();
        for lane in kept.iter() {
            if !self.worker.local.lanes[lane].keeps_any() {
                kept.remove(lane);
            }
        }
        self.worker.local.kept.set(kept);
        kept
    }

    /// The lanes of `near`, and those of `marked` that go before one of them.
    #[inline(always)]
    fn ready(&self, near: LaneSet, marked: LaneSet) -> LaneSet {
        let mut ready = near;
        for lane in marked.iter() {
            if near.overlaps(self.lanes.lower[lane]) {
                ready.insert(lane);
            }
        }
        ready
    }

    /// Gives up the worker's place in any other lane, and takes one in this lane if it has a cap.
    #[inline(always)]
    fn move_to(&self, lane: Option<usize>) -> bool {
        let needed = lane.filter(|&lane| self.shared(lane).cap.is_some());
        self.worker.local.place.get() == needed || self.change_place(needed)
    }

    #[inline(never)]
    fn change_place(&self, lane: Option<usize>) -> bool {
        let place = &self.worker.local.place;
        if let Some(left) = place.take()
            && let Some(cap) = &self.shared(left).cap
        {
            self.worker.in_lane(left).hand_over();
            cap.leave();
            if self.shared(left).injector.peek().is_some() {
                self.worker.workers.notify();
            }
        }
        let Some(cap) = lane.and_then(|lane| self.shared(lane).cap.as_ref()) else { return true };
        let has_entered = cap.try_enter();
        place.set(lane.filter(|_| has_entered));
        has_entered
    }

    /// Chooses a lane and takes a demand of it. `again` is of the lane that it ran last; `seen` is what a search found.
    #[inline(always)]
    fn choose(&self, mut again: Option<Demand>, seen: Option<(usize, Found<'a>)>, clock: &TurnClock) -> Option<Demand> {
        let (mut near, marked) = self.survey();
        if again.is_some() {
            near.insert(self.lane.get());
        }
        if let Some((lane, _)) = seen {
            near.insert(lane);
        }
        let mut ready = self.ready(near, marked);
        while let Some(lane) = self.policy.borrow_mut().choose(ready) {
            if let Some(again) = again.take_if(|_| lane != self.lane.get()) {
                self.requeue(again, self.lane.get());
            }
            ready.remove(lane);
            if !self.move_to(Some(lane)) {
                continue;
            }
            // What it takes of a capped lane would go back to the injector as soon as it served another.
            let may_batch = ready.is_empty() || self.shared(lane).cap.is_none();
            let found = seen.filter(|&(seen_in, _)| seen_in == lane).map(|(_, found)| found);
            if let Some(demand) = self.take(lane, again.take(), found, may_batch, clock) {
                self.worker.in_lane(lane).note_kept();
                self.lane.set(lane);
                self.worker.remote.busy_lane.set(lane as u64 + 1);
                return Some(demand);
            }
        }
        self.leave_lanes();
        self.worker.pace_stealing(clock);
        None
    }

    fn leave_lanes(&self) {
        self.worker.remote.busy_lane.set(0);
        self.move_to(None);
    }

    #[inline(always)]
    fn take(
        &self,
        lane: usize,
        again: Option<Demand>,
        seen: Option<Found>,
        may_batch: bool,
        clock: &TurnClock,
    ) -> Option<Demand> {
        let worker = self.worker.in_lane(lane);
        if worker.queues.has_one_worker() {
            return worker.take_queued().or_else(|| worker.take_injected(true));
        }
        if let Some(near) = worker.next(again, clock, may_batch) {
            return Some(near);
        }
        if let Some(stolen) = seen.and_then(|found| worker.take(found, may_batch)) {
            return Some(stolen);
        }
        let mark = self.shared(lane).mark.as_ref()?;
        while let Some(found) = worker.find_kept() {
            if let Some(stolen) = worker.take(found, may_batch) {
                return Some(stolen);
            }
            // Another worker is stealing, and may have lost its processor. The mark stays for the next choice.
            if matches!(found, Found::Queued(_)) {
                break;
            }
        }
        mark.wait_for_move(|| worker.has_injected());
        if let Some(moved) = worker.take_injected(may_batch) {
            return Some(moved);
        }
        mark.clear_unless(|| worker.find_kept().is_some());
        None
    }

    fn requeue(&self, demand: Demand, lane: usize) {
        keep(self.worker.in_lane(lane), lane, demand, |worker, demand| worker.enqueue(demand));
    }

    fn each_lane(&self) -> impl Iterator<Item = StealingWorker<'a>> {
        (0..self.lanes.caps.len()).map(|lane| self.worker.in_lane(lane))
    }
}

impl Source for PriorityWorker<'_> {
    #[inline]
    fn before_running(&self, demand: &Demand) {
        self.worker.local.hand_offs.begin_handler(demand.message().ty().map_or(0, address_of));
        if demand.ty().is_some() {
            self.worker.remote.lanes[self.lane.get()].counts.handled.bump();
        }
    }

    /// Only while no other lane could be chosen.
    fn may_continue(&self, next: &Demand) -> bool {
        if self.lanes.of(next) != self.lane.get() {
            return false;
        }
        let (mut near, marked) = self.survey();
        near.insert(self.lane.get());
        !self.ready(near, marked).has_several()
    }

    fn next(&self, mut again: Option<Demand>, clock: &TurnClock) -> Option<Demand> {
        let kept = || self.worker.local.kept.get().iter().map(|lane| &self.worker.local.lanes[lane]);
        let was_wanted = || !kept().any(|lane| lane.slot.is_undisturbed());
        self.worker.local.hand_offs.learn(clock, was_wanted, || kept().all(|lane| lane.queue.is_empty()));
        let lane = again.as_ref().map_or(0, |again| self.lanes.of(again));
        if let Some(again) = again.take_if(|_| lane != self.lane.get() || self.worker.queues.has_one_worker()) {
            self.requeue(again, lane);
        }
        self.choose(again, None, clock)
    }

    fn search(&self, clock: &TurnClock) -> Option<Demand> {
        let mut open = self.each_lane().enumerate().filter(|&(lane, _)| self.shared(lane).has_room());
        let seen = match open.find_map(|(lane, worker)| Some((lane, worker.find_waiting()?))) {
            Some(waiting) => waiting,
            None if self.worker.queues.has_one_worker() => return None,
            None => self.worker.find_stuck_slot()?,
        };
        self.choose(None, Some(seen), clock)
    }

    fn has_work(&self) -> bool {
        self.worker.pool_has_work()
    }

    fn stand_down(&self) {
        self.hand_over();
        self.leave_lanes();
    }

    fn hand_over(&self) {
        if !self.worker.queues.has_one_worker() {
            self.each_lane().for_each(|lane| lane.hand_over());
        }
    }
}
