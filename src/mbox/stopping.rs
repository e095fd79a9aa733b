//! The rule by which a receiver that is draining lets a message in.

use crate::error::{Result, Status};
use crate::message::Envelope;
use crate::sync::Cause;
use crate::sync::context::{self, address_of};

/// The visit of one type to one receiver at which a chain of causes counts as a loop.
const LOOPING_VISIT: u32 = 3;

/// The calling thread's chain of causes, and one more step of `message` to `receiver`. Fails with `Closed` if the thread
/// is outside the stop, or if that step is a loop's.
pub fn next_cause<T>(receiver: &T, message: &Envelope) -> Result<Cause> {
    if !context::is_stopping() {
        return Err(Status::Closed.into());
    }
    let mut cause = context::find(|scope| scope.cause().cloned()).unwrap_or_default();
    if cause.visit([address_of(receiver), message.ty().map_or(0, address_of)]) >= LOOPING_VISIT {
        return Err(Status::Closed.because("the receiver is stopping, and this message goes round in a loop"));
    }
    Ok(cause)
}
