//! Agents: mailboxes and their gate, demands, subscriptions, states.
//!
//! A message goes `intake` → `mailbox` → the dispatcher, as a `demand` → `execute` → the handler.
//!
//! Invariants:
//! - The coop owns an agent until its pins are gone. One pin stands for the finish that has not run, so a job may point
//!   to its agent without owning it.
//! - The behaviour is changed only through an [`Editor`], of which there is at most one thread's at a time, and is
//!   otherwise read only where the gate shuts out exclusive demands.

mod ask;
mod behaviour;
mod bounded;
mod demand;
mod execute;
mod feed;
mod fifo;
mod gate;
mod handler;
mod intake;
mod job;
mod mailbox;
mod quota;
mod runway;
mod states;
mod subscriptions;

use std::any::Any;
use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::{Arc, OnceLock};

pub use ask::ReplyFn;
pub use behaviour::{Editor, Lifecycle};
pub use demand::{Demand, DemandKind};
pub use handler::{Entrance, Handler, RunFn};
pub use quota::LimitScope;
pub use runway::Runway;
pub use states::{History, ListenerFn, MAX_STATE_DEPTH, StateId, StateSpec};
pub use subscriptions::{Action, Transition};

use crate::error::{Result, Status};
use crate::mbox::MboxHeader;
use crate::message::Type;
use crate::metrics::{EnvShared, Metrics, QueueStats};
use crate::sync::Latch;
use crate::sync::SpinLock;
use crate::sync::context::{self, Scope};
use crate::sync::{AcqRel, Acquire, AtomicPtr, AtomicU32, Counter, Mutex, Relaxed};
use crate::sys::cache;
use crate::sys::clock::{self, Deadline};
use behaviour::Behaviour;
use job::{Errand, Job};
use mailbox::Mailbox;

pub const MAX_PRIORITY: u8 = 7;

/// Where an agent's demands go.
pub trait Executor: Send + Sync {
    fn push(&self, demand: Demand);

    /// Whether it must be given a start and a finish even for an agent that does nothing in them.
    fn sees_every_demand(&self) -> bool {
        false
    }

    /// Whether one thread at a time serves it, through a [`Runway`]. Then `push` gets only what other threads release.
    fn is_solo(&self) -> bool {
        false
    }

    /// Whether the calling thread is the only one that runs these demands.
    fn needs_this_thread(&self) -> bool {
        false
    }

    /// The account of the lane in which such a message waits, if there are lanes.
    fn lane(&self, _agent: &Agent, _ty: &Type) -> Option<&Metrics> {
        None
    }
}

/// What follows a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    Deregister,
    Ignore,
    Stop,
    Abort,
    /// Given only by a supervisor, and inherited from the coop that it made.
    Restart,
}

/// An agent's coop, as the agent sees it.
pub trait Home: Any + Scope + Send + Sync {
    /// Set when deregistration begins.
    fn stopping(&self) -> &Latch;

    fn on_failure(self: Arc<Self>, reaction: Reaction, text: &str);

    /// The agent has finished, and no callback of it is running.
    fn on_agent_ended(self: Arc<Self>);
}

pub struct AgentSpec {
    pub metrics: Arc<Metrics>,
    pub home: Arc<dyn Home>,
    /// The agent whose mailbox this one shares.
    pub leader: Option<Arc<Agent>>,
    pub priority: u8,
    pub reaction: Reaction,
    /// Whether the dispatcher runs thread-safe handlers side by side.
    pub parallel: bool,
    pub lifecycle: Option<Box<dyn Lifecycle>>,
}

/// Registered: only its own handlers may change it now.
const LIVE: u32 = 1;
/// A thread is defining this draft.
const EDITING: u32 = 2;
/// Set under the mailbox's lock. Nothing more gets in.
const CLOSED: u32 = 4;
/// The backlog becomes dead letters.
const DISCARDING: u32 = 8;
/// Its start was discarded, so it gets no finish either.
const UNSTARTED: u32 = 16;
/// It has a filter or a limit.
const RULED: u32 = 32;
/// It has a thread-safe handler on a parallel dispatcher, so the gate must look each handler up.
const OVERLAPS: u32 = 64;
/// It is bound, and its executor has a runway.
const SOLO: u32 = 128;
/// The mailbox is another agent's, or another agent's mailbox is this one.
const SHARES_MAILBOX: u32 = 256;
/// It has its executor.
const BOUND: u32 = 512;
/// It has had a filter.
const FILTERS: u32 = 1024;
/// It has left its states and subscriptions for good.
const INACTIVE: u32 = 2048;
/// The bits from here up hold its reaction.
const REACTION_SHIFT: u32 = 29;

