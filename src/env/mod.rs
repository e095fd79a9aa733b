//! Environments: coops, supervision, shutdown, statistics.
//!
//! Invariants:
//! - Every registered coop descends from an empty root coop. Stopping deregisters the root, once no guard is left, and
//!   the root's end is the environment's.
//! - Coops end on the housekeeper's threads. So a destructor that blocks holds up no handler, and a dispatcher is never
//!   joined from its own worker.

#![forbid(unsafe_code)]

#[cfg(feature = "net")]
mod agent_counts;
mod coop;
mod delay;
mod deregistration;
mod drafts;
mod drain;
mod dump;
mod ending;
mod exploration;
mod failures;
mod groups;
mod mboxes;
mod prometheus;
mod recycling;
#[cfg(feature = "net")]
mod services;
mod shard;
mod simulation;
mod stats;
mod stop;
mod supervisor;
mod timeline;
mod watchdog;
mod watching;

use std::sync::Arc;

pub use coop::{AgentOptions, Attachment, Coop, CoopOptions, EndedFn};
#[cfg(test)]
pub use deregistration::END_PARENT;
pub use deregistration::{END_FAILURE, END_NORMAL, END_SHUTDOWN};
pub use dump::Dump;
pub use exploration::explore;
#[cfg(feature = "net")]
pub use services::Service;
pub use shard::Binder;
pub use stats::{Row, Snapshot};
pub use stop::StopGuard;
pub use supervisor::RestartPolicy;
pub use watching::{CoopEnd, EndListener};
#[cfg(feature = "net")]
pub use {agent_counts::AgentCounts, dump::AgentEntry};

pub use crate::agent::Reaction;
use crate::dispatch::{Dispatchers, Task, task};
use crate::error::{Result, Status};
use crate::mbox::Registry;
use crate::metrics::{self, EnvShared, Hook};
use crate::sync::context;
use crate::sync::{AcqRel, Acquire, AtomicBool, AtomicUsize, Mutex, Relaxed};
use crate::sync::{Latch, Sharded, SimulationOptions, SpinLock};
use crate::sys::clock::{self, NEVER};

pub struct Env {
    pub shared: Arc<EnvShared>,
    pub dispatchers: Dispatchers,
    reaction: Reaction,
    /// Gone once the environment has ended.
    root: Hook<Coop>,
    mboxes: Registry,
    #[cfg(feature = "net")]
    services: Mutex<services::Services>,
    shards: Sharded<SpinLock<shard::Shard>>,
    stopping: Mutex<stop::Stopping>,
    /// SeqCst: of `run` and the end of the last coop, one sees the other.
    stops_when_empty: AtomicBool,
    failures: Arc<failures::Failures>,
    ended: Latch,
    /// For the jitter of restarts. In virtual time it has the simulation's seed.
    random: Mutex<fastrand::Rng>,
    handles: Handles,
    watchdog: Arc<watchdog::Watchdog>,
}

/// Counts the user's handles apart from the library's own references. It starts at one.
pub struct Handles(AtomicUsize);

impl Handles {
    fn new() -> Handles {
        Handles(AtomicUsize::new(1))
    }

    fn add(&self) {
        // Relaxed: the caller has a reference already.
        self.0.fetch_add(1, Relaxed);
    }

    fn is_zero(&self) -> bool {
        // Acquire: pairs with `remove`.
        self.0.load(Acquire) == 0
    }

    fn are_gone(&self) -> bool {
        // Relaxed: the lock that a stop takes orders this after the last release.
        self.0.load(Relaxed) == 0
    }

    /// Returns whether that was the last.
    fn remove(&self) -> bool {
        // AcqRel: every use of a handle comes before what the last release does.
        self.0.fetch_sub(1, AcqRel) == 1
    }
}

/// Processes that start together must not restart in step.
fn random_seed() -> u64 {
    clock::now() ^ u64::from(std::process::id()).rotate_left(32)
}

impl Env {
    /// The result counts as one handle.
    pub fn new(
        simulated: Option<SimulationOptions>,
        reaction: Option<Reaction>,
        max_blocking_threads: usize,
    ) -> Result<Arc<Env>> {
        // Before any thread starts, when it is quickest.
        crate::sys::membarrier::register();
        let simulated = simulated.map(exploration::with_seed);
        let shared = EnvShared::new(simulated.is_some());
        let dispatchers = Dispatchers::new(&shared, max_blocking_threads)?;
        let env = Arc::new(Env {
            shared,
            dispatchers,
            reaction: reaction.unwrap_or(Reaction::Deregister),
            root: Hook::default(),
            mboxes: Registry::default(),
            #[cfg(feature = "net")]
            services: Mutex::default(),
            shards: Sharded::default(),
            stopping: Mutex::default(),
            stops_when_empty: AtomicBool::new(false),
            failures: Arc::default(),
            ended: Latch::default(),
            random: Mutex::new(fastrand::Rng::with_seed(simulated.map_or_else(random_seed, |options| options.seed))),
            handles: Handles::new(),
            watchdog: Arc::default(),
        });
        env.root.set(Some(Coop::root(&env, None)));
        if let Some((simulation, options)) = env.shared.simulation.as_ref().zip(simulated) {
            simulation.open(Arc::<Env>::downgrade(&env), options);
            exploration::join_trial(&env);
        }
        let weak = Arc::downgrade(&env);
        env.shared.on_failure.get_or_init(|| {
            Box::new(move |text| weak.upgrade().into_iter().for_each(|env| env.react(env.reaction, text)))
        });
        Ok(env)
    }

    pub fn add_handle(&self) {
        self.handles.add();
    }

    /// With the last handle gone, nobody could stop the environment later. It does not wait for a stop guard, which the
    /// caller may be about to release. In virtual time it `waits` in any case, as nobody else would run the shutdown.
    pub fn remove_handle(self: &Arc<Self>, waits: bool) {
        if self.handles.remove() {
            if !self.is_guarded() {
                self.abandon_own_host_drafts();
            }
            self.stop(false);
            if self.shared.stop.is_set() && (waits || self.shared.simulation.is_some()) {
                // A failure has been reported already, and from inside the environment it ends by itself.
                let _ = self.wait(NEVER);
            }
        }
    }

    fn check_is_outside(&self) -> Result {
        if context::holds_up(&*self.shared) {
            return Err(Status::WouldDeadlock.because("the environment cannot be waited for from its own callbacks"));
        }
        Ok(())
    }

    /// The part of a reaction that concerns the whole environment.
    fn react(&self, reaction: Reaction, failure: &str) {
        match reaction {
            Reaction::Ignore | Reaction::Restart => return,
            Reaction::Abort => metrics::abort(failure),
            Reaction::Deregister | Reaction::Stop => {}
        }
        drop(self.failures.record(failure));
        if reaction == Reaction::Stop {
            self.stop(false);
        }
    }

    /// From 0 up to 1.
    fn random_share(&self) -> f64 {
        self.random.lock().f64()
    }

    /// Runs `body` on a housekeeping thread.
    fn defer(self: &Arc<Self>, body: impl FnOnce() + Send + 'static) {
        self.dispatchers.defer(self.task(body));
    }

    fn task(self: &Arc<Self>, body: impl FnOnce() + Send + 'static) -> Arc<dyn Task> {
        let env = self.clone();
        task(move || context::enter(&*env.shared, body))
    }
}
