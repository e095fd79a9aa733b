//! Mboxes that pass messages on to subscribers: broadcast, round robin, retained, unique and custom.

use std::ffi::CString;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::header::reason_for;
use super::release::{OnRelease, ReleaseWatch};
use super::retained::{Delivery, Retained};
use super::route::{Route, Subscribers};
use super::{ForwardFn, MboxHeader, MboxImpl, Offer, Registration, SourceId, Subscriber};
use crate::error::{Result, Status};
use crate::message::{Attempt, Envelope, Type};
use crate::metrics::{EnvShared, EventKind, Hook, Loaded, Metrics, Reason};
use crate::sync::{AtomicBool, AtomicU64, HashTrie, Mutex, Relaxed, context};

/// Is told how many subscribers a type has, after that has changed.
pub type SubscribersFn = dyn Fn(&'static Type, usize) -> Result + Send + Sync;

pub enum TopicKind {
    Broadcast,
    RoundRobin,
    Retained,
    /// One subscriber for each type.
    Unique,
    Custom {
        deliver: Box<ForwardFn>,
        on_subscribers: Option<Box<SubscribersFn>>,
    },
}

/// A kind without its callbacks.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Broadcast,
    RoundRobin,
    Retained,
    Unique,
    Custom,
}

impl TopicKind {
    fn policy(&self) -> Policy {
        match self {
            TopicKind::Broadcast => Policy::Broadcast,
            TopicKind::RoundRobin => Policy::RoundRobin,
            TopicKind::Retained => Policy::Retained,
            TopicKind::Unique => Policy::Unique,
            TopicKind::Custom { .. } => Policy::Custom,
        }
    }
}

struct Callbacks {
    deliver: Box<ForwardFn>,
    on_subscribers: Option<Box<SubscribersFn>>,
}

/// What a topic keeps for one type.
struct Entry {
    route: Route,
    state: PolicyState,
}

enum PolicyState {
    None,
    /// The next turn goes to the first subscriber from this number on. Relaxed: it guards no data.
    RoundRobin(Box<CachePadded<AtomicU64>>),
    Retained(Box<Retained>),
}

pub struct Topic {
    pub header: MboxHeader,
    pub id: SourceId,
    registration: OnceLock<Registration>,
    policy: Policy,
    entries: HashTrie<Entry>,
    /// Held to add an entry and to set `is_closed`, so that closing finds every entry.
    adding: Mutex<()>,
    /// Relaxed: a send that misses it finds no subscribers, and a subscription finds its route closed.
    is_closed: AtomicBool,
    callbacks: Hook<Callbacks>,
    on_release: OnceLock<OnRelease>,
}

fn type_of(message: &Envelope) -> Result<&'static Type> {
    message.ty().ok_or_else(|| Status::Invalid.because("the message is empty"))
}

#[inline]
fn hash_of(ty: &Type) -> u64 {
    foldhash::quality::FixedState::default().hash_one(ty)
}

impl Topic {
    pub fn new(env: &Arc<EnvShared>, name: CString, kind: TopicKind) -> Arc<Topic> {
        let metrics = if name.is_empty() { env.metrics.clone() } else { Metrics::new(name, Some(&env.metrics)) };
        let (policy, callbacks) = (kind.policy(), Hook::default());
        if let TopicKind::Custom { deliver, on_subscribers } = kind {
            callbacks.set(Some(Arc::new(Callbacks { deliver, on_subscribers })));
        }
        Arc::new_cyclic(|this| Topic {
            header: MboxHeader::new(this, env, metrics),
            id: SourceId::unique(),
            registration: OnceLock::new(),
            policy,
            entries: HashTrie::new(),
            adding: Mutex::default(),
            is_closed: AtomicBool::new(false),
            callbacks,
            on_release: OnceLock::new(),
        })
    }

    /// Each custom topic is a kind of its own.
    pub fn same_kind(&self, kind: &TopicKind) -> bool {
        self.policy == kind.policy() && self.policy != Policy::Custom
    }

    /// Calls back, on the thread that lets go of the topic last, unless the result is dropped first.
    pub fn on_release(&self, callback: impl FnOnce() + Send + 'static) -> ReleaseWatch {
        self.on_release.get_or_init(OnRelease::default).watch(Box::new(callback))
    }

    #[inline]
    fn entry(&self, ty: &'static Type) -> Option<&Entry> {
        self.entries.find(hash_of(ty), |entry| entry.route.ty == ty)
    }

