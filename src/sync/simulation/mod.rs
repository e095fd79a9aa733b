//! Virtual time: runs an environment's work one step at a time, and moves the clock when no step is ready.
//!
//! Nothing runs unless the test's thread, the *driver*, is in a call that waits. It takes the steps itself until one of
//! them blocks. From then on *helpers* take them: threads that are started as needed, one for each step that is blocked.
//!
//! Invariants:
//! - Exactly one thread has the *turn* while there is a driver, and none otherwise. Only that thread takes steps and
//!   moves the clock. It gives the turn away only by `Sleeper::give`, so each step sees all that earlier ones did.
//! - A sleeper that is parked is in `sleepers`, or its `Resume` is on the agenda or put aside: in exactly one place.
//! - What is chosen depends only on the seed and on the order of earlier steps, never on which thread chooses.
//! - Lock order: the state, then a sleeper's.

mod clock;
mod fiber;
mod helpers;
mod sleeper;
mod steps;
mod turn;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

pub use clock::{VirtualClock, WaitClock};
use fiber::Fiber;
pub(super) use fiber::FiberLink;
pub(super) use sleeper::Sleeper;

use super::context::{self, Scope, address_of};
use super::thread_bound::Lendable;
use super::{AtomicBool, AtomicUsize, Counter, Event, Relaxed, SpinLock, ThreadBound};
use crate::error::{Result, Status};
use crate::sys::clock::{Deadline, NEVER};

/// A seeded step is put off by up to 2 to this power of others.
const LONGEST_DELAY_BITS: u32 = 20;

/// Work that may run user code, and so may block. It reports its own panics.
pub trait Job: Send + Sync {
    fn run(self: Arc<Self>);
}

/// The environment, as its simulation sees it.
pub trait World: Send + Sync {
    /// When the earliest timer is due, or `NEVER`.
    fn next_timer(&self) -> u64;

    fn fire_timers(&self);

    fn has_descriptors(&self) -> bool;

    /// Wakes whatever waits for a descriptor that is ready. It never blocks.
    fn poll_descriptors(&self);

    /// Whether threads of the user's may be running its demands.
    fn has_custom_dispatcher(&self) -> bool;

    fn spawn_helper(&self, body: Box<dyn FnOnce() + Send>) -> Result<JoinHandle<()>>;

    /// What each agent is waiting for.
    fn describe(&self) -> String;
}

#[derive(Clone, Copy, Default)]
pub struct SimulationOptions {
    /// 0 takes the steps in the order in which they became ready.
    pub seed: u64,
    /// Whether the driver may take steps on a second stack, which it can leave if one of them blocks.
    pub may_switch_stacks: bool,
    /// Whether helpers take every step.
    pub uses_helpers: bool,
}

/// A place on the agenda. The lowest goes first, and no two are equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u64, u64);

impl Rank {
    /// One that is ordered by `number`, whatever the seed says.
    pub fn ordered_by(self, number: u64) -> Rank {
        Rank(number, self.1)
    }
}

enum Step {
    Run(Arc<dyn Job>),
    /// Lets a blocked step, or the driver, go on.
    Resume(Arc<Sleeper>),
}

/// What ends the driver's call, besides a wake or a deadlock.
#[derive(Clone, Copy)]
struct Goal {
    /// The call times out once nothing more is to be done up to this time.
    limit: u64,
    is_one_step: bool,
    /// Until this real time, the call does not give up on threads and descriptors outside the simulation.
    patience: Deadline,
    /// Whether the driver takes steps on its own stack, if it has no other. One that blocks then holds the call up.
    may_be_covered: bool,
}

/// Where the driver's thread is.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    InCall,
    InJob,
    OnFiber,
}

struct Driver {
    sleeper: Arc<Sleeper>,
    thread: usize,
    goal: Goal,
    place: Place,
    /// The blocked step that lies on the driver's own stack, above its call.
    cover: Option<Arc<Sleeper>>,
    /// When the call would have returned, had it not been in a job.
    due_since: Option<u64>,
    has_stepped: bool,
}

