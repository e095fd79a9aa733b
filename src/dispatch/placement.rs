//! Which pool each agent of a built-in dispatcher gets.
//!
//! Invariant: a pool is listed here from its start until its threads have been joined, so `close` waits for them all.

use std::sync::Arc;

use foldhash::HashMap;

use super::monitor;
use super::options::{Kind, Options};
use super::pool::Pool;
use super::simulated::SimulatedPlacement;
use super::worker::add_worker;
use super::worker_set::Activity;
use crate::agent::{Agent, Executor};
use crate::error::{Result, Status};
use crate::metrics::EnvShared;
use crate::sync::Mutex;

#[derive(Default)]
pub struct ActiveObjects {
    /// `None` once closed.
    options: Option<Arc<Options>>,
    /// By the agent's address.
    pools: HashMap<usize, Arc<Pool>>,
    peak: usize,
}

pub enum Placement {
    /// One pool for all agents, or one for each priority.
    Fixed(Vec<Arc<Pool>>),
    PerAgent(Mutex<ActiveObjects>),
    Simulated(SimulatedPlacement),
}

/// Starts the least number of workers. On failure no thread is left.
fn start_pool(env: &Arc<EnvShared>, kind: Kind, options: &Arc<Options>) -> Result<Arc<Pool>> {
    let pool = Pool::new(env, kind, options)?;
    let started = (0..options.threads).try_for_each(|_| add_worker(&pool)).and_then(|()| monitor::start(&pool));
    started.inspect_err(|_| pool.close()).map(|()| pool)
}

fn key(agent: &Agent) -> usize {
    std::ptr::from_ref(agent).addr()
}

impl Placement {
    pub fn start(env: &Arc<EnvShared>, kind: Kind, options: Options) -> Result<Placement> {
        let options = Arc::new(options);
        let count = match kind {
            Kind::Host => return Ok(Placement::Fixed(vec![Pool::new(env, kind, &options)?])),
            Kind::ActiveObject => {
                let objects = ActiveObjects { options: Some(options), ..ActiveObjects::default() };
                return Ok(Placement::PerAgent(Mutex::new(objects)));
            }
            _ => kind.pools(),
        };
        let mut pools = Vec::new();
        let started = (0..count).try_for_each(|_| start_pool(env, kind, &options).map(|pool| pools.push(pool)));
        let placement = Placement::Fixed(pools);
        started.inspect_err(|_| placement.close()).map(|()| placement)
    }

    pub fn bind(&self, env: &Arc<EnvShared>, agent: &Agent) -> Result<Arc<dyn Executor>> {
        let objects = match self {
            Placement::Fixed(pools) => return Ok(pools[usize::from(agent.priority) % pools.len()].clone()),
            Placement::Simulated(simulated) => return Ok(simulated.bind(agent)?),
            Placement::PerAgent(objects) => objects,
        };
        let options = objects.lock().options.clone().ok_or(Status::Closed)?;
        let pool = start_pool(env, Kind::ActiveObject, &options)?;
        let mut objects = objects.lock();
        if objects.options.is_none() {
            drop(objects);
            pool.close();
            return Err(Status::Closed.into());
        }
        objects.pools.insert(key(agent), pool.clone());
        objects.peak = objects.peak.max(objects.pools.len());
        Ok(pool)
    }

    /// Joins the agent's own thread, if it has one. The caller is not that thread.
    pub fn unbind(&self, agent: &Agent) {
        let objects = match self {
            Placement::Fixed(_) => return,
            Placement::Simulated(simulated) => return simulated.unbind(agent),
            Placement::PerAgent(objects) => objects,
        };
        let pool = objects.lock().pools.get(&key(agent)).cloned();
        if let Some(pool) = pool {
            pool.close();
            objects.lock().pools.remove(&key(agent));
        }
    }

    /// The pool, if all agents share one.
    pub fn only_pool(&self) -> Option<&Arc<Pool>> {
        match self {
            Placement::Fixed(pools) if pools.len() == 1 => pools.first(),
            _ => None,
        }
    }

    fn own_pools(&self) -> Vec<Arc<Pool>> {
        match self {
            Placement::Fixed(pools) => pools.clone(),
            Placement::PerAgent(objects) => objects.lock().pools.values().cloned().collect(),
            Placement::Simulated(_) => Vec::new(),
        }
    }

    pub fn activity(&self) -> Activity {
        if let Placement::Simulated(simulated) = self {
            return simulated.activity();
        }
        let mut total = Activity::default();
        self.own_pools().iter().for_each(|pool| total += pool.activity());
        if let Placement::PerAgent(objects) = self {
            total.peak_workers = objects.lock().peak as u64;
        }
        total
    }

    /// Ends the threads, waits for them, and lets go of the hooks. The caller is none of them.
    pub fn close(&self) {
        let _options = match self {
            Placement::PerAgent(objects) => objects.lock().options.take(),
            Placement::Simulated(simulated) => return simulated.close(),
            _ => None,
        };
        self.own_pools().iter().for_each(|pool| pool.close());
    }
}
