//! A queue in linked chunks. Moving all of it is O(1), it never copies to grow, and when empty it holds no memory.
//!
//! A short queue takes its chunks from the block cache. A long one maps them, so that they go back to the system.
//!
//! Invariants: a chunk holds items in `read..write`, and only the last may have none; `last` is valid while `first` is there.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::{blocks, cache, pages};

/// Capacities are 1, 3, 7 and so on, which with the header come close to the sizes of blocks.
const LARGEST_CACHED: u16 = 63;
/// A queue with this many chunks goes on with mapped ones of this many bytes. With fewer, a stream whose reader is late
/// once starts mapping, which slows the reader so much that it never stops.
const CACHED_CHUNKS: u16 = 1024;
const MAPPED_SIZE: usize = 512 << 10;
/// How many items ahead a slot is fetched from the other side's cache.
const LOOK_AHEAD: usize = 12;

#[repr(C, align(16))]
struct Chunk {
    next: Option<NonNull<Chunk>>,
    read: u16,
    write: u16,
    capacity: u16,
    /// How many chunks came before it since the queue was empty, up to `CACHED_CHUNKS`.
    number: u16,
}

pub struct Fifo<T> {
    first: Option<NonNull<Chunk>>,
    last: NonNull<Chunk>,
    items: PhantomData<T>,
}

// SAFETY: the queue owns its chunks and their items.
unsafe impl<T: Send> Send for Fifo<T> {}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Fifo { first: None, last: NonNull::dangling(), items: PhantomData }
    }
}

impl<T> Fifo<T> {
    fn layout(capacity: u16) -> Layout {
        const { assert!(align_of::<T>() <= align_of::<Chunk>() && size_of::<T>() != 0 && size_of::<T>() <= 1024) };
        let size = size_of::<Chunk>() + usize::from(capacity) * size_of::<T>();
        Layout::from_size_align(size, align_of::<Chunk>()).expect("a chunk is small")
    }

