//! Delayed and periodic messages and calls, and the clock that they go by.
//!
//! Invariants:
//! - One thread fires an environment's timers, in order, never early, with no lock held and without waiting for room.
//! - While that thread sleeps, `alarm` is when it wakes. Whoever adds an earlier timer wakes it.
//! - Each thread adds to one shard. The clock is read before the shards are compared, so a timer is not passed by one
//!   that was started after it and is due later. Virtual time, where many are due at once, has a single shard.

#![forbid(unsafe_code)]

mod early_wake;
mod handle;
mod schedule;
mod shard;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use early_wake::EarlyWake;
pub use handle::{Call, Timer, TimerHandle, TimerRef};
use handle::{Periodic, TimerState};
use shard::Shard;

use crate::error::{Result, Status};
use crate::message::Envelope;
use crate::sync::{AtomicBool, AtomicU64, Mutex, Relaxed, Scope, Signal, VirtualClock, context};
use crate::sys::clock::{self, NEVER};
use crate::sys::thread;

const MOST_SHARDS: usize = 32;
/// With this long to its alarm, the timer thread has time for other work.
const TIME_TO_SPARE: u64 = clock::MILLISECOND;

/// Timers that are due are taken this many at a time, so that those who add to a shard keep its cache lines for longer.
const BATCH: usize = 64;

/// An mbox, as a timer sees it.
pub trait Destination: Send + Sync {
    /// Takes the message. A refusal becomes a dead letter.
    fn fire(&self, message: &mut Envelope);

    /// Whether no tick can ever reach a receiver again.
    fn has_ended(&self) -> bool;
}

/// The environment, as its timers see it.
pub trait TimerOwner: Scope + Send + Sync {
    fn timers(&self) -> &Timers;

    fn report_panic(&self);

    fn spawn_thread(self: Arc<Self>, name: &str, body: Box<dyn FnOnce() + Send>) -> Result<JoinHandle<()>>;
}

/// The timers of one environment.
pub struct Timers {
    owner: Weak<dyn TimerOwner>,
    virtual_clock: Option<Arc<VirtualClock>>,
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

/// Timers of one shard that are being fired.
#[derive(Default)]
struct Batch<'a> {
    shard: Option<&'a Shard>,
    due: VecDeque<(u64, TimerRef)>,
    /// Those that can be started again.
    spent: Vec<TimerRef>,
}

impl Timers {
    /// Starts no thread until a timer needs it, and none in virtual time.
    pub fn new(owner: Weak<dyn TimerOwner>, virtual_clock: Option<Arc<VirtualClock>>) -> Timers {
        let (is_virtual, signal) = (virtual_clock.is_some(), Arc::<Signal>::default());
        let shards = if is_virtual { 1 } else { (2 * thread::processors()).next_power_of_two().min(MOST_SHARDS) };
        Timers {
            owner,
            virtual_clock,
            shards: (0..shards).map(|_| Shard::new(signal.clone())).collect(),
            alarm: AtomicU64::new(0),
            signal,
            needs_thread: AtomicBool::new(!is_virtual),
            thread: Mutex::default(),
        }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.virtual_clock.as_deref().map_or_else(clock::now, VirtualClock::now)
    }

    /// Sends once and for good. The message stays with the caller on an error.
    pub fn send_later(&self, to: Arc<dyn Destination>, message: &mut Envelope, delay: u64) -> Result {
        self.add(self.due_after(delay), false, || TimerState::Once { to, message: message.take() }).map(drop)
    }

    /// Sends after `delay`, and then every `period` unless that is 0. The message stays with the caller on an error.
    /// The result counts as one handle.
    #[inline]
    pub fn start(&self, to: Arc<dyn Destination>, message: &mut Envelope, delay: u64, period: u64) -> Result<TimerRef> {
        let due = self.due_after(delay);
        if period == 0 {
            return self.add(due, true, || TimerState::Once { to, message: message.take() });
        }
        if !message.is_shared() && !message.payload().is_null() {
            return Err(Status::Invalid.because("a periodic timer cannot repeat a mutable message; share it first"));
        }
        message.share();
        self.add(due, true, || {
            let periodic = Periodic { to, message: message.take(), period, token: Arc::default() };
            TimerState::Periodic(Arc::new(periodic))
        })
    }

    /// Calls on the timer thread, where nothing may wait. A cancel does not stop a call that has just been taken up.
    pub fn call_later(&self, delay: u64, call: Call) -> Result<TimerHandle> {
        self.call_at(self.due_after(delay), &mut Some(call))
    }

    /// Takes the call only on success.
    pub fn call_at(&self, due: u64, call: &mut Option<Call>) -> Result<TimerHandle> {
        let state = || call.take().map_or(TimerState::Ended, TimerState::Call);
        self.add(due, false, state).map(|timer| TimerHandle(Some(timer)))
    }

    #[inline(always)]
    fn own_shard(&self) -> &Arc<Shard> {
        &self.shards[context::thread_number() & (self.shards.len() - 1)]
    }

