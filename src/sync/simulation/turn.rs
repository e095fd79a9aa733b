//! How the turn goes from thread to thread: the driver's call, and a step that blocks.
//!
//! A call cannot return while a step lies above it on the stack. So the driver takes steps on a fiber where it may, and
//! leaves the one that blocks there. That is the only step ever to share a thread with other code, as helpers take all
//! later ones.

use std::sync::Arc;

use super::fiber::Fiber;
use super::steps::ENDLESS;
use super::{Driver, Goal, Job, Place, Simulation, Sleeper, Step, enclosing_owner};
use crate::error::Status;
use crate::sync::Relaxed;
use crate::sync::context::{self, Context};
use crate::sys::clock::Deadline;

impl Simulation {
    /// Parks a thread that is in no step, and has the simulation run meanwhile.
    pub(super) fn drive(
        self: &Arc<Self>,
        sleeper: &Arc<Sleeper>,
        goal: Goal,
        deadline: u64,
        alarm: Deadline,
    ) -> Result<bool, Status> {
        let (thread, mut state) = (context::thread_number(), self.state.lock());
        if state.driver.is_some() {
            return Err(Status::WrongContext);
        }
        if !state.put_to_sleep(sleeper, deadline) {
            return sleeper.take_outcome();
        }
        let enclosing_owner = enclosing_owner();
        self.owner.store(enclosing_owner.unwrap_or(thread), Relaxed);
        if !goal.is_one_step {
            state.endless_at = self.demands.get() + ENDLESS;
        }
        let (place, cover, due_since, has_stepped) = (Place::InCall, None, None, false);
        state.driver = Some(Driver { sleeper: sleeper.clone(), thread, goal, place, cover, due_since, has_stepped });
        state.has_polled = false;
        if let Some(step) = state.put_aside.take() {
            state.push_front(step);
        }
        // A wait hook is the sign of an interpreter, whose frames must end in the order in which they began.
        let may_switch = state.options.may_switch_stacks && Context::with(Context::wait_hook_period).is_none();
        // The test could not resume what a wait in another simulation's step had left on a fiber.
        let may_take_steps = !state.options.uses_helpers && (goal.may_be_covered || enclosing_owner.is_none());
        drop(state);

        let mut fiber = self.fiber.lock().take();
        if may_take_steps && may_switch && fiber.is_none() {
            fiber = Fiber::new();
        }
        let job_place = match &fiber {
            _ if !may_take_steps => None,
            Some(_) if may_switch => Some(Place::OnFiber),
            _ => goal.may_be_covered.then_some(Place::InJob),
        };
        self.take_steps(sleeper, job_place, fiber.as_mut(), alarm);
        *self.fiber.lock() = fiber;

        self.state.lock().driver = None;
        self.has_news.notify_all();
        sleeper.take_outcome()
    }

    /// Returns when the driver is resumed. It runs jobs in `job_place`, if there is one, until a step has blocked.
    fn take_steps(
        self: &Arc<Self>,
        sleeper: &Arc<Sleeper>,
        mut job_place: Option<Place>,
        mut fiber: Option<&mut Fiber>,
        alarm: Deadline,
    ) {
        while let Some(step) = self.pass_turn(sleeper, job_place, alarm) {
            match (step, &mut fiber) {
                (Step::Resume(resumed), _) if Arc::ptr_eq(&resumed, sleeper) => return,
                (Step::Resume(_), fiber) => fiber.as_mut().expect("only the fiber's step is resumed here").resume(),
                (Step::Run(job), Some(fiber)) if job_place == Some(Place::OnFiber) => fiber.run(self, job),
                (Step::Run(job), _) => self.run(job),
            }
            let mut state = self.state.lock();
            state.driver().place = Place::InCall;
            job_place = job_place.filter(|_| !state.options.uses_helpers);
        }
    }

    pub(super) fn run(&self, job: Arc<dyn Job>) {
        context::enter(self, || job.run());
    }

    /// Parks a step, and lets the others go on.
    pub(super) fn block(
        self: &Arc<Self>,
        sleeper: &Arc<Sleeper>,
        deadline: u64,
        alarm: Deadline,
    ) -> Result<bool, Status> {
        context::before_blocking();
        let mut state = self.state.lock();
        if !state.put_to_sleep(sleeper, deadline) {
            return sleeper.take_outcome();
        }
        state.options.uses_helpers = true;
        let driver = state.driver();
        // While the driver's own step is blocked, any other is on a helper.
        let place = if driver.cover.is_some() { Place::InCall } else { driver.place };
        match place {
            Place::InCall => {}
            Place::InJob => driver.cover = Some(sleeper.clone()),
            Place::OnFiber => sleeper.sleep.lock().fiber_of = Some(driver.thread),
        }
        drop(state);
        let mut wait = || match place {
            Place::OnFiber => Fiber::suspend(),
            _ => drop(self.pass_turn(sleeper, None, alarm)),
        };
        self.blocked.bump();
        match self.lent.get() {
            Some(lent) => lent.lend(&mut wait),
            None => wait(),
        }
        self.blocked.set(self.blocked.get() - 1);
        self.has_resumed.notify_all();
        if place == Place::InJob {
            self.state.lock().driver().cover = None;
        }
        // If this is the driver's thread, the job's further demands are for helpers.
        self.should_pause.store(true, Relaxed);
        sleeper.take_outcome()
    }

    /// Lets other steps that are ready go first, in the middle of this one.
    pub fn preempt(self: &Arc<Self>) {
        if self.is_running_here() && !self.state.lock().agenda.is_empty() {
            // An interpreter lets go of its lock.
            let _ = context::call_wait_hook();
            let _ = self.block(&Sleeper::new(self), 0, Deadline::NEVER);
        }
    }

    /// Gives the turn to the thread that the next step is for, and returns once a step is for this one. A thread that
    /// has a `job_place` is the driver, and takes any job. `None` tells a helper to end.
    pub(super) fn pass_turn(
        self: &Arc<Self>,
        own: &Arc<Sleeper>,
        job_place: Option<Place>,
        alarm: Deadline,
    ) -> Option<Step> {
        let step = loop {
            if alarm.has_passed() {
                own.rouse();
            }
            if let Some(step) = self.next_step() {
                break step;
            }
        };
        let mut state = self.state.lock();
        let next = match (&step, job_place) {
            (Step::Run(_), Some(place)) => {
                state.driver().place = place;
                return Some(step);
            }
            (Step::Run(_), None) => {
                let Some(helper) = self.take_helper(&mut state) else {
                    state.push_front(step);
                    return Some(state.resume_now(own, Some(Status::NoResources)));
                };
                helper
            }
            (Step::Resume(sleeper), _) if sleeper.sleep.lock().fiber_of.is_some() => {
                state.driver().place = Place::OnFiber;
                state.driver().sleeper.clone()
            }
            (Step::Resume(sleeper), _) => sleeper.clone(),
        };
        drop(state);
        if Arc::ptr_eq(&next, own) {
            return Some(step);
        }
        next.give(Some(step));
        if own.is_helper {
            own.spin_for_turn();
        }
        own.await_turn(alarm)
    }
}
