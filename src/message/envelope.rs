//! The envelope: one message on its way, or none.
//!
//! Invariants:
//! - The payload is inline, or in a heap block whose address is in the first inline word.
//! - A heap block counts the envelopes that hold it, and the last one destroys the payload. A shared payload may have
//!   many; an inline one has no destructor, and is copied. A mutable payload has one, and perhaps the holds of the loans
//!   that it has passed through, which never read it.
//! - An envelope that is not `COSTLY` owns nothing, so dropping it is one test.

mod extras;

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::{Metadata, Type};
use crate::error::{Result, Status};
use crate::sync::{mailbox, mpmc};
use crate::sys::cache;
use crate::sys::sanitizer::TsanEdge;

pub(super) const INLINE_SIZE: usize = 32;
pub(super) const INLINE_ALIGN: usize = 16;

const SHARED: usize = 1;
const HEAP: usize = 2;
const DESTRUCTOR: usize = 4;
const METADATA: usize = 8;
const STAMPED: usize = 16;
const LABELLED: usize = if cfg!(any(feature = "net", test)) { 32 } else { 0 };
const COSTLY: usize = HEAP | DESTRUCTOR | METADATA | LABELLED;
const FLAGS: usize = SHARED | STAMPED | COSTLY;

/// In a block's count: what the payload owned has been moved out, so the holds that remain must not destroy it.
const MOVED_OUT: usize = 1 << (usize::BITS - 1);

#[repr(C, align(16))]
pub struct Envelope {
    /// The type's address with the flags in its low bits, or null if the envelope is empty.
    tag: *const Type,
    /// A block that the envelope owns, if `METADATA` is set. Otherwise a label or a stamp, if a flag says so.
    extra: MaybeUninit<NonNull<Metadata>>,
    inline: MaybeUninit<[*mut u8; INLINE_SIZE / size_of::<usize>()]>,
}

// SAFETY: whoever registers a type promises that its payloads may move between threads.
unsafe impl Send for Envelope {}
// SAFETY: `&Envelope` only reads the payload.
unsafe impl Sync for Envelope {}

#[inline]
fn allocate_payload(ty: &Type) -> Result<*mut u8> {
    let block = ty.block.try_allocate().ok_or_else(|| out_of_memory(ty))?;
    // SAFETY: the block is fresh, and has room for the count before the payload.
    unsafe {
        block.cast().write(AtomicUsize::new(1));
        Ok(block.as_ptr().add(ty.align()))
    }
}

/// # Safety
/// `payload` came from `allocate_payload` for this type, and nothing refers to its block any more.
#[inline]
unsafe fn free_payload(payload: *mut u8, ty: &Type) {
    // SAFETY: the block starts that far before its payload, and was allocated with this layout.
    unsafe { ty.block.free(NonNull::new_unchecked(payload.sub(ty.align()))) };
}

#[cold]
fn out_of_memory(ty: &Type) -> crate::error::Error {
    Status::NoResources.because(format_args!("no memory for a message of type {ty}"))
}

impl Default for Envelope {
    #[inline]
    fn default() -> Envelope {
        Envelope { tag: ptr::null(), extra: MaybeUninit::uninit(), inline: MaybeUninit::uninit() }
    }
}

impl Envelope {
    /// Makes a message in this empty envelope, which stays empty if `construct` fails.
    ///
    /// # Safety
    /// If `construct` succeeds, it has put a valid payload of type `ty` at the address that it was given.
    #[inline]
    pub unsafe fn construct(&mut self, ty: &'static Type, construct: impl FnOnce(*mut u8) -> Result) -> Result {
        debug_assert!(self.is_empty());
        if ty.inline {
            self.tag = ty;
        } else {
            let place = allocate_payload(ty)?;
            self.tag = ty;
            self.move_to(place);
        }
        construct(self.payload_address()).inspect_err(|_| *self = Envelope::default())?;
        if ty.destructor.is_some() {
            self.set(DESTRUCTOR);
        }
        Ok(())
    }

    /// Makes a message in this empty envelope from a copy of `payload`, and takes over what that owns.
    ///
    /// # Safety
    /// `payload` points to a valid payload of type `ty`, at any alignment. It may be null for a signal.
    #[inline]
    pub unsafe fn fill(&mut self, ty: &'static Type, payload: *const u8) -> Result {
        // SAFETY: both addresses have room for the type, and the copy is a valid payload.
        unsafe {
            self.construct(ty, |place| {
                copy_payload(payload, place, ty.size);
                Ok(())
            })
        }
    }

