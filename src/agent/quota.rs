//! An agent's limits, and the slots that are taken under each.
//!
//! Invariants:
//! - Nothing is removed or moved here while the agent lives, so a sender finds its limits with no lock.
//! - Slots are taken only under the mailbox's lock. A claim frees one without it, on a cache line of its own.

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::code::Code;
use super::evictable::Evictable;
use crate::error::{Result, Status};
use crate::mbox::{Limit, Overflow};
use crate::message::{Envelope, Type};
use crate::metrics::Hook;
use crate::sync::{Acquire, AtomicBool, AtomicU64, Event, Relaxed, Release, SeqCst};

/// A message is under at most two limits: its type's and its whole mailbox's, in that order.
pub type Both<T> = [Option<T>; 2];

#[derive(Clone, Copy)]
pub enum LimitScope {
    Type(&'static Type),
    /// Each type that has no limit of its own, counted apart.
    EachType,
    Mailbox,
}

/// What a sender needs of a limit for every message.
pub struct Rule {
    pub capacity: u64,
    pub wait: u64,
    pub max_age: Option<u64>,
    pub has_key: bool,
    /// A key or a transform.
    pub has_callbacks: bool,
    pub drops_oldest: bool,
    pub refuses: bool,
    /// The whole limit, with its callbacks. It goes when the agent is retired.
    pub limit: Hook<Limit>,
    /// What applies in its place between two lives.
    pub in_pause: Hook<Limit>,
}

/// Relaxed: they are written only under the mailbox's lock.
#[derive(Default)]
struct SendersLine {
    /// Slots taken, less those that senders have given back.
    taken: AtomicU64,
    /// `freed` as last seen, which spares most senders a look at the worker's cache line.
    freed_seen: AtomicU64,
}

#[derive(Default)]
pub struct Quota {
    rule: OnceLock<Rule>,
    /// Senders that wait for a slot.
    pub room: Event,
    senders: CachePadded<SendersLine>,
    /// SeqCst: pairs with the fence in `Event::listen`, and shows a sender the counts of the claim.
    freed: CachePadded<AtomicU64>,
}

impl Quota {
    /// Under the mailbox's lock.
    #[inline]
    pub fn take(&self) {
        self.senders.taken.store(self.senders.taken.load(Relaxed) + 1, Relaxed);
    }

    /// Under the mailbox's lock, for a message that is evicted.
    pub fn give_back(&self) {
        self.senders.taken.store(self.senders.taken.load(Relaxed) - 1, Relaxed);
    }

    /// It `is_unrivalled` if no other thread frees a slot now, and no sender ever waits for one.
    #[inline]
    pub fn free(&self, is_unrivalled: bool) {
        if is_unrivalled {
            // Release: pairs with the load in `freed`.
            self.freed.store(self.freed.load(Relaxed) + 1, Release);
        } else {
            self.freed.fetch_add(1, SeqCst);
            self.room.notify_one();
        }
    }
}

/// A limit as it applies to one message.
#[derive(Clone, Copy)]
pub struct AppliedLimit<'a> {
    pub rule: &'a Rule,
    pub quota: &'a Quota,
    pub key: Option<u64>,
}

impl AppliedLimit<'_> {
    #[inline]
    fn freed(&self) -> u64 {
        // Both pair with `free`. Only a sender that may wait needs the stronger one, to lose no wake.
        self.quota.freed.load(if self.rule.wait == 0 { Acquire } else { SeqCst })
    }

    /// Under the mailbox's lock.
    #[inline]
    pub fn is_full(&self) -> bool {
        let SendersLine { taken, freed_seen } = &*self.quota.senders;
        if taken.load(Relaxed) - freed_seen.load(Relaxed) < self.rule.capacity {
            return false;
        }
        freed_seen.store(self.freed(), Relaxed);
        self.seems_full()
    }

    /// Without the lock, it may be out of date.
    pub fn seems_full(&self) -> bool {
        self.quota.senders.taken.load(Relaxed).saturating_sub(self.freed()) >= self.rule.capacity
    }
}

/// A message that can be evicted.
pub struct Stored {
    pub message: Envelope,
    pub code: Code,
    /// Tells which of two types has the older message.
    pub arrival: u64,
}

/// What the limits keep for one type. It is a node of a tree that branches on the type's hash, two bits at a time.
pub struct PerType<P> {
    ty: &'static Type,
    children: [OnceLock<Box<PerType<P>>>; 4],
    quota: Quota,
    evictable: OnceLock<Box<Evictable<Stored, P>>>,
}

impl<P> PerType<P> {
    #[inline]
    pub fn evictable(&self) -> &Evictable<Stored, P> {
        self.evictable.get_or_init(Box::default)
    }
}

/// Relaxed: they are written only under the mailbox's lock.
#[derive(Default)]
pub struct EvictionCounts {
    pub arrivals: AtomicU64,
    /// The evictions since the backlog was last rid of void tickets.
    pub since_purge: AtomicU64,
}

