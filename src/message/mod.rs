//! Types and envelopes.

mod batch;
mod callback;
mod envelope;
mod firing;
mod label;
mod loan;
mod metadata;
mod origin;
#[cfg(all(test, not(feature = "loom")))]
pub mod tests;
mod tick;
mod types;
mod value;

pub use batch::PayloadArray;
pub use callback::{RawCallback, RunFn};
pub use envelope::{Envelope, Tag};
pub use firing::{Firing, Repeat};
pub use label::Label;
#[cfg(any(feature = "net", all(test, not(feature = "loom"))))]
pub use label::LabelBundle;
pub use loan::{KeptLoan, Loan};
pub use metadata::{Asker, Attendance, Claims, DrainHold, Metadata, OnOutcome, Receipt, Request, RequestState, Sample};
pub use origin::{Attempt, Origin, closed_callbacks};
pub use tick::{CancelToken, Tick};
#[cfg(test)]
pub use types::MAX_ALIGN;
pub use types::{Destructor, MAX_PAYLOAD, Type, TypeSpec};
pub use value::{AtomicType, ValueType};
