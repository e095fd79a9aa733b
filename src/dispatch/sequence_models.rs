//! Models of one FIFO across mailboxes whose gates senders take. The loop that drives it stands in for a worker's.

use std::sync::Arc;

use super::injector::Injector;
use super::sequence::SequenceWorker;
use super::single::{Injected, SingleWorker};
use super::turn_clock::TurnClock;
use super::worker_set::Source;
use crate::agent::{Agent, Demand, Executor, ExecutorRef, Launch, LimitScope, LocalQueue};
use crate::mbox::Overflow;
use crate::models::mailbox::{define, send};
use crate::models::{ORDER, QUERY, check, open, spawn};
use crate::sync::{AtomicUsize, Context, Counter};

#[derive(Default)]
struct OneFifo {
    injector: Injector<Injected>,
    scheduling: AtomicUsize,
}

impl Executor for OneFifo {
    fn push(&self, _: &Agent, demand: Demand) {
        self.injector.push(Injected::Demand(demand));
    }

    fn scheduling_senders(&self) -> Option<&AtomicUsize> {
        Some(&self.scheduling)
    }
}

impl OneFifo {
    fn launch(self: &Arc<Self>, limit: Option<(LimitScope, u64, Overflow)>) -> Arc<Agent> {
        let (agent, paused, _) = define(false, limit);
        agent.sequenced();
        Launch::new([(&agent, ExecutorRef::new(self.clone()))].into_iter(), vec![paused]).start(None);
        agent
    }

    /// Runs what it finds, and returns what `note` says of each demand.
    fn poll<T>(&self, note: impl Fn(&Demand) -> T) -> Vec<T> {
        SingleWorker::serve(&LocalQueue::default(), &self.injector, |single| {
            let (source, demands) = (SequenceWorker::new(single, &self.scheduling), Counter::default());
            let (clock, mut again, mut notes) = (TurnClock::new(&demands), None, Vec::new());
            while let Some(demand) = source.next(again, &clock) {
                notes.push(note(&demand));
                again = Context::with(|context| demand.run_next(context));
            }
            notes
        })
    }
}

#[test]
fn a_message_behind_a_gate_that_another_sender_holds_keeps_its_place() {
    check(3, || {
        let fifo = Arc::<OneFifo>::default();
        let agents = [fifo.launch(None), fifo.launch(None)];
        let rival = spawn(&agents, |[first, _]| send(&first, &ORDER, 11));
        let sender = spawn(&agents, |[first, second]| send(&first, &ORDER, 1) && send(&second, &ORDER, 2));
        let mut seen = fifo.poll(|demand| open(demand.message()));
        assert!(rival() && sender());
        seen.extend(fifo.poll(|demand| open(demand.message())));
        assert!([[11, 1, 2], [1, 11, 2], [1, 2, 11]].iter().any(|order| seen == order), "{seen:?}");
    });
}

#[test]
fn a_message_behind_one_that_is_evicted_keeps_its_place() {
    check(3, || {
        let fifo = Arc::<OneFifo>::default();
        let first = fifo.launch(Some((LimitScope::Type(*ORDER), 0, Overflow::DropOldest)));
        let second = fifo.launch(None);
        assert!(send(&first, &ORDER, 10) && send(&first, &QUERY, 20) && send(&second, &ORDER, 30));
        let evictor = spawn(&first, |first| send(&first, &ORDER, 40));
        let mut numbers = fifo.poll(Demand::sequence);
        assert!(evictor());
        numbers.extend(fifo.poll(Demand::sequence));
        assert!(numbers.is_sorted(), "{numbers:?}");
    });
}
