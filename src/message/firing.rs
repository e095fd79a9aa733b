//! The mark on a message whose source sends the next only once every copy of this one is gone.

use std::sync::{Arc, Weak};

use super::Envelope;
use crate::sync::Counter;

pub trait Repeat: Send + Sync {
    /// The last message is gone. Called with no lock held.
    fn repeat(self: Arc<Self>, was_unhandled: bool);
}

/// What the copies of one message share.
pub struct Firing {
    source: Weak<dyn Repeat>,
    /// How many copies have been taken from a queue, and how many have been noted as unhandled, before or after that.
    pub dequeued: Counter,
    unhandled: Counter,
}

impl Firing {
    pub fn new(source: Weak<dyn Repeat>) -> Arc<Firing> {
        Arc::new(Firing { source, dequeued: Counter::default(), unhandled: Counter::default() })
    }
}

impl Envelope {
    /// This copy will reach no handler: it is a dead letter, or a transform sends something else in its place.
    pub fn note_unhandled(&self) {
        if let Some(firing) = self.metadata().and_then(|metadata| metadata.firing.as_ref()) {
            firing.unhandled.add(1);
        }
    }
}

impl Drop for Firing {
    fn drop(&mut self) {
        if let Some(source) = self.source.upgrade() {
            source.repeat(self.unhandled.get() >= self.dequeued.get().max(1));
        }
    }
}
