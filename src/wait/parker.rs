//! Puts one thread to sleep until another wakes it.
//!
//! Invariant: a wake is never lost. One that comes before `park` makes it return at once.

use super::Wake;
use crate::sys::clock::Deadline;
use crate::sys::sync::{Condvar, Mutex};

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Running,
    Asleep,
    Woken,
}

#[derive(Default)]
pub struct Parker {
    phase: Mutex<Phase>,
    changed: Condvar,
}

impl Parker {
    /// Returns whether it was woken, and uses that wake up.
    pub fn park(&self, deadline: Deadline) -> bool {
        let mut phase = self.phase.lock();
        while *phase != Phase::Woken && !deadline.has_passed() {
            *phase = Phase::Asleep;
            phase = self.changed.wait(phase, deadline.remaining());
        }
        std::mem::take(&mut *phase) == Phase::Woken
    }
}

impl Wake for Parker {
    fn wake(&self) {
        let before = std::mem::replace(&mut *self.phase.lock(), Phase::Woken);
        if before == Phase::Asleep {
            self.changed.notify_one();
        }
    }
}
