//! A snapshot of an environment's counts. They are read one by one, so they add up exactly only at rest.
//!
//! Invariant: each count is read before those that a delivery passes on its way there. So a delivery that moves
//! meanwhile may be missed, but is not counted twice.

use std::ffi::CStr;
use std::sync::Arc;

use foldhash::HashMap;

use super::Env;
use crate::dispatch::Activity;
use crate::mchain::Chain;
use crate::metrics::{Metrics, Percentiles, QueueStats, RowKind, SeriesKey, Totals};

pub struct Snapshot {
    /// The environment's row, then those of dispatchers with their lanes, of mchains, and of named agents.
    pub rows: Vec<Row>,
    pub(super) taken_at: u64,
}

pub struct Row {
    pub key: SeriesKey,
    pub totals: Totals,
    pub waiting: u64,
    pub high_water: u64,
    pub activity: Activity,
    pub(super) metrics: Arc<Metrics>,
}

impl Row {
    fn new(kind: RowKind, name: &CStr, dispatcher: &CStr, metrics: &Arc<Metrics>) -> Row {
        Row {
            key: SeriesKey::new(kind, name, dispatcher),
            totals: metrics.totals(),
            waiting: 0,
            high_water: metrics.high_water.get(),
            activity: Activity::default(),
            metrics: metrics.clone(),
        }
    }

    /// Adds the counts of a queue that has not ended.
    fn add(&mut self, live: QueueStats) {
        self.totals.handled += live.handled;
        self.waiting += live.waiting;
        self.high_water = self.high_water.max(live.high_water);
    }

    /// Those of the waits and of the handlers, for all the time that timing has been on.
    pub fn percentiles(&self) -> [Percentiles; 2] {
        [&self.metrics.timing.wait, &self.metrics.timing.run].map(|times| times.percentiles())
    }
}

impl Env {
    pub fn stats(&self) -> Snapshot {
        let mut rows = vec![Row::new(RowKind::Env, c"", c"", &self.shared.metrics)];
        let (dispatchers, mut places) = (self.dispatchers.live(), HashMap::default());
        for dispatcher in &dispatchers {
            let activity = dispatcher.activity();
            rows[0].activity += activity;
            places.insert(Arc::as_ptr(dispatcher), rows.len());
            rows.push(Row { activity, ..Row::new(RowKind::Dispatcher, &dispatcher.name, c"", &dispatcher.metrics) });
            let lane_metrics = dispatcher.lanes().into_iter().map(|lane| lane.0);
            let lanes: Vec<_> = lane_metrics
                .map(|metrics| Row::new(RowKind::Lane, &metrics.name, &dispatcher.name, &metrics))
                .collect();
            for (mut row, (_, stats, busy_workers)) in lanes.into_iter().zip(dispatcher.lanes()) {
                row.add(stats);
                row.activity.busy_workers = busy_workers;
                rows.push(row);
            }
        }
        let mut agents = Vec::new();
        if let Some(root) = self.root.get() {
            root.visit_agents(|agent, dispatcher| {
                let (name, metrics) = (agent.header.name(), agent.header.metrics());
                let mut row = (!name.is_empty()).then(|| Row::new(RowKind::Agent, name, &dispatcher.name, metrics));
                let stats = agent.stats();
                row.iter_mut().for_each(|row| row.add(stats));
                agents.extend(row);
                rows[0].add(stats);
                if let Some(&place) = places.get(&Arc::as_ptr(dispatcher)) {
                    rows[place].add(stats);
                }
            });
        }
        for chain in self.mboxes.live().iter().filter_map(|mbox| mbox.downcast::<Chain>()) {
            let mut row = Row::new(RowKind::Chain, chain.header.name(), c"", chain.header.metrics());
            // The environment has these from the agents.
            row.totals.handled += chain.handled_by_agents();
            let stats = chain.stats();
            row.add(stats);
            rows[0].add(stats);
            rows.push(row);
        }
        rows.append(&mut agents);
        Snapshot { rows, taken_at: self.shared.now() }
    }
}
