//! Says what holds the end of a coop up, for a wait that has timed out.

use std::sync::Arc;

use foldhash::HashSet;

use super::Coop;
use super::coop::Phase;
use super::dump::Found;
use crate::sync::context::address_of;
use crate::sync::{Relaxed, running};

const MAX_NAMED: usize = 8;

impl Coop {
    /// Those in a callback hold up those that wait behind them, so they come first.
    pub(super) fn causes_of_delay(self: &Arc<Self>) -> Vec<String> {
        let (mut members, mut ending) = (HashSet::default(), Vec::new());
        self.visit_coops(|coop, inner| {
            members.extend(inner.agents().map(|agent| address_of(&**agent)));
            // Relaxed: it is only a report.
            if inner.phase == Phase::Closing && !coop.is_root && coop.unended.load(Relaxed) == 0 {
                ending.push(format!("{} is in a destructor or a notification", coop.subject()));
            }
        });
        let env = &self.env;
        let (_, found) = env.find_agents(running::all(), |agent| {
            members.contains(&address_of(agent)) && (agent.has_had_tasks() || agent.describe_delay().is_some())
        });
        let (own, mut others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|found| members.contains(&address_of(&*found.agent)));
        let (mut busy, waiting): (Vec<_>, Vec<_>) = own.into_iter().partition(|found| !found.jobs.is_empty());
        if busy.is_empty() && ending.is_empty() {
            // An outsider may have their thread, or be part of the same stop.
            let threads: HashSet<_> = waiting.iter().filter_map(|found| found.agent.threads()).collect();
            let has_their_thread = |found: &Found| {
                !found.jobs.is_empty() && found.agent.threads().is_some_and(|own| threads.contains(&own))
            };
            others.retain(|found| found.agent.is_stopping() || has_their_thread(found));
            busy = others;
        }
        let (suspended, waiting): (Vec<_>, Vec<_>) = waiting.into_iter().partition(Found::is_waiting);
        busy.extend(suspended);
        let targets = env.find_targets(&busy, &env.mboxes.live());
        let mut causes = Vec::new();
        for entry in busy.iter().map(|found| env.describe(found, &targets)) {
            let doing =
                entry.running.iter().map(ToString::to_string).chain(entry.suspended.iter().map(ToString::to_string));
            causes.extend(doing.map(|doing| format!("{} is {doing}, with {} waiting", entry.agent, entry.waiting)));
        }
        causes.append(&mut ending);
        causes.extend(waiting.iter().filter_map(|found| found.agent.describe_delay()));
        causes
    }
}

pub(super) fn list(causes: &[String]) -> String {
    match causes.len() {
        0 => "a destructor, notification or dispatcher has not returned".into(),
        1..=MAX_NAMED => causes.join("; "),
        count => format!("{}; and {} more", causes[..MAX_NAMED].join("; "), count - MAX_NAMED),
    }
}
