//! The way into an agent: filters, then limits, then the mailbox.
//!
//! Invariants:
//! - A sender pins the agent while it runs or holds a callback, so no filter, key or transform runs, and none is
//!   destroyed, after the agent's coop has ended.
//! - Where no limit evicts, a message takes its slots and then waits like any other. Otherwise it is held in the
//!   bounded backlog.

use std::sync::Arc;

use foldhash::HashMap;

use super::job::Job;
use super::quota::{Both, LimitScope, Limits, Quota, Terms};
use super::{Agent, CLOSED, Editor, FILTERS, LIVE, OVERLAPS, Pin, RULED};
use crate::error::{Result, Status};
use crate::mbox::{FilterFn, Limit, MboxHeader, MboxImpl, SourceId, Subscriber};
use crate::message::{Envelope, Type};
use crate::metrics::{EventKind, Metrics, Reason};
use crate::sync::context::{self, Role};
use crate::sync::{OnStop, Wait, wait};
use crate::sys::clock::Deadline;

pub(super) type Filters = HashMap<(SourceId, &'static Type), Arc<FilterFn>>;

impl Editor<'_> {
    /// Replaces or removes the filter on one type from one mbox, which is the direct one if `from` is `None`.
    pub fn set_filter(&self, from: Option<&MboxHeader>, ty: &'static Type, filter: Option<Arc<FilterFn>>) -> Result {
        self.check_is_active()?;
        let source = self.source(from)?;
        if source.chain().is_some() {
            return Err(Status::Invalid.because("an mchain takes no filter, because each message has one reader"));
        }
        let (key, mut filters) = ((source.id(), ty), self.agent.rare().filters.lock());
        let replaced = match filter {
            Some(filter) => filters.insert(key, filter),
            None => filters.remove(&key),
        };
        drop((filters, replaced));
        self.agent.raise(RULED | FILTERS);
        Ok(())
    }

    pub fn set_limit(&self, scope: LimitScope, limit: Limit) -> Result {
        limit.validate()?;
        if self.agent.has(LIVE) {
            return Err(Status::WrongContext.because("limits are set before the coop is registered"));
        }
        let limits = self.agent.rare().limits.get_or_init(Arc::default);
        self.with(|behaviour| behaviour.more().limits = Some(limits.clone()));
        limits.set(scope, limit)?;
        self.agent.raise(RULED);
        Ok(())
    }
}

impl Job {
    /// Frees the slots of a limited message, and takes it. `None` if it was evicted.
    #[inline]
    pub(super) fn claim(&mut self, limits: &Limits) -> Option<Job> {
        let agent = self.agent();
        if self.is_held() {
            return agent.mailbox().claim(self);
        }
        // Counted first, so that the sender who gets the slot does not see a depth above the limit.
        agent.taken.add_one(!agent.has(OVERLAPS));
        limits.visit(self, Quota::free);
        limits.room.notify_all();
        Some(self.take())
    }
}

impl MboxImpl for Agent {
    #[inline]
    fn header(&self) -> &MboxHeader {
        &self.header
    }

    fn accept(&self, message: &mut Envelope) -> Result {
        if !self.has(RULED) {
            return self.store(SourceId::DIRECT, message);
        }
        if !self.accept_by_rules(SourceId::DIRECT, message)? {
            // The filter left the message with no receiver.
            self.header.drop_message(message, Reason::NoSubscriber);
        }
        Ok(())
    }

    fn needs_this_thread(&self) -> bool {
        let holds_the_gate = |scope: &dyn context::Scope, role| {
            let is_alone = role == Role::Exclusive || (role == Role::Shared && !self.parallel);
            (is_alone && scope.holds_up(self.mailbox_address())).then_some(())
        };
        context::Context::with(|context| context.find_frame(holds_the_gate)).is_some() || self.is_bound_to_this_thread()
    }

    fn lane(&self, ty: &Type) -> Option<&Metrics> {
        self.executor_if_bound()?.lane(self, ty)
    }
}

impl Subscriber for Agent {
    fn offer(&self, source: SourceId, message: &mut Envelope) -> bool {
        let passed = if self.has(RULED) {
            self.accept_by_rules(source, message)
        } else {
            self.store(source, message).map(|()| true)
        };
        passed.unwrap_or_else(|refusal| {
            self.header.drop_if_refused(Err(refusal), message);
            true
        })
    }

    fn needs_this_thread(&self) -> bool {
        MboxImpl::needs_this_thread(self)
    }
}

impl Agent {
    pub(super) fn remove_filters(&self) {
        drop(self.rare.get().map(|rare| std::mem::take(&mut *rare.filters.lock())));
    }

    #[inline(always)]
    fn store(&self, source: SourceId, message: &mut Envelope) -> Result {
        if self.header.on_enqueue(message, None) { self.mailbox().store(self, source, message) } else { Ok(()) }
    }

    /// For an agent that has one.
    #[inline]
    pub(super) fn limits(&self) -> &Limits {
        self.rare().limits.get().expect("the agent has a limit")
    }

    /// Returns false if a filter turned the message away.
    #[inline(never)]
    fn accept_by_rules(&self, source: SourceId, message: &mut Envelope) -> Result<bool> {
        let ty = message.ty().ok_or(Status::Invalid)?;
        let mut terms = self.rare().limits.get().map_or([None, None], |limits| limits.terms(ty));
        if self.has(FILTERS) || terms.iter().flatten().any(|terms| terms.rule.has_key) {
            let is_wanted = self.serve(|pin| {
                let verdict = self.judge(source, ty, message, &mut terms, pin);
                Ok(verdict.inspect_err(|error| self.fail(Some(ty), error)).ok())
            })?;
            if is_wanted != Some(true) {
                match is_wanted {
                    Some(_) => self.header.trace(EventKind::Filtered, message),
                    None => self.header.drop_message(message, Reason::Failed),
                }
                return Ok(is_wanted.is_none());
            }
        }
        match terms {
            [None, None] => self.store(source, message)?,
            _ => self.store_within(&terms, source, ty, message)?,
        }
        Ok(true)
    }

