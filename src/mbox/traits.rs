//! The traits behind an mbox.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::{MboxHeader, Registration};
use crate::error::{Result, Status};
use crate::io::Poller;
use crate::message::{Envelope, Type};
use crate::metrics::Metrics;
use crate::timer::{Destination, TimerRef};

/// Anything that can be sent to.
pub trait MboxImpl: Any + Destination {
    fn header(&self) -> &MboxHeader;

    /// What dumps and errors call it.
    fn kind(&self) -> &'static str {
        "mbox"
    }

    /// Takes the message and accounts for it, or returns an error and leaves both to the caller.
    fn accept(&self, message: &mut Envelope) -> Result;

    /// Accepts some of the next `count` messages at once if that is cheaper than one by one, and returns how many. It
    /// calls `fill` with an empty envelope for exactly those, in order. They carry no metadata.
    fn accept_many(&self, _count: usize, _fill: &mut dyn FnMut(&mut Envelope)) -> usize {
        0
    }

    /// Whether a message may reach several receivers, and so is made shared.
    fn shares(&self) -> bool {
        false
    }

    /// Whether the one receiver behind it refuses what the calling thread sends as `Closed`, and always will.
    fn is_closed(&self) -> bool {
        false
    }

    /// Whether nothing sent here can be handled while the calling thread waits.
    fn needs_this_thread(&self) -> bool {
        false
    }

    /// How many more messages of that type would be stored, which may be out of date at once. `None` if nobody would
    /// receive one.
    #[cfg_attr(not(feature = "net"), allow(dead_code, reason = "only imports ask"))]
    fn room(&self, _ty: &'static Type) -> Option<usize> {
        Some(usize::MAX)
    }

    /// The same under the limit that is for messages of all types, as far as that is known.
    #[cfg_attr(not(feature = "net"), allow(dead_code, reason = "only imports ask"))]
    fn room_for_any(&self) -> usize {
        usize::MAX
    }

    /// The mbox that users know this one by, if that is another.
    fn address(&self) -> Option<&MboxHeader> {
        None
    }

    /// A timer is about to be started with this message.
    fn on_timer_start(&self, _message: &mut Envelope) {}

    /// The poller of the workers that would handle a message, if they have one.
    fn poller(&self) -> Option<Arc<Poller>> {
        None
    }

    /// The counts of the lane in which messages of a type wait, if any.
    fn lane(&self, _ty: &Type) -> Option<&Metrics> {
        None
    }

    /// Where an mbox of a kind that its environment lists keeps its place in that list.
    fn registration(&self) -> Option<&OnceLock<Registration>> {
        None
    }

    /// The environment has ended: close, and let go of user callbacks and of other mboxes.
    fn shut_down(&self) {}
}

/// An owning handle to any mbox.
pub type Mbox = Arc<dyn MboxImpl>;

impl dyn MboxImpl {
    /// C passes every kind of mbox as one type, and some calls take only one kind.
    pub fn downcast<M: MboxImpl>(&self) -> Option<&M> {
        (self as &dyn Any).downcast_ref()
    }

    /// Refuses a mutable message that would be shared here, which its owner may not expect.
    #[inline]
    pub fn check_takes_owned(&self, message: &Envelope) -> Result {
        if !message.is_shared() && !message.payload().is_null() && self.shares() {
            return Err(Status::Invalid.because("a broadcast mbox refuses a mutable message; share it first"));
        }
        Ok(())
    }

    /// Sends for a caller who hears the outcome, and keeps the message if that is an error.
    #[inline]
    pub fn send(&self, message: &mut Envelope) -> Result {
        let Err(error) = self.accept(message) else { return Ok(()) };
        Err(self.header().turn_away(message, error))
    }

    /// Sends where nobody can be told of a refusal, which so becomes a dead letter.
    pub fn post(&self, message: &mut Envelope) {
        self.header().drop_if_refused(self.accept(message), message);
    }

    /// Sends after `delay`, with no way to cancel. The message stays with the caller on an error.
    pub fn send_later(&self, message: &mut Envelope, delay: u64) -> Result {
        self.on_timer_start(message);
        let header = self.header();
        let started = header.env.timers.send_later(header.retain(), message, delay);
        started.inspect_err(|error| header.count_if_closed(error, message))
    }

    /// Like `send_later`, and then every `period` unless that is 0. The result counts as one handle.
    #[inline]
    pub fn start_timer(&self, message: &mut Envelope, delay: u64, period: u64) -> Result<TimerRef> {
        self.on_timer_start(message);
        let header = self.header();
        let started = header.env.timers.start(header.retain(), message, delay, period);
        started.inspect_err(|error| header.count_if_closed(error, message))
    }
}

impl<M: MboxImpl> Destination for M {
    fn fire(&self, message: &mut Envelope) {
        <dyn MboxImpl>::post(self, message);
    }

    fn has_ended(&self) -> bool {
        self.is_closed()
    }
}

/// Tells an agent which mbox a message came through. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId(pub u64);

impl SourceId {
    pub const DIRECT: SourceId = SourceId(0);

    pub fn unique() -> SourceId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // Relaxed: only uniqueness matters.
        SourceId(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a subscriber did with a message. Unless it is `Taken`, the message is as it was, and has not been counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Offer {
    Taken,
    Filtered,
    Closed,
}

/// What a topic delivers to: an agent or a binding. Its address identifies it.
pub trait Subscriber: Send + Sync {
    /// Takes the message and accounts for it, unless the result says otherwise. A limit's refusal is a dead letter.
    fn offer(&self, source: SourceId, message: &mut Envelope) -> Offer;

    /// Makes a dead letter of a message that it was too late for, and that no other subscriber takes in its place.
    fn drop_as_closed(&self, message: &mut Envelope);

    /// Whether nothing offered here can be handled while the calling thread waits.
    fn needs_this_thread(&self) -> bool {
        false
    }

    /// As for an mbox.
    #[cfg_attr(not(feature = "net"), allow(dead_code, reason = "only imports ask"))]
    fn room(&self, _ty: &'static Type) -> Option<usize> {
        Some(usize::MAX)
    }

    /// The key under which a topic holds this subscriber.
    fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
