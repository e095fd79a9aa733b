//! Restarts a coop from its factory.
//!
//! The supervisor is an empty coop, and each incarnation is its child. During a draining stop it restarts only for a
//! backlog, and then at once. With none it stands by, as other agents of the drain may yet send it some.
//!
//! Invariants:
//! - Whoever uses the supervisor holds its coop, so the factory is destroyed in that one's final stage.
//! - While a life is being made or replaced, a draining stop of the supervisor waits. One that stands by holds nothing
//!   up, and is in its drain's list instead.

use std::sync::Arc;

use super::coop::Phase;
use super::{Coop, CoopOptions, END_FAILURE, END_NORMAL, Env, Reaction};
use crate::agent::AddressBook;
use crate::error::{Result, Status};
use crate::message::DrainHold;
use crate::sync::{Mutex, context};
use crate::sys::clock::{MILLISECOND, SECOND};
use crate::timer::TimerHandle;

/// Fills a draft.
pub type FactoryFn = dyn Fn(&Arc<Coop>) -> Result + Send + Sync;

#[derive(Clone, Copy)]
pub struct RestartPolicy {
    pub max_restarts: u64,
    /// Doubles with each restart, up to `max_backoff`.
    pub backoff: u64,
    pub max_backoff: u64,
    /// An incarnation that has lived this long clears the count of restarts.
    pub reset_after: u64,
}

impl RestartPolicy {
    pub const DEFAULT: RestartPolicy = RestartPolicy {
        max_restarts: 3,
        backoff: 10 * MILLISECOND,
        max_backoff: 10 * SECOND,
        reset_after: 60 * SECOND,
    };
}

pub(super) struct Supervisor {
    coop: Arc<Coop>,
    /// Whether the supervisor has a reaction of its own, which then applies in place of the parent's.
    has_reaction: bool,
    factory: Box<FactoryFn>,
    policy: RestartPolicy,
    addresses: Arc<AddressBook>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    restarts: u64,
    started: u64,
    /// Whoever takes it does the restart.
    backoff_timer: Option<TimerHandle>,
    /// The lives that are yet to be launched or given up. A life can fail before its launch has returned.
    owed: usize,
    /// Held while any is owed, unless it stands by.
    drain_hold: Option<DrainHold>,
    is_standing_by: bool,
}

impl Coop {
    /// Returns the registered supervisor, which counts as one handle. If the first incarnation cannot be made, that is
    /// the caller's error, and nothing is restarted.
    pub fn supervise(
        env: &Arc<Env>,
        options: CoopOptions,
        policy: RestartPolicy,
        factory: Box<FactoryFn>,
    ) -> Result<Arc<Coop>> {
        let has_reaction = options.reaction.is_some();
        let coop = Coop::new(env, options)?;
        let hold = coop.hold();
        let (addresses, progress) = (Arc::default(), Mutex::new(Progress { owed: 1, ..Progress::default() }));
        let supervisor =
            Arc::new(Supervisor { coop: coop.clone(), has_reaction, factory, policy, addresses, progress });
        coop.inner.lock().supervisor = Some(supervisor.clone());
        let outcome = coop.register().and_then(|()| supervisor.incarnate());
        supervisor.settle();
        drop((supervisor, hold));
        outcome.inspect_err(|_| coop.deregister(END_FAILURE, false))?;
        Ok(coop)
    }

    pub(super) fn is_part_of_restart(self: &Arc<Self>) -> bool {
        std::iter::once(self.clone()).chain(self.ancestors()).any(|coop| coop.inner.lock().failure.is_some())
    }

    /// For an incarnation.
    pub(super) fn pauses_in_supervisors_drain(&self) -> bool {
        let inner = self.inner.lock();
        let is_pausing = inner.failure.is_some() && !inner.is_finishing;
        drop(inner);
        let (Some(own), Some(supervisor)) = (self.drain.get(), self.parent()) else { return false };
        is_pausing && supervisor.drain.get().is_some_and(|drain| Arc::ptr_eq(drain, own))
    }

    /// Cuts a supervisor's back-off short, if it is in one.
    fn restart_soon(self: &Arc<Self>) {
        let coop = self.clone();
        self.env.defer(move || coop.with_supervisor(Supervisor::restart_if_waiting));
    }

    /// Does nothing once the coop has begun to close.
    pub(super) fn with_supervisor(self: &Arc<Self>, body: impl FnOnce(&Supervisor)) {
        let inner = self.inner.lock();
        let Some(supervisor) = inner.supervisor.clone().filter(|_| inner.phase < Phase::Closing) else { return };
        let hold = self.hold();
        drop(inner);
        body(&supervisor);
        drop((supervisor, hold));
    }

    /// Notes an incarnation's first failure, and pauses its agents unless it is too late for that. Returns whether they
    /// were draining.
    pub(super) fn begin_restart(&self, failure: &str) -> bool {
        let Some(parent) = self.parent() else { return false };
        let mut was_draining = false;
        parent.with_supervisor(|supervisor| {
            // Taken first, as the incarnation may end at any time.
            supervisor.owe_life();
            let mut inner = self.inner.lock();
            if inner.failure.is_some()
                || !(Phase::Registered..=Phase::Closing).contains(&inner.phase)
                || inner.addresses.is_none()
            {
                drop(inner);
                return supervisor.settle();
            }
            inner.failure = Some(failure.into());
            if inner.phase <= Phase::Draining && !inner.is_finishing {
                was_draining = inner.phase == Phase::Draining;
                inner.agents().for_each(|agent| agent.begin_pausing());
                let groups = inner.groups.clone();
                drop(inner);
                groups.iter().flat_map(|group| &group.agents).for_each(|agent| agent.seek_pause());
            }
        });
        was_draining
    }
}

