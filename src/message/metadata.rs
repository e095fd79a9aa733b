//! What only some messages carry: a deadline, a timer's tick, a way to reply, a timing sample.
//!
//! Invariant: a request is settled once: by a reply, by its timeout, or by the destruction of its last envelope.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::{Envelope, Tick};
use crate::error::{Result, Status};
use crate::sync::Mutex;
use crate::sync::context::HookBudget;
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
}

impl Metadata {
    /// The metadata for another receiver of the same message.
    pub(super) fn duplicate(&self) -> Metadata {
        let (tick, hook_budget) = (self.tick.as_ref().map(Tick::duplicate), self.hook_budget.clone());
        Metadata { tick, hook_budget, request: self.request.clone(), sample: None, ..*self }
    }
}

impl Envelope {
    #[inline]
    pub fn tick_mut(&mut self) -> Option<&mut Tick> {
        self.metadata()?;
        self.metadata_mut().tick.as_mut()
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
}

impl Request {
    pub fn new(on_outcome: impl FnOnce(Result<Envelope>) + Send + 'static) -> Arc<Request> {
        let on_outcome: OnOutcome = Box::new(on_outcome);
        Arc::new(Request {
            on_outcome: Mutex::new(Some(ManuallyDrop::new(on_outcome))),
            generation: Generation::current(),
        })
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
