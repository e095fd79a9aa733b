//! What only some messages carry: a deadline, a timer's tick, a way to reply, a timing sample.
//!
//! Invariant: a request is settled once: by a reply, by its timeout, or by the destruction of its last envelope.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use super::{Envelope, Tick};
use crate::error::{Result, Status};
use crate::sync::context::HookBudget;
use crate::sync::{AtomicUsize, Cause, Mutex, Relaxed};
use crate::sys::fork::Generation;

#[derive(Default)]
pub struct Metadata {
    /// Becomes a deadline when the message enters a queue.
    pub max_age: Option<u64>,
    pub deadline: Option<u64>,
    pub tick: Option<Tick>,
    /// The ticks that were merged into this one while it waited.
    pub missed_ticks: u64,
    pub request: Option<Arc<Request>>,
    pub sample: Option<Sample>,
    /// Set if a dead-letter hook sent the message.
    pub hook_budget: Option<HookBudget>,
    /// The one life of a supervised agent that the message is for, if it is not for whichever is current.
    pub life: Option<u64>,
    /// When its sender began to wait for room, if a restart has cut that wait short.
    pub waiting_since: Option<u64>,
    pub claims: Claims,
}

/// Keeps a draining stop from taking its next step. Dropping it may run user code.
pub type DrainHold = Box<dyn Send + Sync>;

/// What one delivery has from when it enters a queue until its handler returns.
#[derive(Default)]
pub struct Claims {
    pub cause: Option<Cause>,
    pub drain_hold: Option<DrainHold>,
    pub attendance: Option<Attendance>,
}

/// Says that an agent has a request in its mailbox or in its handler.
pub struct Attendance(Weak<Request>);

impl Attendance {
    pub fn new(request: &Arc<Request>) -> Attendance {
        request.attendances.fetch_add(1, Relaxed);
        Attendance(Arc::downgrade(request))
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        if let Some(request) = self.0.upgrade() {
            request.attendances.fetch_sub(1, Relaxed);
        }
    }
}

impl Metadata {
    /// The metadata for another receiver of the same message.
    pub(super) fn duplicate(&self) -> Metadata {
        let (tick, hook_budget) = (self.tick.as_ref().map(Tick::duplicate), self.hook_budget.clone());
        Metadata { tick, hook_budget, request: self.request.clone(), sample: None, claims: Claims::default(), ..*self }
    }
}

impl Envelope {
    #[inline]
    pub fn tick_mut(&mut self) -> Option<&mut Tick> {
        self.metadata()?;
        self.metadata_mut().tick.as_mut()
    }

    /// Takes what belongs to one delivery out, so that the message can go on to another.
    #[inline]
    pub fn take_claims(&mut self) -> Option<Claims> {
        self.metadata()?;
        let metadata = self.metadata_mut();
        metadata.life = None;
        Some(std::mem::take(&mut metadata.claims))
    }
}

/// Marks a message whose wait and run are timed, on behalf of `weight` messages.
#[derive(Clone, Copy)]
pub struct Sample {
    pub entered: u64,
    pub weight: u64,
}

type OnOutcome = Box<dyn FnOnce(Result<Envelope>) + Send>;

/// The way back to an asker.
pub struct Request {
    /// Only `settle` takes it, so one from before `fork` is leaked.
    on_outcome: Mutex<Option<ManuallyDrop<OnOutcome>>>,
    pub generation: Generation,
    /// Relaxed: it only decides how long a stop waits.
    attendances: AtomicUsize,
}

impl Request {
    pub fn new(on_outcome: impl FnOnce(Result<Envelope>) + Send + 'static) -> Arc<Request> {
        let on_outcome: OnOutcome = Box::new(on_outcome);
        Arc::new(Request {
            on_outcome: Mutex::new(Some(ManuallyDrop::new(on_outcome))),
            generation: Generation::current(),
            attendances: AtomicUsize::new(0),
        })
    }

    pub fn is_attended(&self) -> bool {
        self.attendances.load(Relaxed) != 0
    }

    /// Takes the sole right to tell the asker the outcome. `None` if the request is settled, or its asker was left
    /// behind by `fork`.
    pub fn settle(&self) -> Option<OnOutcome> {
        if self.generation.is_inherited() { None } else { self.on_outcome.lock().take().map(ManuallyDrop::into_inner) }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(tell) = self.settle() {
            tell(Err(Status::NoReply.into()));
        }
    }
}
