//! Coops: agents that are registered together, all or nothing.
//!
//! Invariants:
//! - Phases only advance. Whoever moves a coop out of `Draft` takes the pauses of its mailboxes, and launches or abandons
//!   its agents.
//! - A parent's lock is taken before its child's. Nothing that can run user code is dropped under either.
//! - The members do not change after `Draft`, until the coop ends.

use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::deregistration::END_PARENT;
use super::drain::{Drain, Member};
use super::supervisor::Supervisor;
use super::watching::Watched;
use super::{Binder, END_NORMAL, Env, Handles};
use crate::agent::{AddressBook, Agent, AgentSpec, ExecutorRef, Launch, Lifecycle, MAX_PRIORITY, Paused, Reaction};
use crate::dispatch::Dispatcher;
use crate::error::{Result, Status, at_most};
use crate::mbox::EnvLease;
use crate::message::DrainHold;
use crate::metrics::{Callback, Metrics};
use crate::sync::context::{self, Scope, address_of};
use crate::sync::{AtomicUsize, Relaxed, SpinLock};
use crate::sync::{Latch, Lease, StopLevel, StopSignal};

#[derive(Clone, Default)]
pub struct CoopOptions {
    pub name: Option<CString>,
    pub parent: Option<Arc<Coop>>,
    /// For agents that name none.
    pub dispatcher: Option<Arc<Binder>>,
    /// `None` inherits.
    pub reaction: Option<Reaction>,
}

#[derive(Default)]
pub struct AgentOptions {
    pub name: Option<CString>,
    pub dispatcher: Option<Arc<Binder>>,
    pub priority: u32,
    /// `None` follows the coop's.
    pub reaction: Option<Reaction>,
    pub lifecycle: Option<Box<dyn Lifecycle>>,
}

/// Is told the reason.
pub type EndedFn = dyn Fn(u32) -> Result + Send + Sync;

/// Notifications, or a resource that the coop owns.
#[derive(Default)]
pub struct Attachment {
    pub on_registered: Option<Callback>,
    pub on_ended: Option<Box<EndedFn>>,
    #[expect(dead_code, reason = "it is only kept, and dropped with the coop")]
    pub resource: Option<Box<dyn Send + Sync>>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Phase {
    #[default]
    Draft,
    Registering,
    Registered,
    /// Its agents are doing what they have accepted, and what follows from that.
    Draining,
    /// Its children are ending.
    Stopping,
    /// Its own agents are ending.
    Closing,
    Ended,
    Abandoned,
}

/// The agents that are bound to one dispatcher.
pub(super) struct Group {
    pub binder: Arc<Binder>,
    pub agents: SmallVec<[Arc<Agent>; 1]>,
    /// One for each mailbox, until the coop is registered or abandoned.
    pub pauses: SpinLock<Vec<Paused>>,
}

impl Group {
    /// A pass over many agents would otherwise wait for memory at each.
    pub fn agents_ahead_of_use(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.agents.iter().take(4).for_each(Agent::prefetch);
        self.agents.iter().enumerate().map(|(index, agent)| {
            self.agents.get(index + 4).into_iter().for_each(Agent::prefetch);
            agent
        })
    }

    pub fn take_pauses(&self) -> Vec<Paused> {
        std::mem::take(&mut *self.pauses.lock())
    }
}

/// Shared only after `Draft`, by whoever launches or closes the agents with no lock held.
#[derive(Clone, Default)]
pub(super) struct Groups(Option<Arc<SmallVec<[Group; 1]>>>);

impl std::ops::Deref for Groups {
    type Target = [Group];

