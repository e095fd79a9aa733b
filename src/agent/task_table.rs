//! An agent's tasks and their waits, as plain data. Nothing here runs or drops user code.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use slab::Slab;
use smallvec::SmallVec;

use super::code::Code;
use super::open_request::OpenRequest;
use super::state_tree::Index;
use super::waiter::{Outcome, PREFETCHED, Purpose, STEP_ADDRESSES, Source, WaitKind, Waiter};
use crate::error::Result;
use crate::mbox::{Mbox, SourceId, Subject, TimedRun};
use crate::message::{DrainHold, Envelope, Origin, RawCallback, Type};
use crate::sync::context::address_of;
use crate::sync::{AtomicBool, Cause, Latch, SeqCst, SpinLock};

/// A task's first step, and what the task owns. Dropping it unwinds the task.
pub trait TaskBody: Send + Sync {
    fn start(&self) -> Result;

    /// That of the message that it handles, if it was imported.
    fn origin(&self) -> Option<&Arc<dyn Origin>> {
        None
    }
}

/// What a task does once a wait has ended.
pub type Continuation = RawCallback<Outcome>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskEnd {
    Done,
    Failed,
    /// By its handle, by its parent, or by leaving its state.
    Cancelled,
    /// By a stop, a restart, or the failure of its agent.
    Stopped,
}

/// What a task's handles share with it.
#[derive(Default)]
pub struct TaskStatus {
    /// SeqCst: a step that begins after a cancel has returned sees it.
    pub is_cancelled: AtomicBool,
    /// Its key while it lives, and then how it has ended.
    pub phase: SpinLock<TaskPhase>,
    pub ended: Latch,
}

#[derive(Clone, Copy, Default)]
pub enum TaskPhase {
    #[default]
    Unborn,
    Live(u32),
    Ended(TaskEnd),
}

impl TaskStatus {
    pub fn end(&self, end: TaskEnd) {
        *self.phase.lock() = TaskPhase::Ended(end);
        self.ended.set();
    }
}

/// What a task may still do in a draining stop.
#[derive(Clone, Default)]
pub struct StopAllowance {
    /// When it first waited in the stop.
    pub since: Option<u64>,
    pub waits: u32,
    /// These two count the waits since it had a message in hand.
    pub sends: u32,
    pub other_waits: u32,
    /// Its last wait was for an mchain, and gave no message.
    pub has_received_nothing: bool,
    /// How long it has waited for what a stop does not bring about.
    pub idle_time: u64,
    pub cause: Option<Cause>,
}

/// What most tasks do without.
#[derive(Default)]
pub struct TaskExtras {
    pub children: Vec<u32>,
    pub groups: SmallVec<[ChildGroup; 1]>,
    pub allowance: StopAllowance,
    /// For a root: of the message that it or a descendant has last awaited.
    pub type_in_hand: Option<&'static Type>,
    /// The mboxes and types that it has awaited, with its descendants. Only a root has any.
    pub interests: Vec<(SourceId, &'static Type)>,
    /// The same for the last few mchains, oldest first.
    pub memberships: Vec<(SourceId, Membership)>,
    /// Those of the imported messages that it has last awaited. Only a root has any.
    pub origins: Vec<Arc<dyn Origin>>,
}

impl TaskExtras {
    pub fn group(&mut self, number: u32) -> &mut ChildGroup {
        let place = self.groups.iter().position(|group| group.number == number).unwrap_or_else(|| {
            self.groups.push(ChildGroup { number, size: 0, has_lost_one: false });
            self.groups.len() - 1
        });
        &mut self.groups[place]
    }
}

/// Children that are awaited together.
pub struct ChildGroup {
    pub number: u32,
    pub size: u32,
    /// A stop has ended one of them, so they have no outcome.
    pub has_lost_one: bool,
}

/// Counts a task among the readers of an mchain.
pub type Membership = Arc<dyn Send + Sync>;

#[derive(Default)]
pub struct Task {
    /// `None` during the first step, and for a task that a lone wait has made.
    pub body: Option<Box<dyn TaskBody>>,
    /// With this one's place among its children.
    pub parent: Option<(u32, u32)>,
    pub waits: SmallVec<[u32; 4]>,
    pub status: Option<Arc<TaskStatus>>,
    pub extras: Option<Box<TaskExtras>>,
    /// Leaving this state cancels it.
    pub state: Option<Index>,
    /// Why it is being unwound.
    pub end: Option<TaskEnd>,
    /// Among its parent's children.
    pub group: u32,
    pub depth: u8,
    /// A stop has voided its last wait.
    pub is_cut_short: bool,
    pub in_turn: bool,
    /// For a free root: until when a stop takes it to be working on a message.
    pub in_hand_until: u64,
    /// User code of its own is on the stack, so it cannot be unwound yet.
    pub is_running: bool,
}

impl Task {
    pub fn extras(&mut self) -> &mut TaskExtras {
        self.extras.get_or_insert_default()
    }

