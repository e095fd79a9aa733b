//! The messages that wait beside an agent's mailbox, as plain data: urgent ones, deferred ones, and an open batch.
//!
//! Invariant: an urgent or deferred job is unclaimed, as in the mailbox. So it keeps its slots, and a ticket's message
//! can still be evicted or replaced.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::code::Code;
use crate::mbox::SourceId;
use crate::message::{Envelope, Type};
use crate::sys::blocks::shrink;
use crate::timer::TimerHandle;

/// A job outside the mailbox. `A` is its agent.
pub struct KeptJob<A> {
    pub agent: A,
    pub code: Code,
    pub carried: Envelope,
}

/// What one agent keeps. Only the holder of its gate changes it.
#[derive(Default)]
pub struct Kept {
    pub deferred: Deferred,
    pub batch: Option<OpenBatch>,
    /// Numbers the batches, so that an earlier one's timeout is ignored.
    pub batches_opened: u64,
}

/// Messages that have been claimed, and that their handler has yet to get.
pub struct OpenBatch {
    pub source: SourceId,
    pub ty: &'static Type,
    pub max_count: usize,
    /// Its handler writes to the payloads.
    pub mutable: bool,
    pub messages: Vec<Envelope>,
    pub timer: Option<TimerHandle>,
}

impl OpenBatch {
    pub fn is_for(&self, source: SourceId, ty: &Type) -> bool {
        self.source == source && self.ty == ty
    }
}

/// The jobs of the types that are deferred, or were until lately.
#[derive(Default)]
pub struct Deferred {
    /// A type is listed while it is deferred or has jobs.
    queues: Vec<TypeQueue>,
    arrivals: u64,
    inherited: Inherited,
}

/// Types, each with whether it is deferred. A message goes by the first of its type and its bases that is here.
#[derive(Default)]
pub struct Inherited(pub SmallVec<[(&'static Type, bool); 4]>);

impl Inherited {
    fn defers(&self, ty: &Type) -> bool {
        let says = |ty: &Type| self.0.iter().find(|entry| entry.0 == ty).map(|entry| entry.1);
        !ty.bases().is_empty() && says(ty).or_else(|| ty.bases().iter().find_map(|base| says(base))) == Some(true)
    }
}

struct TypeQueue {
    ty: &'static Type,
    is_deferred: bool,
    jobs: VecDeque<(Rank, Code, Envelope)>,
    len_after_purge: usize,
}

/// Urgent jobs come first, and then the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_ordinary: bool,
    arrival: u64,
}

impl Deferred {
    /// Defers these types, and those that inherit a deferral.
    pub fn set_types(&mut self, types: &[&'static Type], inherited: Inherited) {
        self.inherited = inherited;
        for &ty in types {
            self.queue(ty);
        }
        self.queues.retain_mut(|queue| {
            queue.is_deferred = types.contains(&queue.ty) || self.inherited.defers(queue.ty);
            queue.is_deferred || !queue.jobs.is_empty()
        });
    }

    /// Whether a job of this type must join the others here.
    pub fn holds(&self, ty: &Type) -> bool {
        self.queues.iter().any(|queue| queue.ty == ty) || self.inherited.defers(ty)
    }

    pub fn is_deferred(&self, ty: &Type) -> bool {
        self.queues.iter().any(|queue| queue.ty == ty && queue.is_deferred) || self.inherited.defers(ty)
    }

    pub fn count(&self, is_counted: impl Fn(&'static Type) -> bool) -> usize {
        self.queues.iter().filter(|queue| is_counted(queue.ty)).map(|queue| queue.jobs.len()).sum()
    }

    /// How many jobs each type has that is deferred and has any.
    pub fn counts(&self) -> Vec<(&'static Type, u64)> {
        let held = self.queues.iter().filter(|queue| queue.is_deferred && !queue.jobs.is_empty());
        held.map(|queue| (queue.ty, queue.jobs.len() as u64)).collect()
    }

    /// Now and then it drops the earlier jobs that `is_void` picks, which a flood of evictions would pile up.
    pub fn push(
        &mut self,
        ty: &'static Type,
        code: Code,
        carried: Envelope,
        mut is_void: impl FnMut(&Envelope) -> bool,
    ) {
        self.arrivals += 1;
        let rank = Rank { is_ordinary: !code.goes_first(), arrival: self.arrivals };
        let queue = self.queue(ty);
        if queue.jobs.len() > 32 + 2 * queue.len_after_purge {
            queue.jobs.retain(|(.., carried)| !is_void(carried));
            queue.len_after_purge = queue.jobs.len();
        }
        queue.jobs.push_back((rank, code, carried));
    }

    /// The job that `pop_released` would give.
    pub fn peek_released(&self) -> Option<(&'static Type, Code)> {
        let queue = &self.queues[self.next_released()?];
        Some((queue.ty, queue.jobs[0].1))
    }

    /// The next job whose type is no longer deferred.
    pub fn pop_released(&mut self) -> Option<(Code, Envelope)> {
        let index = self.next_released()?;
        let queue = &mut self.queues[index];
        let (_, code, carried) = queue.jobs.pop_front()?;
        queue.len_after_purge = queue.len_after_purge.min(queue.jobs.len());
        shrink(&mut queue.jobs);
        if queue.jobs.is_empty() {
            self.queues.swap_remove(index);
        }
        Some((code, carried))
    }

    pub fn take_all(&mut self) -> Vec<(Code, Envelope)> {
        self.set_types(&[], Inherited::default());
        std::iter::from_fn(|| self.pop_released()).collect()
    }

    fn next_released(&self) -> Option<usize> {
        let released = self.queues.iter().enumerate().filter(|(_, queue)| !queue.is_deferred);
        released.filter_map(|(index, queue)| Some((queue.jobs.front()?.0, index))).min().map(|(_, index)| index)
    }

    fn queue(&mut self, ty: &'static Type) -> &mut TypeQueue {
        let index = self.queues.iter().position(|queue| queue.ty == ty).unwrap_or_else(|| {
            let is_deferred = self.inherited.defers(ty);
            self.queues.push(TypeQueue { ty, is_deferred, jobs: VecDeque::new(), len_after_purge: 0 });
            self.queues.len() - 1
        });
        &mut self.queues[index]
    }
}
