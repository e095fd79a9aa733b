//! What hooks and tracers are told, and how it reads as one line.

use std::ffi::CStr;
use std::fmt;

use crate::message::{Envelope, Type};

/// The numbers are part of the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum EventKind {
    Offered,
    Handled,
    Dropped,
    Refused,
    Forwarded,
    Filtered,
    StateChanged,
    Failed,
    SlowHandler,
}

impl EventKind {
    pub const ALL: [EventKind; 9] = {
        use EventKind::*;
        [Offered, Handled, Dropped, Refused, Forwarded, Filtered, StateChanged, Failed, SlowHandler]
    };
}

/// Why a message became a dead letter. The numbers are part of the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Reason {
    None,
    NoSubscriber,
    NoHandler,
    Closed,
    Full,
    Evicted,
    Replaced,
    Expired,
    Cancelled,
    Coalesced,
    Discarded,
    NotMutable,
    TooManyHops,
    Failed,
    SlowConsumer,
    TooLarge,
    Undecodable,
    Rejected,
}

impl Reason {
    pub const COUNT: usize = 18;
    #[rustfmt::skip]
    pub const ALL: [Reason; Reason::COUNT] = {
        use Reason::*;
        [None, NoSubscriber, NoHandler, Closed, Full, Evicted, Replaced, Expired, Cancelled, Coalesced, Discarded,
         NotMutable, TooManyHops, Failed, SlowConsumer, TooLarge, Undecodable, Rejected]
    };
    pub const NAMES: [&'static CStr; Reason::COUNT] = [
        c"none",
        c"no_subscriber",
        c"no_handler",
        c"closed",
        c"full",
        c"evicted",
        c"replaced",
        c"expired",
        c"cancelled",
        c"coalesced",
        c"discarded",
        c"not_mutable",
        c"too_many_hops",
        c"failed",
        c"slow_consumer",
        c"too_large",
        c"undecodable",
        c"rejected",
    ];
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub kind: EventKind,
    pub reason: Reason,
    pub ty: Option<&'static Type>,
    pub message: Option<&'a Envelope>,
    /// The address of the receiver's port, or null.
    pub receiver: *const (),
    pub receiver_name: &'a CStr,
    /// The text of a failure, the name of the agent's state, or why the network has dropped a message.
    pub detail: &'a str,
}

impl Event<'_> {
    pub fn new(kind: EventKind) -> Self {
        let receiver = std::ptr::null();
        Event { kind, reason: Reason::None, ty: None, message: None, receiver, receiver_name: c"", detail: "" }
    }
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.kind {
            EventKind::Offered => "offered",
            EventKind::Handled => "handled",
            EventKind::Dropped => "dropped",
            EventKind::Refused => "refused",
            EventKind::Forwarded => "forwarded",
            EventKind::Filtered => "filtered out",
            EventKind::StateChanged => "changed state",
            EventKind::Failed => "failed",
            EventKind::SlowHandler => "slow handler",
        })?;
        if let Some(ty) = self.ty.filter(|_| self.kind != EventKind::SlowHandler) {
            write!(out, "{} {ty}", if self.kind == EventKind::Failed { " on" } else { "" })?;
        }
        if !self.receiver_name.is_empty() {
            write!(out, " at {:?}", self.receiver_name.to_string_lossy())?;
        } else if !self.receiver.is_null() {
            write!(out, " at {:p}", self.receiver)?;
        }
        if matches!(self.kind, EventKind::Failed | EventKind::SlowHandler) {
            // Control characters are escaped, so that a user's text cannot forge a line of the log.
            out.write_str(": ")?;
            return self.detail.chars().try_for_each(|c| {
                if c.is_control() { write!(out, "{}", c.escape_default()) } else { write!(out, "{c}") }
            });
        }
        let explains = matches!(self.reason, Reason::TooLarge | Reason::Undecodable | Reason::Rejected);
        if !self.detail.is_empty() && !explains {
            write!(out, " in state {:?}", self.detail)?;
        }
        if self.reason != Reason::None {
            write!(out, ": {}", Reason::NAMES[self.reason as usize].to_string_lossy())?;
        }
        if !self.detail.is_empty() && explains {
            write!(out, " {:?}", self.detail)?;
        }
        Ok(())
    }
}
