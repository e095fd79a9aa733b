//! What only some messages carry: a deadline, a timer's tick, a way to reply, a timing sample.
//!
//! Invariant: a request is settled once: by a reply, by its timeout or a cancel, or by the destruction of its last envelope.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock, Weak};

use super::{Envelope, Firing, Label, Origin, Tick};
use crate::error::{Error, Result, Status};
use crate::sync::context::HookBudget;
use crate::sync::{AtomicU8, AtomicUsize, Cause, Relaxed, SpinLock};
use crate::sys::fork::Generation;

#[derive(Default)]
pub struct Metadata {
    /// Becomes a deadline when the message enters a queue.
    pub max_age: Option<u64>,
    pub deadline: Option<u64>,
    pub tick: Option<Tick>,
    /// The ticks that were merged into this one while it waited.
    pub missed_ticks: u64,
    pub firing: Option<Arc<Firing>>,
    pub request: Option<Arc<Request>>,
    pub sample: Option<Sample>,
    /// The envelope's stamp and label, whose place the metadata have taken.
    pub(super) stamp: usize,
    pub(super) label: Option<Label>,
    /// Set if a dead-letter hook sent the message.
    pub hook_budget: Option<HookBudget>,
    /// The one life of a supervised agent that the message is for, if it is not for whichever is current.
    pub life: Option<u64>,
    /// When its sender began to wait for room, if a restart has cut that wait short.
    pub waiting_since: Option<u64>,
    /// Its place in the FIFO of a dispatcher that has one, or 0.
    pub sequence: u64,
    pub claims: Claims,
    pub origin: Option<Arc<dyn Origin>>,
}

/// Keeps a draining stop from taking its next step. Dropping it may run user code.
pub type DrainHold = Box<dyn Send + Sync>;

/// What one delivery has from when it enters a queue until its handler returns.
#[derive(Default)]
pub struct Claims {
    pub cause: Option<Cause>,
    pub drain_hold: Option<DrainHold>,
    pub attendance: Option<Attendance>,
    pub receipt: Option<Box<dyn Receipt>>,
}

/// For a message of the library's own, whose sender must know whether it is handled.
pub trait Receipt: Send + Sync {
    /// An agent's handler is about to get it.
    fn on_handled(&self);
}

/// Says that an agent has a request in its mailbox or in its handler.
pub struct Attendance(Weak<Request>);

impl Attendance {
    #[inline]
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
        Metadata {
            tick,
            firing: self.firing.clone(),
            hook_budget,
            request: self.request.clone(),
            origin: self.origin.clone(),
            label: self.label.clone(),
            sample: None,
            claims: Claims::default(),
            ..*self
        }
    }
}

impl Envelope {
    #[inline]
    pub fn request(&self) -> Option<&Arc<Request>> {
        self.metadata()?.request.as_ref()
    }

    /// Whether it is a request that is open, and has nothing else that a queue or a handler's caller must heed.
    #[inline(always)]
    pub fn is_plain_request(&self) -> bool {
        // Each field is named, so that a new one has to be judged here.
        let Some(Metadata {
            request: Some(request),
            max_age: None,
            deadline: None,
            tick: None,
            firing: None,
            sample: None,
            hook_budget: None,
            life: None,
            claims: Claims { cause: None, drain_hold: None, receipt: None, attendance: _ },
            origin: None,
            label: _,
            missed_ticks: _,
            stamp: _,
            sequence: _,
            waiting_since: _,
        }) = self.metadata()
        else {
            return false;
        };
        request.state() == RequestState::Open
    }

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

/// Hears the outcomes of one request after another. It takes a reply out of its envelope.
pub trait Asker: Send + Sync {
    fn tell(&self, outcome: Result<&mut Envelope>);
}

pub enum OnOutcome {
    Once(Box<dyn FnOnce(Result<Envelope>) + Send>),
    /// This needs no allocation.
    Asker(Arc<dyn Asker>),
}

impl OnOutcome {
    pub fn once(call: impl FnOnce(Result<Envelope>) + Send + 'static) -> OnOutcome {
        OnOutcome::Once(Box::new(call))
    }

    #[inline]
    pub fn tell(self, outcome: Result<&mut Envelope>) {
        match self {
            OnOutcome::Once(call) => call(outcome.map(Envelope::take)),
            OnOutcome::Asker(asker) => asker.tell(outcome),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum RequestState {
    Open,
    /// Other receivers of it still handle it.
    Answered,
    /// From here on the asker has given up, and no handler starts on it.
    TimedOut,
    Cancelled,
}

/// The way back to an asker.
pub struct Request {
    /// Only `settle` takes it, so one from before `fork` is leaked.
    on_outcome: SpinLock<Option<ManuallyDrop<OnOutcome>>>,
    pub generation: Generation,
    /// When the asker gives up, on the clock of the environment that it asked in; or `NEVER`.
    pub deadline: u64,
    /// Relaxed: it is written before the asker is told, so whatever follows from that sees it.
    state: AtomicU8,
    /// Relaxed: it only decides how long a stop waits.
    attendances: AtomicUsize,
    /// The reason of its first dead letter, for the asker.
    pub drop_reason: OnceLock<&'static CStr>,
}

impl Request {
    #[inline]
    pub fn new(deadline: u64, on_outcome: OnOutcome) -> Arc<Request> {
        Arc::new(Request {
            on_outcome: SpinLock::new(Some(ManuallyDrop::new(on_outcome))),
            generation: Generation::current(),
            deadline,
            state: AtomicU8::new(RequestState::Open as u8),
            attendances: AtomicUsize::new(0),
            drop_reason: OnceLock::new(),
        })
    }

    pub fn is_attended(&self) -> bool {
        self.attendances.load(Relaxed) != 0
    }

    #[inline]
    pub fn state(&self) -> RequestState {
        use RequestState::*;
        [Open, Answered, TimedOut, Cancelled][usize::from(self.state.load(Relaxed)) % 4]
    }

    /// Takes the sole right to tell the asker the outcome. `None` if the request is settled, or its asker was left
    /// behind by `fork`.
    #[inline]
    pub fn settle(&self, state: RequestState) -> Option<OnOutcome> {
        if self.state() != RequestState::Open || self.generation.is_inherited() {
            return None;
        }
        let on_outcome = self.on_outcome.lock().take()?;
        self.state.store(state as u8, Relaxed);
        Some(ManuallyDrop::into_inner(on_outcome))
    }

    /// Tells the asker that there will be no reply, unless the request is settled.
    pub fn fail(&self, error: Error) {
        let state = if error.status == Status::Timeout { RequestState::TimedOut } else { RequestState::Cancelled };
        if let Some(asker) = self.settle(state) {
            asker.tell(Err(error));
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.state() == RequestState::Open {
            self.fail(match self.drop_reason.get().map(|reason| reason.to_string_lossy()) {
                Some(reason) => Status::NoReply.because(format_args!("the request became a dead letter: {reason}")),
                None => Status::NoReply.into(),
            });
        }
    }
}
