//! Memory for what one thread allocates and another frees, which is malloc's slow case.
//!
//! Invariants:
//! - Every block comes from the system allocator with its class's layout, so any thread may free any block.
//! - A thread caches at most two magazines of blocks per class, and trades whole ones through the depot.
//! - A depot slot owns the magazine in it. The depot is bounded, so memory goes back after a burst, and has no lock, so
//!   it survives `fork`.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{cache, sanitizer};

const ALIGN: usize = 16;
const SIZES: [usize; 13] = [64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096];
const GRAIN: usize = 32;
const MAGAZINE_BYTES: usize = 32 << 10;
const MAGAZINE_BLOCKS: usize = 125;
const DEPOT_SLOTS: usize = 64;
const MISSES_PER_LOOK: usize = 32;
/// How many allocations ahead a block is fetched.
const LOOK_AHEAD: usize = 8;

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

/// Free blocks of one class. They are listed here and not linked, so that they can be fetched ahead of their use.
struct Magazine {
    len: usize,
    /// How many blocks make it full.
    capacity: usize,
    class: usize,
    blocks: [MaybeUninit<NonNull<u8>>; MAGAZINE_BLOCKS],
}

struct Shelf {
    loaded: Option<Box<Magazine>>,
    /// Full or empty.
    spare: Option<Box<Magazine>>,
    /// Allocations since the depot last had something.
    misses: usize,
}

static DEPOT: [[AtomicPtr<Magazine>; DEPOT_SLOTS]; SIZES.len()] =
    [const { [const { AtomicPtr::new(null_mut()) }; DEPOT_SLOTS] }; SIZES.len()];

thread_local! {
    static SHELVES: UnsafeCell<[Shelf; SIZES.len()]> =
        const { UnsafeCell::new([const { Shelf { loaded: None, spare: None, misses: 0 } }; SIZES.len()]) };
}

/// `None` while the thread exits.
#[inline(always)]
fn with_shelf<R>(class: usize, work: impl FnOnce(&mut Shelf) -> R) -> Option<R> {
    // SAFETY: the shelves are this thread's, and nothing that `work` calls comes back to this module.
    SHELVES.try_with(UnsafeCell::get).ok().map(|shelves| work(unsafe { &mut (*shelves)[class] }))
}

#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    if sanitizer::tracks_allocations() && layout.size() != 0 {
        return None;
    }
    CLASSES.get(layout.size().div_ceil(GRAIN)).filter(|_| layout.align() <= ALIGN).map(|&class| class.into())
}

#[inline]
fn class_layout(class: usize) -> Layout {
    // SAFETY: the alignment is a power of two and the size is small.
    unsafe { Layout::from_size_align_unchecked(SIZES[class], ALIGN) }
}

/// A layout with its size class, which is worth keeping for one that is not a constant.
#[derive(Clone, Copy)]
pub struct Shape {
    /// That of its class, if it has one.
    layout: Layout,
    class: Option<usize>,
}

impl Shape {
    #[inline]
    pub fn of(layout: Layout) -> Shape {
        let class = class_of(layout);
        Shape { layout: class.map_or(layout, class_layout), class }
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// `None` if the system has no memory.
    #[inline(always)]
    pub fn try_allocate(&self) -> Option<NonNull<u8>> {
        let cached = self.class.and_then(|class| with_shelf(class, |shelf| shelf.take(class)).flatten());
        // SAFETY: an empty layout has a class, so the size is not zero.
        cached.or_else(|| NonNull::new(unsafe { alloc(self.layout) }))
    }

    /// # Safety
    /// `block` came from this module with this shape, and is not used again.
    #[inline(always)]
    pub unsafe fn free(&self, block: NonNull<u8>) {
        // SAFETY: the caller hands the block over.
        unsafe {
            if self.class.is_none_or(|class| with_shelf(class, |shelf| shelf.put(class, block)).is_none()) {
                dealloc(block.as_ptr(), self.layout);
            }
        }
    }
}

#[inline]
pub fn allocate(layout: Layout) -> NonNull<u8> {
    Shape::of(layout).try_allocate().unwrap_or_else(|| handle_alloc_error(layout))
}

/// # Safety
/// `block` came from this module with `layout`, and is not used again.
#[inline]
pub unsafe fn free(block: NonNull<u8>, layout: Layout) {
    // SAFETY: a layout always has the same shape.
    unsafe { Shape::of(layout).free(block) };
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
    // SAFETY: `boxed` put a `T` in a block of this layout, and nobody else drops or frees it.
    unsafe {
        value.drop_in_place();
        free(value.cast(), Layout::new::<T>());
    }
}

fn withdraw(slot: &AtomicPtr<Magazine>) -> Option<Box<Magazine>> {
    // Acquire: pairs with the Release in `deposit`.
    let magazine = NonNull::new(slot.load(Relaxed)).and_then(|_| NonNull::new(slot.swap(null_mut(), Acquire)))?;
    // SAFETY: the swap took the magazine over from its slot.
    Some(unsafe { Box::from_raw(magazine.as_ptr()) })
}

impl Shelf {
    #[inline(always)]
    fn take(&mut self, class: usize) -> Option<NonNull<u8>> {
        self.loaded.as_mut().and_then(|magazine| magazine.pop()).or_else(|| self.reload(class))
    }

