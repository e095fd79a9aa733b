//! A queue and the seats of the workers that serve it. A thread is a pool of one; the host's pool has no threads.
//!
//! Invariants:
//! - Whatever makes work visible to other workers is followed by `notify`.
//! - A stop looks like work that never runs out, so each worker that sees it wakes the next.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::crew::Crew;
use super::host::Host;
use super::idle::Idle;
use super::options::{Kind, Options};
use super::plain::Plain;
use super::ranked::Ranked;
use super::slot::Slot;
use super::worker::Worker;
use crate::agent::{Agent, Demand, Executor};
use crate::error::Result;
use crate::message::Type;
use crate::metrics::{EnvShared, Metrics};
use crate::sync::{AtomicBool, Counter, Relaxed};
use crate::sync::{Event, Latch, context};

#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub workers: u64,
    pub busy_workers: u64,
    pub peak_workers: u64,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each pool, and a box would cost every push a load")]
pub enum Queue {
    Plain(Plain),
    Ranked(Ranked),
}

/// What a worker shows of itself. Only that worker writes here.
#[derive(Default)]
pub struct Seat {
    /// Stands still while the worker is in one turn.
    pub turns: Counter,
    pub is_busy: AtomicBool,
}

pub struct Pool {
    pub env: Arc<EnvShared>,
    pub queue: Queue,
    /// The most demands of one mailbox that a worker runs in a row.
    pub turn: u32,
    pub idle: Idle,
    pub seats: Box<[CachePadded<Seat>]>,
    pub crew: Crew,
    pub host: Option<Host>,
    /// Where the monitor sleeps.
    pub alarm: Event,
    pub stopping: Latch,
}

impl Pool {
    /// A pool with no workers yet.
    pub fn new(env: &Arc<EnvShared>, kind: Kind, options: &Options) -> Result<Arc<Pool>> {
        let seats = options.max_threads as usize;
        let queue = match kind {
            Kind::StrictPriority => Queue::Ranked(Ranked::strict()),
            Kind::RoundRobinPriority => Queue::Ranked(Ranked::round_robin(options)),
            _ if !options.lanes.is_empty() => Queue::Ranked(Ranked::with_lanes(&options.lanes)?),
            _ => Queue::Plain(Plain::new(seats)),
        };
        Ok(Pool::around(env, queue, options, None))
    }

    pub fn for_host(env: &Arc<EnvShared>) -> Arc<Pool> {
        let options = Options { threads: 1, max_threads: 1, ..Options::default() };
        Pool::around(env, Queue::Plain(Plain::new(1)), &options, Some(Host::new()))
    }

    fn around(env: &Arc<EnvShared>, queue: Queue, options: &Options, host: Option<Host>) -> Arc<Pool> {
        // A ranked queue chooses before every demand, and a host counts them and minds its deadline.
        let takes_turns = matches!(queue, Queue::Plain(_)) && host.is_none();
        Arc::new(Pool {
            env: env.clone(),
            queue,
            turn: if takes_turns { options.demands_per_turn } else { 1 },
            idle: Idle::new(options.max_threads as usize),
            seats: (0..options.max_threads).map(|_| CachePadded::default()).collect(),
            crew: Crew::new(options),
            host,
            alarm: Event::default(),
            stopping: Latch::default(),
        })
    }

    /// Seats fill from the front, so the others have never had a worker.
    #[inline]
    pub fn seats_used(&self) -> usize {
        self.crew.peak()
    }

    /// Whether a worker with nothing to do would find something.
    pub fn has_work(&self) -> bool {
        match &self.queue {
            Queue::Plain(plain) => plain.has_work(self.seats_used()),
            Queue::Ranked(ranked) => ranked.has_work(),
        }
    }

    /// Gets a worker to look for work, or else the monitor to think of adding one.
    #[inline]
    pub fn notify(&self) {
        if let Some(host) = &self.host {
            host.announce(self);
        } else if !self.idle.notify() && self.crew.can_grow() {
            self.alarm.notify_one();
        }
    }

    pub fn pass_on(&self) {
        if self.has_work() || self.stopping.is_set() {
            self.notify();
        }
    }

    /// Has the monitor watch a worker that now keeps a demand.
    #[inline]
    pub fn watch(&self, slot: &Slot<Demand>) {
        if slot.ask_for_watch() {
            self.alarm.notify_one();
        }
    }

    /// Gives what the worker at `seat` keeps to the others.
    pub fn rescue(&self, seat: usize) {
        if matches!(&self.queue, Queue::Plain(plain) if !plain.desks.is_empty() && plain.rescue(seat)) {
            self.notify();
        }
    }

    #[inline(never)]
    fn share(&self, demand: Demand) {
        match &self.queue {
            Queue::Plain(plain) => plain.push(demand),
            Queue::Ranked(ranked) => {
                ranked.push(demand);
                if !ranked.has_work() {
                    return;
                }
            }
        }
        self.notify();
    }

    /// Ends the workers and waits for them. The caller is none of them.
    pub fn close(&self) {
        self.stopping.set();
        self.notify();
        self.crew.join();
    }

    pub fn activity(&self) -> Activity {
        // Relaxed: a statistic.
        let busy_workers = self.seats.iter().filter(|seat| seat.is_busy.load(Relaxed)).count() as u64;
        let host = usize::from(self.host.is_some());
        Activity {
            workers: (self.crew.size() + host) as u64,
            busy_workers,
            peak_workers: (self.crew.peak() + host) as u64,
        }
    }
}

impl Executor for Pool {
    #[inline]
    fn push(&self, demand: Demand) {
        if let Some(demand) = Worker::try_keep(self, demand) {
            self.share(demand);
        }
    }

    fn is_solo(&self) -> bool {
        matches!(&self.queue, Queue::Plain(plain) if plain.desks.is_empty())
    }

    fn needs_this_thread(&self) -> bool {
        self.host.as_ref().is_some_and(Host::is_on_this_thread) || (self.seats.len() == 1 && context::holds_up(self))
    }

    fn lane(&self, _: &Agent, ty: &Type) -> Option<&Metrics> {
        match &self.queue {
            Queue::Plain(_) => None,
            Queue::Ranked(ranked) => ranked.metrics(ty),
        }
    }
}
