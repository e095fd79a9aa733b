//! One thread's service of one pool.
//!
//! Invariant: `CURRENT` is null, or points to a worker in a frame of this thread that is inside `work`.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::plain::{Solo, Teammate};
use super::pool::{Pool, Queue, Seat};
use super::ranked::Claim;
use crate::agent::Demand;
use crate::error::Status;
use crate::metrics::EnvShared;
use crate::sync::context::{self, Context, Scope, address_of};
use crate::sync::{Relaxed, Release, SeqCst};

thread_local! {
    static CURRENT: Cell<*const Worker> = const { Cell::new(std::ptr::null()) };
}

/// The worker's own side of the pool's queue.
enum Local {
    Solo(Solo),
    Team(Teammate),
    Ranked(Cell<Option<Claim>>),
}

pub struct Worker {
    pool: Arc<Pool>,
    seat: usize,
    local: Local,
}

/// Runs `body`, and reports a panic in it as a failure of `what`. Returns `None` after a panic.
pub fn survive<R>(env: &EnvShared, what: &str, body: impl FnOnce() -> R) -> Option<R> {
    let report = |panic: Box<dyn std::any::Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        env.fail(what, &Status::Panic.because(text.unwrap_or("a panic")));
    };
    catch_unwind(AssertUnwindSafe(body)).map_err(report).ok()
}

impl Worker {
    pub fn new(pool: &Arc<Pool>, seat: usize) -> Worker {
        let local = match &pool.queue {
            Queue::Plain(plain) if plain.desks.is_empty() => Local::Solo(Solo::new(pool)),
            Queue::Plain(_) => Local::Team(Teammate::new(seat)),
            Queue::Ranked(_) => Local::Ranked(Cell::new(None)),
        };
        Worker { pool: pool.clone(), seat, local }
    }

    #[inline]
    pub fn serves(&self, pool: &Pool) -> bool {
        std::ptr::eq(&*self.pool, pool)
    }

    pub fn is_this_thread() -> bool {
        !CURRENT.get().is_null()
    }

    /// Leaves `demand` with the calling thread, if that works for `pool`; otherwise gives it back.
    #[inline(always)]
    pub fn try_keep(pool: &Pool, demand: Demand) -> Option<Demand> {
        // SAFETY: the module's invariant.
        let worker = unsafe { CURRENT.get().as_ref() }.filter(|worker| worker.serves(pool));
        match (worker.map(|worker| &worker.local), &pool.queue) {
            // A thread-safe demand asks for another thread.
            (Some(Local::Team(mate)), Queue::Plain(plain)) if !demand.is_thread_safe() => {
                mate.hand_off(pool, plain, demand);
            }
            _ => return Some(demand),
        }
        None
    }

    /// Runs `body` as this worker, and starts it again if it panics.
    pub fn work<R>(&self, mut body: impl FnMut() -> R) -> R {
        let mut body = || loop {
            if let Some(result) = survive(&self.pool.env, "a worker", &mut body) {
                return result;
            }
        };
        let mut body = || match &self.local {
            Local::Solo(solo) => solo.runway.serve(&mut body),
            _ => body(),
        };
        CURRENT.with(|current| context::with_value(current, self, || context::enter(self, &mut body)))
    }

    fn seat(&self) -> &Seat {
        &self.pool.seats[self.seat]
    }

    /// Takes turns, starting with `first`, until nothing is left or `go_on` says no after one.
    #[inline]
    pub fn run(&self, first: Demand, go_on: impl FnMut() -> bool) {
        let (pool, seat) = (&*self.pool, self.seat());
        // SeqCst: pairs with the monitor's load, so that it sees this worker busy or the worker sees itself unwatched.
        seat.is_busy.store(true, if matches!(self.local, Local::Team(_)) { SeqCst } else { Relaxed });
        // Each kind of queue gets a loop of its own.
        match (&self.local, &pool.queue) {
            (Local::Solo(solo), Queue::Plain(plain)) => self.take_turns(first, go_on, |again| solo.next(plain, again)),
            (Local::Team(mate), Queue::Plain(plain)) => {
                self.take_turns(first, go_on, |again| mate.next(pool, plain, again))
            }
            _ => self.take_turns(first, go_on, |again| self.next(again)),
        }
        // Release: pairs with the monitor's load.
        seat.is_busy.store(false, Release);
    }

    #[inline(never)]
    fn take_turns(
        &self,
        mut demand: Demand,
        mut go_on: impl FnMut() -> bool,
        next: impl Fn(Option<Demand>) -> Option<Demand>,
    ) {
        let (seat, turn) = (self.seat(), self.pool.turn);
        Context::with(|context| {
            loop {
                seat.turns.bump();
                let mut again = Some(demand);
                for _ in 0..turn {
                    let Some(next) = again else { break };
                    again = next.run_next(context);
                }
                if !go_on() {
                    return again.into_iter().for_each(Demand::dispatch);
                }
                let Some(following) = next(again) else { return };
                demand = following;
            }
        });
    }

    /// `again` is what the last turn left over.
    #[inline]
    pub fn next(&self, again: Option<Demand>) -> Option<Demand> {
        match (&self.local, &self.pool.queue) {
            (Local::Solo(solo), Queue::Plain(plain)) => solo.next(plain, again),
            (Local::Team(mate), Queue::Plain(plain)) => mate.next(&self.pool, plain, again),
            (Local::Ranked(claim), Queue::Ranked(ranked)) => {
                let (next, demand) = ranked.next(claim.take(), again)?;
                claim.set(Some(next));
                // The claim that ended may have freed a lane which this worker did not choose.
                self.pool.pass_on();
                Some(demand)
            }
            _ => unreachable!("a worker is made to match its queue"),
        }
    }

    /// For a worker that keeps nothing. It writes nothing shared unless there is work.
    fn search(&self) -> Option<Demand> {
        match (&self.local, &self.pool.queue) {
            (Local::Team(mate), Queue::Plain(plain)) => mate.search(&self.pool, plain),
            (_, Queue::Ranked(ranked)) if !ranked.has_work() => None,
            _ => self.next(None),
        }
    }

    /// Serves until the pool stops, or this worker has been idle for longer than the crew allows.
    pub fn serve(&self) {
        let pool = &*self.pool;
        let demand_or_stop = || self.search().map(Some).or_else(|| pool.stopping.is_set().then_some(None));
        let wait = || {
            // An interpreter may have kept its lock since the last handler. Only the pool's stop can end this wait.
            let _ = context::call_wait_hook();
            pool.idle.find(self.seat, pool.crew.idle_limit(), demand_or_stop, || pool.pass_on()).flatten()
        };
        self.work(|| {
            // A panic may have left demands or a claim behind.
            let mut next = self.next(None);
            while let Some(first) = next.take().or_else(wait) {
                self.run(first, || true);
            }
        });
    }

    /// Gives up the seat.
    pub fn leave(self) {
        if let (Local::Solo(solo), Queue::Plain(plain)) = (self.local, &self.pool.queue) {
            solo.leave(plain);
        }
    }
}

impl Scope for Worker {
    fn holds_up(&self, address: usize) -> bool {
        address == address_of(&*self.pool) || address == address_of(&*self.pool.env)
    }

    fn before_blocking(&self) {
        self.pool.rescue(self.seat);
    }
}