    pub fn children(&self) -> &[u32] {
        self.extras.as_ref().map_or(&[], |extras| &extras.children)
    }
}

/// The kinds of wait that need the agent's own state, and all the others.
pub enum Awaited {
    Start,
    /// It has succeeded at once.
    Done,
    Message(SourceId, &'static Type),
    Reply(OpenRequest),
    Children {
        group: u32,
        has_timed_out: bool,
    },
    /// `None` while it is being called.
    Source(Option<Box<dyn Source>>),
}

/// What a wait has during a draining stop.
pub struct WaitInStop {
    #[expect(dead_code, reason = "it is only kept, and dropped after the step that follows the wait")]
    pub hold: Option<DrainHold>,
    pub since: u64,
    /// When to ask whether it may go on.
    pub check_at: u64,
}

pub struct Wait {
    pub awaited: Awaited,
    pub kind: WaitKind,
    /// `None` for a start.
    pub then: Option<Continuation>,
    pub task: u32,
    /// Its place among the task's waits.
    pub place: u32,
    /// Until the wait begins, when the waiter gets it.
    pub unbegun: Option<Box<Purpose>>,
    /// A span until the wait has begun, and then a time.
    pub deadline: u64,
    pub in_stop: Option<Box<WaitInStop>>,
}

/// A place for one wait after another.
pub struct Slot {
    pub waiter: Arc<Waiter>,
    pub wait: Option<Wait>,
}

/// The tasks that await one type from one mbox.
pub struct Receivers {
    pub from: SourceId,
    /// `None` for the direct mbox.
    pub mbox: Option<Box<Subject>>,
    pub ty: &'static Type,
    /// Their waits, oldest first.
    pub waits: VecDeque<u32>,
    /// Messages that found no wait, and that deferring their whole type could not keep. Each has its slots.
    pub kept: VecDeque<(Code, Envelope)>,
    /// How many root tasks have the interest.
    pub interested: usize,
}

/// What most agents with tasks do without.
#[derive(Default)]
pub struct TableExtras {
    pub receivers: Vec<Receivers>,
    pub deferred_types: Vec<&'static Type>,
    pub by_state: Vec<(Index, HashSet<u32>)>,
    pub turn_hold: Option<DrainHold>,
    /// That of the handler which keeps the turn, with the queue that its message came from.
    pub timed_run: Option<Box<(Mbox, TimedRun)>>,
}

/// Doubling would leave up to half of the memory for many tasks unused.
#[inline]
pub fn grow_gently<T>(slab: &mut Slab<T>) {
    if slab.len() == slab.capacity() {
        slab.reserve_exact(1 + slab.len() / 4);
    }
}

pub struct TaskTable {
    pub tasks: Slab<Task>,
    pub slots: Slab<Slot>,
    /// A slot that has no wait, for each value of `in_turn`.
    pub spares: [Option<u32>; 2],
    /// The waits to look at in this job, for each value of `in_turn`.
    pub ready: [VecDeque<u32>; 2],
    /// The root tasks that keep the turn.
    pub turn_holders: SmallVec<[u32; 4]>,
    /// The state that the handler which keeps the turn leads to.
    pub next_state: Option<Index>,
    /// The task whose step is running.
    pub current: Option<u32>,
    pub extras: Option<Box<TableExtras>>,
    pub has_receivers_changed: bool,
    /// A task that kept the turn has not run to its end.
    pub has_holder_given_up: bool,
    /// How many more steps this job may take before new waits have to queue up behind other work.
    pub steps_left: u8,
    /// A call further down the stack will look at what is ready.
    pub is_entered: bool,
    /// The turn is kept by the agent's start.
    pub is_starting: bool,
    /// The turn has been kept past the return of the callback that took it.
    pub is_suspended: bool,
    pub is_in_stop: bool,
}

impl Default for TaskTable {
    fn default() -> TaskTable {
        TaskTable {
            // Most agents have one task, with one wait.
            tasks: Slab::with_capacity(1),
            slots: Slab::with_capacity(1),
            spares: [None; 2],
            ready: Default::default(),
            turn_holders: SmallVec::new(),
            next_state: None,
            current: None,
            extras: None,
            has_receivers_changed: false,
            has_holder_given_up: false,
            steps_left: 0,
            is_entered: false,
            is_starting: false,
            is_suspended: false,
            is_in_stop: false,
        }
    }
}

impl TaskTable {
    pub fn extras(&mut self) -> &mut TableExtras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub fn task(&mut self, key: u32) -> &mut Task {
        &mut self.tasks[key as usize]
    }

