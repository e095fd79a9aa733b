//! Adds to the text of an error what the call was about: `the destination is full (agent "pump", type "Sample")`.

use super::boundary::{Note, guard, note_for_next_report};
use super::handle::{Handle, borrow_optional};
use super::opaque::{shunt_agent, shunt_mbox};
use super::status::shunt_status;
use crate::agent::Agent;
use crate::error::{Error, Result, Status};
use crate::mbox::{MboxHeader, MboxImpl};
use crate::message::Type;
use crate::sync::context::address_of;

/// A handle whose errors name its object.
pub(super) trait Named: Handle {
    fn note(core: &Self::Core) -> Note;
}

impl Named for shunt_mbox {
    fn note(header: &MboxHeader) -> Note {
        // SAFETY: the header is a field of that mbox, which the caller's handle keeps alive.
        note_of(unsafe { &*header.this.as_ptr() }, None)
    }
}

impl Named for shunt_agent {
    fn note(agent: &Agent) -> Note {
        Note::new("agent", address_of(agent.direct_mbox()), agent.header.name())
    }
}

#[inline]
pub(super) fn note_of(mbox: &dyn MboxImpl, ty: Option<&'static Type>) -> Note {
    let header = mbox.header();
    Note { ty, ..Note::new(mbox.kind(), address_of(header), header.name()) }
}

/// Gives the error, which is about to be reported, its note.
#[cold]
pub(super) fn attach(note: Option<Note>, error: &Error) {
    // A callback's failure keeps the user's own text.
    if let Some(note) = note.filter(|_| error.status != Status::Failed) {
        note_for_next_report(note);
    }
}

#[inline]
unsafe fn note_on<H: Named>(handle: *const H) -> Option<Note> {
    borrow_optional(handle).ok()?.map(H::note)
}

/// Like `guard`, for an export that works on `handle`. It reads the name first, because a failure may destroy user data
/// that owns the handle.
#[inline(always)]
pub(super) unsafe fn guard_about<H: Named>(handle: *const H, body: impl FnOnce() -> Result) -> shunt_status {
    guard(|| {
        let note = note_on(handle);
        body().inspect_err(|error| attach(note, error))
    })
}

/// Wraps the body of an export on the path of a message, which takes no user data. It costs nothing until `body` fails.
#[inline(always)]
pub(super) unsafe fn naming<H: Named>(
    handle: *const H,
    ty: impl FnOnce() -> Option<&'static Type>,
    body: impl FnOnce() -> Result,
) -> impl FnOnce() -> Result {
    #[cold]
    #[inline(never)]
    unsafe fn name<H: Named>(error: Error, handle: *const H, ty: Option<&'static Type>) -> Error {
        attach(note_on(handle).map(|note| Note { ty, ..note }), &error);
        error
    }
    #[inline(always)]
    move || body().map_err(|error| name(error, handle, ty()))
}
