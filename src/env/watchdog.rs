//! Tells a hook of each callback that has been running for longer than a threshold, while it still runs.
//!
//! It looks at the threads' records from time to time, and times a job from the first look that saw it. So the hook is
//! never early, and a message pays nothing. In real time it has a thread of its own, as any other may be the stuck one.

use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use foldhash::HashMap;

use super::Env;
use super::dump::Found;
use crate::error::{Result, Status};
use crate::message::Type;
use crate::metrics::{Event, EventFn, EventKind};
use crate::sync::running::{self, Running};
use crate::sync::{Mutex, Signal};
use crate::sys::clock::{Deadline, MILLISECOND, NEVER};
use crate::sys::thread::Signals;
use crate::timer::TimerHandle;

const LOOKS_PER_THRESHOLD: u64 = 8;

#[derive(Default)]
pub(super) struct Watchdog {
    state: Mutex<State>,
    changed: Signal,
}

#[derive(Default)]
struct State {
    hook: Option<(Arc<EventFn>, u64)>,
    /// When each running job began at the latest, or `NEVER` once it has been reported.
    seen: HashMap<(usize, u64), u64>,
    thread: Option<JoinHandle<()>>,
    /// In virtual time: a timer will look.
    is_armed: bool,
    is_closed: bool,
}

impl Env {
    /// `None` removes the hook.
    pub fn set_slow_handler_hook(self: &Arc<Self>, threshold: u64, hook: Option<Arc<EventFn>>) -> Result {
        if hook.is_some() && threshold == 0 {
            return Err(Status::Invalid.because("the threshold for slow handlers is 0"));
        }
        let (watchdog, env) = (&self.watchdog, Arc::downgrade(self));
        let mut state = watchdog.state.lock();
        if state.is_closed {
            return Err(Status::Closed.because("the environment has ended"));
        }
        if self.shared.simulation.is_some() {
            self.shared.on_virtual_job.get_or_init(|| Box::new(move || env.upgrade().iter().for_each(Env::arm)));
            state.is_armed = hook.is_some();
        } else if hook.is_some() && state.thread.is_none() {
            let watchdog = watchdog.clone();
            let watch = move || watchdog.watch(&env);
            state.thread = Some(self.shared.spawn("shunt-watchdog", 0, Signals::Inherited, watch)?);
        }
        let replaced = std::mem::replace(&mut state.hook, hook.map(|hook| (hook, threshold.min(NEVER))));
        let is_armed = state.is_armed;
        drop(state);
        if is_armed {
            // A handler may be blocked already.
            self.look_after(0);
        }
        watchdog.changed.raise();
        drop(replaced);
        Ok(())
    }

    /// In virtual time a periodic look would be something that can always happen. So each job sees to one look.
    fn arm(self: &Arc<Self>) {
        let mut state = self.watchdog.state.lock();
        let Some(threshold) = state.hook.as_ref().map(|hook| hook.1).filter(|_| !state.is_armed) else { return };
        state.is_armed = true;
        drop(state);
        self.look_after(threshold);
    }

    fn look_after(self: &Arc<Self>, delay: u64) {
        let env = Arc::downgrade(self);
        // The hook may wait, which nothing that a timer calls may do.
        let look = move || env.upgrade().into_iter().for_each(|env| env.clone().defer(move || env.look()));
        // It fails only once the environment has ended.
        let _ = self.shared.timers.call_later(delay, Box::new(look)).map(TimerHandle::detach);
    }

    fn look(self: &Arc<Self>) {
        let next = self.report_slow_jobs();
        self.watchdog.state.lock().is_armed = next.is_some();
        next.into_iter().for_each(|delay| self.look_after(delay));
    }

    /// Returns how long it is until the next look is due, if any running job needs one.
    fn report_slow_jobs(&self) -> Option<u64> {
        // This thread may lose its processor here. A job was still running at `now`, and had begun by `later`.
        let (now, mut jobs, later) = (self.shared.now(), running::all(), self.shared.now());
        let is_virtual = self.shared.simulation.is_some();
        if is_virtual {
            // The times of other environments' jobs are on other clocks.
            jobs = self.find_agents(jobs, |_| false).1.iter().flat_map(Found::calls).copied().collect();
        }
        let mut state = self.watchdog.state.lock();
        let (hook, threshold) = state.hook.clone()?;
        let began =
            |job: &Running| state.seen.get(&job.id).copied().unwrap_or(if is_virtual { job.since } else { later });
        let mut seen: HashMap<_, _> = jobs.iter().map(|job| (job.id, began(job))).collect();
        jobs.retain(|job| seen[&job.id] + threshold <= now);
        seen.extend(jobs.iter().map(|job| (job.id, NEVER)));
        let next = seen.values().filter(|&&began| began != NEVER).map(|began| began + threshold - now).min();
        state.seen = seen;
        drop(state);
        if jobs.is_empty() {
            return next;
        }
        self.tell(&*hook, jobs);
        // Others may have begun or fallen due while the hook ran.
        Some(0)
    }

    fn tell(&self, hook: &EventFn, jobs: Vec<Running>) {
        let found = self.find_agents(jobs, |_| false).1;
        let targets = self.find_targets(&found, &self.mboxes.live());
        for found in &found {
            for call in self.describe(found, &targets).running {
                let (ty, detail) = (call.ty.and_then(Type::owning), &call.to_string());
                let event = Event { ty, detail, ..found.agent.header.event(EventKind::SlowHandler, None) };
                self.shared.check("the slow-handler hook", hook(&event));
            }
        }
    }
}

impl Watchdog {
    fn watch(&self, env: &Weak<Env>) {
        while !self.state.lock().is_closed {
            let due = env.upgrade().and_then(|env| env.shared.survive("the watchdog", || env.report_slow_jobs())?);
            let threshold = self.state.lock().hook.as_ref().map_or(NEVER, |hook| hook.1);
            let period = if threshold == NEVER { NEVER } else { (threshold / LOOKS_PER_THRESHOLD).max(MILLISECOND) };
            self.changed.wait(Deadline::after(period.min(due.unwrap_or(NEVER))));
        }
    }

    /// Joins the thread, and lets go of the hook.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let (hook, thread) = (state.hook.take(), state.thread.take());
        drop(state);
        self.changed.raise();
        if let Some(thread) = thread {
            // Its panics have been reported.
            let _ = thread.join();
        }
        drop(hook);
    }
}