    /// The entry for a message that is being sent. A type with bases has one even if only those are subscribed to.
    #[inline(always)]
    fn entry_to_send(&self, ty: &'static Type) -> Option<&Entry> {
        self.entry(ty).or_else(|| if ty.bases().is_empty() { None } else { self.entry_or_new(ty).ok() })
    }

    /// Those who get a message of the route's type.
    #[inline(always)]
    fn receivers(&self, route: &Route) -> Loaded<Subscribers> {
        if route.ty.bases().is_empty() { route.snapshot() } else { self.receivers_with_bases(route.ty) }
    }

    /// Each comes once, and those of a more specific type come first.
    #[inline(never)]
    fn receivers_with_bases(&self, ty: &'static Type) -> Loaded<Subscribers> {
        let snapshots = ty.and_bases().filter_map(|ty| Some(self.entry(ty)?.route.snapshot()));
        let mut snapshots: SmallVec<[_; 2]> = snapshots.filter(|subscribers| subscribers.len() != 0).collect();
        if snapshots.len() == 1 {
            return snapshots.remove(0);
        }
        let (mut merged, mut seen) = (Subscribers::default(), foldhash::HashSet::default());
        for (_, subscriber) in snapshots.iter().flat_map(|subscribers| subscribers.circle_from(0)) {
            if seen.insert(subscriber.key()) {
                merged.push(seen.len() as u64, subscriber.clone());
            }
        }
        Loaded::Counted(Arc::new(merged))
    }

    fn entry_or_new(&self, ty: &'static Type) -> Result<&Entry> {
        if let Some(entry) = self.entry(ty) {
            return Ok(entry);
        }
        let _adding = self.adding.lock();
        self.check_is_open()?;
        let state = || match self.policy {
            Policy::RoundRobin => PolicyState::RoundRobin(Box::default()),
            Policy::Retained => PolicyState::Retained(Box::default()),
            _ => PolicyState::None,
        };
        let new = || Entry { route: Route::new(ty), state: state() };
        Ok(self.entries.find_or_add(hash_of(ty), |entry| entry.route.ty == ty, new))
    }

    #[inline]
    fn check_is_open(&self) -> Result {
        if self.is_closed.load(Relaxed) { Err(Status::Closed.into()) } else { Ok(()) }
    }

    /// Call it with no lock held: a retained topic offers its value at once. Subscribing again does nothing.
    pub fn subscribe(&self, ty: &'static Type, subscriber: Arc<dyn Subscriber>) -> Result {
        let Entry { route, state } = self.entry_or_new(ty)?;
        let mut joined = Ok(None);
        if let PolicyState::Retained(retained) = state {
            let join = |value: &mut Option<Envelope>| {
                joined = route.join(&subscriber, false);
                let Ok(Some(_)) = joined else { return None };
                Some(Delivery::Replay(subscriber.clone(), value.as_ref()?.duplicate()))
            };
            retained.change(join, |delivery| self.deliver_retained(delivery));
        } else {
            joined = route.join(&subscriber, self.policy == Policy::Unique);
        }
        self.announce(ty, joined?);
        Ok(())
    }

    pub fn retains(&self) -> bool {
        self.policy == Policy::Retained
    }

    /// Does nothing if it is not subscribed.
    pub fn unsubscribe(&self, ty: &'static Type, subscriber: &dyn Subscriber) {
        if let Some(entry) = self.entry(ty) {
            self.announce(ty, entry.route.leave(subscriber));
        }
    }

    fn announce(&self, ty: &'static Type, new_count: Option<usize>) {
        if let Some(count) = new_count
            && let Some(callbacks) = self.callbacks.get()
            && let Some(tell) = &callbacks.on_subscribers
        {
            self.header.env.check_at(self.header.name(), "a custom mbox's subscriber callback", tell(ty, count));
        }
    }

    pub fn subscribers(&self, ty: &'static Type) -> usize {
        self.entry_to_send(ty).map_or(0, |entry| self.receivers(&entry.route).len())
    }

    /// Whether the type has subscribers, and none of them can run while the calling thread waits.
    pub fn subscribers_need_this_thread(&self, ty: &'static Type) -> bool {
        let Some(entry) = self.entry_to_send(ty) else { return false };
        let subscribers = self.receivers(&entry.route);
        subscribers.len() != 0 && subscribers.circle_from(0).all(|(_, subscriber)| subscriber.needs_this_thread())
    }

