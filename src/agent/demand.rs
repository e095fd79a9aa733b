//! Demands: how a mailbox's permits get to the dispatcher, and how it runs them.

use std::any::Any;
use std::sync::Arc;

use super::behaviour::Behaviour;
use super::code::{Code, Kind};
use super::data::{Agent, AgentData, Demand, FINISHED_IN_PAUSE, Job, PAUSING, Progress, REORDERS};
use super::evictable::Parked;
use super::job::{TICKET, type_of};
use super::quota::Stored;
use super::table::Table;
use super::{execute, pause, sequence};
use crate::io::Poller;
use crate::message::{Envelope, Type};
use crate::metrics::{Metrics, Reason};
use crate::sync::mailbox::{self, Actor};
use crate::sync::running::{self, Work};
use crate::sync::{AtomicUsize, Context, context};

pub type LocalQueue = mailbox::LocalQueue<AgentData>;
pub type Permits = mailbox::Permits<AgentData>;
pub type ExecutorRef = mailbox::ExecutorRef<AgentData>;
pub type Revocation = mailbox::Revocation<AgentData>;

/// Where an agent's demands go.
pub trait Executor: Any + Send + Sync {
    /// `agent` is the demand's, and outlasts it.
    fn push(&self, agent: &Agent, demand: Demand);

    /// For an executor that one thread at a time serves. Then `push` gets only what other threads release.
    fn local_queue(&self) -> Option<Arc<LocalQueue>> {
        None
    }

    /// Has the thread that holds the local queue apply it, in its turn among the demands.
    fn revoke(&self, _revocation: Revocation) {
        unreachable!("only an executor with a local queue has biased mailboxes");
    }

    /// Whether it must be given a start and a finish even for an agent that does nothing in them.
    fn sees_every_demand(&self) -> bool {
        false
    }

    /// For one FIFO across its agents: counts the senders that hold one of their gates.
    fn scheduling_senders(&self) -> Option<&AtomicUsize> {
        None
    }

    /// A poller that its own workers attend to, made at the first call.
    fn poller(&self) -> Option<&Arc<Poller>> {
        None
    }

    fn has_one_thread(&self) -> bool {
        false
    }

    /// The most threads that can run its demands at once, if that is known.
    fn most_threads(&self) -> Option<usize> {
        None
    }

    /// Whether the calling thread is the only one that runs these demands.
    fn needs_this_thread(&self) -> bool {
        false
    }

    /// The counts of the lane in which such a message waits, if there are lanes.
    fn lane(&self, _agent: &Agent, _ty: &Type) -> Option<&Metrics> {
        None
    }
}

impl ExecutorRef {
    pub fn new(executor: Arc<dyn Executor>) -> Arc<ExecutorRef> {
        Arc::new(ExecutorRef { local: executor.local_queue(), executor })
    }
}

/// The numbers are part of the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum DemandKind {
    Message,
    Start,
    Finish,
    Internal,
}

impl Actor for AgentData {
    type Executor = dyn Executor;
    type Handlers = Table;
    type Message = Envelope;
    type Progress = Progress;
    type State = Behaviour;

    const KEPT: u64 = Code::HELD.0;

    fn is_shared(agent: &Agent, behaviour: &Behaviour, table: &Table, code: u64, carried: &Envelope) -> bool {
        let source = Code(code).source();
        let is_awaited = |ty| behaviour.tasks.as_ref().is_some_and(|tasks| tasks.is_interested(source, ty));
        let found =
            type_of(Code(code), carried).filter(|ty| !is_awaited(ty)).and_then(|ty| behaviour.find(table, source, ty));
        found.is_some_and(|subscription| subscription.thread_safe)
            && !(agent.is(REORDERS) && agent.needs_gate_for(Code(code), carried))
    }

    #[inline(always)]
    fn dispatch(agent: &Agent, demand: Demand) {
        if agent.is(PAUSING | REORDERS) || Code(demand.code()).kind() == Kind::Ticket {
            return dispatch_with_care(agent, demand);
        }
        push_to_executor(agent, demand);
    }

    fn revoke(executor: &dyn Executor, revocation: Revocation) {
        executor.revoke(revocation);
    }

    #[cold]
    #[inline(never)]
    fn number(message: &mut Envelope) {
        sequence::set_number(message, sequence::next_number());
    }

    #[cold]
    #[inline(never)]
    fn on_scheduling(agent: &Agent) {
        agent.begin_scheduling();
    }

    #[cold]
    #[inline(never)]
    fn on_scheduled(agent: &Agent) {
        agent.end_scheduling();
    }

