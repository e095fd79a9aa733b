//! Waiting for a function that runs on the environment's pool for blocking calls.
//!
//! Invariant: the function runs, and is destroyed, only while its agent is kept from ending.

use std::sync::Arc;

use crate::agent::{Agent, AgentData, Poll, Purpose, Source, WaitKind, Waiter};
use crate::error::{Result, Status};
use crate::sync::{Mutex, context};

pub type BlockingFn = dyn Fn() -> Result + Send + Sync;

enum Phase {
    Queued(Box<BlockingFn>),
    /// It will not run, and is destroyed with its source.
    Withdrawn(#[expect(dead_code, reason = "it is only kept")] Box<BlockingFn>),
    /// Whether anybody still waits for it.
    Running(bool),
    Over,
}

pub struct Blocking {
    agent: Arc<Agent>,
    phase: Arc<Mutex<Phase>>,
}

impl Blocking {
    pub fn new(agent: &Agent, function: Box<BlockingFn>) -> Blocking {
        Blocking { agent: agent.retain(), phase: Arc::new(Mutex::new(Phase::Queued(function))) }
    }
}

fn run(agent: &Agent, phase: &Mutex<Phase>, waiter: &Waiter) {
    let Ok(_keep_alive) = agent.keep_alive() else { return };
    let mut locked = phase.lock();
    let function = match std::mem::replace(&mut *locked, Phase::Running(true)) {
        Phase::Queued(function) => function,
        other => return *locked = other,
    };
    drop(locked);
    // In the agent's scope, a stop interrupts the library's waits inside the function, and lets its sends in.
    let result = context::enter(&**agent as &AgentData, function);
    // The outcome is set under the lock, so that whoever finds the call over finds that too.
    let mut locked = phase.lock();
    if matches!(std::mem::replace(&mut *locked, Phase::Over), Phase::Running(true)) {
        waiter.set_outcome(result.into());
        drop(locked);
        waiter.notify();
    }
}

impl Source for Blocking {
    fn purpose(&self) -> Purpose {
        Purpose::of(WaitKind::Blocking)
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, _: u64) -> Poll {
        let (agent, phase, waiter) = (self.agent.clone(), self.phase.clone(), waiter.clone());
        match self.agent.header.env.io.run_blocking(Box::new(move || run(&agent, &phase, &waiter))) {
            Ok(()) => Poll::Pending,
            Err(error) => Poll::Ready(error.into()),
        }
    }

    fn time_out(&mut self, waiter: &Arc<Waiter>) -> Poll {
        self.try_cancel();
        let cause = match &mut *self.phase.lock() {
            Phase::Over => return waiter.take_outcome(),
            Phase::Running(is_awaited) => {
                *is_awaited = false;
                "the blocking function did not return in time"
            }
            _ => "no thread was free for the blocking function in time",
        };
        Poll::Ready(Status::Timeout.because(cause).into())
    }

    /// A function that has begun may be using what the task owns.
    fn try_cancel(&mut self) -> bool {
        let mut phase = self.phase.lock();
        match std::mem::replace(&mut *phase, Phase::Over) {
            Phase::Queued(function) => *phase = Phase::Withdrawn(function),
            other => *phase = other,
        }
        !matches!(*phase, Phase::Running(_))
    }
}

impl Drop for Blocking {
    fn drop(&mut self) {
        let mut phase = self.phase.lock();
        let next = if matches!(*phase, Phase::Running(_)) { Phase::Running(false) } else { Phase::Over };
        let unstarted = std::mem::replace(&mut *phase, next);
        drop((phase, unstarted));
    }
}
