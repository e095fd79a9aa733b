//! A scheduler and the workers that serve it. A thread is a pool of one; the host's pool has no threads.

use std::sync::Arc;

use super::fifo::FifoScheduler;
use super::host::Host;
use super::injector::Injector;
use super::lanes::Lanes;
use super::options::{Kind, Options};
use super::policy::Policy;
use super::priority::PriorityScheduler;
use super::queues::{Queues, RunQueue};
use super::single::Injected;
use super::threads::Threads;
use super::worker_set::{Activity, WorkerSet};
use crate::agent::{Agent, Demand, Executor, LocalQueue, Revocation};
use crate::error::Result;
use crate::io::Poller;
use crate::message::Type;
use crate::metrics::{EnvShared, Metrics};
use crate::sync::{AtomicUsize, Relaxed, context};
use crate::sys::thread::Signals;

#[allow(clippy::large_enum_variant, reason = "there is one for each pool, and a box would cost every push a load")]
#[repr(u8)]
pub enum Scheduler {
    Single(Injector<Injected>, Arc<LocalQueue>),
    Fifo(FifoScheduler),
    Priority(PriorityScheduler),
}

pub struct Pool {
    pub env: Arc<EnvShared>,
    pub scheduler: Scheduler,
    /// How a single worker chooses among agents' priorities, if it heeds them.
    pub levels: Option<Policy>,
    /// For a single worker that keeps one FIFO: how many senders hold a gate.
    pub scheduling: Option<AtomicUsize>,
    pub workers: WorkerSet,
    /// The most demands of one mailbox that a worker runs in a row.
    pub turn: u32,
    /// Whether a brief turn may go on beyond that.
    pub extends_turns: bool,
    /// How long a worker above the minimum sleeps before it retires.
    pub retire_after: u64,
    pub monitor: Arc<Threads>,
    pub host: Option<Host>,
}

impl Pool {
    /// A pool with no threads yet.
    pub fn new(env: &Arc<EnvShared>, kind: Kind, options: &Arc<Options>) -> Result<Arc<Pool>> {
        let max_workers = options.max_threads as usize;
        let scheduler = if !options.lanes.is_empty() {
            env.has_lanes.store(true, Relaxed);
            Scheduler::Priority(PriorityScheduler::new(Lanes::new(&options.lanes)?, max_workers))
        } else if max_workers > 1 {
            Scheduler::Fifo(FifoScheduler::new(max_workers))
        } else {
            Scheduler::Single(Injector::default(), Arc::default())
        };
        let levels = Policy::of_levels(kind, options);
        // A priority or a number is chosen before every demand, and a host counts demands and minds its deadline.
        let takes_turns = levels.is_none() && !options.fifo && kind != Kind::Host;
        Ok(Arc::new(Pool {
            env: env.clone(),
            scheduler,
            levels,
            scheduling: options.fifo.then(|| AtomicUsize::new(0)),
            workers: WorkerSet::new(env, options),
            turn: if takes_turns { options.turn() } else { 1 },
            extends_turns: options.demands_per_turn == 0 && options.max_threads > 1,
            retire_after: options.idle_ns,
            monitor: Threads::named(env, c"shunt-monitor", 0, Signals::Blocked),
            host: (kind == Kind::Host).then(Host::new),
        }))
    }

    /// The queues of a pool that has more than a single worker's.
    pub fn queues(&self) -> Option<&Queues> {
        match &self.scheduler {
            Scheduler::Single(..) => None,
            Scheduler::Fifo(FifoScheduler { queues }) | Scheduler::Priority(PriorityScheduler { queues, .. }) => {
                Some(queues)
            }
        }
    }

    /// Whether another worker would find something to do. `own` is any queue of the caller's.
    pub fn has_work(&self, own: &RunQueue) -> bool {
        self.queues().is_some_and(|queues| queues.find_work(&self.workers, own).is_some())
    }

    /// Whether a host's pool has demands or tasks.
    pub fn has_host_work(&self) -> bool {
        matches!(&self.scheduler, Scheduler::Single(injector, _) if !injector.is_empty())
            || self.host.as_ref().is_some_and(|host| !host.tasks.is_empty())
    }

    /// Tells a worker, or the host's thread, to look for work or for the stop.
    #[inline]
    pub fn notify(&self) {
        match &self.host {
            Some(host) => host.announce(|| self.has_host_work() || self.workers.stopping.is_set()),
            None => self.workers.notify(),
        }
    }

    #[inline(never)]
    fn inject(&self, injector: &Injector<Injected>, item: Injected) {
        injector.push(item);
        self.notify();
    }

    /// Ends the threads and waits for them. The caller is none of them.
    pub fn close(&self) {
        self.workers.stopping.set();
        self.notify();
        self.monitor.join();
        self.workers.threads.join();
        if let Some(poller) = self.workers.idle.poller_or(|| None) {
            poller.close();
        }
    }

    pub fn activity(&self) -> Activity {
        let activity = self.workers.activity();
        if self.host.is_some() { Activity { workers: 1, peak_workers: 1, ..activity } } else { activity }
    }
}

impl Executor for Pool {
    #[inline]
    fn push(&self, _: &Agent, demand: Demand) {
        match &self.scheduler {
            Scheduler::Single(injector, _) => self.inject(injector, Injected::Demand(demand)),
            Scheduler::Fifo(fifo) => fifo.push(&self.workers, demand),
            Scheduler::Priority(lanes) => lanes.push(&self.workers, demand),
        }
    }

    fn local_queue(&self) -> Option<Arc<LocalQueue>> {
        match &self.scheduler {
            // A biased gate would let messages in with no number.
            Scheduler::Single(_, local) if self.scheduling.is_none() => Some(local.clone()),
            _ => None,
        }
    }

    fn scheduling_senders(&self) -> Option<&AtomicUsize> {
        self.scheduling.as_ref()
    }

    fn revoke(&self, revocation: Revocation) {
        let Scheduler::Single(injector, _) = &self.scheduler else { unreachable!("only a single worker has a bias") };
        self.inject(injector, Injected::Revocation(Box::new(revocation)));
    }

    fn poller(&self) -> Option<&Arc<Poller>> {
        if self.host.is_some() { None } else { self.workers.poller(&self.env.io) }
    }

    fn has_one_thread(&self) -> bool {
        self.workers.metrics.len() == 1
    }

    fn most_threads(&self) -> Option<usize> {
        Some(self.workers.metrics.len())
    }

    fn needs_this_thread(&self) -> bool {
        self.host.as_ref().is_some_and(Host::is_on_this_thread)
            || (self.workers.metrics.len() == 1 && context::holds_up(self))
    }

    fn lane(&self, _: &Agent, ty: &Type) -> Option<&Metrics> {
        let Scheduler::Priority(PriorityScheduler { lanes, .. }) = &self.scheduler else { return None };
        Some(&lanes.metrics[lanes.of_type(Some(ty))])
    }
}
