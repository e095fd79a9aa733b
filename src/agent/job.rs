//! One entry of a mailbox.

use std::ptr::NonNull;

use super::{Agent, Editor};
use crate::mbox::SourceId;
use crate::message::{Envelope, Type};

/// The library's own work for an agent, which passes its limits: a time limit, a reply, a pull from an mchain. It gets
/// no editor if it is discarded.
pub type Errand = Box<dyn FnOnce(&Agent, Option<&Editor>) + Send>;

// No source id gets this high.
const START: u64 = 1 << 62;
const FINISH: u64 = START + 1;
const ERRAND: u64 = START + 2;
const TICKET: u64 = 1 << 63;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Message,
    /// Stands in for a message that is under a limit, and stays in the mailbox until it is claimed.
    Ticket,
    Start,
    Finish,
    Errand,
}

/// One cache line.
#[repr(C)]
pub struct Job {
    pub message: Envelope,
    agent: NonNull<Agent>,
    /// The message's source, or the kind of work.
    code: u64,
}

// SAFETY: agents are Sync.
unsafe impl Send for Job {}

impl Job {
    #[inline]
    pub fn message(agent: &Agent, source: SourceId, message: &mut Envelope) -> Job {
        Job { message: message.take(), agent: agent.into(), code: source.0 }
    }

    /// Like `message`, in place.
    ///
    /// # Safety
    /// `place` is valid for writing a job.
    #[inline(always)]
    pub unsafe fn write_message(place: NonNull<Job>, agent: &Agent, source: SourceId, message: &mut Envelope) {
        let job = place.as_ptr();
        // SAFETY: as the caller promises.
        unsafe {
            message.move_into(&raw mut (*job).message);
            (&raw mut (*job).agent).write(agent.into());
            (&raw mut (*job).code).write(source.0);
        }
    }

    pub fn start(agent: &Agent) -> Job {
        Job { message: Envelope::default(), agent: agent.into(), code: START }
    }

    pub fn finish(agent: &Agent) -> Job {
        Job { code: FINISH, ..Job::start(agent) }
    }

    pub fn errand(agent: &Agent) -> Job {
        Job { code: ERRAND, ..Job::start(agent) }
    }

    pub fn ticket_for(&self, ty: &'static Type, number: u64) -> Job {
        // SAFETY: a ticket's envelope never reaches a handler or a hook.
        Job { message: unsafe { Envelope::stand_in(ty, number) }, agent: self.agent, code: self.code | TICKET }
    }

    pub fn ticket_number(&self) -> u64 {
        assert!(self.work() == Work::Ticket);
        // SAFETY: only `ticket_for` makes a ticket.
        unsafe { self.message.stand_in_number() }
    }

    #[inline]
    pub fn work(&self) -> Work {
        match self.code {
            ..START => Work::Message,
            START => Work::Start,
            FINISH => Work::Finish,
            ERRAND => Work::Errand,
            _ => Work::Ticket,
        }
    }

    #[inline]
    pub fn source(&self) -> SourceId {
        SourceId(self.code & !TICKET)
    }

    /// The lifetime is not the job's: the agent lives until its finish has ended, which is after every other job.
    #[inline]
    pub fn agent<'a>(&self) -> &'a Agent {
        // SAFETY: as above.
        unsafe { self.agent.as_ref() }
    }
}
