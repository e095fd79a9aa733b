//! The one vocabulary of limits, for mchains and mailboxes.

use super::{Mbox, Port};
use crate::error::{Error, Result, Status, at_most};
use crate::ledger::{self, Reason};
use crate::message::Envelope;
use crate::wait::scope;

pub const MAX_CAPACITY: usize = 1 << 30;

/// Answers whether a message may pass.
pub type FilterFn = dyn Fn(&Envelope) -> Result<bool> + Send + Sync;
pub type KeyFn = dyn Fn(&Envelope) -> Result<u64> + Send + Sync;
/// Sends the message, or something made of it, usually to the given mbox.
pub type ForwardFn = dyn Fn(&mut Envelope, &Port) -> Result + Send + Sync;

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
    pub fn validate(&self) -> Result {
        if self.capacity == 0 {
            return Err(Status::Invalid.because("a limit's capacity is 0, and must be at least 1"));
        }
        at_most("a limit's capacity", self.capacity, MAX_CAPACITY)
    }

    /// Applies the reaction to a checked-in message that found no room at `port`, with the contract of `Sink::accept`.
    /// Dropping the oldest is the queue's own job.
    pub fn overflow(&self, port: &Port, message: &mut Envelope, on_failure: impl FnOnce(&Error)) -> Result {
        port.cancel_check_in(message);
        match &self.overflow {
            Overflow::Refuse => return Err(Status::Full.into()),
            Overflow::DropNewest | Overflow::DropOldest => port.drop_message(message, Reason::Full),
            Overflow::Redirect { to, transform } => {
                scope::without_waiting(|| {
                    port.forward(message, |message| to.relay(message, transform.as_deref()), on_failure)
                });
            }
            Overflow::Abort => {
                let event = port.event(ledger::EventKind::Refused, Some(message));
                ledger::abort(format_args!("{event}: the limit of {} is reached", self.capacity));
            }
        }
        Ok(())
    }
}

impl Port {
    /// Sends a message here for a redirect or a binding, through `transform` if there is one.
    pub fn relay(&self, message: &mut Envelope, transform: Option<&ForwardFn>) -> Result {
        match transform {
            Some(transform) => transform(message, self),
            None => {
                self.post(message);
                Ok(())
            }
        }
    }
}
