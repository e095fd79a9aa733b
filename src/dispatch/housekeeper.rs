//! Work that must not run inside a handler: ending coops, joining threads, destroying dispatchers.
//!
//! One thread waits for tasks. While tasks wait behind busy threads, a monitor thread exists, and adds threads in place
//! of those that block. All but one retire soon after, so nothing wakes while there is nothing to do.
//!
//! Invariants:
//! - Each task runs exactly once. After `close` tasks run on the spot.
//! - No task waits unwatched. Whoever queues a task, stops being idle or stops monitoring makes that SeqCst write, and
//!   then looks at the other two.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::growth::Growth;
use super::threads::{Retired, Threads};
use crate::error::Result;
use crate::metrics::EnvShared;
use crate::sync::context::{self, Scope, address_of};
use crate::sync::{AtomicBool, AtomicUsize, Counter, Event, Latch, SeqCst, Wait, fence, wait};
use crate::sys::clock::{Deadline, MILLISECOND, NEVER};
use crate::sys::thread::{Signals, processors};

pub type Task = Box<dyn FnOnce() + Send>;

const MONITOR_PERIOD: u64 = MILLISECOND / 2;
/// Tasks that compute get another thread once none has started for this many periods.
const STALLED_PERIODS: u32 = 100;
/// With tasks waiting, it keeps at most this many threads running.
const MOST_RUNNING: usize = 4;
const RETIRE_AFTER: u64 = 20 * MILLISECOND;
/// With more tasks waiting than this, whoever makes more of them is slowed down.
const LONG_BACKLOG: usize = 32;

pub struct Housekeeper {
    env: Arc<EnvShared>,
    sender: Sender<Task>,
    tasks: Receiver<Task>,
    started: Counter,
    /// The threads that are running tasks. SeqCst: pairs with the fence in `Event::listen`.
    busy: AtomicUsize,
    has_monitor: AtomicBool,
    /// A task has come, or a thread has run out of them.
    pub has_news: Event,
    closed: Latch,
    threads: Arc<Threads>,
    monitor: Arc<Threads>,
}

impl Housekeeper {
    /// It has no thread until `add_thread`. In virtual time it never has one, and waiting threads call `poll`.
    pub fn new(env: &Arc<EnvShared>) -> Arc<Housekeeper> {
        let (sender, tasks) = crossbeam_channel::unbounded();
        let (started, busy, has_monitor, has_news, closed) = Default::default();
        let threads = Threads::named(env, c"shunt-env", 1, Signals::Inherited);
        let monitor = Threads::named(env, c"shunt-monitor", 0, Signals::Blocked);
        let env = env.clone();
        Arc::new(Housekeeper { env, sender, tasks, started, busy, has_monitor, has_news, closed, threads, monitor })
    }

    pub fn add_thread(self: &Arc<Self>) -> Result {
        let keeper = self.clone();
        self.threads.spawn(move |index| keeper.serve(index))
    }

    fn serve(self: &Arc<Self>, index: usize) -> Retired {
        while !self.closed.is_set() {
            let deadline = Deadline::after(if self.threads.len() > 1 { RETIRE_AFTER } else { NEVER });
            let has_news = || (!self.tasks.is_empty() || self.closed.is_set()).then_some(());
            if wait([&self.has_news, &self.closed.event], Wait::until(deadline), has_news).is_ok() {
                self.busy.fetch_add(1, SeqCst);
                self.run_waiting();
            } else if let Some(retired) = self.threads.try_retire(index) {
                self.find_help();
                return retired;
            }
        }
        Retired::default()
    }

    pub fn defer(self: &Arc<Self>, task: Task) {
        self.sender.send(task).expect("the receiver is a field beside the sender");
        // Of this and `close`, one sees the other.
        fence(SeqCst);
        if self.closed.is_set() {
            self.tasks.try_iter().for_each(|task| task());
        } else if self.env.manual_clock.is_some() {
            self.has_news.notify_all();
        } else {
            self.find_help();
        }
    }

