//! The handle that agents are bound to, and the list of them that an environment has.
//!
//! Invariants:
//! - A dispatcher is never torn down inside a scope, where the thread might be one that it has to join.
//! - Its entry stays in the list until its threads have been joined, so a shutdown leaves none running.
//! - No dispatcher is dropped under the list's lock.

use std::ffi::CString;
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use slab::Slab;

use super::custom::{Custom, Table};
use super::host::Host;
use super::housekeeper::Housekeeper;
use super::placement::Placement;
use super::pool::{Pool, Scheduler};
use super::simulated::{SimulatedPool, run_host};
use super::tasks::{Task, task};
use super::worker::poll_host;
use super::worker_set::Activity;
use crate::agent::{Agent, Executor};
use crate::error::{Result, Status};
use crate::metrics::{EnvShared, Metrics, QueueStats};
use crate::sync::{Mutex, Wait, context, wait};
use crate::sys::clock::Deadline;

pub(super) enum Engine {
    BuiltIn(Arc<Placement>),
    Custom(Arc<Custom>, Table),
}

pub(super) struct Entry {
    pub dispatcher: Weak<Dispatcher>,
    pub placement: Option<Arc<Placement>>,
    /// The name of an active group.
    pub group: Option<CString>,
}

#[derive(Default)]
pub(super) struct DispatcherList {
    pub entries: Slab<Entry>,
    /// The key of the latest active group with each name.
    pub groups: HashMap<CString, usize>,
    /// The pools of the host dispatchers, by their entries' keys.
    pub hosts: HashMap<usize, Arc<Pool>>,
    pub customs: usize,
    pub is_closed: bool,
}

impl DispatcherList {
    fn remove(&mut self, key: usize) -> Entry {
        let entry = self.entries.remove(key);
        self.hosts.remove(&key);
        self.customs -= usize::from(entry.placement.is_none());
        if let Some(name) = &entry.group
            && self.groups.get(name) == Some(&key)
        {
            self.groups.remove(name);
        }
        entry
    }
}

pub struct Dispatcher {
    pub env: Arc<EnvShared>,
    pub metrics: Arc<Metrics>,
    pub name: CString,
    /// The agents of a coop share one mailbox.
    pub coop_fifo: bool,
    /// Its agents' messages run in the order in which they came.
    pub fifo: bool,
    /// Thread-safe handlers of one agent may overlap.
    pub parallel: bool,
    pub is_host: bool,
    /// `None` only while it is dropped.
    pub(super) engine: Option<Engine>,
    pub(super) housekeeper: Arc<Housekeeper>,
    /// The list and its key there, if it got in.
    pub(super) listed: Option<(Arc<Mutex<DispatcherList>>, usize)>,
}

impl Dispatcher {
    pub(super) fn placement(&self) -> Option<&Arc<Placement>> {
        match &self.engine {
            Some(Engine::BuiltIn(placement)) => Some(placement),
            _ => None,
        }
    }

    pub(super) fn only_pool(&self) -> Option<&Arc<Pool>> {
        self.placement()?.only_pool()
    }

    fn only_simulated_pool(&self) -> Option<&Arc<SimulatedPool>> {
        if let Placement::Simulated(simulated) = &**self.placement()? { simulated.only_pool() } else { None }
    }

    /// The executor that `bind` would give every agent, with nothing else to do.
    pub fn common_executor(&self) -> Option<Arc<dyn Executor>> {
        if let Some(pool) = self.only_simulated_pool() {
            return Some(pool.clone());
        }
        Some(self.only_pool()?.clone())
    }

    /// The agent's coop holds this dispatcher until it has called `unbind`.
    pub fn bind(&self, agent: &Agent) -> Result<Arc<dyn Executor>> {
        match self.engine.as_ref().ok_or(Status::Closed)? {
            Engine::BuiltIn(placement) => {
                if matches!(**placement, Placement::PerAgent(_)) {
                    self.housekeeper.let_catch_up();
                }
                placement.bind(&self.env, agent)
            }
            Engine::Custom(custom, table) => {
                table.bind.as_ref().map_or(Ok(()), |bind| bind(agent))?;
                Ok(custom.clone())
            }
        }
    }

