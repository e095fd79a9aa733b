//! The slots of a queue.
//!
//! Invariants:
//! - A ring serves one or more spans of positions, which follow each other round its slots without a gap.
//! - Each position is counted once for its slot: when it has left the cell, or will never enter it.
//! - A writer enters a cell only if all earlier laps have been counted. Only the thread that is in a cell writes to its
//!   slot, and readers never do, so the slot's cache line travels one way.

use std::mem::MaybeUninit;

use crossbeam_utils::atomic::AtomicCell;

use super::Item;
use crate::sync::atomic::UnsafeCell;
use crate::sync::{Acquire, AtomicU32, AtomicU64, Relaxed, Release};
use crate::sys::{ZeroedSlice, cache};

#[repr(C, align(64))]
struct Slot<T: Item> {
    cell: UnsafeCell<MaybeUninit<T>>,
    /// One more than the last position that was written here. Release, Acquire: from its writer to its reader.
    stamp: AtomicU64,
    /// Atomic, because a reader looks before it has claimed the position. One that sees a later tag fails to claim it.
    tag: AtomicCell<MaybeUninit<T::Tag>>,
}

impl<T: Item> Default for Slot<T> {
    fn default() -> Self {
        let (cell, tag) = (UnsafeCell::new(MaybeUninit::uninit()), AtomicCell::new(MaybeUninit::zeroed()));
        Slot { cell, stamp: AtomicU64::new(0), tag }
    }
}

/// How many positions ahead each side fetches the counts in `left` from the other's cache: one cache line of them.
pub const COUNTS_AHEAD: u64 = (cache::LINE / size_of::<u32>()) as u64;

/// Its owner must empty it before dropping it.
pub struct Ring<T: Item> {
    /// Their number is a power of two.
    slots: ZeroedSlice<Slot<T>>,
    /// For each cell, the laps that have left it, and those that never entered it. Release, Acquire: from each of them to
    /// its next writer. Only the thread that is in a cell adds to `left`, which spares it an atomic read-modify-write.
    left: ZeroedSlice<AtomicU32>,
    skipped: ZeroedSlice<AtomicU32>,
}

// SAFETY: by the invariants, one thread at a time is in a cell, and items and tags are `Send`.
unsafe impl<T: Item> Sync for Ring<T> {}

impl<T: Item> Ring<T> {
    /// `None` if there is no memory. With `is_resident`, no later access takes a page fault.
    pub fn new(least_len: u64, is_resident: bool) -> Option<Ring<T>> {
        let len = usize::try_from(least_len).ok()?.checked_next_power_of_two()?;
        // SAFETY: all three consist of integers and `MaybeUninit`s, for which zero bytes are valid.
        unsafe {
            let (slots, left) = (ZeroedSlice::new(len, is_resident)?, ZeroedSlice::new(len, is_resident)?);
            Some(Ring { slots, left, skipped: ZeroedSlice::new(len, is_resident)? })
        }
    }

    #[inline(always)]
    pub fn len(&self) -> u64 {
        self.slots.len() as u64
    }

    /// The place of a position in a span with this offset. With a wrong offset, `peek` finds nothing there.
    #[inline(always)]
    pub fn place(&self, position: u64, offset: u64) -> Place<'_, T> {
        let turn = position.wrapping_sub(offset);
        let (index, lap) = (turn as usize & (self.slots.len() - 1), (turn >> self.len().trailing_zeros()) as u32);
        // SAFETY: both slices have the same length, a power of two, so the mask keeps the index within them.
        let (slot, left) = unsafe { (self.slots.get_unchecked(index), self.left.get_unchecked(index)) };
        Place { ring: self, index, slot, left, position, lap }
    }
}

pub struct Place<'a, T: Item> {
    ring: &'a Ring<T>,
    index: usize,
    slot: &'a Slot<T>,
    left: &'a AtomicU32,
    position: u64,
    lap: u32,
}

impl<T: Item> Place<'_, T> {
    /// Whether as many laps are done as come before this one. A later one is among them only if this position is void.
    #[inline(always)]
    pub fn is_free(&self) -> bool {
        let left = self.left.load(Acquire);
        left == self.lap || left.wrapping_add(self.ring.skipped[self.index].load(Acquire)) == self.lap
    }

    /// Has `fill` put an item into the empty cell, and shows it to readers.
    ///
    /// # Safety
    /// The caller has reserved the position, has seen `is_free`, and has then seen that the position is not void. It
    /// calls this or `skip`, once.
    #[inline(always)]
    pub unsafe fn write(&self, fill: impl FnOnce(&mut T)) {
        // SAFETY: every earlier lap is done with the cell, no later one enters it before this one is, and this lap's
        // reader comes only after the stamp.
        let item = unsafe { &mut *self.slot.cell.for_write() }.write(T::default());
        fill(item);
        self.slot.tag.store(MaybeUninit::new(item.tag()));
        self.slot.stamp.store(self.position + 1, Release);
    }

    /// Leaves the cell to the next lap without entering it.
    ///
    /// # Safety
    /// The caller has reserved the position, and calls this or `write`, once.
    pub unsafe fn skip(&self) {
        self.ring.skipped[self.index].fetch_add(1, Release);
    }

    /// `None` if the position's item is not in the cell.
    #[inline(always)]
    pub fn peek(&self) -> Option<T::Tag> {
        let is_written = self.slot.stamp.load(Acquire) == self.position + 1;
        // SAFETY: the writer stored a tag before the stamp, and later writers store only tags.
        is_written.then(|| unsafe { self.slot.tag.load().assume_init() })
    }

    /// Moves the item out, and leaves the cell to the next lap.
    ///
    /// # Safety
    /// The caller has seen the item with `peek` and then claimed the position, or it has written the item to a position
    /// that is void. It calls this once.
    #[inline(always)]
    pub unsafe fn read(&self, consume: impl FnOnce(T)) {
        // SAFETY: the item is complete and is the caller's, and no writer enters the cell before the store below.
        consume(unsafe { (*self.slot.cell.for_read()).assume_init_read() });
        self.left.store(self.left.load(Relaxed).wrapping_add(1), Release);
    }

    #[inline(always)]
    pub fn prefetch_slot(&self) {
        cache::prefetch_for_write(self.slot);
    }

    #[inline(always)]
    pub fn prefetch_count_to_read(&self) {
        cache::prefetch(self.left);
    }

    #[inline(always)]
    pub fn prefetch_count_to_write(&self) {
        cache::prefetch_for_write(self.left);
    }
}