    /// Moves a relocatable payload out to `place` and leaves the envelope empty. Does nothing and returns false if the
    /// payload has to stay where it is, or carries a request that could then not be answered.
    ///
    /// # Safety
    /// `place` has room for the payload.
    #[inline(always)]
    pub unsafe fn move_payload_to(&mut self, place: *mut u8) -> bool {
        let movable =
            |ty: &&Type| ty.destructor.is_none() || (ty.relocatable && (!self.is_shared() || self.is_only_holder()));
        let is_request = self.metadata().is_some_and(|metadata| metadata.request.is_some());
        let Some(ty) = self.ty().filter(movable).filter(|_| !is_request) else { return false };
        // SAFETY: the payload has that size, and so has the place, which is not part of this envelope.
        unsafe { copy_payload(self.payload(), place, ty.size) };
        if self.has(DESTRUCTOR)
            && let Some(holders) = self.holders()
        {
            // Relaxed: the decrement in `release` follows, and carries it to the last holder.
            holders.fetch_or(MOVED_OUT, Relaxed);
        }
        self.unset(DESTRUCTOR);
        self.clear();
        true
    }

    /// After a failed send of a copy, empties the envelope and leaves what the payload owns to the sender. Returns
    /// false if that is too late, because the payload has been taken or shared.
    pub fn disown(&mut self) -> bool {
        let intact = !self.is_empty() && (!self.has(DESTRUCTOR) || self.is_only_holder());
        if intact {
            self.unset(DESTRUCTOR);
        }
        self.clear();
        intact
    }

