//! What a task can wait for, beside its own agent's messages and tasks. Each is an `agent::Source`.

#![forbid(unsafe_code)]

mod blocking;
mod delivery;
mod mchain;
mod room;
mod sending;
mod simple;

pub use blocking::Blocking;
#[cfg(feature = "net")]
pub use delivery::Delivery;
pub use mchain::Receive;
pub use sending::{ask, send};
pub use simple::{CoopEnding, Readiness, Time};
