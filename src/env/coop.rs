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

use super::deregistration::END_PARENT;
use super::drain::{Drain, Member};
use super::supervisor::Supervisor;
use super::{END_NORMAL, Env, Handles};
use crate::agent::{AddressBook, Agent, AgentSpec, Launch, Lifecycle, MAX_PRIORITY, Paused, Reaction};
use crate::dispatch::Dispatcher;
use crate::error::{Result, Status, at_most};
use crate::message::DrainHold;
use crate::metrics::{Callback, Metrics};
use crate::sync::context::{self, Scope, address_of};
use crate::sync::{AtomicUsize, Mutex, Relaxed};
use crate::sync::{Latch, StopLevel, StopSignal};

#[derive(Clone, Default)]
pub struct CoopOptions {
    pub name: CString,
    pub parent: Option<Arc<Coop>>,
    /// For agents that name none.
    pub dispatcher: Option<Arc<Dispatcher>>,
    /// `None` inherits.
    pub reaction: Option<Reaction>,
}

#[derive(Default)]
pub struct AgentOptions {
    pub name: Option<CString>,
    pub dispatcher: Option<Arc<Dispatcher>>,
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
    pub dispatcher: Arc<Dispatcher>,
    pub agents: Vec<Arc<Agent>>,
    /// One for each mailbox, until the coop is registered or abandoned.
    pub pauses: Mutex<Vec<Paused>>,
}

