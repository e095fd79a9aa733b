//! The ranked queue: lanes by message type, or levels by agent priority.
//!
//! Invariants:
//! - Each choice is made under one lock and is for one demand, so nothing overrides a priority or a cap.
//! - A lane's `busy` counts the workers that took from it and have not come back; it never exceeds the cap.
//! - `has_work` tells whether any lane is runnable whenever the lock is free.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::options::{Lane, Options, PRIORITIES};
use crate::agent::Demand;
use crate::error::{Result, Status, at_most};
use crate::message::Type;
use crate::metrics::{MAX_NAME, Metrics, QueueStats};
use crate::sync::SpinLock;
use crate::sync::{AtomicBool, Relaxed, SeqCst};
use crate::sys::blocks::shrink;

/// A runnable lane that has been passed over this often goes next, whatever its priority.
const MAX_PASSES: u32 = 32;

enum Rule {
    Lanes,
    Strict,
    RoundRobin { quotas: [u32; PRIORITIES], cursor: usize, spent: u32 },
}

/// A lane, or a level of priority.
#[derive(Default)]
struct Rank {
    waiting: VecDeque<Demand>,
    priority: i32,
    cap: Option<u32>,
    busy: u32,
    passes: u32,
    handled: u64,
    high_water: u64,
}

impl Rank {
    fn is_runnable(&self) -> bool {
        !self.waiting.is_empty() && self.cap.is_none_or(|cap| self.busy < cap)
    }
}

struct State {
    rule: Rule,
    ranks: Vec<Rank>,
}

/// A worker's claim on a rank, from taking a demand until it comes back.
#[derive(Clone, Copy)]
pub struct Claim {
    rank: usize,
    is_message: bool,
}

pub struct Ranked {
    state: SpinLock<State>,
    /// SeqCst: pairs with the fence in `Idle`.
    has_work: AtomicBool,
    lane_of_type: HashMap<&'static Type, usize>,
    /// One for each lane, and none for priorities. The last is for what no lane lists.
    all_metrics: Vec<Arc<Metrics>>,
}

impl Ranked {
    fn new(rule: Rule, ranks: Vec<Rank>) -> Ranked {
        let (state, has_work) = (SpinLock::new(State { rule, ranks }), AtomicBool::new(false));
        Ranked { state, has_work, lane_of_type: HashMap::default(), all_metrics: Vec::new() }
    }

    fn by_priority(rule: Rule) -> Ranked {
        Ranked::new(rule, (0..PRIORITIES).map(|_| Rank::default()).collect())
    }

    pub fn strict() -> Ranked {
        Ranked::by_priority(Rule::Strict)
    }

    pub fn round_robin(options: &Options) -> Ranked {
        let quotas = std::array::from_fn(|priority| options.quota(priority));
        Ranked::by_priority(Rule::RoundRobin { quotas, cursor: PRIORITIES - 1, spent: 0 })
    }

    pub fn with_lanes(listed: &[Lane]) -> Result<Ranked> {
        let implied = Lane { name: c"default".into(), ..Lane::default() };
        let mut lanes: Vec<&Lane> = listed.iter().collect();
        let default = lanes.iter().position(|lane| lane.name == implied.name).map_or(&implied, |at| lanes.remove(at));
        lanes.push(default);

        let cap = |lane: &Lane| Some(lane.max_workers).filter(|&cap| cap != 0);
        let ranks = lanes.iter().map(|lane| Rank { priority: lane.priority, cap: cap(lane), ..Rank::default() });
        let mut ranked = Ranked::new(Rule::Lanes, ranks.collect());
        for (index, lane) in lanes.iter().enumerate() {
            at_most("the length of a lane's name", lane.name.count_bytes(), MAX_NAME)?;
            if !lane.name.is_empty() && ranked.all_metrics.iter().any(|other| other.name == lane.name) {
                return Err(Status::Invalid.because(format_args!("two lanes are named {:?}", lane.name)));
            }
            ranked.all_metrics.push(Metrics::new(lane.name.clone(), None));
            for &ty in &lane.types {
                if ranked.lane_of_type.insert(ty, index).is_some_and(|other| other != index) {
                    return Err(Status::Invalid.because(format_args!("type {ty} is in two lanes")));
                }
            }
        }
        Ok(ranked)
    }

