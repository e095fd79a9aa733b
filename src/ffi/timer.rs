//! Timers that can be cancelled.

use std::mem::ManuallyDrop;

use super::arguments::{Flags, output};
use super::boundary::{guard, guard_or};
use super::handle::{Custom, Handle, borrow, release};
use super::mbox::borrow_mbox;
use super::message::{filled, pass_on};
use super::opaque::{shunt_mbox, shunt_message};
use super::send::SHUNT_SEND_MAY_SHARE;
use super::status::shunt_status;
use super::subject::naming;
use crate::timer::{Timer, TimerRef};

/// A timer. Releasing its last handle cancels it.
pub struct shunt_timer;

impl Handle for shunt_timer {
    type Core = Timer;
    type Kind = Custom;
}

/// Sends the message after `delay_ns`, never earlier, and then every `period_ns` unless that is 0. Empties the handle
/// on success. A tick never waits for room, and merges with an earlier one that its receiver has not taken yet.
///
/// Returns SHUNT_INVALID for a mutable message with a period or to a broadcast, unless `flags` is
/// SHUNT_SEND_MAY_SHARE; SHUNT_CLOSED once the environment has ended; and SHUNT_NO_RESOURCES if its timer thread cannot
/// start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_timer_start(
    to: *mut shunt_mbox,
    message: *mut shunt_message,
    delay_ns: u64,
    period_ns: u64,
    flags: u32,
    out: *mut *mut shunt_timer,
) -> shunt_status {
    guard(naming(
        to,
        || filled(message, "message").ok()?.ty(),
        || {
            let (out, to) = (output(out, "out")?, borrow_mbox(to, "to")?);
            pass_on(message, "message", |message| {
                if Flags::of(flags, SHUNT_SEND_MAY_SHARE)?.has(SHUNT_SEND_MAY_SHARE) && (period_ns != 0 || to.shares())
                {
                    message.share();
                }
                to.check_takes_owned(message)?;
                *out = TimerRef::into_raw(to.start_timer(message, delay_ns, period_ns)?).cast_mut().cast();
                Ok(())
            })
        },
    ))
}

/// Cancels a timer, and never blocks. Once this has returned, no handler or reader begins on one of its ticks, even a
/// queued one. The exception is a tick that one subscriber of a broadcast has begun on: all the others get it too,
/// except the agent that cancels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_timer_cancel(timer: *mut shunt_timer) {
    guard(|| borrow(timer, "timer").map(Timer::cancel));
}

/// Returns whether the timer is yet to fire, or has a queued tick that a cancel would void.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_timer_is_active(timer: *const shunt_timer) -> bool {
    guard_or(false, || borrow(timer, "timer").map(Timer::is_active))
}

/// Returns `timer`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_timer_retain(timer: *mut shunt_timer) -> *mut shunt_timer {
    if !timer.is_null() {
        let owner = ManuallyDrop::new(TimerRef::from_raw(timer.cast()));
        owner.add_handle();
        std::mem::forget(TimerRef::clone(&owner));
    }
    timer
}

/// Releases a handle. The last one cancels the timer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_timer_release(timer: *mut shunt_timer) {
    release(timer, |timer| {
        let timer = TimerRef::from_raw(timer);
        if timer.remove_handle() {
            timer.cancel();
        }
    });
}

/// Releases a handle without cancelling, as a garbage collector should. With no handle left, a periodic timer runs
/// until its environment ends, or the agent or mchain that it sends to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_timer_detach(timer: *mut shunt_timer) {
    release(timer, |timer| {
        TimerRef::from_raw(timer).remove_handle();
    });
}
