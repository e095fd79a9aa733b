//! Renders a snapshot in the Prometheus text format.

use std::ffi::CStr;
use std::fmt::{self, Write};

use foldhash::HashMap;

use super::{Row, RowKind};
use crate::metrics::{Percentiles, Reason};

type Metric<T> = (&'static str, &'static str, fn(&Row) -> T);

const NUMBERS: [Metric<Option<u64>>; 9] = [
    ("offered_total", "Deliveries offered.", |row| Some(row.offered())),
    ("handled_total", "Deliveries handled.", |row| Some(row.stats.handled)),
    ("refused_total", "Deliveries refused to their sender.", |row| Some(row.refused)),
    ("forwarded_total", "Deliveries passed on to another mbox.", |row| Some(row.forwarded)),
    ("waiting", "Messages in the queue.", |row| Some(row.stats.waiting)),
    ("waiting_high_water", "The most that have waited in one queue.", |row| Some(row.stats.high_water)),
    ("workers", "Worker threads.", |row| (row.kind == RowKind::Dispatcher).then_some(row.activity.workers)),
    ("workers_peak", "The most worker threads.", |row| {
        (row.kind == RowKind::Dispatcher).then_some(row.activity.peak_workers)
    }),
    ("workers_busy", "Workers running a demand.", |row| {
        matches!(row.kind, RowKind::Dispatcher | RowKind::Lane).then_some(row.activity.busy_workers)
    }),
];

const TIMES: [Metric<Percentiles>; 2] = [
    ("wait_seconds", "Time in the queue, while timing is on.", |row| row.wait),
    ("run_seconds", "Time in the handler, while timing is on.", |row| row.run),
];

pub fn render_prometheus(rows: &[Row]) -> String {
    let mut text = String::new();
    render(&mut text, rows).expect("a string takes any text");
    text
}

fn render(out: &mut String, rows: &[Row]) -> fmt::Result {
    let labels = label(rows);
    let labelled = || rows.iter().zip(&labels);
    for (metric, help, value) in NUMBERS {
        heading(out, metric, help, if metric.ends_with("_total") { "counter" } else { "gauge" })?;
        for (value, labels) in labelled().filter_map(|(row, labels)| Some((value(row)?, labels))) {
            writeln!(out, "shunt_{metric}{{{labels}}} {value}")?;
        }
    }
    heading(out, "dropped_total", "Dead letters.", "counter")?;
    for (row, labels) in labelled() {
        // The environment shows every reason, so that a rate starts from zero.
        for (reason, count) in
            Reason::NAMES.iter().zip(row.dropped).skip(1).filter(|(_, count)| *count != 0 || row.kind == RowKind::Env)
        {
            writeln!(out, "shunt_dropped_total{{{labels},reason=\"{}\"}} {count}", escape(reason))?;
        }
    }
    for (metric, help, value) in TIMES {
        heading(out, metric, help, "summary")?;
        for (times, labels) in labelled().map(|(row, labels)| (value(row), labels)).filter(|(times, _)| times.max != 0)
        {
            for (quantile, nanoseconds) in [("0.5", times.p50), ("0.99", times.p99), ("1", times.max)] {
                writeln!(out, "shunt_{metric}{{{labels},quantile=\"{quantile}\"}} {}", nanoseconds as f64 / 1e9)?;
            }
        }
    }
    Ok(())
}

fn heading(out: &mut String, metric: &str, help: &str, kind: &str) -> fmt::Result {
    writeln!(out, "# HELP shunt_{metric} {help}\n# TYPE shunt_{metric} {kind}")
}

/// Prometheus refuses two series with the same labels, so rows that share a name are numbered.
fn label(rows: &[Row]) -> Vec<String> {
    let mut seen = HashMap::<_, u32>::default();
    let label_one = |row: &Row| {
        let kind = ["env", "dispatcher", "lane", "mchain", "agent"][row.kind as usize];
        let labels =
            format!("kind=\"{kind}\",name=\"{}\",dispatcher=\"{}\"", escape(&row.name), escape(&row.dispatcher));
        match *seen.entry(labels.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => labels,
            number => format!("{labels},number=\"{number}\""),
        }
    };
    rows.iter().map(label_one).collect()
}

fn escape(name: &CStr) -> String {
    name.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
