//! What the calling thread is in the middle of: whom it works for, whether it may wait, how deep it has recursed.
//!
//! Invariant: frames and lists of deferred tasks lie on the thread's own stack, and each is unlinked before its stack
//! frame ends.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ptr::{self, null};

use super::nesting::Nesting;
use super::running::{NO_RECORD, Record};
use super::sharded::MOST_SHARDS;
use super::simulation::FiberLink;
use super::{AdaptiveSpin, BatchDelay, Cause, StopSignal};
use crate::error::Status;
use crate::sys::WaitHook;
use crate::sys::clock::Deadline;

/// The most forwarding steps, one inside another, that a message may take.
pub const MAX_HOPS: u32 = 32;
const MAX_RECURSION: u32 = 16;

/// Something that a thread works for during a call: an agent, a coop, a pool, an environment.
pub trait Scope {
    /// Whether the object at this address cannot end, or cannot go on, until the thread leaves this scope.
    fn holds_up(&self, address: usize) -> bool;

    /// What interrupts the thread's waits. With `None`, the enclosing scope decides.
    fn stop_signal(&self) -> Option<&StopSignal> {
        None
    }

    /// Whether the thread works for something that is part of a stop. With `None`, the enclosing scope decides.
    fn is_stopping(&self) -> Option<bool> {
        None
    }

    /// Whether the thread destroys what a coop's agents have left behind.
    fn is_final_stage(&self) -> bool {
        false
    }

    /// What has led to this work, during a stop.
    fn cause(&self) -> Option<&Cause> {
        None
    }

    /// The C handle of the agent whose callback this is.
    fn agent_handle(&self) -> Option<*const ()> {
        None
    }

    /// For a scope that a higher module has to recognise.
    fn as_any(&self) -> Option<&dyn std::any::Any> {
        None
    }

    /// The thread is about to wait, and should first give away work that only it would do.
    fn before_blocking(&self) {}
}

/// How a `Scope` names an object.
#[inline(always)]
pub fn address_of<T: ?Sized>(object: &T) -> usize {
    ptr::from_ref(object).addr()
}

/// The access that a frame has to the state of its scope, which is then a mailbox. Only the kernel can grant one.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Role {
    Exclusive,
    Shared,
    /// No access.
    Serving,
}

struct Frame<'a> {
    scope: &'a dyn Scope,
    role: Role,
    outer: *const Frame<'static>,
}

type Deferred = RefCell<VecDeque<Box<dyn FnOnce()>>>;

/// It has no destructor, so the library works while a thread exits.
pub struct Context {
    innermost: Cell<*const Frame<'static>>,
    /// The depth of `without_deep_recursion`, and its innermost call's list.
    recursion: Cell<(u32, *const Deferred)>,
    send_deadline: Cell<Deadline>,
    wait_hook: Cell<Option<WaitHook>>,
    pub(super) spin: AdaptiveSpin,
    /// The address of the mailbox whose backlog this thread took last, and the delay for it.
    pub stream: (Cell<usize>, BatchDelay),
    /// Which of a pool's workers this thread is. Only a `ThreadBound` tells whether it is one of a given pool's.
    pub worker: Cell<Option<usize>>,
    /// 0 until `thread_number` is first called.
    number: Cell<usize>,
    pub hops: Nesting,
    /// Hooks are counted apart from hops, so that they hear of the messages that ran out of those.
    pub hooks: Nesting,
    hook_call: Cell<*const HookCall>,
    pub is_in_tracer: Cell<bool>,
    /// How many callbacks have returned `Closed`, which is no failure, but is no success to a durable queue either.
    pub closed_callbacks: Cell<u32>,
    pub(super) record: Cell<&'static Record>,
    /// Null on the thread's own stack.
    pub(super) fiber: Cell<*const FiberLink>,
}

thread_local! {
    static CONTEXT: Context = const { Context::new() };
}

impl Context {
    const fn new() -> Context {
        Context {
            innermost: Cell::new(null()),
            recursion: Cell::new((0, null())),
            send_deadline: Cell::new(Deadline::NEVER),
            wait_hook: Cell::new(None),
            spin: AdaptiveSpin::new(),
            stream: (Cell::new(0), BatchDelay::new()),
            worker: Cell::new(None),
            number: Cell::new(0),
            hops: Nesting::new(),
            hooks: Nesting::new(),
            hook_call: Cell::new(null()),
            is_in_tracer: Cell::new(false),
            closed_callbacks: Cell::new(0),
            record: Cell::new(&NO_RECORD),
            fiber: Cell::new(null()),
        }
    }

    /// That of a thread which is in no call yet, and uses the calling thread's shards.
    pub(super) fn for_fiber(record: &'static Record) -> Context {
        Context { number: Cell::new(number_like(thread_number())), record: Cell::new(record), ..Context::new() }
    }

