//! The two ends of a wait that holds no thread: the source of an event, and the waiter through which that wakes an agent.
//!
//! Invariants:
//! - A wake only has the agent look at the wait, so one too many does no harm.
//! - A waiter takes no outcome once its wait has ended, and serves another only once no source holds it. So an outcome
//!   is never an earlier wait's.
//! - While a wait has a time to wake at, an alarm is set for that time or earlier. An alarm outlasts its wait, and moves
//!   itself on when it rings early. So a run of short waits with long timeouts starts few timers.

use std::sync::{Arc, Weak};

use crate::error::{Error, Result, Status};
use crate::message::{Asker, Envelope, Request, Type};
use crate::sync::{Acquire, AtomicBool, Counter, Relaxed, SpinLock, fence};
use crate::sys::cache;
use crate::sys::clock::NEVER;
use crate::timer::{TimerHandle, Timers};

/// How many places a waiter can have fetched ahead of a step, and how much at each.
pub const STEP_ADDRESSES: usize = 7;
pub const PREFETCHED: usize = 3 * cache::LINE;

/// How a wait has ended.
pub struct Outcome {
    pub result: Result,
    /// What has come, or what could not be sent. It may be empty.
    pub message: Envelope,
}

impl Default for Outcome {
    #[inline]
    fn default() -> Outcome {
        Outcome { result: Ok(()), message: Envelope::default() }
    }
}

impl From<Result> for Outcome {
    #[inline]
    fn from(result: Result) -> Outcome {
        Outcome { result, message: Envelope::default() }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Outcome {
        Outcome { result: Err(error), message: Envelope::default() }
    }
}

pub enum Poll {
    Pending,
    Ready(Outcome),
    /// A stop has ended the wait, and nothing resumes.
    Void,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// A task's first step.
    Start,
    Time,
    Reply,
    Room,
    Message,
    Mchain,
    Descriptor,
    Blocking,
    Coop,
    Task,
    Children,
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub struct Purpose {
    pub kind: WaitKind,
    /// Of the message that is sent or awaited.
    pub ty: Option<&'static Type>,
    /// The address of the other party, which is a coop or an mbox, and for a task its agent's; or a descriptor; or 0.
    pub other: usize,
}

impl Purpose {
    pub fn of(kind: WaitKind) -> Purpose {
        Purpose { kind, ty: None, other: 0 }
    }
}

/// Something that an agent can wait for. The agent calls these in its own exclusive jobs, so they may run user code.
/// Dropping a source cancels it.
pub trait Source: Send + Sync {
    fn purpose(&self) -> Purpose;

    /// The address of the status of the task that it awaits, if that is of the same agent.
    fn own_task(&self) -> Option<usize> {
        None
    }

    /// Unless the outcome is there already, sees to it that the waiter will be woken.
    fn begin(&mut self, _waiter: &Arc<Waiter>, _deadline: u64) -> Poll {
        Poll::Pending
    }

    fn poll(&mut self, waiter: &Arc<Waiter>) -> Poll {
        waiter.take_outcome()
    }

    /// A hint: the waiter was told of success, and the source is about to be dropped.
    fn on_success(&mut self) {}

    /// The deadline has passed. `Pending` means that it is too late to give up, and the outcome is on its way.
    fn time_out(&mut self, _waiter: &Arc<Waiter>) -> Poll {
        Poll::Ready(Error::from(Status::Timeout).into())
    }

    /// Is called once a second during a draining stop. The wait goes on if the answer is `Pending`.
    fn check_progress(&mut self, _waiter: &Arc<Waiter>) -> Poll {
        Poll::Void
    }

    /// Returns false if the task has to outlast something that is under way. The waiter is woken after that.
    fn try_cancel(&mut self) -> bool {
        true
    }
}

/// An agent, as its waiters see it.
pub trait Resumable: Send + Sync {
    /// Has the agent look at a wait. That may happen during the call.
    fn resume(&self, key: u32, in_turn: bool);

    /// Is called on the thread that replies.
    fn on_reply(&self, _reply: &mut Envelope) {}

    /// A source has told of a wait that has ended.
    fn on_late_outcome(&self, _outcome: &mut Outcome) {}

    fn timers(&self) -> &Timers;
}

struct State {
    /// With the time at which the wait began. `None` between waits.
    purpose: Option<(Purpose, u64)>,
    outcome: Option<Outcome>,
    wake_at: u64,
    alarm: Option<(u64, TimerHandle)>,
    /// The alarm fails it, so that no handler starts on it however late the asker is resumed.
    request: Weak<Request>,
}

impl State {
    #[inline(always)]
    fn end(&mut self, keeps_alarm: bool) {
        (self.purpose, self.wake_at, self.request) = (None, NEVER, Weak::new());
        if !keeps_alarm {
            self.alarm = None;
        }
    }
}

pub struct Waiter {
    agent: Arc<dyn Resumable>,
    key: u32,
    /// Whether its waits belong to tasks that keep the agent's turn.
    pub in_turn: bool,
    /// Whether it takes an outcome. Relaxed: it is cleared and read under the lock, and set while no source holds this.
    is_open: AtomicBool,
    /// It is taken before the timers' locks.
    state: SpinLock<State>,
    /// Where the next step will first read. They are only ever prefetched.
    addresses: [Counter; STEP_ADDRESSES],
    /// For dumps, the addresses of two statuses: that of the wait's root task or 0, and that of a task which it awaits.
    pub task: Counter,
    pub awaited_task: Counter,
}

impl Waiter {
    pub fn new(agent: Arc<dyn Resumable>, key: u32, in_turn: bool) -> Arc<Waiter> {
        let state = State { purpose: None, outcome: None, wake_at: NEVER, alarm: None, request: Weak::new() };
        Arc::new(Waiter {
            agent,
            key,
            in_turn,
            is_open: AtomicBool::new(true),
            state: SpinLock::new(state),
            addresses: Default::default(),
            task: Counter::new(),
            awaited_task: Counter::new(),
        })
    }