    /// `None` if the ranks are priorities.
    fn lane(&self, ty: Option<&Type>) -> Option<usize> {
        let default = self.all_metrics.len().checked_sub(1)?;
        Some(ty.and_then(|ty| self.lane_of_type.get(ty).copied()).unwrap_or(default))
    }

    pub fn metrics(&self, ty: &Type) -> Option<&Metrics> {
        self.lane(Some(ty)).map(|lane| &*self.all_metrics[lane])
    }

    fn rank(&self, demand: &Demand) -> usize {
        self.lane(demand.ty()).unwrap_or_else(|| demand.agent().priority.into())
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.has_work.load(SeqCst)
    }

    pub fn push(&self, demand: Demand) {
        let rank = self.rank(&demand);
        self.edit(|state| state.enqueue(rank, demand));
    }

    /// Ends the worker's last claim, queues what its turn left over, and chooses its next demand.
    pub fn next(&self, ended: Option<Claim>, again: Option<Demand>) -> Option<(Claim, Demand)> {
        let again = again.map(|demand| (self.rank(&demand), demand));
        let (rank, demand) = self.edit(|state| {
            if let Some(Claim { rank, is_message }) = ended {
                state.ranks[rank].busy -= 1;
                state.ranks[rank].handled += u64::from(is_message);
            }
            if let Some((rank, demand)) = again {
                state.enqueue(rank, demand);
            }
            let rank = state.choose()?;
            let Rank { busy, waiting, .. } = &mut state.ranks[rank];
            let demand = waiting.pop_front()?;
            *busy += 1;
            shrink(waiting);
            Some((rank, demand))
        })?;
        Some((Claim { rank, is_message: demand.ty().is_some() }, demand))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let has_work = state.ranks.iter().any(Rank::is_runnable);
        // Relaxed: the flag is written only under the lock.
        if self.has_work.load(Relaxed) != has_work {
            self.has_work.store(has_work, SeqCst);
        }
        result
    }

    /// Each lane's account, counts and busy workers.
    pub fn lanes(&self) -> Vec<(Arc<Metrics>, QueueStats, u64)> {
        let state = self.state.lock();
        let row = |(metrics, rank): (&Arc<Metrics>, &Rank)| {
            let stats =
                QueueStats { handled: rank.handled, waiting: rank.waiting.len() as u64, high_water: rank.high_water };
            (metrics.clone(), stats, rank.busy.into())
        };
        self.all_metrics.iter().zip(&state.ranks).map(row).collect()
    }
}

impl State {
    fn enqueue(&mut self, rank: usize, demand: Demand) {
        let rank = &mut self.ranks[rank];
        rank.waiting.push_back(demand);
        rank.high_water = rank.high_water.max(rank.waiting.len() as u64);
    }

    fn choose(&mut self) -> Option<usize> {
        let highest = self.ranks.iter().rposition(Rank::is_runnable)?;
        match &mut self.rule {
            Rule::Strict => Some(highest),
            Rule::RoundRobin { quotas, cursor, spent } => {
                while *spent == quotas[*cursor] || !self.ranks[*cursor].is_runnable() {
                    (*cursor, *spent) = ((*cursor + PRIORITIES - 1) % PRIORITIES, 0);
                }
                *spent += 1;
                Some(*cursor)
            }
            Rule::Lanes => {
                let runnable = self.ranks.iter_mut().enumerate().filter(|(_, lane)| lane.is_runnable());
                let claims = runnable.map(|(index, lane)| {
                    lane.passes += 1;
                    (lane.passes.saturating_sub(MAX_PASSES), lane.priority, lane.passes, Reverse(index))
                });
                let (.., Reverse(chosen)) = claims.max()?;
                self.ranks[chosen].passes = 0;
                Some(chosen)
            }
        }
    }
}
