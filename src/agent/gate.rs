//! The gate: decides who may release a mailbox's next demand.
//!
//! Invariants:
//! - There is one token. Whoever holds it owns the mailbox's head and batch, and passes it to an exclusive demand.
//! - `QUEUED` changes only under the mailbox's lock, and the token cannot be given up while it is set. So a sender that
//!   finds the gate idle knows that nothing waits, and may go past the queue without breaking the order.
//! - Readers are the thread-safe demands that are out. Only the token's holder adds one, to a count of its own, which it
//!   settles with those that have ended when an exclusive demand is next. If any are left, the last one gets the token.
//! - A dispatcher's only thread may lease the token, and then keeps it between messages. The first sender to queue a
//!   job recalls it, and the queue is not touched until that recall has reached the thread.

use crate::sync::{AcqRel, Acquire, AtomicU32, Relaxed, Release};

/// Somebody holds the token.
const BUSY: u32 = 1;
/// Jobs wait under the lock.
const QUEUED: u32 = 2;
/// Senders must take the lock.
const NO_FAST_PATH: u32 = 4;
/// The token stays with one thread until it is recalled. Only that thread changes this.
const LEASED: u32 = 8;

/// In the count of readers: the token waits for the last reader.
const PARKED: u32 = 1;
const READER: u32 = 2;

/// What a sender must do after queueing a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    None,
    /// It holds the token.
    Pump,
    Recall,
}

pub struct Gate {
    state: AtomicU32,
    /// The readers added since the last settling, plus one if there were any. Relaxed: it goes with the token.
    unsettled: AtomicU32,
}

/// The readers that are settled, less those that have ended. It is apart from the gate so that it can be on the
/// workers' cache line.
#[derive(Default)]
pub struct Readers(AtomicU32);

impl Readers {
    /// Returns whether the caller inherits the token, and must release the exclusive demand that waits.
    #[inline]
    pub fn end_one(&self) -> bool {
        // AcqRel: pairs with `keep_unless_readers`, and with the other readers here.
        let inherits = self.0.fetch_sub(READER, AcqRel) == READER | PARKED;
        if inherits {
            self.0.store(0, Relaxed);
        }
        inherits
    }
}

impl Gate {
    /// The caller holds the token.
    pub fn held() -> Gate {
        Gate { state: AtomicU32::new(BUSY), unsettled: AtomicU32::new(0) }
    }

    /// Takes the token if the mailbox is idle and empty.
    #[inline(always)]
    pub fn try_acquire(&self) -> bool {
        self.leave_idle(BUSY)
    }

    /// Like `try_acquire`, for a dispatcher's only thread, which keeps the token.
    #[inline(always)]
    pub fn try_lease(&self) -> bool {
        self.leave_idle(BUSY | LEASED)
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

    /// For the thread that could have the lease: whether it has, and nothing is queued. Relaxed: a send that must go
    /// first has happened before this call, and so has its `announce`.
    #[inline(always)]
    pub fn is_leased_and_clear(&self) -> bool {
        self.state.load(Relaxed) == BUSY | LEASED
    }

    /// For the token's holder.
    #[inline(always)]
    pub fn is_leased(&self) -> bool {
        self.state.load(Relaxed) & LEASED != 0
    }

    /// By the thread that has the lease, when the recall reaches it.
    pub fn end_lease(&self) {
        self.state.fetch_and(!LEASED, Relaxed);
    }

    /// Under the lock, after queueing a job.
    #[inline(always)]
    pub fn announce(&self) -> Duty {
        if self.state.load(Relaxed) & QUEUED != 0 {
            return Duty::None;
        }
        // Acquire: pairs with `try_release`. The lock orders the job itself.
        match self.state.fetch_or(QUEUED | BUSY, Acquire) {
            before if before & BUSY == 0 => Duty::Pump,
            before if before & LEASED != 0 => Duty::Recall,
            _ => Duty::None,
        }
    }

    /// Under the lock, by the token's holder, once nothing is left in the queue.
    #[inline]
    pub fn queue_emptied(&self) {
        self.state.fetch_and(!QUEUED, Relaxed);
    }

    /// Gives the token up, unless jobs are queued.
    #[inline]
    pub fn try_release(&self) -> bool {
        // Release: pairs with `leave_idle` and `announce`.
        self.state.fetch_update(Release, Relaxed, |state| (state & QUEUED == 0).then_some(state & !BUSY)).is_ok()
    }

    pub fn close_fast_path(&self) {
        self.state.fetch_or(NO_FAST_PATH, Relaxed);
    }

    /// By the token's holder, before it releases a thread-safe demand.
    #[inline]
    pub fn add_reader(&self) {
        self.unsettled.store(self.unsettled.load(Relaxed).wrapping_add(READER) | PARKED, Relaxed);
    }

    /// By the token's holder, before it releases an exclusive demand. Returns false if the token went to the readers.
    #[inline]
    pub fn keep_unless_readers(&self, readers: &Readers) -> bool {
        let unsettled = self.unsettled.load(Relaxed);
        if unsettled == 0 {
            return true;
        }
        self.unsettled.store(0, Relaxed);
        // AcqRel: pairs with `end_one`.
        let none_is_left = readers.0.fetch_add(unsettled, AcqRel).wrapping_add(unsettled) == PARKED;
        if none_is_left {
            readers.0.store(0, Relaxed);
        }
        none_is_left
    }
}
