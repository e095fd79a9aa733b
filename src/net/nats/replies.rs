//! The connection's inbox: one subscription for the answers to all that it has sent.
//!
//! The client's own way to ask keeps an entry for ever if no answer comes, so it is not used for users' requests.

use std::sync::Arc;

use async_nats::{Message, StatusCode};
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::link::{Link, Lost};
use super::subject::Target;
use super::wire;
use crate::error::{Error, Result, Status};
use crate::message::{Attendance, Envelope, Request, RequestState};
use crate::metrics::Reason;
use crate::request;
use crate::sync::Mutex;
use crate::sys::clock::NEVER;

pub enum Awaited {
    Echo(oneshot::Sender<()>),
    /// The server's word on a durable message.
    Store(oneshot::Sender<Message>),
    Reply(Asked),
}

pub struct Asked {
    request: Arc<Request>,
    subject: Arc<Target>,
    _attendance: Option<Attendance>,
}

impl Asked {
    pub fn new(request: &Arc<Request>, subject: Arc<Target>) -> Asked {
        // A draining stop waits for a request that is attended. With no deadline it might wait for a dead process.
        let attendance = (request.deadline < NEVER).then(|| Attendance::new(request));
        Asked { request: request.clone(), subject, _attendance: attendance }
    }

    /// A broadcast may have given the request to others, who can still answer.
    fn give_up(self, error: Error) {
        if Arc::strong_count(&self.request) == 1 {
            self.request.fail(error);
        }
    }

    fn hear(self, link: &Link, answer: &Message) {
        match self.decode(link, answer) {
            Ok(mut reply) => {
                link.expect_work();
                drop(request::reply(&self.request, &mut reply));
            }
            Err(error) => self.give_up(error),
        }
    }

    fn decode(&self, link: &Link, answer: &Message) -> Result<Envelope> {
        let (subject, name) = (&self.subject, self.subject.name.as_str());
        if answer.status == Some(StatusCode::NO_RESPONDERS) {
            return Err(Status::NoReply.because(format_args!("nobody listens to the subject {name:?}")));
        }
        let turn_away = |ty, flaw: &str| {
            link.dead_letter(&subject.place, Lost::Bytes(ty), Reason::Undecodable, flaw);
            Status::Network.because(format_args!("the reply from {name:?} was turned away: {flaw}"))
        };
        let header = wire::read_header(answer.headers.as_ref()).map_err(|flaw| turn_away(None, flaw))?;
        if let Some(cause) = header.as_ref().and_then(|header| header.error) {
            return Err(Status::NoReply.because(format_args!("at the subject {name:?}, {}", cause.text())));
        }
        if answer.status.is_some() || header.as_ref().is_some_and(|header| header.count.is_some()) {
            return Err(turn_away(None, "it is a status or a pack"));
        }
        let index =
            subject.replies.index_of(header.as_ref(), subject.is_bare).map_err(|flaw| turn_away(None, &flaw))?;
        let known = &subject.replies.0[index];
        let mut reply = Envelope::default();
        known.decode(&answer.payload, &mut reply).map_err(|error| turn_away(Some(known.ty), error.text()))?;
        Ok(reply)
    }
}

pub struct Inbox {
    /// It ends with a dot. The number of an answer follows it.
    prefix: String,
    /// With the numbers given so far. No entry is dropped under the lock.
    awaited: Mutex<(HashMap<u64, Awaited>, u64)>,
}

impl Inbox {
    pub fn new(unique_subject: &str) -> Inbox {
        Inbox { prefix: format!("{unique_subject}."), awaited: Mutex::default() }
    }

    pub fn wildcard(&self) -> String {
        format!("{}*", self.prefix)
    }

    pub fn is_own(&self, subject: &str) -> bool {
        subject.starts_with(&self.prefix)
    }

    /// Returns the subject that the answer must come to.
    pub fn expect(&self, awaited: Awaited) -> async_nats::Subject {
        let (all, last) = &mut *self.awaited.lock();
        *last += 1;
        all.insert(*last, awaited);
        format!("{}{last}", self.prefix).into()
    }

    fn number_of(&self, subject: &str) -> Option<u64> {
        subject.strip_prefix(&self.prefix)?.parse().ok()
    }

    /// An answer that nobody waits for any more is ordinary, and is not even decoded.
    pub fn hear(&self, link: &Link, answer: Message) {
        let Some(number) = self.number_of(&answer.subject) else { return };
        let awaited = self.awaited.lock().0.remove(&number);
        match awaited {
            // To another subscriber of its subject, a durable message looks like a request.
            Some(awaited @ Awaited::Store(_)) if !is_from_the_server(&answer) => {
                self.awaited.lock().0.insert(number, awaited);
            }
            Some(Awaited::Store(tell)) => drop(tell.send(answer)),
            Some(Awaited::Echo(tell)) => drop(tell.send(())),
            Some(Awaited::Reply(asked)) if asked.request.state() == RequestState::Open => asked.hear(link, &answer),
            _ => {}
        }
    }

    fn take(&self, is_meant: impl Fn(u64, &Awaited) -> bool) -> Vec<Awaited> {
        let all = &mut self.awaited.lock().0;
        let taken = all.extract_if(|number, awaited| is_meant(*number, awaited)).map(|(_, awaited)| awaited).collect();
        all.shrink_to(2 * all.len() + 64);
        taken
    }

    /// Ends the wait for the echo at `subject`, or for all echoes.
    pub fn end_echoes(&self, subject: Option<&str>) {
        let only = subject.and_then(|subject| self.number_of(subject));
        for awaited in self.take(|number, it| matches!(it, Awaited::Echo(_)) && only.is_none_or(|only| only == number))
        {
            if let Awaited::Echo(tell) = awaited {
                let _ = tell.send(());
            }
        }
    }

    pub fn forget_abandoned(&self) {
        drop(self.take(|_, awaited| match awaited {
            Awaited::Echo(tell) => tell.is_closed(),
            Awaited::Store(tell) => tell.is_closed(),
            Awaited::Reply(asked) => asked.request.state() != RequestState::Open,
        }));
    }

    /// The others may still be answered on the next connection, and else time out.
    pub fn fail_requests_without_deadline(&self) {
        let error = Status::Network.because("the connection broke before the reply came");
        self.fail_requests(|request| request.deadline >= NEVER, &error);
    }

    fn fail_requests(&self, is_meant: impl Fn(&Request) -> bool, error: &Error) {
        for awaited in self.take(|_, awaited| matches!(awaited, Awaited::Reply(asked) if is_meant(&asked.request))) {
            if let Awaited::Reply(asked) = awaited {
                asked.give_up(error.clone());
            }
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.fail_requests(|_| true, &super::types::closed());
    }
}

fn is_from_the_server(answer: &Message) -> bool {
    answer.status.is_some() || answer.headers.is_none()
}
