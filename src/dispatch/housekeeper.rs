//! Work that must not run inside a handler: ending coops, joining threads, destroying dispatchers.
//!
//! One thread waits for tasks. While tasks wait behind busy threads, a monitor thread exists, and adds threads in place
//! of those that block or fall behind. All but one retire soon after, so nothing wakes while there is nothing to do.
//!
//! Invariants:
//! - Each task runs exactly once. After `close` tasks run on the spot.
//! - No task waits unwatched. Whoever queues a task, stops being idle or stops monitoring makes that SeqCst write, and
//!   then looks at the other two.

use std::sync::Arc;

use super::growth::Growth;
use super::pace::{NAP, Pace, Share};
use super::tasks::{Task, Tasks};
use super::threads::{Retired, Threads};
use crate::error::Result;
use crate::metrics::EnvShared;
use crate::sync::context::{self, Scope, address_of};
use crate::sync::{AtomicBool, AtomicUsize, Event, Job, Latch, SeqCst, Wait, fence, wait};
use crate::sys::clock::{self, Deadline, MILLISECOND, NEVER};
use crate::sys::thread::{Signals, processors};

const MONITOR_PERIOD: u64 = MILLISECOND / 2;
/// Tasks that compute get another thread once none has started for this many periods.
const STALLED_PERIODS: u32 = 100;
/// From this many tasks in a period on, they count as quick.
const QUICK: u64 = 16;
/// For slow tasks, it keeps at most this many threads running.
const MOST_RUNNING: usize = 4;
const RETIRE_AFTER: u64 = 20 * MILLISECOND;
/// With more tasks waiting than this, whoever makes more of them is slowed down.
const LONG_BACKLOG: usize = 32;

/// What the monitor has seen since the threads last caught up.
#[derive(Default)]
struct Backlog {
    periods: u64,
    started: u64,
}

impl Backlog {
    fn add_period(&mut self, started: u64) {
        (self.periods, self.started) = (self.periods + 1, self.started + started);
    }

    /// `None` while one thread may yet catch up.
    fn tasks_per_period(&self) -> Option<u64> {
        (self.periods >= 20).then(|| self.started / self.periods)
    }
}

pub struct Housekeeper {
    env: Arc<EnvShared>,
    tasks: Tasks,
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
    /// It has no thread until `add_thread`. In virtual time it never has one, and each task is a step.
    pub fn new(env: &Arc<EnvShared>) -> Arc<Housekeeper> {
        let (tasks, busy, has_monitor, has_news, closed) = Default::default();
        let threads = Threads::named(env, c"shunt-env", 1, Signals::Inherited);
        let monitor = Threads::named(env, c"shunt-monitor", 0, Signals::Blocked);
        let env = env.clone();
        Arc::new(Housekeeper { env, tasks, busy, has_monitor, has_news, closed, threads, monitor })
    }

    pub fn add_thread(self: &Arc<Self>) -> Result {
        let keeper = self.clone();
        self.threads.spawn(move |index| keeper.serve(index))
    }

    fn serve(self: &Arc<Self>, index: usize) -> Retired {
        let mut pace = Pace::default();
        while !self.closed.is_set() {
            let deadline = Deadline::after(if self.threads.len() > 1 { RETIRE_AFTER } else { NEVER });
            let has_news = || (!self.tasks.is_empty() || self.closed.is_set()).then_some(());
            if wait([&self.has_news, &self.closed.event], Wait::until(deadline), has_news).is_ok() {
                self.busy.fetch_add(1, SeqCst);
                let (mut share, mut is_surplus) = (Share::default(), false);
                let ran = self.run_waiting(|| {
                    is_surplus =
                        share.is_one_of_several(&self.tasks) && self.busy.load(SeqCst) > self.enough_for_quick();
                    !is_surplus
                });
                if !is_surplus {
                    if !pace.should_nap(ran, clock::now()) {
                        continue;
                    }
                    // Idle threads would take the stream over from one that naps.
                    if self.threads.len() <= self.busy.load(SeqCst) + 1 {
                        self.closed.wait(Deadline::after(NAP));
                        continue;
                    }
                }
            }
            if let Some(retired) = self.threads.try_retire(index) {
                self.find_help();
                return retired;
            }
        }
        Retired::default()
    }

