//! Carries outcomes across the boundary: errors and panics out to C, and the failures of callbacks back in.

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::status::{SHUNT_CLOSED, SHUNT_OK, shunt_status};
use crate::error::{Error, Result, Status};
use crate::mbox::Subject;
use crate::message::Type;
use crate::sync::Context;
use crate::sys::sanitizer::TsanEdge;

const TEXT_CAPACITY: usize = 2048;
const NAME_CAPACITY: usize = 96;

/// What an error is about. Refusals may come in floods, so it allocates nothing, and is formatted only when read.
#[derive(Clone, Copy)]
pub struct Note {
    pub kind: &'static str,
    pub id: usize,
    /// The start of the name, and the length of all of it.
    pub name: ([u8; NAME_CAPACITY], usize),
    pub ty: Option<&'static Type>,
    /// How many more mchains a select has.
    pub more: usize,
}

impl Note {
    #[inline]
    pub fn new(kind: &'static str, id: usize, name: &CStr) -> Note {
        let (mut start, len) = ([0; NAME_CAPACITY], name.count_bytes().min(NAME_CAPACITY));
        if len != 0 {
            start[..len].copy_from_slice(&name.to_bytes()[..len]);
        }
        Note { kind, id, name: (start, name.count_bytes()), ty: None, more: 0 }
    }

    fn in_parentheses(&self) -> String {
        let (start, len) = &self.name;
        let start = start[..NAME_CAPACITY.min(*len)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let name = format!("{start}{}", if start.len() < *len { "..." } else { "" });
        let more = if self.more == 0 { String::new() } else { format!(" and {} more", self.more) };
        let ty = self.ty.map(|ty| format!(", type {ty}")).unwrap_or_default();
        format!(" ({}{more}{ty})", Subject { kind: self.kind, id: self.id, name })
    }
}

/// Has no destructor, so it works while the thread exits.
struct LastError {
    /// The status that the text explains, until a callback that returns it has claimed the text.
    unclaimed: Option<Status>,
    len: usize,
    text: [u8; TEXT_CAPACITY],
    note: Option<Note>,
    /// The note is for the error that is about to be reported.
    is_note_new: bool,
}

thread_local! {
    static LAST_ERROR: RefCell<LastError> =
        const { RefCell::new(LastError { unclaimed: None, len: 0, text: [0; TEXT_CAPACITY], note: None, is_note_new: false }) };
}

impl LastError {
    fn text(&self) -> Cow<'_, str> {
        let text = std::str::from_utf8(&self.text[..self.len]).unwrap_or_default();
        let with_note = |note: Note| {
            let suffix = note.in_parentheses();
            let whole = format!("{}{suffix}", prefix(text, TEXT_CAPACITY.saturating_sub(suffix.len())));
            prefix(&whole, TEXT_CAPACITY).to_owned().into()
        };
        self.note.map_or(text.into(), with_note)
    }
}

/// No user code may run between this and `report`.
#[inline]
pub fn note_for_next_report(note: Note) {
    LAST_ERROR.with_borrow_mut(|last| (last.note, last.is_note_new) = (Some(note), true));
}

/// The body of an export that returns a status.
#[inline(always)]
pub fn guard(body: impl FnOnce() -> Result) -> shunt_status {
    guard_as(TsanEdge::Plain, body)
}

/// Like `guard`, for an export that only makes, reads, sends or releases a message.
#[inline(always)]
pub fn guard_message(body: impl FnOnce() -> Result) -> shunt_status {
    guard_as(TsanEdge::Message, body)
}

#[inline(always)]
fn guard_as(edge: TsanEdge, body: impl FnOnce() -> Result) -> shunt_status {
    edge.enter();
    let status = guard_unwatched(body);
    edge.leave();
    status
}

/// Like `guard`, for a caller that has found no sanitizer to tell.
#[inline(always)]
pub fn guard_unwatched(body: impl FnOnce() -> Result) -> shunt_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SHUNT_OK,
        Ok(Err(error)) => report(error),
        Err(panic) => report_panic(panic),
    }
}

/// The body of an export that has no status to return, and answers `fallback` if it fails.
#[inline(always)]
pub fn guard_or<T>(fallback: T, body: impl FnOnce() -> Result<T>) -> T {
    guard_as_or(TsanEdge::Plain, fallback, body)
}

/// Like `guard_or`, for an export that only reads a message.
#[inline(always)]
pub fn guard_message_or<T>(fallback: T, body: impl FnOnce() -> Result<T>) -> T {
    guard_as_or(TsanEdge::Message, fallback, body)
}

