//! Durable queues: making one, and importing one through a pull consumer.
//!
//! Invariants:
//! - A message is acknowledged when its last envelope is gone, unless any of them failed or became a dead letter, or the
//!   last went with its agent.
//! - Until then the server is told now and again that it is in progress, so only a crash makes it time out.
//!   It is never told so after the verdict, as that would put a redelivery off.
//! - One pull is open at a time, for no more than both the import and its receiver had room for.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{self, ConsumerErrorKind, DiscardPolicy, RetentionPolicy};
use async_nats::jetstream::{self, AckKind};
use async_nats::message::OutboundMessage;
use async_nats::{Message, StatusCode, Subject};
use futures_util::StreamExt;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::budget::Slots;
use super::inflow::Inflow;
use super::intake::{Import, ImportOptions, Inlet};
use super::link::{Command, Connection, Lost, Phase};
use super::names;
use super::session::Session;
use crate::error::{Error, Result, Status, at_most};
use crate::message::{Envelope, Origin, Type};
use crate::metrics::Reason;
use crate::sync::{AtomicBool, AtomicU64, Mutex, Relaxed, context};
use crate::sys::clock;

const MAX_REPLICAS: usize = 5;
const DEFAULT_GROUP: &str = "shunt";
const DEFAULT_CAPACITY: usize = 64;
const DEFAULT_MAX_DELIVERIES: u32 = 10;
const DEFAULT_ACK_WAIT: Duration = Duration::from_secs(30);
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);
/// For all importers together. Each bounds its own share, so this only has to be out of the way.
const MAX_UNACKNOWLEDGED: i64 = 65_536;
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

/// What is `None` is left as an existing consumer has it.
#[derive(Clone, Copy)]
pub struct Redelivery {
    pub max_deliveries: Option<u32>,
    pub ack_wait: Option<Duration>,
    pub delay: Option<Duration>,
}

fn refusal(what: &str, name: &str, error: impl std::fmt::Display) -> Error {
    Status::Network.because(format_args!("cannot {what} the queue {name:?}: {error}"))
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

fn jetstream_of(session: &Session) -> jetstream::Context {
    jetstream::new(session.client.clone())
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
        let consumer = find_or_make_consumer(&session, &queue, &group, redelivery, || {}).await?;
        let inbox = Subject::from(session.client.new_inbox());
        let subscriber = session.client.subscribe(inbox.clone()).await.map_err(|it| refusal("import", &queue, it))?;
        let terms = Arc::new(Terms {
            max_deliveries: consumer.cached_info().config.max_deliver.try_into().ok().filter(|&most| most != 0),
            retry_delay: redelivery.delay.unwrap_or(DEFAULT_RETRY_DELAY),
            unsettled: Mutex::default(),
            doubt: Notify::new(),
            losses: AtomicU64::new(0),
            has_ended: AtomicBool::new(false),
        });
        let (jetstream, next_pull) = (jetstream_of(&session), Instant::now());
        let keeper = keep_consumer(session.clone(), queue, group, redelivery, terms.clone());
        session.spawn(report_progress(session.clone(), terms.clone(), consumer.cached_info().config.ack_wait));
        let puller =
            Puller { session: session.clone(), jetstream, consumer, inbox, terms, owed: 0, next_pull, largest_pack: 1 };
        let (import, inflow) = (Import(inlet.intake.clone()), Inflow::new(subscriber, inlet));
        session.spawn(async move {
            tokio::select! {
                () = puller.run(inflow) => {}
                () = keeper => {}
            }
        });
        Ok(import)
    };
    connection.0.call(connection.0.timeout_ns().saturating_mul(2), "importing a queue", begin)
}

