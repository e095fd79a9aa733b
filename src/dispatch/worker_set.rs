//! What the workers of one pool share, whatever its scheduler.
//!
//! Invariant: whatever makes work visible to other workers is followed by `notify`.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::idle::Idle;
use super::options::Options;
use super::threads::Threads;
use super::turn_clock::TurnClock;
use crate::agent::Demand;
use crate::metrics::EnvShared;
use crate::sync::{AtomicBool, Counter, Event, Latch, Mutex, Relaxed, SeqCst, Wait, wait};
use crate::sys::clock::Deadline;
use crate::sys::thread::Signals;

/// One worker's side of a scheduler.
pub trait Source {
    /// Whether the pool can have other workers. If not, the clock is needed only to end a turn of several demands.
    const HAS_PEERS: bool = true;

    fn before_running(&self, _demand: &Demand) {}

    /// Whether a turn that is not over may go on with the demand that its mailbox has released.
    fn may_continue(&self, _next: &Demand) -> bool {
        true
    }

    /// What to run now. `again` is the demand that the last turn left over.
    fn next(&self, again: Option<Demand>, clock: &TurnClock) -> Option<Demand>;

    /// For a worker that has run out of demands. It writes nothing shared unless there is work.
    fn search(&self, clock: &TurnClock) -> Option<Demand>;

    /// Whether `search` would find something, now or soon. It sees every push that a SeqCst fence orders before it.
    fn has_work(&self) -> bool;

    /// Gives the demands that only this worker would run to the others.
    fn hand_over(&self) {}

    /// Between demands, gives up all that the worker has.
    fn stand_down(&self) {
        self.hand_over();
    }
}

#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub workers: u64,
    pub busy_workers: u64,
    pub peak_workers: u64,
    pub wakes: u64,
    pub rescues: u64,
}

impl std::ops::AddAssign for Activity {
    fn add_assign(&mut self, other: Activity) {
        self.workers += other.workers;
        self.busy_workers += other.busy_workers;
        self.peak_workers += other.peak_workers;
        self.wakes += other.wakes;
        self.rescues += other.rescues;
    }
}

/// What a worker shows of itself. Others seldom write here.
#[derive(Default)]
pub struct WorkerMetrics {
    /// Stands still while the worker is in one turn.
    pub turns: Counter,
    /// Lags behind by up to a stride of its `TurnClock`.
    pub demands: Counter,
    pub is_busy: AtomicBool,
    /// It should leave all work to another. SeqCst: pairs with the fence in `Event::listen`.
    is_resting: AtomicBool,
}

impl WorkerMetrics {
    #[inline(always)]
    pub fn is_resting(&self) -> bool {
        self.is_resting.load(SeqCst)
    }
}

pub struct WorkerSet {
    pub idle: Idle,
    pub threads: Arc<Threads>,
    pub metrics: Box<[CachePadded<WorkerMetrics>]>,
    /// Where the monitor sleeps.
    pub monitor_alarm: Event,
    pub stopping: Latch,
    /// Whether all workers but one are resting. It changes with their flags, under `changing`.
    is_consolidated: AtomicBool,
    changing: Mutex<()>,
    is_spread_again: Event,
    /// How often the monitor has taken demands from a stuck worker.
    pub rescues: Counter,
}

impl WorkerSet {
    pub fn new(env: &Arc<EnvShared>, options: &Arc<Options>) -> WorkerSet {
        WorkerSet {
            idle: Idle::new(options.max_threads as usize, options.spin_ns),
            threads: Threads::new(env, options, Signals::Inherited),
            metrics: (0..options.max_threads).map(|_| CachePadded::default()).collect(),
            monitor_alarm: Event::default(),
            stopping: Latch::default(),
            is_consolidated: AtomicBool::new(false),
            changing: Mutex::default(),
            is_spread_again: Event::default(),
            rescues: Counter::default(),
        }
    }

    /// Gets a worker to look for work, or else the monitor to think of adding one.
    #[inline]
    pub fn notify(&self) {
        if !self.idle.notify() && self.threads.can_grow() {
            self.monitor_alarm.notify_one();
        }
    }

    /// Has the other workers leave all work to this one. Only the monitor may, because it must see that one keep up.
    pub fn consolidate(&self, chosen: usize) {
        let _changing = self.changing.lock();
        self.is_consolidated.store(true, SeqCst);
        self.set_resting(|index| index != chosen);
    }

    pub fn is_consolidated(&self) -> bool {
        self.is_consolidated.load(SeqCst)
    }

    pub fn spread(&self) {
        if self.is_consolidated() {
            let changing = self.changing.lock();
            self.set_resting(|_| false);
            self.is_consolidated.store(false, SeqCst);
            drop(changing);
            self.is_spread_again.notify_all();
        }
    }

    fn set_resting(&self, is_resting: impl Fn(usize) -> bool) {
        for (index, worker) in self.metrics[..self.threads.peak()].iter().enumerate() {
            worker.is_resting.store(is_resting(index), SeqCst);
        }
    }

    pub fn wait_while_resting(&self, worker: &WorkerMetrics) {
        let is_over = || (!worker.is_resting() || self.stopping.is_set()).then_some(());
        let _ = wait([&self.is_spread_again, &self.stopping.event], Wait::until(Deadline::NEVER), is_over);
    }

    pub fn activity(&self) -> Activity {
        Activity {
            workers: self.threads.len() as u64,
            // Relaxed: a statistic.
            busy_workers: self.metrics.iter().filter(|worker| worker.is_busy.load(Relaxed)).count() as u64,
            peak_workers: self.threads.peak() as u64,
            wakes: self.idle.wakes.get(),
            rescues: self.rescues.get(),
        }
    }
}
