//! Percentiles of wait and run times.
//!
//! Timing a message costs several times as much as passing it, so a thread that sends fast times only a sample. It
//! divides its messages into strides, and one that is picked at random stands for each. So a stride that is cut short
//! biases no count. Below 20,000 messages a second a stride is one message.
//!
//! A row's first few messages in each tick of the coarse clock take no part in that. So the counts of a quiet row are
//! exact, whatever else its senders do.

use std::cell::Cell;

use super::histogram::{Histogram, Percentiles};
use super::series::TimeTotal;
use crate::sync::{Counter, Mutex};
use crate::sys::clock::{self, MICROSECOND, MILLISECOND, SECOND};

const SAMPLE_INTERVAL: u64 = 50 * MICROSECOND;
const MAX_STRIDE: u64 = 2048;
/// A thread that has taken no sample for so long has slowed down.
const PAUSE: u64 = MILLISECOND;
const ALWAYS_TIMED_PER_TICK: u64 = 4;
/// Recent times are those of the current window and of the one before it.
const WINDOW: u64 = 60 * SECOND;

/// At least a millisecond long.
#[inline(always)]
fn current_tick() -> u64 {
    clock::coarse_now() >> 20
}

#[derive(Default)]
pub struct Timing {
    pub wait: Times,
    pub run: Times,
    /// Each tick has its own range of these. Senders that race may take the same one, and then both time a message.
    next_ticket: Counter,
}

impl Timing {
    /// Decides whether to time the message that this thread is sending here, and if so for how many it stands.
    pub fn next_weight(&self) -> Option<u64> {
        let tick = current_tick();
        if self.has_ticket(tick) {
            self.next_ticket.set(self.next_ticket.get().max(tick * ALWAYS_TIMED_PER_TICK) + 1);
            return Some(1);
        }
        SAMPLER.with(|sampler| sampler.next_weight(tick, clock::now))
    }

    /// Counts the message as skipped, unless `next_weight` has to decide.
    #[inline]
    pub fn skips_next(&self) -> bool {
        let tick = current_tick();
        !self.has_ticket(tick) && SAMPLER.with(|sampler| sampler.tick.get() == tick && sampler.skip())
    }

    #[inline]
    fn has_ticket(&self, tick: u64) -> bool {
        self.next_ticket.get() < (tick + 1) * ALWAYS_TIMED_PER_TICK
    }
}

struct Sampler {
    /// How many messages come before the next sample, now and as of the last sample.
    countdown: Cell<u64>,
    gap: Cell<u64>,
    /// The next sample's stride, and how many of its messages follow the sample.
    stride: Cell<u64>,
    rest: Cell<u64>,
    sampled_at: Cell<u64>,
    /// When it last looked for a pause.
    tick: Cell<u64>,
}

thread_local! {
    static SAMPLER: Sampler = const { Sampler::new() };
}

impl Sampler {
    const fn new() -> Sampler {
        Sampler {
            countdown: Cell::new(0),
            gap: Cell::new(0),
            stride: Cell::new(1),
            rest: Cell::new(0),
            sampled_at: Cell::new(0),
            tick: Cell::new(0),
        }
    }

    #[inline]
    fn skip(&self) -> bool {
        self.countdown.get().checked_sub(1).map(|left| self.countdown.set(left)).is_some()
    }

    fn next_weight(&self, tick: u64, now: impl Fn() -> u64) -> Option<u64> {
        if self.tick.replace(tick) != tick && now() - self.sampled_at.get() > PAUSE {
            self.countdown.set(0);
            self.stride.set(1);
            self.rest.set(0);
        }
        (!self.skip()).then(|| self.sample(now()))
    }

    #[cold]
    fn sample(&self, now: u64) -> u64 {
        let weight = self.stride.get();
        let elapsed = (now - self.sampled_at.replace(now)).max(1);
        // It grows slowly, so that the last stride of a burst is a small part of it.
        let longest = MAX_STRIDE.min(weight + weight / 4 + 1);
        let stride = ((self.gap.get() + 1) * SAMPLE_INTERVAL / elapsed).clamp(1, longest);
        // The clock's noise picks the sample, so that it cannot fall into step with a repeating pattern of messages.
        let place = (now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % stride;
        self.stride.set(stride);
        self.gap.set(self.rest.replace(stride - 1 - place) + place);
        self.countdown.set(self.gap.get());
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

#[cfg(all(test, not(feature = "loom")))]
#[test]
fn bursts_are_counted_without_bias_and_what_follows_them_exactly() {
    let (sampler, time, mut random) = (Sampler::new(), Cell::new(SECOND), fastrand::Rng::with_seed(1));
    let mut send_after = |pause: u64| {
        time.set(time.get() + pause + random.u64(..8));
        sampler.next_weight(time.get() >> 22, || time.get())
    };
    let (mut counted, mut samples) = (0, 0);
    for _ in 0..1000 {
        for weight in (0..1000).filter_map(|_| send_after(20)) {
            (counted, samples) = (counted + weight, samples + 1);
        }
        assert!((0..3).all(|_| send_after(5 * MILLISECOND) == Some(1)));
    }
    assert!((980_000..1_020_000).contains(&counted) && samples < 40_000, "{counted} from {samples}");
}
