//! Message handles. One that C owns is an envelope in a block, and one that a callback borrows is a `Loan`.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null, null_mut};

use super::arguments::{self, output, required};
use super::boundary::{guard_message, guard_message_or, outcome};
use super::handle::borrow;
use super::opaque::{loan_of, shunt_message};
use super::status::shunt_status;
use super::types::{lend_type, shunt_type, type_of};
use crate::error::{Error, Result, Status};
use crate::message::{Envelope, RequestState, Type};
use crate::sync::context;
use crate::sys::blocks;
use crate::sys::clock::NEVER;
use crate::sys::sanitizer::TsanEdge;

/// Builds a payload at `payload`. If it fails, nothing is there to destroy.
pub type shunt_construct_fn = Option<unsafe extern "C" fn(user: *mut c_void, payload: *mut c_void) -> shunt_status>;

/// Makes a mutable message from a copy of the bytes. What they own passes to the message on success.
///
/// Returns SHUNT_NO_RESOURCES if there is no memory for the payload.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_create(
    r#type: *const shunt_type,
    payload: *const c_void,
    size: usize,
    out: *mut *mut shunt_message,
) -> shunt_status {
    guard_message(|| {
        let out = output(out, "out")?;
        let ty = type_of(payload, size, r#type)?;
        *out = new_message(|message| message.fill(ty, payload.cast()))?;
        Ok(())
    })
}

/// Makes a mutable message whose payload `construct` builds in place, during the call.
///
/// Returns the failure of `construct`, or SHUNT_NO_RESOURCES if there is no memory for the payload.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_construct(
    r#type: *const shunt_type,
    construct: shunt_construct_fn,
    user: *mut c_void,
    out: *mut *mut shunt_message,
) -> shunt_status {
    guard_message(|| {
        let out = output(out, "out")?;
        let ty = borrow(r#type, "type")?;
        *out = new_message(|message| construct_in(message, ty, construct, user))?;
        Ok(())
    })
}

#[inline(always)]
pub(super) unsafe fn construct_in(
    message: &mut Envelope,
    ty: &'static Type,
    construct: shunt_construct_fn,
    user: *mut c_void,
) -> Result {
    let construct = required(construct, "construct")?;
    message.construct(ty, |payload| outcome(TsanEdge::Message.call_out(|| construct(user, payload.cast()))))
}

/// Makes a handle of your own, as to keep a message after its handler returns. A mutable message moves there and leaves
/// `message` empty; a shared one is then in both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_take(message: *mut shunt_message, out: *mut *mut shunt_message) -> shunt_status {
    guard_message(|| {
        let out = output(out, "out")?;
        *out = own_message(take_from(message)?);
        Ok(())
    })
}

pub(super) unsafe fn take_from(message: *mut shunt_message) -> Result<Envelope> {
    let envelope = filled(message, "message")?;
    if envelope.is_shared() { Ok(envelope.duplicate()) } else { pass_on(message, "message", |one| Ok(one.take())) }
}

/// Makes the message shared for good. A relocatable payload may move.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_share(message: *mut shunt_message) -> shunt_status {
    guard_message(|| share(message))
}

/// Returns whether the message is shared, and so read-only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_is_shared(message: *const shunt_message) -> bool {
    guard_message_or(false, || Ok(read(message)?.is_shared()))
}

/// Returns whether a handler with SHUNT_HANDLER_MUTABLE may have the message: it is mutable, or it is a signal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_is_ownable(message: *const shunt_message) -> bool {
    guard_message_or(false, || Ok(read(message)?.is_ownable()))
}

/// Returns the message's type, or NULL if the handle is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_type(message: *const shunt_message) -> *const shunt_type {
    guard_message_or(null(), || Ok(lend_type(read(message)?.ty())))
}

/// Returns the payload, or NULL for a signal or an empty handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_payload(message: *const shunt_message) -> *const c_void {
    guard_message_or(null(), || Ok(read(message)?.payload().cast()))
}

/// Returns the payload for writing, or NULL for a shared message, a signal or an empty handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_payload_mut(message: *mut shunt_message) -> *mut c_void {
    guard_message_or(null_mut(), || Ok(envelope(message, "message")?.payload_mut().cast()))
}

