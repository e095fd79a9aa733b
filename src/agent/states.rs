//! Hierarchical states.
//!
//! Between switches the current state is a leaf. During one it is the state whose hook is running.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::Arc;

use super::behaviour::Behaviour;
use super::{Agent, Editor, INACTIVE};
use crate::error::{Result, Status, at_most};
use crate::mbox::SourceId;
use crate::metrics::{Callback, Event, EventKind};
use crate::sys::clock::NEVER;
use crate::timer::TimerHandle;

pub const MAX_STATE_DEPTH: usize = 16;

/// Unique in the process, so that another agent's state is an error and not a wrong guess.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StateId(pub u64);

impl StateId {
    pub const DEFAULT: StateId = StateId(0);
    /// In a subscription: the fallback for whatever state has no handler.
    pub const ANY: StateId = StateId(u64::MAX);
}

/// A state's place in its agent's list.
pub type Index = u32;
pub(super) const DEFAULT: Index = 0;
pub(super) const ANY: Index = Index::MAX;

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

struct State {
    id: StateId,
    spec: Arc<StateSpec>,
    parent: Option<Index>,
    /// The number of its ancestors.
    level: u8,
    has_hooks: bool,
    has_children: bool,
    initial: Option<Index>,
    remembered: Option<Index>,
    time_limit: Option<(u64, Index)>,
    timer: Option<TimerHandle>,
    /// Counts the armings, so that a timeout from an earlier one is ignored.
    arming: u64,
}

impl State {
    fn new(id: StateId, spec: Arc<StateSpec>, parent: Option<Index>, level: u8) -> State {
        State {
            id,
            has_hooks: spec.on_enter.is_some() || spec.on_exit.is_some(),
            spec,
            parent,
            level,
            has_children: false,
            initial: None,
            remembered: None,
            time_limit: None,
            timer: None,
            arming: 0,
        }
    }
}

/// Innermost first.
#[derive(Default)]
struct Path {
    states: [Index; MAX_STATE_DEPTH],
    len: usize,
}

/// Empty until the agent uses states; then the default state comes first, and ids ascend.
#[derive(Default)]
pub(super) struct States {
    list: Vec<State>,
    current: Index,
    switching: bool,
    /// Some state has a history.
    remembers: bool,
    /// Some state has a hook, or has had a time limit.
    has_duties: bool,
    /// Switches that hooks and listeners asked for.
    postponed: VecDeque<Index>,
    listeners: Vec<Arc<ListenerFn>>,
}

impl States {
    #[inline]
    pub fn current(&self) -> Index {
        self.current
    }

    #[inline]
    fn at(&mut self, index: Index) -> &mut State {
        &mut self.list[index as usize]
    }

    #[cold]
    fn add_default(&mut self) {
        let spec = StateSpec { name: c"default".into(), ..StateSpec::default() };
        self.list.push(State::new(StateId::DEFAULT, Arc::new(spec), None, 0));
    }

    /// The states that a switch to another leaf leaves, and those that it enters.
    fn route_to(&self, leaf: Index) -> [Path; 2] {
        let (mut paths, mut ends) = ([Path::default(), Path::default()], [Some(self.current), Some(leaf)]);
        while ends[0] != ends[1] {
            let states = ends.map(|end| end.map(|index| (index, &self.list[index as usize])));
            let deepest = states.iter().flatten().map(|(_, state)| state.level).max();
            for side in 0..2 {
                if let Some((index, state)) = states[side].filter(|(_, state)| Some(state.level) == deepest) {
                    paths[side].states[paths[side].len] = index;
                    paths[side].len += 1;
                    ends[side] = state.parent;
                }
            }
        }
        paths
    }

    /// A state and its ancestors, innermost first.
    fn lineage(&self, index: Index) -> impl Iterator<Item = Index> {
        std::iter::successors(Some(index), |&index| self.list.get(index as usize)?.parent)
    }

    fn leaf_under(&mut self, mut index: Index) -> Result<Index> {
        while self.at(index).has_children {
            let state = self.at(index);
            let lacks_initial =
                || Status::Invalid.because(format_args!("state {:?} has no initial substate", state.spec.name));
            index = state.remembered.or(state.initial).ok_or_else(lacks_initial)?;
        }
        Ok(index)
    }

