//! How a coop ends: deregistration, failure, the final stage, and waiting for it.
//!
//! Invariants:
//! - A coop's agents are closed once, when it is stopping and its last child has ended.
//! - The final stage runs once, when `unended` reaches zero. After it no callback of the coop runs.
//! - Nothing here recurses over the tree, which may be very deep.

use std::sync::Arc;

use super::coop::{Group, Groups, Inner, Phase};
use super::{Coop, Reaction};
use crate::agent::{Agent, Owner};
use crate::error::{Result, Status};
use crate::metrics::{Event, EventKind, QueueStats};
use crate::sync::context;
use crate::sync::{AcqRel, Relaxed};
use crate::sync::{StopLevel, StopSignal};
use crate::sys::clock::Deadline;

pub const END_NORMAL: u32 = 0;
pub const END_SHUTDOWN: u32 = 1;
pub const END_PARENT: u32 = 2;
pub const END_FAILURE: u32 = 3;

/// Puts the coop's final stage off while one of its callbacks may run.
pub(super) struct Hold(Arc<Coop>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.count_down();
    }
}

/// A pass over many agents would otherwise wait for memory at each.
fn ahead_of_use(agents: &[Arc<Agent>]) -> impl Iterator<Item = &Arc<Agent>> {
    agents.iter().enumerate().map(|(index, agent)| {
        agents.get(index + 4).into_iter().for_each(Agent::prefetch);
        agent
    })
}

impl Inner {
    /// Returns the groups to close, if this is the moment.
    fn begin_closing(&mut self) -> Option<Groups> {
        (self.phase == Phase::Stopping && self.children.is_empty()).then(|| {
            self.phase = Phase::Closing;
            self.groups.clone()
        })
    }
}

impl Coop {
    /// The first reason wins. A later call can still add `discard`.
    pub fn deregister(self: &Arc<Self>, reason: u32, discard: bool) {
        let (mut pending, mut to_close) = (vec![(self.clone(), reason)], Vec::new());
        let mut to_tell = Vec::new();
        while let Some((coop, reason)) = pending.pop() {
            let mut inner = coop.inner.lock();
            let is_news = inner.reason.is_none() || (discard && !inner.discard);
            inner.reason.get_or_insert(reason);
            inner.discard |= discard;
            match inner.phase {
                Phase::Draft => {
                    inner.phase = Phase::Abandoned;
                    coop.env.forget_draft(inner.key);
                    drop(inner);
                    coop.abandon();
                    continue;
                }
                Phase::Registered => inner.phase = Phase::Stopping,
                Phase::Stopping | Phase::Closing if is_news => {}
                _ => continue,
            }
            if discard {
                inner.agents().for_each(|agent| agent.discard_backlog());
            }
            let passed_on = if coop.is_root { END_SHUTDOWN } else { END_PARENT };
            pending.extend(inner.children.iter().map(|(_, child)| (child.clone(), passed_on)));
            to_close.extend(inner.begin_closing().map(|groups| (coop.clone(), groups)));
            drop(inner);
            to_tell.push(coop);
        }
        // Sleepers wake only now, so that none of them runs a backlog that is about to be discarded.
        to_tell.iter().for_each(|coop| coop.stopping.raise(StopLevel::Draining));
        if self.is_root {
            self.env.shared.stop.raise(StopLevel::Discarding);
        }
        to_close.into_iter().for_each(|(coop, groups)| coop.close(groups));
    }

    fn close(self: &Arc<Self>, groups: Groups) {
        self.stopping.raise(StopLevel::Draining);
        if self.is_root {
            self.env.shared.stop.raise(StopLevel::Discarding);
        }
        groups.iter().flat_map(|group| ahead_of_use(&group.agents)).for_each(|agent| agent.finish());
        drop(groups);
        self.count_down();
    }

    /// Ends a coop that the caller took out of `Draft`, and that will not be registered.
    pub(super) fn abandon(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        inner.phase = Phase::Abandoned;
        let agents: Vec<_> = inner.agents().cloned().collect();
        let pauses = inner.groups.iter().flat_map(Group::take_pauses).collect();
        drop(inner);
        self.stopping.raise(StopLevel::Draining);
        Agent::abandon(&agents, pauses);
        // No dispatcher has run anything, so the caller's user data can be destroyed before the call returns.
        if self.count_down_to_zero() {
            context::enter(&**self, || self.end());
        }
    }

