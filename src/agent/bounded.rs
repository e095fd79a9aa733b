//! The backlog of a mailbox from which senders may evict. It is used only under the mailbox's lock.
//!
//! Invariants:
//! - A limited message stays here, and holds its slots, until it is claimed or evicted. Its demand is only a ticket.
//! - An entry is in `order` until its ticket is issued, and in its quotas' lists while it has its message. It keeps its
//!   number until both are over and the ticket has come back.
//! - A quota has at most `capacity` tickets outside, void ones included. At that number the backlog stalls, and keeps
//!   the gate's token for the next claim.

use foldhash::HashMap;
use slab::Slab;

use super::OVERLAPS;
use super::job::{Job, Work};
use super::quota::{Both, Quota, Terms};
use crate::message::Type;
use crate::metrics::Reason;

const NONE: u32 = u32::MAX;
/// An entry's links in `order`, which follow those in its two quotas' lists.
const ORDER: usize = 2;
/// An empty backlog gives its memory back if it has room for more entries than this.
const KEPT_ENTRIES: usize = 1024;

/// The neighbours of an entry; or, for a list, its last entry and its first.
#[derive(Clone, Copy)]
struct Links {
    before: u32,
    after: u32,
}

impl Default for Links {
    fn default() -> Links {
        Links { before: NONE, after: NONE }
    }
}

/// The messages under one quota, oldest first.
#[derive(Default)]
struct Members {
    list: Links,
    keys: HashMap<(&'static Type, u64), u32>,
    capacity: usize,
    outside: usize,
}

struct Entry {
    /// Its message is gone once it is evicted.
    job: Job,
    links: [Links; 3],
    /// Places in `Bounded::members`.
    quotas: Both<u32>,
    keys: Both<u64>,
    is_issued: bool,
}

#[derive(Default)]
struct Entries(Slab<Entry>);

impl Entries {
    fn at(&mut self, number: u32) -> &mut Entry {
        &mut self.0[number as usize]
    }

    fn links<'a>(&'a mut self, list: &'a mut Links, which: usize, number: u32) -> &'a mut Links {
        if number == NONE { list } else { &mut self.at(number).links[which] }
    }

    #[inline]
    fn append(&mut self, list: &mut Links, which: usize, number: u32) {
        let last = std::mem::replace(&mut list.before, number);
        self.links(list, which, last).after = number;
        self.at(number).links[which] = Links { before: last, after: NONE };
    }

    #[inline]
    fn unlink(&mut self, list: &mut Links, which: usize, number: u32) {
        let Links { before, after } = self.at(number).links[which];
        self.links(list, which, before).after = after;
        self.links(list, which, after).before = before;
    }
}

pub enum Next {
    Job(Job),
    Empty,
    Stalled,
}

/// The entries that must go for a message to get in.
pub type Victims = Both<(u32, Reason)>;

#[derive(Default)]
pub struct Bounded {
    entries: Entries,
    order: Links,
    members: Vec<Members>,
    stalled: bool,
}

/// Each quota that is there, with which of the two it is.
#[inline]
fn each(quotas: Both<u32>) -> impl Iterator<Item = (usize, usize)> {
    (0..2).filter_map(move |which| Some((which, quotas[which]? as usize)))
}

impl Bounded {
    pub fn push_unlimited(&mut self, job: Job) {
        self.push(job, [None, None]);
    }

    /// Finds room for a message, or tells which limit keeps it out. Dropping the oldest comes after a limit's wait, so
    /// `has_waited` tells for each limit whether that is over.
    #[inline]
    pub fn plan(&mut self, ty: &'static Type, terms: &Both<Terms>, has_waited: [bool; 2]) -> Result<Victims, usize> {
        let (quotas, mut victims) = (self.quotas(terms), [None, None]);
        for (which, place) in each(quotas) {
            let same = terms[which].and_then(|terms| self.members[place].keys.get(&(ty, terms.key?)));
            victims[which] = same.map(|&same| (same, Reason::Replaced)).filter(|&same| Some(same) != victims[0]);
        }
        for (which, place) in each(quotas) {
            let frees_a_slot = |(number, _): &(u32, _)| self.entries.0[*number as usize].quotas[which].is_some();
            let is_short = |terms: &&Terms| terms.is_full() && !victims.iter().flatten().any(frees_a_slot);
            let Some(terms) = terms[which].as_ref().filter(is_short) else { continue };
            let oldest = self.members[place].list.after;
            if !(terms.rule.drops_oldest && has_waited[which]) || oldest == NONE {
                return Err(which);
            }
            victims[which] = Some((oldest, Reason::Evicted));
        }
        Ok(victims)
    }

