//! The C ABI: one thin file for each handle type, over the shared parts in the first group below.
//!
//! Every export is unsafe for one reason: it trusts its caller to keep the header's rules, so that each pointer is
//! NULL or valid, and each callback may be called as documented. The doc comments here are the header's.

#![allow(non_camel_case_types, reason = "these are the C names")]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, reason = "the one reason is stated above")]

mod arguments;
mod boundary;
mod callback;
mod handle;
mod subject;

mod status;

mod text;

mod opaque;

mod types;

mod message;

mod send;

mod timer;

mod env;

mod event;

mod stats;

mod dump;

mod timeline;

mod mbox;

mod fd_watch;

mod limit;

mod mchain;

mod select;

mod coop;

mod agent;

mod batch;

mod state;

mod watch;

mod task;

mod awaiting;

mod dispatcher;

mod demand;

mod thread;

mod testing;

mod net;

mod net_nats;

mod net_codec;

mod net_subject;

mod net_page;

#[cfg(test)]
mod tests;

pub use self::{
    agent::*, awaiting::*, batch::*, callback::*, coop::*, demand::*, dispatcher::*, dump::*, env::*, event::*,
    fd_watch::*, limit::*, mbox::*, mchain::*, message::*, net::*, net_codec::*, net_nats::*, net_page::*,
    net_subject::*, opaque::*, select::*, send::*, state::*, stats::*, status::*, task::*, testing::*, text::*,
    thread::*, timeline::*, timer::*, types::*, watch::*,
};
