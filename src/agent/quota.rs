//! An agent's limits, and the slots that are taken under each.
//!
//! Invariants:
//! - Nothing is removed or moved here while the agent lives, so a sender finds its limits with no lock.
//! - Slots are taken only under the mailbox's lock. A claim frees one without it, on a cache line of its own.
//! - A limit's callbacks are reached only with a pin, and go when the agent is retired.

use std::cell::UnsafeCell;
use std::sync::OnceLock;

use crossbeam_utils::CachePadded;

use super::Pin;
use super::job::Job;
use crate::error::{Result, Status};
use crate::mbox::{Limit, Overflow};
use crate::message::Type;
use crate::sync::Event;
use crate::sync::{AtomicBool, AtomicU64, Counter, Relaxed, SeqCst};

/// A message is under at most two limits: its type's and its whole mailbox's, in that order.
pub type Both<T> = [Option<T>; 2];

#[derive(Clone, Copy)]
pub enum LimitScope {
    Type(&'static Type),
    /// Each type that has no limit of its own, counted apart.
    EachType,
    Mailbox,
}

/// A limit, with what a sender may read of it without a pin.
pub struct Rule {
    pub capacity: usize,
    pub wait: u64,
    pub max_age: Option<u64>,
    pub has_key: bool,
    pub refuses: bool,
    pub drops_oldest: bool,
    limit: UnsafeCell<Option<Limit>>,
}

// SAFETY: the cell is written only once no pin is left to read it with.
unsafe impl Sync for Rule {}

impl Rule {
    /// # Safety
    /// The pin is on the rule's agent.
    pub unsafe fn limit<'a>(&'a self, _: &'a Pin) -> &'a Limit {
        // SAFETY: as the caller promises.
        unsafe { &*self.limit.get() }.as_ref().expect("a pinned agent is not retired")
    }
}

/// What senders write.
#[derive(Default)]
struct Intake {
    /// Slots taken, less those freed under the lock.
    taken: Counter,
    /// `freed` as last seen, which spares most senders a look at the worker's cache line.
    freed_seen: Counter,
    /// One more than the place of its list in the bounded backlog, once it has one.
    list: Counter,
}

#[derive(Default)]
pub struct Quota {
    rule: OnceLock<Rule>,
    intake: CachePadded<Intake>,
    /// SeqCst: pairs with the fence in `Event::enlist`, and shows a sender the counts of the claim.
    freed: CachePadded<AtomicU64>,
}

/// The methods that change it are for the holder of the mailbox's lock, except `free`.
impl Quota {
    #[inline]
    pub fn take(&self) {
        self.intake.taken.bump();
    }

    pub fn give_back(&self) {
        self.intake.taken.set(self.intake.taken.get() - 1);
    }

    #[inline]
    pub fn free(&self) {
        self.freed.fetch_add(1, SeqCst);
    }

    #[inline]
    pub fn list(&self, make: impl FnOnce() -> usize) -> usize {
        if self.intake.list.get() == 0 {
            self.intake.list.set(make() as u64 + 1);
        }
        self.intake.list.get() as usize - 1
    }
}

/// A limit as it applies to one message.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub rule: &'a Rule,
    pub quota: &'a Quota,
    pub key: Option<u64>,
}

impl Terms<'_> {
    /// Under the mailbox's lock.
    #[inline]
    pub fn is_full(&self) -> bool {
        let Intake { taken, freed_seen, .. } = &*self.quota.intake;
        let is_full = || taken.get() - freed_seen.get() >= self.rule.capacity as u64;
        is_full() && {
            freed_seen.set(self.quota.freed.load(SeqCst));
            is_full()
        }
    }
}

/// A node of a tree that branches on the hash of a type, two bits at a time.
struct Node {
    ty: &'static Type,
    children: [OnceLock<Box<Node>>; 4],
    quota: Quota,
}

#[derive(Default)]
pub struct Limits {
    types: OnceLock<Box<Node>>,
    each_type: OnceLock<Rule>,
    mailbox: OnceLock<Box<Quota>>,
    /// Relaxed: a send that races with the definition may go either way.
    evicts: AtomicBool,
    /// Senders that wait for a slot.
    pub room: Event,
}

impl Limits {
    pub fn set(&self, scope: LimitScope, limit: Limit) -> Result {
        let place = match scope {
            LimitScope::Type(ty) => &self.of_type(ty, true).expect("it is made if need be").rule,
            LimitScope::EachType => &self.each_type,
            LimitScope::Mailbox => &self.mailbox.get_or_init(Box::default).rule,
        };
        let (has_key, drops_oldest) = (limit.key.is_some(), matches!(limit.overflow, Overflow::DropOldest));
        let (Limit { capacity, wait, max_age, .. }, refuses) = (&limit, matches!(limit.overflow, Overflow::Refuse));
        let (capacity, wait, max_age) = (*capacity, *wait, *max_age);
        let rule = Rule { capacity, wait, max_age, has_key, refuses, drops_oldest, limit: Some(limit).into() };
        place.set(rule).map_err(|_| Status::Exists.because("the agent has such a limit already"))?;
        self.evicts.fetch_or(has_key || drops_oldest, Relaxed);
        Ok(())
    }

    /// Whether a sender may take a waiting message out again.
    #[inline]
    pub fn evicts(&self) -> bool {
        self.evicts.load(Relaxed)
    }

    #[inline]
    pub fn terms(&self, ty: &'static Type) -> Both<Terms<'_>> {
        let default = self.each_type.get();
        let of_type = self.of_type(ty, default.is_some());
        [
            of_type.and_then(|quota| Some(Terms { rule: quota.rule.get().or(default)?, quota, key: None })),
            self.mailbox.get().and_then(|quota| Some(Terms { rule: quota.rule.get()?, quota, key: None })),
        ]
    }

    /// Visits the quotas in which a job holds a slot.
    #[inline]
    pub fn visit(&self, job: &Job, visit: impl Fn(&Quota)) {
        let [has_type, has_mailbox] = job.quotas();
        if has_type && let Some(quota) = job.message.ty().and_then(|ty| self.of_type(ty, false)) {
            visit(quota);
        }
        if has_mailbox && let Some(quota) = self.mailbox.get() {
            visit(quota);
        }
    }

    #[inline]
    fn of_type(&self, ty: &'static Type, may_make: bool) -> Option<&Quota> {
        let mut hash = (std::ptr::from_ref(ty).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut link = &self.types;
        loop {
            let make = || Box::new(Node { ty, children: Default::default(), quota: Quota::default() });
            let node = if may_make { link.get_or_init(make) } else { link.get()? };
            if std::ptr::eq(node.ty, ty) {
                return Some(&node.quota);
            }
            hash = hash.rotate_left(2);
            link = &node.children[hash as usize % 4];
        }
    }

    /// Lets go of the callbacks and the mboxes of redirects.
    ///
    /// # Safety
    /// The agent has no pin left, and no other thread is retiring it.
    pub unsafe fn retire(&self) {
        let mut nodes = Vec::from_iter(self.types.get());
        let of_types = std::iter::from_fn(|| {
            let node = nodes.pop()?;
            nodes.extend(node.children.iter().filter_map(OnceLock::get));
            Some(&node.quota.rule)
        });
        let rules = of_types.chain([&self.each_type]).chain(self.mailbox.get().map(|quota| &quota.rule));
        for rule in rules.filter_map(OnceLock::get) {
            // SAFETY: as the caller promises.
            drop(unsafe { (*rule.limit.get()).take() });
        }
    }
}