    /// For a thread that has counted itself as busy.
    fn run_waiting(self: &Arc<Self>) {
        context::enter(&**self, || {
            for task in self.tasks.try_iter() {
                self.started.add(1);
                // This task may block, with others behind it.
                self.find_help();
                self.env.survive("housekeeping", task);
            }
        });
        self.busy.fetch_sub(1, SeqCst);
        if self.closed.is_set() || self.env.manual_clock.is_some() {
            self.has_news.notify_all();
        }
    }

    fn is_short_of_threads(&self) -> bool {
        !self.tasks.is_empty() && self.busy.load(SeqCst) >= self.threads.len()
    }

    /// Sees to it that waiting tasks have an idle thread, or the monitor.
    fn find_help(self: &Arc<Self>) {
        if self.tasks.is_empty() || self.env.manual_clock.is_some() {
            return;
        }
        self.has_news.notify_one();
        if self.is_short_of_threads() && !self.has_monitor.load(SeqCst) && !self.has_monitor.swap(true, SeqCst) {
            let keeper = self.clone();
            if self.monitor.spawn(move |index| keeper.monitor(index)).is_err() {
                // The next task tries again.
                self.has_monitor.store(false, SeqCst);
            }
        }
    }

    fn monitor(self: &Arc<Self>, index: usize) -> Retired {
        let (mut growth, mut last_started, mut stalled_periods) = (Growth::default(), 0, 0);
        let mut retirement = Deadline::after(RETIRE_AFTER);
        while !self.closed.wait(Deadline::after(MONITOR_PERIOD)) {
            let has_progressed = std::mem::replace(&mut last_started, self.started.get()) != last_started;
            stalled_periods = if has_progressed { 0 } else { stalled_periods + 1 };
            if self.is_short_of_threads() {
                retirement = Deadline::after(RETIRE_AFTER);
                let enough = processors().min(MOST_RUNNING);
                if stalled_periods >= STALLED_PERIODS || growth.is_needed(&self.threads, enough, |_| 0) {
                    stalled_periods = 0;
                    if self.add_thread().is_err() {
                        growth.pause(RETIRE_AFTER);
                    }
                }
            } else if retirement.has_passed() {
                self.has_monitor.store(false, SeqCst);
                if !self.is_short_of_threads() || self.has_monitor.swap(true, SeqCst) {
                    break;
                }
            }
        }
        self.monitor.try_retire(index).unwrap_or_default()
    }

    /// Call this before starting a thread that a task will have to join. Otherwise threads that are wanted only briefly
    /// could be made faster than they are joined, without end.
    pub fn let_catch_up(&self) {
        if self.tasks.len() > LONG_BACKLOG && self.env.manual_clock.is_none() && !context::holds_up(self) {
            self.closed.wait(Deadline::after(MILLISECOND));
        }
    }

    /// Whether `poll` would run something.
    pub fn is_ready(&self) -> bool {
        self.busy.load(SeqCst) == 0 && !self.tasks.is_empty()
    }

    /// In virtual time, runs the waiting tasks, unless another thread is at it already. Returns whether it did.
    pub fn poll(self: &Arc<Self>) -> bool {
        let is_first = !self.tasks.is_empty() && self.busy.compare_exchange(0, 1, SeqCst, SeqCst).is_ok();
        if is_first {
            self.run_waiting();
        }
        is_first
    }

    /// Returns once every other task has ended.
    pub fn close(self: &Arc<Self>) {
        let own = usize::from(context::holds_up(&**self));
        let others_have_ended = || (self.busy.load(SeqCst) <= own).then_some(());
        self.closed.set();
        self.busy.fetch_add(1, SeqCst);
        self.run_waiting();
        let _ = wait([&self.has_news], Wait::until(Deadline::NEVER), others_have_ended);
    }

    /// Waits for the threads, once closed. Every caller waits.
    pub fn join(&self) {
        self.monitor.join();
        self.threads.join();
    }
}

impl Scope for Housekeeper {
    fn holds_up(&self, address: usize) -> bool {
        address == address_of(self) || self.env.holds_up(address)
    }
}
