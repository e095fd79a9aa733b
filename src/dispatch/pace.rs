//! How a housekeeping thread meets a stream of quick tasks: it lets them gather, and leaves them to one thread.

use super::tasks::Tasks;
use crate::sys::clock::{self, MICROSECOND};

pub const NAP: u64 = 200 * MICROSECOND;
/// With tasks further apart than this, being woken for each costs little.
const LONGEST_GAP: u64 = 16 * MICROSECOND;
/// The gap is measured over at least this many tasks.
const SAMPLE: u64 = 64;
const MOST_DOUBLINGS: u32 = 8;

/// Tells when to nap, and not be woken for each task.
#[derive(Default)]
pub struct Pace {
    /// The tasks that have run since `sample_start`.
    sampled: u64,
    sample_start: u64,
    /// While napping: the time between tasks before the first nap.
    gap: Option<u64>,
    /// Each nap in vain doubles the next sample.
    vain_naps: u32,
}

impl Pace {
    /// For a thread that has run out of tasks, after it `ran` some.
    pub fn should_nap(&mut self, ran: u64, now: u64) -> bool {
        if let Some(gap) = self.gap {
            // If the stream has slowed down, those who bring the tasks may have been waiting for them.
            let was_vain = 2 * ran * gap < NAP;
            self.vain_naps = if was_vain { (self.vain_naps + 1).min(MOST_DOUBLINGS) } else { 0 };
            (self.gap, self.sample_start) = (self.gap.filter(|_| !was_vain), now);
            return !was_vain;
        }
        self.sampled += ran;
        if self.sampled >= SAMPLE << self.vain_naps {
            let gap = (now - self.sample_start) / std::mem::take(&mut self.sampled);
            (self.gap, self.sample_start) = ((gap <= LONGEST_GAP).then_some(gap), now);
        }
        self.gap.is_some()
    }
}

/// Tells when other threads are taking from the same stream.
#[derive(Default)]
pub struct Share {
    own: u64,
    /// The tasks of all threads, and the time, when the sample began.
    start: Option<(u64, u64)>,
}

impl Share {
    /// Call it after each task.
    pub fn is_one_of_several(&mut self, tasks: &Tasks) -> bool {
        self.own += 1;
        if !self.own.is_multiple_of(SAMPLE) {
            return false;
        }
        let (taken, now) = (tasks.taken(), clock::now());
        let Some((taken_before, start)) = self.start.replace((taken, now)) else { return false };
        taken - taken_before > SAMPLE + SAMPLE / 4 && now - start < SAMPLE * LONGEST_GAP
    }
}

#[cfg(test)]
mod tests {
    use super::{MICROSECOND, NAP, Pace};

    /// The share of the time spent in naps, if tasks come `gap` apart and at most `window` can wait.
    fn napped(gap: u64, window: u64) -> f64 {
        let (mut pace, mut now, mut napped, mut ran) = (Pace::default(), 0, 0, 1);
        for _ in 0..100_000 {
            let naps = pace.should_nap(ran, now);
            ran = if naps { (NAP / gap).min(window) } else { 1 };
            now += if naps { NAP } else { gap };
            napped += if naps { NAP } else { 0 };
        }
        napped as f64 / now as f64
    }

    #[test]
    fn it_naps_in_a_stream_but_not_in_a_trickle_or_while_the_stream_waits_for_it() {
        assert!(napped(2 * MICROSECOND, u64::MAX) > 0.99);
        assert_eq!(napped(50 * MICROSECOND, u64::MAX), 0.0);
        assert!([1, 4, 32].into_iter().all(|window| napped(2 * MICROSECOND, window) < 0.02));
    }
}
