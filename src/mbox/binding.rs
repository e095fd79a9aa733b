//! A standing order to forward one type from a topic to another mbox.

use std::sync::Arc;

use super::{FilterFn, ForwardFn, Mbox, MboxHeader, Offer, SourceId, Subscriber, Topic};
use crate::error::{Result, Status};
use crate::message::{Envelope, Type};
use crate::metrics::{EventKind, Reason};
use crate::sync::context;

/// Dropping it unbinds. A delivery that is under way on another thread may still finish.
pub struct Binding {
    from: Arc<Topic>,
    ty: &'static Type,
    /// Weak, so that the end of the environment lets go of the callbacks and the destination.
    forwarder: std::sync::Weak<Forwarder>,
}

struct Forwarder {
    from: Arc<Topic>,
    to: Mbox,
    filter: Option<Box<FilterFn>>,
    transform: Option<Box<ForwardFn>>,
}

impl Binding {
    pub fn new(
        from: &MboxHeader,
        ty: &'static Type,
        to: Mbox,
        filter: Option<Box<FilterFn>>,
        transform: Option<Box<ForwardFn>>,
    ) -> Result<Binding> {
        let from: Arc<Topic> = from.retain_as().ok_or_else(|| {
            Status::Invalid.because("a binding's source must take subscribers; a direct mbox or an mchain does not")
        })?;
        let forwarder = Arc::new(Forwarder { from: from.clone(), to, filter, transform });
        from.subscribe(ty, forwarder.clone())?;
        Ok(Binding { from, ty, forwarder: Arc::downgrade(&forwarder) })
    }

    /// The header of the source.
    pub fn source(&self) -> &MboxHeader {
        &self.from.header
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // After a fork the topic's lock may be held for ever.
        if let Some(forwarder) = self.forwarder.upgrade()
            && self.source().env.check_not_forked().is_ok()
        {
            self.from.unsubscribe(self.ty, &*forwarder);
        }
    }
}

impl Subscriber for Forwarder {
    fn offer(&self, _: SourceId, message: &mut Envelope) -> Offer {
        let header = &self.from.header;
        // A filter may send, and so be part of a loop.
        match self.filter.as_ref().map_or(Some(Ok(true)), |filter| context::hop(&**filter, || filter(message))) {
            Some(Ok(true)) if self.is_skipped() => return Offer::Closed,
            Some(Ok(true)) => return self.forward(message),
            Some(Ok(false)) => {
                self.to.header().trace(EventKind::Filtered, message);
                return Offer::Filtered;
            }
            Some(Err(error)) => {
                header.env.fail_at(header.name(), "a binding's filter", &error);
                header.drop_message(message, Reason::Failed);
            }
            None => header.drop_message(message, Reason::TooManyHops),
        }
        Offer::Taken
    }

    fn room(&self, ty: &'static Type) -> Option<usize> {
        if self.is_skipped() {
            return None;
        }
        // What a transform makes may be of any type.
        if self.transform.is_some() { Some(self.to.room_for_any()) } else { self.to.room(ty) }
    }

    fn drop_as_closed(&self, message: &mut Envelope) {
        self.to.header().drop_message(message, Reason::Closed);
    }
}

impl Forwarder {
    fn is_skipped(&self) -> bool {
        self.to.is_closed() && self.from.has_alternatives()
    }

    fn forward(&self, message: &mut Envelope) -> Offer {
        if let Some(tick) = message.tick_mut() {
            tick.pass_through(context::address_of(self));
        }
        // The destination may close just now. What a transform has made of the message cannot be had back.
        let mut refused = Envelope::default();
        let pass = |message: &mut Envelope| {
            if let Some(transform) = &self.transform {
                message.note_unhandled();
                return self.to.relay(message, Some(transform));
            }
            match self.to.accept(message) {
                Err(error) if error.status == Status::Closed => refused = message.take(),
                outcome => self.to.header().drop_if_refused(outcome, message),
            }
            Ok(())
        };
        let header = &self.from.header;
        header.forward(self, message, pass, |error| header.env.fail_at(header.name(), "a binding's transform", error));
        *message = refused;
        if message.is_empty() { Offer::Taken } else { Offer::Closed }
    }
}
