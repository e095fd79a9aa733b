//! Serves several chains from one thread.
//!
//! Invariant: whoever runs or changes a select has taken its plan out of it, so a second caller finds none.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use crossbeam_utils::Backoff;
use crossbeam_utils::atomic::AtomicCell;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Chain;
use super::waiting::{Want, wait_for};
use crate::error::{Result, Status};
use crate::ledger::{Callback, Reason};
use crate::mbox::SourceId;
use crate::message::{Envelope, Type};
use crate::sys::clock::Deadline;

pub type HandlerFn = dyn Fn(&mut Envelope) -> Result + Send + Sync;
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

struct Handler {
    mutable: bool,
    call: Box<HandlerFn>,
}

/// All that a select does with one chain.
struct Case {
    chain: Arc<Chain>,
    /// The one under `None` takes any other type.
    handlers: IndexMap<Option<&'static Type>, Handler, RandomState>,
    sends: VecDeque<(Envelope, Option<Callback>)>,
    on_close: Option<Callback>,
    has_ever_sent: bool,
    /// This run has found the chain closed.
    retired: bool,
}

#[derive(Clone, Copy)]
enum Action {
    Send,
    Receive,
}

struct Plan {
    cases: IndexMap<SourceId, Case, RandomState>,
    stop_when: Option<Box<ConditionFn>>,
    /// The case that is tried first, modulo their number; `None` if that is always the first.
    turn: Option<usize>,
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
    pub fn new(in_order: bool) -> Select {
        // A random start keeps a loop fair that makes a new select for each message.
        let turn = (!in_order).then(|| RandomState::default().hash_one(0) as usize);
        Select(AtomicCell::new(Some(Box::new(Plan { cases: IndexMap::default(), stop_when: None, turn }))))
    }

    /// Handles messages of a type, or with `None` those that have no handler of their own.
    pub fn on(&self, chain: Arc<Chain>, ty: Option<&'static Type>, mutable: bool, call: Box<HandlerFn>) -> Result {
        self.with_plan(|plan| {
            let handlers = &mut plan.case(chain).handlers;
            if handlers.contains_key(&ty) {
                let what = ty.map_or_else(|| "other types".into(), Type::to_string);
                return Err(Status::Exists.because(format_args!("the select has a handler for {what} on this mchain")));
            }
            handlers.insert(ty, Handler { mutable, call });
            Ok(())
        })
    }

    /// Takes the message, to send it once there is room.
    pub fn send(&self, chain: Arc<Chain>, message: &mut Envelope, on_sent: Option<Callback>) -> Result {
        if message.is_empty() {
            return Err(Status::Invalid.because("the message is empty"));
        }
        self.with_plan(|plan| {
            plan.case(chain).sends.push_back((message.take(), on_sent));
            Ok(())
        })
    }

