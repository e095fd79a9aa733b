//! What the page asks for each second. The tables are searched, sorted and cut here, so its size does not grow with the program.

use std::cmp::Ordering;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::env::{AgentCounts, AgentEntry, Env, Row};
use crate::metrics::{Reason, RowKind};
use crate::sys::clock::SECOND;

/// In the order of `RowKind`.
pub const KINDS: [&str; RowKind::COUNT] = ["env", "dispatcher", "lane", "mchain", "agent"];
const MOST_ROWS: usize = 100;
const MOST_CALLS: usize = 3;
/// An agent that has been at one message for this long counts as stuck.
const STUCK_AFTER: u64 = SECOND;

struct Line<'a> {
    counts: AgentCounts,
    /// `None` for an agent that is idle.
    entry: Option<&'a AgentEntry>,
    busy_for: Option<u64>,
}

impl Line<'_> {
    fn is_in_cycle(&self) -> bool {
        self.entry.is_some_and(|entry| entry.is_in_cycle)
    }

    fn is_stuck(&self) -> bool {
        self.is_in_cycle() || self.busy_for >= Some(STUCK_AFTER)
    }

    /// Names go up, and numbers down.
    fn compare(&self, other: &Line, column: &str) -> Ordering {
        let (own, others) = (&self.counts, &other.counts);
        match column {
            "name" => own.agent.name.cmp(&others.agent.name),
            "dispatcher" => own.dispatcher.name.cmp(&others.dispatcher.name),
            "handled" => others.handled.cmp(&own.handled),
            "dropped" => others.dropped.cmp(&own.dropped),
            "busy" => other.busy_for.cmp(&self.busy_for),
            _ => others.waiting.cmp(&own.waiting),
        }
    }

    fn to_json(&self) -> Value {
        let AgentCounts { agent, dispatcher, handled, waiting, dropped } = &self.counts;
        json!({
            "id": format!("{:#x}", agent.id),
            "name": agent.name,
            "dispatcher": dispatcher.name.to_string_lossy(),
            "handled": handled,
            "waiting": waiting,
            "dropped": dropped,
            "busy_ns": self.busy_for,
            "stuck": self.is_stuck(),
            "in_cycle": self.is_in_cycle(),
            "doing": self.entry.map(describe_work),
        })
    }
}

fn busy_for(entry: &AgentEntry) -> Option<u64> {
    let turns = entry.suspended.iter().filter(|wait| wait.keeps_turn).map(|wait| wait.duration);
    entry.running.iter().map(|call| call.duration).chain(turns).max()
}

/// The longest calls, in the words of the dump, which has them all.
fn describe_work(entry: &AgentEntry) -> String {
    let state = entry.state.iter().map(|state| format!("in state {state:?}"));
    let mut running: Vec<_> = entry.running.iter().collect();
    running.sort_by_key(|call| std::cmp::Reverse(call.duration));
    let work = running.iter().map(ToString::to_string).chain(entry.suspended.iter().map(ToString::to_string));
    let more = (entry.running.len() + entry.suspended.len()).saturating_sub(MOST_CALLS);
    let rest = (more != 0).then(|| format!("and {more} more"));
    work.take(MOST_CALLS).chain(rest).chain(state).collect::<Vec<_>>().join("\n")
}

fn row_to_json(row: &Row) -> Value {
    let totals = &row.totals;
    json!({
        "kind": KINDS[row.key.kind as usize],
        "name": row.key.name.to_string_lossy(),
        "dispatcher": row.key.dispatcher.to_string_lossy(),
        "handled": totals.handled,
        "waiting": row.waiting,
        "dropped": totals.dropped.iter().sum::<u64>(),
        "refused": totals.refused,
        "workers": row.activity.workers,
        "busy_workers": row.activity.busy_workers,
        "wait_count": totals.wait.count,
        "wait_sum_ns": totals.wait.sum as f64,
    })
}

/// Those with the longest backlogs, in their own order, which keeps a lane under its dispatcher.
fn fullest<'a>(rows: impl Iterator<Item = &'a Row>) -> Value {
    let mut rows: Vec<_> = rows.enumerate().collect();
    let count = rows.len();
    rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.waiting));
    rows.truncate(MOST_ROWS);
    rows.sort_by_key(|(place, _)| *place);
    json!({ "count": count, "rows": rows.iter().map(|(_, row)| row_to_json(row)).collect::<Value>() })
}

pub fn render(env: &Env, find: &str, column: &str, is_reversed: bool) -> String {
    let (now, stats, dump) = (env.shared.now(), env.stats(), env.dump());
    let entries: HashMap<_, _> = dump.agents.iter().map(|entry| (entry.agent.id, entry)).collect();
    let line = |counts: AgentCounts| {
        let entry = entries.get(&counts.agent.id).copied();
        Line { counts, entry, busy_for: entry.and_then(busy_for) }
    };
    let mut lines: Vec<_> = env.agent_counts().into_iter().map(line).collect();
    let (count, stuck) = (lines.len(), lines.iter().filter(|line| line.is_stuck()).count());
    lines.retain(|line| line.counts.agent.name.contains(find));
    let found = lines.len();
    let order = |left: &Line, right: &Line| {
        let by_column = if is_reversed { right.compare(left, column) } else { left.compare(right, column) };
        let by_trouble = (right.is_in_cycle(), right.is_stuck()).cmp(&(left.is_in_cycle(), left.is_stuck()));
        // Equal rows must not change places each second.
        by_trouble
            .then(by_column)
            .then_with(|| left.compare(right, "name"))
            .then(left.counts.agent.id.cmp(&right.counts.agent.id))
    };
    if found > MOST_ROWS {
        lines.select_nth_unstable_by(MOST_ROWS, order);
        lines.truncate(MOST_ROWS);
    }
    lines.sort_unstable_by(order);

    let (whole, rows) = (&stats.rows[0], stats.rows.iter());
    let reasons = Reason::NAMES.iter().zip(whole.totals.dropped).filter(|(_, count)| *count != 0);
    let overview = json!({
        "time_s": now as f64 / SECOND as f64,
        "is_timing": env.shared.is_timing(),
        "is_stopping": env.shared.stop.is_set(),
        "total": row_to_json(whole),
        "drops": reasons.map(|(name, count)| (name.to_string_lossy(), count)).collect::<Value>(),
        "dispatchers": fullest(rows.clone().filter(|row| matches!(row.key.kind, RowKind::Dispatcher | RowKind::Lane))),
        "mchains": fullest(rows.filter(|row| row.key.kind == RowKind::Chain)),
        "agents": { "count": count, "stuck": stuck, "found": found, "rows": lines.iter().map(Line::to_json).collect::<Value>() },
    });
    overview.to_string()
}
