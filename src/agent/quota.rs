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
use crate::sync::{Acquire, AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Event, Relaxed, Release, SeqCst};

/// A message is under at most two limits: its type's and its whole mailbox's, in that order.
pub type Both<T> = [Option<T>; 2];

/// How long a message may wait under its limits.
#[inline]
pub fn max_age(limits: &Both<AppliedLimit>) -> Option<u64> {
    limits.iter().flatten().filter_map(|limit| limit.rule.max_age()).min()
}

#[derive(Clone, Copy)]
pub enum LimitScope {
    Type(&'static Type),
    /// Each type that has no limit of its own, counted apart.
    EachType,
    Mailbox,
}

const HAS_KEY: u8 = 1;
const HAS_TRANSFORM: u8 = 2;
const DROPS_OLDEST: u8 = 4;
const REFUSES: u8 = 8;

/// What a sender needs of a limit for every message. Relaxed: a send that races with a change may go by any mix of the
/// two limits, and the capacity is written and applied under the mailbox's lock.
#[derive(Default)]
pub struct Rule {
    capacity: AtomicU64,
    wait: AtomicU64,
    /// 0 for none.
    max_age: AtomicU64,
    flags: AtomicU8,
    longest_parking: AtomicU64,
    /// The whole limit, with its callbacks. It goes when the agent is retired.
    pub limit: Hook<Limit>,
    /// What applies in its place between two lives.
    pub in_pause: Hook<Limit>,
}

impl Rule {
    /// Returns the limit that it had, to be dropped with no lock held.
    fn replace(&self, limit: Limit) -> Option<Arc<Limit>> {
        let reaction = match limit.overflow {
            Overflow::Refuse => REFUSES,
            Overflow::DropOldest => DROPS_OLDEST,
            Overflow::Redirect { transform: Some(_), .. } => HAS_TRANSFORM,
            _ => 0,
        };
        self.capacity.store(limit.capacity as u64, Relaxed);
        self.wait.store(limit.wait, Relaxed);
        self.longest_parking.store(limit.longest_parking(), Relaxed);
        self.max_age.store(limit.max_age.unwrap_or(0), Relaxed);
        self.flags.store(reaction | (u8::from(limit.key.is_some()) * HAS_KEY), Relaxed);
        self.limit.replace(Some(Arc::new(limit)))
    }

    #[inline]
    pub fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    #[inline]
    pub fn wait(&self) -> u64 {
        self.wait.load(Relaxed)
    }

    pub fn longest_parking(&self) -> u64 {
        self.longest_parking.load(Relaxed)
    }

    #[inline]
    pub fn max_age(&self) -> Option<u64> {
        Some(self.max_age.load(Relaxed)).filter(|&age| age != 0)
    }

    #[inline]
    pub fn has_key(&self) -> bool {
        self.has(HAS_KEY)
    }

    pub fn has_callbacks(&self) -> bool {
        self.has(HAS_KEY | HAS_TRANSFORM)
    }

    #[inline]
    pub fn drops_oldest(&self) -> bool {
        self.has(DROPS_OLDEST)
    }

    /// Whether a message under it may be evicted or replaced.
    #[inline]
    pub fn evicts(&self) -> bool {
        self.has(HAS_KEY | DROPS_OLDEST)
    }

    pub fn refuses(&self) -> bool {
        self.has(REFUSES)
    }

    #[inline]
    fn has(&self, flags: u8) -> bool {
        self.flags.load(Relaxed) & flags != 0
    }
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
        self.quota.freed.load(if self.rule.wait() == 0 { Acquire } else { SeqCst })
    }

    /// Under the mailbox's lock.
    #[inline]
    pub fn is_full(&self) -> bool {
        let SendersLine { taken, freed_seen } = &*self.quota.senders;
        if taken.load(Relaxed) - freed_seen.load(Relaxed) < self.rule.capacity() {
            return false;
        }
        freed_seen.store(self.freed(), Relaxed);
        self.seems_full()
    }

    #[cfg_attr(not(feature = "net"), allow(dead_code, reason = "only imports ask"))]
    pub fn room(&self) -> usize {
        let used = self.quota.senders.taken.load(Relaxed).saturating_sub(self.freed());
        self.rule.capacity().saturating_sub(used) as usize
    }

