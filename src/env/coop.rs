//! Coops: agents that are registered together, all or nothing.
//!
//! Invariants:
//! - Phases only advance. Whoever moves a coop out of `Draft` takes the pauses of its mailboxes, and launches or abandons
//!   its agents.
//! - A parent's lock is taken before its child's. Nothing that can run user code is dropped under either.
//! - The members do not change after `Draft`, until the coop ends.

use std::ffi::CString;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::{END_NORMAL, Env, Handles};
use crate::agent::{Agent, AgentSpec, ExecutorRef, Lifecycle, MAX_PRIORITY, Paused, Reaction};
use crate::dispatch::Dispatcher;
use crate::error::{Result, Status, at_most};
use crate::metrics::{Callback, Metrics};
use crate::sync::context::{self, Scope, address_of};
use crate::sync::{AtomicUsize, Mutex, Relaxed};
use crate::sync::{Latch, StopSignal};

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
    /// Its children are ending.
    Stopping,
    /// Its own agents are ending.
    Closing,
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
        let draft = Coop::build(env, Some(parent), options);
        let mut inner = draft.inner.lock();
        inner.key = env.note_draft(&draft);
        drop(inner);
        Ok(draft)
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
        if let Err(error) = bound.and_then(|()| self.link_to_parent()) {
            members().take(executors.len()).for_each(|(dispatcher, agent)| dispatcher.unbind(agent));
            return Err(error);
        }
        let (mut executors, mut last) = (executors.into_iter(), None::<Arc<ExecutorRef>>);
        for group in groups.iter() {
            let mut pauses = group.pauses.lock();
            for ((index, agent), executor) in group.agents.iter().enumerate().zip(&mut executors) {
                last.take_if(|last| !Arc::ptr_eq(&last.executor, &executor));
                let bound =
                    last.get_or_insert_with(|| Arc::new(ExecutorRef { local: executor.local_queue(), executor }));
                agent.prepare(&mut pauses[if group.dispatcher.coop_fifo { 0 } else { index }], bound.clone());
            }
        }
        groups.iter().flat_map(Group::take_pauses).for_each(Paused::resume);
        let attachments = self.inner.lock().attachments.clone();
        for on_registered in attachments.iter().filter_map(|attachment| attachment.on_registered.as_ref()) {
            self.check("a registration notification", on_registered());
        }
        Ok(())
    }

    fn link_to_parent(self: &Arc<Self>) -> Result {
        let parent = self.parent().expect("only the root has no parent");
        let mut outer = parent.inner.lock();
        let mut inner = self.inner.lock();
        match outer.phase {
            Phase::Registered if inner.reason.is_some() => {
                Err(Status::Closed.because("the coop has been deregistered"))
            }
            Phase::Registered => {
                inner.key = outer.children.insert(self.clone());
                inner.phase = Phase::Registered;
                Ok(())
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
            || self.env.shared.holds_up(address)
            || self.ancestors().any(|ancestor| address == address_of(&*ancestor))
    }
}
