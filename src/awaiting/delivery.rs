//! A message that waits for room with no thread, at each full queue that its mbox leads to.

use std::collections::VecDeque;
use std::sync::Arc;

use super::room::Place;
use crate::error::{Error, Result, Status};
use crate::mbox::{Follower, Mbox, MboxImpl, Parked, Parking, Receiver};
use crate::message::{Envelope, Origin, Type};
use crate::metrics::Reason;
use crate::sync::{OVERDUE_AFTER, Wake, context};
use crate::sys::clock::{self, NEVER};
use crate::timer::TimerHandle;

/// A copy of the message that waits at one queue.
struct Waiting {
    place: Arc<Place>,
    message: Envelope,
    since: u64,
    /// When the limit's reaction applies, and what wakes the sender for that.
    until: Option<(u64, TimerHandle)>,
    /// The queue's count at the last check for progress.
    departures: u64,
    followers: VecDeque<Follower>,
}

/// One message on its way to every queue that its mbox leads to.
pub struct Delivery {
    pub(super) to: Mbox,
    /// Until it is sent, and again if it is refused.
    pub(super) message: Envelope,
    pub(super) ty: Option<&'static Type>,
    pub(super) held_gate: Option<usize>,
    /// Nobody is told of a refusal. Each copy waits as long as its limit has a thread wait, or for ever if durable.
    is_posted: bool,
    /// That of a durable message that was posted. What a transform has made of it has none, and must not be lost either.
    origin: Option<Arc<dyn Origin>>,
    /// A copy has got in since the last check for progress.
    has_delivered: bool,
    waiting: Vec<Waiting>,
    /// The followers of each copy that has stopped waiting. It is empty between calls.
    released: Vec<VecDeque<Follower>>,
    pub(super) refusal: Option<Error>,
}

impl Delivery {
    pub(super) fn new(to: &dyn MboxImpl, message: &mut Envelope, held_gate: Option<usize>) -> Delivery {
        let (to, ty) = (to.header().retain(), message.ty());
        let (message, waiting, released) = (message.take(), Vec::new(), Vec::new());
        Delivery {
            to,
            message,
            ty,
            held_gate,
            is_posted: false,
            origin: None,
            has_delivered: false,
            waiting,
            released,
            refusal: None,
        }
    }

    /// Like `MboxImpl::post`. Returns what has to wait for room, if anything; `waiter` is then woken to offer it again.
    #[cfg(feature = "net")]
    #[inline]
    pub fn post(to: &dyn MboxImpl, message: &mut Envelope, waiter: &Arc<impl Wake + 'static>) -> Option<Delivery> {
        let origin = message.origin().cloned();
        let ((), parked) = Parking::around(None, false, || to.post(message));
        if parked.is_empty() {
            return None;
        }
        let mut delivery = Delivery::new(to, message, None);
        (delivery.is_posted, delivery.origin) = (true, origin);
        delivery.go_on_from(Ok(()), parked, waiter);
        Some(delivery).filter(Delivery::is_waiting)
    }

    /// For a message that has been sent already, and may be gone.
    pub(super) fn of_type(mut self, ty: Option<&'static Type>) -> Delivery {
        self.ty = ty;
        self
    }

    /// Takes over what the first send has led to.
    pub(super) fn go_on_from(&mut self, sent: Result, parked: Vec<Parked>, waiter: &Arc<impl Wake + 'static>) {
        self.refusal = sent.err();
        for parked in parked {
            self.wait_at(parked, waiter);
        }
        self.offer_released(waiter);
    }

    /// Offers each run of followers in order, until one of them has to wait in its turn.
    fn offer_released(&mut self, waiter: &Arc<impl Wake + 'static>) {
        while let Some(mut followers) = self.released.pop() {
            while let Some(Follower { receiver, mut message }) = followers.pop_front() {
                let offer = || self.offer(&*receiver, &mut message);
                let (offered, mut parked) = Parking::around(self.held_gate, false, offer);
                self.note(offered, &mut message);
                if let Some(ahead) = parked.last_mut() {
                    std::mem::swap(&mut ahead.followers, &mut followers);
                    // Any that it had already are older.
                    followers.drain(..).rev().for_each(|older| ahead.followers.push_front(older));
                }
                parked.into_iter().for_each(|parked| self.wait_at(parked, waiter));
            }
        }
    }

    fn wait_at(&mut self, parked: Parked, waiter: &Arc<impl Wake + 'static>) {
        let Parked { queue, message, longest, is_futile, followers } = parked;
        let env = &queue.header().env;
        let longest = match (&self.origin, self.is_posted) {
            (Some(_), _) => NEVER,
            (None, true) => queue.wait(),
            (None, false) => longest,
        };
        let (since, departures, woken) = (env.now(), queue.departures(), waiter.clone());
        let due = clock::after(since, longest);
        let timer =
            (longest != 0 && due < NEVER).then(|| env.timers.call_at(due, &mut Some(Box::new(move || woken.wake()))));
        let until = timer.and_then(Result::ok).map(|timer| (due, timer));
        let waiting =
            Waiting { place: Place::new(queue, waiter.clone()), message, since, until, departures, followers };
        if longest == 0 {
            return self.give_up(waiting, || Status::Full.into());
        }
        if is_futile {
            let cause = "and its reader cannot run while this handler keeps its agent's turn";
            return self.give_up_for(waiting, Status::WouldDeadlock, cause);
        }
        waiting.place.listen(false);
        self.waiting.push(waiting);
    }

