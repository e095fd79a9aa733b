//! The way into an agent: filters, then limits, then the mailbox.
//!
//! Invariant: a sender pins the agent while it runs or holds a rule, so no filter, key or transform runs, and none is
//! destroyed, after the agent's coop has ended.

use std::sync::Arc;

use foldhash::HashMap;

use super::bounded::{Both, Terms};
use super::job::Job;
use super::{Agent, CLOSED, Editor, LIVE, RULED};
use crate::error::{Result, Status};
use crate::ledger::{Account, EventKind, Reason};
use crate::mbox::{FilterFn, Limit, Port, Sink, SourceId, Subscriber};
use crate::message::{Envelope, Type};
use crate::sys::clock::Deadline;
use crate::wait::scope::{self, Role};
use crate::wait::{block_until, hook};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LimitScope {
    Type(&'static Type),
    /// Each type that has no limit of its own, counted apart.
    EachType,
    Mailbox,
}

#[derive(Default)]
pub(super) struct Rules {
    filters: HashMap<(SourceId, &'static Type), Arc<FilterFn>>,
    limits: HashMap<LimitScope, Arc<Limit>>,
}

impl Rules {
    fn find(&self, source: SourceId, ty: &'static Type) -> (Option<Arc<FilterFn>>, Both<Arc<Limit>>) {
        let limit = |scope| self.limits.get(&scope).cloned();
        let of_type = limit(LimitScope::Type(ty)).or_else(|| limit(LimitScope::EachType));
        (self.filters.get(&(source, ty)).cloned(), [of_type, limit(LimitScope::Mailbox)])
    }
}

impl Editor<'_> {
    /// Replaces or removes the filter on one type from one mbox, which is the direct one if `from` is `None`.
    pub fn set_filter(&self, from: Option<&Port>, ty: &'static Type, filter: Option<Arc<FilterFn>>) -> Result {
        self.check_is_active()?;
        let source = self.source(from)?;
        if source.chain().is_some() {
            return Err(Status::Invalid.because("an mchain takes no filter, because each message has one reader"));
        }
        let (key, mut rules) = ((source.id(), ty), self.agent.rare().rules.lock());
        let replaced = match filter {
            Some(filter) => rules.filters.insert(key, filter),
            None => rules.filters.remove(&key),
        };
        drop((rules, replaced));
        self.agent.raise(RULED);
        Ok(())
    }

    pub fn set_limit(&self, scope: LimitScope, limit: Limit) -> Result {
        limit.validate()?;
        if self.agent.has(LIVE) {
            return Err(Status::WrongContext.because("limits are set before the coop is registered"));
        }
        let mut rules = self.agent.rare().rules.lock();
        if rules.limits.contains_key(&scope) {
            return Err(Status::Exists.because("the agent has such a limit already"));
        }
        rules.limits.insert(scope, Arc::new(limit));
        self.agent.raise(RULED);
        Ok(())
    }
}

impl Sink for Agent {
    #[inline]
    fn port(&self) -> &Port {
        &self.port
    }

    fn accept(&self, message: &mut Envelope) -> Result {
        if !self.has(RULED) {
            return self.store(SourceId::DIRECT, message);
        }
        if !self.accept_by_rules(SourceId::DIRECT, message)? {
            // The filter left the message with no receiver.
            self.port.drop_message(message, Reason::NoSubscriber);
        }
        Ok(())
    }

    fn needs_this_thread(&self) -> bool {
        let holds_the_gate = |running: &Agent, role| match role {
            Role::Exclusive => std::ptr::eq(running.mailbox(), self.mailbox()),
            Role::Shared => std::ptr::eq(running.mailbox(), self.mailbox()) && !running.parallel,
            Role::Serving => false,
        };
        scope::any(holds_the_gate) || self.is_bound_to_this_thread()
    }

    fn lane(&self, ty: &Type) -> Option<&Account> {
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
            self.port.drop_if_refused(Err(refusal), message);
            true
        })
    }

    fn needs_this_thread(&self) -> bool {
        Sink::needs_this_thread(self)
    }
}

impl Agent {
    pub(super) fn remove_filters(&self) {
        drop(self.rare.get().map(|rare| std::mem::take(&mut rare.rules.lock().filters)));
    }

    #[inline(always)]
    fn store(&self, source: SourceId, message: &mut Envelope) -> Result {
        if self.port.check_in(message, None) { self.mailbox().store(self, source, message) } else { Ok(()) }
    }