    /// Without the lock, it may be out of date.
    pub fn seems_full(&self) -> bool {
        self.quota.senders.taken.load(Relaxed).saturating_sub(self.freed()) >= self.rule.capacity()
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
    /// Relaxed: it is set before the agent is sealed.
    is_urgent: AtomicBool,
    /// The type whose quota its messages count in. It is chosen once, because bases change while slots are held.
    counted_as: OnceLock<&'static Type>,
    /// Whether other types count in its quota. Relaxed: it is set before they take a slot, under the mailbox's lock.
    is_shared: AtomicBool,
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
    /// In one FIFO: how many are under way.
    pub evictions: AtomicUsize,
}

/// `P` is the permit of a mailbox.
pub struct Limits<P> {
    types: OnceLock<Box<PerType<P>>>,
    each_type: OnceLock<Rule>,
    mailbox: OnceLock<Box<Quota>>,
    /// Whether a sender may wait. Relaxed: whoever sets it on a running agent queues a job that wakes all who wait.
    has_wait: AtomicBool,
    /// Whether a type with bases has been given its quota. Relaxed: a send that races with `set` may go either way.
    counts_derived: AtomicBool,
    pub counts: CachePadded<EvictionCounts>,
}

impl<P> Default for Limits<P> {
    fn default() -> Self {
        Limits {
            types: OnceLock::new(),
            each_type: OnceLock::new(),
            mailbox: OnceLock::new(),
            has_wait: AtomicBool::new(false),
            counts_derived: AtomicBool::new(false),
            counts: Default::default(),
        }
    }
}

impl<P> Limits<P> {
    pub fn set(&self, scope: LimitScope, limit: Limit) -> Result {
        let place = match scope {
            LimitScope::Type(ty) if self.is_counted_elsewhere(ty) => {
                let cause = format_args!("a {ty} has been sent under another limit: set its own before that");
                return Err(Status::WrongContext.because(cause));
            }
            LimitScope::Type(ty) => &self.of_type(ty).quota.rule,
            LimitScope::EachType => &self.each_type,
            LimitScope::Mailbox => &self.mailbox.get_or_init(Box::default).rule,
        };
        let rule = Rule::default();
        self.has_wait.fetch_or(limit.wait != 0, Relaxed);
        rule.replace(limit);
        place.set(rule).map_err(|_| Status::Exists.because("the agent has such a limit already"))
    }

    /// Whether a message that a limit on this type would apply to has been counted in another quota.
    fn is_counted_elsewhere(&self, ty: &'static Type) -> bool {
        let would_choose_it = |sent: &'static Type| {
            sent.and_bases().find(|&base| base == ty || self.rule(LimitScope::Type(base)).is_some()) == Some(ty)
        };
        let has_other_quota = |node: &PerType<P>| node.counted_as.get().is_some_and(|&counted| counted != ty);
        self.counts_derived.load(Relaxed)
            && self.all_types().any(|node| has_other_quota(node) && would_choose_it(node.ty))
    }

    pub fn rule(&self, scope: LimitScope) -> Option<&Rule> {
        match scope {
            LimitScope::Type(ty) => self.find(ty, |link| link.get())?.quota.rule.get(),
            LimitScope::EachType => self.each_type.get(),
            LimitScope::Mailbox => self.mailbox.get()?.rule.get(),
        }
    }

    /// Under the mailbox's lock. Returns the limit that the rule had, to be dropped after that.
    pub fn change(&self, rule: &Rule, limit: Limit) -> Option<Arc<Limit>> {
        self.has_wait.fetch_or(limit.wait != 0, Relaxed);
        rule.replace(limit)
    }

    pub fn declare_urgent(&self, ty: &'static Type) {
        self.of_type(ty).is_urgent.store(true, Relaxed);
    }

    pub fn is_urgent(&self, ty: &'static Type) -> bool {
        ty.and_bases().any(|ty| self.find(ty, |link| link.get()).is_some_and(|node| node.is_urgent.load(Relaxed)))
    }

