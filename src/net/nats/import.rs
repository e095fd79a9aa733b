//! Importing a subject: at most once, and with requests.

use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use async_nats::Message;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::message::OutboundMessage;
use bytes::Bytes;
use smallvec::SmallVec;

use super::budget::Slots;
use super::inflow::Inflow;
use super::intake::{Import, ImportOptions, Inlet, Intake};
use super::link::{Command, Connection, Link, Lost, Phase};
use super::names;
use super::session::Session;
use super::subject::Route;
use super::wire::{self, NoReply};
use crate::error::{Result, Status, at_most};
use crate::message::{Envelope, Label, LabelBundle, OnOutcome, Request};
use crate::metrics::Reason;
use crate::request;
use crate::sync::Relaxed;
use crate::sys::clock::{self, NEVER};

const DEFAULT_CAPACITY: usize = 65_536;

/// While there is a connection, it returns only when the server has the subscription.
pub fn import_subject(connection: Arc<Connection>, subject: CString, mut options: ImportOptions) -> Result<Import> {
    let (text, group) = (subject.to_string_lossy().into_owned(), options.group.take());
    names::check_subject(&text, true)?;
    group.as_deref().map_or(Ok(()), names::check_group)?;
    let inlet = Inlet::new(connection.clone(), subject, options, DEFAULT_CAPACITY, false)?;
    let (import, link, subject) = (Import(inlet.intake.clone()), &connection.0, text.clone());
    link.give(Command::Run(Box::new(move |session| Box::pin(subscribe(session, subject, group, inlet)))));
    if !connection.is_connected() || link.thread.is_current() {
        return Ok(import);
    }
    let confirm = move |session: Arc<Session>| async move {
        session.round_trip().await;
        if session.notes.lock().forbidden.contains(&text) {
            return Err(Status::Network.because(format_args!("the server does not permit importing {text:?}")));
        }
        Ok(())
    };
    match link.call(link.timeout_ns(), "importing a subject", confirm) {
        // The connection has broken meanwhile, and the next one will have the subscription.
        Err(error) if error.status == Status::Timeout => Ok(import),
        outcome => outcome.map(|()| import),
    }
}

async fn subscribe(session: Arc<Session>, subject: String, group: Option<String>, inlet: Inlet) {
    session.notes.lock().forbidden.retain(|forbidden| *forbidden != subject);
    let subscribed = match group {
        Some(group) => session.client.queue_subscribe(subject, group).await,
        None => session.client.subscribe(subject).await,
    };
    match subscribed {
        Ok(subscriber) => session.spawn(receive(session.clone(), Inflow::new(subscriber, inlet))),
        Err(error) => session.tell_error(&error.to_string()),
    }
}

async fn receive(session: Arc<Session>, mut inflow: Inflow) {
    inflow.read_until(session.link.reaches(Phase::Stopping), Inlet::has_ended, &mut admit).await;
    inflow.drain(&session, &mut admit).await;
}

/// The label of the messages that came as one.
struct Arrival {
    /// A copy, so that the client's allocation is freed by its own thread, which is much quicker.
    subject: SmallVec<[u8; 64]>,
    slots: Slots,
}

/// The subject of a message that the import of a subject has brought.
pub fn arrived_at(message: &Envelope) -> Option<&str> {
    str::from_utf8(&Route::source_in(message.label()?)?.get::<Arrival>()?.subject).ok()
}

/// Adds what there is capacity for to the backlog, and returns how many that is.
fn admit(inlet: &mut Inlet, arrival: &Message) -> usize {
    // The reply subject of a durable message is for the server's confirmation.
    let is_durable = || arrival.headers.as_ref().is_some_and(|headers| headers.get(NATS_MESSAGE_ID).is_some());
    let reply_to = arrival.reply.as_ref().filter(|_| !is_durable());
    if reply_to.is_some_and(|subject| !names::is_fit_for_replies(subject)) {
        inlet.turn_away(None, Reason::Undecodable, "its reply subject is malformed, or is one of the server's");
        return 0;
    }
    let Some(checked) = inlet.check(arrival) else {
        refuse(&inlet.intake, reply_to, NoReply::BadRequest);
        return 0;
    };
    let count = inlet.budget.room_for(checked.parts.left, checked.size_of_each);
    for _ in count..checked.parts.left {
        inlet.turn_away(Some(checked.ty), Reason::SlowConsumer, "");
    }
    let reply_to = reply_to.filter(|_| !checked.is_pack);
    if count == 0 {
        refuse(&inlet.intake, reply_to, NoReply::Dropped);
        return 0;
    }
    if reply_to.is_some() {
        inlet.intake.link().expect_work();
    }
    let (subject, slots) =
        (SmallVec::from_slice(arrival.subject.as_bytes()), inlet.budget.take(count, checked.size_of_each));
    let mut labels = Some(LabelBundle::new(Arrival { subject, slots }, count));
    let is_whole = inlet.decode(&checked, count, |message| {
        let label = LabelBundle::take(&mut labels).expect("there is one for each");
        if let Some(reply_to) = reply_to {
            message.metadata_mut().request = Some(make_request(label.clone(), reply_to.clone(), checked.timeout));
        }
        message.set_label(label);
    });
    if !is_whole {
        refuse(&inlet.intake, reply_to, NoReply::BadRequest);
    }
    count
}

