//! One queue for the demands of all plain pools, which makes a program that never blocks as quick as on one thread.
//!
//! A demand that does not block overlaps with no other. So it takes a worker only once it blocks, and goes to its pool's
//! own queue only if that is not clear.
//!
//! Invariant: while a demand is here, a step of the shortcut is on the agenda or is running.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::agent::{Demand, LocalQueue, Permits, Revocation};
use crate::dispatch::single::Injected;
use crate::metrics::EnvShared;
use crate::sync::{AtomicUsize, Relaxed, Simulation, SpinLock};
use crate::sys::blocks::shrink;

#[derive(Default)]
struct Inbox {
    /// What was released by a thread that did not hold the local queue.
    items: VecDeque<Injected>,
    is_scheduled: bool,
}

pub struct Shortcut {
    pub(super) env: Arc<EnvShared>,
    pub(super) simulation: Arc<Simulation>,
    pub(super) local: Arc<LocalQueue>,
    inbox: SpinLock<Inbox>,
    /// How many of its pools are not clear. Relaxed: only the thread that has the turn changes one.
    crowded: AtomicUsize,
}

impl Shortcut {
    pub fn new(env: &Arc<EnvShared>, simulation: &Arc<Simulation>) -> Arc<Shortcut> {
        let local = Arc::<LocalQueue>::default();
        simulation.share(local.clone());
        Arc::new(Shortcut {
            env: env.clone(),
            simulation: simulation.clone(),
            local,
            inbox: SpinLock::default(),
            crowded: AtomicUsize::new(0),
        })
    }

    /// A pool has become clear, or has ceased to be.
    pub(super) fn note_pool(&self, is_clear: bool) {
        if is_clear {
            self.crowded.fetch_sub(1, Relaxed)
        } else {
            self.crowded.fetch_add(1, Relaxed)
        };
    }

    #[inline(always)]
    pub(super) fn is_every_pool_clear(&self) -> bool {
        self.crowded.load(Relaxed) == 0
    }

    pub(super) fn push(self: &Arc<Self>, demand: Demand) {
        self.schedule(Some(Injected::Demand(demand)));
    }

    pub(super) fn revoke(self: &Arc<Self>, revocation: Revocation) {
        self.schedule(Some(Injected::Revocation(Box::new(revocation))));
    }

    pub(super) fn schedule(self: &Arc<Self>, item: Option<Injected>) {
        let mut inbox = self.inbox.lock();
        inbox.items.extend(item);
        let was_scheduled = std::mem::replace(&mut inbox.is_scheduled, true);
        drop(inbox);
        if !was_scheduled {
            self.simulation.schedule(self.clone());
        }
    }

    pub(super) fn empty_inbox(&self, queue: &Permits) {
        loop {
            let mut inbox = self.inbox.lock();
            while let Some(Injected::Demand(_)) = inbox.items.front() {
                if let Some(Injected::Demand(demand)) = inbox.items.pop_front() {
                    queue.push(demand);
                }
            }
            let Some(Injected::Revocation(revocation)) = inbox.items.pop_front() else {
                inbox.is_scheduled = false;
                return shrink(&mut inbox.items);
            };
            drop(inbox);
            revocation.apply();
        }
    }

    /// Lets go of the revocations for agents that have ended.
    pub fn close(&self) {
        let _items = std::mem::take(&mut self.inbox.lock().items);
    }
}
