//! The topics and mchains of an environment, so that names can be looked up and all can be closed at the end.

use std::ffi::CString;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::Env;
use crate::error::{Result, Status};
use crate::mbox::{MboxImpl, Topic, TopicKind};
use crate::mchain::{Chain, ChainOptions};

#[derive(Default)]
pub(super) struct Registry {
    all: Vec<Weak<dyn MboxImpl>>,
    named: HashMap<CString, Weak<Topic>>,
    /// Dead entries are swept when `all` has doubled to this.
    sweep_at: usize,
    closed: bool,
}

impl Registry {
    fn check_is_open(&self) -> Result {
        if self.closed { Err(Status::Closed.because("the environment has ended")) } else { Ok(()) }
    }

    fn add(&mut self, sink: Weak<dyn MboxImpl>) {
        if self.all.len() >= self.sweep_at {
            self.all.retain(|sink| sink.strong_count() != 0);
            self.named.retain(|_, topic| topic.strong_count() != 0);
            self.sweep_at = 2 * self.all.len() + 16;
            self.all.shrink_to(self.sweep_at);
            self.named.shrink_to(self.sweep_at);
        }
        self.all.push(sink);
    }
}

impl Env {
    /// A name that is not empty gives the same topic for as long as anything refers to it.
    pub fn topic(&self, name: CString, kind: TopicKind) -> Result<Arc<Topic>> {
        let mut registry = self.mboxes.lock();
        if let Some(known) = registry.named.get(&name).and_then(Weak::upgrade) {
            drop(registry);
            if !known.same_kind(&kind) {
                return Err(Status::Exists.because(format_args!("mbox {name:?} exists, and is not the one described")));
            }
            return Ok(known);
        }
        registry.check_is_open()?;
        let new = Topic::new(&self.shared, name.clone(), kind);
        registry.add(Arc::<Topic>::downgrade(&new));
        if !name.is_empty() {
            registry.named.insert(name, Arc::downgrade(&new));
        }
        Ok(new)
    }

    pub fn chain(&self, options: ChainOptions) -> Result<Arc<Chain>> {
        let chain = Chain::new(&self.shared, options)?;
        let mut registry = self.mboxes.lock();
        registry.check_is_open()?;
        registry.add(Arc::<Chain>::downgrade(&chain));
        Ok(chain)
    }

    pub(super) fn live_mboxes(&self) -> Vec<Arc<dyn MboxImpl>> {
        self.mboxes.lock().all.iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn shut_mboxes_down(&self) {
        let mut registry = self.mboxes.lock();
        registry.closed = true;
        registry.named.clear();
        drop(registry);
        self.live_mboxes().into_iter().for_each(|sink| sink.shut_down());
    }
}
