//! Memory for a burst of timers, which is cheap to touch and goes back to the system when the burst is over.
//!
//! Invariants:
//! - A region is a header and then cells. A cell is in use, in the arena's stock, or on its region's list of returns.
//! - Any thread adds to a list of returns. It is only emptied whole, under the lock of the regions.
//! - Whoever returns a region's last cell unmaps it, having taken it out of the regions under that lock.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::sync::{AcqRel, Acquire, AtomicU32, Mutex, Relaxed};
use crate::sys::{cache, pages};

pub const CELL: usize = 96;
const REGION: usize = 384 << 10;
/// Cells are numbered from 1, because the header takes the place of the first. So 0 ends a list.
const CELLS: u32 = (REGION / CELL) as u32 - 1;
/// A region with fewer returns is not worth restocking from.
const LEAST_STOCK: u32 = CELLS / 8;
/// A spare region was last in the cache of the thread that made it, so cells are fetched this many ahead.
const LOOK_AHEAD: usize = 4;
/// A list is its length in these units, plus the number of its first cell.
const ONE: u32 = 1 << 16;

struct Header {
    /// AcqRel: a return pairs with whoever reuses or unmaps the cell.
    returns: AtomicU32,
    regions: Arc<Mutex<Vec<Region>>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Region(NonNull<Header>);

// SAFETY: the header is Sync.
unsafe impl Send for Region {}

impl Region {
    fn header(&self) -> &Header {
        // SAFETY: a region is only used under the lock that lists it, or by the owner of one of its cells.
        unsafe { self.0.as_ref() }
    }

    /// A free cell starts with the number of the next.
    fn cell(self, number: u32) -> NonNull<u32> {
        // SAFETY: every number is within the region.
        unsafe { self.0.byte_add(number as usize * CELL).cast() }
    }
}

/// A cell's address, and its number in its region.
pub type Cell = (NonNull<u8>, u16);

/// The pages for a region. Getting them takes a while, so it is best done by a thread with time to spare.
pub struct Spare(NonNull<u8>);

// SAFETY: it owns its pages.
unsafe impl Send for Spare {}

impl Spare {
    pub fn new() -> Option<Spare> {
        pages::map(REGION).map(Spare)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // SAFETY: it owns its pages.
        unsafe { pages::unmap(self.0, REGION) };
    }
}

#[derive(Default)]
pub struct Arena {
    regions: Arc<Mutex<Vec<Region>>>,
    /// The stock: cells of one region that were never used, or a list of them.
    source: Option<Region>,
    unused: Range<u32>,
    listed: u32,
    pub spare: Option<Spare>,
    /// The latest stock was a new region, so the next is likely to be.
    pub is_growing: bool,
}

impl Arena {
    /// `None` if the system has no memory. Calls `on_growth` if it needs a new region.
    #[inline(always)]
    pub fn allocate(&mut self, on_growth: impl FnOnce()) -> Option<Cell> {
        let cell = self.take_from_stock().or_else(|| {
            self.restock()?;
            self.is_growing.then(on_growth);
            self.take_from_stock()
        });
        cell.inspect(|(cell, _)| {
            cache::prefetch_for_write(cell.as_ptr().wrapping_add(LOOK_AHEAD * CELL));
            cache::prefetch_for_write(cell.as_ptr().wrapping_add(LOOK_AHEAD * CELL + cache::LINE));
        })
    }

    /// Gives the stock up, so that its region can go.
    pub fn shrink(&mut self) {
        (self.spare, self.is_growing) = (None, false);
        while let Some(cell) = self.take_from_stock() {
            // SAFETY: the cell was just allocated.
            unsafe { free(cell) };
        }
    }

    #[inline]
    fn take_from_stock(&mut self) -> Option<Cell> {
        let region = self.source?;
        if self.listed == 0 {
            return self.unused.next().map(|number| (region.cell(number).cast(), number as u16));
        }
        let (cell, number) = (region.cell(self.listed), self.listed as u16);
        // SAFETY: `free` wrote the link, and the stock owns the cell.
        self.listed = unsafe { cell.read() };
        Some((cell.cast(), number))
    }

    #[cold]
    fn restock(&mut self) -> Option<()> {
        let mut regions = self.regions.lock();
        // Relaxed: the count only grows until the swap.
        self.source = regions.iter().copied().find(|region| region.header().returns.load(Relaxed) / ONE >= LEAST_STOCK);
        self.is_growing = self.source.is_none();
        if let Some(region) = self.source {
            self.listed = region.header().returns.swap(0, AcqRel) % ONE;
        } else {
            let region = Region(ManuallyDrop::new(self.spare.take().or_else(Spare::new)?).0.cast());
            // SAFETY: the region is new.
            unsafe { region.0.write(Header { returns: AtomicU32::new(0), regions: self.regions.clone() }) };
            regions.push(region);
            (self.source, self.unused) = (Some(region), 1..CELLS + 1);
        }
        Some(())
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.shrink();
    }
}

/// # Safety
/// The cell came from an arena, which may be gone, and is not used again.
pub unsafe fn free((cell, number): Cell) {
    // SAFETY: the number is the cell's distance from the start of its region.
    let region = Region(unsafe { cell.sub(usize::from(number) * CELL) }.cast());
    let returns = &region.header().returns;
    let mut list = returns.load(Acquire);
    loop {
        if list / ONE == CELLS - 1 && unlist_if_unused(region) {
            // SAFETY: this was the last cell, and no arena can find the region now.
            return unsafe {
                region.0.drop_in_place();
                drop(Spare(region.0.cast()));
            };
        }
        // SAFETY: the caller hands the cell over.
        unsafe { cell.cast::<u32>().write(list % ONE) };
        match returns.compare_exchange(list, (list / ONE + 1) * ONE + u32::from(number), AcqRel, Acquire) {
            Ok(_) => return,
            Err(changed) => list = changed,
        }
    }
}

#[cold]
fn unlist_if_unused(region: Region) -> bool {
    let mut regions = region.header().regions.lock();
    let is_unused = region.header().returns.load(Acquire) / ONE == CELLS - 1;
    if is_unused {
        regions.retain(|&listed| listed != region);
    }
    is_unused
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn cells_are_distinct_and_reused_and_regions_go_back() {
        let mut arena = Arena::default();
        let mut cells: Vec<_> = (0..3 * CELLS).map(|_| arena.allocate(|| {}).unwrap()).collect();
        for cell in cells.iter_mut().step_by(2) {
            // SAFETY: the cell is replaced below.
            unsafe { free(*cell) };
        }
        cells.iter_mut().step_by(2).for_each(|cell| *cell = arena.allocate(|| {}).unwrap());
        assert_eq!(arena.regions.lock().len(), 3);
        assert_eq!(cells.iter().collect::<HashSet<_>>().len(), cells.len());
        cells.push(arena.allocate(|| {}).unwrap());
        // SAFETY: each is freed once.
        cells.into_iter().for_each(|cell| unsafe { free(cell) });
        assert_eq!(arena.regions.lock().len(), 1);
        arena.shrink();
        assert_eq!(arena.regions.lock().len(), 0);
    }
}
