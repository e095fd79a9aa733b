//! Restarts a coop from its factory.
//!
//! The supervisor is an empty coop, and each incarnation is its child. During a draining stop it restarts as soon as there
//! is a backlog, and only then. Until that stop has nothing else left to do, one may still come.
//!
//! Invariants:
//! - Whoever uses the supervisor holds its coop, so the factory is destroyed in that one's final stage.
//! - While a life is being made or replaced, a draining stop of the supervisor waits.

use std::sync::Arc;

use super::coop::Phase;
use super::{Coop, CoopOptions, END_FAILURE, END_NORMAL, Env, Reaction};
use crate::agent::{AddressBook, BacklogMark};
use crate::dispatch::Dispatcher;
use crate::error::{Result, Status};
use crate::message::DrainHold;
use crate::sync::{Mutex, Relaxed, STALLED_AFTER, SpinLock, context};
use crate::sys::clock::{MILLISECOND, SECOND};
use crate::timer::TimerHandle;

/// A stopping supervisor looks for a backlog after this long, and then ever less often. Its sender may be waiting for
/// room, which keeps the drain busy, and must get that well before the wait counts as stalled.
const FIRST_BACKLOG_POLL: u64 = 10 * MILLISECOND;
const LONGEST_BACKLOG_POLL: u64 = STALLED_AFTER / 4;
/// A stop has no back-off, so it gives up after this many restarts in a row that have left the backlog as it was.
const MAX_FRUITLESS_RESTARTS: u32 = 3;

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
    /// Up to this share of each pause, from 0 to 1, is left out at random.
    pub jitter: f64,
}

impl RestartPolicy {
    pub const DEFAULT: RestartPolicy = RestartPolicy {
        max_restarts: 3,
        backoff: 10 * MILLISECOND,
        max_backoff: 10 * SECOND,
        reset_after: 60 * SECOND,
        jitter: 0.0,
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
    /// The latest host dispatcher that a life has had. The factory makes that one's callbacks, and so runs there too.
    host_of_lives: SpinLock<Option<Arc<Dispatcher>>>,
}

#[derive(Default)]
struct Progress {
    restarts: u64,
    started: u64,
    /// Whoever takes it does the restart.
    backoff_timer: Option<TimerHandle>,
    /// The lives that are yet to be launched or given up. A life can fail before its launch has returned.
    owed: usize,
    /// Held while any is owed, except while waiting for a backlog.
    drain_hold: Option<DrainHold>,
    /// During a stop: the backlog at the last restart, and how many restarts in a row have found it so.
    last_backlog: (BacklogMark, u32),
    /// The time to the next look for a backlog.
    poll: u64,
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
        let host_of_lives = SpinLock::new(None);
        let supervisor = Arc::new(Supervisor {
            coop: coop.clone(),
            has_reaction,
            factory,
            policy,
            addresses,
            progress,
            host_of_lives,
        });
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

