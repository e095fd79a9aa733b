//! A queue's writers.

use super::growth::Spans;
use super::ring::{COUNTS_AHEAD, Ring};
use super::{AWAY, CLOSED, Item, POSITION, Queue, SEALED};
use crate::error::Status;
use crate::sync::{Acquire, Backoff, Relaxed, Release, SeqCst};
use crate::sys::membarrier;

/// Bounds what a preempted writer holds reserved.
const LONGEST_RESERVATION: u64 = 256;
/// How many positions ahead a writer fetches a slot from the readers' cache.
const LOOK_AHEAD: u64 = 6;

/// What one push did.
#[derive(Clone, Copy)]
pub struct Pushed {
    /// The first position that it reserved.
    pub first: u64,
    /// How many items it stored. This is 0 if a reader would not wait for the first.
    pub count: u64,
}

/// The room that a writer has seen, and has yet to reserve.
#[derive(Clone, Copy)]
struct Room {
    /// The tail with its flags.
    word: u64,
    /// A lower bound.
    head: u64,
    count: u64,
}

impl<T: Item> Queue<T> {
    /// Moves `item` in, or leaves it if the count is 0. Fails with `Full`, `Closed` or `NoResources`.
    #[inline(always)]
    pub fn push(&self, item: &mut T) -> Result<Pushed, Status> {
        self.push_from(item, 1, &mut T::transfer)
    }

    /// Has `fill` make up to `wanted` items in empty places, and fails like `push`. If it makes one more than is
    /// stored, that one is put into the empty `surplus`.
    #[inline(always)]
    pub fn push_many(&self, wanted: u64, surplus: &mut T, mut fill: impl FnMut(&mut T)) -> Result<Pushed, Status> {
        self.push_from(surplus, wanted.clamp(1, LONGEST_RESERVATION), &mut |_, place| fill(place))
    }

    #[inline(always)]
    fn push_from(&self, source: &mut T, wanted: u64, fill: &mut impl FnMut(&mut T, &mut T)) -> Result<Pushed, Status> {
        let backoff = Backoff::new();
        loop {
            let room = self.find_room(wanted)?;
            let fits_at_home =
                room.word & (AWAY | SEALED) == 0 && room.word + room.count <= room.head + self.home.len();
            let pushed = match &self.spans {
                Some(spans) if !fits_at_home => self.push_to_last_span(spans, room, source, fill)?,
                // SAFETY: the tail says that the last span is at home, and its offset was stored before that.
                _ => unsafe { self.reserve_and_write(&self.home, self.home_offset.load(Relaxed), room, source, fill) },
            };
            match pushed {
                Some(pushed) => return Ok(pushed),
                None => backoff.spin(),
            }
        }
    }

    #[inline(always)]
    fn find_room(&self, wanted: u64) -> Result<Room, Status> {
        let line = &*self.writers;
        let word = line.tail.load(SeqCst);
        if word & CLOSED != 0 {
            return Err(Status::Closed);
        }
        // The high-water mark is within the capacity, so below it there is neither a record nor a refusal.
        let (tail, head) = (word & POSITION, line.known_head.load(Acquire));
        if tail + wanted <= head + line.high_water.get() {
            return Ok(Room { word, head, count: wanted });
        }
        let head = self.refresh_known_head();
        match wanted.min((head + self.capacity).saturating_sub(tail)) {
            0 => Err(Status::Full),
            count => Ok(Room { word, head, count }),
        }
    }

    #[inline(always)]
    pub(super) fn refresh_known_head(&self) -> u64 {
        let head = self.head();
        self.writers.known_head.store(head, Release);
        head
    }

    #[inline(never)]
    fn push_to_last_span(
        &self,
        spans: &Spans<T>,
        room: Room,
        source: &mut T,
        fill: &mut impl FnMut(&mut T, &mut T),
    ) -> Result<Option<Pushed>, Status> {
        let (list, tail) = (spans.load(), room.word & POSITION);
        let last = &list[list.len() - 1];
        let count = room.count.min(self.free_in(last, room.head, tail));
        if count == 0 || (room.word & SEALED != 0 && last.base < tail) {
            return self.grow(spans, last, room.word, room.count).map(|()| None);
        }
        if last.ring.is_none() {
            self.home_offset.fetch_max(last.offset, Relaxed);
        }
        // SAFETY: the list was read after the tail, and if that is sealed, it has the span that starts there.
        Ok(unsafe { self.reserve_and_write(self.ring_of(last), last.offset, Room { count, ..room }, source, fill) })
    }

    /// `None` if the tail has changed.
    ///
    /// # Safety
    /// If it has not, `ring` and `offset` are those of the span that holds the positions in `room`.
    #[inline(always)]
    unsafe fn reserve_and_write(
        &self,
        ring: &Ring<T>,
        offset: u64,
        room: Room,
        source: &mut T,
        fill: &mut impl FnMut(&mut T, &mut T),
    ) -> Option<Pushed> {
        let (first, away) = (room.word & POSITION, if std::ptr::eq(ring, &self.home) { 0 } else { AWAY });
        let end = first + room.count;
        self.writers.tail.compare_exchange(room.word, end | away, SeqCst, SeqCst).ok()?;
        self.writers.high_water.raise_to(end - room.head);
        for position in first..end {
            if position + LOOK_AHEAD < room.head + ring.len() {
                ring.place(position + LOOK_AHEAD, offset).prefetch_slot();
            }
            if position + 2 * COUNTS_AHEAD < room.head + ring.len() {
                ring.place(position + COUNTS_AHEAD, offset).prefetch_count_to_read();
            }
            let place = ring.place(position, offset);
            let is_stored =
                if (place.is_free() || wait_until_free(ring, position, offset)) && !self.is_doubted(position) {
                    // SAFETY: the exchange has reserved the position, and one that is not doubted is not void.
                    unsafe { place.write(|item| fill(source, item)) };
                    // Pairs with the heavy fence in `void`: that sees the stamp, or this sees the doubt.
                    membarrier::light();
                    let is_void = self.is_doubted(position) && self.forget_if_void(position, end);
                    if is_void {
                        // SAFETY: the item was written just now, and its position has no reader.
                        unsafe { place.read(|item| *source = item) };
                    }
                    !is_void
                } else {
                    // SAFETY: the position is reserved, and is not written.
                    unsafe { place.skip() };
                    self.spill(position, end, source, fill)
                };
            if !is_stored {
                // SAFETY: these are reserved too, and the loop ends here.
                (position + 1..end).for_each(|position| unsafe { ring.place(position, offset).skip() });
                return Some(Pushed { first, count: position - first });
            }
        }
        Some(Pushed { first, count: room.count })
    }
}

#[cold]
#[inline(never)]
fn wait_until_free<T: Item>(ring: &Ring<T>, position: u64, offset: u64) -> bool {
    let place = ring.place(position, offset);
    // If the last lap's item never entered the cell, an earlier lap has been in it for long.
    ring.place(position.saturating_sub(ring.len()), offset).peek().is_some() && Backoff::spin_until(|| place.is_free())
}
