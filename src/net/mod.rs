//! What reaches beyond the process: mboxes over NATS. It is built only with the `net` feature.

#![forbid(unsafe_code)]

pub mod nats;
mod runtime;