    /// The addresses of those that subscribe to a type.
    pub fn subscribers_of(&self, ty: &'static Type) -> Vec<usize> {
        let Some(entry) = self.entry(ty) else { return Vec::new() };
        self.receivers(&entry.route).circle_from(0).map(|(_, subscriber)| subscriber.key()).collect()
    }

    /// Hands the message to one subscriber, or shares it among all, whatever the topic's kind. An index past the end
    /// makes a dead letter and no error, because subscribers may leave at any time.
    pub fn deliver(&self, message: &mut Envelope, index: Option<usize>) -> Result {
        self.check_is_open()?;
        let Some(entry) = self.entry_to_send(type_of(message)?) else {
            self.conclude(false, message);
            return Ok(());
        };
        let subscribers = self.receivers(&entry.route);
        match index {
            Some(index) => match subscribers.nth(index) {
                Some((number, chosen)) => match chosen.offer(self.id, message) {
                    Offer::Closed => {
                        let others = subscribers.circle_from(number + 1).take(subscribers.len() - 1);
                        self.offer_to_first(others, Some(&**chosen), message);
                    }
                    offer => self.conclude(offer == Offer::Taken, message),
                },
                None => self.conclude(false, message),
            },
            None => self.offer_to_all(&subscribers, message),
        }
        Ok(())
    }

    fn offer_to_all(&self, subscribers: &Subscribers, message: &mut Envelope) {
        message.share();
        let (mut taken, mut left) = (false, subscribers.len());
        subscribers.for_each_leaf(&mut |leaf| {
            left -= leaf.len();
            // The last one gets the original, which saves a count up and down.
            let (others, last) = leaf.split_at(leaf.len().saturating_sub(usize::from(left == 0)));
            for (mut copy, (_, subscriber)) in message.duplicates(others.len()).zip(others) {
                taken |= self.offer_copy(&**subscriber, &mut copy);
            }
            if let [(_, subscriber)] = last {
                taken |= self.offer_copy(&**subscriber, message);
            }
        });
        self.conclude(taken, message);
    }

    /// For a message that no other subscriber can take instead. Returns false if a filter has turned it away.
    #[inline(always)]
    fn offer_copy(&self, subscriber: &dyn Subscriber, message: &mut Envelope) -> bool {
        let offer = subscriber.offer(self.id, message);
        if offer == Offer::Closed {
            subscriber.drop_as_closed(message);
        }
        offer != Offer::Filtered
    }

