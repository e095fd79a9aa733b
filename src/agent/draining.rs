//! An agent's part in a draining stop.
//!
//! Invariant: from `begin_draining` on, each job of the agent's is covered by a hold on its coop's drain. A marker job
//! holds it for all that came before, and each later job has a hold of its own.

use super::code::Code;
use super::data::{Agent, DISCARDING, HAS_FINISH, PAUSING};
use crate::error::{Result, Status};
use crate::mbox::next_cause;
use crate::message::Envelope;
use crate::sync::{Scope, context};

impl Agent {
    /// Shuts the outside out. An agent that is pausing for a restart stays open, as its backlog is the next life's.
    pub fn begin_draining(&self) {
        if self.is(PAUSING) {
            return;
        }
        if self.restrict().is_some() {
            self.after_backlog(Agent::note_open_work);
            self.interrupt_turn();
        } else {
            self.note_open_work();
        }
        self.wake_waiting_senders();
    }

    /// The same for the only agent of a stop. Its marker carries no hold, and tells the coop instead.
    pub fn begin_draining_alone(&self) {
        let marker = self.restrict().map(|backlog| backlog.push(Code::MARKER.0, &mut Envelope::default()));
        self.wake_waiting_senders();
        if marker.is_none() {
            return self.end_backlog_alone();
        }
        self.interrupt_turn();
    }

    pub(super) fn end_backlog_alone(&self) {
        self.note_open_work();
        self.owner.clone().on_backlog_done();
    }

    /// What was begun before the stop, and has no job in the mailbox.
    fn note_open_work(&self) {
        self.end_batch_soon();
        self.bring_tasks_into_stop();
        if self.has_open_asks() {
            self.owner.clone().await_asks(self.retain());
        }
    }

    /// Whether a job or an outcome is still to come. It may be out of date.
    pub fn has_work(&self) -> bool {
        !self.is(PAUSING) && !self.is_closed() && (self.is_busy() || self.has_open_asks())
    }

    pub fn has_finish(&self) -> bool {
        self.is(HAS_FINISH) && !self.is(PAUSING)
    }

    /// Lets a message past the restriction, unless it comes from outside the stop or is part of a loop.
    #[cold]
    pub(super) fn let_into_drain(&self, message: &mut Envelope) -> Result {
        let is_shut_out = self.is_current() || (self.is(DISCARDING) && !self.is(PAUSING));
        let cause = if is_shut_out { Err(Status::Closed.into()) } else { next_cause(self, message) };
        let cause = cause.inspect_err(|_| self.header.undo_enqueue(message))?;
        let claims = &mut message.metadata_mut().claims;
        (claims.cause, claims.drain_hold) = (Some(cause), self.owner.clone().hold_drain());
        Ok(())
    }

    /// Whether the calling thread is directly in a callback of this agent.
    pub(super) fn is_current(&self) -> bool {
        context::find(|scope| scope.agent_handle()) == self.agent_handle()
    }

    /// Whether what the calling thread sends is refused as `Closed`, now and for good.
    pub(super) fn is_closed_to_this_thread(&self) -> bool {
        self.is_closed()
            || (self.is_restricted() && (!context::is_stopping() || self.is(DISCARDING)) && !self.is(PAUSING))
    }

    pub(super) fn wake_waiting_senders(&self) {
        let limits = self.cold.get().and_then(|cold| cold.limits.get());
        limits.into_iter().flat_map(|limits| limits.quotas()).for_each(|quota| quota.room.notify_all());
    }
}
