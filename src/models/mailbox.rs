//! An agent's mailbox, with its gate, readers and lease.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{ORDER, Plain, QUERY, check, letter, open, seal, spawn};
use crate::agent::{Action, Agent, AgentSpec, Demand, Executor, Handler, Home, Reaction, Runway, StateId, Transition};
use crate::message::{Envelope, Type};
use crate::metrics::{EnvShared, Metrics};
use crate::sync::{Acquire, AtomicBool, Counter, Mutex, Release};
use crate::sync::{Context, Scope};
use crate::sync::{Latch, Signal};
use crate::sys::clock::Deadline;

/// Runs each demand where it is released, so that only the gate orders the handlers.
struct OnTheSpot;

impl Executor for OnTheSpot {
    fn push(&self, demand: Demand) {
        demand.run();
    }
}

#[derive(Default)]
struct OneThread {
    queue: Mutex<VecDeque<Demand>>,
    signal: Signal,
}

impl Executor for OneThread {
    fn push(&self, demand: Demand) {
        self.queue.lock().push_back(demand);
        self.signal.raise();
    }

    fn is_solo(&self) -> bool {
        true
    }
}

#[derive(Default)]
struct State {
    /// What the exclusive handler has seen. The thread-safe one reads it.
    orders: Plain<Vec<u32>>,
    queries: Counter,
    handled: Counter,
    endings: Counter,
    stopping: Latch,
}

impl Scope for State {
    fn holds_up(&self, _: usize) -> bool {
        false
    }
}

impl Home for State {
    fn stopping(&self) -> &Latch {
        &self.stopping
    }

    fn on_failure(self: Arc<Self>, _: Reaction, text: &str) {
        panic!("{text}");
    }

    fn on_agent_ended(self: Arc<Self>) {
        self.orders.edit(|orders| orders.push(ENDED));
        self.endings.add(1);
    }
}

const ENDED: u32 = 99;

fn launch(executor: Arc<dyn Executor>, parallel: bool) -> (Arc<Agent>, Arc<State>) {
    let (env, state) = (EnvShared::new(true), Arc::<State>::default());
    let (metrics, home, reaction) = (Metrics::new(c"".into(), None), state.clone(), Reaction::Deregister);
    let spec = AgentSpec { metrics, home, leader: None, priority: 0, reaction, parallel, lifecycle: None };
    let agent = Agent::new(&env, spec);
    for (ty, thread_safe) in [(*ORDER, false), (*QUERY, true)] {
        let state = state.clone();
        let handler = Handler::boxed(move |message: &mut Envelope| {
            let number = open(message);
            if thread_safe {
                // Lets the other threads run while this reader is out.
                state.stopping.is_set();
                assert!(!state.orders.get().contains(&(number + 1)), "an exclusive message passed a thread-safe one");
                state.queries.add(1);
            } else {
                state.orders.edit(|orders| orders.push(number));
            }
            state.handled.add(1);
            Ok(())
        });
        let action = Action { handler: Some(handler), transition: Transition::Stay, thread_safe, mutable: false };
        agent.edit(|editor| editor.subscribe(None, Some(ty), StateId::DEFAULT, action)).unwrap();
    }
    agent.seal().unwrap();
    // SAFETY: this thread holds the token of a new agent.
    unsafe {
        agent.prepare(executor);
        agent.launch();
    }
    (agent, state)
}

fn send(agent: &Agent, ty: &'static Type, number: u32) -> bool {
    agent.header.retain().send(&mut seal(ty, letter(number))).is_ok()
}

#[test]
fn exclusive_handlers_run_once_alone_and_in_order() {
    check(3, || {
        let (agent, state) = launch(Arc::new(OnTheSpot), false);
        let join = spawn(&agent, |agent| send(&agent, &ORDER, 1) && send(&agent, &ORDER, 2));
        assert!(send(&agent, &ORDER, 11) && send(&agent, &ORDER, 12) && join());
        let orders: (Vec<u32>, Vec<u32>) = state.orders.get().iter().partition(|&&number| number < 10);
        assert_eq!(orders, (vec![1, 2], vec![11, 12]));
    });
}

#[test]
fn an_exclusive_handler_waits_for_the_readers_before_it() {
    check(3, || {
        let (agent, state) = launch(Arc::new(OnTheSpot), true);
        let join = spawn(&agent, |agent| send(&agent, &QUERY, 1) && send(&agent, &ORDER, 2));
        assert!(send(&agent, &QUERY, 11) && send(&agent, &ORDER, 12) && join());
        assert_eq!((state.queries.get(), state.orders.get().len()), (2, 2));
    });
}

#[test]
fn a_send_that_races_the_close_is_refused_or_handled_before_the_end() {
    check(3, || {
        let (agent, state) = launch(Arc::new(OnTheSpot), false);
        let join = spawn(&agent, |agent| (1..=2).filter(|&number| send(&agent, &ORDER, number)).collect::<Vec<_>>());
        agent.close();
        let accepted = join();
        assert_eq!(state.orders.get(), [accepted, vec![ENDED]].concat());
        assert_eq!(state.endings.get(), 1);
    });
}

#[test]
fn a_lease_is_recalled_and_keeps_the_order() {
    check(3, || {
        let executor = Arc::<OneThread>::default();
        let (agent, state) = launch(executor.clone(), false);
        let has_sent = Arc::new(AtomicBool::new(false));
        let join = spawn(&(agent.clone(), has_sent.clone()), |(agent, has_sent)| {
            assert!(send(&agent, &ORDER, 1));
            has_sent.store(true, Release);
        });
        let runway = Runway::new(&*executor);
        let run_all = || {
            while let Some(demand) = runway.pop() {
                Context::with(|context| demand.run_next(context)).into_iter().for_each(|next| runway.push(next));
            }
        };
        let is_later = runway.serve(|| {
            assert!(send(&agent, &ORDER, 11));
            run_all();
            let is_later = has_sent.load(Acquire);
            assert!(send(&agent, &ORDER, 12));
            run_all();
            while state.handled.get() != 3 {
                executor.signal.wait(Deadline::NEVER);
                let arrived = std::mem::take(&mut *executor.queue.lock());
                arrived.into_iter().for_each(|demand| runway.admit(demand));
                run_all();
            }
            is_later
        });
        join();
        let orders = state.orders.get();
        assert!(orders == [1, 11, 12] || orders == [11, 1, 12] || (orders == [11, 12, 1] && !is_later), "{orders:?}");
    });
}