impl Group {
    /// A pass over many agents would otherwise wait for memory at each.
    pub fn agents_ahead_of_use(&self) -> impl Iterator<Item = &Arc<Agent>> {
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
pub(super) type Groups = Arc<Vec<Group>>;

#[derive(Default)]
pub(super) struct Inner {
    pub phase: Phase,
    /// Set by the first deregistration.
    pub reason: Option<u32>,
    pub discard: bool,
    pub parent: Option<Arc<Coop>>,
    /// Among the environment's drafts, and later among its parent's children.
    pub key: usize,
    pub children: Slab<Arc<Coop>>,
    pub groups: Groups,
    /// For a draft with several groups: a dispatcher's address, and its group's place.
    group_places: Option<Box<HashMap<usize, usize>>>,
    pub default_dispatcher: Option<Arc<Dispatcher>>,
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
    /// The drains that wait for its end.
    pub awaited_by: Vec<DrainHold>,
}

impl Inner {
    pub fn agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.groups.iter().flat_map(|group| &group.agents)
    }

    fn group(&mut self, dispatcher: &Arc<Dispatcher>) -> &mut Group {
        let next = self.groups.len();
        let place = match self.groups.first() {
            Some(first) if !Arc::ptr_eq(&first.dispatcher, dispatcher) => {
                *self.group_places.get_or_insert_default().entry(Arc::as_ptr(dispatcher).addr()).or_insert(next)
            }
            _ => 0,
        };
        let groups = Arc::get_mut(&mut self.groups).expect("a draft's groups are not shared");
        if place == next {
            groups.reserve_exact(usize::from(next == 0));
            groups.push(Group { dispatcher: dispatcher.clone(), agents: Vec::new(), pauses: Mutex::default() });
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
    pub env: Arc<Env>,
    pub name: CString,
    pub(super) reaction: Reaction,
    /// A supervisor made this coop, so a restart begins here.
    pub(super) is_incarnation: bool,
    pub(super) is_root: bool,
    /// 0 for the root.
    pub(super) depth: usize,
    /// Set, under the lock, as it enters `Draining`.
    pub(super) drain: OnceLock<Arc<Drain>>,
    pub(super) inner: Mutex<Inner>,
    /// What the end waits for: each agent, the closing of the agents, and any `Hold`.
    pub(super) unended: AtomicUsize,
    pub(super) stopping: StopSignal,
    pub(super) ended: Latch,
    handles: Handles,
}

impl Coop {
    /// The result counts as one handle.
    pub fn new(env: &Arc<Env>, options: CoopOptions) -> Result<Arc<Coop>> {
        let root = env.root.get().filter(|_| !env.shared.stop.is_set());
        let root = root.ok_or_else(|| Status::Closed.because("the environment has stopped"))?;
        let parent = options.parent.as_ref().unwrap_or(&root).clone();
        if !Arc::ptr_eq(&parent.env, env) {
            return Err(Status::Invalid.because("the parent coop belongs to another environment"));
        }
        options.dispatcher.as_deref().map_or(Ok(()), |dispatcher| check_belongs(dispatcher, env))?;
        Ok(parent.draft_child(options))
    }

    pub(super) fn draft_child(self: &Arc<Self>, options: CoopOptions) -> Arc<Coop> {
        let draft = Coop::build(&self.env, Some(self.clone()), options);
        let mut inner = draft.inner.lock();
        inner.key = self.env.note_draft(&draft);
        drop(inner);
        draft
    }

    pub(super) fn root(env: &Arc<Env>) -> Arc<Coop> {
        let root = Coop::build(env, None, CoopOptions::default());
        root.inner.lock().phase = Phase::Registered;
        root
    }

    fn build(env: &Arc<Env>, parent: Option<Arc<Coop>>, options: CoopOptions) -> Arc<Coop> {
        Arc::new(Coop {
            env: env.clone(),
            name: options.name,
            reaction: options
                .reaction
                .unwrap_or_else(|| parent.as_ref().map_or(env.reaction, |parent| parent.reaction)),
            is_incarnation: options.reaction == Some(Reaction::Restart),
            is_root: parent.is_none(),
            depth: parent.as_ref().map_or(0, |parent| parent.depth + 1),
            drain: OnceLock::new(),
            inner: Mutex::new(Inner { parent, default_dispatcher: options.dispatcher, ..Inner::default() }),
            unended: AtomicUsize::new(1),
            stopping: StopSignal::default(),
            ended: Latch::default(),
            handles: Handles::new(),
        })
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
        let mut dispatcher = options.dispatcher;
        let mut inner = self.inner.lock();
        if dispatcher.is_none() {
            dispatcher = inner.default_dispatcher.clone();
        }
        if dispatcher.is_none() {
            // This may start a thread.
            drop(inner);
            dispatcher = Some(self.env.dispatchers.default_dispatcher()?);
            inner = self.inner.lock();
        }
        let dispatcher = dispatcher.as_ref().expect("one has been chosen");
        check_belongs(dispatcher, &self.env)?;
        inner.check_is_draft()?;
        let shared = &dispatcher.metrics;
        let metrics = options.name.map_or_else(|| shared.clone(), |name| Metrics::new(name, Some(shared)));
        let group = inner.group(dispatcher);
        let spec = AgentSpec {
            metrics,
            owner: self.clone(),
            leader: group.agents.first().filter(|_| dispatcher.coop_fifo),
            priority: options.priority as u8,
            reaction: options.reaction.unwrap_or(self.reaction),
            parallel: dispatcher.parallel,
            lifecycle: options.lifecycle,
        };
        let (agent, paused) = Agent::create(&self.env.shared, spec);
        group.pauses.lock().extend(paused);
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
        self.env.forget_draft(inner.key);
        inner.group_places = None;
        let hold = self.hold();
        let groups = inner.groups.clone();
        drop(inner);
        let outcome = context::enter(&**self, || self.bind_and_launch(groups));
        drop(hold);
        outcome.inspect_err(|_| self.abandon())
    }

    fn bind_and_launch(self: &Arc<Self>, groups: Groups) -> Result {
        let members = || groups.iter().flat_map(|group| group.agents.iter().map(|agent| (&group.dispatcher, agent)));
        members().try_for_each(|(_, agent)| agent.end_definition())?;
        let mut executors = Vec::with_capacity(groups.iter().map(|group| group.agents.len()).sum());
        let bound = members()
            .try_for_each(|(dispatcher, agent)| dispatcher.bind(agent).map(|executor| executors.push(executor)));
        let joined = bound.and_then(|()| self.link_to_parent()).inspect_err(|_| {
            members().take(executors.len()).for_each(|(dispatcher, agent)| dispatcher.unbind(agent));
        })?;
        if let Some(drain) = &joined {
            drain.add(vec![Member { coop: self.clone(), has_agent_above: false }]);
            self.stopping.raise(StopLevel::Draining);
        }
        let (addresses, pauses) = (self.inner.lock().addresses.clone(), groups.iter().flat_map(Group::take_pauses));
        Launch::new(members().map(|(_, agent)| agent).zip(executors), pauses.collect()).start(addresses.as_deref());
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
    fn link_to_parent(self: &Arc<Self>) -> Result<Option<Arc<Drain>>> {
        let parent = self.parent().expect("only the root has no parent");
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

    pub(super) fn has_children(&self) -> bool {
        !self.inner.lock().children.is_empty()
    }

    /// Visits the agents of this coop and its descendants, under their coop's lock.
    pub(super) fn visit_agents(self: &Arc<Self>, mut visit: impl FnMut(&Agent, &Arc<Dispatcher>)) {
        let mut pending = vec![self.clone()];
        while let Some(coop) = pending.pop() {
            let inner = coop.inner.lock();
            pending.extend(inner.children.iter().map(|(_, child)| child.clone()));
            for group in inner.groups.iter() {
                group.agents.iter().for_each(|agent| visit(agent, &group.dispatcher));
            }
        }
    }
}

fn check_belongs(dispatcher: &Dispatcher, env: &Env) -> Result {
    if !Arc::ptr_eq(&dispatcher.env, &env.shared) {
        return Err(Status::Invalid.because("the dispatcher belongs to another environment"));
    }
    Ok(())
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
