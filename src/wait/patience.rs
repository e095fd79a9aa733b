//! Decides how long a thread spins before it sleeps.

use std::cell::Cell;

use crate::sys::clock::{self, Deadline, MICROSECOND};
use crate::sys::thread::processors;

/// After this the spinner offers its processor between looks, in case the thread it waits for needs one.
const SHORT_SPIN: u64 = 2 * MICROSECOND;
/// Outlasts a wake-up, so that two threads that answer each other get from sleeping back to spinning.
const LONG_SPIN: u64 = 60 * MICROSECOND;
const LONG_SLEEPS_TO_STOP_SPINNING: u32 = 8;

thread_local! {
    /// The long sleeps since the last short one.
    static LONG_SLEEPS: Cell<u32> = const { Cell::new(1) };
}

/// One wait of one thread. It spins for long only if its last sleep was so short that spinning would have been cheaper,
/// and not at all while work only trickles in.
pub struct Patience;

impl Patience {
    /// Spins until `ready` or for a few microseconds, and not at all with one processor. Returns whether it is ready.
    pub fn spin(mut ready: impl FnMut() -> bool) -> bool {
        if processors() == 1 {
            return ready() || Patience::step_aside(ready);
        }
        let budget = match LONG_SLEEPS.get() {
            0 => LONG_SPIN,
            1..LONG_SLEEPS_TO_STOP_SPINNING => SHORT_SPIN,
            _ => return ready(),
        };
        let mut started = None;
        loop {
            for _ in 0..16 {
                if ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let now = clock::now();
            match now - *started.get_or_insert(now) {
                spent if spent >= budget => return false,
                spent if spent >= SHORT_SPIN => std::thread::yield_now(),
                _ => {}
            }
        }
    }

    /// With one processor, lets the thread that has been answering quickly do so again, which spares both a wake-up.
    fn step_aside(mut ready: impl FnMut() -> bool) -> bool {
        if LONG_SLEEPS.get() != 0 {
            return false;
        }
        let started = clock::now();
        std::thread::yield_now();
        Patience::note(clock::now() - started < 2 * LONG_SPIN);
        ready()
    }

    /// Parks, and notes for the next spin how long that took. Returns whether it was woken.
    pub fn sleep(parker: &super::Parker, deadline: Deadline) -> bool {
        let started = clock::now();
        let woken = parker.park(deadline);
        Patience::note(woken && clock::now() - started < 2 * LONG_SPIN);
        woken
    }

    fn note(was_short: bool) {
        LONG_SLEEPS.set(if was_short { 0 } else { LONG_SLEEPS.get().saturating_add(1) });
    }
}
