//! What the network notes on a message: where it has come from, or where it is to go.
//!
//! A label is a counted value of any type behind one word. So it fits into an envelope, and the message needs no
//! metadata, whose cache lines would follow it from core to core and keep it off every quick path.
//!
//! Invariant: a block's count is the number of its `Label`s, with those that are bundled.

#![cfg_attr(not(feature = "net"), allow(dead_code, reason = "only the network labels messages"))]

use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::sys::blocks;

type Value = dyn Any + Send + Sync;

/// How every block starts.
struct Header {
    count: AtomicUsize,
    value: unsafe fn(NonNull<Header>) -> NonNull<Value>,
    destroy: unsafe fn(NonNull<Header>),
}

#[repr(C)]
struct Block<T> {
    header: Header,
    value: T,
}

#[repr(transparent)]
pub struct Label(NonNull<Header>);

// SAFETY: it is an `Arc` of a value that is Send and Sync.
unsafe impl Send for Label {}
// SAFETY: as above.
unsafe impl Sync for Label {}

impl Label {
    pub fn new(value: impl Any + Send + Sync) -> Label {
        Label::counted(value, 1)
    }

    #[inline]
    fn counted<T: Any + Send + Sync>(value: T, count: usize) -> Label {
        let header = Header {
            count: AtomicUsize::new(count),
            // SAFETY: it is given only the header below, which starts a live `Block<T>`.
            value: |header| unsafe { NonNull::from(&header.cast::<Block<T>>().as_ref().value) },
            // SAFETY: as above, and it is called once, by the last holder.
            destroy: |header| unsafe { blocks::destroy(header.cast::<Block<T>>()) },
        };
        Label(blocks::boxed(Block { header, value }).cast())
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: this label keeps the block alive.
        unsafe { self.0.as_ref() }
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        // SAFETY: the function belongs to this block, which this label keeps alive.
        unsafe { (self.header().value)(self.0).as_ref() }.downcast_ref()
    }

    pub(super) fn address(&self) -> *const u8 {
        self.0.as_ptr().cast()
    }
}

impl Clone for Label {
    #[inline]
    fn clone(&self) -> Label {
        // Relaxed: this label keeps the block alive.
        self.header().count.fetch_add(1, Relaxed);
        Label(self.0)
    }
}

impl Drop for Label {
    #[inline]
    fn drop(&mut self) {
        // AcqRel: every holder's reads come before the last one's destruction.
        if self.header().count.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: it was the last holder.
            unsafe { (self.header().destroy)(self.0) };
        }
    }
}

/// Copies of one label that are counted in one step, so that a stream of messages does not fight over the count.
pub struct LabelBundle {
    label: Label,
    /// Besides `label`.
    copies: usize,
}

impl LabelBundle {
    /// With that many copies to take, and at least one.
    #[inline]
    pub fn new(value: impl Any + Send + Sync, copies: usize) -> LabelBundle {
        LabelBundle { label: Label::counted(value, copies.max(1)), copies: copies.saturating_sub(1) }
    }

    /// Gives the label back if it is another one.
    #[inline]
    pub fn add(&mut self, label: Label) -> Result<(), Label> {
        if label.0 != self.label.0 {
            return Err(label);
        }
        std::mem::forget(label);
        self.copies += 1;
        Ok(())
    }

    /// Takes one copy out, which leaves `None` if it was the last.
    #[inline]
    pub fn take(bundle: &mut Option<LabelBundle>) -> Option<Label> {
        let this = bundle.as_mut()?;
        let label = Label(this.label.0);
        match this.copies.checked_sub(1) {
            Some(copies) => this.copies = copies,
            None => std::mem::forget(bundle.take()),
        }
        Some(label)
    }
}

impl From<Label> for LabelBundle {
    fn from(label: Label) -> LabelBundle {
        LabelBundle { label, copies: 0 }
    }
}

impl Drop for LabelBundle {
    fn drop(&mut self) {
        if self.copies != 0 {
            // Relaxed: the drop of `label` follows, and orders this thread's reads.
            self.label.header().count.fetch_sub(self.copies, Relaxed);
        }
    }
}
