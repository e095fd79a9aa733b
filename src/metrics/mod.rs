//! The counts, hooks and timers that the parts of one environment share.
//!
//! Invariant: the path of an ordinary message only reads what is here.

#![forbid(unsafe_code)]

mod counts;
mod event;
mod histogram;
mod hook;
mod series;
mod striped;
mod testing;
pub mod timeline;
mod timing;
mod unhandled;

use std::ffi::CStr;
use std::io::Write;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

pub use counts::{Metrics, Owner, QueueStats};
pub use event::{Event, EventKind, Reason};
pub use histogram::{Histogram, Percentiles};
pub use hook::{Hook, Loaded};
pub use series::{Member, RowKind, Series, SeriesKey, TimeTotal, Totals};
use timeline::{Mark, Timeline};
pub use timing::Timing;

use crate::error::{Error, Result, Status};
use crate::io::{Io, IoOwner};
use crate::sync::{AtomicU8, Mutex, Relaxed};
use crate::sync::{Context, Scope, Simulation, StopSignal, WaitClock, context};
use crate::sys::fork::Generation;
use crate::sys::thread::{Attributes, Signals};
use crate::timer::{TimerOwner, Timers};

pub const MAX_NAME: usize = 1024;

pub type EventFn = dyn Fn(&Event) -> Result + Send + Sync;
/// A callback with no arguments.
pub type Callback = Box<dyn Fn() -> Result + Send + Sync>;
type OnFailure = Box<dyn Fn(&str) + Send + Sync>;

const TRACING: u8 = 1;
const TIMING: u8 = 2;
/// Until then no send needs to ask whether it comes from the dead-letter hook.
const HOOK_HAS_RUN: u8 = 4;
const RECORDING: u8 = 8;
/// A test waits for the end of a handler.
const EXPECTING: u8 = 64;
const PREEMPTING: u8 = 128;

#[repr(align(64))]
pub struct EnvShared {
    pub generation: Generation,
    /// Those of the thread that made the environment, which its own threads start with.
    thread_attributes: Attributes,
    /// Relaxed: a switch need not take effect at once.
    observing: AtomicU8,
    /// Set before `RECORDING` first is.
    pub timeline: OnceLock<Arc<Timeline>>,
    /// Whether any pool has had lanes. Relaxed: it is set before an agent can be bound to that pool.
    pub has_lanes: std::sync::atomic::AtomicBool,
    /// What runs everything, if time is virtual.
    pub simulation: Option<Arc<Simulation>>,
    /// Set when the coops are told to stop.
    pub stop: StopSignal,
    /// Set when nothing more can be handled.
    pub closed: crate::sync::Latch,
    /// The whole environment's counts.
    pub metrics: Arc<Metrics>,
    pub dead_letter_hook: Hook<EventFn>,
    pub failure_hook: Hook<EventFn>,
    trace_hook: Hook<EventFn>,
    /// Keeps `TRACING` in step with the tracer.
    tracer_change: Mutex<()>,
    /// `close` sets it and then clears the hooks, and `change_hooks` sets a hook and then reads it. So one of the two
    /// lets the hook go.
    is_closed: Mutex<bool>,
    /// Applies the environment's reaction to a failure that is no agent's.
    pub on_failure: OnceLock<OnFailure>,
    expected: Mutex<Option<testing::Expected>>,
    pub timers: Timers,
    unhandled: unhandled::Unhandled,
    pub io: Io,
    /// Is told of each job that begins in virtual time.
    pub on_virtual_job: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl EnvShared {
    pub fn new(virtual_time: bool) -> Arc<EnvShared> {
        let simulation = virtual_time.then(Simulation::new);
        Arc::new_cyclic(|this: &Weak<EnvShared>| EnvShared {
            timers: Timers::new(this.clone(), simulation.as_ref().map(|simulation| simulation.clock.clone())),
            io: Io::new(this.clone(), virtual_time),
            generation: Generation::current(),
            thread_attributes: Attributes::current(),
            observing: AtomicU8::new(0),
            timeline: OnceLock::new(),
            has_lanes: false.into(),
            simulation,
            stop: StopSignal::default(),
            closed: Default::default(),
            metrics: Metrics::new(c"".into(), None),
            dead_letter_hook: Hook::default(),
            failure_hook: Hook::default(),
            trace_hook: Hook::default(),
            tracer_change: Mutex::default(),
            is_closed: Mutex::default(),
            on_failure: OnceLock::new(),
            expected: Mutex::default(),
            unhandled: Default::default(),
            on_virtual_job: OnceLock::new(),
        })
    }

    /// Call this before touching anything else that a handle leads to.
    #[inline]
    pub fn check_not_forked(&self) -> Result {
        if self.generation.is_inherited() { Err(Status::Forked.into()) } else { Ok(()) }
    }

    /// The time that timers and message deadlines go by.
    #[inline]
    pub fn now(&self) -> u64 {
        self.timers.now()
    }

    /// The clock that jobs are timed by.
    pub fn coarse_now(&self) -> u64 {
        if self.simulation.is_some() { self.now() } else { crate::sys::clock::coarse_now() }
    }

    /// The clock that the calling thread's waits on this environment's objects go by.
    #[inline]
    pub fn wait_clock(&self) -> WaitClock<'_> {
        WaitClock::of(self.simulation.as_ref())
    }

