//! The way into an agent: filters, then limits, then the mailbox.

use std::sync::Arc;

use super::code::Code;
use super::data::{Agent, Exclusive, HAS_FILTERS, HAS_LIMITS, KeepAlive, PAUSING, REORDERS};
use super::quota::{AppliedLimit, Both, LimitScope};
use super::subscriptions::Source;
use crate::error::{Result, Status};
use crate::io::Poller;
use crate::mbox::{FilterFn, Limit, MboxHeader, MboxImpl, Offer, SourceId, Subscriber};
use crate::message::{Attendance, Envelope, Type};
use crate::metrics::{EventKind, Metrics, Reason};
use crate::sync::context;
use crate::sys::blocks;

impl Exclusive<'_> {
    /// Replaces or removes the filter on one type from one mbox, which is the direct one if `from` is `None`.
    pub fn set_filter(&self, from: Option<&MboxHeader>, ty: &'static Type, filter: Option<Arc<FilterFn>>) -> Result {
        self.check_is_active()?;
        let source = self.source(from)?;
        if matches!(source, Source::Chain(_)) {
            return Err(Status::Invalid.because("an mchain takes no filter, because each message has one reader"));
        }
        let key = (source.id(), ty);
        let Some(filter) = filter else {
            self.mailbox().remove_filter(key);
            return Ok(());
        };
        let watch = if let Source::Topic(topic) = &source {
            let agent = Arc::downgrade(&self.mailbox().retain());
            Some(topic.on_release(move || {
                // An agent that has ended removes its filters itself, before its coop is said to have ended.
                if let Some(agent) = agent.upgrade()
                    && let Ok(keep_alive) = agent.keep_alive()
                {
                    context::enter(&keep_alive, || agent.remove_filter(key));
                }
            }))
        } else {
            None
        };
        let replaced = self.mailbox().cold().filters.lock().insert(key, (filter, watch));
        drop(replaced);
        self.mailbox().set(HAS_FILTERS);
        Ok(())
    }

    pub fn set_limit(&self, scope: LimitScope, limit: Limit) -> Result {
        limit.validate()?;
        if self.mailbox().is_sealed() {
            return Err(Status::WrongContext
                .because("limits are set before the coop is registered; after that one can only be changed"));
        }
        self.mailbox().limits().set(scope, limit)?;
        self.mailbox().set(HAS_LIMITS);
        Ok(())
    }
}

impl MboxImpl for Agent {
    #[inline]
    fn header(&self) -> &MboxHeader {
        &self.header
    }

    fn kind(&self) -> &'static str {
        "agent"
    }

    fn accept(&self, message: &mut Envelope) -> Result {
        if self.is(HAS_FILTERS | HAS_LIMITS) || message.has_metadata() || self.header.env.is_watching_sends() {
            return self.accept_with_care(message);
        }
        self.store(Code(SourceId::DIRECT.0), message)
    }

    fn needs_this_thread(&self) -> bool {
        self.is_held_up_by_this_thread()
    }

    fn is_closed(&self) -> bool {
        self.is_closed_to_this_thread()
    }

    fn room(&self, ty: &'static Type) -> Option<usize> {
        let (_, limits) = self.rules_for(Code(SourceId::DIRECT.0), ty);
        Some(limits.iter().flatten().map(AppliedLimit::room).fold(usize::MAX, usize::min))
    }

    fn room_for_any(&self) -> usize {
        let limit = if self.is(HAS_LIMITS) { self.limits().applied_to_all() } else { None };
        limit.map_or(usize::MAX, |limit| limit.room())
    }

    fn address(&self) -> Option<&MboxHeader> {
        Some(self.direct_mbox())
    }

    fn poller(&self) -> Option<Arc<Poller>> {
        self.executor_ref()?.executor.poller().cloned()
    }

    fn lane(&self, ty: &Type) -> Option<&Metrics> {
        self.executor_ref()?.executor.lane(self, ty)
    }
}

impl Subscriber for Agent {
    fn offer(&self, source: SourceId, message: &mut Envelope) -> Offer {
        self.header.offer_from(self.take_in(source, message), message)
    }

    fn room(&self, ty: &'static Type) -> Option<usize> {
        MboxImpl::room(self, ty)
    }

    fn drop_as_closed(&self, message: &mut Envelope) {
        self.header.drop_message(message, Reason::Closed);
    }

    fn needs_this_thread(&self) -> bool {
        self.is_held_up_by_this_thread()
    }
}

impl Agent {
    /// For any thread. The messages that wait stay, even beyond a lower capacity.
    pub fn change_limit(&self, scope: LimitScope, limit: Limit) -> Result {
        limit.validate()?;
        let closed = || Status::Closed.because("the agent is closed");
        let _keep_alive = self.keep_alive().map_err(|_| closed())?;
        let rule = if self.is(HAS_LIMITS) { self.limits().rule(scope) } else { None };
        let rule =
            rule.ok_or_else(|| Status::Invalid.because("the agent has no such limit to change: set one in its draft"))?;
        let had_wait = self.limits().has_wait();
        let backlog = self.lock(true).map_err(|_| closed())?;
        let replaced = self.limits().change(rule, limit);
        drop((backlog, replaced));
        self.wake_waiting_senders();
        if !had_wait && self.limits().has_wait() {
            // The worker may just be freeing a slot in the way that wakes nobody.
            self.after_backlog(Agent::wake_waiting_senders);
        }
        Ok(())
    }

