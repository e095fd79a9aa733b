//! The storage of a preallocated chain: the message at position `p` of the cursors lies in slot `p` modulo their number.
//!
//! Invariants:
//! - The cursors give each position to one writer, and then to one reader.
//! - A slot's stamp is `p + 1` from when message `p` is complete until the next lap's message is.
//! - A writer waits until the cursors say that the last lap's message has been copied out.
//! - Only writers write to a slot, so its cache line travels one way.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, null_mut};

use crate::message::{Envelope, Type};
use crate::sync::{Acquire, AtomicPtr, AtomicU64, Relaxed, Release};
use crate::sys::cache;

/// What a reader can learn about a message before it claims it.
#[derive(Clone, Copy)]
pub struct Label(*mut Type);

impl Label {
    const SHARED: usize = 1;
    const METADATA: usize = 2;

    #[inline(always)]
    pub fn of(message: &Envelope) -> Label {
        let flags = usize::from(message.is_shared()) * Label::SHARED
            + usize::from(message.metadata().is_some()) * Label::METADATA;
        Label(message.ty().map_or(null_mut(), |ty| ptr::from_ref(ty).cast_mut()).map_addr(|ty| ty | flags))
    }

    #[inline(always)]
    pub fn ty(self) -> Option<&'static Type> {
        // SAFETY: without its flags it is null or a registered type.
        unsafe { self.0.map_addr(|ty| ty & !(Label::SHARED | Label::METADATA)).as_ref() }
    }

    #[inline(always)]
    pub fn is_shared(self) -> bool {
        self.0.addr() & Label::SHARED != 0
    }

    #[inline(always)]
    pub fn has_metadata(self) -> bool {
        self.0.addr() & Label::METADATA != 0
    }
}

#[repr(C, align(64))]
struct Slot {
    message: UnsafeCell<MaybeUninit<Envelope>>,
    /// Release, Acquire: from the writer to the readers.
    stamp: AtomicU64,
    /// Relaxed: the stamp orders it. A reader that sees a later lap's label fails to claim the position.
    label: AtomicPtr<Type>,
}

pub struct Ring {
    /// Their number is a power of two.
    slots: Box<[Slot]>,
}

// SAFETY: the cursors and stamps give a slot's message to one thread at a time.
unsafe impl Sync for Ring {}

impl Ring {
    /// `None` if there is no memory. Its owner must empty it before dropping it.
    pub fn new(capacity: usize) -> Option<Ring> {
        let (count, mut slots) = (capacity.checked_next_power_of_two()?, Vec::new());
        slots.try_reserve_exact(count).ok()?;
        slots.resize_with(count, || Slot {
            message: UnsafeCell::new(MaybeUninit::uninit()),
            stamp: AtomicU64::new(0),
            label: AtomicPtr::new(null_mut()),
        });
        Some(Ring { slots: slots.into() })
    }

    #[inline(always)]
    pub fn lap(&self) -> u64 {
        self.slots.len() as u64
    }

    #[inline(always)]
    fn slot(&self, position: u64) -> &Slot {
        // SAFETY: the mask keeps the index within them.
        unsafe { self.slots.get_unchecked(position as usize & (self.slots.len() - 1)) }
    }

    /// Has `fill` put a message into an empty envelope.
    ///
    /// # Safety
    /// The caller has reserved the position and puts it once, and the last lap's message has been copied out.
    #[inline(always)]
    pub unsafe fn put(&self, position: u64, fill: impl FnOnce(&mut Envelope)) {
        let slot = self.slot(position);
        // SAFETY: the last lap's message has left, and no reader comes before the stamp.
        let message = unsafe { &mut *slot.message.get() }.write(Envelope::default());
        fill(message);
        slot.label.store(Label::of(message).0, Relaxed);
        slot.stamp.store(position + 1, Release);
    }

    /// `None` if the message is not there yet, or no longer.
    #[inline(always)]
    pub fn peek(&self, position: u64) -> Option<Label> {
        let slot = self.slot(position);
        (slot.stamp.load(Acquire) == position + 1).then(|| Label(slot.label.load(Relaxed)))
    }

    /// Moves the message into the empty `out`.
    ///
    /// # Safety
    /// The caller has seen the position's label, has then claimed it, and takes it once before it finishes.
    #[inline(always)]
    pub unsafe fn take(&self, position: u64, out: &mut Envelope) {
        // SAFETY: the message is complete, and stays until the caller finishes.
        unsafe { ptr::from_mut(out).write((*self.slot(position).message.get()).assume_init_read()) };
    }

    #[inline(always)]
    pub fn prepare_to_put(&self, position: u64) {
        cache::prefetch_for_write(self.slot(position));
    }
}
