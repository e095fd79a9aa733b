//! The waiting messages of one type that senders may evict or replace.
//!
//! Such a message lies here until its handler is about to start, and a *ticket* keeps its place in the mailbox. When the
//! gate releases a ticket, its permit `P` is parked here too, and the dispatcher gets a *proxy*, which stands for
//! whichever message is the oldest when it runs. So a flood cannot keep evicting the message that a demand was for, and
//! an evicted message's permit ends at once, and holds up nothing behind it.
//!
//! Invariants:
//! - Messages leave only at the front, and are numbered without gaps.
//! - Each message has a parked permit or a ticket yet to be released. `void_tickets` counts the other tickets, which
//!   are the first to come.
//! - There are at least as many proxies of their kind as parked permits, and never more than were parked at one time.
//! - Senders lock `incoming` and the worker `ready`, so they meet once for each batch. `ready` is locked first.

use std::collections::VecDeque;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;

use crate::sync::SpinLock;
use crate::sys::blocks::{shrink, shrunk_capacity};

/// Numbers start high, so that there is room for messages in front.
const FIRST_NUMBER: u64 = 1 << 40;

pub struct Evictable<M, P> {
    ready: CachePadded<SpinLock<Ready<M, P>>>,
    incoming: CachePadded<SpinLock<Incoming<M>>>,
}

struct Ready<M, P> {
    messages: VecDeque<M>,
    /// The number of the oldest message.
    first: u64,
    parked: VecDeque<P>,
    /// Whether the parked permits are thread-safe. If not, there is only one.
    are_shared: bool,
    /// Exclusive and thread-safe ones.
    proxies: [usize; 2],
    void_tickets: usize,
}

struct Incoming<M> {
    messages: VecDeque<M>,
    next: u64,
    /// The latest message with each key, under the type's limit or the mailbox's. It may have left.
    keys: HashMap<(usize, u64), u64>,
}

/// What is left to do after a ticket's release.
pub enum Parked<P> {
    /// Its message is gone, so end the permit.
    Void(P),
    /// A proxy whose message was evicted will serve.
    Covered,
    NeedsProxy,
}

impl<M, P> Default for Evictable<M, P> {
    fn default() -> Self {
        let (messages, parked) = (VecDeque::new(), VecDeque::new());
        let ready =
            Ready { messages, first: FIRST_NUMBER, parked, are_shared: false, proxies: [0; 2], void_tickets: 0 };
        let incoming = Incoming { messages: VecDeque::new(), next: FIRST_NUMBER, keys: HashMap::default() };
        Evictable { ready: SpinLock::new(ready).into(), incoming: SpinLock::new(incoming).into() }
    }
}

fn present(keys: [Option<u64>; 2]) -> impl Iterator<Item = (usize, u64)> {
    (0..2).filter_map(move |which| Some((which, keys[which]?)))
}

impl<M, P> Evictable<M, P> {
    /// Returns the number for its ticket, or `None` if there is no memory. Only then `message` is not called.
    #[inline(always)]
    pub fn push(&self, keys: [Option<u64>; 2], message: impl FnOnce() -> M) -> Option<u64> {
        let incoming = &mut *self.incoming.lock();
        incoming.messages.try_reserve(1).ok()?;
        let number = incoming.next;
        for key in present(keys) {
            incoming.keys.try_reserve(1).ok()?;
            incoming.keys.insert(key, number);
        }
        incoming.messages.push_back(message());
        incoming.next += 1;
        Some(number)
    }

    /// For a message whose ticket goes ahead of all others. Returns the number for that.
    pub fn push_front(&self, keys: [Option<u64>; 2], message: M) -> u64 {
        let ready = &mut *self.ready.lock();
        ready.messages.push_front(message);
        ready.first -= 1;
        self.incoming.lock().keys.extend(present(keys).map(|key| (key, ready.first)));
        ready.first
    }

    /// Lends `replace` the waiting message that has one of these keys, if there is one.
    #[inline]
    pub fn find<R>(&self, keys: [Option<u64>; 2], replace: impl FnOnce(&mut M) -> R) -> Option<R> {
        present(keys).next()?;
        let (ready, incoming) = (&mut *self.ready.lock(), &mut *self.incoming.lock());
        if incoming.keys.len() as u64 > 4 * (incoming.next - ready.first) + 32 {
            incoming.keys.retain(|_, number| *number >= ready.first);
        }
        let index = present(keys).find_map(|key| incoming.keys.get(&key)?.checked_sub(ready.first))? as usize;
        match index.checked_sub(ready.messages.len()) {
            None => ready.messages.get_mut(index),
            Some(index) => incoming.messages.get_mut(index),
        }
        .map(replace)
    }

    pub fn look_at_oldest<R>(&self, look: impl FnOnce(&M) -> R) -> Option<R> {
        let ready = &mut *self.ready.lock();
        self.refill(ready);
        ready.messages.front().map(look)
    }

    /// Goes on for as long as `visit` returns true.
    pub fn visit_newest_first(&self, visit: impl FnMut(&mut M) -> bool) {
        let (ready, incoming) = (&mut *self.ready.lock(), &mut *self.incoming.lock());
        ready.messages.iter_mut().chain(&mut incoming.messages).rev().all(visit);
    }

    /// Takes the oldest message if `is_needed`, with the permit to end if it had been released.
    pub fn evict(&self, is_needed: impl FnOnce() -> bool) -> Option<(M, Option<P>)> {
        let ready = &mut *self.ready.lock();
        let message = if is_needed() { self.pop(ready) } else { None }?;
        let permit = ready.parked.pop_front();
        ready.void_tickets += usize::from(permit.is_none());
        Some((message, permit))
    }

