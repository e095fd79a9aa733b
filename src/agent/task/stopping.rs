//! What a draining stop does to waits: accepted work gets done, and nothing waits for ever.
//!
//! | wait | for a task with a message in hand | for any other |
//! |---|---|---|
//! | room, a reply, a blocking function | goes on while there is progress | the same, a few more times |
//! | a time, a descriptor | goes on | is void |
//! | a message, a coop's or a task's end | in the turn, goes on for a second; else as on the right | holds nothing up, and has no timeout |
//!
//! Nothing tells long work from an endless loop, so a message counts as in hand only for a time.
//!
//! Invariant: each wait that goes on has a hold on the drain, until the step after it has run. So has the turn.

use std::sync::Arc;

use super::steps::wake_time;
use crate::agent::data::{Agent, Exclusive, HAS_TASKS};
use crate::agent::task_table::{StopAllowance, TaskTable, WaitInStop};
use crate::agent::waiter::{Poll, Purpose, WaitKind, Waiter};
use crate::error::Status;
use crate::message::Envelope;
use crate::sync::{STALLED_AFTER, context};
use crate::sys::clock::{self, NEVER, SECOND};

/// How long a handler may go on, from its first wait in the stop.
const HANDLER_TIME: u64 = 30 * SECOND;
/// How much of that it may wait for what a stop does not bring about.
const HANDLER_IDLE_TIME: u64 = 5 * SECOND;
/// How long a task has a message in hand that it has awaited.
const AWAITED_TIME: u64 = 5 * SECOND;
/// The same for the message of the handler that spawned it. It is shorter, as such a task is often a connection's loop.
const SPAWNED_TIME: u64 = 2 * SECOND;
/// In virtual time those may never pass.
const MOST_VIRTUAL_WAITS: u32 = 100_000;
/// What a task with no message in hand may still do. Sends count apart, so that a loop delivers what it has last read.
const LAST_SENDS: u32 = 64;
const LAST_OTHER_WAITS: u32 = 2;

impl StopAllowance {
    fn is_used_up(&self, kind: WaitKind) -> bool {
        if kind == WaitKind::Room { self.sends > LAST_SENDS } else { self.other_waits > LAST_OTHER_WAITS }
    }
}