    fn deref(&self) -> &[Group] {
        self.0.as_deref().map_or(&[], |groups| groups)
    }
}

#[derive(Default)]
pub(super) struct Inner {
    pub phase: Phase,
    /// Set by the first deregistration.
    pub reason: Option<u32>,
    pub discard: bool,
    pub parent: Option<Arc<Coop>>,
    /// Among its shard's drafts, and later among its parent's children.
    pub key: usize,
    /// That of the thread that made it.
    pub shard: u8,
    pub children: Slab<Arc<Coop>>,
    pub groups: Groups,
    /// For a draft with several groups: a dispatcher's address, and its group's place.
    group_places: Option<Box<HashMap<usize, usize>>>,
    pub default_dispatcher: Option<Arc<Binder>>,
    pub attachments: Vec<Arc<Attachment>>,
    /// In a coop that a supervisor made: why it is to be restarted.
    pub failure: Option<String>,
    /// In such a coop too: where its agents get their addresses.
    pub addresses: Option<Arc<AddressBook>>,
    /// In the coop that makes it.
    pub supervisor: Option<Arc<Supervisor>>,
    /// Its agents have yet to get their starts, and so cannot be closed.
    pub is_launching: bool,
    /// A drain has begun to run its finish hooks.
    pub is_finishing: bool,
    /// It is draining alone, and its agent has yet to do the jobs from before the stop.
    pub has_lone_backlog: bool,
    /// Stands for those jobs, if it has come to need a drain.
    pub backlog_hold: Option<DrainHold>,
    /// The drains that wait for its end.
    pub awaited_by: Vec<DrainHold>,
    pub watched: Option<Box<Watched>>,
    /// Its final stage has come as far as telling its watchers.
    pub has_outcome: bool,
}

impl Inner {
    pub fn agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.groups.iter().flat_map(|group| &group.agents)
    }

    fn group(&mut self, binder: Arc<Binder>) -> &mut Group {
        let groups = Arc::get_mut(self.groups.0.get_or_insert_default()).expect("a draft's groups are not shared");
        let (next, dispatcher) = (groups.len(), &binder.dispatcher);
        let place = match groups.first() {
            Some(first) if !Arc::ptr_eq(&first.binder.dispatcher, dispatcher) => {
                *self.group_places.get_or_insert_default().entry(Arc::as_ptr(dispatcher).addr()).or_insert(next)
            }
            _ => 0,
        };
        if place == next {
            groups.push(Group { binder, agents: SmallVec::new(), pauses: SpinLock::default() });
        }
        &mut groups[place]
    }

    fn check_is_draft(&self) -> Result {
        match self.phase {
            Phase::Draft => Ok(()),
            Phase::Registering | Phase::Registered => {
                Err(Status::WrongContext.because("the coop is registered already"))
            }
            _ => Err(Status::Closed.because("the coop has been deregistered")),
        }
    }
}

pub struct Coop {
    pub env: Lease<Env>,
    pub name: Option<CString>,
    pub(super) reaction: Reaction,
    /// A supervisor made this coop, so a restart begins here.
    pub(super) is_incarnation: bool,
    /// It is the root, or a branch that stands in for it.
    pub(super) is_root: bool,
    /// 0 for the root.
    pub(super) depth: usize,
    /// Set, under the lock, as it enters `Draining`; or when it is needed, if the coop drains alone.
    pub(super) drain: OnceLock<Arc<Drain>>,
    pub(super) inner: SpinLock<Inner>,
    /// What the end waits for: each agent, the closing of the agents, and any `Hold`.
    pub(super) unended: AtomicUsize,
    pub(super) stopping: StopSignal,
    pub(super) ended: Latch,
    handles: Handles,
}

impl Coop {
    /// The result counts as one handle.
    pub fn new(env: &Arc<Env>, mut options: CoopOptions) -> Result<Arc<Coop>> {
        let branch = env.branch()?;
        let lease = branch.env.clone();
        let parent = options.parent.take().unwrap_or(branch);
        if !Arc::ptr_eq(&parent.env, env) {
            return Err(Status::Invalid.because("the parent coop belongs to another environment"));
        }
        Ok(Coop::draft(lease, CoopOptions { parent: Some(parent), ..options }))
    }

    pub(super) fn draft(env: Lease<Env>, options: CoopOptions) -> Arc<Coop> {
        env.recyclers[env.recyclers.local()].free_one();
        let draft = Arc::new(Coop::build(env, options));
        let mut inner = draft.inner.lock();
        (inner.shard, inner.key) = draft.env.note_draft(Arc::downgrade(&draft));
        drop(inner);
        draft
    }

    /// The root, or with a `parent` one of its branches.
    pub(super) fn root(env: &Arc<Env>, parent: Option<Arc<Coop>>) -> Arc<Coop> {
        let root = Coop::build(Lease::new(env.clone(), ()), CoopOptions { parent, ..CoopOptions::default() });
        root.inner.lock().phase = Phase::Registered;
        Arc::new(Coop { is_root: true, ..root })
    }

