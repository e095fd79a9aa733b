//! Which lane a worker serves next. The levels of a priority dispatcher are lanes too, from priority 0 up.

use std::cmp::Reverse;

/// A lane that has been passed over this often goes next, whatever its priority.
const MAX_PASSES: u32 = 32;

#[derive(Clone, Copy, Default)]
pub struct LaneSet(u128);

// One more lane may be added, the default one.
const _: () = assert!(super::options::MAX_LANES < u128::BITS as usize);

impl LaneSet {
    pub const EMPTY: LaneSet = LaneSet(0);

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn has_several(self) -> bool {
        self.0 & self.0.wrapping_sub(1) != 0
    }

    pub fn insert(&mut self, lane: usize) {
        self.0 |= 1 << lane;
    }

    pub fn remove(&mut self, lane: usize) {
        self.0 &= !(1 << lane);
    }

    pub fn last(self) -> Option<usize> {
        self.0.checked_ilog2().map(|lane| lane as usize)
    }

    /// In ascending order.
    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let lowest = (self.0 != 0).then_some(self.0.trailing_zeros() as usize);
            self.0 &= self.0.wrapping_sub(1);
            lowest
        })
    }
}

#[derive(Clone)]
pub enum Policy {
    /// The highest priority first, and equal ones by turns. None starves.
    Lanes { priorities: Vec<i32>, passes: Vec<u32> },
    /// Always the last lane that is ready.
    Strict,
    /// From the last lane down and round again, each for up to its quota.
    RoundRobin { quotas: Vec<u32>, current: usize, spent: u32 },
}

impl Policy {
    pub fn lanes(priorities: Vec<i32>) -> Policy {
        Policy::Lanes { passes: vec![0; priorities.len()], priorities }
    }

    pub fn round_robin(quotas: Vec<u32>) -> Policy {
        Policy::RoundRobin { current: quotas.len() - 1, spent: 0, quotas }
    }

    /// Chooses among the lanes that are ready.
    #[inline(always)]
    pub fn choose(&mut self, ready: LaneSet) -> Option<usize> {
        match self {
            Policy::Strict => ready.last(),
            Policy::RoundRobin { quotas, current, spent } => {
                if *spent == quotas[*current] || !ready.iter().any(|lane| lane == *current) {
                    let next_lower = ready.iter().filter(|lane| lane < current).last();
                    (*current, *spent) = (next_lower.or(ready.last())?, 0);
                }
                *spent += 1;
                Some(*current)
            }
            Policy::Lanes { passes, .. } if !ready.has_several() => ready.last().inspect(|&lane| passes[lane] = 0),
            Policy::Lanes { priorities, passes } => {
                ready.iter().for_each(|lane| passes[lane] += 1);
                let overdue_by = |lane: usize| passes[lane].saturating_sub(MAX_PASSES);
                let chosen = ready
                    .iter()
                    .max_by_key(|&lane| (overdue_by(lane), priorities[lane], passes[lane], Reverse(lane)))?;
                passes[chosen] = 0;
                Some(chosen)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::{LaneSet, MAX_PASSES, Policy};

    fn set(lanes: &[usize]) -> LaneSet {
        LaneSet(lanes.iter().map(|lane| 1 << lane).sum())
    }

    /// Lanes come and go slowly, so that some stay ready for long.
    fn ready_sets(rng: &mut Rng, lanes: usize) -> impl Iterator<Item = Vec<usize>> {
        let mut is_ready = vec![true; lanes];
        (0..2000).map(move |_| {
            if rng.usize(..20) == 0 {
                is_ready[rng.usize(..lanes)] ^= true;
            }
            (0..lanes).filter(|&lane| is_ready[lane]).collect()
        })
    }

    #[test]
    fn lanes_go_by_priority_and_by_turns_and_none_starves() {
        for seed in 0..100 {
            let mut rng = Rng::with_seed(seed);
            let priorities: Vec<_> = (0..rng.usize(1..7)).map(|_| rng.i32(-1..2)).collect();
            let (mut policy, mut waited) = (Policy::lanes(priorities.clone()), vec![0; priorities.len()]);
            for ready in ready_sets(&mut rng, priorities.len()) {
                let chosen = policy.choose(set(&ready));
                assert_eq!(chosen.is_some_and(|lane| ready.contains(&lane)), !ready.is_empty(), "seed {seed}");
                let Some(chosen) = chosen else { continue };
                let longest = ready.iter().map(|&lane| waited[lane]).max().unwrap();
                if longest >= MAX_PASSES {
                    assert_eq!(waited[chosen], longest, "seed {seed}");
                } else {
                    let standing = |lane: usize| (priorities[lane], waited[lane]);
                    assert!(ready.iter().all(|&lane| standing(lane) <= standing(chosen)), "seed {seed}");
                }
                assert!(longest < MAX_PASSES + priorities.len() as u32, "seed {seed}");
                ready.iter().for_each(|&lane| waited[lane] += 1);
                waited[chosen] = 0;
            }
        }
    }

    #[test]
    fn strict_takes_the_highest_and_round_robin_agrees_with_a_rotating_list() {
        for seed in 0..100 {
            let mut rng = Rng::with_seed(seed);
            let quotas: Vec<_> = (0..8).map(|_| rng.u32(1..5)).collect();
            let mut policy = Policy::round_robin(quotas.clone());
            let (mut order, mut spent): (Vec<_>, _) = ((0..8).rev().collect(), 0);
            for ready in ready_sets(&mut rng, 8) {
                assert_eq!(Policy::Strict.choose(set(&ready)), ready.iter().copied().max());
                let expected = (!ready.is_empty()).then(|| {
                    while spent == quotas[order[0]] || !ready.contains(&order[0]) {
                        order.rotate_left(1);
                        spent = 0;
                    }
                    spent += 1;
                    order[0]
                });
                assert_eq!(policy.choose(set(&ready)), expected, "seed {seed}");
            }
        }
    }
}
