//! What a message carries on its way to or from another process.

#![cfg_attr(not(feature = "net"), allow(dead_code, reason = "nothing is imported"))]

use std::any::Any;
use std::sync::Arc;

use super::Envelope;
use crate::error::Result;
use crate::sync::Context;

/// Where an outgoing message is to go. Only the network knows the real type.
pub type Route = Arc<dyn Any + Send + Sync>;

/// Where an imported message came from. Its envelopes share it, and the last one to go ends the delivery.
pub trait Origin: Send + Sync {
    fn subject(&self) -> &str;

    /// How often it has been delivered, this time included.
    fn deliveries(&self) -> u64 {
        1
    }

    /// The work on it was not done, so a durable one must come again.
    fn fail(&self) {}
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

/// One run of a handler on an imported message, which the handler may pass on meanwhile.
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
