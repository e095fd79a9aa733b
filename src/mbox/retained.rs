//! The last value of one type on a retained topic, and the order of its deliveries.
//!
//! Invariants:
//! - A delivery is queued in the same step that changes the value or adds a subscriber, and only the thread that has
//!   the turn takes from the queue. So every subscriber gets values in the order they were retained, and the last one.
//! - A sender waits for the turn, and so delivers its own value before it returns. It leaves that to the holder only
//!   where waiting might never end: it is the holder itself, or the holder's delivery is stuck.
//! - The turn is given up with deliveries queued only if another sender is there to take it.
//! - Payloads and subscribers are dropped outside the lock.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Subscriber;
use super::route::Subscribers;
use crate::message::Envelope;
use crate::sync::{Context, Event, Mutex, Wait, context, wait};
use crate::sys::clock::{Deadline, MILLISECOND};

/// A delivery that takes this long may be waiting for the very thread that waits for its turn.
const STUCK_AFTER: u64 = 100 * MILLISECOND;
/// Even a sender that must not wait for room waits this long for the turn, as it would for a lock.
const SHORTEST_WAIT: u64 = MILLISECOND;
/// How many values the deliveries of one turn may send back here. More than that is a loop that branches.
const MOST_ECHOES: u32 = 1024;

pub enum Delivery {
    Broadcast(Arc<Subscribers>, Envelope),
    Replay(Arc<dyn Subscriber>, Envelope),
}

#[derive(Default)]
struct State {
    value: Option<Envelope>,
    /// Each delivery, with the hops that led to it.
    queue: VecDeque<(Delivery, u32)>,
    /// The number of the thread that has the turn.
    holder: Option<usize>,
    /// How many of the queued deliveries the holder must make before it may pass the turn on.
    owed: usize,
    /// How many it found queued.
    inherited: usize,
    echoes: u32,
    waiting: usize,
    delivered: u64,
}

#[derive(Default)]
pub struct Retained {
    state: Mutex<State>,
    turn_is_free: Event,
    has_waiter: Event,
}

impl Retained {
    /// Calls `change`, under the lock, with the retained value. The delivery that it returns is given to `deliver`, in
    /// order with all others.
    pub fn change(&self, change: impl FnOnce(&mut Option<Envelope>) -> Option<Delivery>, deliver: impl Fn(Delivery)) {
        let me = context::thread_number();
        let mut state = self.state.lock();
        let is_echo = state.holder == Some(me);
        if !is_echo && (state.holder.is_some() || self.turn_is_free.has_overdue()) {
            state.waiting += 1;
            drop(state);
            self.wait_for_turn(me);
            state = self.state.lock();
            state.waiting -= 1;
        }
        let hops = Context::with(|context| context.hops.depth());
        let inherited = state.queue.len();
        let delivery = change(&mut state.value);
        state.queue.extend(delivery.map(|delivery| (delivery, hops)));
        if *state.holder.get_or_insert(me) != me {
            return;
        }
        state.owed = state.queue.len();
        if is_echo {
            state.echoes += u32::from(hops != 0);
        } else {
            (state.inherited, state.echoes) = (inherited, 0);
            drop(state);
            self.take_turn(deliver);
        }
    }

    /// Whether the calling thread is in a loop through this value that has gone on for too long.
    pub fn cuts_loop(&self) -> bool {
        Context::with(|context| {
            if context.hops.depth() == 0 {
                return false;
            }
            let state = self.state.lock();
            let is_looping = state.echoes >= MOST_ECHOES && state.holder == Some(context::thread_number());
            if is_looping {
                context.hops.cut();
            }
            is_looping
        })
    }

    pub fn take_value(&self) -> Option<Envelope> {
        self.state.lock().value.take()
    }

    /// Returns with the turn, or when deliveries have stopped.
    fn wait_for_turn(&self, me: usize) {
        self.has_waiter.notify_all();
        let is_free = |_| self.state.lock().holder.is_none();
        let take = || (*self.state.lock().holder.get_or_insert(me) == me).then_some(());
        let mut seen = None;
        loop {
            let state = self.state.lock();
            if seen.replace(state.delivered) == Some(state.delivered) {
                return;
            }
            // A backlog shows that deliveries are slow and not stuck. Waiting longer then keeps it from growing.
            let patience = Deadline::after(STUCK_AFTER * (1 + state.inherited as u64));
            drop(state);
            let deadline = patience.min(context::send_deadline()).max(Deadline::after(SHORTEST_WAIT));
            let how = Wait::until(deadline).spinning(0).competing(&is_free);
            if wait([&self.turn_is_free], how, take).is_ok() || context::send_deadline().has_passed() {
                return;
            }
        }
    }

    fn take_turn(&self, deliver: impl Fn(Delivery)) {
        let mut has_helped = false;
        let mut state = self.state.lock();
        loop {
            if state.owed == 0 && has_helped && !state.queue.is_empty() {
                // Senders are outrunning this thread, so the next one should be here soon to relieve it.
                drop(state);
                let has_relief = || (self.state.lock().waiting != 0).then_some(());
                let _ = wait([&self.has_waiter], Wait::until(Deadline::after(10 * SHORTEST_WAIT)), has_relief);
                state = self.state.lock();
            }
            if state.owed == 0 && state.waiting == 0 {
                (state.owed, has_helped) = (state.queue.len(), true);
            }
            if state.owed == 0 {
                break;
            }
            let (delivery, hops) = state.queue.pop_front().expect("what is owed is queued");
            state.owed -= 1;
            drop(state);
            Context::with(|context| context.hops.resume(hops, || deliver(delivery)));
            state = self.state.lock();
            state.delivered += 1;
        }
        state.holder = None;
        drop(state);
        self.turn_is_free.notify_one();
        Context::with(|context| context.hops.finish());
    }
}