    /// For the root. `None` once it is stopping.
    pub(super) fn add_branch(self: &Arc<Self>) -> Option<Arc<Coop>> {
        let branch = Coop::root(&self.env, Some(self.clone()));
        let mut inner = self.inner.lock();
        if inner.phase != Phase::Registered {
            return None;
        }
        branch.inner.lock().key = inner.children.insert(branch.clone());
        Some(branch)
    }

    /// For the root. It locks them all at once, or it could miss a coop that makes another and ends.
    pub(super) fn are_branches_empty(&self) -> bool {
        let inner = self.inner.lock();
        let branches: Vec<_> = inner.children.iter().map(|(_, branch)| branch.inner.lock()).collect();
        branches.iter().all(|branch| branch.children.is_empty())
    }

    fn build(env: Lease<Env>, options: CoopOptions) -> Coop {
        let CoopOptions { name, parent, dispatcher, reaction } = options;
        Coop {
            name,
            reaction: reaction.unwrap_or_else(|| parent.as_ref().map_or(env.reaction, |parent| parent.reaction)),
            env,
            is_incarnation: reaction == Some(Reaction::Restart),
            is_root: false,
            depth: parent.as_ref().map_or(0, |parent| parent.depth + 1),
            drain: OnceLock::new(),
            inner: SpinLock::new(Inner { parent, default_dispatcher: dispatcher, ..Inner::default() }),
            unended: AtomicUsize::new(1),
            stopping: StopSignal::default(),
            ended: Latch::default(),
            handles: Handles::new(),
        }
    }

    pub fn add_handle(&self) {
        self.handles.add();
    }

    /// A draft that nobody can register any more is abandoned.
    pub fn remove_handle(self: &Arc<Self>) {
        if self.handles.remove() && self.inner.lock().phase == Phase::Draft {
            self.deregister(END_NORMAL, true);
        }
    }

    pub fn add_agent(self: &Arc<Self>, options: AgentOptions) -> Result<Arc<Agent>> {
        at_most("an agent's priority", options.priority as usize, MAX_PRIORITY.into())?;
        let mut binder = options.dispatcher;
        let mut inner = self.inner.lock();
        if binder.is_none() {
            binder = inner.default_dispatcher.clone();
        }
        if binder.is_none() {
            drop(inner);
            binder = Some(self.env.default_binder()?);
            inner = self.inner.lock();
        }
        inner.check_is_draft()?;
        let group = inner.group(binder.expect("one has been chosen"));
        let dispatcher = &group.binder.dispatcher;
        let named = |name| EnvLease::new(self.env.shared.clone(), Metrics::new(name, Some(&dispatcher.metrics)));
        let spec = AgentSpec {
            env: options.name.map_or_else(|| group.binder.env.clone(), named),
            owner: self.clone(),
            leader: group.agents.first().filter(|_| dispatcher.coop_fifo),
            priority: options.priority as u8,
            reaction: options.reaction.unwrap_or(self.reaction),
            parallel: dispatcher.parallel,
            lifecycle: options.lifecycle,
        };
        let (agent, paused) = Agent::create(spec);
        group.pauses.get_mut().extend(paused);
        group.agents.push(agent.clone());
        inner.addresses.iter().for_each(|addresses| addresses.attach(&agent));
        // Relaxed: a draft's own count keeps this above zero.
        self.unended.fetch_add(1, Relaxed);
        Ok(agent)
    }

    pub fn attach(&self, attachment: Attachment) -> Result {
        let mut inner = self.inner.lock();
        inner.check_is_draft()?;
        inner.attachments.push(Arc::new(attachment));
        Ok(())
    }

    /// On failure the agents are destroyed, and none of their handlers has run.
    pub fn register(self: &Arc<Self>) -> Result {
        let mut inner = self.inner.lock();
        inner.check_is_draft()?;
        inner.phase = Phase::Registering;
        self.env.forget_draft(inner.shard, inner.key);
        inner.group_places = None;
        let hold = self.hold();
        let (groups, addresses) = (inner.groups.clone(), inner.addresses.clone());
        let parent = inner.parent.clone().expect("only the root has no parent");
        // The groups hold their own, and only a supervisor has any more use for it.
        let default_dispatcher = if inner.supervisor.is_none() { inner.default_dispatcher.take() } else { None };
        drop((inner, default_dispatcher));
        let outcome = context::enter(&**self, || self.bind_and_launch(&parent, groups, addresses));
        drop(hold);
        outcome.inspect_err(|_| self.abandon())
    }