    /// Returns the number of the subscriber that took the message. `closed` is one that has been tried already.
    fn offer_to_first<'a>(
        &self,
        order: impl Iterator<Item = &'a (u64, Arc<dyn Subscriber>)>,
        mut closed: Option<&'a dyn Subscriber>,
        message: &mut Envelope,
    ) -> Option<u64> {
        for (number, subscriber) in order {
            match subscriber.offer(self.id, message) {
                Offer::Taken => {
                    message.clear();
                    return Some(*number);
                }
                Offer::Closed => closed = closed.or(Some(&**subscriber)),
                Offer::Filtered => {}
            }
        }
        match closed {
            Some(subscriber) => subscriber.drop_as_closed(message),
            None => self.conclude(false, message),
        }
        None
    }

    /// Whether a message that one subscriber leaves may go to another.
    pub(super) fn has_alternatives(&self) -> bool {
        matches!(self.policy, Policy::RoundRobin | Policy::Custom)
    }

    fn conclude(&self, taken: bool, message: &mut Envelope) {
        if taken { message.clear() } else { self.header.drop_message(message, Reason::NoSubscriber) }
    }

    fn rotate(&self, message: &mut Envelope) -> Result {
        self.check_is_open()?;
        let Some(Entry { route, state: PolicyState::RoundRobin(turn) }) = self.entry_to_send(type_of(message)?) else {
            self.conclude(false, message);
            return Ok(());
        };
        let subscribers = self.receivers(route);
        let pass_turn = |from| subscribers.next_in_circle(from).map(|(number, _)| number + 1);
        let from = turn.fetch_update(Relaxed, Relaxed, pass_turn).unwrap_or(0);
        if let Some(taker) = self.offer_to_first(subscribers.circle_from(from), None, message)
            && let Some(passed) = pass_turn(from).filter(|&passed| passed != taker + 1)
        {
            // The taker has stood in for another, and so has had its turn. A later send may have moved it on already.
            let _ = turn.compare_exchange(passed, taker + 1, Relaxed, Relaxed);
        }
        Ok(())
    }

    fn retain(&self, message: &mut Envelope) -> Result {
        let Entry { route, state } = self.entry_or_new(type_of(message)?)?;
        let PolicyState::Retained(retained) = state else { unreachable!("it goes with the policy") };
        if retained.cuts_loop() {
            self.header.drop_message(message, Reason::TooManyHops);
            return Ok(());
        }
        // The old value is dropped last, because its destructor may send a newer one.
        let (mut outcome, mut replaced) = (Ok(()), None);
        let replace = |value: &mut Option<Envelope>| {
            outcome = self.check_is_open();
            outcome.as_ref().ok()?;
            message.share();
            let mut kept = message.duplicate();
            // It would keep a part of its import's capacity.
            drop(kept.take_label());
            if kept.metadata().is_some() {
                // A kept request would keep its asker waiting, and a kept firing its source. This is not their last
                // envelope, so no user code runs.
                kept.metadata_mut().request = None;
                kept.metadata_mut().origin = None;
                kept.metadata_mut().firing = None;
                // Keeping a tick is beginning on it, or a cancel would leave the subscribers on the value before.
                if let Some(tick) = kept.metadata_mut().tick.take() {
                    tick.begin(0);
                }
            }
            replaced = value.replace(kept);
            Some(Delivery::Broadcast(Arc::clone(&self.receivers(route)), message.take()))
        };
        retained.change(replace, |delivery| self.deliver_retained(delivery));
        outcome
    }

    fn deliver_retained(&self, delivery: Delivery) {
        match delivery {
            Delivery::Broadcast(subscribers, mut value) => self.offer_to_all(&subscribers, &mut value),
            Delivery::Replay(subscriber, mut value) => {
                // The subscriber may be the only one who could make room.
                context::without_waiting(|| self.offer_copy(&*subscriber, &mut value));
            }
        }
    }

    fn call_custom(&self, message: &mut Envelope) -> Result {
        let callbacks = self.callbacks.get().ok_or(Status::Closed)?;
        let (was_shared, attempt) = (message.is_shared(), Attempt::begin(message));
        let outcome = context::hop(self, || {
            self.header.trace(EventKind::Forwarded, message);
            (callbacks.deliver)(message, self)
        });
        match outcome {
            None => self.header.drop_message(message, Reason::TooManyHops),
            Some(Err(error)) if !message.is_empty() && message.is_shared() == was_shared => return Err(error),
            Some(outcome) => {
                attempt.into_iter().for_each(|attempt| attempt.end(&outcome));
                self.header.metrics().lineage().for_each(|metrics| metrics.forwarded.add(1));
                // A send that was turned away has been counted where it happened.
                if outcome.as_ref().is_err_and(|error| reason_for(error.status) == Reason::Failed) {
                    self.header.env.check_at(self.header.name(), "a custom mbox", outcome);
                }
                message.clear();
            }
        }
        Ok(())
    }
}

impl MboxImpl for Topic {
    fn header(&self) -> &MboxHeader {
        &self.header
    }

    fn accept(&self, message: &mut Envelope) -> Result {
        match self.policy {
            Policy::Broadcast => self.deliver(message, None),
            Policy::Unique => self.deliver(message, Some(0)),
            Policy::RoundRobin => self.rotate(message),
            Policy::Retained => self.retain(message),
            Policy::Custom => self.call_custom(message),
        }
    }

    fn room(&self, ty: &'static Type) -> Option<usize> {
        if self.policy == Policy::Custom {
            return Some(usize::MAX);
        }
        // A round robin too may give the next messages to its fullest subscriber.
        let mut least = None;
        context::hop(self, || {
            let subscribers = self.receivers(&self.entry_to_send(ty)?.route);
            least = subscribers.circle_from(0).filter_map(|(_, subscriber)| subscriber.room(ty)).min();
            Some(())
        });
        least
    }

    fn shares(&self) -> bool {
        matches!(self.policy, Policy::Broadcast | Policy::Retained)
    }

    fn registration(&self) -> Option<&OnceLock<Registration>> {
        Some(&self.registration)
    }

    fn shut_down(&self) {
        let adding = self.adding.lock();
        self.is_closed.store(true, Relaxed);
        drop(adding);
        self.entries.for_each(&mut |entry| {
            entry.route.close();
            if let PolicyState::Retained(retained) = &entry.state {
                drop(retained.take_value());
            }
        });
        self.callbacks.set(None);
    }
}