    #[inline]
    pub fn ty(&self) -> Option<&'static Type> {
        Tag(self.tag).ty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tag.is_null()
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        self.has(SHARED)
    }

    /// Whether a handler that takes its message as mutable may have this one.
    #[inline]
    pub fn is_ownable(&self) -> bool {
        Tag(self.tag).is_ownable()
    }

    /// Null for a signal or an empty envelope.
    #[inline]
    pub fn payload(&self) -> *const u8 {
        if self.has(HEAP) {
            self.heap_payload()
        } else if self.ty().is_some_and(|ty| ty.size != 0) {
            self.inline.as_ptr().cast()
        } else {
            ptr::null()
        }
    }

    #[inline(always)]
    pub fn prefetch_payload(&self) {
        if let Some(label) = self.label().filter(|_| self.has(LABELLED)) {
            cache::prefetch_for_write(label.address());
            cache::prefetch(label.address().wrapping_add(cache::LINE));
        }
        if self.has(HEAP) {
            cache::prefetch(self.heap_payload());
            cache::prefetch(self.heap_payload().wrapping_add(cache::LINE - 1));
        }
    }

    /// Null also for a shared message.
    #[inline]
    pub fn payload_mut(&mut self) -> *mut u8 {
        if self.is_shared() || self.payload().is_null() { ptr::null_mut() } else { self.payload_address() }
    }

    /// Moves the message out.
    #[inline]
    pub fn take(&mut self) -> Envelope {
        // SAFETY: clearing the tag makes this envelope forget what the copy now owns.
        let taken = unsafe { ptr::read(self) };
        self.tag = ptr::null();
        taken
    }

    /// Like `take`, for an envelope that may have been filled just now. It moves word by word, because a wide load from
    /// narrow stores stalls until they reach the cache.
    ///
    /// # Safety
    /// `place` is valid for writing an envelope.
    #[inline(always)]
    pub unsafe fn move_into(&mut self, place: *mut Envelope) {
        let (from, to) = (ptr::from_mut(self).cast::<MaybeUninit<*mut u8>>(), place.cast::<MaybeUninit<*mut u8>>());
        for word in 0..size_of::<Envelope>() / size_of::<usize>() {
            // SAFETY: both are envelopes. Volatile keeps the compiler from merging the loads.
            unsafe { to.add(word).write(from.add(word).read_volatile()) };
        }
        self.tag = ptr::null();
    }

    /// Like `move_into`, by value.
    #[inline(always)]
    pub fn take_by_words(&mut self) -> Envelope {
        let mut taken = MaybeUninit::uninit();
        // SAFETY: the place fits an envelope, and `move_into` fills it.
        unsafe {
            self.move_into(taken.as_mut_ptr());
            taken.assume_init()
        }
    }

    /// Destroys the message in place.
    #[inline]
    pub fn clear(&mut self) {
        if self.has(COSTLY) {
            self.release();
        }
        self.tag = ptr::null();
    }

    /// Makes the message read-only for good, so that it can be duplicated.
    pub fn share(&mut self) {
        if !self.is_empty() {
            self.make_countable();
            self.set(SHARED);
        }
    }

    /// Moves an inline payload that has a destructor to the heap, where its holders can be counted.
    fn make_countable(&mut self) {
        if let Some(ty) = self.ty()
            && self.has(DESTRUCTOR)
            && !self.has(HEAP)
        {
            let place = allocate_payload(ty).unwrap_or_else(|_| std::alloc::handle_alloc_error(ty.block.layout()));
            // SAFETY: an inline payload is relocatable, and the block was made for its type.
            unsafe { copy_payload(self.payload(), place, ty.size) };
            self.move_to(place);
        }
    }

    /// Whether the payload is more than the bytes in the envelope.
    #[inline]
    pub(super) fn has_outside_parts(&self) -> bool {
        self.has(HEAP | DESTRUCTOR)
    }

    /// Keeps a payload that `has_outside_parts` from being destroyed, until the result is dropped.
    pub(super) fn hold_payload(&mut self) -> Envelope {
        self.make_countable();
        // Relaxed: this envelope keeps the block alive.
        self.holders().expect("the payload is on the heap").fetch_add(1, Relaxed);
        Envelope {
            tag: self.tag.map_addr(|tag| tag & !(METADATA | STAMPED | LABELLED)),
            extra: MaybeUninit::uninit(),
            inline: self.inline,
        }
    }

    /// Undoes `hold_payload` for a mutable message, and moves a payload that was inline back there.
    pub(super) fn end_hold(&mut self, hold: Envelope) {
        drop(hold);
        if let Some(ty) = self.ty()
            && ty.inline
            && self.has(HEAP)
            && self.is_only_holder()
        {
            let payload = self.heap_payload();
            self.unset(HEAP);
            // SAFETY: the type fits inline and is relocatable, and no other envelope holds the block.
            unsafe {
                copy_payload(payload, self.payload_address(), ty.size);
                free_payload(payload, ty);
            }
        }
    }

    /// Whether the payload is more than the bytes in the envelope.
    #[inline]
    pub fn owns_resources(&self) -> bool {
        self.has(HEAP | DESTRUCTOR)
    }

    /// Another envelope for the same shared payload.
    #[inline]
    pub fn duplicate(&self) -> Envelope {
        self.duplicates(1).next().expect("one was asked for")
    }

    /// That many more envelopes, counted in one step. Those that are not taken keep the payload for ever.
    #[inline]
    pub fn duplicates(&self, count: usize) -> impl Iterator<Item = Envelope> {
        assert!(self.is_shared(), "only a shared message has several envelopes");
        if let Some(holders) = self.holders().filter(|_| count != 0) {
            // Relaxed: this envelope keeps the block alive.
            holders.fetch_add(count, Relaxed);
        }
        (0..count).map(|_| self.counted_copy())
    }

    #[inline(always)]
    fn counted_copy(&self) -> Envelope {
        Envelope { tag: self.tag, extra: self.duplicate_extra(), inline: self.inline }
    }

    #[inline]
    fn has(&self, flags: usize) -> bool {
        self.tag.addr() & flags != 0
    }

    #[inline]
    fn set(&mut self, flag: usize) {
        self.tag = self.tag.map_addr(|tag| tag | flag);
    }

    #[inline]
    fn unset(&mut self, flag: usize) {
        self.tag = self.tag.map_addr(|tag| tag & !flag);
    }

    #[inline]
    fn move_to(&mut self, heap_payload: *mut u8) {
        // SAFETY: the inline storage has room for an address.
        unsafe { self.inline.as_mut_ptr().cast::<*mut u8>().write(heap_payload) };
        self.set(HEAP);
    }

    #[inline]
    fn heap_payload(&self) -> *mut u8 {
        debug_assert!(self.has(HEAP));
        // SAFETY: `move_to` wrote it when it set the flag.
        unsafe { self.inline.as_ptr().cast::<*mut u8>().read() }
    }

    #[inline]
    fn payload_address(&mut self) -> *mut u8 {
        if self.has(HEAP) { self.heap_payload() } else { self.inline.as_mut_ptr().cast() }
    }

    #[inline]
    fn holders(&self) -> Option<&AtomicUsize> {
        let ty = self.ty().filter(|_| self.has(HEAP))?;
        // SAFETY: the count opens the block, which this envelope keeps alive.
        Some(unsafe { &*self.heap_payload().sub(ty.align()).cast() })
    }

    fn is_only_holder(&self) -> bool {
        // Acquire: pairs with the other holders' decrements in `release`.
        self.holders().is_none_or(|holders| holders.load(Acquire) == 1)
    }

    /// A destructor may call back in, and must find this envelope empty.
    fn release(&mut self) {
        let is_plain_block = self.has(HEAP) && !self.has(METADATA | LABELLED) && self.is_only_holder();
        let Some(ty) = self.ty().filter(|_| is_plain_block) else { return self.release_any() };
        let (payload, destructor) = (self.heap_payload(), ty.destructor.filter(|_| self.has(DESTRUCTOR)));
        self.tag = ptr::null();
        // SAFETY: the envelope was the block's only holder, and owned nothing else.
        unsafe {
            if let Some(destroy) = destructor {
                TsanEdge::Disposal.call_out(|| destroy(payload.cast()));
            }
            free_payload(payload, ty);
        }
    }

    #[inline(never)]
    fn release_any(&mut self) {
        let mut old = ManuallyDrop::new(self.take());
        let Some(ty) = old.ty() else { return };
        let count = match old.holders() {
            // AcqRel: every holder's reads come before the last one's destruction.
            Some(holders) if old.is_shared() || !old.is_only_holder() => holders.fetch_sub(1, AcqRel),
            _ => 1,
        };
        // SAFETY: the flags say what the envelope owns, and it is not used again.
        unsafe {
            if let Some(destroy) = ty.destructor.filter(|_| count == 1 && old.has(DESTRUCTOR)) {
                TsanEdge::Disposal.call_out(|| destroy(old.payload_address().cast()));
            }
            if count & !MOVED_OUT == 1 && old.has(HEAP) {
                free_payload(old.heap_payload(), ty);
            }
            old.drop_extra();
        }
    }
}

