//! How a wake gets to its agent.
//!
//! For most tasks it is a job in the mailbox. But while a task keeps the turn, each job keeps the gate, and its permit
//! comes back as a `HELD` one. That is parked here, so the backlog stays where it is and under its limits. A wake gives
//! the permit to the dispatcher again.
//!
//! Invariant: a permit is parked only while nothing is `woken` and nothing `must_look`. The lock of `wakes` sees to that.

use std::sync::{Arc, Weak};

use crate::agent::code::Code;
use crate::agent::data::{Agent, DISCARDING, Demand, Exclusive, HAS_TASKS, Turn};
use crate::agent::job::TICKET;
use crate::agent::task_table::TaskEnd;
use crate::agent::waiter::{Outcome, Resumable, Waiter};
use crate::error::Status;
use crate::mbox::{MboxHeader, TimedRun};
use crate::message::{Envelope, Type};
use crate::metrics::Reason;
use crate::timer::Timers;

impl Resumable for Agent {
    fn resume(&self, key: u32, in_turn: bool) {
        if in_turn {
            return self.wake_turn(Some(key));
        }
        if self.push_uncounted(Code::resuming(key).0, &mut Envelope::default()).is_err() {
            self.post(move |agent, access| match access {
                Some(access) => access.run_resumption(key),
                None => agent.on_resumption_discarded(),
            });
        }
    }

    fn on_reply(&self, reply: &mut Envelope) {
        self.header.record_send(reply);
    }

    fn on_late_outcome(&self, outcome: &mut Outcome) {
        if !outcome.message.is_empty() {
            self.header.drop_message(&mut outcome.message, Reason::Cancelled);
        }
    }

    fn timers(&self) -> &Timers {
        &self.header.env.timers
    }
}

impl Agent {
    pub(super) fn turn(&self) -> &Turn {
        self.turn.get().expect("the agent has had a task")
    }

    /// With no wait, it has the agent look for stops and cancels.
    pub(super) fn wake_turn(&self, wait: Option<u32>) {
        if let Some(permit) = self.turn().wake(wait) {
            permit.dispatch_from(self);
        }
    }

    pub(super) fn note_turn_type(&self) {
        self.turn().ty.store(self.progress.running.load());
    }

    /// The type of the message whose handler keeps the turn.
    pub fn turn_type(&self) -> Option<&'static Type> {
        self.turn().ty.load()
    }

    /// Its task could never go on.
    pub(in crate::agent) fn on_resumption_discarded(&self) {
        if !self.is(DISCARDING) && !self.is_closed() {
            self.give_up(
                &self.report(None, &Status::Failed.because("the dispatcher discarded the next step of a task")),
            );
        }
    }

    pub(super) fn list_waiter(&self, key: u32, waiter: &Arc<Waiter>) {
        let mut waiters = self.turn().waiters.lock();
        if waiters.len() <= key as usize {
            waiters.resize_with(key as usize + 1, Default::default);
        }
        waiters[key as usize] = Arc::downgrade(waiter);
    }

    /// From any thread. Those that are between two waits have no purpose.
    pub(in crate::agent) fn waiters(&self) -> Vec<Arc<Waiter>> {
        let Some(turn) = self.turn.get() else { return Vec::new() };
        let listed = turn.waiters.lock().clone();
        listed.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Demand {
    /// Keeps a `HELD` permit until there is something to do, and otherwise gives it back to be run.
    pub(in crate::agent) fn park_turn(mut self) -> Option<Demand> {
        // Once the permit is parked, another thread may end the agent.
        let agent = self.agent().retain();
        // The type keeps a handler's later steps in its lane.
        let mut carried = agent.turn_type().map_or_else(Envelope::default, |ty| TICKET.wrap((ty, 0)));
        if agent.is_sequenced() && !std::mem::take(&mut agent.turn().wakes.lock().follows_at_once) {
            agent.number_last(&mut carried);
        }
        self.replace_job(Code::RESUME_TURN.0, carried);
        let mut wakes = agent.turn().wakes.lock();
        if wakes.must_look || !wakes.woken.is_empty() {
            return Some(self);
        }
        wakes.parked = Some(self);
        None
    }
}

impl Exclusive<'_> {
    #[inline]
    pub(in crate::agent) fn is_turn_held(&self) -> bool {
        self.mailbox().is(HAS_TASKS) && self.tasks(|table| table.is_turn_held())
    }

    /// The handler of a message from `header` has returned with the turn kept. The plain path need not call it.
    pub(in crate::agent) fn on_handler_suspended(&self, header: &MboxHeader, run: Option<TimedRun>) {
        self.tasks(|table| {
            table.is_suspended = true;
            if let Some(run) = run {
                table.extras().timed_run = Some(Box::new((header.retain(), run)));
            }
        });
    }

    /// The last task that kept the turn has ended, and so has a handler that was suspended.
    #[inline]
    pub(super) fn on_turn_given_up(&self) {
        let (agent, ty) = (self.mailbox(), self.mailbox().turn_type());
        agent.turn().ty.store(None);
        if !self.tasks(|table| std::mem::take(&mut table.is_suspended)) {
            return;
        }
        if let Some((queue, run)) = self.tasks(|table| table.extras.as_mut()?.timed_run.take()).map(|timed| *timed) {
            queue.header().end_run(&agent.header, run);
        }
        if let Some(ty) = ty {
            agent.header.env.note_handled(|| agent.direct_mbox().address(), ty);
        }
    }

    /// Says whether the running job keeps the gate.
    #[inline]
    pub(in crate::agent) fn update_gate(&self) {
        let (is_held, has_ready) = self.tasks(|table| {
            let is_held = table.is_turn_held();
            (is_held, !table.ready[usize::from(is_held)].is_empty())
        });
        let agent = self.mailbox();
        if has_ready {
            let mut wakes = agent.turn().wakes.lock();
            (wakes.must_look, wakes.follows_at_once) = (true, !is_held);
        }
        self.keep_gate(is_held || has_ready);
        if agent.is_restricted() {
            self.update_turn_hold(is_held || has_ready);
        }
    }

    /// The job of a wait that was woken, or with `TURN` that of a permit that was parked.
    #[inline]
    pub(in crate::agent) fn run_resumption(&self, key: u32) {
        self.enter_tasks(false, || {
            if key == Code::TURN {
                self.take_wakes();
            } else {
                self.look_at(key);
            }
            self.take_steps(false);
        });
    }

    fn take_wakes(&self) {
        let agent = self.mailbox();
        agent.progress.running.store(agent.turn_type());
        let mut wakes = agent.turn().wakes.lock();
        self.tasks(|table| {
            table.is_suspended = table.is_turn_held();
            wakes.woken.iter().for_each(|&key| table.ready[1].push_back(key));
        });
        wakes.woken.clear();
        let must_look = std::mem::take(&mut wakes.must_look);
        drop(wakes);
        if !must_look {
            return;
        }
        if agent.is(DISCARDING) {
            return self.unwind(TaskEnd::Stopped, |table| table.roots());
        }
        self.unwind_cancelled_holders();
        if agent.is_restricted() {
            self.enter_stop();
        }
    }
}
