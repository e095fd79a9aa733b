//! The part that every mbox shares: the way in, and the accounting of each delivery.
//!
//! Invariant: every delivery ends in exactly one count: handled, dropped, refused or forwarded.

use std::ffi::CStr;
use std::sync::{Arc, Weak};

use super::{Mbox, MboxImpl, Offer, Parking};
use crate::error::{Error, Result, Status};
use crate::message::{Attempt, Envelope, RequestState, Sample, Type};
use crate::metrics::timeline::Mark;
use crate::metrics::{EnvShared, Event, EventKind, Metrics, Reason};
use crate::sync::{Lease, Relaxed, context};
use crate::sys::clock;

/// An environment, and the counts of an mbox: its own if it has a name, and otherwise perhaps ones that several share.
pub type EnvLease = Lease<EnvShared, Arc<Metrics>>;

/// A field of every mbox. C's handle to an mbox is a pointer to it, which is thin whatever the kind.
///
/// Its last word is cold, and helps to keep the others off the cache lines that senders write to.
#[repr(C)]
pub struct MboxHeader {
    /// The mbox that this is a field of.
    pub this: Weak<dyn MboxImpl>,
    pub env: EnvLease,
}

/// Why a message that was not accepted is a dead letter. All but `Failed` are refusals, which are nobody's failure.
pub(super) fn reason_for(status: Status) -> Reason {
    match status {
        Status::Closed => Reason::Closed,
        Status::Full | Status::Interrupted | Status::WouldDeadlock => Reason::Full,
        Status::TooLarge => Reason::TooLarge,
        _ => Reason::Failed,
    }
}

/// A handler that is being timed.
pub struct TimedRun {
    ty: Option<&'static Type>,
    wait: Sample,
    began: u64,
}

impl MboxHeader {
    /// For `Arc::new_cyclic`.
    pub fn new<M: MboxImpl>(this: &Weak<M>, env: &Arc<EnvShared>, metrics: Arc<Metrics>) -> MboxHeader {
        MboxHeader::with_lease(this, EnvLease::new(env.clone(), metrics))
    }

    pub fn with_lease<M: MboxImpl>(this: &Weak<M>, env: EnvLease) -> MboxHeader {
        MboxHeader { this: this.clone(), env }
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        self.env.extra()
    }

    /// Another owner of the mbox, which must not be in its destructor.
    #[inline]
    pub fn retain(&self) -> Mbox {
        self.this.upgrade().expect("the mbox is alive")
    }

    /// Another owner of the mbox, if it is an `M`.
    #[inline]
    pub fn retain_as<M: MboxImpl>(&self) -> Option<Arc<M>> {
        Arc::downcast(self.retain()).ok()
    }

    pub fn name(&self) -> &CStr {
        &self.metrics().name
    }

    #[cold]
    pub(super) fn turn_away(&self, message: &mut Envelope, error: Error) -> Error {
        if message.metadata().is_some() {
            // Another attempt has its own age.
            let metadata = message.metadata_mut();
            (metadata.max_age, metadata.deadline, metadata.life, metadata.waiting_since) = (None, None, None, None);
        }
        match error.status {
            Status::Closed => self.count_dropped(message, Reason::Closed, ""),
            _ => self.count(message, EventKind::Refused, Reason::None, "", |metrics| metrics.refused.add(1)),
        }
        error
    }

    #[cold]
    pub(super) fn count_if_closed(&self, error: &Error, message: &Envelope) {
        if error.status == Status::Closed {
            self.count_dropped(message, Reason::Closed, "");
        }
    }

    #[inline]
    pub fn drop_if_refused(&self, outcome: Result, message: &mut Envelope) {
        if let Err(error) = outcome {
            self.drop_message(message, reason_for(error.status));
        }
    }

