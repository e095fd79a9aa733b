//! A FIFO for any number of writers and readers, with an exact capacity, an exact close, batches, and a look at the next
//! item before it is taken.
//!
//! A writer reserves positions by moving the tail, and then fills them. A reader claims filled ones by moving the head,
//! and then empties them. That is one atomic read-modify-write for each. No thread waits for more than a moment for one
//! that is between its two steps: see `detours`.
//!
//! Invariants:
//! - The head and the tail only grow, and `head <= tail <= head + capacity`.
//! - In the ring that a position is reserved in, the head has passed the slot's last lap.
//! - Closing and reserving change the same word, so nothing is reserved after a close.
//! - Every access to the head and the tail is SeqCst. It pairs with the fence in `Event::listen`, and of a writer and a
//!   reader that each move their own cursor and then read the other's, one sees the other.

mod detours;
mod growth;
mod read;
mod ring;
#[cfg(all(test, not(feature = "loom")))]
mod tests;
mod write;

use crossbeam_utils::CachePadded;

use self::detours::Detours;
use self::growth::{HOME_LEN, Span, Spans};
pub use self::read::{Exit, Reader};
use self::ring::Ring;
pub use self::write::Pushed;
use super::{AtomicU64, Counter, SeqCst};

const CLOSED: u64 = 1 << 63;
/// The last span takes no more positions; see `growth`.
const SEALED: u64 = 1 << 62;
/// The last reservation was not in the home ring.
const AWAY: u64 = 1 << 61;
const POSITION: u64 = AWAY - 1;
pub const UNBOUNDED: u64 = POSITION;

/// What a queue holds. The default value stands for no item.
pub trait Item: Default + Send {
    /// What a reader can learn before it takes an item. It should be one word.
    type Tag: Copy + Send;

    fn tag(&self) -> Self::Tag;

    /// Moves the item into an empty `place`, and leaves `self` empty.
    fn transfer(&mut self, place: &mut Self);
}

#[derive(Default)]
struct WritersLine {
    tail: AtomicU64,
    /// A lower bound of the head, which spares most writers a look at the readers' line. Release, Acquire: it passes on
    /// what one writer has learnt from the readers to the others.
    known_head: AtomicU64,
    high_water: Counter,
}

/// What has left and was not set aside is handled, so an ordinary item needs no count of its own.
#[derive(Default)]
struct ReadersLine {
    head: AtomicU64,
    /// Counts void positions too. SeqCst: it grows before the head does, so `handled` is never too high.
    set_aside: AtomicU64,
    /// A lower bound of the tail, which spares a growing queue's readers most looks at the writers' line.
    known_tail: Counter,
    /// The most that `handled` has answered, which keeps it from going back.
    reported: Counter,
}

pub struct Queue<T: Item> {
    capacity: u64,
    home: Ring<T>,
    /// The offset of the home ring's latest span. Relaxed: writers learn of that span through the tail, and a reader with
    /// a wrong offset finds nothing.
    home_offset: AtomicU64,
    /// `None` if the home ring holds the whole capacity.
    spans: Option<Spans<T>>,
    detours: Detours<T>,
    writers: CachePadded<WritersLine>,
    readers: CachePadded<ReadersLine>,
}

impl<T: Item> Queue<T> {
    /// `None` if there is no memory.
    pub fn new(capacity: u64, is_preallocated: bool) -> Option<Queue<T>> {
        let home = Ring::new(if is_preallocated { capacity } else { capacity.min(HOME_LEN) }, true)?;
        let first = Span { base: 0, offset: 0, ring: None, served_at_home: 0 };
        let spans = (home.len() < capacity).then(|| Spans::from_pointee(vec![first]));
        let (home_offset, detours, writers, readers) = Default::default();
        Some(Queue { capacity, home, home_offset, spans, detours, writers, readers })
    }

    /// Returns whether this call closed it.
    pub fn close(&self) -> bool {
        self.writers.tail.fetch_or(CLOSED, SeqCst) & CLOSED == 0
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.writers.tail.load(SeqCst) & CLOSED != 0
    }

    /// Counts items that are being written. It reads the head first, so that 0 was true at some moment of the call.
    #[inline]
    pub fn len(&self) -> u64 {
        let head = self.head();
        (self.tail() - head).min(self.capacity)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads the tail first, so that false was true at some moment of the call.
    pub fn has_room(&self) -> bool {
        self.tail() < self.head() + self.capacity
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn handled(&self) -> u64 {
        let line = &*self.readers;
        line.reported.raise_to(self.head().saturating_sub(line.set_aside.load(SeqCst)));
        line.reported.get()
    }

    pub fn high_water(&self) -> u64 {
        self.writers.high_water.get()
    }

    /// The positions that have left.
    #[inline]
    pub fn head(&self) -> u64 {
        self.readers.head.load(SeqCst)
    }

    /// The positions that have been reserved.
    #[inline]
    pub fn tail(&self) -> u64 {
        self.writers.tail.load(SeqCst) & POSITION
    }
}

impl<T: Item> Drop for Queue<T> {
    fn drop(&mut self) {
        while self.has_item() {
            self.pop(1, &mut (|_| Some(Exit::SetAside), |item, _| drop(item)));
        }
    }
}
