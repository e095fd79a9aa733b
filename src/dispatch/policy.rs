//! Which lane a worker serves next. The levels of a priority dispatcher are lanes too, from priority 0 up.

use super::options::{Kind, Options, PRIORITIES};

/// A lane that has been passed over this often goes next, whatever its priority.
const MAX_PASSES: u32 = 32;

/// A pool's last lane may not fit in a word, and a `u128` would make every other one slower.
#[derive(Clone, Copy, Default)]
pub struct LaneSet {
    bits: u64,
    has_extra: bool,
}

const EXTRA: usize = u64::BITS as usize;

// One more lane may be added, the default one.
const _: () = assert!(super::options::MAX_LANES <= EXTRA);

impl LaneSet {
    pub const EMPTY: LaneSet = LaneSet { bits: 0, has_extra: false };

    pub fn is_empty(self) -> bool {
        self.bits == 0 && !self.has_extra
    }

    pub fn has_several(self) -> bool {
        self.bits & self.bits.wrapping_sub(u64::from(!self.has_extra)) != 0
    }

    pub fn overlaps(self, other: LaneSet) -> bool {
        self.bits & other.bits != 0 || (self.has_extra && other.has_extra)
    }

    pub fn insert(&mut self, lane: usize) {
        if lane < EXTRA { self.bits |= 1 << lane } else { self.has_extra = true }
    }

    pub fn remove(&mut self, lane: usize) {
        if lane < EXTRA { self.bits &= !(1 << lane) } else { self.has_extra = false }
    }

    pub fn last(self) -> Option<usize> {
        if self.has_extra { Some(EXTRA) } else { self.bits.checked_ilog2().map(|lane| lane as usize) }
    }

    /// In ascending order.
    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            if self.bits == 0 {
                return std::mem::take(&mut self.has_extra).then_some(EXTRA);
            }
            let lowest = self.bits.trailing_zeros() as usize;
            self.bits &= self.bits - 1;
            Some(lowest)
        })
    }
}

impl FromIterator<usize> for LaneSet {
    fn from_iter<I: IntoIterator<Item = usize>>(lanes: I) -> LaneSet {
        let mut set = LaneSet::EMPTY;
        lanes.into_iter().for_each(|lane| set.insert(lane));
        set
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
    /// How a dispatcher of this kind chooses among agents' priorities, if it heeds them.
    pub fn of_levels(kind: Kind, options: &Options) -> Option<Policy> {
        match kind {
            Kind::StrictPriority => Some(Policy::Strict),
            Kind::RoundRobinPriority => {
                Some(Policy::round_robin((0..PRIORITIES).map(|at| options.quota(at)).collect()))
            }
            _ => None,
        }
    }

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
                let (mut chosen, mut best) = (0, (0, i32::MIN, 0));
                for lane in ready.iter() {
                    passes[lane] += 1;
                    let rank = (passes[lane].saturating_sub(MAX_PASSES), priorities[lane], passes[lane]);
                    if rank > best {
                        (chosen, best) = (lane, rank);
                    }
                }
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
        lanes.iter().copied().collect()
    }

    #[test]
    fn a_set_agrees_with_a_list_up_to_the_extra_lane() {
        let all = [0, 1, 63, 64];
        let subset = |mask: usize| Vec::from_iter((0..4).filter(|bit| mask >> bit & 1 != 0).map(|bit| all[bit]));
        for (mask, other) in (0..256).map(|both| (both / 16, both % 16)) {
            let (list, mut lanes) = (subset(mask), set(&subset(mask)));
            assert_eq!((lanes.is_empty(), lanes.has_several()), (list.is_empty(), list.len() > 1));
            assert_eq!((lanes.last(), lanes.overlaps(set(&subset(other)))), (list.last().copied(), mask & other != 0));
            subset(other).into_iter().for_each(|lane| lanes.remove(lane));
            assert_eq!(Vec::from_iter(lanes.iter()), subset(mask & !other));
        }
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
