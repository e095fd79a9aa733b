//! The mark on a message from a cancellable timer, which lets a cancel void it and a later tick merge with it.
//!
//! Invariants:
//! - A receiver begins on a tick, or finds it void, under the lock that a cancel takes.
//! - After a cancel no new firing is begun on. So the copies of one firing are all void or all handled, except at the
//!   agents that cancelled.
//! - A key is in `waiting` exactly while a periodic tick with that key is in its queue.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use crate::sync::{AtomicBool, Mutex, Relaxed};

/// A receiver's address, and the path that led to it.
type Key = (usize, usize);

struct Waiting {
    missed: u64,
    /// The firings that the waiting tick stands for.
    first: u64,
    latest: u64,
    /// Whether any of those that were merged into it had copies.
    is_copied: bool,
}

#[derive(Default)]
struct State {
    is_cancelled: bool,
    /// The addresses of the agents that have cancelled.
    cancellers: Vec<usize>,
    /// Firings are numbered from 1.
    fired: u64,
    /// The last firing that a receiver has begun on.
    begun: u64,
    /// How many ticks exist that nobody has begun on.
    outstanding: usize,
    waiting: HashMap<Key, Waiting>,
}

/// What the ticks of one timer share.
#[derive(Default)]
pub struct CancelToken(Mutex<State>);

impl CancelToken {
    pub fn cancel(&self, agent: Option<usize>) {
        let mut state = self.0.lock();
        state.is_cancelled = true;
        if let Some(agent) = agent
            && !state.cancellers.contains(&agent)
        {
            state.cancellers.push(agent);
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.lock().is_cancelled
    }

    /// Whether a cancel could still void a tick.
    pub fn has_outstanding(&self) -> bool {
        let state = self.0.lock();
        state.outstanding != 0 && !state.is_cancelled
    }
}

/// One receiver's copy of one firing.
pub struct Tick {
    token: Arc<CancelToken>,
    firing: u64,
    /// For a periodic timer, the periods that passed without a firing just before this one.
    skipped: Option<u64>,
    /// Sums up the bindings that it has passed. Ticks that reach one receiver in different ways do not merge.
    path: usize,
    /// Whether another receiver may have this firing too. Relaxed: the copy travels with the message.
    is_copied: AtomicBool,
    /// Its key in `waiting`.
    entered: Option<Key>,
}

impl Tick {
    pub fn new(token: Arc<CancelToken>, skipped: Option<u64>) -> Tick {
        let mut state = token.0.lock();
        state.fired += 1;
        state.outstanding += 1;
        let firing = state.fired;
        drop(state);
        Tick { token, firing, skipped, path: 0, is_copied: AtomicBool::new(false), entered: None }
    }

    pub(super) fn duplicate(&self) -> Tick {
        self.token.0.lock().outstanding += 1;
        self.is_copied.store(true, Relaxed);
        Tick { token: self.token.clone(), is_copied: AtomicBool::new(true), entered: None, ..*self }
    }

    /// For a tick whose receiver is gone. A periodic timer then stops.
    pub fn end_timer(&self) {
        self.token.cancel(None);
    }

    pub fn pass_through(&mut self, step: usize) {
        self.path = self.path.rotate_left(7) ^ step;
    }

    /// Returns false if the receiver has an earlier tick waiting, into which this one is then merged.
    pub fn enter(&mut self, receiver: usize) -> bool {
        let Some(skipped) = self.skipped else { return true };
        let key = (receiver, self.path);
        match self.token.0.lock().waiting.entry(key) {
            Entry::Vacant(place) => {
                place.insert(Waiting { missed: skipped, first: self.firing, latest: self.firing, is_copied: false });
                self.entered = Some(key);
                true
            }
            Entry::Occupied(mut waiting) => {
                let waiting = waiting.get_mut();
                if waiting.latest != self.firing {
                    waiting.missed += 1 + skipped;
                    waiting.latest = self.firing;
                    waiting.is_copied |= self.is_copied.load(Relaxed);
                }
                // A second copy of the same firing was sent on purpose.
                waiting.first == self.firing
            }
        }
    }

    /// Undoes `enter`.
    pub fn leave(&mut self) {
        if let Some(key) = self.entered.take() {
            self.token.0.lock().waiting.remove(&key);
        }
    }

    /// The receiver begins on the tick. Returns how many were merged into it, or `None` if a cancel has voided it.
    pub fn begin(mut self, receiver: usize) -> Option<u64> {
        let mut state = self.token.0.lock();
        let merged = self.entered.take().and_then(|key| state.waiting.remove(&key));
        let is_copied = self.is_copied.load(Relaxed) || merged.as_ref().is_some_and(|merged| merged.is_copied);
        let (missed, latest) = merged.map_or((0, self.firing), |merged| (merged.missed, merged.latest));
        if !state.is_cancelled {
            state.begun = state.begun.max(latest);
            return Some(missed);
        }
        let another_has_begun = is_copied && (self.firing..=latest).contains(&state.begun);
        (another_has_begun && !state.cancellers.contains(&receiver)).then_some(missed)
    }
}

impl Drop for Tick {
    fn drop(&mut self) {
        self.leave();
        self.token.0.lock().outstanding -= 1;
    }
}
