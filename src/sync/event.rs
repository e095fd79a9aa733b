//! Events: queues of those who wait for a condition, and the flags that are built on them.
//!
//! Invariants:
//! - No wake is lost, provided that whoever makes the condition true does so with a SeqCst write, or under a lock that
//!   the check takes, and then notifies. A listener joins, fences and then checks, so one of the two sees the other.
//! - `notify_one` has one wake under way at a time. The listener that got it either joins again and then checks, or
//!   leaves and passes the wake on. So it covers the notifications that were skipped meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AtomicBool, AtomicU8, Mutex, Relaxed, SeqCst, Wait, fence, wait};
use crate::sys::clock::Deadline;

pub trait Wake: Send + Sync {
    /// Called with no lock held.
    fn wake(&self);
}

const HAS_LISTENERS: u8 = 1;
const IS_WAKING: u8 = 2;
const HAS_OVERDUE: u8 = 4;

/// A listener's place in one event's queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListenerKey(u64);

#[derive(Default)]
struct Queue {
    listeners: BTreeMap<ListenerKey, Arc<dyn Wake>>,
    keys_given: u64,
    is_waking: bool,
    /// How many waiters have been passed over for too long.
    overdue: u32,
}

/// A notification takes its listener out of the queue.
#[derive(Default)]
pub struct Event {
    /// Sums the queue up. SeqCst: pairs with the notifier's write to the condition.
    state: AtomicU8,
    /// Boxed, because most events never have a listener.
    queue: Mutex<Option<Box<Queue>>>,
}

impl Event {
    /// Joins at the back, or at the place that the listener had before. Check the condition again afterwards.
    pub fn listen(&self, listener: Arc<dyn Wake>, place: Option<ListenerKey>) -> ListenerKey {
        let key = self.edit(|queue| {
            queue.keys_given += 1;
            let key = place.unwrap_or(ListenerKey(queue.keys_given));
            queue.listeners.insert(key, listener);
            queue.is_waking = false;
            key
        });
        // Orders the change of `state` before the caller's check; pairs with the loads in `notify_`.
        fence(SeqCst);
        key
    }

    /// Returns false if a notification has taken the listener out already.
    pub fn unlisten(&self, key: ListenerKey) -> bool {
        let removed = self.edit(|queue| {
            queue.is_waking = false;
            queue.listeners.remove(&key)
        });
        // As in `listen`, for a caller that checks whether to pass a wake on.
        fence(SeqCst);
        removed.is_some()
    }

    #[inline]
    pub fn has_listeners(&self) -> bool {
        self.state.load(SeqCst) & HAS_LISTENERS != 0
    }

    /// Whether a waiter has been passed over for too long. A newcomer that may wait should then not try to get in
    /// first, and go straight to `wait`. Relaxed: it is only about fairness.
    #[inline]
    pub fn has_overdue(&self) -> bool {
        self.state.load(Relaxed) & HAS_OVERDUE != 0
    }

    pub fn set_overdue(&self, is_overdue: bool) {
        self.edit(|queue| queue.overdue = if is_overdue { queue.overdue + 1 } else { queue.overdue - 1 });
    }

    /// Wakes the thread that has waited longest, unless a wake is under way.
    #[inline]
    pub fn notify_one(&self) {
        if self.state.load(SeqCst) & (HAS_LISTENERS | IS_WAKING) == HAS_LISTENERS {
            self.notify_next();
        }
    }

    /// Wakes the listener that has waited longest, whatever else is under way. Returns whether there was one.
    #[cold]
    pub fn notify_next(&self) -> bool {
        let first = self.edit(|queue| {
            let first = queue.listeners.pop_first();
            queue.is_waking |= first.is_some();
            first
        });
        first.map(|(_, listener)| listener.wake()).is_some()
    }

    #[inline]
    pub fn notify_all(&self) {
        if self.has_listeners() {
            self.wake_all();
        }
    }

    #[cold]
    fn wake_all(&self) {
        self.edit(|queue| std::mem::take(&mut queue.listeners)).into_values().for_each(|listener| listener.wake());
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let queue = queue.get_or_insert_default();
        let result = change(queue);
        let state = (u8::from(!queue.listeners.is_empty()) * HAS_LISTENERS)
            | (u8::from(queue.is_waking) * IS_WAKING)
            | (u8::from(queue.overdue != 0) * HAS_OVERDUE);
        self.state.store(state, SeqCst);
        result
    }
}

/// A flag that is set once, and that any number of threads can wait for.
#[derive(Default)]
pub struct Latch {
    /// SeqCst: pairs with the fence in `Event::listen`.
    is_set: AtomicBool,
    pub event: Event,
}

impl Latch {
    pub fn set(&self) {
        self.is_set.store(true, SeqCst);
        self.event.notify_all();
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    /// Returns whether it is set.
    pub fn wait(&self, deadline: Deadline) -> bool {
        wait([&self.event], Wait::until(deadline), || self.is_set().then_some(())).is_ok()
    }
}

/// A flag that one thread waits for and clears, again and again.
#[derive(Default)]
pub struct Signal(Latch);

impl Signal {
    pub fn raise(&self) {
        self.0.is_set.store(true, SeqCst);
        self.0.event.notify_one();
    }

    /// Returns whether it was raised, and clears it.
    pub fn wait(&self, deadline: Deadline) -> bool {
        self.0.wait(deadline) && self.0.is_set.swap(false, SeqCst)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopLevel {
    Running,
    /// Accepted work still gets done.
    Draining,
    Discarding,
}

/// How far a stop has gone. It interrupts the waits of the handlers that it must end.
#[derive(Default)]
pub struct StopSignal {
    /// SeqCst: pairs with the fence in `Event::listen`.
    level: AtomicU8,
    pub event: Event,
}

impl StopSignal {
    #[inline]
    pub fn level(&self) -> StopLevel {
        match self.level.load(SeqCst) {
            0 => StopLevel::Running,
            1 => StopLevel::Draining,
            _ => StopLevel::Discarding,
        }
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.level() != StopLevel::Running
    }

    /// Never lowers the level.
    pub fn raise(&self, level: StopLevel) {
        if self.level() < level {
            self.level.fetch_max(level as u8, SeqCst);
        }
        self.event.notify_all();
    }
}
