//! An agent's requests, whose outcomes come back through its mailbox.

use super::{Agent, CLOSED, DISCARDING, Editor};
use crate::error::{Result, Status};
use crate::mbox::MboxImpl;
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::request;

pub type ReplyFn = dyn FnOnce(Result<&mut Envelope>) -> Result + Send;

impl Agent {
    /// Sends a request. `on_reply` runs as an exclusive handler, unless the agent closes first. It stays with the agent
    /// meanwhile, so that it is destroyed with the agent however long the request lives.
    pub fn ask(&self, to: &dyn MboxImpl, request: &mut Envelope, timeout: u64, on_reply: Box<ReplyFn>) -> Result {
        let pin = self.pin().filter(|_| !self.has(CLOSED));
        let _pin =
            pin.ok_or_else(|| Status::Closed.because("the asking agent is closed, and could not hear a reply"))?;
        let (key, asker) = (self.rare().asks.lock().insert(on_reply), self.retain());
        let on_outcome = move |outcome| asker.post_errand(move |agent, editor| agent.hear(key, outcome, editor));
        request::ask(to, request, timeout, on_outcome).inspect_err(|_| drop(self.take_ask(key)))
    }

    fn hear(&self, key: usize, mut outcome: Result<Envelope>, editor: Option<&Editor>) {
        // With no pin the agent has ended, and its callbacks go with it.
        let pin = self.pin();
        let on_reply = pin.as_ref().and_then(|_| self.take_ask(key));
        match (on_reply.filter(|_| editor.is_some()), &mut outcome) {
            (Some(on_reply), Ok(reply)) => {
                self.handled.bump();
                self.check(reply.ty(), on_reply(Ok(reply)));
            }
            (Some(on_reply), Err(error)) => self.check(None, on_reply(Err(error.clone()))),
            (None, Ok(reply)) => {
                let is_late = self.has(CLOSED) && !self.has(DISCARDING);
                self.header.drop_message(reply, if is_late { Reason::Closed } else { Reason::Discarded });
            }
            (None, Err(_)) => {}
        }
    }

    fn take_ask(&self, key: usize) -> Option<Box<ReplyFn>> {
        self.rare().asks.lock().try_remove(key)
    }
}
