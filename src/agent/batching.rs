//! Handlers that take a batch.
//!
//! A message joins the agent's open batch in place of being handled. The batch ends when it is full or old enough, and
//! before any other callback of the agent. So the order of messages holds, and the state and the subscriptions are
//! those that it began with.
//!
//! Invariant: while a batch is open, its timer runs or a job that ends it is queued. In a drain it is the job.

use std::sync::Arc;

use super::code::Code;
use super::data::{Agent, Exclusive, HAS_BATCHES, PAUSING, REORDERS};
use super::job::TICKET;
use super::kept::{KeptJob, OpenBatch};
use super::state_tree::StateId;
use super::subscriptions::Action;
use super::table::{BatchRule, Key, Transition};
use crate::error::{Result, Status, at_most};
use crate::mbox::{MAX_CAPACITY, MboxHeader, SourceId};
use crate::message::{Attempt, Envelope, RawCallback, Tag, Type};
use crate::metrics::Reason;
use crate::sync::{SpinLock, context};
use crate::sys::clock::NEVER;

/// When a batch ends, and what gets it.
pub struct BatchSpec<F> {
    pub max_count: usize,
    /// From when its first message joined. With 0, it takes what waits at that time.
    pub max_age: u64,
    pub handler: F,
}

impl Exclusive<'_> {
    /// `action` has no handler of its own.
    pub fn subscribe_batch(
        &self,
        from: Option<&MboxHeader>,
        ty: &'static Type,
        state: StateId,
        action: Action,
        spec: BatchSpec<impl Fn(&mut [Envelope]) -> Result + Send + Sync + 'static>,
    ) -> Result {
        let BatchSpec { max_count, max_age, handler } = spec;
        if max_count == 0 {
            return Err(Status::Invalid.because("a batch's count is 0, and must be at least 1"));
        }
        at_most("a batch's count", max_count, MAX_CAPACITY)?;
        if action.thread_safe || action.transition == Transition::Transfer {
            return Err(Status::Invalid.because("a handler of batches is exclusive, and is no transfer"));
        }
        // The last message takes the way of any other to the handler, where the earlier ones wait for it.
        let earlier = Arc::<SpinLock<Vec<Envelope>>>::default();
        let rule = BatchRule { max_count, max_age, earlier: earlier.clone() };
        let handler = RawCallback::boxed(move |last: &mut Envelope| {
            let mut messages = std::mem::take(&mut *earlier.lock());
            messages.push(last.take());
            let attempts: Vec<_> = messages.iter().filter_map(Attempt::begin).collect();
            let outcome = handler(&mut messages);
            attempts.into_iter().for_each(|attempt| attempt.end(&outcome));
            outcome
        });
        self.subscribe(from, Some(ty), state, Action { handler: Some(handler), ..action })?;
        let key = Key {
            ty: Some(ty),
            source: self.source(from)?.id(),
            state: self.with(|behaviour| behaviour.index_or_any(state))?,
        };
        self.with(|behaviour| behaviour.ordering_mut().batch_rules.push((key, rule)));
        self.mailbox().set(HAS_BATCHES | REORDERS);
        Ok(())
    }

    /// The subscription has been removed.
    pub(super) fn forget_batch_rule(&self, key: Key) {
        if self.mailbox().is(HAS_BATCHES) {
            self.with(|behaviour| behaviour.ordering_mut().batch_rules.retain(|(own, _)| *own != key));
        }
    }

    /// If such a message has a handler of batches now: its rule, and whether it writes to the payloads.
    fn batch_rule(&self, source: SourceId, ty: &'static Type) -> Option<(BatchRule, bool)> {
        self.handlers(|table| {
            self.with(|behaviour| {
                let found = behaviour.find(table, source, ty)?;
                let takes_it = |key: Key| ty.and_bases().any(|ty| key.ty == Some(ty));
                let is_found = |key| takes_it(key) && table.get(key).is_some_and(|own| std::ptr::eq(own, found));
                let (_, rule) = behaviour.ordering().batch_rules.iter().find(|(key, _)| is_found(*key))?;
                Some((rule.clone(), found.mutable))
            })
        })
    }

    /// Whether `try_collect` would open a batch for the message.
    pub(super) fn opens_batch(&self, source: SourceId, message: &Envelope) -> bool {
        let rule = message.ty().filter(|_| self.mailbox().is(HAS_BATCHES)).and_then(|ty| self.batch_rule(source, ty));
        rule.is_some_and(|(_, mutable)| !mutable || message.is_ownable())
    }

    /// Takes a claimed message into the open batch or a new one, or defers it. Returns false if it is to be handled by
    /// itself.
    pub(super) fn try_collect(&self, source: SourceId, message: &mut Envelope) -> bool {
        let agent = self.mailbox();
        let Some(ty) = message.ty().filter(|ty| self.receiver_of(source, ty).is_none()) else { return false };
        if !agent.batch_filter(source)(Tag::of(message)) {
            // One is still open only if the message is not what its job promised, as after a replacement by key.
            self.end_batch();
            if agent.kept(|kept| kept.deferred.is_deferred(ty)) {
                agent.count_kept();
                agent.defer(Code(source.0), message);
                return true;
            }
            let rule = self.batch_rule(source, ty).filter(|(_, mutable)| !mutable || message.is_ownable());
            let Some((rule, mutable)) = rule else { return false };
            let max_count = rule.max_count;
            agent.open_batch(
                OpenBatch { source, ty, max_count, mutable, messages: Vec::new(), timer: None },
                rule.max_age,
            );
        }
        agent.count_kept();
        let is_full = agent.kept(|kept| {
            let batch = kept.batch.as_mut().expect("one is open");
            batch.messages.push(message.take());
            batch.messages.len() >= batch.max_count
        });
        if is_full {
            self.end_batch();
        }
        true
    }

    /// Gives the open batch to its handler, if there is one.
    pub(super) fn end_batch(&self) {
        let agent = self.mailbox();
        let Some(OpenBatch { source, ty, mut messages, .. }) = agent.take_batch() else { return };
        messages.retain_mut(|message| agent.header.on_dequeue(message));
        let claims: Vec<_> = messages.iter_mut().filter_map(Envelope::take_claims).collect();
        let Some(mut last) = messages.pop() else { return };
        let Some((rule, _)) = self.batch_rule(source, ty) else {
            // The dead-letter hook has just changed the agent.
            return messages
                .iter_mut()
                .chain([&mut last])
                .for_each(|message| agent.header.drop_message(message, Reason::NoHandler));
        };
        messages.iter().for_each(|message| agent.header.on_read(message));
        let count = messages.len() as u64 + 1;
        *rule.earlier.lock() = messages;
        let count_handled = || {
            agent.progress.handled.add(count);
            claims.iter().filter_map(|claims| claims.receipt.as_ref()).for_each(|receipt| receipt.on_handled());
        };
        let mut invoke = || agent.invoke(&agent.header, source, &mut last, &self.to_access(), count_handled);
        // In a drain, a loop through this handler must still be found.
        match claims.iter().rev().find_map(|claims| claims.cause.as_ref()) {
            Some(cause) => context::enter(cause, invoke),
            None => invoke(),
        }
    }
}

