//! Spawning, cancelling and ending tasks.

use std::sync::Arc;

use crate::agent::data::{DISCARDING, Exclusive, HAS_START, HAS_TASKS};
use crate::agent::state_tree::{Index, StateId};
use crate::agent::task_table::{Awaited, Task, TaskBody, TaskEnd, TaskPhase, TaskStatus, TaskTable};
use crate::agent::waiter::{Purpose, WaitKind};
use crate::error::{Result, Status, at_most};
use crate::sync::{SeqCst, fence};
use crate::sys::clock::NEVER;

pub const MAX_TASK_DEPTH: usize = 200;

/// How a new task relates to the agent's other work.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// It runs between handlers. Leaving the state, if there is one, cancels it.
    Free(Option<StateId>),
    /// It starts at once, and nothing else of the agent's runs until it has ended.
    InTurn,
    /// It starts at once, as a part of the task that is running, in this group of its children.
    Child(u32),
}

impl Exclusive<'_> {
    #[inline(always)]
    pub(super) fn tasks<R>(&self, change: impl FnOnce(&mut TaskTable) -> R) -> R {
        self.with(
            #[inline(always)]
            |behaviour| change(behaviour.tasks.as_mut().expect("the agent has had a task")),
        )
    }

    /// Call it before anything else here. Fails if the agent has finished.
    #[inline]
    pub fn prepare_for_tasks(&self) -> Result {
        let agent = self.mailbox();
        if self.with(|behaviour| behaviour.has_finished) {
            return Err(Status::Closed
                .because(format_args!("{} is finishing, and can wait for nothing any more", agent.subject())));
        }
        if !agent.is(HAS_TASKS) {
            self.with(|behaviour| behaviour.tasks = Some(Box::default()));
            // A stop that has just missed the tasks is seen at their first look.
            agent.turn.get_or_init(Box::default).wakes.lock().must_look = true;
            // The tasks of a draft begin in its start.
            agent.set(if agent.is_sealed() { HAS_TASKS } else { HAS_TASKS | HAS_START });
            // Pairs with the fence in `interrupt_turn`: a stop sees the turn, or this agent's waits see the stop.
            fence(SeqCst);
        }
        Ok(())
    }

    /// Fails as `spawn` would.
    pub fn check_placement(&self, placement: Placement) -> Result {
        self.prepare_for_tasks()?;
        match placement {
            Placement::Free(None) => Ok(()),
            Placement::Free(Some(state)) if self.mailbox().is_in_state(state)? => Ok(()),
            Placement::Free(Some(_)) => Err(Status::WrongContext.because("a task can be tied only to an active state")),
            Placement::InTurn if self.mailbox().is_sealed() => Ok(()),
            Placement::InTurn => {
                Err(Status::WrongContext.because("an agent has no turn to keep before it has started"))
            }
            Placement::Child(_) => match self.tasks(|table| table.current.map(|current| table.task(current).depth)) {
                Some(depth) => at_most("the depth of a child task", usize::from(depth) + 1, MAX_TASK_DEPTH),
                None => Err(Status::WrongContext.because("only a task can start a child task")),
            },
        }
    }

    /// The placement has been checked.
    pub fn spawn(&self, placement: Placement, body: Box<dyn TaskBody>, status: Option<Arc<TaskStatus>>) {
        let state = match placement {
            Placement::Free(Some(state)) => self.index(state).ok(),
            _ => None,
        };
        let key = self.add_task(placement, Task { body: Some(body), status: status.clone(), state, ..Task::default() });
        if let Some(status) = status {
            *status.phase.lock() = TaskPhase::Live(key);
        }
        if placement == Placement::InTurn {
            self.mailbox().note_turn_type();
        }
        self.enter_tasks(placement == Placement::InTurn, || match placement {
            Placement::Free(_) => self.add_wait(key, Awaited::Start, Purpose::of(WaitKind::Start), NEVER, None),
            _ => self.step(key, || self.start_body(key)),
        });
    }

    #[inline]
    pub(super) fn add_task(&self, placement: Placement, mut task: Task) -> u32 {
        task.in_turn = placement == Placement::InTurn;
        if let Placement::Free(_) = placement {
            task.in_hand_until = self.message_to_inherit();
        }
        if self.mailbox().is_restricted() {
            task.extras().allowance = self.allowance_to_inherit();
        }
        self.tasks(|table| {
            if let (Placement::Child(group), Some(current)) = (placement, table.current) {
                task.group = group;
                let Task { in_turn, depth, end, .. } = *table.task(current);
                (task.parent, task.depth, task.end, task.in_turn) = (Some((current, 0)), depth + 1, end, in_turn);
            }
            table.insert(task)
        })
    }

    pub(super) fn start_body(&self, key: u32) -> Result {
        let body = self.tasks(|table| table.task(key).body.take()).expect("a task starts once");
        let outcome = body.start();
        self.tasks(|table| table.task(key).body = Some(body));
        outcome
    }

    /// Unwinds the tasks that `choose` lists, with their descendants.
    pub(super) fn unwind(&self, end: TaskEnd, choose: impl FnOnce(&mut TaskTable) -> Vec<u32>) {
        let marked = self.tasks(|table| {
            let mut marked = Vec::new();
            choose(table).into_iter().for_each(|key| table.mark_to_unwind(key, end, &mut marked));
            marked
        });
        if !marked.is_empty() {
            self.enter_tasks(false, || marked.into_iter().rev().for_each(|key| self.settle(key)));
        }
    }

    /// Cancels the tasks whose states are not active once `leaf` is the current one.
    #[inline]
    pub(in crate::agent) fn cancel_tasks_outside(&self, leaf: Index) {
        if !self.mailbox().is(HAS_TASKS) {
            return;
        }
        let mut left = self.with(|behaviour| {
            let tied = behaviour.tasks.iter().flat_map(|table| &table.extras).flat_map(|extras| &extras.by_state);
            let left = tied.filter(|(state, _)| !behaviour.states().lineage(leaf).any(|kept| kept == *state));
            left.flat_map(|(_, tasks)| tasks).copied().collect::<Vec<_>>()
        });
        // The set's order differs from run to run.
        left.sort_unstable();
        self.unwind(TaskEnd::Cancelled, |_| left);
    }

    /// Runs user code that is not part of the running task, such as the hooks of a switch that the task has made.
    pub(in crate::agent) fn outside_tasks<R>(&self, body: impl FnOnce() -> R) -> R {
        if !self.mailbox().is(HAS_TASKS) {
            return body();
        }
        let current = self.tasks(|table| table.current.take());
        let result = body();
        self.tasks(|table| table.current = current);
        result
    }

    /// Calls a handler, and switches once that has ended well, which is later if it keeps the turn.
    pub(in crate::agent) fn call_and_switch(&self, call: impl FnOnce() -> Result, next: Index) -> Result {
        if self.mailbox().is(HAS_TASKS) {
            self.tasks(|table| table.has_holder_given_up = false);
        }
        call()?;
        let switches_now = |table: &mut TaskTable| {
            if table.is_turn_held() {
                table.next_state = Some(next);
            }
            !table.is_turn_held() && !table.has_holder_given_up
        };
        if !self.mailbox().is(HAS_TASKS) || self.tasks(switches_now) { self.switch(next) } else { Ok(()) }
    }

    /// Unwinds every task, and refuses new ones.
    pub(in crate::agent) fn close_tasks(&self) {
        self.with(|behaviour| behaviour.has_finished = true);
        if !self.mailbox().is(HAS_TASKS) {
            return;
        }
        self.unwind(TaskEnd::Stopped, |table| table.roots());
        // Some may have been marked earlier, and kept by something that was under way.
        let left = self.tasks(|table| table.tasks.iter().map(|(key, _)| key as u32).collect::<Vec<_>>());
        self.enter_tasks(false, || left.into_iter().for_each(|key| self.settle(key)));
    }

    /// Ends a task if nothing is left of it, and then its ancestors in the same way. The task may be gone already.
    #[inline]
    pub(super) fn settle(&self, key: u32) {
        let goes_on = |task: &Task| task.is_running || (task.end.is_none() && !task.waits.is_empty());
        if !self.tasks(|table| table.tasks.get(key as usize).is_none_or(goes_on)) {
            self.end_if_idle(key);
        }
    }

    fn end_if_idle(&self, key: u32) {
        // Destructors run here, and may cancel this task again.
        self.tasks(|table| table.task(key).is_running = true);
        if self.tasks(|table| table.task(key).end.is_some()) {
            self.outside_tasks(|| self.cancel_waits_of(key));
        }
        let is_idle = self.tasks(|table| {
            let task = table.task(key);
            task.is_running = task.waits.is_empty() && task.children().is_empty();
            task.is_running
        });
        if !is_idle {
            return;
        }
        // The task stays listed meanwhile, so that its parent outlasts its body.
        let (body, end) = self.tasks(|table| {
            let task = table.task(key);
            let end = task.end.unwrap_or(if task.is_cut_short { TaskEnd::Stopped } else { TaskEnd::Done });
            if end != TaskEnd::Done {
                task.fail_origins();
            }
            (task.body.take(), end)
        });
        if let Some(body) = body {
            self.outside_tasks(|| drop(body));
        }
        let task = self.tasks(|table| table.remove(key));
        if let Some(extras) = task.extras {
            self.drop_interests(&extras.interests);
            if let Some((parent, _)) = task.parent {
                self.charge_parent(parent, &extras.allowance);
            }
        }
        if let Some(status) = task.status {
            status.end(end);
        }
        match task.parent {
            Some((parent, _)) => {
                self.on_child_ended(parent, task.group, end);
                self.settle(parent);
            }
            None if task.in_turn => {
                if task.is_cut_short && task.end.is_none() && !self.mailbox().is(DISCARDING) {
                    self.report_unfinished_handler();
                }
                self.on_holder_ended(end);
            }
            None => {}
        }
    }

    /// The start hook has returned. The tasks of the draft come before the first message.
    pub(in crate::agent) fn end_start(&self) {
        self.tasks(|table| table.is_starting = table.is_turn_held());
        self.update_gate();
    }

    fn on_holder_ended(&self, end: TaskEnd) {
        if self.tasks(|table| std::mem::take(&mut table.is_starting)) && end == TaskEnd::Stopped {
            // No handler may follow a start that gave up half-way.
            self.deactivate();
        }
        let next = self.tasks(|table| {
            if end != TaskEnd::Done {
                (table.next_state, table.has_holder_given_up) = (None, true);
            }
            if table.is_turn_held() { None } else { table.next_state.take() }
        });
        if let Some(next) = next.filter(|_| !self.mailbox().is(DISCARDING)) {
            self.mailbox().check(None, self.switch(next));
        }
        if !self.is_turn_held() {
            self.on_turn_given_up();
        }
    }
}
