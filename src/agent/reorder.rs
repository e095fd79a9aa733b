//! Lets jobs that wait beside the mailbox go ahead of those in it, for an agent that has `REORDERS`.
//!
//! An exclusive permit *gives way*, when it is released and again before it runs: its job goes back into the mailbox,
//! behind one that is marked to go first. So a dispatcher still gets one demand for each handler, of the right type. In
//! order, these go first: the end of an open batch, an urgent message, a message that is no longer deferred.
//!
//! Invariants:
//! - While such a job waits, the mailbox has one that can give way to it: if need be a marker, the *wake*.
//! - A job that is marked to go first gives way to nothing, so it runs in the state that it was chosen in.
//! - Locks are taken in this order: the backlog, `Reordering::urgent` or `Reordering::kept`, evictable messages.

use std::sync::Arc;

use super::code::{Code, Kind};
use super::data::{Agent, Demand, HAS_DEFERRALS, HAS_URGENT, HAS_WAKE, Job, Paused, SetAside};
use super::job::{system_job, take_message, type_of};
use super::kept::{Kept, KeptJob};
use super::sequence::set_number;
use crate::mbox::SourceId;
use crate::message::{Envelope, Type};
use crate::metrics::Reason;
use crate::sync::{Context, context};

/// Whether the open batch must be handled before this job. One that joins it, or that is only deferred, may pass.
pub(super) fn ends_batch(kept: &Kept, code: Code, ty: Option<&'static Type>) -> bool {
    let Some(batch) = &kept.batch else { return false };
    match ty {
        Some(ty) => !batch.is_for(code.source(), ty) && !kept.deferred.holds(ty),
        None => !code.leaves_batch_open(),
    }
}

impl Demand {
    pub(super) fn must_give_way(&self) -> bool {
        let code = Code(self.code());
        self.is_exclusive() && code.may_be_passed() && self.agent().has_job_before(code, self.ty())
    }

    /// Returns the exclusive permit that may go now, if any.
    pub(super) fn give_way(mut self, context: &Context) -> Option<Demand> {
        while self.must_give_way() {
            let (agent, code, ty) = (self.agent().retain(), Code(self.code()), self.ty());
            let number = self.sequence();
            let mut paused = match self.pause() {
                Ok(paused) => paused,
                // The thread that has the bias will run it, and let it give way first.
                Err(permit) => return Some(permit),
            };
            agent.take_passed().into_iter().rev().for_each(|job| put_first(&mut paused, job));
            let urgent = agent.next_urgent();
            let is_urgent = urgent.is_some();
            if let Some(mut job) = urgent.or_else(|| agent.next_own_before(code, ty)) {
                if agent.is_sequenced() {
                    set_number(&mut job.carried, if is_urgent { agent.number_of_urgent(number) } else { number });
                }
                put_first(&mut paused, KeptJob { code: job.code.going_first(), ..job });
            }
            self = paused.resume_here(context)?;
        }
        Some(self)
    }

    /// Whether it is for a message that joins the deferred ones in place of being handled.
    #[inline]
    pub(super) fn is_deferred(&self) -> bool {
        self.agent().is(HAS_DEFERRALS)
            && self.is_exclusive()
            && Code(self.code()).may_be_passed()
            && self.ty().is_some_and(|ty| self.agent().defers(ty))
    }
}

fn put_first(paused: &mut Paused, mut job: KeptJob<Arc<Agent>>) {
    if !paused.push_first(&job.agent, job.code.0, &mut job.carried) {
        job.agent.discard_kept(job.code, &mut job.carried);
    }
}

impl Agent {
    pub(super) fn kept<R>(&self, change: impl FnOnce(&mut Kept) -> R) -> R {
        change(&mut self.reordering().kept.lock())
    }

    fn has_job_before(&self, code: Code, ty: Option<&'static Type>) -> bool {
        self.leader().is(HAS_URGENT)
            || self.kept(|kept| kept.deferred.peek_released().is_some() || ends_batch(kept, code, ty))
    }

