//! Works out how deep each queue was, from when its messages came and went. Recording so reads no queue's counters.

use std::cmp::Reverse;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::event::{Event, Mark};
use crate::metrics::Reason;

/// A viewer gives each queue a track, so only the deepest are shown.
const MOST_QUEUES: usize = 64;

/// An mbox's address and its name. The address alone may have been reused.
pub type Queue<'a> = (usize, &'a str);

#[derive(Default)]
struct Traffic {
    changes: Vec<(u64, i64)>,
    last_send: u64,
    /// When those were sent of which no end is known.
    unended: Vec<u64>,
}

/// Each queue's depth from time 0 on, at each change. `events` are in order of time, and have their positions.
/// `waiting` has the depths at the end.
pub fn depths<'a>(
    events: impl Iterator<Item = (u64, &'a Event, Queue<'a>)> + Clone,
    waiting: &'a [(usize, String, u64)],
) -> Vec<(Queue<'a>, Vec<(u64, u64)>)> {
    let mut queues = IndexMap::<Queue, Traffic, RandomState>::default();
    let sends = events.clone().filter(|(_, event, _)| event.mark == Mark::Sent);
    let sent: HashMap<_, _> = sends.clone().map(|(position, event, queue)| (position, (event.time, queue))).collect();
    let mut ended = HashSet::default();
    for (_, event, queue) in events {
        let has_waited = match (event.mark, event.reason) {
            (Mark::Sent, _) => {
                queues.entry(queue).or_default().last_send = event.time;
                continue;
            }
            (Mark::Handler | Mark::Received, _) => true,
            (Mark::Refused | Mark::Resumed, _) | (Mark::Dropped, Reason::Full | Reason::Coalesced) => false,
            (Mark::Dropped | Mark::Forwarded, _) => sent.contains_key(&event.link),
            _ => continue,
        };
        // A handler may send its message on to where it is dropped, which is not the end of a wait.
        if event.link != 0 && ended.insert(event.link) && has_waited {
            let (since, queue) = sent.get(&event.link).copied().unwrap_or((0, queue));
            let traffic = queues.entry(queue).or_default();
            // A message that makes room is reported only after the one that takes its place.
            let made_room = matches!(event.reason, Reason::Evicted | Reason::Replaced);
            let until = if made_room { traffic.last_send } else { event.time };
            traffic.changes.extend([(since, 1), (until.max(since + 1), -1)]);
        }
    }
    for (_, event, queue) in sends.filter(|(position, ..)| !ended.contains(position)) {
        queues.entry(queue).or_default().unended.push(event.time);
    }
    for (address, name, count) in waiting {
        let Traffic { changes, unended, .. } = queues.entry((*address, name)).or_default();
        changes.extend(unended.iter().rev().take(*count as usize).map(|&time| (time, 1)));
        if *count > unended.len() as u64 {
            changes.push((0, *count as i64 - unended.len() as i64));
        }
    }
    let mut all: Vec<_> = queues.into_iter().map(|(queue, traffic)| (queue, running_sum(traffic.changes))).collect();
    all.retain(|(_, depths)| !depths.is_empty());
    all.sort_by_cached_key(|(_, depths)| Reverse(depths.iter().map(|&(_, depth)| depth).max()));
    all.truncate(MOST_QUEUES);
    all
}

fn running_sum(mut changes: Vec<(u64, i64)>) -> Vec<(u64, u64)> {
    changes.sort_unstable();
    let mut depth = 0;
    let step = |together: &[(u64, i64)]| {
        depth += together.iter().map(|change| change.1).sum::<i64>();
        (together[0].0, depth as u64)
    };
    changes.chunk_by(|one, next| one.0 == next.0).map(step).collect()
}
