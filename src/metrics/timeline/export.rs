//! Writes a timeline in the Trace Event format, which Perfetto and Chromium read. Each event has a line.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::{self, Write};

use foldhash::{HashMap, HashSet};
use nojson::{DisplayJson, JsonFormatter, JsonObjectFormatter, object};

use super::depths::{Queue, depths};
use super::event::{Chunk, Event, Mark};
use super::ring::{Reading, Ring};
use crate::metrics::Reason;

/// The queues are shown as a process of their own, below the threads. No real process or thread has a number this high.
const MADE_UP_IDS: u32 = 1 << 22;

/// A timeline as it was at one moment, with its times in nanoseconds from its horizon.
pub struct Recording {
    ring: Ring,
    /// In order of time.
    events: Vec<Placed>,
    end: u64,
}

struct Placed {
    position: u64,
    thread: u32,
    event: Event,
}

impl Recording {
    pub(super) fn new(ring: Ring, read_clocks: impl FnOnce() -> Reading) -> Recording {
        let placed = |chunk: &Chunk| -> Vec<_> {
            let track =
                |event: &Event| if event.fiber == 0 { chunk.thread.id } else { MADE_UP_IDS + u32::from(event.fiber) };
            let place = |(event, position)| Placed { position, thread: track(&event), event };
            chunk.events().zip(chunk.position..).map(place).collect()
        };
        let mut events: Vec<_> = ring.chunks().flat_map(placed).collect();
        events.sort_unstable_by_key(|placed| (placed.event.time, placed.position));
        let is_open = |event: &Event| event.mark.is_slice() && event.end == 0;
        // A slice whose end was recorded apart is there twice. Where the clock is coarse, others may share its time.
        let key = |Placed { thread, event, .. }: &Placed| (event.time, *thread, event.subject, event.link);
        let mut open: HashSet<_> = events.iter().filter(|placed| is_open(&placed.event)).map(key).collect();
        for ended in events.iter().filter(|placed| placed.event.end != 0) {
            open.remove(&key(ended));
        }
        events.retain(|placed| !is_open(&placed.event) || open.contains(&key(placed)));
        events.retain(|Placed { event, .. }| event.time.max(event.end) > ring.horizon || is_open(event));

        let (began, now) = (ring.began, read_clocks());
        let rate = (now.nanoseconds - began.nanoseconds) as f64 / now.ticks.saturating_sub(began.ticks).max(1) as f64;
        let convert = |ticks: u64| (ticks.saturating_sub(ring.horizon) as f64 * rate) as u64;
        for Placed { event, .. } in &mut events {
            event.time = convert(event.time);
            if event.end != 0 {
                event.end = convert(event.end).max(event.time + 1);
            }
        }
        Recording { end: convert(now.ticks), ring, events }
    }

    /// `waiting` has the address, the name and the depth of each queue that holds messages now.
    pub fn write(&self, waiting: &[(usize, String, u64)], out: &mut dyn Write) -> io::Result<()> {
        let (pid, mut lines) = (std::process::id(), Lines { out, is_first: true });
        lines.out.write_all(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
        for (index, name) in [(0, "threads"), (1, "queues")] {
            lines.metadata("process_name", (pid + index * MADE_UP_IDS, 0), "name", name)?;
            lines.metadata("process_sort_index", (pid + index * MADE_UP_IDS, 0), "sort_index", index)?;
        }
        let threads: BTreeMap<_, _> = self.ring.chunks().map(|chunk| (chunk.thread.id, &chunk.thread.name)).collect();
        for (id, name) in threads.into_iter().filter(|(_, name)| !name.is_empty()) {
            lines.metadata("thread_name", (pid, id), "name", name)?;
        }
        for fiber in 1..=self.events.iter().map(|placed| placed.event.fiber).max().unwrap_or(0) {
            lines.metadata(
                "thread_name",
                (pid, MADE_UP_IDS + u32::from(fiber)),
                "name",
                format!("simulated {fiber}"),
            )?;
        }
        self.write_events(pid, &mut lines)?;
        self.write_depths(pid + MADE_UP_IDS, waiting, &mut lines)?;
        lines.out.write_all(b"\n]}\n")
    }

    fn text(&self, number: u64) -> &str {
        self.ring.names.get(&number).map_or("", |text| text)
    }

    fn queue(&self, event: &Event) -> Queue<'_> {
        (event.subject, self.text(event.name))
    }

    fn write_events(&self, pid: u32, lines: &mut Lines) -> io::Result<()> {
        let takes = |event: &&Event| matches!(event.mark, Mark::Handler | Mark::Received | Mark::Resumed);
        let taken: HashSet<_> =
            self.events.iter().map(|placed| &placed.event).filter(takes).map(|event| event.link).collect();
        let mut arrows = HashSet::default();
        for &Placed { position, thread, ref event } in &self.events {
            lines.event((pid, thread), event.time, |out| self.describe(event, out))?;
            let (phase, id) = match event.mark {
                Mark::Sent if taken.contains(&position) && arrows.insert(position) => ("s", position),
                _ if takes(&event) && arrows.remove(&event.link) => ("f", event.link),
                _ => continue,
            };
            lines.event((pid, thread), event.time, |out| {
                out.members([("ph", phase), ("name", "message"), ("cat", "message"), ("bp", "e")])?;
                out.member("id", id)
            })?;
        }
        Ok(())
    }

