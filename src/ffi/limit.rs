//! Limits, for mchains and mailboxes.

use std::ffi::c_void;

use super::arguments::{Options, copy_options, nonzero, unknown};
use super::callback::{self, User, shunt_destroy_fn, shunt_forward_fn, shunt_key_fn};
use super::handle::borrow;
use super::opaque::shunt_mbox;
use crate::error::{Result, Status};
use crate::mbox::{Limit, Overflow};

/// What becomes of a message that finds no room: a SHUNT_OVERFLOW_ value.
pub type shunt_overflow = u32;

/// The send returns SHUNT_FULL.
pub const SHUNT_OVERFLOW_REFUSE: shunt_overflow = 0;
/// The new message becomes a dead letter.
pub const SHUNT_OVERFLOW_DROP_NEWEST: shunt_overflow = 1;
/// The oldest waiting message becomes a dead letter.
pub const SHUNT_OVERFLOW_DROP_OLDEST: shunt_overflow = 2;
/// The new message goes to another mbox, where it does not wait for room.
pub const SHUNT_OVERFLOW_REDIRECT: shunt_overflow = 3;
/// The process aborts.
pub const SHUNT_OVERFLOW_ABORT: shunt_overflow = 4;

/// Bounds an mchain or a mailbox: a capacity, an optional wait for room, then one reaction.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_limit {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// How many messages may wait. At least 1.
    pub capacity: usize,
    /// How long a sender waits for room before `overflow` applies. Timers never wait.
    pub wait_ns: u64,
    /// A message that has waited longer becomes a dead letter. The default is never.
    pub max_age_ns: u64,
    /// The reaction.
    pub overflow: shunt_overflow,
    /// Must be 0.
    pub reserved: u32,
    /// The destination of SHUNT_OVERFLOW_REDIRECT. The limit retains it.
    pub redirect: *mut shunt_mbox,
    /// Does the sending for SHUNT_OVERFLOW_REDIRECT, if set.
    pub transform: shunt_forward_fn,
    /// For mailboxes only: a message takes the place in the queue of the waiting one that has its type and key.
    pub key: shunt_key_fn,
    /// For `transform` and `key`.
    pub user: *mut c_void,
    /// Destroys `user`.
    pub destroy: shunt_destroy_fn,
}

// SAFETY: integers, pointers and nullable functions.
unsafe impl Options for shunt_limit {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// Takes over the user data, so call it before any other check.
pub(super) unsafe fn take_limit(limit: *const shunt_limit) -> Result<Option<Limit>> {
    if limit.is_null() {
        return Ok(None);
    }
    let (given, acceptable) = copy_options(limit);
    let user = User::shared(given.user, given.destroy);
    acceptable?;
    let overflow = match given.overflow {
        SHUNT_OVERFLOW_REDIRECT => Overflow::Redirect {
            to: borrow(given.redirect, "redirect")?.retain(),
            transform: callback::forward(given.transform, user.clone()),
        },
        _ if !given.redirect.is_null() || given.transform.is_some() => {
            return Err(Status::Invalid.because("`redirect` and `transform` need SHUNT_OVERFLOW_REDIRECT"));
        }
        SHUNT_OVERFLOW_REFUSE => Overflow::Refuse,
        SHUNT_OVERFLOW_DROP_NEWEST => Overflow::DropNewest,
        SHUNT_OVERFLOW_DROP_OLDEST => Overflow::DropOldest,
        SHUNT_OVERFLOW_ABORT => Overflow::Abort,
        other => return Err(unknown("overflow", other)),
    };
    let (max_age, key) = (nonzero(given.max_age_ns), callback::key(given.key, user));
    let limit = Limit { capacity: given.capacity, wait: given.wait_ns, max_age, overflow, key };
    limit.validate().map(|()| Some(limit))
}
