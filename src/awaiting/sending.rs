//! Waiting until a message has been accepted, and then perhaps for its reply.

use std::sync::{Arc, Weak};

use super::room::Place;
use crate::agent::{Exclusive, Outcome, Poll, Purpose, Source, WaitKind, Waiter};
use crate::error::{Error, Result, Status};
use crate::mbox::{Mbox, MboxImpl, Parked, Parking};
use crate::message::{Envelope, Request, Type};
use crate::metrics::Reason;
use crate::request;
use crate::sync::OVERDUE_AFTER;
use crate::sync::context;
use crate::sys::clock::{self, NEVER};
use crate::timer::TimerHandle;

/// A copy of the message that waits at one queue.
struct Waiting {
    place: Arc<Place>,
    message: Envelope,
    since: u64,
    /// When the limit's reaction applies, and what wakes the task for that.
    until: Option<(u64, TimerHandle)>,
    /// The queue's count at the last check for progress.
    departures: u64,
}

/// One message on its way to every queue that its mbox leads to.
pub struct Delivery {
    to: Mbox,
    /// Until it is sent, and again if it is refused.
    message: Envelope,
    ty: Option<&'static Type>,
    held_gate: Option<usize>,
    waiting: Vec<Waiting>,
    refusal: Option<Error>,
}

impl Delivery {
    #[inline]
    pub fn new(access: &Exclusive, to: &dyn MboxImpl, message: &mut Envelope) -> Delivery {
        let held_gate = access.is_in_turn().then(|| access.mailbox().mailbox_address());
        let (to, ty) = (to.header().retain(), message.ty());
        Delivery { to, message: message.take(), ty, held_gate, waiting: Vec::new(), refusal: None }
    }

    #[inline]
    fn send(&mut self, waiter: &Arc<Waiter>, send: impl FnOnce(&dyn MboxImpl, &mut Envelope) -> Result) {
        let (sent, parked) = Parking::around(self.held_gate, false, || send(&*self.to, &mut self.message));
        self.refusal = sent.err();
        for parked in parked {
            self.wait_at(parked, waiter);
        }
    }

    fn wait_at(&mut self, parked: Parked, waiter: &Arc<Waiter>) {
        let Parked { queue, message, longest, is_futile } = parked;
        let env = &queue.header().env;
        let (since, departures, woken) = (env.now(), queue.departures(), waiter.clone());
        let due = clock::after(since, longest);
        let timer = (due < NEVER).then(|| env.timers.call_at(due, &mut Some(Box::new(move || woken.notify()))));
        let until = timer.and_then(Result::ok).map(|timer| (due, timer));
        let waiting = Waiting { place: Place::new(queue, waiter), message, since, until, departures };
        if is_futile {
            let cause = "the queue is full, and its reader cannot run while this handler keeps its agent's turn";
            return self.give_up(waiting, || Status::WouldDeadlock.because(cause));
        }
        waiting.place.listen(false);
        self.waiting.push(waiting);
    }

    /// Offers it a last time, so that the limit's reaction applies.
    fn give_up(&mut self, mut waiting: Waiting, why: impl FnOnce() -> Error) {
        let offer = || context::without_waiting(|| waiting.place.queue.offer_again(&mut waiting.message));
        let (offered, _) = Parking::around(self.held_gate, true, offer);
        self.conclude(waiting, offered.map_err(|error| if error.status == Status::Full { why() } else { error }));
    }

    fn conclude(&mut self, mut waiting: Waiting, offered: Result) {
        waiting.place.leave();
        if let Err(error) = offered {
            self.refusal.get_or_insert(error);
            if self.message.is_empty() {
                self.message = waiting.message.take();
            }
        }
    }

