//! Feeds an agent from an mchain, one message each time the agent is free.
//!
//! Invariants:
//! - Until it is cut, a feed has a job in the mailbox, is running, listens to the chain, or waits for a change of state.
//! - A feed that is woken and cannot take a message passes the wake on.
//! - A store wakes one feed, whose agent or thread may turn out to be busy. So a few feeds are woken together, and
//!   whichever agent is free first takes the message. Of many, one more is woken each time that it has not been taken.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::behaviour::{Link, LinkKey};
use super::code::Code;
use super::data::{Agent, DISCARDING, Exclusive, HAS_DEFERRALS, REORDERS};
use super::job::system_job;
use crate::mbox::{Offer, Subscriber};
use crate::mchain::Chain;
use crate::message::{Envelope, Type};
use crate::metrics::Reason;
use crate::sync::{AtomicBool, Event, ListenerKey, Mutex, Relaxed, SeqCst, Wake, context};
use crate::sys::clock::MICROSECOND;
use crate::timer::TimerHandle;

const MOST_WOKEN_TOGETHER: usize = 4;
/// How long a message may wait for the one agent that was woken for it.
const GRACE: u64 = 250 * MICROSECOND;

/// An agent's place among the readers of an mchain.
pub struct Tap {
    agent: Arc<Agent>,
    pub chain: Arc<Chain>,
    /// Where it listened last, and whether that was among the stopping.
    listening: Mutex<Option<(ListenerKey, bool)>>,
}

impl Tap {
    pub fn new(agent: &Agent, chain: &Arc<Chain>) -> Tap {
        Tap { agent: agent.retain(), chain: chain.clone(), listening: Mutex::default() }
    }

    fn event(&self, is_stopping: bool) -> &Event {
        if is_stopping { &self.chain.feeds.stopping } else { &self.chain.feeds.idle }
    }

    /// A stop of the environment drains the chain. One coop's end leaves to other readers what came from outside it.
    fn leaves_it_to_others(&self) -> bool {
        self.agent.is_stopping() && !self.agent.header.env.stop.is_set()
    }

    pub fn has_message(&self) -> bool {
        !self.chain.is_empty() && (!self.leaves_it_to_others() || has_message_from_inside(&self.chain))
    }

    /// Check for a message again afterwards.
    pub fn listen(&self, listener: Arc<dyn Wake>) {
        let is_stopping = self.leaves_it_to_others();
        let key = self.event(is_stopping).listen(listener, None);
        *self.listening.lock() = Some((key, is_stopping));
        if is_stopping {
            self.pass_wake_on();
        }
    }

    /// Returns false if it has been woken already.
    pub fn stop_listening(&self) -> bool {
        let listening = self.listening.lock().take();
        listening.is_some_and(|(key, is_stopping)| self.event(is_stopping).unlisten(key))
    }

    pub fn pass_wake_on(&self) {
        let feeds = &self.chain.feeds;
        if !self.chain.is_empty() && (feeds.idle.has_listeners() || feeds.stopping.has_listeners()) {
            let chain = self.chain.clone();
            // Each feed of a closed agent passes it on at once.
            context::without_deep_recursion(move || {
                chain.feeds.idle.notify_next();
                if has_message_from_inside(&chain) {
                    chain.feeds.stopping.notify_next();
                }
            });
        }
    }
}

pub(super) struct Feed {
    tap: Tap,
    /// Relaxed: the gate orders its writer and its reader.
    is_cut: AtomicBool,
    this: Weak<Feed>,
}

impl std::ops::Deref for Feed {
    type Target = Tap;

    fn deref(&self) -> &Tap {
        &self.tap
    }
}

impl Feed {
    pub fn new(agent: &Agent, chain: &Arc<Chain>) -> Arc<Feed> {
        Arc::new_cyclic(|this| Feed { tap: Tap::new(agent, chain), is_cut: AtomicBool::new(false), this: this.clone() })
    }

    fn is_over(&self) -> bool {
        self.is_cut.load(Relaxed) || self.agent.is(DISCARDING)
    }

    fn is_subscribed(&self, access: &Exclusive) -> bool {
        access.with(|behaviour| behaviour.subscribes_now(self.chain.id))
            && !(self.agent.is(HAS_DEFERRALS) && self.is_held_up_by_deferral(access))
    }

    /// A deferred message stays in the chain, unless the agent can keep it and may want one that comes behind it.
    fn is_held_up_by_deferral(&self, access: &Exclusive) -> bool {
        let mut next = None;
        self.chain.try_pull_if(&mut Envelope::default(), |tag| {
            next = tag.ty();
            false
        });
        let has_no_room = |ty| self.agent.defers(ty) && self.agent.has_deferred_enough(ty);
        next.is_some_and(has_no_room) || access.defers_all_from(self.chain.id)
    }

    /// Adds the messages that wait to the open batch, and ends that if another comes next.
    fn fill_batch(&self, access: &Exclusive) {
        while self.agent.has_open_batch() && self.has_message() {
            let (mut message, mut joins) = (Envelope::default(), true);
            let takes = self.agent.batch_filter(self.chain.id);
            let is_wanted = |tag| {
                joins = takes(tag);
                joins
            };
            if self.chain.try_remove_if(&mut message, is_wanted) {
                self.chain.feeds.pulled.add_one(false);
                self.keep(access, &mut message);
            } else if !joins {
                access.end_batch();
            }
        }
    }

    /// A deferred type that the agent never takes from this chain is for another of its readers.
    fn is_to_be_kept(&self, access: &Exclusive, message: &Envelope) -> bool {
        let is_deferred = |ty| self.agent.defers(ty) && self.next_reader_of(ty).is_none();
        message.ty().is_some_and(is_deferred) || access.opens_batch(self.chain.id, message)
    }

