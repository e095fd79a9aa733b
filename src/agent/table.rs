//! An agent's subscriptions, by mbox, type and state.

use std::sync::Arc;

use foldhash::HashMap;

use super::state_tree::Index;
use crate::mbox::SourceId;
use crate::message::{Envelope, RawCallback, Type};
use crate::sync::SpinLock;

/// What a subscription does with its next state.
#[derive(Clone, Copy, PartialEq)]
pub enum Transition {
    Stay,
    /// After the handler, if there is one.
    Switch,
    /// Switches, and looks the message up again.
    Transfer,
}

/// With no type, the catch-all.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub ty: Option<&'static Type>,
    pub source: SourceId,
    pub state: Index,
}

pub struct Subscription {
    /// With none, the message is only consumed.
    pub handler: Option<RawCallback>,
    pub transition: Transition,
    pub next_state: Index,
    pub thread_safe: bool,
    /// The handler writes to the payload.
    pub mutable: bool,
}

impl Subscription {
    /// The handler, if calling it is all there is to do.
    #[inline(always)]
    pub fn plain_handler(&self, is_shared: bool) -> Option<&RawCallback> {
        let is_plain = self.transition == Transition::Stay && !self.thread_safe && !(self.mutable && is_shared);
        if is_plain { self.handler.as_ref() } else { None }
    }
}

/// What a subscription has besides, if its handler takes batches.
#[derive(Clone)]
pub struct BatchRule {
    pub max_count: usize,
    pub max_age: u64,
    /// Where the handler finds the messages that come before the one that it is called with.
    pub earlier: Arc<SpinLock<Vec<Envelope>>>,
}

/// Up to this many are searched one by one.
const FEW: usize = 8;

#[allow(clippy::box_collection, reason = "the box keeps every agent small")]
pub enum Table {
    /// Needs no allocation.
    One((Key, Subscription)),
    Few(Vec<(Key, Subscription)>),
    Many(Box<HashMap<Key, Subscription>>),
}

impl Default for Table {
    fn default() -> Table {
        Table::Few(Vec::new())
    }
}

impl Table {
    #[inline(always)]
    pub fn get(&self, key: Key) -> Option<&Subscription> {
        #[inline(never)]
        fn look_up(entries: &HashMap<Key, Subscription>, key: Key) -> Option<&Subscription> {
            entries.get(&key)
        }
        match self {
            Table::One((only, subscription)) => (*only == key).then_some(subscription),
            Table::Few(entries) => entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1),
            Table::Many(entries) => look_up(entries, key),
        }
    }

    /// The key must be new.
    pub fn insert(&mut self, key: Key, subscription: Subscription) {
        match self {
            Table::Few(entries) if entries.is_empty() => *self = Table::One((key, subscription)),
            Table::Few(entries) if entries.len() < FEW => {
                entries.reserve_exact(1);
                entries.push((key, subscription));
            }
            Table::Many(entries) => drop(entries.insert(key, subscription)),
            _ => {
                *self = match std::mem::take(self) {
                    Table::One(only) => Table::Few(vec![only, (key, subscription)]),
                    few => Table::Many(Box::new(few.into_entries().into_iter().chain([(key, subscription)]).collect())),
                }
            }
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<Subscription> {
        match self {
            Table::One((only, _)) if *only != key => None,
            Table::One(_) => std::mem::take(self).into_entries().pop().map(|entry| entry.1),
            Table::Few(entries) => entries.iter().position(|entry| entry.0 == key).map(|at| entries.swap_remove(at).1),
            Table::Many(entries) => entries.remove(&key),
        }
    }

    /// Destroys the handlers, and keeps the memory of a small table.
    pub fn emptied(self) -> Table {
        let Table::Few(mut entries) = self else { return Table::default() };
        entries.clear();
        Table::Few(entries)
    }

    pub fn any(&self, mut matches: impl FnMut(Key) -> bool) -> bool {
        match self {
            Table::One((only, _)) => matches(*only),
            Table::Few(entries) => entries.iter().any(|entry| matches(entry.0)),
            Table::Many(entries) => entries.keys().any(|&key| matches(key)),
        }
    }

    pub fn has_key(&self, is_wanted: impl Fn(&Key) -> bool) -> bool {
        match self {
            Table::One((only, _)) => is_wanted(only),
            Table::Few(entries) => entries.iter().any(|entry| is_wanted(&entry.0)),
            Table::Many(entries) => entries.keys().any(is_wanted),
        }
    }

    pub fn keys(&self) -> Vec<Key> {
        match self {
            Table::One((only, _)) => vec![*only],
            Table::Few(entries) => entries.iter().map(|entry| entry.0).collect(),
            Table::Many(entries) => entries.keys().copied().collect(),
        }
    }

    fn into_entries(self) -> Vec<(Key, Subscription)> {
        match self {
            Table::One(only) => vec![only],
            Table::Few(entries) => entries,
            Table::Many(entries) => entries.into_iter().collect(),
        }
    }
}
