//! Watching coops.

use std::ffi::c_char;
use std::ptr::null;

use super::boundary::{copy_text, guard_or};
use super::coop::shunt_coop;
use super::handle::{borrow, borrow_counted, lend};
use super::opaque::shunt_agent;
use super::status::shunt_status;
use super::subject::guard_about;
use super::types::shunt_type;
use crate::env::{Coop, CoopEnd};
use crate::error::Result;
use crate::message::{Envelope, Type, TypeSpec};

/// The payload of the message that tells a watcher of a coop's end. It owns nothing, and may be copied and sent on.
#[repr(C)]
pub struct shunt_coop_end {
    /// The coop. Only compare it with a handle that you still hold.
    pub coop: *const shunt_coop,
    /// What was given to shunt_agent_watch().
    pub tag: u64,
    /// A SHUNT_END_ value. It is SHUNT_END_FAILURE for any coop that has failed, even if it was ending already.
    pub reason: u32,
    /// Is 0.
    pub reserved: u32,
    /// The coop's name, or "". A longer one is cut short.
    pub name: [c_char; 128],
    /// The text of its first failure, or "". A longer one is cut short.
    pub failure: [c_char; 1024],
}

/// Returns the type whose payload is a shunt_coop_end. Its name is "shunt.coop_end".
#[unsafe(no_mangle)]
pub extern "C" fn shunt_coop_end_type() -> *const shunt_type {
    guard_or(null(), || Ok(lend(end_type()?)))
}

/// Has a shunt_coop_end sent to the agent's direct mbox once `coop` has ended, and at once if it has already. The
/// message passes filters and limits. If a handler gets it, the coop's failure no longer makes the environment end in
/// an error, unless its reaction was to stop. Any thread may call this. The watch ends with the agent, or its restart.
///
/// Returns SHUNT_EXISTS if the agent watches the coop already, SHUNT_WOULD_DEADLOCK for the agent's own coop or one
/// above that, and SHUNT_CLOSED if the agent is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_watch(agent: *mut shunt_agent, coop: *mut shunt_coop, tag: u64) -> shunt_status {
    guard_about(agent, || {
        let (agent, coop, ty) = (borrow(agent, "agent")?, borrow_counted(coop, "coop")?, end_type()?);
        coop.watch(agent, move |coop, end| describe(ty, coop, end, tag))
    })
}

/// Ends a watch, if there is one. Its message becomes a dead letter if it is waiting. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_unwatch(agent: *mut shunt_agent, coop: *mut shunt_coop) -> shunt_status {
    guard_about(agent, || {
        let agent = borrow(agent, "agent")?;
        borrow(coop, "coop").map(|coop| coop.unwatch(agent))
    })
}

pub(super) fn end_type() -> Result<&'static Type> {
    let (name, size, align) = (c"shunt.coop_end", size_of::<shunt_coop_end>(), align_of::<shunt_coop_end>());
    Type::register(TypeSpec { name, size, align, destructor: None, relocatable: true, private: false })
}

/// `ty` is that of `end_type`.
pub(super) unsafe fn describe(ty: &'static Type, coop: &Coop, end: &CoopEnd, tag: u64) -> Envelope {
    let mut payload =
        shunt_coop_end { coop: std::ptr::from_ref(coop).cast(), tag, reason: end.reason, ..std::mem::zeroed() };
    let name = coop.name.as_deref().unwrap_or_default().to_string_lossy();
    copy_text(&name, payload.name.as_mut_ptr(), payload.name.len());
    copy_text(end.failure_text().unwrap_or_default(), payload.failure.as_mut_ptr(), payload.failure.len());
    let mut message = Envelope::default();
    message.fill(ty, (&raw const payload).cast()).expect("a small payload needs no large allocation");
    message
}
