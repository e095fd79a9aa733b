//! Who has a timer's job, in the race between firing and cancelling, and who frees the timer.
//!
//! Invariants:
//! - The job leaves exactly once: with the first end, or with the loan that this end found under way.
//! - Neither side waits for the other.
//! - A timer has at most three owners: its schedule, a firing, and its handles together.

use crate::sync::{AcqRel, Acquire, AtomicU8, Relaxed};

const ENDED: u8 = 1;
const LENT: u8 = 2;
const OWNER: u8 = 4;

/// AcqRel: each change pairs with the next, so whoever takes the job or frees the timer has seen the others' reads,
/// and an end sees all that was done before a loan or an end that got in first.
pub struct Custody(AtomicU8);

impl Custody {
    pub fn new(owners: u8) -> Custody {
        Custody(AtomicU8::new(owners * OWNER))
    }

    pub fn has_ended(&self) -> bool {
        self.0.load(Acquire) & ENDED != 0
    }

    /// Returns whether the caller gets the job. It may be gone, or lent and then left to the borrower.
    pub fn end(&self) -> bool {
        !self.has_ended() && self.0.fetch_or(ENDED, AcqRel) & (ENDED | LENT) == 0
    }

    /// Gets the job and gives up ownership in one step, or does neither.
    pub fn end_and_leave(&self) -> bool {
        self.0.compare_exchange(2 * OWNER, OWNER | ENDED, AcqRel, Relaxed).is_ok()
    }

    /// Returns whether the caller may read the job until `give_back`.
    pub fn borrow(&self) -> bool {
        self.0.fetch_update(AcqRel, Acquire, |state| (state & (ENDED | LENT) == 0).then_some(state | LENT)).is_ok()
    }

    /// Returns whether an end came meanwhile, so that the caller gets the job.
    pub fn give_back(&self) -> bool {
        self.0.fetch_sub(LENT, AcqRel) & ENDED != 0
    }

    pub fn join(&self) {
        // Relaxed: the caller is an owner already.
        self.0.fetch_add(OWNER, Relaxed);
    }

    /// Returns whether that was the last owner. Nobody can join an only owner that leaves.
    pub fn leave(&self) -> bool {
        self.0.load(Acquire) / OWNER == 1 || self.0.fetch_sub(OWNER, AcqRel) / OWNER == 1
    }
}
