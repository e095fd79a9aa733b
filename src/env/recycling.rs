//! Takes the memory of ended coops back to the threads that made them.
//!
//! The system allocator frees another thread's block under a lock that that thread needs to allocate. A weak reference
//! puts the freeing off. The maker drops it just before it makes the next coop, and so gets the same blocks again.

use std::sync::Weak;

use crossbeam_utils::CachePadded;

use super::Coop;
use crate::agent::{Agent, Storage};
use crate::sync::SpinLock;
use crate::sys::cache;

/// Beyond this many, memory is freed where the coop ends.
const MOST_KEPT: usize = 256;

/// A coop and its first agent.
pub(super) type Remains = (Weak<Coop>, Weak<Agent>, Storage);

/// Its two ends meet once for each batch. `outgoing` is locked first.
#[derive(Default)]
pub(super) struct Recycler {
    incoming: CachePadded<SpinLock<Vec<Remains>>>,
    outgoing: SpinLock<Vec<Remains>>,
}

impl Recycler {
    pub fn keep(&self, remains: Remains) {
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
        if let Some((coop, agent, _)) = outgoing.last() {
            cache::prefetch_counted(coop.as_ptr(), size_of::<Coop>());
            cache::prefetch_counted(agent.as_ptr(), size_of::<Agent>());
        }
        drop((outgoing, remains));
    }
}