    pub fn defer(self: &Arc<Self>, task: Arc<dyn Task>) {
        self.tasks.push(task);
        // Of this and `close`, one sees the other.
        fence(SeqCst);
        if self.closed.is_set() {
            self.tasks.drain().for_each(Task::run);
        } else if let Some(simulation) = &self.env.simulation {
            simulation.schedule(self.clone());
        } else {
            self.find_help();
        }
    }

    /// For a thread that has counted itself as busy. It asks `go_on` after each task, and returns how many it ran.
    fn run_waiting(self: &Arc<Self>, mut go_on: impl FnMut() -> bool) -> u64 {
        let mut ran = 0;
        context::enter(&**self, || {
            for task in self.tasks.drain() {
                ran += 1;
                // This task may block, with others behind it.
                self.find_help();
                self.env.survive("housekeeping", || task.run());
                if !go_on() {
                    break;
                }
            }
        });
        self.busy.fetch_sub(1, SeqCst);
        if self.closed.is_set() {
            self.has_news.notify_all();
        }
        ran
    }

    /// Threads that shared a queue of quick tasks would mostly wait for each other.
    fn enough_for_quick(&self) -> usize {
        self.tasks.ready_queues().min(processors() / 2).max(1)
    }

    fn is_short_of_threads(&self) -> bool {
        !self.tasks.is_empty() && self.busy.load(SeqCst) >= self.threads.len()
    }

    /// Sees to it that waiting tasks have an idle thread, or the monitor.
    fn find_help(self: &Arc<Self>) {
        if self.tasks.is_empty() || self.env.simulation.is_some() {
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
        let (mut growth, mut last_started, mut stalled_periods, mut backlog) =
            (Growth::default(), 0, 0, Backlog::default());
        let mut retirement = Deadline::after(RETIRE_AFTER);
        while !self.closed.wait(Deadline::after(MONITOR_PERIOD)) {
            let before = std::mem::replace(&mut last_started, self.tasks.taken());
            let started = last_started - before;
            stalled_periods = if started != 0 { 0 } else { stalled_periods + 1 };
            if self.is_short_of_threads() {
                retirement = Deadline::after(RETIRE_AFTER);
                backlog.add_period(started);
                let is_needed = match backlog.tasks_per_period() {
                    Some(..QUICK) => growth.is_needed(&self.threads, processors().min(MOST_RUNNING), |_| 0),
                    _ if started < QUICK => growth.is_needed(&self.threads, 1, |_| 0),
                    Some(_) => self.threads.len() < self.enough_for_quick(),
                    None => false,
                };
                if stalled_periods >= STALLED_PERIODS || is_needed {
                    stalled_periods = 0;
                    if self.add_thread().is_err() {
                        growth.pause(RETIRE_AFTER);
                    }
                }
                continue;
            }
            backlog = Backlog::default();
            if retirement.has_passed() {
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
        if self.tasks.len() > LONG_BACKLOG && self.env.simulation.is_none() && !context::holds_up(self) {
            self.closed.wait(Deadline::after(MILLISECOND));
        }
    }

    /// Returns once every other task has ended.
    pub fn close(self: &Arc<Self>) {
        let own = usize::from(context::holds_up(&**self));
        let others_have_ended = || (self.busy.load(SeqCst) <= own).then_some(());
        self.closed.set();
        self.busy.fetch_add(1, SeqCst);
        self.run_waiting(|| true);
        let _ = wait([&self.has_news], Wait::on_clock(self.env.wait_clock(), Deadline::NEVER), others_have_ended);
    }

    /// Waits for the threads, once closed. Every caller waits.
    pub fn join(&self) {
        self.monitor.join();
        self.threads.join();
    }
}

/// Each task has scheduled one of these, so a task that blocks holds up no other.
impl Job for Housekeeper {
    fn run(self: Arc<Self>) {
        self.busy.fetch_add(1, SeqCst);
        self.run_waiting(|| false);
    }
}

impl Scope for Housekeeper {
    fn holds_up(&self, address: usize) -> bool {
        address == address_of(self) || self.env.holds_up(address)
    }
}