    #[inline(never)]
    fn accept_with_care(&self, message: &mut Envelope) -> Result {
        if message.is_plain_request() && !self.is(HAS_FILTERS | HAS_LIMITS) && !self.header.env.is_watching_sends() {
            self.attend_to(message);
            return self.store(Code(SourceId::DIRECT.0), message);
        }
        if !self.take_in(SourceId::DIRECT, message)? {
            // The filter left the message with no receiver.
            self.header.drop_message(message, Reason::NoSubscriber);
        }
        Ok(())
    }

    fn remove_filter(&self, key: (SourceId, &'static Type)) {
        let mut filters = self.cold().filters.lock();
        let removed = filters.remove(&key);
        if let Some(capacity) = blocks::shrunk_capacity(filters.len(), filters.capacity()) {
            filters.shrink_to(capacity);
        }
        drop(filters);
        drop(removed);
    }

    pub(super) fn remove_filters(&self) {
        drop(self.cold.get().map(|cold| std::mem::take(&mut *cold.filters.lock())));
    }

    /// Returns false if a filter turned the message away.
    #[inline(always)]
    pub(super) fn take_in(&self, source: SourceId, message: &mut Envelope) -> Result<bool> {
        if self.is(HAS_FILTERS | HAS_LIMITS) || message.has_metadata() {
            return self.take_in_by_rules(source, message);
        }
        self.admit(Code(source.0), message).map(|()| true)
    }

    #[inline(never)]
    fn take_in_by_rules(&self, source: SourceId, message: &mut Envelope) -> Result<bool> {
        let ty = message.ty().ok_or(Status::Invalid)?;
        let (code, mut limits) = self.rules_for(Code(source.0), ty);
        if self.is(PAUSING) {
            self.lift_limits_with_callbacks(&mut limits);
        }
        let has_callbacks = self.is(HAS_FILTERS) || limits.iter().flatten().any(|limit| limit.rule.has_key());
        let keep_alive = if has_callbacks { self.keep_alive_unless_paused()? } else { None };
        if let Some(keep_alive) = keep_alive {
            let judge = || self.judge(source, ty, message, &mut limits).inspect_err(|error| self.fail(Some(ty), error));
            // A filter may send, and so be part of a loop.
            match context::hop(self.cold(), || context::enter(&keep_alive, judge)) {
                Some(Ok(true)) => {}
                Some(Ok(false)) => {
                    self.header.trace(EventKind::Filtered, message);
                    return Ok(false);
                }
                unjudged => {
                    self.header.drop_message(message, unjudged.map_or(Reason::TooManyHops, |_| Reason::Failed));
                    return Ok(true);
                }
            }
        }
        if !code.goes_first() && self.try_follow_parked(source, &limits, message) {
            return Ok(true);
        }
        self.attend_to(message);
        match limits {
            [None, None] if !code.goes_first() => self.admit(code, message)?,
            _ => self.admit_within(&limits, code, ty, message)?,
        }
        Ok(true)
    }

    /// The limits that a message is under, and its code, which goes first if its type is urgent.
    #[inline(always)]
    pub(super) fn rules_for(&self, code: Code, ty: &'static Type) -> (Code, Both<AppliedLimit<'_>>) {
        if !self.is(HAS_LIMITS) {
            return (code, [None, None]);
        }
        if self.is(REORDERS) && self.limits().is_urgent(ty) {
            return (code.going_first(), self.limits().applied_to_urgent(ty));
        }
        (code, self.limits().applied_to(ty))
    }

    /// Notes that a request is with an agent that will get to it.
    #[inline(always)]
    pub(super) fn attend_to(&self, message: &mut Envelope) {
        if let Some(request) = message.request().filter(|_| self.is_sealed()) {
            message.metadata_mut().claims.attendance = Some(Attendance::new(request));
        }
    }

    /// `None` for a life that has ended and keeps its mailbox for the next one. It has no callbacks any more.
    pub(super) fn keep_alive_unless_paused(&self) -> Result<Option<KeepAlive<'_>>> {
        self.keep_alive().map(Some).or_else(|closed| if self.is(PAUSING) { Ok(None) } else { Err(closed) })
    }

    /// For a message that is about to be handled. A filter that fails turns it away.
    pub(super) fn passes_filter(&self, source: SourceId, message: &Envelope) -> bool {
        let Some(ty) = message.ty() else { return false };
        self.filter(source, ty, message).inspect_err(|error| self.fail(Some(ty), error)).unwrap_or(false)
    }

    fn filter(&self, source: SourceId, ty: &'static Type, message: &Envelope) -> Result<bool> {
        if !self.is(HAS_FILTERS) {
            return Ok(true);
        }
        let filters = self.cold().filters.lock();
        let filter = ty.and_bases().find_map(|ty| filters.get(&(source, ty))).map(|(filter, _)| filter.clone());
        drop(filters);
        filter.map_or(Ok(true), |filter| filter(message).map_err(|error| error.within("a filter")))
    }

    /// Runs the filter and, if the message passes, the key functions.
    pub(super) fn judge(
        &self,
        source: SourceId,
        ty: &'static Type,
        message: &Envelope,
        limits: &mut Both<AppliedLimit>,
    ) -> Result<bool> {
        if !self.filter(source, ty, message)? {
            return Ok(false);
        }
        for applied in limits.iter_mut().flatten().filter(|applied| applied.rule.has_key()) {
            if let Some(limit) = applied.rule.limit.get()
                && let Some(key) = &limit.key
            {
                applied.key = Some(key(message).map_err(|error| error.within("a limit's key"))?);
            }
        }
        Ok(true)
    }
}
