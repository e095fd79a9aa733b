//! The handle types that callbacks are given, which files on both sides of their own exports have to name.

use std::ffi::c_void;
use std::ptr;

use super::handle::{Counted, Handle, InPlace};
use crate::agent::Agent;
use crate::mbox::MboxHeader;
use crate::message::{Envelope, KeptLoan, Loan};
use crate::metrics::EnvShared;

/// Holds one message, or none once that has been sent or taken. One thread at a time may use a handle. A message is
/// mutable, with one owner, until it is made shared and read-only.
///
/// A handle that a callback borrows differs in two ways. It keeps a shared message however often that is sent. And it
/// keeps the payload alive until the callback returns, though whoever owns a mutable message next may change it.
pub struct shunt_message;

/// Anything that can be sent to: an agent, an mchain, or an mbox with subscribers.
pub struct shunt_mbox;

impl Handle for shunt_mbox {
    type Core = MboxHeader;
    type Kind = InPlace;

    #[inline(always)]
    fn env(header: &MboxHeader) -> Option<&EnvShared> {
        Some(&header.env)
    }
}

/// Handlers, limits and states behind one mailbox.
///
/// One thread at a time may change an agent's handlers, filters, limits and states, or ask for its state, while its
/// coop is a draft. After that only its own start, finish and exclusive handlers may; any other caller gets
/// SHUNT_WRONG_CONTEXT, or SHUNT_CLOSED once the agent has ended.
pub struct shunt_agent;

impl Handle for shunt_agent {
    type Core = Agent;
    type Kind = Counted;

    fn env(agent: &Agent) -> Option<&EnvShared> {
        Some(&agent.header.env)
    }
}

/// A handle that C borrows, and may retain. It comes from the agent's own `Weak`, which reaches the counts.
#[inline]
pub(super) fn lend_agent(agent: &Agent) -> *mut shunt_agent {
    agent.header.this.as_ptr().cast_mut().cast()
}

/// Set in the address of a message handle that points to a `Loan`. Any other points to an `Envelope`.
const ON_LOAN: usize = 1;

/// Calls `callback` with a message's payload, and a handle to it that C borrows.
#[inline(always)]
pub(super) fn lend_message<R>(
    message: &mut Envelope,
    callback: impl FnOnce(*const c_void, *mut shunt_message) -> R,
) -> R {
    let payload = message.payload().cast();
    callback(payload, lend_loan(&mut Loan::new(message)))
}

/// The handle lasts for as long as the loan stays where it is.
#[inline(always)]
pub(super) fn lend_loan(loan: &mut Loan) -> *mut shunt_message {
    ptr::from_mut(loan).map_addr(|address| address | ON_LOAN).cast()
}

/// The same for as long as `kept` lives.
pub(super) fn lend_kept(kept: &KeptLoan) -> (*const c_void, *mut shunt_message) {
    let (payload, loan) = kept.parts();
    (payload.cast(), loan.map_addr(|address| address | ON_LOAN).cast())
}

/// The loan behind a handle that a callback has borrowed.
#[inline(always)]
pub(super) unsafe fn loan_of<'a>(message: *const shunt_message) -> Option<&'a mut Loan<'a>> {
    if message.addr() & ON_LOAN == 0 {
        return None;
    }
    Some(&mut *message.map_addr(|address| address & !ON_LOAN).cast_mut().cast())
}
