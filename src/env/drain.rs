//! A draining stop: of an environment, or of the coops of one deregistration.
//!
//! Whatever is still to be done has a [`DrainHold`]. Each time that none is left and no request is open, the drain
//! takes its next step. From the deepest coops up, it runs their finish hooks, and then ends those whose end a watcher
//! or an agent above may want to hear of. Last, it lets all the others close.
//!
//! Invariant: steps are taken one at a time, under a hold of their own and with no lock held.

use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::supervisor::Supervisor;
use super::watching::failed_and_watched;
use super::{Coop, Env};
use crate::agent::{AddressBook, Agent};
use crate::error::{Result, Status};
use crate::message::DrainHold;
use crate::sync::context::address_of;
use crate::sync::{AcqRel, Acquire, AtomicBool, AtomicUsize, Lease, Mutex, Relaxed, STALLED_AFTER};
use crate::sys::clock::{Deadline, MILLISECOND};
use crate::timer::TimerHandle;

pub(super) struct Drain {
    env: Lease<Env>,
    /// AcqRel: all that a holder did comes before the next step.
    holds: AtomicUsize,
    /// Whether the timer for open requests must start again: an agent has had work, or it has fired. A supervisor that only
    /// looks for a backlog must not put it off. Relaxed: a hold, or the lock, orders it with the next step.
    is_ask_timer_stale: AtomicBool,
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
    /// The addresses of the members that finish before all others.
    first_to_finish: HashSet<usize>,
    /// Those that the last step has finished, and that this one may end.
    to_end: Vec<Arc<Coop>>,
    /// Agents that may have open requests, by address.
    askers: IndexMap<usize, Arc<Agent>, foldhash::fast::RandomState>,
    ask_timer: Option<TimerHandle>,
    /// Supervisors that restart if a backlog comes, by address.
    paused: IndexMap<usize, (Arc<Coop>, Arc<AddressBook>), foldhash::fast::RandomState>,
    /// The one hold that the jobs of an incarnation share, by its address.
    shared_holds: HashMap<usize, Weak<Mutex<Option<DrainHold>>>>,
}

enum Step {
    Restart(Vec<Arc<Coop>>),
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

impl Drain {
    pub fn new(env: &Lease<Env>, members: Vec<Member>) -> Arc<Drain> {
        let state = Mutex::new(State { members, ..State::default() });
        Arc::new(Drain {
            env: env.clone(),
            holds: AtomicUsize::new(0),
            is_ask_timer_stale: AtomicBool::new(false),
            state,
        })
    }

    /// Dropping it may run user code.
    pub fn hold(self: &Arc<Self>) -> DrainHold {
        // Relaxed: only giving a hold up orders anything.
        self.holds.fetch_add(1, Relaxed);
        Box::new(Hold(self.clone()))
    }

    /// An incarnation's jobs may outlast it in a paused mailbox, so their holds can be revoked.
    pub fn hold_for_agent_of(self: &Arc<Self>, coop: &Coop) -> Option<DrainHold> {
        if !self.is_ask_timer_stale.load(Relaxed) {
            self.is_ask_timer_stale.store(true, Relaxed);
        }
        if !coop.is_incarnation {
            return Some(self.hold());
        }
        let mut state = self.state.lock();
        // Relaxed: the lock orders this with the revocation, which comes after the count has reached zero.
        if coop.unended.load(Relaxed) == 0 {
            return None;
        }
        let known = state.shared_holds.entry(address_of(coop)).or_default();
        let shared = known.upgrade().unwrap_or_else(|| Arc::new(Mutex::new(Some(self.hold()))));
        *known = Arc::downgrade(&shared);
        Some(Box::new(shared))
    }

    pub fn revoke_holds_of(&self, incarnation: &Coop) {
        let shared = self.state.lock().shared_holds.remove(&address_of(incarnation));
        let hold = shared.and_then(|shared| shared.upgrade()?.lock().take());
        drop(hold);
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
        let mut state = self.state.lock();
        // After the last step nothing would let go of it.
        if state.unfinished.is_none() || !state.members.is_empty() {
            state.askers.insert(address_of(&*agent), agent);
        }
    }

    /// The caller has a hold from before finishing.
    pub fn await_backlog(&self, supervisor: &Arc<Coop>, addresses: &Arc<AddressBook>) {
        self.state.lock().paused.insert(address_of(&**supervisor), (supervisor.clone(), addresses.clone()));
    }

