//! Percentiles of wait and run times.
//!
//! Timing a message costs several times as much as passing it, so a thread that sends fast times only a sample, and
//! each sample stands for the messages skipped before it. Below 20,000 messages a second every one is timed.

use std::cell::Cell;

use super::histogram::{Histogram, Percentiles};
use super::series::TimeTotal;
use crate::sync::Mutex;
use crate::sys::clock::{self, MICROSECOND, SECOND};

const SAMPLE_INTERVAL: u64 = 50 * MICROSECOND;
const MAX_STRIDE: u64 = 2048;
/// Recent times are those of the current window and of the one before it.
const WINDOW: u64 = 60 * SECOND;

struct Sampler {
    countdown: Cell<u64>,
    stride: Cell<u64>,
    last: Cell<u64>,
}

thread_local! {
    static SAMPLER: Sampler = const { Sampler { countdown: Cell::new(0), stride: Cell::new(1), last: Cell::new(0) } };
}

#[derive(Default)]
pub struct Timing {
    pub wait: Times,
    pub run: Times,
}

impl Timing {
    /// Decides whether to time the message that this thread is sending, and if so for how many it stands.
    #[inline]
    pub fn next_weight() -> Option<u64> {
        (!Timing::skips_next()).then(|| SAMPLER.with(Sampler::restart))
    }

    /// Counts the message as skipped, unless it is the one to time.
    #[inline(always)]
    pub fn skips_next() -> bool {
        SAMPLER.with(|sampler| sampler.countdown.get().checked_sub(1).map(|left| sampler.countdown.set(left)).is_some())
    }
}

impl Sampler {
    #[cold]
    fn restart(&self) -> u64 {
        let (now, weight) = (clock::now(), self.stride.get());
        let elapsed = (now - self.last.replace(now)).max(1);
        let aim = (weight * SAMPLE_INTERVAL / elapsed).clamp(1, MAX_STRIDE.min(4 * weight));
        // The clock's noise varies the stride, so that it cannot fall into step with a repeating pattern of messages.
        self.stride.set(aim - now % aim.div_ceil(2));
        self.countdown.set(self.stride.get() - 1);
        weight
    }
}

#[derive(Default)]
pub struct Times(Mutex<Option<Box<Windows>>>);

#[derive(Default)]
struct Windows {
    total: TimeTotal,
    /// The number of the window that `current` is for.
    number: u64,
    current: Histogram,
    previous: Histogram,
    older: Histogram,
}

impl Times {
    /// Records a time that has ended `now`, and stands for `weight` messages.
    pub(super) fn record(&self, elapsed: u64, weight: u64, now: u64, most_buckets: usize) {
        let mut windows = self.0.lock();
        let Windows { total, number, current, previous, older } = &mut **windows.get_or_insert_default();
        for _ in 0..(now / WINDOW).saturating_sub(*number).min(2) {
            older.merge(previous, most_buckets);
            *previous = std::mem::take(current);
        }
        *number = (now / WINDOW).max(*number);
        current.record(elapsed, weight, most_buckets);
        total.count += weight;
        total.sum += u128::from(elapsed) * u128::from(weight);
    }

    pub fn total(&self) -> TimeTotal {
        self.0.lock().as_ref().map_or_else(TimeTotal::default, |windows| windows.total)
    }

    /// Of all that have been recorded.
    pub fn percentiles(&self) -> Percentiles {
        let Some(windows) = &*self.0.lock() else { return Percentiles::default() };
        let mut all = windows.current.clone();
        all.merge(&windows.previous, Histogram::FINE);
        all.merge(&windows.older, Histogram::FINE);
        all.percentiles().unwrap_or_default()
    }

    pub fn add_recent_to(&self, recent: &mut Histogram, now: u64) {
        let Some(windows) = &*self.0.lock() else { return };
        let age = (now / WINDOW).saturating_sub(windows.number);
        for window in [&windows.current, &windows.previous].into_iter().take(2u64.saturating_sub(age) as usize) {
            recent.merge(window, Histogram::FINE);
        }
    }
}
