//! Telling others of a coop's end.
//!
//! Invariant: listeners are called in the final stage, before the coop counts as ended for a drain or for `wait`. So
//! what they send gets in before a stop that waits for the coop goes on.

use std::sync::Arc;

use foldhash::HashSet;
use slab::Slab;

use super::coop::Inner;
use super::drain::Member;
use super::failures::Failure;
use super::{Coop, END_FAILURE, END_NORMAL};
use crate::agent::Agent;
use crate::error::{Result, Status};
use crate::message::Envelope;
use crate::sync::SpinGuard;
use crate::sync::context::address_of;

type ListenerFn = dyn FnOnce(&Coop, CoopEnd) + Send;

/// What only a coop that fails or is watched needs.
#[derive(Default)]
pub(super) struct Watched {
    failure: Option<Arc<Failure>>,
    listeners: Slab<Box<ListenerFn>>,
}

/// How a coop has ended.
#[derive(Clone)]
pub struct CoopEnd {
    /// `END_FAILURE` for any coop that has failed, even if it was ending already.
    pub reason: u32,
    failure: Option<Arc<Failure>>,
}

impl CoopEnd {
    pub fn failure_text(&self) -> Option<&str> {
        self.failure.as_ref().map(|failure| &*failure.text)
    }

    /// The user's code is being told, so the failure no longer makes the environment end in an error.
    pub fn mark_heard(&self) {
        if let Some(failure) = &self.failure {
            failure.mark_heard();
        }
    }
}

/// Dropping it removes the listener, unless that has been called or is being called.
pub struct EndListener {
    coop: Arc<Coop>,
    key: Option<usize>,
}

impl Drop for EndListener {
    fn drop(&mut self) {
        let mut inner = self.coop.inner.lock();
        let removed = inner.watched.as_mut().zip(self.key).and_then(|(watched, key)| watched.listeners.try_remove(key));
        drop((inner, removed));
    }
}

impl Inner {
    pub fn is_watched(&self) -> bool {
        self.watched.as_ref().is_some_and(|watched| !watched.listeners.is_empty())
    }

    fn failure(&self) -> Option<&Arc<Failure>> {
        self.watched.as_ref()?.failure.as_ref()
    }

    fn outcome(&self) -> Option<CoopEnd> {
        if !self.has_outcome {
            return None;
        }
        let failure = self.failure().cloned();
        let reason = if failure.is_some() { END_FAILURE } else { self.reason.unwrap_or(END_NORMAL) };
        Some(CoopEnd { reason, failure })
    }
}

impl Coop {
    /// Calls `listener` once, with no lock held: in the final stage, or during this call if that is over.
    pub fn on_end(self: &Arc<Self>, listener: impl FnOnce(&Coop, CoopEnd) + Send + 'static) -> EndListener {
        let mut inner = self.inner.lock();
        let Some(end) = inner.outcome() else {
            let key = inner.watched.get_or_insert_default().listeners.insert(Box::new(listener));
            return EndListener { coop: self.clone(), key: Some(key) };
        };
        drop(inner);
        listener(self, end);
        EndListener { coop: self.clone(), key: None }
    }

    /// Fails if the coop can end only after `agent` has.
    pub fn check_may_end_before(&self, agent: &Agent) -> Result {
        if agent.owner().holds_up(address_of(self)) {
            return Err(Status::WouldDeadlock.because("an agent cannot outlast its own coop, or one above that"));
        }
        Ok(())
    }

    /// Has `watcher` sent the message that `describe` makes of the end.
    pub fn watch(
        self: &Arc<Self>,
        watcher: &Agent,
        describe: impl FnOnce(&Coop, &CoopEnd) -> Envelope + Send + 'static,
    ) -> Result {
        self.check_may_end_before(watcher)?;
        watcher.add_watch(address_of(&**self), |notice| {
            Box::new(self.on_end(move |coop, end| notice.send(describe(coop, &end), move || end.mark_heard())))
        })
    }

    pub fn unwatch(&self, watcher: &Agent) {
        watcher.remove_watch(address_of(self));
    }

    /// Keeps the first failure for the watchers. If it `counts`, the environment ends in an error unless one hears it.
    pub(super) fn note_failure(&self, text: &str, counts: bool) {
        let failure = if counts { self.env.failures.record(text) } else { Failure::unrecorded(text) };
        let mut inner = self.inner.lock();
        if inner.failure().is_some_and(|first| first.is_recorded() || !counts) {
            // The first one stands for both.
            drop(inner);
            return failure.mark_heard();
        }
        inner.watched.get_or_insert_default().failure = Some(Arc::new(failure));
    }

    /// For the final stage. It takes the lock again if it has to let go of it.
    pub(super) fn tell_listeners<'a>(&'a self, mut inner: SpinGuard<'a, Inner>) -> SpinGuard<'a, Inner> {
        inner.has_outcome = true;
        let Some(listeners) = inner.watched.as_mut().map(|watched| std::mem::take(&mut watched.listeners)) else {
            return inner;
        };
        let end = inner.outcome().expect("it has just been set");
        drop(inner);
        listeners.into_iter().for_each(|(_, listener)| listener(self, end.clone()));
        drop(end);
        self.inner.lock()
    }
}

/// The addresses of the members that have failed and are watched, and of their descendants. A drain ends these first,
/// while the watchers can still hear of it.
pub(super) fn failed_and_watched(members: &[Member]) -> HashSet<usize> {
    let mut found = HashSet::default();
    if members.first().is_none_or(|member| member.coop.env.failures.first_unheard().is_none()) {
        return found;
    }
    let is_wanted = |coop: &&Arc<Coop>| {
        let inner = coop.inner.lock();
        inner.is_watched() && inner.failure().is_some()
    };
    let mut pending: Vec<_> = members.iter().map(|member| &member.coop).filter(is_wanted).cloned().collect();
    while let Some(coop) = pending.pop() {
        if found.insert(address_of(&*coop)) {
            pending.extend(coop.inner.lock().children.iter().map(|(_, child)| child.clone()));
        }
    }
    found
}