    /// Runs the agent's callbacks on a sender's thread.
    #[inline]
    fn serve<R>(&self, call: impl FnOnce(&Pin) -> Result<R>) -> Result<R> {
        let pin = self.pin().ok_or(Status::Closed)?;
        context::enter(self, || call(&pin))
    }

    /// Runs the filter and, if the message passes, the key functions.
    #[inline]
    fn judge(
        &self,
        source: SourceId,
        ty: &'static Type,
        message: &Envelope,
        terms: &mut Both<Terms>,
        pin: &Pin,
    ) -> Result<bool> {
        let filter = self.has(FILTERS).then(|| self.rare().filters.lock().get(&(source, ty)).cloned());
        if !filter.flatten().map_or(Ok(true), |filter| filter(message))? {
            return Ok(false);
        }
        for terms in terms.iter_mut().flatten() {
            // SAFETY: the rule and the pin are this agent's.
            terms.key = unsafe { terms.rule.limit(pin) }.key.as_ref().map(|key| key(message)).transpose()?;
        }
        Ok(true)
    }

    #[inline]
    fn store_within(&self, terms: &Both<Terms>, source: SourceId, ty: &'static Type, message: &mut Envelope) -> Result {
        let max_age = terms.iter().flatten().filter_map(|terms| terms.rule.max_age).min();
        if !self.header.on_enqueue(message, max_age) {
            return Ok(());
        }
        let is_patient = |terms: Terms| terms.rule.wait != 0 && context::may_wait();
        let mut has_waited = [0, 1].map(|which| !terms[which].is_some_and(is_patient));
        let mut deadlines = [None, None];
        let refusal = loop {
            let full = match self.try_store(terms, has_waited, source, ty, message) {
                Ok(None) => return Ok(()),
                Ok(Some(full)) => full,
                Err(closed) => break closed,
            };
            let rule = terms[full].expect("only a limit keeps a message out").rule;
            if has_waited[full] && rule.refuses {
                break Status::Full.into();
            } else if has_waited[full] {
                let on_failure = |error: &_| self.fail(Some(ty), error);
                match self
                    .serve(|pin| unsafe { rule.limit(pin) }.overflow(&self.header, message, Status::Full, on_failure))
                {
                    Ok(()) => return Ok(()),
                    Err(closed) => break closed,
                }
            } else if MboxImpl::needs_this_thread(self) {
                if rule.refuses {
                    break Status::WouldDeadlock.because("the mailbox is full, and only this thread could make room");
                }
                has_waited[full] = true;
            } else {
                let deadline = *deadlines[full].get_or_insert_with(|| Deadline::after(rule.wait));
                match self.wait_for_room(terms, has_waited, full, ty, deadline) {
                    Ok(in_time) => has_waited[full] = !in_time,
                    Err(interrupted) => break interrupted,
                }
            }
        };
        self.header.undo_enqueue(message);
        Err(refusal)
    }

    /// Returns whether the limit `full` stopped being in the way before the deadline.
    #[cold]
    fn wait_for_room(
        &self,
        terms: &Both<Terms>,
        has_waited: [bool; 2],
        full: usize,
        ty: &'static Type,
        deadline: Deadline,
    ) -> Result<bool> {
        let is_in_the_way = || {
            let mut backlog = self.mailbox().lock();
            if self.limits().evicts() {
                backlog.bounded().plan(ty, terms, has_waited) == Err(full)
            } else {
                first_full(terms) == Some(full)
            }
        };
        // The flag is set under the lock, so it is read after that has been taken.
        let changed = || !is_in_the_way() || self.has(CLOSED);
        let how = Wait::until(deadline).interruptible(OnStop::Interrupt).spinning(0);
        match wait([&self.limits().room], how, || changed().then_some(())) {
            Err(Status::Interrupted) => Err(Status::Interrupted.into()),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// Returns which limit keeps the message out, if one does.
    #[inline]
    fn try_store(
        &self,
        terms: &Both<Terms>,
        has_waited: [bool; 2],
        source: SourceId,
        ty: &'static Type,
        message: &mut Envelope,
    ) -> Result<Option<usize>> {
        let (mailbox, is_held) = (self.mailbox(), self.limits().evicts());
        let code = source.limited([terms[0].is_some(), terms[1].is_some()], is_held);
        let mut backlog = mailbox.lock();
        if self.has(CLOSED) {
            return Err(Status::Closed.into());
        }
        if !is_held {
            let full = first_full(terms);
            if full.is_none() {
                terms.iter().flatten().for_each(|terms| terms.quota.take());
                mailbox.append(self, backlog, code, message);
            }
            return Ok(full);
        }
        let bounded = backlog.bounded();
        let mut gone = match bounded.plan(ty, terms, has_waited) {
            Ok(victims) => bounded.store(Job::message(self, code, message), terms, victims),
            Err(full) => return Ok(Some(full)),
        };
        self.count_removed(gone.iter().flatten().count() as u64);
        self.count_queued();
        mailbox.publish(self, backlog);
        for (victim, reason) in gone.iter_mut().flatten() {
            // It may have been of another type, for which a sender waits.
            self.limits().room.notify_all();
            self.header.drop_message(&mut victim.message, *reason);
        }
        Ok(None)
    }
}

/// Under the mailbox's lock.
#[inline]
fn first_full(terms: &Both<Terms>) -> Option<usize> {
    terms.iter().position(|terms| terms.as_ref().is_some_and(Terms::is_full))
}