    fn describe(&self, event: &Event, out: &mut JsonObjectFormatter) -> fmt::Result {
        let ty = event.ty.map(|ty| ty.name.to_string_lossy());
        let (ty, subject) = (ty.as_deref().unwrap_or_default(), self.queue(event));
        let reason = Reason::NAMES[event.reason as usize].to_string_lossy();
        let (category, verb, what) = match event.mark {
            Mark::Sent => ("send", "send", ty),
            Mark::Received => ("receive", "receive", ty),
            Mark::Dropped => ("drop", "drop", ty),
            Mark::Refused => ("refuse", "refuse", ty),
            Mark::Forwarded => ("forward", "forward", ty),
            Mark::StateChanged => ("state", "enter", self.text(event.link)),
            Mark::Failed => ("failure", "failure", ty),
            Mark::Handler => ("handler", "", ty),
            Mark::Start => ("handler", "start", ""),
            Mark::Finish => ("handler", "finish", ""),
            Mark::Resumed => ("handler", "resume", ty),
        };
        let owner = if event.mark == Mark::Sent { "" } else { subject.1 };
        let after_owner = if owner.is_empty() { "" } else { ": " };
        let after_verb = if verb.is_empty() || what.is_empty() { "" } else { " " };
        out.member("name", Text(format_args!("{owner}{after_owner}{verb}{after_verb}{what}")))?;
        out.member("cat", category)?;
        let is_open = event.mark.is_slice() && event.end == 0;
        // Only a slice can hold an end of an arrow.
        if event.mark.is_slice() || matches!(event.mark, Mark::Sent | Mark::Received) {
            out.member("ph", "X")?;
            out.member(
                "dur",
                Microseconds(if is_open { self.end } else { event.end }.saturating_sub(event.time).max(1)),
            )?;
        } else {
            out.members([("ph", "i"), ("s", "t")])?;
        }
        let args = object(|out| {
            out.member(if event.mark == Mark::Sent { "to" } else { "at" }, Text(Label(subject)))?;
            match event.mark {
                Mark::Dropped => out.member("reason", &reason),
                Mark::Failed => out.member("text", self.text(event.link)),
                _ if is_open => out.member("still_running", true),
                _ => Ok(()),
            }
        });
        out.member("args", args)
    }

    fn write_depths(&self, pid: u32, waiting: &[(usize, String, u64)], lines: &mut Lines) -> io::Result<()> {
        let events = self.events.iter().map(|placed| (placed.position, &placed.event, self.queue(&placed.event)));
        let mut namesakes = HashMap::<_, u32>::default();
        for (queue, depths) in depths(events, waiting) {
            let number = namesakes.entry(queue.1).and_modify(|count| *count += 1).or_insert(1);
            let is_plain = *number == 1 || queue.1.is_empty();
            let name = if is_plain { Label(queue).to_string() } else { format!("{} ({number})", queue.1) };
            // A viewer draws a counter only as far as its last value.
            let last = depths.last().filter(|last| last.1 != 0).map(|last| (self.end, last.1));
            for (time, depth) in depths.into_iter().chain(last) {
                lines.event((pid, 0), time, |out| {
                    out.members([("ph", "C"), ("name", &name)])?;
                    out.member("args", object(|out| out.member("waiting", depth)))
                })?;
            }
        }
        Ok(())
    }
}

struct Lines<'a> {
    out: &'a mut dyn Write,
    is_first: bool,
}

impl Lines<'_> {
    fn event(
        &mut self,
        (pid, tid): (u32, u32),
        time: u64,
        rest: impl Fn(&mut JsonObjectFormatter) -> fmt::Result,
    ) -> io::Result<()> {
        let line = object(|out| {
            out.members([("pid", pid), ("tid", tid)])?;
            out.member("ts", Microseconds(time))?;
            rest(out)
        });
        write!(self.out, "{}\n{line}", if std::mem::take(&mut self.is_first) { "" } else { "," })
    }

    fn metadata(&mut self, name: &str, track: (u32, u32), key: &str, value: impl DisplayJson) -> io::Result<()> {
        self.event(track, 0, |out| {
            out.members([("ph", "M"), ("name", name)])?;
            out.member("args", object(|out| out.member(key, &value)))
        })
    }
}

/// A queue's name, or else its address.
struct Label<'a>(Queue<'a>);

impl Display for Label<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (address, name) = self.0;
        if name.is_empty() { write!(out, "{address:#x}") } else { out.write_str(name) }
    }
}

struct Text<T>(T);

impl<T: Display> DisplayJson for Text<T> {
    fn fmt(&self, out: &mut JsonFormatter) -> fmt::Result {
        out.string(&self.0)
    }
}

/// Nanoseconds, in the format's unit.
struct Microseconds(u64);

impl DisplayJson for Microseconds {
    fn fmt(&self, out: &mut JsonFormatter) -> fmt::Result {
        write!(out.inner_mut(), "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

#[cfg(all(test, not(feature = "loom")))]
#[test]
fn events_that_share_a_tick_are_all_kept_in_order() {
    let mut ring = Ring::default();
    let chunk = ring.open(&super::Thread { id: 1, name: String::new() }.into(), None);
    let (sent, handler) = (Mark::Sent, Mark::Handler);
    for (mark, link, end) in [(sent, 0, 0), (sent, 0, 0), (handler, 1, 5), (handler, 2, 0), (handler, 2, 9)] {
        chunk.push(&Event { time: 5, end, ..Event::new(mark, 8, 0, None, link) });
    }
    let recording = Recording::new(ring, || Reading { ticks: 10, nanoseconds: 10 });
    let kept = recording.events.iter().map(|placed| (placed.position - chunk.position, placed.event.end));
    assert_eq!(Vec::from_iter(kept), [(0, 0), (1, 0), (2, 6), (4, 9)]);
}