fn intake_of(arrival: &Label) -> &Intake {
    &arrival.get::<Arrival>().expect("`admit` has made it").slots.intake
}

/// A request that stands for the remote asker, and has its deadline.
fn make_request(arrival: Label, reply_to: async_nats::Subject, timeout: Option<u64>) -> Arc<Request> {
    let env = intake_of(&arrival).link().env.clone();
    let deadline = timeout.map_or(NEVER, |timeout| clock::after(env.now(), timeout));
    let timer = Arc::new(OnceLock::new());
    let kept_timer = timer.clone();
    let request = Request::new(
        deadline,
        OnOutcome::once(move |outcome| {
            drop(kept_timer);
            answer(arrival, reply_to, outcome);
        }),
    );
    if timeout == Some(0) {
        request.fail(Status::Timeout.into());
    } else if deadline < NEVER {
        let weak = Arc::downgrade(&request);
        let time_out: Box<dyn FnOnce() + Send> = Box::new(move || request::fail(&weak, Status::Timeout.into()));
        // Without timers the environment has ended, and no handler will start anyway.
        if let Ok(handle) = env.timers.call_at(deadline, &mut Some(time_out)) {
            drop(timer.set(handle));
        }
    }
    request
}

/// It runs on the thread that has settled the request.
fn answer(arrival: Label, reply_to: async_nats::Subject, outcome: Result<Envelope>) {
    let (link, place) = (intake_of(&arrival).link().clone(), intake_of(&arrival).name());
    let (header, payload) = match outcome {
        // The asker's own time has run out before this.
        Err(error) if error.status == Status::Timeout => return,
        Err(_) => (NoReply::Dropped.header(), Bytes::new()),
        Ok(reply) => encode_reply(&link, &reply).unwrap_or_else(|error| {
            let reason = if error.status == Status::TooLarge { Reason::TooLarge } else { Reason::Rejected };
            link.dead_letter(place, Lost::Message(&reply), reason, error.text());
            (NoReply::BadReply.header(), Bytes::new())
        }),
    };
    // It keeps the request's slot, so that replies cannot pile up.
    link.give(Command::Publish(publication(reply_to, header, payload), Box::new(arrival)));
}

fn encode_reply(link: &Link, reply: &Envelope) -> Result<(String, Bytes)> {
    let (known, mut bytes) = (link.types.get(reply.ty().ok_or(Status::Invalid)?)?, Vec::new());
    known.encode(reply, &mut bytes)?;
    let size = bytes.len() + wire::size_of_header(&known.header);
    at_most("with its header, the reply's size", size, link.max_payload.load(Relaxed))?;
    Ok((known.header.clone(), bytes.into()))
}

/// Tells an asker that its request has not got in. A flood of those is left to time out.
fn refuse(intake: &Intake, reply_to: Option<&async_nats::Subject>, cause: NoReply) {
    const MOST_WAITING: usize = 4096;
    let link = intake.link();
    if let Some(reply_to) = reply_to
        && Arc::strong_count(&link.refusals) <= MOST_WAITING
    {
        link.give(Command::Publish(
            publication(reply_to.clone(), cause.header(), Bytes::new()),
            Box::new(link.refusals.clone()),
        ));
    }
}

fn publication(subject: async_nats::Subject, header: String, payload: Bytes) -> OutboundMessage {
    OutboundMessage { subject, payload, reply: None, headers: Some(wire::headers(header)) }
}
