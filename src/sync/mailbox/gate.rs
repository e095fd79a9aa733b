//! The gate: a state word that decides who may release a mailbox's next job.
//!
//! One party at a time *holds* the gate: a sender that found it idle, an exclusive permit, or a pause.
//!
//! | state | bits | left by |
//! |---|---|---|
//! | idle | none | a sender, who takes the gate and goes past the backlog |
//! | held | `HELD` | its holder, who releases it; or a sender, who queues a job |
//! | held, with a backlog | `HELD`, `QUEUED` | its holder, who takes the backlog |
//! | biased | `HELD`, `BIASED` | another thread's send, which queues a job and revokes the bias |
//! | being revoked | `HELD`, `BIASED`, `QUEUED` | the biased thread, when the revocation reaches it |
//!
//! Invariants:
//! - `QUEUED` changes only under the mailbox's lock, and the gate cannot be released while it is set. So a sender that
//!   finds the gate idle knows that nothing waits, and may go past the backlog without breaking the order.
//! - Only the holder adds a shared permit, to a count of its own. It settles that count with the permits that have
//!   ended when an exclusive job is next. If any are still out, the last one to end inherits the gate.

use crate::sync::{AcqRel, Acquire, AtomicU32, Relaxed, Release};

const HELD: u32 = 1;
/// Jobs wait under the lock.
const QUEUED: u32 = 2;
/// In any state: senders must take the lock.
const NO_FAST_PATH: u32 = 4;
/// One thread keeps the gate between jobs. Only that thread changes this bit.
const BIASED: u32 = 8;

/// In the count of shared permits: an exclusive job waits for the last of them.
const AWAITED: u32 = 1;
const ONE_SHARED: u32 = 2;

/// What a sender must do after queueing a job.
#[derive(Clone, Copy)]
pub enum Announced {
    Nothing,
    /// It holds the gate, and must release the next job.
    Schedule,
    Revoke,
}

pub struct Gate {
    state: AtomicU32,
    /// The shared permits since the last settling, and `AWAITED` if there were any. Relaxed: it goes with the gate.
    unsettled: AtomicU32,
}

/// The shared permits that are settled, less those that have ended. It is apart from the gate so that it can be on the
/// workers' cache line.
#[derive(Default)]
pub struct SharedCount(AtomicU32);

impl SharedCount {
    /// Returns whether the caller inherits the gate, and with it the exclusive job that waits.
    #[inline]
    pub fn end_one(&self) -> bool {
        // AcqRel: pairs with `settle`, and with the other permits here.
        let inherits = self.0.fetch_sub(ONE_SHARED, AcqRel) == ONE_SHARED | AWAITED;
        if inherits {
            self.0.store(0, Relaxed);
        }
        inherits
    }
}

impl Gate {
    pub fn held() -> Gate {
        Gate { state: AtomicU32::new(HELD), unsettled: AtomicU32::new(0) }
    }

    /// Takes the gate if the mailbox is idle.
    #[inline(always)]
    pub fn try_acquire(&self) -> bool {
        self.leave_idle(HELD)
    }

    /// Like `try_acquire`, for an executor's only thread, which then keeps the gate.
    #[inline(always)]
    pub fn try_bias(&self) -> bool {
        self.leave_idle(HELD | BIASED)
    }

    #[inline(always)]
    fn leave_idle(&self, next: u32) -> bool {
        // Acquire: pairs with `try_release`.
        self.is_idle() && self.state.compare_exchange(0, next, Acquire, Relaxed).is_ok()
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.state.load(Relaxed) == 0
    }

    /// Under the lock: whether nobody holds the gate and no shared permit may be out.
    pub fn is_at_rest(&self) -> bool {
        // Acquire: pairs with `try_release`, so the count is the last holder's.
        self.state.load(Acquire) & HELD == 0 && self.unsettled.load(Relaxed) == 0
    }

    /// For the thread that could have the bias: whether it has, and nothing is queued. Relaxed: a send that must go
    /// first has happened before this call, and so has its `announce`.
    #[inline(always)]
    pub fn is_biased_and_clear(&self) -> bool {
        self.state.load(Relaxed) == HELD | BIASED
    }

    /// For the holder.
    #[inline(always)]
    pub fn is_biased(&self) -> bool {
        // Acquire: pairs with `end_bias`, for a permit that has left the biased thread.
        self.state.load(Acquire) & BIASED != 0
    }

    /// For the thread that has the bias.
    pub fn end_bias(&self) {
        self.state.fetch_and(!BIASED, Release);
    }

    /// Under the lock, after queueing a job.
    #[inline(always)]
    pub fn announce(&self) -> Announced {
        if self.state.load(Relaxed) & QUEUED != 0 {
            return Announced::Nothing;
        }
        // Acquire: pairs with `try_release`. The lock orders the job itself.
        match self.state.fetch_or(QUEUED | HELD, Acquire) {
            before if before & HELD == 0 => Announced::Schedule,
            before if before & BIASED != 0 => Announced::Revoke,
            _ => Announced::Nothing,
        }
    }

    /// Under the lock, by the holder, once the backlog is empty.
    #[inline]
    pub fn clear_queued(&self) {
        self.state.fetch_and(!QUEUED, Relaxed);
    }

    /// Gives the gate up, unless jobs are queued.
    #[inline]
    pub fn try_release(&self) -> bool {
        // Release: pairs with `leave_idle` and `announce`.
        self.state.fetch_update(Release, Relaxed, |state| (state & QUEUED == 0).then_some(state & !HELD)).is_ok()
    }

    /// Under the lock. It is for good.
    pub fn close_fast_path(&self) {
        if self.state.load(Relaxed) & NO_FAST_PATH == 0 {
            self.state.fetch_or(NO_FAST_PATH, Relaxed);
        }
    }

    /// By the holder, before it releases a shared permit. Returns how many it has released since the last settling.
    #[inline]
    pub fn add_shared(&self) -> u32 {
        let unsettled = self.unsettled.load(Relaxed);
        self.unsettled.store(unsettled.wrapping_add(ONE_SHARED) | AWAITED, Relaxed);
        unsettled / ONE_SHARED
    }

    /// By the holder, before it releases an exclusive permit. Returns false if shared ones are still out, and the gate
    /// has gone to them.
    #[inline]
    pub fn settle(&self, shared: &SharedCount) -> bool {
        let unsettled = self.unsettled.load(Relaxed);
        if unsettled == 0 {
            return true;
        }
        self.unsettled.store(0, Relaxed);
        // AcqRel: pairs with `end_one`.
        let none_is_out = shared.0.fetch_add(unsettled, AcqRel).wrapping_add(unsettled) == AWAITED;
        if none_is_out {
            shared.0.store(0, Relaxed);
        }
        none_is_out
    }
}