async fn find_or_make_consumer(
    session: &Session,
    queue: &str,
    group: &str,
    asked: Redelivery,
    on_missing: impl FnOnce(),
) -> Result<PullConsumer> {
    let jetstream = jetstream_of(session);
    let found = match jetstream.get_consumer_from_stream::<pull::Config, _, _>(group, queue).await {
        Ok(consumer) => Some(consumer),
        Err(error) if matches!(error.kind(), ConsumerErrorKind::JetStream(cause) if cause.code() == 404) => None,
        Err(error) => return Err(refusal("import", queue, error)),
    };
    let consumer = match found {
        Some(consumer) => consumer,
        None => {
            on_missing();
            let config = pull::Config {
                durable_name: Some(group.into()),
                ack_policy: AckPolicy::Explicit,
                ack_wait: asked.ack_wait.unwrap_or(DEFAULT_ACK_WAIT),
                max_deliver: asked.max_deliveries.unwrap_or(DEFAULT_MAX_DELIVERIES).into(),
                max_ack_pending: MAX_UNACKNOWLEDGED,
                ..pull::Config::default()
            };
            jetstream.create_consumer_on_stream(config, queue).await.map_err(|error| refusal("import", queue, error))?
        }
    };
    let has = &consumer.cached_info().config;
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
async fn keep_consumer(session: Arc<Session>, queue: String, group: String, asked: Redelivery, terms: Arc<Terms>) {
    let mut told = None;
    loop {
        terms.doubt.notified().await;
        let on_missing = || _ = terms.losses.fetch_add(1, Relaxed);
        let found = find_or_make_consumer(&session, &queue, &group, asked, on_missing).await;
        let trouble = found.err().map(|error| error.text().to_owned());
        if let Some(text) = trouble.as_ref().filter(|_| trouble != told) {
            session.tell_error(text);
        }
        told = trouble;
        tokio::time::sleep(PULL_LIFE).await;
    }
}

/// What an import's deliveries share.
struct Terms {
    max_deliveries: Option<u64>,
    retry_delay: Duration,
    /// Where each that is in the process is acknowledged.
    unsettled: Mutex<Slab<Subject>>,
    /// Is notified when a pull was lost or refused, so that the consumer may be gone.
    doubt: Notify,
    /// How often the consumer has been found missing. Relaxed: it guards no data.
    losses: AtomicU64,
    /// Whether no more deliveries will come. Relaxed: only the connection's thread uses it.
    has_ended: AtomicBool,
}

/// One delivery of one stored message. Dropping it tells the server how that went.
struct Delivery {
    subject: Subject,
    number: u64,
    losses_before: u64,
    ty: Option<&'static Type>,
    /// Relaxed: the count of the `Arc` orders every store before the drop.
    has_failed: AtomicBool,
    /// Only the drop takes it.
    unsettled: Option<Box<Unsettled>>,
}

/// It outlasts its delivery until the verdict is published, which may have to wait behind the outbox.
struct Unsettled {
    terms: Arc<Terms>,
    key: usize,
    slots: Slots,
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        if self.slots.intake.link().env.check_not_forked().is_ok() {
            self.terms.unsettled.lock().remove(self.key);
        }
    }
}

impl Origin for Delivery {
    fn subject(&self) -> &str {
        &self.subject
    }

    fn deliveries(&self) -> u64 {
        self.number
    }

    fn fail(&self) {
        self.has_failed.store(true, Relaxed);
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let Some(unsettled) = self.unsettled.take() else { return };
        let (terms, intake) = (unsettled.terms.clone(), unsettled.slots.intake.clone());
        // An agent that has kept a message until its own end has not finished with it.
        let is_left_behind = context::find(|scope| scope.is_final_stage().then_some(())).is_some();
        let (link, has_failed) = (intake.link(), is_left_behind || self.has_failed.load(Relaxed));
        // A new consumer would apply the verdict to whichever message has this one's number now.
        if link.env.check_not_forked().is_err() || terms.losses.load(Relaxed) != self.losses_before {
            return;
        }
        let subject = terms.unsettled.lock()[unsettled.key].clone();
        let payload = if has_failed { AckKind::Nak(Some(terms.retry_delay)) } else { AckKind::Ack }.into();
        let verdict = OutboundMessage { subject, payload, reply: None, headers: None };
        link.give(Command::Publish(verdict, unsettled));
        if has_failed && terms.max_deliveries.is_some_and(|most| self.number >= most) {
            let detail = format!("it has failed {} times, and stays in the queue undelivered", self.number);
            link.dead_letter(intake.name(), Lost::Bytes(self.ty), Reason::Rejected, &detail);
        }
    }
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
        self.terms.has_ended.store(true, Relaxed);
    }

    /// Returns false if there is no room for anything.
    async fn pull(&mut self, inlet: &mut Inlet) -> bool {
        if self.owed != 0 {
            self.terms.doubt.notify_one();
        }
        let room = if inlet.backlog.is_empty() { inlet.room() } else { 0 };
        self.owed = inlet.budget.room_for(room, 0).div_ceil(self.largest_pack);
        if self.owed == 0 {
            return false;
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
        let key = self.terms.unsettled.lock().insert(ack_subject);
        let delivery: Arc<dyn Origin> = Arc::new(Delivery {
            subject: arrival.subject.clone(),
            number: info.delivered.try_into().unwrap_or(1),
            losses_before: self.terms.losses.load(Relaxed),
            ty: checked.as_ref().map(|checked| checked.ty),
            has_failed: AtomicBool::new(false),
            unsettled: Some(Box::new(Unsettled {
                terms: self.terms.clone(),
                key,
                slots: inlet.budget.take(count, size),
            })),
        });
        // Another importer, or a later version of this one, may be able to read it.
        let mark = |message: &mut Envelope| message.metadata_mut().origin = Some(delivery.clone());
        if !checked.is_some_and(|checked| inlet.decode(&checked, count, mark)) {
            delivery.fail();
        }
    }
}

/// Returns when the import has ended, and all its messages are settled.
async fn report_progress(session: Arc<Session>, terms: Arc<Terms>, ack_wait: Duration) {
    while !terms.has_ended.load(Relaxed) || !terms.unsettled.lock().is_empty() {
        tokio::time::sleep((ack_wait / 3).clamp(Duration::from_millis(1), PULL_LIFE * 10)).await;
        if session.state.borrow().is_none() {
            continue;
        }
        let all: Vec<_> = terms.unsettled.lock().iter().map(|(key, subject)| (key, subject.clone())).collect();
        for (key, subject) in all {
            if terms.unsettled.lock().get(key) == Some(&subject) {
                drop(tokio::task::unconstrained(session.client.publish(subject, AckKind::Progress.into())).await);
            }
        }
    }
}
