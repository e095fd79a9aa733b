//! Which simulated pool each agent of a built-in dispatcher gets.

use std::sync::Arc;

use foldhash::HashMap;

use super::pool::SimulatedPool;
use super::shortcut::Shortcut;
use crate::agent::Agent;
use crate::dispatch::options::{Kind, Options};
use crate::dispatch::worker_set::Activity;
use crate::error::Result;
use crate::sync::Mutex;
use crate::sync::context::address_of;

#[derive(Default)]
struct ActiveObjects {
    /// By the agent's address.
    pools: HashMap<usize, Arc<SimulatedPool>>,
    peak: usize,
}

pub struct SimulatedPlacement {
    shortcut: Arc<Shortcut>,
    /// One for all agents, one for each priority, or none if each agent has its own.
    fixed: Vec<Arc<SimulatedPool>>,
    objects: Mutex<ActiveObjects>,
}

impl SimulatedPlacement {
    pub fn new(shortcut: &Arc<Shortcut>, kind: Kind, options: &Options) -> Result<SimulatedPlacement> {
        let fixed = (0..kind.pools()).map(|_| SimulatedPool::new(shortcut, kind, options)).collect::<Result<_>>()?;
        Ok(SimulatedPlacement { shortcut: shortcut.clone(), fixed, objects: Mutex::default() })
    }

    pub fn bind(&self, agent: &Agent) -> Result<Arc<SimulatedPool>> {
        if !self.fixed.is_empty() {
            return Ok(self.fixed[usize::from(agent.priority) % self.fixed.len()].clone());
        }
        let kind = Kind::ActiveObject;
        let pool = SimulatedPool::new(&self.shortcut, kind, &Options::default().settle(kind)?)?;
        let mut objects = self.objects.lock();
        objects.pools.insert(address_of(agent), pool.clone());
        objects.peak = objects.peak.max(objects.pools.len());
        Ok(pool)
    }

    pub fn unbind(&self, agent: &Agent) {
        if self.fixed.is_empty() {
            self.objects.lock().pools.remove(&address_of(agent));
        }
    }

    /// The pool, if all agents share one.
    pub fn only_pool(&self) -> Option<&Arc<SimulatedPool>> {
        self.fixed.first().filter(|_| self.fixed.len() == 1)
    }

    pub fn activity(&self) -> Activity {
        let (objects, mut total) = (self.objects.lock(), Activity::default());
        self.fixed.iter().chain(objects.pools.values()).for_each(|pool| total += pool.activity());
        Activity { peak_workers: total.peak_workers.max(objects.peak as u64), ..total }
    }

    pub fn close(&self) {
        self.fixed.iter().for_each(|pool| pool.close());
    }
}
