//! Serves several chains from one thread.
//!
//! Invariant: whoever runs or changes a select has taken its plan out of it, so a second caller finds none.

use std::hash::BuildHasher;
use std::sync::Arc;

use crossbeam_utils::atomic::AtomicCell;
use foldhash::fast::RandomState;

use super::Chain;
use super::case::{Action, Case, Found, Handler, HandlerFn};
use super::cases::Cases;
use crate::error::{Error, Result, Status};
use crate::message::{Envelope, Type};
use crate::metrics::Callback;
use crate::sync::running::{Awaited, waiting_for};
use crate::sync::{BatchDelay, OnStop, Simulation, Wait, WaitClock, wait_in_turn};
use crate::sys::clock::Deadline;
use crate::sys::fork::Generation;

/// Answers whether the run should end.
pub type ConditionFn = dyn Fn() -> Result<bool> + Send + Sync;

/// When a run ends. The first that is met counts.
#[derive(Clone, Copy)]
pub struct Until {
    /// Messages handled or sent.
    pub count: u64,
    /// The longest single wait.
    pub idle: u64,
    /// The whole run, tested between messages.
    pub total: u64,
}

#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Progress {
    pub extracted: u64,
    pub handled: u64,
    pub sent: u64,
    pub closed: u64,
}

struct Plan {
    cases: Cases,
    /// How many cases have only a close handler.
    workless: usize,
    stop_when: Option<Box<ConditionFn>>,
    is_in_order: bool,
    /// The case that is tried first.
    turn: usize,
    /// How many messages it has served.
    served: u64,
    /// Of all the chains that it has had.
    least_capacity: u64,
    longest_spin: u64,
    /// When the oldest case was added.
    generation: Generation,
    /// That of its chains, if they all have the same.
    simulation: Option<Arc<Simulation>>,
}

pub struct Select(AtomicCell<Option<Box<Plan>>>);

/// Puts the plan back, also when unwinding.
struct Loan<'a>(&'a Select, Option<Box<Plan>>);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.0.store(self.1.take());
    }
}

impl Select {
    pub fn new(is_in_order: bool) -> Select {
        let (cases, turn, generation) = (Cases::default(), 0, Generation::current());
        let plan = Plan {
            cases,
            workless: 0,
            stop_when: None,
            is_in_order,
            turn,
            served: 0,
            least_capacity: u64::MAX,
            longest_spin: 0,
            generation,
            simulation: None,
        };
        Select(AtomicCell::new(Some(Box::new(plan))))
    }

    /// Handles messages of a type, or with `None` those that have no handler of their own.
    pub fn on(&self, chain: Arc<Chain>, ty: Option<&'static Type>, mutable: bool, call: Box<HandlerFn>) -> Result {
        self.with_plan(|plan| {
            let handlers = &mut plan.reading_case(chain)?.handlers;
            if handlers.contains_key(&ty) {
                let what = ty.map_or_else(|| "other types".into(), Type::to_string);
                return Err(Status::Exists.because(format_args!("the select has a handler for {what} on this mchain")));
            }
            handlers.insert(ty, Handler { mutable, call });
            Ok(())
        })
    }

    /// Takes a chain's messages even if there is no handler for any.
    pub fn read(&self, chain: Arc<Chain>) -> Result {
        self.with_plan(|plan| plan.reading_case(chain).map(drop))
    }

    /// Removes all that the select does with a chain. Its callbacks are destroyed once the select is free again.
    pub fn remove(&self, chain: &Chain) -> Result {
        let remove = |plan: &mut Plan| {
            let case = plan.cases.remove(chain);
            plan.workless -= usize::from(case.as_ref().is_some_and(|case| !case.has_work()));
            Ok(case)
        };
        self.with_plan(remove).map(drop)
    }

    /// Takes the message, to send it once there is room.
    pub fn send(&self, chain: Arc<Chain>, message: &mut Envelope, on_sent: Option<Callback>) -> Result {
        if message.is_empty() {
            return Err(Status::Invalid.because("the message is empty"));
        }
        self.with_plan(|plan| {
            let sends = &mut plan.case(chain, true)?.sends;
            // A first send allocates little, and must not fail now that its case counts as having work.
            if !sends.is_empty() {
                sends.try_reserve(1).map_err(|_| no_memory())?;
            }
            sends.push_back((message.take(), on_sent));
            Ok(())
        })
    }

    pub fn on_close(&self, chain: Arc<Chain>, on_close: Callback) -> Result {
        self.with_plan(|plan| {
            let slot = &mut plan.case(chain, false)?.on_close;
            if slot.is_some() {
                return Err(Status::Exists.because("the select has a close handler for this mchain"));
            }
            *slot = Some(on_close);
            Ok(())
        })
    }