struct State {
    options: SimulationOptions,
    random: fastrand::Rng,
    agenda: BTreeMap<Rank, Step>,
    /// That of the last step to be taken.
    position: u64,
    /// Tells ranks, and sleepers with one deadline, apart.
    count: u64,
    /// By their deadlines.
    sleepers: BTreeMap<(u64, u64), Arc<Sleeper>>,
    driver: Option<Driver>,
    /// The `Resume` of a step on the fiber of a thread that is not the driver.
    put_aside: Option<Step>,
    idle_helpers: Vec<Arc<Sleeper>>,
    helpers: Vec<JoinHandle<()>>,
    /// Timers fire one at a time, also if one blocks.
    is_firing: bool,
    /// Whether the last step was a look at the descriptors.
    has_polled: bool,
    /// The count of demands at which the clock moves although steps are ready.
    endless_at: u64,
    is_closed: bool,
}

impl State {
    fn next_count(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    /// Delays of every size are equally likely, so that some steps are passed by one other and some by thousands.
    fn next_rank(&mut self) -> Rank {
        let mut delay = 0;
        if self.options.seed != 0 {
            let bits = self.random.u32(..=LONGEST_DELAY_BITS);
            delay = self.random.u64(1..=1 << bits);
        }
        Rank(self.position + delay, self.next_count())
    }

    fn push(&mut self, step: Step) {
        let rank = self.next_rank();
        self.agenda.insert(rank, step);
    }

    /// It draws no random number.
    fn push_front(&mut self, step: Step) {
        let rank = Rank(0, self.next_count());
        self.agenda.insert(rank, step);
    }
}

pub struct Simulation {
    pub clock: Arc<VirtualClock>,
    world: OnceLock<Weak<dyn World>>,
    state: SpinLock<State>,
    /// The number of the thread that made it or drove it last. Relaxed: a thread only asks whether it is itself.
    owner: AtomicUsize,
    /// Asks a job of many demands to end after this one. Relaxed: only a wake from outside can be missed, for a while.
    should_pause: AtomicBool,
    /// How many demands have run. Only the thread with the turn writes it.
    pub demands: Counter,
    /// A step has come from outside, or the driver has left.
    pub has_news: Event,
    /// How many steps are blocked. Only the thread with the turn uses it.
    blocked: Counter,
    has_resumed: Event,
    /// What a step gives up while it is blocked.
    lent: OnceLock<Arc<dyn Lendable>>,
    /// The driver's second stack, while it is not on it.
    fiber: SpinLock<Option<Fiber>>,
}

impl Simulation {
    /// It runs nothing before `open`.
    pub fn new() -> Arc<Simulation> {
        let state = State {
            options: SimulationOptions::default(),
            random: fastrand::Rng::with_seed(0),
            agenda: BTreeMap::new(),
            position: 1,
            count: 0,
            sleepers: BTreeMap::new(),
            driver: None,
            put_aside: None,
            idle_helpers: Vec::new(),
            helpers: Vec::new(),
            is_firing: false,
            has_polled: false,
            endless_at: 0,
            is_closed: false,
        };
        Arc::new(Simulation {
            clock: Arc::default(),
            world: OnceLock::new(),
            state: SpinLock::new(state),
            owner: AtomicUsize::new(test_thread()),
            should_pause: AtomicBool::new(false),
            demands: Counter::default(),
            has_news: Event::default(),
            blocked: Counter::default(),
            has_resumed: Event::default(),
            lent: OnceLock::new(),
            fiber: SpinLock::default(),
        })
    }

    pub fn open(&self, world: Weak<dyn World>, options: SimulationOptions) {
        self.world.get_or_init(|| world);
        let mut state = self.state.lock();
        (state.options, state.random) = (options, fastrand::Rng::with_seed(options.seed));
    }

    fn world(&self) -> Option<Arc<dyn World>> {
        self.world.get()?.upgrade()
    }

    /// Lets other steps hold `value` while a step that holds it is blocked.
    pub fn share<T: Send + 'static>(&self, value: Arc<ThreadBound<T>>) {
        self.lent.get_or_init(|| value);
    }

    pub fn is_seeded(&self) -> bool {
        self.state.lock().options.seed != 0
    }

    /// For a choice that is random in real time.
    pub fn random(&self) -> u64 {
        self.state.lock().random.u64(..)
    }

