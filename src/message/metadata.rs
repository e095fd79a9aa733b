//! What only some messages carry: a deadline, a timer's tick, a way to reply, a timing sample.
//!
//! Invariants:
//! - A receiver is in `CancelToken::waiting` exactly while one tick of that timer is in its queue.
//! - A request is settled once: by a reply, by its timeout, or by the destruction of its last envelope.

use std::collections::hash_map::Entry;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use foldhash::HashMap;

use super::Envelope;
use crate::error::{Result, Status};
use crate::sync::{AtomicBool, Mutex, SeqCst};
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
}

impl Metadata {
    /// The metadata for another receiver of the same message.
    pub(super) fn duplicate(&self) -> Metadata {
        let tick = self.tick.as_ref().map(|tick| Tick::new(tick.token.clone(), tick.skipped));
        Metadata { tick, request: self.request.clone(), sample: None, ..*self }
    }
}

/// Marks a message whose wait and run are timed, on behalf of `weight` messages.
#[derive(Clone, Copy)]
pub struct Sample {
    pub entered: u64,
    pub weight: u64,
}

/// What the ticks of one cancellable timer share.
#[derive(Default)]
pub struct CancelToken {
    /// SeqCst: a claim that begins after `cancel` returned must see it, whatever else links the two threads.
    cancelled: AtomicBool,
    /// For each receiver that has a tick waiting, the ticks missed since.
    waiting: Mutex<HashMap<usize, u64>>,
}

impl CancelToken {
    pub fn cancel(&self) {
        self.cancelled.store(true, SeqCst);
    }
}

/// One firing of a cancellable timer.
pub struct Tick {
    token: Arc<CancelToken>,
    /// The periods that passed without a firing just before this one.
    skipped: u64,
    receiver: Option<usize>,
}

impl Tick {
    pub fn new(token: Arc<CancelToken>, skipped: u64) -> Tick {
        Tick { token, skipped, receiver: None }
    }

    pub fn is_cancelled(&self) -> bool {
        self.token.cancelled.load(SeqCst)
    }

    /// Returns false if the receiver has a tick waiting, into which this one is then merged.
    pub fn enter(&mut self, receiver: usize) -> bool {
        match self.token.waiting.lock().entry(receiver) {
            Entry::Occupied(mut missed) => *missed.get_mut() += 1 + self.skipped,
            Entry::Vacant(place) => {
                place.insert(self.skipped);
                self.receiver = Some(receiver);
            }
        }
        self.receiver.is_some()
    }

    /// Lets the next tick in, and returns how many were missed.
    pub fn leave(&mut self) -> u64 {
        self.receiver.take().and_then(|receiver| self.token.waiting.lock().remove(&receiver)).unwrap_or(0)
    }
}

impl Drop for Tick {
    fn drop(&mut self) {
        self.leave();
    }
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
