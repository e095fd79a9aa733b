//! An environment in virtual time: what its simulation needs of it, and the calls with which a test moves it on.

use std::sync::Arc;
use std::thread::JoinHandle;

use super::Env;
use crate::agent::Agent;
use crate::error::{Result, Status};
use crate::message::Type;
use crate::sync::{Simulation, World, context};
use crate::sys::clock::{self, NEVER};
use crate::sys::thread::Signals;

impl Env {
    /// For a call that takes steps.
    fn simulation(&self) -> Result<&Arc<Simulation>> {
        let simulation = self.shared.simulation.as_ref();
        let simulation =
            simulation.ok_or_else(|| Status::WrongContext.because("the environment does not use virtual time"))?;
        self.check_is_outside().map(|()| simulation)
    }

    /// Moves virtual time on, running everything that falls due on the way.
    pub fn advance(&self, duration: u64) -> Result {
        let simulation = self.simulation()?;
        if duration >= NEVER {
            return Err(Status::TooLarge.because("virtual time cannot advance for ever"));
        }
        simulation.advance_to(clock::after(self.shared.now(), duration).min(NEVER - 1))
    }

    pub fn run_until(&self, timeout: u64, holds: impl FnMut() -> Result<bool>) -> Result {
        self.run_for("the condition does not hold", timeout, holds)
    }

    pub fn run_until_handled(&self, agent: &Agent, ty: &'static Type, timeout: u64) -> Result {
        if !Arc::ptr_eq(&agent.header.env, &self.shared) {
            return Err(Status::Invalid.because("the agent belongs to another environment"));
        }
        // A handler that is blocked may have taken the plain path, which tells nobody of its end.
        let was_handling = agent.is_handling(ty);
        let unmet = format!("{} has not handled {ty}", agent.header.subject());
        let run = |has_ended: &dyn Fn() -> bool| {
            self.run_for(&unmet, timeout, || Ok(has_ended() || (was_handling && !agent.is_handling(ty))))
        };
        self.simulation()?;
        let outcome = self.shared.expecting(agent.direct_mbox().address(), ty, run);
        outcome
            .unwrap_or_else(|| Err(Status::WrongContext.because("another call is running until a handler has ended")))
    }

    /// Says what is `unmet` if it never comes to hold.
    fn run_for(&self, unmet: &str, timeout: u64, holds: impl FnMut() -> Result<bool>) -> Result {
        self.simulation()?.run_until(timeout, holds).map_err(|error| match error.status {
            Status::Timeout | Status::WouldDeadlock => error.status.because(format_args!("{unmet}: {error}")),
            _ => error,
        })
    }

    /// The dump, after what holds a stop up.
    pub(super) fn describe_end(&self) -> String {
        if self.is_told_to_stop() {
            format!("{}\n{}", self.describe_delay(), self.dump())
        } else {
            self.dump().to_string()
        }
    }
}

impl World for Env {
    fn next_timer(&self) -> u64 {
        self.shared.timers.next_due().unwrap_or(NEVER)
    }

    fn fire_timers(&self) {
        self.shared.timers.fire_due();
    }

    fn has_descriptors(&self) -> bool {
        self.shared.io.has_shared_waits()
    }

    fn poll_descriptors(&self) {
        let poll = || self.shared.survive("the poller", || self.shared.io.poll_now());
        context::enter(&*self.shared, poll);
    }

    fn has_custom_dispatcher(&self) -> bool {
        self.dispatchers.has_custom()
    }

    fn spawn_helper(&self, body: Box<dyn FnOnce() + Send>) -> Result<JoinHandle<()>> {
        self.shared.spawn("shunt-virtual", 0, Signals::Inherited, body)
    }

    fn describe(&self) -> String {
        self.describe_end()
    }
}
