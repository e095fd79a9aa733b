//! Message types.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

use super::arguments::{self, Flags, output, required_name};
use super::boundary::{guard, guard_or};
use super::callback::shunt_destroy_fn;
use super::handle::{Handle, Static, borrow, lend};
use super::status::shunt_status;
use crate::error::{Error, Result, Status, at_most};
use crate::message::{Type, TypeSpec};

/// A type of message. It lasts for the process, and equal types have equal pointers.
pub struct shunt_type;

impl Handle for shunt_type {
    type Core = Type;
    type Kind = Static;
}

/// Type flag: a copy of a payload's bytes is as good as the original, so a small one needs no allocation. Without it a
/// payload keeps one address for life.
pub const SHUNT_TYPE_RELOCATABLE: u32 = 1;
/// Type flag: the name is only a label. The type is always a new one, and shunt_type_find() does not find it.
pub const SHUNT_TYPE_PRIVATE: u32 = 2;

/// Registers a type, or finds the one with that name. A `size` of 0 makes a signal, and an `align` of 0 is malloc()'s.
/// `destroy`, which may be NULL, destroys each payload in place. The shared object with the `destroy` of a type's first
/// registration stays loaded from then on.
///
/// Returns SHUNT_EXISTS if the name has another layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_type_register(
    name: *const c_char,
    size: usize,
    align: usize,
    flags: u32,
    destroy: shunt_destroy_fn,
    out: *mut *const shunt_type,
) -> shunt_status {
    guard(|| {
        let out = output(out, "out")?;
        let flags = Flags::of(flags, SHUNT_TYPE_RELOCATABLE | SHUNT_TYPE_PRIVATE)?;
        let (relocatable, private) = (flags.has(SHUNT_TYPE_RELOCATABLE), flags.has(SHUNT_TYPE_PRIVATE));
        let name = &required_name(name)?;
        *out = lend(Type::register(TypeSpec { name, size, align, destructor: destroy, relocatable, private })?);
        Ok(())
    })
}

/// Like shunt_type_register() for a private type, but finds the one that has the same `key` and layout, if there is one.
/// It is for bindings whose language has its own idea of a type's identity: C++ passes the mangled name. A key may have
/// any length, and is copied. `flags` may be SHUNT_TYPE_RELOCATABLE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_type_register_keyed(
    key: *const c_char,
    name: *const c_char,
    size: usize,
    align: usize,
    flags: u32,
    destroy: shunt_destroy_fn,
    out: *mut *const shunt_type,
) -> shunt_status {
    guard(|| {
        let out = output(out, "out")?;
        let relocatable = Flags::of(flags, SHUNT_TYPE_RELOCATABLE)?.has(SHUNT_TYPE_RELOCATABLE);
        if key.is_null() {
            return Err(arguments::null("key"));
        }
        let name = &required_name(name)?;
        let spec = TypeSpec { name, size, align, destructor: destroy, relocatable, private: true };
        *out = lend(Type::register_with_key(spec, Some(CStr::from_ptr(key)))?);
        Ok(())
    })
}

/// Returns the type with that name, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_type_find(name: *const c_char) -> *const shunt_type {
    guard_or(null(), || Ok(lend_type(Type::find(&required_name(name)?))))
}

/// Returns the name of a type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_type_name(r#type: *const shunt_type) -> *const c_char {
    guard_or(null(), || Ok(borrow(r#type, "type")?.name.as_ptr()))
}

/// Returns the size of a type's payload.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_type_size(r#type: *const shunt_type) -> usize {
    guard_or(0, || Ok(borrow(r#type, "type")?.size))
}

/// For languages whose messages have classes. Replaces the `count` types, at most 1,024 and the most specific first, that
/// stand in for `type` where it has no handler, filter, limit, lane, urgency or deferral of its own. Their subscribers
/// and bindings get it too, each once, and it shares their capacity. Their own bases do not count. A batch holds one
/// type, and a key, a wait and a retained value go by the message's own. Each change takes memory for good.
///
/// Returns SHUNT_INVALID for a base that is `type`, or has another size or alignment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_type_set_bases(
    r#type: *const shunt_type,
    bases: *const *const shunt_type,
    count: usize,
) -> shunt_status {
    guard(|| {
        let ty = borrow(r#type, "type")?;
        at_most("the number of bases", count, 1024)?;
        if bases.is_null() && count != 0 {
            return Err(arguments::null("bases"));
        }
        let bases: Result<Vec<_>> = (0..count).map(|index| borrow(*bases.add(index), "bases")).collect();
        ty.set_bases(&bases?)
    })
}

#[inline]
pub(super) fn lend_type(ty: Option<&'static Type>) -> *const shunt_type {
    ty.map_or(null(), |ty| lend(ty))
}

/// The type, if the caller's payload can be one of it.
#[inline(always)]
pub(super) unsafe fn type_of(payload: *const c_void, size: usize, ty: *const shunt_type) -> Result<&'static Type> {
    let ty = borrow(ty, "type")?;
    if size != ty.size || (payload.is_null() && size != 0) { Err(misfit(ty, size)) } else { Ok(ty) }
}

/// As `type_of`, for an array.
#[inline]
pub(super) unsafe fn type_of_each(
    payloads: *const c_void,
    size: usize,
    count: usize,
    ty: *const shunt_type,
) -> Result<&'static Type> {
    if count.checked_mul(size).is_none_or(|bytes| bytes > isize::MAX as usize) {
        return Err(Status::TooLarge.because(format_args!("{count} payloads of {size} bytes do not fit in memory")));
    }
    type_of(if count == 0 { std::ptr::dangling() } else { payloads }, size, ty)
}

#[cold]
#[inline(never)]
fn misfit(ty: &Type, size: usize) -> Error {
    if size == ty.size {
        return arguments::null("payload");
    }
    Status::Invalid.because(format_args!("`size` is {size}, but type {ty} has size {}", ty.size))
}
