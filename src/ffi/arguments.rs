//! Checks plain arguments and copies options structs. Each error names the argument.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

use crate::error::{Error, Result, Status, at_most};
use crate::metrics::MAX_NAME;

/// No version of an options struct is longer, so a larger `struct_size` is garbage and its tail is not read.
const MAX_STRUCT_SIZE: usize = 4096;

#[cold]
#[inline(never)]
pub fn null(name: &str) -> Error {
    Status::Invalid.because(format_args!("`{name}` is NULL"))
}

#[cold]
pub fn unknown(name: &str, value: u32) -> Error {
    Status::Invalid.because(format_args!("`{name}` has the unknown value {value}"))
}

/// A callback that may not be NULL.
#[inline]
pub fn required<F>(callback: Option<F>, name: &str) -> Result<F> {
    callback.ok_or_else(|| null(name))
}

/// An out-parameter, zeroed so that a failed call leaves no stale value.
#[inline]
pub unsafe fn output<'a, T: Default>(out: *mut T, name: &str) -> Result<&'a mut T> {
    optional_output(out).ok_or_else(|| null(name))
}

#[inline]
pub unsafe fn optional_output<'a, T: Default>(out: *mut T) -> Option<&'a mut T> {
    out.cast::<MaybeUninit<T>>().as_mut().map(|out| out.write(T::default()))
}

#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    #[inline]
    pub fn of(flags: u32, allowed: u32) -> Result<Flags> {
        match flags & !allowed {
            0 => Ok(Flags(flags)),
            others => Err(Status::Invalid.because(format_args!("`flags` has the unknown bits {others:#x}"))),
        }
    }

    #[inline]
    pub fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }
}

/// A name, which is empty if NULL. No more is read than the longest name allowed.
pub unsafe fn optional_name(name: *const c_char) -> Result<CString> {
    if name.is_null() {
        return Ok(CString::default());
    }
    if (0..=MAX_NAME).all(|index| name.add(index).read() != 0) {
        return Err(Status::TooLarge.because(format_args!("`name` is too long; the limit is {MAX_NAME} bytes")));
    }
    let name = CStr::from_ptr(name);
    name.to_str().map_err(|error| Status::Invalid.because(format_args!("`name` is not UTF-8: {error}")))?;
    Ok(name.into())
}

pub unsafe fn required_name(name: *const c_char) -> Result<CString> {
    match optional_name(name)? {
        name if name.is_empty() => Err(Status::Invalid.because("`name` is NULL or empty")),
        name => Ok(name),
    }
}

/// An array of at most `max` items, which may be NULL if it is empty.
pub unsafe fn array<'a, T>(items: *const T, count: usize, max: usize, name: &str) -> Result<&'a [T]> {
    at_most(&format!("the length of `{name}`"), count, max)?;
    match count {
        0 => Ok(&[]),
        _ if items.is_null() => Err(null(name)),
        _ => Ok(std::slice::from_raw_parts(items, count)),
    }
}

/// An option where 0 stands for the default.
pub fn nonzero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// A struct that starts with `struct_size`, and may grow at its end.
///
/// # Safety
/// It is `repr(C)`, and any bytes are a valid value.
pub unsafe trait Options: Copy {
    /// What a `struct_size` of 0 stands for. A struct that grows must state its old size here.
    const FIRST_SIZE: usize = size_of::<Self>();

    /// The field that stands where padding would, if there is one.
    fn reserved(&self) -> u32 {
        0
    }
}

/// The fields that both the caller and this version know, with the rest zeroed, and whether the struct is acceptable.
/// The two come apart so that user data can be taken over even if it is not.
#[inline]
pub unsafe fn copy_options<T: Options>(given: *const T) -> (T, Result) {
    let mut copy = MaybeUninit::<T>::zeroed();
    let size = given.cast::<usize>().as_ref().map_or(0, |&size| nonzero(size).unwrap_or(T::FIRST_SIZE));
    let fits = if size == size_of::<T>() {
        copy.write(given.read());
        Ok(())
    } else if given.is_null() {
        Ok(())
    } else {
        copy_other_version(given.cast(), size, copy.as_mut_ptr().cast(), size_of::<T>(), T::FIRST_SIZE)
    };
    let copy = copy.assume_init();
    let unused = || if copy.reserved() == 0 { Ok(()) } else { Err(unknown("reserved", copy.reserved())) };
    (copy, fits.and_then(|()| unused()))
}

/// For a struct with no user data.
#[inline]
pub unsafe fn checked_options<T: Options>(given: *const T) -> Result<T> {
    let (options, acceptable) = copy_options(given);
    acceptable.map(|()| options)
}

#[cold]
unsafe fn copy_other_version(given: *const u8, size: usize, copy: *mut u8, known: usize, least: usize) -> Result {
    // Whole words only: part of a pointer would be a wild one.
    let ragged = size % size_of::<usize>();
    copy.copy_from_nonoverlapping(given, known.min(size - ragged));
    at_most("`struct_size`", size, MAX_STRUCT_SIZE)?;
    if ragged != 0 || size < least {
        return Err(
            Status::Invalid.because(format_args!("`struct_size` is {size}, which no version of the struct has"))
        );
    }
    if (known..size).any(|index| given.add(index).read() != 0) {
        return Err(Status::Invalid.because(format_args!(
            "`struct_size` is {size}, and a field past the {known} bytes that this version knows is set"
        )));
    }
    Ok(())
}
