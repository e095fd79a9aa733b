//! The storage of a preallocated chain: the message at position `p` of the cursors lies in slot `p` modulo their number.
//!
//! Invariants:
//! - The cursors give each position to one writer, and then to one reader.
//! - A slot's stamp is `p + 1` from when message `p` is complete until the next lap's message is.
//! - A slot's count of laps is how many messages have left it. A writer can be a lap ahead of a reader that has claimed
//!   its position and is still copying, and then waits for that.
//! - Only writers write to a slot, so its cache line travels one way. The laps lie apart, sixteen to a line.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, null_mut};

use crossbeam_utils::Backoff;

use crate::message::{Envelope, Type};
use crate::sys::cache;
use crate::sys::sync::{Acquire, AtomicPtr, AtomicU32, AtomicU64, Relaxed, Release};

/// What a reader can learn about a message before it claims it.
#[derive(Clone, Copy)]
pub struct Label(*mut Type);

impl Label {
    const SHARED: usize = 1;
    const EXTRAS: usize = 2;

    #[inline(always)]
    pub fn of(message: &Envelope) -> Label {
        let flags =
            usize::from(message.is_shared()) * Label::SHARED + usize::from(message.extras().is_some()) * Label::EXTRAS;
        Label(message.ty().map_or(null_mut(), |ty| ptr::from_ref(ty).cast_mut()).map_addr(|ty| ty | flags))
    }

    #[inline(always)]
    pub fn ty(self) -> Option<&'static Type> {
        // SAFETY: without its flags it is null or a registered type.
        unsafe { self.0.map_addr(|ty| ty & !(Label::SHARED | Label::EXTRAS)).as_ref() }
    }

    #[inline(always)]
    pub fn is_shared(self) -> bool {
        self.0.addr() & Label::SHARED != 0
    }

    #[inline(always)]
    pub fn has_extras(self) -> bool {
        self.0.addr() & Label::EXTRAS != 0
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
    /// Release, Acquire: from a slot's reader to its next writer.
    laps: Box<[AtomicU32]>,
}

// SAFETY: the cursors, stamps and laps give a slot's message to one thread at a time.
unsafe impl Sync for Ring {}

fn try_fill<T>(count: usize, make: impl FnMut() -> T) -> Option<Box<[T]>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).ok()?;
    items.resize_with(count, make);
    Some(items.into())
}

impl Ring {
    /// `None` if there is no memory. Its owner must empty it before dropping it.
    pub fn new(capacity: usize) -> Option<Ring> {
        let count = capacity.checked_next_power_of_two()?;
        let slot = || Slot {
            message: UnsafeCell::new(MaybeUninit::uninit()),
            stamp: AtomicU64::new(0),
            label: AtomicPtr::new(null_mut()),
        };
        Some(Ring { slots: try_fill(count, slot)?, laps: try_fill(count, || AtomicU32::new(0))? })
    }

    #[inline(always)]
    fn locate(&self, position: u64) -> (&Slot, &AtomicU32) {
        let index = position as usize & (self.slots.len() - 1);
        // SAFETY: the mask keeps the index within both.
        unsafe { (self.slots.get_unchecked(index), self.laps.get_unchecked(index)) }
    }

    #[inline(always)]
    fn lap_of(&self, position: u64) -> u32 {
        (position >> self.slots.len().trailing_zeros()) as u32
    }

    /// Has `fill` put a message into an empty envelope.
    ///
    /// # Safety
    /// The caller has reserved the position, and puts it once.
    #[inline(always)]
    pub unsafe fn put(&self, position: u64, fill: impl FnOnce(&mut Envelope)) {
        let (slot, laps) = self.locate(position);
        if laps.load(Acquire) != self.lap_of(position) {
            self.await_reader(position);
        }
        // SAFETY: the last lap's message has left, and no reader comes before the stamp.
        let message = unsafe { &mut *slot.message.get() }.write(Envelope::default());
        fill(message);
        slot.label.store(Label::of(message).0, Relaxed);
        slot.stamp.store(position + 1, Release);
    }

    #[cold]
    fn await_reader(&self, position: u64) {
        let backoff = Backoff::new();
        while self.locate(position).1.load(Acquire) != self.lap_of(position) {
            backoff.snooze();
        }
    }

    /// `None` if the message is not there yet, or no longer.
    #[inline(always)]
    pub fn peek(&self, position: u64) -> Option<Label> {
        let (slot, _) = self.locate(position);
        (slot.stamp.load(Acquire) == position + 1).then(|| Label(slot.label.load(Relaxed)))
    }

    /// Moves the message into the empty `out`.
    ///
    /// # Safety
    /// The caller has seen the position's label, has then claimed it, and takes it once.
    #[inline(always)]
    pub unsafe fn take(&self, position: u64, out: &mut Envelope) {
        let (slot, laps) = self.locate(position);
        // SAFETY: the message is complete, and stays until the count of laps lets the next writer in.
        unsafe { ptr::from_mut(out).write((*slot.message.get()).assume_init_read()) };
        laps.store(self.lap_of(position).wrapping_add(1), Release);
    }

    #[inline(always)]
    pub fn prepare_to_put(&self, position: u64) {
        cache::prefetch_for_write(self.locate(position).0);
    }

    #[inline(always)]
    pub fn prepare_to_take(&self, position: u64) {
        cache::prefetch(self.locate(position).0);
    }
}
