//! The process-wide registry of message types.
//!
//! Invariants: a type is never freed or changed once it is linked, and its address is its identity. The registry has no
//! lock, so it survives `fork`.

use std::ffi::{CStr, CString, c_void};
use std::hash::{BuildHasher, Hash, Hasher};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::envelope::{INLINE_ALIGN, INLINE_SIZE};
use crate::error::{Result, Status, at_most};

pub const MAX_PAYLOAD: usize = 1 << 30;
pub const MAX_ALIGN: usize = 1 << 16;

pub type Destructor = unsafe extern "C" fn(payload: *mut c_void);

#[derive(Clone, Copy)]
pub struct TypeSpec<'a> {
    pub name: &'a CStr,
    pub size: usize,
    /// 0 is malloc's alignment, and agrees with any up to that.
    pub align: usize,
    pub destructor: Option<Destructor>,
    /// A copy of the bytes is as good as the original.
    pub relocatable: bool,
    /// The name is only a label.
    pub private: bool,
}

/// Aligned so that an envelope can keep its flags in the low bits of the address.
#[repr(align(16))]
pub struct Type {
    pub size: usize,
    pub destructor: Option<Destructor>,
    /// Travels inside the envelope.
    pub inline: bool,
    pub relocatable: bool,
    private: bool,
    declared_align: usize,
    pub name: CString,
    next: Option<&'static Type>,
}

static BUCKETS: [AtomicPtr<Type>; 1024] = [const { AtomicPtr::new(null_mut()) }; 1024];

fn bucket(name: &CStr) -> &'static AtomicPtr<Type> {
    &BUCKETS[foldhash::fast::FixedState::default().hash_one(name) as usize % BUCKETS.len()]
}

fn first(bucket: &AtomicPtr<Type>) -> Option<&'static Type> {
    // SAFETY: linked types live for ever. Acquire: pairs with the exchange in `register`.
    unsafe { bucket.load(Acquire).as_ref() }
}

fn search(first: Option<&'static Type>, name: &CStr) -> Option<&'static Type> {
    std::iter::successors(first, |known| known.next).find(|known| !known.private && *known.name == *name)
}

impl Type {
    pub fn find(name: &CStr) -> Option<&'static Type> {
        search(first(bucket(name)), name)
    }

    pub fn register(spec: TypeSpec) -> Result<&'static Type> {
        at_most("the size of a type", spec.size, MAX_PAYLOAD)?;
        at_most("the alignment of a type", spec.align, MAX_ALIGN)?;
        if spec.align != 0 && !spec.align.is_power_of_two() {
            return Err(Status::Invalid.because(format_args!("alignment {} is not a power of two", spec.align)));
        }
        if spec.size == 0 && spec.destructor.is_some() {
            return Err(Status::Invalid.because("a signal has no payload to destroy"));
        }
        let bucket = bucket(spec.name);
        loop {
            let next = first(bucket);
            if let Some(known) = search(next, spec.name).filter(|_| !spec.private) {
                return known.agrees_with(&spec).map(|()| known);
            }
            let new = Box::into_raw(Box::new(Type::new(&spec, next)));
            let expected = next.map_or(null_mut(), |next| std::ptr::from_ref(next).cast_mut());
            // SAFETY: `new` is leaked if it gets linked, and is still ours if not. AcqRel: pairs with `first`.
            unsafe {
                match bucket.compare_exchange(expected, new, AcqRel, Acquire) {
                    Ok(_) => return Ok(&*new),
                    Err(_) => drop(Box::from_raw(new)),
                }
            }
        }
    }

    fn new(spec: &TypeSpec, next: Option<&'static Type>) -> Type {
        let relocatable = spec.relocatable || spec.size == 0;
        Type {
            size: spec.size,
            destructor: spec.destructor,
            inline: spec.size == 0 || (relocatable && spec.size <= INLINE_SIZE && spec.align <= INLINE_ALIGN),
            relocatable,
            private: spec.private,
            declared_align: spec.align,
            name: spec.name.into(),
            next,
        }
    }

    fn agrees_with(&self, spec: &TypeSpec) -> Result {
        let same_align = self.declared_align == spec.align
            || (self.declared_align.min(spec.align) == 0 && self.declared_align.max(spec.align) <= INLINE_ALIGN);
        let difference = if self.size != spec.size {
            format!("size {}, not {}", self.size, spec.size)
        } else if self.size == 0 {
            return Ok(());
        } else if !same_align {
            format!("alignment {}, not {}", self.declared_align, spec.align)
        } else if self.destructor.is_some() != spec.destructor.is_some() {
            (if self.destructor.is_some() { "a destructor" } else { "no destructor" }).into()
        } else if self.relocatable && !spec.relocatable && spec.destructor.is_some() {
            "the relocatable flag".into()
        } else {
            return Ok(());
        };
        Err(Status::Exists.because(format_args!("type {self} is registered with {difference}")))
    }

    /// Whether a handler may take such a message as mutable. A signal has nothing to write to, shared or not.
    #[inline]
    pub fn is_ownable(&self, is_shared: bool) -> bool {
        !is_shared || self.size == 0
    }

    #[inline]
    pub fn align(&self) -> usize {
        self.declared_align.max(INLINE_ALIGN)
    }
}

impl PartialEq for Type {
    #[inline]
    fn eq(&self, other: &Type) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Type {}

impl Hash for Type {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:?}", self.name.to_string_lossy())
    }
}
