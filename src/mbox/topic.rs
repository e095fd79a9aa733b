//! Mboxes that pass messages on to subscribers: broadcast, round robin, retained, unique and custom.
//!
//! Invariants:
//! - A delivery works on a snapshot of the subscribers, with no lock held. So one that began before `unsubscribe` may
//!   still reach the subscriber afterwards.
//! - A subscriber joins a retained topic only at a moment when it has been offered the value then retained, or
//!   that value is about to be replaced. So no later send can overtake its replay, and it gets the last value.
//! - Payloads, subscribers and callbacks are dropped outside the lock.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{ForwardFn, MboxHeader, MboxImpl, SourceId, Subscriber};
use crate::error::{Result, Status};
use crate::message::{Envelope, Type};
use crate::metrics::{EnvShared, EventKind, Hook, Metrics, Reason};
use crate::sync::context;
use crate::sync::{SpinGuard, SpinLock};
use crate::sys::clock;
use crate::sys::thread::ThreadId;

/// A replay that is still behind other threads after this many values may never catch up.
const MOST_REPLAYS: u32 = 16;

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

type Subscribers = IndexMap<usize, Arc<dyn Subscriber>, foldhash::fast::RandomState>;

/// What a topic knows about one type.
#[derive(Default)]
struct Route {
    /// Edited in place unless a delivery holds it.
    subscribers: Arc<Subscribers>,
    /// In a round robin, the place after that of the subscriber whose turn it was last.
    turn: usize,
    /// Counts the values that were retained.
    sent: usize,
    retained: Option<(Envelope, ThreadId)>,
}

/// `None` once the environment has ended.
type Routes = Option<HashMap<&'static Type, Route>>;

pub struct Topic {
    pub header: MboxHeader,
    pub id: SourceId,
    policy: Policy,
    routes: SpinLock<Routes>,
    callbacks: Hook<Callbacks>,
}

fn type_of(message: &Envelope) -> Result<&'static Type> {
    message.ty().ok_or_else(|| Status::Invalid.because("the message is empty"))
}

fn route<'a>(routes: &'a mut Routes, ty: &'static Type) -> Result<&'a mut Route> {
    Ok(routes.as_mut().ok_or(Status::Closed)?.entry(ty).or_default())
}

impl Topic {
    pub fn new(env: &Arc<EnvShared>, name: CString, kind: TopicKind) -> Arc<Topic> {
        let metrics = if name.is_empty() { env.metrics.clone() } else { Metrics::new(name, Some(&env.metrics)) };
        let (policy, callbacks) = (kind.policy(), Hook::default());
        if let TopicKind::Custom { deliver, on_subscribers } = kind {
            callbacks.set(Some(Arc::new(Callbacks { deliver, on_subscribers })));
        }
        let routes = SpinLock::new(Some(HashMap::default()));
        Arc::new_cyclic(|this| Topic {
            header: MboxHeader::new(this, env, metrics),
            id: SourceId::unique(),
            policy,
            routes,
            callbacks,
        })
    }

    /// Each custom topic is a kind of its own.
    pub fn same_kind(&self, kind: &TopicKind) -> bool {
        self.policy == kind.policy() && self.policy != Policy::Custom
    }

    /// Call it once for each subscriber and type, with no lock held: a retained topic offers its value at once.
    pub fn subscribe(&self, ty: &'static Type, subscriber: Arc<dyn Subscriber>) -> Result {
        let count = {
            let mut routes = self.replay(ty, &subscriber)?;
            let subscribers = &mut route(&mut routes, ty)?.subscribers;
            if subscribers.contains_key(&subscriber.key()) {
                return Ok(());
            }
            if self.policy == Policy::Unique && !subscribers.is_empty() {
                return Err(Status::Exists.because(format_args!("this unique mbox has a subscriber for type {ty}")));
            }
            Arc::make_mut(subscribers).insert(subscriber.key(), subscriber);
            subscribers.len()
        };
        self.announce(ty, count);
        Ok(())
    }