    /// For a subscriber: `passed` tells whether the message passed its filter, or why it was refused.
    #[inline(always)]
    pub fn offer_from(&self, passed: Result<bool>, message: &mut Envelope) -> Offer {
        match passed {
            Ok(true) => Offer::Taken,
            Ok(false) => Offer::Filtered,
            Err(error) if error.status == Status::Closed => Offer::Closed,
            Err(error) => {
                self.drop_message(message, reason_for(error.status));
                Offer::Taken
            }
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
        message.note_unhandled();
        // A durable message that came again would replace the newer one.
        if reason != Reason::Replaced {
            message.fail_origin();
        }
        if let Some(request) = message.request() {
            let _ = request.drop_reason.set(Reason::NAMES[reason as usize]);
        }
        self.count(message, EventKind::Dropped, reason, state, |metrics| metrics.dropped[reason as usize].add(1));
    }

    /// Passes the message on as one hop, that of the object `step`, and takes it in any case. If `pass` fails with a
    /// refusal, the message is a dead letter; any other failure is also given to `on_failure`.
    pub fn forward<T>(
        &self,
        step: &T,
        message: &mut Envelope,
        pass: impl FnOnce(&mut Envelope) -> Result,
        on_failure: impl FnOnce(&Error),
    ) {
        let passed = context::hop(step, || {
            self.count_forwarded(message);
            // The dead letter that a transform causes is another message, which has no origin.
            let attempt = Attempt::begin(message);
            let outcome = pass(message);
            attempt.into_iter().for_each(|attempt| attempt.end(&outcome));
            outcome
        });
        match passed {
            None => self.drop_message(message, Reason::TooManyHops),
            Some(Ok(())) => {}
            // A stopped destination has made the dead letter itself.
            Some(Err(error)) if error.status == Status::Closed => {}
            Some(Err(error)) => {
                if reason_for(error.status) == Reason::Failed {
                    on_failure(&error);
                }
                self.drop_if_refused(Err(error), message);
            }
        }
        message.clear();
    }

    pub fn count_forwarded(&self, message: &Envelope) {
        self.count(message, EventKind::Forwarded, Reason::None, "", |metrics| metrics.forwarded.add(1));
    }

    fn count(&self, message: &Envelope, kind: EventKind, reason: Reason, state: &str, add: impl Fn(&Metrics)) {
        self.each_metrics(message.ty(), add);
        let mark = match kind {
            EventKind::Dropped => Mark::Dropped,
            EventKind::Refused => Mark::Refused,
            _ => Mark::Forwarded,
        };
        self.record_end(mark, reason, message);
        if kind == EventKind::Dropped || self.env.is_tracing() {
            self.env.publish(&Event { reason, detail: state, ..self.event(kind, Some(message)) });
        }
    }

    /// Visits the counts that a message of this type goes into.
    fn each_metrics(&self, ty: Option<&Type>, visit: impl Fn(&Metrics)) {
        self.metrics().lineage().for_each(&visit);
        if self.env.has_lanes.load(Relaxed)
            && let Some(ty) = ty
            && let Some(mbox) = self.this.upgrade()
            && let Some(lane) = mbox.lane(ty)
        {
            visit(lane);
        }
    }

    pub fn event<'a>(&'a self, kind: EventKind, message: Option<&'a Envelope>) -> Event<'a> {
        // A hook must not retain an mbox that is being destroyed.
        let mbox = self.this.upgrade();
        let receiver =
            mbox.as_ref().map_or(std::ptr::null(), |mbox| std::ptr::from_ref(mbox.address().unwrap_or(self)).cast());
        let ty = message.and_then(Envelope::ty);
        Event { ty, message, receiver, receiver_name: self.name(), ..Event::new(kind) }
    }

    #[inline]
    pub fn trace(&self, kind: EventKind, message: &Envelope) {
        if self.env.is_tracing() {
            self.env.publish(&self.event(kind, Some(message)));
        }
    }

    /// The message has been taken, and gets no handler of its own.
    pub fn on_read(&self, message: &Envelope) {
        self.record_end(Mark::Received, Reason::None, message);
        self.trace(EventKind::Handled, message);
    }

    /// A queue calls this, with no lock held, before it tries to store a message. Returns false if the message has been
    /// merged into a waiting tick, and is gone.
    #[inline(always)]
    pub fn on_enqueue(&self, message: &mut Envelope, max_age: Option<u64>) -> bool {
        (max_age.is_none() && message.metadata().is_none() && self.env.overlooks_next(|| self.skips_timing()))
            || self.on_enqueue_with_care(message, max_age)
    }

    #[inline(never)]
    fn on_enqueue_with_care(&self, message: &mut Envelope, max_age: Option<u64>) -> bool {
        self.env.offer_preemption();
        if message.metadata().is_some() {
            // A sample is for one queue, and a reader may have left it in.
            message.metadata_mut().sample = None;
        }
        if let Some(budget) = context::hook_budget() {
            message.metadata_mut().hook_budget = Some(budget);
        }
        if self.env.is_observing() {
            self.observe(message);
        }
        (max_age.is_none() && message.metadata().is_none()) || self.on_enqueue_metadata(message, max_age)
    }

    fn observe(&self, message: &mut Envelope) {
        if Parking::current(|parking| parking.is_retry) != Some(true) {
            self.trace(EventKind::Offered, message);
        }
        self.record_send(message);
        if self.env.is_timing()
            && let Some(weight) = self.timing_weight()
        {
            message.metadata_mut().sample = Some(Sample { entered: self.env.now(), weight });
        }
    }

    /// Virtual time has no cost to save, and must not depend on the real clock. So there every message is timed.
    #[inline]
    fn skips_timing(&self) -> bool {
        self.env.simulation.is_none() && self.metrics().timing.skips_next()
    }

    fn timing_weight(&self) -> Option<u64> {
        if self.env.simulation.is_some() { Some(1) } else { self.metrics().timing.next_weight() }
    }

    /// Turns the message's own greatest age, or its limit's, into a deadline.
    #[inline]
    pub(super) fn start_ageing(&self, message: &mut Envelope, max_age: Option<u64>) {
        let metadata = message.metadata_mut();
        if let Some(age) = metadata.max_age.take().into_iter().chain(max_age).min() {
            let deadline = clock::after(self.env.now(), age);
            metadata.deadline = Some(metadata.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        }
    }

    fn on_enqueue_metadata(&self, message: &mut Envelope, max_age: Option<u64>) -> bool {
        self.start_ageing(message, max_age);
        let entered = message.tick_mut().is_none_or(|tick| tick.enter(self.address()));
        if !entered {
            self.drop_message(message, Reason::Coalesced);
        }
        entered
    }

    /// Undoes `on_enqueue` for a message that was not stored after all, and may be sent again.
    pub fn undo_enqueue(&self, message: &mut Envelope) {
        if let Some(tick) = message.tick_mut() {
            tick.leave();
        }
        drop(message.take_claims());
    }

    /// A queue calls this, with no lock held, for a message that it has taken out to be handled. Returns false if the
    /// message is stale or cancelled, and is gone.
    #[inline]
    pub fn on_dequeue(&self, message: &mut Envelope) -> bool {
        message.metadata().is_none() || self.on_dequeue_metadata(message)
    }

    fn on_dequeue_metadata(&self, message: &mut Envelope) -> bool {
        let ty = message.ty();
        let metadata = message.metadata_mut();
        // A deadline is for one wait. What the handler sends on starts afresh.
        let is_stale = metadata.deadline.take().is_some_and(|deadline| self.env.now() > deadline);
        // A request's timeout settles it, which spares each one a look at the clock.
        let void = match metadata.request.as_ref().map(|request| request.state()) {
            Some(RequestState::Cancelled) => Some(Reason::Cancelled),
            Some(RequestState::TimedOut) => Some(Reason::Expired),
            _ => is_stale.then_some(Reason::Expired),
        };
        if let Some(reason) = void {
            metadata.tick = None;
            self.drop_message(message, reason);
            return false;
        }
        if let Some(tick) = metadata.tick.take() {
            let Some(missed) = tick.begin(self.address()) else {
                self.drop_message(message, Reason::Cancelled);
                return false;
            };
            metadata.missed_ticks = missed;
            if let Some(firing) = &metadata.firing {
                firing.dequeued.add(1);
            }
        }
        if let Some(sample) = metadata.sample {
            let now = self.env.now();
            self.each_metrics(ty, |metrics| metrics.record_wait(sample, now));
        }
        true
    }

    /// For an agent, it is that of `Scope::agent_handle`.
    pub fn address(&self) -> usize {
        self.this.as_ptr().addr()
    }

    /// Calls the handler of a message that has passed `on_dequeue`. If that is a sample, `run` gets what `end_run` needs.
    #[inline(always)]
    pub fn timed(
        &self,
        run: &mut Option<TimedRun>,
        message: &mut Envelope,
        handle: impl FnOnce(&mut Envelope) -> Result,
    ) -> Result {
        let mut attempt = None;
        if message.has_metadata() {
            (*run, attempt) = (self.take_sample(message), Attempt::begin(message));
        }
        let outcome = handle(message);
        if let Some(attempt) = attempt {
            attempt.end(&outcome);
        }
        outcome
    }

    fn take_sample(&self, message: &mut Envelope) -> Option<TimedRun> {
        Some(TimedRun { ty: message.ty(), wait: message.metadata_mut().sample.take()?, began: self.env.now() })
    }

    /// The handler has ended. `taker` is the mbox of its agent, or else this one.
    #[cold]
    pub fn end_run(&self, taker: &MboxHeader, TimedRun { ty, wait, began }: TimedRun) {
        let (run, now) = (Sample { entered: began, ..wait }, self.env.now());
        self.each_metrics(ty, |metrics| metrics.record_run(run, now));
        if !std::ptr::eq(self, taker) {
            // It has waited in an mchain, through which the environment has both times already.
            for metrics in taker.metrics().lineage().filter(|metrics| !std::ptr::eq(*metrics, &*taker.env.metrics)) {
                metrics.record_wait(wait, began);
                metrics.record_run(run, now);
            }
        }
    }
}