    /// Carries a plan out, and returns the victims' jobs. The message takes the place of one that it replaces.
    #[inline]
    pub fn store(&mut self, job: Job, terms: &Both<Terms>, victims: Victims) -> Both<(Job, Reason)> {
        let heir = victims.iter().flatten().find(|&&(number, reason)| {
            let entry = &self.entries.0[number as usize];
            // A ticket may be out as thread-safe, which the handler for another mbox need not be.
            let suits_ticket = !entry.is_issued || entry.job.source() == job.source() || !job.agent().has(OVERLAPS);
            reason == Reason::Replaced && entry.job.quotas() == job.quotas() && suits_ticket
        });
        let mut gone = [None, None];
        for (gone, victim) in gone.iter_mut().zip(&victims) {
            if let Some(victim) = victim.as_ref().filter(|&victim| Some(victim) != heir) {
                *gone = Some((self.evict(victim.0), victim.1));
            }
        }
        let number = match heir {
            Some(&(number, reason)) => {
                let replaced = std::mem::replace(&mut self.entries.at(number).job, job);
                gone[usize::from(victims[0] != Some((number, reason)))] = Some((replaced, reason));
                number
            }
            None => {
                terms.iter().flatten().for_each(|terms| terms.quota.take());
                let quotas = self.quotas(terms);
                self.push(job, quotas)
            }
        };
        self.set_keys(number, [0, 1].map(|which| terms[which]?.key));
        gone
    }

    #[inline]
    pub fn next(&mut self) -> Next {
        let number = self.order.after;
        if number == NONE {
            return Next::Empty;
        }
        let quotas = self.entries.at(number).quotas;
        self.stalled = each(quotas).any(|(_, place)| self.members[place].outside >= self.members[place].capacity);
        if self.stalled {
            return Next::Stalled;
        }
        self.entries.unlink(&mut self.order, ORDER, number);
        let entry = self.entries.at(number);
        let Some(ty) = entry.job.message.ty().filter(|_| quotas != [None, None]) else {
            return Next::Job(self.forget(number));
        };
        each(quotas).for_each(|(_, place)| self.members[place].outside += 1);
        entry.is_issued = true;
        Next::Job(entry.job.ticket_for(ty, number.into()))
    }

    /// Returns the ticket's job unless it was evicted, and whether the caller inherits the gate's token.
    #[inline]
    pub fn claim(&mut self, ticket: &Job) -> (Option<Job>, bool) {
        let number = ticket.ticket_number() as u32;
        let entry = self.entries.at(number);
        each(entry.quotas).for_each(|(_, place)| self.members[place].outside -= 1);
        let is_void = entry.job.message.is_empty();
        if !is_void {
            self.vacate(number);
        }
        (Some(self.forget(number)).filter(|_| !is_void), std::mem::take(&mut self.stalled))
    }

    #[inline]
    fn quotas(&mut self, terms: &Both<Terms>) -> Both<u32> {
        [0, 1].map(|which| {
            let Terms { rule, quota, .. } = terms[which]?;
            let place = quota.list(|| {
                self.members.push(Members::default());
                self.members.len() - 1
            });
            self.members[place].capacity = rule.capacity;
            Some(place as u32)
        })
    }

    #[inline]
    fn push(&mut self, job: Job, quotas: Both<u32>) -> u32 {
        debug_assert!(quotas == [None, None] || job.work() == Work::Ticket);
        let entry = Entry { job, links: Default::default(), quotas, keys: [None, None], is_issued: false };
        let number = self.entries.0.insert(entry);
        assert!(number < NONE as usize, "a mailbox that evicts holds fewer than 2^32 messages");
        self.entries.append(&mut self.order, ORDER, number as u32);
        each(quotas)
            .for_each(|(which, place)| self.entries.append(&mut self.members[place].list, which, number as u32));
        number as u32
    }

    #[inline]
    fn set_keys(&mut self, number: u32, keys: Both<u64>) {
        let entry = self.entries.at(number);
        let Some(ty) = entry.job.message.ty().filter(|_| entry.keys != keys) else { return };
        for (which, place) in each(entry.quotas) {
            let known = &mut self.members[place].keys;
            entry.keys[which].and_then(|old| known.remove(&(ty, old)));
            keys[which].and_then(|new| known.insert((ty, new), number));
        }
        entry.keys = keys;
    }

    /// Takes an entry out of its quotas.
    #[inline]
    fn vacate(&mut self, number: u32) {
        self.set_keys(number, [None, None]);
        let Entry { job, quotas, .. } = self.entries.at(number);
        job.agent().limits().visit(job, Quota::give_back);
        each(*quotas).for_each(|(which, place)| self.entries.unlink(&mut self.members[place].list, which, number));
    }

    #[inline]
    fn evict(&mut self, number: u32) -> Job {
        self.vacate(number);
        let Entry { job, is_issued, .. } = self.entries.at(number);
        if *is_issued {
            return job.take();
        }
        self.entries.unlink(&mut self.order, ORDER, number);
        self.forget(number)
    }

    #[inline]
    fn forget(&mut self, number: u32) -> Job {
        let job = self.entries.0.remove(number as usize).job;
        if self.entries.0.is_empty() && self.entries.0.capacity() > KEPT_ENTRIES {
            self.entries = Entries::default();
            self.members.iter_mut().for_each(|members| members.keys.shrink_to_fit());
        }
        job
    }
}
