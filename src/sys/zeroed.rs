//! Storage for queues. A large piece is mapped, so it costs nothing until it is used, and goes back to the system as soon
//! as it is freed.

use std::alloc::Layout;
use std::ops::Deref;
use std::ptr::NonNull;

use super::pages;

const LEAST_MAPPED: usize = 128 << 10;

/// Like a `Box<[T]>`, except that mapped elements are not dropped.
pub struct ZeroedSlice<T>(NonNull<[T]>);

// SAFETY: it owns its elements, as a box does.
unsafe impl<T: Send> Send for ZeroedSlice<T> {}
// SAFETY: it lends only `&T`.
unsafe impl<T: Sync> Sync for ZeroedSlice<T> {}

impl<T: Default> ZeroedSlice<T> {
    /// `None` if there is no memory. With `is_resident`, all pages are provided at once.
    ///
    /// # Safety
    /// Zero bytes are as good a `T` as the default, which is aligned to at most a page.
    pub unsafe fn new(len: usize, is_resident: bool) -> Option<ZeroedSlice<T>> {
        let size = Layout::array::<T>(len).ok()?.size();
        if size < LEAST_MAPPED {
            let mut elements = Vec::new();
            elements.try_reserve_exact(len).ok()?;
            elements.resize_with(len, T::default);
            return Some(ZeroedSlice(Box::leak(elements.into_boxed_slice()).into()));
        }
        let start = if is_resident { pages::map(size) } else { pages::map_lazily(size) }?;
        Some(ZeroedSlice(NonNull::slice_from_raw_parts(start.cast(), len)))
    }
}

impl<T> Deref for ZeroedSlice<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `new` made that many valid elements, which last until the drop.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for ZeroedSlice<T> {
    fn drop(&mut self) {
        let size = size_of::<T>() * self.0.len();
        // SAFETY: the size tells which way `new` took, and nothing borrows the elements any more.
        unsafe {
            if size < LEAST_MAPPED {
                drop(Box::from_raw(self.0.as_ptr()));
            } else {
                pages::unmap(self.0.cast(), size);
            }
        }
    }
}
