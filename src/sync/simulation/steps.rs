//! Which step comes next, when the clock moves, and when nothing can ever happen.

use std::sync::Arc;

use super::{Driver, Job, Place, Simulation, State, Step};
use crate::error::Status;
use crate::sync::{Relaxed, Wait, wait};
use crate::sys::clock::{Deadline, MILLISECOND, NEVER, SECOND};

/// Handlers take no time, so agents that keep each other busy would stop the clock. After this many demands without an
/// idle moment, it moves all the same.
pub(super) const ENDLESS: u64 = 1 << 22;
const ENDLESS_DEMANDS_PER_MILLISECOND: u64 = 1 << 12;
/// How long a step with no deadline may keep the driver's call from returning.
const LONGEST_COVER: u64 = 3600 * SECOND;
/// How often a simulation that waits for the outside looks at its descriptors.
const POLL_PERIOD: u64 = MILLISECOND;

/// What the simulation goes by when no step is ready.
struct Outlook {
    next_timer: u64,
    has_descriptors: bool,
    /// Whether something may happen that the simulation does not control.
    has_outside: bool,
}

enum Decision {
    Take(Step),
    LookAgain,
    AwaitOutside,
}

struct FireTimers(Arc<Simulation>);

impl Job for FireTimers {
    fn run(self: Arc<Self>) {
        self.0.world().inspect(|world| world.fire_timers());
        self.0.state.lock().is_firing = false;
    }
}

struct PollDescriptors(Arc<Simulation>);

impl Job for PollDescriptors {
    fn run(self: Arc<Self>) {
        self.0.world().inspect(|world| world.poll_descriptors());
    }
}

impl State {
    pub(super) fn driver(&mut self) -> &mut Driver {
        self.driver.as_mut().expect("a thread has the turn only while there is a driver")
    }

    /// The first step on the agenda that can be taken.
    fn pop(&mut self, now: u64) -> Option<Step> {
        loop {
            let (rank, step) = self.agenda.pop_first()?;
            (self.position, self.has_polled) = (self.position.max(rank.0), false);
            let driver = self.driver();
            let Step::Resume(sleeper) = &step else {
                driver.has_stepped = true;
                return Some(step);
            };
            if Arc::ptr_eq(sleeper, &driver.sleeper) && driver.place == Place::InJob {
                driver.due_since = Some(now);
            } else if sleeper.sleep.lock().fiber_of.is_some_and(|thread| thread != driver.thread) {
                self.put_aside = Some(step);
            } else {
                driver.has_stepped = true;
                return Some(step);
            }
        }
    }
}

impl Simulation {
    /// For the thread that has the turn. `None` after a short wait for the outside.
    pub(super) fn next_step(self: &Arc<Self>) -> Option<Step> {
        loop {
            let (mut state, now) = (self.state.lock(), self.clock.now());
            let driver = state.driver();
            self.should_pause.store(driver.goal.is_one_step, Relaxed);
            let is_one_step_done = driver.goal.is_one_step && driver.has_stepped;
            if driver.place == Place::InCall && (is_one_step_done || driver.due_since.is_some()) {
                let sleeper = driver.sleeper.clone();
                return Some(state.resume_now(&sleeper, None));
            }
            let may_await_outside = driver.goal.patience != Deadline(0) || driver.cover.is_some();
            if self.demands.get() < state.endless_at
                && let Some(step) = state.pop(now)
            {
                return Some(step);
            }
            drop(state);
            let outlook = self.outlook(may_await_outside);
            let decision = self.decide(&mut self.state.lock(), &outlook);
            match decision {
                Decision::Take(step) => return Some(step),
                Decision::LookAgain => {}
                Decision::AwaitOutside => {
                    let has_step = || (!self.state.lock().agenda.is_empty()).then_some(());
                    let _ = wait([&self.has_news], Wait::until(Deadline::after(POLL_PERIOD)), has_step);
                    self.state.lock().has_polled = false;
                    return None;
                }
            }
        }
    }

