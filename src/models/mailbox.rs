//! An agent's mailbox, with its gate, shared permits, bias and limits.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{ORDER, Plain, QUERY, check, letter, open, seal, spawn};
use crate::agent::{
    Action, AddressBook, Agent, AgentSpec, Demand, Executor, ExecutorRef, Launch, LimitScope, LocalQueue, Owner,
    Paused, Permits, Reaction, Revocation, StateId, Transition,
};
use crate::mbox::{EnvLease, Limit, Mbox, MboxImpl, Overflow};
use crate::message::{DrainHold, Envelope, RawCallback, Type};
use crate::metrics::{EnvShared, Metrics, Reason};
use crate::sync::{Acquire, AtomicBool, Counter, Mutex, Release};
use crate::sync::{Context, Scope};
use crate::sync::{Signal, StopSignal};
use crate::sys::clock::{Deadline, NEVER};

/// Runs each demand where it is released, so that only the gate orders the handlers.
pub struct OnTheSpot;

impl Executor for OnTheSpot {
    fn push(&self, _: &Agent, demand: Demand) {
        demand.run_anywhere();
    }
}

#[derive(Default)]
struct OneThread {
    queue: Mutex<VecDeque<Demand>>,
    revocations: Mutex<Vec<Revocation>>,
    local: Arc<LocalQueue>,
    signal: Signal,
}

impl Executor for OneThread {
    fn push(&self, _: &Agent, demand: Demand) {
        self.queue.lock().push_back(demand);
        self.signal.raise();
    }

    fn local_queue(&self) -> Option<Arc<LocalQueue>> {
        Some(self.local.clone())
    }

    fn revoke(&self, revocation: Revocation) {
        self.revocations.lock().push(revocation);
        self.signal.raise();
    }
}

impl OneThread {
    fn run_local(queue: &Permits) {
        while let Some(demand) = queue.pop() {
            Context::with(|context| demand.run_next(context)).into_iter().for_each(|next| queue.push(next));
        }
    }

    fn serve_until(&self, queue: &Permits, is_done: impl Fn() -> bool) {
        OneThread::run_local(queue);
        while !is_done() {
            self.signal.wait(Deadline::NEVER);
            let arrived = (std::mem::take(&mut *self.queue.lock()), std::mem::take(&mut *self.revocations.lock()));
            arrived.0.into_iter().for_each(|demand| queue.push(demand));
            arrived.1.into_iter().for_each(Revocation::apply);
            OneThread::run_local(queue);
        }
    }
}

#[derive(Default)]
pub struct State {
    /// What the exclusive handler has seen. The thread-safe one reads it.
    pub orders: Plain<Vec<u32>>,
    queries: Counter,
    handled: Counter,
    endings: Counter,
    ended: Signal,
    stopping: StopSignal,
}

impl Scope for State {
    fn holds_up(&self, _: usize) -> bool {
        false
    }
}

impl Owner for State {
    fn stop(&self) -> &StopSignal {
        &self.stopping
    }

    fn on_failure(self: Arc<Self>, _: Reaction, text: &str) {
        panic!("{text}");
    }

    fn on_agent_ended(&self) -> bool {
        true
    }

    fn on_all_ended(self: Arc<Self>) {
        self.orders.edit(|orders| orders.push(ENDED));
        self.endings.add(1);
        self.ended.raise();
    }

    fn hold_drain(self: Arc<Self>) -> Option<DrainHold> {
        Some(Box::new(()))
    }

    fn await_asks(self: Arc<Self>, _: Arc<Agent>) {}

    fn on_backlog_done(self: Arc<Self>) {}
}

pub const ENDED: u32 = 99;

pub fn launch(executor: Arc<dyn Executor>, parallel: bool) -> (Arc<Agent>, Arc<State>) {
    launch_limited(executor, parallel, None)
}

fn launch_limited(
    executor: Arc<dyn Executor>,
    parallel: bool,
    limit: Option<(u64, Overflow)>,
) -> (Arc<Agent>, Arc<State>) {
    let (agent, paused, state) = define(parallel, limit.map(|(wait, overflow)| (LimitScope::Mailbox, wait, overflow)));
    Launch::new([(&agent, ExecutorRef::new(executor))].into_iter(), vec![paused]).start(None);
    (agent, state)
}

/// The limit is of one message, and has this wait and reaction.
pub fn define(parallel: bool, limit: Option<(LimitScope, u64, Overflow)>) -> (Arc<Agent>, Paused, Arc<State>) {
    let (env, state) = (EnvShared::new(false), Arc::<State>::default());
    let (metrics, owner, reaction) = (Metrics::new(c"".into(), None), state.clone(), Reaction::Deregister);
    let spec = AgentSpec {
        env: EnvLease::new(env.clone(), metrics),
        owner,
        leader: None,
        priority: 0,
        reaction,
        parallel,
        lifecycle: None,
    };
    let (agent, paused) = Agent::create(spec);
    if let Some((scope, wait, overflow)) = limit {
        let limit = Limit { capacity: 1, wait, max_age: None, overflow, key: None };
        agent.edit(|access| access.set_limit(scope, limit)).unwrap();
    }
    for (ty, thread_safe) in [(*ORDER, false), (*QUERY, true)] {
        let state = state.clone();
        let handler = RawCallback::boxed(move |message: &mut Envelope| {
            let number = open(message);
            if thread_safe {
                // Lets the other threads run while this shared permit is out.
                state.stopping.is_set();
                assert!(!state.orders.get().contains(&(number + 1)), "an exclusive message passed a thread-safe one");
                state.queries.add(1);
            } else {
                state.orders.edit(|orders| orders.push(number));
            }
            state.handled.add(1);
            Ok(())
        });
        let action = Action {
            handler: Some(handler),
            transition: Transition::Stay,
            next_state: StateId::DEFAULT,
            thread_safe,
            mutable: false,
        };
        agent.edit(|access| access.subscribe(None, Some(ty), StateId::DEFAULT, action)).unwrap();
    }
    agent.end_definition().unwrap();
    (agent, paused.unwrap(), state)
}