    /// Returns false if a filter turned the message away.
    #[inline(never)]
    fn accept_by_rules(&self, source: SourceId, message: &mut Envelope) -> Result<bool> {
        let ty = message.ty().ok_or(Status::Invalid)?;
        let _pin = self.pin().ok_or(Status::Closed)?;
        scope::enter(self, Role::Serving, || {
            let (filter, limits) = self.rare().rules.lock().find(source, ty);
            match judge(message, filter.as_deref(), &limits) {
                Err(error) => {
                    self.fail(Some(ty), &error);
                    self.port.drop_message(message, Reason::Failed);
                }
                Ok(None) => {
                    self.port.trace(EventKind::Filtered, message);
                    return Ok(false);
                }
                Ok(Some([None, None])) => self.store(source, message)?,
                Ok(Some(terms)) => self.store_within(terms, source, ty, message)?,
            }
            Ok(true)
        })
    }

    fn store_within(&self, terms: Both<Terms>, source: SourceId, ty: &'static Type, message: &mut Envelope) -> Result {
        let max_age = terms.iter().flatten().filter_map(|terms| terms.limit.max_age).min();
        if !self.port.check_in(message, max_age) {
            return Ok(());
        }
        let limit = |which: usize| terms[which].expect("only a limit keeps a message out").limit;
        let mut has_waited = terms.map(|terms| terms.is_none_or(|terms| terms.limit.patience() == 0));
        let mut deadlines = [None, None];
        let outcome = loop {
            let full = match self.try_store(terms, has_waited, source, ty, message) {
                Ok(None) => return Ok(()),
                Ok(Some(full)) => full,
                Err(closed) => break closed,
            };
            if has_waited[full] {
                return limit(full).overflow(&self.port, message, |error| self.fail(Some(ty), error));
            }
            if Sink::needs_this_thread(self) {
                if matches!(limit(full).overflow, crate::mbox::Overflow::Refuse) {
                    break Status::WouldDeadlock.because("the mailbox is full, and only this thread could make room");
                }
                has_waited[full] = true;
                continue;
            }
            let deadline = *deadlines[full].get_or_insert_with(|| Deadline::after(limit(full).wait));
            let changed =
                || self.has(CLOSED) || self.mailbox().lock().bounded().plan(self, ty, terms, has_waited) != Err(full);
            match self.wait_for_room(deadline, changed) {
                Ok(in_time) => has_waited[full] = !in_time,
                Err(interrupted) => break interrupted,
            }
        };
        self.port.cancel_check_in(message);
        Err(outcome)
    }

    fn wait_for_room(&self, deadline: Deadline, changed: impl Fn() -> bool) -> Result<bool> {
        scope::interruptibly(|stop| {
            let stopped = || stop.is_some_and(|stop| stop.is_set());
            let lists = [Some(&self.rare().room), stop.map(|stop| &stop.waiters)];
            let wait = |slice| block_until(lists.into_iter().flatten(), slice, || changed() || stopped());
            let in_time = hook::around(deadline, wait)?;
            if stopped() && !changed() { Err(Status::Interrupted.into()) } else { Ok(in_time) }
        })
    }

    /// Returns which limit keeps the message out, if one does.
    fn try_store(
        &self,
        terms: Both<Terms>,
        has_waited: [bool; 2],
        source: SourceId,
        ty: &'static Type,
        message: &mut Envelope,
    ) -> Result<Option<usize>> {
        let mut backlog = self.mailbox().lock();
        if self.has(CLOSED) {
            return Err(Status::Closed.into());
        }
        let bounded = backlog.bounded();
        let victims = match bounded.plan(self, ty, terms, has_waited) {
            Ok(victims) => {
                victims.map(|victim| victim.and_then(|(number, reason)| Some((bounded.remove(number)?, reason))))
            }
            Err(full) => return Ok(Some(full)),
        };
        self.count_removed(victims.iter().flatten().count() as u64);
        bounded.push(Job::message(self, source, message), terms);
        self.count_queued();
        self.mailbox().publish(self, backlog);
        for (mut victim, reason) in victims.into_iter().flatten() {
            // It may have been of another type, for which a sender waits.
            self.rare().room.wake_all();
            self.port.drop_message(&mut victim.message, reason);
        }
        Ok(None)
    }
}

/// Runs the filter and the key functions. `None` if the filter turns the message away.
fn judge<'a>(
    message: &Envelope,
    filter: Option<&FilterFn>,
    limits: &'a Both<Arc<Limit>>,
) -> Result<Option<Both<Terms<'a>>>> {
    if !filter.map_or(Ok(true), |filter| filter(message))? {
        return Ok(None);
    }
    let mut terms = [None, None];
    for (terms, limit) in terms.iter_mut().zip(limits) {
        if let Some(limit) = limit {
            *terms = Some(Terms { limit, key: limit.key.as_ref().map(|key| key(message)).transpose()? });
        }
    }
    Ok(Some(terms))
}
