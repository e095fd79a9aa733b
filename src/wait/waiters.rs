//! Lists of those who wait for a condition.
//!
//! Invariant: no wake-up is lost, provided that whoever makes the condition true does so with a SeqCst write or under a
//! lock that the condition reads, and calls a `wake_` method afterwards. The waiter enlists, fences and then rechecks,
//! so one of the two sees the other.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Parker, Patience, scope};
use crate::sys::clock::Deadline;
use crate::sys::sync::{AtomicBool, AtomicUsize, Mutex, SeqCst, fence};

pub trait Wake: Send + Sync {
    /// Called with no lock of the list held.
    fn wake(&self);
}

/// A wake takes the waiter off the list.
#[derive(Default)]
pub struct Waiters {
    /// The length of `list`. SeqCst: pairs with the waker's write to the condition.
    count: AtomicUsize,
    list: Mutex<VecDeque<Arc<dyn Wake>>>,
}

impl Waiters {
    /// Check the condition again afterwards.
    pub fn enlist(&self, waiter: Arc<dyn Wake>) {
        self.edit(|list| list.push_back(waiter));
        // Orders the count before the recheck; pairs with the load in `is_empty`.
        fence(SeqCst);
    }

    /// Returns false if a wake has taken the waiter off already.
    pub fn delist(&self, waiter: &dyn Wake) -> bool {
        let is_it = |listed: &Arc<dyn Wake>| std::ptr::addr_eq(Arc::as_ptr(listed), waiter);
        self.edit(|list| list.iter().rposition(is_it).and_then(|index| list.remove(index))).is_some()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(SeqCst) == 0
    }

    /// Wakes the one that has waited longest.
    #[inline]
    pub fn wake_one(&self) {
        if !self.is_empty() {
            self.wake_first();
        }
    }

    /// Like `wake_one`, unless the list is locked, perhaps by this thread. Whoever holds that lock is awake.
    pub fn try_wake_one(&self) {
        let first = self.list.try_lock().and_then(|mut list| {
            self.count.store(list.len().saturating_sub(1), SeqCst);
            list.pop_front()
        });
        first.into_iter().for_each(|waiter| waiter.wake());
    }

    #[cold]
    fn wake_first(&self) {
        if let Some(waiter) = self.edit(VecDeque::pop_front) {
            waiter.wake();
        }
    }

    #[inline]
    pub fn wake_all(&self) {
        if !self.is_empty() {
            self.edit(std::mem::take).into_iter().for_each(|waiter| waiter.wake());
        }
    }

    fn edit<T>(&self, change: impl FnOnce(&mut VecDeque<Arc<dyn Wake>>) -> T) -> T {
        let mut list = self.list.lock();
        let result = change(&mut list);
        self.count.store(list.len(), SeqCst);
        result
    }
}

/// Sleeps on all of `lists` until `ready` or the deadline, and returns whether it is ready.
///
/// A caller that `wake_one` may have chosen must use what it waited for, or pass the wake on.
pub fn block_until<'a>(
    lists: impl IntoIterator<Item = &'a Waiters> + Clone,
    deadline: Deadline,
    mut ready: impl FnMut() -> bool,
) -> bool {
    let mut parker = None;
    while !ready() {
        if deadline.has_passed() {
            return false;
        }
        scope::before_blocking();
        let parker: &Arc<Parker> = parker.get_or_insert_default();
        lists.clone().into_iter().for_each(|list| list.enlist(parker.clone()));
        if !ready() {
            Patience::sleep(parker, deadline);
        }
        for list in lists.clone() {
            list.delist(&**parker);
        }
    }
    true
}

/// A flag that is set once and can be waited for.
#[derive(Default)]
pub struct Latch {
    /// SeqCst: pairs with the fence in `Waiters::enlist`.
    set: AtomicBool,
    pub waiters: Waiters,
}

impl Latch {
    pub fn set(&self) {
        self.set.store(true, SeqCst);
        self.waiters.wake_all();
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.set.load(SeqCst)
    }

    /// Returns whether it is set.
    pub fn wait(&self, deadline: Deadline) -> bool {
        block_until([&self.waiters], deadline, || self.is_set())
    }
}
