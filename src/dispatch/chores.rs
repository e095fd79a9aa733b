//! Work that must not run inside a handler: ending coops, joining threads, destroying dispatchers.
//!
//! Invariant: chores run one at a time and in order, each exactly once. After `close` they run on the spot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::worker::{Servant, survive};
use crate::error::Result;
use crate::heap::Trimmer;
use crate::ledger::Ledger;
use crate::sys::clock::Deadline;
use crate::sys::sync::Mutex;
use crate::sys::thread;
use crate::wait::{Latch, Waiters, block_until};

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
    ledger: Arc<Ledger>,
    state: Mutex<State>,
    pub waiters: Waiters,
    joined: Latch,
}

impl Chores {
    pub fn new(ledger: &Arc<Ledger>) -> Arc<Chores> {
        let (waiters, joined) = (Waiters::default(), Latch::default());
        Arc::new(Chores { ledger: ledger.clone(), state: Mutex::default(), waiters, joined })
    }

    pub fn start(self: &Arc<Self>) -> Result {
        let chores = self.clone();
        let body = move || {
            let is_closed = || chores.state.lock().is_closed;
            let mut trimmer = Trimmer::default();
            while !is_closed() {
                let lists = [&chores.waiters].into_iter().chain(trimmer.waiters());
                block_until(lists, trimmer.deadline(), || chores.is_ready() || is_closed() || trimmer.has_news());
                chores.poll();
                trimmer.poll();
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
        self.waiters.wake_all();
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
        self.waiters.wake_all();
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
        Servant::serve(&self.ledger, || {
            while let Some(chore) = next() {
                survive(&self.ledger, "housekeeping", chore);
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