    /// The caller must know that the coop has not begun to close, or hold it already.
    pub(super) fn hold(self: &Arc<Self>) -> Hold {
        // Relaxed: another count keeps this above zero.
        self.unended.fetch_add(1, Relaxed);
        Hold(self.clone())
    }

    fn count_down_to_zero(&self) -> bool {
        // AcqRel: all that the agents and holders did comes before the final stage.
        self.unended.fetch_sub(1, AcqRel) == 1
    }

    fn count_down(self: &Arc<Self>) {
        if self.count_down_to_zero() {
            let coop = self.clone();
            self.env.defer(move || coop.end());
        }
    }

    /// The final stage.
    fn end(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        let (was_registered, reason) = (inner.phase == Phase::Closing, inner.reason.unwrap_or(END_NORMAL));
        for group in inner.groups.iter() {
            let mut unnamed = QueueStats::default();
            for agent in ahead_of_use(&group.agents) {
                if agent.header.name().is_empty() {
                    unnamed += agent.stats();
                } else {
                    agent.header.metrics.absorb(agent.stats());
                }
            }
            group.dispatcher.metrics.absorb(unnamed);
        }
        let (groups, attachments) = (std::mem::take(&mut inner.groups), std::mem::take(&mut inner.attachments));
        let (default_dispatcher, key) = (inner.default_dispatcher.take(), inner.key);
        inner.children.shrink_to_fit();
        drop(inner);
        for group in groups.iter() {
            for agent in &group.agents {
                if was_registered {
                    group.dispatcher.unbind(agent);
                }
                agent.retire();
            }
        }
        drop((groups, default_dispatcher));
        for on_ended in
            attachments.iter().filter(|_| was_registered).filter_map(|attachment| attachment.on_ended.as_ref())
        {
            self.env.shared.check("a deregistration notification", on_ended(reason));
        }
        drop(attachments);
        let parent = self.inner.lock().parent.take();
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
        let to_close = inner.begin_closing();
        drop((inner, child));
        match to_close {
            Some(groups) => self.close(groups),
            None if self.is_root => self.env.stop_if_empty(),
            None => {}
        }
    }

    pub fn wait(self: &Arc<Self>, timeout: u64) -> Result {
        if self.ended.is_set() {
            return Ok(());
        }
        if self.needs_this_thread() {
            return Err(Status::WouldDeadlock.because("the coop cannot end while this thread waits for it"));
        }
        let ended = self.env.dispatchers.wait_for(&self.ended, Deadline::after(timeout))?;
        if ended {
            return Ok(());
        }
        let phase = self.inner.lock().phase;
        Err(Status::Timeout.because(match phase {
            Phase::Draft => "the coop is still a draft",
            Phase::Registered => "the coop has not been deregistered",
            _ => "the coop is still ending",
        }))
    }

    fn needs_this_thread(self: &Arc<Self>) -> bool {
        if !context::holds_up(&*self.env.shared) {
            return false;
        }
        let mut is_needed = self.env.shared.manual_clock.is_some()
            || self.env.dispatchers.holds_up_housekeeper()
            || context::holds_up(&**self);
        self.visit_agents(|agent, _| is_needed = is_needed || agent.is_bound_to_this_thread());
        is_needed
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
        let event = Event { receiver_name: &self.name, detail: text, ..Event::new(EventKind::Failed) };
        self.env.shared.publish(&event);
        event.to_string()
    }

    pub(super) fn react(self: &Arc<Self>, reaction: Reaction, failure: &str) {
        match reaction {
            Reaction::Ignore => {}
            Reaction::Restart => {
                let mut lineage = std::iter::once(self.clone()).chain(self.ancestors());
                let incarnation = lineage.find(|coop| coop.is_incarnation).unwrap_or_else(|| self.clone());
                incarnation.inner.lock().failure.get_or_insert_with(|| failure.into());
                self.deregister(END_FAILURE, false);
                incarnation.deregister(END_FAILURE, false);
            }
            Reaction::Abort => self.env.react(reaction, failure),
            Reaction::Deregister | Reaction::Stop => {
                // The failure is on record before the coop can end, and the coop has its reason before a stop gives one.
                self.env.react(Reaction::Deregister, failure);
                self.deregister(END_FAILURE, false);
                self.env.react(reaction, failure);
            }
        }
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

    fn on_agent_ended(self: Arc<Self>) {
        self.count_down();
    }
}