    fn advance(self: &Arc<Self>) {
        while let Some(step) = self.next_step() {
            match step {
                Step::Restart(coops) => coops.iter().for_each(|coop| coop.with_supervisor(Supervisor::on_stop)),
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
        let (mut answered, mut _old_timer, mut _never_restarted) = (Vec::new(), None, None);
        let mut state = self.state.lock();
        if self.holds.load(Acquire) != 0 || state.members.is_empty() {
            return None;
        }
        let with_backlog = state.paused.extract_if(.., |_, (_, addresses)| addresses.has_backlog());
        let to_restart: Vec<_> = with_backlog.map(|(_, (supervisor, _))| supervisor).collect();
        if !to_restart.is_empty() {
            self.holds.fetch_add(1, Relaxed);
            return Some(Step::Restart(to_restart));
        }
        while state.askers.last().is_some_and(|(_, asker)| !asker.has_open_asks()) {
            answered.extend(state.askers.pop());
        }
        if state.askers.is_empty() {
            _old_timer = state.ask_timer.take();
        } else if self.is_ask_timer_stale.swap(false, Relaxed) || state.ask_timer.is_none() {
            _old_timer = std::mem::replace(&mut state.ask_timer, self.interrupt_asks_later());
        }
        if !state.askers.is_empty() {
            return None;
        }
        _never_restarted = Some(std::mem::take(&mut state.paused));
        self.holds.fetch_add(1, Relaxed);
        Some(state.choose_step())
    }

    /// A request that has been put aside may never be answered.
    fn interrupt_asks_later(self: &Arc<Self>) -> Option<TimerHandle> {
        let interrupt = |all| {
            let drain = Arc::downgrade(self);
            move || drain.upgrade().into_iter().for_each(|drain| drain.interrupt_asks(all))
        };
        let timer = self.env.shared.timers.call_later(STALLED_AFTER, Box::new(interrupt(false))).ok();
        if timer.is_none() {
            self.env.defer(interrupt(true));
        }
        timer
    }

    fn interrupt_asks(self: &Arc<Self>, all: bool) {
        // Work that has come since will lead to another look.
        let state = self.state.lock();
        self.is_ask_timer_stale.store(true, Relaxed);
        if self.holds.load(Acquire) == 0 {
            // A restart may be waiting for this drain, and its paused agents answer nothing meanwhile.
            let all = all || state.members.first().is_some_and(|top| top.coop.is_part_of_restart());
            let (askers, _hold) = (state.askers.clone(), self.hold());
            drop(state);
            askers.values().for_each(|asker| asker.interrupt_asks(all));
        }
    }
}

impl Coop {
    /// For a caller that the coop's drain is waiting for, so that the drain cannot tell when the coop has done its work.
    pub(super) fn end_early_once_idle(self: &Arc<Self>, deadline: Deadline) -> Result {
        let (clock, mut last, mut stalls_at) = (self.env.shared.wait_clock(), None, Deadline::NEVER);
        loop {
            let (mut is_idle, mut taken) = (true, 0);
            self.visit_agents(|agent, _| {
                is_idle &= !agent.has_work();
                taken += agent.taken();
            });
            // It takes two looks, as a message may have gone to an agent that the first had passed.
            if is_idle && last == Some((true, taken)) {
                self.end_early();
                return Ok(());
            }
            if last.replace((is_idle, taken)) != Some((is_idle, taken)) {
                stalls_at = clock.deadline(STALLED_AFTER);
            } else if clock.has_passed(stalls_at) {
                return Err(Status::Interrupted.into());
            }
            let next_look = clock.time_until(deadline).min(MILLISECOND);
            if !is_idle && (self.env.dispatchers.wait_for(&self.ended, next_look)? || clock.has_passed(deadline)) {
                return Ok(());
            }
        }
    }
}

impl State {
    fn choose_step(&mut self) -> Step {
        if self.unfinished.is_none() {
            self.first_to_finish = failed_and_watched(&self.members);
        }
        let level = |member: &Member| (self.first_to_finish.contains(&address_of(&*member.coop)), member.coop.depth);
        let unfinished = self.unfinished.get_or_insert_with(|| {
            self.members.sort_by_key(level);
            self.members.len()
        });
        while self.to_end.is_empty() {
            let Some(deepest) = self.members[..*unfinished].last() else {
                return Step::Close(std::mem::take(&mut self.members));
            };
            let start = self.members[..*unfinished].partition_point(|member| level(member) < level(deepest));
            let mut finishing = Vec::new();
            for member in &self.members[start..*unfinished] {
                if member.coop.collect_finish_hooks(&mut finishing, member.has_agent_above) {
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
