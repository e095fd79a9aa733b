//! A parked message's place among those who wait for room in one queue.
//!
//! The queue wakes one waiter at a time, and relies on that to pass the wake on. A task may be slow to do so, because
//! its agent or its thread is busy, perhaps with a wait for the same room.
//!
//! Invariant: within `GRACE` of its wake, a place is taken again or is given up for the others.

use std::sync::{Arc, Weak};

use crate::mbox::ParkedAt;
use crate::sync::{ListenerKey, Mutex, Wake};
use crate::sys::clock::MILLISECOND;
use crate::timer::TimerHandle;

const GRACE: u64 = MILLISECOND;

#[derive(Default)]
struct State {
    key: Option<ListenerKey>,
    is_listening: bool,
    is_woken: bool,
    is_overdue: bool,
    backup: Option<TimerHandle>,
}

pub struct Place {
    pub queue: Arc<dyn ParkedAt>,
    waiter: Arc<dyn Wake>,
    this: Weak<Place>,
    /// It is taken before the lock of the queue's event.
    state: Mutex<State>,
}

impl Place {
    pub fn new(queue: Arc<dyn ParkedAt>, waiter: Arc<dyn Wake>) -> Arc<Place> {
        Arc::new_cyclic(|this| Place { queue, waiter, this: this.clone(), state: Mutex::default() })
    }

    /// Joins the queue, where it was before. Newcomers queue up behind one that `is_overdue`.
    pub fn listen(self: &Arc<Self>, is_overdue: bool) {
        let (room, mut state) = (self.queue.room(), self.state.lock());
        (state.is_listening, state.is_woken, state.backup) = (true, false, None);
        if is_overdue && !std::mem::replace(&mut state.is_overdue, true) {
            room.set_overdue(true);
        }
        state.key = Some(room.listen(self.clone(), state.key));
        drop(state);
        // The room may have come before this joined.
        self.pass_wake_on();
    }

    pub fn is_woken(&self) -> bool {
        self.state.lock().is_woken
    }

    pub fn leave(&self) {
        self.leave_if(|_| true);
    }

    fn leave_if(&self, wants_to: impl FnOnce(&State) -> bool) {
        let (room, mut state) = (self.queue.room(), self.state.lock());
        let Some(key) = state.key.filter(|_| state.is_listening && wants_to(&state)) else { return };
        (state.is_listening, state.backup) = (false, None);
        if std::mem::take(&mut state.is_overdue) {
            room.set_overdue(false);
        }
        room.unlisten(key);
        drop(state);
        self.pass_wake_on();
    }

    fn pass_wake_on(&self) {
        if self.queue.room().has_listeners() && self.queue.has_room() {
            self.queue.room().notify_one();
        }
    }
}

impl Wake for Place {
    fn wake(&self) {
        let mut state = self.state.lock();
        if !state.is_listening {
            return;
        }
        let this = self.this.clone();
        let give_up = move || this.upgrade().into_iter().for_each(|place| place.leave_if(|state| state.is_woken));
        // With no timers the environment has ended, and nobody else waits either.
        (state.is_woken, state.backup) =
            (true, self.queue.header().env.timers.call_later(GRACE, Box::new(give_up)).ok());
        drop(state);
        self.waiter.wake();
    }
}
