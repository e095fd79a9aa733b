//! A draining stop: of an environment, or of the coops of one deregistration.
//!
//! Whatever is still to be done has a [`DrainHold`]. Each time that none is left and no request is open, the drain
//! takes its next step. First it settles with the supervisors that stand by. From the deepest coops up, it runs their finish hooks, and then ends those whose end an agent
//! above may want to hear of. Last, it lets all the others close.
//!
//! Invariant: steps are taken one at a time, under a hold of their own and with no lock held.

use std::sync::{Arc, Weak};

use super::supervisor::Supervisor;
use super::{Coop, Env};
use crate::agent::Agent;
use crate::message::DrainHold;
use crate::sync::{AcqRel, Acquire, AtomicUsize, Mutex, Relaxed, STALLED_AFTER};
use crate::sys::clock::MILLISECOND;
use crate::timer::TimerHandle;

/// How often supervisors that stand by are asked for a backlog, whose senders may be waiting for room.
const STANDBY_PERIOD: u64 = 5 * MILLISECOND;

pub(super) struct Drain {
    env: Arc<Env>,
    /// AcqRel: all that a holder did comes before the next step.
    holds: AtomicUsize,
    state: Mutex<State>,
}

pub(super) struct Member {
    pub coop: Arc<Coop>,
    pub has_agent_above: bool,
}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    /// `None` before the first step; then the members that are yet to finish, which are the shallowest.
    unfinished: Option<usize>,
    /// Those that the last step has finished, and that this one may end.
    to_end: Vec<Arc<Coop>>,
    /// Agents that may have open requests.
    askers: Vec<Arc<Agent>>,
    ask_timer: Option<TimerHandle>,
    /// Supervisors whose coop has failed, and has no backlog so far.
    standby: Vec<Arc<Coop>>,
    standby_timer: Option<TimerHandle>,
}

enum Step {
    Review(Vec<Arc<Coop>>),
    Finish(Vec<Arc<Agent>>),
    EndEarly(Vec<Arc<Coop>>),
    Close(Vec<Member>),
}

struct Hold(Arc<Drain>);

impl Drop for Hold {
    fn drop(&mut self) {
        if self.0.holds.fetch_sub(1, AcqRel) == 1 {
            self.0.advance();
        }
    }
}

/// The holds of a supervised coop's jobs. They share one, which is given up when the coop ends: a job that is left in
/// its paused mailbox must not keep the drain from deciding whether there is a next life.
#[derive(Default)]
pub(super) struct JobHolds {
    shared: Weak<Mutex<Option<DrainHold>>>,
    is_over: bool,
}

impl JobHolds {
    pub fn hold(&mut self, drain: &Arc<Drain>) -> DrainHold {
        if self.is_over {
            return Box::new(());
        }
        let shared = self.shared.upgrade().unwrap_or_else(|| Arc::new(Mutex::new(Some(drain.hold()))));
        self.shared = Arc::downgrade(&shared);
        Box::new(shared)
    }

    /// Returns the hold, to be dropped with no lock held.
    pub fn end(&mut self) -> Option<DrainHold> {
        self.is_over = true;
        self.shared.upgrade()?.lock().take()
    }
}

impl Drain {
    pub fn new(env: &Arc<Env>) -> Arc<Drain> {
        Arc::new(Drain { env: env.clone(), holds: AtomicUsize::new(0), state: Mutex::default() })
    }

    /// Dropping it may run user code.
    pub fn hold(self: &Arc<Self>) -> DrainHold {
        // Relaxed: only giving a hold up orders anything.
        self.holds.fetch_add(1, Relaxed);
        Box::new(Hold(self.clone()))
    }

    /// `None` once finish hooks have begun, when it is too late for a new member.
    pub fn hold_before_finishing(self: &Arc<Self>) -> Option<DrainHold> {
        self.state.lock().unfinished.is_none().then(|| self.hold())
    }

    /// The caller has a hold from before finishing.
    pub fn add(&self, members: Vec<Member>) {
        let mut state = self.state.lock();
        if state.members.is_empty() { state.members = members } else { state.members.extend(members) }
    }

    pub fn await_asks(&self, agent: Arc<Agent>) {
        self.state.lock().askers.push(agent);
    }

    /// The caller has a hold from before finishing.
    pub fn add_standby(self: &Arc<Self>, supervisors: Vec<Arc<Coop>>) {
        let (env, drain) = (Arc::downgrade(&self.env), Arc::downgrade(self));
        let review_soon = Box::new(move || {
            if let (Some(env), Some(drain)) = (env.upgrade(), drain.upgrade()) {
                env.defer(move || drain.review_in_passing());
            }
        });
        let mut state = self.state.lock();
        state.standby.extend(supervisors);
        if state.standby_timer.is_none() {
            // Without a timer, they are still reviewed once the drain is idle.
            state.standby_timer = self.env.shared.timers.call_later(STANDBY_PERIOD, review_soon).ok();
        }
    }

