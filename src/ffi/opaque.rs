//! The handle types that callbacks are given, which files on both sides of their own exports have to name.

use std::ptr;

use super::handle::{Counted, Handle, InPlace};
use crate::agent::Agent;
use crate::mbox::MboxHeader;
use crate::message::Envelope;
use crate::metrics::EnvShared;

/// Holds one message, or none once that has been sent or taken. One thread at a time may use a handle. A message is
/// mutable, with one owner, until it is made shared and read-only.
pub struct shunt_message;

impl Handle for shunt_message {
    type Core = Envelope;
    type Kind = InPlace;
}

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

#[inline(always)]
pub(super) fn lend_message(message: &mut Envelope) -> *mut shunt_message {
    ptr::from_mut(message).cast()
}
