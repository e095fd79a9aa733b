//! Renders a snapshot in the Prometheus text format. Rows with the same kind and names are one series.

use std::ffi::CStr;
use std::fmt::{self, Write};

use super::Snapshot;
use crate::dispatch::Activity;
use crate::metrics::{Histogram, Member, QueueStats, Reason, RowKind, Series, TimeTotal};

/// All that is written of one series.
struct Shown {
    kind: RowKind,
    labels: String,
    series: Series,
    queue: QueueStats,
    activity: Activity,
    recent_waits: Histogram,
    recent_runs: Histogram,
}

type Metric<T> = (&'static str, &'static str, T);
type Number = fn(&Shown) -> Option<u64>;
type Summary = fn(&Shown) -> (TimeTotal, &Histogram);

const NUMBERS: [Metric<Number>; 9] = [
    ("offered_total", "Deliveries offered.", |shown| Some(shown.series.offered)),
    ("handled_total", "Deliveries handled.", |shown| Some(shown.series.totals.handled)),
    ("refused_total", "Deliveries refused to their sender.", |shown| Some(shown.series.totals.refused)),
    ("forwarded_total", "Deliveries passed on to another mbox.", |shown| Some(shown.series.totals.forwarded)),
    ("waiting", "Messages in the queue.", |shown| Some(shown.queue.waiting)),
    ("waiting_high_water", "The most that have waited in one queue.", |shown| Some(shown.queue.high_water)),
    ("workers", "Worker threads.", |shown| (shown.kind == RowKind::Dispatcher).then_some(shown.activity.workers)),
    ("workers_peak", "The most worker threads.", |shown| {
        (shown.kind == RowKind::Dispatcher).then_some(shown.activity.peak_workers)
    }),
    ("workers_busy", "Workers running a demand.", |shown| {
        matches!(shown.kind, RowKind::Dispatcher | RowKind::Lane).then_some(shown.activity.busy_workers)
    }),
];

const SUMMARIES: [Metric<Summary>; 2] = [
    ("wait_seconds", "Time in the queue, while timing is on.", |shown| (shown.series.totals.wait, &shown.recent_waits)),
    ("run_seconds", "Time in the handler, while timing is on.", |shown| (shown.series.totals.run, &shown.recent_runs)),
];

impl Snapshot {
    /// `kinds` has a bit for each `RowKind` to show.
    pub fn to_prometheus(&self, kinds: u32) -> String {
        let mut text = String::new();
        render(&mut text, &self.series(kinds)).expect("a string takes any text");
        text
    }

    fn series(&self, kinds: u32) -> Vec<Shown> {
        let members = self.rows.iter().map(|row| Member {
            key: &row.key,
            totals: &row.totals,
            waiting: row.waiting,
            credited: &row.metrics.credited,
        });
        let mut all = Vec::new();
        for (key, series, places) in self.rows[0].metrics.ledger().scrape(members, kinds, self.taken_at) {
            let kind = ["env", "dispatcher", "lane", "mchain", "agent"][key.kind as usize];
            let labels =
                format!("kind=\"{kind}\",name=\"{}\",dispatcher=\"{}\"", escape(&key.name), escape(&key.dispatcher));
            let (queue, activity, recent_waits, recent_runs) = Default::default();
            let mut shown = Shown { kind: key.kind, labels, series, queue, activity, recent_waits, recent_runs };
            for row in places.into_iter().map(|place| &self.rows[place]) {
                shown.queue += QueueStats { handled: 0, waiting: row.waiting, high_water: row.high_water };
                shown.activity += row.activity;
                row.metrics.timing.wait.add_recent_to(&mut shown.recent_waits, self.taken_at);
                row.metrics.timing.run.add_recent_to(&mut shown.recent_runs, self.taken_at);
            }
            all.push(shown);
        }
        all
    }
}

fn render(out: &mut String, all: &[Shown]) -> fmt::Result {
    for (metric, help, value) in NUMBERS {
        heading(out, metric, help, if metric.ends_with("_total") { "counter" } else { "gauge" })?;
        for (value, labels) in all.iter().filter_map(|shown| Some((value(shown)?, &shown.labels))) {
            writeln!(out, "shunt_{metric}{{{labels}}} {value}")?;
        }
    }
    heading(out, "dropped_total", "Dead letters.", "counter")?;
    for Shown { kind, labels, series, .. } in all {
        for (reason, count) in Reason::NAMES.iter().zip(series.totals.dropped).skip(1) {
            // The environment shows every reason, so that a rate starts from zero.
            if count != 0 || *kind == RowKind::Env {
                writeln!(out, "shunt_dropped_total{{{labels},reason=\"{}\"}} {count}", escape(reason))?;
            }
        }
    }
    for (metric, help, value) in SUMMARIES {
        heading(out, metric, help, "summary")?;
        for shown in all.iter().filter(|shown| value(shown).0.count != 0) {
            let ((total, recent), labels) = (value(shown), &shown.labels);
            let quantiles = recent.percentiles().map(|times| [times.p50, times.p99, times.max].map(|ns| ns as f64));
            for (quantile, nanoseconds) in ["0.5", "0.99", "1"].iter().zip(quantiles.unwrap_or([f64::NAN; 3])) {
                writeln!(out, "shunt_{metric}{{{labels},quantile=\"{quantile}\"}} {}", nanoseconds / 1e9)?;
            }
            writeln!(out, "shunt_{metric}_sum{{{labels}}} {}", total.sum as f64 / 1e9)?;
            writeln!(out, "shunt_{metric}_count{{{labels}}} {}", total.count)?;
        }
    }
    Ok(())
}

fn heading(out: &mut String, metric: &str, help: &str, kind: &str) -> fmt::Result {
    writeln!(out, "# HELP shunt_{metric} {help}\n# TYPE shunt_{metric} {kind}")
}

fn escape(name: &CStr) -> String {
    name.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
