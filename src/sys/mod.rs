//! The operating system. This is the only user of libc.

#[cfg(not(feature = "loom"))]
mod backoff;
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

// Last, so that `sys` keeps std's `thread_local!`.
#[cfg(feature = "loom")]
#[macro_use]
pub mod stand_ins;

pub use beacon::Beacon;
pub use quick_lock::{QuickGuard, QuickLock};
