//! Delayed and periodic messages, and requests that time out.
//!
//! Invariants:
//! - One thread fires an environment's timers, in order, never early, with no lock held and without waiting for room.
//! - While that thread sleeps, `State::alarm` is when it wakes. Whoever adds an earlier timer wakes it.
//! - Cancelling does not touch the schedule. Once cancels amount to half of it, the cancelled timers are purged in one
//!   pass, by the thread or by whoever adds a timer.

mod handle;
pub mod request;
mod schedule;
mod slot;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

pub use handle::{Timer, TimerHandle};

use crate::error::{Result, Status};
use crate::ledger::{Ledger, Reason};
use crate::mbox::Port;
use crate::message::Envelope;
use crate::sys::clock::{self, Deadline, NEVER};
use crate::sys::sync::{AtomicUsize, Mutex, Relaxed};
use crate::sys::thread;
use crate::wait::scope::{self, Occupant, Role};
use crate::wait::{Latch, Parker, Wake};
use handle::{Job, Mode};
use schedule::Schedule;

/// Fewer cancelled timers than this are not worth a purge.
const SMALLEST_PURGE: usize = 1024;

/// The timers of one environment.
pub struct Timers {
    /// Weak, because the ledger owns the timers.
    ledger: Weak<Ledger>,
    state: Mutex<State>,
    parker: Parker,
    /// Cancels since the last purge, and how many call for the next. Relaxed: they only decide when to tidy up.
    cancelled: AtomicUsize,
    purge_at: AtomicUsize,
}

#[derive(Default)]
struct State {
    schedule: Schedule,
    /// 0 while the thread is awake.
    alarm: u64,
    thread: Option<JoinHandle<()>>,
    closed: bool,
}

/// The timers of the environment that `ledger` belongs to.
#[inline]
pub fn of(ledger: &Ledger) -> Result<&Timers> {
    ledger.timers.get().and_then(|timers| timers.downcast_ref()).ok_or_else(|| Status::Closed.into())
}

/// A thread that fires timers.
struct Firing(Arc<Ledger>);

impl Occupant for Firing {
    fn stop(&self) -> &Latch {
        &self.0.stop
    }
}

impl Timers {
    /// Starts no thread until a timer needs it. Call it once for each ledger.
    pub fn new(ledger: &Arc<Ledger>) -> Arc<Timers> {
        let timers = Arc::new(Timers {
            ledger: Arc::downgrade(ledger),
            state: Mutex::new(State::default()),
            parker: Parker::default(),
            cancelled: AtomicUsize::new(0),
            purge_at: AtomicUsize::new(SMALLEST_PURGE),
        });
        assert!(ledger.timers.set(timers.clone()).is_ok(), "an environment has one set of timers");
        timers
    }

    /// Sends once and for good. The message stays with the caller on an error.
    pub fn send_later(&self, to: &Port, message: &mut Envelope, delay: u64) -> Result {
        let timer = Timer::new(Job::Send { to: to.retain(), message: message.take() }, 0, Mode::Plain);
        self.arm_send(to, timer, message, delay)
    }

    /// Sends after `delay`, and then every `period` unless that is 0. The message stays with the caller on an error.
    pub fn start(&self, to: &Port, message: &mut Envelope, delay: u64, period: u64) -> Result<TimerHandle> {
        if period != 0 {
            if !message.is_shared() && !message.payload().is_null() {
                return Err(Status::Invalid.because("a periodic timer cannot repeat a mutable message; share it first"));
            }
            message.share();
        }
        let timer = Timer::new(Job::Send { to: to.retain(), message: message.take() }, period, Mode::Cancellable);
        self.arm_send(to, timer.clone(), message, delay).map(|()| TimerHandle::new(timer))
    }

    /// Calls on the timer thread, where nothing may wait. A cancel does not stop a call that has just been taken up.
    pub fn call_later(&self, delay: u64, call: Box<dyn FnOnce() + Send>) -> Result<TimerHandle> {
        let ledger = self.ledger.upgrade().ok_or(Status::Closed)?;
        let due = clock::after(ledger.now(), delay);
        let timer = Timer::new(Job::Call { ledger, call }, 0, Mode::Plain);
        self.add(due, &mut Some(timer.clone())).map(|()| TimerHandle::new(timer))
    }