impl TaskTable {
    /// Until when a task has a message in hand.
    fn in_hand_until(&mut self, key: u32, is_virtual: bool) -> u64 {
        let (root, task) = (self.root_of(key), &self.tasks[key as usize]);
        let allowance = task.extras.as_ref().map(|extras| &extras.allowance);
        if is_virtual && allowance.is_some_and(|allowance| allowance.waits > MOST_VIRTUAL_WAITS) {
            return 0;
        }
        if task.in_turn {
            return allowance.and_then(|allowance| allowance.since).map_or(NEVER, |since| since + HANDLER_TIME);
        }
        self.task(root).in_hand_until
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
        let is_virtual = self.mailbox().header.env.simulation.is_some();
        let verdict = self.tasks(|table| {
            let (kind, deadline, task) = (table.wait(key).kind, table.wait(key).deadline, table.wait(key).task);
            table.task(task).extras().allowance.since.get_or_insert(now);
            let (mut until, task) = (table.in_hand_until(task, is_virtual), table.task(task));
            let (in_turn, is_in_hand, allowance) = (task.in_turn, now < until, &task.extras().allowance);
            if in_turn {
                until = until.min(now + HANDLER_IDLE_TIME.saturating_sub(allowance.idle_time));
            }
            match kind {
                Message | Mchain if !in_turn && !allowance.has_received_nothing => Some(None),
                _ if is_new && !is_in_hand && allowance.is_used_up(kind) => None,
                Children => Some(None),
                Message | Mchain | Coop | Task if !in_turn => Some(None),
                Start | Blocking => Some(Some(NEVER)),
                Room | Reply => Some(Some(now + STALLED_AFTER)),
                _ if now >= until => None,
                Time if deadline > until => None,
                Time | Descriptor => Some(Some(until)),
                Message | Mchain | Coop | Task => Some(Some(until.min(now + STALLED_AFTER))),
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
        let env = &self.mailbox().header.env;
        let now = env.now();
        self.tasks(|table| {
            let is_in_hand = now < table.in_hand_until(task, env.simulation.is_some());
            let allowance = &mut table.task(task).extras().allowance;
            // Taking a message starts the allowance anew.
            allowance.has_received_nothing = kind == Mchain;
            allowance.waits = allowance.waits.saturating_add(1);
            if !is_in_hand {
                let count = if kind == Room { &mut allowance.sends } else { &mut allowance.other_waits };
                *count = count.saturating_add(1);
            }
            if !matches!(kind, Start | Room | Reply | Blocking | Children) {
                allowance.idle_time += now - since;
            }
        });
    }

    /// What a child has waited, its parent has too. Its siblings waited at the same time.
    pub(super) fn charge_parent(&self, parent: u32, child: &StopAllowance) {
        self.tasks(|table| {
            let allowance = &mut table.task(parent).extras().allowance;
            allowance.idle_time = allowance.idle_time.max(child.idle_time);
        });
    }

    /// A task has taken a message, which is work that a stop lets it finish.
    pub(super) fn take_in_hand(&self, task: u32, message: &mut Envelope) {
        let own_cause = message.take_claims().and_then(|claims| claims.cause);
        let cause = own_cause.or_else(|| context::find(|scope| scope.cause().cloned()));
        let until = self.mailbox().header.env.coarse_now() + AWAITED_TIME;
        self.tasks(|table| {
            // A handler's allowance is for its own message, whatever it receives on the way.
            let mut next = Some(task).filter(|&task| !table.task(task).in_turn);
            while let Some(key) = next {
                let task = table.task(key);
                if task.extras.is_some() || cause.is_some() {
                    task.extras().allowance = StopAllowance { cause: cause.clone(), ..StopAllowance::default() };
                }
                next = task.parent.map(|(parent, _)| parent);
                if next.is_none() {
                    (task.in_hand_until, task.extras().type_in_hand) = (until, message.ty());
                }
            }
        });
    }

    /// A task that asks for another message like the one in its hand is done with that.
    pub(super) fn end_message_in_hand(&self, task: u32, purpose: &Purpose) {
        self.tasks(|table| {
            let root = table.root_of(task);
            let root = table.task(root);
            let in_hand = root.extras.as_ref().and_then(|extras| extras.type_in_hand);
            if in_hand.is_some() && (purpose.kind == WaitKind::Mchain || purpose.ty == in_hand) {
                root.in_hand_until = 0;
            }
        });
    }

    /// For a free task that is being spawned: until when it works on the message of the code that spawns it.
    pub(super) fn message_to_inherit(&self) -> u64 {
        let agent = self.mailbox();
        let from_now = || agent.header.env.coarse_now() + SPAWNED_TIME;
        self.tasks(|table| match table.current {
            None if agent.progress.running.load().is_some() => from_now(),
            None => 0,
            Some(_) if table.is_starting => 0,
            Some(current) => table.in_hand_until(current, false).min(from_now()),
        })
    }

    /// The message has been counted as handled, so this is the only sign that its handler did not get to its end.
    #[cold]
    pub(super) fn report_unfinished_handler(&self) {
        let agent = self.mailbox();
        let cause =
            "a draining stop has unwound it half-way, as it waited for too long; a loop belongs in a spawned task";
        self.outside_tasks(|| agent.report(agent.turn_type(), &Status::Interrupted.because(cause)));
    }

    /// For a task that is spawned during a stop. It takes over where the running one is, so spawning is no way round.
    #[cold]
    pub(super) fn allowance_to_inherit(&self) -> StopAllowance {
        let inherited = self.tasks(|table| table.current.map(|current| table.task(current).extras().allowance.clone()));
        StopAllowance { cause: context::find(|scope| scope.cause().cloned()), ..inherited.unwrap_or_default() }
    }
}
