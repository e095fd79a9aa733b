//! The lanes of one pool, and which of them each demand waits in.

use std::sync::Arc;

use foldhash::HashMap;

use super::options::Lane;
use super::policy::LaneSet;
use crate::agent::Demand;
use crate::error::{Result, Status, at_most};
use crate::message::Type;
use crate::metrics::{MAX_NAME, Metrics};

const NO_CAP: u32 = u32::MAX;
/// Up to this many types are searched one by one.
const FEW: usize = 8;

pub struct Lanes {
    /// Higher goes first.
    pub priorities: Vec<i32>,
    /// The most workers that each lane may occupy.
    pub caps: Vec<u32>,
    /// One for each lane, of which the last is for what no lane lists.
    pub metrics: Vec<Arc<Metrics>>,
    /// For each lane, those of a lower priority.
    pub lower: Vec<LaneSet>,
    by_type: ByType,
}

enum ByType {
    Few(Vec<(&'static Type, usize)>),
    Many(HashMap<&'static Type, usize>),
}

impl Lanes {
    pub fn new(listed: &[Lane]) -> Result<Lanes> {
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
        let lower_than =
            |lane: &&Lane| (0..lanes.len()).filter(|&other| lanes[other].priority < lane.priority).collect();
        Ok(Lanes {
            lower: lanes.iter().map(lower_than).collect(),
            priorities: lanes.iter().map(|lane| lane.priority).collect(),
            caps: lanes.iter().map(|lane| if lane.max_workers == 0 { NO_CAP } else { lane.max_workers }).collect(),
            metrics: lanes.iter().map(|lane| Metrics::new(lane.name.clone(), None)).collect(),
            by_type: if by_type.len() <= FEW { ByType::Few(Vec::from_iter(by_type)) } else { ByType::Many(by_type) },
        })
    }

    #[inline]
    pub fn of(&self, demand: &Demand) -> usize {
        self.of_type(demand.handled_type())
    }

    #[inline]
    pub fn of_type(&self, ty: Option<&Type>) -> usize {
        let lane_of = |ty: &Type| match &self.by_type {
            ByType::Few(types) => types.iter().find(|listed| listed.0 == ty).map(|listed| listed.1),
            ByType::Many(types) => types.get(ty).copied(),
        };
        let listed = ty.and_then(|ty| lane_of(ty).or_else(|| ty.bases().iter().find_map(|base| lane_of(base))));
        listed.unwrap_or(self.caps.len() - 1)
    }
}
