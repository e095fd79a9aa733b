//! Counts of what became of deliveries.
//!
//! `Metrics` holds the uncommon outcomes. A queue counts what it holds and hands out by itself, on cache lines that it
//! owns anyway, and adds those counts to its `Metrics` when it ends.

use std::ffi::CString;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::histogram::Histogram;
use super::series::{Credited, Ledger, RowKind, SeriesKey, Totals};
use super::striped::StripedCounter;
use super::timeline::NameNumber;
use super::timing::Times;
use super::{Reason, Timing};
use crate::message::Sample;
use crate::sync::Counter;

/// Every entry is also made in the parent: an agent's in its dispatcher's, and that one's in the environment's.
#[derive(Default)]
pub struct Metrics {
    pub name: CString,
    pub name_number: NameNumber,
    parent: Option<Arc<Metrics>>,
    owner: Owner,
    pub credited: Credited,
    /// Only the environment has one, from its first scrape on.
    ledger: OnceBox<Ledger>,
    pub dropped: [StripedCounter; Reason::COUNT],
    pub refused: StripedCounter,
    pub forwarded: StripedCounter,
    /// Handled by queues that have ended, and by requests' askers.
    pub handled: StripedCounter,
    pub high_water: Counter,
    pub timing: Timing,
}

/// Whose counts they are, if they are added to a series when that ends.
#[derive(Default)]
pub enum Owner {
    #[default]
    Other,
    /// With its name, which is not that of the counts: its agents that have no name share them.
    Dispatcher(CString),
    Chain,
    Agent,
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
        Metrics::of(Owner::Other, name, parent)
    }

    pub fn of(owner: Owner, name: CString, parent: Option<&Arc<Metrics>>) -> Arc<Metrics> {
        let mut metrics = Metrics::default();
        (metrics.owner, metrics.name, metrics.parent) = (owner, name, parent.cloned());
        Arc::new(metrics)
    }

    /// They lack what a live queue has counted by itself.
    pub fn totals(&self) -> Totals {
        Totals {
            handled: self.handled.get(),
            refused: self.refused.get(),
            forwarded: self.forwarded.get(),
            dropped: std::array::from_fn(|reason| self.dropped[reason].get()),
            wait: self.timing.wait.total(),
            run: self.timing.run.total(),
        }
    }

    /// For the environment's.
    pub fn ledger(&self) -> &Ledger {
        self.ledger.get_or_init(Box::default)
    }

    /// Adds the final counts to their series, if there is one.
    fn settle(&self) {
        let Some(ledger) = self.lineage().last().and_then(|env| env.ledger.get()) else { return };
        let key = match (&self.owner, self.parent.as_ref().map(|parent| &parent.owner)) {
            (Owner::Dispatcher(name), _) => SeriesKey::new(RowKind::Dispatcher, name, c""),
            (Owner::Chain, _) => SeriesKey::new(RowKind::Chain, &self.name, c""),
            (Owner::Agent, Some(Owner::Dispatcher(dispatcher))) => {
                SeriesKey::new(RowKind::Agent, &self.name, dispatcher)
            }
            _ => return,
        };
        ledger.settle(&key, &self.totals(), &self.credited);
    }

    pub fn record_wait(&self, sample: Sample, now: u64) {
        self.record(&self.timing.wait, sample, now);
    }

    pub fn record_run(&self, sample: Sample, now: u64) {
        self.record(&self.timing.run, sample, now);
    }

    fn record(&self, times: &Times, sample: Sample, now: u64) {
        let most_buckets = if matches!(self.owner, Owner::Agent) { Histogram::SMALL } else { Histogram::FINE };
        times.record(now.saturating_sub(sample.entered), sample.weight, now, most_buckets);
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
        // A handle may keep an agent that has ended for long.
        if matches!(self.owner, Owner::Agent) {
            self.settle();
        }
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        self.settle();
    }
}

impl std::ops::AddAssign for QueueStats {
    fn add_assign(&mut self, other: QueueStats) {
        self.handled += other.handled;
        self.waiting += other.waiting;
        self.high_water = self.high_water.max(other.high_water);
    }
}