    /// # Safety
    /// `index` is below the chunk's capacity.
    #[inline]
    unsafe fn slot(chunk: NonNull<Chunk>, index: u16) -> NonNull<T> {
        // SAFETY: the slots follow the header.
        unsafe { chunk.add(1).cast::<T>().add(index.into()) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        // SAFETY: `last` is valid while there is a first chunk.
        self.first.is_some() && unsafe { self.last.as_ref().write < self.last.as_ref().capacity }
    }

    /// Makes sure that the next push needs no large allocation. Returns false if the system has no memory for one.
    #[inline(always)]
    pub fn try_reserve(&mut self) -> bool {
        // SAFETY: as in `has_room`.
        self.has_room()
            || self.first.is_none()
            || unsafe { self.last.as_ref().number } < CACHED_CHUNKS
            || self.map_chunk()
    }

    #[cold]
    fn map_chunk(&mut self) -> bool {
        let capacity = ((MAPPED_SIZE - size_of::<Chunk>()) / size_of::<T>()).min(u16::MAX.into()) as u16;
        // SAFETY: the pages are fresh, and have room for that many items.
        pages::map(MAPPED_SIZE).map(|pages| unsafe { self.link(pages.cast(), capacity, CACHED_CHUNKS) }).is_some()
    }

    /// `item` is called once there is room, so that it can be built in place.
    #[inline(always)]
    pub fn push_with(&mut self, item: impl FnOnce() -> T) {
        if !self.has_room() {
            self.add_cached_chunk();
        }
        // SAFETY: `last` has a free slot at `write`.
        unsafe {
            let Chunk { write, capacity, .. } = *self.last.as_ref();
            let place = Self::slot(self.last, write);
            if usize::from(write) + LOOK_AHEAD < capacity.into() {
                cache::prefetch_for_write(place.as_ptr().add(LOOK_AHEAD + 1));
            }
            place.write(item());
            self.last.as_mut().write = write + 1;
        }
    }

    pub fn push_front(&mut self, item: T) {
        let Some(first) = self.first else { return self.push_with(|| item) };
        // SAFETY: a linked chunk is valid, and its slots below `read` are free. A new one has room for one item.
        unsafe {
            let mut chunk = first;
            if first.as_ref().read == 0 {
                chunk = blocks::allocate(Self::layout(1)).cast();
                chunk.write(Chunk { next: Some(first), read: 1, write: 1, capacity: 1, number: 0 });
                self.first = Some(chunk);
            }
            chunk.as_mut().read -= 1;
            Self::slot(chunk, chunk.as_ref().read).write(item);
        }
    }

    #[inline(never)]
    fn add_cached_chunk(&mut self) {
        // SAFETY: `last` is valid while there is a first chunk, and the block has room for `capacity` items.
        unsafe {
            let (capacity, number) = self.first.map_or((1, 0), |_| {
                let Chunk { capacity, number, .. } = *self.last.as_ref();
                (2 * capacity.min(LARGEST_CACHED / 2) + 1, CACHED_CHUNKS.min(number + 1))
            });
            self.link(blocks::allocate(Self::layout(capacity)).cast(), capacity, number);
        }
    }

    /// # Safety
    /// `chunk` is fresh, has room for `capacity` items, and is mapped if that is above `LARGEST_CACHED`.
    unsafe fn link(&mut self, chunk: NonNull<Chunk>, capacity: u16, number: u16) {
        Self::first_slots(chunk, capacity).for_each(cache::prefetch_for_write);
        // SAFETY: the chunk has room for a header, and `last` is valid while there is a first chunk.
        unsafe {
            chunk.write(Chunk { next: None, read: 0, write: 0, capacity, number });
            *(if self.first.is_some() { &mut self.last.as_mut().next } else { &mut self.first }) = Some(chunk);
        }
        self.last = chunk;
    }

    fn first_slots(chunk: NonNull<Chunk>, count: u16) -> impl Iterator<Item = *const T> {
        let slots = chunk.as_ptr().wrapping_add(1).cast::<T>().cast_const();
        (0..=LOOK_AHEAD.min(count.into())).map(move |index| slots.wrapping_add(index).wrapping_byte_sub(1))
    }

    /// Fetches the first items, which another thread has pushed, and the start of the chunk after them.
    pub fn prefetch(&self) {
        if let Some(chunk) = self.first {
            // SAFETY: a linked chunk is valid.
            let Chunk { next, write, .. } = *unsafe { chunk.as_ref() };
            Self::first_slots(chunk, write).for_each(cache::prefetch);
            next.into_iter()
                .flat_map(|next| Self::first_slots(next, write.saturating_mul(2) | 1))
                .for_each(cache::prefetch);
        }
    }

    /// The item with `ahead` before it, if that is in the first chunk.
    #[inline(always)]
    pub fn peek(&self, ahead: u16) -> Option<&T> {
        // SAFETY: a linked chunk holds items in `read..write`.
        unsafe {
            let (chunk, index) = self.first.map(|chunk| (chunk, chunk.as_ref().read.saturating_add(ahead)))?;
            if usize::from(index) + LOOK_AHEAD < chunk.as_ref().write.into() {
                cache::prefetch(Self::slot(chunk, index).as_ptr().add(LOOK_AHEAD));
            }
            (index < chunk.as_ref().write).then(|| Self::slot(chunk, index).as_ref())
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let mut item = MaybeUninit::uninit();
        // SAFETY: the place is filled if that succeeds.
        self.pop_into(&mut item).then(|| unsafe { item.assume_init() })
    }

    /// Returns false if the queue is empty.
    #[inline(always)]
    pub fn pop_into(&mut self, place: &mut MaybeUninit<T>) -> bool {
        let Some(mut chunk) = self.first else { return false };
        // SAFETY: a linked chunk holds items in `read..write`.
        unsafe {
            let Chunk { read, write, .. } = *chunk.as_ref();
            if read < write {
                place.as_mut_ptr().copy_from_nonoverlapping(Self::slot(chunk, read).as_ptr(), 1);
                chunk.as_mut().read = read + 1;
            }
            if read + 1 >= write {
                self.free_first(chunk);
            }
            read < write
        }
    }

    /// # Safety
    /// `chunk` is the first, and holds no item.
    #[inline(never)]
    unsafe fn free_first(&mut self, chunk: NonNull<Chunk>) {
        // SAFETY: the chunk is unlinked before it is freed.
        unsafe {
            self.first = chunk.as_ref().next;
            match chunk.as_ref().capacity {
                capacity @ ..=LARGEST_CACHED => blocks::free(chunk.cast(), Self::layout(capacity)),
                _ => pages::unmap(chunk.cast(), MAPPED_SIZE),
            }
        }
        self.prefetch();
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::Fifo;

    #[test]
    fn agrees_with_a_deque_on_seeded_operations() {
        for seed in 0..30 {
            let (mut fifo, mut model, mut random) = (Fifo::default(), VecDeque::new(), fastrand::Rng::with_seed(seed));
            // The longest runs get as far as mapped chunks.
            for step in 0..if seed % 10 == 9 { 100_000 } else { 2000 } {
                if random.u64(..100) < 35 + 2 * seed {
                    assert!(random.bool() || fifo.try_reserve());
                    fifo.push_with(|| step.to_string());
                    model.push_back(step.to_string());
                } else if seed % 2 == 0 && random.u8(..4) == 0 {
                    fifo.push_front(step.to_string());
                    model.push_front(step.to_string());
                } else {
                    assert_eq!(fifo.pop(), model.pop_front());
                }
                assert!(fifo.peek(0) == model.front() && fifo.is_empty() == model.is_empty());
            }
            assert!(std::iter::from_fn(|| fifo.pop()).eq(model));
        }
    }
}