    fn remember(&mut self, leaf: Index) {
        let mut child = leaf;
        while let Some(parent) = self.at(child).parent {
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

impl Behaviour {
    fn states(&self) -> &[State] {
        self.more.as_ref().map_or(&[], |more| &more.states.list)
    }

    fn current_state(&self) -> Option<&State> {
        self.states().get(self.more.as_ref()?.states.current as usize)
    }

    pub fn all_states(&self) -> Range<Index> {
        0..self.states().len().max(1) as Index
    }

    /// Innermost first.
    pub fn active_states(&self) -> impl Iterator<Item = Index> {
        let current = self.more.as_ref().map_or(DEFAULT, |more| more.states.current);
        std::iter::successors(Some(current), |&index| self.states().get(index as usize)?.parent)
    }

    /// Empty for an agent that uses no states.
    pub fn state_name(&self) -> String {
        self.current_state().map(|state| state.spec.name.to_string_lossy().into()).unwrap_or_default()
    }

    pub fn index(&self, id: StateId) -> Result<Index> {
        match self.states().binary_search_by_key(&id.0, |state| state.id.0) {
            Ok(index) => Ok(index as Index),
            Err(_) if id == StateId::DEFAULT => Ok(DEFAULT),
            Err(_) => Err(Status::Invalid.because("the state is not one of this agent's")),
        }
    }

    pub fn index_or_any(&self, id: StateId) -> Result<Index> {
        if id == StateId::ANY { Ok(ANY) } else { self.index(id) }
    }
}

impl Agent {
    pub fn current_state(&self) -> Result<StateId> {
        self.inspect(|behaviour| Ok(behaviour.current_state().map_or(StateId::DEFAULT, |state| state.id)))
    }

    /// Whether it is the current state or an ancestor of that.
    pub fn is_in_state(&self, id: StateId) -> Result<bool> {
        self.inspect(|behaviour| {
            behaviour.index(id).map(|index| behaviour.active_states().any(|active| active == index))
        })
    }
}

impl Editor<'_> {
    pub fn create_state(&self, spec: StateSpec) -> Result<StateId> {
        let spec = Arc::new(spec);
        let parent = spec.parent.map(|parent| self.index(parent)).transpose()?;
        self.states(|states| {
            let (id, index) = (StateId(SourceId::unique().0), states.list.len() as Index);
            if let Some(parent) = parent {
                at_most("the depth of a state", usize::from(states.at(parent).level) + 2, MAX_STATE_DEPTH)?;
                if parent == states.current || parent == DEFAULT {
                    return Err(Status::Invalid.because("the current state and the default state take no new substate"));
                }
                let parent = states.at(parent);
                if spec.initial && parent.initial.is_some() {
                    return Err(
                        Status::Exists.because(format_args!("state {:?} has an initial substate", parent.spec.name))
                    );
                }
                parent.has_children = true;
                parent.initial = parent.initial.or(spec.initial.then_some(index));
            } else if spec.initial {
                return Err(Status::Invalid.because("an initial substate needs a parent"));
            }
            let state = State::new(id, spec.clone(), parent, parent.map_or(0, |parent| states.at(parent).level + 1));
            states.remembers |= spec.history != History::None;
            states.has_duties |= state.has_hooks;
            states.list.push(state);
            Ok(id)
        })
    }

    /// From a hook or a listener, the switch follows the one in progress.
    pub fn switch_to(&self, id: StateId) -> Result {
        self.check_is_active()?;
        self.switch(self.index(id)?)
    }

    /// A `duration` of never removes the limit. On an active state the time starts anew.
    pub fn set_time_limit(&self, id: StateId, duration: u64, next: StateId) -> Result {
        let (index, next) = (self.index(id)?, self.index(next)?);
        if duration == 0 {
            return Err(Status::Invalid.because("a state's time limit is 0"));
        }
        let is_active = self.states(|states| {
            states.has_duties = true;
            states.at(index).time_limit = (duration < NEVER).then_some((duration, next));
            states.lineage(states.current).any(|active| active == index)
        });
        if is_active { self.arm(index) } else { Ok(()) }
    }

    pub fn clear_history(&self, id: StateId) -> Result {
        self.index(id).map(|index| self.states(|states| states.at(index).remembered = None))
    }

    pub fn add_state_listener(&self, listener: Arc<ListenerFn>) {
        self.states(|states| states.listeners.push(listener));
    }

    pub(super) fn switch(&self, target: Index) -> Result {
        if self.agent.has(INACTIVE) {
            return Ok(());
        }
        let leaf = self.states(|states| states.leaf_under(target))?;
        if self.states(|states| std::mem::replace(&mut states.switching, true)) {
            self.states(|states| states.postponed.push_back(target));
            return Ok(());
        }
        self.move_to(leaf);
        while let Some(leaf) = self.states(|states| states.postponed.pop_front().map(|next| states.leaf_under(next))) {
            self.agent.check(None, leaf.map(|leaf| self.move_to(leaf)));
        }
        self.states(|states| states.switching = false);
        Ok(())
    }

    /// After finish and at deactivation, so that the exit hooks run.
    pub(super) fn leave_states(&self) {
        if self.with(|behaviour| behaviour.states().len() > 1) {
            self.agent.check(None, self.switch(DEFAULT));
        }
    }

    fn move_to(&self, leaf: Index) {
        if self.states(|states| states.current == leaf) {
            // Nothing is left or entered, but the time limit starts anew, which makes the state a watchdog.
            return self.agent.check(None, self.arm(leaf));
        }
        if self.states(|states| states.has_duties) {
            self.walk_to(leaf);
        }
        self.states(|states| {
            states.current = leaf;
            if states.remembers {
                states.remember(leaf);
            }
        });
        self.announce(leaf);
    }

    /// Sees to the hooks and time limits on the way. A failing hook is the agent's failure, and the walk still completes.
    fn walk_to(&self, leaf: Index) {
        let [left, entered] = self.states(|states| states.route_to(leaf));
        // Asked at each step, because a hook may set the time limit of a later one.
        let has_duties = |&&index: &&Index| {
            self.states(|states| states.at(index).has_hooks || states.at(index).time_limit.is_some())
        };
        for &index in left.states[..left.len].iter().filter(has_duties) {
            self.disarm(index);
            self.run_hook(index, |spec| &spec.on_exit);
            // The hook may have set the limit again.
            self.disarm(index);
        }
        for &index in entered.states[..entered.len].iter().rev().filter(has_duties) {
            self.run_hook(index, |spec| &spec.on_enter);
            self.agent.check(None, self.arm(index));
        }
    }

    fn run_hook(&self, index: Index, choose: impl Fn(&StateSpec) -> &Option<Callback>) {
        let spec = self.states(|states| {
            states.current = index;
            let spec = &states.at(index).spec;
            choose(spec).is_some().then(|| spec.clone())
        });
        if let Some(hook) = spec.as_deref().and_then(|spec| choose(spec).as_ref()) {
            self.agent.check(None, hook());
        }
    }

    fn announce(&self, leaf: Index) {
        let header = &self.agent.header;
        if header.env.is_tracing() {
            let name = self.with(|behaviour| behaviour.state_name());
            header.env.publish(&Event { detail: &name, ..header.event(EventKind::StateChanged, None) });
        }
        for at in 0..self.states(|states| states.listeners.len()) {
            let (listener, id, spec) =
                self.states(|states| (states.listeners[at].clone(), states.at(leaf).id, states.at(leaf).spec.clone()));
            self.agent.check(None, listener(id, &spec.name));
        }
    }

    fn arm(&self, index: Index) -> Result {
        self.disarm(index);
        let (limit, arming) = self.states(|states| (states.at(index).time_limit, states.at(index).arming));
        let Some((duration, next)) = limit else { return Ok(()) };
        let agent = self.agent.retain();
        let expire = move || {
            agent.post_errand(move |_, editor| editor.into_iter().for_each(|editor| editor.expire(index, arming, next)))
        };
        let timer = self.agent.header.env.timers.call_later(duration, Box::new(expire))?;
        self.states(|states| states.at(index).timer = Some(timer));
        Ok(())
    }

    fn disarm(&self, index: Index) {
        drop(self.states(|states| {
            states.at(index).arming += 1;
            states.at(index).timer.take()
        }));
    }

    fn expire(&self, index: Index, arming: u64, next: Index) {
        if self.states(|states| states.at(index).arming == arming) {
            self.agent.check(None, self.switch(next));
        }
    }

    fn index(&self, id: StateId) -> Result<Index> {
        self.with(|behaviour| behaviour.index(id))
    }

    #[inline]
    fn states<R>(&self, change: impl FnOnce(&mut States) -> R) -> R {
        self.with(|behaviour| {
            let states = &mut behaviour.more().states;
            if states.list.is_empty() {
                states.add_default();
            }
            change(states)
        })
    }
}
