//! What a message from a durable queue carries, so that the queue learns whether the work on it was done.

#![cfg_attr(not(feature = "net"), allow(dead_code, reason = "nothing is imported"))]

use std::sync::Arc;

use super::Envelope;
use crate::error::Result;
use crate::sync::Context;

/// One delivery of a stored message. Its envelopes share it, and the last one to go ends the delivery.
pub trait Origin: Send + Sync {
    fn subject(&self) -> &str;

    /// How often it has been delivered, this time included.
    fn deliveries(&self) -> u64;

    /// The work on it was not done, so it must come again.
    fn fail(&self);
}

impl Envelope {
    #[inline]
    pub fn origin(&self) -> Option<&Arc<dyn Origin>> {
        self.metadata()?.origin.as_ref()
    }

    #[inline]
    pub fn fail_origin(&self) {
        if let Some(origin) = self.origin() {
            origin.fail();
        }
    }
}

/// One run of a handler on a durable message, which the handler may pass on meanwhile.
pub struct Attempt {
    origin: Arc<dyn Origin>,
    closed_before: u32,
}

impl Attempt {
    #[inline]
    pub fn begin(message: &Envelope) -> Option<Attempt> {
        message.origin().map(|origin| Attempt { origin: origin.clone(), closed_before: closed_callbacks() })
    }

    /// On the thread where it began.
    pub fn end(self, outcome: &Result) {
        if outcome.is_err() || closed_callbacks() != self.closed_before {
            self.origin.fail();
        }
    }
}

/// How many callbacks on this thread have returned `Closed`.
#[inline]
pub fn closed_callbacks() -> u32 {
    Context::with(|context| context.closed_callbacks.get())
}
