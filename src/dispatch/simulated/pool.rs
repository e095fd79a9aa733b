//! A pool whose workers are counted, and are not threads.
//!
//! Invariants:
//! - While a waiting demand could start, a step of this pool is on the simulation's agenda. A step starts whichever
//!   demand the policy chooses then, or none.
//! - Its lock is taken before the simulation's, and no demand runs or is dropped under it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::shortcut::Shortcut;
use super::waiting::Waiting;
use crate::agent::{Agent, Demand, Executor, LocalQueue, Revocation};
use crate::dispatch::growth::LOOKS_TO_COUNT_AS_BLOCKED;
use crate::dispatch::host::Host;
use crate::dispatch::lanes::Lanes;
use crate::dispatch::monitor::PERIOD;
use crate::dispatch::options::{Kind, Options, PRIORITIES};
use crate::dispatch::policy::{LaneSet, Policy};
use crate::dispatch::worker_set::Activity;
use crate::error::Result;
use crate::message::Type;
use crate::metrics::{EnvShared, Metrics, QueueStats};
use crate::sync::context::{self, Context};
use crate::sync::{AtomicBool, Job, Mutex, Relaxed, Simulation, running};
use crate::timer::TimerHandle;

/// How long a real pool takes to see that its newest worker is blocked, and to add another.
const GROWTH_PERIOD: u64 = PERIOD * LOOKS_TO_COUNT_AS_BLOCKED as u64;

/// A lane, or a level of priority.
struct Lane {
    waiting: Waiting,
    cap: u32,
    busy: u32,
    handled: u64,
}

/// What a worker keeps while it is idle.
struct Worker {
    /// Each chooses for itself, as in real time.
    policy: Policy,
    idle_since: u64,
}

struct State {
    lanes: Vec<Lane>,
    /// The last is used first, as in real time, so that the others can retire.
    idle: VecDeque<Worker>,
    workers: u32,
    peak_workers: u32,
    /// How many of its steps are on the agenda.
    steps: usize,
    is_growing: bool,
    is_closed: bool,
}

impl State {
    fn ready_lanes(&self) -> LaneSet {
        let mut ready = LaneSet::EMPTY;
        for (index, lane) in self.lanes.iter().enumerate() {
            if lane.waiting.len != 0 && lane.busy < lane.cap {
                ready.insert(index);
            }
        }
        ready
    }

    fn waiting(&self) -> usize {
        self.lanes.iter().map(|lane| lane.waiting.len).sum()
    }
}

pub struct SimulatedPool {
    this: Weak<SimulatedPool>,
    env: Arc<EnvShared>,
    simulation: Arc<Simulation>,
    /// Only for a pool with no lanes, priorities or growth, and no seed.
    shortcut: Option<Arc<Shortcut>>,
    lanes: Option<Lanes>,
    has_levels: bool,
    /// That of a new worker.
    policy: Policy,
    is_fifo: bool,
    least_workers: u32,
    most_workers: u32,
    retire_after: u64,
    pub host: Option<Host>,
    /// Whether a demand of the shortcut would start at once. Relaxed: only the thread that has the turn acts on it.
    is_clear: AtomicBool,
    state: Mutex<State>,
}