    /// Only a limit on an urgent type applies to an urgent message.
    pub fn applied_to_urgent(&self, ty: &'static Type) -> Both<AppliedLimit<'_>> {
        let quota = self.counting(ty).filter(|node| node.ty == ty || self.is_urgent(node.ty)).map(|node| &node.quota);
        [quota.and_then(|quota| Some(AppliedLimit { rule: quota.rule.get()?, quota, key: None })), None]
    }

    /// The node whose quota a message counts in: that of its type or its first base with a limit, or else its own if
    /// there is a default limit.
    #[inline]
    fn counting(&self, ty: &'static Type) -> Option<&PerType<P>> {
        if let Some(own) = self.find(ty, |link| link.get())
            && let Some(&counted) = own.counted_as.get()
        {
            return Some(if counted == ty { own } else { self.of_type(counted) });
        }
        let limited = ty.and_bases().find(|ty| self.rule(LimitScope::Type(ty)).is_some());
        let chosen = limited.or(self.each_type.get().map(|_| ty))?;
        self.counts_derived.fetch_or(!ty.bases().is_empty(), Relaxed);
        self.of_type(chosen).is_shared.fetch_or(chosen != ty, Relaxed);
        Some(self.of_type(self.of_type(ty).counted_as.get_or_init(|| chosen)))
    }

    /// From now on a freed slot wakes those who wait. Returns false if that was so already.
    pub fn expect_waiters(&self) -> bool {
        !self.has_wait() && !self.has_wait.swap(true, Relaxed)
    }

    #[inline]
    pub fn has_wait(&self) -> bool {
        self.has_wait.load(Relaxed)
    }

    #[inline]
    pub fn applied_to(&self, ty: &'static Type) -> Both<AppliedLimit<'_>> {
        let default = self.each_type.get();
        let apply = |quota, rule: Option<_>| Some(AppliedLimit { rule: rule?, quota, key: None });
        [
            self.counting(ty).and_then(|node| apply(&node.quota, node.quota.rule.get().or(default))),
            self.applied_to_all(),
        ]
    }

    /// The limit of the whole mailbox.
    #[inline(always)]
    pub fn applied_to_all(&self) -> Option<AppliedLimit<'_>> {
        let quota = self.mailbox.get()?;
        Some(AppliedLimit { rule: quota.rule.get()?, quota, key: None })
    }

    /// The quotas in which a job's message holds a slot.
    #[inline]
    pub fn held_by(&self, code: Code, ty: &'static Type) -> impl Iterator<Item = &Quota> + Clone {
        let [has_type, has_mailbox] = code.slots();
        let of_type = has_type.then(|| self.counting(ty)).flatten().map(|node| &node.quota);
        of_type.into_iter().chain(self.mailbox.get().filter(|_| has_mailbox).map(|quota| &**quota))
    }

    /// It is made at first use.
    #[inline]
    pub fn of_type(&self, ty: &'static Type) -> &PerType<P> {
        let make = || {
            Box::new(PerType {
                ty,
                children: Default::default(),
                is_urgent: AtomicBool::new(false),
                counted_as: OnceLock::new(),
                is_shared: AtomicBool::new(false),
                quota: Quota::default(),
                evictable: OnceLock::new(),
            })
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
        self.oldest_among(|node| !self.is_urgent(node.ty))
    }

    /// Likewise among those that count in the same quota as this type.
    #[inline]
    pub fn oldest_counted_with(&self, ty: &'static Type) -> Option<&Evictable<Stored, P>> {
        let counting = self.counting(ty)?;
        if !counting.is_shared.load(Relaxed) {
            return Some(counting.evictable());
        }
        // An urgent message holds no slot under the limit of an ordinary base.
        let is_urgent = self.is_urgent(counting.ty);
        self.oldest_among(|node| node.counted_as.get() == Some(&counting.ty) && (is_urgent || !self.is_urgent(node.ty)))
    }

    fn oldest_among(&self, is_wanted: impl Fn(&PerType<P>) -> bool) -> Option<&Evictable<Stored, P>> {
        let stores = self.all_types().filter(|node| is_wanted(node)).filter_map(|node| node.evictable.get());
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
