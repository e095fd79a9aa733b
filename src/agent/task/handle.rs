//! What any thread or agent may do with a task: spawn it, cancel it, and wait for its end.

use std::sync::Arc;

use super::lifetime::Placement;
use crate::agent::data::{Access, Agent, Exclusive, UnbornTask};
use crate::agent::task_table::{Awaited, Continuation, TaskBody, TaskEnd, TaskPhase, TaskStatus, TaskTable};
use crate::agent::waiter::{Poll, Purpose, Source, WaitKind, Waiter};
use crate::error::{Result, Status};
use crate::sync::context::{self, address_of};
use crate::sync::{Cause, ListenerKey, SeqCst, Wake};

pub struct TaskHandle {
    pub agent: Arc<Agent>,
    status: Arc<TaskStatus>,
    in_turn: bool,
    /// What led to the task, if that was during a stop.
    cause: Option<Cause>,
}

/// A thread that does a part of the task's work is inside any stop that its agent is in.
impl context::Scope for TaskHandle {
    fn holds_up(&self, _: usize) -> bool {
        false
    }

    fn is_stopping(&self) -> Option<bool> {
        context::Scope::is_stopping(&**self.agent).filter(|_| !self.has_ended())
    }

    fn cause(&self) -> Option<&Cause> {
        self.cause.as_ref()
    }

    fn agent_handle(&self) -> Option<*const ()> {
        context::Scope::agent_handle(&**self.agent)
    }
}

impl Agent {
    /// `make_body` is called only if the task is accepted. Only a free task with no state can be spawned from outside
    /// the agent's own exclusive handlers and its draft.
    #[inline]
    pub fn spawn(
        &self,
        placement: Placement,
        wants_handle: bool,
        make_body: impl FnOnce() -> Result<Box<dyn TaskBody>>,
    ) -> Result<Option<TaskHandle>> {
        let status = wants_handle.then(Arc::<TaskStatus>::default);
        let is_outside =
            || self.is_sealed() && self.with_access(|access| !matches!(access, Some(Access::Exclusive(_))));
        let in_turn = if placement == Placement::Free(None) && is_outside() {
            self.spawn_from_outside(status.clone(), make_body).map(|()| false)
        } else {
            self.edit_tasks(|access| {
                access.check_placement(placement)?;
                let in_turn =
                    placement == Placement::InTurn || (matches!(placement, Placement::Child(_)) && access.is_in_turn());
                access.spawn(placement, make_body()?, status.clone());
                Ok(in_turn)
            })
        }?;
        let cause = || context::find(|scope| scope.cause().cloned());
        Ok(status.map(|status| TaskHandle { agent: self.retain(), status, in_turn, cause: cause() }))
    }

    /// The body stays with the agent meanwhile, so that it is destroyed with the agent wherever its job is.
    fn spawn_from_outside(
        &self,
        status: Option<Arc<TaskStatus>>,
        make_body: impl FnOnce() -> Result<Box<dyn TaskBody>>,
    ) -> Result {
        let keep_alive = self.keep_alive().ok().filter(|_| !self.is_closed() && !self.is_stopping());
        let _keep_alive =
            keep_alive.ok_or_else(|| Status::Closed.because(format_args!("{} is stopping", self.subject())))?;
        let unborn = UnbornTask { body: make_body()?, status };
        self.turn.get_or_init(Box::default).unborn.lock().push_back(unborn);
        self.post(|agent, access| {
            let Some(access) = access else { return agent.on_resumption_discarded() };
            let mut unborn = agent.turn().unborn.lock();
            let Some(UnbornTask { body, status }) = unborn.pop_front() else { return };
            if unborn.is_empty() {
                unborn.shrink_to_fit();
            }
            drop(unborn);
            access.prepare_for_tasks().expect("finish is the last job");
            access.spawn(Placement::Free(None), body, status);
        });
        Ok(())
    }

    /// For an agent that has ended.
    pub(in crate::agent) fn drop_unborn_tasks(&self) {
        let Some(turn) = self.turn.get() else { return };
        let unborn = std::mem::take(&mut *turn.unborn.lock());
        for UnbornTask { body, status } in unborn {
            drop(body);
            status.into_iter().for_each(|status| status.end(TaskEnd::Stopped));
        }
    }
}

impl TaskHandle {
    /// No step begins after this. In the agent's own exclusive code the task is unwound during the call, unless it is
    /// running; and otherwise soon.
    pub fn cancel(&self) {
        if self.status.ended.is_set() || self.status.is_cancelled.swap(true, SeqCst) {
            return;
        }
        let status = self.status.clone();
        let unwind = move |access: &Exclusive| {
            let phase = *status.phase.lock();
            if let TaskPhase::Live(key) = phase {
                access.unwind(TaskEnd::Cancelled, |_| vec![key]);
            }
        };
        self.agent.with_access(|access| match access {
            Some(Access::Exclusive(access)) => unwind(&access),
            _ if self.in_turn => self.agent.wake_turn(None),
            _ => self.agent.post(move |_, access| access.into_iter().for_each(&unwind)),
        });
    }

