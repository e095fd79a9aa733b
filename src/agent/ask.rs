//! An agent's requests, whose outcomes come back through its mailbox.

use std::sync::Weak;

use super::data::{Agent, DISCARDING, Exclusive, OpenAsk, ReplyFn};
use crate::error::{Result, Status};
use crate::mbox::{MboxImpl, next_cause};
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::metrics::timeline::Mark;
use crate::request;
use crate::sync::{Cause, context};

impl Agent {
    /// Sends a request without waiting for room. `on_reply` runs as an exclusive handler, also to tell that the target is
    /// full or closed. It stays with the agent meanwhile, so that it is destroyed with the agent however long the
    /// request lives.
    pub fn ask(&self, to: &dyn MboxImpl, request: &mut Envelope, timeout: u64, on_reply: Box<ReplyFn>) -> Result {
        let keep_alive = self.keep_alive().ok().filter(|_| !self.is_closed());
        let _keep_alive = keep_alive
            .ok_or_else(|| Status::Closed.because("the asking agent is closed, and could not hear a reply"))?;
        // The outcome is a visit to this agent, so a loop of requests ends like any other.
        let is_stopping = self.is_restricted();
        let cause = if is_stopping { next_cause(self, request)? } else { Cause::default() };
        let key = self.cold().asks.lock().insert(OpenAsk { on_reply, request: Weak::new() });
        if is_stopping {
            self.owner.clone().await_asks(self.retain());
        }
        let tell = |cause: Cause| {
            let asker = self.retain();
            move |mut outcome: Result<Envelope>| {
                outcome.iter_mut().for_each(|reply| asker.header.record_send(reply));
                asker.post(move |agent, access| context::enter(&cause, || agent.hear(key, outcome, access)));
            }
        };
        let note = |sent| self.cold().asks.lock()[key].request = sent;
        let timeout = request::timeout_across(&self.header.env, to, timeout);
        match context::without_waiting(|| request::ask(to, request, timeout, note, tell(cause.clone()))) {
            Ok(()) => {}
            Err(error) if matches!(error.status, Status::Full | Status::Closed) => {
                request.clear();
                tell(cause)(Err(error));
            }
            Err(error) => {
                drop(self.take_ask(key));
                return Err(error);
            }
        }
        Ok(())
    }

    fn hear(&self, key: usize, mut outcome: Result<Envelope>, access: Option<&Exclusive>) {
        // A closed agent's callbacks go with it, and not on the thread that happens to reply.
        let keep_alive = self.keep_alive().ok().filter(|_| access.is_some() || !self.is_closed());
        let on_reply = keep_alive.as_ref().and_then(|_| self.take_ask(key));
        match (on_reply.filter(|_| access.is_some()), &mut outcome) {
            (Some(on_reply), Ok(reply)) => {
                self.progress.handled.bump();
                self.progress.running.store(reply.ty());
                let _slice = self.header.begin_slice(Mark::Resumed, Some(reply));
                self.check(reply.ty(), on_reply(Ok(reply)));
            }
            (Some(on_reply), Err(error)) => {
                let _slice = self.header.begin_slice(Mark::Resumed, None);
                self.check(None, on_reply(Err(error.clone())));
            }
            (None, Ok(reply)) => {
                let is_late = self.is_closed() && !self.is(DISCARDING);
                self.header.drop_message(reply, if is_late { Reason::Closed } else { Reason::Discarded });
            }
            (None, Err(_)) => {}
        }
    }

    fn take_ask(&self, key: usize) -> Option<Box<ReplyFn>> {
        self.cold().asks.lock().try_remove(key).map(|open| open.on_reply)
    }

    /// Whether an outcome is yet to be heard.
    pub fn has_open_asks(&self) -> bool {
        !self.is(DISCARDING) && !self.is_closed() && self.cold.get().is_some_and(|cold| !cold.asks.lock().is_empty())
    }

    /// Gives the outcome `Interrupted` to `all` open requests, or to those that no agent is working on.
    pub fn interrupt_asks(&self, all: bool) {
        let open: Vec<_> = self.cold().asks.lock().iter().map(|(_, open)| open.request.clone()).collect();
        for request in open.iter().filter(|request| all || !request::is_attended(request)) {
            request::fail(
                request,
                Status::Interrupted.because("the asker is stopping, and nobody is working on its request"),
            );
        }
    }
}