    /// Gives the message back on an error.
    fn arm_send(&self, to: &Port, timer: Arc<Timer>, message: &mut Envelope, delay: u64) -> Result {
        let mut timer = Some(timer);
        self.add(clock::after(to.ledger.now(), delay), &mut timer).inspect_err(|error| {
            if let Some(Job::Send { message: unsent, .. }) = timer.and_then(|timer| timer.job.end()) {
                *message = unsent;
            }
            if error.status == Status::Closed {
                to.count_dropped(message, Reason::Closed, "");
            }
        })
    }

    /// Takes the timer only on success.
    fn add(&self, due: u64, timer: &mut Option<Arc<Timer>>) -> Result {
        let mut state = self.state.lock();
        if state.closed {
            return Err(Status::Closed.into());
        }
        if state.thread.is_none() {
            state.thread = self.spawn()?;
        }
        if let Some(timer) = timer.take() {
            state.schedule.add(due, timer);
        }
        self.tidy(&mut state.schedule);
        if due < state.alarm {
            state.alarm = 0;
            drop(state);
            self.parker.wake();
        }
        Ok(())
    }

    /// Virtual time needs no thread.
    #[cold]
    fn spawn(&self) -> Result<Option<JoinHandle<()>>> {
        let Some(ledger) = self.ledger.upgrade().filter(|ledger| ledger.manual_clock.is_none()) else {
            return Ok(None);
        };
        thread::spawn("shunt-timer", 0, move || of(&ledger).map_or((), Timers::serve)).map(Some)
    }

    fn serve(&self) {
        thread::sharpen_timers();
        let mut woken = false;
        loop {
            self.fire_due();
            let mut state = self.state.lock();
            if state.closed {
                return;
            }
            self.tidy(&mut state.schedule);
            // A timer that woke the thread sets the alarm even if it is cancelled by now. Otherwise each of a series of
            // short-lived timeouts would wake it again.
            if !woken {
                state.schedule.skip_cancelled();
            }
            state.alarm = state.schedule.earliest().unwrap_or(NEVER);
            let alarm = Deadline(state.alarm);
            drop(state);
            woken = self.parker.park(alarm);
        }
    }

    fn note_cancelled(&self) {
        if self.cancelled.fetch_add(1, Relaxed) + 1 == self.purge_at.load(Relaxed) {
            self.parker.wake();
        }
    }

    fn tidy(&self, schedule: &mut Schedule) {
        let threshold = |schedule: &Schedule| SMALLEST_PURGE.max(schedule.len() / 2);
        while self.cancelled.load(Relaxed) >= threshold(schedule) {
            self.cancelled.store(0, Relaxed);
            schedule.purge_cancelled();
        }
        self.purge_at.store(threshold(schedule), Relaxed);
    }

    /// When the earliest timer is due, unless that is never.
    pub fn next_due(&self) -> Option<u64> {
        let mut state = self.state.lock();
        state.schedule.skip_cancelled();
        state.schedule.earliest().filter(|&due| due < NEVER)
    }

    /// Fires, in order, every timer whose time has come. In virtual time the environment calls it.
    pub fn fire_due(&self) {
        let Some(firing) = self.ledger.upgrade().map(Firing) else { return };
        let fire_all = || scope::without_waiting(|| scope::with_no_hops(|| while self.fire_next(&firing.0) {}));
        while catch_unwind(AssertUnwindSafe(|| scope::enter(&firing, Role::Serving, fire_all))).is_err() {
            firing.0.fail("a timer", &Status::Panic.into());
        }
    }

    fn fire_next(&self, ledger: &Ledger) -> bool {
        let now = ledger.now().min(NEVER - 1);
        let mut state = self.state.lock();
        state.alarm = 0;
        let Some((due, timer)) = state.schedule.take_due(now) else { return false };
        let skipped = (now - due).checked_div(timer.period).unwrap_or(0);
        if timer.period != 0 && timer.is_active() {
            // The rate is fixed: lateness does not move later ticks.
            state.schedule.add(clock::after(due + skipped * timer.period, timer.period), timer.clone());
        }
        drop(state);
        timer.fire(skipped);
        true
    }

    /// Destroys what is pending and joins the thread. Later timers are refused.
    pub fn shut_down(&self) {
        let closed = State { closed: true, ..State::default() };
        let State { schedule, thread, .. } = std::mem::replace(&mut *self.state.lock(), closed);
        self.parker.wake();
        if let Some(thread) = thread.filter(|thread| thread.thread().id() != std::thread::current().id()) {
            // The thread has reported its panics itself.
            let _ = thread.join();
        }
        schedule.abandon();
    }
}
