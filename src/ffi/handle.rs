//! Ties each opaque C type to the core object that a pointer to it really points to.

use std::mem::ManuallyDrop;
use std::ptr::{self, null_mut};
use std::sync::Arc;

use super::arguments::null;
use super::boundary::{guard, guard_or};
use crate::error::Result;
use crate::metrics::EnvShared;

pub trait Handle: Sized {
    type Core;

    /// What the parts of the object's environment share, if it belongs to one.
    fn env(_core: &Self::Core) -> Option<&EnvShared> {
        None
    }

    /// Fails for an object from before `fork`, whose locks must not be touched.
    #[inline(always)]
    fn check(core: &Self::Core) -> Result {
        Self::env(core).map_or(Ok(()), EnvShared::check_not_forked)
    }
}

#[inline(always)]
pub unsafe fn borrow<'a, H: Handle>(handle: *const H, name: &str) -> Result<&'a H::Core> {
    let Some(core) = handle.cast::<H::Core>().as_ref() else { return Err(null(name)) };
    H::check(core).map(|()| core)
}

#[inline(always)]
pub unsafe fn borrow_mut<'a, H: Handle>(handle: *mut H, name: &str) -> Result<&'a mut H::Core> {
    let Some(core) = handle.cast::<H::Core>().as_mut() else { return Err(null(name)) };
    H::check(core).map(|()| core)
}

#[inline]
pub unsafe fn borrow_optional<'a, H: Handle>(handle: *const H) -> Result<Option<&'a H::Core>> {
    handle.cast::<H::Core>().as_ref().map(|core| H::check(core).map(|()| core)).transpose()
}

/// A handle that C borrows.
#[inline(always)]
pub fn lend<H: Handle>(core: &H::Core) -> *mut H {
    ptr::from_ref(core).cast_mut().cast()
}

/// A counted handle that C owns.
pub fn counted<H: Handle>(core: Arc<H::Core>) -> *mut H {
    Arc::into_raw(core).cast_mut().cast()
}

/// A counted handle, as the `Arc` that it came from.
#[inline]
pub unsafe fn borrow_counted<H: Handle>(handle: *const H, name: &str) -> Result<ManuallyDrop<Arc<H::Core>>> {
    borrow(handle, name).map(|_| ManuallyDrop::new(Arc::from_raw(handle.cast())))
}

/// Another owner of what a counted handle points to.
pub unsafe fn share<H: Handle>(handle: *const H, name: &str) -> Result<Arc<H::Core>> {
    share_optional(handle)?.ok_or_else(|| null(name))
}

pub unsafe fn share_optional<H: Handle>(handle: *const H) -> Result<Option<Arc<H::Core>>> {
    Ok(borrow_optional(handle)?.map(|_| {
        Arc::increment_strong_count(handle.cast::<H::Core>());
        Arc::from_raw(handle.cast())
    }))
}

pub unsafe fn retain_counted<H: Handle>(handle: *mut H) -> *mut H {
    guard_or(null_mut(), || {
        if !handle.is_null() {
            Arc::increment_strong_count(handle.cast::<H::Core>());
        }
        Ok(handle)
    })
}

pub unsafe fn release_counted<H: Handle>(handle: *mut H) {
    release(handle, |core| Arc::decrement_strong_count(core));
}

/// A handle with one owner, which is C.
pub fn boxed<H: Handle>(core: H::Core) -> *mut H {
    Box::into_raw(Box::new(core)).cast()
}

pub unsafe fn release_boxed<H: Handle>(handle: *mut H) {
    release(handle, |core| drop(Box::from_raw(core)));
}

/// Leaks an object from before `fork`: destroying it would wait for threads that are gone.
#[inline(always)]
pub unsafe fn release<H: Handle>(handle: *mut H, destroy: impl FnOnce(*mut H::Core)) {
    guard(|| {
        if borrow_optional(handle).is_ok_and(|core| core.is_some()) {
            destroy(handle.cast());
        }
        Ok(())
    });
}
