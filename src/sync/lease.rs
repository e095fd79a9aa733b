//! A way to own a shared object without writing to its reference count, which all threads would fight over.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

/// A lease and all its clones hold one count of an `Arc`, and an `Extra`. Cloning writes only to the lease's own count,
/// so threads that have made a lease each share no cache line. Reading through it costs no more than through the `Arc`.
#[repr(C)]
pub struct Lease<T, Extra = ()> {
    /// A copy of the one in `held`, with no count of its own.
    alias: ManuallyDrop<Arc<T>>,
    held: Arc<(Arc<T>, Extra)>,
}

impl<T, Extra> Lease<T, Extra> {
    pub fn new(target: Arc<T>, extra: Extra) -> Self {
        Lease::of(Arc::new((target, extra)))
    }

    fn of(held: Arc<(Arc<T>, Extra)>) -> Self {
        // SAFETY: the copy is never dropped or lent mutably, and `held` keeps the original for as long as it is used.
        Lease { alias: ManuallyDrop::new(unsafe { std::ptr::read(&held.0) }), held }
    }

    pub fn extra(&self) -> &Extra {
        &self.held.1
    }
}

impl<T, Extra> Clone for Lease<T, Extra> {
    fn clone(&self) -> Self {
        Lease::of(self.held.clone())
    }
}

impl<T, Extra> Deref for Lease<T, Extra> {
    type Target = Arc<T>;

    #[inline(always)]
    fn deref(&self) -> &Arc<T> {
        &self.alias
    }
}

#[cfg(test)]
mod tests {
    use super::{Arc, Lease};

    #[test]
    fn all_clones_hold_one_count_until_the_last_goes() {
        let target = Arc::new(7);
        let first = Lease::new(target.clone(), ());
        let second = first.clone();
        assert_eq!(Arc::strong_count(&target), 2);
        drop(first);
        assert_eq!((**second, Arc::strong_count(&target)), (7, 2));
        drop(second);
        assert_eq!(Arc::strong_count(&target), 1);
    }
}
