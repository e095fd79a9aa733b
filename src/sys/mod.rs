//! The operating system. This is the only user of libc.

mod beacon;
pub mod blocks;
pub mod cache;
pub mod clock;
pub mod fork;
pub mod pages;
mod quick_lock;
pub mod sanitizer;
pub mod sync;
pub mod thread;

pub use beacon::Beacon;
pub use quick_lock::{QuickGuard, QuickLock};