/// What a reader of a queue can learn about a message before it takes it: a copy of the envelope's tag.
#[derive(Clone, Copy)]
pub struct Tag(*const Type);

// SAFETY: it points only to a registered type, which is never freed or changed.
unsafe impl Send for Tag {}

impl Tag {
    pub fn of(message: &Envelope) -> Tag {
        Tag(message.tag)
    }

    #[inline(always)]
    pub fn ty(self) -> Option<&'static Type> {
        // SAFETY: without its flags a tag is null or a registered type.
        unsafe { self.0.map_addr(|tag| tag & !FLAGS).as_ref() }
    }

    #[inline(always)]
    pub fn has_metadata(self) -> bool {
        self.0.addr() & METADATA != 0
    }

    /// Whether a handler that takes its message as mutable may have this one.
    #[inline(always)]
    pub fn is_ownable(self) -> bool {
        self.ty().is_some_and(|ty| ty.is_ownable(self.0.addr() & SHARED != 0))
    }

    /// Whether `move_payload_to` will succeed, provided that there is no metadata.
    #[inline(always)]
    pub fn is_surely_movable(self) -> bool {
        self.ty().is_some_and(|ty| ty.destructor.is_none() || (ty.relocatable && self.0.addr() & SHARED == 0))
    }
}

// With a stamp and a copy of the tag, an envelope fills one cache line of a queue.
const _: () = assert!(size_of::<Envelope>() + size_of::<Tag>() + size_of::<u64>() == cache::LINE);

impl mpmc::Item for Envelope {
    type Tag = Tag;

    #[inline(always)]
    fn tag(&self) -> Tag {
        Tag(self.tag)
    }

    #[inline(always)]
    fn transfer(&mut self, place: &mut Envelope) {
        // SAFETY: a reference is valid for writing.
        unsafe { self.move_into(place) };
    }
}

// SAFETY: both only read or move the envelope's own words.
unsafe impl mailbox::Message for Envelope {
    #[inline(always)]
    fn take_for_job(&mut self) -> Envelope {
        self.take_by_words()
    }

    #[inline(always)]
    fn prefetch(&self) {
        self.prefetch_payload();
    }
}

impl Drop for Envelope {
    #[inline]
    fn drop(&mut self) {
        if self.has(COSTLY) {
            self.release();
        }
    }
}

/// Copies small payloads with two overlapping moves, which is much cheaper than a call to memcpy.
///
/// # Safety
/// As for `copy_nonoverlapping`, except that the addresses may be null if `size` is 0.
#[inline]
unsafe fn copy_payload(from: *const u8, to: *mut u8, size: usize) {
    // SAFETY: every move stays within the first `size` bytes.
    let both_ends = |width: usize| unsafe {
        ptr::copy_nonoverlapping(from, to, width);
        ptr::copy_nonoverlapping(from.add(size - width), to.add(size - width), width);
    };
    match size {
        8..16 => both_ends(8),
        16..=32 => both_ends(16),
        4..8 => both_ends(4),
        0 => {}
        // SAFETY: both addresses have `size` bytes, and do not overlap.
        _ => unsafe { ptr::copy_nonoverlapping(from, to, size) },
    }
}