    /// Returns the job's place. It is dropped once the simulation has been joined.
    pub fn schedule(&self, job: Arc<dyn Job>) -> Rank {
        let mut state = self.state.lock();
        let rank = state.next_rank();
        if !state.is_closed {
            state.agenda.insert(rank, Step::Run(job));
        }
        drop(state);
        self.has_news.notify_all();
        rank
    }

    #[inline]
    pub fn should_pause(&self) -> bool {
        self.should_pause.load(Relaxed)
    }

    /// Whether the calling thread is in one of its steps.
    pub fn is_running_here(&self) -> bool {
        context::holds_up(self)
    }

    pub fn has_driver(&self) -> bool {
        self.state.lock().driver.is_some()
    }

    /// Whether the calling thread's waits go by the virtual clock. Any other thread's are real, and run nothing.
    fn includes_this_thread(&self) -> bool {
        self.is_running_here() || self.owner.load(Relaxed) == test_thread()
    }

    /// Makes the calling thread the test's, unless another is driving.
    pub fn try_claim(&self) {
        if !self.has_driver() {
            self.owner.store(test_thread(), Relaxed);
        }
    }

    /// Takes every step up to the time `target`.
    pub fn advance_to(self: &Arc<Self>, target: u64) -> Result {
        let goal = Goal { limit: target, is_one_step: false, patience: Deadline(0), may_be_covered: true };
        match self.drive_until(goal, || Ok(false)) {
            Err(error) if error.status == Status::Timeout => Ok(()),
            outcome => outcome,
        }
    }

    /// Takes steps until `is_done`, which is asked before each. Fails with `Timeout` when none is left within `timeout`.
    pub fn run_until(self: &Arc<Self>, timeout: u64, is_done: impl FnMut() -> Result<bool>) -> Result {
        let (limit, patience) = (crate::sys::clock::after(self.clock.now(), timeout), Deadline::after(timeout));
        self.state.lock().endless_at = self.demands.get() + steps::ENDLESS;
        self.drive_until(Goal { limit, is_one_step: true, patience, may_be_covered: timeout == 0 }, is_done)
    }

    fn drive_until(self: &Arc<Self>, goal: Goal, mut is_done: impl FnMut() -> Result<bool>) -> Result {
        let (sleeper, mut hook_due) = (Sleeper::new(self), Deadline(0));
        while !is_done()? {
            if hook_due.has_passed() {
                context::call_wait_hook()?;
                hook_due = context::next_wait_hook_call();
            }
            self.drive(&sleeper, goal, NEVER, hook_due).map_err(|status| self.explain(status))?;
        }
        Ok(())
    }

    /// The error for a wait that has ended with this status.
    #[cold]
    pub fn explain(&self, status: Status) -> crate::error::Error {
        let cause = match status {
            Status::WouldDeadlock if self.is_running_here() => {
                "this callback is blocked on the test's own stack, and waits for the test: \
                 create the environment with SHUNT_ENV_HELPER_THREADS"
            }
            Status::WouldDeadlock if self.state.lock().put_aside.is_some() => {
                "a callback is blocked on the second stack of another thread, which alone can resume it: \
                 wait on that thread, or create the environment with SHUNT_ENV_HELPER_THREADS"
            }
            Status::WouldDeadlock => "nothing can ever happen: no handler is ready, and no timer or timeout is pending",
            Status::WrongContext => return status.because("another thread is advancing this environment's time"),
            Status::NoResources => return status.because("no thread could be started to run other handlers meanwhile"),
            _ => return status.into(),
        };
        status.because(self.with_dump(cause))
    }

    fn with_dump(&self, cause: &str) -> String {
        let dump = self.world().map(|world| world.describe()).unwrap_or_default();
        format!("{cause}\n{dump}").trim_end().into()
    }
}

impl Scope for Simulation {
    fn holds_up(&self, address: usize) -> bool {
        address == address_of(self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

/// In a step of any simulation, the owner of that simulation.
fn enclosing_owner() -> Option<usize> {
    context::find(|scope| Some(scope.as_any()?.downcast_ref::<Simulation>()?.owner.load(Relaxed)))
}

/// The number of the calling thread. A step counts as its test's, which may have other environments in virtual time.
fn test_thread() -> usize {
    enclosing_owner().unwrap_or_else(context::thread_number)
}
