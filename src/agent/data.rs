//! The agent: a mailbox, and what every thread may see of its actor.
//!
//! Invariant: no callback of an agent runs, and none is destroyed, once its coop has ended. Its jobs come before its
//! finish. Any other thread that runs or holds a callback has a [`KeepAlive`].

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use once_cell::race::OnceBox;
use smallvec::SmallVec;

use super::behaviour::{Link, LinkKey};
use super::kept::{Kept, KeptJob};
use super::quota::Limits;
use super::task_table::{TaskBody, TaskStatus};
use super::waiter::Waiter;
use crate::error::{Error, Result, Status};
use crate::mbox::{FilterFn, MboxHeader, MboxImpl, ReleaseWatch, SourceId, Subscriber};
use crate::message::{AtomicType, CancelToken, DrainHold, Envelope, Request, Type};
use crate::metrics::{Event, EventKind};
use crate::sync::mailbox::{self, Mailbox, Permit};
use crate::sync::{AcqRel, Acquire, AtomicU32, Counter, Mutex, Relaxed, Scope, SeqCst, SpinLock, StopSignal, fence};

pub type Agent = Mailbox<AgentData>;
/// The right to run one job of one agent, once. Dropping it discards the job.
pub type Demand = Permit<AgentData>;
pub type Paused = mailbox::Paused<AgentData>;
pub type Job<'a> = mailbox::Job<'a, AgentData>;
pub type Access<'a> = mailbox::Access<'a, AgentData>;
pub type Exclusive<'a> = mailbox::Exclusive<'a, AgentData>;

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
pub trait Owner: Scope + Send + Sync {
    /// Raised when deregistration begins.
    fn stop(&self) -> &StopSignal;

    fn on_failure(self: Arc<Self>, reaction: Reaction, text: &str);

    /// The agent has finished, and no callback of it is running. Returns whether `on_all_ended` is due.
    fn on_agent_ended(&self) -> bool;

    fn on_all_ended(self: Arc<Self>);

    /// `None` unless the coop is part of a draining stop.
    fn hold_drain(self: Arc<Self>) -> Option<DrainHold>;

    /// Has the drain wait until the agent's requests have their outcomes.
    fn await_asks(self: Arc<Self>, agent: Arc<Agent>);

    /// An agent that is draining alone has done the jobs from before the stop.
    fn on_backlog_done(self: Arc<Self>);
}

/// A supervised agent's address, as each of its lives sees it.
pub trait Supervised: MboxImpl + Subscriber {
    /// Like `Agent::take_in`, for whichever life is current.
    fn deliver(&self, source: SourceId, message: &mut Envelope) -> Result<bool>;

    /// Takes a link over from a life that has ended, for the next one if there will be one.
    fn keep_link(&self, key: LinkKey, link: Arc<dyn Link>);

    fn take_link(&self, key: LinkKey) -> Option<Arc<dyn Link>>;

    fn cut_inherited_links(&self);

    /// Whether only the calling thread can make the next life.
    fn restarts_on_this_thread(&self) -> bool;
}

/// The backlog becomes dead letters.
pub const DISCARDING: u32 = 1;
/// Its start was discarded, so it gets no finish either.
pub const UNSTARTED: u32 = 2;
pub const HAS_LIMITS: u32 = 4;
/// It has had a filter.
pub const HAS_FILTERS: u32 = 8;
pub const HAS_START: u32 = 16;
/// It has a finish hook, or hooks that run when it leaves its states.
pub const HAS_FINISH: u32 = 32;
/// It has left its states and subscriptions for good.
pub const INACTIVE: u32 = 64;
/// It is to be restarted, and keeps its backlog for the next life. `DISCARDING` is set too.
pub const PAUSING: u32 = 128;
/// It has ended before its mailbox.
pub const FINISHED_IN_PAUSE: u32 = 256;
/// The last life's backlog is being moved in.
pub const TAKING_OVER: u32 = 512;
/// It has a state beside the default one.
pub const HAS_STATES: u32 = 1024;
/// It has put a change to its subscriptions off at some time.
pub const HAS_PUT_OFF: u32 = 2048;
/// It has had a subscription that transfers to another state.
pub const HAS_TRANSFERS: u32 = 1 << 18;
/// Jobs that wait beside its mailbox may go ahead of its own.
pub const REORDERS: u32 = 1 << 12;
/// On a leader: an agent of its mailbox has urgent types.
pub const HAS_URGENT_TYPES: u32 = 1 << 13;
/// On a leader: an urgent message waits.
pub const HAS_URGENT: u32 = 1 << 14;
/// It has deferred a type at some time.
pub const HAS_DEFERRALS: u32 = 1 << 15;
/// It has had a handler of batches.
pub const HAS_BATCHES: u32 = 1 << 16;
/// A job is queued whose only purpose is to give way.
pub const HAS_WAKE: u32 = 1 << 17;
/// It has had a task.
pub const HAS_TASKS: u32 = 1 << 22;
/// One of its tasks has awaited a message.
pub const AWAITS_MESSAGES: u32 = 1 << 21;