impl Supervisor {
    fn incarnate(&self) -> Result {
        self.progress.lock().started = self.coop.env.shared.now();
        let (name, dispatcher) = (self.coop.name.clone(), self.coop.inner.lock().default_dispatcher.clone());
        let draft =
            self.coop.draft_child(CoopOptions { name, parent: None, dispatcher, reaction: Some(Reaction::Restart) });
        self.addresses.begin_draft();
        draft.inner.lock().addresses = Some(self.addresses.clone());
        // The draft's scope makes what the factory sends belong to this life. The supervisor's lets a stop interrupt it.
        let filled = context::enter(&*draft, || context::enter(&*self.coop, || (self.factory)(&draft)));
        // A factory that registers the draft itself has done no harm.
        let is_registered = (Phase::Registered..=Phase::Ended).contains(&draft.inner.lock().phase);
        if is_registered {
            draft.check("the factory", filled);
            return Ok(());
        }
        filled.and_then(|()| draft.register()).inspect_err(|_| draft.deregister(END_FAILURE, true))
    }

    fn owe_life(&self) {
        self.progress.lock().owed += 1;
        self.hold_drain();
    }

    /// A life that was owed has been launched, or will not be.
    fn settle(&self) {
        let mut progress = self.progress.lock();
        progress.owed -= 1;
        let hold = if progress.owed == 0 { progress.drain_hold.take() } else { None };
        drop((progress, hold));
    }

    fn hold_drain(&self) {
        let mut hold = self.coop.drain.get().and_then(|drain| drain.hold_before_finishing());
        let mut progress = self.progress.lock();
        if progress.owed != 0 && progress.drain_hold.is_none() && !progress.is_standing_by {
            progress.drain_hold = hold.take();
        }
        drop((progress, hold));
    }

    /// The supervisor has begun to drain.
    pub fn on_stop(&self) {
        self.hold_drain();
        self.coop.restart_soon();
    }

    fn is_wanted(&self) -> bool {
        let phase = self.coop.inner.lock().phase;
        // A drain that has just begun is held by its deregistration, and `on_stop` is yet to come.
        self.hold_drain();
        let holds_drain = || self.progress.lock().drain_hold.is_some();
        phase == Phase::Registered || (phase == Phase::Draining && holds_drain() && self.addresses.has_backlog())
    }

    /// An incarnation has ended. If it failed, a life is owed.
    pub fn on_ended(&self, failure: Option<String>) {
        let Some(failure) = failure else { return self.coop.deregister(END_NORMAL, false) };
        if !self.is_wanted() {
            return self.stand_by();
        }
        if let Err(error) = self.schedule_restart() {
            let text = self.coop.report(&format!("{error}; last it {failure}"));
            let heir = self.coop.parent().filter(|parent| !parent.is_root && !self.has_reaction);
            self.give_up();
            let heir = heir.as_ref().unwrap_or(&self.coop);
            // The failure is on record before the supervisor can end, as the caller holds it.
            self.coop.deregister(END_FAILURE, false);
            heir.react(heir.reaction, &text);
        } else if self.coop.drain.get().is_some() {
            self.coop.restart_soon();
        }
    }

    /// No life is wanted now. If it is not too late for one, the drain decides later.
    fn stand_by(&self) {
        let is_draining = self.coop.inner.lock().phase == Phase::Draining;
        let mut progress = self.progress.lock();
        let hold = progress.drain_hold.take_if(|_| is_draining);
        progress.is_standing_by = hold.is_some();
        drop(progress);
        match (self.coop.drain.get(), &hold) {
            (Some(drain), Some(_)) => drain.add_standby(vec![self.coop.clone()]),
            _ => self.give_up(),
        }
    }

    pub fn has_backlog(&self) -> bool {
        self.addresses.has_backlog()
    }

    /// Ends the standing by. The caller holds the drain.
    pub fn resume(&self) {
        self.progress.lock().is_standing_by = false;
        self.restart();
    }

    pub fn give_up(&self) {
        self.addresses.close();
        self.settle();
    }

    fn schedule_restart(&self) -> Result {
        let (env, policy, mut progress) = (&self.coop.env, self.policy, self.progress.lock());
        if env.shared.now() - progress.started >= policy.reset_after {
            progress.restarts = 0;
        }
        if progress.restarts >= policy.max_restarts {
            return Err(Status::Failed.because(format_args!("gave up after {} restarts", progress.restarts)));
        }
        let delay =
            policy.backoff.saturating_mul(1 << progress.restarts.min(62)).min(policy.max_backoff.max(policy.backoff));
        progress.restarts += 1;
        let coop = self.coop.clone();
        progress.backoff_timer = Some(env.shared.timers.call_later(delay, Box::new(move || coop.restart_soon()))?);
        Ok(())
    }

    fn restart_if_waiting(&self) {
        let timer = self.progress.lock().backoff_timer.take();
        if timer.is_some() {
            self.restart();
        }
    }

    fn restart(&self) {
        if !self.is_wanted() {
            return self.stand_by();
        }
        match self.incarnate() {
            Ok(()) => self.settle(),
            Err(_) if !self.is_wanted() => self.give_up(),
            Err(error) => self.on_ended(Some(self.coop.report(&format!("the factory: {error}")))),
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.addresses.close();
    }
}