/// The fields run from those that are only read, through cold ones, to those that senders write and those that the
/// worker writes. So none of the three hot groups shares a cache line with another, wherever the agent lies.
#[repr(C)]
pub struct Agent {
    pub header: MboxHeader,
    leader: Option<Arc<Agent>>,
    /// Written before `BOUND` is set.
    executor: UnsafeCell<MaybeUninit<Arc<dyn Executor>>>,
    flags: AtomicU32,
    pub priority: u8,
    parallel: bool,
    /// Its last field is cold.
    behaviour: UnsafeCell<Behaviour>,

    rare: OnceLock<Box<Rare>>,
    home: Arc<dyn Home>,

    inflow: Inflow,
    mailbox: Mailbox,

    taken: Counter,
    handled: Counter,
    /// The type of the message in a handler, for the report on a slow shutdown. Relaxed: types never change.
    running: AtomicPtr<Type>,
    /// Of this agent's mailbox.
    readers: gate::Readers,
}

/// What senders count.
#[derive(Default)]
struct Inflow {
    /// Messages queued under the mailbox's lock, less those evicted or claimed under it.
    queued: Counter,
    /// Messages stored by the token's holder.
    handed: Counter,
    /// While the two together stay at or below this, the depth sets no record. That spares most senders a look at the
    /// worker's cache line.
    next_look: Counter,
    high_water: Counter,
}

// SAFETY: the invariants above and the mailbox's say who may touch each cell.
unsafe impl Sync for Agent {}
// SAFETY: as above; every callback in it is Send.
unsafe impl Send for Agent {}

/// What most agents never need, and other threads reach.
#[derive(Default)]
struct Rare {
    filters: SpinLock<intake::Filters>,
    limits: OnceLock<Arc<quota::Limits>>,
    /// One for each errand job in the mailbox, in order.
    errands: Mutex<VecDeque<Errand>>,
    asks: Mutex<slab::Slab<Box<ReplyFn>>>,
}

/// Keeps an agent from ending, so that a callback of it can run on any thread.
pub struct Pin(*const Agent);

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: this pin keeps the agent alive until it is given up here.
        unsafe { Agent::unpin(self.0) };
    }
}

impl Agent {
    pub fn new(env: &Arc<EnvShared>, spec: AgentSpec) -> Arc<Agent> {
        if let Some(leader) = &spec.leader {
            // Each sender must check under the lock whether its own agent is closed.
            leader.mailbox.gate.close_fast_path();
            leader.raise(SHARES_MAILBOX);
        }
        Arc::new_cyclic(|this| Agent {
            mailbox: Mailbox::held(),
            inflow: Inflow::default(),
            header: MboxHeader::new(this, env, spec.metrics),
            executor: UnsafeCell::new(MaybeUninit::uninit()),
            flags: AtomicU32::new(
                (spec.reaction as u32) << REACTION_SHIFT | spec.leader.as_ref().map_or(0, |_| SHARES_MAILBOX),
            ),
            leader: spec.leader,
            priority: spec.priority,
            parallel: spec.parallel,
            rare: OnceLock::new(),
            home: spec.home,
            behaviour: UnsafeCell::new(Behaviour::new(spec.lifecycle)),
            taken: Counter::default(),
            handled: Counter::default(),
            running: AtomicPtr::default(),
            readers: gate::Readers::default(),
        })
    }

    /// Fetches the whole agent, ahead of a pass over many.
    #[inline]
    pub fn prefetch(agent: &Arc<Agent>) {
        let counts = Arc::as_ptr(agent).wrapping_byte_sub(2 * size_of::<usize>());
        let lines = (0..size_of::<Agent>() + cache::LINE).step_by(cache::LINE);
        lines.for_each(|offset| cache::prefetch_for_write(counts.wrapping_byte_add(offset)));
    }

    /// Whether the calling thread is directly in a handler of an agent that is bound to `executor`.
    #[inline]
    pub fn is_in_handler_of(executor: &dyn Executor) -> bool {
        let is_bound =
            |scope: &dyn Scope| scope.agent_handle().is_some() && scope.holds_up(context::address_of(executor));
        context::Context::with(|context| {
            context.find_frame(|scope, role| Some(role != context::Role::Serving && is_bound(scope)))
        })
        .unwrap_or(false)
    }

