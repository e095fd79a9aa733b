//! How threads wait, and what each is in the middle of.

pub mod hook;
mod parker;
mod patience;
pub mod scope;
mod waiters;

pub use parker::Parker;
pub use patience::Patience;
pub use waiters::{Latch, Waiters, Wake, block_until};
