//! The handle that agents are bound to.
//!
//! Invariant: a dispatcher is never torn down inside a scope, where the thread might be one that it has to join.

use std::ffi::CString;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::custom::{Custom, Table};
use super::host::Host;
use super::placement::Placement;
use super::pool::{Activity, Pool, Queue};
use super::registry::Dispatchers;
use crate::agent::{Agent, Executor};
use crate::error::{Result, Status};
use crate::metrics::{EnvShared, Metrics, QueueStats};
use crate::sync::context;

pub(super) enum Engine {
    BuiltIn(Arc<Placement>),
    Custom(Arc<Custom>, Arc<Table>),
}

pub struct Dispatcher {
    pub env: Arc<EnvShared>,
    pub metrics: Arc<Metrics>,
    pub name: CString,
    /// The agents of a coop share one mailbox.
    pub coop_fifo: bool,
    /// Thread-safe handlers of one agent may overlap.
    pub parallel: bool,
    pub(super) is_host: bool,
    /// `None` only while it is dropped.
    pub(super) engine: Option<Engine>,
    pub(super) registry: Arc<Dispatchers>,
    /// Its place in the registry, if it got one.
    pub(super) key: Option<usize>,
}

impl Dispatcher {
    fn placement(&self) -> Option<&Placement> {
        match &self.engine {
            Some(Engine::BuiltIn(placement)) => Some(placement),
            _ => None,
        }
    }

    /// The agent's coop holds this dispatcher until it has called `unbind`.
    pub fn bind(&self, agent: &Agent) -> Result<Arc<dyn Executor>> {
        match self.engine.as_ref().ok_or(Status::Closed)? {
            Engine::BuiltIn(placement) => Ok(placement.bind(&self.env, agent)?),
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
                self.env.check("a dispatcher's unbind", table.unbind.as_ref().map_or(Ok(()), |unbind| unbind(agent)));
            }
            None => {}
        }
    }

    pub fn activity(&self) -> Activity {
        self.placement().map(Placement::activity).unwrap_or_default()
    }

    /// Each lane's account, counts and busy workers.
    pub fn lanes(&self) -> Vec<(Arc<Metrics>, QueueStats, u64)> {
        match self.placement().and_then(Placement::only_pool).map(|pool| &pool.queue) {
            Some(Queue::Ranked(ranked)) => ranked.lanes(),
            _ => Vec::new(),
        }
    }

    fn host(&self) -> Result<(&Host, &Arc<Pool>)> {
        let pool = self.placement().and_then(Placement::only_pool).filter(|_| self.is_host);
        let host = pool.and_then(|pool| Some((pool.host.as_ref()?, pool)));
        host.ok_or_else(|| Status::Invalid.because("this is not a host dispatcher"))
    }

    /// Runs a host dispatcher's demands on this thread, and returns how many.
    pub fn run(&self, duration: u64) -> Result<usize> {
        let (host, pool) = self.host()?;
        if self.env.manual_clock.is_none() {
            return host.run(pool, duration);
        }
        // No housekeeping thread would end the environment meanwhile, and no time would pass.
        let ran = host.run(pool, 0)?;
        Ok(if duration == 0 { ran } else { ran + self.registry.run_until_idle() })
    }

    /// Readable while a host dispatcher has demands, and once its environment has ended.
    pub fn descriptor(&self) -> Result<RawFd> {
        self.host().and_then(|(host, pool)| host.descriptor(pool))
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        let (engine, registry, key) = (self.engine.take(), self.registry.clone(), self.key);
        let tear_down = move || {
            if let Some(Engine::BuiltIn(placement)) = &engine {
                placement.close();
            }
            drop(engine);
            key.into_iter().for_each(|key| registry.forget(key));
        };
        if context::is_in_scope() { self.registry.defer(Box::new(tear_down)) } else { tear_down() }
    }
}
