//! Types and envelopes.

mod batch;
mod callback;
mod envelope;
mod firing;
mod loan;
mod metadata;
#[cfg(all(test, not(feature = "loom")))]
pub mod tests;
mod tick;
mod types;
mod value;

pub use batch::PayloadArray;
pub use callback::{RawCallback, RunFn};
pub use envelope::{Envelope, Tag};
pub use firing::{Firing, Repeat};
pub use loan::{KeptLoan, Loan};
pub use metadata::{Asker, Attendance, Claims, DrainHold, Metadata, OnOutcome, Receipt, Request, RequestState, Sample};
pub use tick::{CancelToken, Tick};
pub use types::{Destructor, Type, TypeSpec};
#[cfg(test)]
pub use types::{MAX_ALIGN, MAX_PAYLOAD};
pub use value::{AtomicType, ValueType};
