//! A coop's agents, by dispatcher. A coop with one agent needs no allocation for that.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Binder;
use crate::agent::{Agent, Paused};

/// One for each mailbox, in the order of the groups and of their agents.
pub(super) type Pauses = SmallVec<[Paused; 1]>;

/// A list that is cheap to clone, for whoever launches or closes the agents with no lock held.
#[derive(Clone, Default)]
pub(super) enum Agents {
    #[default]
    None,
    One(Arc<Agent>),
    Many(Arc<Vec<Arc<Agent>>>),
}

impl Agents {
    fn push(&mut self, agent: Arc<Agent>) {
        *self = match std::mem::take(self) {
            Agents::None => Agents::One(agent),
            Agents::One(first) => Agents::Many(Arc::new(vec![first, agent])),
            Agents::Many(mut all) => {
                Arc::make_mut(&mut all).push(agent);
                Agents::Many(all)
            }
        }
    }

    /// A pass over many agents would otherwise wait for memory at each.
    pub fn ahead_of_use(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.iter().skip(1).take(3).for_each(Agent::prefetch);
        self.iter().enumerate().map(|(index, agent)| {
            self.get(index + 4).into_iter().for_each(Agent::prefetch);
            agent
        })
    }

    pub fn for_each_owned(self, mut take: impl FnMut(Arc<Agent>)) {
        match self {
            Agents::None => {}
            Agents::One(agent) => take(agent),
            Agents::Many(all) => Arc::unwrap_or_clone(all).into_iter().for_each(take),
        }
    }
}

impl std::ops::Deref for Agents {
    type Target = [Arc<Agent>];

    #[inline]
    fn deref(&self) -> &[Arc<Agent>] {
        match self {
            Agents::None => &[],
            Agents::One(agent) => std::slice::from_ref(agent),
            Agents::Many(all) => all,
        }
    }
}

/// The agents that are bound to one dispatcher.
#[derive(Clone)]
pub(super) struct Group {
    pub binder: Arc<Binder>,
    pub agents: Agents,
}

pub(super) type Groups = SmallVec<[Group; 1]>;

/// What a draft needs beside its groups.
#[derive(Default)]
pub(super) struct Drafting {
    /// Those of the first group.
    pauses: Pauses,
    /// By a dispatcher's address: the place of each later group, and its pauses.
    later: Option<Box<HashMap<usize, (usize, Pauses)>>>,
}

impl Drafting {
    /// Adds the agent that `create` makes to the group of the binder's dispatcher.
    pub fn add(
        &mut self,
        groups: &mut Groups,
        binder: &Arc<Binder>,
        create: impl FnOnce(&Group) -> (Arc<Agent>, Option<Paused>),
    ) -> Arc<Agent> {
        let (place, pauses) = match groups.first() {
            Some(first) if !Arc::ptr_eq(&first.binder.dispatcher, &binder.dispatcher) => {
                let known = self.later.get_or_insert_default().entry(Arc::as_ptr(&binder.dispatcher).addr());
                let (place, pauses) = known.or_insert((groups.len(), Pauses::new()));
                (*place, pauses)
            }
            _ => (0, &mut self.pauses),
        };
        if place == groups.len() {
            groups.push(Group { binder: binder.clone(), agents: Agents::None });
        }
        let (agent, paused) = create(&groups[place]);
        if let Some(paused) = paused {
            pauses.push(paused);
        }
        groups[place].agents.push(agent.clone());
        agent
    }

    pub fn take_pauses(&mut self) -> Pauses {
        let mut all = std::mem::take(&mut self.pauses);
        if let Some(later) = self.later.take() {
            let mut later = Vec::from_iter(later.into_values());
            later.sort_unstable_by_key(|&(place, _)| place);
            all.extend(later.into_iter().flat_map(|(_, pauses)| pauses));
        }
        all
    }
}
