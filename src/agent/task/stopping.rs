//! What a draining stop does to waits: accepted work gets done, and nothing waits for ever.
//!
//! | wait | for a task with a message in hand | for any other |
//! |---|---|---|
//! | room, a reply, a blocking function | goes on while there is progress | the same |
//! | a time, a descriptor | goes on, for a second in all | is void |
//! | a message, a coop's or a task's end | in the turn, as a time; else as on the right | holds nothing up, and has no timeout |
//!
//! A task that would go on for ever is cut off by the number of its steps.
//!
//! Invariant: each wait that goes on has a hold on the drain, until the step after it has run. So has the turn.

use std::sync::Arc;

use super::steps::wake_time;
use crate::agent::data::{Agent, Exclusive, HAS_TASKS};
use crate::agent::task_table::{StopAllowance, WaitInStop};
use crate::agent::waiter::{Poll, WaitKind, Waiter};
use crate::message::Envelope;
use crate::sync::{STALLED_AFTER, context};
use crate::sys::clock::{self, NEVER};

/// A send counts as one step, and any other wait as this many. So a batch of sends goes out, and a loop soon ends.
const WEIGHT: u32 = 32;
/// For a task with no message in hand.
const FEW_STEPS: u32 = 2 * WEIGHT;
/// For one with a message, once it has also had a second.
const MANY_STEPS: u32 = 32 * WEIGHT;
/// In virtual time that second may never pass.
const MOST_STEPS: u32 = 1 << 22;

impl StopAllowance {
    fn is_used_up(&self, is_serving: bool, now: u64) -> bool {
        if !is_serving {
            return self.steps > FEW_STEPS;
        }
        let is_late = self.since.is_some_and(|since| now - since >= STALLED_AFTER);
        self.steps > if is_late { MANY_STEPS } else { MOST_STEPS }
    }
}

impl Agent {
    /// For when the jobs from before a draining stop are done, by a caller that still holds the drain back.
    pub(in crate::agent) fn bring_tasks_into_stop(&self) {
        if self.is(HAS_TASKS) {
            self.post(|_, access| access.into_iter().for_each(|access| access.enter_stop()));
        }
    }
}

