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

    /// Stops waiting. Returns whether the function is still running.
    fn abandon(&self) -> bool {
        let mut phase = self.phase.lock();
        let is_running = matches!(*phase, Phase::Running(_));
        let before = std::mem::replace(&mut *phase, if is_running { Phase::Running(false) } else { Phase::Over });
        drop(phase);
        if matches!(before, Phase::Running(true)) {
            self.agent.end_blocking_call();
        }
        is_running
    }
}

fn run(agent: &Agent, phase: &Mutex<Phase>, waiter: &Waiter) {
    let Ok(_keep_alive) = agent.keep_alive() else { return };
    let mut locked = phase.lock();
    let function = match std::mem::replace(&mut *locked, Phase::Running(true)) {
        Phase::Queued(function) if agent.begin_blocking_call() => function,
        other => return *locked = other,
    };
    drop(locked);
    let shown = agent.show_blocking_call();
    // In the agent's scope, a stop interrupts the library's waits inside the function, and lets its sends in.
    let result = context::enter(&**agent as &AgentData, function);
    drop(shown);
    // The outcome is set under the lock, so that whoever finds the call over finds that too.
    let mut locked = phase.lock();
    if matches!(std::mem::replace(&mut *locked, Phase::Over), Phase::Running(true)) {
        waiter.set_outcome(result.into());
        drop(locked);
        waiter.notify();
        agent.end_blocking_call();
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
        if matches!(*self.phase.lock(), Phase::Withdrawn(_)) {
            let cause = format!("no thread was free for the blocking function of {} in time", self.agent.subject());
            return Poll::Ready(Status::Timeout.because(cause).into());
        }
        if !self.abandon() {
            return waiter.take_outcome();
        }
        let cause = format!("the blocking function of {} did not return in time", self.agent.subject());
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
        self.abandon();
    }
}
