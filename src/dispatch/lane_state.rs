//! What workers must agree on about one lane: how many are in it, and whether any keeps demands of it.
//!
//! Neither is written while workers stay in the lane and keep their demands, so busy workers share no cache line here.

use crate::sync::{Acquire, AtomicU8, AtomicU32, Backoff, Relaxed, Release, SeqCst, fence};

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
/// Invariants:
/// - A worker keeps the demand, fences and reads the mark. Whoever clears it writes it, fences and looks at what workers
///   keep. So one sees the other.
/// - A demand on its way from a worker to the injector is in neither. Such a move is counted before it takes the demand,
///   so whoever looks at the workers, then at the count and then at the injector sees it in one of the three.
#[derive(Default)]
pub struct Mark {
    state: AtomicU8,
    moves: AtomicU32,
}

/// Lasts while demands move to the injector.
pub struct Move<'a>(&'a Mark);

impl Drop for Move<'_> {
    fn drop(&mut self) {
        // Release: pairs with the load in `is_moving`.
        self.0.moves.fetch_sub(1, Release);
    }
}

impl Mark {
    /// Relaxed: a send that must go first has happened before this call, and so has its `set`.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.state.load(Relaxed) != CLEAR
    }

    #[inline]
    pub fn set(&self) {
        fence(SeqCst);
        if self.state.load(SeqCst) != SET {
            self.state.swap(SET, SeqCst);
        }
    }

    pub fn begin_move(&self) -> Move<'_> {
        // Relaxed: the fence pairs with the one in `is_moving`.
        self.moves.fetch_add(1, Relaxed);
        fence(SeqCst);
        Move(self)
    }

    fn is_moving(&self) -> bool {
        fence(SeqCst);
        self.moves.load(Acquire) != 0
    }

    /// For a worker that has found nothing kept: waits until what is on its way to the injector `has_arrived`.
    pub fn wait_for_move(&self, has_arrived: impl Fn() -> bool) {
        let backoff = Backoff::new();
        while self.is_moving() && !has_arrived() {
            backoff.snooze();
        }
    }

    /// For a worker that has found nothing kept. The mark counts as set until `is_any_kept` has confirmed that.
    pub fn clear_unless(&self, is_any_kept: impl FnOnce() -> bool) {
        if self.state.compare_exchange(SET, CLEARING, SeqCst, SeqCst).is_err() {
            return;
        }
        fence(SeqCst);
        if is_any_kept() || self.is_moving() {
            self.state.swap(SET, SeqCst);
        } else {
            // It fails if a worker has set the mark again.
            let _ = self.state.compare_exchange(CLEARING, CLEAR, SeqCst, SeqCst);
        }
    }
}