    /// Cuts a supervisor's back-off short, if it is in one.
    fn restart_soon(self: &Arc<Self>) {
        let (coop, host) = (self.clone(), self.inner.lock().host_without_agents());
        let restart = move || coop.with_supervisor(Supervisor::restart_if_waiting);
        match host {
            Some(host) => host.defer_to_host(self.env.task(restart)),
            None => self.env.defer(restart),
        }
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

    /// Ends this coop, and the incarnation that it is part of.
    pub(super) fn restart(self: &Arc<Self>, failure: &str) {
        let mut lineage = std::iter::once(self.clone()).chain(self.ancestors());
        let incarnation = lineage.find(|coop| coop.is_incarnation).unwrap_or_else(|| self.clone());
        self.note_failure(failure, false);
        incarnation.note_failure(failure, false);
        let paused_in = incarnation.begin_restart(failure);
        self.deregister(END_FAILURE, false);
        incarnation.deregister(END_FAILURE, false);
        // A drain that began before the pause waits for the backlog, and the supervisor's waits for the next life.
        if paused_in.is_some_and(|phase| phase == Phase::Draining || incarnation.shares_drain_with_parent()) {
            incarnation.end_early();
        }
    }

    fn shares_drain_with_parent(&self) -> bool {
        let Some(parent) = self.parent() else { return false };
        self.drain.get().zip(parent.drain.get()).is_some_and(|(own, parents)| Arc::ptr_eq(own, parents))
    }

    /// Notes an incarnation's first failure, and pauses its agents unless it is too late for that. Returns the phase in
    /// which it did.
    fn begin_restart(&self, failure: &str) -> Option<Phase> {
        let (parent, mut paused_in) = (self.parent()?, None);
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
                paused_in = Some(inner.phase);
                inner.agents().for_each(|agent| agent.begin_pausing());
                let lists = inner.agent_lists();
                drop(inner);
                lists.iter().flat_map(|list| list.iter()).for_each(|agent| agent.seek_pause());
            }
        });
        paused_in
    }
}

impl Supervisor {
    pub fn host_of_lives(&self) -> Option<Arc<Dispatcher>> {
        self.host_of_lives.lock().clone()
    }

    fn note_host_of(&self, life: &Coop) {
        let of_life = life.inner.lock().hosts().last().map(|(_, host)| host.clone());
        if let Some(host) = of_life {
            let _earlier = self.host_of_lives.lock().replace(host);
            self.coop.has_host.store(true, Relaxed);
        }
        let Some(host) = self.coop.inner.lock().host_without_agents() else { return };
        let host = Arc::downgrade(&host);
        let is_current = move || host.upgrade().is_some_and(|host| host.is_hosted_by_this_thread());
        self.addresses.set_restarting_thread(Arc::new(is_current));
    }

    fn incarnate(&self) -> Result {
        self.progress.lock().started = self.coop.env.shared.now();
        let (name, dispatcher) = (self.coop.name.clone(), self.coop.inner.lock().default_dispatcher.clone());
        let (parent, reaction) = (Some(self.coop.clone()), Some(Reaction::Restart));
        let draft =
            Coop::draft(&self.coop.env, self.coop.env.clone(), CoopOptions { name, parent, dispatcher, reaction });
        self.addresses.begin_draft();
        draft.inner.lock().addresses = Some(self.addresses.clone());
        // The draft's scope makes what the factory sends belong to this life. The supervisor's lets a stop interrupt it.
        let filled = context::enter(&*draft, || context::enter(&*self.coop, || (self.factory)(&draft)));
        self.note_host_of(&draft);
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
        if progress.owed != 0 && progress.drain_hold.is_none() {
            progress.drain_hold = hold.take();
        }
        drop((progress, hold));
    }

    /// The supervisor has begun to drain, or its drain has found a backlog.
    pub fn on_stop(&self) {
        self.addresses.shut_outside_out();
        self.hold_drain();
        self.coop.restart_soon();
    }

    fn is_wanted(&self) -> bool {
        let phase = self.coop.inner.lock().phase;
        // A drain that has just begun is held by its deregistration, and `on_stop` is yet to come.
        self.hold_drain();
        let holds_drain = || self.progress.lock().drain_hold.is_some();
        phase == Phase::Registered || (phase == Phase::Draining && holds_drain())
    }

    /// An incarnation has ended. If it failed, a life is owed.
    pub fn on_ended(&self, incarnation: &Coop, failure: Option<String>) {
        if let Some(drain) = incarnation.drain.get() {
            drain.revoke_holds_of(incarnation);
        }
        match failure {
            Some(failure) => self.on_failure(&failure),
            None => self.coop.deregister(END_NORMAL, false),
        }
    }

