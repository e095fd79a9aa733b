//! The one vocabulary of limits, for mchains and mailboxes.

use super::{Mbox, MboxHeader, MboxImpl};
use crate::error::{Error, Result, Status, at_most};
use crate::message::{Envelope, Type};
use crate::metrics::{self, Reason};
use crate::sync::running::{Awaited, waiting_for};
use crate::sync::{Event, OnStop, Wait, WaitClock, context, wait};
use crate::sys::clock::{Deadline, NEVER};

pub const MAX_CAPACITY: usize = 1 << 30;

/// Answers whether a message may pass.
pub type FilterFn = dyn Fn(&Envelope) -> Result<bool> + Send + Sync;
pub type KeyFn = dyn Fn(&Envelope) -> Result<u64> + Send + Sync;
/// Sends the message, or something made of it, usually to the given mbox.
pub type ForwardFn = dyn Fn(&mut Envelope, &dyn MboxImpl) -> Result + Send + Sync;

pub enum Overflow {
    Refuse,
    DropNewest,
    DropOldest,
    Redirect { to: Mbox, transform: Option<Box<ForwardFn>> },
    Abort,
}

pub struct Limit {
    pub capacity: usize,
    /// How long a sender waits for room before the reaction applies.
    pub wait: u64,
    /// How long a message may wait in the queue.
    pub max_age: Option<u64>,
    pub overflow: Overflow,
    /// A message replaces the waiting one that has its type and key.
    pub key: Option<Box<KeyFn>>,
}

impl Limit {
    /// The nearest limit that runs no user code: it has no key, and refuses what it would have transformed.
    pub fn without_callbacks(&self) -> Limit {
        let overflow = match &self.overflow {
            Overflow::Refuse | Overflow::Redirect { transform: Some(_), .. } => Overflow::Refuse,
            Overflow::DropNewest => Overflow::DropNewest,
            Overflow::DropOldest => Overflow::DropOldest,
            Overflow::Redirect { to, transform: None } => Overflow::Redirect { to: to.clone(), transform: None },
            Overflow::Abort => Overflow::Abort,
        };
        Limit { overflow, key: None, ..*self }
    }

    /// How long a send that holds no thread waits for room. A limit that would lose nothing sets it no bound.
    pub fn longest_parking(&self) -> u64 {
        if matches!(self.overflow, Overflow::Refuse | Overflow::Abort) { NEVER } else { self.wait }
    }

    pub fn validate(&self) -> Result {
        if self.capacity == 0 {
            return Err(Status::Invalid.because("a limit's capacity is 0, and must be at least 1"));
        }
        at_most("a limit's capacity", self.capacity, MAX_CAPACITY)
    }

    /// Applies the reaction to a message that has passed `on_enqueue` and found no room, with the contract of `MboxImpl::accept`.
    /// `refusal` tells how the wait for room ended. Dropping the oldest is the queue's own job.
    pub fn overflow(
        &self,
        header: &MboxHeader,
        message: &mut Envelope,
        refusal: Status,
        on_failure: impl FnOnce(&Error),
    ) -> Result {
        header.undo_enqueue(message);
        match &self.overflow {
            Overflow::Refuse if refusal == Status::WouldDeadlock => {
                let cause = "the queue is full, and only this thread could make room";
                return Err(refusal.because(header.env.wait_clock().with_dump(cause)));
            }
            Overflow::Refuse => return Err(refusal.into()),
            // A wait that a stop cut short does not show that the reader is stuck.
            Overflow::Abort if refusal == Status::Interrupted => return Err(refusal.into()),
            Overflow::DropNewest | Overflow::DropOldest => header.drop_message(message, Reason::Full),
            Overflow::Redirect { to, transform } => {
                if transform.is_some() {
                    message.note_unhandled();
                }
                context::without_waiting(|| {
                    header.forward(self, message, |message| to.relay(message, transform.as_deref()), on_failure)
                });
            }
            Overflow::Abort => {
                let event = header.event(metrics::EventKind::Refused, Some(message));
                metrics::abort(format_args!("{event}: the limit of {} is reached", self.capacity));
            }
        }
        Ok(())
    }
}

/// A queue under a limit, as a sender that has found it full sees it.
pub trait FullQueue {
    /// That of its mbox.
    fn address(&self) -> usize;

    /// Is notified once for each place that is freed, and of a close.
    fn room(&self) -> &Event;

    /// Whether there is a free place, or the queue is closed.
    fn has_room(&self) -> bool;

    fn clock(&self) -> WaitClock<'_>;

    /// How many messages have left.
    fn departures(&self) -> u64;

    /// Whether nothing can leave while the calling thread waits.
    fn needs_this_thread(&self) -> bool;
}

/// Repeats `try_store`, which runs no user code, each time that there may be room, for at most `longest`. Fails with
/// `Full` after that, or with `WouldDeadlock` or `Interrupted`; `Limit::overflow` takes any of the three.
pub fn wait_for_room<T>(
    queue: &impl FullQueue,
    ty: Option<&'static Type>,
    longest: u64,
    try_store: impl FnMut() -> Option<T>,
) -> std::result::Result<T, Status> {
    let (departures, has_more) = (|| queue.departures(), |_| queue.has_room());
    let clock = queue.clock();
    let deadline = clock.deadline(longest).min(context::send_deadline());
    let is_futile = !clock.has_passed(deadline) && queue.needs_this_thread();
    let how = Wait::on_clock(clock, if is_futile { Deadline(0) } else { deadline });
    let how = how.interruptible(OnStop::InterruptIfStalled(&departures)).spinning(0).competing(&has_more);
    let wait = || wait([queue.room()], how, try_store);
    let outcome = if deadline == Deadline(0) {
        wait()
    } else {
        waiting_for(Awaited::Room, queue.address(), ty.map(|ty| &ty.name), wait)
    };
    outcome.map_err(|status| match status {
        Status::Timeout if is_futile => Status::WouldDeadlock,
        Status::Timeout => Status::Full,
        other => other,
    })
}

impl dyn MboxImpl {
    /// Sends a message here for a redirect or a binding, through `transform` if there is one.
    pub fn relay(&self, message: &mut Envelope, transform: Option<&ForwardFn>) -> Result {
        let Some(transform) = transform else {
            self.post(message);
            return Ok(());
        };
        let is_durable = message.origin().is_some();
        transform(message, self)?;
        // A transform need not report that its sends were dead letters, and the queue must learn of it.
        if is_durable && self.is_closed() { Err(Status::Closed.into()) } else { Ok(()) }
    }
}