    fn discard(job: Job) {
        let (agent, code) = (job.target, Code(job.code));
        match code.kind() {
            Kind::Proxy | Kind::SharedProxy => {}
            Kind::FinishInPause => return pause::end_finish(job, false),
            // Its message is the newest of its type, and only the oldest can leave.
            Kind::Ticket if type_of(code, job.message).is_some_and(|ty| agent.defers(ty)) => {
                return agent.defer(code, job.message);
            }
            _ => return execute::discard(job),
        }
        let Some(ty) = type_of(code, job.message) else { return };
        if let Some((mut stored, permit)) = claim(agent, code, ty) {
            agent.header.drop_message(&mut stored.message, Reason::Discarded);
            permit.end_void();
        }
        agent.let_end();
    }

    fn on_ended(agent: Arc<Agent>) {
        if agent.is(REORDERS) && !agent.is(PAUSING) {
            agent.discard_all_kept();
        }
        if !agent.is(FINISHED_IN_PAUSE) {
            agent.let_end();
        }
    }
}

impl Demand {
    #[inline]
    pub fn is_thread_safe(&self) -> bool {
        !self.is_exclusive() && (self.is_shared() || Code(self.code()).kind() == Kind::SharedProxy)
    }

    pub fn kind(&self) -> DemandKind {
        match Code(self.code()).kind() {
            Kind::Message | Kind::Ticket | Kind::Proxy | Kind::SharedProxy => DemandKind::Message,
            Kind::Start => DemandKind::Start,
            Kind::Finish | Kind::FinishInPause => DemandKind::Finish,
            Kind::System => DemandKind::Internal,
        }
    }

    /// `None` unless it is for a message.
    #[inline]
    pub fn ty(&self) -> Option<&'static Type> {
        type_of(Code(self.code()), self.message())
    }

    /// The same, or the type of the batch that it gives to a handler, or of the message whose handler it resumes.
    #[inline]
    pub fn handled_type(&self) -> Option<&'static Type> {
        self.ty().or_else(|| TICKET.get(self.message()).map(|&(ty, _)| ty))
    }

    #[inline]
    pub fn agent(&self) -> &Agent {
        self.target()
    }

    /// Runs this demand, and returns the exclusive one that its mailbox releases next, which is the caller's to queue or
    /// run.
    #[inline(always)]
    pub fn run_next(self, context: &Context) -> Option<Demand> {
        if !self.is_exclusive() {
            return self.run_in_block(context);
        }
        if self.agent().is(REORDERS) && self.is_diverted() {
            return self.divert(context);
        }
        #[allow(clippy::redundant_closure, reason = "only a closure can be told to inline")]
        let next = self.run(
            context,
            #[inline(always)]
            |job, access| {
                let _job = job.target.begin_job(context, Work::Exclusive, None);
                execute::run(job, access);
            },
        )?;
        let is_plain = Code(next.code()).kind() != Kind::Ticket && !next.agent().is(PAUSING | REORDERS);
        if is_plain { Some(next) } else { park(next, context, &mut None) }
    }

    /// Whether an exclusive permit that has reached a worker is not to run after all.
    #[inline(never)]
    fn is_diverted(&self) -> bool {
        let code = Code(self.code());
        code.may_be_passed()
            && (code.kind() == Kind::Ticket || self.agent().is(PAUSING) || self.must_give_way() || self.is_deferred())
    }

    #[inline(never)]
    fn divert(mut self, context: &Context) -> Option<Demand> {
        if self.is_deferred() && !self.must_give_way() {
            self = self.end_with(context, |job| job.target.defer(Code(job.code), job.message))?;
        }
        park(self, context, &mut None)
    }

    #[inline(never)]
    fn run_in_block(self, context: &Context) -> Option<Demand> {
        if self.is_shared() && self.is_in_way_of_urgent() {
            return park(self.step_aside(context)?, context, &mut None);
        }
        if self.is_shared() {
            let job = self.agent().begin_job(context, Work::Shared, self.ty().map(|ty| &ty.name));
            let next = self.run(context, execute::run);
            drop(job);
            return park(next?, context, &mut None);
        }
        let (agent, code) = (self.agent(), Code(self.code()));
        if code.kind() == Kind::FinishInPause {
            return self.end_with(context, |job| pause::end_finish(job, true));
        }
        let ty = self.ty()?;
        let run = |(mut stored, permit): (Stored, Demand)| {
            permit.run(context, |ticket, access| {
                let work = if access.exclusive().is_some() { Work::Exclusive } else { Work::Shared };
                let _job = agent.begin_job(context, work, stored.message.ty().map(|ty| &ty.name));
                // If the handler panics, this tells `discard` that the message has been taken.
                ticket.message.clear();
                agent.handle(stored.code, &mut stored.message, &access);
            })
        };
        let next = match unpark_for_urgent(agent, code, ty) {
            Some(permit) => permit.step_aside(context),
            None => claim(agent, code, ty).and_then(run),
        };
        let mut spare = Some(self);
        let next = next.and_then(|next| park(next, context, &mut spare));
        if let Some(proxy) = spare {
            proxy.end_with(context, |proxy| proxy.target.let_end());
        }
        next
    }

    /// For custom dispatchers. Demands that are run inside `push` nest only so deep, and then wait for the enclosing one.
    pub fn run_anywhere(self) {
        context::without_deep_recursion(move || {
            let run = |context: &Context| {
                running::resume(context);
                self.run_next(context)
            };
            if let Some(next) = context::with_no_hops(|| Context::with(run)) {
                next.dispatch();
            }
        });
    }

    /// Ends the permit of a ticket whose message has left.
    pub(super) fn end_void(self) {
        if let Some(next) = Context::with(|context| self.end_with(context, |_| {})) {
            next.dispatch();
        }
    }
}

