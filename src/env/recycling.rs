//! Takes ended agents, and with them their coops, back to the threads that made them.
//!
//! The system allocator frees another thread's block under a lock that that thread needs to allocate, and the counts
//! that an agent gives up are those that its maker keeps raising. So the maker drops one just before it makes the next,
//! and gets the same blocks again.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::Coop;
use crate::agent::{Agent, Storage};
use crate::sync::SpinLock;
use crate::sys::cache;

/// Beyond this many, memory is freed where the coop ends.
const MOST_KEPT: usize = 256;

/// Dropping it runs no user code.
struct Remains {
    agent: Arc<Agent>,
    /// Only to fetch it ahead.
    coop_address: usize,
    _storage: Option<Storage>,
}

/// Its two ends meet once for each batch. `outgoing` is locked first.
#[derive(Default)]
pub(super) struct Recycler {
    incoming: CachePadded<SpinLock<Vec<Remains>>>,
    outgoing: SpinLock<Vec<Remains>>,
}

impl Recycler {
    /// The agent has retired, and has nothing but memory left.
    pub fn keep(&self, agent: Arc<Agent>, storage: Option<Storage>) {
        let remains = Remains { coop_address: Arc::as_ptr(agent.owner()).addr(), agent, _storage: storage };
        let mut incoming = self.incoming.lock();
        if incoming.len() < MOST_KEPT {
            incoming.push(remains);
        }
    }

    pub fn free_one(&self) {
        let mut outgoing = self.outgoing.lock();
        if outgoing.is_empty() {
            std::mem::swap(&mut *outgoing, &mut *self.incoming.lock());
        }
        let remains = outgoing.pop();
        if let Some(next) = outgoing.last() {
            cache::prefetch_counted(std::ptr::without_provenance::<Coop>(next.coop_address), size_of::<Coop>());
            Agent::prefetch(&next.agent);
        }
        drop((outgoing, remains));
    }
}
