//! Percentiles of wait and run times.
//!
//! Timing a message costs several times as much as passing it, so a thread that sends fast times only a sample, and
//! each sample stands for the messages skipped before it. Below 20,000 messages a second every one is timed.

use std::cell::Cell;

use hdrhistogram::Histogram;

use crate::message::Sample;
use crate::sync::Mutex;
use crate::sys::clock::{self, MICROSECOND};

const SAMPLE_INTERVAL: u64 = 50 * MICROSECOND;
const MAX_STRIDE: u64 = 2048;

struct Sampler {
    countdown: Cell<u64>,
    stride: Cell<u64>,
    last: Cell<u64>,
}

thread_local! {
    static SAMPLER: Sampler = const { Sampler { countdown: Cell::new(0), stride: Cell::new(1), last: Cell::new(0) } };
}

#[derive(Clone, Copy, Default)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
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
pub struct Times(Mutex<Option<Box<Histogram<u64>>>>);

impl Times {
    /// Records the time from the sample's start until `now`.
    pub fn record(&self, sample: Sample, now: u64) {
        let mut histogram = self.0.lock();
        let histogram = histogram.get_or_insert_with(|| Box::new(Histogram::new(2).expect("two digits are allowed")));
        let elapsed = now.saturating_sub(sample.entered).min(clock::NEVER / 2);
        histogram.record_n(elapsed, sample.weight).expect("the histogram grows to fit");
    }

    pub fn percentiles(&self) -> Percentiles {
        self.0.lock().as_ref().map_or_else(Percentiles::default, |times| Percentiles {
            p50: times.value_at_quantile(0.5),
            p99: times.value_at_quantile(0.99),
            max: times.max(),
        })
    }
}
