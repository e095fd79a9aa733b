//! Durable queues: making one, and importing one through a pull consumer.
//!
//! Invariant: one pull is open at a time, for no more than both the import and its receiver had room for.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};
use async_nats::{Message, StatusCode, Subject, jetstream};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until};

use super::consumer::{Consumer, Redelivery, jetstream_of, refusal};
use super::inflow::Inflow;
use super::intake::{Import, ImportOptions, Inlet};
use super::link::{Connection, Phase};
use super::names;
use super::session::Session;
use super::verdict::{Arrival, Terms};
use crate::error::{Result, Status, at_most};
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::sys::clock;

const MAX_REPLICAS: usize = 5;
const DEFAULT_GROUP: &str = "shunt";
const DEFAULT_CAPACITY: usize = 64;
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);
/// A pull that a failing server has lost is made again after twice this.
const PULL_LIFE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct QueueOptions {
    pub subject: Option<String>,
    pub replicas: Option<usize>,
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
}

/// Succeeds also if the queue exists, and has what the options ask for.
pub fn create_queue(connection: &Connection, name: &str, options: QueueOptions) -> Result {
    names::check_durable_name("queue", name)?;
    let subject = options.subject.clone().unwrap_or_else(|| name.into());
    names::check_subject(&subject, true)?;
    at_most("the number of replicas", options.replicas.unwrap_or(1), MAX_REPLICAS)?;
    let bound = |limit: Option<u64>| limit.map_or(-1, |limit| limit.try_into().unwrap_or(i64::MAX));
    let wanted = stream::Config {
        name: name.into(),
        subjects: vec![subject],
        retention: RetentionPolicy::WorkQueue,
        // The other policy would make room by deleting what has been confirmed.
        discard: DiscardPolicy::New,
        num_replicas: options.replicas.unwrap_or(1),
        max_messages: bound(options.max_messages),
        max_bytes: bound(options.max_bytes),
        ..stream::Config::default()
    };
    let create = move |session: Arc<Session>| async move {
        let stream = jetstream_of(&session).get_or_create_stream(&wanted).await;
        let stream = stream.map_err(|error| refusal("create", &wanted.name, error))?;
        let found = &stream.cached_info().config;
        let differences = [
            ("another subject", options.subject.is_some() && found.subjects != wanted.subjects),
            ("another number of replicas", options.replicas.is_some() && found.num_replicas != wanted.num_replicas),
            ("another max_messages", options.max_messages.is_some() && found.max_messages != wanted.max_messages),
            ("another max_bytes", options.max_bytes.is_some() && found.max_bytes != wanted.max_bytes),
        ];
        match differences.iter().find(|(_, differs)| *differs) {
            Some((what, _)) => Err(Status::Exists.because(format_args!("the queue {:?} has {what}", wanted.name))),
            None => Ok(()),
        }
    };
    connection.0.call(connection.0.timeout_ns().saturating_mul(2), "creating a queue", create)
}

pub fn import_queue(
    connection: Arc<Connection>,
    name: CString,
    mut options: ImportOptions,
    redelivery: Redelivery,
) -> Result<Import> {
    let (queue, group) = (name.to_string_lossy().into_owned(), options.group.take().unwrap_or(DEFAULT_GROUP.into()));
    names::check_durable_name("queue", &queue)?;
    names::check_durable_name("group", &group)?;
    let inlet = Inlet::new(connection.clone(), name, options, DEFAULT_CAPACITY, true)?;
    let begin = move |session: Arc<Session>| async move {
        let watched = Consumer::new(queue.clone(), group, redelivery);
        let consumer = watched.find_or_make(&session).await?;
        let inbox = Subject::from(session.client.new_inbox());
        let subscriber = session.client.subscribe(inbox.clone()).await.map_err(|it| refusal("import", &queue, it))?;
        let (config, retry_delay) = (&consumer.cached_info().config, redelivery.delay.unwrap_or(DEFAULT_RETRY_DELAY));
        let terms = Arc::new(Terms::new(watched, config.max_deliver, retry_delay));
        session.spawn(terms.clone().report_progress(session.clone(), config.ack_wait));
        session.spawn(terms.clone().watch_consumer(session.clone()));
        let (jetstream, next_pull) = (jetstream_of(&session), Instant::now());
        let (kept, keeping) = (terms.clone(), session.clone());
        let puller =
            Puller { session: session.clone(), jetstream, consumer, inbox, terms, owed: 0, next_pull, largest_pack: 1 };
        let (import, inflow) = (Import(inlet.intake.clone()), Inflow::new(subscriber, inlet));
        session.spawn(async move {
            tokio::select! {
                () = puller.run(inflow) => {}
                () = kept.consumer.keep(&keeping) => {}
            }
        });
        Ok(import)
    };
    connection.0.call(connection.0.timeout_ns().saturating_mul(2), "importing a queue", begin)
}

