//! Durable sends. Each is kept, and published again, until the server says that it is stored.
//!
//! Every attempt has the same `Nats-Msg-Id`, by which the server drops a repeat.

use std::sync::Arc;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::context::GetStreamByNameErrorKind;
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::message::OutboundMessage;
use async_nats::{Message, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep};

use super::link::Lost;
use super::replies::Awaited;
use super::session::Session;
use super::subject::Target;
use super::writer::count_as_sent;
use crate::error::{Error, Result, Status};
use crate::message::{Attendance, Envelope, RequestState};
use crate::metrics::Reason;
use crate::request;
use crate::sync::Relaxed;
use crate::sys::clock::NEVER;

/// More would wait outside the outbox's limit.
const MOST_UNSTORED: usize = 256;
/// A queue that is silent for this many of the connection's timeouts is given up. Electing a leader takes up to 10 s.
const PATIENCE: u32 = 6;
const RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct Stores {
    session: Arc<Session>,
    window: Arc<Semaphore>,
    /// Unique to the connection.
    id_prefix: String,
    begun: u64,
}

impl Stores {
    /// The most that the id adds to a message's headers.
    pub const ID_SIZE: usize = 80;

    pub fn new(session: &Arc<Session>) -> Stores {
        let id_prefix = session.client.new_inbox().rsplit('.').next().unwrap_or_default().into();
        Stores { session: session.clone(), window: Arc::new(Semaphore::new(MOST_UNSTORED)), id_prefix, begun: 0 }
    }

    /// Makes the first attempt before it returns, which keeps the order.
    pub async fn begin(&mut self, message: Envelope, subject: Arc<Target>, mut publication: OutboundMessage) {
        self.begun += 1;
        publication
            .headers
            .get_or_insert_default()
            .insert(NATS_MESSAGE_ID, format!("{}-{}", self.id_prefix, self.begun));
        let attendance = message.request().filter(|request| request.deadline < NEVER).map(Attendance::new);
        let (session, number) = (self.session.clone(), self.begun);
        session.unstored.send_modify(|unstored| _ = unstored.insert(number));
        let mut store = Store { session, message, subject, publication, number, _attendance: attendance, _place: None };
        store._place = self.window.clone().acquire_owned().await.ok();
        let verdict = store.attempt().await;
        self.session.spawn(store.see_through(verdict));
    }
}

struct Store {
    session: Arc<Session>,
    /// Empty once it is accounted for.
    message: Envelope,
    subject: Arc<Target>,
    publication: OutboundMessage,
    number: u64,
    _attendance: Option<Attendance>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Store {
    async fn attempt(&self) -> oneshot::Receiver<Message> {
        let (tell, verdict) = oneshot::channel();
        let reply = Some(self.session.inbox.expect(Awaited::Store(tell)));
        let OutboundMessage { subject, payload, headers, .. } = &self.publication;
        let (subject, payload, headers) = (subject.clone(), payload.clone(), headers.clone());
        self.session.publish(OutboundMessage { subject, payload, reply, headers }).await;
        verdict
    }

    async fn see_through(mut self, verdict: oneshot::Receiver<Message>) {
        match self.retry_until_stored(verdict).await {
            Ok(sequence) => {
                count_as_sent(&self.session.link, &self.message);
                if let Some(request) = self.message.request() {
                    drop(request::reply(request, &mut (self.session.make_stored)(sequence)));
                }
                self.message.clear();
            }
            Err(error) => self.give_up(Reason::Rejected, error),
        }
    }

    async fn retry_until_stored(&self, mut verdict: oneshot::Receiver<Message>) -> Result<u64> {
        let (mut state, timeout) = (self.session.state.subscribe(), self.session.link.timeout);
        let mut since = Instant::now();
        loop {
            tokio::select! {
                biased;
                Ok(answer) = verdict => match self.read(&answer).await? {
                    Some(sequence) => return Ok(sequence),
                    None => sleep(RETRY_DELAY).await,
                },
                _ = state.changed() => since = Instant::now(),
                () = sleep(timeout / 2) => {}
            }
            if state.borrow_and_update().is_none() {
                drop(state.wait_for(Option::is_some).await);
                since = Instant::now();
            }
            let is_abandoned = self.message.request().is_some_and(|it| it.state() != RequestState::Open);
            if is_abandoned || since.elapsed() > timeout.saturating_mul(PATIENCE) {
                return Err(
                    Status::Network.because("the queue has not confirmed the message, which may be stored or not")
                );
            }
            verdict = self.attempt().await;
        }
    }

    /// `None` if another attempt may succeed.
    async fn read(&self, answer: &Message) -> Result<Option<u64>> {
        let name = self.subject.name.as_str();
        if answer.status == Some(StatusCode::NO_RESPONDERS) {
            // Either there is no queue, or it has no leader just now.
            return match jetstream::new(self.session.client.clone()).stream_by_subject(name).await {
                Err(error) if error.kind() == GetStreamByNameErrorKind::NotFound => {
                    Err(Status::Network.because(format_args!("no queue stores the subject {name:?}")))
                }
                _ => Ok(None),
            };
        }
        match serde_json::from_slice(&answer.payload) {
            Ok(Response::Ok(PublishAck { sequence, .. })) => Ok(Some(sequence)),
            Ok(Response::Err { error }) if error.error_code() != ErrorCode::CLUSTER_NOT_AVAILABLE => {
                let is_full =
                    error.error_code() == ErrorCode::STREAM_STORE_FAILED && error.to_string().contains("maximum");
                let status = if is_full { Status::Full } else { Status::Network };
                Err(status.because(format_args!("the queue has refused the message: {error}")))
            }
            _ => Ok(None),
        }
    }

    fn give_up(&mut self, reason: Reason, error: Error) {
        let link = &self.session.link;
        let detail = if reason == Reason::Rejected { error.text() } else { "" };
        link.dead_letter(&self.subject.place, Lost::Message(&self.message), reason, detail);
        match self.message.request() {
            Some(request) => request.fail(error),
            None => drop(link.in_doubt.fetch_add(1, Relaxed)),
        }
        self.message.clear();
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if !self.message.is_empty() {
            self.give_up(Reason::Closed, super::types::closed());
        }
        self.session.unstored.send_modify(|unstored| _ = unstored.remove(&self.number));
    }
}
