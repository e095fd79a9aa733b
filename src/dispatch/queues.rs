//! Where the demands of a pool with several workers, or with lanes, wait. A pool without lanes has one.
//!
//! A lane has an injector. In each lane, each worker has a LIFO slot for the demand that it runs next, and a run queue
//! from which the others may steal.
//!
//! Invariants:
//! - Every push to an injector is followed by a `notify`, unless the lane is at its cap.
//! - What a worker keeps is run by that worker, stolen, or rescued once the worker is stuck. So keeping needs no fence,
//!   and a wake that it misses costs only parallelism.
//! - A worker keeps demands of a capped lane only while it has a place in that lane.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use st3::StealError;
use st3::fifo::Stealer;

use super::hand_off::{HandOffs, bucket_of};
use super::injector::Injector;
use super::lane_state::{Cap, Mark};
use super::policy::LaneSet;
use super::worker_set::WorkerSet;
use crate::agent::Demand;
use crate::sync::context::address_of;
use crate::sync::{BatchDelay, Context, Counter, LifoSlot, SlotOwner, ThreadBound, Watch};

pub type RunQueue = st3::fifo::Worker<Demand>;

pub const QUEUE_CAPACITY: usize = 256;

pub struct Queues {
    pub lanes: Box<[LaneQueue]>,
    /// Made as each worker first starts, because an elastic pool may never need most of them.
    remotes: Box<[OnceLock<Box<Remote>>]>,
}

#[derive(Default)]
pub struct LaneQueue {
    pub injector: Injector<Demand>,
    pub cap: Option<CachePadded<Cap>>,
    /// Only a lane that goes before another has one.
    pub mark: Option<Mark>,
}

/// What other threads can reach of one worker.
pub struct Remote {
    pub lanes: Box<[RemoteLane]>,
    /// Idle workers pass this one over while it is off, which spares them its cache lines.
    pub watch: Watch,
    /// One more than the lane that it is running a demand of, or 0. Only for statistics.
    pub busy_lane: CachePadded<Counter>,
    local: ThreadBound<Local>,
}

#[repr(align(128))]
pub struct RemoteLane {
    pub slot: Arc<LifoSlot<Demand>>,
    pub stealer: Stealer<Demand>,
    pub counts: CachePadded<LaneCounts>,
}

/// Only the worker writes them, and only in a pool with lanes.
#[derive(Default)]
pub struct LaneCounts {
    pub handled: Counter,
    pub high_water: Counter,
}

/// What only the worker itself uses.
#[derive(Default)]
pub struct Local {
    pub lanes: Box<[LocalLane]>,
    /// Has every lane of which it keeps a demand, if there are several.
    pub kept: Cell<LaneSet>,
    /// The capped lane in which it has a place.
    pub place: Cell<Option<usize>>,
    /// Holds what is taken from an injector until its lock is free.
    pub batch: Cell<Vec<Demand>>,
    pub delay: BatchDelay,
    pub stealing_delay: BatchDelay,
    /// Its counts of demands and of hand-offs when it last ran out of demands.
    pub ran_out_at: Cell<(u64, u64)>,
    /// The worker at which the next search starts.
    pub next_victim: Cell<usize>,
    /// When it may look at the others' slots again.
    pub next_look: Cell<u64>,
    /// The slot that it found filled at the last look: its worker, lane and count of hand-offs.
    pub filled_slot: Cell<Option<(usize, usize, u64)>>,
    pub hand_offs: HandOffs,
}

#[derive(Default)]
#[repr(align(128))]
pub struct LocalLane {
    pub slot: SlotOwner<Demand>,
    pub queue: OwnQueue,
    /// How many demands in a row it has taken from the slot, and when the turn before those began.
    pub streak: Cell<u32>,
    pub streak_began: Cell<u64>,
    /// Whether the last demand that it took from a queue was the injector's.
    pub last_was_injected: Cell<bool>,
    /// Whether it left demands in the injector then.
    pub injector_has_backlog: Cell<bool>,
    /// When it last took from the injector, and how many.
    pub last_batch: Cell<(u64, usize)>,
    /// How many of those are still in the queue, at most.
    pub batch_left: Cell<usize>,
    pub thread_safe: ThreadSafeCounts,
}

impl LocalLane {
    #[inline(always)]
    pub fn keeps_any(&self) -> bool {
        !self.slot.slot().is_empty() || !self.queue.is_empty()
    }
}

/// A worker's run queue.
pub struct OwnQueue(RunQueue);

impl Default for OwnQueue {
    fn default() -> OwnQueue {
        OwnQueue(RunQueue::new(QUEUE_CAPACITY))
    }
}

impl std::ops::Deref for OwnQueue {
    type Target = RunQueue;

    #[inline(always)]
    fn deref(&self) -> &RunQueue {
        &self.0
    }
}

/// For each agent, how many of its thread-safe demands a worker's handlers have put in a run queue, at most. Agents
/// share counts by their hash.
pub struct ThreadSafeCounts([Cell<u8>; 64]);

impl Default for ThreadSafeCounts {
    fn default() -> ThreadSafeCounts {
        ThreadSafeCounts([const { Cell::new(0) }; 64])
    }
}

impl ThreadSafeCounts {
    #[inline(always)]
    pub fn of(&self, demand: &Demand) -> &Cell<u8> {
        &self.0[bucket_of(address_of(demand.agent()), self.0.len())]
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.0.iter().for_each(|count| count.set(0));
    }
}