/// The fields that every send reads come first.
#[repr(C)]
pub struct AgentData {
    pub(super) cold: OnceLock<Box<ColdShared>>,
    pub(super) flags: AtomicU32,
    pub priority: u8,
    /// Whether the dispatcher runs thread-safe handlers side by side.
    pub(super) parallel: bool,
    pub(super) reaction: Reaction,
    pub header: MboxHeader,
    pub(super) owner: Arc<dyn Owner>,
    /// One stands for the finish that has not run, and one for each `KeepAlive`.
    pub(super) keep_alives: AtomicU32,
    pub(super) turn: OnceBox<Turn>,
}

/// Wherever an agent lies, no cache line holds two of these: what sends read, what they write, what the worker writes.
#[cfg(all(target_pointer_width = "64", target_os = "linux", not(feature = "loom")))]
const _: () = {
    use std::mem::offset_of;

    use super::behaviour::Behaviour;

    const fn are_apart(end: usize, start: usize) -> bool {
        end.next_multiple_of(align_of::<Agent>()) + crate::sys::cache::LINE - align_of::<Agent>() <= start
    }
    let [actor, senders_start, senders_end, state] = Agent::OFFSETS;
    assert!(are_apart(
        actor + offset_of!(AgentData, header) + size_of::<MboxHeader>() - size_of::<usize>(),
        senders_start
    ));
    assert!(are_apart(senders_end, state + offset_of!(Behaviour, cold)));
    assert!(size_of::<Agent>() <= 432);
};

pub type ReplyFn = dyn FnOnce(Result<&mut Envelope>) -> Result + Send;

/// With what removes it when its mbox is released.
type Filter = (Arc<FilterFn>, Option<ReleaseWatch>);

