//! Shunt: an actor and CSP runtime behind a C ABI.

pub mod ffi;
