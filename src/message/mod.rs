//! Types and envelopes.

mod envelope;
mod metadata;
mod types;

pub use envelope::Envelope;
pub use metadata::{CancelToken, Metadata, Request, Sample, Tick};
pub use types::{Destructor, Type, TypeSpec};
#[cfg(test)]
pub use types::{MAX_ALIGN, MAX_PAYLOAD};
