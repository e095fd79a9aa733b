//! Selects.

use std::ffi::c_void;
use std::sync::Arc;

use super::agent::SHUNT_HANDLER_MUTABLE;
use super::arguments::{Flags, optional_output, output, required};
use super::boundary::Note;
use super::boundary::{guard, invoke};
use super::callback::{self, User, shunt_callback_fn, shunt_destroy_fn, shunt_handler_fn};
use super::handle::{Counted, Handle, borrow, borrow_optional, counted, release_counted, share};
use super::mchain::shunt_mchain;
use super::message::pass_on;
use super::opaque::shunt_message;
use super::status::shunt_status;
use super::subject::{attach, note_of};
use super::types::shunt_type;
use crate::mchain::Chain;
use crate::mchain::{Progress, Select, Until};

/// Cases on mchains, prepared once and run any number of times. It retains its chains. While it runs, any other call on
/// it returns SHUNT_WRONG_CONTEXT.
pub struct shunt_select;

impl Handle for shunt_select {
    type Core = Select;
    type Kind = Counted;
}

/// Select flag: serve the chain that was added first among those that are ready, and not each in turn.
pub const SHUNT_SELECT_IN_ORDER: u32 = 1;

/// Sets `*stop` to whether the run should end.
pub type shunt_condition_fn = Option<unsafe extern "C" fn(user: *mut c_void, stop: *mut bool) -> shunt_status>;

/// What one run did.
#[repr(C)]
#[derive(Default)]
pub struct shunt_select_result {
    /// Messages taken from the chains. Those with no handler became dead letters.
    pub extracted: u64,
    /// Messages that reached a handler.
    pub handled: u64,
    /// Send cases that succeeded.
    pub sent: u64,
    /// Chains that were found closed.
    pub closed: u64,
}

/// Makes a select with no cases. `flags` may be SHUNT_SELECT_IN_ORDER.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_create(flags: u32, out: *mut *mut shunt_select) -> shunt_status {
    guard(|| {
        let (out, flags) = (output(out, "out")?, Flags::of(flags, SHUNT_SELECT_IN_ORDER)?);
        *out = counted(Arc::new(Select::new(flags.has(SHUNT_SELECT_IN_ORDER))));
        Ok(())
    })
}

/// Adds a handler for one type on a chain, or with a NULL type for those that have none. `flags` may be
/// SHUNT_HANDLER_MUTABLE. Returns SHUNT_EXISTS if there is such a handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_on(
    select: *mut shunt_select,
    mchain: *mut shunt_mchain,
    r#type: *const shunt_type,
    flags: u32,
    handler: shunt_handler_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard(|| {
        let handler = required(callback::handler(handler, User::new(user, destroy)), "handler")?;
        let mutable = Flags::of(flags, SHUNT_HANDLER_MUTABLE)?.has(SHUNT_HANDLER_MUTABLE);
        borrow(select, "select")?.on(share(mchain, "mchain")?, borrow_optional(r#type)?, mutable, handler)
    })
}

/// Has the select read a chain even with no handler for it. Such messages count as extracted, and are dead letters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_read(select: *mut shunt_select, mchain: *mut shunt_mchain) -> shunt_status {
    guard(|| borrow(select, "select")?.read(share(mchain, "mchain")?))
}

/// Removes all the cases for a chain, if there are any, and destroys their user data. What its send cases still hold
/// becomes dead letters, with the reason "discarded".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_remove(select: *mut shunt_select, mchain: *mut shunt_mchain) -> shunt_status {
    // A share, because a destructor may release the select.
    guard(|| share(select, "select")?.remove(borrow(mchain, "mchain")?))
}

/// Adds a case that sends the message once, when the chain has room, and then calls `on_sent`, which may be NULL.
/// Empties the handle on success.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_send(
    select: *mut shunt_select,
    mchain: *mut shunt_mchain,
    message: *mut shunt_message,
    on_sent: shunt_callback_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard(|| {
        let on_sent = callback::plain(on_sent, User::new(user, destroy));
        let (select, chain) = (borrow(select, "select")?, share(mchain, "mchain")?);
        pass_on(message, "message", |message| select.send(chain, message, on_sent))
    })
}

/// Has each run call `on_close` when it finds the chain closed and empty. Once more than eight chains have been found so,
/// later runs find them again only when no other is left. Returns SHUNT_EXISTS if the chain has a close handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_on_close(
    select: *mut shunt_select,
    mchain: *mut shunt_mchain,
    on_close: shunt_callback_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard(|| {
        let on_close = required(callback::plain(on_close, User::new(user, destroy)), "on_close")?;
        borrow(select, "select")?.on_close(share(mchain, "mchain")?, on_close)
    })
}

/// Replaces the condition that is tested after each message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_stop_when(
    select: *mut shunt_select,
    condition: shunt_condition_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard(|| {
        let (user, call) = (User::new(user, destroy), required(condition, "condition")?);
        borrow(select, "select")?.stop_when(Box::new(move || {
            let mut stop = false;
            invoke(|| call(user.data(), &mut stop)).map(|()| stop)
        }))
    })
}

/// Blocks, and runs the cases on this thread until `count` messages are handled or sent (SHUNT_NEVER is no limit), the
/// stop condition holds, or only send cases existed and all are done. `result`, if not NULL, is filled in any case.
///
/// Returns SHUNT_TIMEOUT after `idle_ns` with nothing to do or `total_ns` in all, SHUNT_EMPTY in its place if `idle_ns`
/// is 0, SHUNT_CLOSED once every chain is closed and empty, SHUNT_INTERRUPTED inside a handler whose coop stops,
/// or the failure of a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_run(
    select: *mut shunt_select,
    count: u64,
    idle_ns: u64,
    total_ns: u64,
    result: *mut shunt_select_result,
) -> shunt_status {
    guard(|| {
        let (result, mut progress) = (optional_output(result), Progress::default());
        let mut note = None;
        let take_note = |chain: &Chain, more| note = Some(Note { more, ..note_of(chain, None) });
        // A share, because a handler may release the select.
        let outcome =
            share(select, "select")?.run(Until { count, idle: idle_ns, total: total_ns }, &mut progress, take_note);
        if let Some(result) = result {
            let Progress { extracted, handled, sent, closed } = progress;
            *result = shunt_select_result { extracted, handled, sent, closed };
        }
        outcome.inspect_err(|error| attach(note, error))
    })
}

/// Destroys a select. What its send cases still hold becomes dead letters of their chains, with the reason "discarded".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_select_release(select: *mut shunt_select) {
    release_counted(select);
}