    #[inline]
    pub fn wait(&mut self, key: u32) -> &mut Wait {
        self.slots[key as usize].wait.as_mut().expect("the slot has a wait")
    }

    #[inline]
    pub fn is_turn_held(&self) -> bool {
        !self.turn_holders.is_empty()
    }

    /// What the step after a wait reads, outside the agent and the waiter.
    pub fn step_addresses(&self, key: u32) -> [usize; STEP_ADDRESSES] {
        let wait = self.slots[key as usize].wait.as_ref().expect("the slot has a wait");
        let task = &self.tasks[wait.task as usize];
        let source = if let Awaited::Source(Some(source)) = &wait.awaited { address_of(&**source) } else { 0 };
        let frame = wait.then.as_ref().map_or(0, Continuation::data_address);
        let status = task.status.as_deref().map_or(0, address_of);
        // A coroutine's awaiter lies behind the start of its frame.
        [address_of(self), address_of(wait), address_of(task), source, frame.wrapping_sub(PREFETCHED), frame, status]
    }

    #[inline(always)]
    pub fn next_ready(&mut self, in_turn_only: bool) -> Option<u32> {
        let is_held = self.is_turn_held();
        if in_turn_only && !is_held { None } else { self.ready[usize::from(is_held)].pop_front() }
    }

    pub fn root_of(&self, mut key: u32) -> u32 {
        while let Some((parent, _)) = self.tasks[key as usize].parent {
            key = parent;
        }
        key
    }

    /// The task or an ancestor, if its handle has cancelled it.
    #[inline]
    pub fn cancelled_by_handle(&self, mut key: u32) -> Option<u32> {
        loop {
            let task = &self.tasks[key as usize];
            if task.status.as_ref().is_some_and(|status| status.is_cancelled.load(SeqCst)) {
                return Some(key);
            }
            key = task.parent?.0;
        }
    }

    pub fn roots(&self) -> Vec<u32> {
        self.tasks.iter().filter(|(_, task)| task.parent.is_none()).map(|(key, _)| key as u32).collect()
    }

    #[inline]
    pub fn insert(&mut self, mut task: Task) -> u32 {
        grow_gently(&mut self.tasks);
        let key = self.tasks.vacant_key() as u32;
        if let Some((parent, place)) = &mut task.parent {
            let extras = self.task(*parent).extras();
            *place = extras.children.len() as u32;
            extras.children.push(key);
            extras.group(task.group).size += 1;
        } else if task.in_turn {
            self.turn_holders.push(key);
        }
        if let Some(state) = task.state {
            match self.extras().by_state.iter_mut().find(|(known, _)| *known == state) {
                Some((_, tied)) => drop(tied.insert(key)),
                None => self.extras().by_state.push((state, HashSet::from_iter([key]))),
            }
        }
        self.tasks.insert(task) as u32
    }

    /// For a task with no waits and no children.
    #[inline]
    pub fn remove(&mut self, key: u32) -> Task {
        let task = self.tasks.remove(key as usize);
        if let Some((parent, place)) = task.parent {
            let children = &mut self.task(parent).extras().children;
            children.swap_remove(place as usize);
            if let Some(&moved) = children.get(place as usize) {
                self.task(moved).parent = Some((parent, place));
            }
        } else if task.in_turn {
            self.turn_holders.retain(|holder| *holder != key);
        }
        if task.state.is_some() {
            self.extras().by_state.retain_mut(|(_, tied)| !(tied.remove(&key) && tied.is_empty()));
        }
        task
    }

