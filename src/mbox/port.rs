//! The part that every mbox shares: the way in, and the accounting of each delivery.
//!
//! Invariants:
//! - A port is a field of the sink that it points to, and the sink is in an `Arc`. So a thin pointer to the port is a
//!   handle to any kind of mbox.
//! - Every delivery ends in exactly one count: handled, dropped, refused or forwarded.

use std::any::Any;
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use super::Sink;
use crate::error::{Error, Result, Status};
use crate::ledger::{Account, Event, EventKind, Ledger, Reason, Timing};
use crate::message::{Envelope, Sample, Type};
use crate::sys::clock;
use crate::wait::scope;

/// The cold field is first, where it keeps the others off the cache line of whatever lies before the sink.
#[repr(C)]
pub struct Port {
    /// The sink's own if it has a name; otherwise it may be one with no name that several share.
    pub account: Arc<Account>,
    sink: *const dyn Sink,
    pub ledger: Arc<Ledger>,
}

// SAFETY: the pointer leads to the sink around this port, which is Send and Sync.
unsafe impl Send for Port {}
// SAFETY: as above.
unsafe impl Sync for Port {}

impl Port {
    /// Builds a sink around its port. `build` must only store the port, as the one that `Sink::port` returns.
    pub fn host<S: Sink>(ledger: &Arc<Ledger>, account: Arc<Account>, build: impl FnOnce(Port) -> S) -> Arc<S> {
        Arc::new_cyclic(|sink: &Weak<S>| build(Port { sink: sink.as_ptr(), ledger: ledger.clone(), account }))
    }

    #[inline]
    pub fn sink(&self) -> &dyn Sink {
        // SAFETY: the sink contains this port.
        unsafe { &*self.sink }
    }

    pub fn downcast<S: Sink>(&self) -> Option<&S> {
        (self.sink() as &dyn Any).downcast_ref()
    }

    /// Another owner of the sink, if it is an `S`.
    #[inline]
    pub fn retain_as<S: Sink>(&self) -> Option<Arc<S>> {
        self.downcast::<S>()?;
        // SAFETY: the pointer came from an `Arc<S>`, which is alive.
        unsafe {
            Arc::increment_strong_count(self.sink);
            Some(Arc::from_raw(self.sink.cast()))
        }
    }

    #[inline]
    pub fn retain(&self) -> Mbox {
        // SAFETY: the pointer came from an `Arc`, which is alive.
        unsafe { Arc::increment_strong_count(self.sink) };
        Mbox(self.into())
    }

    pub fn name(&self) -> &CStr {
        &self.account.name
    }

    /// Refuses a mutable message that would be shared here, which its owner may not expect.
    #[inline]
    pub fn check_takes_owned(&self, message: &Envelope) -> Result {
        if !message.is_shared() && !message.payload().is_null() && self.sink().shares() {
            return Err(Status::Invalid.because("a broadcast mbox refuses a mutable message; share it first"));
        }
        Ok(())
    }

    /// Sends for a caller who hears the outcome, and keeps the message if that is an error.
    #[inline]
    pub fn send(&self, message: &mut Envelope) -> Result {
        self.sink().accept(message).map_err(|error| self.turn_away(message, error))
    }

    #[cold]
    fn turn_away(&self, message: &mut Envelope, error: Error) -> Error {
        if message.extras().is_some() {
            // Another attempt has its own age.
            let extras = message.extras_mut();
            (extras.max_age, extras.deadline) = (None, None);
        }
        match error.status {
            Status::Closed => self.count_dropped(message, Reason::Closed, ""),
            _ => self.count(message, EventKind::Refused, Reason::None, "", |account| account.refused.add(1)),
        }
        error
    }

    /// Sends where nobody can be told of a refusal, which so becomes a dead letter.
    pub fn post(&self, message: &mut Envelope) {
        self.drop_if_refused(self.sink().accept(message), message);
    }

