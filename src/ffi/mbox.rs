//! Mboxes and bindings.

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::arguments::{self, Options, checked_options, copy_options, optional_name, output, required, unknown};
use super::boundary::{guard, guard_or, notify};
use super::callback::{self, User, shunt_destroy_fn, shunt_filter_fn, shunt_forward_fn};
use super::env::shunt_env;
use super::handle::{Boxed, Handle, borrow, boxed, drop_owner, lend, release, release_boxed};
use super::message::pass_on;
use super::opaque::{shunt_mbox, shunt_message};
use super::status::shunt_status;
use super::subject::{guard_about, naming};
use super::types::shunt_type;
use crate::error::{Result, Status};
use crate::mbox::{Binding, MboxHeader, MboxImpl, SubscribersFn, Topic, TopicKind};
use crate::metrics::EnvShared;

/// A standing order to pass one type on from one mbox to another.
pub struct shunt_binding;

impl Handle for shunt_binding {
    type Core = Binding;
    type Kind = Boxed;

    fn env(binding: &Binding) -> Option<&EnvShared> {
        Some(&binding.source().env)
    }
}

/// Mbox kind: every subscriber gets the message, which is shared.
pub const SHUNT_MBOX_BROADCAST: u32 = 0;
/// Mbox kind: one subscriber gets the message, each in turn.
pub const SHUNT_MBOX_ROUND_ROBIN: u32 = 1;
/// Mbox kind: a broadcast that gives a new subscriber the last message of its type at once.
pub const SHUNT_MBOX_RETAINED: u32 = 2;
/// Mbox kind: each type has at most one subscriber.
pub const SHUNT_MBOX_UNIQUE: u32 = 3;
/// The index for shunt_mbox_deliver() that stands for every subscriber.
pub const SHUNT_ALL_SUBSCRIBERS: usize = 4294967295;

/// How to make an mbox.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_mbox_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// The same name gives the same mbox, for as long as anything refers to it.
    pub name: *const c_char,
    /// A SHUNT_MBOX_ value.
    pub kind: u32,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: integers and a pointer.
unsafe impl Options for shunt_mbox_options {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// Is told how many subscribers a type has, after that has changed.
pub type shunt_subscribers_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, r#type: *const shunt_type, count: usize) -> shunt_status>;

/// The callbacks of a custom mbox.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_mbox_table {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Required. Gets each message, with the mbox itself as `to`. Its failure is the send's, if it left the message.
    pub deliver: shunt_forward_fn,
    /// Hears of subscriptions.
    pub on_subscribers: shunt_subscribers_fn,
    /// Destroys the user data.
    pub destroy: shunt_destroy_fn,
}

// SAFETY: an integer and nullable functions.
unsafe impl Options for shunt_mbox_table {}

/// How to make a binding.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_binding_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Chooses the messages to pass on.
    pub filter: shunt_filter_fn,
    /// Does the sending, if set.
    pub transform: shunt_forward_fn,
    /// For `filter` and `transform`.
    pub user: *mut c_void,
    /// Destroys `user`.
    pub destroy: shunt_destroy_fn,
}

// SAFETY: an integer, a pointer and nullable functions.
unsafe impl Options for shunt_binding_options {}

/// Makes an mbox that agents and bindings subscribe to, or finds the one with that name.
///
/// Returns SHUNT_EXISTS if the name has another kind, and SHUNT_CLOSED once the environment has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mbox_create(
    env: *mut shunt_env,
    options: *const shunt_mbox_options,
    out: *mut *mut shunt_mbox,
) -> shunt_status {
    guard(|| {
        let (out, given) = (output(out, "out")?, checked_options(options)?);
        let kind = match given.kind {
            SHUNT_MBOX_BROADCAST => TopicKind::Broadcast,
            SHUNT_MBOX_ROUND_ROBIN => TopicKind::RoundRobin,
            SHUNT_MBOX_RETAINED => TopicKind::Retained,
            SHUNT_MBOX_UNIQUE => TopicKind::Unique,
            other => return Err(unknown("kind", other)),
        };
        create_topic(env, given.name, kind).map(|mbox| *out = mbox)
    })
}

