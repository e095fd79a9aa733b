//! The threads that take steps once one has blocked.

use std::sync::Arc;

use super::{Simulation, Sleeper, State, Step, WaitClock};
use crate::sync::{Wait, context, wait};
use crate::sys::clock::Deadline;

impl Simulation {
    /// An idle helper, or a new one. `None` if the system refuses a thread.
    pub(super) fn take_helper(self: &Arc<Self>, state: &mut State) -> Option<Arc<Sleeper>> {
        if let Some(idle) = state.idle_helpers.pop() {
            return Some(idle);
        }
        let (helper, driver) = (Sleeper::of(self, true), state.driver().thread);
        let own = helper.clone();
        let serve = move || {
            // Which shard a step uses must not depend on which thread takes it.
            context::share_shards_with(driver);
            own.simulation.serve(&own);
        };
        state.helpers.push(self.world()?.spawn_helper(Box::new(serve)).ok()?);
        Some(helper)
    }

    fn serve(self: &Arc<Self>, own: &Arc<Sleeper>) {
        let mut next = own.await_turn(Deadline::NEVER);
        while let Some(Step::Run(job)) = next {
            self.run(job);
            let mut state = self.state.lock();
            if state.is_closed {
                // It ends as soon as it has given the turn away.
                own.give(None);
            } else {
                state.idle_helpers.push(own.clone());
            }
            drop(state);
            next = self.pass_turn(own, None, Deadline::NEVER);
        }
    }

    /// For the step that ends the environment. Nobody drives after that, so a step that was still blocked would stay so.
    pub fn wait_for_other_steps(self: &Arc<Self>) {
        if self.is_running_here() {
            let how = Wait::on_clock(WaitClock(Some(self)), Deadline::NEVER);
            let _ = wait([&self.has_resumed], how, || (self.blocked.get() == 0).then_some(()));
        }
    }

    /// Ends the helpers and waits for them, once the environment has ended. The caller is none of them.
    pub fn join(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let (idle, helpers) = (std::mem::take(&mut state.idle_helpers), std::mem::take(&mut state.helpers));
        // The jobs that are left have nothing to do, but they refer to the simulation.
        let (jobs, resumes) =
            std::mem::take(&mut state.agenda).into_iter().partition(|(_, step)| matches!(step, Step::Run(_)));
        state.agenda = resumes;
        drop(state);
        drop::<std::collections::BTreeMap<_, _>>(jobs);
        idle.iter().for_each(|helper| helper.give(None));
        // A thread reports its own panics as they happen.
        helpers.into_iter().for_each(|helper| drop(helper.join()));
        drop(self.fiber.lock().take_if(|fiber| !fiber.is_suspended()));
    }
}
