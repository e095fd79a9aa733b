//! Snapshots of an environment's counters.

use std::ffi::{CString, c_char};
use std::ptr::null;
use std::sync::OnceLock;

use super::arguments::{output, unknown};
use super::boundary::{guard, guard_or};
use super::env::shunt_env;
use super::event::shunt_drop_reason;
use super::handle::{Boxed, Handle, borrow, boxed, release_boxed};
use super::status::shunt_status;
use crate::env::{Row, Snapshot};
use crate::metrics::RowKind;

/// A snapshot of the counters, which add up exactly at rest. Any number of threads may read it.
pub struct shunt_stats;

impl Handle for shunt_stats {
    type Core = Rendered;
    type Kind = Boxed;
}

pub(super) struct Rendered {
    /// These point into the snapshot.
    shown: Vec<shunt_stats_row>,
    snapshot: Snapshot,
    /// For each set of kinds.
    prometheus: [OnceLock<CString>; 1 << RowKind::COUNT],
}

/// Row kind: the whole environment. This is the first row.
pub const SHUNT_STATS_ENV: u32 = 0;
/// Row kind: a dispatcher, with all its agents.
pub const SHUNT_STATS_DISPATCHER: u32 = 1;
/// Row kind: a lane of a pool.
pub const SHUNT_STATS_LANE: u32 = 2;
/// Row kind: an mchain.
pub const SHUNT_STATS_MCHAIN: u32 = 3;
/// Row kind: an agent that has a name.
pub const SHUNT_STATS_AGENT: u32 = 4;

/// The counters of one thing. Times are 0 unless shunt_env_set_timing() is on.
#[repr(C)]
pub struct shunt_stats_row {
    /// A SHUNT_STATS_ value.
    pub kind: u32,
    /// Is 0.
    pub reserved: u32,
    /// Its name, or "".
    pub name: *const c_char,
    /// The dispatcher of a lane or an agent, or "".
    pub dispatcher: *const c_char,
    /// The sum of the next five.
    pub offered: u64,
    /// Messages that reached a handler or a reader.
    pub handled: u64,
    /// Dead letters.
    pub dropped: u64,
    /// Sends that failed, and left the message with its sender.
    pub refused: u64,
    /// Messages passed on to another mbox.
    pub forwarded: u64,
    /// Messages in the queue.
    pub waiting: u64,
    /// The most that have waited in one queue.
    pub high_water: u64,
    /// The threads of a built-in dispatcher.
    pub workers: u64,
    /// Those that are running a demand.
    pub busy_workers: u64,
    /// The most threads that it has had.
    pub peak_workers: u64,
    /// The median time in the queue.
    pub wait_p50_ns: u64,
    /// The 99th percentile of the time in the queue.
    pub wait_p99_ns: u64,
    /// The longest time in the queue.
    pub wait_max_ns: u64,
    /// The median time in the handler.
    pub run_p50_ns: u64,
    /// The 99th percentile of the time in the handler.
    pub run_p99_ns: u64,
    /// The longest time in the handler.
    pub run_max_ns: u64,
}

/// Switches the timing of waits and handlers on or off. A thread that sends over 20,000 messages a second times a
/// sample of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_set_timing(env: *mut shunt_env, on: bool) -> shunt_status {
    guard(|| borrow(env, "env").map(|env| env.shared.set_timing(on)))
}

/// Takes a snapshot, also of an environment that has ended. Its cost grows with the number of agents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_env_stats(env: *mut shunt_env, out: *mut *mut shunt_stats) -> shunt_status {
    guard(|| {
        let (out, snapshot) = (output(out, "out")?, borrow(env, "env")?.stats());
        *out = boxed(Rendered {
            shown: snapshot.rows.iter().map(show).collect(),
            snapshot,
            prometheus: Default::default(),
        });
        Ok(())
    })
}

/// Returns the number of rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stats_count(stats: *const shunt_stats) -> usize {
    guard_or(0, || Ok(borrow(stats, "stats")?.snapshot.rows.len()))
}

/// Returns a row, which lasts as long as the snapshot, or NULL past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stats_at(stats: *const shunt_stats, index: usize) -> *const shunt_stats_row {
    guard_or(null(), || Ok(borrow(stats, "stats")?.shown.get(index).map_or(null(), std::ptr::from_ref)))
}

/// Returns how many of a row's dead letters had this reason, or 0 for an unknown row or reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stats_dropped(
    stats: *const shunt_stats,
    index: usize,
    reason: shunt_drop_reason,
) -> u64 {
    guard_or(0, || {
        let row = borrow(stats, "stats")?.snapshot.rows.get(index);
        Ok(row.and_then(|row| row.totals.dropped.get(reason as usize).copied()).unwrap_or(0))
    })
}

/// Returns how often the dispatchers of a row have woken a sleeping thread, or 0 for an unknown row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stats_wakes(stats: *const shunt_stats, index: usize) -> u64 {
    guard_or(0, || Ok(borrow(stats, "stats")?.snapshot.rows.get(index).map_or(0, |row| row.activity.wakes)))
}

/// Returns how often the pools of a row have had to move demands away from a worker that was stuck in a handler, or 0
/// for an unknown row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stats_rescues(stats: *const shunt_stats, index: usize) -> u64 {
    guard_or(0, || Ok(borrow(stats, "stats")?.snapshot.rows.get(index).map_or(0, |row| row.activity.rescues)))
}

/// Returns the snapshot in Prometheus's text format, where rows with the same kind and names are one series. The text
/// lasts as long as the snapshot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stats_prometheus(stats: *const shunt_stats) -> *const c_char {
    shunt_stats_prometheus_of(stats, (1 << RowKind::COUNT) - 1)
}

/// Like shunt_stats_prometheus(), for some kinds of row: `1 << SHUNT_STATS_ENV | 1 << SHUNT_STATS_DISPATCHER`. Returns
/// NULL for an unknown kind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stats_prometheus_of(stats: *const shunt_stats, kinds: u32) -> *const c_char {
    guard_or(null(), || {
        let Rendered { snapshot, prometheus, .. } = borrow(stats, "stats")?;
        let text = prometheus.get(kinds as usize).ok_or_else(|| unknown("set of kinds", kinds))?;
        Ok(text.get_or_init(|| CString::new(snapshot.to_prometheus(kinds)).expect("names hold no NUL")).as_ptr())
    })
}

/// Frees a snapshot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_stats_release(stats: *mut shunt_stats) {
    release_boxed(stats);
}

fn show(row: &Row) -> shunt_stats_row {
    let [wait, run] = row.percentiles();
    shunt_stats_row {
        kind: row.key.kind as u32,
        reserved: 0,
        name: row.key.name.as_ptr(),
        dispatcher: row.key.dispatcher.as_ptr(),
        offered: row.totals.ended() + row.waiting,
        handled: row.totals.handled,
        dropped: row.totals.dropped.iter().sum(),
        refused: row.totals.refused,
        forwarded: row.totals.forwarded,
        waiting: row.waiting,
        high_water: row.high_water,
        workers: row.activity.workers,
        busy_workers: row.activity.busy_workers,
        peak_workers: row.activity.peak_workers,
        wait_p50_ns: wait.p50,
        wait_p99_ns: wait.p99,
        wait_max_ns: wait.max,
        run_p50_ns: run.p50,
        run_p99_ns: run.p99,
        run_max_ns: run.max,
    }
}
