//! Restarts a coop from its factory.
//!
//! The supervisor is an empty coop, and each incarnation is its child. After the first one, everything here runs on the
//! housekeeping thread.

use std::sync::{Arc, Weak};

use super::coop::Phase;
use super::{Attachment, Coop, CoopOptions, END_FAILURE, END_NORMAL, Env, Reaction};
use crate::error::{Result, Status};
use crate::sync::Mutex;
use crate::sync::context;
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

/// Owned by the supervising coop, and so destroyed in its final stage.
struct Supervisor {
    coop: Arc<Coop>,
    /// Whether the supervisor has a reaction of its own, which then applies in place of the parent's.
    has_reaction: bool,
    factory: Box<FactoryFn>,
    policy: RestartPolicy,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    restarts: u64,
    started: u64,
    backoff_timer: Option<TimerHandle>,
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
        let supervisor =
            Arc::new(Supervisor { coop: coop.clone(), has_reaction, factory, policy, progress: Mutex::default() });
        coop.attach(Attachment { resource: Some(Box::new(supervisor.clone())), ..Attachment::default() })?;
        let outcome = coop.register().and_then(|()| supervisor.incarnate());
        drop((supervisor, hold));
        outcome.inspect_err(|_| coop.deregister(END_FAILURE, false))?;
        Ok(coop)
    }
}

impl Supervisor {
    fn incarnate(self: &Arc<Self>) -> Result {
        self.progress.lock().started = self.coop.env.shared.now();
        let dispatcher = self.coop.inner.lock().default_dispatcher.clone();
        let (name, parent) = (self.coop.name.clone(), Some(self.coop.clone()));
        let draft =
            Coop::new(&self.coop.env, CoopOptions { name, parent, dispatcher, reaction: Some(Reaction::Restart) })?;
        let (supervisor, incarnation) = (self.clone(), Arc::downgrade(&draft));
        let on_ended = Box::new(move |_| {
            supervisor.on_ended(incarnation.upgrade().and_then(|ended| ended.inner.lock().failure.take()));
            Ok(())
        });
        draft.attach(Attachment { on_ended: Some(on_ended), ..Attachment::default() })?;
        let filled = context::enter(&*self.coop, || (self.factory)(&draft));
        // A factory that registers the draft itself has done no harm.
        let is_registered = (Phase::Registered..=Phase::Closing).contains(&draft.inner.lock().phase);
        if is_registered {
            draft.check("the factory", filled);
            return Ok(());
        }
        filled.and_then(|()| draft.register()).inspect_err(|_| draft.deregister(END_FAILURE, true))
    }

    fn on_ended(self: &Arc<Self>, failure: Option<String>) {
        let Some(failure) = failure else { return self.coop.deregister(END_NORMAL, false) };
        if self.coop.stopping.is_set() {
            return;
        }
        if let Err(error) = self.schedule_restart() {
            let text = self.coop.report(&format!("{error}; last it {failure}"));
            let heir = self.coop.parent().filter(|parent| !parent.is_root && !self.has_reaction);
            self.coop.deregister(END_FAILURE, false);
            let heir = heir.as_ref().unwrap_or(&self.coop);
            heir.react(heir.reaction, &text);
        }
    }

    fn schedule_restart(self: &Arc<Self>) -> Result {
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
        let (supervisor, housekeeper) = (Arc::downgrade(self), env.clone());
        let restart = move || housekeeper.defer(move || Supervisor::restart(&supervisor));
        progress.backoff_timer = Some(env.shared.timers.call_later(delay, Box::new(restart))?);
        Ok(())
    }

    fn restart(supervisor: &Weak<Supervisor>) {
        let is_wanted = |supervisor: &Arc<Supervisor>| supervisor.coop.inner.lock().phase == Phase::Registered;
        let Some(supervisor) = supervisor.upgrade().filter(is_wanted) else { return };
        if let Some(error) = supervisor.incarnate().err().filter(|_| is_wanted(&supervisor)) {
            supervisor.on_ended(Some(supervisor.coop.report(&format!("the factory: {error}"))));
        }
    }
}