    /// Not for the agent's own thread, which this may join.
    pub fn unbind(&self, agent: &Agent) {
        match &self.engine {
            Some(Engine::BuiltIn(placement)) => placement.unbind(agent),
            Some(Engine::Custom(_, table)) => {
                self.env.check_at(
                    &self.name,
                    "a dispatcher's unbind",
                    table.unbind.as_ref().map_or(Ok(()), |unbind| unbind(agent)),
                );
            }
            None => {}
        }
    }

    pub fn activity(&self) -> Activity {
        self.placement().map_or(Activity::default(), |placement| placement.activity())
    }

    /// Each lane's metrics, counts and busy workers.
    pub fn lanes(&self) -> Vec<(Arc<Metrics>, QueueStats, u64)> {
        match self.only_pool().map(|pool| (&pool.scheduler, &pool.workers)) {
            Some((Scheduler::Priority(lanes), workers)) => lanes.stats(workers),
            _ => self.only_simulated_pool().map(|pool| pool.lane_stats()).unwrap_or_default(),
        }
    }

    fn host(&self) -> Result<(&Host, &Pool)> {
        if self.is_host
            && let Some(pool) = self.only_pool()
            && let Some(host) = &pool.host
        {
            return Ok((host, pool));
        }
        Err(Status::Invalid.because("this is not a host dispatcher"))
    }

    pub fn is_hosted_by_this_thread(&self) -> bool {
        self.host().is_ok_and(|(host, _)| host.is_on_this_thread())
    }

    /// Has a host dispatcher's thread run `task`. In virtual time every thread is as good.
    pub fn defer_to_host(&self, task: Arc<dyn Task>) {
        let Ok((host, pool)) = self.host() else { return self.housekeeper.defer(task) };
        host.tasks.push(task, &self.housekeeper);
        pool.notify();
    }

    /// Runs a host dispatcher's demands on this thread for a time, or until the environment ends. Returns how many.
    pub fn run(&self, duration: u64) -> Result<usize> {
        if let Some(host) = self.only_simulated_pool().and_then(|pool| pool.host.as_ref()) {
            return run_host(&self.env, host, duration);
        }
        let (host, pool) = self.host()?;
        let has_ended = || pool.workers.stopping.is_set();
        if has_ended() {
            return Err(Status::Closed.because("the environment has ended"));
        }
        let deadline = Deadline::after(duration);
        let poll = || poll_host(pool, || deadline == Deadline(0) || !deadline.has_passed());
        let mut ran = poll().ok_or_else(|| Status::WrongContext.because("the host dispatcher is being run already"))?;
        let has_news = || (has_ended() || (!host.is_running() && pool.has_host_work())).then_some(());
        while !deadline.has_passed()
            && wait([&host.has_news], Wait::until(deadline).spinning(pool.workers.idle.spin), has_news).is_ok()
            && !has_ended()
        {
            ran += poll().unwrap_or(0);
        }
        Ok(ran)
    }

    /// Readable while a host dispatcher has demands, and once its environment has ended.
    pub fn descriptor(&self) -> Result<RawFd> {
        if let Some(pool) = self.only_simulated_pool()
            && let Some(host) = &pool.host
        {
            return host.readiness.descriptor().inspect(|_| pool.announce());
        }
        let (host, pool) = self.host()?;
        host.readiness.descriptor().inspect(|_| pool.notify())
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        let (engine, listed) = (self.engine.take(), self.listed.take());
        let tear_down = move || {
            if let Some(Engine::BuiltIn(placement)) = &engine {
                placement.close();
            }
            drop(engine);
            if let Some((list, key)) = listed {
                let _entry = list.lock().remove(key);
            }
        };
        if context::is_in_scope() { self.housekeeper.defer(task(tear_down)) } else { tear_down() }
    }
}
