//! Where demands wait and on which thread they run. The order of an agent's demands is settled before they get here.
//!
//! A [`Dispatcher`] gives each agent an executor: the user's table (`custom`), or a `pool` that its `placement` picks.
//! Every built-in kind is made of pools. A pool has:
//!
//! - a scheduler, which holds the demands: `single` for one worker (under `levels`, if it heeds agents' priorities),
//!   `fifo` for several, and `priority` for lanes. The last two keep them in `queues`, which each worker serves as
//!   `stealing` and `hand_off` say;
//! - a `worker_set`, whose workers sleep and wake through `idle`, and run on its `threads` or on the `host`'s;
//! - a `monitor`, if demands can be rescued from a stuck worker, or workers added;
//! - a poller, once one of its agents waits for a descriptor, which the workers attend to as `polling` says.
//!
//! In virtual time a `simulated` pool stands in for each.
//!
//! The `registry` knows an environment's dispatchers, and has its `housekeeper` and its pool for `blocking` functions.

#![forbid(unsafe_code)]

mod blocking;
mod consolidation;
mod custom;
mod dispatcher;
mod fifo;
mod growth;
mod hand_off;
mod host;
mod host_tasks;
mod housekeeper;
mod idle;
mod injector;
mod lane_state;
mod lanes;
mod levels;
#[cfg(all(test, feature = "loom"))]
mod models;
mod monitor;
mod options;
mod pace;
mod placement;
mod policy;
mod polling;
#[cfg(all(test, feature = "loom"))]
mod polling_models;
mod pool;
mod priority;
mod queues;
mod registry;
mod sequence;
#[cfg(all(test, feature = "loom"))]
mod sequence_models;
mod simulated;
mod single;
mod stealing;
mod tasks;
mod threads;
mod turn_clock;
mod worker;
mod worker_set;

pub use custom::{BindFn, Table};
pub use dispatcher::Dispatcher;
#[cfg(all(test, not(feature = "loom")))]
pub use options::MAX_THREADS;
pub use options::{Kind, Lane, MAX_LANES, Options, PRIORITIES};
pub use registry::Dispatchers;
pub use tasks::{Task, task};
pub use worker_set::Activity;