    fn outlook(&self, may_await_outside: bool) -> Outlook {
        let Some(world) = self.world() else {
            return Outlook { next_timer: NEVER, has_descriptors: false, has_outside: false };
        };
        let has_descriptors = world.has_descriptors();
        let has_outside = may_await_outside && (has_descriptors || world.has_custom_dispatcher());
        Outlook { next_timer: world.next_timer(), has_descriptors, has_outside }
    }

    /// For when no step is ready, or steps seem to be endless.
    fn decide(self: &Arc<Self>, state: &mut State, outlook: &Outlook) -> Decision {
        let (now, demands, is_idle) = (self.clock.now(), self.demands.get(), state.agenda.is_empty());
        if !is_idle && demands < state.endless_at {
            return Decision::LookAgain;
        }
        if outlook.has_descriptors && !std::mem::replace(&mut state.has_polled, true) {
            return Decision::Take(Step::Run(Arc::new(PollDescriptors(self.clone()))));
        }
        let next_timer = if state.is_firing { NEVER } else { outlook.next_timer };
        let first = state.sleepers.first_key_value().map(|(key, sleeper)| (key.0, sleeper.clone()));
        let due = next_timer.min(first.as_ref().map_or(NEVER, |first| first.0));
        let has_timers = |time| next_timer <= time;
        if !is_idle {
            state.endless_at = demands + ENDLESS_DEMANDS_PER_MILLISECOND;
            let Driver { goal, place, ref sleeper, .. } = *state.driver();
            if goal.is_one_step && now >= goal.limit && place == Place::InCall {
                let sleeper = sleeper.clone();
                return Decision::Take(state.resume_now(&sleeper, Some(Status::Timeout)));
            }
            let time = due.min(now + MILLISECOND).min(goal.limit.max(now));
            self.move_clock(state, time, has_timers(time));
            return Decision::LookAgain;
        }
        state.endless_at = demands + ENDLESS;

        let driver = state.driver();
        let (goal, is_beyond_call) = (driver.goal, due >= NEVER || due > driver.goal.limit.max(now));
        if let Some(cover) = driver.cover.clone() {
            let latest = driver.due_since.unwrap_or(goal.limit) + LONGEST_COVER;
            if due >= NEVER && outlook.has_outside {
                return Decision::AwaitOutside;
            }
            if due >= NEVER || (cover.deadline() >= NEVER && due > latest) {
                return Decision::Take(state.resume_now(&cover, Some(Status::WouldDeadlock)));
            }
        } else {
            let sleeper = driver.sleeper.clone();
            let is_own_timeout = due < next_timer && first.is_some_and(|first| Arc::ptr_eq(&first.1, &sleeper));
            if (is_beyond_call || is_own_timeout) && outlook.has_outside && !goal.patience.has_passed() {
                return Decision::AwaitOutside;
            }
            if is_beyond_call && goal.limit >= NEVER {
                return Decision::Take(state.resume_now(&sleeper, Some(Status::WouldDeadlock)));
            }
            if is_beyond_call {
                self.clock.advance_to(goal.limit);
                return Decision::Take(state.resume_now(&sleeper, Some(Status::Timeout)));
            }
        }
        self.move_clock(state, due, has_timers(due));
        Decision::LookAgain
    }

    /// Timers go before timeouts, as a wait usually begins after what it waits for was started.
    fn move_clock(self: &Arc<Self>, state: &mut State, time: u64, has_timers: bool) {
        self.clock.advance_to(time);
        if has_timers {
            state.is_firing = true;
            state.push(Step::Run(Arc::new(FireTimers(self.clone()))));
        }
        while let Some(sleeper) =
            state.sleepers.first_key_value().filter(|(key, _)| key.0 <= time).map(|(_, s)| s.clone())
        {
            state.take_sleeper(&sleeper);
            state.push(Step::Resume(sleeper));
        }
    }
}
