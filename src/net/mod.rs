//! What reaches beyond the process: mboxes over NATS, and the live page. It is built only with the `net` feature.

#![forbid(unsafe_code)]

pub mod nats;
pub mod page;
mod runtime;
