//! How a stop spreads over a tree of coops, and takes each to the closing of its agents.
//!
//! Invariants:
//! - Every stop signal of a deregistration is raised before any of its agents shuts the outside out. So none of them
//!   takes another for an outsider.
//! - A coop with one agent and no children *drains alone*. That is the same as a drain with one member, but the drain
//!   is made only if something besides the agent's backlog needs to hold it.
//! - A drain's lock is taken before a coop's.
//! - Nothing here recurses over the tree, which may be very deep.

use std::sync::Arc;

use super::Coop;
use super::coop::{Inner, Phase};
use super::drain::{Drain, Member};
use super::groups::Agents;
use crate::agent::Agent;
use crate::mchain::Chain;
use crate::sync::StopLevel;
use crate::sys::cache;

pub const END_NORMAL: u32 = 0;
pub const END_SHUTDOWN: u32 = 1;
pub const END_PARENT: u32 = 2;
pub const END_FAILURE: u32 = 3;

impl Coop {
    /// The first reason wins. A later call can still add `discard`.
    pub fn deregister(self: &Arc<Self>, reason: u32, discard: bool) {
        cache::prefetch_counted(Arc::as_ptr(self), size_of::<Coop>());
        let mut inner = self.inner.lock();
        match inner.phase {
            Phase::Draft | Phase::Registering => {
                inner.reason.get_or_insert(reason);
                if inner.phase == Phase::Draft {
                    let (listed, pauses) = self.leave_draft(&mut inner, Phase::Abandoned);
                    drop(inner);
                    listed.abandon(pauses);
                }
            }
            Phase::Registered if !discard => {
                if let Some(agent) = self.lone_agent(&inner) {
                    (inner.phase, inner.reason, inner.has_lone_backlog) = (Phase::Draining, Some(reason), true);
                    drop(inner);
                    self.stopping.raise(StopLevel::Draining);
                    return agent.begin_draining_alone();
                }
                drop(inner);
                self.drain_tree(reason, &Drain::new(&self.env, Vec::new()));
            }
            _ if discard => {
                drop(inner);
                self.discard_tree(reason);
            }
            _ => {}
        }
    }

    /// The agent of a coop that can drain alone. A restart steps into a drain, and so needs one from the start.
    fn lone_agent(&self, inner: &Inner) -> Option<Arc<Agent>> {
        let [group] = &*inner.groups else { return None };
        let [agent] = &*group.agents else { return None };
        (inner.children.is_empty() && !self.is_incarnation).then(|| agent.clone())
    }

    /// `None` unless the coop is part of a draining stop, or if it has drained alone without one.
    pub(super) fn drain_on_demand(self: &Arc<Self>) -> Option<&Arc<Drain>> {
        if self.drain.get().is_none() {
            let mut inner = self.inner.lock();
            if std::mem::take(&mut inner.has_lone_backlog) {
                let new = || Drain::new(&self.env, vec![Member { coop: self.clone(), has_agent_above: false }]);
                inner.backlog_hold = Some(self.drain.get_or_init(new).hold());
            }
        }
        self.drain.get()
    }

    pub(super) fn end_lone_backlog(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        if std::mem::take(&mut inner.has_lone_backlog) && inner.phase == Phase::Draining {
            inner.phase = Phase::Stopping;
            return self.close_if_ready(inner);
        }
        let hold = inner.backlog_hold.take();
        drop((inner, hold));
    }

    fn reason_for_children(&self) -> u32 {
        if self.is_root { END_SHUTDOWN } else { END_PARENT }
    }

