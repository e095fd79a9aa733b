//! Delayed and periodic messages, and requests that time out.
//!
//! Invariants:
//! - One thread fires an environment's timers, in order, never early, with no lock held and without waiting for room.
//! - While that thread sleeps, `alarm` is when it wakes. Whoever adds an earlier timer wakes it.
//! - Each thread adds to one shard. The clock is read before the shards are compared, so a timer is not passed by one
//!   that was started after it and is due later. Virtual time, where many are due at once, has a single shard.

mod arena;
mod custody;
mod handle;
mod lead;
pub mod request;
mod schedule;
mod shard;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

pub use handle::{Timer, TimerHandle};

use crate::error::{Result, Status};
use crate::mbox::MboxHeader;
use crate::message::Envelope;
use crate::metrics::{EnvShared, Reason};
use crate::sync::{AtomicBool, AtomicU64, Mutex, Relaxed};
use crate::sync::{Signal, context};
use crate::sys::clock::{self, NEVER};
use crate::sys::fork::Generation;
use crate::sys::thread;
use handle::{Job, Mode, Terms};
use shard::Shard;

const MOST_SHARDS: usize = 32;
/// With this long to its alarm, the timer thread has time for other work.
const TIME_TO_SPARE: u64 = 10 * clock::MILLISECOND;

/// The timers of one environment.
pub struct Timers {
    /// Weak, because the env owns the timers.
    env: Weak<EnvShared>,
    generation: Generation,
    is_virtual: bool,
    /// Their number is a power of two.
    shards: Box<[Arc<Shard>]>,
    /// 0 while the thread is awake. Relaxed: it is raised before the thread takes the shards' locks, and read after
    /// an adder has held one.
    alarm: AtomicU64,
    signal: Arc<Signal>,
    /// Relaxed: it only spares adders the lock of `thread`.
    needs_thread: AtomicBool,
    thread: Mutex<Thread>,
}

#[derive(Default)]
struct Thread {
    handle: Option<JoinHandle<()>>,
    closed: bool,
}

/// Threads are numbered as they start their first timer, which spreads them evenly over the shards.
#[inline]
fn thread_number() -> usize {
    static NUMBERED: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    thread_local! {
        static NUMBER: Cell<usize> = const { Cell::new(0) };
    }
    NUMBER.with(|number| {
        if number.get() == 0 {
            // Relaxed: any number will do.
            number.set(NUMBERED.fetch_add(1, Relaxed) + 1);
        }
        number.get()
    })
}

/// The timers of the environment that `env` belongs to.
#[inline]
pub fn of(env: &EnvShared) -> Result<&Timers> {
    env.timers.get().and_then(|timers| timers.downcast_ref()).ok_or_else(|| Status::Closed.into())
}

impl Timers {
    /// Starts no thread until a timer needs it. Call it once for each env.
    pub fn new(env: &Arc<EnvShared>) -> Arc<Timers> {
        let (is_virtual, signal) = (env.manual_clock.is_some(), Arc::<Signal>::default());
        let shards = if is_virtual { 1 } else { (2 * thread::processors()).next_power_of_two().min(MOST_SHARDS) };
        let timers = Arc::new(Timers {
            env: Arc::downgrade(env),
            generation: env.generation,
            is_virtual,
            shards: (0..shards).map(|_| Shard::new(signal.clone())).collect(),
            alarm: AtomicU64::new(0),
            signal,
            needs_thread: AtomicBool::new(!is_virtual),
            thread: Mutex::default(),
        });
        assert!(env.timers.set(timers.clone()).is_ok(), "an environment has one set of timers");
        timers
    }

    /// Sends once and for good. The message stays with the caller on an error.
    pub fn send_later(&self, to: &MboxHeader, message: &mut Envelope, delay: u64) -> Result {
        self.add_send(to, message, delay, 0, Mode::Detached).map(drop)
    }

    /// Sends after `delay`, and then every `period` unless that is 0. The message stays with the caller on an error.
    pub fn start(&self, to: &MboxHeader, message: &mut Envelope, delay: u64, period: u64) -> Result<TimerHandle> {
        if period != 0 {
            if !message.is_shared() && !message.payload().is_null() {
                return Err(Status::Invalid.because("a periodic timer cannot repeat a mutable message; share it first"));
            }
            message.share();
        }
        self.add_send(to, message, delay, period, Mode::Cancellable).map(|handle| handle.expect("it is not detached"))
    }

    /// Calls on the timer thread, where nothing may wait. A cancel does not stop a call that has just been taken up.
    pub fn call_later(&self, delay: u64, call: Box<dyn FnOnce() + Send>) -> Result<TimerHandle> {
        // Upgrading writes to a line that all threads share.
        let now = if self.is_virtual { self.env.upgrade().ok_or(Status::Closed)?.now() } else { clock::now() };
        self.call_at(clock::after(now, delay), &mut Some(call))
    }