    pub fn home(&self) -> &Arc<dyn Home> {
        &self.home
    }

    pub fn retain(&self) -> Arc<Agent> {
        self.header.retain_as().expect("an agent's port leads to the agent")
    }

    pub fn is_stopping(&self) -> bool {
        self.home.stopping().is_set()
    }

    /// Sleeps unless deregistration begins. In virtual time it moves the clock on instead.
    pub fn sleep(&self, duration: u64) -> Result {
        let interrupted = match &self.header.env.manual_clock {
            None => self.home.stopping().wait(Deadline::after(duration)),
            Some(_) if self.is_stopping() => true,
            Some(_) if duration >= clock::NEVER => return Err(Status::WouldDeadlock.into()),
            Some(time) => {
                time.advance_to(clock::after(time.now(), duration));
                false
            }
        };
        if interrupted { Err(Status::Interrupted.into()) } else { Ok(()) }
    }

    /// `None` once the agent has ended.
    pub fn pin(&self) -> Option<Pin> {
        // Relaxed: a pin orders only its end, in `unpin`.
        self.mailbox.pins.fetch_update(Relaxed, Relaxed, |pins| (pins != 0).then_some(pins + 1)).ok().map(|_| Pin(self))
    }

    /// # Safety
    /// The caller gives up a pin, after which the agent may be freed at any time.
    unsafe fn unpin(agent: *const Agent) {
        // SAFETY: the agent lives until the coop hears of its end. AcqRel: every pinned callback comes before that.
        let home = unsafe { ((*agent).mailbox.pins.fetch_sub(1, AcqRel) == 1).then(|| (*agent).home.clone()) };
        if let Some(home) = home {
            home.on_agent_ended();
        }
    }

    /// Ends the definition, so that only the agent's own handlers can change it.
    pub fn seal(&self) -> Result {
        if self.raise(LIVE) & EDITING != 0 {
            return Err(Status::WrongContext.because("an agent of this coop is still being defined"));
        }
        Ok(())
    }

    /// Puts start ahead of the early messages. Every agent of the coop is prepared before any is launched.
    ///
    /// # Safety
    /// The caller is registering the coop, and so holds the tokens of its mailboxes.
    pub unsafe fn prepare(&self, executor: Arc<dyn Executor>) {
        // SAFETY: as the caller promises. A sealed agent has no editor until it is launched.
        unsafe {
            if executor.sees_every_demand() || self.behaviour().has_start() {
                self.mailbox().push_ahead(Job::start(self));
            }
            let solo = if executor.is_solo() { SOLO } else { 0 };
            (*self.executor.get()).write(executor);
            self.raise(BOUND | solo);
        }
    }

    /// # Safety
    /// As for `prepare`. This gives the token up.
    pub unsafe fn launch(&self) {
        if self.leader.is_none() {
            // SAFETY: as the caller promises.
            unsafe { self.mailbox.pump() };
        }
    }

    /// Turns the backlog into dead letters as it comes up.
    pub fn discard_backlog(&self) {
        self.raise(DISCARDING);
    }

    /// Queues finish as the last job. Call it once.
    pub fn close(&self) {
        self.mailbox().close(self);
        if let Some(limits) = self.rare.get().and_then(|rare| rare.limits.get()) {
            limits.room.notify_all();
        }
    }

    /// Ends the agents of a coop that will never be registered.
    ///
    /// # Safety
    /// These are all of the coop's agents, none was launched, and the caller holds the tokens of their mailboxes.
    pub unsafe fn abandon(agents: &[Arc<Agent>]) {
        for agent in agents {
            agent.raise(DISCARDING | UNSTARTED);
            agent.close();
        }
        for agent in agents.iter().filter(|agent| agent.leader.is_none()) {
            // SAFETY: as the caller promises.
            unsafe { agent.mailbox.drain() };
        }
    }

    /// Lets go of every callback and subscription, and so of any cycle through this agent.
    ///
    /// # Safety
    /// The agent has ended, and no other thread is retiring it.
    pub unsafe fn retire(&self) {
        if let Some(rare) = self.rare.get() {
            self.remove_filters();
            // SAFETY: as the caller promises.
            rare.limits.get().inspect(|limits| unsafe { limits.retire() });
            let asks = std::mem::take(&mut *rare.asks.lock());
            drop(asks);
        }
        // SAFETY: with no pins left there is no editor and no demand.
        unsafe { std::mem::take(&mut *self.behaviour.get()) }.dismantle(self);
    }