struct Puller {
    session: Arc<Session>,
    jetstream: jetstream::Context,
    consumer: PullConsumer,
    inbox: Subject,
    terms: Arc<Terms>,
    /// How many messages the open pull may still bring.
    owed: usize,
    /// When the open pull counts as lost, or a refused one may be repeated.
    next_pull: Instant,
    /// The server counts a pack as one message.
    largest_pack: usize,
}

impl Puller {
    async fn run(mut self, mut inflow: Inflow) {
        let session = self.session.clone();
        let mut state = session.state.subscribe();
        let mut stop = std::pin::pin!(session.link.reaches(Phase::Stopping));
        let mut short_of_room = None;
        while !inflow.inlet.has_ended() {
            let may_pull = self.next_pull <= Instant::now() && state.borrow_and_update().is_some();
            let is_short = may_pull && !self.pull(&mut inflow.inlet).await;
            short_of_room = is_short.then(|| short_of_room.unwrap_or_else(clock::now));
            let mut first = None;
            tokio::select! {
                biased;
                () = &mut stop => break,
                _ = state.changed() => self.next_pull = Instant::now(),
                arrival = inflow.subscriber.next() => if arrival.is_some() { first = arrival } else { break },
                () = inflow.inlet.changed(short_of_room) => {}
                () = sleep_until(self.next_pull), if !is_short && state.borrow().is_some() => {}
            }
            inflow.take_in(first, &mut |inlet: &mut Inlet, arrival: &Message| self.hear(inlet, arrival));
        }
        inflow.drain(&session, &mut |inlet: &mut Inlet, arrival: &Message| self.hear(inlet, arrival)).await;
        self.terms.end();
    }

    /// Returns false if there is no room for anything.
    async fn pull(&mut self, inlet: &mut Inlet) -> bool {
        // What a new consumer delivers must not come before the loss of the old one is counted.
        let watched = &self.terms.consumer;
        if self.owed != 0 {
            watched.doubt();
            watched.look(&self.session).await;
        }
        let room = if inlet.backlog.is_empty() { inlet.room() } else { 0 };
        self.owed = inlet.budget.room_for(room, 0).div_ceil(self.largest_pack);
        if self.owed == 0 {
            return false;
        }
        if watched.has_reconnected(&self.session) {
            watched.look(&self.session).await;
        }
        if let Ok(most @ 1..) = usize::try_from(self.consumer.cached_info().config.max_batch) {
            self.owed = self.owed.min(most);
        }
        self.next_pull = Instant::now() + 2 * PULL_LIFE;
        let batch = pull::BatchConfig { batch: self.owed, expires: Some(PULL_LIFE), ..Default::default() };
        // The client's queue may be full, and the end of the import must not wait for that.
        drop(tokio::time::timeout(PULL_LIFE, self.consumer.request_batch(batch, self.inbox.clone())).await);
        true
    }

    fn hear(&mut self, inlet: &mut Inlet, arrival: &Message) -> usize {
        if arrival.reply.is_some() {
            self.owed = self.owed.saturating_sub(1);
            if self.owed == 0 {
                self.next_pull = Instant::now();
            }
            let before = inlet.backlog.len();
            self.admit(inlet, arrival.clone());
            return inlet.backlog.len() - before;
        }
        match arrival.status {
            None | Some(StatusCode::IDLE_HEARTBEAT) => {}
            Some(StatusCode::TIMEOUT) => (self.owed, self.next_pull) = (0, Instant::now()),
            Some(status) => {
                self.next_pull = Instant::now() + PAUSE_AFTER_REFUSAL;
                let (name, words) = (inlet.intake.name(), arrival.description.as_deref().unwrap_or("no responder"));
                self.session.tell_error(&format!("the queue {name:?} cannot be read just now: {status} {words}"));
            }
        }
        0
    }

    fn admit(&mut self, inlet: &mut Inlet, arrival: Message) {
        let arrival = jetstream::Message { message: arrival, context: self.jetstream.clone() };
        let Some((info, ack_subject)) = arrival.info().ok().zip(arrival.reply.clone()) else {
            return inlet.turn_away(None, Reason::Undecodable, "it does not come from the queue");
        };
        let checked = inlet.check(&arrival);
        let (count, size) = checked.as_ref().map_or((1, 0), |checked| (checked.parts.left, checked.size_of_each));
        self.largest_pack = self.largest_pack.max(count);
        let arrived = Arrival {
            subject: arrival.subject.clone(),
            number: info.delivered.try_into().unwrap_or(1),
            ty: checked.as_ref().map(|checked| checked.ty),
        };
        let delivery = self.terms.begin_delivery(arrived, ack_subject, inlet.budget.take(count, size));
        // Another importer, or a later version of this one, may be able to read it.
        let mark = |message: &mut Envelope| message.metadata_mut().origin = Some(delivery.clone());
        if !checked.is_some_and(|checked| inlet.decode(&checked, count, mark)) {
            delivery.fail();
        }
    }
}
