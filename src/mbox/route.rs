//! The subscribers that a topic has for one type.
//!
//! Invariants:
//! - A delivery works on a snapshot, with no lock held. So one that began before `leave` may still reach the
//!   subscriber afterwards.
//! - `published` is empty or current. A change withdraws it and the next delivery publishes it again, so changes copy
//!   nothing while there is no traffic, and deliveries take no lock while there are no changes.
//! - Subscribers are dropped outside the lock.

use std::sync::Arc;

use foldhash::HashMap;

use super::Subscriber;
use super::members::Members;
use crate::error::{Result, Status};
use crate::message::Type;
use crate::metrics::{Hook, Loaded};
use crate::sync::SpinLock;
use crate::sys::blocks;

pub type Subscribers = Members<Arc<dyn Subscriber>>;

#[derive(Default)]
struct State {
    subscribers: Arc<Subscribers>,
    /// Each subscriber's number, by its key.
    numbers: HashMap<usize, u64>,
    joined: u64,
    is_published: bool,
    is_closed: bool,
}

pub struct Route {
    pub ty: &'static Type,
    published: Hook<Subscribers>,
    state: SpinLock<State>,
}

impl Route {
    pub fn new(ty: &'static Type) -> Route {
        Route { ty, published: Hook::default(), state: SpinLock::default() }
    }

    /// Returns the new number of subscribers, or `None` if this is one already.
    pub fn join(&self, subscriber: &Arc<dyn Subscriber>, must_be_alone: bool) -> Result<Option<usize>> {
        let state = &mut *self.state.lock();
        if state.is_closed {
            return Err(Status::Closed.into());
        }
        if state.numbers.contains_key(&subscriber.key()) {
            return Ok(None);
        }
        if must_be_alone && !state.numbers.is_empty() {
            return Err(Status::Exists.because(format_args!("this unique mbox has a subscriber for type {}", self.ty)));
        }
        state.joined += 1;
        let number = state.joined;
        state.numbers.insert(subscriber.key(), number);
        self.edit(state).push(number, subscriber.clone());
        Ok(Some(state.numbers.len()))
    }

    /// Returns the new number of subscribers, or `None` if this was none.
    pub fn leave(&self, subscriber: &dyn Subscriber) -> Option<usize> {
        let mut state = self.state.lock();
        let number = state.numbers.remove(&subscriber.key())?;
        let (removed, count) = (self.edit(&mut state).remove(number), state.numbers.len());
        if let Some(capacity) = blocks::shrunk_capacity(count, state.numbers.capacity()) {
            state.numbers.shrink_to(capacity);
        }
        drop(state);
        drop(removed);
        Some(count)
    }

    /// Lets go of all subscribers, and refuses new ones.
    pub fn close(&self) {
        let mut state = self.state.lock();
        self.published.set(None);
        let removed = std::mem::replace(&mut *state, State { is_closed: true, ..State::default() });
        drop(state);
        drop(removed);
    }

    #[inline]
    pub fn snapshot(&self) -> Loaded<Subscribers> {
        self.published.get().unwrap_or_else(|| self.publish())
    }

    #[cold]
    fn publish(&self) -> Loaded<Subscribers> {
        let mut state = self.state.lock();
        if !state.is_published {
            state.is_published = true;
            self.published.set(Some(state.subscribers.clone()));
        }
        self.published.get().expect("it is withdrawn only under the lock")
    }

    fn edit<'a>(&self, state: &'a mut State) -> &'a mut Subscribers {
        if state.is_published {
            state.is_published = false;
            self.published.set(None);
        }
        Arc::make_mut(&mut state.subscribers)
    }
}