    /// Marks a task and its descendants to be unwound, and lists those that were not marked yet, parents first.
    pub fn mark_to_unwind(&mut self, key: u32, end: TaskEnd, marked: &mut Vec<u32>) {
        let mut pending = vec![key];
        while let Some(key) = pending.pop() {
            let task = self.task(key);
            if task.end.is_none() {
                task.end = Some(end);
                pending.extend(task.children());
                marked.push(key);
            }
        }
    }

    /// A spare slot whose waiter no source holds any more.
    #[inline(always)]
    pub fn take_spare(&mut self, in_turn: bool) -> Option<u32> {
        let key = self.spares[usize::from(in_turn)].take()?;
        if self.slots[key as usize].waiter.try_reopen() {
            return Some(key);
        }
        self.slots.remove(key as usize);
        None
    }

    #[inline(always)]
    pub fn fill_slot(&mut self, key: u32, mut wait: Wait) {
        let waits = &mut self.task(wait.task).waits;
        wait.place = waits.len() as u32;
        waits.push(key);
        let root = &self.tasks[self.root_of(wait.task) as usize];
        self.slots[key as usize].waiter.task.set(root.status.as_deref().map_or(0, address_of) as u64);
        // The slot is empty, so there is nothing to drop.
        std::mem::forget(self.slots[key as usize].wait.replace(wait));
    }

    /// Takes a wait out, with any outcome that nobody took. Only a spare slot `keeps_alarm`.
    #[inline]
    pub fn empty_slot(&mut self, key: u32, keeps_alarm: bool) -> (Wait, Option<Outcome>) {
        let slot = &mut self.slots[key as usize];
        let (wait, spare) =
            (slot.wait.take().expect("it has a wait"), &mut self.spares[usize::from(slot.waiter.in_turn)]);
        let outcome = slot.waiter.end(keeps_alarm && spare.is_none());
        if spare.is_none() {
            *spare = Some(key);
        } else {
            self.slots.remove(key as usize);
        }
        self.unlist_wait(wait.task, wait.place);
        if let Awaited::Message(from, ty) = wait.awaited
            && let Some(Receivers { waits, .. }) = self.receivers_of(from, ty)
            // Messages and timeouts take the oldest, and unwinding the newest.
            && let Some(place) = if waits.back() == Some(&key) { Some(waits.len() - 1) } else { waits.iter().position(|&waiting| waiting == key) }
        {
            waits.remove(place);
            self.has_receivers_changed = true;
        }
        (wait, outcome)
    }

    #[inline(always)]
    pub fn unlist_wait(&mut self, task: u32, place: u32) {
        let waits = &mut self.task(task).waits;
        let last = waits.pop().expect("the wait is listed");
        if let Some(listed) = waits.get_mut(place as usize) {
            *listed = last;
            self.wait(last).place = place;
        }
    }

    /// Returns the task that was running.
    #[inline(always)]
    pub fn begin_step(&mut self, task: u32) -> Option<u32> {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.task(task).is_running = true;
        self.current.replace(task)
    }

    pub fn receivers_of(&mut self, from: SourceId, ty: &'static Type) -> Option<&mut Receivers> {
        self.extras().receivers.iter_mut().find(|receivers| receivers.from == from && receivers.ty == ty)
    }

    /// Whether a task that is alive has ever awaited such a message.
    pub fn is_interested(&self, from: SourceId, ty: &'static Type) -> bool {
        self.extras
            .iter()
            .flat_map(|extras| &extras.receivers)
            .any(|receivers| receivers.from == from && receivers.ty == ty)
    }

    /// Gives the memory of a burst of tasks back.
    #[inline]
    pub fn shrink(&mut self) {
        const FEW: usize = 16;
        if self.tasks.is_empty() && self.tasks.capacity().max(self.slots.capacity()) > FEW {
            let TaskTable { tasks, slots, spares, ready, .. } = TaskTable::default();
            (self.tasks, self.slots, self.spares, self.ready) = (tasks, slots, spares, ready);
        }
    }
}
