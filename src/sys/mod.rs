//! The operating system. This is the only user of libc.

mod beacon;
pub mod blocks;
pub mod clock;
pub mod fork;
pub mod sync;
pub mod thread;

pub use beacon::Beacon;
