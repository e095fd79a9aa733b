//! What the tasks of a connection's thread share: the client, its state, and who waits for which answer.
//!
//! The client's own flush only empties its buffer. To know that the server has read something, the session publishes to
//! its own inbox and waits for that *echo*. Only one thread comes here, so the locks are never contended.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_nats::connection::State;
use async_nats::message::OutboundMessage;
use async_nats::{Client, Event, ServerError};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::{oneshot, watch};

use super::link::{Link, Lost};
use super::replies::{Awaited, Inbox};
use crate::error::Status;
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::sync::{Mutex, Relaxed};

/// The numbers are part of the ABI.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum ChangeKind {
    Connected,
    Disconnected,
    Error,
}

pub struct Change<'a> {
    pub kind: ChangeKind,
    pub unconfirmed: u64,
    pub text: &'a str,
}

pub type ChangeFn = dyn Fn(&Change) + Send + Sync;

pub struct Session {
    pub link: Arc<Link>,
    pub client: Client,
    pub inbox: Inbox,
    /// The number of the present connection, if there is one.
    pub state: watch::Sender<Option<u64>>,
    /// The durable messages that the server has yet to confirm, by number.
    pub unstored: watch::Sender<BTreeSet<u64>>,
    /// Makes the answer to the asker of a durable subject, from the message's place in its queue.
    pub make_stored: fn(u64) -> Envelope,
    pub on_change: Box<ChangeFn>,
    pub notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    /// The messages that were given to the client, and how many of them the server has read or are written off.
    pub published: u64,
    pub confirmed: u64,
    /// The subjects that the server has lately refused a subscription to.
    pub forbidden: Vec<String>,
    pub is_echo_forbidden: bool,
    is_inbox_forbidden: bool,
    /// A failure that repeats is told once.
    last_error: String,
}

impl Session {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let env = self.link.env.clone();
        tokio::spawn(async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                env.fail("a NATS connection", &Status::Panic.into());
            }
        });
    }

    /// Its size has been checked, so it fails only if the server has been replaced by a stricter one just now.
    // Each `async fn` on the way would copy the message twice more.
    #[inline(always)]
    pub fn publish(&self, message: OutboundMessage) -> impl Future<Output = ()> {
        async_nats::client::traits::Publisher::publish_message(&self.client, message).map(|outcome| {
            if outcome.is_err() {
                self.link.in_doubt.fetch_add(1, Relaxed);
                self.link.dead_letter(self.link.name(), Lost::Bytes(None), Reason::TooLarge, "");
            }
        })
    }

    /// Returns once the server has read all that the client was given, or the connection that carried it has broken
    /// and another is up.
    pub async fn round_trip(&self) {
        let mut state = self.state.subscribe();
        loop {
            drop(state.wait_for(Option::is_some).await);
            let (published, is_deaf) = {
                let notes = self.notes.lock();
                (notes.published, notes.is_inbox_forbidden)
            };
            if is_deaf {
                drop(self.client.flush().await);
                return;
            }
            let (tell, echo) = oneshot::channel();
            let subject = self.inbox.expect(Awaited::Echo(tell));
            drop(self.client.publish(subject, Bytes::new()).await);
            tokio::select! {
                biased;
                Ok(()) = echo => {
                    let mut notes = self.notes.lock();
                    notes.confirmed = notes.confirmed.max(published);
                    return;
                }
                _ = state.changed() => {}
                () = tokio::time::sleep(self.link.timeout) => {}
            }
        }
    }

    /// The client drops events when there are many, so its state is what counts.
    pub fn follow_state(&self) {
        let is_connected = self.client.connection_state() == State::Connected;
        let now = is_connected.then(|| self.client.statistics().connects.load(Relaxed));
        let before = *self.state.borrow();
        if now == before {
            return;
        }
        self.link.max_payload.store(self.client.max_payload(), Relaxed);
        self.link.is_connected.store(is_connected, Relaxed);
        self.state.send_replace(now);
        if before.is_some() {
            let mut notes = self.notes.lock();
            let unconfirmed = notes.published - notes.confirmed;
            notes.confirmed = notes.published;
            drop(notes);
            self.link.in_doubt.fetch_add(unconfirmed, Relaxed);
            (self.on_change)(&Change { kind: ChangeKind::Disconnected, unconfirmed, text: "" });
            self.inbox.fail_requests_without_deadline();
        }
        if is_connected {
            self.notes.lock().last_error.clear();
            let text = &self.client.server_info().server_name;
            (self.on_change)(&Change { kind: ChangeKind::Connected, unconfirmed: 0, text });
        }
    }

    pub fn hear(&self, event: &Event) {
        self.follow_state();
        match event {
            Event::ServerError(ServerError::Other(text)) => self.hear_refusal(text),
            Event::ServerError(_) | Event::ClientError(_) | Event::LameDuckMode => self.tell_error(&event.to_string()),
            _ => {}
        }
    }

    /// The server says only in words what it has not permitted.
    fn hear_refusal(&self, text: &str) {
        const MOST_REMEMBERED: usize = 64;
        let subject_after = |words| text.strip_prefix(words).and_then(|rest: &str| rest.split('"').next());
        if let Some(subject) = subject_after("Permissions Violation for Publish to \"") {
            if self.inbox.is_own(subject) {
                // The refusal has made the round trip.
                self.notes.lock().is_echo_forbidden = true;
                return self.inbox.end_echoes(Some(subject));
            }
            self.link.in_doubt.fetch_add(1, Relaxed);
            self.link.dead_letter(self.link.name(), Lost::Bytes(None), Reason::Rejected, text);
        } else if let Some(subject) = subject_after("Permissions Violation for Subscription to \"") {
            let mut notes = self.notes.lock();
            if self.inbox.is_own(subject) {
                notes.is_inbox_forbidden = true;
                self.inbox.end_echoes(None);
            }
            notes.forbidden.insert(0, subject.into());
            notes.forbidden.truncate(MOST_REMEMBERED);
        }
        self.tell_error(text);
    }

    pub fn tell_error(&self, text: &str) {
        if std::mem::replace(&mut self.notes.lock().last_error, text.into()) != text {
            (self.on_change)(&Change { kind: ChangeKind::Error, unconfirmed: 0, text });
        }
    }
}
