//! Types and envelopes.

mod envelope;
mod extras;
mod types;

pub use envelope::Envelope;
pub use extras::{Extras, Request, Sample, Tick, Ticket};
pub use types::{Destructor, MAX_ALIGN, MAX_PAYLOAD, Type, TypeSpec};
