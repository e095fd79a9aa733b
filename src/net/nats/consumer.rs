//! The JetStream consumer of a durable import: making it, and noticing when it has been lost or replaced.
//!
//! A new consumer would apply a verdict to whichever message has that number now. So each loss is counted, and a verdict
//! on a message from before it is never sent. Only the connection's thread comes here, so the atomics are relaxed.

use std::time::Duration;

use async_nats::jetstream;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::ConsumerErrorKind;
use tokio::sync::Notify;

use super::session::Session;
use crate::error::{Error, Result, Status};
use crate::sync::{AtomicU64, Mutex, Relaxed};

const DEFAULT_MAX_DELIVERIES: u32 = 10;
const DEFAULT_ACK_WAIT: Duration = Duration::from_secs(30);
/// For all importers together. Each bounds its own share, so this only has to be out of the way.
const MAX_UNACKNOWLEDGED: i64 = 65_536;
/// A server that has restarted gives the time at which it first stored a consumer, which is a little after its making.
const CREATION_SPAN: Duration = Duration::from_millis(100);
pub const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// An import's messages, or the outbox, wait this long at most for a look.
const LONGEST_LOOK: Duration = Duration::from_secs(1);

/// What is `None` is left as an existing consumer has it.
#[derive(Clone, Copy)]
pub struct Redelivery {
    pub max_deliveries: Option<u32>,
    pub ack_wait: Option<Duration>,
    pub delay: Option<Duration>,
}

pub fn refusal(what: &str, name: &str, error: impl std::fmt::Display) -> Error {
    Status::Network.because(format_args!("cannot {what} the queue {name:?}: {error}"))
}

pub fn jetstream_of(session: &Session) -> jetstream::Context {
    jetstream::new(session.client.clone())
}

pub struct Consumer {
    queue: String,
    group: String,
    asked: Redelivery,
    doubt: Notify,
    /// The server's time of its making, which tells it from another of the same name. `None` while it is missing.
    created: Mutex<Option<i128>>,
    losses: AtomicU64,
    /// The number of the connection on which it was last looked for.
    looked_on: Mutex<Option<u64>>,
}

impl Consumer {
    pub fn new(queue: String, group: String, asked: Redelivery) -> Consumer {
        let (doubt, created, losses, looked_on) = Default::default();
        Consumer { queue, group, asked, doubt, created, losses, looked_on }
    }

    pub fn losses(&self) -> u64 {
        self.losses.load(Relaxed)
    }

    /// Has `keep` make it again if it is missing.
    pub fn doubt(&self) {
        self.doubt.notify_one();
    }

    fn note(&self, session: &Session, found: Option<&PullConsumer>) {
        let created = found.map(|found| found.cached_info().created.unix_timestamp_nanos());
        let before = std::mem::replace(&mut *self.created.lock(), created);
        let is_same = before.zip(created).is_some_and(|(before, now)| before.abs_diff(now) < CREATION_SPAN.as_nanos());
        if before.is_some() && !is_same {
            self.losses.fetch_add(1, Relaxed);
        }
        *self.looked_on.lock() = *session.state.borrow();
    }

    async fn find(&self, session: &Session) -> Result<Option<PullConsumer>> {
        let found = match jetstream_of(session).get_consumer_from_stream(&self.group, &self.queue).await {
            Ok(consumer) => Some(consumer),
            Err(error) if matches!(error.kind(), ConsumerErrorKind::JetStream(cause) if cause.code() == 404) => None,
            Err(error) => return Err(refusal("import", &self.queue, error)),
        };
        self.note(session, found.as_ref());
        Ok(found)
    }

    /// Returns whether the server has said if it is there.
    pub async fn look(&self, session: &Session) -> bool {
        // Boxed, so that the writer's own future stays small.
        matches!(Box::pin(tokio::time::timeout(LONGEST_LOOK, self.find(session))).await, Ok(Ok(_)))
    }

    /// Since the last look. Another importer may have made it anew meanwhile.
    pub fn has_reconnected(&self, session: &Session) -> bool {
        *self.looked_on.lock() != *session.state.borrow()
    }

    /// Whether it is still the one that it was at a count of `losses`. If the server cannot say, it counts as lost: a
    /// verdict that is not sent only has a message come again.
    pub async fn is_unchanged(&self, session: &Session, losses: u64) -> bool {
        if self.losses() == losses && self.has_reconnected(session) && !self.look(session).await {
            self.losses.fetch_add(1, Relaxed);
        }
        self.losses() == losses
    }

    async fn make(&self, session: &Session) -> Result<PullConsumer> {
        let config = pull::Config {
            durable_name: Some(self.group.clone()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: self.asked.ack_wait.unwrap_or(DEFAULT_ACK_WAIT),
            max_deliver: self.asked.max_deliveries.unwrap_or(DEFAULT_MAX_DELIVERIES).into(),
            max_ack_pending: MAX_UNACKNOWLEDGED,
            ..pull::Config::default()
        };
        let made = jetstream_of(session).create_consumer_on_stream(config, &self.queue).await;
        let made = made.map_err(|error| refusal("import", &self.queue, error))?;
        self.note(session, Some(&made));
        Ok(made)
    }

    pub async fn find_or_make(&self, session: &Session) -> Result<PullConsumer> {
        let consumer = match self.find(session).await? {
            Some(consumer) => consumer,
            None => self.make(session).await?,
        };
        let (Consumer { queue, group, asked, .. }, has) = (self, &consumer.cached_info().config);
        let differences = [
            ("no explicit acknowledgements", has.ack_policy != AckPolicy::Explicit),
            ("another ack_wait", asked.ack_wait.is_some_and(|wait| wait != has.ack_wait)),
            ("another max_deliveries", asked.max_deliveries.is_some_and(|most| i64::from(most) != has.max_deliver)),
        ];
        match differences.iter().find(|(_, differs)| *differs) {
            Some((what, _)) => {
                Err(Status::Exists.because(format_args!("group {group:?} of the queue {queue:?} has {what}")))
            }
            None => Ok(consumer),
        }
    }

    /// A consumer is lost with its queue, and a queue that is made again has none. This never returns.
    pub async fn keep(&self, session: &Session) {
        let mut told = None;
        loop {
            self.doubt.notified().await;
            let trouble = self.find_or_make(session).await.err().map(|error| error.text().to_owned());
            if let Some(text) = trouble.as_ref().filter(|_| trouble != told) {
                session.tell_error(text);
            }
            told = trouble;
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
    }
}
