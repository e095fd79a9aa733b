//! Shunt: an actor and CSP runtime behind a C ABI.
//!
//! Each module imports only those above it in this list.
//!
//! | module | job |
//! |---|---|
//! | [`error`] | statuses, and errors that name their cause |
//! | [`sys`] | the operating system: threads, clocks, descriptors, fork, memory |
//! | [`sync`] | the concurrency kernel: locks, waiting, mailboxes, queues, each thread's context |
//! | [`message`] | types and envelopes |
//! | [`metrics`] | the counts, hooks and clock that the parts of one environment share |
//! | [`mbox`] | what can be sent to: the trait, limits, topics and bindings |
//! | [`mchain`] | queues that threads read, and select |
//! | [`timer`] | delayed and periodic messages, and requests that time out |
//! | [`agent`] | mailboxes and their gate, demands, subscriptions, states |
//! | [`dispatch`] | where demands wait and on which thread they run |
//! | [`mod@env`] | coops, supervision, shutdown, statistics |
//! | [`ffi`] | the C ABI |

pub mod error;

pub mod sys;

#[cfg_attr(feature = "loom", macro_use)]
pub mod sync;

pub mod message;

pub mod metrics;

pub mod mbox;

pub mod mchain;

pub mod timer;

pub mod agent;

pub mod dispatch;

pub mod env;

#[cfg(not(feature = "loom"))]
pub mod ffi;

#[cfg(all(test, feature = "loom"))]
mod models;