/// `P` is the permit of a mailbox.
pub struct Limits<P> {
    types: OnceLock<Box<PerType<P>>>,
    each_type: OnceLock<Rule>,
    mailbox: OnceLock<Box<Quota>>,
    /// Whether any limit lets a sender wait. Relaxed: it is set before the agent is sealed.
    has_wait: AtomicBool,
    pub counts: CachePadded<EvictionCounts>,
}

impl<P> Default for Limits<P> {
    fn default() -> Self {
        Limits {
            types: OnceLock::new(),
            each_type: OnceLock::new(),
            mailbox: OnceLock::new(),
            has_wait: AtomicBool::new(false),
            counts: Default::default(),
        }
    }
}

impl<P> Limits<P> {
    pub fn set(&self, scope: LimitScope, limit: Limit) -> Result {
        let place = match scope {
            LimitScope::Type(ty) => &self.of_type(ty).quota.rule,
            LimitScope::EachType => &self.each_type,
            LimitScope::Mailbox => &self.mailbox.get_or_init(Box::default).rule,
        };
        let rule = Rule {
            capacity: limit.capacity as u64,
            wait: limit.wait,
            max_age: limit.max_age,
            has_key: limit.key.is_some(),
            has_callbacks: limit.key.is_some()
                || matches!(limit.overflow, Overflow::Redirect { transform: Some(_), .. }),
            refuses: matches!(limit.overflow, Overflow::Refuse),
            drops_oldest: matches!(limit.overflow, Overflow::DropOldest),
            limit: Hook::default(),
            in_pause: Hook::default(),
        };
        self.has_wait.fetch_or(rule.wait != 0, Relaxed);
        rule.limit.set(Some(Arc::new(limit)));
        place.set(rule).map_err(|_| Status::Exists.because("the agent has such a limit already"))
    }

    #[inline]
    pub fn has_wait(&self) -> bool {
        self.has_wait.load(Relaxed)
    }

    #[inline]
    pub fn applied_to(&self, ty: &'static Type) -> Both<AppliedLimit<'_>> {
        let default = self.each_type.get();
        let of_type = if default.is_some() { Some(self.of_type(ty)) } else { self.find(ty, |link| link.get()) };
        let apply = |quota, rule: Option<_>| Some(AppliedLimit { rule: rule?, quota, key: None });
        [
            of_type.and_then(|node| apply(&node.quota, node.quota.rule.get().or(default))),
            self.mailbox.get().and_then(|quota| apply(quota, quota.rule.get())),
        ]
    }

    /// The quotas in which a job's message holds a slot.
    #[inline]
    pub fn held_by(&self, code: Code, ty: &'static Type) -> impl Iterator<Item = &Quota> + Clone {
        let [has_type, has_mailbox] = code.slots();
        let of_type = has_type.then(|| &self.of_type(ty).quota);
        of_type.into_iter().chain(self.mailbox.get().filter(|_| has_mailbox).map(|quota| &**quota))
    }

    /// It is made at first use.
    #[inline]
    pub fn of_type(&self, ty: &'static Type) -> &PerType<P> {
        let make = || {
            Box::new(PerType { ty, children: Default::default(), quota: Quota::default(), evictable: OnceLock::new() })
        };
        self.find(ty, |link| Some(link.get_or_init(make))).expect("every link leads to a node")
    }

    #[inline]
    fn find(
        &self,
        ty: &'static Type,
        follow: impl Fn(&OnceLock<Box<PerType<P>>>) -> Option<&Box<PerType<P>>>,
    ) -> Option<&PerType<P>> {
        let mut hash = (std::ptr::from_ref(ty).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut node = follow(&self.types)?;
        while node.ty != ty {
            hash = hash.rotate_left(2);
            node = follow(&node.children[hash as usize % 4])?;
        }
        Some(node)
    }

    fn all_types(&self) -> impl Iterator<Item = &PerType<P>> {
        let (mut next, mut pending) = (self.types.get(), Vec::new());
        std::iter::from_fn(move || {
            let node = next.take().or_else(|| pending.pop())?;
            pending.extend(node.children.iter().filter_map(OnceLock::get));
            Some(&**node)
        })
    }

    /// Where the oldest message of the whole mailbox lies, among those that can be evicted.
    pub fn oldest(&self) -> Option<&Evictable<Stored, P>> {
        let stores = self.all_types().filter_map(|node| node.evictable.get());
        let fronts = stores.filter_map(|store| Some((store.look_at_oldest(|oldest| oldest.arrival)?, &**store)));
        fronts.min_by_key(|&(arrival, _)| arrival).map(|(_, store)| store)
    }

    pub fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.all_types().map(|node| &node.quota).chain(self.mailbox.get().map(|quota| &**quota))
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.quotas().filter_map(|quota| quota.rule.get()).chain(self.each_type.get())
    }
}
