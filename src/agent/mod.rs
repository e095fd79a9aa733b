//! Agents: what they do with their mailboxes' jobs.
//!
//! A message goes through `intake` into the agent's `sync::mailbox`, to the dispatcher as a `demand`, and through
//! `execute` to its handler.
//!
//! | files | job |
//! |---|---|
//! | `code`, `table`, `state_tree`, `behaviour`, `evictable`, `quota`, `kept` | plain data, which knows no agent |
//! | `data` | the agent itself |
//! | `job`, `execute`, `demand` | its jobs: queueing the library's own, running each kind, and handing them out |
//! | `intake`, `admission`, `parking` | the way in: filters and limits |
//! | `reorder`, `urgent`, `deferral`, `batching` | messages that wait beside the mailbox |
//! | `edit`, `subscriptions`, `states`, `feed`, `ask`, `watches` | what its handlers may do |
//! | `waiter`, `open_request`, `task_table`, `task` | waits that hold no thread |
//! | `life`, `launch`, `draining` | its start and its end |
//! | `visible` | what it shows to a dump |
//! | `address`, `pause` | what outlasts a restart |

#![forbid(unsafe_code)]

mod address;
mod admission;
mod ask;
mod batching;
mod behaviour;
mod code;
mod data;
mod deferral;
mod demand;
mod draining;
mod edit;
mod evictable;
mod execute;
mod feed;
mod intake;
mod job;
mod kept;
mod launch;
mod life;
mod open_request;
mod parking;
mod pause;
mod quota;
mod reorder;
mod sequence;
mod small_map;
mod state_tree;
mod states;
mod subscriptions;
mod table;
mod task;
mod task_table;
mod urgent;
mod visible;
mod waiter;
mod watches;

pub use address::{AddressBook, BacklogMark};
pub use batching::BatchSpec;
pub use behaviour::Lifecycle;
pub use data::{Agent, AgentData, Demand, Exclusive, Owner, Paused, Reaction};
#[cfg(test)]
pub use demand::DemandKind;
pub use demand::{Executor, ExecutorRef, LocalQueue, Permits, Revocation};
pub use feed::{Tap, back_up};
pub use launch::Launch;
pub use life::{AgentSpec, MAX_PRIORITY, Storage};
pub use open_request::OpenRequest;
pub use quota::LimitScope;
#[cfg(test)]
pub use state_tree::MAX_STATE_DEPTH;
pub use state_tree::{History, ListenerFn, StateId, StateSpec};
pub use subscriptions::Action;
pub use table::Transition;
pub use task::{MAX_TASK_DEPTH, Placement, TaskHandle};
pub use task_table::{Awaited, Continuation, TaskBody};
pub use visible::Suspended;
pub use waiter::{Outcome, Poll, Purpose, Source, WaitKind, Waiter};
