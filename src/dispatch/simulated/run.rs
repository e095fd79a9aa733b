//! One step of the shortcut: a run of demands, each of which takes a worker of its pool only if it blocks.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use super::pool::{SimulatedPool, as_worker};
use super::shortcut::Shortcut;
use crate::agent::{Agent, Demand, Permits};
use crate::dispatch::worker::MAX_POLL;
use crate::sync::Job;
use crate::sync::context::{self, Context, Scope};

struct Run<'a> {
    shortcut: &'a Arc<Shortcut>,
    /// The pool whose worker the running demand has taken.
    occupied: Cell<Option<Arc<SimulatedPool>>>,
}

fn pool_of(agent: &Agent) -> Option<Arc<SimulatedPool>> {
    let executor: Arc<dyn Any + Send + Sync> = agent.executor_ref()?.executor.clone();
    executor.downcast().ok()
}

/// Returns the demand if it may start now, and otherwise leaves it with its pool.
#[inline(never)]
fn admit(demand: Demand) -> Option<Demand> {
    let Some(pool) = pool_of(demand.agent()).filter(|pool| !pool.is_clear()) else { return Some(demand) };
    pool.enqueue(demand);
    None
}

impl Run<'_> {
    #[inline(always)]
    fn serve(&self, queue: &Permits, context: &Context) {
        let simulation = &*self.shortcut.simulation;
        for _ in 0..MAX_POLL {
            let Some(mut demand) = queue.pop() else { return };
            if !self.shortcut.is_every_pool_clear() {
                let Some(admitted) = admit(demand) else { continue };
                demand = admitted;
            }
            simulation.demands.bump();
            let again = demand.run_next(context);
            self.end_demand();
            again.into_iter().for_each(|again| queue.push(again));
            if simulation.should_pause() {
                return;
            }
        }
    }

    #[inline(always)]
    fn end_demand(&self) {
        if let Some(pool) = self.occupied.take() {
            pool.release_occupied_worker();
        }
    }

    /// That of the outermost agent which the thread has entered in this run.
    fn pool_of_running_demand(&self) -> Option<Arc<SimulatedPool>> {
        let mut outermost = None;
        context::find(|scope| {
            if let Some(agent) = scope.as_any().and_then(<dyn Any>::downcast_ref::<Agent>) {
                outermost = pool_of(agent);
            }
            std::ptr::addr_eq(scope, self).then_some(())
        });
        outermost
    }

    fn leave_the_rest(&self) {
        if self.shortcut.local.with(|queue| queue.is_some_and(|queue| !queue.is_empty())) {
            self.shortcut.schedule(None);
        }
    }
}

impl Scope for Run<'_> {
    fn holds_up(&self, _: usize) -> bool {
        false
    }

    fn before_blocking(&self) {
        let take_worker = || self.pool_of_running_demand().inspect(|pool| pool.occupy_worker());
        self.occupied.set(self.occupied.take().or_else(take_worker));
        self.leave_the_rest();
    }
}

impl Job for Shortcut {
    fn run(self: Arc<Self>) {
        let run = Run { shortcut: &self, occupied: Cell::new(None) };
        let serve = |queue: &Permits| {
            as_worker(&self.env, |context| {
                context::enter(&run, || {
                    self.empty_inbox(queue);
                    run.serve(queue, context);
                });
            });
            // A panic may have cut a demand short.
            run.end_demand();
            run.leave_the_rest();
        };
        self.local.hold(serve).expect("a step that is blocked has lent the queue");
    }
}
