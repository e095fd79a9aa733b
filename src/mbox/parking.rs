//! How a send waits for room with no thread.
//!
//! The sender enters a [`Parking`] scope and sends as usual. Each full queue that the message reaches, by way of any
//! topics and bindings, leaves its copy with that scope. The sender later offers each copy to its queue again.
//!
//! A transform may make several messages for one receiver. Those after a parked one follow it, and so keep their order.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::{FullQueue, MboxHeader, MboxImpl};
use crate::error::Result;
use crate::message::Envelope;
use crate::sync::{Scope, context};

/// The agent or mchain that a waiting message has reached.
pub trait Receiver: Send + Sync {
    fn header(&self) -> &MboxHeader;

    /// The address of the mbox that users know it by, which a restart does not change.
    fn identity(&self) -> usize;

    /// Offers the message again, and accounts for it. After an error, a message that is still there is the sender's. One
    /// that `is_posted` is a dead letter by then.
    fn offer_again(&self, message: &mut Envelope, is_posted: bool) -> Result;
}

/// A full queue, as a parked message sees it.
pub trait ParkedAt: Receiver + FullQueue {
    /// How long its limit has a thread wait for room.
    fn wait(&self) -> u64;
}

impl dyn MboxImpl {
    pub fn send_or_post(&self, message: &mut Envelope, is_posted: bool) -> Result {
        if !is_posted {
            return self.send(message);
        }
        let accepted = self.accept(message);
        self.header().drop_if_refused(accepted.clone(), message);
        accepted
    }
}

pub struct Parked {
    pub queue: Arc<dyn ParkedAt>,
    pub message: Envelope,
    /// How long it may wait before the limit's reaction applies.
    pub longest: u64,
    /// Only the sender's own agent could make room.
    pub is_futile: bool,
    pub followers: VecDeque<Follower>,
}

/// A message that is not offered until a parked one has stopped waiting.
pub struct Follower {
    pub receiver: Arc<dyn Receiver>,
    pub message: Envelope,
}

/// Hides the scope around it from `Parking::current`.
struct NoParking;

impl Scope for NoParking {
    fn holds_up(&self, _: usize) -> bool {
        false
    }
}

pub struct Parking {
    /// The address of the mailbox whose gate the sender keeps while it waits.
    pub held_gate: Option<usize>,
    /// The message has waited already, so it has its place ahead of others, and has been traced.
    pub is_retry: bool,
    parked: RefCell<Vec<Parked>>,
}

impl Scope for Parking {
    fn holds_up(&self, _: usize) -> bool {
        false
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Parking {
    /// Runs `send`, and returns also what it has parked.
    #[inline]
    pub fn around<R>(held_gate: Option<usize>, is_retry: bool, send: impl FnOnce() -> R) -> (R, Vec<Parked>) {
        let parking = Parking { held_gate, is_retry, parked: RefCell::default() };
        let send = || context::enter(&parking, send);
        // A dispatcher that runs demands on the spot may take a task's step on a thread that must not wait.
        let sent = if context::may_wait() { send() } else { context::with_passed_deadline(send) };
        (sent, parking.parked.into_inner())
    }

    /// Asks the scope of the send that is under way. A filter or a handler that the send leads to has a scope of its own
    /// in between, and so is not affected.
    pub fn current<R>(ask: impl FnOnce(&Parking) -> R) -> Option<R> {
        let mut ask = Some(ask);
        context::find(|scope| {
            Some(scope.as_any().and_then(<dyn Any>::downcast_ref).zip(ask.take()).map(|(it, ask)| ask(it)))
        })?
    }

    /// `None` unless the send that is under way may be parked. Then it tells whether that is a newcomer.
    pub fn is_newcomer() -> Option<bool> {
        Parking::current(|parking| !parking.is_retry).filter(|_| context::may_wait())
    }

    /// Takes a message that has passed `on_enqueue`, for a caller that has had an answer from `is_newcomer`.
    pub fn park(queue: Arc<dyn ParkedAt>, message: &mut Envelope, longest: u64) {
        queue.header().undo_enqueue(message);
        let (is_futile, followers) = (queue.needs_this_thread(), VecDeque::new());
        let parked = Parked { is_futile, queue, message: message.take(), longest, followers };
        Parking::current(|parking| parking.parked.borrow_mut().push(parked));
    }

    /// Takes the message if the send that is under way has parked another at the receiver with this identity.
    /// `max_age` is that of the message's limits.
    pub fn try_follow(
        identity: usize,
        message: &mut Envelope,
        max_age: impl FnOnce() -> Option<u64>,
        receiver: impl FnOnce() -> Arc<dyn Receiver>,
    ) -> bool {
        let follow = |parking: &Parking| {
            let mut parked = parking.parked.borrow_mut();
            let ahead = parked.iter_mut().rfind(|parked| parked.queue.identity() == identity)?;
            ahead.queue.header().start_ageing(message, max_age());
            ahead.followers.push_back(Follower { receiver: receiver(), message: message.take() });
            Some(())
        };
        Parking::current(follow).flatten().is_some()
    }

    /// For a call that blocks until its message is handled, which a parked one would never be.
    pub fn avoid<R>(call: impl FnOnce() -> R) -> R {
        if Parking::current(|_| ()).is_some() { context::enter(&NoParking, call) } else { call() }
    }
}
