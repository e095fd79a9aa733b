//! Shunt: an actor and CSP runtime behind a C ABI.
//!
//! Each module imports only those above it in this list. Only the C ABI is public.
//!
//! | module | job |
//! |---|---|
//! | `error` | statuses, and errors that name their cause |
//! | `sys` | the operating system: threads, clocks, descriptors, fork, memory |
//! | `sync` | the concurrency kernel: locks, waiting, mailboxes, queues, each thread's context |
//! | `message` | types and envelopes |
//! | `timer` | delayed and periodic messages and calls, and the clock that they go by |
//! | `io` | waiting for descriptors |
//! | `metrics` | the counts, hooks and timers that the parts of one environment share |
//! | `mbox` | what can be sent to: the trait, limits, topics and bindings |
//! | `mchain` | queues that threads read, and select |
//! | `request` | asking and replying |
//! | `agent` | what agents do with their mailboxes: demands, limits, subscriptions, states, restarts |
//! | `dispatch` | where demands wait and on which thread they run |
//! | `env` | coops, supervision, shutdown, statistics |
//! | `awaiting` | what a task can wait for |
//! | `net` | NATS and the live page, with the feature of that name |
//! | [`ffi`] | the C ABI |

#![cfg_attr(feature = "loom", allow(dead_code, unused_imports, reason = "the models leave out the C ABI"))]

mod error;

mod sys;

#[cfg_attr(feature = "loom", macro_use)]
mod sync;

mod message;

mod timer;

mod io;

mod metrics;

mod mbox;

mod mchain;

mod request;

mod agent;

mod dispatch;

mod env;

mod awaiting;

#[cfg(feature = "net")]
mod net;

#[cfg(not(feature = "loom"))]
pub mod ffi;

#[cfg(all(test, feature = "loom"))]
mod models;