#[inline(always)]
fn push_to_executor(agent: &Agent, demand: Demand) {
    if demand.code() == Code::MARKER.0 {
        return drop(demand);
    }
    // Only an abandoned agent has no executor, and what it drops is discarded.
    let Some(ExecutorRef { executor, local }) = agent.executor_ref() else { return };
    let Some(local) = local else { return executor.push(agent, demand) };
    local.with(|queue| match queue {
        Some(queue) => queue.push(demand),
        None => executor.push(agent, demand),
    });
}

#[inline(never)]
fn dispatch_with_care(agent: &Agent, permit: Demand) {
    let Some(demand) = Context::with(|context| park(permit, context, &mut None)) else { return };
    if std::ptr::eq(demand.agent(), agent) {
        push_to_executor(agent, demand);
    } else {
        push_to_executor(&demand.agent().retain(), demand);
    }
}

/// Returns what the dispatcher gets for a permit that the gate has released: the permit itself or one that it gives way
/// to, or for a ticket a proxy or nothing, or for an agent that is pausing nothing. It may use the `spare` proxy up.
#[inline(never)]
fn park(mut permit: Demand, context: &Context, spare: &mut Option<Demand>) -> Option<Demand> {
    if permit.code() == Code::HELD.0 {
        return permit.park_turn();
    }
    loop {
        if permit.agent().is(PAUSING) {
            permit = pause::try_pause(permit)?;
        } else if permit.agent().is(REORDERS) {
            permit = permit.give_way(context)?;
        }
        if Code(permit.code()).kind() != Kind::Ticket || permit.is_deferred() {
            return Some(permit);
        }
        let (ty, is_shared) = (permit.ty()?, permit.is_shared());
        let code = Code::of(if is_shared { Kind::SharedProxy } else { Kind::Proxy });
        let number = permit.agent().is_sequenced().then(|| permit.sequence());
        let fits = |spare: &&Demand| {
            let is_alike = spare.code() == code.0 && spare.ty() == Some(ty) && number.is_none();
            std::ptr::eq(spare.agent(), permit.agent()) && is_alike
        };
        let retained;
        let (agent, can_reuse) = match spare.as_ref().filter(fits) {
            Some(spare) => (spare.agent(), true),
            None => {
                retained = permit.agent().retain();
                (&*retained, false)
            }
        };
        // A proxy keeps its agent from ending, so that no dispatcher holds one for an agent that it has unbound.
        let keep_alive = if can_reuse { None } else { agent.keep_alive().ok() };
        permit = match agent.limits().of_type(ty).evictable().park(permit, is_shared) {
            Parked::Void(permit) => permit.end_with(context, |_| {})?,
            Parked::Covered => return None,
            Parked::NeedsProxy if can_reuse => {
                drop(keep_alive);
                return spare.take();
            }
            Parked::NeedsProxy => {
                std::mem::forget(keep_alive);
                let mut carried = TICKET.wrap((ty, 0));
                if let Some(number) = number {
                    sequence::set_number(&mut carried, number);
                }
                return Some(Demand::detached(agent.retain(), code.0, carried));
            }
        };
    }
}

/// Uses a proxy up for a permit that is in the way of an urgent message, if there is one.
#[inline]
fn unpark_for_urgent(agent: &Agent, proxy: Code, ty: &'static Type) -> Option<Demand> {
    if !agent.is(REORDERS) {
        return None;
    }
    agent.limits().of_type(ty).evictable().unpark(proxy.kind() == Kind::SharedProxy, Demand::is_in_way_of_urgent)
}

/// Uses a proxy up for the oldest message of its type, and gives that message's permit.
#[inline]
fn claim(agent: &Agent, proxy: Code, ty: &'static Type) -> Option<(Stored, Demand)> {
    let is_shared = proxy.kind() == Kind::SharedProxy;
    let store = agent.limits().of_type(ty).evictable();
    let claimed = store.claim(is_shared, |stored| agent.claim(stored.code, ty, !is_shared));
    if claimed.is_none() {
        agent.wait_for_evictions();
    }
    claimed
}
