//! Turns C callbacks and their user data into the closures that the core takes.
//!
//! Invariant: whoever hands over a callback promises that it may be called with its user data, from any thread, until
//! that is destroyed. Each closure holds the user data, so the last one to go destroys it.

use std::borrow::Borrow;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::boundary::{invoke, notify, outcome_unless_closed};
use super::handle::lend;
use super::opaque::{lend_message, shunt_mbox, shunt_message};
use super::status::shunt_status;
use crate::agent::Agent;
use crate::error::Result;
use crate::mbox::{FilterFn, ForwardFn, KeyFn};
use crate::mchain::HandlerFn;
use crate::message::{Envelope, RawCallback, RunFn, Type};
use crate::metrics::Callback;
use crate::sync::context;
use crate::sys::sanitizer::{self, Clock, TsanEdge};

/// Destroys user data, or a payload in place.
pub type shunt_destroy_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// A callback with nothing to tell but that it is called.
pub type shunt_callback_fn = Option<unsafe extern "C" fn(user: *mut c_void) -> shunt_status>;

/// Handles a message, which it borrows: it may send, take or answer it, but not release it. `payload` is NULL for a
/// signal, and otherwise lasts until this returns. Once a mutable message has been sent or taken, do not write to
/// `payload`, and read it only if the next owner does not change it.
pub type shunt_handler_fn = Option<
    unsafe extern "C" fn(user: *mut c_void, payload: *const c_void, message: *mut shunt_message) -> shunt_status,
>;

/// Sets `*pass` to whether the message may pass. Runs on the senders' threads, also several at once.
pub type shunt_filter_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, payload: *const c_void, pass: *mut bool) -> shunt_status>;

/// Sets `*key` to the message's key. Runs on the senders' threads, also several at once.
pub type shunt_key_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, payload: *const c_void, key: *mut u64) -> shunt_status>;

/// Sends the borrowed message, something made of it, or nothing, usually to `to`. Runs on the senders' threads, also
/// several at once.
pub type shunt_forward_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        payload: *const c_void,
        message: *mut shunt_message,
        to: *mut shunt_mbox,
    ) -> shunt_status,
>;

/// User data. An export makes one before it checks anything, so that a failed call destroys it too.
pub(super) struct User {
    data: *mut c_void,
    destroy: shunt_destroy_fn,
}

// SAFETY: the module's invariant.
unsafe impl Send for User {}
// SAFETY: the module's invariant.
unsafe impl Sync for User {}

impl User {
    pub(super) unsafe fn new(data: *mut c_void, destroy: shunt_destroy_fn) -> User {
        User { data, destroy }
    }

    /// For several callbacks.
    pub(super) unsafe fn shared(data: *mut c_void, destroy: shunt_destroy_fn) -> Arc<User> {
        Arc::new(User::new(data, destroy))
    }

    #[inline(always)]
    pub(super) fn data(&self) -> *mut c_void {
        self.data
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            let data = self.data;
            // SAFETY: no closure is left to use the data.
            context::without_deep_recursion(move || TsanEdge::Plain.call_out(|| unsafe { destroy(data) }));
        }
    }
}

/// A `User`, or a share of one.
pub(super) trait Holder: Borrow<User> + Send + Sync + 'static {}

impl<T: Borrow<User> + Send + Sync + 'static> Holder for T {}

pub(super) unsafe fn plain(callback: shunt_callback_fn, user: impl Holder) -> Option<Callback> {
    let call = callback?;
    Some(Box::new(move || notify(|| call(user.borrow().data))))
}

/// Whether there is a sanitizer to tell is asked here, so that a message pays nothing for it.
pub(super) unsafe fn handler(callback: shunt_handler_fn, user: User) -> Option<Box<HandlerFn>> {
    let call = callback?;
    if sanitizer::has_host_tsan() {
        return Some(Box::new(move |message| {
            lend_message(message, |payload, message| notify(|| call(user.data(), payload, message)))
        }));
    }
    Some(Box::new(move |message| call_handler(Some(call), user.data(), message)))
}

/// `callback` is not NULL.
#[inline(always)]
unsafe fn call_handler(callback: shunt_handler_fn, user: *mut c_void, message: &mut Envelope) -> Result {
    lend_message(message, |payload, message| outcome_unless_closed(callback.unwrap_unchecked()(user, payload, message)))
}

/// To a sanitizer, a handler follows only the senders of its message's type, and what the agent's gate puts before it.
#[derive(Clone, Copy)]
pub(super) struct GateClocks {
    exclusive: Clock,
    shared: Clock,
}

impl GateClocks {
    pub(super) fn of(agent: &Agent) -> GateClocks {
        GateClocks { exclusive: Clock::Of(agent.mailbox_address()), shared: Clock::Of(agent.mailbox_address() + 1) }
    }

    pub(super) fn call_out<R>(self, ty: Option<&'static Type>, thread_safe: bool, handler: impl FnOnce() -> R) -> R {
        ty.inspect(|&ty| Clock::of(ty).acquire());
        self.exclusive.acquire();
        if !thread_safe {
            self.shared.acquire();
        }
        let result = TsanEdge::Message.call_out(handler);
        if thread_safe { self.shared } else { self.exclusive }.release();
        result
    }
}

pub(super) unsafe fn agent_handler(
    callback: shunt_handler_fn,
    user: User,
    agent: &Agent,
    thread_safe: bool,
) -> Option<RawCallback> {
    if !sanitizer::has_host_tsan() {
        let (code, user) = (callback? as *const (), ManuallyDrop::new(user));
        let run: RunFn =
            |code, user, message| call_handler(std::mem::transmute::<*const (), shunt_handler_fn>(code), user, message);
        return Some(RawCallback::new(run, code, user.data, user.destroy));
    }
    let (call, clocks) = (callback?, GateClocks::of(agent));
    Some(RawCallback::boxed(move |message: &mut Envelope| {
        let ty = message.ty();
        outcome_unless_closed(lend_message(message, |payload, message| {
            clocks.call_out(ty, thread_safe, || call(user.data(), payload, message))
        }))
    }))
}

pub(super) unsafe fn filter(callback: shunt_filter_fn, user: impl Holder) -> Option<Box<FilterFn>> {
    let call = callback?;
    Some(Box::new(move |message| {
        let mut pass = false;
        invoke(|| call(user.borrow().data, message.payload().cast(), &mut pass)).map(|()| pass)
    }))
}

pub(super) unsafe fn key(callback: shunt_key_fn, user: impl Holder) -> Option<Box<KeyFn>> {
    let call = callback?;
    Some(Box::new(move |message| {
        let mut key = 0;
        invoke(|| call(user.borrow().data, message.payload().cast(), &mut key)).map(|()| key)
    }))
}

pub(super) unsafe fn forward(callback: shunt_forward_fn, user: impl Holder) -> Option<Box<ForwardFn>> {
    let call = callback?;
    Some(Box::new(move |message, to| {
        lend_message(message, |payload, message| {
            invoke(|| call(user.borrow().data, payload, message, lend(to.header())))
        })
    }))
}
