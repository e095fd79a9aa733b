//! The elastic pool that runs an environment's blocking functions, first come, first served.
//!
//! A few threads start as soon as they are wanted. Beyond those, a long queue of short calls is no reason for more, but
//! slow calls are. So while calls wait, a timer looks at the threads:
//!
//! | it finds | it adds |
//! |---|---|
//! | a call that has been blocked for a whole period | two threads, so any number of slow calls are soon all running |
//! | that the oldest call has waited long, and processors are free or nothing has moved | one, now and then |
//!
//! Invariants:
//! - While a call waits, there is a thread. One retires only under the lock, and only if no call waits.
//! - While a call waits that no idle thread has been told of, a look is due.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use super::growth::Growth;
use super::housekeeper::Housekeeper;
use super::idle::Idle;
use super::options::MAX_THREADS;
use super::tasks::task;
use super::threads::{Retired, Threads};
use crate::error::{Result, Status, at_most};
use crate::io::{BlockingFn, RunBlocking};
use crate::metrics::EnvShared;
use crate::sync::{Mutex, context};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::thread::{Signals, processors};
use crate::timer::TimerHandle;

const DEFAULT_MAX_THREADS: usize = 512;
/// At most this many start at once, or as many as there are processors.
const EAGER_THREADS: usize = 4;
const PERIOD: u64 = 5 * MILLISECOND;
const LONG_WAIT: u64 = 200 * MILLISECOND;
const RETIRE_AFTER: u64 = SECOND;

/// What a thread is running.
#[derive(Clone, Copy)]
struct Call {
    number: u64,
    began: u64,
    /// Whether threads have been added for it.
    is_replaced: bool,
}

#[derive(Default)]
struct State {
    /// Each with the time at which it came.
    waiting: VecDeque<(BlockingFn, u64)>,
    /// By the thread's index.
    running: Vec<Option<Call>>,
    begun: u64,
    last_begun_at: u64,
    /// The threads still to be started. Each new one starts the next, which keeps the timer thread free.
    wanted: usize,
    last_added_at: u64,
    is_look_due: bool,
    is_closed: bool,
    growth: Growth,
    /// The tasks that stand for threads in virtual time.
    simulated_workers: usize,
}

pub struct BlockingPool {
    env: Arc<EnvShared>,
    /// It runs the calls in virtual time.
    housekeeper: Arc<Housekeeper>,
    max_threads: usize,
    workers: OnceLock<(Arc<Threads>, Idle)>,
    /// Taken before the locks of the threads, the sleepers and the timers.
    state: Mutex<State>,
}

impl BlockingPool {
    /// A `max_threads` of 0 is the default.
    pub fn new(env: &Arc<EnvShared>, housekeeper: &Arc<Housekeeper>, max_threads: usize) -> Result<Arc<BlockingPool>> {
        at_most("max_blocking_threads", max_threads, MAX_THREADS)?;
        let pool = Arc::new(BlockingPool {
            env: env.clone(),
            housekeeper: housekeeper.clone(),
            max_threads: if max_threads == 0 { DEFAULT_MAX_THREADS } else { max_threads },
            workers: OnceLock::new(),
            state: Mutex::default(),
        });
        env.io.blocking.get_or_init(|| Arc::<BlockingPool>::downgrade(&pool));
        Ok(pool)
    }

    fn workers(&self) -> &(Arc<Threads>, Idle) {
        let threads = || Threads::named(&self.env, c"shunt-blocking", 0, Signals::Inherited);
        self.workers.get_or_init(|| (threads(), Idle::new(self.max_threads, 0)))
    }

    fn threads(&self) -> &Arc<Threads> {
        &self.workers().0
    }