/// What most agents never need, and other threads reach.
#[derive(Default)]
pub struct ColdShared {
    pub filters: SpinLock<HashMap<(SourceId, &'static Type), Filter>>,
    pub limits: OnceLock<Box<Limits<Demand>>>,
    pub asks: Mutex<slab::Slab<OpenAsk>>,
    /// Its address, and the number of this life. Later lives have higher ones.
    pub supervised: OnceLock<(Arc<dyn Supervised>, u64)>,
    /// Only a leader's is used.
    pub pausing: Mutex<Pausing>,
    pub reordering: OnceLock<Box<Reordering>>,
    /// By the address of what is watched.
    #[allow(clippy::box_collection, reason = "the box keeps this small")]
    pub watches: SpinLock<Option<Box<HashMap<usize, Watch>>>>,
    pub states: OnceLock<Box<VisibleStates>>,
}

#[derive(Default)]
pub struct Reordering {
    pub kept: SpinLock<Kept>,
    /// Only a leader's is used.
    pub urgent: SpinLock<Urgent>,
}

#[derive(Default)]
pub struct Urgent {
    pub jobs: VecDeque<KeptJob<Arc<Agent>>>,
    /// The jobs whose shared permits have stepped aside for those, each with its permit's place.
    pub passed: Vec<(u32, KeptJob<Arc<Agent>>)>,
    /// In one FIFO: the number of the job that gave way last, and to how many in a row.
    pub in_one_place: (u64, u32),
}

pub struct Watch {
    pub token: Arc<CancelToken>,
    /// Dropping it stops the listening.
    pub listener: Option<Box<dyn Send + Sync>>,
}

/// A copy of the states' names and of which is current, since only the agent's own jobs may read its tree of states.
#[derive(Default)]
pub struct VisibleStates {
    pub current: Counter,
    /// Those after the default state, by index.
    pub names: Mutex<Vec<Box<str>>>,
}

/// What other threads reach of an agent that has had a task.
#[derive(Default)]
pub struct Turn {
    pub wakes: SpinLock<Wakes>,
    /// The type of the message whose handler keeps the turn.
    pub ty: AtomicType,
    /// By their keys, for reports.
    pub waiters: SpinLock<SmallVec<[Weak<Waiter>; 2]>>,
    /// The tasks that were spawned from outside, until their jobs come up.
    pub unborn: SpinLock<VecDeque<UnbornTask>>,
    pub calls: SpinLock<BlockingCalls>,
}

/// What the task that keeps the turn has to look at.
#[derive(Default)]
pub struct Wakes {
    pub woken: SmallVec<[u32; 4]>,
    /// For a stop, a cancel, or waits that were ready in the job before.
    pub must_look: bool,
    /// Those waits are of spawned tasks, whose steps belong to the job before.
    pub follows_at_once: bool,
    pub parked: Option<Demand>,
}

/// The blocking functions that are running and awaited. The agent's finish comes after them.
#[derive(Default)]
pub struct BlockingCalls {
    pub count: u32,
    /// The arguments of a finish that has been put off.
    pub finish: Option<Box<Option<DrainHold>>>,
}

pub struct UnbornTask {
    pub body: Box<dyn TaskBody>,
    pub status: Option<Arc<TaskStatus>>,
}

pub struct OpenAsk {
    pub on_reply: Box<ReplyFn>,
    pub request: Weak<Request>,
}

#[derive(Default)]
pub struct Pausing {
    pub paused: Option<Box<Paused>>,
    /// The agents whose finish waits for the pause.
    pub to_finish: VecDeque<Arc<Agent>>,
    /// Messages that had left the mailbox before the pause began.
    pub set_aside: Vec<SetAside>,
}

pub struct SetAside {
    pub life: Arc<Agent>,
    pub source: SourceId,
    pub message: Envelope,
    /// For one that had a shared permit, its place among those.
    pub place: Option<u32>,
}

/// What the worker writes for each message.
#[derive(Default)]
pub struct Progress {
    pub handled: Counter,
    /// The type of the message in an exclusive handler, for dumps.
    pub running: AtomicType,
}

/// Keeps an agent from ending, so that a callback of it can run on any thread.
pub struct KeepAlive<'a>(&'a AgentData);

impl Turn {
    /// With no wait, it has the agent look for stops and cancels. The caller dispatches the result.
    #[must_use]
    #[inline]
    pub fn wake(&self, wait: Option<u32>) -> Option<Demand> {
        let mut wakes = self.wakes.lock();
        match wait {
            Some(key) => wakes.woken.push(key),
            None => wakes.must_look = true,
        }
        wakes.parked.take()
    }
}

impl Drop for KeepAlive<'_> {
    fn drop(&mut self) {
        self.0.let_end();
    }
}

impl Scope for KeepAlive<'_> {
    fn holds_up(&self, address: usize) -> bool {
        self.0.owner.holds_up(address)
    }

    fn agent_handle(&self) -> Option<*const ()> {
        self.0.agent_handle()
    }
}

impl Scope for AgentData {
    fn holds_up(&self, address: usize) -> bool {
        self.owner.holds_up(address)
    }

    fn stop_signal(&self) -> Option<&StopSignal> {
        Some(self.owner.stop())
    }

    fn is_stopping(&self) -> Option<bool> {
        // The environment's signal is raised before those of its coops.
        Some(self.owner.stop().is_set() || self.header.env.stop.is_set())
    }

    fn agent_handle(&self) -> Option<*const ()> {
        Some(self.header.this.as_ptr().cast())
    }
}

