//! The drafts of an environment, so that one whose callbacks hold a handle to it does not outlive the shutdown.
//!
//! Whoever builds a draft may still be using the user data that it owns. So a draft that another thread of the host's
//! made is abandoned only when that thread waits for the end too, or when the environment has no handle left.

use std::sync::Arc;

use slab::Slab;

use super::coop::Inner;
use super::{Coop, END_SHUTDOWN, Env};
use crate::sync::{Relaxed, context};

/// Each draft with the thread that made it, or `None` if a callback of the environment did.
pub(super) type Drafts = Slab<(Arc<Coop>, Option<usize>)>;

impl Env {
    pub(super) fn list_draft(&self, mut draft: Coop) -> Arc<Coop> {
        let maker = (!context::holds_up(&*self.shared)).then(context::thread_number);
        let (shard, inner) = (self.shards.local(), draft.inner.get_mut());
        let drafts = &mut self.shards[shard].lock().drafts;
        (inner.shard, inner.key) = (shard as u8, drafts.vacant_key());
        let draft = Arc::new(draft);
        drafts.insert((draft.clone(), maker));
        draft
    }

    /// Returns the list's reference to it.
    pub(super) fn unlist_draft(&self, draft: &Inner) -> Arc<Coop> {
        let drafts = &mut self.shards[draft.shard.into()].lock().drafts;
        let (listed, _) = drafts.remove(draft.key);
        if drafts.is_empty() && drafts.capacity() > 64 {
            *drafts = Slab::new();
        }
        listed
    }

    /// Call it once the last coop has ended.
    pub(super) fn abandon_drafts(&self) {
        let is_unattended = self.handles.is_zero();
        self.abandon_drafts_if(|_, maker| is_unattended || maker.is_none_or(|maker| maker == context::thread_number()));
    }

    /// For a thread that gives the environment up. The housekeeper must not destroy what is its host dispatchers'.
    pub(super) fn abandon_own_host_drafts(&self) {
        self.abandon_drafts_if(|draft, maker| draft.has_host.load(Relaxed) && maker == Some(context::thread_number()));
    }

    fn abandon_drafts_if(&self, is_left: impl Fn(&Coop, Option<usize>) -> bool) {
        let mut left = Vec::new();
        for shard in self.shards.iter() {
            let drafts = &shard.lock().drafts;
            left.extend(
                drafts.iter().filter(|(_, draft)| is_left(&draft.0, draft.1)).map(|(_, draft)| draft.0.clone()),
            );
        }
        left.iter().for_each(|draft| draft.deregister(END_SHUTDOWN, true));
    }
}
