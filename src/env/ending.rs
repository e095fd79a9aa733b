//! How a coop ends: closing, failure, the final stage, and waiting for it.
//!
//! Invariants:
//! - A coop's agents are closed once, when it is stopping and its last child has ended.
//! - The final stage runs once, when `unended` reaches zero. After it no callback of the coop runs.

use std::ops::DerefMut;
use std::sync::Arc;

use super::coop::{Inner, Phase};
use super::groups::{Group, Groups, Pauses};
use super::{Coop, END_FAILURE, END_NORMAL, Reaction};
use crate::agent::{Agent, Owner};
use crate::dispatch::{Task, task};
use crate::error::{Result, Status};
use crate::message::DrainHold;
use crate::metrics::{Event, EventKind, QueueStats};
use crate::sync::{AcqRel, Relaxed, Scope, StopLevel, StopSignal, context};

/// Puts the coop's final stage off while one of its callbacks may run.
pub(super) struct Hold<'a>(&'a Arc<Coop>);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.count_down();
    }
}

/// The scope of a final stage. It is part of the stop, but its waits are not interrupted.
struct FinalStage<'a>(&'a Coop);

impl Scope for FinalStage<'_> {
    fn holds_up(&self, address: usize) -> bool {
        self.0.holds_up(address)
    }

    fn is_stopping(&self) -> Option<bool> {
        Some(true)
    }

    fn is_final_stage(&self) -> bool {
        true
    }
}

impl Task for Coop {
    fn run(self: Arc<Self>) {
        if self.has_host.load(Relaxed) && self.env.shared.simulation.is_none() {
            return self.end_on_hosts(0);
        }
        self.as_final_stage(|| self.end());
    }

    fn prefetch_parts(&self) {
        if let Some(inner) = self.inner.try_lock() {
            inner.agents().take(1).for_each(Agent::prefetch);
        }
    }
}

impl Coop {
    /// Unlocks, and closes the agents if this is the moment.
    pub(super) fn close_if_ready(self: &Arc<Self>, mut inner: impl DerefMut<Target = Inner>) {
        if inner.phase != Phase::Stopping || !inner.children.is_empty() || inner.is_launching {
            return;
        }
        inner.phase = Phase::Closing;
        let (lists, level) =
            (inner.agent_lists(), if inner.discard { StopLevel::Discarding } else { StopLevel::Draining });
        drop(inner);
        // The last child may have ended before the deregistration has got as far as this.
        self.stopping.raise(level);
        if self.is_root {
            self.env.shared.stop.raise(level);
        }
        for list in lists {
            list.ahead_of_use().for_each(|agent| agent.finish(None));
        }
        self.count_down();
    }

    /// Ends a coop that the caller took out of `Draft`, and that will not be registered.
    pub(super) fn abandon(self: &Arc<Self>, pauses: Pauses) {
        let mut inner = self.inner.lock();
        inner.phase = Phase::Abandoned;
        let agents: Vec<_> = inner.agents().cloned().collect();
        drop(inner);
        self.stopping.raise(StopLevel::Draining);
        Agent::abandon(&agents, pauses);
        // No dispatcher has run anything, so the caller's user data can be destroyed before the call returns.
        if self.count_down_to_zero() {
            context::enter(&FinalStage(self), || self.end());
        }
    }