    pub fn has_ended(&self) -> bool {
        self.status.ended.is_set()
    }

    fn live_key(&self) -> Option<u32> {
        match *self.status.phase.lock() {
            TaskPhase::Live(key) => Some(key),
            _ => None,
        }
    }
}

impl Exclusive<'_> {
    pub(super) fn unwind_cancelled_holders(&self) {
        self.unwind(TaskEnd::Cancelled, |table| {
            let mut pending = table.turn_holders.to_vec();
            let mut cancelled = Vec::new();
            while let Some(key) = pending.pop() {
                let task = table.task(key);
                if task.status.as_ref().is_some_and(|status| status.is_cancelled.load(SeqCst)) {
                    cancelled.push(key);
                }
                pending.extend(task.children());
            }
            cancelled
        });
    }

    /// Waits for the end of a task of any agent.
    pub fn wait_for_task(&self, awaited: &TaskHandle, timeout: u64, then: Continuation) -> Result {
        let agent = self.mailbox();
        let shares_gate = awaited.agent.mailbox_address() == agent.mailbox_address();
        if shares_gate && self.is_in_turn() && !awaited.in_turn && !awaited.has_ended() {
            return Err(Status::WouldDeadlock.because(format_args!(
                "a handler of {} keeps the turn that the task it awaits would need",
                agent.subject()
            )));
        }
        let is_own = std::ptr::eq(&*awaited.agent, agent);
        if let Some(key) = awaited.live_key().filter(|_| is_own)
            && self.tasks(|table| table.current.is_some_and(|current| waits_for(table, key, current)))
        {
            return Err(Status::WouldDeadlock.because(format_args!(
                "the awaited task of {} cannot end before the one that awaits it",
                agent.subject()
            )));
        }
        self.wait_for(
            Box::new(Join { agent: awaited.agent.clone(), status: awaited.status.clone(), is_own, listening: None }),
            timeout,
            then,
        );
        Ok(())
    }
}

/// Whether the task `key` cannot end before `last` has, by way of its children and of the tasks that it awaits.
fn waits_for(table: &TaskTable, key: u32, last: u32) -> bool {
    let (mut pending, mut seen) = (vec![key], foldhash::HashSet::default());
    while let Some(key) = pending.pop() {
        if key == last {
            return true;
        }
        if !seen.insert(key) {
            continue;
        }
        let task = &table.tasks[key as usize];
        pending.extend(task.children());
        let waits = task.waits.iter().filter_map(|&wait| table.slots[wait as usize].wait.as_ref());
        let own_tasks = waits.filter_map(|wait| match &wait.awaited {
            Awaited::Source(Some(source)) => source.own_task(),
            _ => None,
        });
        for address in own_tasks {
            let is_awaited = |status: &Arc<TaskStatus>| address_of(&**status) == address;
            let awaited = table.tasks.iter().find(|(_, task)| task.status.as_ref().is_some_and(is_awaited));
            pending.extend(awaited.map(|(key, _)| key as u32));
        }
    }
    false
}

struct Join {
    agent: Arc<Agent>,
    status: Arc<TaskStatus>,
    /// The task is of the same agent.
    is_own: bool,
    listening: Option<ListenerKey>,
}

impl Join {
    fn fail(&self, status: Status, how: &str) -> Poll {
        Poll::Ready(status.because(format_args!("the awaited task of {} {how}", self.agent.subject())).into())
    }
}

impl Wake for Waiter {
    fn wake(&self) {
        self.notify();
    }
}

impl Source for Join {
    fn purpose(&self) -> Purpose {
        Purpose { other: self.agent.direct_mbox().address(), ..Purpose::of(WaitKind::Task) }
    }

    fn own_task(&self) -> Option<usize> {
        self.is_own.then(|| address_of(&*self.status))
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, _: u64) -> Poll {
        waiter.awaited_task.set(address_of(&*self.status) as u64);
        self.listening = Some(self.status.ended.event.listen(waiter.clone(), None));
        self.poll(waiter)
    }

    fn poll(&mut self, _: &Arc<Waiter>) -> Poll {
        let TaskPhase::Ended(end) = *self.status.phase.lock() else { return Poll::Pending };
        match end {
            TaskEnd::Done => Poll::Ready(Result::Ok(()).into()),
            TaskEnd::Stopped if context::is_stopping() => Poll::Void,
            TaskEnd::Failed => self.fail(Status::Failed, "has failed"),
            TaskEnd::Cancelled | TaskEnd::Stopped => self.fail(Status::Interrupted, "was cancelled"),
        }
    }

    fn time_out(&mut self, _: &Arc<Waiter>) -> Poll {
        self.fail(Status::Timeout, "did not end in time")
    }
}

impl Drop for Join {
    fn drop(&mut self) {
        if let Some(key) = self.listening {
            self.status.ended.event.unlisten(key);
        }
    }
}
