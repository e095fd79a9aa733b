//! A second stack for the calling thread, on which one job at a time runs and may be suspended.
//!
//! Invariants:
//! - A job that is suspended is resumed only by the thread that began it, because its frames may refer to that thread's
//!   variables. Its stack is leaked if it is never resumed.
//! - Each stack has its own `Context` and its own C++ exceptions, which are exchanged with the thread's at each switch.
//!   So a frame is only ever linked to frames on its own stack.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, Yielder};
use crossbeam_utils::atomic::AtomicCell;

use super::{Job, Simulation};
use crate::sync::context::{self, Context};
use crate::sync::running::SecondRecord;
use crate::sys::stack_switch::{self, Bounds, Exceptions, Switch};
use crate::sys::thread::DEFAULT_STACK;

/// A job to begin, or with `None` the order to go on: with the suspended job, or else to the fiber's end.
type Input = Option<(Arc<Simulation>, Arc<dyn Job>)>;

/// Mapping a stack takes longer than a small test does, and an exploration runs thousands.
static SPARE_STACK: AtomicCell<Option<Box<DefaultStack>>> = AtomicCell::new(None);

/// What the code on a fiber needs to leave it. It lies at the bottom of the fiber's stack.
pub struct FiberLink {
    /// It yields whether a job is suspended.
    yielder: *const Yielder<Input, bool>,
    parent: Cell<Bounds>,
}

impl FiberLink {
    fn leave(&self, is_suspended: bool) -> Input {
        let switch = Switch::begin(self.parent.get());
        // SAFETY: the yielder outlasts the coroutine's body, which owns this link and is running on this stack.
        let input = unsafe { &*self.yielder }.suspend(is_suspended);
        self.parent.set(switch.finish());
        input
    }
}

pub struct Fiber {
    coroutine: ManuallyDrop<Coroutine<Input, bool, ()>>,
    bounds: Bounds,
    context: Box<Context>,
    _record: SecondRecord,
    exceptions: Exceptions,
    /// The number of the thread that made it.
    maker: usize,
    /// The number of the thread whose job is suspended.
    suspended_on: Option<usize>,
}

// SAFETY: between jobs its stack holds only the link, and its context no frame. Only `resume` touches a suspended job,
// and checks the thread.
unsafe impl Send for Fiber {}

impl Fiber {
    /// `None` if there is no memory for it, or stacks are not switched on this system.
    pub fn new() -> Option<Fiber> {
        if !stack_switch::IS_SUPPORTED {
            return None;
        }
        let stack = SPARE_STACK.take().map(|spare| *spare).or_else(|| DefaultStack::new(DEFAULT_STACK).ok())?;
        let bounds = Bounds::new(stack.limit().get(), stack.base().get());
        let coroutine = Coroutine::with_stack(stack, |yielder, mut input: Input| {
            let link = FiberLink { yielder, parent: Cell::new(Switch::FIRST.finish()) };
            while let Some((simulation, job)) = input {
                run_linked(&link, simulation, job);
                input = link.leave(false);
            }
            Switch::begin_last(link.parent.get());
        });
        let record = SecondRecord::take();
        let context = Box::new(Context::for_fiber(record.get()));
        Some(Fiber {
            coroutine: ManuallyDrop::new(coroutine),
            bounds,
            context,
            _record: record,
            exceptions: Exceptions::default(),
            maker: context::thread_number(),
            suspended_on: None,
        })
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended_on.is_some()
    }

    /// Returns when the job has ended or is suspended.
    pub fn run(&mut self, simulation: &Arc<Simulation>, job: Arc<dyn Job>) {
        assert!(!self.is_suspended(), "a fiber runs one job at a time");
        self.switch(Some((simulation.clone(), job)));
    }

    pub fn resume(&mut self) {
        assert_eq!(self.suspended_on, Some(context::thread_number()), "only its own thread resumes a job");
        self.switch(None);
    }

    /// From a job on a fiber: returns from the innermost `run` or `resume`, until the next `resume`.
    pub fn suspend() {
        let link = Context::with(|context| context.fiber.get());
        // SAFETY: the context is that of the stack that this runs on, so the link is null or further down that stack.
        unsafe { link.as_ref() }.expect("only a job on a fiber suspends").leave(true);
    }

    fn switch(&mut self, input: Input) {
        self.exchange();
        let switch = Switch::begin(self.bounds);
        let is_suspended = self.coroutine.resume(input).as_yield() == Some(true);
        switch.finish();
        self.exchange();
        self.suspended_on = is_suspended.then(context::thread_number);
    }

    fn exchange(&mut self) {
        // SAFETY: each exchange is followed or preceded by the switch to the stack that these belong to.
        unsafe {
            Context::exchange(&mut self.context);
            self.exceptions.exchange();
        }
    }
}

/// It is not inlined, so that no address of one thread's variables is kept for a job on another.
#[inline(never)]
fn run_linked(link: &FiberLink, simulation: Arc<Simulation>, job: Arc<dyn Job>) {
    Context::with(|context| context::with_value(&context.fiber, link, || simulation.run(job)));
}

impl Drop for Fiber {
    fn drop(&mut self) {
        if self.is_suspended() {
            return;
        }
        if cfg!(instrumented_for_threads) && self.maker != context::thread_number() {
            // SAFETY: no frame on it has anything to drop. Returning from them would unbalance the sanitizer's record of
            // this thread's calls.
            unsafe { self.coroutine.force_reset() };
        } else if self.coroutine.started() && !self.coroutine.done() {
            self.switch(None);
        }
        // SAFETY: it is not used again.
        let coroutine = unsafe { ManuallyDrop::take(&mut self.coroutine) };
        if coroutine.done() {
            SPARE_STACK.store(Some(Box::new(coroutine.into_stack())));
        }
    }
}
