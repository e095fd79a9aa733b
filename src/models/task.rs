//! A wait's outcome against the end of its handler's job, a cancel, and a stop.

use std::sync::Arc;

use super::mailbox::{ENDED, OnTheSpot, State, launch, send};
use super::{ORDER, check, letter, open, seal, spawn};
use crate::agent::{
    Agent, Continuation, Outcome, Placement, Poll, Purpose, Source, TaskBody, TaskHandle, WaitKind, Waiter,
};
use crate::error::Result;
use crate::sync::Mutex;
use crate::sys::clock::NEVER;

/// Gives its waiter to the function, which stands for the thread that will end the wait.
struct Lent<F>(Option<F>);

impl<F: FnOnce(Arc<Waiter>) + Send + Sync> Source for Lent<F> {
    fn purpose(&self) -> Purpose {
        Purpose::of(WaitKind::Descriptor)
    }

    fn begin(&mut self, waiter: &Arc<Waiter>, _: u64) -> Poll {
        self.0.take().unwrap()(waiter.clone());
        Poll::Pending
    }
}

struct Body<F>(Mutex<Option<F>>);

impl<F: FnOnce() + Send> TaskBody for Body<F> {
    fn start(&self) -> Result {
        let first = self.0.lock().take();
        first.unwrap()();
        Ok(())
    }
}

/// A task with one wait, whose next step notes the number that it is given.
fn spawn_waiting(
    (agent, state): &(Arc<Agent>, Arc<State>),
    placement: Placement,
    lend: impl FnOnce(Arc<Waiter>) + Send + Sync + 'static,
) -> TaskHandle {
    let (own, state) = (agent.clone(), state.clone());
    let then = Continuation::boxed(move |outcome: &mut Outcome| {
        state.orders.edit(|orders| orders.push(open(&outcome.message)));
        Ok(())
    });
    let first = move || {
        let begun = own.edit(|access| {
            access.wait_for(Box::new(Lent(Some(lend))), NEVER, then);
            Ok(())
        });
        begun.unwrap();
    };
    agent.spawn(placement, true, || Ok(Box::new(Body(Mutex::new(Some(first)))))).unwrap().unwrap()
}

fn complete(waiter: &Waiter, number: u32) {
    waiter.complete(Outcome { result: Ok(()), message: seal(&ORDER, letter(number)) });
}

/// Runs `body` as a free task's first step, which is a job of the agent's.
fn in_job(agent: &Agent, body: impl FnOnce() + Send + 'static) {
    agent.spawn(Placement::Free(None), false, || Ok(Box::new(Body(Mutex::new(Some(body)))))).unwrap();
}

struct Join(Box<dyn FnOnce()>);

loom::thread_local! {
    static JOINS: std::cell::RefCell<Vec<Join>> = Default::default();
}

/// Starts a thread from inside a job that runs on the model's first thread.
fn start(body: impl FnOnce() + Send + 'static) {
    let body = Arc::new(Mutex::new(Some(body)));
    let join = spawn(&body, |body| body.lock().take().unwrap()());
    JOINS.with(|joins| joins.borrow_mut().push(Join(join)));
}

fn join_all() {
    JOINS.with(|joins| joins.take()).into_iter().for_each(|join| join.0());
}

#[test]
fn a_wake_that_races_the_parking_of_a_turn_is_not_lost_and_comes_before_the_backlog() {
    check(3, || {
        let launched = launch(Arc::new(OnTheSpot), false);
        let own = launched.clone();
        in_job(&launched.0, move || {
            spawn_waiting(&own, Placement::InTurn, |waiter| start(move || complete(&waiter, 1)));
        });
        assert!(send(&launched.0, &ORDER, 2));
        join_all();
        assert_eq!(launched.1.orders.get(), [1, 2]);
    });
}

#[test]
fn a_discarding_stop_that_races_the_first_turn_ends_the_agent() {
    check(3, || {
        let launched = launch(Arc::new(OnTheSpot), false);
        let own = launched.clone();
        in_job(&launched.0, move || {
            let agent = own.0.clone();
            start(move || {
                agent.discard_backlog();
                agent.finish(None);
            });
            spawn_waiting(&own, Placement::InTurn, drop);
        });
        join_all();
        assert_eq!(launched.1.orders.get(), [ENDED]);
    });
}

#[test]
fn an_outcome_that_races_a_cancel_never_reaches_the_next_wait() {
    check(3, || {
        let launched = launch(Arc::new(OnTheSpot), false);
        let task = spawn_waiting(&launched, Placement::Free(None), |waiter| start(move || complete(&waiter, 1)));
        task.cancel();
        let kept = Arc::new(Mutex::new(None));
        let keeper = kept.clone();
        let next = spawn_waiting(&launched, Placement::Free(None), move |waiter| *keeper.lock() = Some(waiter));
        join_all();
        let waiter = kept.lock().take().unwrap();
        waiter.notify();
        assert!(task.has_ended() && !next.has_ended());
        complete(&waiter, 2);
        assert!(launched.1.orders.get().ends_with(&[2]) && next.has_ended());
    });
}
