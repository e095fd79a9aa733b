//! How threads wait, and what each is in the middle of.

pub mod hook;
mod pace;
mod parker;
mod patience;
pub mod scope;
mod waiters;

pub use pace::Pace;
pub use parker::Parker;
pub use patience::Patience;
pub use waiters::{Latch, Waiters, Wake, block_until};
