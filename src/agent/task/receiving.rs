//! Waiting for the next message of a type.
//!
//! A task that has awaited a type stays *interested* in it until it ends. That keeps the agent subscribed to the mbox,
//! and keeps a message that comes between two waits from being lost.

use crate::agent::code::Code;
use crate::agent::data::{AWAITS_MESSAGES, Exclusive};
use crate::agent::state_tree::ANY;
use crate::agent::subscriptions::Source;
use crate::agent::table::Key;
use crate::agent::task_table::{Awaited, Continuation, Membership, Receivers, TaskEnd};
use crate::agent::waiter::{Outcome, Poll, Purpose, WaitKind};
use crate::error::{Result, Status};
use crate::mbox::{MboxHeader, SourceId};
use crate::message::{Envelope, Type};
use crate::metrics::{EventKind, Reason};

const KEPT_MEMBERSHIPS: usize = 8;

impl Exclusive<'_> {
    /// `from` is `None` for the direct mbox.
    pub fn wait_for_message(
        &self,
        from: Option<&MboxHeader>,
        ty: &'static Type,
        timeout: u64,
        then: Continuation,
    ) -> Result {
        self.check_is_active()?;
        let source = self.source(from)?;
        if matches!(source, Source::Chain(_)) {
            return Err(Status::Invalid.because("an mchain gives its next message, whatever its type: name none"));
        }
        if self.is_in_turn() {
            return Err(Status::WouldDeadlock.because(format_args!(
                "a handler of {} keeps its turn, so no {ty} can reach it: await that in a spawned task",
                self.mailbox().subject()
            )));
        }
        let (task, mut outcome) = (self.current_or_new_task(), Ok(()));
        self.enter_tasks(false, || {
            // Joining a topic may run user code.
            let was_running = self.tasks(|table| std::mem::replace(&mut table.task(task).is_running, true));
            outcome = self.take_interest(task, &source, from, ty);
            if outcome.is_ok() {
                let purpose =
                    Purpose { kind: WaitKind::Message, ty: Some(ty), other: from.map_or(0, MboxHeader::address) };
                self.add_wait(task, Awaited::Message(source.id(), ty), purpose, timeout, Some(then));
            }
            self.tasks(|table| table.task(task).is_running = was_running);
            self.settle(task);
        });
        outcome
    }

    fn take_interest(&self, task: u32, source: &Source, mbox: Option<&MboxHeader>, ty: &'static Type) -> Result {
        let (root, from) = (self.tasks(|table| table.root_of(task)), source.id());
        if self.tasks(|table| table.task(root).extras().interests.contains(&(from, ty))) {
            return Ok(());
        }
        let key = Key { ty: Some(ty), source: from, state: ANY };
        self.link(source, key).inspect_err(|_| self.unlink((from, Some(ty)), ANY))?;
        let mbox = mbox.filter(|_| from != SourceId::DIRECT).map(|mbox| Box::new(mbox.subject()));
        self.tasks(|table| {
            table.task(root).extras().interests.push((from, ty));
            match table.receivers_of(from, ty) {
                Some(receivers) => receivers.interested += 1,
                None => {
                    let (waits, kept) = Default::default();
                    table.extras().receivers.push(Receivers { from, mbox, ty, waits, kept, interested: 1 });
                }
            }
        });
        self.mailbox().set(AWAITS_MESSAGES);
        Ok(())
    }

    /// The running task's membership of an mchain, which `join` makes. The task keeps its last few between its waits.
    pub fn join_mchain(&self, chain: SourceId, join: impl FnOnce() -> Membership) -> Membership {
        let Some(root) = self.tasks(|table| table.current.map(|current| table.root_of(current))) else { return join() };
        let mut kept = self.tasks(|table| std::mem::take(&mut table.task(root).extras().memberships));
        let known = kept.iter().position(|(from, _)| *from == chain).map(|place| kept.remove(place).1);
        let membership = known.unwrap_or_else(join);
        let oldest = (kept.len() == KEPT_MEMBERSHIPS).then(|| kept.remove(0));
        kept.push((chain, membership.clone()));
        self.tasks(|table| table.task(root).extras().memberships = kept);
        drop(oldest);
        membership
    }

    pub(super) fn drop_interests(&self, interests: &[(SourceId, &'static Type)]) {
        let agent = self.mailbox();
        for &(from, ty) in interests {
            let (unwanted, is_last) = self.tasks(|table| {
                let receivers = table.receivers_of(from, ty).expect("it has an interest");
                receivers.interested -= 1;
                let unwanted =
                    if receivers.interested == 0 { std::mem::take(&mut receivers.kept) } else { Default::default() };
                table.extras().receivers.retain(|receivers| receivers.interested != 0);
                table.has_receivers_changed = true;
                (unwanted, table.extras().receivers.is_empty())
            });
            if is_last {
                agent.unset(AWAITS_MESSAGES);
            }
            self.unlink((from, Some(ty)), ANY);
            for (code, mut message) in unwanted {
                agent.claim(code, ty, true);
                agent.header.drop_message(&mut message, Reason::Discarded);
            }
        }
    }

    pub(super) fn begin_receiving(&self, key: u32) -> Poll {
        let has_kept = self.tasks(|table| {
            let Awaited::Message(from, ty) = table.wait(key).awaited else { return false };
            table.has_receivers_changed = true;
            let receivers = table.receivers_of(from, ty).expect("the task has the interest");
            receivers.waits.push_back(key);
            !receivers.kept.is_empty()
        });
        if has_kept {
            self.mark_ready(key);
        }
        Poll::Pending
    }

    pub(super) fn time_receiving_out(&self, key: u32) -> Poll {
        let awaited = self.tasks(|table| {
            let Awaited::Message(from, ty) = table.wait(key).awaited else { return None };
            Some((ty, table.receivers_of(from, ty)?.mbox.clone()))
        });
        let (ty, mbox) = awaited.expect("the task has the interest");
        let (agent, from) = (self.mailbox().subject(), mbox.map(|mbox| format!(" from {mbox}")).unwrap_or_default());
        Poll::Ready(Status::Timeout.because(format_args!("no {ty} came to {agent}{from} in time")).into())
    }

    /// Keeps a message that a task will want and no handler takes. Deferral does that, but only for a whole type, and so
    /// not while the type is awaited or handled from another mbox.
    pub(in crate::agent) fn try_keep(&self, from: SourceId, message: &mut Envelope) -> bool {
        let agent = self.mailbox();
        let is_wanted = |ty: &&'static Type| self.tasks(|table| table.is_interested(from, ty));
        let Some(ty) = message.ty().filter(is_wanted).filter(|ty| !self.has_handler(from, ty)) else { return false };
        let (code, limits) = agent.rules_for(Code(from.0), ty);
        // It has given its slots up, and a sender may have had them since. So the limit can be passed by one.
        let locked = agent.lock(true);
        let code = if locked.is_ok() { code.with_slots(limits.map(|limit| limit.is_some())) } else { code };
        limits.iter().flatten().filter(|_| locked.is_ok()).for_each(|limit| limit.quota.take());
        drop(locked);
        agent.count_kept();
        self.tasks(|table| table.receivers_of(from, ty).expect("it is wanted").kept.push_back((code, message.take())));
        true
    }

    pub(super) fn take_kept_message(&self, key: u32) -> Poll {
        let kept = self.tasks(|table| {
            let Awaited::Message(from, ty) = table.wait(key).awaited else { return None };
            Some((ty, table.receivers_of(from, ty)?.kept.pop_front()?))
        });
        let Some((ty, (code, message))) = kept else { return Poll::Pending };
        let agent = self.mailbox();
        agent.claim(code, ty, true);
        agent.progress.handled.bump();
        agent.header.trace(EventKind::Handled, &message);
        Poll::Ready(Outcome { result: Ok(()), message })
    }

    /// The wait that has waited longest for such a message. Tasks that have been cancelled meanwhile are unwound.
    #[inline]
    pub(in crate::agent) fn receiver_of(&self, from: SourceId, ty: &'static Type) -> Option<u32> {
        while self.mailbox().is(AWAITS_MESSAGES) {
            let (key, cancelled) = self.tasks(|table| {
                let key = *table.receivers_of(from, ty)?.waits.front()?;
                let task = table.wait(key).task;
                Some((key, table.cancelled_by_handle(task)))
            })?;
            let Some(cancelled) = cancelled else { return Some(key) };
            self.unwind(TaskEnd::Cancelled, |_| vec![cancelled]);
        }
        None
    }

    /// Defers each type that tasks are interested in, and that none of them awaits now.
    pub(super) fn update_deferrals(&self) {
        let (wanted, deferred) = self.tasks(|table| {
            let extras = table.extras();
            let is_awaited = |ty| extras.receivers.iter().any(|other| other.ty == ty && !other.waits.is_empty());
            let wanted: Vec<_> =
                extras.receivers.iter().map(|receivers| receivers.ty).filter(|&ty| !is_awaited(ty)).collect();
            (wanted.clone(), std::mem::replace(&mut extras.deferred_types, wanted))
        });
        if wanted != deferred {
            wanted.into_iter().for_each(|ty| self.defer_unhandled(ty, true));
            deferred.into_iter().for_each(|ty| self.defer_unhandled(ty, false));
        }
    }

    /// For the job of a message that a wait takes.
    pub(in crate::agent) fn receive(&self, key: u32, message: &mut Envelope) {
        self.enter_tasks(false, || {
            self.resume_with(key, Outcome { result: Ok(()), message: message.take() });
            self.take_steps(false);
        });
    }
}