    /// Returns whether the ticket is void. Then the caller drops it.
    pub fn cancel_if_void(&self, number: u64) -> bool {
        let ready = &mut *self.ready.lock();
        let is_void = number < ready.first && ready.void_tickets != 0;
        ready.void_tickets -= usize::from(is_void);
        is_void
    }

    #[inline]
    pub fn park(&self, permit: P, is_shared: bool) -> Parked<P> {
        let ready = &mut *self.ready.lock();
        if ready.void_tickets != 0 {
            ready.void_tickets -= 1;
            return Parked::Void(permit);
        }
        ready.parked.push_back(permit);
        ready.are_shared = is_shared;
        let proxies = &mut ready.proxies[usize::from(is_shared)];
        if *proxies >= ready.parked.len() {
            return Parked::Covered;
        }
        *proxies += 1;
        Parked::NeedsProxy
    }

    /// Uses a proxy up. `on_claim` frees the message's slots, in step with its leaving.
    #[inline]
    pub fn claim(&self, is_shared: bool, on_claim: impl FnOnce(&M)) -> Option<(M, P)> {
        let ready = &mut *self.ready.lock();
        ready.proxies[usize::from(is_shared)] -= 1;
        let permit = if ready.are_shared == is_shared { ready.parked.pop_front() } else { None }?;
        shrink(&mut ready.parked);
        let message = self.pop(ready).expect("a parked permit has its message");
        on_claim(&message);
        Some((message, permit))
    }

    /// Uses a proxy up to take the newest parked permit back, if that `is_wanted`. Its ticket counts as yet to be
    /// released again.
    pub fn unpark(&self, is_shared: bool, is_wanted: impl FnOnce(&P) -> bool) -> Option<P> {
        let ready = &mut *self.ready.lock();
        if ready.are_shared != is_shared || !is_wanted(ready.parked.back()?) {
            return None;
        }
        ready.proxies[usize::from(is_shared)] -= 1;
        ready.parked.pop_back()
    }

    /// Takes the message of a ticket that is never released, while no permit is parked.
    pub fn redeem(&self) -> Option<M> {
        let ready = &mut *self.ready.lock();
        if ready.void_tickets != 0 {
            ready.void_tickets -= 1;
            return None;
        }
        self.pop(ready)
    }

    #[inline]
    fn pop(&self, ready: &mut Ready<M, P>) -> Option<M> {
        self.refill(ready);
        let message = ready.messages.pop_front()?;
        ready.first += 1;
        if ready.messages.is_empty() && shrunk_capacity(0, ready.messages.capacity()).is_some() {
            self.give_memory_back(ready);
        }
        Some(message)
    }

    #[inline]
    fn refill(&self, ready: &mut Ready<M, P>) {
        if ready.messages.is_empty() {
            std::mem::swap(&mut ready.messages, &mut self.incoming.lock().messages);
        }
    }

    /// Only once the stream has run dry, as it would otherwise need the room again at once.
    #[cold]
    fn give_memory_back(&self, ready: &mut Ready<M, P>) {
        let incoming = &mut *self.incoming.lock();
        if incoming.messages.is_empty() {
            (ready.messages, incoming.messages, incoming.keys) = Default::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays the mailbox and the dispatcher. The reference is a plain list of the waiting messages, each with its key.
    #[test]
    fn agrees_with_a_plain_list_and_keeps_its_proxies_few() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (capacity, is_shared, has_keys) = (random.usize(1..6), random.bool(), random.bool());
            let (store, mut model) = (Evictable::<u32, ()>::default(), VecDeque::<(u32, u64)>::new());
            let (mut tickets, mut permits_out, mut proxies) = (VecDeque::new(), 0, 0);
            for step in 0..400 {
                match if step < 300 { random.u8(..8) } else { random.u8(3..8) } {
                    ..3 => {
                        let key = if has_keys { random.u64(..8) } else { step.into() };
                        let keys = [has_keys.then_some(key), None];
                        let same = model.iter_mut().find(|waiting| waiting.1 == key);
                        let replaced = store.find(keys, |old| std::mem::replace(old, step));
                        assert_eq!(replaced, same.map(|old| std::mem::replace(&mut old.0, step)));
                        if replaced.is_some() {
                            continue;
                        }
                        if let Some((oldest, permit)) = store.evict(|| model.len() == capacity) {
                            assert_eq!(Some(oldest), model.pop_front().map(|oldest| oldest.0));
                            permits_out -= permit.iter().count();
                        }
                        tickets.push_back(store.push(keys, || step).unwrap());
                        model.push_back((step, key));
                    }
                    3 => tickets.retain(|&number| !store.cancel_if_void(number)),
                    4 | 5 if (is_shared || permits_out == 0) && tickets.pop_front().is_some() => {
                        let parked = store.park((), is_shared);
                        permits_out += usize::from(!matches!(parked, Parked::Void(())));
                        proxies += usize::from(matches!(parked, Parked::NeedsProxy));
                    }
                    6.. if proxies != 0 => {
                        let expected = if permits_out == 0 { None } else { model.pop_front() };
                        let claimed = store.claim(is_shared, |_| permits_out -= 1);
                        assert_eq!(claimed.map(|claimed| claimed.0), expected.map(|oldest| oldest.0));
                        proxies -= 1;
                    }
                    _ => {}
                }
                assert!(model.len() <= capacity && (permits_out..=capacity).contains(&proxies), "seed {seed}");
                assert_eq!(store.look_at_oldest(|oldest| *oldest), model.front().map(|oldest| oldest.0));
            }
            assert!(model.is_empty(), "seed {seed} strands {model:?}");
        }
    }
}