    #[inline]
    pub fn drop_if_refused(&self, outcome: Result, message: &mut Envelope) {
        if let Err(error) = outcome {
            let reason = match error.status {
                Status::Closed => Reason::Closed,
                Status::Full | Status::Interrupted | Status::WouldDeadlock => Reason::Full,
                _ => Reason::Failed,
            };
            self.drop_message(message, reason);
        }
    }

    /// Makes a dead letter of the message and destroys it. Hold no lock.
    #[cold]
    pub fn drop_message(&self, message: &mut Envelope, reason: Reason) {
        self.count_dropped(message, reason, "");
        message.clear();
    }

    #[cold]
    pub fn count_dropped(&self, message: &Envelope, reason: Reason, state: &str) {
        self.count(message, EventKind::Dropped, reason, state, |account| account.dropped[reason as usize].add(1));
    }

    /// Passes the message on as one hop, and takes it in any case. If `pass` fails with a status of a send, that send
    /// has accounted for its own message; any other failure is given to `on_failure`.
    pub fn forward(
        &self,
        message: &mut Envelope,
        pass: impl FnOnce(&mut Envelope) -> Result,
        on_failure: impl FnOnce(&Error),
    ) {
        let passed = scope::hop(|| {
            self.count(message, EventKind::Forwarded, Reason::None, "", |account| account.forwarded.add(1));
            pass(message)
        });
        match passed {
            None => self.drop_message(message, Reason::TooManyHops),
            Some(Ok(())) => {}
            // A stopped destination has made the dead letter itself.
            Some(Err(error)) if error.status == Status::Closed => {}
            Some(Err(error)) => {
                if error.status != Status::Full {
                    on_failure(&error);
                }
                self.drop_if_refused(Err(error), message);
            }
        }
        message.clear();
    }

    fn count(&self, message: &Envelope, kind: EventKind, reason: Reason, state: &str, add: impl Fn(&Account)) {
        self.accounts(message.ty()).for_each(add);
        if kind == EventKind::Dropped || self.ledger.is_tracing() {
            self.ledger.publish(&Event { reason, detail: state, ..self.event(kind, Some(message)) });
        }
    }

    fn accounts(&self, ty: Option<&Type>) -> impl Iterator<Item = &Account> {
        self.account.lineage().chain(ty.and_then(|ty| self.sink().lane(ty)))
    }

    pub fn event<'a>(&'a self, kind: EventKind, message: Option<&'a Envelope>) -> Event<'a> {
        // SAFETY: the pointer came from a `Weak`, whose allocation is still there, and no count changes.
        let is_alive = ManuallyDrop::new(unsafe { Weak::from_raw(self.sink) }).strong_count() != 0;
        // A hook must not retain a sink that is being destroyed.
        let receiver = if is_alive { std::ptr::from_ref(self).cast() } else { std::ptr::null() };
        let ty = message.and_then(Envelope::ty);
        Event { ty, message, receiver, receiver_name: self.name(), ..Event::new(kind) }
    }

    #[inline]
    pub fn trace(&self, kind: EventKind, message: &Envelope) {
        if self.ledger.is_tracing() {
            self.ledger.publish(&self.event(kind, Some(message)));
        }
    }

    /// A queue calls this, with no lock held, before it tries to store a message. Returns false if the message has been
    /// merged into a waiting tick, and is gone.
    #[inline(always)]
    pub fn check_in(&self, message: &mut Envelope, max_age: Option<u64>) -> bool {
        (max_age.is_none() && message.extras().is_none() && self.ledger.overlooks_next())
            || self.check_in_with_care(message, max_age)
    }

    #[inline(never)]
    fn check_in_with_care(&self, message: &mut Envelope, max_age: Option<u64>) -> bool {
        if message.extras().is_some() {
            // A sample is for one queue, and a reader may have left it in.
            message.extras_mut().sample = None;
        }
        if self.ledger.is_observing() {
            self.observe(message);
        }
        (max_age.is_none() && message.extras().is_none()) || self.check_in_extras(message, max_age)
    }