    fn bind_and_launch(self: &Arc<Self>, parent: &Coop, groups: Groups, addresses: Option<Arc<AddressBook>>) -> Result {
        let members = || groups.iter().flat_map(|group| group.agents.iter().map(|agent| (&group.binder, agent)));
        members().try_for_each(|(_, agent)| agent.end_definition())?;
        let mut executors = SmallVec::<[Arc<ExecutorRef>; 1]>::new();
        executors.reserve_exact(groups.iter().map(|group| group.agents.len()).sum());
        let bound = members()
            .try_for_each(|(binder, agent)| binder.bind(agent, executors.last()).map(|bound| executors.push(bound)));
        let joined = bound.and_then(|()| self.link_to(parent)).inspect_err(|_| {
            members().take(executors.len()).for_each(|(binder, agent)| binder.dispatcher.unbind(agent));
        })?;
        if let Some(drain) = &joined {
            drain.add(vec![Member { coop: self.clone(), has_agent_above: false }]);
            self.stopping.raise(StopLevel::Draining);
        }
        let pauses = groups.iter().flat_map(Group::take_pauses);
        Launch::new(members().map(|(_, agent)| agent).zip(executors), pauses).start(addresses.as_deref());
        members().filter(|_| joined.is_some()).for_each(|(_, agent)| agent.begin_draining());
        let mut inner = self.inner.lock();
        inner.is_launching = false;
        let attachments = inner.attachments.clone();
        self.close_if_ready(inner);
        for on_registered in attachments.iter().filter_map(|attachment| attachment.on_registered.as_ref()) {
            self.check("a registration notification", on_registered());
        }
        Ok(())
    }

    /// Returns the drain that the coop joins, if it is a restart during a stop. Its supervisor holds that drain back.
    fn link_to(self: &Arc<Self>, parent: &Coop) -> Result<Option<Arc<Drain>>> {
        let mut outer = parent.inner.lock();
        let mut inner = self.inner.lock();
        match outer.phase {
            Phase::Registered | Phase::Draining if inner.reason.is_some() => {
                Err(Status::Closed.because("the coop has been deregistered"))
            }
            phase if phase == Phase::Registered || (phase == Phase::Draining && self.is_incarnation) => {
                (inner.key, inner.phase, inner.is_launching) = (outer.children.insert(self.clone()), phase, true);
                let Some(drain) = parent.drain.get() else { return Ok(None) };
                inner.reason = Some(END_PARENT);
                Ok(Some(self.drain.get_or_init(|| drain.clone()).clone()))
            }
            Phase::Draft | Phase::Registering => {
                Err(Status::WrongContext.because("the parent coop is not registered yet"))
            }
            _ if parent.is_root => Err(Status::Closed.because("the environment has stopped")),
            _ => Err(Status::Closed.because("the parent coop has been deregistered")),
        }
    }

    /// `None` for the root, and once the coop has ended.
    pub(super) fn parent(&self) -> Option<Arc<Coop>> {
        self.inner.lock().parent.clone()
    }

    /// Visits the agents of this coop and its descendants, under their coop's lock.
    pub(super) fn visit_agents(self: &Arc<Self>, mut visit: impl FnMut(&Agent, &Arc<Dispatcher>)) {
        let mut pending = vec![self.clone()];
        while let Some(coop) = pending.pop() {
            let inner = coop.inner.lock();
            pending.extend(inner.children.iter().map(|(_, child)| child.clone()));
            for group in inner.groups.iter() {
                group.agents.iter().for_each(|agent| visit(agent, &group.binder.dispatcher));
            }
        }
    }
}

impl Scope for Coop {
    fn holds_up(&self, address: usize) -> bool {
        address == address_of(self)
            || self.drain.get().is_some_and(|drain| address == address_of(&**drain))
            || self.env.shared.holds_up(address)
            || self.ancestors().any(|ancestor| address == address_of(&*ancestor))
    }

    fn stop_signal(&self) -> Option<&StopSignal> {
        Some(&self.stopping)
    }

    fn is_stopping(&self) -> Option<bool> {
        self.stopping.is_set().then_some(true)
    }
}
