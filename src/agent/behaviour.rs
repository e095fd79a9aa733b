//! What an agent does: the state that its mailbox's gate guards.
//!
//! It is never borrowed while user code runs, because that code may change it. The table of subscriptions is, and so
//! lies apart.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::small_map::SmallMap;
use super::state_tree::{ANY, DEFAULT, Index, StateId, StateTree};
use super::table::{BatchRule, Key, Subscription, Table};
use super::task_table::TaskTable;
use crate::error::Result;
use crate::mbox::{SourceId, Subscriber};
use crate::message::Type;

/// An agent's first and last handlers, and the user data that goes with them.
pub trait Lifecycle: Send + Sync {
    fn start(&self) -> Result;
    fn finish(&self) -> Result;
    fn has_start(&self) -> bool;
    fn has_finish(&self) -> bool;
}

/// What brings an agent the messages of a topic or an mchain.
pub trait Link: Send + Sync {
    /// `key` is the one that the link is kept under.
    fn cut(&self, key: LinkKey, agent: &dyn Subscriber);

    /// Goes on after it has waited for a state that subscribes to it.
    fn resume(&self) {}

    /// Its agent's life has ended. The link keeps its place for the next one.
    fn suspend(&self) {}

    /// The positions of the messages that wait for the agent outside its mailbox.
    fn backlog(&self) -> Range<u64> {
        0..0
    }

    /// In a job of the agent's: handles the next such message if it is before `end`, and returns whether it did.
    fn take_one_before(&self, _end: u64) -> bool {
        false
    }
}

/// A topic is joined for each type, and an mchain once for all.
pub type LinkKey = (SourceId, Option<&'static Type>);

/// The first fields keep the others off the cache lines that senders write to.
#[derive(Default)]
#[repr(C)]
pub struct Behaviour {
    pub lifecycle: Option<Box<dyn Lifecycle>>,
    padding: [u8; 15],
    /// Its finish has begun.
    pub has_finished: bool,
    pub tasks: Option<Box<TaskTable>>,
    pub cold: Option<Box<ColdLocal>>,
}

type States = SmallVec<[Index; 4]>;

/// What an agent with a few handlers on its direct mbox does not pay for.
#[derive(Default)]
pub struct ColdLocal {
    /// Each link, with the state of each subscription that needs it.
    pub links: SmallMap<LinkKey, (Arc<dyn Link>, States)>,
    /// The links to mchains that the current state does not subscribe to.
    pub waiting_feeds: Vec<Arc<dyn Link>>,
    pub states: StateTree,
    /// The changes to the table that wait for the running callback to return. `None` unsubscribes.
    pub pending: HashMap<Key, Option<Subscription>>,
    pub ordering: Option<Box<OrderingRules>>,
}

/// What only an agent that defers types or takes batches needs.
#[derive(Default)]
pub struct OrderingRules {
    /// Each state with a type that it defers.
    pub deferrals: Vec<(Index, &'static Type)>,
    /// For the subscriptions whose handlers take batches.
    pub batch_rules: Vec<(Key, BatchRule)>,
}

impl ColdLocal {
    /// Destroys the content, and keeps the memory.
    pub fn emptied(mut self: Box<Self>) -> Box<Self> {
        *self = ColdLocal::default();
        self
    }
}

impl Behaviour {
    pub fn new(lifecycle: Option<Box<dyn Lifecycle>>) -> Behaviour {
        Behaviour { lifecycle, ..Behaviour::default() }
    }

    #[inline(always)]
    pub fn cold(&mut self) -> &mut ColdLocal {
        #[cold]
        #[inline(never)]
        fn new() -> Box<ColdLocal> {
            Box::default()
        }
        self.cold.get_or_insert_with(new)
    }

    pub fn ordering(&self) -> &OrderingRules {
        static NONE: OrderingRules = OrderingRules { deferrals: Vec::new(), batch_rules: Vec::new() };
        self.cold.as_ref().and_then(|cold| cold.ordering.as_deref()).unwrap_or(&NONE)
    }

    pub fn ordering_mut(&mut self) -> &mut OrderingRules {
        self.cold().ordering.get_or_insert_default()
    }

    #[inline(always)]
    pub fn has_pending(&self) -> bool {
        self.cold.as_ref().is_some_and(|cold| !cold.pending.is_empty())
    }

    #[inline(always)]
    pub fn states(&self) -> &StateTree {
        static NONE: StateTree = StateTree::new();
        self.cold.as_ref().map_or(&NONE, |cold| &cold.states)
    }

    pub fn subscribes_now(&self, chain: SourceId) -> bool {
        let link = self.cold.as_ref().and_then(|cold| cold.links.get(&(chain, None)));
        link.is_some_and(|(_, states)| states.iter().any(|&state| state == ANY || self.states().is_active(state)))
    }

    pub fn all_states(&self) -> Range<Index> {
        0..self.states().len().max(1) as Index
    }

    pub fn index_or_any(&self, id: StateId) -> Result<Index> {
        if id == StateId::ANY { Ok(ANY) } else { self.states().index(id) }
    }

    #[inline(always)]
    pub fn key_in_current_state(&self, source: SourceId, ty: &'static Type) -> Key {
        Key { ty: Some(ty), source, state: self.cold.as_ref().map_or(DEFAULT, |cold| cold.states.current) }
    }

    /// Looks in the current state, its ancestors and the fallback; for the type, each base, and a catch-all.
    #[inline]
    pub fn find<'a>(&self, table: &'a Table, source: SourceId, ty: &'static Type) -> Option<&'a Subscription> {
        let look = |key| table.get(key);
        let in_any_state =
            |ty, source| self.states().active().chain([ANY]).find_map(|state| look(Key { ty, source, state }));
        look(self.key_in_current_state(source, ty))
            .or_else(|| ty.and_bases().find_map(|ty| in_any_state(Some(ty), source)))
            .or_else(|| in_any_state(None, SourceId::DIRECT))
    }
}
