//! A queue's readers.

use super::ring::{COUNTS_AHEAD, Ring};
use super::{Item, Queue};
use crate::sync::{Backoff, Relaxed, SeqCst};

/// How an item that leaves is counted.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Exit {
    Handled,
    /// Not at all: it is to be dropped, or its taker counts it later.
    SetAside,
}

/// Takes items from a queue.
pub trait Reader<T: Item> {
    /// How the item is to be counted, or `None` if it stays. It may also be asked about items that others then get.
    fn choose(&mut self, tag: T::Tag) -> Option<Exit>;

    fn consume(&mut self, item: T, exit: Exit);
}

impl<T: Item, A: FnMut(T::Tag) -> Option<Exit>, B: FnMut(T, Exit)> Reader<T> for (A, B) {
    #[inline(always)]
    fn choose(&mut self, tag: T::Tag) -> Option<Exit> {
        self.0(tag)
    }

    #[inline(always)]
    fn consume(&mut self, item: T, exit: Exit) {
        self.1(item, exit);
    }
}

impl<T: Item> Queue<T> {
    /// Takes up to `most` items, and returns how many. One that is set aside is taken alone. It returns 0 also if the
    /// writer of the next one has not finished: see `has_item`.
    #[inline(always)]
    pub fn pop(&self, most: u64, reader: &mut impl Reader<T>) -> u64 {
        let backoff = Backoff::new();
        loop {
            let head = self.head();
            let mut count = self.pop_from(&self.home, self.home_offset.load(Relaxed), head, most, reader);
            if count == 0 && self.may_be_elsewhere(head) {
                count = self.pop_elsewhere(head, most, reader);
            }
            if count != 0 || self.head() == head {
                return count;
            }
            backoff.spin();
        }
    }

    #[inline(always)]
    fn pop_from(&self, ring: &Ring<T>, offset: u64, head: u64, most: u64, reader: &mut impl Reader<T>) -> u64 {
        let Some(tag) = ring.place(head, offset).peek() else { return 0 };
        let Some(exit) = reader.choose(tag) else { return 0 };
        let mut end = head + 1;
        while end - head < most
            && exit == Exit::Handled
            && let Some(tag) = ring.place(end, offset).peek()
            && reader.choose(tag) == Some(exit)
        {
            end += 1;
        }
        if !self.claim(head, end, exit) {
            return 0;
        }
        ring.place(end + COUNTS_AHEAD, offset).prefetch_count_to_write();
        for position in head..end {
            // SAFETY: the item was seen in this place, and then claimed by this thread alone.
            unsafe {
                ring.place(position, offset).read(
                    #[inline(always)]
                    |item| reader.consume(item, exit),
                )
            };
        }
        end - head
    }

    /// Whether the item at the head may be spilled, or in another ring.
    #[inline(always)]
    fn may_be_elsewhere(&self, head: u64) -> bool {
        let known_tail = &self.readers.known_tail;
        if self.spans.is_some() && known_tail.get() <= head {
            known_tail.set(self.tail());
        }
        head < known_tail.get() || self.has_detours()
    }

    #[inline(never)]
    fn pop_elsewhere(&self, head: u64, most: u64, reader: &mut impl Reader<T>) -> u64 {
        let Some(spans) = &self.spans else { return self.pop_spilled(head, reader) };
        let list = spans.load();
        let Some(span) = list.iter().rfind(|span| span.base <= head) else { return 0 };
        let count = match self.pop_from(self.ring_of(span), span.offset, head, most, reader) {
            0 => self.pop_spilled(head, reader),
            count => count,
        };
        self.shrink(spans, &list);
        count
    }

    /// Moves the head, unless another thread has.
    #[inline(always)]
    pub(super) fn claim(&self, head: u64, end: u64, exit: Exit) -> bool {
        let line = &*self.readers;
        if exit == Exit::SetAside {
            line.set_aside.fetch_add(end - head, SeqCst);
        }
        let is_claimed = line.head.compare_exchange(head, end, SeqCst, SeqCst).is_ok();
        if exit == Exit::SetAside && !is_claimed {
            line.set_aside.fetch_sub(end - head, SeqCst);
        }
        is_claimed
    }

    /// Whether a finished item is at the head, after passing the positions of preempted writers. If not, the queue was
    /// empty at some moment of the call.
    #[inline]
    pub fn has_item(&self) -> bool {
        !self.is_empty() && self.peek().is_some()
    }

    /// The tag of the next item. `None` means what false does from `has_item`.
    pub fn peek(&self) -> Option<T::Tag> {
        let backoff = Backoff::new();
        loop {
            let head = self.head();
            if head == self.tail() {
                return None;
            }
            let look = || self.peek_in_ring(head).or_else(|| self.peek_spilled(head));
            let mut tag = look();
            if tag.is_none() {
                Backoff::spin_until(|| {
                    tag = look();
                    tag.is_some() || self.head() != head
                });
            }
            match tag {
                _ if self.head() != head => {}
                Some(tag) => return Some(tag),
                None => self.void(head, &backoff),
            }
        }
    }

    /// For a position that the caller has seen reserved.
    pub(super) fn peek_in_ring(&self, position: u64) -> Option<T::Tag> {
        let at_home = self.home.place(position, self.home_offset.load(Relaxed)).peek();
        let (None, Some(spans)) = (at_home, &self.spans) else { return at_home };
        let list = spans.load();
        let span = list.iter().rfind(|span| span.base <= position)?;
        self.ring_of(span).place(position, span.offset).peek()
    }
}
