//! Gives memory back to the system after a burst, which glibc does not do by itself while any block above it lives.
//!
//! The library's own allocations go to the host's malloc, and are counted on the way. When far fewer bytes are live
//! than at the peak, and that has stopped changing, a housekeeping thread has the free pages released.
//!
//! Invariant: the counts are only hints, so every access to them is relaxed. Nothing here waits for a lock that a
//! thread may hold while it allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicIsize, AtomicPtr};

use crate::sys::blocks;
use crate::sys::clock::{Deadline, MILLISECOND};
use crate::sys::fork::Generation;
use crate::wait::Waiters;

/// A thread reports to the shared count in steps of this many bytes.
const STEP: isize = 512 << 10;
const WORTH_RETURNING: isize = 4 << 20;
const QUIET_TIME: u64 = 100 * MILLISECOND;

static LIVE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);
/// A forked child makes a list of its own, because the old one's threads are gone.
static TRIMMERS: AtomicPtr<(Generation, Waiters)> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    static UNREPORTED: Cell<isize> = const { Cell::new(0) };
}

/// An empty queue gives back its memory beyond this many items.
const KEPT_CAPACITY: usize = 4096;

#[inline]
pub fn shrink_if_empty<T>(queue: &mut VecDeque<T>) {
    if queue.is_empty() && queue.capacity() > KEPT_CAPACITY {
        *queue = VecDeque::new();
    }
}

struct Counting;

#[cfg_attr(not(feature = "loom"), global_allocator)]
#[cfg_attr(feature = "loom", expect(dead_code))]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        // SAFETY: as the caller promises.
        unsafe { System.realloc(block, layout, new_size) }
    }
}

#[inline(always)]
fn count(bytes: isize) {
    UNREPORTED.with(|unreported| {
        unreported.set(unreported.get().wrapping_add(bytes));
        if !(-STEP..STEP).contains(&unreported.get()) {
            report(unreported.take());
        }
    });
}

#[cold]
fn report(bytes: isize) {
    PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed).wrapping_add(bytes), Relaxed);
    if let Some(trimmers) = current_trimmers().filter(|_| has_surplus()) {
        trimmers.try_wake_one();
    }
}

fn has_surplus() -> bool {
    PEAK.load(Relaxed).wrapping_sub(LIVE.load(Relaxed)) >= WORTH_RETURNING
}

fn current_trimmers() -> Option<&'static Waiters> {
    // SAFETY: a list is never freed. Acquire: pairs with the exchange in `Trimmer::waiters`.
    unsafe { TRIMMERS.load(Acquire).as_ref() }.filter(|list| !list.0.is_inherited()).map(|list| &list.1)
}

/// A housekeeping thread's part.
#[derive(Default)]
pub struct Trimmer {
    /// While there is a surplus: when to look again, and the live bytes at the last look.
    watch: Option<(Deadline, isize)>,
}

impl Trimmer {
    /// Where to sleep in order to hear of a surplus.
    pub fn waiters(&self) -> Option<&'static Waiters> {
        while current_trimmers().is_none() {
            let (old, new) =
                (TRIMMERS.load(Acquire), Box::into_raw(Box::new((Generation::current(), Waiters::default()))));
            // AcqRel: pairs with `current_trimmers`.
            if current_trimmers().is_some() || TRIMMERS.compare_exchange(old, new, AcqRel, Acquire).is_err() {
                // SAFETY: another thread was quicker, so nobody knows of this list.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        current_trimmers().filter(|_| self.watch.is_none())
    }

    pub fn deadline(&self) -> Deadline {
        self.watch.map_or(Deadline::NEVER, |watch| watch.0)
    }

    pub fn has_news(&self) -> bool {
        self.watch.is_none() && has_surplus()
    }

    pub fn poll(&mut self) {
        if !(self.has_news() || self.deadline().has_passed()) {
            return;
        }
        let live = LIVE.load(Relaxed);
        if has_surplus() && self.watch.is_some_and(|watch| watch.1.abs_diff(live) <= STEP as usize) {
            PEAK.store(live, Relaxed);
            blocks::return_to_system();
        }
        self.watch = has_surplus().then(|| (Deadline::after(QUIET_TIME), live));
    }
}