impl Exclusive<'_> {
    /// Applies the rules to the waits that began before the stop.
    pub(super) fn enter_stop(&self) {
        if self.tasks(|table| std::mem::replace(&mut table.is_in_stop, true)) {
            return;
        }
        let keys = self.tasks(|table| table.slots.iter().map(|(key, _)| key as u32).collect::<Vec<_>>());
        let now = self.mailbox().header.env.now();
        self.enter_tasks(false, || {
            for key in keys {
                let task = self.tasks(|table| {
                    let wait = table.slots.get(key as usize)?.wait.as_ref()?;
                    (wait.unbegun.is_none() && wait.in_stop.is_none()).then_some(wait.task)
                });
                let Some(task) = task else { continue };
                let set_alarm = || self.waiter(key).wake_at(self.tasks(|table| wake_time(table.wait(key))));
                if !self.admit_to_stop(key, now, false) || set_alarm().is_err() {
                    self.tasks(|table| table.task(task).is_running = true);
                    self.void(key);
                    self.tasks(|table| table.task(task).is_running = false);
                    self.settle(task);
                }
            }
        });
    }

    /// A job that keeps the gate is followed by one that no hold of the mailbox's covers.
    #[cold]
    pub(super) fn update_turn_hold(&self, keeps_gate: bool) {
        // No job follows a finish.
        if !keeps_gate || self.with(|behaviour| behaviour.has_finished) {
            return drop(self.tasks(|table| table.extras().turn_hold.take()));
        }
        if self.tasks(|table| table.extras().turn_hold.is_none()) {
            let hold = self.mailbox().owner.clone().hold_drain();
            self.tasks(|table| table.extras().turn_hold = hold);
        }
    }

    /// Returns false if the wait is void.
    #[cold]
    pub(super) fn admit_to_stop(&self, key: u32, now: u64, is_new: bool) -> bool {
        use WaitKind::*;
        let verdict = self.tasks(|table| {
            let (kind, deadline, task) = (table.wait(key).kind, table.wait(key).deadline, table.wait(key).task);
            let task = table.task(task);
            let (in_turn, is_serving, allowance) = (task.in_turn, task.is_serving, &mut task.extras().allowance);
            allowance.since.get_or_insert(now);
            let idle_until = clock::after(now, STALLED_AFTER.saturating_sub(allowance.idle_time));
            match kind {
                Message | Mchain if !in_turn && !allowance.has_received_nothing => Some(None),
                _ if is_new && allowance.is_used_up(is_serving, now) => None,
                Children => Some(None),
                Message | Mchain | Coop | Task if !in_turn => Some(None),
                Start | Blocking => Some(Some(NEVER)),
                Room | Reply => Some(Some(clock::after(now, STALLED_AFTER))),
                Time if deadline > idle_until => None,
                _ => is_serving.then_some(Some(idle_until)),
            }
        });
        let Some(check_at) = verdict else { return false };
        let hold = check_at.and_then(|_| self.mailbox().owner.clone().hold_drain());
        self.tasks(|table| {
            let wait = table.wait(key);
            if check_at.is_none() && wait.kind != Children {
                wait.deadline = NEVER;
            }
            wait.in_stop = Some(Box::new(WaitInStop { hold, since: now, check_at: check_at.unwrap_or(NEVER) }));
        });
        true
    }

    /// The wait's `check_at` has passed.
    pub(super) fn check_in_stop(&self, key: u32, now: u64, waiter: &Arc<Waiter>) -> Poll {
        self.tasks(|table| {
            if let Some(in_stop) = &mut table.wait(key).in_stop {
                in_stop.check_at = clock::after(now, STALLED_AFTER);
            }
        });
        self.call_source(key, |source| source.check_progress(waiter))
    }

    /// For a wait that has ended, and had been in the stop `since` then.
    #[cold]
    pub(super) fn charge_allowance(&self, task: u32, kind: WaitKind, since: u64) {
        use WaitKind::*;
        let now = self.mailbox().header.env.now();
        self.tasks(|table| {
            let allowance = &mut table.task(task).extras().allowance;
            // Taking a message starts the allowance anew.
            allowance.has_received_nothing = kind == Mchain;
            allowance.steps = allowance.steps.saturating_add(if kind == Room { 1 } else { WEIGHT });
            if !matches!(kind, Start | Room | Reply | Blocking | Children) {
                allowance.idle_time += now - since;
            }
        });
    }

    /// A task has taken a message, which is work that a stop lets it finish.
    pub(super) fn begin_serving(&self, task: u32, message: &mut Envelope) {
        let own_cause = message.take_claims().and_then(|claims| claims.cause);
        let cause = own_cause.or_else(|| context::find(|scope| scope.cause().cloned()));
        self.tasks(|table| {
            let mut next = Some(task);
            while let Some(key) = next {
                let task = table.task(key);
                // A handler's allowance is for its own message, whatever it receives on the way.
                if !task.in_turn && (task.extras.is_some() || cause.is_some()) {
                    task.extras().allowance = StopAllowance { cause: cause.clone(), ..StopAllowance::default() };
                }
                task.is_serving = true;
                next = task.parent.map(|(parent, _)| parent);
            }
        });
    }

    /// For a task that is spawned during a stop. It takes over where the running one is, so spawning is no way round.
    #[cold]
    pub(super) fn allowance_to_inherit(&self) -> StopAllowance {
        let inherited = self.tasks(|table| table.current.map(|current| table.task(current).extras().allowance.clone()));
        StopAllowance { cause: context::find(|scope| scope.cause().cloned()), ..inherited.unwrap_or_default() }
    }
}
