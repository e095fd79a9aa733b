//! Where demands wait and on which thread they run. The order of an agent's demands is settled before they get here.
//!
//! A [`Dispatcher`] gives each agent an executor: the user's table (`custom`), or a `pool` that its `placement` picks.
//! Every built-in kind is made of pools. A pool has:
//!
//! - a queue, `plain` (with a hand-off `slot` for each worker) or `ranked` (lanes or priorities);
//! - `worker`s, on the threads of its `crew` or on the `host`'s, which sleep and wake through `idle`;
//! - a `monitor`, if workers can be rescued from or added.
//!
//! The `registry` knows an environment's dispatchers, and runs its `chores`.

mod chores;
mod crew;
mod custom;
mod dispatcher;
mod host;
mod idle;
mod inbox;
#[cfg(all(test, feature = "loom"))]
mod models;
mod monitor;
mod options;
mod placement;
mod plain;
mod pool;
mod ranked;
mod registry;
mod slot;
mod worker;

pub use chores::Chore;
pub use custom::{BindFn, PushFn, Table};
pub use dispatcher::Dispatcher;
pub use options::{Kind, Lane, MAX_LANES, MAX_THREADS, Options, PRIORITIES};
pub use pool::Activity;
pub use registry::Dispatchers;