    /// Offers it a last time, so that the limit's reaction applies.
    fn give_up(&mut self, mut waiting: Waiting, why: impl FnOnce() -> Error) {
        let offer = || context::without_waiting(|| self.offer(&*waiting.place.queue, &mut waiting.message));
        let (offered, _) = Parking::around(self.held_gate, true, offer);
        self.conclude(waiting, offered.map_err(|error| if error.status == Status::Full { why() } else { error }));
    }

    fn conclude(&mut self, mut waiting: Waiting, offered: Result) {
        waiting.place.leave();
        self.note(offered, &mut waiting.message);
        if !waiting.followers.is_empty() {
            self.released.push(waiting.followers);
        }
    }

    /// The sender can have back one message, of the type that it has sent. Any other that is refused is a dead letter.
    fn offer(&self, receiver: &dyn Receiver, message: &mut Envelope) -> Result {
        let can_go_back = !self.is_posted && self.message.is_empty() && message.ty() == self.ty;
        receiver.offer_again(message, !can_go_back)
    }

    fn note(&mut self, offered: Result, message: &mut Envelope) {
        let Err(error) = offered else {
            self.has_delivered = true;
            return;
        };
        self.fail_origin();
        if !message.is_empty() {
            self.message = message.take();
        } else if error.status == Status::Closed {
            // As in a send that does not wait, the end of a subscriber is no error.
            return;
        }
        self.refusal.get_or_insert(error);
    }

    fn fail_origin(&self) {
        if let Some(origin) = &self.origin {
            origin.fail();
        }
    }

    pub fn offer_again(&mut self, waiter: &Arc<impl Wake + 'static>) {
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
            let offer = || self.offer(&*waiting.place.queue, &mut waiting.message);
            let (offered, mut parked) = Parking::around(self.held_gate, true, offer);
            let is_same = |parked: &mut Parked| std::ptr::eq(parked.queue.room(), waiting.place.queue.room());
            if let Some(again) = parked.pop_if(is_same) {
                waiting.message = again.message;
                waiting.place.listen(now - waiting.since >= OVERDUE_AFTER);
                self.waiting.push(waiting);
            } else {
                if let Some(elsewhere) = parked.last_mut() {
                    elsewhere.followers.append(&mut waiting.followers);
                }
                self.conclude(waiting, offered);
            }
            // It may have found another limit full, or the receiver's next life.
            parked.into_iter().for_each(|parked| self.wait_at(parked, waiter));
        }
        self.offer_released(waiter);
    }

    pub(super) fn give_all_up(&mut self, waiter: &Arc<impl Wake + 'static>, status: Status, cause: &str) {
        while self.is_waiting() {
            for waiting in std::mem::take(&mut self.waiting) {
                self.give_up_for(waiting, status, cause);
            }
            self.offer_released(waiter);
        }
    }

    fn give_up_for(&mut self, waiting: Waiting, status: Status, cause: &str) {
        let queue = waiting.place.queue.header().subject();
        let ty = self.ty.map(ToString::to_string).unwrap_or_default();
        self.give_up(waiting, || status.because(format_args!("{queue} had no room for {ty} {cause}")));
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Gives up, and leaves the copies that wait to the caller.
    pub fn take_waiting(&mut self) -> impl Iterator<Item = Follower> + use<> {
        if self.is_waiting() {
            self.fail_origin();
        }
        std::mem::take(&mut self.waiting).into_iter().flat_map(|waiting| {
            waiting.place.leave();
            let first = Follower { receiver: waiting.place.queue.clone(), message: waiting.message };
            std::iter::once(first).chain(waiting.followers)
        })
    }

    /// Whether anything has left one of the full queues since the last call.
    pub fn has_progressed(&mut self) -> bool {
        let mut has_moved = std::mem::take(&mut self.has_delivered);
        for waiting in &mut self.waiting {
            let departures = waiting.place.queue.departures();
            has_moved |= std::mem::replace(&mut waiting.departures, departures) != departures;
        }
        has_moved
    }
}

/// What was never accepted or refused is a dead letter.
impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if !self.message.is_empty() && self.refusal.is_none() {
            self.to.header().drop_message(&mut self.message, Reason::Cancelled);
        }
        for Follower { receiver, mut message } in self.take_waiting() {
            receiver.header().drop_message(&mut message, Reason::Cancelled);
        }
    }
}
