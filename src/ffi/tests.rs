use super::*;
use crate::error::Status;
use crate::metrics::{EventKind, Reason};
use crate::{agent, dispatch, env, mbox, message, metrics, sync, sys};

/// These numbers cross the boundary untranslated, or state a limit that the core enforces.
#[test]
fn the_header_and_the_core_agree_on_constants() {
    macro_rules! assert_same {
        ($($name:ident = $value:expr,)*) => { $(assert_eq!($name as u64, $value as u64, stringify!($name));)* };
    }
    assert_same! {
        SHUNT_FULL = Status::Full,
        SHUNT_EMPTY = Status::Empty,
        SHUNT_TIMEOUT = Status::Timeout,
        SHUNT_CLOSED = Status::Closed,
        SHUNT_INVALID = Status::Invalid,
        SHUNT_TOO_LARGE = Status::TooLarge,
        SHUNT_NO_RESOURCES = Status::NoResources,
        SHUNT_WOULD_DEADLOCK = Status::WouldDeadlock,
        SHUNT_INTERRUPTED = Status::Interrupted,
        SHUNT_FAILED = Status::Failed,
        SHUNT_WRONG_CONTEXT = Status::WrongContext,
        SHUNT_EXISTS = Status::Exists,
        SHUNT_NO_REPLY = Status::NoReply,
        SHUNT_FORKED = Status::Forked,
        SHUNT_PANIC = Status::Panic,
        SHUNT_EVENT_OFFERED = EventKind::Offered,
        SHUNT_EVENT_HANDLED = EventKind::Handled,
        SHUNT_EVENT_DROPPED = EventKind::Dropped,
        SHUNT_EVENT_REFUSED = EventKind::Refused,
        SHUNT_EVENT_FORWARDED = EventKind::Forwarded,
        SHUNT_EVENT_FILTERED = EventKind::Filtered,
        SHUNT_EVENT_STATE_CHANGED = EventKind::StateChanged,
        SHUNT_EVENT_FAILED = EventKind::Failed,
        SHUNT_DROP_REASONS = Reason::COUNT,
        SHUNT_DROP_NONE = Reason::None,
        SHUNT_DROP_NO_SUBSCRIBER = Reason::NoSubscriber,
        SHUNT_DROP_NO_HANDLER = Reason::NoHandler,
        SHUNT_DROP_CLOSED = Reason::Closed,
        SHUNT_DROP_FULL = Reason::Full,
        SHUNT_DROP_EVICTED = Reason::Evicted,
        SHUNT_DROP_REPLACED = Reason::Replaced,
        SHUNT_DROP_EXPIRED = Reason::Expired,
        SHUNT_DROP_CANCELLED = Reason::Cancelled,
        SHUNT_DROP_COALESCED = Reason::Coalesced,
        SHUNT_DROP_DISCARDED = Reason::Discarded,
        SHUNT_DROP_NOT_MUTABLE = Reason::NotMutable,
        SHUNT_DROP_TOO_MANY_HOPS = Reason::TooManyHops,
        SHUNT_DROP_FAILED = Reason::Failed,
        SHUNT_DEMAND_MESSAGE = agent::DemandKind::Message,
        SHUNT_DEMAND_START = agent::DemandKind::Start,
        SHUNT_DEMAND_FINISH = agent::DemandKind::Finish,
        SHUNT_DEMAND_INTERNAL = agent::DemandKind::Internal,
        SHUNT_NEVER = sys::clock::NEVER,
        SHUNT_MAX_PAYLOAD = message::MAX_PAYLOAD,
        SHUNT_MAX_ALIGN = message::MAX_ALIGN,
        SHUNT_MAX_CAPACITY = mbox::MAX_CAPACITY,
        SHUNT_MAX_THREADS = dispatch::MAX_THREADS,
        SHUNT_MAX_NAME = metrics::MAX_NAME,
        SHUNT_MAX_HOPS = sync::context::MAX_HOPS,
        SHUNT_MAX_STATE_DEPTH = agent::MAX_STATE_DEPTH,
        SHUNT_MAX_LANES = dispatch::MAX_LANES,
        SHUNT_MAX_PRIORITY = agent::MAX_PRIORITY,
        SHUNT_END_NORMAL = env::END_NORMAL,
        SHUNT_END_SHUTDOWN = env::END_SHUTDOWN,
        SHUNT_END_PARENT = env::END_PARENT,
        SHUNT_END_FAILURE = env::END_FAILURE,
    }
}