    /// Whether tracing, timing or the timeline is on.
    #[inline]
    pub fn is_observing(&self) -> bool {
        self.observing.load(Relaxed) & (TRACING | TIMING | RECORDING) != 0
    }

    /// Whether any message might be traced, timed or a hook's.
    #[inline(always)]
    pub fn is_watching_sends(&self) -> bool {
        self.observing.load(Relaxed) != 0
    }

    /// Whether the message that this thread is sending is not traced, recorded or timed, and not a hook's.
    #[inline(always)]
    pub fn overlooks_next(&self, skips_timing: impl FnOnce() -> bool) -> bool {
        let observing = self.observing.load(Relaxed);
        observing == 0 || overlooks_while_observing(observing, skips_timing)
    }

    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.observing.load(Relaxed) & TRACING != 0
    }

    /// Whether tracing, the timeline or a test wants to hear of each message.
    #[inline(always)]
    pub fn follows_each_message(&self) -> bool {
        self.observing.load(Relaxed) & (TRACING | RECORDING | EXPECTING) != 0
    }

    /// The timeline, while it is recording.
    #[inline(always)]
    pub fn active_timeline(&self) -> Option<&Arc<Timeline>> {
        if self.observing.load(Relaxed) & RECORDING == 0 { None } else { self.timeline.get() }
    }

    pub fn start_timeline(&self, capacity: usize) {
        self.timeline
            .get_or_init(|| Timeline::new(self.simulation.as_ref().map(|simulation| simulation.clock.clone())))
            .restart(capacity);
        self.switch(RECORDING, true);
    }

    pub fn stop_timeline(&self) {
        self.switch(RECORDING, false);
    }

    #[inline]
    pub fn is_timing(&self) -> bool {
        self.observing.load(Relaxed) & TIMING != 0
    }

    pub fn set_timing(&self, on: bool) {
        self.switch(TIMING, on);
    }

    pub fn set_tracer(&self, tracer: Option<Arc<EventFn>>) {
        let in_step = self.tracer_change.lock();
        self.switch(TRACING, tracer.is_some());
        let replaced = self.trace_hook.replace(tracer);
        drop(in_step);
        drop(replaced);
    }

    fn switch(&self, flag: u8, on: bool) {
        if on {
            self.observing.fetch_or(flag, Relaxed);
        } else {
            self.observing.fetch_and(!flag, Relaxed);
        }
    }

    /// Shows an event to the hooks that want it.
    #[cold]
    pub fn publish(&self, event: &Event) {
        if self.is_tracing() {
            self.trace(event);
        }
        if let Some(timeline) = self.active_timeline().filter(|_| event.kind == EventKind::Failed) {
            let [name, link] =
                [&event.receiver_name.to_string_lossy(), event.detail].map(|text| timeline.add_text(text));
            timeline.record(timeline::Event::new(Mark::Failed, event.receiver.addr(), name, event.ty, link));
        }
        match event.kind {
            EventKind::Dropped => self.report_dead_letter(event),
            EventKind::Failed => match self.failure_hook.get().and_then(|hook| call_hook(&**hook, event)) {
                Some(Ok(())) => {}
                Some(Err(error)) => complain(format_args!("{event}; so did the failure hook: {error}")),
                None => complain(event),
            },
            _ => {}
        }
    }

    /// What the hook sends may wait in a queue and then become a dead letter in turn, which no count of nested calls
    /// would notice. So those messages carry a budget, and share it with all that follow from them.
    fn report_dead_letter(&self, event: &Event) {
        let Some(hook) = self.dead_letter_hook.get() else { return };
        let inherited = event.message.and_then(|message| message.metadata()?.hook_budget.clone());
        let budget = inherited.unwrap_or_else(|| Arc::new((context::MAX_HOPS as i32).into()));
        if budget.load(Relaxed) <= 0 {
            return;
        }
        if self.observing.load(Relaxed) & HOOK_HAS_RUN == 0 {
            self.switch(HOOK_HAS_RUN, true);
        }
        if let Some(outcome) = context::with_hook_budget(budget, || call_hook(&**hook, event)) {
            self.check("the dead-letter hook", outcome);
        }
    }

    /// What the tracer itself causes is not traced.
    fn trace(&self, event: &Event) {
        Context::with(|context| {
            if !context.is_in_tracer.get()
                && let Some(tracer) = self.trace_hook.get()
            {
                context::with_value(&context.is_in_tracer, true, || self.check("the tracer", tracer(event)));
            }
        });
    }

    /// Reports the outcome of a callback that is no agent's, if it failed.
    #[inline]
    pub fn check(&self, what: &str, outcome: Result) {
        self.check_at(c"", what, outcome);
    }

    /// Likewise, for a callback of something that may have a name.
    #[inline]
    pub fn check_at(&self, name: &CStr, what: &str, outcome: Result) {
        if let Err(error) = outcome {
            self.fail_at(name, what, &error);
        }
    }

    pub fn fail(&self, what: &str, error: &Error) {
        self.fail_at(c"", what, error);
    }

    #[cold]
    pub fn fail_at(&self, name: &CStr, what: &str, error: &Error) {
        let text = format!("{what}: {error}");
        let event = Event { receiver_name: name, detail: &text, ..Event::new(EventKind::Failed) };
        self.publish(&event);
        if let Some(react) = self.on_failure.get() {
            react(&if name.is_empty() { text.clone() } else { event.to_string() });
        }
    }

    /// Sets a hook, which is let go at once if the environment has ended.
    pub fn change_hooks(&self, change: impl FnOnce(&EnvShared)) -> Result {
        change(self);
        if *self.is_closed.lock() {
            self.close();
            return Err(Status::Closed.because("the environment has ended"));
        }
        Ok(())
    }

    /// Lets go of the hooks, which may hold handles that lead back here.
    pub fn close(&self) {
        *self.is_closed.lock() = true;
        self.set_tracer(None);
        self.dead_letter_hook.set(None);
        self.failure_hook.set(None);
        self.closed.set();
    }
}