    fn drain_tree(self: &Arc<Self>, reason: u32, drain: &Arc<Drain>) {
        let (_hold, mut members) = (drain.hold(), Vec::new());
        let mut pending = vec![(Member { coop: self.clone(), has_agent_above: false }, reason)];
        while let Some((member, reason)) = pending.pop() {
            let coop = &member.coop;
            let mut inner = coop.inner.lock();
            if inner.phase != Phase::Registered {
                // What it still does may lead to work for this drain's agents.
                if inner.phase != Phase::Ended && !members.is_empty() {
                    inner.awaited_by.push(drain.hold());
                }
                continue;
            }
            (inner.phase, inner.reason) = (Phase::Draining, Some(reason));
            coop.drain.get_or_init(|| drain.clone());
            let has_agent_above = member.has_agent_above || !inner.groups.is_empty();
            let children = inner.children.iter().map(|(_, child)| Member { coop: child.clone(), has_agent_above });
            pending.extend(children.map(|child| (child, coop.reason_for_children())));
            drop(inner);
            members.push(member);
        }
        self.raise_signals(members.iter().map(|member| &member.coop), StopLevel::Draining);
        for Member { coop, .. } in &members {
            let inner = coop.inner.lock();
            let (lists, supervises) = (inner.agent_lists(), inner.supervisor.is_some());
            drop(inner);
            lists.iter().flat_map(Agents::ahead_of_use).for_each(|agent| agent.begin_draining());
            if supervises {
                coop.with_supervisor(|supervisor| supervisor.on_stop());
            }
        }
        if self.is_root && !members.is_empty() {
            let mboxes = self.env.mboxes.live();
            mboxes
                .iter()
                .filter_map(|mbox| mbox.downcast::<Chain>())
                .for_each(|chain| chain.begin_draining(|| drain.hold()));
            #[cfg(feature = "net")]
            self.env.drain_services(|| drain.hold());
        }
        drain.add(members);
    }

    fn discard_tree(self: &Arc<Self>, reason: u32) {
        let (mut pending, mut told) = (vec![(self.clone(), reason)], Vec::new());
        while let Some((coop, reason)) = pending.pop() {
            let mut inner = coop.inner.lock();
            if inner.discard || inner.phase > Phase::Closing {
                continue;
            }
            inner.discard = true;
            inner.reason.get_or_insert(reason);
            if inner.phase == Phase::Draining {
                // The drain must not run the finish hooks above it before its own.
                inner.awaited_by.extend(coop.drain.get().map(Drain::hold));
            }
            if inner.phase < Phase::Stopping {
                inner.phase = Phase::Stopping;
            }
            inner.agents().for_each(|agent| agent.discard_backlog());
            pending.extend(inner.children.iter().map(|(_, child)| (child.clone(), coop.reason_for_children())));
            drop(inner);
            told.push(coop);
        }
        // Sleepers wake only now, so that none of them runs a backlog that is about to be discarded.
        self.raise_signals(told.iter(), StopLevel::Discarding);
        for coop in told {
            // A drain that has been waiting for the coop's requests goes on.
            let _hold = coop.drain.get().map(Drain::hold);
            coop.close_if_ready(coop.inner.lock());
        }
    }

    fn raise_signals<'a>(&self, coops: impl Iterator<Item = &'a Arc<Coop>>, level: StopLevel) {
        if self.is_root {
            self.env.shared.stop.raise(level);
        }
        coops.for_each(|coop| coop.stopping.raise(level));
    }

    /// Ends the coop's draining. It closes once its children have ended.
    pub(super) fn let_close(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        if inner.phase == Phase::Draining {
            inner.phase = Phase::Stopping;
            self.close_if_ready(inner);
        }
    }

    /// Lets a draining coop and its descendants end ahead of the rest of their drain, which waits for that.
    pub(super) fn end_early(self: &Arc<Self>) {
        let mut pending = vec![self.clone()];
        while let Some(coop) = pending.pop() {
            let mut inner = coop.inner.lock();
            if inner.phase == Phase::Draining {
                inner.awaited_by.extend(coop.drain.get().map(Drain::hold));
                pending.extend(inner.children.iter().map(|(_, child)| child.clone()));
                drop(inner);
                coop.let_close();
            }
        }
    }

    /// Adds the agents that have something to do in their finish. Returns whether an agent may hear of the end.
    pub(super) fn collect_finish_hooks(&self, finishing: &mut Vec<Arc<Agent>>, has_agent_above: bool) -> bool {
        let mut inner = self.inner.lock();
        inner.is_finishing = true;
        finishing.extend(inner.agents().filter(|agent| agent.has_finish() && !inner.is_launching).cloned());
        inner.is_watched()
            || (has_agent_above && inner.attachments.iter().any(|attachment| attachment.on_ended.is_some()))
    }
}