/// Returns how many more ticks of a periodic timer this message stands for, because its receiver was behind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_missed_ticks(message: *const shunt_message) -> u64 {
    guard_message_or(0, || Ok(read(message)?.metadata().map_or(0, |metadata| metadata.missed_ticks)))
}

/// Returns whether the message was sent by any form of ask, and so can be replied to. Forwarding and keeping it preserve that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_is_request(message: *const shunt_message) -> bool {
    guard_message_or(false, || Ok(read(message)?.request().is_some()))
}

/// Returns whether the message is a request whose asker still waits: it has no answer, has not timed out, and has not
/// been cancelled. It is cheap enough for a long handler to poll.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_is_awaited(message: *const shunt_message) -> bool {
    guard_message_or(false, || {
        let request = read(message)?.request();
        Ok(request.is_some_and(|request| request.state() == RequestState::Open && !request.generation.is_inherited()))
    })
}

/// Returns when the asker gives up, by the shunt_env_now() of the mbox that it asked. That is SHUNT_NEVER for a request
/// with no timeout, and for any other message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_deadline(message: *const shunt_message) -> u64 {
    guard_message_or(NEVER, || Ok(read(message)?.request().map_or(NEVER, |request| request.deadline)))
}

/// Releases a handle of your own, full or empty. The last handle to a payload destroys it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_release(message: *mut shunt_message) {
    guard_message(|| {
        match NonNull::new(message.cast::<Envelope>()) {
            Some(envelope) if envelope.as_ref().owns_resources() => {
                context::without_deep_recursion(move || blocks::destroy(envelope));
            }
            Some(envelope) => blocks::destroy(envelope),
            None => {}
        }
        Ok(())
    });
}

#[inline]
pub(super) fn own_message(message: Envelope) -> *mut shunt_message {
    blocks::boxed(message).as_ptr().cast()
}

/// A handle for C to own, which `fill` fills where it stays.
#[inline(always)]
pub(super) fn new_message(fill: impl FnOnce(&mut Envelope) -> Result) -> Result<*mut shunt_message> {
    struct Block(NonNull<Envelope>);

    impl Drop for Block {
        fn drop(&mut self) {
            // SAFETY: the block came from `boxed`, and C has not been given it.
            unsafe { blocks::destroy(self.0) };
        }
    }

    let mut block = Block(blocks::boxed(Envelope::default()));
    // SAFETY: nothing else knows of the block.
    fill(unsafe { block.0.as_mut() })?;
    Ok(ManuallyDrop::new(block).0.as_ptr().cast())
}

#[inline(always)]
pub(super) unsafe fn read<'a>(message: *const shunt_message) -> Result<&'a Envelope> {
    match loan_of(message) {
        Some(loan) => Ok(loan.message()),
        None => message.cast::<Envelope>().as_ref().ok_or_else(|| arguments::null("message")),
    }
}

#[inline(always)]
unsafe fn envelope<'a>(message: *mut shunt_message, name: &str) -> Result<&'a mut Envelope> {
    match loan_of(message) {
        Some(loan) => Ok(loan.message()),
        None => message.cast::<Envelope>().as_mut().ok_or_else(|| arguments::null(name)),
    }
}

/// The message in a handle that is not empty.
#[inline(always)]
pub(super) unsafe fn filled<'a>(message: *mut shunt_message, name: &str) -> Result<&'a Envelope> {
    let message = envelope(message, name)?;
    if message.is_empty() { Err(empty(name)) } else { Ok(message) }
}

/// Offers the message in a handle that is not empty to `taker`.
#[inline(always)]
pub(super) unsafe fn pass_on<T>(
    message: *mut shunt_message,
    name: &str,
    taker: impl FnOnce(&mut Envelope) -> Result<T>,
) -> Result<T> {
    filled(message, name)?;
    match loan_of(message) {
        Some(loan) => loan.pass_on(taker),
        None => taker(&mut *message.cast()),
    }
}

pub(super) unsafe fn share(message: *mut shunt_message) -> Result {
    filled(message, "message")?;
    match loan_of(message) {
        Some(loan) => loan.share(),
        None => (*message.cast::<Envelope>()).share(),
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn empty(name: &str) -> Error {
    Status::Invalid.because(format_args!("`{name}` is empty: it has been sent or taken"))
}
