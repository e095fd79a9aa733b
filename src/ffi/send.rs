//! Sending, and request and reply.

use std::ffi::c_void;
use std::sync::Arc;

use super::arguments::{Flags, Options, checked_options, nonzero, optional_output, output, required};
use super::boundary::{guard, guard_message, guard_unwatched, notify, report};
use super::callback::{User, shunt_destroy_fn};
use super::handle::borrow;
use super::mbox::borrow_mbox;
use super::message::{construct_in, filled, own_message, pass_on, share, shunt_construct_fn};
use super::opaque::{lend_message, loan_of, shunt_agent, shunt_mbox, shunt_message};
use super::status::{SHUNT_OK, shunt_status};
use super::subject::{attach, naming, note_of};
use super::types::{shunt_type, type_of, type_of_each};
use crate::error::{Result, at_most};
use crate::mbox::{MAX_CAPACITY, MboxImpl};
use crate::message::{Envelope, Request, Type};
use crate::request;
use crate::sync::context;
use crate::sys::sanitizer::{self, Clock};

/// Send flag: do not wait for room, even where a limit allows that.
pub const SHUNT_SEND_NO_WAIT: u32 = 1;
/// Send flag: a broadcast or a periodic timer may make a mutable message shared, where it would otherwise refuse it.
pub const SHUNT_SEND_MAY_SHARE: u32 = 2;
/// Send flag: a message that is shared, or that this send makes shared, stays in its handle to be sent again.
pub const SHUNT_SEND_KEEP_SHARED: u32 = 4;

/// Larger payloads of a batch go one by one, so that a lack of memory is a status.
const MAX_BATCHED_SIZE: usize = 4096;

/// How to send.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_send_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Delivers it this much later. That cannot be cancelled, and a refusal then is a dead letter.
    pub delay_ns: u64,
    /// It becomes a dead letter if it waits longer than this in its queue. The default is never.
    pub max_age_ns: u64,
    /// SHUNT_SEND_ flags.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: integers.
unsafe impl Options for shunt_send_options {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// Hears the outcome of a request, and returns as a handler does. With SHUNT_OK it borrows the reply; otherwise both
/// pointers are NULL.
pub type shunt_reply_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        outcome: shunt_status,
        payload: *const c_void,
        reply: *mut shunt_message,
    ) -> shunt_status,
>;

