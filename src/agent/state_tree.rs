//! An agent's hierarchical states, as plain data.
//!
//! Between switches the current state is a leaf. During one it is the state whose hook is running.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use crate::error::{Result, Status, at_most};
use crate::mbox::SourceId;
use crate::metrics::Callback;
use crate::metrics::timeline::NameNumber;
use crate::timer::TimerHandle;

pub const MAX_STATE_DEPTH: usize = 16;

/// Unique in the process, so that another agent's state is an error and not a wrong guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateId(pub u64);

impl StateId {
    pub const DEFAULT: StateId = StateId(0);
    /// In a subscription: the fallback for whatever state has no handler.
    pub const ANY: StateId = StateId(u64::MAX);
}

/// A state's place in its agent's list.
pub type Index = u32;
pub const DEFAULT: Index = 0;
pub const ANY: Index = Index::MAX;

pub type ListenerFn = dyn Fn(StateId, &CStr) -> Result + Send + Sync;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum History {
    #[default]
    None,
    Shallow,
    Deep,
}

#[derive(Default)]
pub struct StateSpec {
    pub name: CString,
    pub parent: Option<StateId>,
    /// Its parent enters it when it has no history.
    pub initial: bool,
    pub history: History,
    pub on_enter: Option<Callback>,
    pub on_exit: Option<Callback>,
}

#[derive(Default)]
pub struct State {
    id: u64,
    pub spec: Arc<StateSpec>,
    pub name_number: NameNumber,
    parent: Option<Index>,
    /// The number of its ancestors.
    level: usize,
    has_children: bool,
    initial: Option<Index>,
    /// The substate that its history leads to.
    pub remembered: Option<Index>,
    /// How long it may last, and the state that follows.
    pub time_limit: Option<(u64, Index)>,
    pub timer: Option<TimerHandle>,
    /// Counts the starts of its time limit, so that a timeout from an earlier one is ignored.
    pub timer_starts: u64,
}

impl State {
    /// Whether entering or leaving it takes any work.
    pub fn has_actions(&self) -> bool {
        self.spec.on_enter.is_some() || self.spec.on_exit.is_some() || self.time_limit.is_some()
    }
}

/// Some of a leaf's lineage, innermost first.
#[derive(Default)]
pub struct Path {
    states: [Index; MAX_STATE_DEPTH],
    len: usize,
}

impl Path {
    pub fn states(&self) -> &[Index] {
        &self.states[..self.len]
    }
}

/// Empty until the agent uses states; then the default state comes first, and ids ascend.
#[derive(Default)]
pub struct StateTree {
    list: Vec<State>,
    pub current: Index,
    pub is_switching: bool,
    has_history: bool,
    /// Some state has a hook, or has had a time limit.
    pub has_actions: bool,
    /// Switches that hooks and listeners asked for.
    pub postponed: VecDeque<Index>,
    pub listeners: Vec<Arc<ListenerFn>>,
}

