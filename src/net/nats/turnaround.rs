//! Keeps a connection's thread awake for a handler's reply, or an asker's next request, while those come quickly.
//!
//! That spares each a wake-up, which costs about as much processor time as the spin. Only the connection's thread comes
//! here, so the atomics are relaxed.

use crate::sync::{AtomicBool, AtomicU64, Relaxed};
use crate::sys::clock::MICROSECOND;

/// Outlasts the wake-up of the thread that answers.
const LONGEST_SPIN: u64 = 60 * MICROSECOND;

#[derive(Default)]
pub struct Turnaround {
    /// When another thread was last given something to answer, or 0 if work has come since.
    began_at: AtomicU64,
    was_quick: AtomicBool,
}

impl Turnaround {
    pub fn begin(&self, now: u64) {
        self.began_at.store(now, Relaxed);
    }

    pub fn is_open(&self) -> bool {
        self.began_at.load(Relaxed) != 0
    }

    /// For one that is open.
    pub fn end(&self, now: u64) {
        self.was_quick.store(now - self.began_at.swap(0, Relaxed) < LONGEST_SPIN, Relaxed);
    }

    pub fn is_worth_spinning(&self, now: u64) -> bool {
        self.is_open() && self.was_quick.load(Relaxed) && now - self.began_at.load(Relaxed) < LONGEST_SPIN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_spins_only_after_a_quick_answer_and_not_for_long() {
        let (turnaround, mut now) = (Turnaround::default(), 1);
        let mut spins_in = |time| {
            turnaround.begin(now);
            let spins = (turnaround.is_worth_spinning(now), turnaround.is_worth_spinning(now + time));
            now += time;
            turnaround.end(now);
            assert!(!turnaround.is_worth_spinning(now));
            spins
        };
        assert_eq!(spins_in(MICROSECOND), (false, false));
        assert_eq!(spins_in(MICROSECOND), (true, true));
        assert_eq!(spins_in(LONGEST_SPIN), (true, false));
        assert_eq!(spins_in(LONGEST_SPIN), (false, false));
    }
}
