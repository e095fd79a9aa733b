//! Counts of what became of deliveries.
//!
//! An account holds the uncommon outcomes. A queue counts what it holds and hands out by itself, on cache lines that it
//! owns anyway, and gives those counts to its account when it ends.

use std::ffi::CString;
use std::sync::Arc;

use super::{Reason, Timing};
use crate::sys::sync::Counter;

/// Every entry is also made in the parent: an agent's in its dispatcher's, and that one's in the environment's.
#[derive(Default)]
pub struct Account {
    pub name: CString,
    parent: Option<Arc<Account>>,
    pub dropped: [Counter; Reason::COUNT],
    pub refused: Counter,
    pub forwarded: Counter,
    /// Handled by queues that have ended, and by requests' askers.
    pub handled: Counter,
    pub high_water: Counter,
    pub timing: Timing,
}

/// The counts of a live queue.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub handled: u64,
    pub waiting: u64,
    pub high_water: u64,
}

impl Account {
    pub fn new(name: CString, parent: Option<&Arc<Account>>) -> Arc<Account> {
        Arc::new(Account { name, parent: parent.cloned(), ..Account::default() })
    }

    /// This account and those above it.
    pub fn lineage(&self) -> impl Iterator<Item = &Account> {
        std::iter::successors(Some(self), |account| account.parent.as_deref())
    }

    pub fn absorb(&self, ended: Tally) {
        for account in self.lineage() {
            account.handled.add(ended.handled);
            account.high_water.raise_to(ended.high_water);
        }
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        self.handled += other.handled;
        self.waiting += other.waiting;
        self.high_water = self.high_water.max(other.high_water);
    }
}
