//! Descriptors as messages.

use std::ffi::c_int;

use super::arguments::{Flags, output};
use super::boundary::{guard, guard_or};
use super::handle::{Counted, Handle, borrow, counted, release_counted_with, retain_counted};
use super::mbox::borrow_mbox;
use super::message::pass_on;
use super::opaque::{shunt_mbox, shunt_message};
use super::send::SHUNT_SEND_MAY_SHARE;
use super::status::shunt_status;
use crate::error::{Result, Status};
use crate::io::Interest;
use crate::mbox::FdWatch;
use crate::sync::{AcqRel, Relaxed};

/// Sends a message while a descriptor is ready. Releasing its last handle cancels it.
pub struct shunt_fd_watch;

impl Handle for shunt_fd_watch {
    type Core = FdWatch;
    type Kind = Counted;

    fn check(watch: &FdWatch) -> Result {
        if watch.generation.is_inherited() { Err(Status::Forked.into()) } else { Ok(()) }
    }
}

/// A descriptor can be read from, has an error or has been hung up.
pub const SHUNT_FD_READABLE: u32 = 1;
/// A descriptor can be written to, has an error or has been hung up.
pub const SHUNT_FD_WRITABLE: u32 = 2;

pub(super) fn interest(events: u32) -> Result<Interest> {
    let wrong = || {
        Status::Invalid.because(format_args!("`events` is {events}, not SHUNT_FD_READABLE, SHUNT_FD_WRITABLE or both"))
    };
    Interest::from_bits(events).ok_or_else(wrong)
}

/// Sends the message whenever `fd` is ready for one of `events`, which are SHUNT_FD_ flags. The next is sent only once
/// the last has been handled, or otherwise destroyed, and if `fd` is ready then. It never waits for room; after a dead
/// letter it pauses for up to 64 ms. Empties the handle on success. Cancel the watch before you close `fd`.
///
/// Returns SHUNT_INVALID for a descriptor that is not open, and for a mutable message unless `flags` is
/// SHUNT_SEND_MAY_SHARE; SHUNT_CLOSED once the environment has ended; and SHUNT_NO_RESOURCES if the system refuses a
/// poller or its thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_fd_watch_start(
    to: *mut shunt_mbox,
    message: *mut shunt_message,
    fd: c_int,
    events: u32,
    flags: u32,
    out: *mut *mut shunt_fd_watch,
) -> shunt_status {
    guard(|| {
        let (out, to, interest) = (output(out, "out")?, borrow_mbox(to, "to")?, interest(events)?);
        pass_on(message, "message", |message| {
            if Flags::of(flags, SHUNT_SEND_MAY_SHARE)?.has(SHUNT_SEND_MAY_SHARE) {
                message.share();
            }
            *out = counted(FdWatch::start(to.header().retain(), message, fd, interest)?);
            Ok(())
        })
    })
}

/// Cancels a watch as shunt_timer_cancel() does a timer: no handler or reader begins on its message afterwards, even a
/// queued one. Once this has returned, the descriptor may be closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_fd_watch_cancel(watch: *mut shunt_fd_watch) {
    guard(|| borrow(watch, "watch").map(FdWatch::cancel));
}

/// Returns whether the watch may send again, or has a queued message that a cancel would void.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_fd_watch_is_active(watch: *const shunt_fd_watch) -> bool {
    guard_or(false, || borrow(watch, "watch").map(FdWatch::is_active))
}

/// Returns `watch`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_fd_watch_retain(watch: *mut shunt_fd_watch) -> *mut shunt_fd_watch {
    if let Some(watch) = watch.cast::<FdWatch>().as_ref() {
        // Relaxed: the caller has a handle already.
        watch.handles.fetch_add(1, Relaxed);
    }
    retain_counted(watch)
}

/// Releases a handle. The last one cancels the watch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_fd_watch_release(watch: *mut shunt_fd_watch) {
    release_counted_with(watch, |watch| {
        // AcqRel: pairs with the other releases, so that every use of a handle comes before the last one's cancel.
        if watch.handles.fetch_sub(1, AcqRel) == 1 {
            watch.cancel();
        }
    });
}
