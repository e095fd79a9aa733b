//! What hooks and tracers are told.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null;
use std::sync::Arc;

use super::arguments::{self, unknown};
use super::boundary::{copy_text, guard_or, notify};
use super::callback::User;
use super::handle::borrow_optional;
use super::opaque::{shunt_mbox, shunt_message};
use super::status::shunt_status;
use super::types::{lend_type, shunt_type};
use crate::metrics::{Event, EventFn, EventKind, Reason};

/// Event: a message has reached a queue. A later event says what became of it.
pub const SHUNT_EVENT_OFFERED: u32 = 0;
/// Event: a message has reached its handler or reader.
pub const SHUNT_EVENT_HANDLED: u32 = 1;
/// Event: a message has become a dead letter.
pub const SHUNT_EVENT_DROPPED: u32 = 2;
/// Event: a send has failed, and the sender keeps the message.
pub const SHUNT_EVENT_REFUSED: u32 = 3;
/// Event: a redirect, a binding or a custom mbox passes a message on.
pub const SHUNT_EVENT_FORWARDED: u32 = 4;
/// Event: a filter has turned a message away.
pub const SHUNT_EVENT_FILTERED: u32 = 5;
/// Event: an agent has entered a state.
pub const SHUNT_EVENT_STATE_CHANGED: u32 = 6;
/// Event: a callback has failed.
pub const SHUNT_EVENT_FAILED: u32 = 7;
/// Event: a handler has been running for longer than a threshold. Only the hook for that is told.
pub const SHUNT_EVENT_SLOW_HANDLER: u32 = 8;

/// Why a message became a dead letter: a SHUNT_DROP_ value.
pub type shunt_drop_reason = u32;

/// The event is not a dead letter.
pub const SHUNT_DROP_NONE: shunt_drop_reason = 0;
/// The mbox has no subscriber for the type.
pub const SHUNT_DROP_NO_SUBSCRIBER: shunt_drop_reason = 1;
/// The receiver has no handler for the type, in its present state.
pub const SHUNT_DROP_NO_HANDLER: shunt_drop_reason = 2;
/// The receiver has stopped.
pub const SHUNT_DROP_CLOSED: shunt_drop_reason = 3;
/// A limit had no room for it.
pub const SHUNT_DROP_FULL: shunt_drop_reason = 4;
/// It was the oldest, and made room for a newer one.
pub const SHUNT_DROP_EVICTED: shunt_drop_reason = 5;
/// A newer message has its key.
pub const SHUNT_DROP_REPLACED: shunt_drop_reason = 6;
/// It waited longer than its maximum age, or it is a request that has timed out.
pub const SHUNT_DROP_EXPIRED: shunt_drop_reason = 7;
/// Its timer, its request or its watch was cancelled while it waited.
pub const SHUNT_DROP_CANCELLED: shunt_drop_reason = 8;
/// It was a tick, and the one before it was still waiting.
pub const SHUNT_DROP_COALESCED: shunt_drop_reason = 9;
/// A stop or a dispatcher discarded it.
pub const SHUNT_DROP_DISCARDED: shunt_drop_reason = 10;
/// It is shared, and its handler wants a mutable one.
pub const SHUNT_DROP_NOT_MUTABLE: shunt_drop_reason = 11;
/// It was forwarded more than SHUNT_MAX_HOPS times.
pub const SHUNT_DROP_TOO_MANY_HOPS: shunt_drop_reason = 12;
/// A filter, key or transform failed on it.
pub const SHUNT_DROP_FAILED: shunt_drop_reason = 13;
/// It came from the network while its import was at its capacity.
pub const SHUNT_DROP_SLOW_CONSUMER: shunt_drop_reason = 14;
/// It is larger than the server takes.
pub const SHUNT_DROP_TOO_LARGE: shunt_drop_reason = 15;
/// It came from the network with a header, type or payload that is not accepted. The event's detail says which.
pub const SHUNT_DROP_UNDECODABLE: shunt_drop_reason = 16;
/// The server or a durable queue would not take it, or has stopped delivering it. The event's detail says why.
pub const SHUNT_DROP_REJECTED: shunt_drop_reason = 17;
/// The number of reasons in this version. A later library may report more, so check before indexing by one.
pub const SHUNT_DROP_REASONS: u32 = 18;

/// Something that happened in an environment. It and all that it points to are borrowed for the hook's call.
#[repr(C)]
pub struct shunt_event {
    /// A SHUNT_EVENT_ value.
    pub kind: u32,
    /// The reason for a dead letter.
    pub reason: shunt_drop_reason,
    /// The message's type, or NULL.
    pub r#type: *const shunt_type,
    /// The message, or NULL.
    pub message: *const shunt_message,
    /// Where it happened, or NULL, as for an mchain that is being destroyed.
    pub receiver: *const shunt_mbox,
    /// The receiver's name, or "".
    pub receiver_name: *const c_char,
    /// The text of a failure, the name of the agent's state, what a slow handler is doing, why the network has
    /// dropped a message, or "".
    pub detail: *const c_char,
}

/// Is told of an event on the thread where it happens, so on several at once.
pub type shunt_event_fn = Option<unsafe extern "C" fn(user: *mut c_void, event: *const shunt_event) -> shunt_status>;

/// Returns a reason as a word such as "no_handler", or "unknown". The text lasts for the process.
#[unsafe(no_mangle)]
pub extern "C" fn shunt_drop_reason_name(reason: shunt_drop_reason) -> *const c_char {
    guard_or(null(), || Ok(Reason::NAMES.get(reason as usize).unwrap_or(&c"unknown").as_ptr()))
}

/// Writes an event as one line with no line break, the way shunt_last_error() writes its text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_event_format(event: *const shunt_event, buf: *mut c_char, cap: usize) -> usize {
    guard_or(0, || {
        copy_text("", buf, cap);
        let given = event.as_ref().ok_or_else(|| arguments::null("event"))?;
        let text = |text: *const c_char| if text.is_null() { c"" } else { CStr::from_ptr(text) };
        let event = Event {
            kind: *EventKind::ALL.get(given.kind as usize).ok_or_else(|| unknown("kind", given.kind))?,
            reason: *Reason::ALL.get(given.reason as usize).ok_or_else(|| unknown("reason", given.reason))?,
            ty: borrow_optional(given.r#type)?,
            message: None,
            receiver: given.receiver.cast(),
            receiver_name: text(given.receiver_name),
            detail: &text(given.detail).to_string_lossy(),
        };
        Ok(copy_text(&event.to_string(), buf, cap))
    })
}

pub(super) unsafe fn event_hook(callback: shunt_event_fn, user: User) -> Option<Arc<EventFn>> {
    let call = callback?;
    Some(Arc::new(move |event: &Event| {
        // Most events have no detail, and then allocate nothing.
        let detail = (!event.detail.is_empty()).then(|| CString::new(event.detail).unwrap_or_default());
        let shown = shunt_event {
            kind: event.kind as u32,
            reason: event.reason as u32,
            r#type: lend_type(event.ty),
            message: event.message.map_or(null(), |message| std::ptr::from_ref(message).cast()),
            receiver: event.receiver.cast(),
            receiver_name: event.receiver_name.as_ptr(),
            detail: detail.as_deref().unwrap_or_default().as_ptr(),
        };
        notify(|| call(user.data(), &shown))
    }))
}