    /// Offers the retained value until no newer one has come meanwhile, and returns with the lock held.
    fn replay(&self, ty: &'static Type, subscriber: &Arc<dyn Subscriber>) -> Result<SpinGuard<'_, Routes>> {
        let (mut offered, mut own_values, mut rounds, mut last_offer) = (None, 0, 0, 0);
        loop {
            if rounds - own_values > MOST_REPLAYS && self.join_at_next_send(ty, subscriber, offered, last_offer)? {
                return Ok(self.routes.lock());
            }
            rounds += 1;
            let mut routes = self.routes.lock();
            let Route { retained, sent, .. } = route(&mut routes, ty)?;
            let Some((value, sender)) = retained.as_ref().filter(|_| offered != Some(*sent)) else { return Ok(routes) };
            // A replay that sends here again is a forwarding loop, and ends like one.
            own_values += u32::from(*sender == ThreadId::current());
            let mut copy = value.duplicate();
            offered = Some(*sent);
            drop(routes);
            if own_values > context::MAX_HOPS {
                self.header.drop_message(&mut copy, Reason::TooManyHops);
                return Ok(self.routes.lock());
            }
            let started = clock::now();
            // The subscriber may be the only one who could make room.
            context::without_waiting(|| subscriber.offer(self.id, &mut copy));
            last_offer = clock::now() - started;
        }
    }

    /// For a subscriber whose replay cannot catch up with the senders: it stays if one of them sends within `patience`,
    /// or if it has been offered the last value after all.
    fn join_at_next_send(
        &self,
        ty: &'static Type,
        subscriber: &Arc<dyn Subscriber>,
        offered: Option<usize>,
        patience: u64,
    ) -> Result<bool> {
        let sent = route(&mut self.routes.lock(), ty).map(|route| {
            Arc::make_mut(&mut route.subscribers).insert(subscriber.key(), subscriber.clone());
            route.sent
        })?;
        std::thread::sleep(Duration::from_nanos(patience));
        route(&mut self.routes.lock(), ty).map(|route| {
            let stays = route.sent != sent || offered == Some(sent);
            if !stays {
                Arc::make_mut(&mut route.subscribers).swap_remove(&subscriber.key());
            }
            stays
        })
    }

    /// Does nothing if it is not subscribed.
    pub fn unsubscribe(&self, ty: &'static Type, subscriber: &dyn Subscriber) {
        let removed = route(&mut self.routes.lock(), ty).ok().and_then(|route| {
            let subscribers = Arc::make_mut(&mut route.subscribers);
            // Keeping the order costs a shift, so only the kinds that number their subscribers do.
            let (place, _, removed) = match self.policy {
                Policy::RoundRobin | Policy::Custom => subscribers.shift_remove_full(&subscriber.key())?,
                _ => subscribers.swap_remove_full(&subscriber.key())?,
            };
            route.turn -= usize::from(place < route.turn);
            Some((removed, route.subscribers.len()))
        });
        if let Some((_, count)) = removed {
            self.announce(ty, count);
        }
    }

    fn announce(&self, ty: &'static Type, count: usize) {
        let callbacks = (self.policy == Policy::Custom).then(|| self.callbacks.get()).flatten();
        if let Some(tell) = callbacks.as_ref().and_then(|callbacks| callbacks.on_subscribers.as_ref()) {
            self.header.env.check("a custom mbox's subscriber callback", tell(ty, count));
        }
    }

    pub fn subscribers(&self, ty: &'static Type) -> usize {
        route(&mut self.routes.lock(), ty).map_or(0, |route| route.subscribers.len())
    }

    fn snapshot(&self, ty: &'static Type) -> Result<Arc<Subscribers>> {
        route(&mut self.routes.lock(), ty).map(|route| route.subscribers.clone())
    }

    /// Whether the type has subscribers, and none of them can run while the calling thread waits.
    pub fn subscribers_need_this_thread(&self, ty: &'static Type) -> bool {
        self.snapshot(ty).is_ok_and(|all| !all.is_empty() && all.values().all(|one| one.needs_this_thread()))
    }

    /// Hands the message to one subscriber, or shares it among all, whatever the topic's kind. An index past the end
    /// makes a dead letter and no error, because subscribers may leave at any time.
    pub fn deliver(&self, message: &mut Envelope, index: Option<usize>) -> Result {
        let subscribers = self.snapshot(type_of(message)?)?;
        match index {
            Some(index) => self.offer_to_first(subscribers.get_index(index).map(|entry| entry.1), message),
            None => self.offer_to_all(&subscribers, message),
        }
        Ok(())
    }

    fn offer_to_first<'a>(&self, order: impl IntoIterator<Item = &'a Arc<dyn Subscriber>>, message: &mut Envelope) {
        let taken = order.into_iter().any(|subscriber| subscriber.offer(self.id, message));
        self.conclude(taken, message);
    }

