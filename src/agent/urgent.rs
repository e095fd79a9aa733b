//! Urgent messages, which wait in a queue of their own beside their leader's mailbox.
//!
//! Thread-safe messages wait in the dispatcher, and not in the mailbox. So while an urgent message waits, each of their
//! permits *steps aside* in place of running, and its job goes back to the front of the mailbox.
//!
//! Invariant: `HAS_URGENT` is set under the queue's lock as a job comes, and only the gate's holder clears it. So that
//! holder finds every job that has stepped aside.

use std::sync::Arc;

use super::code::Code;
use super::data::{Access, Agent, AgentData, Demand, Exclusive, HAS_LIMITS, HAS_URGENT, HAS_URGENT_TYPES, REORDERS};
use super::job::type_of;
use super::kept::KeptJob;
use super::pause::rank_of_place;
use super::reorder::ends_batch;
use crate::error::{Result, Status};
use crate::message::{Envelope, Type};
use crate::sync::Context;
use crate::sync::mailbox::{Backlog, Pushed};
use crate::sys::blocks::shrink;

impl Exclusive<'_> {
    pub fn declare_urgent(&self, ty: &'static Type) -> Result {
        let agent = self.mailbox();
        if agent.is_sealed() {
            return Err(Status::WrongContext.because("types are declared urgent before the coop is registered"));
        }
        agent.limits().declare_urgent(ty);
        agent.set(HAS_LIMITS | REORDERS);
        agent.leader().set(HAS_URGENT_TYPES | REORDERS);
        Ok(())
    }
}

impl Agent {
    /// At launch. Any job in a shared mailbox must give way to the urgent messages of any of its agents.
    #[inline]
    pub(super) fn heed_urgent_types_of_mailbox(&self) {
        if !self.is_leader() && self.leader().is(HAS_URGENT_TYPES) {
            self.set(REORDERS);
        }
    }

    /// Queues a message or its ticket, in the mailbox unless its code says that it goes first.
    #[inline(always)]
    pub(super) fn enqueue<'a>(
        &self,
        backlog: Backlog<'a, AgentData>,
        code: Code,
        carried: &mut Envelope,
    ) -> Option<Pushed<'a, AgentData>> {
        if code.goes_first() {
            self.enqueue_urgent(backlog, code, carried)
        } else {
            Some(backlog.push_message(code.0, carried))
        }
    }

    #[cold]
    fn enqueue_urgent<'a>(
        &self,
        backlog: Backlog<'a, AgentData>,
        code: Code,
        carried: &mut Envelope,
    ) -> Option<Pushed<'a, AgentData>> {
        backlog.count_added();
        let mut urgent = self.leader().reordering().urgent.lock();
        urgent.jobs.push_back(KeptJob { agent: self.retain(), code, carried: carried.take() });
        self.leader().set(HAS_URGENT);
        drop(urgent);
        self.new_wake().map(|mut wake| backlog.push(Code::MARKER.0, &mut wake))
    }

    /// For a message that the last life had accepted. It goes ahead of all other urgent ones.
    pub(super) fn carry_urgent(&self, code: Code, carried: Envelope) {
        self.count_kept();
        let mut urgent = self.leader().reordering().urgent.lock();
        urgent.jobs.push_front(KeptJob { agent: self.retain(), code, carried });
        self.leader().set(HAS_URGENT);
        drop(urgent);
        self.wake();
    }

    /// Drops those of this agent's urgent jobs that `is_void` picks.
    pub(super) fn purge_urgent(&self, mut is_void: impl FnMut(&Envelope) -> bool) {
        if self.leader().is(HAS_URGENT) {
            let jobs = &mut self.leader().reordering().urgent.lock().jobs;
            jobs.retain(|job| !std::ptr::eq(&*job.agent, self) || !is_void(&job.carried));
        }
    }

    /// For the gate's holder: the next urgent job of any agent of the mailbox, or the end of a batch that is in its way.
    pub(super) fn next_urgent(&self) -> Option<KeptJob<Arc<Agent>>> {
        let leader = self.leader();
        while leader.is(HAS_URGENT) {
            let mut urgent = leader.reordering().urgent.lock();
            let next = urgent.jobs.pop_front();
            shrink(&mut urgent.jobs);
            if urgent.jobs.is_empty() {
                leader.unset(HAS_URGENT);
            }
            drop(urgent);
            let mut job = next?;
            let ty = type_of(job.code, &job.carried)?;
            if job.agent.defers(ty) {
                job.agent.defer(job.code, &mut job.carried);
            } else if job.agent.kept(|kept| ends_batch(kept, job.code, Some(ty))) {
                let end = job.agent.end_of_batch();
                let mut urgent = leader.reordering().urgent.lock();
                urgent.jobs.push_front(job);
                leader.set(HAS_URGENT);
                return end;
            } else {
                return Some(job);
            }
        }
        None
    }

    /// For the gate's holder: the jobs that have stepped aside, in the order of their release.
    pub(super) fn take_passed(&self) -> Vec<KeptJob<Arc<Agent>>> {
        if !self.leader().is(HAS_URGENT) {
            return Vec::new();
        }
        let mut passed = std::mem::take(&mut self.leader().reordering().urgent.lock().passed);
        let near = passed.first().map_or(0, |&(place, _)| place);
        passed.sort_by_key(|&(place, _)| rank_of_place(place, near));
        passed.into_iter().map(|(_, job)| job).collect()
    }

    pub(super) fn take_own_urgent(&self) -> Vec<(Code, Envelope)> {
        let mut urgent = self.leader().reordering().urgent.lock();
        let (own, others): (Vec<_>, Vec<_>) = urgent.jobs.drain(..).partition(|job| std::ptr::eq(&*job.agent, self));
        urgent.jobs = others.into();
        drop(urgent);
        own.into_iter().map(|job| (job.code, job.carried)).collect()
    }
}

impl Demand {
    /// For a permit that has yet to run.
    #[inline]
    pub(super) fn is_in_way_of_urgent(&self) -> bool {
        self.agent().is(REORDERS) && self.agent().leader().is(HAS_URGENT) && !Code(self.code()).goes_first()
    }

    /// Returns the exclusive permit that can give way to the urgent message, if that is this one or comes next.
    #[cold]
    pub(super) fn step_aside(self, context: &Context) -> Option<Demand> {
        if self.is_exclusive() {
            return Some(self);
        }
        self.run(context, |job, access| {
            let place = if let Access::Shared(shared) = access { shared.place } else { 0 };
            let kept = KeptJob { agent: job.target.retain(), code: Code(job.code), carried: job.message.take() };
            job.target.leader().reordering().urgent.lock().passed.push((place, kept));
        })
    }
}