impl Agent {
    #[inline]
    pub(super) fn has_open_batch(&self) -> bool {
        self.is(HAS_BATCHES) && self.kept(|kept| kept.batch.is_some())
    }

    /// Tells which messages from `source` join the batch that is open now.
    pub(super) fn batch_filter(&self, source: SourceId) -> impl Fn(Tag) -> bool {
        let open = self.kept(|kept| kept.batch.as_ref().map(|batch| (batch.source, batch.ty, batch.mutable)));
        move |tag| {
            open.is_some_and(|(own, ty, mutable)| {
                own == source && tag.ty() == Some(ty) && (!mutable || tag.is_ownable())
            })
        }
    }

    fn open_batch(&self, mut batch: OpenBatch, max_age: u64) {
        let (ty, number) = (batch.ty, self.kept(|kept| kept.batches_opened) + 1);
        if batch.max_count > 1 {
            // No timer counts during a stop.
            let may_wait = max_age != 0 && !self.is_restricted();
            if may_wait && max_age < NEVER {
                let agent = self.retain();
                let end = Box::new(move || agent.queue_end_of_batch(ty, number));
                batch.timer = self.header.env.timers.call_later(max_age, end).ok();
            }
            if !may_wait || (max_age < NEVER && batch.timer.is_none()) {
                self.queue_end_of_batch(ty, number);
            }
        }
        self.kept(|kept| (kept.batch, kept.batches_opened) = (Some(batch), number));
    }

    /// For an agent that has begun to drain, so that what the handler sends on is part of the drain.
    #[inline]
    pub(super) fn end_batch_soon(&self) {
        if self.is(HAS_BATCHES)
            && let Some((ty, number)) = self.open_batch_id()
        {
            self.queue_end_of_batch(ty, number);
        }
    }

    fn open_batch_id(&self) -> Option<(&'static Type, u64)> {
        self.kept(|kept| Some((kept.batch.as_ref()?.ty, kept.batches_opened)))
    }

    fn queue_end_of_batch(&self, ty: &'static Type, number: u64) {
        let mut carried = TICKET.wrap((ty, number));
        // A closed mailbox still has its finish, which ends the batch first.
        if let Ok(backlog) = self.lock_past_stop(&mut carried) {
            backlog.push(Code::END_OF_BATCH.0, &mut carried);
        }
    }

    /// The job that ends the open batch.
    pub(super) fn end_of_batch(&self) -> Option<KeptJob<Arc<Agent>>> {
        Some(KeptJob { agent: self.retain(), code: Code::END_OF_BATCH, carried: TICKET.wrap(self.open_batch_id()?) })
    }

    /// Runs such a job. Without access it has been discarded.
    pub(super) fn on_end_of_batch(&self, number: u64, access: Option<&Exclusive>) {
        if self.is(PAUSING) || self.open_batch_id().is_none_or(|(_, open)| open != number) {
            return;
        }
        match access {
            Some(access) => access.end_batch(),
            None => self
                .take_batched_messages()
                .for_each(|(_, mut message)| self.header.drop_message(&mut message, Reason::Discarded)),
        }
    }

    /// Its messages no longer count as waiting.
    pub(super) fn take_batch(&self) -> Option<OpenBatch> {
        let mut batch = self.kept(|kept| kept.batch.take())?;
        batch.timer = None;
        batch.messages.iter().for_each(|_| self.count_taken(true));
        Some(batch)
    }
}
