//! One entry of a mailbox.

use std::ptr::NonNull;

use super::{Agent, Editor};
use crate::mbox::SourceId;
use crate::message::{Envelope, Type};

/// The library's own work for an agent, which passes its limits: a time limit, a reply, a pull from an mchain. It gets
/// no editor if it is discarded.
pub type Errand = Box<dyn FnOnce(&Agent, Option<&Editor>) + Send>;

// No source id gets this high.
const QUOTAS: [u64; 2] = [1 << 59, 1 << 60];
const HELD: u64 = 1 << 61;
const START: u64 = 1 << 62;
const FINISH: u64 = START + 1;
const ERRAND: u64 = START + 2;
const TICKET: u64 = 1 << 63;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Message,
    /// A message that holds slots until it is claimed; or, if it is held in the mailbox, a stand-in for it.
    Ticket,
    Start,
    Finish,
    Errand,
}

impl SourceId {
    /// What a job takes in place of this source, if its message has a slot in either of its two quotas.
    #[inline]
    pub(super) fn limited(self, quotas: [bool; 2], is_held: bool) -> SourceId {
        let mark = |is_set, bit| if is_set { bit } else { 0 };
        SourceId(self.0 | TICKET | mark(quotas[0], QUOTAS[0]) | mark(quotas[1], QUOTAS[1]) | mark(is_held, HELD))
    }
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
        Job { message: unsafe { Envelope::stand_in(ty, number) }, ..*self }
    }

    pub fn ticket_number(&self) -> u64 {
        assert!(self.is_held());
        // SAFETY: only `ticket_for` makes a ticket.
        unsafe { self.message.stand_in_number() }
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.code & HELD != 0
    }

    /// Whether it has a slot under its type's limit, and under its mailbox's.
    #[inline]
    pub fn quotas(&self) -> [bool; 2] {
        QUOTAS.map(|bit| self.code & bit != 0)
    }

    /// Leaves this job without its message.
    #[inline]
    pub fn take(&mut self) -> Job {
        Job { message: self.message.take(), ..*self }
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
        SourceId(self.code & (QUOTAS[0] - 1))
    }

    /// The lifetime is not the job's: the agent lives until its finish has ended, which is after every other job.
    #[inline]
    pub fn agent<'a>(&self) -> &'a Agent {
        // SAFETY: as above.
        unsafe { self.agent.as_ref() }
    }
}
