//! The calls that run handlers while they wait, in virtual time.

use std::sync::Arc;

use crate::dispatch::host::Host;
use crate::dispatch::worker::MAX_POLL;
use crate::error::{Result, Status};
use crate::metrics::EnvShared;
use crate::sync::{Latch, OnStop, Simulation, Wait, context, wait};
use crate::sys::clock::{Deadline, NEVER};

/// Takes the steps that are ready, up to a bound and unless `is_done`.
fn poll(simulation: &Arc<Simulation>, is_done: impl Fn() -> bool) -> Result {
    let end = simulation.demands.get() + MAX_POLL as u64;
    match simulation.run_until(0, || Ok(is_done() || simulation.demands.get() >= end)) {
        Err(error) if error.status == Status::Timeout => Ok(()),
        outcome => outcome,
    }
}

/// Waits for `latch`, and returns whether it is set. A thread outside the environment becomes the test's for this, as soon
/// as no other is.
pub fn wait_for(env: &EnvShared, simulation: &Arc<Simulation>, latch: &Latch, timeout: u64) -> Result<bool> {
    let (may_claim, real_deadline) = (!context::holds_up(env), Deadline::after(timeout));
    let on_stop = OnStop::InterruptIfStalled(&|| 0);
    while !latch.is_set() {
        if may_claim {
            simulation.try_claim();
        }
        let clock = env.wait_clock();
        let outcome = if !clock.is_virtual() {
            let is_free = || (latch.is_set() || (may_claim && !simulation.has_driver())).then_some(());
            let how = Wait::until(real_deadline).interruptible(on_stop);
            wait([&latch.event, &simulation.has_news], how, is_free).map_err(Into::into)
        } else if timeout == 0 && may_claim {
            poll(simulation, || latch.is_set()).and(Err(Status::Timeout.into()))
        } else {
            let how = Wait::on_clock(clock, clock.deadline(timeout)).interruptible(on_stop).running_handlers();
            wait([&latch.event], how, || latch.is_set().then_some(())).map_err(|status| clock.explain(status))
        };
        match outcome {
            Err(error) if error.status == Status::Timeout => break,
            // Another thread has just become the driver.
            Err(error) if error.status == Status::WrongContext && !real_deadline.has_passed() => {}
            Err(error) if error.status == Status::WrongContext => break,
            outcome => outcome?,
        }
    }
    Ok(latch.is_set())
}

/// Runs a host dispatcher for a time, or until nothing more can happen, and with it all the others. Returns the number of demands.
pub fn run_host(env: &EnvShared, host: &Host, duration: u64) -> Result<usize> {
    let simulation = env.simulation.as_ref().filter(|_| !env.closed.is_set());
    let simulation = simulation.ok_or_else(|| Status::Closed.because("the environment has ended"))?;
    let is_free = !context::holds_up(env) && !simulation.has_driver();
    let before = simulation.demands.get();
    let run = || {
        if duration < NEVER {
            return wait_for(env, simulation, &env.closed, duration).map(drop);
        }
        simulation
            .advance_to(NEVER)
            .or_else(|error| if error.status == Status::WouldDeadlock { Ok(()) } else { Err(error) })
    };
    let outcome = if is_free { host.run_alone(run) } else { None };
    outcome.ok_or_else(|| Status::WrongContext.because("the host dispatcher is being run already"))??;
    Ok((simulation.demands.get() - before) as usize)
}