    fn review_in_passing(self: &Arc<Self>) {
        let Some(_hold) = self.hold_before_finishing() else { return };
        let mut state = self.state.lock();
        let (supervisors, _timer) = (std::mem::take(&mut state.standby), state.standby_timer.take());
        drop(state);
        self.review(supervisors, false);
    }

    /// Restarts those that have a backlog. The others give up, if nothing is left that could send them one.
    fn review(self: &Arc<Self>, supervisors: Vec<Arc<Coop>>, is_idle: bool) {
        let (wanted, others): (Vec<_>, Vec<_>) = supervisors.into_iter().partition(|coop| {
            let mut has_backlog = false;
            coop.with_supervisor(|supervisor| has_backlog = supervisor.has_backlog());
            has_backlog
        });
        if is_idle && wanted.is_empty() {
            others.iter().for_each(|coop| coop.with_supervisor(Supervisor::give_up));
        } else if !others.is_empty() {
            self.add_standby(others);
        }
        wanted.iter().for_each(|coop| coop.with_supervisor(Supervisor::resume));
    }

    fn advance(self: &Arc<Self>) {
        while let Some(step) = self.next_step() {
            match step {
                Step::Review(supervisors) => {
                    let (drain, hold) = (self.clone(), self.hold());
                    self.env.defer(move || {
                        drain.review(supervisors, true);
                        drop(hold);
                    });
                }
                Step::Finish(agents) => agents.iter().for_each(|agent| agent.finish(Some(self.hold()))),
                Step::EndEarly(coops) => coops.iter().for_each(|coop| coop.end_early()),
                Step::Close(members) => members.iter().rev().for_each(|member| member.coop.let_close()),
            }
            if self.holds.fetch_sub(1, AcqRel) != 1 {
                return;
            }
        }
    }

    /// Takes a hold for the step.
    fn next_step(self: &Arc<Self>) -> Option<Step> {
        // Declared first, so that these are dropped after the lock.
        let (mut answered, mut _old_timer) = (Vec::new(), None);
        let mut state = self.state.lock();
        if self.holds.load(Acquire) != 0 || state.members.is_empty() {
            return None;
        }
        answered.extend(std::iter::from_fn(|| state.askers.pop_if(|asker| !asker.has_open_asks())));
        let new_timer = if state.askers.is_empty() { None } else { self.interrupt_asks_later() };
        _old_timer = std::mem::replace(&mut state.ask_timer, new_timer);
        if !state.askers.is_empty() {
            return None;
        }
        self.holds.fetch_add(1, Relaxed);
        Some(state.choose_step())
    }

    /// A request that has been put aside may never be answered. In virtual time nothing else can happen meanwhile.
    fn interrupt_asks_later(self: &Arc<Self>) -> Option<TimerHandle> {
        let interrupt = |all| {
            let drain = Arc::downgrade(self);
            move || drain.upgrade().into_iter().for_each(|drain| drain.interrupt_asks(all))
        };
        let is_virtual = self.env.shared.manual_clock.is_some();
        let timer = if is_virtual {
            None
        } else {
            self.env.shared.timers.call_later(STALLED_AFTER, Box::new(interrupt(false))).ok()
        };
        if timer.is_none() {
            self.env.defer(interrupt(true));
        }
        timer
    }

    fn interrupt_asks(self: &Arc<Self>, all: bool) {
        // Work that has come since will lead to another look.
        let state = self.state.lock();
        if self.holds.load(Acquire) == 0 {
            // A restart may be waiting for this drain, and its paused agents answer nothing meanwhile.
            let all = all || state.members.first().is_some_and(|top| top.coop.is_part_of_restart());
            let (askers, _hold) = (state.askers.clone(), self.hold());
            drop(state);
            askers.iter().for_each(|asker| asker.interrupt_asks(all));
        }
    }
}

impl State {
    fn choose_step(&mut self) -> Step {
        if !self.standby.is_empty() {
            return Step::Review(std::mem::take(&mut self.standby));
        }
        let unfinished = self.unfinished.get_or_insert_with(|| {
            self.members.sort_by_key(|member| member.coop.depth);
            self.members.len()
        });
        while self.to_end.is_empty() {
            let Some(deepest) = self.members[..*unfinished].last() else {
                return Step::Close(std::mem::take(&mut self.members));
            };
            let start = self.members[..*unfinished].partition_point(|member| member.coop.depth < deepest.coop.depth);
            let mut finishing = Vec::new();
            for member in &self.members[start..*unfinished] {
                if member.coop.collect_finish_hooks(&mut finishing) && member.has_agent_above {
                    self.to_end.push(member.coop.clone());
                }
            }
            *unfinished = start;
            if !finishing.is_empty() {
                return Step::Finish(finishing);
            }
        }
        Step::EndEarly(std::mem::take(&mut self.to_end))
    }
}