    /// The caller must know that the coop has not begun to close, or hold it already.
    pub(super) fn hold(self: &Arc<Self>) -> Hold<'_> {
        // Relaxed: another count keeps this above zero.
        self.unended.fetch_add(1, Relaxed);
        Hold(self)
    }

    fn count_down_to_zero(&self) -> bool {
        // AcqRel: all that the agents and holders did comes before the final stage.
        self.unended.fetch_sub(1, AcqRel) == 1
    }

    fn count_down(self: &Arc<Self>) {
        if self.count_down_to_zero() {
            self.env.dispatchers.defer(self.clone());
        }
    }

    #[inline(always)]
    fn as_final_stage(&self, body: impl FnOnce()) {
        context::enter(&*self.env.shared, || context::enter(&FinalStage(self), body));
    }

    /// Has each host dispatcher, from the group at `first` on, destroy its agents. The last one runs the final stage.
    #[cold]
    fn end_on_hosts(self: Arc<Self>, first: usize) {
        let inner = self.inner.lock();
        let (place, host) = match inner.hosts().find(|&(place, _)| place >= first) {
            Some((place, host)) => (place, host.clone()),
            None => (0, inner.host_without_agents().expect("the coop has a host")),
        };
        let is_last = inner.hosts().all(|(other, _)| other <= place);
        drop(inner);
        host.defer_to_host(task(move || {
            if is_last {
                return self.as_final_stage(|| self.end());
            }
            let agents = self.inner.lock().groups[place].agents.clone();
            self.as_final_stage(|| agents.iter().for_each(|agent| drop(agent.retire())));
            self.end_on_hosts(place + 1);
        }));
    }

    /// The final stage.
    fn end(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        let (was_registered, reason) = (inner.phase == Phase::Closing, inner.reason.unwrap_or(END_NORMAL));
        for group in inner.groups.iter() {
            let mut unnamed = QueueStats::default();
            for agent in group.agents.ahead_of_use() {
                if agent.header.name().is_empty() {
                    unnamed += agent.stats();
                } else {
                    agent.header.metrics().absorb(agent.stats());
                }
            }
            group.binder.dispatcher.metrics.absorb(unnamed);
        }
        let (groups, attachments) = (std::mem::take(&mut inner.groups), std::mem::take(&mut inner.attachments));
        let (default_dispatcher, key) = (inner.default_dispatcher.take(), inner.key);
        let (supervisor, failure) = (inner.supervisor.take(), inner.failure.take());
        inner.addresses = None;
        inner.children.shrink_to_fit();
        drop(inner);
        drop(supervisor);
        retire_agents(groups, was_registered);
        drop(default_dispatcher);
        for on_ended in
            attachments.iter().filter(|_| was_registered).filter_map(|attachment| attachment.on_ended.as_ref())
        {
            self.env.shared.check_at(
                self.name.as_deref().unwrap_or_default(),
                "a deregistration notification",
                on_ended(reason),
            );
        }
        drop(attachments);
        if self.is_incarnation
            && was_registered
            && let Some(parent) = self.parent()
        {
            parent.with_supervisor(|supervisor| supervisor.on_ended(self, failure));
        }
        let mut inner = self.tell_listeners(self.inner.lock());
        if was_registered {
            inner.phase = Phase::Ended;
        }
        let (parent, _awaited_by) = (inner.parent.take(), std::mem::take(&mut inner.awaited_by));
        drop(inner);
        self.ended.set();
        match parent {
            Some(parent) if was_registered => parent.forget_child(key),
            Some(_) => {}
            None => self.env.end(),
        }
    }

    fn forget_child(self: &Arc<Self>, key: usize) {
        let mut inner = self.inner.lock();
        let child = inner.children.remove(key);
        if inner.children.is_empty() {
            inner.children = slab::Slab::new();
        }
        let is_left_empty = inner.phase == Phase::Registered && inner.children.is_empty();
        self.close_if_ready(inner);
        drop(child);
        if self.is_root && is_left_empty {
            self.env.stop_if_empty();
        }
    }

    pub fn wait(self: &Arc<Self>, timeout: u64) -> Result {
        if self.ended.is_set() {
            return Ok(());
        }
        if self.needs_this_thread() {
            return Err(Status::WouldDeadlock.because("the coop cannot end while this thread waits for it"));
        }
        let mut time_left = timeout;
        if self.drain.get().is_some_and(|drain| context::holds_up(&**drain)) {
            // Its drain is waiting for the caller.
            let clock = self.env.shared.wait_clock();
            let deadline = clock.deadline(timeout);
            self.end_early_once_idle(deadline)?;
            time_left = clock.time_until(deadline);
        }
        let ended = self.env.dispatchers.wait_for(&self.ended, time_left)?;
        if ended {
            return Ok(());
        }
        let phase = self.inner.lock().phase;
        Err(Status::Timeout.because(match phase {
            Phase::Draft => "the coop is still a draft".into(),
            Phase::Registered => "the coop has not been deregistered".into(),
            _ => format!("the coop's end is held up: {}", super::delay::list(&self.causes_of_delay())),
        }))
    }

    fn needs_this_thread(self: &Arc<Self>) -> bool {
        if !context::holds_up(&*self.env.shared) {
            return false;
        }
        let is_needed = self.env.dispatchers.holds_up_housekeeper() || context::holds_up(&**self);
        // They are asked with no lock held, because the answer takes the locks of the caller's own coops.
        let (mut agents, mut hosts) = (Vec::new(), Vec::new());
        self.visit_coops(|_, inner| {
            agents.extend(inner.agents().cloned());
            hosts.extend(inner.host_without_agents());
        });
        is_needed
            || agents.iter().any(|agent| agent.is_bound_to_this_thread())
            || hosts.iter().any(|host| host.is_hosted_by_this_thread())
    }

    pub(super) fn ancestors(&self) -> impl Iterator<Item = Arc<Coop>> {
        std::iter::successors(self.parent(), |coop| coop.parent())
    }

    /// Reports the outcome of one of the coop's own callbacks, if it failed, and reacts.
    pub(super) fn check(self: &Arc<Self>, what: &str, outcome: Result) {
        if let Err(error) = outcome {
            self.react(self.reaction, &self.report(&format!("{what}: {error}")));
        }
    }

    pub(super) fn report(&self, text: &str) -> String {
        let event = Event {
            receiver_name: self.name.as_deref().unwrap_or_default(),
            detail: text,
            ..Event::new(EventKind::Failed)
        };
        self.env.shared.publish(&event);
        event.to_string()
    }

    pub(super) fn react(self: &Arc<Self>, reaction: Reaction, failure: &str) {
        match reaction {
            Reaction::Ignore => {}
            Reaction::Restart => self.restart(failure),
            Reaction::Abort => self.env.react(reaction, failure),
            Reaction::Deregister | Reaction::Stop => {
                // The failure is on record before the coop can end, and the coop has its reason before a stop gives one.
                self.note_failure(failure, true);
                if reaction == Reaction::Stop {
                    // No watcher can make this one good.
                    self.env.react(Reaction::Deregister, failure);
                }
                self.deregister(END_FAILURE, false);
                if reaction == Reaction::Stop {
                    self.env.stop(false);
                }
            }
        }
    }
}

