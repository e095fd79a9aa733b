//! Stopping an environment, and waiting for it.

use std::ffi::CString;
use std::sync::Arc;

use slab::Slab;

use super::{END_SHUTDOWN, Env, delay};
use crate::error::{Result, Status};
use crate::metrics::Callback;
use crate::sync::SeqCst;
use crate::sync::running::{Awaited, waiting_for};
use crate::sys::clock::NEVER;

#[derive(Default)]
pub(super) struct Stopping {
    requested: bool,
    discard: bool,
    guards: Slab<(CString, Option<Arc<Callback>>)>,
}

/// Holds a requested stop back until it is dropped.
pub struct StopGuard {
    pub env: Arc<Env>,
    key: usize,
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        let guard = self.env.stopping.lock().guards.remove(self.key);
        drop(guard);
        self.env.stop_unless_guarded();
        if self.env.shared.simulation.is_some() && self.env.shared.stop.is_set() && self.env.handles.are_gone() {
            // In virtual time nobody else is left to run the shutdown. A failure has been reported already.
            let _ = self.env.wait(NEVER);
        }
    }
}

impl Env {
    pub fn add_stop_guard(self: &Arc<Self>, name: CString, on_stop: Option<Callback>) -> Result<StopGuard> {
        let mut stopping = self.stopping.lock();
        if stopping.requested {
            return Err(Status::Closed.because("the environment has been told to stop"));
        }
        Ok(StopGuard { env: self.clone(), key: stopping.guards.insert((name, on_stop.map(Arc::new))) })
    }

    /// A later call can still add `discard`.
    pub fn stop(&self, discard: bool) {
        let mut stopping = self.stopping.lock();
        stopping.discard |= discard;
        let is_first = !std::mem::replace(&mut stopping.requested, true);
        let to_tell: Vec<_> = stopping
            .guards
            .iter()
            .filter(|_| is_first)
            .filter_map(|(_, (name, on_stop))| Some((name.clone(), on_stop.clone()?)))
            .collect();
        drop(stopping);
        to_tell.into_iter().for_each(|(name, on_stop)| self.shared.check_at(&name, "a stop guard", on_stop()));
        self.stop_unless_guarded();
    }

    fn stop_unless_guarded(&self) {
        let stopping = self.stopping.lock();
        let (goes_on, discard) = (stopping.requested && stopping.guards.is_empty(), stopping.discard);
        drop(stopping);
        if let Some(root) = self.root.get().filter(|_| goes_on) {
            root.deregister(END_SHUTDOWN, discard);
        }
    }

    /// Stops the environment once no coop is left, and waits for it.
    pub fn run(&self) -> Result {
        self.check_is_outside()?;
        self.stops_when_empty.store(true, SeqCst);
        self.stop_if_empty();
        self.wait(NEVER)
    }

    pub(super) fn is_guarded(&self) -> bool {
        !self.stopping.lock().guards.is_empty()
    }

    pub(super) fn is_told_to_stop(&self) -> bool {
        self.stopping.lock().requested
    }

    pub(super) fn stop_if_empty(&self) {
        if self.stops_when_empty.load(SeqCst) && self.root.get().is_some_and(|root| root.are_branches_empty()) {
            self.stop(false);
        }
    }

    /// Waits until every thread of the environment has been joined.
    pub fn wait(&self, timeout: u64) -> Result {
        self.check_is_outside()?;
        let wait = || self.dispatchers.wait_for(&self.ended, timeout);
        if !waiting_for(Awaited::EnvEnd, 0, None, wait)? {
            return Err(Status::Timeout.because(self.describe_delay()));
        }
        self.dispatchers.join();
        self.abandon_drafts();
        self.failures.first_unheard().map_or(Ok(()), |text| Err(Status::Failed.because(text)))
    }

    pub(super) fn describe_delay(&self) -> String {
        let stopping = self.stopping.lock();
        if !stopping.requested {
            return "the environment has not been told to stop".into();
        }
        let mut causes: Vec<_> =
            stopping.guards.iter().map(|(_, guard)| format!("stop guard {:?} is held", guard.0)).collect();
        drop(stopping);
        if let Some(root) = self.root.get() {
            causes.extend(root.causes_of_delay());
        }
        format!("shutdown is held up: {}", delay::list(&causes))
    }

    /// The last coop has ended. Mchains close only now, because dispatchers may be built from them.
    pub(super) fn end(&self) {
        self.root.set(None);
        self.clear_shards();
        self.abandon_drafts();
        #[cfg(feature = "net")]
        self.close_services();
        self.shared.io.shut_down();
        self.shared.timers.shut_down();
        self.mboxes.shut_down();
        self.dispatchers.blocking.close();
        self.dispatchers.shut_down();
        self.watchdog.close();
        self.shared.close();
        self.shared.simulation.iter().for_each(|simulation| simulation.wait_for_other_steps());
        self.ended.set();
    }
}