    /// Replaces the condition, which is tested after each message.
    pub fn stop_when(&self, condition: Box<ConditionFn>) -> Result {
        self.with_plan(|plan| Ok(plan.stop_when.replace(condition))).map(drop)
    }

    /// Fills `progress` in whatever the outcome. `on_error` is shown the first mchain, and how many more there are.
    pub fn run(&self, until: Until, progress: &mut Progress, on_error: impl FnOnce(&Chain, usize)) -> Result {
        *progress = Progress::default();
        self.with_plan(|plan| {
            plan.prepare()?;
            let outcome = if until.count == 0 { Ok(()) } else { plan.run(until, progress) };
            if outcome.is_err()
                && let Some(case) = plan.cases.iter().next()
            {
                on_error(&case.chain, plan.cases.len() - 1);
            }
            outcome
        })
    }

    fn with_plan<T>(&self, work: impl FnOnce(&mut Plan) -> Result<T>) -> Result<T> {
        let plan = self.0.take().ok_or_else(|| Status::WrongContext.because("the select is running"))?;
        let mut loan = Loan(self, None);
        work(loan.1.insert(plan))
    }
}

fn no_memory() -> Error {
    Status::NoResources.because("no memory for the select to grow")
}

impl Plan {
    /// The chain's case, which the caller is about to change.
    fn case(&mut self, chain: Arc<Chain>, adds_work: bool) -> Result<&mut Case> {
        if self.cases.len() == 0 {
            self.generation = Generation::current();
            self.simulation = chain.header.env.simulation.clone();
        }
        self.simulation.take_if(|own| !chain.header.env.simulation.as_ref().is_some_and(|its| Arc::ptr_eq(its, own)));
        self.least_capacity = self.least_capacity.min(chain.queue.capacity());
        let (case, is_new) = self.cases.edit(chain).ok_or_else(no_memory)?;
        self.workless += usize::from(is_new);
        self.workless -= usize::from(adds_work && !case.has_work());
        Ok(case)
    }

    fn reading_case(&mut self, chain: Arc<Chain>) -> Result<&mut Case> {
        self.longest_spin = self.longest_spin.max(chain.spin);
        let case = self.case(chain, true)?;
        case.reads = true;
        Ok(case)
    }

    #[inline(always)]
    fn prepare(&mut self) -> Result {
        if self.cases.len() == 0 {
            return Err(Status::Invalid.because("the select has no case"));
        }
        if self.generation.is_inherited() {
            self.cases.iter().try_for_each(|case| case.chain.header.env.check_not_forked())?;
        }
        if self.workless != 0 {
            return Err(Status::Invalid.because("an mchain in the select has only a close handler"));
        }
        if self.served == 0 && !self.is_in_order {
            // A random start keeps a loop fair that makes a new select for each message.
            let random =
                self.simulation.as_ref().map_or_else(|| RandomState::default().hash_one(0), |own| own.random());
            self.turn = random as usize % self.cases.len();
        }
        self.turn = self.cases.compact(self.turn);
        self.cases.begin_run();
        Ok(())
    }

