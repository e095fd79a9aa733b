//! A snapshot of an environment's counts. They are read one by one, so they add up exactly only at rest.

use std::any::Any;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use foldhash::HashMap;

use super::Env;
use crate::dispatch::Activity;
use crate::mchain::Chain;
use crate::metrics::{Metrics, Percentiles, QueueStats, Reason};

/// The numbers are part of the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum RowKind {
    Env,
    Dispatcher,
    Lane,
    Chain,
    Agent,
}

pub struct Row {
    pub kind: RowKind,
    pub name: CString,
    /// For a lane or an agent.
    pub dispatcher: CString,
    pub stats: QueueStats,
    pub dropped: [u64; Reason::COUNT],
    pub refused: u64,
    pub forwarded: u64,
    pub activity: Activity,
    pub wait: Percentiles,
    pub run: Percentiles,
}

impl Row {
    /// `live` has the counts of the queues that have not ended.
    fn new(kind: RowKind, name: &CStr, dispatcher: &CStr, metrics: &Metrics, mut live: QueueStats) -> Row {
        live += QueueStats { handled: metrics.handled.get(), waiting: 0, high_water: metrics.high_water.get() };
        Row {
            kind,
            name: name.into(),
            dispatcher: dispatcher.into(),
            stats: live,
            dropped: std::array::from_fn(|reason| metrics.dropped[reason].get()),
            refused: metrics.refused.get(),
            forwarded: metrics.forwarded.get(),
            activity: Activity::default(),
            wait: metrics.timing.wait.percentiles(),
            run: metrics.timing.run.percentiles(),
        }
    }

    pub fn dropped_in_all(&self) -> u64 {
        self.dropped.iter().sum()
    }

    pub fn offered(&self) -> u64 {
        self.stats.handled + self.dropped_in_all() + self.refused + self.forwarded + self.stats.waiting
    }
}

impl Env {
    /// The environment's row, then those of dispatchers with their lanes, of mchains, and of named agents.
    pub fn stats(&self) -> Vec<Row> {
        let (mut total, mut by_dispatcher, mut agents) =
            (QueueStats::default(), HashMap::<_, QueueStats>::default(), Vec::new());
        if let Some(root) = self.root.get() {
            root.visit_agents(|agent, dispatcher| {
                let (header, stats) = (&agent.header, agent.stats());
                total += stats;
                *by_dispatcher.entry(Arc::as_ptr(dispatcher)).or_default() += stats;
                if !header.name().is_empty() {
                    agents.push(Row::new(RowKind::Agent, header.name(), &dispatcher.name, header.metrics(), stats));
                }
            });
        }
        let (mut rows, mut activity) = (Vec::new(), Activity::default());
        for dispatcher in self.dispatchers.live() {
            let stats = by_dispatcher.get(&Arc::as_ptr(&dispatcher)).copied().unwrap_or_default();
            let row = Row::new(RowKind::Dispatcher, &dispatcher.name, c"", &dispatcher.metrics, stats);
            let own = dispatcher.activity();
            activity += own;
            rows.push(Row { activity: own, ..row });
            rows.extend(dispatcher.lanes().into_iter().map(|(metrics, stats, busy_workers)| Row {
                activity: Activity { busy_workers, ..Activity::default() },
                ..Row::new(RowKind::Lane, &metrics.name, &dispatcher.name, &metrics, stats)
            }));
        }
        for sink in self.mboxes.live() {
            if let Some(chain) = (&*sink as &dyn Any).downcast_ref::<Chain>() {
                let stats = chain.stats();
                total += stats;
                rows.push(Row::new(RowKind::Chain, chain.header.name(), c"", chain.header.metrics(), stats));
            }
        }
        let whole = Row { activity, ..Row::new(RowKind::Env, c"", c"", &self.shared.metrics, total) };
        [whole].into_iter().chain(rows).chain(agents).collect()
    }
}