    /// Takes the call only on success.
    fn call_at(&self, due: u64, call: &mut Option<Box<dyn FnOnce() + Send>>) -> Result<TimerHandle> {
        let job = |shard: &Arc<Shard>| Job::Call { shard: shard.clone(), call: call.take().expect("it is made once") };
        self.add(due, 0, Mode::Plain, job).map(|handle| handle.expect("it is not detached"))
    }

    #[inline(always)]
    fn add_send(
        &self,
        to: &MboxHeader,
        message: &mut Envelope,
        delay: u64,
        period: u64,
        mode: Mode,
    ) -> Result<Option<TimerHandle>> {
        let job = |_: &Arc<Shard>| Job::Send { to: to.retain(), message: message.take() };
        self.add(clock::after(to.env.now(), delay), period, mode, job).inspect_err(|error| {
            if error.status == Status::Closed {
                to.count_dropped(message, Reason::Closed, "");
            }
        })
    }

    /// Calls `job` only on success.
    #[inline(always)]
    fn add(
        &self,
        due: u64,
        period: u64,
        mode: Mode,
        job: impl FnOnce(&Arc<Shard>) -> Job,
    ) -> Result<Option<TimerHandle>> {
        if self.needs_thread.load(Relaxed) {
            self.spawn()?;
        }
        let index = thread_number() & (self.shards.len() - 1);
        let (shard, terms) =
            (&self.shards[index], Terms { period, generation: self.generation, shard: index as u8, mode });
        let handle = shard.add(due, terms, || job(shard))?;
        if due < self.alarm.load(Relaxed) {
            self.alarm.store(0, Relaxed);
            self.signal.raise();
        }
        Ok(handle)
    }

    #[cold]
    fn spawn(&self) -> Result {
        let env = self.env.upgrade().ok_or(Status::Closed)?;
        let mut thread = self.thread.lock();
        if thread.closed {
            return Err(Status::Closed.into());
        }
        if thread.handle.is_none() {
            thread.handle = Some(thread::spawn("shunt-timer", 0, move || of(&env).map_or((), Timers::serve))?);
            self.needs_thread.store(false, Relaxed);
        }
        Ok(())
    }

    fn serve(&self) {
        thread::sharpen_timers();
        let (mut woken, mut lead) = (false, lead::Lead::default());
        while !self.thread.lock().closed {
            self.alarm.store(0, Relaxed);
            self.fire_due();
            self.alarm.store(NEVER, Relaxed);
            // A timer that woke the thread sets the alarm even if it is cancelled by now. Otherwise each of a series of
            // short-lived timeouts would wake it again.
            let alarm = self.tidy(woken);
            self.alarm.store(alarm, Relaxed);
            if woken && alarm > clock::now() + TIME_TO_SPARE {
                self.shards.iter().for_each(|shard| shard.provide());
            }
            woken = lead.sleep(&self.signal, alarm);
        }
    }

    /// Returns when the first timer is due.
    fn tidy(&self, counts_cancelled: bool) -> u64 {
        self.shards.iter().map(|shard| shard.next_due(counts_cancelled)).min().unwrap_or(NEVER)
    }

    /// When the earliest timer is due, unless that is never.
    pub fn next_due(&self) -> Option<u64> {
        Some(self.tidy(false)).filter(|&due| due < NEVER)
    }

    /// Fires, in order, every timer whose time has come. In virtual time the environment calls it.
    pub fn fire_due(&self) {
        let Some(env) = self.env.upgrade() else { return };
        let fire_all = || context::without_waiting(|| context::with_no_hops(|| while self.fire_next(env.now()) {}));
        while catch_unwind(AssertUnwindSafe(|| context::enter(&*env, fire_all))).is_err() {
            env.fail("a timer", &Status::Panic.into());
        }
    }

    /// Returns whether any timer was due.
    fn fire_next(&self, now: u64) -> bool {
        let now = now.min(NEVER - 1);
        let first = self.shards.iter().map(|shard| (shard.earliest(), shard)).min_by_key(|&(due, _)| due);
        let Some((due, shard)) = first.filter(|&(due, _)| due <= now) else { return false };
        if let Some((timer, skipped)) = shard.take(due, now) {
            timer.fire(skipped);
        }
        true
    }

    /// Destroys what is pending and joins the thread. Later timers are refused.
    pub fn shut_down(&self) {
        let pending: Vec<_> = self.shards.iter().map(|shard| shard.close()).collect();
        let Thread { handle, .. } = std::mem::replace(&mut *self.thread.lock(), Thread { handle: None, closed: true });
        self.signal.raise();
        if let Some(thread) = handle.filter(|thread| thread.thread().id() != std::thread::current().id()) {
            // The thread has reported its panics itself.
            let _ = thread.join();
        }
        pending.into_iter().for_each(schedule::Schedule::abandon);
    }
}
