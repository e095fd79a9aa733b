//! Coops: agents that are registered together, all or nothing.
//!
//! Invariants:
//! - Phases only advance. Whoever moves a coop out of `Draft` takes the pauses of its mailboxes, and launches or abandons
//!   its agents.
//! - A parent's lock is taken before its child's. Nothing that can run user code is dropped under either.
//! - The members do not change after `Draft`, until the coop ends.

use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use slab::Slab;
use smallvec::SmallVec;

use super::deregistration::END_PARENT;
use super::drain::{Drain, Member};
use super::groups::{Agents, Drafting, Group, Groups, Pauses};
use super::supervisor::Supervisor;
use super::watching::Watched;
use super::{Binder, END_NORMAL, Env, Handles};
use crate::agent::{AddressBook, Agent, AgentSpec, ExecutorRef, Launch, Lifecycle, MAX_PRIORITY, Reaction};
use crate::dispatch::Dispatcher;
use crate::error::{Result, Status, at_most};
use crate::mbox::{EnvLease, Subject};
use crate::message::DrainHold;
use crate::metrics::{self, Callback, Metrics};
use crate::sync::context::{self, Scope, address_of};
use crate::sync::{AtomicBool, AtomicUsize, Relaxed, SpinLock};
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

type Executors = SmallVec<[Arc<ExecutorRef>; 1]>;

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
    drafting: Drafting,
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
        self.groups.iter().flat_map(|group| group.agents.iter())
    }

    /// For a coop with no agents: the host dispatcher whose thread its own callbacks belong on.
    pub fn host_without_agents(&self) -> Option<Arc<Dispatcher>> {
        let own = self.default_dispatcher.as_ref().map(|binder| &binder.dispatcher);
        let own = own.filter(|dispatcher| dispatcher.is_host && self.groups.is_empty());
        self.supervisor.as_ref().and_then(|supervisor| supervisor.host_of_lives()).or_else(|| own.cloned())
    }

    /// The host dispatchers of its agents, each with the place of its group.
    pub fn hosts(&self) -> impl Iterator<Item = (usize, &Arc<Dispatcher>)> {
        self.groups
            .iter()
            .map(|group| &group.binder.dispatcher)
            .enumerate()
            .filter(|(_, dispatcher)| dispatcher.is_host)
    }

    /// For a pass over the agents with no lock held.
    pub fn agent_lists(&self) -> SmallVec<[Agents; 1]> {
        match &*self.groups {
            [only] => SmallVec::from_buf([only.agents.clone()]),
            groups => groups.iter().map(|group| group.agents.clone()).collect(),
        }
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
    /// They are counted only while it `is_draft`.
    handles: Handles,
    /// Relaxed: whoever still finds it set looks at the phase.
    is_draft: AtomicBool,
    /// It ends on a host dispatcher. Relaxed: whoever sets it keeps the final stage from beginning.
    pub(super) has_host: AtomicBool,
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
        Ok(Coop::draft(env, lease, CoopOptions { parent: Some(parent), ..options }))
    }

    pub(super) fn draft(env: &Env, lease: Lease<Env>, options: CoopOptions) -> Arc<Coop> {
        env.list_draft(Coop::build(lease, options))
    }

    /// Returns the reference that the list of drafts had, and the pauses.
    pub(super) fn leave_draft(&self, inner: &mut Inner, next: Phase) -> (Arc<Coop>, Pauses) {
        inner.phase = next;
        self.is_draft.store(false, Relaxed);
        // Relaxed: the count for closing keeps this above zero.
        self.unended.fetch_add(inner.groups.iter().map(|group| group.agents.len()).sum(), Relaxed);
        (self.env.unlist_draft(inner), inner.drafting.take_pauses())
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
            is_draft: AtomicBool::new(true),
            has_host: AtomicBool::new(false),
        }
    }

    pub fn add_handle(&self) {
        if self.is_draft.load(Relaxed) {
            self.handles.add();
        }
    }

    /// A draft that nobody can register any more is abandoned.
    pub fn remove_handle(self: &Arc<Self>) {
        if self.is_draft.load(Relaxed) && self.handles.remove() && self.inner.lock().phase == Phase::Draft {
            self.deregister(END_NORMAL, true);
        }
    }

    pub fn add_agent(self: &Arc<Self>, options: AgentOptions) -> Result<Arc<Agent>> {
        at_most("an agent's priority", options.priority as usize, MAX_PRIORITY.into())?;
        let mut given = options.dispatcher;
        let mut locked = self.inner.lock();
        if given.is_none() && locked.default_dispatcher.is_none() {
            drop(locked);
            given = Some(self.env.default_binder()?);
            locked = self.inner.lock();
        }
        locked.check_is_draft()?;
        let inner = &mut *locked;
        let binder = given.as_ref().or(inner.default_dispatcher.as_ref()).expect("a draft keeps its default");
        let agent = inner.drafting.add(&mut inner.groups, binder, |Group { binder, agents }| {
            let dispatcher = &binder.dispatcher;
            let named = |name| {
                EnvLease::new(
                    self.env.shared.clone(),
                    Metrics::of(metrics::Owner::Agent, name, Some(&dispatcher.metrics)),
                )
            };
            binder.recycler.free_one();
            if dispatcher.is_host {
                self.has_host.store(true, Relaxed);
            }
            let (agent, paused) = Agent::create(AgentSpec {
                env: options.name.map_or_else(|| binder.env.clone(), named),
                owner: self.clone(),
                leader: agents.first().filter(|_| dispatcher.coop_fifo),
                priority: options.priority as u8,
                reaction: options.reaction.unwrap_or(self.reaction),
                parallel: dispatcher.parallel,
                lifecycle: options.lifecycle,
            });
            if dispatcher.fifo {
                agent.sequenced();
            }
            (agent, paused)
        });
        inner.addresses.iter().for_each(|addresses| addresses.attach(&agent));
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
        let (listed, mut pauses) = self.leave_draft(&mut inner, Phase::Registering);
        let (groups, addresses) = (inner.groups.clone(), inner.addresses.clone());
        let parent = inner.parent.clone().expect("only the root has no parent");
        let is_hosted = groups.is_empty() && inner.host_without_agents().is_some();
        // The groups hold their own, and only a supervisor or a coop that ends there has any more use for it.
        let default_dispatcher =
            if inner.supervisor.is_some() || is_hosted { None } else { inner.default_dispatcher.take() };
        drop((inner, default_dispatcher));
        let outcome = context::enter(&**self, || {
            let (executors, joined) = listed.bind_and_link(&parent, &groups)?;
            let agents = || groups.iter().flat_map(|group| group.agents.iter());
            if let Some(drain) = &joined {
                drain.add(vec![Member { coop: self.clone(), has_agent_above: false }]);
                self.stopping.raise(StopLevel::Draining);
            }
            Launch::new(agents().zip(executors), pauses.drain(..)).start(addresses.as_deref());
            if joined.is_some() {
                agents().for_each(|agent| agent.begin_draining());
            }
            if is_hosted {
                self.has_host.store(true, Relaxed);
            }
            // The final stage must be what lets go of the dispatchers.
            drop((groups, addresses));
            self.end_launch();
            Ok(())
        });
        outcome.inspect_err(|_| self.abandon(pauses))
    }

    /// Returns each agent's executor, and what `link_to` does.
    fn bind_and_link(self: Arc<Self>, parent: &Coop, groups: &[Group]) -> Result<(Executors, Option<Arc<Drain>>)> {
        let mut executors = Executors::with_capacity(groups.iter().map(|group| group.agents.len()).sum());
        groups.iter().try_for_each(|group| group.agents.iter().try_for_each(|agent| agent.end_definition()))?;
        let bound = groups.iter().try_for_each(|Group { binder, agents }| {
            agents.iter().try_for_each(|agent| binder.bind(agent, executors.last()).map(|bound| executors.push(bound)))
        });
        let joined = bound.and_then(|()| self.link_to(parent)).inspect_err(|_| {
            let members = groups.iter().flat_map(|group| group.agents.iter().map(|agent| (&group.binder, agent)));
            members.take(executors.len()).for_each(|(binder, agent)| binder.dispatcher.unbind(agent));
        })?;
        Ok((executors, joined))
    }

    fn end_launch(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        inner.is_launching = false;
        if inner.attachments.is_empty() {
            return self.close_if_ready(inner);
        }
        // The hold goes last, so that the final stage destroys the attachments.
        let _hold = self.hold();
        let attachments = inner.attachments.clone();
        self.close_if_ready(inner);
        for on_registered in attachments.iter().filter_map(|attachment| attachment.on_registered.as_ref()) {
            self.check("a registration notification", on_registered());
        }
    }

    /// Returns the drain that the coop joins, if it is a restart during a stop. Its supervisor holds that drain back.
    fn link_to(self: Arc<Self>, parent: &Coop) -> Result<Option<Arc<Drain>>> {
        let mut outer = parent.inner.lock();
        let mut inner = self.inner.lock();
        match outer.phase {
            Phase::Registered | Phase::Draining if inner.reason.is_some() => {
                Err(Status::Closed.because("the coop has been deregistered"))
            }
            phase if phase == Phase::Registered || (phase == Phase::Draining && self.is_incarnation) => {
                (inner.key, inner.phase, inner.is_launching) = (outer.children.vacant_key(), phase, true);
                let joined = parent.drain.get().map(|drain| {
                    inner.reason = Some(END_PARENT);
                    self.drain.get_or_init(|| drain.clone()).clone()
                });
                drop(inner);
                outer.children.insert(self);
                Ok(joined)
            }
            Phase::Draft | Phase::Registering => {
                Err(Status::WrongContext.because("the parent coop is not registered yet"))
            }
            _ if parent.is_root => Err(Status::Closed.because("the environment has stopped")),
            _ => Err(Status::Closed.because("the parent coop has been deregistered")),
        }
    }

    /// The dispatcher of one of its agents. `None` once the coop has ended.
    pub fn dispatcher_of(&self, agent: &Agent) -> Option<Arc<Dispatcher>> {
        let inner = self.inner.lock();
        let (last, others) = inner.groups.split_last()?;
        let has_it = |group: &&Group| group.agents.iter().any(|member| std::ptr::eq(&**member, agent));
        Some(others.iter().find(has_it).unwrap_or(last).binder.dispatcher.clone())
    }

    /// `None` for the root, and once the coop has ended.
    pub(super) fn parent(&self) -> Option<Arc<Coop>> {
        self.inner.lock().parent.clone()
    }

    pub fn subject(&self) -> Subject {
        Subject::new("coop", address_of(self), self.name.as_deref().unwrap_or_default())
    }

    /// Visits this coop and its descendants, each under its lock.
    pub(super) fn visit_coops(self: &Arc<Self>, mut visit: impl FnMut(&Arc<Coop>, &Inner)) {
        let mut pending = vec![self.clone()];
        while let Some(coop) = pending.pop() {
            let inner = coop.inner.lock();
            pending.extend(inner.children.iter().map(|(_, child)| child.clone()));
            visit(&coop, &inner);
        }
    }

    /// Visits the agents of this coop and its descendants, under their coop's lock.
    pub(super) fn visit_agents(self: &Arc<Self>, mut visit: impl FnMut(&Agent, &Arc<Dispatcher>)) {
        self.visit_coops(|_, inner| {
            for group in inner.groups.iter() {
                group.agents.iter().for_each(|agent| visit(agent, &group.binder.dispatcher));
            }
        });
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
