//! The built-in dispatchers in virtual time.
//!
//! A `pool` has workers only as counts: a demand starts when a worker is free and its lane is below its cap, and keeps
//! that worker while it is blocked. The lanes, the policies and the queues are those of the real pools. Demands that
//! none of this could hold back go through the `shortcut`, which all pools share.

mod placement;
mod pool;
mod run;
mod shortcut;
mod waiting;
mod waits;

pub use placement::SimulatedPlacement;
pub use pool::SimulatedPool;
pub use shortcut::Shortcut;
pub use waits::{run_host, wait_for};
