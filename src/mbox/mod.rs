//! What can be sent to: the trait, limits, topics and bindings.

#![forbid(unsafe_code)]

mod binding;
mod fd_watch;
mod header;
mod limit;
mod members;
mod parking;
mod recording;
mod registry;
mod release;
mod retained;
mod route;
mod stopping;
mod subject;
#[cfg(all(test, not(feature = "loom")))]
mod tests;
mod topic;
mod traits;

pub use binding::Binding;
pub use fd_watch::FdWatch;
pub use header::{EnvLease, MboxHeader, TimedRun};
pub use limit::{FilterFn, ForwardFn, FullQueue, KeyFn, Limit, MAX_CAPACITY, Overflow, wait_for_room};
pub use parking::{Follower, Parked, ParkedAt, Parking, Receiver};
pub use registry::{Registration, Registry};
pub use release::ReleaseWatch;
pub use stopping::next_cause;
pub use subject::Subject;
pub use topic::{SubscribersFn, Topic, TopicKind};
pub use traits::{Mbox, MboxImpl, Offer, SourceId, Subscriber};
