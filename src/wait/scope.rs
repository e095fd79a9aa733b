//! What the calling thread is in the middle of: whose handler it runs, whose worker it is, how far a message has hopped.
//!
//! Invariant: scopes form a list through the thread's own stack, innermost first, and each is unlinked before its frame
//! ends.

use std::any::Any;
use std::cell::Cell;

use super::Latch;

/// The most forwarding steps, one inside another, that a message may take.
pub const MAX_HOPS: u32 = 32;

/// Something that a thread works for: an agent, a dispatcher, a timer.
pub trait Occupant: Any {
    /// Set when the occupant's environment stops. Its address tells environments apart.
    fn stop(&self) -> &Latch;

    /// The thread is about to sleep inside the library, and should first give away work that only it would do.
    fn before_blocking(&self) {}
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Role {
    /// Runs an agent's start, finish or exclusive handler, or defines the agent.
    Exclusive,
    /// Runs an agent's thread-safe handler.
    Shared,
    /// Anything else that the occupant cannot end without.
    Serving,
}

struct Scope<'a> {
    occupant: &'a dyn Occupant,
    role: Role,
    outer: *const Scope<'static>,
}

thread_local! {
    static INNERMOST: Cell<*const Scope<'static>> = const { Cell::new(std::ptr::null()) };
    static HOPS: Cell<u32> = const { Cell::new(0) };
    static MAY_WAIT: Cell<bool> = const { Cell::new(true) };
}

/// Puts a cell back as it was, also when unwinding.
struct Restore<'a, T: Copy>(&'a Cell<T>, T);

impl<T: Copy> Drop for Restore<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

/// Runs `body` with `cell` set to `value`.
#[inline(always)]
pub fn with_value<T: Copy, R>(cell: &Cell<T>, value: T, body: impl FnOnce() -> R) -> R {
    let _restore = Restore(cell, cell.replace(value));
    body()
}

#[inline(always)]
pub fn enter<R>(occupant: &dyn Occupant, role: Role, body: impl FnOnce() -> R) -> R {
    Reusable::for_this_thread().lend(occupant, role, body)
}

/// Lets a worker enter one scope after another without looking its thread's list up each time.
pub struct Reusable {
    innermost: &'static Cell<*const Scope<'static>>,
}

impl Reusable {
    #[inline(always)]
    pub fn for_this_thread() -> Reusable {
        // SAFETY: the cell has no destructor, so it lasts as long as this thread, which a `Reusable` cannot leave.
        Reusable { innermost: unsafe { &*INNERMOST.with(std::ptr::from_ref) } }
    }

    #[inline(always)]
    pub fn lend<R>(&self, occupant: &dyn Occupant, role: Role, body: impl FnOnce() -> R) -> R {
        let scope = Scope { occupant, role, outer: self.innermost.get() };
        with_value(self.innermost, std::ptr::from_ref(&scope).cast(), body)
    }
}

/// Asks each enclosing scope, innermost first, until one answers.
pub fn find<R>(mut ask: impl FnMut(&dyn Occupant, Role) -> Option<R>) -> Option<R> {
    let mut next = INNERMOST.get();
    // SAFETY: a linked scope is in a frame below this one.
    while let Some(scope) = unsafe { next.as_ref() } {
        if let Some(answer) = ask(scope.occupant, scope.role) {
            return Some(answer);
        }
        next = scope.outer;
    }
    None
}

/// Whether the thread works for a `T` that passes `test`.
pub fn any<T: Occupant>(mut test: impl FnMut(&T, Role) -> bool) -> bool {
    find(|occupant, role| (occupant as &dyn Any).downcast_ref().filter(|found| test(found, role)).map(drop)).is_some()
}

/// Whether the thread works for the environment that `stop` belongs to.
pub fn serves(stop: &Latch) -> bool {
    find(|occupant, _| std::ptr::eq(occupant.stop(), stop).then_some(())).is_some()
}

/// Gives `wait` the latch that must interrupt it: inside a handler, the stop of that handler's environment.
pub fn interruptibly<R>(wait: impl FnOnce(Option<&Latch>) -> R) -> R {
    let stop = find(|occupant, role| (role != Role::Serving).then(|| std::ptr::from_ref(occupant.stop())));
    // SAFETY: the scope that lent the latch encloses this call.
    wait(stop.map(|stop| unsafe { &*stop }))
}

pub fn before_blocking() {
    find(|occupant, _| {
        occupant.before_blocking();
        None::<()>
    });
}

/// False where a send must not wait for room: on the timer thread, in a redirect, or by request.
pub fn may_wait() -> bool {
    MAY_WAIT.get()
}

pub fn without_waiting<R>(body: impl FnOnce() -> R) -> R {
    MAY_WAIT.with(|may_wait| with_value(may_wait, false, body))
}

/// Runs one forwarding step, or returns `None` if there are too many around it.
pub fn hop<R>(body: impl FnOnce() -> R) -> Option<R> {
    HOPS.with(|hops| nested(hops, body))
}

/// Runs `body` one level deeper, or returns `None` at the limit.
pub fn nested<R>(depth: &Cell<u32>, body: impl FnOnce() -> R) -> Option<R> {
    (depth.get() < MAX_HOPS).then(|| with_value(depth, depth.get() + 1, body))
}

/// Runs a handler that a send led to on the same thread. What it sends starts a new path.
pub fn with_no_hops<R>(body: impl FnOnce() -> R) -> R {
    HOPS.with(|hops| with_value(hops, 0, body))
}