    /// The time for a timer that is about to be started.
    #[inline(always)]
    fn due_after(&self, delay: u64) -> u64 {
        let now = self.now();
        let lateness = now.saturating_sub(self.own_shard().earliest());
        if lateness > delay && self.virtual_clock.is_none() {
            self.own_shard().hold_back(now, lateness);
        }
        clock::after(now, delay)
    }

    /// Calls `state` only on success.
    #[inline(always)]
    fn add(&self, due: u64, has_ticks: bool, state: impl FnOnce() -> TimerState) -> Result<TimerRef> {
        if self.needs_thread.load(Relaxed) {
            self.spawn()?;
        }
        let timer = self.own_shard().add(due, |timer| timer.arm(has_ticks, state))?;
        if due < self.alarm.load(Relaxed) {
            self.alarm.store(0, Relaxed);
            self.signal.raise();
        }
        Ok(timer)
    }

    #[cold]
    fn spawn(&self) -> Result {
        let owner = self.owner.upgrade().ok_or(Status::Closed)?;
        let mut thread = self.thread.lock();
        if thread.closed {
            return Err(Status::Closed.into());
        }
        if thread.handle.is_none() {
            thread.handle = Some(owner.clone().spawn_thread("shunt-timer", Box::new(move || owner.timers().serve()))?);
            self.needs_thread.store(false, Relaxed);
        }
        Ok(())
    }

    fn serve(&self) {
        thread::sharpen_timers();
        let (mut woken, mut early_wake) = (false, EarlyWake::default());
        while !self.thread.lock().closed {
            self.alarm.store(0, Relaxed);
            self.fire_due();
            self.alarm.store(NEVER, Relaxed);
            // A timer that woke the thread sets the alarm even if it is cancelled by now. Otherwise each of a series of
            // short-lived timeouts would wake it again.
            let has_garbage = self.tidy(!woken);
            let alarm = self.earliest().0;
            self.alarm.store(alarm, Relaxed);
            let has_time = alarm > clock::now() + TIME_TO_SPARE;
            let wants_spares = has_time && self.shards.iter().filter(|shard| shard.restock()).count() != 0;
            if !has_garbage && !wants_spares {
                woken = early_wake.sleep(&self.signal, alarm);
            }
        }
    }

    /// Removes some cancelled timers from each shard, and returns whether there may be more.
    fn tidy(&self, also_first: bool) -> bool {
        self.shards.iter().filter(|shard| shard.tidy(also_first)).count() != 0
    }

    fn earliest(&self) -> (u64, &Shard) {
        let firsts = self.shards.iter().map(|shard| (shard.earliest(), &**shard));
        firsts.min_by_key(|&(due, _)| due).expect("there is a shard")
    }

    /// When the earliest timer is due, unless that is never.
    pub fn next_due(&self) -> Option<u64> {
        while self.tidy(true) {}
        Some(self.earliest().0).filter(|&due| due < NEVER)
    }

    /// Fires, in order, every timer whose time has come. In virtual time the environment calls it.
    pub fn fire_due(&self) {
        let Some(owner) = self.owner.upgrade() else { return };
        // It outlasts a panic, so that the rest of a batch still fires.
        let mut batch = Batch::default();
        let mut fire_all =
            || context::without_waiting(|| context::with_no_hops(|| while self.fire_batch(&mut batch) {}));
        while catch_unwind(AssertUnwindSafe(|| context::enter(&*owner, &mut fire_all))).is_err() {
            owner.report_panic();
        }
    }

    /// Returns whether any timer was due.
    fn fire_batch<'a>(&'a self, batch: &mut Batch<'a>) -> bool {
        let now = self.now().min(NEVER - 1);
        if batch.due.is_empty() {
            let (earliest, shard) = self.earliest();
            if earliest > now {
                return false;
            }
            let others = self.shards.iter().filter(|other| !std::ptr::eq(&***other, shard));
            let latest = others.map(|other| other.earliest()).fold(now, u64::min).max(earliest);
            // In virtual time, what a timer leads to may look at the schedule.
            let most = if self.virtual_clock.is_some() { 1 } else { BATCH };
            if batch.shard.replace(shard).is_some_and(|last| !std::ptr::eq(last, shard)) {
                batch.spent.clear();
            }
            shard.take_due(latest, most, &mut batch.spent, |due, timer| batch.due.push_back((due, timer)));
            batch.spent.clear();
        }
        while let Some(((due, timer), shard)) = batch.due.pop_front().zip(batch.shard) {
            timer.fire(due, now, |next| {
                if !shard.repeat(next, timer.clone()) {
                    timer.end();
                }
            });
            if timer.is_unique() && !timer.is_pending() {
                batch.spent.push(timer);
            }
        }
        true
    }

    /// Destroys what is pending and joins the thread. Later timers are refused.
    pub fn shut_down(&self) {
        let pending: Vec<_> = self.shards.iter().map(|shard| shard.close()).collect();
        let Thread { handle, .. } = std::mem::replace(&mut *self.thread.lock(), Thread { handle: None, closed: true });
        self.signal.raise();
        if let Some(thread) = handle
            && thread.thread().id() != std::thread::current().id()
        {
            // The thread has reported its panics itself.
            let _ = thread.join();
        }
        pending.into_iter().flatten().for_each(|timer| timer.end());
    }
}
