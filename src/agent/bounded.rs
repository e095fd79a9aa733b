//! The backlog of a mailbox that has limits. It is used only under the mailbox's lock.
//!
//! Invariants:
//! - A limited message stays here, and holds its slots, until it is claimed or evicted. Its demand is only a ticket.
//! - Entries below `cursor` have had their ticket issued.
//! - A quota has at most `capacity` tickets outside, void ones included. At that number the backlog stalls, and keeps
//!   the gate's token for the next claim.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::Agent;
use super::job::Job;
use crate::ledger::Reason;
use crate::mbox::{Limit, Overflow};
use crate::message::Type;

/// A message is under at most two limits: its type's and its whole mailbox's, in that order.
pub type Both<T> = [Option<T>; 2];

/// A limit, and the key that it gives one message.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub limit: &'a Limit,
    pub key: Option<u64>,
}

/// An agent's address, and a type or the whole mailbox.
type QuotaId = (usize, Option<&'static Type>);

fn quota_ids(agent: &Agent, ty: &'static Type) -> [QuotaId; 2] {
    let agent = std::ptr::from_ref(agent).addr();
    [(agent, Some(ty)), (agent, None)]
}

#[derive(Default)]
struct Quota {
    capacity: usize,
    members: BTreeSet<u64>,
    keys: HashMap<(&'static Type, u64), u64>,
    outside: usize,
}

struct Entry {
    job: Job,
    keys: Both<u64>,
}

pub enum Next {
    Job(Job),
    Empty,
    Stalled,
}

/// An entry's number goes up in steps that leave its two low bits to say which quotas it is under.
const STEP: u64 = 4;

fn quotas_of(number: u64, job: &Job) -> impl Iterator<Item = (usize, QuotaId)> + use<> {
    let ids = job.message.ty().map(|ty| quota_ids(job.agent(), ty));
    ids.into_iter().flatten().enumerate().filter(move |(which, _)| number & (1 << which) != 0)
}

#[derive(Default)]
pub struct Bounded {
    entries: BTreeMap<u64, Entry>,
    quotas: HashMap<QuotaId, Quota>,
    last_number: u64,
    cursor: u64,
    stalled: bool,
}

impl Bounded {
    pub fn push_unlimited(&mut self, job: Job) {
        self.push(job, [None, None]);
    }

    /// Stores a job for which `plan` has made room.
    pub fn push(&mut self, job: Job, limits: Both<Terms>) {
        self.last_number += STEP;
        let number = self.last_number + u64::from(limits[0].is_some()) + 2 * u64::from(limits[1].is_some());
        for (which, id) in quotas_of(number, &job) {
            let (quota, terms) = (self.quotas.entry(id).or_default(), limits[which].expect("its bit is set"));
            quota.capacity = terms.limit.capacity;
            quota.members.insert(number);
            quota.keys.extend(job.message.ty().zip(terms.key).map(|key| (key, number)));
        }
        self.entries.insert(number, Entry { job, keys: limits.map(|terms| terms?.key) });
    }

    /// The entries that must go for a message to get in, or else the limit that keeps it out. Dropping the oldest comes
    /// after a limit's wait, so `has_waited` tells for each limit whether that is over.
    pub fn plan(
        &self,
        agent: &Agent,
        ty: &'static Type,
        limits: Both<Terms>,
        has_waited: [bool; 2],
    ) -> Result<Both<(u64, Reason)>, usize> {
        let mut victims = [None, None];
        for (which, id) in quota_ids(agent, ty).into_iter().enumerate() {
            let Some((Terms { limit, key }, quota)) = limits[which].zip(self.quotas.get(&id)) else { continue };
            let freed = victims[0].is_some_and(|(number, _)| quota.members.contains(&number));
            if let Some(&same_key) = key.and_then(|key| quota.keys.get(&(ty, key))) {
                victims[which] = Some((same_key, Reason::Replaced));
            } else if quota.members.len() - usize::from(freed) >= limit.capacity {
                if !(matches!(limit.overflow, Overflow::DropOldest) && has_waited[which]) {
                    return Err(which);
                }
                victims[which] = quota.members.first().map(|&oldest| (oldest, Reason::Evicted));
            }
        }
        Ok(victims)
    }

    pub fn remove(&mut self, number: u64) -> Option<Job> {
        let Entry { job, keys } = self.entries.remove(&number)?;
        for (which, id) in quotas_of(number, &job) {
            let quota = self.quota(id);
            quota.members.remove(&number);
            if let Some(key) = job.message.ty().zip(keys[which]) {
                quota.keys.remove(&key);
            }
        }
        Some(job)
    }

    pub fn next(&mut self) -> Next {
        let Some((&number, Entry { job, .. })) = self.entries.range(self.cursor..).next() else { return Next::Empty };
        let Some(ty) = job.message.ty().filter(|_| number % STEP != 0) else {
            return self.remove(number).map_or(Next::Empty, Next::Job);
        };
        let ticket = job.ticket_for(ty, number);
        self.stalled = quotas_of(number, &ticket).any(|(_, id)| self.quotas[&id].outside >= self.quotas[&id].capacity);
        if self.stalled {
            return Next::Stalled;
        }
        quotas_of(number, &ticket).for_each(|(_, id)| self.quota(id).outside += 1);
        self.cursor = number + 1;
        Next::Job(ticket)
    }

    /// Returns the ticket's job unless it was evicted, and whether the caller inherits the gate's token.
    pub fn claim(&mut self, ticket: &Job) -> (Option<Job>, bool) {
        let number = ticket.ticket_number();
        quotas_of(number, ticket).for_each(|(_, id)| self.quota(id).outside -= 1);
        (self.remove(number), std::mem::take(&mut self.stalled))
    }

    fn quota(&mut self, id: QuotaId) -> &mut Quota {
        self.quotas.get_mut(&id).expect("`push` made it")
    }
}