/// Like shunt_mbox_create(), for an mbox whose deliveries `table` decides. A name that is taken is SHUNT_EXISTS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mbox_create_custom(
    env: *mut shunt_env,
    name: *const c_char,
    table: *const shunt_mbox_table,
    user: *mut c_void,
    out: *mut *mut shunt_mbox,
) -> shunt_status {
    guard(|| {
        let (given, acceptable) = copy_options(table);
        let (user, out) = (User::shared(user, given.destroy), output(out, "out")?);
        table.as_ref().map_or_else(|| Err(arguments::null("table")), |_| acceptable)?;
        let deliver = required(callback::forward(given.deliver, user.clone()), "deliver")?;
        let on_subscribers = given.on_subscribers.map(|call| -> Box<SubscribersFn> {
            Box::new(move |ty, count| notify(|| call(user.data(), lend(ty), count)))
        });
        create_topic(env, name, TopicKind::Custom { deliver, on_subscribers }).map(|mbox| *out = mbox)
    })
}

/// Returns the name of an mbox, or "". It lasts as long as the mbox.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mbox_name(mbox: *const shunt_mbox) -> *const c_char {
    guard_or(null(), || Ok(borrow(mbox, "mbox")?.name().as_ptr()))
}

/// Returns how many agents and bindings subscribe to a type; 0 for a direct mbox or an mchain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mbox_subscribers(mbox: *const shunt_mbox, r#type: *const shunt_type) -> usize {
    guard_or(0, || Ok(topic(mbox)?.subscribers(borrow(r#type, "type")?)))
}

/// For a custom mbox: hands the message to the subscriber at `index`, or shares it among SHUNT_ALL_SUBSCRIBERS, and
/// empties the handle. An index past the last makes a dead letter.
///
/// Blocks where a subscriber's limit has a wait. Returns SHUNT_CLOSED once the environment has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mbox_deliver(
    mbox: *mut shunt_mbox,
    message: *mut shunt_message,
    index: usize,
) -> shunt_status {
    guard(naming(
        mbox,
        || None,
        || {
            let (topic, index) = (topic(mbox)?, (index != SHUNT_ALL_SUBSCRIBERS).then_some(index));
            pass_on(message, "message", |message| topic.deliver(message, index))
        },
    ))
}

/// Returns `mbox`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mbox_retain(mbox: *mut shunt_mbox) -> *mut shunt_mbox {
    mbox.cast::<MboxHeader>().as_ref().map_or(null_mut(), own_mbox)
}

/// Releases a handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mbox_release(mbox: *mut shunt_mbox) {
    release(mbox, |header| drop_owner(Arc::from_raw((*header).this.as_ptr())));
}

/// Passes each message of a type that is sent to `from`, which must take subscribers, on to `to`, on the sender's
/// thread. The binding retains both. A refusal at `to` is a dead letter.
///
/// Returns SHUNT_EXISTS if a unique mbox has its subscriber, and SHUNT_CLOSED once the environment has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_binding_create(
    from: *mut shunt_mbox,
    r#type: *const shunt_type,
    to: *mut shunt_mbox,
    options: *const shunt_binding_options,
    out: *mut *mut shunt_binding,
) -> shunt_status {
    guard_about(from, || {
        let (given, acceptable) = copy_options(options);
        let (user, out) = (User::shared(given.user, given.destroy), output(out, "out")?);
        acceptable?;
        let (from, ty, to) = (borrow(from, "from")?, borrow(r#type, "type")?, borrow(to, "to")?.retain());
        let (filter, transform) =
            (callback::filter(given.filter, user.clone()), callback::forward(given.transform, user));
        *out = boxed(Binding::new(from, ty, to, filter, transform)?);
        Ok(())
    })
}

/// Unbinds. A delivery that is under way on another thread may still finish.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_binding_release(binding: *mut shunt_binding) {
    release_boxed(binding);
}

/// The whole mbox, which the caller's handle keeps alive.
#[inline(always)]
pub(super) unsafe fn borrow_mbox<'a>(mbox: *const shunt_mbox, name: &str) -> Result<&'a dyn MboxImpl> {
    borrow(mbox, name).map(|header| &*header.this.as_ptr())
}

fn own_mbox(header: &MboxHeader) -> *mut shunt_mbox {
    std::mem::forget(header.retain());
    lend(header)
}

unsafe fn create_topic(env: *mut shunt_env, name: *const c_char, kind: TopicKind) -> Result<*mut shunt_mbox> {
    Ok(own_mbox(borrow(env, "env")?.topic(optional_name(name)?, kind)?.header()))
}

unsafe fn topic<'a>(mbox: *const shunt_mbox) -> Result<&'a Topic> {
    borrow_mbox(mbox, "mbox")?
        .downcast()
        .ok_or_else(|| Status::Invalid.because("a direct mbox or an mchain has no subscribers"))
}
