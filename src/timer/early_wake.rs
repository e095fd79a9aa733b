//! Makes up for the time that the system takes to wake the timer thread.

use crate::sync::Signal;
use crate::sys::clock::{self, Deadline, MICROSECOND, NEVER};
use crate::sys::thread::processors;

const STEP: u64 = MICROSECOND / 4;
const LONGEST: u64 = 40 * MICROSECOND;

/// How early to ask for the wake. It settles where one wake in four comes too soon, and spins for the little that is
/// then left.
#[derive(Default)]
pub struct EarlyWake(u64);

impl EarlyWake {
    /// Returns whether it was woken before `alarm`.
    pub fn sleep(&mut self, signal: &Signal, alarm: u64) -> bool {
        let early = if alarm < NEVER { alarm.saturating_sub(self.0) } else { alarm };
        let sleeps = clock::now() < early;
        if signal.wait(Deadline(early)) {
            return true;
        }
        if sleeps && processors() > 1 {
            self.0 = if clock::now() < alarm { self.0.saturating_sub(3 * STEP) } else { LONGEST.min(self.0 + STEP) };
        }
        while clock::now() < alarm {
            std::hint::spin_loop();
        }
        false
    }
}
