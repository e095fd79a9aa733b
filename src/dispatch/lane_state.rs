//! What workers must agree on about one lane: how many are in it, and whether any keeps demands of it.
//!
//! Neither is written while workers stay in the lane, so busy workers share no cache line here.

use crate::sync::{AtomicU8, AtomicU32, Relaxed, SeqCst, fence};

/// Limits how many workers are in a lane. A worker keeps its place from one demand of the lane to the next.
///
/// Invariant: no demand is stranded. A pusher asks `has_room` after its push, and a worker that has left looks for
/// demands. Both fence in between, so one sees the other.
pub struct Cap {
    most: u32,
    /// SeqCst: see the invariant.
    taken: AtomicU32,
}

impl Cap {
    pub fn new(most: u32) -> Cap {
        Cap { most, taken: AtomicU32::new(0) }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.taken.load(SeqCst) < self.most
    }

    pub fn has_room_after_push(&self) -> bool {
        fence(SeqCst);
        self.has_room()
    }

    pub fn try_enter(&self) -> bool {
        self.taken.fetch_update(SeqCst, SeqCst, |taken| (taken < self.most).then_some(taken + 1)).is_ok()
    }

    /// The caller must then look whether demands wait.
    pub fn leave(&self) {
        self.taken.fetch_sub(1, SeqCst);
        fence(SeqCst);
    }
}

const CLEAR: u8 = 0;
const CLEARING: u8 = 1;
const SET: u8 = 2;

/// Set while some worker may keep a demand of the lane, so that others take that before anything of lower priority.
///
/// Invariant: a worker keeps the demand, fences and reads the mark. Whoever clears it writes it, fences and looks at
/// what workers keep. So one sees the other.
#[derive(Default)]
pub struct Mark(AtomicU8);

impl Mark {
    /// Relaxed: a send that must go first has happened before this call, and so has its `set`.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed) != CLEAR
    }

    #[inline]
    pub fn set(&self) {
        fence(SeqCst);
        if self.0.load(SeqCst) != SET {
            self.0.swap(SET, SeqCst);
        }
    }

    /// For a worker that has found nothing kept. The mark counts as set until `is_any_kept` has confirmed that.
    pub fn clear_unless(&self, is_any_kept: impl FnOnce() -> bool) {
        if self.0.compare_exchange(SET, CLEARING, SeqCst, SeqCst).is_err() {
            return;
        }
        fence(SeqCst);
        if is_any_kept() {
            self.0.swap(SET, SeqCst);
        } else {
            // It fails if a worker has set the mark again.
            let _ = self.0.compare_exchange(CLEARING, CLEAR, SeqCst, SeqCst);
        }
    }
}
