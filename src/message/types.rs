//! The process-wide registry of message types.
//!
//! Invariants: a type is never freed once it is registered, only its bases change, and its address is its identity. The
//! registry has no lock, so it survives `fork`.

use std::alloc::Layout;
use std::ffi::{CStr, CString, c_void};
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use super::envelope::{INLINE_ALIGN, INLINE_SIZE};
use crate::error::{Result, Status, at_most};
use crate::sync::HashTrie;
use crate::sys::blocks::Shape;
use crate::sys::loader;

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
#[repr(align(64))]
pub struct Type {
    pub size: usize,
    pub destructor: Option<Destructor>,
    /// Travels inside the envelope.
    pub inline: bool,
    pub relocatable: bool,
    private: bool,
    /// Of a payload's heap block: the count of envelopes, padding up to the alignment, and the payload.
    pub(super) block: Shape,
    declared_align: usize,
    pub name: CString,
    /// What finds a private type again.
    key: Option<CString>,
    /// Null, or a leaked box. The Release in `set_bases` pairs with the Acquire in `bases`.
    bases: AtomicPtr<Bases>,
}

struct Bases {
    types: Box<[&'static Type]>,
    /// What this has replaced. A reader may still have it, so it stays, and stays within a leak checker's reach.
    replaced: AtomicPtr<Bases>,
}

static TYPES: HashTrie<Type> = HashTrie::new();

fn hash_of(key: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(key)
}

impl Type {
    pub fn find(name: &CStr) -> Option<&'static Type> {
        TYPES.find(hash_of(name), |known| known.is_named(name))
    }

    /// The type whose `name` this very string is. It looks through all types.
    pub fn owning(name: &CString) -> Option<&'static Type> {
        let mut owner = None;
        TYPES.for_each(&mut |known| owner = owner.or(std::ptr::eq(&known.name, name).then_some(known)));
        owner
    }

    fn is_named(&self, name: &CStr) -> bool {
        !self.private && *self.name == *name
    }

    pub fn register(spec: TypeSpec) -> Result<&'static Type> {
        Type::register_with_key(spec, None)
    }

    /// Private types that have one key and one layout are one type.
    pub fn register_with_key(spec: TypeSpec, key: Option<&CStr>) -> Result<&'static Type> {
        at_most("the size of a type", spec.size, MAX_PAYLOAD)?;
        at_most("the alignment of a type", spec.align, MAX_ALIGN)?;
        if spec.align != 0 && !spec.align.is_power_of_two() {
            return Err(Status::Invalid.because(format_args!("alignment {} is not a power of two", spec.align)));
        }
        if spec.size == 0 && spec.destructor.is_some() {
            return Err(Status::Invalid.because("a signal has no payload to destroy"));
        }
        if let Some(key) = key {
            let is_same = |known: &Type| known.key.as_deref() == Some(key) && known.agrees_with(&spec).is_ok();
            return Ok(TYPES.find_or_add(hash_of(key), is_same, || Type { key: Some(key.into()), ..Type::new(&spec) }));
        }
        if spec.private {
            // Any number of them may have one name, so each gets a hash of its own. Relaxed: any number will do.
            static COUNT: AtomicU64 = AtomicU64::new(0);
            return Ok(TYPES.find_or_add(hash_of(COUNT.fetch_add(1, Relaxed)), |_| false, || Type::new(&spec)));
        }
        let known = TYPES.find_or_add(hash_of(spec.name), |known| known.is_named(spec.name), || Type::new(&spec));
        known.agrees_with(&spec).map(|()| known)
    }

    fn new(spec: &TypeSpec) -> Type {
        if let Some(destructor) = spec.destructor {
            // The type and its messages outlast the plug-in that registers it.
            loader::keep_loaded(destructor as *const c_void);
        }
        let relocatable = spec.relocatable || spec.size == 0;
        let align = spec.align.max(INLINE_ALIGN);
        let block = Layout::from_size_align(align + spec.size, align).expect("both have been checked");
        Type {
            block: Shape::of(block),
            size: spec.size,
            destructor: spec.destructor,
            inline: spec.size == 0 || (relocatable && spec.size <= INLINE_SIZE && spec.align <= INLINE_ALIGN),
            relocatable,
            private: spec.private,
            declared_align: spec.align,
            name: spec.name.into(),
            key: None,
            bases: AtomicPtr::default(),
        }
    }

    /// The types whose handlers also take this one, the most specific first.
    #[inline]
    pub fn bases(&self) -> &[&'static Type] {
        // SAFETY: the box is never freed.
        unsafe { self.bases.load(Acquire).as_ref() }.map_or(&[], |bases| &bases.types)
    }

    /// The type itself, and then its bases.
    #[inline]
    pub fn and_bases(&'static self) -> impl Iterator<Item = &'static Type> {
        std::iter::once(self).chain(self.bases().iter().copied())
    }

    pub fn set_bases(&self, bases: &[&'static Type]) -> Result {
        if let Some(base) = bases.iter().find(|base| **base == self) {
            return Err(Status::Invalid.because(format_args!("type {base} cannot be its own base")));
        }
        if let Some(base) = bases.iter().find(|base| base.size != self.size || base.align() != self.align()) {
            return Err(Status::Invalid.because(format_args!("type {self} is not laid out like its base {base}")));
        }
        if self.bases() != bases {
            let new: &Bases = Box::leak(Box::new(Bases { types: bases.into(), replaced: AtomicPtr::default() }));
            // Relaxed: nothing reads it.
            new.replaced.store(self.bases.swap(std::ptr::from_ref(new).cast_mut(), Release), Relaxed);
        }
        Ok(())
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
