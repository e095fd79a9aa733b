//! Mboxes, requests and durable queues over NATS. The protocol itself is async-nats's.
//!
//! A connection has one thread. Senders put messages into its *outbox*, an ordinary mchain, and everything else into its
//! queue of *commands*. The thread's writer publishes both, and one task for each import delivers what arrives.
//!
//! | file | job |
//! |---|---|
//! | `wire`, `names`, `types` | the format, what a subject or name may be, and the types that may cross |
//! | `dial` | addresses, credentials and TLS |
//! | `link`, `session` | what the thread shares with senders, and what its tasks share |
//! | `subject`, `writer`, `store`, `replies` | the way out, and the answers to what went out |
//! | `turnaround` | when the writer spins instead of sleeping |
//! | `inflow`, `intake`, `budget` | the way in: reading a subscription, checking and delivering, and how much may be in |
//! | `import`, `queue` | the two kinds of import: of a subject, and of a durable queue |
//! | `consumer`, `verdict` | a durable import's consumer on the server, and its acknowledgements |
//! | `connection` | the thread's life |

mod budget;
mod connection;
mod consumer;
mod dial;
mod import;
mod inflow;
mod intake;
mod link;
mod names;
mod queue;
mod replies;
mod session;
mod store;
mod subject;
mod turnaround;
mod types;
mod verdict;
mod wire;
mod writer;

pub use connection::{ConnectionOptions, connect, flush};
pub use consumer::Redelivery;
pub use dial::DialOptions;
pub use import::{arrived_at, import_subject};
pub use intake::{Import, ImportOptions};
pub use link::Connection;
pub use names::escape_token;
pub use queue::{QueueOptions, create_queue, import_queue};
pub use session::ChangeFn;
pub use subject::{Subject, SubjectOptions};
pub use types::Codec;
