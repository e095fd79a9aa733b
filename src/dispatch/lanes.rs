//! The lanes of one pool, and which of them each demand waits in.

use std::sync::Arc;

use foldhash::HashMap;

use super::options::{Kind, Lane, Options, PRIORITIES};
use super::policy::Policy;
use crate::agent::Demand;
use crate::error::{Result, Status, at_most};
use crate::message::Type;
use crate::metrics::{MAX_NAME, Metrics};

const NO_CAP: u32 = u32::MAX;

pub struct Lanes {
    pub policy: Policy,
    /// Higher goes first.
    pub priorities: Vec<i32>,
    /// The most workers that each lane may occupy.
    pub caps: Vec<u32>,
    /// One for each lane, of which the last is for what no lane lists. Empty if the lanes are priorities.
    pub metrics: Vec<Arc<Metrics>>,
    by_type: HashMap<&'static Type, usize>,
}

impl Lanes {
    /// `None` if such a pool has only one queue.
    pub fn new(kind: Kind, options: &Options) -> Result<Option<Lanes>> {
        let policy = match kind {
            Kind::StrictPriority => Policy::Strict,
            Kind::RoundRobinPriority => {
                Policy::round_robin((0..PRIORITIES).map(|level| options.quota(level)).collect())
            }
            _ if options.lanes.is_empty() => return Ok(None),
            _ => return Lanes::by_type(&options.lanes).map(Some),
        };
        Ok(Some(Lanes {
            policy,
            priorities: (0..).take(PRIORITIES).collect(),
            caps: vec![NO_CAP; PRIORITIES],
            metrics: Vec::new(),
            by_type: HashMap::default(),
        }))
    }

    fn by_type(listed: &[Lane]) -> Result<Lanes> {
        let implied = Lane { name: c"default".into(), ..Lane::default() };
        let mut lanes: Vec<&Lane> = listed.iter().collect();
        let default = lanes.iter().position(|lane| lane.name == implied.name).map_or(&implied, |at| lanes.remove(at));
        lanes.push(default);

        let mut by_type = HashMap::default();
        for (index, lane) in lanes.iter().enumerate() {
            at_most("the length of a lane's name", lane.name.count_bytes(), MAX_NAME)?;
            if !lane.name.is_empty() && lanes[..index].iter().any(|other| other.name == lane.name) {
                return Err(Status::Invalid.because(format_args!("two lanes are named {:?}", lane.name)));
            }
            for &ty in &lane.types {
                if by_type.insert(ty, index).is_some_and(|other| other != index) {
                    return Err(Status::Invalid.because(format_args!("type {ty} is in two lanes")));
                }
            }
        }
        let priorities: Vec<_> = lanes.iter().map(|lane| lane.priority).collect();
        Ok(Lanes {
            policy: Policy::lanes(priorities.clone()),
            priorities,
            caps: lanes.iter().map(|lane| if lane.max_workers == 0 { NO_CAP } else { lane.max_workers }).collect(),
            metrics: lanes.iter().map(|lane| Metrics::new(lane.name.clone(), None)).collect(),
            by_type,
        })
    }

    #[inline]
    pub fn of(&self, demand: &Demand) -> usize {
        if self.metrics.is_empty() { demand.agent().priority.into() } else { self.of_type(demand.ty()) }
    }

    #[inline]
    pub fn of_type(&self, ty: Option<&Type>) -> usize {
        ty.and_then(|ty| self.by_type.get(ty).copied()).unwrap_or(self.caps.len() - 1)
    }
}
