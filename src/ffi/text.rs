//! The texts of the version, of statuses and of the latest failure.

use std::ffi::{CStr, c_char};
use std::ptr::null;

use super::boundary::{copy_last_error, guard, guard_or};
use super::status::{SHUNT_OK, shunt_status};
use crate::error::Status;

/// Returns the version of the library, which lasts for the process.
#[unsafe(no_mangle)]
pub extern "C" fn shunt_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Returns what a status means, also an unknown one. The text lasts for the process.
#[unsafe(no_mangle)]
pub extern "C" fn shunt_strerror(status: shunt_status) -> *const c_char {
    guard_or(null(), || {
        let other = if status == SHUNT_OK { c"success" } else { c"unknown status" };
        Ok(Status::from_code(status).map_or(other, Status::text).as_ptr())
    })
}

/// Copies the cause of this thread's latest failure to `buf`, like snprintf(): cut to `cap` bytes with the NUL, and
/// returning the whole length without it. `buf` may be NULL. A call that succeeds leaves the text as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_last_error(buf: *mut c_char, cap: usize) -> usize {
    guard_or(0, || Ok(copy_last_error(buf, cap)))
}

/// Makes `text` this thread's latest failure and returns SHUNT_FAILED, for a callback to return in turn. `text` may be
/// NULL, and is cut at 2048 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_fail(text: *const c_char) -> shunt_status {
    guard(|| {
        if text.is_null() {
            return Err(Status::Failed.into());
        }
        Err(Status::Failed.because(CStr::from_ptr(text).to_string_lossy()))
    })
}
