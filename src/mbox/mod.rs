//! What can be sent to: the trait, limits, topics and bindings.

mod limit;
mod port;
mod sink;

pub use limit::{FilterFn, ForwardFn, KeyFn, Limit, MAX_CAPACITY, Overflow};
pub use port::{Mbox, Port};
pub use sink::{Sink, SourceId, Subscriber};