impl LaneQueue {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.cap.as_ref().is_none_or(|cap| cap.has_room())
    }

    #[inline(never)]
    pub fn inject(&self, workers: &WorkerSet, demand: Demand) {
        self.injector.push(demand);
        self.notify(workers);
    }

    #[inline(always)]
    fn notify(&self, workers: &WorkerSet) {
        if self.cap.as_ref().is_none_or(|cap| cap.has_room_after_push()) {
            workers.notify();
        }
    }

    /// Calls `take_last`, and moves all of `queue` and then its result to the injector. `batch` is empty before and after.
    #[inline(never)]
    pub fn spill(
        &self,
        workers: &WorkerSet,
        queue: &RunQueue,
        take_last: impl FnOnce() -> Option<Demand>,
        batch: &mut Vec<Demand>,
    ) {
        let moving = self.mark.as_ref().map(Mark::begin_move);
        let last = take_last();
        match queue.drain(|all| all) {
            Ok(all) => batch.extend(all),
            Err(_) => batch.extend(std::iter::from_fn(|| queue.pop())),
        }
        batch.extend(last);
        if !batch.is_empty() {
            self.injector.extend(batch.drain(..));
            // Others wait for a move, and a wake may cost this thread its processor.
            drop(moving);
            self.notify(workers);
        }
    }
}

impl RemoteLane {
    /// A run queue can only be asked by stealing nothing from it, into any queue of the caller's.
    #[inline]
    pub fn queued(&self, own: &RunQueue) -> usize {
        let mut len = 0;
        let count_only = |found| {
            len = found;
            0
        };
        // While another worker is stealing, the length is unknown.
        if self.stealer.steal(own, count_only) == Err(StealError::Busy) { 1 } else { len }
    }

    pub fn kept(&self, own: &RunQueue) -> usize {
        usize::from(!self.slot.is_empty()) + self.queued(own)
    }
}

impl Remote {
    fn new(index: usize, lanes: usize) -> Box<Remote> {
        let local = Local {
            lanes: (0..lanes).map(|_| LocalLane::default()).collect(),
            next_victim: Cell::new(index + 1),
            ..Local::default()
        };
        let remote_lane = |lane: &LocalLane| RemoteLane {
            slot: lane.slot.slot().clone(),
            stealer: lane.queue.stealer(),
            counts: CachePadded::default(),
        };
        let (lanes, watch, busy_lane) =
            (local.lanes.iter().map(remote_lane).collect(), Watch::default(), CachePadded::default());
        Box::new(Remote { lanes, watch, busy_lane, local: ThreadBound::new(local) })
    }

    pub fn keeps_any(&self, own: &RunQueue) -> bool {
        self.lanes.iter().any(|lane| lane.kept(own) != 0)
    }
}

impl Queues {
    pub fn new(lanes: Box<[LaneQueue]>, max_workers: usize) -> Queues {
        Queues { lanes, remotes: (0..max_workers).map(|_| OnceLock::new()).collect() }
    }

    #[inline(always)]
    pub fn has_one_worker(&self) -> bool {
        self.remotes.len() == 1
    }

    #[inline(always)]
    pub fn remote(&self, index: usize) -> Option<&Remote> {
        self.remotes.get(index)?.get().map(|remote| &**remote)
    }

    /// The workers that have ever run, with their indices.
    pub fn remotes(&self, workers: &WorkerSet) -> impl Iterator<Item = (usize, &Remote)> + Clone {
        (0..workers.threads.peak()).filter_map(|index| Some((index, self.remote(index)?)))
    }

    /// Runs `body` as the worker with this index.
    pub fn serve<R>(&self, index: usize, body: impl FnOnce(&Remote, &Local) -> R) -> R {
        let remote = self.remotes[index].get_or_init(|| Remote::new(index, self.lanes.len()));
        remote.local.hold(|local| body(remote, local)).expect("no two threads have one index")
    }

    /// Lends `body` the calling thread's part of the queues, if it is one of the workers.
    #[inline(always)]
    pub fn with_own<R>(&self, body: impl FnOnce(Option<(&Remote, &Local)>) -> R) -> R {
        Context::with(
            #[inline(always)]
            |context| match context.worker.get().and_then(|index| self.remote(index)) {
                Some(remote) => remote.local.with(
                    #[inline(always)]
                    |local| body(local.map(|local| (remote, local))),
                ),
                None => body(None),
            },
        )
    }

    /// If an idle worker could take something, the worker at which it should start to search.
    pub fn find_work(&self, workers: &WorkerSet, own: &RunQueue) -> Option<usize> {
        let mut open = self.lanes.iter().enumerate().filter(|(_, lane)| lane.has_room());
        open.find_map(|(lane, shared)| {
            if !shared.injector.is_empty() {
                return Some(0);
            }
            let has_queued = |remote: &Remote| remote.watch.is_on() && remote.lanes[lane].queued(own) != 0;
            self.remotes(workers).find(|(_, remote)| has_queued(remote)).map(|(index, _)| index)
        })
    }

    /// Moves what a stuck worker keeps to the injectors, by way of an empty queue of the caller's.
    pub fn rescue(&self, workers: &WorkerSet, stuck: &Remote, own: &RunQueue) {
        for (shared, kept) in self.lanes.iter().zip(&stuck.lanes) {
            let steal = || {
                // It fails if there is nothing to steal, or if a worker is stealing already.
                let _ = kept.stealer.steal(own, |all| all);
                kept.slot.steal()
            };
            shared.spill(workers, own, steal, &mut Vec::new());
        }
    }
}
