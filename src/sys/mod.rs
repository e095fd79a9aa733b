//! The operating system, and memory. This is the only user of libc.

pub mod blocks;
pub mod cache;
pub mod clock;
pub mod fifo;
pub mod fork;
pub mod loader;
pub mod membarrier;
pub mod pages;
mod readiness;
pub mod sanitizer;
pub mod stack_switch;
pub mod thread;
mod wait_hook;
mod zeroed;

pub use readiness::{ReadinessFd, is_ready};
pub use wait_hook::WaitHook;
pub use zeroed::ZeroedSlice;
