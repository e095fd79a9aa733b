//! What an agent shows of itself to dumps, which read it from any thread, and on stderr.

use std::sync::Arc;

use super::data::{Agent, HAS_DEFERRALS, HAS_LIMITS, INACTIVE};
use super::state_tree::{DEFAULT, Index};
use super::table::Table;
use super::waiter::{WaitKind, Waiter};
use crate::mbox::{MboxHeader, SourceId, Subject};
use crate::message::Type;
use crate::sync::Context;
use crate::sync::context::address_of;
use crate::sync::running::{self, Awaited, InProgress, Start, TypeName, Waiting, Work};
use crate::sys::clock;

const _: () = assert!(align_of::<Agent>() >= running::OWNER_ALIGNMENT);

/// A wait of one of an agent's tasks.
#[derive(Clone, Copy, PartialEq)]
pub struct Suspended {
    pub waiting: Waiting,
    pub since: u64,
    /// It holds the agent's other messages up.
    pub keeps_turn: bool,
    /// Addresses that stand for its root task, if that has a handle, and for the task that it awaits; or 0.
    pub task: usize,
    pub awaited_task: usize,
}

impl Agent {
    /// The same for each of a supervised agent's lives.
    pub fn subject(&self) -> Subject {
        self.direct_mbox().subject()
    }

    pub fn has_had_tasks(&self) -> bool {
        self.turn.get().is_some()
    }

    /// Call it with no lock held. A task that waits for its children is shown by their waits.
    pub fn suspended(&self) -> Vec<Suspended> {
        let show = |waiter: Arc<Waiter>| {
            let (purpose, since) = waiter.purpose()?;
            let what = match purpose.kind {
                WaitKind::Start | WaitKind::Children => return None,
                WaitKind::Time => Awaited::Time,
                WaitKind::Reply => Awaited::Reply,
                WaitKind::Room => Awaited::Room,
                WaitKind::Message | WaitKind::Mchain => Awaited::Message,
                WaitKind::Descriptor => Awaited::Descriptor,
                WaitKind::Blocking => Awaited::Blocking,
                WaitKind::Coop => Awaited::CoopEnd,
                WaitKind::Task => Awaited::Task,
            };
            Some(Suspended {
                waiting: Waiting { what, target: purpose.other, ty: purpose.ty.map(|ty| &ty.name) },
                since,
                keeps_turn: waiter.in_turn,
                task: waiter.task.get() as usize,
                awaited_task: if what == Awaited::Task { waiter.awaited_task.get() as usize } else { 0 },
            })
        };
        self.waiters().into_iter().filter_map(show).collect()
    }

    /// How many messages of each type are deferred now.
    pub fn deferred(&self) -> Vec<(&'static Type, u64)> {
        if !self.is(HAS_DEFERRALS) {
            return Vec::new();
        }
        let mut counts = self.kept(|kept| kept.deferred.counts());
        for (ty, count) in counts.iter_mut().filter(|_| self.is(HAS_LIMITS)) {
            // The tickets of evicted messages stay for a while.
            let limits = self.limits().applied_to(ty);
            let bounds = limits.iter().flatten().map(|limit| limit.rule.capacity());
            *count = bounds.fold(*count, u64::min);
        }
        counts
    }

    /// Shows the calling thread as running a job of this agent.
    #[inline(always)]
    pub(super) fn begin_job(&self, context: &Context, work: Work, ty: TypeName) -> InProgress {
        running::begin(context, address_of(self), work, ty, || self.start_of_job())
    }

    /// Likewise for a blocking function.
    pub fn show_blocking_call(&self) -> InProgress {
        Context::with(|context| {
            running::resume(context);
            self.begin_job(context, Work::Blocking, None)
        })
    }

    #[inline(never)]
    fn start_of_job(&self) -> Start {
        let env = &self.header.env;
        if env.simulation.is_none() {
            return Start::Coarse(clock::coarse_now());
        }
        if let Some(tell) = env.on_virtual_job.get() {
            tell();
        }
        Start::Exact(env.now())
    }

    /// Whether it is in an exclusive handler of this type, which may be suspended.
    pub fn is_handling(&self, ty: &'static Type) -> bool {
        self.progress.running.load() == Some(ty) || (self.has_had_tasks() && self.turn_type() == Some(ty))
    }

    /// For a message from `header` that has no handler in the current state. One that came through a topic had one when
    /// it was sent.
    #[cold]
    pub(super) fn warn_if_never_handled(
        &self,
        table: &Table,
        header: &MboxHeader,
        source: SourceId,
        ty: &'static Type,
    ) {
        let is_fed = !std::ptr::eq(header, &self.header);
        if self.is(INACTIVE) || (source != SourceId::DIRECT && !is_fed) {
            return;
        }
        header.env.warn_of_unhandled(ty, || {
            if table.has_key(|key| key.ty.is_none() || (key.ty == Some(ty) && key.source == source)) {
                return None;
            }
            let from = if is_fed { format!(" from {}", header.subject()) } else { String::new() };
            Some(format!("{} handles it{from} in no state", self.direct_mbox().subject()))
        });
    }

    pub(super) fn show_new_state(&self, name: &std::ffi::CStr) {
        self.cold().states.get_or_init(Box::default).names.lock().push(name.to_string_lossy().into());
    }

    #[inline]
    pub(super) fn show_state(&self, index: Index) {
        if let Some(states) = self.cold.get().and_then(|cold| cold.states.get()) {
            states.current.set(index.into());
        }
    }

    /// `None` for an agent that uses no states.
    pub fn state_name(&self) -> Option<String> {
        let states = self.cold.get()?.states.get()?;
        let index = states.current.get() as usize;
        Some(if index == DEFAULT as usize { "default".into() } else { states.names.lock()[index - 1].to_string() })
    }

    /// The address of the agent's executor and the most threads that it can have, if that is known.
    pub fn threads(&self) -> Option<(usize, usize)> {
        let executor = &*self.executor_ref()?.executor;
        Some((address_of(executor), executor.most_threads()?))
    }
}
