//! An agent's watches. Each leads to one message, which passes the filters and the limits.
//!
//! Invariant: a watch is listed until its message is handled or gone. So removing it can still void that.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::code::Code;
use super::data::{Agent, Watch};
use crate::error::{Result, Status};
use crate::mbox::SourceId;
use crate::message::{CancelToken, Envelope, Receipt, Tick};

/// The right to send the message of one watch.
pub struct Notice {
    agent: Arc<Agent>,
    subject: usize,
    token: Arc<CancelToken>,
}

impl Agent {
    /// `subject` is the address of what is watched. `listen` returns what keeps the notice until it is sent, and
    /// keeps that address in use.
    pub fn add_watch(&self, subject: usize, listen: impl FnOnce(Notice) -> Box<dyn Send + Sync>) -> Result {
        let keep_alive = self.keep_alive().ok().filter(|_| !self.is_closed());
        let _keep_alive = keep_alive.ok_or_else(|| Status::Closed.because("the watching agent is closed"))?;
        let token = Arc::<CancelToken>::default();
        match self.cold().watches.lock().get_or_insert_default().entry(subject) {
            Entry::Occupied(_) => return Err(Status::Exists.because("the agent watches this coop already")),
            Entry::Vacant(place) => drop(place.insert(Watch { token: token.clone(), listener: None })),
        }
        let mut listener = Some(listen(Notice { agent: self.retain(), subject, token: token.clone() }));
        let mut watches = self.cold().watches.lock();
        if let Some(watch) = watches.as_mut().and_then(|watches| watches.get_mut(&subject))
            && Arc::ptr_eq(&watch.token, &token)
        {
            watch.listener = listener.take();
        }
        drop((watches, listener));
        Ok(())
    }

    /// Voids the message if that is waiting.
    pub fn remove_watch(&self, subject: usize) {
        if let Some(watch) = self.take_watch(subject, |_| true) {
            watch.token.cancel(None);
        }
    }

    fn take_watch(&self, subject: usize, is_meant: impl FnOnce(&Watch) -> bool) -> Option<Watch> {
        let mut watches = self.cold.get()?.watches.lock();
        let listed = watches.as_mut()?;
        let taken = if is_meant(listed.get(&subject)?) { listed.remove(&subject) } else { None };
        watches.take_if(|listed| listed.is_empty());
        taken
    }

    pub(super) fn remove_watches(&self) {
        let watches = self.cold.get().and_then(|cold| cold.watches.lock().take());
        drop(watches);
    }
}

impl Notice {
    /// `on_handled` is called if a handler is about to get the message. An agent that is closed is sent nothing.
    pub fn send(self, mut message: Envelope, on_handled: impl Fn() + Send + Sync + 'static) {
        let agent = self.agent.clone();
        if agent.is_closed() {
            return;
        }
        let metadata = message.metadata_mut();
        metadata.tick = Some(Tick::new(self.token.clone(), None));
        metadata.life = agent.life_number();
        metadata.claims.receipt = Some(Box::new((self, on_handled)));
        if agent.header.on_enqueue(&mut message, None) {
            agent.store_past_stop(Code(SourceId::DIRECT.0), &mut message);
        }
    }

    fn end_watch(&self) {
        drop(self.agent.take_watch(self.subject, |watch| Arc::ptr_eq(&watch.token, &self.token)));
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        self.end_watch();
    }
}

impl<F: Fn() + Send + Sync> Receipt for (Notice, F) {
    fn on_handled(&self) {
        self.0.end_watch();
        self.1();
    }
}
