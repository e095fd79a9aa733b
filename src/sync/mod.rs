//! The concurrency kernel: every primitive that needs `unsafe`, behind types that carry the rights to use it.
//!
//! It knows nothing of agents or messages. Under the `loom` feature its atomics, locks and cells are the model
//! checker's, so the models in `crate::models` run the real code.

mod atomic;
mod cause;
mod event;
mod hash_trie;
mod lease;
mod lifo_slot;
mod lock;
pub mod mailbox;
pub mod mpmc;
mod parker;
mod sharded;
mod simulation;
mod spin;
mod thread_bound;
mod wait;

#[cfg(feature = "loom")]
#[macro_use]
pub mod loom;

// After `loom`, whose `thread_local!` it must use.
pub mod context;
mod nesting;
pub mod running;

pub use atomic::*;
pub use cause::Cause;
pub use context::{Context, Scope};
pub use event::{Event, Latch, ListenerKey, Signal, StopLevel, StopSignal, Wake};
pub use hash_trie::HashTrie;
pub use lease::Lease;
pub use lifo_slot::{LifoSlot, SlotOwner, Watch, Word};
pub use lock::{Mutex, SpinGuard, SpinLock};
pub use sharded::Sharded;
pub use simulation::{Job, Rank, Simulation, SimulationOptions, VirtualClock, WaitClock, World};
pub use spin::{AdaptiveSpin, Backoff, BatchDelay};
pub use thread_bound::ThreadBound;
pub use wait::{OVERDUE_AFTER, OnStop, STALLED_AFTER, Wait, wait, wait_in_turn};
