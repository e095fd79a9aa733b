//! Switching an agent's state: hooks, listeners and time limits.

use std::sync::Arc;

use super::behaviour::Link;
use super::data::{Agent, Exclusive, HAS_FINISH, HAS_STATES, INACTIVE};
use super::state_tree::{DEFAULT, Index, ListenerFn, StateId, StateSpec, StateTree};
use crate::error::{Result, Status};
use crate::metrics::{Callback, Event, EventKind};
use crate::sys::clock::NEVER;

/// A time limit that has run out.
struct Expiry {
    index: Index,
    /// Which start of the state's timer this is from.
    start: u64,
    next: Index,
    /// Each link, with where its backlog ended.
    backlogs: Option<Vec<(Arc<dyn Link>, u64)>>,
}

impl Expiry {
    fn post(self, agent: &Agent) {
        agent.post(move |_, access| {
            if let Some(access) = access {
                access.expire(self);
            }
        });
    }
}

impl Agent {
    pub fn current_state(&self) -> Result<StateId> {
        self.inspect(|behaviour| Ok(behaviour.states().current_id()))
    }

    pub fn full_state_name(&self, id: StateId) -> Result<String> {
        self.inspect(|behaviour| Ok(behaviour.states().full_name(behaviour.states().index(id)?)))
    }

    /// Whether it is the current state or an ancestor of that.
    pub fn is_in_state(&self, id: StateId) -> Result<bool> {
        self.inspect(|behaviour| Ok(behaviour.states().is_active(behaviour.states().index(id)?)))
    }
}

