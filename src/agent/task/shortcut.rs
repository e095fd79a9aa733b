//! The common case of a wait, with less bookkeeping: a running task begins it, it succeeds, and no stop is under way.
//!
//! Either half may be used without the other, since both leave the table as `steps` would.

use std::sync::Arc;

use crate::agent::data::{DISCARDING, Exclusive};
use crate::agent::task_table::{Awaited, Continuation, Slot, TaskTable, Wait};
use crate::agent::waiter::{Outcome, Purpose, WaitKind, Waiter};
use crate::sys::clock::{self, NEVER};

/// A wait that is about to begin. Until it is given back, user code that runs is not part of its task.
#[must_use]
pub struct Beginning {
    task: u32,
    key: u32,
    now: u64,
    pub deadline: u64,
    pub in_turn: bool,
}

impl Exclusive<'_> {
    /// `None` if the wait has to go through `wait_for`.
    #[inline(always)]
    pub fn try_begin_wait(&self, timeout: u64) -> Option<(Beginning, Arc<Waiter>)> {
        if timeout == 0 || self.mailbox().is_restricted() {
            return None;
        }
        let env = &self.mailbox().header.env;
        self.with(
            #[inline(always)]
            |behaviour| {
                let table = behaviour.tasks.as_deref_mut().filter(|table| table.steps_left != 0)?;
                let task = table.current?;
                let in_turn = table.task(task).in_turn;
                let key = table.take_spare(in_turn)?;
                table.current = None;
                // With no timeout, only a dump reads it.
                let now = if timeout < NEVER { env.now() } else { env.coarse_now() };
                let beginning = Beginning { task, key, now, deadline: clock::after(now, timeout), in_turn };
                Some((beginning, table.slots[key as usize].waiter.clone()))
            },
        )
    }

    pub fn waiter_of(&self, beginning: &Beginning) -> Arc<Waiter> {
        self.waiter(beginning.key)
    }

    /// `awaited` has begun, and has the waiter if it needs that.
    #[inline(always)]
    pub fn add_begun_wait(&self, beginning: Beginning, awaited: Awaited, purpose: Purpose, then: Continuation) {
        let Beginning { task, key, now, deadline, in_turn } = beginning;
        let has_alarm = self.tasks(
            #[inline(always)]
            |table| {
                table.current = Some(task);
                let begun = match &awaited {
                    Awaited::Done => {
                        table.ready[usize::from(in_turn)].push_back(key);
                        Ok(())
                    }
                    Awaited::Reply(open) if deadline < NEVER => {
                        table.slots[key as usize].waiter.begin(purpose, now, deadline, Some(&open.request))
                    }
                    _ => table.slots[key as usize].waiter.begin(purpose, now, deadline, None),
                };
                let (kind, then) = (purpose.kind, Some(then));
                table.fill_slot(
                    key,
                    Wait { awaited, kind, then, task, place: 0, unbegun: None, deadline, in_stop: None },
                );
                begun
            },
        );
        if let Err(error) = has_alarm {
            self.complete_here(key, error.into());
        }
    }

    /// Takes the step that follows a wait which has succeeded. Returns false, having done nothing, in any other case.
    #[inline(always)]
    pub(super) fn try_resume(&self, key: u32) -> bool {
        let (agent, mut outcome) = (self.mailbox(), Outcome::default());
        let env = &agent.header.env;
        if agent.is(DISCARDING) || env.follows_each_message() {
            return false;
        }
        let keeps_alarm = env.simulation.is_none();
        let taken = self.tasks(
            #[inline(always)]
            |table| table.take_success(key, keeps_alarm, &mut outcome),
        );
        let Some((task, kind, mut awaited, then)) = taken else { return false };
        if kind == WaitKind::Reply {
            agent.progress.handled.bump();
        }
        if let Awaited::Source(Some(source)) = &mut awaited {
            source.on_success();
        }
        drop(awaited);
        let result = self.noting_closed(task, || then.call(&mut outcome));
        drop((then, outcome));
        self.end_step(task, None, result);
        self.apply_pending();
        true
    }
}

impl TaskTable {
    /// Takes the wait out, and begins its task's step.
    #[inline(always)]
    fn take_success(
        &mut self,
        key: u32,
        keeps_alarm: bool,
        outcome: &mut Outcome,
    ) -> Option<(u32, WaitKind, Awaited, Continuation)> {
        let is_turn_held = self.is_turn_held();
        let Slot { waiter, wait } = self.slots.get(key as usize)?;
        let wait = wait.as_ref().filter(|wait| wait.in_stop.is_none() && waiter.in_turn == is_turn_held)?;
        let (task, has_spare) = (&self.tasks[wait.task as usize], self.spares[usize::from(is_turn_held)].is_some());
        let has_cause = task.extras.as_ref().is_some_and(|extras| extras.allowance.cause.is_some());
        if has_spare || has_cause || task.end.is_some() || self.cancelled_by_handle(wait.task).is_some() {
            return None;
        }
        // Dropping these runs no user code.
        let has_succeeded = match wait.kind {
            _ if matches!(wait.awaited, Awaited::Done) => true,
            WaitKind::Reply if !matches!(wait.awaited, Awaited::Reply(_)) => false,
            WaitKind::Reply | WaitKind::Descriptor => waiter.end_if_successful(keeps_alarm, outcome),
            _ => false,
        };
        if !has_succeeded {
            return None;
        }
        self.spares[usize::from(is_turn_held)] = Some(key);
        let Wait { awaited, kind, then, task, place, .. } = self.slots[key as usize].wait.take()?;
        self.unlist_wait(task, place);
        self.begin_step(task);
        Some((task, kind, awaited, then?))
    }
}
