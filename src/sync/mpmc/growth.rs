//! How a queue grows and shrinks with its content. When its home ring is full, it goes on in larger ones, and it returns
//! once the backlog is gone. Only the way through the list of spans costs a count, since the home ring is never freed.
//!
//! Invariants:
//! - The spans are in the order of their bases, and each holds the positions up to the next one's base.
//! - A span is added only while the tail is sealed, with that tail as its base. Any thread may add it, so none waits for
//!   the one that sealed. The next reservation lifts the seal, so the tail never has the same value twice.
//! - A span leaves the list once the head has passed it, and its ring is freed by the last thread that was using it.

use std::sync::Arc;

#[cfg(not(feature = "loom"))]
pub use arc_swap::ArcSwap;

use super::ring::Ring;
use super::{AWAY, Item, POSITION, Queue, SEALED};
use crate::error::Status;
use crate::sync::SeqCst;
#[cfg(feature = "loom")]
pub use crate::sync::loom::ArcSwap;

/// The slots of a growing queue's home ring, and the fewest of any other. The models use tiny rings.
pub const HOME_LEN: u64 = if cfg!(feature = "loom") { 1 } else { 8 };
pub const SMALL_LEN: u64 = if cfg!(feature = "loom") { 1 } else { 128 };
/// A small ring serves this many positions before it is given up, and a reader that never catches up looks this often
/// whether a ring has become too large.
const SHRINK_INTERVAL: u64 = if cfg!(feature = "loom") { 1 } else { 1024 };

/// Positions that lie in one ring.
pub struct Span<T: Item> {
    pub base: u64,
    /// Taken from a position, it gives the number of positions that the ring has served before.
    pub offset: u64,
    /// `None` for the home ring.
    pub ring: Option<Arc<Ring<T>>>,
    /// The positions that the home ring has served before this span.
    pub served_at_home: u64,
}

impl<T: Item> Clone for Span<T> {
    fn clone(&self) -> Self {
        Span { ring: self.ring.clone(), ..*self }
    }
}

/// Never empty.
pub type Spans<T> = ArcSwap<Vec<Span<T>>>;

impl<T: Item> Queue<T> {
    #[inline(always)]
    pub(super) fn ring_of<'a>(&'a self, span: &'a Span<T>) -> &'a Ring<T> {
        span.ring.as_deref().unwrap_or(&self.home)
    }

    /// How many positions from `tail` on fit into the last span.
    pub(super) fn free_in(&self, last: &Span<T>, head: u64, tail: u64) -> u64 {
        let in_use_from = if last.ring.is_some() { head.max(last.base) } else { head };
        (in_use_from + self.ring_of(last).len()).saturating_sub(tail)
    }

    /// Takes one step towards room for `count` more items. `word` is the tail at which `last` seemed to have none.
    #[cold]
    pub(super) fn grow(&self, spans: &Spans<T>, last: &Span<T>, word: u64, count: u64) -> Result<(), Status> {
        let (tail, head) = (word & POSITION, self.refresh_known_head());
        if last.base >= tail || (word & SEALED == 0 && self.free_in(last, head, tail) != 0) {
            return Ok(());
        }
        let ring = Ring::new(SMALL_LEN.max(tail.saturating_sub(head) + count), false).ok_or(Status::NoResources)?;
        self.add_span(spans, word, Some(Arc::new(ring)));
        Ok(())
    }

    /// Ends the last span at the tail `word` and adds another, unless `word` is stale or another thread adds one first.
    fn add_span(&self, spans: &Spans<T>, word: u64, ring: Option<Arc<Ring<T>>>) {
        if self.writers.tail.compare_exchange(word, word | SEALED, SeqCst, SeqCst).is_err() {
            return;
        }
        spans.rcu(|list| {
            let (base, last, mut list) = (word & POSITION, &list[list.len() - 1], list.to_vec());
            if last.base < base {
                let served_at_home = if last.ring.is_none() { base - last.offset } else { last.served_at_home };
                let offset = if ring.is_none() { base - served_at_home } else { base };
                list.push(Span { base, offset, ring: ring.clone(), served_at_home });
            }
            list
        });
    }

    /// After a read from `list`: lets go of the spans that have been read, and leaves a ring that is mostly unused.
    #[inline(always)]
    pub(super) fn shrink(&self, spans: &Spans<T>, list: &[Span<T>]) {
        let head = self.head();
        let may_shrink = match list {
            [_, second, ..] => second.base <= head,
            [Span { ring: Some(ring), base, offset, .. }]
                if ring.len() > SMALL_LEN || head - base >= SHRINK_INTERVAL =>
            {
                head.is_multiple_of(SHRINK_INTERVAL) || ring.place(head, *offset).peek().is_none()
            }
            _ => false,
        };
        if may_shrink {
            self.shrink_now(spans, head);
        }
    }

    #[cold]
    fn shrink_now(&self, spans: &Spans<T>, head: u64) {
        let word = self.writers.tail.load(SeqCst);
        let (list, len) = (spans.load(), (word & POSITION) - head);
        let last = &list[list.len() - 1];
        if word & AWAY != 0 && last.base < head {
            let slots = self.ring_of(last).len();
            if 2 * len <= HOME_LEN && (slots > SMALL_LEN || head - last.base >= SHRINK_INTERVAL) {
                self.add_span(spans, word, None);
            } else if slots > SMALL_LEN
                && len <= slots / 8
                && let Some(ring) = Ring::new(SMALL_LEN, false)
            {
                self.add_span(spans, word, Some(Arc::new(ring)));
            }
        }
        let first_unread = |list: &[Span<T>]| list.iter().rposition(|span| span.base <= self.head()).unwrap_or(0);
        if first_unread(&spans.load()) != 0 {
            spans.rcu(|list| list[first_unread(list)..].to_vec());
        }
    }
}