    fn offer_to_all(&self, subscribers: &Subscribers, message: &mut Envelope) {
        message.share();
        let mut subscribers = subscribers.values();
        // The last one gets the original, which saves a count up and down.
        let last = subscribers.next_back();
        let mut taken = false;
        for (mut copy, subscriber) in message.duplicates(subscribers.len()).zip(subscribers) {
            taken |= subscriber.offer(self.id, &mut copy);
        }
        taken |= last.is_some_and(|subscriber| subscriber.offer(self.id, message));
        self.conclude(taken, message);
    }

    fn conclude(&self, taken: bool, message: &mut Envelope) {
        if taken { message.clear() } else { self.header.drop_message(message, Reason::NoSubscriber) }
    }

    fn rotate(&self, message: &mut Envelope) -> Result {
        let (subscribers, turn) = route(&mut self.routes.lock(), type_of(message)?).map(|route| {
            let turn = if route.turn < route.subscribers.len() { route.turn } else { 0 };
            route.turn = route.subscribers.len().min(turn + 1);
            (route.subscribers.clone(), turn)
        })?;
        let (served, next) = subscribers.as_slice().split_at(turn);
        self.offer_to_first(next.values().chain(served.values()), message);
        Ok(())
    }

    fn retain(&self, message: &mut Envelope) -> Result {
        let (subscribers, replaced) = route(&mut self.routes.lock(), type_of(message)?).map(|route| {
            message.share();
            let mut value = message.duplicate();
            if value.metadata().is_some() {
                // A kept request would keep its asker waiting. This is not its last envelope, so no user code runs.
                value.metadata_mut().request = None;
            }
            route.sent = route.sent.wrapping_add(1);
            (route.subscribers.clone(), route.retained.replace((value, ThreadId::current())))
        })?;
        self.offer_to_all(&subscribers, message);
        // Only now, because its destructor may send a newer value.
        drop(replaced);
        Ok(())
    }

    fn call_custom(&self, message: &mut Envelope) -> Result {
        let callbacks = self.callbacks.get().ok_or(Status::Closed)?;
        let was_shared = message.is_shared();
        let outcome = context::hop(|| {
            self.header.trace(EventKind::Forwarded, message);
            (callbacks.deliver)(message, self)
        });
        match outcome {
            None => self.header.drop_message(message, Reason::TooManyHops),
            Some(Err(error)) if !message.is_empty() && message.is_shared() == was_shared => return Err(error),
            Some(outcome) => {
                self.header.metrics.lineage().for_each(|metrics| metrics.forwarded.add(1));
                // A send that was turned away has been counted where it happened.
                if !outcome.as_ref().is_err_and(|error| matches!(error.status, Status::Full | Status::Closed)) {
                    self.header.env.check("a custom mbox", outcome);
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

    fn shares(&self) -> bool {
        matches!(self.policy, Policy::Broadcast | Policy::Retained)
    }

    fn shut_down(&self) {
        let routes = self.routes.lock().take();
        drop(routes);
        self.callbacks.set(None);
    }
}
