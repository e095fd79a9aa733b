//! Beginning and ending waits, and running the steps that follow.

use std::sync::Arc;

use super::lifetime::Placement;
use crate::agent::data::{DISCARDING, Exclusive};
use crate::agent::task_table::{Awaited, Continuation, Slot, Task, TaskEnd, Wait, grow_gently};
use crate::agent::waiter::{Outcome, Poll, Purpose, Source, WaitKind, Waiter};
use crate::error::{Error, Result, Status};
use crate::metrics::Reason;
use crate::metrics::timeline::Mark;
use crate::sync::context;
use crate::sys::clock::{self, NEVER};

/// After this many steps in one job, a task queues up behind other work even if its waits could end at once.
const STEPS_IN_A_JOB: u8 = 16;

impl Exclusive<'_> {
    /// Adds a wait to the running task, or outside any to a new one. `then` is never called during this call.
    #[inline]
    pub fn wait_for(&self, source: Box<dyn Source>, timeout: u64, then: Continuation) {
        let purpose = source.purpose();
        self.await_in_current(Awaited::Source(Some(source)), purpose, timeout, then);
    }

    /// Whether the running task keeps the turn.
    #[inline]
    pub fn is_in_turn(&self) -> bool {
        self.tasks(|table| table.current.is_some_and(|current| table.task(current).in_turn))
    }

    #[inline]
    pub(super) fn current_or_new_task(&self) -> u32 {
        self.tasks(|table| table.current).unwrap_or_else(|| self.add_task(Placement::Free(None), Task::default()))
    }

    #[inline]
    pub(super) fn await_in_current(&self, awaited: Awaited, purpose: Purpose, timeout: u64, then: Continuation) {
        let task = self.current_or_new_task();
        self.enter_tasks(false, || self.add_wait(task, awaited, purpose, timeout, Some(then)));
    }

    /// Every way into the tasks goes through here. The outermost call looks at the waits that have become ready, if it
    /// `takes_steps`, and otherwise leaves them to a job that follows the running one.
    #[inline(always)]
    pub(super) fn enter_tasks(&self, takes_steps: bool, body: impl FnOnce()) {
        if self.tasks(|table| table.is_entered) {
            return body();
        }
        let was_held = self.tasks(|table| {
            (table.is_entered, table.steps_left) = (true, STEPS_IN_A_JOB);
            table.is_turn_held()
        });
        body();
        if takes_steps {
            self.take_steps(true);
        }
        let (has_receivers_changed, is_plain) = self.tasks(|table| {
            table.is_entered = false;
            table.shrink();
            let is_plain = !was_held && !table.is_turn_held() && table.ready[0].is_empty();
            (std::mem::take(&mut table.has_receivers_changed), is_plain)
        });
        if has_receivers_changed {
            self.update_deferrals();
        }
        if !is_plain || self.mailbox().is_restricted() {
            self.update_gate();
        }
    }

    /// Looks at the waits that are ready, of the tasks that keep the turn or, if there are none, of the others.
    #[inline(always)]
    pub(super) fn take_steps(&self, in_turn_only: bool) {
        while let Some(key) = self.tasks(|table| table.next_ready(in_turn_only)) {
            self.look_at(key);
        }
    }

    pub(super) fn add_wait(
        &self,
        task: u32,
        awaited: Awaited,
        purpose: Purpose,
        timeout: u64,
        then: Option<Continuation>,
    ) {
        if cfg!(feature = "net") && matches!(purpose.kind, WaitKind::Message | WaitKind::Mchain) {
            self.release_origins(task);
        }
        let (in_turn, spare) = self.tasks(|table| {
            let in_turn = table.task(task).in_turn;
            (in_turn, table.take_spare(in_turn))
        });
        let key = spare.unwrap_or_else(|| self.add_slot(in_turn));
        let (kind, is_sealed) = (purpose.kind, self.mailbox().is_sealed());
        if matches!(kind, WaitKind::Message | WaitKind::Mchain) {
            self.end_message_in_hand(task, &purpose);
        }
        // No message may come before a wait for it, nor before a task that a handler has spawned.
        let is_spawned_by_handler = kind == WaitKind::Start && self.is_in_turn();
        let must_begin = kind == WaitKind::Message || is_spawned_by_handler;
        let begins = is_sealed && (must_begin || self.tasks(|table| table.steps_left != 0));
        let unbegun = (!begins).then(|| Box::new(purpose));
        let wait = Wait { awaited, kind, then, task, place: 0, unbegun, deadline: timeout, in_stop: None };
        self.tasks(|table| table.fill_slot(key, wait));
        if !is_sealed {
            self.mark_ready(key);
        } else if begins {
            // The source may run user code, which must not unwind the task under it.
            let was_running = self.tasks(|table| std::mem::replace(&mut table.task(task).is_running, true));
            match self.begin(key, purpose) {
                Poll::Pending => {}
                Poll::Ready(outcome) => self.complete_here(key, outcome),
                Poll::Void => self.void(key),
            }
            self.tasks(|table| table.task(task).is_running = was_running);
            self.settle(task);
        } else {
            self.waiter(key).notify();
        }
    }

    #[inline(never)]
    fn add_slot(&self, in_turn: bool) -> u32 {
        let key = self.tasks(|table| {
            grow_gently(&mut table.slots);
            table.slots.vacant_key()
        }) as u32;
        let waiter = Waiter::new(self.mailbox().retain(), key, in_turn);
        self.mailbox().list_waiter(key, &waiter);
        self.tasks(|table| table.slots.insert(Slot { waiter, wait: None })) as u32
    }

    pub(super) fn waiter(&self, key: u32) -> Arc<Waiter> {
        self.tasks(|table| table.slots[key as usize].waiter.clone())
    }

    pub(super) fn mark_ready(&self, key: u32) {
        self.tasks(|table| {
            let in_turn = table.slots[key as usize].waiter.in_turn;
            table.ready[usize::from(in_turn)].push_back(key);
        });
    }

    /// Has the step that follows a wait run as soon as this job allows.
    pub(super) fn complete_here(&self, key: u32, outcome: Outcome) {
        let source = self.tasks(|table| match &mut table.wait(key).awaited {
            source @ (Awaited::Source(_) | Awaited::Reply(_)) => Some(std::mem::replace(source, Awaited::Source(None))),
            _ => None,
        });
        drop(source);
        self.waiter(key).set_outcome(outcome);
        self.mark_ready(key);
    }

    #[inline]
    fn begin(&self, key: u32, purpose: Purpose) -> Poll {
        let (now, waiter) = (self.mailbox().header.env.now(), self.waiter(key));
        let (mut deadline, task) = self.tasks(|table| {
            let wait = table.wait(key);
            wait.deadline = clock::after(now, wait.deadline);
            (wait.deadline, wait.task)
        });
        let mut wake_at = deadline;
        if self.mailbox().is_restricted() {
            if !self.admit_to_stop(key, now, true) {
                return Poll::Void;
            }
            (deadline, wake_at) = self.tasks(|table| (table.wait(key).deadline, wake_time(table.wait(key))));
        }
        // A wait that only polls needs no alarm.
        if let Err(error) = waiter.begin(purpose, now, if deadline > now { wake_at } else { NEVER }, None) {
            return Poll::Ready(error.into());
        }
        let poll = match purpose.kind {
            WaitKind::Start => Poll::Ready(Outcome::default()),
            WaitKind::Children => self.outcome_of_children(key, task),
            WaitKind::Message => self.begin_receiving(key),
            WaitKind::Mchain => {
                // A message is taken only just before its step, or a cancel in between would lose it.
                self.mark_ready(key);
                return Poll::Pending;
            }
            kind => {
                if kind == WaitKind::Descriptor {
                    waiter.note_addresses(self.tasks(|table| table.step_addresses(key)));
                }
                self.call_source(key, |source| source.begin(&waiter, deadline))
            }
        };
        if deadline <= now && matches!(poll, Poll::Pending) {
            waiter.notify();
        }
        poll
    }

    /// `Pending` if the source is gone, because its outcome is with the waiter.
    #[inline]
    pub(super) fn call_source(&self, key: u32, call: impl FnOnce(&mut dyn Source) -> Poll) -> Poll {
        // What the source sets off, such as a hook, is not part of the task.
        let (mut awaited, current) = self.tasks(|table| {
            (std::mem::replace(&mut table.wait(key).awaited, Awaited::Source(None)), table.current.take())
        });
        let poll = match &mut awaited {
            Awaited::Source(Some(source)) => call(&mut **source),
            Awaited::Reply(open) => call(open),
            _ => Poll::Pending,
        };
        self.tasks(|table| (table.wait(key).awaited, table.current) = (awaited, current));
        poll
    }

    /// Looks at a wait that may have ended, and then takes the step that follows. The slot may be empty or reused.
    #[inline]
    pub(super) fn look_at(&self, key: u32) {
        if !self.try_resume(key) {
            self.look_closely_at(key);
        }
    }

    #[inline(never)]
    fn look_closely_at(&self, key: u32) {
        let is_discarding = self.mailbox().is(DISCARDING);
        let found = self.tasks(|table| {
            let Slot { waiter, wait } = table.slots.get(key as usize)?;
            let (in_turn, task) = (waiter.in_turn, wait.as_ref()?.task);
            if in_turn != table.is_turn_held() {
                // A task before this one has taken the turn.
                table.ready[usize::from(in_turn)].push_back(key);
                return None;
            }
            let cancelled = table.cancelled_by_handle(task);
            let found = table.task(task);
            found.is_running = found.end.is_none() && cancelled.is_none() && !is_discarding;
            Some((task, found.is_running, cancelled))
        });
        let Some((task, may_resume, cancelled)) = found else { return };
        if !may_resume {
            let end = if cancelled.is_some() { TaskEnd::Cancelled } else { TaskEnd::Stopped };
            self.unwind(end, |_| vec![cancelled.unwrap_or(task)]);
            return self.settle(task);
        }
        match self.in_cause_of(task, || self.poll(key, task)) {
            Poll::Ready(outcome) => return self.resume_with(key, outcome),
            Poll::Void => self.void(key),
            Poll::Pending => {}
        }
        self.tasks(|table| table.task(task).is_running = false);
        self.settle(task);
    }

    #[inline]
    fn poll(&self, key: u32, task: u32) -> Poll {
        let (unbegun, is_done, has_source, kind) = self.tasks(|table| {
            let Wait { unbegun, awaited, kind, .. } = table.wait(key);
            let has_source = matches!(awaited, Awaited::Source(Some(_)) | Awaited::Reply(_));
            (unbegun.take(), matches!(awaited, Awaited::Done), has_source, *kind)
        });
        if let Some(purpose) = unbegun {
            return self.begin(key, *purpose);
        }
        if is_done {
            return Poll::Ready(Outcome::default());
        }
        let waiter = self.waiter(key);
        let poll = match kind {
            WaitKind::Children => self.outcome_of_children(key, task),
            WaitKind::Message => self.take_kept_message(key),
            _ if has_source => self.call_source(key, |source| source.poll(&waiter)),
            _ => waiter.take_outcome(),
        };
        if matches!(poll, Poll::Pending) { self.check_time(key, task, &waiter) } else { poll }
    }

    #[inline(never)]
    fn check_time(&self, key: u32, task: u32, waiter: &Arc<Waiter>) -> Poll {
        let (kind, deadline, wake_at) =
            self.tasks(|table| (table.wait(key).kind, table.wait(key).deadline, wake_time(table.wait(key))));
        if wake_at >= NEVER {
            return Poll::Pending;
        }
        let now = self.mailbox().header.env.now();
        let poll = if now >= deadline {
            self.tasks(|table| table.wait(key).deadline = NEVER);
            match kind {
                WaitKind::Children => self.time_children_out(key, task),
                WaitKind::Message => self.time_receiving_out(key),
                _ => self.call_source(key, |source| source.time_out(waiter)),
            }
        } else if now >= wake_at {
            self.check_in_stop(key, now, waiter)
        } else {
            Poll::Pending
        };
        if !matches!(poll, Poll::Pending) {
            return poll;
        }
        match waiter.wake_at(self.tasks(|table| wake_time(table.wait(key)))) {
            Ok(()) => Poll::Pending,
            Err(error) => Poll::Ready(error.into()),
        }
    }

    /// Ends a wait, and takes the step that follows it.
    #[inline]
    pub(super) fn resume_with(&self, key: u32, mut outcome: Outcome) {
        let Wait { awaited, kind, then, task, in_stop, .. } = self.take_wait(key);
        if let Some(in_stop) = &in_stop {
            self.charge_allowance(task, kind, in_stop.since);
        }
        if outcome.result.is_ok() {
            if matches!(kind, WaitKind::Reply | WaitKind::Mchain) {
                self.mailbox().progress.handled.bump();
            }
            if matches!(kind, WaitKind::Message | WaitKind::Mchain) {
                self.take_in_hand(task, &mut outcome.message);
                self.keep_origin(task, &outcome.message);
            }
        }
        // An awaited message has the slice of a handler.
        let header = &self.mailbox().header;
        let slice = (kind != WaitKind::Message).then(|| header.begin_slice(Mark::Resumed, Some(&outcome.message)));
        self.step(task, || {
            // The source goes first, as the step may close the descriptor that it watches.
            drop(awaited);
            if self.tasks(|table| table.task(task).end.is_some()) {
                self.discard_outcome(kind, outcome);
                return Ok(());
            }
            match then {
                Some(then) => then.call(&mut outcome).or_else(|error| self.excuse_closed(task, kind, error)),
                None => self.start_body(task),
            }
        });
        drop((slice, in_stop));
        self.apply_pending();
    }

    /// `Closed` ends a task quietly, unless the task would so give up for good on a request that nobody can answer.
    #[cold]
    fn excuse_closed(&self, task: u32, kind: WaitKind, error: Error) -> Result {
        let is_own_request = kind == WaitKind::Reply && !self.tasks(|table| table.task(task).in_turn);
        if error.status != Status::Closed || (is_own_request && !self.mailbox().is_stopping()) {
            return Err(error);
        }
        self.tasks(|table| table.task(task).is_cut_short |= is_own_request);
        Ok(())
    }

    #[inline]
    fn take_wait(&self, key: u32) -> Wait {
        // In virtual time an alarm that is left over would count as something still to come.
        let keeps_alarm = self.mailbox().header.env.simulation.is_none();
        let (wait, untaken) = self.tasks(|table| table.empty_slot(key, keeps_alarm));
        if let Some(outcome) = untaken {
            self.discard_outcome(wait.kind, outcome);
        }
        wait
    }

    #[cold]
    pub(super) fn discard_outcome(&self, kind: WaitKind, mut outcome: Outcome) {
        outcome.message.fail_origin();
        if kind == WaitKind::Reply && outcome.result.is_ok() {
            self.mailbox().header.drop_message(&mut outcome.message, Reason::Cancelled);
        }
    }

    /// Runs a piece of a task's own code. If it fails, so do the task's whole family and the agent.
    #[inline]
    pub(super) fn step(&self, key: u32, body: impl FnOnce() -> Result) {
        let outer = self.tasks(|table| table.begin_step(key));
        self.end_step(key, outer, self.noting_closed(key, || self.in_cause_of(key, body)));
    }

    #[inline(always)]
    pub(super) fn end_step(&self, key: u32, outer: Option<u32>, result: Result) {
        if let Err(error) = result {
            self.fail_task(key, &error);
        }
        let goes_on = self.tasks(|table| {
            table.current = outer;
            let task = table.task(key);
            task.is_running = false;
            task.end.is_none() && !task.waits.is_empty()
        });
        if !goes_on {
            self.settle(key);
        }
    }

    #[inline(always)]
    fn in_cause_of<R>(&self, task: u32, body: impl FnOnce() -> R) -> R {
        match self.tasks(|table| table.task(task).extras.as_ref()?.allowance.cause.clone()) {
            Some(cause) => context::enter(&cause, body),
            None => body(),
        }
    }

    #[cold]
    fn fail_task(&self, key: u32, error: &Error) {
        let in_turn = self.tasks(|table| table.task(key).in_turn);
        self.outside_tasks(|| self.mailbox().fail(if in_turn { self.mailbox().turn_type() } else { None }, error));
        self.unwind(TaskEnd::Failed, |table| vec![table.root_of(key)]);
    }

    /// Ends a wait with no step after it. If that was its last, the task counts as stopped once it has ended.
    #[cold]
    pub(super) fn void(&self, key: u32) {
        let wait = self.take_wait(key);
        self.tasks(|table| {
            let task = table.task(wait.task);
            task.is_cut_short |= task.waits.is_empty();
        });
        self.outside_tasks(|| drop(wait));
    }

    /// Drops the waits of a task that is being unwound, except for those that it has to outlast.
    pub(super) fn cancel_waits_of(&self, task: u32) {
        for key in self.tasks(|table| table.task(task).waits.clone()) {
            let may_go = self.tasks(|table| match &mut table.wait(key).awaited {
                Awaited::Source(Some(source)) => source.try_cancel(),
                _ => true,
            });
            if may_go {
                drop(self.take_wait(key));
            }
        }
    }
}

pub(super) fn wake_time(wait: &Wait) -> u64 {
    wait.in_stop.as_ref().map_or(wait.deadline, |in_stop| in_stop.check_at.min(wait.deadline))
}
