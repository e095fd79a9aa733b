//! Feeds an agent from an mchain, one message each time the agent is free.
//!
//! Invariants:
//! - Until it is cut, a feed has a job in the mailbox, is running, or is among the chain's idle watchers.
//! - A store wakes one watcher, whose agent or thread may turn out to be busy. So a small crew is woken whole, and
//!   whichever agent is free first takes the message. In a large one that happens if the message is not taken soon.

use std::sync::Arc;

use super::behaviour::Link;
use super::data::{Agent, DISCARDING, Exclusive};
use crate::mbox::Subscriber;
use crate::mchain::Chain;
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::sync::{AtomicBool, Relaxed, SeqCst};
use crate::sync::{ListenerKey, Mutex, Wake};
use crate::sys::clock::MICROSECOND;
use crate::timer::TimerHandle;

const LARGEST_SMALL_CREW: usize = 4;
/// How long a large crew's message may wait for the agent that was woken for it.
const GRACE: u64 = 250 * MICROSECOND;

pub(super) struct Feed {
    agent: Arc<Agent>,
    chain: Arc<Chain>,
    /// Relaxed: the gate orders its writer and its reader.
    is_cut: AtomicBool,
    key: Mutex<Option<ListenerKey>>,
    this: std::sync::Weak<Feed>,
}

impl Feed {
    pub fn new(agent: &Agent, chain: &Arc<Chain>) -> Arc<Feed> {
        let (agent, chain) = (agent.retain(), chain.clone());
        chain.watchers.count.fetch_add(1, Relaxed);
        Arc::new_cyclic(|this| Feed {
            agent,
            chain,
            is_cut: AtomicBool::new(false),
            key: Mutex::default(),
            this: this.clone(),
        })
    }

    pub fn schedule(self: Arc<Self>) {
        self.agent.clone().post(move |_, access| self.pull(access));
    }

    /// An agent that is stopping leaves the messages to other readers.
    fn pull(self: Arc<Self>, access: Option<&Exclusive>) {
        let (agent, chain) = (&self.agent, &self.chain);
        let is_over = || self.is_cut.load(Relaxed) || agent.is_stopping() || agent.is(DISCARDING);
        let mut message = Envelope::default();
        if !is_over() && chain.try_pull(&mut message) {
            match access {
                Some(access) => {
                    agent.invoke(&chain.header, chain.id, &mut message, &access.to_access(), || chain.count_handled())
                }
                None => chain.header.drop_message(&mut message, Reason::Discarded),
            }
        }
        if is_over() {
            return;
        }
        if chain.is_empty() {
            let key = *self.key.lock().insert(chain.watchers.idle.listen(self.clone(), None));
            if chain.is_empty() || !chain.watchers.idle.unlisten(key) {
                return;
            }
        }
        self.schedule();
    }
}

impl Link for Feed {
    fn cut(&self, _: &dyn Subscriber) {
        self.is_cut.store(true, Relaxed);
        if let Some(key) = self.key.lock().take() {
            self.chain.watchers.idle.unlisten(key);
        }
    }
}

impl Wake for Feed {
    fn wake(&self) {
        if let Some(feed) = self.this.upgrade() {
            feed.schedule();
        }
        back_up(&self.chain);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.chain.watchers.count.fetch_sub(1, Relaxed);
    }
}

/// Sees to it that no message waits long while a watcher is idle.
fn back_up(chain: &Arc<Chain>) {
    let watchers = &chain.watchers;
    if !watchers.idle.has_listeners() || watchers.is_checked.load(SeqCst) || chain.is_empty() {
        return;
    }
    if watchers.count.load(Relaxed) <= LARGEST_SMALL_CREW || chain.header.env.manual_clock.is_some() {
        watchers.idle.notify_all();
    } else if !watchers.is_checked.swap(true, SeqCst) {
        let (weak, end) = (Arc::downgrade(chain), chain.positions().end);
        let check = Box::new(move || weak.upgrade().iter().for_each(|chain| check(chain, end)));
        let armed = chain.header.env.timers.call_later(GRACE, check);
        if armed.map(TimerHandle::detach).is_err() {
            watchers.is_checked.store(false, SeqCst);
            watchers.idle.notify_all();
        }
    }
}

/// The messages before `end` have had their time.
fn check(chain: &Arc<Chain>, end: u64) {
    chain.watchers.is_checked.store(false, SeqCst);
    if chain.positions().start < end {
        chain.watchers.idle.notify_all();
    }
    back_up(chain);
}