    fn idle(&self) -> &Idle {
        &self.workers().1
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> Result {
        if self.threads().len() < self.max_threads {
            let pool = self.clone();
            self.threads().spawn(move |index| pool.serve(index))?;
            state.running.resize(self.threads().peak(), None);
        }
        Ok(())
    }

    fn add_wanted_thread(self: &Arc<Self>, state: &mut State) {
        if state.waiting.is_empty() || self.threads().len() == self.max_threads {
            state.wanted = 0;
        } else if state.wanted > 0 {
            // If the system refuses, the pool carries on with the threads that it has.
            state.wanted = if self.add_thread(state).is_ok() { state.wanted - 1 } else { 0 };
        }
    }

    /// Finds a thread for the waiting calls, or else sees to a look.
    fn find_help(self: &Arc<Self>, state: &mut State) {
        if state.waiting.is_empty() || state.is_closed || self.idle().notify() {
            return;
        }
        if self.threads().len() < EAGER_THREADS.min(processors()) && self.is_every_thread_in_a_call(state) {
            // As above.
            let _ = self.add_thread(state);
        }
        if !state.is_look_due && self.threads().len() < self.max_threads {
            let pool = self.clone();
            let timer = self.env.timers.call_later(PERIOD, Box::new(move || pool.look()));
            state.is_look_due = timer.map(TimerHandle::detach).is_ok();
        }
    }

    fn is_every_thread_in_a_call(&self, state: &State) -> bool {
        state.running.iter().flatten().count() == self.threads().len()
    }

    fn look(self: &Arc<Self>) {
        let (state, now) = (&mut *self.state.lock(), clock::now());
        state.is_look_due = false;
        let Some(&(_, oldest)) = state.waiting.front() else { return };
        let has_free_processor = self.threads().len() + state.wanted < processors();
        for (index, probe) in self.threads().probes().unwrap_or_default() {
            if let Some(call) = &mut state.running[index]
                && !call.is_replaced
                && now - call.began >= PERIOD
                && (has_free_processor || probe.is_blocked() != Some(false))
            {
                call.is_replaced = true;
                state.wanted += 2;
            }
        }
        if now - oldest.max(state.last_added_at) >= LONG_WAIT {
            let progress = |index: usize| state.running[index].map_or(0, |call| call.number);
            if now - state.last_begun_at >= LONG_WAIT || state.growth.is_needed(self.threads(), processors(), progress)
            {
                state.wanted += 1;
                state.last_added_at = now;
            }
        }
        self.add_wanted_thread(state);
        self.find_help(state);
    }

    fn serve(self: &Arc<Self>, index: usize) -> Retired {
        self.add_wanted_thread(&mut self.state.lock());
        let has_news = || {
            let state = self.state.lock();
            !state.waiting.is_empty() || state.is_closed
        };
        let pass_on = || {
            if has_news() {
                self.idle().notify();
            }
        };
        let mut has_idled = false;
        loop {
            let mut state = self.state.lock();
            if let Some((function, _)) = state.waiting.pop_front() {
                (state.begun, state.last_begun_at) = (state.begun + 1, clock::now());
                state.running[index] =
                    Some(Call { number: state.begun, began: state.last_begun_at, is_replaced: false });
                // This call may block, with others behind it.
                self.find_help(&mut state);
                drop(state);
                self.env.survive("a blocking function", function);
                has_idled = false;
                continue;
            }
            (state.running[index], state.waiting) = (None, VecDeque::new());
            if state.is_closed {
                return Retired::default();
            }
            if has_idled && let Some(retired) = self.threads().try_retire(index) {
                return retired;
            }
            drop(state);
            // An interpreter may have kept its lock since the last call.
            let _ = context::call_wait_hook();
            has_idled = self.idle().find(index, RETIRE_AFTER, || has_news().then_some(()), pass_on).is_none();
        }
    }

    fn serve_simulated(&self) {
        loop {
            let mut state = self.state.lock();
            let Some((function, _)) = state.waiting.pop_front() else {
                state.simulated_workers -= 1;
                return;
            };
            drop(state);
            self.env.survive("a blocking function", function);
        }
    }

    /// Waits for the calls that have been accepted, and joins the threads. The caller is none of them.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        if let Some((threads, idle)) = self.workers.get() {
            idle.notify();
            threads.join();
        }
    }
}

impl RunBlocking for BlockingPool {
    fn run(self: Arc<Self>, function: BlockingFn) -> Result {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Status::Closed.because("the environment has ended"));
        }
        if self.env.simulation.is_some() {
            state.waiting.push_back((function, 0));
            if state.simulated_workers < self.max_threads {
                state.simulated_workers += 1;
                drop(state);
                self.housekeeper.clone().defer(task(move || self.serve_simulated()));
            }
            return Ok(());
        }
        if self.threads().len() == 0 {
            self.add_thread(&mut state)?;
        }
        state.waiting.push_back((function, clock::now()));
        self.find_help(&mut state);
        Ok(())
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use super::*;
    use crate::sync::Latch;
    use crate::sys::clock::Deadline;

    const WATCHDOG: Duration = Duration::from_secs(30);

    fn with_pool(max_threads: usize, test: impl FnOnce(&EnvShared, &BlockingPool)) {
        let env = EnvShared::new(false);
        let pool = BlockingPool::new(&env, &Housekeeper::new(&env), max_threads).unwrap();
        test(&env, &pool);
        pool.close();
        env.timers.shut_down();
        assert_eq!(env.io.run_blocking(Box::new(|| {})).unwrap_err().status, Status::Closed);
    }

    fn block_threads(env: &EnvShared, count: usize) -> Arc<Latch> {
        let gate = Arc::<Latch>::default();
        for gate in vec![gate.clone(); count] {
            env.io.run_blocking(Box::new(move || assert!(gate.wait(Deadline::NEVER)))).unwrap();
        }
        gate
    }

    #[test]
    fn many_short_calls_make_few_threads() {
        with_pool(0, |env, pool| {
            let (done, all_done) = channel();
            for done in vec![done; 5000] {
                let call = move || {
                    std::thread::sleep(Duration::from_micros(1));
                    done.send(()).unwrap();
                };
                env.io.run_blocking(Box::new(call)).unwrap();
            }
            assert_eq!(all_done.iter().count(), 5000);
            // A loaded machine adds one now and then.
            assert!(pool.threads().peak() <= 32, "{}", pool.threads().peak());
        });
    }

    #[test]
    fn slow_calls_starve_no_other_and_idle_threads_end() {
        with_pool(0, |env, pool| {
            let (gate, (done, is_done)) = (block_threads(env, 200), channel());
            env.io.run_blocking(Box::new(move || done.send(()).unwrap())).unwrap();
            let outcome = is_done.recv_timeout(WATCHDOG);
            gate.set();
            outcome.unwrap();
            let watchdog = Deadline::after(30 * SECOND);
            while pool.threads().len() != 0 {
                assert!(!watchdog.has_passed());
                std::thread::sleep(Duration::from_millis(10));
            }
            let (done, is_done) = channel();
            env.io.run_blocking(Box::new(move || done.send(()).unwrap())).unwrap();
            is_done.recv_timeout(WATCHDOG).unwrap();
        });
    }

    #[test]
    fn the_cap_holds_and_closing_runs_what_was_accepted() {
        with_pool(3, |env, pool| {
            let (gate, (done, is_done)) = (block_threads(env, 3), channel());
            env.io.run_blocking(Box::new(move || done.send(()).unwrap())).unwrap();
            let early = is_done.recv_timeout(Duration::from_millis(100));
            gate.set();
            pool.close();
            assert!(early.is_err() && is_done.try_recv().is_ok() && pool.threads().peak() <= 3);
        });
    }
}
