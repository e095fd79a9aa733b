//! The counters of Prometheus's series, which outlast the agents, mchains and dispatchers that add to them.
//!
//! Invariants:
//! - A series only grows: each of its members is credited with what it has counted beyond its last credit.
//! - A series begins when a scrape first sees a member. So a program that is never scraped keeps nothing here.
//! - The ledger's lock is taken before a member's `credited`, and nothing else under either.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::event::Reason;
use crate::sync::{Mutex, SpinLock};
use crate::sys::clock::SECOND;

/// How long a series lasts with no member. Prometheus takes one that has been absent as long for ended.
const RETENTION: u64 = 300 * SECOND;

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

impl RowKind {
    pub const COUNT: usize = 5;

    pub fn is_among(self, kinds: u32) -> bool {
        kinds & (1 << self as u32) != 0
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SeriesKey {
    pub kind: RowKind,
    pub name: CString,
    /// For a lane or an agent.
    pub dispatcher: CString,
}

impl SeriesKey {
    pub fn new(kind: RowKind, name: &CStr, dispatcher: &CStr) -> SeriesKey {
        SeriesKey { kind, name: name.into(), dispatcher: dispatcher.into() }
    }
}

/// How many times have been measured, and their sum in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct TimeTotal {
    pub count: u64,
    pub sum: u128,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub handled: u64,
    pub refused: u64,
    pub forwarded: u64,
    pub dropped: [u64; Reason::COUNT],
    pub wait: TimeTotal,
    pub run: TimeTotal,
}

impl Totals {
    /// The deliveries that no longer wait.
    pub fn ended(&self) -> u64 {
        self.handled + self.refused + self.forwarded + self.dropped.iter().sum::<u64>()
    }

    /// Adds what `now` has beyond `credited`, and raises that to it.
    fn credit(&mut self, now: &Totals, credited: &mut Totals) {
        fn credit<T: Copy + Ord + std::ops::AddAssign + std::ops::Sub<Output = T>>(
            total: &mut T,
            now: T,
            credited: &mut T,
        ) {
            if now > *credited {
                *total += now - std::mem::replace(credited, now);
            }
        }
        credit(&mut self.handled, now.handled, &mut credited.handled);
        credit(&mut self.refused, now.refused, &mut credited.refused);
        credit(&mut self.forwarded, now.forwarded, &mut credited.forwarded);
        for reason in 0..Reason::COUNT {
            credit(&mut self.dropped[reason], now.dropped[reason], &mut credited.dropped[reason]);
        }
        for (total, now, credited) in
            [(&mut self.wait, now.wait, &mut credited.wait), (&mut self.run, now.run, &mut credited.run)]
        {
            credit(&mut total.count, now.count, &mut credited.count);
            credit(&mut total.sum, now.sum, &mut credited.sum);
        }
    }
}

/// What one member has added to its series so far.
#[derive(Default)]
pub struct Credited(SpinLock<Option<Box<Totals>>>);

/// A member, as a snapshot has seen it.
pub struct Member<'a> {
    pub key: &'a SeriesKey,
    pub totals: &'a Totals,
    pub waiting: u64,
    pub credited: &'a Credited,
}

#[derive(Clone, Default)]
pub struct Series {
    pub totals: Totals,
    pub offered: u64,
    /// When a scrape last found a member, or `None` if one has ended since.
    last_active: Option<u64>,
}

#[derive(Default)]
pub struct Ledger(Mutex<IndexMap<Arc<SeriesKey>, Series, RandomState>>);

impl Ledger {
    /// For a member that has ended.
    pub fn settle(&self, key: &SeriesKey, totals: &Totals, credited: &Credited) {
        if let Some(series) = self.0.lock().get_mut(key) {
            series.totals.credit(totals, credited.0.lock().get_or_insert_default());
            series.last_active = None;
        }
    }

    /// Credits the live members of some kinds, and returns all series of those kinds, each with the places of its members.
    pub fn scrape<'a>(
        &self,
        members: impl Iterator<Item = Member<'a>>,
        kinds: u32,
        now: u64,
    ) -> Vec<(Arc<SeriesKey>, Series, Vec<usize>)> {
        let mut ledger = self.0.lock();
        let mut live = Vec::<(u64, Vec<usize>)>::new();
        for (place, member) in members.enumerate().filter(|(_, member)| member.key.kind.is_among(kinds)) {
            let known = ledger.get_index_of(member.key);
            let index = known.unwrap_or_else(|| ledger.insert_full(Arc::new(member.key.clone()), Series::default()).0);
            let mut credited = member.credited.0.lock();
            let credited = credited.get_or_insert_default();
            ledger[index].totals.credit(member.totals, credited);
            live.resize_with(ledger.len(), Default::default);
            // What was waiting may have been credited as handled since the snapshot.
            live[index].0 += (member.totals.ended() + member.waiting).saturating_sub(credited.ended());
            live[index].1.push(place);
        }
        let (mut live, mut found) = (live.into_iter(), Vec::new());
        ledger.retain(|key, series| {
            let (waiting, places) = live.next().unwrap_or_default();
            if !key.kind.is_among(kinds) {
                return true;
            }
            let last_active = series.last_active.filter(|_| places.is_empty()).unwrap_or(now);
            if now >= last_active + RETENTION {
                return false;
            }
            series.last_active = Some(last_active);
            series.offered = series.offered.max(series.totals.ended() + waiting);
            found.push((key.clone(), series.clone(), places));
            true
        });
        found
    }
}