    fn offer_again(&mut self, waiter: &Arc<Waiter>) {
        for mut waiting in std::mem::take(&mut self.waiting) {
            let now = waiting.place.queue.header().env.now();
            if waiting.until.as_ref().is_some_and(|&(until, _)| now >= until) {
                self.give_up(waiting, || Status::Full.into());
                continue;
            }
            if !waiting.place.is_woken() {
                self.waiting.push(waiting);
                continue;
            }
            let offer = || waiting.place.queue.offer_again(&mut waiting.message);
            let (offered, mut parked) = Parking::around(self.held_gate, true, offer);
            let is_same = |parked: &mut Parked| std::ptr::eq(parked.queue.room(), waiting.place.queue.room());
            if let Some(again) = parked.pop_if(is_same) {
                waiting.message = again.message;
                waiting.place.listen(now - waiting.since >= OVERDUE_AFTER);
                self.waiting.push(waiting);
            } else {
                self.conclude(waiting, offered);
            }
            // It may have found another limit full, or the receiver's next life.
            parked.into_iter().for_each(|parked| self.wait_at(parked, waiter));
        }
    }

    fn give_all_up(&mut self, status: Status, cause: &str) {
        for waiting in std::mem::take(&mut self.waiting) {
            let queue = waiting.place.queue.header().subject();
            let ty = self.ty.map(ToString::to_string).unwrap_or_default();
            self.give_up(waiting, || status.because(format_args!("{queue} had no room for {ty} {cause}")));
        }
    }

    fn has_progressed(&mut self) -> bool {
        let mut has_moved = false;
        for waiting in &mut self.waiting {
            let departures = waiting.place.queue.departures();
            has_moved |= std::mem::replace(&mut waiting.departures, departures) != departures;
        }
        has_moved
    }

    #[inline]
    fn outcome(&mut self) -> Poll {
        if !self.waiting.is_empty() {
            return Poll::Pending;
        }
        Poll::Ready(Outcome {
            result: self.refusal.take().map_or(Ok(()), |error| Err(self.named(error))),
            message: self.message.take(),
        })
    }

    #[cold]
    fn named(&self, error: Error) -> Error {
        let ty = self.ty.map(|ty| format!(", type {ty}")).unwrap_or_default();
        error.or_because(|text| format!("{text} ({}{ty})", self.to.header().subject()))
    }

    fn describe(&self, kind: WaitKind) -> Purpose {
        Purpose { kind, ty: self.ty, other: self.to.header().address() }
    }
}

impl Source for Delivery {
    fn purpose(&self) -> Purpose {
        self.describe(WaitKind::Room)
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, _: u64) -> Poll {
        self.send(waiter, |to, message| to.send(message));
        self.outcome()
    }

    fn poll(&mut self, waiter: &Arc<Waiter>) -> Poll {
        self.offer_again(waiter);
        self.outcome()
    }

    fn time_out(&mut self, _: &Arc<Waiter>) -> Poll {
        self.give_all_up(Status::Timeout, "in time");
        self.outcome()
    }

    fn check_progress(&mut self, _: &Arc<Waiter>) -> Poll {
        if !self.has_progressed() {
            self.give_all_up(Status::Interrupted, "during a stop, and nothing has left it for a second");
        }
        self.outcome()
    }
}

/// What was never accepted or refused is a dead letter.
impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if !self.message.is_empty() && self.refusal.is_none() {
            self.to.header().drop_message(&mut self.message, Reason::Cancelled);
        }
        for mut waiting in std::mem::take(&mut self.waiting) {
            waiting.place.leave();
            waiting.place.queue.header().drop_message(&mut waiting.message, Reason::Cancelled);
        }
    }
}

pub struct Ask {
    delivery: Delivery,
    /// `None` once the outcome has been taken.
    request: Option<Weak<Request>>,
    /// For a request to another environment, whose timers then keep the timeout as well.
    foreign_timeout: Option<u64>,
    has_timeout: bool,
}

