//! Work that must not run inside a handler: ending coops, joining threads, destroying dispatchers.
//!
//! Invariant: chores run one at a time and in order, each exactly once. After `close` they run on the spot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::worker::survive;
use crate::error::Result;
use crate::metrics::EnvShared;
use crate::sync::Mutex;
use crate::sync::{Event, Latch, Wait, context, wait};
use crate::sys::clock::Deadline;
use crate::sys::thread;

pub type Chore = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    waiting: VecDeque<Chore>,
    is_running: bool,
    is_closed: bool,
    thread: Option<JoinHandle<()>>,
    is_joining: bool,
}

pub struct Chores {
    env: Arc<EnvShared>,
    state: Mutex<State>,
    pub waiters: Event,
    joined: Latch,
}

impl Chores {
    pub fn new(env: &Arc<EnvShared>) -> Arc<Chores> {
        let (waiters, joined) = (Event::default(), Latch::default());
        Arc::new(Chores { env: env.clone(), state: Mutex::default(), waiters, joined })
    }

    pub fn start(self: &Arc<Self>) -> Result {
        let chores = self.clone();
        let body = move || {
            let is_closed = || chores.state.lock().is_closed;
            while !is_closed() {
                let has_news = || (chores.is_ready() || is_closed()).then_some(());
                let _ = wait([&chores.waiters], Wait::until(Deadline::NEVER), has_news);
                chores.poll();
            }
        };
        self.state.lock().thread = Some(thread::spawn("shunt-env", 0, body)?);
        Ok(())
    }

    pub fn defer(&self, chore: Chore) {
        let mut state = self.state.lock();
        if state.is_closed {
            drop(state);
            return chore();
        }
        state.waiting.push_back(chore);
        drop(state);
        self.waiters.notify_all();
    }

    /// Whether `poll` would run something.
    pub fn is_ready(&self) -> bool {
        let state = self.state.lock();
        !state.is_running && !state.waiting.is_empty()
    }

    /// Runs the waiting chores, unless someone is at it already. Returns whether it did.
    pub fn poll(&self) -> bool {
        let mut state = self.state.lock();
        if state.is_running || state.waiting.is_empty() {
            return false;
        }
        state.is_running = true;
        drop(state);
        self.drain(|state| state.is_running = false);
        true
    }

    /// For the last chore.
    pub fn close(&self) {
        self.drain(|state| state.is_closed = true);
        self.waiters.notify_all();
    }

    /// Calls `finish` in step with finding no chore left.
    fn drain(&self, finish: impl Fn(&mut State)) {
        let next = || {
            let mut state = self.state.lock();
            state.waiting.pop_front().or_else(|| {
                finish(&mut state);
                None
            })
        };
        context::enter(&*self.env, || {
            while let Some(chore) = next() {
                survive(&self.env, "housekeeping", chore);
            }
        });
    }

    /// Waits for the thread, once closed. Every caller waits.
    pub fn join(&self) {
        let mut state = self.state.lock();
        let (thread, is_late) = (state.thread.take(), std::mem::replace(&mut state.is_joining, true));
        drop(state);
        if is_late {
            self.joined.wait(Deadline::NEVER);
        } else {
            // The thread has reported its own panics.
            drop(thread.map(JoinHandle::join));
            self.joined.set();
        }
    }
}
