//! One step of the shortcut: a run of demands, each of which takes a worker of its pool only if it blocks.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::pool::{SimulatedPool, as_worker};
use super::shortcut::Shortcut;
use crate::agent::{Demand, Permits};
use crate::dispatch::worker::MAX_POLL;
use crate::sync::Job;
use crate::sync::context::{self, Context, Scope, address_of};

struct Run<'a> {
    shortcut: &'a Arc<Shortcut>,
    /// That of the demand which is running, or ran last.
    pool: RefCell<Option<Arc<SimulatedPool>>>,
    is_running: Cell<bool>,
    has_worker: Cell<bool>,
}

impl Run<'_> {
    #[inline(always)]
    fn serve(&self, queue: &Permits, context: &Context) {
        let simulation = &*self.shortcut.simulation;
        for _ in 0..MAX_POLL {
            let Some(demand) = queue.pop() else { return };
            let Some(demand) = self.admit(demand) else { continue };
            simulation.demands.bump();
            self.is_running.set(true);
            let again = demand.run_next(context);
            self.end_demand();
            again.into_iter().for_each(|again| queue.push(again));
            if simulation.should_pause() {
                return;
            }
        }
    }

    /// Returns the demand if it may start now, and otherwise leaves it with its pool.
    #[inline(always)]
    fn admit(&self, demand: Demand) -> Option<Demand> {
        let executor = &demand.agent().executor_ref().expect("it was dispatched").executor;
        let mut last = self.pool.borrow_mut();
        let pool = match &*last {
            Some(pool) if address_of(&**pool) == address_of(&**executor) => pool,
            _ => {
                let any: Arc<dyn Any + Send + Sync> = executor.clone();
                last.insert(any.downcast().expect("only simulated pools share this queue"))
            }
        };
        if pool.is_clear() {
            return Some(demand);
        }
        pool.enqueue(demand);
        None
    }

    #[inline(always)]
    fn end_demand(&self) {
        self.is_running.set(false);
        if self.has_worker.replace(false) {
            self.pool.borrow().iter().for_each(|pool| pool.release_worker(0));
        }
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
        if self.is_running.get() && !self.has_worker.replace(true) {
            self.pool.borrow().iter().for_each(|pool| pool.occupy_worker());
        }
        self.leave_the_rest();
    }
}

impl Job for Shortcut {
    fn run(self: Arc<Self>) {
        let (pool, is_running, has_worker) = Default::default();
        let run = Run { shortcut: &self, pool, is_running, has_worker };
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
