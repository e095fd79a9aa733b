//! An envelope's one spare word. It holds a timeline's stamp or the network's label, or else points to the metadata,
//! which have room for both.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use super::{Envelope, LABELLED, METADATA, STAMPED};
use crate::message::{Label, Metadata};
use crate::sys::blocks;

impl Envelope {
    #[inline]
    pub fn metadata(&self) -> Option<&Metadata> {
        // SAFETY: the flag says that they are there.
        self.has(METADATA).then(|| unsafe { self.extra.assume_init_ref().as_ref() })
    }

    #[inline(always)]
    pub fn has_metadata(&self) -> bool {
        self.has(METADATA)
    }

    /// Adds metadata if there are none. The envelope must not be empty.
    pub fn metadata_mut(&mut self) -> &mut Metadata {
        assert!(!self.is_empty());
        if !self.has(METADATA) {
            let (stamp, label) = (self.stamp() as usize, self.take_label());
            self.extra.write(blocks::boxed(Metadata { stamp, label, ..Metadata::default() }));
            self.set(METADATA);
        }
        // SAFETY: they are there now.
        unsafe { self.extra.assume_init_mut().as_mut() }
    }

    /// What a timeline has marked the message with, or 0.
    #[inline]
    pub fn stamp(&self) -> u64 {
        let stamp = match self.metadata() {
            Some(metadata) => metadata.stamp,
            // SAFETY: the flag says that `set_stamp` has written the word.
            None if self.has(STAMPED) => unsafe { self.extra.assume_init() }.addr().get(),
            None => 0,
        };
        stamp as u64
    }

    /// It needs no metadata, which would cost more than recording the message does.
    #[inline]
    pub fn set_stamp(&mut self, stamp: u64) {
        if self.has(METADATA | LABELLED) {
            self.metadata_mut().stamp = stamp as usize;
        } else if let Some(word) =
            NonNull::new(ptr::without_provenance_mut(stamp as usize)).filter(|_| !self.is_empty())
        {
            self.extra.write(word);
            self.set(STAMPED);
        }
    }

    #[inline]
    pub fn label(&self) -> Option<&Label> {
        if self.has(LABELLED) {
            // SAFETY: the flag says that the word is a label.
            return Some(unsafe { &*self.extra.as_ptr().cast::<Label>() });
        }
        self.metadata()?.label.as_ref()
    }

    #[inline]
    pub fn take_label(&mut self) -> Option<Label> {
        if self.has(LABELLED) {
            self.unset(LABELLED);
            // SAFETY: the word was a label, which the envelope has now forgotten.
            return Some(unsafe { self.extra.as_ptr().cast::<Label>().read() });
        }
        self.metadata()?;
        self.metadata_mut().label.take()
    }

    /// Replaces any other. The envelope must not be empty.
    #[cfg(any(feature = "net", test))]
    #[inline]
    pub fn set_label(&mut self, label: Label) {
        if self.has(METADATA | STAMPED | LABELLED) || self.is_empty() {
            self.metadata_mut().label = Some(label);
        } else {
            self.extra = word_of(label);
            self.set(LABELLED);
        }
    }

    /// The word for another envelope of the same message.
    #[inline(always)]
    pub(super) fn duplicate_extra(&self) -> MaybeUninit<NonNull<Metadata>> {
        match (self.metadata(), self.label()) {
            (Some(metadata), _) => MaybeUninit::new(blocks::boxed(metadata.duplicate())),
            (None, Some(label)) => word_of(label.clone()),
            (None, None) => self.extra,
        }
    }

    /// # Safety
    /// The envelope is not used again.
    #[inline(always)]
    pub(super) unsafe fn drop_extra(&mut self) {
        if self.has(METADATA) {
            // SAFETY: the envelope owns the block.
            unsafe { blocks::destroy(self.extra.assume_init()) };
        } else {
            drop(self.take_label());
        }
    }
}

#[inline(always)]
fn word_of(label: Label) -> MaybeUninit<NonNull<Metadata>> {
    // SAFETY: both are one pointer.
    unsafe { std::mem::transmute(label) }
}
