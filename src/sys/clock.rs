//! The monotonic clock, in nanoseconds.

use std::mem::MaybeUninit;
use std::time::Duration;

/// This and every longer time mean never.
pub const NEVER: u64 = 1 << 62;

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

#[inline]
pub fn now() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// Up to a few milliseconds behind `now`, and several times as cheap.
#[inline]
pub fn coarse_now() -> u64 {
    #[cfg(target_os = "linux")]
    return read(libc::CLOCK_MONOTONIC_COARSE);
    #[cfg(not(target_os = "linux"))]
    now()
}

#[inline(always)]
fn read(clock: libc::clockid_t) -> u64 {
    if cfg!(feature = "loom") {
        // A model must do the same each time that it is given the same schedule.
        return 0;
    }
    let mut time = MaybeUninit::uninit();
    // SAFETY: the system has each clock that is named above, so the call fills the time in.
    let time = unsafe {
        libc::clock_gettime(clock, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// `span` after `time`, or `NEVER`.
#[inline]
pub fn after(time: u64, span: u64) -> u64 {
    time.saturating_add(span).min(NEVER)
}

/// The end of a wait. A timeout of 0 or never costs no reading of the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(pub u64);

impl Deadline {
    pub const NEVER: Deadline = Deadline(NEVER);

    #[inline]
    pub fn after(timeout: u64) -> Deadline {
        Deadline(if timeout == 0 || timeout >= NEVER { timeout.min(NEVER) } else { after(now(), timeout) })
    }

    #[inline]
    pub fn has_passed(self) -> bool {
        self.0 == 0 || (self.0 < NEVER && now() >= self.0)
    }

    /// `None` for never.
    pub fn remaining(self) -> Option<Duration> {
        (self.0 < NEVER).then(|| Duration::from_nanos(self.0.saturating_sub(now())))
    }
}

/// The cheapest fine clock that all processors agree on. Its unit is unknown, so readings are scaled by two of `now`.
#[derive(Clone, Copy)]
pub struct Ticks {
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    has_time_stamp_counter: bool,
}

impl Ticks {
    pub fn best() -> Ticks {
        // Linux uses the counter only after checking that it is steady, and in step on all processors.
        let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        Ticks { has_time_stamp_counter: source.is_ok_and(|name| name == b"tsc\n") }
    }

    #[inline(always)]
    pub fn now(self) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self.has_time_stamp_counter {
            // SAFETY: every x86-64 processor has the instruction, which only reads the counter.
            return unsafe { std::arch::x86_64::_rdtsc() };
        }
        now()
    }
}