    fn on_failure(&self, failure: &str) {
        if !self.is_wanted() {
            return self.give_up();
        }
        if let Err(error) = self.schedule_restart() {
            let text = self.coop.report(&format!("{error}; last it {failure}"));
            let heir = self.coop.parent().filter(|parent| !parent.is_root && !self.has_reaction);
            self.give_up();
            let heir = heir.as_ref().unwrap_or(&self.coop);
            // The failure is on record before the supervisor can end, as the caller holds it.
            self.coop.note_failure(&text, false);
            self.coop.deregister(END_FAILURE, false);
            // With no limit it gives up only on the backlog of a stop, and that must not end its siblings.
            if self.policy.max_restarts != u64::MAX {
                heir.react(heir.reaction, &text);
            }
        } else if self.coop.drain.get().is_some() {
            self.coop.restart_soon();
        }
    }

    fn give_up(&self) {
        self.addresses.close();
        self.settle();
    }

    fn schedule_restart(&self) -> Result {
        let (env, policy, mut progress) = (&self.coop.env, self.policy, self.progress.lock());
        if env.shared.now() - progress.started >= policy.reset_after {
            progress.restarts = 0;
        }
        if progress.restarts >= policy.max_restarts || progress.last_backlog.1 >= MAX_FRUITLESS_RESTARTS {
            return Err(Status::Failed.because(format_args!("gave up after {} restarts", progress.restarts)));
        }
        let delay =
            policy.backoff.saturating_mul(1 << progress.restarts.min(62)).min(policy.max_backoff.max(policy.backoff));
        let left_out = if policy.jitter > 0.0 { (delay as f64 * policy.jitter * env.random_share()) as u64 } else { 0 };
        progress.restarts += 1;
        progress.backoff_timer = Some(self.restart_after(delay.saturating_sub(left_out).max(1))?);
        Ok(())
    }

    fn restart_after(&self, delay: u64) -> Result<TimerHandle> {
        let coop = self.coop.clone();
        self.coop.env.shared.timers.call_later(delay, Box::new(move || coop.restart_soon()))
    }

    fn restart_if_waiting(&self) {
        let timer = self.progress.lock().backoff_timer.take();
        if timer.is_none() {
            return;
        }
        if !self.is_wanted() {
            return self.give_up();
        }
        if self.is_stopping_with_no_work() {
            return self.await_backlog();
        }
        if self.coop.drain.get().is_some() {
            let backlog = self.addresses.backlog();
            let Progress { last_backlog: (last, repeats), poll, .. } = &mut *self.progress.lock();
            *poll = 0;
            *repeats = if std::mem::replace(last, backlog) == backlog { *repeats + 1 } else { 1 };
        }
        match self.incarnate() {
            Ok(()) => self.settle(),
            Err(_) if !self.is_wanted() => self.give_up(),
            // The stop may have interrupted the factory.
            Err(_) if self.is_stopping_with_no_work() => self.await_backlog(),
            Err(error) => self.on_failure(&self.coop.report(&format!("the factory: {error}"))),
        }
    }

    fn is_stopping_with_no_work(&self) -> bool {
        self.coop.drain.get().is_some() && !self.addresses.has_backlog()
    }

    /// Keeps the addresses open to the other agents of the stop, and lets it go on meanwhile.
    fn await_backlog(&self) {
        let Some(drain) = self.coop.drain.get() else { return };
        // With this hold the drain cannot look before all is in place.
        let _hold = drain.hold();
        drain.await_backlog(&self.coop, &self.addresses);
        let mut progress = self.progress.lock();
        progress.poll = (2 * progress.poll).clamp(FIRST_BACKLOG_POLL, LONGEST_BACKLOG_POLL);
        // Started under the lock, so that it finds itself here however soon it fires.
        let Ok(timer) = self.restart_after(progress.poll) else {
            drop(progress);
            return self.give_up();
        };
        progress.backoff_timer = Some(timer);
        let own_hold = progress.drain_hold.take();
        drop((progress, own_hold));
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.addresses.close();
    }
}
