//! What can be sent to: the trait, limits, topics and bindings.

mod binding;
mod limit;
mod port;
mod sink;
mod topic;

pub use binding::Binding;
pub use limit::{FilterFn, ForwardFn, KeyFn, Limit, MAX_CAPACITY, Overflow};
pub use port::{Mbox, Port};
pub use sink::{Sink, SourceId, Subscriber};
pub use topic::{SubscribersFn, Topic, TopicKind};
