//! What a pool needs when a thread of the host's is its worker.
//!
//! Invariant: `announce` follows every push, the stop, and every `run_alone`, so waiters and the descriptor miss
//! nothing.

use std::sync::Arc;

use super::host_tasks::HostTasks;
use crate::sync::context::thread_number;
use crate::sync::{AtomicBool, AtomicUsize, Event, Relaxed, SeqCst, fence};
use crate::sys::ReadinessFd;

pub struct Host {
    /// The creator, and then whoever ran it last. Relaxed: a thread only asks whether it is itself.
    thread: AtomicUsize,
    /// SeqCst: pairs with the fence in `Event::listen`.
    is_running: AtomicBool,
    pub has_news: Event,
    pub readiness: ReadinessFd,
    pub tasks: Arc<HostTasks>,
}

impl Host {
    pub fn new() -> Host {
        let (is_running, has_news, readiness) = Default::default();
        let tasks = Arc::<HostTasks>::default();
        tasks.claim();
        Host { thread: AtomicUsize::new(thread_number()), is_running, has_news, readiness, tasks }
    }

    pub fn is_on_this_thread(&self) -> bool {
        self.thread.load(Relaxed) == thread_number()
    }

    pub fn is_running(&self) -> bool {
        self.is_running.load(SeqCst)
    }

    pub fn announce(&self, is_readable: impl FnOnce() -> bool) {
        // Of a push and the first request for the descriptor, one sees the other: both pass this fence.
        fence(SeqCst);
        self.readiness.update(is_readable);
        self.has_news.notify_all();
    }

    /// Runs `body` as the host's thread, unless a thread is in here already.
    pub fn run_alone<R>(&self, body: impl FnOnce() -> R) -> Option<R> {
        if self.is_running.swap(true, SeqCst) {
            return None;
        }
        if !self.is_on_this_thread() {
            self.thread.store(thread_number(), Relaxed);
            self.tasks.claim();
        }
        let result = body();
        self.is_running.store(false, SeqCst);
        Some(result)
    }
}
