//! Lets a thread of the host's be the worker of a pool.
//!
//! Invariants:
//! - One thread at a time is inside `poll`. When it leaves, the demands that it kept are back in the shared queue.
//! - `announce` follows every push, the stop, and every `poll`, so waiters and the descriptor miss nothing.

use std::os::fd::RawFd;
use std::sync::Arc;

use super::pool::Pool;
use super::worker::Worker;
use crate::error::{Result, Status};
use crate::sync::{AtomicBool, Mutex, SeqCst, fence};
use crate::sync::{Event, Wait, context, wait};
use crate::sys::ReadinessFd;
use crate::sys::clock::Deadline;
use crate::sys::thread::ThreadId;

/// A poll ends after this many demands, so that agents which keep each other busy cannot hold the host's loop.
const MAX_POLL: usize = 1024;

pub struct Host {
    /// The creator, and then whoever ran it last.
    thread: Mutex<ThreadId>,
    /// SeqCst: pairs with the fence in `Event::enlist`.
    is_running: AtomicBool,
    pub waiters: Event,
    readiness: ReadinessFd,
}

impl Host {
    pub fn new() -> Host {
        let thread = Mutex::new(ThreadId::current());
        Host {
            thread,
            is_running: AtomicBool::new(false),
            waiters: Event::default(),
            readiness: ReadinessFd::default(),
        }
    }

    pub fn is_on_this_thread(&self) -> bool {
        *self.thread.lock() == ThreadId::current()
    }

    pub fn announce(&self, pool: &Pool) {
        // Of a push and the first request for the descriptor, one sees the other: both pass this fence.
        fence(SeqCst);
        self.readiness.update(|| pool.has_work() || pool.stopping.is_set());
        self.waiters.notify_all();
    }

    pub fn descriptor(&self, pool: &Pool) -> Result<RawFd> {
        self.readiness.descriptor().inspect(|_| self.announce(pool))
    }

    /// Whether `poll` would run something.
    pub fn is_ready(&self, pool: &Pool) -> bool {
        !self.is_running.load(SeqCst) && pool.has_work()
    }

    /// Runs ready demands while `go_on`, and returns how many; `None` if the pool is being run already.
    pub fn poll(&self, pool: &Arc<Pool>, go_on: impl Fn() -> bool) -> Option<usize> {
        if self.is_running.swap(true, SeqCst) {
            return None;
        }
        *self.thread.lock() = ThreadId::current();
        let (worker, mut ran) = (Worker::new(pool, 0), 0);
        worker.work(|| {
            let Some(first) = worker.next(None) else { return };
            context::with_no_hops(|| {
                worker.run(first, || {
                    ran += 1;
                    ran < MAX_POLL && go_on()
                });
            });
        });
        worker.leave();
        self.is_running.store(false, SeqCst);
        self.announce(pool);
        Some(ran)
    }

    /// Runs demands for `duration`, or until the environment ends.
    pub fn run(&self, pool: &Arc<Pool>, duration: u64) -> Result<usize> {
        if pool.stopping.is_set() {
            return Err(Status::Closed.because("the environment has ended"));
        }
        let deadline = Deadline::after(duration);
        let poll = || self.poll(pool, || duration == 0 || !deadline.has_passed());
        let mut ran = poll().ok_or_else(|| Status::WrongContext.because("the host dispatcher is being run already"))?;
        let has_news = || self.is_ready(pool) || pool.stopping.is_set();
        while !deadline.has_passed()
            && wait([&self.waiters], Wait::until(deadline).spinning(0), || has_news().then_some(())).is_ok()
            && !pool.stopping.is_set()
        {
            ran += poll().unwrap_or(0);
        }
        Ok(ran)
    }
}
