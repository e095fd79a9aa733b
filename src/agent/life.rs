//! An agent's life, as its coop drives it: made, sealed, started, closed, retired.

use std::sync::{Arc, OnceLock};

use super::behaviour::{Behaviour, ColdLocal, Lifecycle};
use super::code::{Code, Kind};
use super::data::{
    Agent, AgentData, DISCARDING, HAS_FINISH, HAS_START, HAS_TASKS, Owner, PAUSING, Paused, Reaction, UNSTARTED,
};
use super::execute;
use super::table::Table;
use crate::error::{Result, Status};
use crate::io::Poller;
use crate::mbox::{EnvLease, MboxHeader};
use crate::message::{DrainHold, Envelope, ValueType};
use crate::metrics::QueueStats;
use crate::sync::context::address_of;
use crate::sync::running::{Awaited, waiting_for};
use crate::sync::{AtomicU32, OnStop, Relaxed, Wait, wait};
use crate::sys::cache;
use crate::sys::clock::{self, NEVER};

pub const MAX_PRIORITY: u8 = 7;

static HOLD: ValueType<DrainHold> = ValueType::new(c"shunt.drain_hold");

pub struct AgentSpec<'a> {
    pub env: EnvLease,
    pub owner: Arc<dyn Owner>,
    /// The agent whose mailbox this one shares.
    pub leader: Option<&'a Arc<Agent>>,
    pub priority: u8,
    pub reaction: Reaction,
    /// Whether the dispatcher runs thread-safe handlers side by side.
    pub parallel: bool,
    pub lifecycle: Option<Box<dyn Lifecycle>>,
}

/// The memory that a retired agent's subscriptions took. It is small, and dropping it runs no user code.
pub struct Storage {
    _table: Option<Table>,
    _cold: Option<Box<ColdLocal>>,
}

impl Agent {
    /// An agent with a mailbox of its own comes with the pause that holds its early messages back.
    pub fn create(spec: AgentSpec) -> (Arc<Agent>, Option<Paused>) {
        let AgentSpec { env, owner, leader, priority, reaction, parallel, lifecycle } = spec;
        let flags = lifecycle.as_ref().map_or(0, |hooks| {
            (u32::from(hooks.has_start()) * HAS_START) | (u32::from(hooks.has_finish()) * HAS_FINISH)
        });
        Agent::new(leader, Behaviour::new(lifecycle), |this| AgentData {
            cold: OnceLock::new(),
            flags: AtomicU32::new(flags),
            priority,
            parallel,
            reaction,
            header: MboxHeader::with_lease(this, env),
            owner,
            keep_alives: AtomicU32::new(1),
            turn: Default::default(),
        })
    }

    /// Fetches the whole agent, ahead of a pass over many.
    #[inline]
    pub fn prefetch(agent: &Arc<Agent>) {
        cache::prefetch_counted(Arc::as_ptr(agent), size_of::<Agent>());
    }

    /// Sleeps unless deregistration begins.
    pub fn sleep(&self, duration: u64) -> Result {
        let (env, clock) = (&self.header.env, self.header.env.wait_clock());
        if let Some(simulation) = &env.simulation
            && !clock.is_virtual()
            && !self.is_stopping()
            && duration < NEVER
        {
            // A custom dispatcher's thread cannot take turns with the simulation.
            simulation.clock.advance_to(clock::after(env.now(), duration));
            return Ok(());
        }
        let how = Wait::on_clock(clock, clock.deadline(duration)).interruptible(OnStop::Interrupt);
        let wait = || wait([], how.stopped_by(self.owner.stop()), || self.is_stopping().then_some(()));
        match waiting_for(Awaited::Time, 0, None, wait) {
            Err(Status::Timeout) => Ok(()),
            Ok(()) => Err(Status::Interrupted.into()),
            Err(status) => Err(clock.explain(status)),
        }
    }

    /// Ends the definition, so that only the agent's own handlers can change it.
    pub fn end_definition(&self) -> Result {
        if self.seal() {
            Ok(())
        } else {
            Err(Status::WrongContext.because("an agent of this coop is still being defined"))
        }
    }

    /// Queues finish as the last job, and keeps `hold` until that has run. A second call does nothing, but must not be
    /// made for an agent that is pausing.
    pub fn finish(&self, hold: Option<DrainHold>) {
        if let Some(turn) = self.turn.get() {
            let mut calls = turn.calls.lock();
            if calls.count != 0 {
                if calls.finish.is_none() {
                    calls.finish = Some(Box::new(hold));
                }
                return;
            }
        }
        if self.is(PAUSING) {
            return self.finish_in_pause();
        }
        let sees_it = || self.executor_ref().is_some_and(|bound| bound.executor.sees_every_demand());
        let mut carried = hold.map_or_else(Envelope::default, |hold| HOLD.wrap(hold));
        self.close(Code::of(Kind::Finish).0, &mut carried, || self.is(HAS_FINISH | HAS_TASKS) || sees_it());
        if self.is(DISCARDING) {
            self.interrupt_turn();
        }
        self.wake_waiting_senders();
    }

