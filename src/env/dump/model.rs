//! A dump, as plain data.

use crate::mbox::Subject;
use crate::sync::running::{Awaited, TypeName, Work};

/// What an environment is doing at about one moment.
#[derive(Default)]
pub struct Dump {
    /// How many agents there are, listed or not.
    pub agent_count: usize,
    /// The agents that are busy, suspended or have a backlog: those in cycles, then the longest at work, then the longest backlogs.
    pub agents: Vec<AgentEntry>,
    /// The mchains that hold messages, with how many.
    pub chains: Vec<(Subject, u64)>,
    /// In each, an agent waits for the next, and the last for the first.
    pub cycles: Vec<Vec<Subject>>,
}

pub struct AgentEntry {
    pub agent: Subject,
    pub coop: Subject,
    pub dispatcher: String,
    pub state: Option<String>,
    pub is_stopping: bool,
    pub is_in_cycle: bool,
    pub waiting: u64,
    /// Those of them that are deferred, by the names of their types.
    pub deferred: Vec<(String, u64)>,
    /// Several only for thread-safe handlers and blocking functions.
    pub running: Vec<Call>,
    pub suspended: Vec<Suspension>,
}

/// A wait that holds no thread.
pub struct Suspension {
    pub keeps_turn: bool,
    /// Of the message whose handler keeps the turn.
    pub ty: TypeName,
    pub duration: u64,
    pub wait: Wait,
}

/// A callback that is on a thread's stack.
pub struct Call {
    pub work: Work,
    pub ty: TypeName,
    pub duration: u64,
    pub thread_id: u32,
    pub thread_name: String,
    pub wait: Option<Wait>,
}

pub struct Wait {
    pub what: Awaited,
    pub ty: TypeName,
    /// `None` if the wait has none, or if it is a draft or belongs to another environment.
    pub target: Option<Subject>,
    pub descriptor: Option<usize>,
}