impl StateTree {
    pub const fn new() -> StateTree {
        StateTree {
            list: Vec::new(),
            current: DEFAULT,
            is_switching: false,
            has_history: false,
            has_actions: false,
            postponed: VecDeque::new(),
            listeners: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    #[inline]
    pub fn at(&mut self, index: Index) -> &mut State {
        if self.list.is_empty() {
            self.add_default();
        }
        &mut self.list[index as usize]
    }

    #[cold]
    fn add_default(&mut self) {
        let spec = Arc::new(StateSpec { name: c"default".into(), ..StateSpec::default() });
        self.list.push(State { spec, ..State::default() });
    }

    pub fn index(&self, id: StateId) -> Result<Index> {
        match self.list.binary_search_by_key(&id.0, |state| state.id) {
            Ok(index) => Ok(index as Index),
            Err(_) if id == StateId::DEFAULT => Ok(DEFAULT),
            Err(_) => Err(Status::Invalid.because("the state is not one of this agent's")),
        }
    }

    pub fn current_id(&self) -> StateId {
        StateId(self.list.get(self.current as usize).map_or(0, |state| state.id))
    }

    /// Empty for an agent that uses no states.
    pub fn current_name(&self) -> String {
        self.list.get(self.current as usize).map(|state| state.spec.name.to_string_lossy().into()).unwrap_or_default()
    }

    /// The names of its ancestors and its own, joined by dots.
    pub fn full_name(&self, state: Index) -> String {
        let name =
            |index: Index| self.list.get(index as usize).map_or("default".into(), |it| it.spec.name.to_string_lossy());
        let mut names: Vec<_> = self.lineage(state).map(name).collect();
        names.reverse();
        names.join(".")
    }

    /// The current state and its ancestors, innermost first.
    pub fn active(&self) -> impl Iterator<Item = Index> {
        self.lineage(self.current)
    }

    /// A state and its ancestors, innermost first.
    pub fn lineage(&self, state: Index) -> impl Iterator<Item = Index> {
        std::iter::successors(Some(state), |&index| self.list.get(index as usize)?.parent)
    }

    pub fn is_active(&self, index: Index) -> bool {
        self.active().any(|active| active == index)
    }

    pub fn add(&mut self, spec: &Arc<StateSpec>) -> Result<StateId> {
        self.at(DEFAULT);
        let (parent, index) = (spec.parent.map(|parent| self.index(parent)).transpose()?, self.list.len() as Index);
        let mut level = 0;
        if let Some(parent) = parent {
            level = self.at(parent).level + 1;
            at_most("the depth of a state", level + 1, MAX_STATE_DEPTH)?;
            if parent == self.current || parent == DEFAULT {
                return Err(Status::Invalid.because("the current state and the default state take no new substate"));
            }
            let parent = self.at(parent);
            if spec.initial && parent.initial.is_some() {
                return Err(
                    Status::Exists.because(format_args!("state {:?} has an initial substate", parent.spec.name))
                );
            }
            parent.has_children = true;
            if spec.initial {
                parent.initial = Some(index);
            }
        } else if spec.initial {
            return Err(Status::Invalid.because("an initial substate needs a parent"));
        }
        let state = State { id: SourceId::unique().0, spec: spec.clone(), parent, level, ..State::default() };
        self.has_history |= spec.history != History::None;
        self.has_actions |= state.has_actions();
        self.list.push(state);
        Ok(StateId(self.at(index).id))
    }

    /// The leaf that a switch to this state leads to.
    pub fn leaf_under(&mut self, mut index: Index) -> Result<Index> {
        while self.at(index).has_children {
            let state = self.at(index);
            let lacks_initial =
                || Status::Invalid.because(format_args!("state {:?} has no initial substate", state.spec.name));
            index = state.remembered.or(state.initial).ok_or_else(lacks_initial)?;
        }
        Ok(index)
    }

    /// The states that a switch to another leaf leaves, and those that it enters.
    pub fn route_to(&self, leaf: Index) -> [Path; 2] {
        let (mut paths, mut ends) = ([Path::default(), Path::default()], [Some(self.current), Some(leaf)]);
        while ends[0] != ends[1] {
            // The deeper end climbs, until the two meet at the common ancestor or above the top.
            let levels = ends.map(|end| end.map(|index| self.list[index as usize].level));
            let side = usize::from(levels[1] > levels[0]);
            let (path, index) = (&mut paths[side], ends[side].expect("the deeper end is a state"));
            path.states[path.len] = index;
            path.len += 1;
            ends[side] = self.list[index as usize].parent;
        }
        paths
    }

    /// Makes the leaf the current state, and records it in its ancestors' histories.
    pub fn arrive_at(&mut self, leaf: Index) {
        self.current = leaf;
        let mut child = leaf;
        while self.has_history
            && let Some(parent) = self.at(child).parent
        {
            let state = self.at(parent);
            state.remembered = match state.spec.history {
                History::None => None,
                History::Shallow => Some(child),
                History::Deep => Some(leaf),
            };
            child = parent;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reference names each state by its whole path from the top, and keeps a log of the leaves that were visited.
    #[test]
    fn agrees_with_paths_and_a_log_of_visits() {
        for seed in 0..200 {
            let (mut random, mut tree) = (fastrand::Rng::with_seed(seed), StateTree::new());
            let (mut ids, mut paths) = (vec![StateId::DEFAULT], vec![vec![DEFAULT]]);
            let mut histories = vec![History::None];
            for index in 1..random.u32(2..14) {
                let parent = Some(random.usize(..ids.len())).filter(|&parent| parent != 0);
                let above = parent.map_or(Vec::new(), |parent| paths[parent].clone());
                let initial =
                    parent.is_some() && !paths.iter().any(|path| path.len() > above.len() && path.starts_with(&above));
                let history = [History::None, History::Shallow, History::Deep][random.usize(..3)];
                let spec =
                    StateSpec { parent: parent.map(|parent| ids[parent]), initial, history, ..StateSpec::default() };
                ids.push(tree.add(&Arc::new(spec)).unwrap());
                paths.push([above, vec![index]].concat());
                histories.push(history);
            }
            let mut visits = vec![&paths[0]];
            for _ in 0..40 {
                let target = random.usize(..ids.len());
                let mut path = &paths[target];
                while let Some(first_child) =
                    paths.iter().find(|other| other.len() > path.len() && other.starts_with(path))
                {
                    let last_visit = visits.iter().rev().find(|visit| visit.starts_with(path));
                    path = match (histories[path[path.len() - 1] as usize], last_visit) {
                        (History::Shallow, Some(visit)) => &paths[visit[path.len()] as usize],
                        (History::Deep, Some(visit)) => visit,
                        _ => first_child,
                    };
                }
                let leaf = tree.index(ids[target]).and_then(|index| tree.leaf_under(index)).unwrap();
                let from = visits[visits.len() - 1];
                let common = from.iter().zip(path).take_while(|(a, b)| a == b).count();
                for (actual, whole) in tree.route_to(leaf).iter().zip([from, path]) {
                    assert!(actual.states().iter().eq(whole[common..].iter().rev()), "seed {seed}");
                }
                tree.arrive_at(leaf);
                assert!(tree.active().eq(path.iter().rev().copied()), "seed {seed}");
                assert_eq!((tree.current_id(), tree.is_active(target as Index)), (ids[leaf as usize], true));
                visits.push(path);
            }
        }
    }
}
