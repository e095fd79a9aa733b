//! Counts the messages that enter and leave a chain, which gives it an exact capacity, length and end.
//!
//! Invariants:
//! - The tail counts reservations, and the head the messages that have left. Both only grow, and
//!   `head <= tail <= head + capacity`.
//! - A message that is set aside is counted as such before `copied` passes it, so `handled` is never too high.
//! - The head moves before a message is copied out. `copied` follows it, and the next claim waits for
//!   that. Waiting after a claim instead would queue readers up behind each one that loses its processor.
//! - Closing and reserving change the same word, so nothing is reserved after a close.
//! - Every access to the head and the tail is SeqCst. It pairs with the fence of a waiter that enlists, and of a
//!   writer and a reader that each move their own cursor and then read the other's, one sees the other.

use std::ops::Range;

use crossbeam_utils::CachePadded;

use crate::error::Status;
use crate::sync::{Acquire, AtomicU64, Backoff, Counter, Release, SeqCst};

const CLOSED: u64 = 1 << 63;
pub const UNBOUNDED: u64 = CLOSED - 1;
/// A writer that has found the chain not empty leaves the readers' line alone for this many messages.
const LOOK_INTERVAL: u64 = 64;

#[derive(Default)]
struct WritersLine {
    tail: AtomicU64,
    /// A lower bound of the head, which spares most writers a look at the readers' line.
    known_head: Counter,
    high_water: Counter,
    /// A lower bound of `copied`. Release, Acquire: it passes on what one writer has seen to the others.
    known_copied: AtomicU64,
    /// The next position at which to look whether the chain is empty.
    next_look: Counter,
}

/// What has left and was not set aside is handled, so that an ordinary message needs no count of its own.
#[derive(Default)]
struct ReadersLine {
    head: AtomicU64,
    /// Release, Acquire: from each reader to the next, and to the writers that reuse their places.
    copied: AtomicU64,
    set_aside: AtomicU64,
    /// A lower bound of the tail, which spares most readers a look at the writers' line.
    known_tail: Counter,
    /// The most that `handled` has answered, which keeps it from going back.
    reported: Counter,
}

pub struct Cursors {
    capacity: u64,
    writers: CachePadded<WritersLine>,
    readers: CachePadded<ReadersLine>,
}

/// Places that must now be filled.
pub struct Reservation {
    first: u64,
    count: u64,
    /// The places before this one are free, or reserved.
    end_of_room: u64,
}

impl Reservation {
    #[inline(always)]
    pub fn positions(&self) -> Range<u64> {
        self.first..self.first + self.count
    }

    /// The free places that lie `distance` beyond the reserved ones.
    #[inline(always)]
    pub fn ahead(&self, distance: u64) -> Range<u64> {
        self.first + distance..self.end_of_room.min(self.first + self.count + distance)
    }
}

/// Why messages leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Handled,
    /// To be dropped, or to be counted once their fate is known.
    SetAside,
}

impl Cursors {
    pub fn new(capacity: u64) -> Cursors {
        Cursors { capacity, writers: CachePadded::default(), readers: CachePadded::default() }
    }

    /// Reserves as many of `wanted` places as are free, or fails with `Full` or `Closed`.
    #[inline(always)]
    pub fn reserve(&self, wanted: u64) -> Result<Reservation, Status> {
        let line = &*self.writers;
        let backoff = Backoff::new();
        loop {
            let tail = line.tail.load(SeqCst);
            if tail & CLOSED != 0 {
                return Err(Status::Closed);
            }
            // A head that is ahead of `tail` means that `tail` is stale, and then the exchange fails.
            let (mut len, mut count) = (tail.saturating_sub(line.known_head.get()), wanted);
            // The high-water mark is within the capacity, so below it there is neither a record nor a refusal.
            if len.saturating_add(wanted) > line.high_water.get() {
                let head = self.head();
                line.known_head.set(head);
                len = tail.saturating_sub(head);
                count = wanted.min(self.capacity.saturating_sub(len));
                if count == 0 {
                    return Err(Status::Full);
                }
            }
            if line.tail.compare_exchange(tail, tail + count, SeqCst, SeqCst).is_ok() {
                line.high_water.raise_to(len + count);
                return Ok(Reservation { first: tail, count, end_of_room: tail - len + self.capacity });
            }
            backoff.spin();
        }
    }

    /// Whether a reader may have found the chain empty just before this reservation.
    pub fn ended_emptiness(&self, reservation: &Reservation) -> bool {
        self.head() >= reservation.first
    }

