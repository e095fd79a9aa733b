//! Decides when a set of busy threads needs one more, because too many of them are blocked.
//!
//! Asking the system about a thread takes microseconds. So a thread that was found blocked is believed to stay so until
//! it begins other work, and only a few of those are asked again at each look.

use super::threads::Threads;
use crate::sys::clock::{self, Deadline, MILLISECOND};
use crate::sys::thread::Probe;

/// One look may catch a thread that only waits for a lock.
pub const LOOKS_TO_COUNT_AS_BLOCKED: u32 = 2;
const RECHECKS_PER_LOOK: usize = 4;
/// The time to the next look, if enough threads were running.
const CALM_PERIOD: u64 = 2 * MILLISECOND;
/// Where the system does not tell a thread's state, one that gets no processor time for this long counts as blocked.
const LONGEST_PREEMPTION: u64 = 25 * MILLISECOND;

#[derive(Clone, Copy, Default)]
struct Observed {
    probe: Option<Probe>,
    progress: u64,
    /// How many looks in a row have found it blocked.
    blocked_looks: u32,
    /// Its processor time, and when that was last seen to change.
    cpu_time: (u64, u64),
}

impl Observed {
    fn is_blocked_now(&mut self, probe: Probe) -> bool {
        if let Some(is_blocked) = probe.is_blocked() {
            return is_blocked;
        }
        let (cpu_time, now) = (probe.cpu_time(), clock::now());
        if cpu_time != self.cpu_time.0 {
            self.cpu_time = (cpu_time, now);
        }
        now - self.cpu_time.1 >= LONGEST_PREEMPTION
    }
}

#[derive(Default)]
pub struct Growth {
    /// By the thread's index.
    observed: Vec<Observed>,
    /// Where in the list of threads the next rechecks start.
    recheck_from: usize,
    next_look: u64,
}

impl Growth {
    /// Whether fewer than `enough` threads are not blocked. `progress` changes when a thread begins other work.
    pub fn is_needed(&mut self, threads: &Threads, enough: usize, progress: impl Fn(usize) -> u64) -> bool {
        if !Deadline(self.next_look).has_passed() {
            return false;
        }
        let Some(probes) = threads.probes() else { return false };
        self.observed.resize(threads.peak(), Observed::default());
        self.recheck_from = if self.recheck_from < probes.len() { self.recheck_from } else { 0 };
        let rechecked = self.recheck_from..self.recheck_from + RECHECKS_PER_LOOK;
        self.recheck_from = rechecked.end;

        let (mut running, mut blocked) = (0, 0);
        for (position, &(index, probe)) in probes.iter().enumerate() {
            let thread = &mut self.observed[index];
            if thread.probe != Some(probe) {
                *thread = Observed { probe: Some(probe), ..Observed::default() };
            }
            let has_moved_on = thread.progress != progress(index);
            if has_moved_on || thread.blocked_looks < LOOKS_TO_COUNT_AS_BLOCKED || rechecked.contains(&position) {
                thread.progress = progress(index);
                thread.blocked_looks =
                    if thread.is_blocked_now(probe) { thread.blocked_looks.saturating_add(1) } else { 0 };
            }
            running += usize::from(thread.blocked_looks == 0);
            blocked += usize::from(thread.blocked_looks >= LOOKS_TO_COUNT_AS_BLOCKED);
            if running == enough {
                self.pause(CALM_PERIOD);
                return false;
            }
        }
        probes.len() - blocked < enough
    }

    /// Asks for no more threads for this long.
    pub fn pause(&mut self, duration: u64) {
        self.next_look = Deadline::after(duration).0;
    }
}