pub fn send(agent: &Agent, ty: &'static Type, number: u32) -> bool {
    (agent as &dyn MboxImpl).send(&mut seal(ty, letter(number))).is_ok()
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
fn an_exclusive_handler_waits_for_the_thread_safe_ones_before_it() {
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
        agent.finish(None);
        let accepted = join();
        assert_eq!(state.orders.get(), [accepted, vec![ENDED]].concat());
        assert_eq!(state.endings.get(), 1);
    });
}

#[test]
fn a_send_that_races_a_restriction_is_refused_or_seen_as_work() {
    check(3, || {
        let (agent, state) = launch(Arc::new(OnTheSpot), true);
        let join = spawn(&agent, |agent| u64::from(send(&agent, &QUERY, 1)) + u64::from(send(&agent, &ORDER, 2)));
        let handled_if_at_rest = agent.restrict().is_none().then(|| state.handled.get());
        let accepted = join();
        assert_eq!(state.handled.get(), accepted);
        assert!(handled_if_at_rest.is_none_or(|handled| handled == accepted));
    });
}

#[test]
fn a_restart_that_races_a_sender_loses_nothing_and_keeps_the_order() {
    check(2, || {
        let (addresses, executor) = (AddressBook::default(), Arc::new(OnTheSpot));
        let launch_life = || {
            let (life, paused, state) = define(false, None);
            addresses.begin_draft();
            addresses.attach(&life);
            Launch::new([(&life, ExecutorRef::new(executor.clone()))].into_iter(), vec![paused])
                .start(Some(&addresses));
            (life, state)
        };
        let (first, first_state) = launch_life();
        let send_both = |to: Mbox| (1..=2).all(|number| to.send(&mut seal(&ORDER, letter(number))).is_ok());
        let join = spawn(&first.direct_mbox().retain(), send_both);
        first.begin_pausing();
        first.seek_pause();
        first.finish(None);
        first_state.ended.wait(Deadline::NEVER);
        let (_second, second_state) = launch_life();
        assert!(join());
        let mut orders = [first_state.orders.get(), second_state.orders.get()].concat();
        orders.retain(|&number| number != ENDED);
        assert_eq!(orders, [1, 2]);
    });
}

#[test]
fn a_bias_is_revoked_and_keeps_the_order() {
    check(3, || {
        let executor = Arc::<OneThread>::default();
        let (agent, state) = launch(executor.clone(), false);
        let has_sent = Arc::new(AtomicBool::new(false));
        let join = spawn(&(agent.clone(), has_sent.clone()), |(agent, has_sent)| {
            assert!(send(&agent, &ORDER, 1));
            has_sent.store(true, Release);
        });
        let serve = |queue: &Permits| {
            assert!(send(&agent, &ORDER, 11));
            OneThread::run_local(queue);
            let is_later = has_sent.load(Acquire);
            assert!(send(&agent, &ORDER, 12));
            executor.serve_until(queue, || state.handled.get() == 3);
            is_later
        };
        let is_later = executor.local.hold(serve).unwrap();
        join();
        let orders = state.orders.get();
        assert!(orders == [1, 11, 12] || orders == [11, 1, 12] || (orders == [11, 12, 1] && !is_later), "{orders:?}");
    });
}

#[test]
fn a_biased_permit_may_run_on_another_thread() {
    check(3, || {
        let executor = Arc::<OneThread>::default();
        let (agent, state) = launch(executor.clone(), false);
        executor.local.hold(|queue| {
            assert!(send(&agent, &ORDER, 1));
            let demand = queue.pop().unwrap();
            let join = spawn(&(), |()| demand.run_anywhere());
            assert!(send(&agent, &ORDER, 2));
            executor.serve_until(queue, || state.handled.get() == 2);
            join();
        });
        assert_eq!(state.orders.get(), [1, 2]);
    });
}

#[test]
fn a_close_waits_for_a_thread_safe_handler() {
    check(3, || {
        let (agent, state) = launch(Arc::new(OnTheSpot), true);
        let join = spawn(&agent, |agent| send(&agent, &QUERY, 1));
        agent.finish(None);
        assert_eq!((u64::from(join()), state.endings.get()), (state.queries.get(), 1));
    });
}

#[test]
fn a_sender_that_waits_for_room_is_woken() {
    check(2, || {
        let (agent, state) = launch_limited(Arc::new(OnTheSpot), false, Some((NEVER, Overflow::Refuse)));
        let join = spawn(&agent, |agent| send(&agent, &ORDER, 1));
        assert!(send(&agent, &ORDER, 11) && send(&agent, &ORDER, 12) && join());
        assert_eq!(state.orders.get().len(), 3);
    });
}

#[test]
fn each_message_is_handled_or_evicted_and_the_last_is_never_stranded() {
    for ty in [|| *ORDER, || *QUERY] {
        check(2, move || {
            let (agent, state) = launch_limited(Arc::new(OnTheSpot), true, Some((0, Overflow::DropOldest)));
            let join = spawn(&agent, move |agent| send(&agent, ty(), 1));
            assert!(send(&agent, &ORDER, 11) && send(&agent, ty(), 21) && join());
            let evicted = agent.header.metrics().dropped[Reason::Evicted as usize].get();
            assert_eq!((state.handled.get() + evicted, agent.depth().0), (3, 0));
            agent.finish(None);
            assert_eq!(state.endings.get(), 1);
        });
    }
}