    pub fn note_addresses(&self, addresses: [usize; STEP_ADDRESSES]) {
        self.addresses.iter().zip(addresses).for_each(|(noted, address)| noted.set(address as u64));
    }

    /// Has the agent poll the source.
    #[inline]
    pub fn notify(&self) {
        self.agent.resume(self.key, self.in_turn);
    }

    #[inline]
    pub fn complete(&self, outcome: Outcome) {
        if self.set_outcome(outcome) {
            self.notify();
        }
    }

    /// Returns false if the wait has ended.
    #[inline]
    pub fn set_outcome(&self, mut outcome: Outcome) -> bool {
        let mut state = self.state.lock();
        if !self.is_open.load(Relaxed) {
            drop(state);
            self.agent.on_late_outcome(&mut outcome);
            return false;
        }
        let earlier = state.outcome.replace(outcome);
        drop((state, earlier));
        true
    }

    /// Readies it for another wait. Returns false if a source still holds it.
    #[inline(always)]
    pub fn try_reopen(self: &Arc<Self>) -> bool {
        if Arc::strong_count(self) != 1 {
            return false;
        }
        // Pairs with the last source's release of its count, so all that it did comes first.
        fence(Acquire);
        self.is_open.store(true, Relaxed);
        true
    }

    #[inline]
    pub fn take_outcome(&self) -> Poll {
        self.state.lock().outcome.take().map_or(Poll::Pending, Poll::Ready)
    }

    /// Has the request fail once its deadline, which is the wait's, has passed.
    #[inline]
    pub fn time_request(&self, request: Weak<Request>) {
        self.state.lock().request = request;
    }

    /// What the wait is for, and when it began. `None` between waits.
    pub fn purpose(&self) -> Option<(Purpose, u64)> {
        self.state.lock().purpose
    }

    #[inline]
    pub fn begin(
        self: &Arc<Self>,
        purpose: Purpose,
        now: u64,
        wake_at: u64,
        request: Option<&Weak<Request>>,
    ) -> Result {
        let mut state = self.state.lock();
        if let Some(request) = request {
            state.request = request.clone();
        }
        state.purpose = Some((purpose, now));
        self.set_alarm(&mut state, wake_at)
    }

    pub fn wake_at(self: &Arc<Self>, time: u64) -> Result {
        self.set_alarm(&mut self.state.lock(), time)
    }

    /// Returns an outcome that was not taken.
    #[inline]
    pub fn end(&self, keeps_alarm: bool) -> Option<Outcome> {
        let mut state = self.state.lock();
        state.end(keeps_alarm);
        self.is_open.store(false, Relaxed);
        state.outcome.take()
    }

    /// Like `end`, if there is an outcome and that is a success, which it moves into the empty `out`.
    #[inline(always)]
    pub fn end_if_successful(&self, keeps_alarm: bool, out: &mut Outcome) -> bool {
        let mut state = self.state.lock();
        let Some(Outcome { result: Ok(()), message }) = &mut state.outcome else { return false };
        std::mem::swap(message, &mut out.message);
        // It owns nothing now.
        std::mem::forget(state.outcome.take());
        state.end(keeps_alarm);
        self.is_open.store(false, Relaxed);
        true
    }

    #[inline]
    fn set_alarm(self: &Arc<Self>, state: &mut State, time: u64) -> Result {
        state.wake_at = time;
        if time >= NEVER || state.alarm.as_ref().is_some_and(|&(due, _)| due <= time) {
            return Ok(());
        }
        self.start_alarm(state, time)
    }

    #[inline(never)]
    fn start_alarm(self: &Arc<Self>, state: &mut State, time: u64) -> Result {
        let this = Arc::downgrade(self);
        let ring = Box::new(move || this.upgrade().into_iter().for_each(|waiter| waiter.ring()));
        state.alarm = Some((time, self.agent.timers().call_at(time, &mut Some(ring))?));
        Ok(())
    }

    fn ring(self: Arc<Self>) {
        let (now, mut state) = (self.agent.timers().now(), self.state.lock());
        state.alarm.take_if(|(due, _)| *due <= now);
        let wake_at = state.wake_at;
        if now < wake_at && self.set_alarm(&mut state, wake_at).is_ok() {
            return;
        }
        let request = state.request.clone();
        drop(state);
        if let Some(request) = request.upgrade().filter(|request| request.deadline <= now) {
            request.fail(Status::Timeout.into());
        }
        let agent = self.agent.clone();
        let (key, in_turn) = (self.key, self.in_turn);
        // The next wait can use this waiter only if nothing else holds it.
        drop(self);
        agent.resume(key, in_turn);
    }
}

impl Asker for Waiter {
    fn tell(&self, outcome: Result<&mut Envelope>) {
        self.complete(match outcome {
            Ok(reply) => {
                self.agent.on_reply(reply);
                Outcome { result: Ok(()), message: reply.take_by_words() }
            }
            Err(error) => error.into(),
        });
    }
}

/// For sources that have nothing to tell but that they are ready.
impl std::task::Wake for Waiter {
    fn wake(self: Arc<Self>) {
        // A poll wakes many at once. With thousands of tasks, each would otherwise miss the cache line after line.
        cache::prefetch_counted(Arc::as_ptr(&self.agent), size_of_val(&*self.agent));
        for address in &self.addresses {
            cache::prefetch_counted(std::ptr::without_provenance::<u8>(address.get() as usize), PREFETCHED);
        }
        self.complete(Result::Ok(()).into());
    }
}
