//! Counts the messages that enter and leave a chain, which gives it an exact capacity, length and end.
//!
//! Invariants:
//! - A writer reserves before it stores, and a reader releases after it has taken. So the storage never holds more
//!   than `len`, and holds less only while one of them is between its two steps, where it runs no user code.
//! - The tail counts reservations and the head counts releases. Both only grow, and `head <= tail <= head + capacity`.
//! - Closing and reserving change the same word, so nothing is reserved after a close.
//! - Every access to a cursor is SeqCst. It pairs with the fence of a waiter that enlists, and of a writer and a reader
//!   that each move their own cursor and then read the other's, one sees the other.

use crossbeam_utils::CachePadded;

use crate::error::Status;
use crate::sys::sync::{AtomicU64, Counter, SeqCst};

const CLOSED: u64 = 1 << 63;
pub const UNBOUNDED: u64 = CLOSED - 1;

#[derive(Default)]
struct WritersLine {
    tail: AtomicU64,
    /// A lower bound of the head, which spares most writers a look at the readers' line.
    known_head: Counter,
    high_water: Counter,
}

/// The head is the sum of the two, so that releasing an ordinary message also counts it as handled.
#[derive(Default)]
struct ReadersLine {
    handled: AtomicU64,
    set_aside: AtomicU64,
}

pub struct Cursors {
    capacity: u64,
    writers: CachePadded<WritersLine>,
    readers: CachePadded<ReadersLine>,
}

/// Places that must now be filled.
#[derive(Clone, Copy)]
pub struct Reservation {
    first: u64,
    pub count: u64,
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
    #[inline]
    pub fn reserve(&self, wanted: u64) -> Result<Reservation, Status> {
        let line = &*self.writers;
        let backoff = crossbeam_utils::Backoff::new();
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
                return Ok(Reservation { first: tail, count });
            }
            backoff.spin();
        }
    }

    /// Whether a reader may have found the chain empty just before this reservation.
    pub fn ended_emptiness(&self, reservation: Reservation) -> bool {
        self.head() >= reservation.first
    }

    #[inline]
    pub fn release(&self, count: u64, exit: Exit) {
        let cursor = if exit == Exit::Handled { &self.readers.handled } else { &self.readers.set_aside };
        cursor.fetch_add(count, SeqCst);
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
        self.readers.handled.load(SeqCst)
    }

    pub fn high_water(&self) -> u64 {
        self.writers.high_water.get()
    }

    #[inline]
    fn head(&self) -> u64 {
        self.handled() + self.readers.set_aside.load(SeqCst)
    }

    fn tail(&self) -> u64 {
        self.writers.tail.load(SeqCst) & !CLOSED
    }
}