impl SimulatedPool {
    pub fn new(shortcut: &Arc<Shortcut>, kind: Kind, options: &Options) -> Result<Arc<SimulatedPool>> {
        let (env, simulation) = (shortcut.env.clone(), shortcut.simulation.clone());
        let lanes = if options.lanes.is_empty() { None } else { Some(Lanes::new(&options.lanes)?) };
        if lanes.is_some() {
            env.has_lanes.store(true, Relaxed);
        }
        let (levels, is_seeded) = (Policy::of_levels(kind, options), simulation.is_seeded());
        let has_levels = levels.is_some();
        let (caps, policy) = match (&lanes, levels) {
            (Some(lanes), _) => (lanes.caps.clone(), Policy::lanes(lanes.priorities.clone())),
            (None, Some(levels)) => (vec![u32::MAX; PRIORITIES], levels),
            (None, None) => (vec![u32::MAX], Policy::Strict),
        };
        let is_plain = lanes.is_none() && !has_levels && options.threads == options.max_threads && kind != Kind::Host;
        let state = State {
            lanes: caps
                .into_iter()
                .map(|cap| Lane { waiting: Waiting::new(is_seeded || options.fifo), cap, busy: 0, handled: 0 })
                .collect(),
            idle: (0..options.threads).map(|_| Worker { policy: policy.clone(), idle_since: env.now() }).collect(),
            workers: options.threads,
            peak_workers: options.threads,
            steps: 0,
            is_growing: false,
            is_closed: false,
        };
        Ok(Arc::new_cyclic(|this| SimulatedPool {
            this: this.clone(),
            env,
            simulation,
            shortcut: (is_plain && !is_seeded && !options.fifo).then(|| shortcut.clone()),
            lanes,
            has_levels,
            policy,
            is_fifo: options.fifo,
            least_workers: options.threads,
            most_workers: options.max_threads,
            retire_after: options.idle_ns,
            host: (kind == Kind::Host).then(Host::new),
            is_clear: AtomicBool::new(true),
            state: Mutex::new(state),
        }))
    }

    fn this(&self) -> Arc<SimulatedPool> {
        self.this.upgrade().expect("a pool is only ever in an Arc")
    }

    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.is_clear.load(Relaxed)
    }

    /// Makes a change, and then sees to the invariant.
    fn edit<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *self.state.lock();
        let now = self.env.now();
        while state.workers > self.least_workers
            && state.idle.front().is_some_and(|worker| now - worker.idle_since >= self.retire_after)
        {
            state.idle.pop_front();
            state.workers -= 1;
        }
        let result = change(state);
        let (waiting, has_idle) = (state.waiting(), !state.idle.is_empty());
        let is_clear = waiting == 0 && has_idle;
        if let Some(shortcut) = &self.shortcut
            && self.is_clear.swap(is_clear, Relaxed) != is_clear
        {
            shortcut.note_pool(is_clear);
        }
        if !state.ready_lanes().is_empty() {
            if has_idle && state.steps < waiting {
                state.steps += 1;
                self.simulation.schedule(self.this());
            } else if !has_idle && state.workers < self.most_workers && !state.is_growing {
                let pool = self.this();
                let timer = self.env.timers.call_later(GROWTH_PERIOD, Box::new(move || pool.grow()));
                state.is_growing = timer.map(TimerHandle::detach).is_ok();
            }
        }
        if let Some(host) = &self.host {
            host.readiness.update(|| waiting != 0 || state.is_closed);
        }
        result
    }

    /// Time passes only while every busy worker is blocked.
    fn grow(&self) {
        self.edit(|state| {
            state.is_growing = false;
            if state.idle.is_empty() && !state.ready_lanes().is_empty() {
                state.idle.push_back(Worker { policy: self.policy.clone(), idle_since: self.env.now() });
                state.workers += 1;
                state.peak_workers = state.peak_workers.max(state.workers);
            }
        });
    }

    pub(super) fn enqueue(&self, demand: Demand) {
        let lane = match &self.lanes {
            Some(lanes) => lanes.of(&demand),
            None if self.has_levels => demand.agent().priority.into(),
            None => 0,
        };
        self.edit(|state| {
            state.steps += 1;
            let rank = self.simulation.schedule(self.this());
            let rank = if self.is_fifo { rank.ordered_by(demand.sequence()) } else { rank };
            state.lanes[lane].waiting.push(rank, demand);
        });
    }

    /// For a demand of the shortcut, which began while the pool was clear and has now blocked.
    pub(super) fn occupy_worker(&self) {
        self.edit(|state| {
            state.idle.pop_back();
            state.lanes[0].busy += 1;
        });
    }

    pub(super) fn release_occupied_worker(&self) {
        self.release_worker(0, self.policy.clone());
    }

    fn release_worker(&self, lane: usize, policy: Policy) {
        self.edit(|state| {
            state.idle.push_back(Worker { policy, idle_since: self.env.now() });
            state.lanes[lane].busy -= 1;
        });
    }

    pub fn activity(&self) -> Activity {
        self.edit(|state| Activity {
            workers: if state.is_closed { 0 } else { state.workers.into() },
            busy_workers: u64::from(state.workers) - state.idle.len() as u64,
            peak_workers: state.peak_workers.into(),
            ..Activity::default()
        })
    }

    /// Each lane's metrics, counts and busy workers.
    pub fn lane_stats(&self) -> Vec<(Arc<Metrics>, QueueStats, u64)> {
        let row = |(metrics, lane): (&Arc<Metrics>, &Lane)| {
            let (waiting, high_water) = (lane.waiting.len as u64, lane.waiting.high_water as u64);
            (metrics.clone(), QueueStats { handled: lane.handled, waiting, high_water }, lane.busy.into())
        };
        self.lanes.iter().flat_map(|lanes| &lanes.metrics).zip(&self.state.lock().lanes).map(row).collect()
    }

    /// Brings a host's descriptor up to date.
    pub fn announce(&self) {
        self.edit(|_| {});
    }

    pub fn close(&self) {
        self.edit(|state| state.is_closed = true);
    }
}