    /// For a writer: whether all messages before its own are copied out. It may answer no without looking.
    #[inline(always)]
    pub fn seems_all_copied(&self, reservation: &Reservation) -> bool {
        let (next_look, position) = (&self.writers.next_look, reservation.first);
        if position < next_look.get() {
            return false;
        }
        // A later writer's message may be copied in place of an earlier one, so the count tells only if there is none.
        let is_copied = self.readers.copied.load(Acquire) == position && self.tail() == reservation.positions().end;
        if !is_copied {
            next_look.set(position + LOOK_INTERVAL);
        }
        is_copied
    }

    /// Claims the next position if it has been reserved, and returns it.
    #[inline(always)]
    pub fn claim_reserved(&self) -> Option<u64> {
        let known_tail = &self.readers.known_tail;
        let is_reserved = |head| {
            head < known_tail.get() || {
                let tail = self.tail();
                known_tail.set(tail);
                head < tail
            }
        };
        self.claim(|head| is_reserved(head).then_some((1, Exit::Handled))).map(|(first, _)| first)
    }

    /// Finishes a claim of `first` after taking `count` messages, all but the last of them to be handled.
    #[inline(always)]
    pub fn finish_run(&self, first: u64, count: u64, last: Exit) {
        if last == Exit::SetAside {
            self.readers.set_aside.fetch_add(1, SeqCst);
        }
        if count > 1 {
            self.readers.head.fetch_add(count - 1, SeqCst);
        }
        self.finish(first + count);
    }

    /// Moves the head past as many messages as `choose` finds there. Returns the first one's position, and the count.
    #[inline(always)]
    pub fn claim(&self, mut choose: impl FnMut(u64) -> Option<(u64, Exit)>) -> Option<(u64, u64)> {
        let (line, backoff) = (&*self.readers, Backoff::new());
        loop {
            let head = self.head();
            if line.copied.load(Acquire) != head {
                backoff.snooze();
                continue;
            }
            let Some((count, exit)) = choose(head) else { if self.head() == head { return None } else { continue } };
            if exit == Exit::SetAside {
                line.set_aside.fetch_add(count, SeqCst);
            }
            if line.head.compare_exchange(head, head + count, SeqCst, SeqCst).is_ok() {
                return Some((head, count));
            }
            if exit == Exit::SetAside {
                line.set_aside.fetch_sub(count, SeqCst);
            }
            backoff.spin();
        }
    }

    /// The claimed messages, which end at `end`, have been copied out.
    #[inline(always)]
    pub fn finish(&self, end: u64) {
        self.readers.copied.store(end, Release);
    }

    /// For a writer: returns once the messages before `end`, which have all been claimed, are copied out.
    #[inline(always)]
    pub fn make_sure_copied(&self, end: u64) {
        if self.writers.known_copied.load(Acquire) < end {
            self.writers.known_copied.store(self.wait_until_copied(end), Release);
        }
    }

    #[cold]
    fn wait_until_copied(&self, end: u64) -> u64 {
        let backoff = Backoff::new();
        loop {
            match self.readers.copied.load(Acquire) {
                copied if copied >= end => return copied,
                _ => backoff.snooze(),
            }
        }
    }

    /// Returns whether this call closed it.
    pub fn close(&self) -> bool {
        self.writers.tail.fetch_or(CLOSED, SeqCst) & CLOSED == 0
    }

    pub fn is_closed(&self) -> bool {
        self.writers.tail.load(SeqCst) & CLOSED != 0
    }

    pub fn is_drained(&self) -> bool {
        self.is_closed() && self.len() == 0
    }

    /// Reads the head first, so that 0 was true at some moment of the call.
    pub fn len(&self) -> u64 {
        let head = self.head();
        (self.tail() - head).min(self.capacity)
    }

    /// Reads the tail first, so that 0 was true at some moment of the call.
    pub fn room(&self) -> u64 {
        let tail = self.tail();
        self.capacity.saturating_sub(tail.saturating_sub(self.head()))
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn handled(&self) -> u64 {
        let (copied, reported) = (self.readers.copied.load(Acquire), &self.readers.reported);
        reported.raise_to(copied.saturating_sub(self.readers.set_aside.load(SeqCst)));
        reported.get()
    }

    pub fn high_water(&self) -> u64 {
        self.writers.high_water.get()
    }

    #[inline]
    pub fn head(&self) -> u64 {
        self.readers.head.load(SeqCst)
    }

    pub fn tail(&self) -> u64 {
        self.writers.tail.load(SeqCst) & !CLOSED
    }
}
