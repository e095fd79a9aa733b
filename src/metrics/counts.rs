//! Counts of what became of deliveries.
//!
//! `Metrics` holds the uncommon outcomes. A queue counts what it holds and hands out by itself, on cache lines that it
//! owns anyway, and adds those counts to its `Metrics` when it ends.

use std::ffi::CString;
use std::sync::Arc;

use super::striped::StripedCounter;
use super::{Reason, Timing};
use crate::sync::Counter;

/// Every entry is also made in the parent: an agent's in its dispatcher's, and that one's in the environment's.
#[derive(Default)]
pub struct Metrics {
    pub name: CString,
    parent: Option<Arc<Metrics>>,
    pub dropped: [StripedCounter; Reason::COUNT],
    pub refused: StripedCounter,
    pub forwarded: StripedCounter,
    /// Handled by queues that have ended, and by requests' askers.
    pub handled: StripedCounter,
    pub high_water: Counter,
    pub timing: Timing,
}

/// The counts of a live queue.
#[derive(Clone, Copy, Default)]
pub struct QueueStats {
    pub handled: u64,
    pub waiting: u64,
    pub high_water: u64,
}

impl Metrics {
    pub fn new(name: CString, parent: Option<&Arc<Metrics>>) -> Arc<Metrics> {
        Arc::new(Metrics { name, parent: parent.cloned(), ..Metrics::default() })
    }

    /// These counts and those above them.
    pub fn lineage(&self) -> impl Iterator<Item = &Metrics> {
        std::iter::successors(Some(self), |metrics| metrics.parent.as_deref())
    }

    pub fn absorb(&self, ended: QueueStats) {
        for metrics in self.lineage() {
            metrics.handled.add(ended.handled);
            metrics.high_water.raise_to(ended.high_water);
        }
    }
}

impl std::ops::AddAssign for QueueStats {
    fn add_assign(&mut self, other: QueueStats) {
        self.handled += other.handled;
        self.waiting += other.waiting;
        self.high_water = self.high_water.max(other.high_water);
    }
}
