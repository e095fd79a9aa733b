//! What making and ending a coop would otherwise share across the environment, once for each few threads.
//!
//! A coop with no parent becomes a child of its shard's *branch*: an empty coop that stands in for the root.
//!
//! Invariant: a shard's lock is taken after a draft's, and before the root's.

use std::sync::{Arc, Weak};

use super::drafts::Drafts;
use super::recycling::Recycler;
use super::{Coop, Env};
use crate::agent::{Agent, ExecutorRef, Storage};
use crate::dispatch::Dispatcher;
use crate::error::{Result, Status};
use crate::mbox::EnvLease;
use crate::sync::context::address_of;

const REMEMBERED_BINDERS: usize = 8;
/// In place of a dispatcher's address.
const DEFAULT_DISPATCHER: usize = 0;

#[derive(Default)]
pub(super) struct Shard {
    /// Made at first use, and gone once the environment has ended.
    pub branch: Option<Arc<Coop>>,
    pub drafts: Drafts,
    /// The latest, by their dispatchers' addresses.
    binders: Vec<(usize, Weak<Binder>)>,
}

/// A dispatcher, as the coops of one shard hold it. Their agents count their references here and not in it.
pub struct Binder {
    pub(super) dispatcher: Arc<Dispatcher>,
    /// For the agents that have no name.
    pub(super) env: EnvLease,
    /// If it is the same for all agents.
    executor: Option<Arc<ExecutorRef>>,
    pub(super) recycler: Recycler,
}

impl Binder {
    /// Takes an agent that has retired. One with a thread of its own must not keep that thread's pool.
    pub(super) fn recycle(&self, agent: Arc<Agent>, storage: Option<Storage>) {
        if self.executor.is_some() && agent.is_inert() {
            self.recycler.keep(agent, storage);
        }
    }

    /// `last` is what the agent before this one got.
    pub(super) fn bind(&self, agent: &Agent, last: Option<&Arc<ExecutorRef>>) -> Result<Arc<ExecutorRef>> {
        if let Some(common) = &self.executor {
            return Ok(common.clone());
        }
        let executor = self.dispatcher.bind(agent)?;
        let same = last.filter(|last| Arc::ptr_eq(&last.executor, &executor));
        Ok(same.cloned().unwrap_or_else(|| ExecutorRef::new(executor)))
    }
}

impl Env {
    /// The calling thread's branch.
    pub(super) fn branch(self: &Arc<Self>) -> Result<Arc<Coop>> {
        let stopped = || Status::Closed.because("the environment has stopped");
        if self.shared.stop.is_set() {
            return Err(stopped());
        }
        let mut shard = self.shards[self.shards.local()].lock();
        if shard.branch.is_none() {
            shard.branch = self.root.get().and_then(|root| root.add_branch());
        }
        shard.branch.clone().ok_or_else(stopped)
    }

    pub fn binder(&self, dispatcher: &Arc<Dispatcher>) -> Result<Arc<Binder>> {
        if !Arc::ptr_eq(&dispatcher.env, &self.shared) {
            return Err(Status::Invalid.because("the dispatcher belongs to another environment"));
        }
        self.find_binder(address_of(&**dispatcher), || Ok(dispatcher.clone()))
    }

    /// This may start a thread.
    pub(super) fn default_binder(&self) -> Result<Arc<Binder>> {
        self.find_binder(DEFAULT_DISPATCHER, || self.dispatchers.default_dispatcher())
    }

    fn find_binder(&self, key: usize, dispatcher: impl FnOnce() -> Result<Arc<Dispatcher>>) -> Result<Arc<Binder>> {
        let shard = &self.shards[self.shards.local()];
        let known = shard.lock().binders.iter().find(|known| known.0 == key).and_then(|known| known.1.upgrade());
        if let Some(binder) = known {
            return Ok(binder);
        }
        let dispatcher = dispatcher()?;
        let binder = Arc::new(Binder {
            env: EnvLease::new(self.shared.clone(), dispatcher.metrics.clone()),
            executor: dispatcher.common_executor().map(ExecutorRef::new),
            dispatcher,
            recycler: Recycler::default(),
        });
        let binders = &mut shard.lock().binders;
        binders.retain(|known| known.0 != key);
        binders.truncate(REMEMBERED_BINDERS - 1);
        binders.insert(0, (key, Arc::downgrade(&binder)));
        Ok(binder)
    }

    /// Call it once the root has ended.
    pub(super) fn clear_shards(&self) {
        for shard in self.shards.iter() {
            let mut shard = shard.lock();
            shard.binders.clear();
            let branch = shard.branch.take();
            drop((shard, branch));
        }
    }
}
