//! Waiting for descriptors, and the way to an environment's threads for blocking functions.
//!
//! A pool whose agents wait for descriptors has a poller of its own, in which an idle worker sleeps. All other waits go
//! to the environment's shared poller, which has a thread, except in virtual time. Nothing exists before its first use.

#![forbid(unsafe_code)]

mod interest;
mod poller;
#[cfg_attr(feature = "loom", path = "selector_model.rs")]
mod selector;
mod shard;
#[cfg(all(test, not(feature = "loom")))]
mod tests;

use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

pub use interest::Interest;
pub use poller::{Poller, Polling, Ready};
pub use shard::FdWait;

use crate::error::{Result, Status};
use crate::sync::Mutex;
use crate::sys::clock::Deadline;
use crate::sys::thread::processors;

/// Each poller takes three descriptors, which a program with a thread for each agent could not spare.
const LEAST_POOL_POLLERS: usize = 16;

pub type BlockingFn = Box<dyn FnOnce() + Send>;

/// What runs an environment's blocking functions.
pub trait RunBlocking: Send + Sync {
    fn run(self: Arc<Self>, function: BlockingFn) -> Result;
}

/// The environment, as its pollers see it.
pub trait IoOwner: Send + Sync {
    /// Starts a thread that calls `serve`, and again after a panic.
    fn spawn_poller(self: Arc<Self>, serve: Box<dyn Fn() + Send>) -> Result<JoinHandle<()>>;
}

#[derive(Default)]
struct State {
    thread: Option<JoinHandle<()>>,
    /// The pollers of pools, of which some may have been closed.
    of_pools: Vec<Weak<Poller>>,
    is_closed: bool,
}

pub struct Io {
    /// `None` in virtual time.
    owner: Option<Weak<dyn IoOwner>>,
    /// Set under the lock of `state`.
    shared: OnceLock<Arc<Poller>>,
    state: Mutex<State>,
    pub blocking: OnceLock<Weak<dyn RunBlocking>>,
}

impl Io {
    pub fn new(owner: Weak<dyn IoOwner>, is_virtual: bool) -> Io {
        let (shared, state, blocking) = Default::default();
        Io { owner: (!is_virtual).then_some(owner), shared, state, blocking }
    }

    /// The poller for whatever has none of its own.
    pub fn shared_poller(&self) -> Result<&Arc<Poller>> {
        if let Some(poller) = self.shared.get() {
            return Ok(poller);
        }
        let mut state = self.state.lock();
        if let Some(poller) = self.shared.get() {
            return Ok(poller);
        }
        if state.is_closed {
            return Err(Status::Closed.because("the environment has ended"));
        }
        let poller = Poller::new()?;
        if let Some(owner) = &self.owner {
            let served = poller.clone();
            let serve = move || {
                while !served.is_closed() {
                    served.poll(Deadline::NEVER).wake();
                }
            };
            state.thread = Some(owner.upgrade().ok_or(Status::Closed)?.spawn_poller(Box::new(serve))?);
        }
        Ok(self.shared.get_or_init(|| poller))
    }

    /// A new poller for a pool, which must poll and close it. `None` if the pool has to use the shared one.
    pub fn pool_poller(&self) -> Option<Arc<Poller>> {
        let mut state = self.state.lock();
        state.of_pools.retain(|poller| poller.upgrade().is_some_and(|poller| !poller.is_closed()));
        if state.of_pools.len() >= LEAST_POOL_POLLERS.max(2 * processors()) {
            return None;
        }
        Poller::new().ok().inspect(|poller| state.of_pools.push(Arc::downgrade(poller)))
    }

    pub fn has_shared_waits(&self) -> bool {
        self.shared.get().is_some_and(|poller| poller.has_waits())
    }

    /// In virtual time, wakes the waits whose descriptors are ready. Returns whether there were any.
    pub fn poll_now(&self) -> bool {
        self.shared.get().is_some_and(|poller| poller.poll(Deadline(0)).wake())
    }

    /// Runs `function` once, on a thread that may block. On an error it has been dropped.
    pub fn run_blocking(&self, function: BlockingFn) -> Result {
        self.blocking.get().and_then(Weak::upgrade).ok_or(Status::Closed)?.run(function)
    }

    /// Closes the shared poller and joins its thread.
    pub fn shut_down(&self) {
        let State { thread, .. } =
            std::mem::replace(&mut *self.state.lock(), State { is_closed: true, ..State::default() });
        if let Some(poller) = self.shared.get() {
            poller.close();
        }
        // The thread has reported its panics itself.
        drop(thread.map(JoinHandle::join));
    }
}
