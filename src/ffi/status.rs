//! Statuses, and the library's limits.

/// SHUNT_OK or the reason for a failure. Later versions may add reasons.
pub type shunt_status = i32;

/// Success.
pub const SHUNT_OK: shunt_status = 0;
/// A limit refused the message, after any wait.
pub const SHUNT_FULL: shunt_status = 1;
/// No message is ready, and the caller did not want to wait.
pub const SHUNT_EMPTY: shunt_status = 2;
/// The time ran out.
pub const SHUNT_TIMEOUT: shunt_status = 3;
/// The mchain is closed, or the agent, coop or environment has stopped.
pub const SHUNT_CLOSED: shunt_status = 4;
/// An argument is wrong.
pub const SHUNT_INVALID: shunt_status = 5;
/// An argument is past a stated limit.
pub const SHUNT_TOO_LARGE: shunt_status = 6;
/// The system refused memory, a thread or a descriptor.
pub const SHUNT_NO_RESOURCES: shunt_status = 7;
/// Only the calling thread could end the wait.
pub const SHUNT_WOULD_DEADLOCK: shunt_status = 8;
/// A stop ended a wait inside a handler, or the thread's wait hook ended one.
pub const SHUNT_INTERRUPTED: shunt_status = 9;
/// A callback failed.
pub const SHUNT_FAILED: shunt_status = 10;
/// The call is not allowed from this thread, or at this time.
pub const SHUNT_WRONG_CONTEXT: shunt_status = 11;
/// Something else has that name or place already.
pub const SHUNT_EXISTS: shunt_status = 12;
/// The request was destroyed without a reply.
pub const SHUNT_NO_REPLY: shunt_status = 13;
/// The handle was made before fork(), in the parent.
pub const SHUNT_FORKED: shunt_status = 14;
/// A bug in the library.
pub const SHUNT_PANIC: shunt_status = 15;
/// The library was built without the part that the function belongs to.
pub const SHUNT_UNSUPPORTED: shunt_status = 16;
/// A server could not be reached or has refused, or what came back was not acceptable.
pub const SHUNT_NETWORK: shunt_status = 17;

/// This time, which is 2^62, and every longer one mean never.
pub const SHUNT_NEVER: u64 = 4611686018427387904;
/// The most bytes in a payload: 1 GiB.
pub const SHUNT_MAX_PAYLOAD: usize = 1073741824;
/// The strictest alignment of a payload.
pub const SHUNT_MAX_ALIGN: usize = 65536;
/// The largest capacity of a limit, and length of a batch to send: 2^30.
pub const SHUNT_MAX_CAPACITY: usize = 1073741824;
/// The most threads in a pool.
pub const SHUNT_MAX_THREADS: u32 = 4096;
/// The most bytes in a name, without its NUL.
pub const SHUNT_MAX_NAME: usize = 1024;
/// The most redirects, filters, bindings and custom mboxes that one send may pass. The next makes a dead letter.
pub const SHUNT_MAX_HOPS: u32 = 32;
/// The deepest nesting of states.
pub const SHUNT_MAX_STATE_DEPTH: u32 = 16;
/// The most lanes in a pool.
pub const SHUNT_MAX_LANES: usize = 64;
/// The highest priority of an agent. The lowest is 0.
pub const SHUNT_MAX_PRIORITY: u32 = 7;
