//! An agent's requests, whose outcomes come back through its mailbox.

use super::data::{Agent, DISCARDING, Exclusive, ReplyFn};
use crate::error::{Result, Status};
use crate::mbox::MboxImpl;
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::request;

impl Agent {
    /// Sends a request. `on_reply` runs as an exclusive handler, unless the agent closes first. It stays with the agent
    /// meanwhile, so that it is destroyed with the agent however long the request lives.
    pub fn ask(&self, to: &dyn MboxImpl, request: &mut Envelope, timeout: u64, on_reply: Box<ReplyFn>) -> Result {
        let keep_alive = self.keep_alive().ok().filter(|_| !self.is_closed());
        let _keep_alive = keep_alive
            .ok_or_else(|| Status::Closed.because("the asking agent is closed, and could not hear a reply"))?;
        let (key, asker) = (self.cold().asks.lock().insert(on_reply), self.retain());
        let on_outcome = move |outcome| asker.post(move |agent, access| agent.hear(key, outcome, access));
        request::ask(to, request, timeout, on_outcome).inspect_err(|_| drop(self.take_ask(key)))
    }

    fn hear(&self, key: usize, mut outcome: Result<Envelope>, access: Option<&Exclusive>) {
        // Without this the agent has ended, and its callbacks go with it.
        let keep_alive = self.keep_alive().ok();
        let on_reply = keep_alive.as_ref().and_then(|_| self.take_ask(key));
        match (on_reply.filter(|_| access.is_some()), &mut outcome) {
            (Some(on_reply), Ok(reply)) => {
                self.progress.handled.bump();
                self.check(reply.ty(), on_reply(Ok(reply)));
            }
            (Some(on_reply), Err(error)) => self.check(None, on_reply(Err(error.clone()))),
            (None, Ok(reply)) => {
                let is_late = self.is_closed() && !self.is(DISCARDING);
                self.header.drop_message(reply, if is_late { Reason::Closed } else { Reason::Discarded });
            }
            (None, Err(_)) => {}
        }
    }

    fn take_ask(&self, key: usize) -> Option<Box<ReplyFn>> {
        self.cold().asks.lock().try_remove(key)
    }
}
