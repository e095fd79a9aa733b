//! What a chain knows of the agents that it feeds.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::mbox::Subscriber;
use crate::message::{DrainHold, Type};
use crate::sync::context::address_of;
use crate::sync::{AcqRel, AtomicBool, AtomicU64, AtomicUsize, Counter, Event, Mutex, Relaxed};

/// In `Feeds::sends`: a drain waits for them.
const AWAITED: usize = 1 << (usize::BITS - 1);

struct Member {
    agent: Arc<dyn Subscriber>,
    /// Those that it has ever subscribed to here.
    types: Vec<&'static Type>,
}

#[derive(Default)]
pub struct Feeds {
    /// The agents that wait for a message. One is woken for each, and all by a close.
    pub idle: Event,
    /// Agents whose coop is stopping, which take only what another stopping agent has sent.
    pub stopping: Event,
    /// The position after the last such message. SeqCst: pairs with the fence in `Event::listen`.
    pub end_of_inside: AtomicU64,
    /// Whether a check for a message that nobody takes is to come. SeqCst: it is read after a store, and cleared
    /// before the check reads the chain's positions.
    pub is_checked: AtomicBool,
    /// How many messages they have taken.
    pub pulled: CachePadded<Counter>,
    /// The sends under way that have found the environment running. AcqRel: a send that a stop has not counted sees it.
    sends: CachePadded<AtomicUsize>,
    drain_hold: Mutex<Option<DrainHold>>,
    /// Whether it had members when the environment began to drain. Relaxed: they leave only after that.
    is_draining: AtomicBool,
    /// The number of members. Relaxed: a send that races with a subscription may go either way.
    count: AtomicUsize,
    /// With the place at which the next search for a type starts.
    members: Mutex<(IndexMap<usize, Member, RandomState>, usize)>,
}

pub struct CountedSend<'a>(&'a Feeds);

impl Drop for CountedSend<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.sends.fetch_sub(1, AcqRel) == AWAITED + 1 {
            self.0.let_drain_go_on();
        }
    }
}

impl Feeds {
    #[inline]
    pub fn count_send(&self) -> CountedSend<'_> {
        self.sends.fetch_add(1, AcqRel);
        CountedSend(self)
    }

    pub fn hold_until_sends_end(&self, hold: DrainHold) {
        self.is_draining.store(true, Relaxed);
        *self.drain_hold.lock() = Some(hold);
        if self.sends.fetch_or(AWAITED, AcqRel) == 0 {
            self.let_drain_go_on();
        }
    }

    #[cold]
    fn let_drain_go_on(&self) {
        let hold = self.drain_hold.lock().take();
        drop(hold);
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// It stays true when a drain has ended the members, as nobody would take what came then.
    #[inline]
    pub fn exist(&self) -> bool {
        self.count() != 0 || self.is_draining.load(Relaxed)
    }

    /// A member with no type takes its messages itself, and is passed none.
    pub fn add(&self, agent: Arc<dyn Subscriber>, ty: Option<&'static Type>) {
        let members = &mut self.members.lock().0;
        let types = &mut members.entry(address_of(&*agent)).or_insert(Member { agent, types: Vec::new() }).types;
        types.extend(ty.filter(|ty| !types.contains(ty)));
        self.count.store(members.len(), Relaxed);
    }

    pub fn remove(&self, agent: &dyn Subscriber) {
        let mut members = self.members.lock();
        let removed = members.0.swap_remove(&address_of(agent));
        self.count.store(members.0.len(), Relaxed);
        drop((members, removed));
    }

    /// If `agent` does not subscribe to the type, one of those that do, each in turn.
    pub fn other_for(&self, agent: &dyn Subscriber, ty: &'static Type) -> Option<Arc<dyn Subscriber>> {
        let (members, next) = &mut *self.members.lock();
        let takes_it = |member: &Member| ty.and_bases().any(|ty| member.types.contains(&ty));
        if takes_it(members.get(&address_of(agent))?) {
            return None;
        }
        let place = (0..members.len()).map(|step| (*next + step) % members.len()).find(|&at| takes_it(&members[at]))?;
        *next = place + 1;
        Some(members[place].agent.clone())
    }

    pub fn addresses(&self) -> Vec<usize> {
        self.members.lock().0.keys().copied().collect()
    }

    /// Whether there are agents, and none of them can run while the calling thread waits.
    pub fn need_this_thread(&self) -> bool {
        self.count() != 0 && self.members.lock().0.values().all(|member| member.agent.needs_this_thread())
    }
}