    fn observe(&self, message: &mut Envelope) {
        self.trace(EventKind::Offered, message);
        if let Some(weight) = self.ledger.is_timing().then(Timing::next_weight).flatten() {
            message.extras_mut().sample = Some(Sample { entered: self.ledger.now(), weight });
        }
    }

    fn check_in_extras(&self, message: &mut Envelope, max_age: Option<u64>) -> bool {
        let extras = message.extras_mut();
        if let Some(age) = extras.max_age.take().into_iter().chain(max_age).min() {
            let deadline = clock::after(self.ledger.now(), age);
            extras.deadline = Some(extras.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        }
        let entered = extras.tick.as_mut().is_none_or(|tick| tick.enter(std::ptr::from_ref(self).addr()));
        if !entered {
            self.drop_message(message, Reason::Coalesced);
        }
        entered
    }

    /// Undoes `check_in` for a message that was not stored after all, and may be sent again.
    pub fn cancel_check_in(&self, message: &mut Envelope) {
        if message.extras().is_some() {
            message.extras_mut().tick.as_mut().map(crate::message::Tick::leave);
        }
    }

    /// A queue calls this, with no lock held, for a message that it has taken out to be handled. Returns false if the
    /// message is stale or cancelled, and is gone.
    #[inline]
    pub fn check_out(&self, message: &mut Envelope) -> bool {
        message.extras().is_none() || self.check_out_extras(message)
    }

    fn check_out_extras(&self, message: &mut Envelope) -> bool {
        let ty = message.ty();
        let extras = message.extras_mut();
        let reason = if extras.tick.as_ref().is_some_and(|tick| tick.is_cancelled()) {
            Reason::Cancelled
        } else if extras.deadline.is_some_and(|deadline| self.ledger.now() > deadline) {
            Reason::Expired
        } else {
            extras.missed_ticks = extras.tick.take().map_or(extras.missed_ticks, |mut tick| tick.leave());
            // A deadline is for one wait. What the handler sends on starts afresh.
            extras.deadline = None;
            if let Some(sample) = &mut extras.sample {
                let now = self.ledger.now();
                self.accounts(ty).for_each(|account| account.timing.wait.record(*sample, now));
                sample.entered = now;
            }
            return true;
        };
        self.drop_message(message, reason);
        false
    }

    /// Runs the handler of a message that has been checked out, and times it if it is a sample.
    #[inline(always)]
    pub fn timed<R>(&self, message: &mut Envelope, handle: impl FnOnce(&mut Envelope) -> R) -> R {
        let sample = message.extras().is_some().then(|| (message.ty(), message.extras_mut().sample.take()));
        let outcome = handle(message);
        if let Some((ty, Some(sample))) = sample {
            self.record_run(ty, sample);
        }
        outcome
    }

    #[cold]
    fn record_run(&self, ty: Option<&Type>, sample: Sample) {
        let now = self.ledger.now();
        self.accounts(ty).for_each(|account| account.timing.run.record(sample, now));
    }
}

/// An owning handle to any mbox.
pub struct Mbox(NonNull<Port>);

// SAFETY: it is an `Arc` of a sink, which is Send and Sync.
unsafe impl Send for Mbox {}
// SAFETY: as above.
unsafe impl Sync for Mbox {}

impl Mbox {
    pub fn into_raw(self) -> NonNull<Port> {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `port` came from `into_raw`, and gives up that count.
    pub unsafe fn from_raw(port: NonNull<Port>) -> Mbox {
        Mbox(port)
    }
}

impl Deref for Mbox {
    type Target = Port;

    #[inline]
    fn deref(&self) -> &Port {
        // SAFETY: this handle keeps the sink alive.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for Mbox {
    #[inline]
    fn clone(&self) -> Mbox {
        self.retain()
    }
}

impl Drop for Mbox {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this handle owns one count.
        unsafe { Arc::decrement_strong_count(self.sink) };
    }
}