    #[cold]
    fn reload(&mut self, class: usize) -> Option<NonNull<u8>> {
        if self.spare.as_ref().is_none_or(|spare| spare.len == 0) {
            self.misses = self.misses.wrapping_add(1);
            let may_look = self.misses % MISSES_PER_LOOK == 1;
            self.spare = Some(DEPOT[class].iter().take_while(|_| may_look).find_map(withdraw)?);
            self.misses = 0;
        }
        std::mem::swap(&mut self.loaded, &mut self.spare);
        let magazine = self.loaded.as_mut()?;
        (1..=LOOK_AHEAD).for_each(|ahead| magazine.prefetch(ahead));
        magazine.pop()
    }

    /// # Safety
    /// The caller owns `block`, which is of `class`.
    #[inline(always)]
    unsafe fn put(&mut self, class: usize, block: NonNull<u8>) {
        let magazine = match &mut self.loaded {
            Some(magazine) if magazine.len < magazine.capacity => magazine,
            _ => self.unload(class),
        };
        magazine.blocks[magazine.len].write(block);
        magazine.len += 1;
    }

    /// Returns an empty magazine, now loaded.
    #[cold]
    fn unload(&mut self, class: usize) -> &mut Magazine {
        std::mem::swap(&mut self.loaded, &mut self.spare);
        if let Some(full) = self.loaded.take_if(|magazine| magazine.len != 0) {
            deposit(full);
        }
        let capacity = MAGAZINE_BLOCKS.min(MAGAZINE_BYTES / SIZES[class]);
        let blocks = [const { MaybeUninit::uninit() }; MAGAZINE_BLOCKS];
        self.loaded.get_or_insert_with(|| Box::new(Magazine { len: 0, capacity, class, blocks }))
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.loaded.take().into_iter().chain(self.spare.take()).filter(|magazine| magazine.len != 0).for_each(deposit);
    }
}

impl Magazine {
    #[inline(always)]
    fn pop(&mut self) -> Option<NonNull<u8>> {
        self.len = self.len.checked_sub(1)?;
        self.prefetch(LOOK_AHEAD);
        // SAFETY: the blocks below the old length are listed.
        Some(unsafe { self.blocks.get_unchecked(self.len).assume_init() })
    }

    #[inline(always)]
    fn prefetch(&self, ahead: usize) {
        if let Some(index) = self.len.checked_sub(ahead) {
            // SAFETY: the blocks below the length are listed.
            let block = unsafe { self.blocks.get_unchecked(index).assume_init() }.as_ptr();
            cache::prefetch_for_write(block);
            cache::prefetch_for_write(block.wrapping_add(cache::LINE - 1 + usize::from(self.class != 0) * ALIGN));
        }
    }
}

impl Drop for Magazine {
    fn drop(&mut self) {
        for block in &self.blocks[..self.len] {
            // SAFETY: the magazine owns the blocks that it lists.
            unsafe { dealloc(block.assume_init().as_ptr(), class_layout(self.class)) };
        }
    }
}

fn deposit(magazine: Box<Magazine>) {
    let mut empty = DEPOT[magazine.class].iter().filter(|slot| slot.load(Relaxed).is_null());
    let magazine = Box::into_raw(magazine);
    // Release: pairs with the Acquire in `withdraw`.
    if !empty.any(|slot| slot.compare_exchange(null_mut(), magazine, Release, Relaxed).is_ok()) {
        // SAFETY: no slot has taken it.
        drop(unsafe { Box::from_raw(magazine) });
    }
}

/// Gives back the room of a burst: the one rule for when a collection shrinks. Returns the capacity to shrink to.
#[inline]
pub fn shrunk_capacity(len: usize, capacity: usize) -> Option<usize> {
    const ALWAYS_KEPT: usize = 1024;
    (capacity > ALWAYS_KEPT && len < capacity / 8).then(|| (2 * len).max(ALWAYS_KEPT / 2))
}

#[inline]
pub fn shrink<T>(queue: &mut std::collections::VecDeque<T>) {
    if let Some(capacity) = shrunk_capacity(queue.len(), queue.capacity()) {
        queue.shrink_to(capacity);
    }
}
