//! The private queue of an executor's only thread. Mailboxes on it message each other with no atomic write, because the
//! thread keeps their gates between jobs: they are *biased* to it. Another thread's first push revokes the bias.
//!
//! Invariant: only the thread that holds a mailbox's local queue starts, uses or ends its bias.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

use super::release::Holder;
use super::{Actor, Mailbox, Permit};
use crate::sync::ThreadBound;
use crate::sys::blocks::shrink;

/// How many turns ahead a permit's job is fetched from its sender's cache.
const LOOK_AHEAD: usize = 4;

pub type LocalQueue<T> = ThreadBound<Permits<T>>;

/// Permits in the order of their release.
pub struct Permits<T: Actor> {
    /// Spares the deque in the common case, where there is one permit.
    first: Cell<Option<Permit<T>>>,
    later: RefCell<VecDeque<Permit<T>>>,
    len: Cell<usize>,
}

impl<T: Actor> Default for Permits<T> {
    fn default() -> Self {
        Permits { first: Cell::new(None), later: RefCell::default(), len: Cell::new(0) }
    }
}

impl<T: Actor> Permits<T> {
    #[inline(always)]
    pub fn push(&self, permit: Permit<T>) {
        if self.len.replace(self.len.get() + 1) == 0 {
            // The place is empty, so there is nothing to drop.
            std::mem::forget(self.first.replace(Some(permit)));
        } else {
            self.later.borrow_mut().push_back(permit);
        }
    }

    #[inline(always)]
    pub fn pop(&self) -> Option<Permit<T>> {
        self.len.set(self.len.get().checked_sub(1)?);
        if let Some(first) = self.first.take() {
            return Some(first);
        }
        let later = &mut *self.later.borrow_mut();
        if let Some(coming) = later.get(LOOK_AHEAD) {
            Permit::<T>::prefetch(coming.address());
        }
        shrink(later);
        later.pop_front()
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.get()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Asks the biased thread to give a mailbox's gate up. The mailbox's backlog waits until it has been applied.
#[must_use]
pub struct Revocation<T: Actor> {
    mailbox: Arc<Mailbox<T>>,
    /// The gate itself, from a permit that ended on another thread.
    holder: Option<Holder<T>>,
}

impl<T: Actor> Revocation<T> {
    /// For a sender that has queued a job behind a biased gate.
    #[cold]
    pub(super) fn send(mailbox: &Mailbox<T>) {
        Revocation { mailbox: mailbox.retain(), holder: None }.apply();
    }

    #[cold]
    pub(super) fn send_back(holder: Holder<T>) {
        Revocation { mailbox: holder.mailbox().retain(), holder: Some(holder) }.apply();
    }

    /// On the biased thread, ends the bias and gets the mailbox moving. Any other thread passes it to the executor.
    pub fn apply(self) {
        let bound = self.mailbox.executor_ref().expect("a mailbox that was biased is bound");
        if !self.mailbox.is_local() {
            return T::revoke(&bound.executor.clone(), self);
        }
        self.mailbox.gate.end_bias();
        let holder = match self.holder {
            // SAFETY: this is the biased thread, and a gate that rests is its own, with the head vacant.
            None if self.mailbox.is_resting.replace(false) => Some(unsafe { Holder::assume(&self.mailbox) }),
            holder => holder,
        };
        if let Some(holder) = holder {
            holder.schedule(&self.mailbox);
        }
    }
}

impl<T: Actor> Mailbox<T> {
    /// For the gate's holder. Returns false if the gate is biased to another thread.
    pub(super) fn try_end_bias(&self) -> bool {
        if self.is_local() {
            self.gate.end_bias();
        }
        !self.gate.is_biased()
    }

    /// Whether the calling thread holds the local queue.
    #[inline(always)]
    fn is_local(&self) -> bool {
        self.executor_ref().and_then(|bound| bound.local.as_deref()).is_some_and(LocalQueue::is_held)
    }
}
