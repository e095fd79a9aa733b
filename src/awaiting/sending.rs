//! Waiting until a message has been accepted, and then perhaps for its reply.

use std::sync::{Arc, Weak};

use super::delivery::Delivery;
use crate::agent::{Awaited, Continuation, Exclusive, OpenRequest, Outcome, Poll, Purpose, Source, WaitKind, Waiter};
use crate::error::{Error, Result, Status};
use crate::mbox::{MboxImpl, Parked, Parking};
use crate::message::{Asker, Envelope, OnOutcome, Request, Type};
use crate::request;
use crate::sys::clock::NEVER;

impl Delivery {
    #[inline]
    fn outcome(&mut self) -> Poll {
        if self.is_waiting() {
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
}

impl Source for Delivery {
    fn purpose(&self) -> Purpose {
        purpose_of(WaitKind::Room, &*self.to, self.ty)
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, _: u64) -> Poll {
        let (sent, parked) = Parking::around(self.held_gate, false, || self.to.send(&mut self.message));
        self.go_on_from(sent, parked, waiter);
        self.outcome()
    }

    fn poll(&mut self, waiter: &Arc<Waiter>) -> Poll {
        self.offer_again(waiter);
        self.outcome()
    }

    fn time_out(&mut self, waiter: &Arc<Waiter>) -> Poll {
        self.give_all_up(waiter, Status::Timeout, "in time");
        self.outcome()
    }

    fn check_progress(&mut self, waiter: &Arc<Waiter>) -> Poll {
        if !self.has_progressed() {
            self.give_all_up(waiter, Status::Interrupted, "during a stop, and nothing has left it for a second");
        }
        self.outcome()
    }
}

/// Has the running task, or a new one, wait until `message` has been accepted. It takes the message.
#[inline(always)]
pub fn send(access: &Exclusive, to: &dyn MboxImpl, message: &mut Envelope, timeout: u64, then: Continuation) {
    let Some((beginning, waiter)) = access.try_begin_wait(timeout) else {
        return access.wait_for(
            Box::new(Delivery::new(to, message, held_gate(access, access.is_in_turn()))),
            timeout,
            then,
        );
    };
    let (purpose, gate) = (purpose_of(WaitKind::Room, to, message.ty()), held_gate(access, beginning.in_turn));
    let (sent, parked) = Parking::around(gate, false, || to.send(message));
    if sent.is_ok() && parked.is_empty() {
        return access.add_begun_wait(beginning, Awaited::Done, purpose, then);
    }
    let mut delivery = Delivery::new(to, message, gate).of_type(purpose.ty);
    delivery.go_on_from(sent, parked, &waiter);
    let has_outcome = !delivery.is_waiting();
    access.add_begun_wait(beginning, Awaited::Source(Some(Box::new(delivery))), purpose, then);
    if has_outcome {
        waiter.notify();
    }
}

/// The same for a request, and until its reply has come.
#[inline(always)]
pub fn ask(access: &Exclusive, to: &dyn MboxImpl, message: &mut Envelope, timeout: u64, then: Continuation) -> Result {
    let (own, gate) = (&access.mailbox().header.env, held_gate(access, access.is_in_turn()));
    if gate.is_some() && Parking::around(gate, false, || request::needs_this_thread(to, message)).0 {
        let (asker, asked) = (access.mailbox().subject(), to.header().subject());
        let ty = message.ty().map(ToString::to_string).unwrap_or_default();
        return Err(Status::WouldDeadlock.because(format_args!(
            "a handler of {asker} keeps its turn, so it cannot await a reply to {ty} from {asked}: spawn a task"
        )));
    }
    let foreign_timeout = (!Arc::ptr_eq(own, &to.header().env)).then(|| request::timeout_across(own, to, timeout));
    let beginning = if foreign_timeout.is_none() { access.try_begin_wait(timeout) } else { None };
    let Some((beginning, waiter)) = beginning else {
        let ask = Ask { delivery: Delivery::new(to, message, gate), open: None, foreign_timeout };
        access.wait_for(Box::new(ask), timeout, then);
        return Ok(());
    };
    let (purpose, deadline) = (purpose_of(WaitKind::Reply, to, message.ty()), beginning.deadline);
    let send = || request::send(to, message, deadline, |_| {}, OnOutcome::Asker(waiter));
    match Parking::around(gate, false, send) {
        (Ok(request), parked) if parked.is_empty() => {
            let open = OpenRequest { request, ty: purpose.ty, to: to.header().retain(), has_timeout: deadline < NEVER };
            access.add_begun_wait(beginning, Awaited::Reply(open), purpose, then);
        }
        (sent, parked) => {
            let waiter = access.waiter_of(&beginning);
            let delivery = Delivery::new(to, message, gate).of_type(purpose.ty);
            let mut ask = Ask { delivery, open: None, foreign_timeout };
            ask.go_on_from(sent, parked, &waiter, deadline);
            let has_outcome = ask.delivery.refusal.is_some();
            access.add_begun_wait(beginning, Awaited::Source(Some(Box::new(ask))), purpose, then);
            if has_outcome {
                waiter.notify();
            }
        }
    }
    Ok(())
}

#[inline(always)]
fn held_gate(access: &Exclusive, in_turn: bool) -> Option<usize> {
    in_turn.then(|| access.mailbox().mailbox_address())
}

#[inline(always)]
fn purpose_of(kind: WaitKind, to: &dyn MboxImpl, ty: Option<&'static Type>) -> Purpose {
    Purpose { kind, ty, other: to.header().address() }
}

/// A request that is yet to be sent, or that waits for room.
struct Ask {
    delivery: Delivery,
    /// `None` until it is sent, and if it was refused.
    open: Option<OpenRequest>,
    /// For a request to another environment, whose timers then keep the timeout as well.
    foreign_timeout: Option<u64>,
}

impl Ask {
    fn go_on_from(&mut self, sent: Result<Weak<Request>>, parked: Vec<Parked>, waiter: &Arc<Waiter>, deadline: u64) {
        let sent = sent.map(|request| {
            if self.foreign_timeout.is_none() {
                waiter.time_request(request.clone());
            }
            let (to, has_timeout) = (self.delivery.to.clone(), deadline < NEVER);
            self.open = Some(OpenRequest { request, ty: self.delivery.ty, to, has_timeout });
        });
        self.delivery.go_on_from(sent, parked, waiter);
    }

    fn outcome(&mut self, waiter: &Arc<Waiter>) -> Poll {
        let Some(open) = &mut self.open else { return self.delivery.outcome() };
        // A subscriber that has not taken it gives nothing back, and another may still answer.
        if let Some(error) = self.delivery.refusal.take().filter(|_| !self.delivery.message.is_empty()) {
            request::fail(&open.request, error);
            self.delivery.message.clear();
        }
        open.poll(waiter)
    }
}

impl Source for Ask {
    fn purpose(&self) -> Purpose {
        purpose_of(WaitKind::Reply, &*self.delivery.to, self.delivery.ty)
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, deadline: u64) -> Poll {
        let (Delivery { to, message, held_gate, .. }, asker) = (&mut self.delivery, waiter.clone());
        let (sent, parked) = Parking::around(*held_gate, false, || match self.foreign_timeout {
            Some(timeout) => {
                let mut sent = Weak::new();
                let tell =
                    move |mut outcome: Result<Envelope>| asker.tell(outcome.as_mut().map_err(|error| error.clone()));
                request::ask(&**to, message, timeout, |request| sent = request, tell).map(|()| sent)
            }
            None => request::send(&**to, message, deadline, |_| {}, OnOutcome::Asker(asker)),
        });
        self.go_on_from(sent, parked, waiter, deadline);
        if self.delivery.refusal.is_some() { self.outcome(waiter) } else { Poll::Pending }
    }

    fn poll(&mut self, waiter: &Arc<Waiter>) -> Poll {
        self.delivery.offer_again(waiter);
        self.outcome(waiter)
    }

    fn time_out(&mut self, waiter: &Arc<Waiter>) -> Poll {
        self.open.as_mut().map_or(Poll::Pending, |open| open.time_out(waiter))
    }

    fn check_progress(&mut self, waiter: &Arc<Waiter>) -> Poll {
        match &mut self.open {
            Some(open) if !self.delivery.has_progressed() => open.check_progress(waiter),
            _ => Poll::Pending,
        }
    }
}

/// The request is cancelled before its message goes, or the waiter would be told that nobody has replied.
impl Drop for Ask {
    fn drop(&mut self) {
        self.open = None;
    }
}
