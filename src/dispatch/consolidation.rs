//! Decides whether a pool's work should, for now, be left to one worker.
//!
//! Agents that do next to nothing but message each other may spend most of their time fetching mailboxes from other
//! processors' caches. One worker is then quicker than several. Whether it is depends on the machine, and even on where
//! the system has just put the threads, so the monitor measures both ways.

use crate::sys::clock::MILLISECOND;

/// A pool that takes less for each demand than this is quicker than one worker can be.
const LEAST_TIME_ALONE: f64 = 38.0;
/// Cache misses cannot be most of what a worker takes for a demand, if that is more than this.
const MOST_TIME_EACH: f64 = 800.0;
/// One worker must be this many times as quick.
const LEAST_GAIN: f64 = 1.1;
/// The time from a failed trial to the next. It doubles with each.
const TRIAL_INTERVALS: std::ops::Range<u64> = 2 * MILLISECOND..128 * MILLISECOND;
/// After this long with one worker, all are measured again.
const LONGEST_ALONE: u64 = 16 * MILLISECOND;

/// What a pool did in one of the monitor's periods.
#[derive(Clone, Copy)]
pub struct Sample {
    pub now: u64,
    /// The period's length, over the demands that were run in it.
    pub time_per_demand: f64,
    /// How many workers were running demands.
    pub running: usize,
}

#[derive(Clone, Copy)]
enum Phase {
    Spread { next_trial: u64 },
    Alone { time_to_beat: f64, until: u64, has_won: bool },
}

pub struct Consolidation {
    phase: Phase,
    trial_interval: u64,
}

impl Consolidation {
    pub fn new() -> Consolidation {
        Consolidation { phase: Phase::Spread { next_trial: 0 }, trial_interval: TRIAL_INTERVALS.start }
    }

    /// Returns whether one worker should do the work in the next period. `is_alone` tells whether one still does.
    pub fn decide(&mut self, Sample { now, time_per_demand, running }: Sample, is_alone: bool) -> bool {
        self.phase = match self.phase {
            Phase::Spread { next_trial } => {
                let could_gain = running > 1
                    && time_per_demand >= LEAST_TIME_ALONE
                    && time_per_demand * running as f64 <= MOST_TIME_EACH;
                if now < next_trial || !could_gain {
                    return false;
                }
                Phase::Alone { time_to_beat: time_per_demand / LEAST_GAIN, until: now + LONGEST_ALONE, has_won: false }
            }
            Phase::Alone { time_to_beat, until, .. } if is_alone && time_per_demand < time_to_beat && now < until => {
                self.trial_interval = TRIAL_INTERVALS.start;
                Phase::Alone { time_to_beat, until, has_won: true }
            }
            Phase::Alone { has_won: true, .. } => Phase::Spread { next_trial: now },
            Phase::Alone { has_won: false, .. } => {
                let next_trial = now + self.trial_interval;
                self.trial_interval = TRIAL_INTERVALS.end.min(2 * self.trial_interval);
                Phase::Spread { next_trial }
            }
        };
        matches!(self.phase, Phase::Alone { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: u64 = MILLISECOND / 2;

    #[test]
    fn it_spends_nearly_all_periods_in_the_quicker_way_and_follows_a_change() {
        for seed in 0..200 {
            let (mut rng, mut consolidation) = (fastrand::Rng::with_seed(seed), Consolidation::new());
            let (mut now, mut is_alone) = (0, false);
            for _ in 0..4 {
                let (spread, alone) = (f64::from(rng.u32(10..400)), f64::from(rng.u32(35..800)));
                let mut periods_alone = 0;
                for _ in 0..4000 {
                    now += PERIOD;
                    let (time_per_demand, running) = if is_alone { (alone, 1) } else { (spread, 2) };
                    is_alone = consolidation.decide(Sample { now, time_per_demand, running }, is_alone);
                    periods_alone += u32::from(is_alone);
                }
                if alone * LEAST_GAIN < spread && 2.0 * spread <= MOST_TIME_EACH {
                    assert!(periods_alone > 3600, "seed {seed}");
                } else {
                    assert!(periods_alone < 60, "seed {seed}");
                }
            }
        }
    }
}