    /// Swaps the calling thread's context with `other`.
    ///
    /// # Safety
    /// Until they are swapped back, the thread runs only on the stack that `other` belongs to.
    pub(super) unsafe fn exchange(other: &mut Context) {
        // SAFETY: every field is a cell, and the references into it are on the stack that is not running.
        Context::with(|own| unsafe { ptr::swap(ptr::from_ref(own).cast_mut(), other) });
    }

    /// Finding the context costs a call in a shared library, so a loop should do it once.
    #[inline(always)]
    pub fn with<R>(body: impl FnOnce(&Context) -> R) -> R {
        // SAFETY: the context has no destructor, so it lasts as long as this thread, which `body` cannot leave. Calling
        // `body` out here lets it be inlined.
        body(unsafe { &*CONTEXT.with(ptr::from_ref) })
    }

    #[inline(always)]
    pub(super) fn enter_as<R>(&self, scope: &dyn Scope, role: Role, body: impl FnOnce() -> R) -> R {
        let frame = Frame { scope, role, outer: self.innermost.get() };
        with_value(&self.innermost, ptr::from_ref(&frame).cast(), body)
    }

    /// Asks each enclosing frame, innermost first, until one answers.
    #[inline]
    pub fn find_frame<R>(&self, mut ask: impl FnMut(&dyn Scope, Role) -> Option<R>) -> Option<R> {
        let mut next = self.innermost.get();
        // SAFETY: a linked frame is further down this thread's stack, so it outlasts this call.
        while let Some(frame) = unsafe { next.as_ref() } {
            if let Some(answer) = ask(frame.scope, frame.role) {
                return Some(answer);
            }
            next = frame.outer;
        }
        None
    }

    pub(super) fn wait_hook_period(&self) -> Option<u64> {
        self.wait_hook.get().map(|hook| hook.period)
    }
}

/// Runs `body` with `cell` set to `value`, and puts it back as it was, also when unwinding.
#[inline(always)]
pub fn with_value<T: Copy, R>(cell: &Cell<T>, value: T, body: impl FnOnce() -> R) -> R {
    struct Restore<'a, T: Copy>(&'a Cell<T>, T);

    impl<T: Copy> Drop for Restore<'_, T> {
        #[inline]
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    let _restore = Restore(cell, cell.replace(value));
    body()
}

#[inline(always)]
pub fn enter<R>(scope: &dyn Scope, body: impl FnOnce() -> R) -> R {
    Context::with(|context| context.enter_as(scope, Role::Serving, body))
}

/// Asks each enclosing scope, innermost first, until one answers.
#[inline]
pub fn find<R>(mut ask: impl FnMut(&dyn Scope) -> Option<R>) -> Option<R> {
    Context::with(|context| context.find_frame(|scope, _| ask(scope)))
}

/// Whether the calling thread is in any scope, so in some callback or on one of the library's threads.
pub fn is_in_scope() -> bool {
    find(|_| Some(())).is_some()
}

/// Whether `object` cannot end, or cannot go on, while the calling thread waits.
pub fn holds_up<T: ?Sized>(object: &T) -> bool {
    find(|scope| scope.holds_up(address_of(object)).then_some(())).is_some()
}

/// Whether the calling thread is inside a stop, and so may send to agents that are draining.
pub fn is_stopping() -> bool {
    find(|scope| scope.is_stopping()) == Some(true)
}

/// Lends `body` the signal that interrupts this thread's waits.
pub fn with_stop_signal<R>(body: impl FnOnce(Option<&StopSignal>) -> R) -> R {
    let mut body = Some(body);
    let mut lend = |signal: Option<&StopSignal>| body.take().expect("it is called once")(signal);
    find(|scope| scope.stop_signal().map(|signal| lend(Some(signal)))).unwrap_or_else(|| lend(None))
}

pub(super) fn before_blocking() {
    find(|scope| {
        scope.before_blocking();
        None::<()>
    });
}

/// Threads are numbered as they first ask, which spreads them evenly over the shards of a structure.
#[inline]
pub fn thread_number() -> usize {
    static NUMBERED: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    Context::with(|context| {
        if context.number.get() == 0 {
            // Relaxed: any number will do.
            context.number.set(NUMBERED.fetch_add(1, super::Relaxed) + 1);
        }
        context.number.get()
    })
}

/// A number that no thread has, which picks the same shards as `other`.
fn number_like(other: usize) -> usize {
    static NUMBERED: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(usize::MAX / MOST_SHARDS);
    // Relaxed: any number will do. These count down, and so never meet the others.
    NUMBERED.fetch_sub(1, super::Relaxed) * MOST_SHARDS + other % MOST_SHARDS
}