/// No agent is freed before all have retired, as a destructor may still use a handle that it has only borrowed.
fn retire_agents(groups: Groups, are_bound: bool) {
    let mut first_storage = None;
    for Group { binder, agents } in &groups {
        for agent in agents.iter() {
            if are_bound {
                binder.dispatcher.unbind(agent);
            }
            first_storage.get_or_insert(agent.retire());
        }
    }
    for Group { binder, agents } in groups {
        agents.for_each_owned(|agent| binder.recycle(agent, first_storage.take()));
    }
}

impl Owner for Coop {
    fn stop(&self) -> &StopSignal {
        &self.stopping
    }

    fn on_failure(self: Arc<Self>, reaction: Reaction, text: &str) {
        // Only a discarded start gets here under `Ignore`, and that agent cannot carry on.
        self.react(if reaction == Reaction::Ignore { Reaction::Deregister } else { reaction }, text);
    }

    fn on_agent_ended(&self) -> bool {
        self.count_down_to_zero()
    }

    fn on_all_ended(self: Arc<Self>) {
        self.env.dispatchers.defer(self.clone());
    }

    fn hold_drain(self: Arc<Self>) -> Option<DrainHold> {
        self.drain_on_demand()?.hold_for_agent_of(&self)
    }

    fn await_asks(self: Arc<Self>, agent: Arc<Agent>) {
        if let Some(drain) = self.drain_on_demand() {
            drain.await_asks(agent);
        }
    }

    fn on_backlog_done(self: Arc<Self>) {
        self.end_lone_backlog();
    }
}
