//! Waiting for a time, a descriptor or a coop's end.

use std::os::fd::RawFd;
use std::sync::Arc;

use crate::agent::{Agent, Outcome, Poll, Purpose, Source, WaitKind, Waiter};
use crate::env::{Coop, CoopEnd, EndListener};
use crate::error::{Error, Result, Status};
use crate::io::{FdWait, Interest, Poller};
use crate::message::Envelope;
use crate::sync::Mutex;
use crate::sync::context::address_of;

fn done() -> Poll {
    Poll::Ready(Result::Ok(()).into())
}

/// It waits for nothing but its timeout.
pub struct Time;

impl Source for Time {
    fn purpose(&self) -> Purpose {
        Purpose::of(WaitKind::Time)
    }

    fn time_out(&mut self, _: &Arc<Waiter>) -> Poll {
        done()
    }
}

pub struct Readiness {
    fd: RawFd,
    interest: Interest,
    /// Until the wait begins. A draft's agent has no dispatcher yet, and so no poller.
    agent: Option<Arc<Agent>>,
    wait: Option<FdWait>,
}

impl Readiness {
    pub fn new(agent: &Agent, fd: RawFd, interest: Interest) -> Readiness {
        Readiness { fd, interest, agent: Some(agent.retain()), wait: None }
    }
}

impl Source for Readiness {
    fn purpose(&self) -> Purpose {
        Purpose { other: self.fd as usize, ..Purpose::of(WaitKind::Descriptor) }
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, _: u64) -> Poll {
        let agent = self.agent.take().expect("a wait begins once");
        let wait = |poller: &Arc<Poller>| poller.wait(self.fd, self.interest, waiter.clone().into());
        match agent.poller().and_then(wait) {
            Ok(wait) => self.wait = Some(wait),
            Err(error) => return Poll::Ready(error.into()),
        }
        Poll::Pending
    }

    fn on_success(&mut self) {
        self.wait.iter_mut().for_each(FdWait::note_woken);
    }

    fn time_out(&mut self, _: &Arc<Waiter>) -> Poll {
        // The workers may have been too busy to poll, which is not the device's fault.
        if self.wait.as_ref().is_some_and(FdWait::is_ready_now) {
            return done();
        }
        let wanted = match self.interest {
            Interest::Readable => "readable",
            Interest::Writable => "writable",
            Interest::Either => "ready",
        };
        Poll::Ready(Status::Timeout.because(format_args!("descriptor {} was not {wanted} in time", self.fd)).into())
    }
}

/// Makes the message that tells of an end.
pub type DescribeFn = dyn Fn(&Coop, &CoopEnd) -> Envelope + Send + Sync;

pub struct CoopEnding {
    coop: Arc<Coop>,
    describe: Box<DescribeFn>,
    end: Arc<Mutex<Option<CoopEnd>>>,
    listener: Option<EndListener>,
}

impl CoopEnding {
    pub fn new(agent: &Agent, coop: Arc<Coop>, describe: Box<DescribeFn>) -> Result<CoopEnding> {
        coop.check_may_end_before(agent)?;
        Ok(CoopEnding { coop, describe, end: Arc::default(), listener: None })
    }
}

impl Source for CoopEnding {
    fn purpose(&self) -> Purpose {
        Purpose { other: address_of(&*self.coop), ..Purpose::of(WaitKind::Coop) }
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, _: u64) -> Poll {
        let (told, waiter) = (self.end.clone(), waiter.clone());
        self.listener = Some(self.coop.on_end(move |_, end| {
            *told.lock() = Some(end);
            waiter.notify();
        }));
        Poll::Pending
    }

    fn poll(&mut self, _: &Arc<Waiter>) -> Poll {
        let Some(end) = self.end.lock().take() else { return Poll::Pending };
        end.mark_heard();
        Poll::Ready(Outcome { result: Ok(()), message: (self.describe)(&self.coop, &end) })
    }

    fn time_out(&mut self, _: &Arc<Waiter>) -> Poll {
        let name = self.coop.subject();
        let error: Error = Status::Timeout.because(format_args!("{name} did not end in time"));
        Poll::Ready(error.into())
    }
}
