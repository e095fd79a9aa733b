//! The drafts of an environment, so that one whose callbacks hold a handle to it does not outlive the shutdown.
//!
//! Whoever builds a draft may still be using the user data that it owns. So a draft that another thread of the host's
//! made is abandoned only when that thread waits for the end too, or when the environment has no handle left.

use std::sync::Weak;

use slab::Slab;

use super::{Coop, END_SHUTDOWN, Env};
use crate::sync::context;

/// Each draft with the thread that made it, or `None` if a callback of the environment did.
pub(super) type Drafts = Slab<(Weak<Coop>, Option<usize>)>;

impl Env {
    /// Returns the shard and the key for `forget_draft`.
    pub(super) fn note_draft(&self, draft: Weak<Coop>) -> (u8, usize) {
        let maker = (!context::holds_up(&*self.shared)).then(context::thread_number);
        let shard = self.shards.local();
        (shard as u8, self.shards[shard].lock().drafts.insert((draft, maker)))
    }

    pub(super) fn forget_draft(&self, shard: u8, key: usize) {
        let drafts = &mut self.shards[shard.into()].lock().drafts;
        drafts.remove(key);
        if drafts.is_empty() && drafts.capacity() > 64 {
            *drafts = Slab::new();
        }
    }

    /// Call it once the last coop has ended.
    pub(super) fn abandon_drafts(&self) {
        let is_unattended = self.handles.is_zero();
        let is_left =
            |maker: Option<usize>| is_unattended || maker.is_none_or(|maker| maker == context::thread_number());
        let mut left = Vec::new();
        for shard in self.shards.iter() {
            left.extend(
                shard.lock().drafts.iter().filter(|(_, draft)| is_left(draft.1)).map(|(_, draft)| draft.0.clone()),
            );
        }
        left.iter().filter_map(Weak::upgrade).for_each(|draft| draft.deregister(END_SHUTDOWN, true));
    }
}