    /// Puts the finish off until `end_blocking_call`. Returns false if the function is not to run any more.
    pub fn begin_blocking_call(&self) -> bool {
        let mut calls = self.turn.get().expect("only a task makes such a call").calls.lock();
        let may_run = !self.is(DISCARDING);
        calls.count += u32::from(may_run);
        may_run
    }

    pub fn end_blocking_call(&self) {
        let mut calls = self.turn.get().expect("the call has begun").calls.lock();
        calls.count -= 1;
        let finish = if calls.count == 0 { calls.finish.take() } else { None };
        drop(calls);
        if let Some(hold) = finish {
            self.finish(*hold);
        }
    }

    /// Ends the agents of a coop that will never be registered.
    pub fn abandon(agents: &[Arc<Agent>], pauses: impl IntoIterator<Item = Paused>) {
        for agent in agents {
            agent.set(DISCARDING | UNSTARTED);
            agent.finish(None);
        }
        pauses.into_iter().for_each(|paused| paused.drain(execute::discard));
    }

    /// Lets go of every callback and subscription of an agent that has ended, and so of any cycle through it.
    pub fn retire(&self) -> Storage {
        if self.turn.get().is_some() {
            self.define(|access| access.close_tasks());
            self.drop_unborn_tasks();
        }
        if let Some(cold) = self.cold.get() {
            self.remove_filters();
            cold.limits.get().into_iter().flat_map(|limits| limits.rules()).for_each(|rule| rule.limit.set(None));
            let asks = std::mem::take(&mut *cold.asks.lock());
            asks.into_iter().for_each(|(_, open)| crate::request::cancel(&open.request));
            self.remove_watches();
        }
        let taken = self
            .define(|access| (access.with(std::mem::take), access.change_handlers(|table| table.map(std::mem::take))));
        let (Behaviour { lifecycle, cold, .. }, table) = taken.expect("nobody is in an agent that has ended");
        for (&key, (link, _)) in cold.iter().flat_map(|cold| cold.links.iter()) {
            match self.supervised() {
                Some(address) => address.keep_link(key, link.clone()),
                None => link.cut(key, self),
            }
        }
        // The lifecycle goes last, because the handlers may use its user data.
        let storage = Storage { _table: table.map(Table::emptied), _cold: cold.map(ColdLocal::emptied) };
        drop(lifecycle);
        storage
    }

    /// Whether a retired agent holds only memory, besides its coop and its executor, so that it may be dropped late.
    pub fn is_inert(&self) -> bool {
        self.cold.get().is_none() && self.is_leader() && self.header.name().is_empty()
    }

    pub fn stats(&self) -> QueueStats {
        let (handled, (waiting, high_water)) = (self.progress.handled.get(), self.depth());
        QueueStats { handled, waiting, high_water }
    }

    /// Says what keeps a stopping agent from ending, or `None` if nothing does.
    pub fn describe_delay(&self) -> Option<String> {
        // Relaxed: it is only a report.
        let is_at_work = self.is_closed() || (self.is_restricted() && self.is_busy());
        if !(is_at_work || self.has_open_asks()) || !self.is_stopping() || self.keep_alives.load(Relaxed) == 0 {
            return None;
        }
        let doing = match self.progress.running.load() {
            Some(ty) => format!("is in its handler of {ty}"),
            None if !is_at_work => "waits for a reply".into(),
            None => "is in or before its start, finish or next handler".into(),
        };
        let name = self.header.name().to_string_lossy();
        let name = if name.is_empty() { format!("{:p}", &self.header) } else { format!("{name:?}") };
        Some(format!("agent {name} {doing}, with {} waiting", self.depth().0))
    }

    /// Whether the agent's demands can run only on the calling thread.
    pub fn is_bound_to_this_thread(&self) -> bool {
        self.executor_ref().is_some_and(|bound| bound.executor.needs_this_thread())
    }

    /// Where to wait for a descriptor, so that its readiness gets here soonest.
    pub fn poller(&self) -> Result<&Arc<Poller>> {
        match self.executor_ref().and_then(|bound| bound.executor.poller()) {
            Some(poller) => Ok(poller),
            None => self.header.env.io.shared_poller(),
        }
    }

    /// The same for agents that share a mailbox.
    pub fn mailbox_address(&self) -> usize {
        address_of(self.leader())
    }
}