impl Exclusive<'_> {
    pub fn create_state(&self, spec: StateSpec) -> Result<StateId> {
        if spec.on_exit.is_some() {
            // Leaving the states is part of finish.
            self.mailbox().set(HAS_FINISH);
        }
        self.mailbox().set(HAS_STATES);
        let spec = Arc::new(spec);
        self.states(|states| states.add(&spec)).inspect(|_| self.mailbox().show_new_state(&spec.name))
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
            states.has_actions = true;
            states.at(index).time_limit = (duration < NEVER).then_some((duration, next));
            states.is_active(index)
        });
        if is_active { self.start_time_limit(index) } else { Ok(()) }
    }

    pub fn clear_history(&self, id: StateId) -> Result {
        self.index(id).map(|index| self.states(|states| states.at(index).remembered = None))
    }

    pub fn add_state_listener(&self, listener: Arc<ListenerFn>) {
        self.mailbox().set(HAS_FINISH);
        self.states(|states| states.listeners.push(listener));
    }

    pub(super) fn switch(&self, target: Index) -> Result {
        self.outside_tasks(|| self.switch_with_hooks(target))
    }

    fn switch_with_hooks(&self, target: Index) -> Result {
        if self.mailbox().is(INACTIVE) {
            return Ok(());
        }
        let leaf = self.states(|states| states.leaf_under(target))?;
        if self.states(|states| std::mem::replace(&mut states.is_switching, true)) {
            self.states(|states| states.postponed.push_back(target));
            return Ok(());
        }
        self.move_to(target, leaf);
        while let Some(target) = self.states(|states| states.postponed.pop_front()) {
            let leaf = self.states(|states| states.leaf_under(target));
            self.mailbox().check(None, leaf.map(|leaf| self.move_to(target, leaf)));
        }
        self.states(|states| states.is_switching = false);
        self.update_deferred_types();
        self.resume_feeds();
        Ok(())
    }

    /// After finish and at deactivation, so that the exit hooks run.
    pub(super) fn leave_states(&self) {
        if self.mailbox().is(HAS_STATES) && self.with(|behaviour| behaviour.states().len() > 1) {
            self.mailbox().check(None, self.switch(DEFAULT));
        }
    }

    /// `leaf` is the one that `target` leads to.
    fn move_to(&self, target: Index, leaf: Index) {
        // A state that is active already is not left or entered. Its time limit starts anew, which makes it a watchdog.
        if self.states(|states| target != leaf && states.has_actions && states.is_active(target)) {
            self.mailbox().check(None, self.start_time_limit(target));
        }
        if self.states(|states| states.current == leaf) {
            return self.mailbox().check(None, self.start_time_limit(leaf));
        }
        self.cancel_tasks_outside(leaf);
        if self.states(|states| states.has_actions) {
            self.walk_to(leaf);
            // An exit hook may have spawned one.
            self.cancel_tasks_outside(leaf);
        }
        self.states(|states| states.arrive_at(leaf));
        self.mailbox().show_state(leaf);
        self.announce(leaf);
    }

    /// Sees to the hooks and time limits on the way. A failing hook is the agent's failure, and the walk still completes.
    fn walk_to(&self, leaf: Index) {
        let [left, entered] = self.states(|states| states.route_to(leaf));
        // Asked at each step, because a hook may set the time limit of a later one.
        let has_actions = |&&index: &&Index| self.states(|states| states.at(index).has_actions());
        for &index in left.states().iter().filter(has_actions) {
            self.run_hook(index, "exit", |spec| &spec.on_exit);
            self.cancel_time_limit(index);
        }
        for &index in entered.states().iter().rev().filter(has_actions) {
            self.run_hook(index, "enter", |spec| &spec.on_enter);
            self.mailbox().check(None, self.start_time_limit(index));
        }
    }

    fn run_hook(&self, index: Index, which: &str, choose: impl Fn(&StateSpec) -> &Option<Callback>) {
        let spec = self.states(|states| {
            states.current = index;
            states.at(index).spec.clone()
        });
        if let Some(hook) = choose(&spec) {
            self.mailbox().show_state(index);
            self.mailbox().check(
                None,
                hook().map_err(|error| {
                    error.within(format_args!("the {which} hook of state {:?}", spec.name.to_string_lossy()))
                }),
            );
        }
    }

    fn announce(&self, leaf: Index) {
        let header = &self.mailbox().header;
        if header.env.active_timeline().is_some() {
            self.states(|states| {
                let state = states.at(leaf);
                header.record_state(&state.name_number, &state.spec.name);
            });
        }
        if header.env.is_tracing() {
            let name = self.states(|states| states.current_name());
            header.env.publish(&Event { detail: &name, ..header.event(EventKind::StateChanged, None) });
        }
        for at in 0..self.states(|states| states.listeners.len()) {
            let (listener, id, spec) =
                self.states(|states| (states.listeners[at].clone(), states.current_id(), states.at(leaf).spec.clone()));
            self.mailbox().check(None, listener(id, &spec.name).map_err(|error| error.within("a state listener")));
        }
    }

    fn start_time_limit(&self, index: Index) -> Result {
        self.cancel_time_limit(index);
        let (limit, start) = self.states(|states| (states.at(index).time_limit, states.at(index).timer_starts));
        let Some((duration, next)) = limit else { return Ok(()) };
        let agent = self.mailbox().retain();
        let expire = move || {
            // Like any timer, it is outside a stop.
            if !agent.is_restricted() {
                Expiry { index, start, next, backlogs: None }.post(&agent);
            }
        };
        let timer = self.mailbox().header.env.timers.call_later(duration, Box::new(expire))?;
        self.states(|states| states.at(index).timer = Some(timer));
        Ok(())
    }

    fn cancel_time_limit(&self, index: Index) {
        drop(self.states(|states| {
            states.at(index).timer_starts += 1;
            states.at(index).timer.take()
        }));
    }

    /// Messages that have reached the agent's mchains in time come first, one for each job.
    fn expire(&self, mut expiry: Expiry) {
        if self.states(|states| states.at(expiry.index).timer_starts != expiry.start) {
            return;
        }
        let backlogs = expiry.backlogs.get_or_insert_with(|| {
            let backlog = |(link, _): &(Arc<dyn Link>, _)| (link.clone(), link.backlog().end);
            self.with(|behaviour| behaviour.cold().links.values().map(backlog).collect())
        });
        while let Some((link, end)) = backlogs.last() {
            if link.take_one_before(*end) {
                return expiry.post(self.mailbox());
            }
            backlogs.pop();
        }
        self.mailbox().check(None, self.switch(expiry.next));
    }

    pub(super) fn index(&self, id: StateId) -> Result<Index> {
        self.with(|behaviour| behaviour.states().index(id))
    }

    #[inline]
    fn states<R>(&self, change: impl FnOnce(&mut StateTree) -> R) -> R {
        self.with(|behaviour| change(&mut behaviour.cold().states))
    }
}