/// Sends a copy of `size` bytes, which is mutable to a single receiver and shared to a broadcast. What the bytes own
/// passes to the message on success, and otherwise stays with the caller.
///
/// Blocks only where the destination's limit has a wait. Returns SHUNT_FULL if a limit refuses it, SHUNT_CLOSED if the
/// receiver has stopped (which counts as a dead letter), SHUNT_INTERRUPTED or SHUNT_WOULD_DEADLOCK for a wait that a
/// stop ended or that could never end, and SHUNT_NO_RESOURCES if there is no memory for the payload.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_send(
    to: *mut shunt_mbox,
    r#type: *const shunt_type,
    payload: *const c_void,
    size: usize,
) -> shunt_status {
    if sanitizer::has_host_tsan() {
        return shunt_send_with(to, r#type, payload, size, std::ptr::null());
    }
    guard_unwatched(naming(
        to,
        || given_type(r#type),
        || {
            let (to, ty) = (borrow_mbox(to, "to")?, type_of(payload, size, r#type)?);
            send_copy(ty, payload, |message| to.send(message))
        },
    ))
}

/// Like shunt_send(), with options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_send_with(
    to: *mut shunt_mbox,
    r#type: *const shunt_type,
    payload: *const c_void,
    size: usize,
    options: *const shunt_send_options,
) -> shunt_status {
    guard_message(naming(
        to,
        || given_type(r#type),
        || {
            let (to, ty, how) = (borrow_mbox(to, "to")?, type_of(payload, size, r#type)?, SendOptions::read(options)?);
            Clock::of(ty).release();
            send_copy(ty, payload, |message| how.send(to, message))
        },
    ))
}

/// Like shunt_send_with(), for a payload that `construct` builds in place, during the call. If the send fails, the
/// payload is destroyed. Also returns the failure of `construct`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_send_construct(
    to: *mut shunt_mbox,
    r#type: *const shunt_type,
    construct: shunt_construct_fn,
    user: *mut c_void,
    options: *const shunt_send_options,
) -> shunt_status {
    guard_message(|| {
        let (to, ty, how) = (borrow_mbox(to, "to")?, borrow(r#type, "type")?, SendOptions::read(options)?);
        let mut message = Envelope::default();
        construct_in(&mut message, ty, construct, user)?;
        Clock::of(ty).release();
        let Err(error) = how.send(to, &mut message) else { return Ok(()) };
        // The payload may own the handle `to`.
        let note = note_of(to, Some(ty));
        drop(message);
        attach(Some(note), &error);
        Err(error)
    })
}

/// Like shunt_send() for each of `count` payloads of `size` bytes, in order, until one fails. `*sent`, which may be
/// NULL, tells how many went.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_send_batch(
    to: *mut shunt_mbox,
    r#type: *const shunt_type,
    payloads: *const c_void,
    size: usize,
    count: usize,
    sent: *mut usize,
) -> shunt_status {
    guard_message(naming(
        to,
        || given_type(r#type),
        || {
            let mut unwanted = 0;
            let sent = optional_output(sent).unwrap_or(&mut unwanted);
            let (to, ty) = (borrow_mbox(to, "to")?, type_of_each(payloads, size, count, r#type)?);
            Clock::of(ty).release();
            at_most("the length of a batch", count, MAX_CAPACITY)?;
            let payload = |index: usize| payloads.wrapping_byte_add(index * size);
            while *sent < count {
                let mut next = *sent;
                let fill = &mut |message: &mut Envelope| {
                    message.fill(ty, payload(next).cast()).unwrap_or_else(|error| crate::metrics::abort(error));
                    next += 1;
                };
                *sent += match if size <= MAX_BATCHED_SIZE { to.accept_many(count - *sent, fill) } else { 0 } {
                    0 => send_copy(ty, payload(*sent), |message| to.send(message)).map(|()| 1)?,
                    accepted => accepted,
                };
            }
            Ok(())
        },
    ))
}

/// Sends the message in a handle, with no copy of a large payload, and empties the handle on success. So a handler can
/// forward its message, and a refused one can be tried again.
///
/// Blocks and fails like shunt_send(). A broadcast refuses a mutable message with SHUNT_INVALID, unless
/// SHUNT_SEND_MAY_SHARE is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_send(
    to: *mut shunt_mbox,
    message: *mut shunt_message,
    options: *const shunt_send_options,
) -> shunt_status {
    guard_message(naming(
        to,
        || type_in(message),
        || {
            let (to, _, how) = (borrow_mbox(to, "to")?, filled(message, "message")?, SendOptions::read(options)?);
            let is_on_loan = loan_of(message).is_some();
            let keeps_shared = is_on_loan || how.flags.has(SHUNT_SEND_KEEP_SHARED);
            if !how.flags.has(SHUNT_SEND_MAY_SHARE) {
                to.check_takes_owned(filled(message, "message")?)?;
            } else if keeps_shared && to.shares() {
                share(message)?;
            }
            pass_on(message, "message", |message| {
                if let Some(ty) = message.ty() {
                    Clock::of(ty).release();
                }
                // A loan offers a duplicate by itself.
                if keeps_shared && !is_on_loan && message.is_shared() {
                    return how.send(to, &mut message.duplicate());
                }
                how.send(to, message)
            })
        },
    ))
}

/// Sends a request, and blocks until `*reply` has the answer. The handle is emptied once the request is sent; a
/// broadcast makes it shared, and the first answer counts. Once this has given up, no handler starts on the request.
///
/// Fails like shunt_send(), or with SHUNT_TIMEOUT, with SHUNT_NO_REPLY as soon as the request is destroyed unanswered,
/// and with SHUNT_WOULD_DEADLOCK where only the calling thread could answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_ask(
    to: *mut shunt_mbox,
    request: *mut shunt_message,
    timeout_ns: u64,
    reply: *mut *mut shunt_message,
) -> shunt_status {
    let ty = type_in(request);
    guard(naming(
        to,
        || ty,
        || {
            let reply = output(reply, "reply")?;
            let to = borrow_mbox(to, "to")?;
            *reply =
                own_message(pass_on(request, "request", |request| request::ask_blocking(to, request, timeout_ns))?);
            Ok(())
        },
    ))
}

/// Like shunt_ask(), but it never blocks, not even for room. After a success, `on_reply` runs once as an exclusive
/// handler of `agent`, unless that fails or is discarded first. A target that is full or closed is such an outcome too.
/// Returns SHUNT_CLOSED if `agent` is closed, or if the request is part of a loop during a stop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_ask(
    agent: *mut shunt_agent,
    to: *mut shunt_mbox,
    request: *mut shunt_message,
    timeout_ns: u64,
    on_reply: shunt_reply_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard(|| {
        let user = User::new(user, destroy);
        let (agent, to, call) = (borrow(agent, "agent")?, borrow_mbox(to, "to")?, required(on_reply, "on_reply")?);
        let note = note_of(to, type_in(request));
        let on_reply = Box::new(move |answer: Result<&mut Envelope>| match answer {
            Ok(reply) => lend_message(reply, |payload, reply| notify(|| call(user.data(), SHUNT_OK, payload, reply))),
            Err(error) => {
                attach(Some(note), &error);
                let status = report(error);
                notify(|| call(user.data(), status, std::ptr::null(), std::ptr::null_mut()))
            }
        });
        pass_on(request, "request", |request| agent.ask(to, request, timeout_ns, on_reply))
    })
}

/// Answers a request with a copy of `size` bytes, whose ownership passes as in shunt_send(). To answer after the
/// handler, keep the request with shunt_message_take().
///
/// If nobody asked with this message, the reply is only destroyed. Returns SHUNT_CLOSED if the asker no longer waits,
/// and SHUNT_NO_RESOURCES if there is no memory for the payload.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_reply(
    request: *mut shunt_message,
    r#type: *const shunt_type,
    payload: *const c_void,
    size: usize,
) -> shunt_status {
    guard(|| {
        let (asker, ty) = (filled(request, "request")?.request(), type_of(payload, size, r#type)?);
        send_copy(ty, payload, |reply| answer(asker.cloned(), reply))
    })
}

/// Like shunt_reply(), with the message in a handle, which it empties on success.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_message_reply(request: *mut shunt_message, reply: *mut shunt_message) -> shunt_status {
    guard(|| {
        // The two may be one handle, so they are borrowed in turn.
        let asker = asker_of(request)?;
        pass_on(reply, "reply", |reply| answer(asker, reply))
    })
}

unsafe fn given_type(ty: *const shunt_type) -> Option<&'static Type> {
    borrow(ty, "type").ok()
}

unsafe fn type_in(message: *mut shunt_message) -> Option<&'static Type> {
    filled(message, "message").ok()?.ty()
}

unsafe fn asker_of(request: *mut shunt_message) -> Result<Option<Arc<Request>>> {
    Ok(filled(request, "request")?.request().cloned())
}

/// A handler cannot choose whether it is asked or only told, so an answer that nobody wants is no mistake.
fn answer(asker: Option<Arc<Request>>, reply: &mut Envelope) -> Result {
    match asker {
        Some(asker) => request::reply(&asker, reply)?,
        None => reply.clear(),
    }
    Ok(())
}

#[inline(always)]
pub(super) unsafe fn send_copy(
    ty: &'static Type,
    payload: *const c_void,
    send: impl FnOnce(&mut Envelope) -> Result,
) -> Result {
    let mut message = Envelope::default();
    message.fill(ty, payload.cast())?;
    // If a custom mbox has kept the payload, the caller must not destroy it too.
    send(&mut message).or_else(|error| if message.disown() { Err(error) } else { Ok(()) })
}

/// Checked send options.
#[derive(Clone, Copy)]
struct SendOptions {
    delay: u64,
    max_age: Option<u64>,
    flags: Flags,
}

impl SendOptions {
    #[inline(always)]
    unsafe fn read(options: *const shunt_send_options) -> Result<SendOptions> {
        let given = checked_options(options)?;
        let flags = Flags::of(given.flags, SHUNT_SEND_NO_WAIT | SHUNT_SEND_MAY_SHARE | SHUNT_SEND_KEEP_SHARED)?;
        Ok(SendOptions { delay: given.delay_ns, max_age: nonzero(given.max_age_ns), flags })
    }

    #[inline(always)]
    fn send(self, to: &dyn MboxImpl, message: &mut Envelope) -> Result {
        if self.max_age.is_some() {
            message.metadata_mut().max_age = self.max_age;
        }
        if self.delay != 0 {
            to.send_later(message, self.delay)
        } else if self.flags.has(SHUNT_SEND_NO_WAIT) {
            context::without_waiting(|| to.send(message))
        } else {
            to.send(message)
        }
    }
}