/// For a thread that has just started.
pub(super) fn share_shards_with(other_thread: usize) {
    Context::with(|context| context.number.set(number_like(other_thread)));
}

/// When a wait that begins now should call the wait hook again.
pub(super) fn next_wait_hook_call() -> Deadline {
    Context::with(Context::wait_hook_period).map_or(Deadline::NEVER, Deadline::after)
}

/// The address of the fiber that the caller runs on, or 0 on a thread's own stack.
pub fn fiber_address() -> usize {
    Context::with(|context| context.fiber.get().addr())
}

pub fn set_wait_hook(hook: Option<WaitHook>) {
    Context::with(|context| context.wait_hook.set(hook));
}

/// Fails with `Interrupted` if the hook wants the wait to end.
#[inline]
pub fn call_wait_hook() -> Result<(), Status> {
    match Context::with(|context| context.wait_hook.get()) {
        Some(hook) if hook.interrupts() => Err(Status::Interrupted),
        _ => Ok(()),
    }
}

/// The latest time until which a send may wait for room, whatever its limit allows.
pub fn send_deadline() -> Deadline {
    Context::with(|context| context.send_deadline.get())
}

pub fn with_send_deadline<R>(deadline: Deadline, body: impl FnOnce() -> R) -> R {
    Context::with(|context| with_value(&context.send_deadline, deadline.min(context.send_deadline.get()), body))
}

/// For where a send must not wait at all: on the timer thread, in a redirect, or by request.
pub fn without_waiting<R>(body: impl FnOnce() -> R) -> R {
    with_send_deadline(Deadline(0), body)
}

/// Inside `without_waiting`, for a send that waits with no thread: `may_wait` holds again, but any real wait is over at once.
#[cold]
pub fn with_passed_deadline<R>(body: impl FnOnce() -> R) -> R {
    Context::with(|context| with_value(&context.send_deadline, Deadline(1), body))
}

pub fn may_wait() -> bool {
    send_deadline() != Deadline(0)
}

/// Runs one forwarding step, that of the object `step`, or returns `None` if the message is in a loop.
#[inline]
pub fn hop<T: ?Sized, R>(step: &T, body: impl FnOnce() -> R) -> Option<R> {
    Context::with(|context| context.hops.step(address_of(step), body))
}

/// Runs a handler that a send led to on the same thread. What it sends starts a new path.
pub fn with_no_hops<R>(body: impl FnOnce() -> R) -> R {
    Context::with(|context| context.hops.restart(body))
}

/// How many more calls of the dead-letter hook may send, among all that follow from one dead letter by way of what the
/// hook sends. Relaxed: it guards no data.
pub type HookBudget = std::sync::Arc<std::sync::atomic::AtomicI32>;

struct HookCall {
    budget: HookBudget,
    has_sent: Cell<bool>,
}

/// Runs a dead-letter hook.
pub fn with_hook_budget<R>(budget: HookBudget, body: impl FnOnce() -> R) -> R {
    let call = HookCall { budget, has_sent: Cell::new(false) };
    Context::with(|context| with_value(&context.hook_call, &call, body))
}

/// For a send: the budget of the dead-letter hook that this thread is in. The first send of each call is charged to it.
#[inline]
pub fn hook_budget() -> Option<HookBudget> {
    Context::with(|context| {
        // SAFETY: the pointer is null, or is to a local of `with_hook_budget` further down this thread's stack.
        let call = unsafe { context.hook_call.get().as_ref() }?;
        if !call.has_sent.replace(true) {
            call.budget.fetch_sub(1, super::Relaxed);
        }
        Some(call.budget.clone())
    })
}

/// Drops a value whose destructor may release handles, and so lead to any number of others.
#[inline]
pub fn drop_without_recursion<T: 'static>(value: T) {
    without_deep_recursion(move || drop(value));
}

/// Runs `task` now or, if too many such calls enclose this one, just before the innermost of them returns. So a long
/// chain of destructors, or of handlers that run on the spot, needs only a short stack.
#[inline]
pub fn without_deep_recursion(task: impl FnOnce() + 'static) {
    Context::with(|context| {
        let (depth, enclosing) = context.recursion.get();
        if depth >= MAX_RECURSION {
            // SAFETY: the depth is not 0, so the list belongs to a call further down this thread's stack.
            return unsafe { &*enclosing }.borrow_mut().push_back(Box::new(task));
        }
        let deferred = Deferred::default();
        let next = || deferred.borrow_mut().pop_front();
        with_value(&context.recursion, (depth + 1, &raw const deferred), || {
            task();
            while let Some(task) = next() {
                task();
            }
        });
    });
}