    /// Whether a job whose handler is thread-safe needs the gate all the same, to give way or to be deferred.
    pub(super) fn needs_gate_for(&self, code: Code, carried: &Envelope) -> bool {
        let ty = type_of(code, carried);
        !code.goes_first() && (self.has_job_before(code, ty) || ty.is_some_and(|ty| self.defers(ty)))
    }

    fn next_own_before(&self, code: Code, ty: Option<&'static Type>) -> Option<KeptJob<Arc<Agent>>> {
        let released = self.kept(|kept| kept.deferred.peek_released());
        let ends = |kept: &mut Kept| match released {
            Some((ty, code)) => kept.batch.as_ref().is_some_and(|batch| !batch.is_for(code.source(), ty)),
            None => ends_batch(kept, code, ty),
        };
        if self.kept(ends) {
            return self.end_of_batch();
        }
        let (code, mut carried) = self.kept(|kept| kept.deferred.pop_released())?;
        self.attend_to(&mut carried);
        Some(KeptJob { agent: self.retain(), code, carried })
    }

    /// A job for the back of the mailbox, unless one is on its way. Call it after keeping what is to go first.
    pub(super) fn new_wake(&self) -> Option<Envelope> {
        if self.test_and_set(HAS_WAKE) { None } else { Some(system_job(|agent, _| agent.on_wake())) }
    }

    pub(super) fn wake(&self) {
        if !self.test_and_set(HAS_WAKE) {
            self.after_backlog(Agent::on_wake);
        }
    }

    fn on_wake(&self) {
        self.unset(HAS_WAKE);
        // An urgent message may have come since this job had its chance to give way. A finish can give way too.
        if !self.is_closed() && self.has_job_before(Code::MARKER, None) {
            self.wake();
        }
    }

    /// For an agent that has ended or paused. Its open batch is older than anything else that it had.
    pub(super) fn take_batched_messages(&self) -> impl Iterator<Item = (SourceId, Envelope)> {
        let batch = self.take_batch();
        batch.into_iter().flat_map(|batch| batch.messages.into_iter().map(move |message| (batch.source, message)))
    }

    /// Claims the jobs that shared permits have stepped aside with, and adds them to those that a pause has set aside.
    pub(super) fn set_passed_aside(&self, set_aside: &mut Vec<SetAside>) {
        let passed = std::mem::take(&mut self.reordering().urgent.lock().passed);
        for (place, KeptJob { agent, code, mut carried }) in passed {
            if let Some((code, message)) = take_message(Job { target: &agent, code: code.0, message: &mut carried }) {
                set_aside.push(SetAside { life: agent, source: code.source(), message, place: Some(place) });
            }
        }
    }

    /// Claims this agent's urgent and deferred messages. Those of one type stay in order.
    pub(super) fn take_kept_messages(&self) -> Vec<(SourceId, Envelope)> {
        let mut jobs = self.kept(|kept| kept.deferred.take_all());
        jobs.extend(self.take_own_urgent());
        let claim = |(code, mut carried): (Code, Envelope)| {
            take_message(Job { target: self, code: code.0, message: &mut carried })
        };
        jobs.into_iter().filter_map(claim).map(|(code, message)| (code.source(), message)).collect()
    }

    /// The agent's last job has ended.
    #[cold]
    pub(super) fn discard_all_kept(&self) {
        let Ok(keep_alive) = self.keep_alive() else { return };
        context::enter(&keep_alive, || {
            for (_, mut message) in self.take_batched_messages().chain(self.take_kept_messages()) {
                self.header.drop_message(&mut message, Reason::Discarded);
            }
        });
    }

    fn discard_kept(&self, code: Code, carried: &mut Envelope) {
        if code.kind() != Kind::System
            && let Some((_, mut message)) = take_message(Job { target: self, code: code.0, message: carried })
        {
            self.header.drop_message(&mut message, Reason::Discarded);
        }
    }
}