/// Runs `body` as a worker does: in the environment's scope, and with a panic reported.
pub(super) fn as_worker(env: &EnvShared, body: impl FnOnce(&Context)) {
    Context::with(|context| {
        running::resume(context);
        let run = || env.survive("a worker", || context::with_no_hops(|| body(context)));
        context::with_value(&context.worker, Some(0), || context::enter(env, run));
    });
}

impl Job for SimulatedPool {
    fn run(self: Arc<Self>) {
        let taken = self.edit(|state| {
            state.steps -= 1;
            let ready = state.ready_lanes();
            let index = state.idle.back_mut()?.policy.choose(ready)?;
            let lane = &mut state.lanes[index];
            let demand = lane.waiting.pop()?;
            lane.busy += 1;
            lane.handled += u64::from(demand.ty().is_some());
            Some((index, state.idle.pop_back()?.policy, demand))
        });
        let Some((lane, policy, demand)) = taken else { return };
        self.simulation.demands.bump();
        as_worker(&self.env, |context| demand.run_next(context).into_iter().for_each(Demand::dispatch));
        self.release_worker(lane, policy);
    }
}

impl Executor for SimulatedPool {
    fn push(&self, _: &Agent, demand: Demand) {
        match &self.shortcut {
            Some(shortcut) => shortcut.push(demand),
            None => self.enqueue(demand),
        }
    }

    fn local_queue(&self) -> Option<Arc<LocalQueue>> {
        self.shortcut.as_ref().map(|shortcut| shortcut.local.clone())
    }

    fn revoke(&self, revocation: Revocation) {
        self.shortcut.as_ref().expect("only the shortcut has a bias").revoke(revocation);
    }

    fn most_threads(&self) -> Option<usize> {
        Some(self.most_workers as usize)
    }

    fn has_one_thread(&self) -> bool {
        self.most_workers == 1
    }

    fn needs_this_thread(&self) -> bool {
        // A step stands for a worker, whichever thread takes it.
        let is_host = self.host.as_ref().is_some_and(Host::is_on_this_thread) && !self.simulation.is_running_here();
        is_host || (self.most_workers == 1 && context::holds_up(self))
    }

    fn lane(&self, _: &Agent, ty: &Type) -> Option<&Metrics> {
        self.lanes.as_ref().map(|lanes| &*lanes.metrics[lanes.of_type(Some(ty))])
    }
}
