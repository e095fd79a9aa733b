//! Puts one thread to sleep until another wakes it.

use std::sync::PoisonError;

use super::lock::locks::Condvar;
use super::{Mutex, Wake};
use crate::sys::clock::Deadline;

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Running,
    Asleep,
    Woken,
}

/// A wake that comes first makes `park` return at once.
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
            phase = match deadline.remaining() {
                None => self.changed.wait(phase).unwrap_or_else(PoisonError::into_inner),
                Some(timeout) => self.changed.wait_timeout(phase, timeout).unwrap_or_else(PoisonError::into_inner).0,
            };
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
