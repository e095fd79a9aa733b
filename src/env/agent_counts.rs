//! The counts of every agent, named or not, for the live page.

use std::sync::Arc;

use super::Env;
use crate::dispatch::Dispatcher;
use crate::mbox::Subject;

pub struct AgentCounts {
    pub agent: Subject,
    pub dispatcher: Arc<Dispatcher>,
    pub handled: u64,
    pub waiting: u64,
    /// `None` for an agent with no name, which shares this count with others.
    pub dropped: Option<u64>,
}

impl Env {
    pub fn agent_counts(&self) -> Vec<AgentCounts> {
        let mut all = Vec::new();
        if let Some(root) = self.root.get() {
            root.visit_agents(|agent, dispatcher| {
                let (subject, stats) = (agent.direct_mbox().subject(), agent.stats());
                let drops = agent.header.metrics().dropped.iter().map(|count| count.get());
                let dropped = (!subject.name.is_empty()).then(|| drops.sum());
                let (handled, waiting) = (stats.handled, stats.waiting);
                all.push(AgentCounts { agent: subject, dispatcher: dispatcher.clone(), handled, waiting, dropped });
            });
        }
        all
    }
}
