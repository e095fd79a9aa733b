//! Waiting for the next message of a type.
//!
//! A task that has awaited a type stays *interested* in it until it ends. That keeps the agent subscribed to the mbox,
//! and keeps a message that comes between two waits from being lost.

use crate::agent::data::{AWAITS_MESSAGES, Exclusive};
use crate::agent::state_tree::ANY;
use crate::agent::subscriptions::Source;
use crate::agent::table::Key;
use crate::agent::task_table::{Awaited, Continuation, Interest, Receivers, TaskEnd};
use crate::agent::waiter::{Outcome, Poll, Purpose, WaitKind};
use crate::error::{Result, Status};
use crate::mbox::{MboxHeader, SourceId};
use crate::message::{Envelope, Type};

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
                "a handler keeps its agent's turn, so no {ty} can reach it: await that in a spawned task"
            )));
        }
        let (task, mut outcome) = (self.current_or_new_task(), Ok(()));
        self.enter_tasks(false, || {
            // Joining a topic may run user code.
            let was_running = self.tasks(|table| std::mem::replace(&mut table.task(task).is_running, true));
            outcome = self.take_interest(task, &source, ty);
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

    fn has_interest(&self, root: u32, from: SourceId, ty: Option<&'static Type>) -> bool {
        self.tasks(|table| table.task(root).extras().interests.iter().any(|known| (known.from, known.ty) == (from, ty)))
    }

    fn take_interest(&self, task: u32, source: &Source, ty: &'static Type) -> Result {
        let (root, from) = (self.tasks(|table| table.root_of(task)), source.id());
        if self.has_interest(root, from, Some(ty)) {
            return Ok(());
        }
        let key = Key { ty: Some(ty), source: from, state: ANY };
        self.link(source, key).inspect_err(|_| self.unlink((from, Some(ty)), ANY))?;
        self.tasks(|table| {
            table.task(root).extras().interests.push(Interest { from, ty: Some(ty), guard: None });
            match table.receivers_of(from, ty) {
                Some(receivers) => receivers.interested += 1,
                None => table.receivers.push(Receivers { from, ty, waits: Default::default(), interested: 1 }),
            }
        });
        self.mailbox().set(AWAITS_MESSAGES);
        Ok(())
    }

    /// Has the running task, or its root, keep what `join` returns until it ends, unless it has one for this mchain.
    pub fn join_mchain(&self, chain: SourceId, join: impl FnOnce() -> Box<dyn Send + Sync>) {
        let Some(root) = self.tasks(|table| table.current.map(|current| table.root_of(current))) else { return };
        if !self.has_interest(root, chain, None) {
            let interest = Interest { from: chain, ty: None, guard: Some(join()) };
            self.tasks(|table| table.task(root).extras().interests.push(interest));
        }
    }

    pub(super) fn drop_interests(&self, interests: Vec<Interest>) {
        for Interest { from, ty, .. } in &interests {
            let Some(ty) = *ty else { continue };
            let is_last = self.tasks(|table| {
                table.receivers_of(*from, ty).expect("it has an interest").interested -= 1;
                table.receivers.retain(|receivers| receivers.interested != 0);
                table.receivers.is_empty()
            });
            self.tasks(|table| table.has_receivers_changed = true);
            if is_last {
                self.mailbox().unset(AWAITS_MESSAGES);
            }
            self.unlink((*from, Some(ty)), ANY);
        }
    }

    pub(super) fn begin_receiving(&self, key: u32) -> Poll {
        self.tasks(|table| {
            if let Awaited::Message(from, ty) = table.wait(key).awaited {
                table.receivers_of(from, ty).expect("the task has the interest").waits.push_back(key);
                table.has_receivers_changed = true;
            }
        });
        Poll::Pending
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
            let is_awaited = |ty| table.receivers.iter().any(|other| other.ty == ty && !other.waits.is_empty());
            let wanted: Vec<_> =
                table.receivers.iter().map(|receivers| receivers.ty).filter(|&ty| !is_awaited(ty)).collect();
            (wanted.clone(), std::mem::replace(&mut table.deferred_types, wanted))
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
