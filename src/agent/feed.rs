//! Feeds an agent from an mchain, one message each time the agent is free.
//!
//! Invariant: until it is cut, a feed has an errand in the mailbox, is running, or is among the chain's watchers. All
//! watchers are woken by a store, so whichever agent is free first takes the message.

use std::sync::Arc;

use super::{Agent, DISCARDING, Editor};
use crate::ledger::Reason;
use crate::mchain::Chain;
use crate::message::Envelope;
use crate::sys::sync::{AtomicBool, Relaxed};
use crate::wait::Wake;

pub(super) struct Feed {
    agent: Arc<Agent>,
    chain: Arc<Chain>,
    /// Relaxed: the gate orders its writer and its reader.
    is_cut: AtomicBool,
    this: std::sync::Weak<Feed>,
}

impl Feed {
    pub fn new(agent: &Agent, chain: &Arc<Chain>) -> Arc<Feed> {
        let (agent, chain) = (agent.retain(), chain.clone());
        Arc::new_cyclic(|this| Feed { agent, chain, is_cut: AtomicBool::new(false), this: this.clone() })
    }

    pub fn schedule(self: Arc<Self>) {
        self.agent.clone().post_errand(move |_, editor| self.pull(editor));
    }

    pub fn cut(&self) {
        self.is_cut.store(true, Relaxed);
        self.chain.watchers.delist(self);
    }

    /// An agent that is stopping leaves the messages to other readers.
    fn pull(self: Arc<Self>, editor: Option<&Editor>) {
        let (agent, chain) = (&self.agent, &self.chain);
        let is_over = || self.is_cut.load(Relaxed) || agent.is_stopping() || agent.has(DISCARDING);
        let mut message = Envelope::default();
        if !is_over() && chain.try_pull(&mut message) {
            match editor {
                // SAFETY: an errand is an exclusive demand.
                Some(_) => unsafe {
                    agent.invoke(&chain.port, chain.id, &mut message, editor, || chain.count_handled())
                },
                None => chain.port.drop_message(&mut message, Reason::Discarded),
            }
        }
        if is_over() {
            return;
        }
        if chain.is_empty() {
            chain.watchers.enlist(self.clone());
            if chain.is_empty() || !chain.watchers.delist(&*self) {
                return;
            }
        }
        self.schedule();
    }
}

impl Wake for Feed {
    fn wake(&self) {
        if let Some(feed) = self.this.upgrade() {
            feed.schedule();
        }
    }
}
