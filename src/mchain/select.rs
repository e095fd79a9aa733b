//! Serves several chains from one thread.
//!
//! Invariant: whoever runs or changes a select has taken its plan out of it, so a second caller finds none.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use crossbeam_utils::atomic::AtomicCell;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Chain;
use super::bells::{Awake, Board};
use super::waiting::{Want, wait_for};
use crate::error::{Result, Status};
use crate::mbox::SourceId;
use crate::message::{Envelope, Type};
use crate::metrics::{Callback, Reason};
use crate::sync::Backoff;
use crate::sys::clock::Deadline;
use crate::sys::fork::Generation;

/// Looking at this many chains is cheaper than their bells.
const MOST_WITHOUT_BELLS: usize = 8;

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
    /// The last look found nothing. Only a second one hangs a bell, so a stream or a select used once pays for none.
    was_idle: bool,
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
    awake: Awake,
    board: Option<Arc<Board>>,
    /// The cases before this one have nothing left to do.
    first_live: usize,
    /// `None` if the cases have changed since `prepare`.
    prepared_in: Option<Generation>,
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
        let (cases, awake) = Default::default();
        let plan = Plan { cases, stop_when: None, turn, awake, board: None, first_live: 0, prepared_in: None };
        Select(AtomicCell::new(Some(Box::new(plan))))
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
            if plan.prepared_in.is_none_or(Generation::is_inherited) {
                plan.prepare()?;
            }
            let outcome = plan.run(until, progress);
            if progress.sent + progress.closed != 0 {
                plan.unprepare();
                plan.cases.retain(|_, case| case.has_work() || !case.has_ever_sent);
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

impl Plan {
    fn case(&mut self, chain: Arc<Chain>) -> &mut Case {
        self.unprepare();
        self.cases.entry(chain.id).or_insert_with(|| Case {
            chain,
            handlers: IndexMap::default(),
            sends: VecDeque::new(),
            on_close: None,
            has_ever_sent: false,
            retired: false,
            was_idle: false,
        })
    }

    fn prepare(&mut self) -> Result {
        if self.cases.is_empty() {
            return Err(Status::Invalid.because("the select has no case"));
        }
        self.turn = self.turn.map(|turn| turn % self.cases.len());
        self.cases.values_mut().try_for_each(|case| {
            case.chain.header.env.check_not_forked()?;
            (case.retired, case.was_idle) = (false, false);
            let lacks_work = || Status::Invalid.because("an mchain in the select has only a close handler");
            if case.has_work() { Ok(()) } else { Err(lacks_work()) }
        })?;
        let count = self.cases.len();
        (self.awake, self.board) = (Awake::all(count), (count > MOST_WITHOUT_BELLS).then(|| Board::new(count)));
        (self.first_live, self.prepared_in) = (0, Some(Generation::current()));
        Ok(())
    }

    /// Takes the bells down, unless their locks are from before a `fork`.
    fn unprepare(&mut self) {
        let is_ours = self.prepared_in.take().is_some_and(|generation| !generation.is_inherited());
        if let Some(board) = self.board.take().filter(|_| is_ours) {
            let dozing = self.cases.values().enumerate().filter(|&(index, _)| !self.awake.contains(index));
            dozing.for_each(|(_, case)| case.chain.bells.take_down(&board));
        }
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
            if !self.has_live_case() {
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

    #[inline(always)]
    fn has_live_case(&mut self) -> bool {
        while self.cases.get_index(self.first_live).is_some_and(|(_, case)| !case.is_live()) {
            self.first_live += 1;
        }
        self.first_live < self.cases.len()
    }

    #[inline(always)]
    fn serve_ready_case(&mut self, progress: &mut Progress) -> Result<bool> {
        if let Some(board) = self.board.as_ref().filter(|board| board.is_marked()) {
            board.collect(&mut self.awake);
        }
        let turn = self.turn.unwrap_or(0);
        for (mut start, end) in [(turn, usize::MAX), (0, turn)] {
            while let Some(index) = self.awake.first_from(start).filter(|&index| index < end) {
                if self.serve(index, Action::Send, progress)? || self.serve(index, Action::Receive, progress)? {
                    return Ok(true);
                }
                self.note_idle(index);
                start = index + 1;
            }
        }
        Ok(false)
    }

    fn note_idle(&mut self, index: usize) {
        let case = &mut self.cases[index];
        let Some(board) = self.board.as_ref().filter(|_| case.sends.is_empty()) else { return };
        if let Some(want) = case.want(Action::Receive).filter(|_| case.was_idle) {
            case.chain.bells.hang(board, index);
            if want.is_met() {
                case.chain.bells.ring();
            }
        }
        if std::mem::replace(&mut case.was_idle, true) {
            self.awake.remove(index);
        }
    }

    #[cold]
    #[inline(never)]
    fn wait_and_serve(&mut self, until: Until, end: Deadline, progress: &mut Progress) -> Result {
        let (deadline, backoff) = (Deadline::after(until.idle).min(end), Backoff::new());
        loop {
            let (cases, awake) = (&self.cases, self.awake.round_from(self.turn.unwrap_or(0)));
            let steps = awake.flat_map(|index| [(index, Action::Send), (index, Action::Receive)]);
            let wants = steps.filter_map(|(index, action)| Some((Some((index, action)), cases[index].want(action)?)));
            let bell = self.board.as_deref().map(|board| (None, Want::Bell(board)));
            let step = wait_for(bell.into_iter().chain(wants), deadline)
                .map_err(|status| if status == Status::Timeout && until.idle == 0 { Status::Empty } else { status })?;
            let has_served = match step {
                Some((index, action)) => self.serve(index, action, progress)?,
                None => self.serve_ready_case(progress)?,
            };
            if has_served {
                return Ok(());
            }
            backoff.snooze();
        }
    }

    /// Returns whether anything happened.
    #[inline(always)]
    fn serve(&mut self, index: usize, action: Action, progress: &mut Progress) -> Result<bool> {
        let next = if index + 1 == self.cases.len() { 0 } else { index + 1 };
        let (case, is_in_order) = (&mut self.cases[index], self.turn.is_none());
        let outcome = match case.want(action) {
            None => return Ok(false),
            Some(Want::Room(_)) => case.send(progress),
            Some(_) => case.receive(is_in_order, progress),
        };
        if !matches!(outcome, Ok(false)) {
            (case.was_idle, self.turn) = (false, self.turn.map(|_| next));
        }
        outcome
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.unprepare();
        // Like a handle from before `fork`, such a chain is leaked: this may be its last owner.
        if self.cases.values().any(|case| case.chain.header.env.check_not_forked().is_err()) {
            std::mem::forget(std::mem::take(&mut self.cases));
        }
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

    /// If it `insists`, a sender that is between its two steps does not hide the messages behind its own.
    #[inline(always)]
    fn receive(&mut self, insists: bool, progress: &mut Progress) -> Result<bool> {
        let (chain, handlers, message) = (&*self.chain, &self.handlers, &mut Envelope::default());
        let (mut handler, backoff) = (Err(Reason::NoHandler), Backoff::new());
        loop {
            let exit = chain.take(message, |label| {
                handler = match handlers.get(&label.ty()).or_else(|| handlers.get(&None)) {
                    Some(handler) if handler.mutable && label.is_shared() => Err(Reason::NotMutable),
                    found => found.ok_or(Reason::NoHandler),
                };
                handler.is_ok()
            });
            match (exit, handler) {
                (Some(exit), Ok(handler)) if chain.hand_out(message, exit) => {
                    progress.extracted += 1;
                    progress.handled += 1;
                    return chain.header.timed(message, &handler.call).map(|()| true);
                }
                (Some(_), Err(reason)) if chain.header.on_dequeue(message) => {
                    progress.extracted += 1;
                    chain.header.drop_message(message, reason);
                    return Ok(true);
                }
                (Some(_), _) => {}
                (None, _) if insists && !chain.is_empty() => backoff.snooze(),
                (None, _) => return if chain.is_drained() { self.retire(progress) } else { Ok(false) },
            }
        }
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
        self.sends.drain(..).for_each(|(mut message, _)| self.chain.header.drop_message(&mut message, Reason::Closed));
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