    pub fn on_close(&self, chain: Arc<Chain>, on_close: Callback) -> Result {
        self.with_plan(|plan| {
            let slot = &mut plan.case(chain).on_close;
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

    /// Fills `progress` in whatever the outcome.
    pub fn run(&self, until: Until, progress: &mut Progress) -> Result {
        *progress = Progress::default();
        self.with_plan(|plan| {
            plan.prepare()?;
            let outcome = plan.run(until, progress);
            plan.cases.retain(|_, case| case.has_work() || !case.has_ever_sent);
            outcome
        })
    }

    fn with_plan<T>(&self, work: impl FnOnce(&mut Plan) -> Result<T>) -> Result<T> {
        let plan = self.0.take().ok_or_else(|| Status::WrongContext.because("the select is running"))?;
        let mut loan = Loan(self, None);
        work(loan.1.insert(plan))
    }
}

impl Plan {
    fn case(&mut self, chain: Arc<Chain>) -> &mut Case {
        self.cases.entry(chain.id).or_insert_with(|| Case {
            chain,
            handlers: IndexMap::default(),
            sends: VecDeque::new(),
            on_close: None,
            has_ever_sent: false,
            retired: false,
        })
    }

    fn prepare(&mut self) -> Result {
        if self.cases.is_empty() {
            return Err(Status::Invalid.because("the select has no case"));
        }
        self.turn = self.turn.map(|turn| turn % self.cases.len());
        self.cases.values_mut().try_for_each(|case| {
            case.chain.port.ledger.check_not_forked()?;
            case.retired = false;
            let lacks_work = || Status::Invalid.because("an mchain in the select has only a close handler");
            if case.has_work() { Ok(()) } else { Err(lacks_work()) }
        })
    }

    fn run(&mut self, until: Until, progress: &mut Progress) -> Result {
        if until.count == 0 {
            return Ok(());
        }
        let end = Deadline::after(until.total);
        loop {
            if !self.serve_ready_case(progress)? {
                self.wait_and_serve(until, end, progress)?;
            }
            if progress.handled + progress.sent >= until.count {
                return Ok(());
            }
            if !self.cases.values().any(Case::is_live) {
                return if progress.closed == 0 { Ok(()) } else { Err(Status::Closed.into()) };
            }
            if self.stop_when.as_ref().map_or(Ok(false), |condition| condition())? {
                return Ok(());
            }
            if end.has_passed() {
                return Err(Status::Timeout.into());
            }
        }
    }

    /// The indices of the cases, starting with the one whose turn it is.
    fn order(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let first = self.turn.unwrap_or(0);
        (first..self.cases.len()).chain(0..first)
    }

    fn serve_ready_case(&mut self, progress: &mut Progress) -> Result<bool> {
        for index in self.order() {
            for action in [Action::Send, Action::Receive] {
                if self.cases[index].want(action).is_some() && self.serve(index, action, progress)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    #[cold]
    fn wait_and_serve(&mut self, until: Until, end: Deadline, progress: &mut Progress) -> Result {
        let (deadline, backoff) = (Deadline::after(until.idle).min(end), Backoff::new());
        loop {
            let cases = &self.cases;
            let steps = self.order().flat_map(|index| [(index, Action::Send), (index, Action::Receive)]);
            let wants = steps.filter_map(|(index, action)| Some(((index, action), cases[index].want(action)?)));
            let (index, action) = wait_for(wants, deadline)
                .map_err(|status| if status == Status::Timeout && until.idle == 0 { Status::Empty } else { status })?;
            if self.serve(index, action, progress)? {
                return Ok(());
            }
            backoff.snooze();
        }
    }

    /// Returns whether anything happened.
    #[inline(always)]
    fn serve(&mut self, index: usize, action: Action, progress: &mut Progress) -> Result<bool> {
        let next = if index + 1 == self.cases.len() { 0 } else { index + 1 };
        let outcome = match action {
            Action::Send => self.cases[index].send(progress),
            Action::Receive => self.cases[index].receive(progress),
        };
        if !matches!(outcome, Ok(false)) {
            self.turn = self.turn.map(|_| next);
        }
        outcome
    }
}

impl Case {
    fn has_work(&self) -> bool {
        !self.handlers.is_empty() || !self.sends.is_empty()
    }

    fn is_live(&self) -> bool {
        !self.retired && self.has_work()
    }

    fn want(&self, action: Action) -> Option<Want<'_>> {
        match action {
            Action::Send => (!self.sends.is_empty()).then_some(Want::Room(&self.chain)),
            Action::Receive => (!self.retired && !self.handlers.is_empty()).then_some(Want::Message(&self.chain)),
        }
    }

    #[inline(always)]
    fn receive(&mut self, progress: &mut Progress) -> Result<bool> {
        let (chain, message) = (&*self.chain, &mut Envelope::default());
        while chain.pop(message) {
            let handler = self.handlers.get(&message.ty()).or_else(|| self.handlers.get(&None));
            match handler.filter(|handler| !(handler.mutable && message.is_shared())) {
                Some(handler) if chain.hand_out(message) => {
                    progress.extracted += 1;
                    progress.handled += 1;
                    return chain.port.timed(message, &handler.call).map(|()| true);
                }
                None if chain.set_aside(message) => {
                    progress.extracted += 1;
                    chain.port.drop_message(message, handler.map_or(Reason::NoHandler, |_| Reason::NotMutable));
                    return Ok(true);
                }
                _ => {}
            }
        }
        if chain.is_drained() { self.retire(progress) } else { Ok(false) }
    }

    fn send(&mut self, progress: &mut Progress) -> Result<bool> {
        let Some(outcome) = self.sends.front_mut().map(|(message, _)| self.chain.offer(message)) else {
            return Ok(false);
        };
        if outcome == Err(Status::Full) {
            return Ok(false);
        }
        self.has_ever_sent = true;
        if outcome.is_ok() {
            progress.sent += 1;
            let on_sent = self.sends.pop_front().and_then(|(_, on_sent)| on_sent);
            return on_sent.map_or(Ok(()), |on_sent| on_sent()).map(|()| true);
        }
        self.sends.drain(..).for_each(|(mut message, _)| self.chain.port.drop_message(&mut message, Reason::Closed));
        // A case that also receives retires when it has drained the chain.
        if self.handlers.is_empty() { self.retire(progress) } else { Ok(true) }
    }

    #[cold]
    fn retire(&mut self, progress: &mut Progress) -> Result<bool> {
        self.retired = true;
        progress.closed += 1;
        self.on_close.as_ref().map_or(Ok(()), |on_close| on_close()).map(|()| true)
    }
}
