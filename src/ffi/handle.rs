//! Ties each opaque C type to the core object that a pointer to it really points to, and to the way it is owned.
//!
//! Each function here takes only the kinds of handle that it suits, so freeing a counted one as a box does not compile.

use std::mem::ManuallyDrop;
use std::ptr::{self, null_mut};
use std::sync::Arc;

use super::arguments::null;
use super::boundary::{guard, guard_or};
use crate::error::Result;
use crate::metrics::EnvShared;
use crate::sync::context;

/// Kind: the pointer is an `Arc`'s. It is never made from a plain reference, which may not reach the counts.
pub enum Counted {}
/// Kind: the pointer is a `Box`'s, and C is the one owner.
pub enum Boxed {}
/// Kind: the object lasts for the process.
pub enum Static {}
/// Kind: the object lies inside something else, and owning a handle means owning that.
pub enum InPlace {}
/// Kind: the core has a pointer type of its own for the object.
pub enum Custom {}

/// The kinds whose handle may be made from a plain reference.
pub trait Lendable {}
impl Lendable for Static {}
impl Lendable for InPlace {}

/// The kinds that the file of their type knows how to release.
pub trait ReleasedByHand {}
impl ReleasedByHand for InPlace {}
impl ReleasedByHand for Custom {}

pub(super) trait Handle: Sized {
    type Core: 'static;
    type Kind;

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
pub(super) unsafe fn borrow<'a, H: Handle>(handle: *const H, name: &str) -> Result<&'a H::Core> {
    let Some(core) = handle.cast::<H::Core>().as_ref() else { return Err(null(name)) };
    H::check(core).map(|()| core)
}

#[inline]
pub(super) unsafe fn borrow_optional<'a, H: Handle>(handle: *const H) -> Result<Option<&'a H::Core>> {
    handle.cast::<H::Core>().as_ref().map(|core| H::check(core).map(|()| core)).transpose()
}

/// A handle that C borrows.
#[inline(always)]
pub(super) fn lend<H: Handle<Kind: Lendable>>(core: &H::Core) -> *mut H {
    ptr::from_ref(core).cast_mut().cast()
}

/// A counted handle that C borrows, and may retain.
pub(super) fn lend_counted<H: Handle<Kind = Counted>>(core: &Arc<H::Core>) -> *mut H {
    Arc::as_ptr(core).cast_mut().cast()
}

/// A counted handle that C owns.
pub(super) fn counted<H: Handle<Kind = Counted>>(core: Arc<H::Core>) -> *mut H {
    Arc::into_raw(core).cast_mut().cast()
}

/// A counted handle, as the `Arc` that it came from.
#[inline]
pub(super) unsafe fn borrow_counted<H: Handle<Kind = Counted>>(
    handle: *const H,
    name: &str,
) -> Result<ManuallyDrop<Arc<H::Core>>> {
    borrow(handle, name).map(|_| ManuallyDrop::new(Arc::from_raw(handle.cast())))
}

/// Another owner of what a counted handle points to.
pub(super) unsafe fn share<H: Handle<Kind = Counted>>(handle: *const H, name: &str) -> Result<Arc<H::Core>> {
    share_optional(handle)?.ok_or_else(|| null(name))
}

pub(super) unsafe fn share_optional<H: Handle<Kind = Counted>>(handle: *const H) -> Result<Option<Arc<H::Core>>> {
    Ok(borrow_optional(handle)?.map(|_| {
        Arc::increment_strong_count(handle.cast::<H::Core>());
        Arc::from_raw(handle.cast())
    }))
}

pub(super) unsafe fn retain_counted<H: Handle<Kind = Counted>>(handle: *mut H) -> *mut H {
    guard_or(null_mut(), || {
        if !handle.is_null() {
            Arc::increment_strong_count(handle.cast::<H::Core>());
        }
        Ok(handle)
    })
}

pub(super) unsafe fn release_counted<H: Handle<Kind = Counted>>(handle: *mut H) {
    release_counted_with(handle, drop_owner);
}

/// The last owner may destroy messages that hold the last handles to other objects, and so on.
#[inline]
pub(super) fn drop_owner<T: ?Sized + 'static>(owner: Arc<T>) {
    if Arc::strong_count(&owner) == 1 {
        context::drop_without_recursion(owner);
    }
}

pub(super) unsafe fn release_counted_with<H: Handle<Kind = Counted>>(handle: *mut H, end: impl FnOnce(Arc<H::Core>)) {
    unless_inherited(handle, |core| end(Arc::from_raw(core)));
}

/// A handle with one owner, which is C.
pub(super) fn boxed<H: Handle<Kind = Boxed>>(core: H::Core) -> *mut H {
    Box::into_raw(Box::new(core)).cast()
}

pub(super) unsafe fn release_boxed<H: Handle<Kind = Boxed>>(handle: *mut H) {
    unless_inherited(handle, |core| drop(Box::from_raw(core)));
}

#[inline(always)]
pub(super) unsafe fn release<H: Handle<Kind: ReleasedByHand>>(handle: *mut H, destroy: impl FnOnce(*mut H::Core)) {
    unless_inherited(handle, destroy);
}

/// Leaks an object from before `fork`: destroying it would wait for threads that are gone.
#[inline(always)]
unsafe fn unless_inherited<H: Handle>(handle: *mut H, destroy: impl FnOnce(*mut H::Core)) {
    guard(|| {
        if borrow_optional(handle).is_ok_and(|core| core.is_some()) {
            destroy(handle.cast());
        }
        Ok(())
    });
}
