//! A queue in linked chunks. Moving all of it is O(1), it never copies to grow, and when empty it holds no memory.
//!
//! Invariants: every linked chunk holds at least one item, in `read..write`; `last` is valid while `first` is there.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::sys::{blocks, cache};

/// Capacities are 1, 3, 7 and so on, which with the header come close to the sizes of blocks.
const MAX_CAPACITY: u16 = 63;
/// How many items ahead a slot is fetched from the other side's cache.
const LOOK_AHEAD: usize = 12;

#[repr(C, align(16))]
struct Chunk {
    next: Option<NonNull<Chunk>>,
    read: u16,
    write: u16,
    capacity: u16,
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
        const { assert!(align_of::<T>() <= align_of::<Chunk>()) };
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

    #[inline]
    pub fn push(&mut self, item: T) {
        // SAFETY: the place is filled at once.
        unsafe { self.push_uninit().write(item) };
    }

    /// # Safety
    /// The caller fills the place before the queue is used again.
    #[inline(always)]
    pub unsafe fn push_uninit(&mut self) -> NonNull<T> {
        // SAFETY: `last` is a chunk of this queue with a free slot at `write`.
        unsafe {
            if self.first.is_none() || self.last.as_ref().write == self.last.as_ref().capacity {
                self.grow();
            }
            self.last.as_mut().write += 1;
            let place = Self::slot(self.last, self.last.as_ref().write - 1);
            if usize::from(self.last.as_ref().write) + LOOK_AHEAD <= self.last.as_ref().capacity.into() {
                cache::prefetch_for_write(place.as_ptr().add(LOOK_AHEAD + 1));
            }
            place
        }
    }

    #[inline(never)]
    fn grow(&mut self) {
        // SAFETY: `last` is valid if there is a first chunk, and the new block fits a header.
        unsafe {
            let capacity = self.first.map_or(1, |_| (2 * self.last.as_ref().capacity + 1).min(MAX_CAPACITY));
            let chunk = blocks::allocate(Self::layout(capacity)).cast();
            Self::first_slots(chunk, capacity).for_each(cache::prefetch_for_write);
            chunk.write(Chunk { next: None, read: 0, write: 0, capacity });
            *(if self.first.is_some() { &mut self.last.as_mut().next } else { &mut self.first }) = Some(chunk);
            self.last = chunk;
        }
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
            next.into_iter().flat_map(|next| Self::first_slots(next, 2 * write + 1)).for_each(cache::prefetch);
        }
    }

    /// The item with `ahead` before it, if that is in the first chunk.
    #[inline(always)]
    pub fn peek(&self, ahead: u16) -> Option<&T> {
        // SAFETY: a linked chunk holds items in `read..write`.
        unsafe {
            let (chunk, index) = self.first.map(|chunk| (chunk, chunk.as_ref().read + ahead))?;
            if usize::from(index) + LOOK_AHEAD < chunk.as_ref().write.into() {
                cache::prefetch(Self::slot(chunk, index).as_ptr().add(LOOK_AHEAD));
            }
            (index < chunk.as_ref().write).then(|| Self::slot(chunk, index).as_ref())
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let mut item = MaybeUninit::<T>::uninit();
        // SAFETY: the place fits an item, and is filled if that succeeds.
        unsafe { self.pop_into(NonNull::from(&mut item).cast()).then(|| item.assume_init()) }
    }

    /// Returns false if the queue is empty.
    ///
    /// # Safety
    /// `place` is valid for writing an item.
    #[inline(always)]
    pub unsafe fn pop_into(&mut self, place: NonNull<T>) -> bool {
        let Some(mut chunk) = self.first else { return false };
        // SAFETY: a linked chunk has an item at `read`.
        unsafe {
            place.copy_from_nonoverlapping(Self::slot(chunk, chunk.as_ref().read), 1);
            chunk.as_mut().read += 1;
            if chunk.as_ref().read == chunk.as_ref().write {
                self.free_first(chunk);
            }
        }
        true
    }

    /// # Safety
    /// `chunk` is the first, and holds no item.
    #[inline(never)]
    unsafe fn free_first(&mut self, chunk: NonNull<Chunk>) {
        // SAFETY: the chunk is unlinked before it is freed.
        unsafe {
            self.first = chunk.as_ref().next;
            blocks::free(chunk.cast(), Self::layout(chunk.as_ref().capacity));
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
        for seed in 1..50_u64 {
            let (mut fifo, mut model, mut random) = (Fifo::default(), VecDeque::new(), seed);
            for step in 0..2000 {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                if (random >> 33) % 100 < 25 + seed {
                    fifo.push(step.to_string());
                    model.push_back(step.to_string());
                } else {
                    assert_eq!(fifo.pop(), model.pop_front());
                }
            }
        }
    }
}