impl AgentData {
    pub fn owner(&self) -> &Arc<dyn Owner> {
        &self.owner
    }

    pub fn is_stopping(&self) -> bool {
        self.owner.stop().is_set()
    }

    /// The agent's direct mbox, as users know it.
    pub fn direct_mbox(&self) -> &MboxHeader {
        self.supervised().map_or(&self.header, |address| address.header())
    }

    pub(super) fn supervised(&self) -> Option<&Arc<dyn Supervised>> {
        self.cold.get()?.supervised.get().map(|(address, _)| address)
    }

    pub(super) fn life_number(&self) -> Option<u64> {
        self.cold.get()?.supervised.get().map(|&(_, number)| number)
    }

    /// Fails with `Closed` once the agent has ended.
    pub fn keep_alive(&self) -> Result<KeepAlive<'_>> {
        // Relaxed: only giving one up orders anything.
        match self.keep_alives.fetch_update(Relaxed, Relaxed, |count| (count != 0).then_some(count + 1)) {
            Ok(_) => Ok(KeepAlive(self)),
            Err(_) => Err(Status::Closed.into()),
        }
    }

    /// Gives up one of the counts in `keep_alives`.
    pub(super) fn let_end(&self) {
        // AcqRel: every callback that was kept alive comes before the end.
        if self.keep_alives.fetch_sub(1, AcqRel) == 1 && self.owner.on_agent_ended() {
            self.owner.clone().on_all_ended();
        }
    }

    pub(super) fn cold(&self) -> &ColdShared {
        self.cold.get_or_init(Box::default)
    }

    #[inline]
    pub(super) fn limits(&self) -> &Limits<Demand> {
        self.cold().limits.get_or_init(Box::default)
    }

    #[inline]
    pub(super) fn reordering(&self) -> &Reordering {
        self.cold().reordering.get_or_init(Box::default)
    }

    #[inline(always)]
    pub(super) fn is(&self, flags: u32) -> bool {
        // Acquire: pairs with `set`.
        self.flags.load(Acquire) & flags != 0
    }

    pub(super) fn set(&self, flags: u32) {
        self.flags.fetch_or(flags, AcqRel);
    }

    /// Returns whether it was set already.
    pub(super) fn test_and_set(&self, flag: u32) -> bool {
        // AcqRel: pairs with `unset`, so whoever clears it sees what the caller did before.
        self.flags.fetch_or(flag, AcqRel) & flag != 0
    }

    pub(super) fn unset(&self, flags: u32) {
        self.flags.fetch_and(!flags, AcqRel);
    }

    /// Turns the backlog into dead letters as it comes up.
    pub fn discard_backlog(&self) {
        self.set(DISCARDING);
    }

    #[inline(always)]
    pub(super) fn check(&self, ty: Option<&'static Type>, outcome: Result) {
        if let Err(error) = outcome {
            self.fail(ty, &error);
        }
    }

    /// Reports that one of the agent's callbacks failed, and applies its reaction.
    #[cold]
    pub(super) fn fail(&self, ty: Option<&'static Type>, error: &Error) {
        let text = self.report(ty, error);
        if self.reaction != Reaction::Ignore {
            self.give_up(&text);
        }
    }

    pub(super) fn report(&self, ty: Option<&'static Type>, error: &Error) -> String {
        let event = Event { ty, detail: error.text(), ..self.header.event(EventKind::Failed, None) };
        self.header.env.publish(&event);
        event.to_string()
    }

    pub(super) fn give_up(&self, text: &str) {
        // A restart keeps the backlog, so none of it may be discarded before the pause begins.
        if self.reaction != Reaction::Restart {
            self.discard_backlog();
        }
        self.owner.clone().on_failure(self.reaction, text);
        self.discard_backlog();
        self.interrupt_turn();
    }

    /// A stop, a restart or a failure has begun, which a task that keeps the turn must not hold up.
    pub(super) fn interrupt_turn(&self) {
        // Pairs with the fence in `prepare_for_tasks`.
        fence(SeqCst);
        if let Some(permit) = self.turn.get().and_then(|turn| turn.wake(None)) {
            permit.dispatch();
        }
    }
}