    /// Under the mailbox's lock.
    #[inline(always)]
    fn count_queued(&self) {
        self.inflow.queued.bump();
        self.note_depth();
    }

    /// Under the mailbox's lock, for messages that leave without being taken.
    fn count_removed(&self, count: u64) {
        self.inflow.queued.set(self.inflow.queued.get() - count);
    }

    #[inline(always)]
    fn note_depth(&self) {
        let Inflow { queued, handed, next_look, high_water } = &self.inflow;
        let stored = queued.get() + handed.get();
        if stored > next_look.get() {
            let taken = self.taken.get();
            high_water.raise_to(stored.saturating_sub(taken));
            // A deep queue that keeps growing is looked at in steps of a thousandth.
            next_look.set(taken + high_water.get() + high_water.get() / 1024);
        }
    }

    pub fn stats(&self) -> QueueStats {
        let taken = self.taken.get();
        let waiting = (self.inflow.queued.get() + self.inflow.handed.get()).saturating_sub(taken);
        let high_water = self.inflow.high_water.get().max(waiting).max(taken.min(1));
        QueueStats { handled: self.handled.get(), waiting, high_water }
    }

    /// Says what keeps a closed agent from ending, or `None` if nothing does.
    pub fn describe_delay(&self) -> Option<String> {
        if !self.has(CLOSED) || self.mailbox.pins.load(Relaxed) == 0 {
            return None;
        }
        // SAFETY: it is null or a registered type.
        let doing = match unsafe { self.running.load(Relaxed).as_ref() } {
            Some(ty) => format!("is in its handler of {ty}"),
            None => "is in or before its start, finish or next handler".into(),
        };
        let name = self.header.name().to_string_lossy();
        let name = if name.is_empty() { format!("{:p}", &self.header) } else { format!("{name:?}") };
        Some(format!("agent {name} {doing}, with {} waiting", self.stats().waiting))
    }

    /// Whether the agent's demands can run only on the calling thread.
    pub fn is_bound_to_this_thread(&self) -> bool {
        self.executor_if_bound().is_some_and(|executor| executor.needs_this_thread())
    }

    /// The same for agents that share a mailbox.
    pub fn mailbox_address(&self) -> usize {
        std::ptr::from_ref(self.mailbox()).addr()
    }

    #[inline]
    fn mailbox(&self) -> &Mailbox {
        &self.owner().mailbox
    }

    /// The agent whose mailbox this one uses.
    #[inline(always)]
    fn owner(&self) -> &Agent {
        self.leader.as_deref().unwrap_or(self)
    }

    #[inline(always)]
    fn executor(&self) -> &dyn Executor {
        self.executor_if_bound().expect("a launched agent is bound")
    }

    #[inline(always)]
    fn executor_if_bound(&self) -> Option<&dyn Executor> {
        // SAFETY: the flag says that it is written, and it is never written again.
        self.has(BOUND).then(|| unsafe { &**(*self.executor.get()).assume_init_ref() })
    }

    fn reaction(&self) -> Reaction {
        use Reaction::*;
        // Relaxed: these bits never change.
        let number = self.flags.load(Relaxed) >> REACTION_SHIFT;
        [Ignore, Stop, Abort, Restart].into_iter().find(|&one| one as u32 == number).unwrap_or(Deregister)
    }

    fn rare(&self) -> &Rare {
        self.rare.get_or_init(Box::default)
    }

    #[inline]
    fn has(&self, flags: u32) -> bool {
        // Acquire: pairs with `raise`.
        self.flags.load(Acquire) & flags != 0
    }

    /// Returns the flags as they were.
    fn raise(&self, flags: u32) -> u32 {
        // AcqRel: pairs with `has`, and orders the editors of a draft among themselves and before registration.
        self.flags.fetch_or(flags, AcqRel)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if self.has(BOUND) {
            // SAFETY: the flag says that it is written.
            unsafe { self.executor.get_mut().assume_init_drop() };
        }
    }
}

impl Scope for Agent {
    fn holds_up(&self, address: usize) -> bool {
        let is_executor = self.executor_if_bound().is_some_and(|own| context::address_of(own) == address);
        address == self.mailbox_address() || is_executor || self.home.holds_up(address)
    }

    fn stop_signal(&self) -> Option<&crate::sync::StopSignal> {
        Some(&self.header.env.stop)
    }

    fn agent_handle(&self) -> Option<*const ()> {
        Some(self.header.this.as_ptr().cast())
    }
}
