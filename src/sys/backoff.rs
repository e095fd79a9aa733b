//! Waits for another thread's next few instructions.

use std::cell::Cell;
use std::time::Duration;

const YIELDS_PER_NAP: u32 = 64;
const NAP: Duration = Duration::from_micros(20);

/// It spins, then yields, and now and then naps: a real-time thread's yield never lets one of lower priority run.
#[derive(Default)]
pub struct Backoff {
    spins: crossbeam_utils::Backoff,
    yields: Cell<u32>,
}

impl Backoff {
    #[inline(always)]
    pub fn new() -> Backoff {
        Backoff::default()
    }

    /// After a lost race, which means that another thread has got on.
    #[inline]
    pub fn spin(&self) {
        self.spins.spin();
    }

    #[inline]
    pub fn snooze(&self) {
        self.yields.set((self.yields.get() + u32::from(self.spins.is_completed())) % (YIELDS_PER_NAP + 1));
        if self.yields.get() == YIELDS_PER_NAP { nap() } else { self.spins.snooze() }
    }
}

#[cold]
fn nap() {
    std::thread::sleep(NAP);
}