    #[inline]
    fn clock(&self) -> WaitClock<'_> {
        WaitClock::of(self.simulation.as_ref())
    }

    fn run(&mut self, until: Until, progress: &mut Progress) -> Result {
        let end = self.clock().deadline(until.total);
        loop {
            // Busy chains are spared the search, and an idle one is not fetched from memory.
            let is_busy = self.cases.get_mut(self.turn).is_some_and(|case| !case.was_idle);
            let has_served = is_busy && self.serve_quickly(self.turn, progress)?;
            if !has_served && !self.serve_ready_case(until.idle != 0, progress)? {
                self.wait_and_serve(until, end, progress)?;
            }
            if progress.handled + progress.sent >= until.count {
                return Ok(());
            }
            if !self.cases.is_any_live() && !self.cases.revive() {
                return if progress.closed == 0 { Ok(()) } else { Err(Status::Closed.into()) };
            }
            if self.stop_when.as_ref().map_or(Ok(false), |condition| condition())? {
                return Ok(());
            }
            if end != Deadline::NEVER && self.clock().has_passed(end) {
                return Err(Status::Timeout.into());
            }
        }
    }

    /// Serves a message that is ready at the front of a case's chain. False says nothing about the case.
    #[inline(always)]
    fn serve_quickly(&mut self, index: usize, progress: &mut Progress) -> Result<bool> {
        let (next, message) = (self.cases.after(index), &mut Envelope::default());
        let Some(case) = self.cases.get_mut(index) else { return Ok(false) };
        let Some(taken) = case.take_quickly(message) else { return Ok(false) };
        (case.was_idle, case.is_contested) = (false, false);
        self.turn = if self.is_in_order { 0 } else { next };
        self.served += 1;
        case.deliver(taken, message, progress)
    }

    /// Returns whether anything happened.
    #[inline(never)]
    fn serve_ready_case(&mut self, gives_way: bool, progress: &mut Progress) -> Result<bool> {
        self.cases.collect_ready();
        for (mut start, end) in [(self.turn, usize::MAX), (0, self.turn)] {
            while let Some(index) = self.cases.candidates.first_from(start).filter(|&index| index < end) {
                if self.serve_quickly(index, progress)? || self.poll_and_serve(index, gives_way, progress)? {
                    return Ok(true);
                }
                self.cases.note_idle(index);
                start = index + 1;
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn poll_and_serve(&mut self, index: usize, gives_way: bool, progress: &mut Progress) -> Result<bool> {
        // Waiting for a message that is still being written would keep a stream's reader on its writer's heels. So that
        // is left to `wait_and_serve`, unless a later case must not go first.
        let (case, has_priority) = (&self.cases[index], self.is_in_order && self.cases.len() > 1);
        let may_pass = gives_way && !has_priority;
        if case.sends.is_empty() && (may_pass || case.chain.is_empty()) && !case.chain.is_closed() {
            return Ok(false);
        }
        let message = &mut Envelope::default();
        for action in [Action::Send, Action::Receive] {
            while self.cases[index].wants(action)
                && let Some(found) = self.cases[index].poll(action, gives_way, message)
            {
                if self.serve(index, found, message, progress)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    #[cold]
    #[inline(never)]
    fn wait_and_serve(&mut self, until: Until, end: Deadline, progress: &mut Progress) -> Result {
        if until.idle == 0 {
            return Err(Status::Empty.into());
        }
        let (deadline, message) = (self.clock().deadline(until.idle).min(end), &mut Envelope::default());
        BatchDelay::before_next_look(self, self.served, self.least_capacity);
        loop {
            let is_last_try = self.clock().has_passed(deadline);
            let only_case =
                self.cases.get_mut(0).map(|case| case.chain.header.address()).filter(|_| self.cases.len() == 1);
            let found = waiting_for(Awaited::Select, only_case.unwrap_or(0), None, || self.wait(deadline, message));
            let has_served = match found.map_err(|status| self.clock().explain(status))? {
                Some((index, found)) => self.serve(index, found, message, progress)?,
                None => self.serve_ready_case(!is_last_try, progress)?,
            };
            if has_served {
                return Ok(());
            }
            if is_last_try {
                return Err(Status::Timeout.into());
            }
        }
    }

    /// Waits until a candidate finds something, or with `None` until another case is marked.
    fn wait(&self, deadline: Deadline, message: &mut Envelope) -> std::result::Result<Option<(usize, Found)>, Status> {
        let (cases, ready) = (&self.cases, self.cases.ready.as_deref());
        let candidates = cases.candidates.round_from(self.turn);
        let steps: Vec<_> = candidates.flat_map(|at| cases[at].actions().map(move |action| (at, action))).collect();
        let events = steps.iter().map(|&(index, action)| &cases[index].side(action).sleepers);
        let has_more =
            |step| steps.get(step).is_some_and(|&(index, action): &(usize, _)| cases[index].is_ready(action));
        let how = Wait::on_clock(self.clock(), deadline)
            .interruptible(OnStop::Interrupt)
            .spinning(self.longest_spin)
            .competing(&has_more);
        wait_in_turn(events.chain(ready.map(|ready| &ready.event)), how, |is_newcomer| {
            if ready.is_some_and(|ready| ready.is_any_marked()) {
                return Some(None);
            }
            let poll = |&(index, action): &(usize, _)| Some((index, cases[index].poll(action, is_newcomer, message)?));
            steps.iter().find_map(poll).map(Some)
        })
    }

    fn serve(&mut self, index: usize, found: Found, message: &mut Envelope, progress: &mut Progress) -> Result<bool> {
        self.turn = if self.is_in_order { 0 } else { self.cases.after(index) };
        self.served += 1;
        let case = &mut self.cases[index];
        case.was_idle = false;
        let outcome = case.serve(found, message, progress);
        if case.is_retired || !case.has_work() {
            self.cases.put_away(index);
        }
        outcome
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // Like handles from before `fork`, such chains are leaked: their locks may be held.
        if self.generation.is_inherited() {
            std::mem::forget(std::mem::take(&mut self.cases));
        }
    }
}