#[inline(always)]
fn guard_as_or<T>(edge: TsanEdge, fallback: T, body: impl FnOnce() -> Result<T>) -> T {
    let mut answer = fallback;
    guard_as(edge, || body().map(|value| answer = value));
    answer
}

#[cold]
#[inline(never)]
pub fn report(error: Error) -> shunt_status {
    let text = prefix(error.text(), TEXT_CAPACITY).as_bytes();
    LAST_ERROR.with_borrow_mut(|last| {
        last.text[..text.len()].copy_from_slice(text);
        if !std::mem::take(&mut last.is_note_new) {
            last.note = None;
        }
        (last.len, last.unclaimed) = (text.len(), Some(error.status));
    });
    error.status as shunt_status
}

#[cold]
#[inline(never)]
fn report_panic(panic: Box<dyn Any + Send>) -> shunt_status {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref().map(String::as_str));
    report(Status::Panic.because(format_args!("internal error: {}", text.unwrap_or("a panic with no text"))))
}

/// Runs a callback.
#[inline(always)]
pub fn invoke(callback: impl FnOnce() -> shunt_status) -> Result {
    outcome(TsanEdge::Plain.call_out(callback))
}

/// Runs a callback that is told of something, and owes no answer.
#[inline(always)]
pub fn notify(callback: impl FnOnce() -> shunt_status) -> Result {
    outcome_unless_closed(TsanEdge::Plain.call_out(callback))
}

/// What a callback returned, given that it has not failed just because somebody else has stopped.
#[inline(always)]
pub fn outcome_unless_closed(code: shunt_status) -> Result {
    #[cold]
    #[inline(never)]
    fn unusual(code: shunt_status) -> Result {
        if code != SHUNT_CLOSED {
            return Err(failure(code));
        }
        Context::with(|context| context.closed_callbacks.set(context.closed_callbacks.get().wrapping_add(1)));
        Ok(())
    }
    if code == SHUNT_OK { Ok(()) } else { unusual(code) }
}

/// What a callback returned.
#[inline(always)]
pub fn outcome(code: shunt_status) -> Result {
    if code == SHUNT_OK { Ok(()) } else { Err(failure(code)) }
}

#[cold]
#[inline(never)]
fn failure(code: shunt_status) -> Error {
    let Some(status) = Status::from_code(code) else {
        return Status::Failed.because(format_args!("a callback returned {code}"));
    };
    LAST_ERROR.with_borrow_mut(|last| match last.unclaimed.take() {
        Some(explained) if explained == status => status.because(last.text()),
        _ => status.into(),
    })
}

pub unsafe fn copy_last_error(buf: *mut c_char, cap: usize) -> usize {
    LAST_ERROR.with_borrow(|last| copy_text(&last.text(), buf, cap))
}

/// Writes like `snprintf`, but never cuts a character in two.
pub unsafe fn copy_text(text: &str, buf: *mut c_char, cap: usize) -> usize {
    if !buf.is_null() && cap != 0 {
        let fitting = prefix(text, cap - 1);
        buf.copy_from_nonoverlapping(fitting.as_ptr().cast(), fitting.len());
        buf.add(fitting.len()).write(0);
    }
    text.len()
}

fn prefix(text: &str, max_len: usize) -> &str {
    (0..=max_len.min(text.len())).rev().find_map(|len| text.get(..len)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_keeps_its_text() {
        assert_eq!(guard(|| panic!("index {} is wrong", 3)), Status::Panic as shunt_status);
        LAST_ERROR.with_borrow(|last| assert_eq!(last.text(), "internal error: index 3 is wrong"));
        assert_eq!(guard_or(7, || panic!("again")), 7);
    }

    #[test]
    fn a_text_explains_one_failure_of_its_own_status() {
        let code = report(Status::Failed.because("no disk"));
        assert_eq!(failure(code).text(), "no disk");
        assert_eq!(failure(code).text(), "a callback failed");
        report(Status::Invalid.because("`to` is NULL"));
        assert_eq!(failure(code).text(), "a callback failed");
        assert_eq!(failure(-1).text(), "a callback returned -1");
    }

    #[test]
    fn a_cut_text_stays_utf8() {
        assert_eq!([0, 1, 2, 3, 4].map(|len| prefix("aé", len)), ["", "a", "a", "aé", "aé"]);
    }
}