    /// Moves a message from the chain to the agent's deferred ones or to its batch.
    fn keep(&self, access: &Exclusive, message: &mut Envelope) {
        self.chain.header.count_forwarded(message);
        self.agent.attend_to(message);
        self.agent.count_kept();
        let (code, Some(ty)) = (Code(self.chain.id.0), message.ty()) else { return };
        if self.agent.defers(ty) {
            self.agent.defer(code, message);
        } else {
            self.agent.claim(code, ty, true);
            self.agent.handle(code, message, &access.to_access());
        }
    }

    fn pull(self: Arc<Self>, access: Option<&Exclusive>) {
        if self.is_over() || (access.is_none() && self.agent.is_closed()) {
            return self.pass_wake_on();
        }
        if access.is_none_or(|access| self.is_subscribed(access)) && self.has_message() {
            self.take_one(access);
        }
        if self.is_over() {
            return self.pass_wake_on();
        }
        if let Some(access) = access.filter(|access| !self.is_subscribed(access)) {
            access.with(|behaviour| behaviour.cold().waiting_feeds.push(self.clone()));
            return self.pass_wake_on();
        }
        if !self.has_message() {
            self.listen(self.clone());
            if !self.has_message() || !self.stop_listening() {
                return;
            }
        }
        self.resume();
    }

    fn take_one(&self, access: Option<&Exclusive>) {
        if let Some(access) = access.filter(|_| self.agent.has_open_batch()) {
            return self.fill_batch(access);
        }
        let (chain, mut message) = (&self.chain, Envelope::default());
        if !chain.try_remove_if(&mut message, |_| true) {
            return;
        }
        chain.feeds.pulled.add_one(false);
        if let Some(access) = access.filter(|access| self.agent.is(REORDERS) && self.is_to_be_kept(access, &message)) {
            self.keep(access, &mut message);
            return self.fill_batch(access);
        }
        if !chain.header.on_dequeue(&mut message) {
            return;
        }
        let Some(access) = access else { return chain.header.drop_message(&mut message, Reason::Discarded) };
        if let Some(ty) = message.ty().filter(|&ty| !access.has_handler(chain.id, ty))
            && let Some(other) = self.next_reader_of(ty)
        {
            let pass = |message: &mut Envelope| {
                let further = (1..chain.feeds.count()).map_while(|_| self.next_reader_of(ty));
                let mut readers = std::iter::once(other.clone()).chain(further);
                if !context::without_waiting(|| readers.any(|reader| reader.offer(chain.id, message) == Offer::Taken)) {
                    other.drop_as_closed(message);
                }
                Ok(())
            };
            return chain.header.forward(self, &mut message, pass, |_| {});
        }
        let count_handled = || {
            chain.count_handled_by_agent();
            self.agent.progress.handled.bump();
        };
        self.agent.invoke(&chain.header, chain.id, &mut message, &access.to_access(), count_handled);
    }

    /// `None` if the agent subscribes to the type itself, in another state.
    fn next_reader_of(&self, ty: &'static Type) -> Option<Arc<dyn Subscriber>> {
        self.chain.feeds.other_for(&*self.agent.subscriber(), ty)
    }
}

impl Link for Feed {
    fn cut(&self, _: LinkKey, agent: &dyn Subscriber) {
        self.chain.feeds.remove(agent);
        self.suspend();
    }

    fn suspend(&self) {
        self.is_cut.store(true, Relaxed);
        self.stop_listening();
    }

    fn resume(&self) {
        if let Some(feed) = self.this.upgrade() {
            self.agent.push_system_job(Code::PULL, system_job(move |_, access| feed.pull(access)));
        }
    }

    fn backlog(&self) -> Range<u64> {
        let positions = self.chain.positions();
        if self.has_message() { positions } else { positions.start..positions.start }
    }

    fn take_one_before(&self, end: u64) -> bool {
        self.agent.with_access(|access| {
            let Some(access) = access.as_ref().and_then(|access| access.exclusive()) else { return false };
            let takes = self.chain.positions().start < end
                && self.has_message()
                && self.is_subscribed(access)
                && !self.is_over();
            if takes {
                self.take_one(Some(access));
            }
            takes
        })
    }
}

impl Wake for Feed {
    fn wake(&self) {
        self.resume();
        back_up(&self.chain);
    }
}

fn has_message_from_inside(chain: &Chain) -> bool {
    chain.positions().start < chain.feeds.end_of_inside.load(SeqCst)
}

/// Sees to it that no message waits long while a feed is idle.
pub fn back_up(chain: &Arc<Chain>) {
    let feeds = &chain.feeds;
    if !feeds.idle.has_listeners() || feeds.is_checked.load(SeqCst) || chain.is_empty() {
        return;
    }
    if feeds.count() <= MOST_WOKEN_TOGETHER {
        feeds.idle.notify_all();
    } else if !feeds.is_checked.swap(true, SeqCst) {
        let (weak, end) = (Arc::downgrade(chain), chain.positions().end);
        let check = Box::new(move || weak.upgrade().iter().for_each(|chain| check(chain, end)));
        if chain.header.env.timers.call_later(GRACE, check).map(TimerHandle::detach).is_err() {
            feeds.is_checked.store(false, SeqCst);
            feeds.idle.notify_all();
        }
    }
}

/// The messages before `end` have had their time.
fn check(chain: &Arc<Chain>, end: u64) {
    chain.feeds.is_checked.store(false, SeqCst);
    if chain.positions().start < end {
        chain.feeds.idle.notify_next();
    }
    back_up(chain);
}
