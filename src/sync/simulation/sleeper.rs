//! One wait in virtual time: of a step, of the driver, or of an idle helper.

use std::sync::Arc;

use super::{Goal, Simulation, State, Step};
use crate::error::Status;
use crate::sync::parker::Parker;
use crate::sync::{AdaptiveSpin, Relaxed, SpinLock, Wake};
use crate::sys::clock::{Deadline, MICROSECOND, NEVER};
use crate::sys::sanitizer;
use crate::sys::thread::processors;

const HELPER_SPIN: u64 = 50 * MICROSECOND;

#[derive(Default)]
pub(super) struct Sleep {
    is_woken: bool,
    /// Its key in `State::sleepers`, while it is there.
    key: Option<(u64, u64)>,
    /// Why the wait cannot go on.
    failure: Option<Status>,
    /// The step that came with the turn.
    given: Option<Step>,
    /// The number of the thread on whose fiber it lies.
    pub fiber_of: Option<usize>,
    /// The goal's, which lasts from one `park` to the next.
    patience: Option<Deadline>,
}

pub struct Sleeper {
    pub(super) simulation: Arc<Simulation>,
    pub(super) sleep: SpinLock<Sleep>,
    pub(super) is_helper: bool,
    parker: Parker,
}

impl Sleeper {
    pub fn new(simulation: &Arc<Simulation>) -> Arc<Sleeper> {
        Sleeper::of(simulation, false)
    }

    /// For a wait that only time or a stop can end, and that so gives the outside no real time.
    pub fn for_time_alone(simulation: &Arc<Simulation>) -> Arc<Sleeper> {
        let sleeper = Sleeper::new(simulation);
        sleeper.sleep.lock().patience = Some(Deadline(0));
        sleeper
    }

    pub(super) fn of(simulation: &Arc<Simulation>, is_helper: bool) -> Arc<Sleeper> {
        let (sleep, parker) = Default::default();
        Arc::new(Sleeper { simulation: simulation.clone(), sleep, is_helper, parker })
    }

    /// Lets the simulation go on until a wake, the virtual `deadline`, or soon after the real `alarm`. Returns whether
    /// it was woken, and uses that wake up.
    pub fn park(self: &Arc<Self>, deadline: Deadline, alarm: Deadline, may_be_covered: bool) -> Result<bool, Status> {
        let simulation = &self.simulation;
        if simulation.is_running_here() {
            return simulation.block(self, deadline.0, alarm);
        }
        let timeout = if deadline.0 < NEVER { deadline.0.saturating_sub(simulation.clock.now()) } else { NEVER };
        let patience = *self.sleep.lock().patience.get_or_insert_with(|| Deadline::after(timeout));
        simulation.drive(self, Goal { limit: NEVER, is_one_step: false, patience, may_be_covered }, deadline.0, alarm)
    }

    pub(super) fn take_outcome(&self) -> Result<bool, Status> {
        let mut sleep = self.sleep.lock();
        sleep.failure.take().map_or(Ok(std::mem::take(&mut sleep.is_woken)), Err)
    }

    pub(super) fn deadline(&self) -> u64 {
        self.sleep.lock().key.map_or(0, |(deadline, _)| deadline)
    }

    /// Has it resumed next, without a wake, so that it can call its wait hook.
    pub(super) fn rouse(&self) {
        let mut state = self.simulation.state.lock();
        if let Some(this) = state.take_sleeper(self) {
            state.push_front(Step::Resume(this));
        }
        drop(state);
        self.simulation.has_news.notify_all();
    }

    /// Gives its thread the turn, with a step to take. `None` tells an idle helper to end.
    pub(super) fn give(&self, step: Option<Step>) {
        self.sleep.lock().given = step;
        self.parker.wake();
    }

    /// The helper that became idle last is the next to be needed, usually before it could fall asleep and be woken.
    pub(super) fn spin_for_turn(&self) {
        if processors() > 1 {
            AdaptiveSpin::poll(HELPER_SPIN, Deadline::NEVER, || self.sleep.lock().given.is_some().then_some(()));
        }
    }

    pub(super) fn await_turn(&self, mut alarm: Deadline) -> Option<Step> {
        while !self.parker.park(alarm) {
            self.rouse();
            alarm = Deadline::NEVER;
        }
        // To the user, steps on different threads are as ordered as those on one.
        sanitizer::Clock::Everything.acquire();
        self.sleep.lock().given.take()
    }
}

impl Wake for Sleeper {
    fn wake(&self) {
        let mut state = self.simulation.state.lock();
        self.sleep.lock().is_woken = true;
        if let Some(this) = state.take_sleeper(self) {
            state.push(Step::Resume(this));
            self.simulation.should_pause.store(true, Relaxed);
        }
        drop(state);
        self.simulation.has_news.notify_all();
    }
}

impl State {
    /// Returns false if a wake has come first.
    pub(super) fn put_to_sleep(&mut self, sleeper: &Arc<Sleeper>, deadline: u64) -> bool {
        let mut sleep = sleeper.sleep.lock();
        if !sleep.is_woken {
            let key = (deadline, self.next_count());
            self.sleepers.insert(*sleep.key.insert(key), sleeper.clone());
        }
        !sleep.is_woken
    }

    pub(super) fn take_sleeper(&mut self, sleeper: &Sleeper) -> Option<Arc<Sleeper>> {
        self.sleepers.remove(&sleeper.sleep.lock().key.take()?)
    }

    /// The step that resumes a parked sleeper out of turn, and fails its wait if there is a `failure`.
    pub(super) fn resume_now(&mut self, sleeper: &Arc<Sleeper>, failure: Option<Status>) -> Step {
        if self.take_sleeper(sleeper).is_none() {
            self.agenda.retain(|_, step| !matches!(step, Step::Resume(other) if Arc::ptr_eq(other, sleeper)));
        }
        sleeper.sleep.lock().failure = failure;
        Step::Resume(sleeper.clone())
    }
}