/// The scope of a thread that the environment must join, or of a call that it must wait for.
impl EnvShared {
    /// Starts a thread of this environment, which has to join it. A `stack_size` of 0 is the default.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        stack_size: usize,
        signals: Signals,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let env = self.clone();
        self.thread_attributes.spawn(name, stack_size, signals, move || context::enter(&*env, body))
    }

    /// Runs `body`, and reports a panic in it as a failure of `what`. Returns `None` after a panic.
    pub fn survive<R>(&self, what: &str, body: impl FnOnce() -> R) -> Option<R> {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        if let Err(panic) = &outcome {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            self.fail(what, &Status::Panic.because(text.unwrap_or("a panic")));
        }
        outcome.ok()
    }
}

impl Scope for EnvShared {
    fn holds_up(&self, address: usize) -> bool {
        address == context::address_of(self)
    }
}

impl TimerOwner for EnvShared {
    fn timers(&self) -> &Timers {
        &self.timers
    }

    fn spawn_thread(self: Arc<Self>, name: &str, body: Box<dyn FnOnce() + Send>) -> Result<JoinHandle<()>> {
        self.spawn(name, 0, Signals::Inherited, body)
    }

    fn report_panic(&self) {
        self.fail("a timer", &Status::Panic.into());
    }
}

impl IoOwner for EnvShared {
    fn spawn_poller(self: Arc<Self>, serve: Box<dyn Fn() + Send>) -> Result<JoinHandle<()>> {
        let env = self.clone();
        self.spawn("shunt-io", 0, Signals::Inherited, move || while env.survive("the poller", &serve).is_none() {})
    }
}

#[inline(never)]
fn overlooks_while_observing(observing: u8, skips_timing: impl FnOnce() -> bool) -> bool {
    observing & (TRACING | RECORDING | PREEMPTING) == 0
        && (observing & HOOK_HAS_RUN == 0 || context::hook_budget().is_none())
        && (observing & TIMING == 0 || skips_timing())
}

/// Returns `None` if the hook keeps causing what it is told of.
fn call_hook(hook: &EventFn, event: &Event) -> Option<Result> {
    Context::with(|context| context.hooks.step(context::address_of(hook), || hook(event)))
}

fn complain(text: impl std::fmt::Display) {
    // There is nobody left to tell if stderr is closed.
    let _ = std::io::stderr().write_all(format!("shunt: {text}\n").as_bytes());
}

/// Ends the process, where the user has chosen that.
pub fn abort(cause: impl std::fmt::Display) -> ! {
    complain(format_args!("aborting: {cause}"));
    std::process::abort()
}
