//! The private queue of a dispatcher's only thread. Its agents message each other through it with no atomic write.
//!
//! Invariant: `CURRENT` is null, or points to a runway in a frame of this thread that is inside `serve`. One thread at
//! a time serves an executor, and each sees all that the one before it did.

use std::cell::{Cell, UnsafeCell};
use std::collections::VecDeque;

use super::{Agent, Demand, Executor, SOLO};
use crate::sync::context;
use crate::sys::blocks::shrink;

/// How many turns ahead a demand is fetched from its sender's cache.
const LOOK_AHEAD: usize = 4;

thread_local! {
    static CURRENT: Cell<*const Runway> = const { Cell::new(std::ptr::null()) };
}

/// Demands in the order of their release.
pub struct Runway {
    executor: *const (),
    /// Spares the deque in the common case, where there is one demand.
    first: Cell<Option<Demand>>,
    later: UnsafeCell<VecDeque<Demand>>,
}

impl Runway {
    pub fn new(executor: &dyn Executor) -> Runway {
        Runway { executor: std::ptr::from_ref(executor).cast(), first: Cell::new(None), later: UnsafeCell::default() }
    }

    /// Runs `body` as the only thread of the executor.
    pub fn serve<R>(&self, body: impl FnOnce() -> R) -> R {
        CURRENT.with(|current| context::with_value(current, self, body))
    }

    /// The calling thread's runway, if it is the agent's.
    #[inline(always)]
    pub(super) fn of<'a>(agent: &Agent) -> Option<&'a Runway> {
        if !agent.has(SOLO) {
            return None;
        }
        // SAFETY: the module's invariant.
        unsafe { CURRENT.get().as_ref() }.filter(|runway| std::ptr::addr_eq(runway.executor, agent.executor()))
    }

    #[inline(always)]
    pub fn push(&self, demand: Demand) {
        // SAFETY: only this thread has the runway, and no other code runs during the borrows.
        unsafe {
            if (*self.first.as_ptr()).is_none() && (*self.later.get()).is_empty() {
                self.first.as_ptr().write(Some(demand));
            } else {
                (*self.later.get()).push_back(demand);
            }
        }
    }

    #[inline(always)]
    pub fn pop(&self) -> Option<Demand> {
        self.first.take().or_else(|| {
            // SAFETY: as in `push`.
            let later = unsafe { &mut *self.later.get() };
            later.get(LOOK_AHEAD).map(Demand::address).into_iter().for_each(Demand::prefetch);
            later.pop_front().inspect(|_| shrink(later))
        })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        // SAFETY: as in `push`.
        unsafe { usize::from((*self.first.as_ptr()).is_some()) + (*self.later.get()).len() }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes in what another thread gave to the executor.
    #[inline]
    pub fn admit(&self, demand: Demand) {
        if let Some(demand) = demand.unless_recall() {
            self.push(demand);
        }
    }
}
