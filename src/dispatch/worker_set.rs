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
use crate::sync::{AtomicBool, Counter, Event, Latch, Relaxed};
use crate::sys::thread::Signals;

/// One worker's side of a scheduler.
pub trait Source {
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

/// What a worker shows of itself. Only that worker writes here.
#[derive(Default)]
pub struct WorkerMetrics {
    /// Stands still while the worker is in one turn.
    pub turns: Counter,
    pub is_busy: AtomicBool,
}

pub struct WorkerSet {
    pub idle: Idle,
    pub threads: Arc<Threads>,
    pub metrics: Box<[CachePadded<WorkerMetrics>]>,
    /// Where the monitor sleeps.
    pub monitor_alarm: Event,
    pub stopping: Latch,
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
