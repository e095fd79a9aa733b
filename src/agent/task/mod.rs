//! Tasks: what an agent does across waits that hold no thread.
//!
//! A task is a series of *steps*, each of which runs as an exclusive job and may begin waits. The end of a wait leads to
//! the next step. A task ends when it has no wait and no child left.
//!
//! | file | job |
//! |---|---|
//! | `lifetime` | spawning, cancelling and ending tasks |
//! | `steps` | beginning and ending waits, and running the steps that follow |
//! | `shortcut` | the same for the common case, with less bookkeeping |
//! | `turn` | getting a wake to the agent, also while a task keeps its turn |
//! | `stopping` | what a draining stop does to waits |
//! | `receiving` | waiting for a message |
//! | `children` | waiting for child tasks |
//! | `handle` | what other threads and agents may do with a task |
//!
//! Invariants:
//! - Unwinding drops a task's waits, then its children, then its body. It is put off while the task is running.
//! - A step of a task that does not keep the turn runs only in a job of its own, or in that of a message that it awaits.

mod children;
mod handle;
mod lifetime;
mod origins;
mod receiving;
mod shortcut;
mod steps;
mod stopping;
mod turn;

pub use handle::TaskHandle;
pub use lifetime::{MAX_TASK_DEPTH, Placement};
