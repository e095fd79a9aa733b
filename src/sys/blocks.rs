//! Memory for what one thread allocates and another frees, which is malloc's slow case.
//!
//! Invariants:
//! - Every block comes from the system allocator with its class's layout, so any thread may free any block.
//! - A thread caches at most two magazines of blocks per class, and trades whole ones through the depot.
//! - A depot slot owns the magazine in it. The depot is bounded, so memory goes back after a burst, and has no lock, so
//!   it survives `fork`.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::Cell;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const ALIGN: usize = 16;
const SIZES: [usize; 13] = [64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096];
const GRAIN: usize = 32;
const MAGAZINE_BYTES: usize = 16 << 10;
const DEPOT_SLOTS: usize = 32;

/// The class for each size, in grains.
const CLASSES: [u8; SIZES[SIZES.len() - 1] / GRAIN + 1] = {
    let (mut classes, mut grains, mut class) = ([0; SIZES[SIZES.len() - 1] / GRAIN + 1], 0, 0);
    while grains < classes.len() {
        class += (grains * GRAIN > SIZES[class]) as usize;
        classes[grains] = class as u8;
        grains += 1;
    }
    classes
};

/// A block in a magazine.
struct Free {
    next: *mut Free,
    /// The bytes in this block and those after it.
    bytes: usize,
}

struct Shelf {
    loaded: Cell<*mut Free>,
    /// A full magazine, or none.
    spare: Cell<*mut Free>,
}

struct Cache([Shelf; SIZES.len()]);

static DEPOT: [[AtomicPtr<Free>; DEPOT_SLOTS]; SIZES.len()] =
    [const { [const { AtomicPtr::new(null_mut()) }; DEPOT_SLOTS] }; SIZES.len()];

thread_local! {
    static CACHE: Cache =
        const { Cache([const { Shelf { loaded: Cell::new(null_mut()), spare: Cell::new(null_mut()) } }; SIZES.len()]) };
}

#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    CLASSES.get(layout.size().div_ceil(GRAIN)).filter(|_| layout.align() <= ALIGN).map(|&class| class.into())
}

#[inline]
fn class_layout(class: usize) -> Layout {
    // SAFETY: the alignment is a power of two and the size is small.
    unsafe { Layout::from_size_align_unchecked(SIZES[class], ALIGN) }
}

/// `None` if the system has no memory.
#[inline]
pub fn try_allocate(layout: Layout) -> Option<NonNull<u8>> {
    let class = class_of(layout);
    let cached = class.and_then(|class| CACHE.try_with(|cache| cache.0[class].take(class)).ok().flatten());
    // SAFETY: an empty layout has a class, so the size is not zero.
    cached.or_else(|| NonNull::new(unsafe { alloc(class.map_or(layout, class_layout)) }))
}

#[inline]
pub fn allocate(layout: Layout) -> NonNull<u8> {
    try_allocate(layout).unwrap_or_else(|| handle_alloc_error(layout))
}

/// # Safety
/// `block` came from this module with `layout`, and is not used again.
#[inline]
pub unsafe fn free(block: NonNull<u8>, layout: Layout) {
    let class = class_of(layout);
    // SAFETY: the caller hands the block over.
    unsafe {
        if class.is_none_or(|class| CACHE.try_with(|cache| cache.0[class].put(class, block.as_ptr().cast())).is_err()) {
            dealloc(block.as_ptr(), class.map_or(layout, class_layout));
        }
    }
}

/// Moves a value into a block.
#[inline]
pub fn boxed<T>(value: T) -> NonNull<T> {
    let block = allocate(Layout::new::<T>()).cast();
    // SAFETY: the block is fresh and fits a `T`.
    unsafe { block.write(value) };
    block
}

/// Drops a value and frees its block.
///
/// # Safety
/// `value` came from [`boxed`], and is not used again.
#[inline]
pub unsafe fn destroy<T>(value: NonNull<T>) {
    // SAFETY: as the caller promises.
    unsafe {
        value.drop_in_place();
        free(value.cast(), Layout::new::<T>());
    }
}

impl Shelf {
    #[inline]
    fn take(&self, class: usize) -> Option<NonNull<u8>> {
        let block = NonNull::new(self.loaded.get()).or_else(|| self.reload(class))?;
        // SAFETY: this thread owns the magazine.
        self.loaded.set(unsafe { block.as_ref().next });
        Some(block.cast())
    }

    #[cold]
    fn reload(&self, class: usize) -> Option<NonNull<Free>> {
        NonNull::new(self.spare.replace(null_mut())).or_else(|| {
            let mut filled = DEPOT[class].iter().filter(|slot| !slot.load(Relaxed).is_null());
            // Acquire: pairs with the Release in `deposit`.
            filled.find_map(|slot| NonNull::new(slot.swap(null_mut(), Acquire)))
        })
    }

    /// # Safety
    /// The caller owns `block`, which is of `class`.
    #[inline]
    unsafe fn put(&self, class: usize, block: *mut Free) {
        let next = self.loaded.replace(block);
        // SAFETY: this thread owns the block and both magazines.
        unsafe {
            let bytes = SIZES[class] + next.as_ref().map_or(0, |next| next.bytes);
            block.write(Free { next, bytes });
            if bytes >= MAGAZINE_BYTES {
                deposit(class, self.spare.replace(self.loaded.replace(null_mut())));
            }
        }
    }
}

/// # Safety
/// The caller owns `magazine`, which is of `class` or null.
#[cold]
unsafe fn deposit(class: usize, mut magazine: *mut Free) {
    let mut empty = DEPOT[class].iter().filter(|slot| slot.load(Relaxed).is_null());
    // Release: pairs with the Acquire in `reload`.
    if magazine.is_null() || empty.any(|slot| slot.compare_exchange(null_mut(), magazine, Release, Relaxed).is_ok()) {
        return;
    }
    while !magazine.is_null() {
        // SAFETY: the caller owns every block in the list.
        unsafe {
            let next = (*magazine).next;
            dealloc(magazine.cast(), class_layout(class));
            magazine = next;
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        for (class, shelf) in self.0.iter().enumerate() {
            for magazine in [&shelf.loaded, &shelf.spare] {
                // SAFETY: the exiting thread owns its magazines.
                unsafe { deposit(class, magazine.get()) };
            }
        }
    }
}