impl Ask {
    #[inline]
    pub fn new(access: &Exclusive, to: &dyn MboxImpl, message: &mut Envelope, timeout: u64) -> Result<Ask> {
        let own = &access.mailbox().header.env;
        if access.is_in_turn() {
            let gate = Some(access.mailbox().mailbox_address());
            if Parking::around(gate, false, || request::needs_this_thread(to, message)).0 {
                let cause = "a handler keeps its agent's turn, so it cannot await a reply from there: spawn a task";
                return Err(Status::WouldDeadlock.because(cause));
            }
        }
        let foreign_timeout = (!Arc::ptr_eq(own, &to.header().env)).then(|| request::timeout_across(own, to, timeout));
        Ok(Ask {
            delivery: Delivery::new(access, to, message),
            request: None,
            foreign_timeout,
            has_timeout: timeout < NEVER,
        })
    }

    /// A request that no queue has taken has failed, unless another receiver of it answers.
    #[inline]
    fn outcome(&mut self, waiter: &Waiter) -> Poll {
        if self.delivery.refusal.is_some() {
            self.fail_if_refused();
        }
        let poll = if self.request.is_some() { waiter.take_outcome() } else { self.delivery.outcome() };
        if matches!(poll, Poll::Ready(_)) {
            self.request = None;
        }
        poll
    }

    #[cold]
    fn fail_if_refused(&mut self) {
        let Some(request) = &self.request else { return };
        let refusal = self.delivery.refusal.take();
        if let Some(error) = refusal.filter(|_| !self.delivery.message.is_empty()) {
            request::fail(request, error);
        }
        self.delivery.message.clear();
    }
}

impl Source for Ask {
    fn purpose(&self) -> Purpose {
        self.delivery.describe(WaitKind::Reply)
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, deadline: u64) -> Poll {
        let (told, foreign_timeout, mut sent) = (waiter.clone(), self.foreign_timeout, None);
        let tell = move |outcome: Result<Envelope>| told.complete_request(outcome);
        self.delivery.send(waiter, |to, message| {
            let note = |request| sent = Some(request);
            match foreign_timeout {
                Some(timeout) => request::ask(to, message, timeout, note, tell),
                None => request::send(to, message, deadline, note, tell).map(drop),
            }
        });
        if self.delivery.message.is_empty() && (self.delivery.refusal.is_none() || !self.delivery.waiting.is_empty()) {
            self.request = sent;
        } else if let Some(request) = sent {
            request::cancel(&request);
            return self.delivery.outcome();
        }
        if let Some(request) = self.request.as_ref().filter(|_| self.has_timeout && foreign_timeout.is_none()) {
            waiter.time_request(request.clone());
        }
        Poll::Pending
    }

    fn poll(&mut self, waiter: &Arc<Waiter>) -> Poll {
        if !self.delivery.waiting.is_empty() {
            self.delivery.offer_again(waiter);
        }
        match self.outcome(waiter) {
            Poll::Ready(Outcome { result: Err(error), .. }) if error.status == Status::Timeout => {
                let (name, ty) = (self.delivery.to.header().subject(), self.delivery.ty.map(ToString::to_string));
                let cause = format!("{name} did not answer {} in time", ty.unwrap_or_default());
                Poll::Ready(Status::Timeout.because(cause).into())
            }
            Poll::Ready(Outcome { result: Err(error), message }) => {
                Poll::Ready(Outcome { result: Err(self.delivery.named(error)), message })
            }
            poll => poll,
        }
    }

    fn time_out(&mut self, waiter: &Arc<Waiter>) -> Poll {
        if let Some(request) = &self.request {
            request::fail(request, Status::Timeout.into());
        }
        // If a reply has won the race, it is a few instructions away.
        self.poll(waiter)
    }

    /// With no timeout, two handlers that keep their turns may be asking each other.
    fn check_progress(&mut self, _: &Arc<Waiter>) -> Poll {
        let may_wait = self.has_timeout || self.delivery.held_gate.is_none();
        let is_attended = may_wait && self.request.as_ref().is_some_and(request::is_attended);
        if is_attended || self.delivery.has_progressed() { Poll::Pending } else { Poll::Void }
    }
}

impl Drop for Ask {
    #[inline]
    fn drop(&mut self) {
        if let Some(request) = &self.request {
            request::cancel(request);
        }
    }
}
