//! The rights to a mailbox's state.
//!
//! Invariant: an access exists only inside a frame of the thread's context that has its role and its mailbox's address.
//! Only this module and `permit` make such frames, so finding one proves the right.

use std::marker::PhantomData;

use super::{Actor, DEFINING, Mailbox, SEALED, SHARING};
use crate::sync::context::{self, Role, address_of};
use crate::sync::{AcqRel, Acquire, Context};

/// A whole word, because reading a byte just after a write to its neighbour stalls some processors.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(super) enum Borrow {
    None,
    ForReading,
    ForWriting,
}

/// Proof that no other thread is in the mailbox's state.
pub struct Exclusive<'a, T: Actor> {
    mailbox: &'a Mailbox<T>,
    stays_on_its_thread: PhantomData<*const ()>,
}

/// Proof that no thread changes the mailbox's state.
pub struct Shared<'a, T: Actor> {
    mailbox: &'a Mailbox<T>,
    /// In the access that a permit lends: where its job stood among the shared ones that follow one exclusive job.
    pub place: u32,
}

pub enum Access<'a, T: Actor> {
    Exclusive(Exclusive<'a, T>),
    Shared(Shared<'a, T>),
}

impl<'a, T: Actor> Exclusive<'a, T> {
    #[inline(always)]
    pub fn mailbox(&self) -> &'a Mailbox<T> {
        self.mailbox
    }

    /// Lends the state. It panics inside another such borrow, so `change` should run no user code.
    #[inline(always)]
    pub fn with<R>(&self, change: impl FnOnce(&mut T::State) -> R) -> R {
        // SAFETY: no other thread is in the state, and `borrow` keeps this one from a second reference.
        self.borrow(
            #[inline(always)]
            || change(unsafe { &mut *self.mailbox.state.for_write() }),
        )
    }

    /// Lends the handlers, which `body` may call.
    #[inline(always)]
    pub fn handlers<R>(&self, body: impl FnOnce(&T::Handlers) -> R) -> R {
        let Mailbox { handlers, handlers_borrow, .. } = self.mailbox;
        assert!(handlers_borrow.get() != Borrow::ForWriting, "the handlers are being changed");
        // SAFETY: no other thread is in the handlers, and the borrow keeps this one from changing them.
        context::with_value(
            handlers_borrow,
            Borrow::ForReading,
            #[inline(always)]
            || body(unsafe { &*handlers.for_read() }),
        )
    }

    /// Lends the handlers to be changed, or `None` while they are lent out.
    pub fn change_handlers<R>(&self, change: impl FnOnce(Option<&mut T::Handlers>) -> R) -> R {
        let Mailbox { handlers, handlers_borrow, .. } = self.mailbox;
        if handlers_borrow.get() != Borrow::None {
            return change(None);
        }
        // SAFETY: no other thread is in the handlers, and the borrow keeps this one from a second reference.
        context::with_value(handlers_borrow, Borrow::ForWriting, || change(Some(unsafe { &mut *handlers.for_write() })))
    }

    pub fn to_access(&self) -> Access<'_, T> {
        Access::Exclusive(Exclusive { ..*self })
    }

    /// Gives up the right to change anything while `body` runs.
    pub fn as_shared<R>(&self, body: impl FnOnce() -> R) -> R {
        self.borrow(|| self.handlers(|_| Context::with(|context| self.mailbox.enter_shared(context, 0, |_| body()))))
    }

    /// With true, the running job is followed by one with the code `KEPT`, ahead of all others. That does not apply to
    /// a last job, nor while the mailbox is being defined.
    #[inline]
    pub fn keep_gate(&self, keeps: bool) {
        // An access to a sealed mailbox comes from the holder of its leader's gate.
        if self.mailbox.has(SEALED) {
            self.mailbox.leader().keeps_gate.set(keeps);
        }
    }

    /// From now on the actor is asked of each job whether it may run beside others.
    pub fn allow_sharing(&self) {
        self.mailbox.leader().raise(SHARING);
    }

    #[inline(always)]
    fn borrow<R>(&self, body: impl FnOnce() -> R) -> R {
        assert!(self.mailbox.state_borrow.get() == Borrow::None, "the state is borrowed already");
        context::with_value(&self.mailbox.state_borrow, Borrow::ForWriting, body)
    }
}

impl<'a, T: Actor> Access<'a, T> {
    #[inline(always)]
    pub fn exclusive(&self) -> Option<&Exclusive<'a, T>> {
        match self {
            Access::Exclusive(exclusive) => Some(exclusive),
            Access::Shared(_) => None,
        }
    }

    /// `read` should run no user code.
    #[inline]
    pub fn read<R>(&self, read: impl FnOnce(&T::State) -> R) -> R {
        match self {
            Access::Exclusive(exclusive) => exclusive.with(|state| read(state)),
            // SAFETY: the gate shuts exclusive jobs out, or this thread's `Exclusive` counts the state as lent.
            Access::Shared(shared) => read(unsafe { &*shared.mailbox.state.for_read() }),
        }
    }

    #[inline]
    pub fn handlers<R>(&self, body: impl FnOnce(&T::Handlers) -> R) -> R {
        match self {
            Access::Exclusive(exclusive) => exclusive.handlers(body),
            // SAFETY: as in `read`.
            Access::Shared(shared) => body(unsafe { &*shared.mailbox.handlers.for_read() }),
        }
    }
}

impl<T: Actor> Mailbox<T> {
    /// Lends `body` the access that the calling thread has, if it is in a job of this mailbox or is defining it.
    pub fn with_access<R>(&self, body: impl FnOnce(Option<Access<T>>) -> R) -> R {
        let is_ours = |scope: &dyn context::Scope| address_of(scope) == address_of(self);
        let role = Context::with(|context| {
            context.find_frame(|scope, role| (role != Role::Serving && is_ours(scope)).then_some(role))
        });
        body(match role {
            Some(Role::Exclusive) => {
                Some(Access::Exclusive(Exclusive { mailbox: self, stays_on_its_thread: PhantomData }))
            }
            Some(Role::Shared) => Some(Access::Shared(Shared { mailbox: self, place: 0 })),
            _ => None,
        })
    }

    /// Opens the state of a mailbox that is not sealed. `None` if it is, or if another call has it open.
    pub fn define<R>(&self, body: impl FnOnce(&Exclusive<T>) -> R) -> Option<R> {
        struct Defining<'a, T: Actor>(&'a Mailbox<T>);

        impl<T: Actor> Drop for Defining<'_, T> {
            fn drop(&mut self) {
                self.0.lower(DEFINING);
            }
        }

        self.try_raise(DEFINING, SEALED | DEFINING).then(|| {
            let _defining = Defining(self);
            Context::with(|context| self.enter_exclusive(context, |exclusive| body(&exclusive)))
        })
    }

    /// Leaves the state to the jobs, until the last has ended. Returns false while it is being defined.
    pub fn seal(&self) -> bool {
        self.try_raise(SEALED, DEFINING)
    }

    pub fn is_sealed(&self) -> bool {
        self.has(SEALED)
    }

    fn try_raise(&self, flag: u8, unless: u8) -> bool {
        self.flags.fetch_update(AcqRel, Acquire, |flags| (flags & unless == 0).then_some(flags | flag)).is_ok()
    }

    /// For a caller that has set `DEFINING`, or holds the gate of a sealed mailbox with no shared permit out.
    #[inline(always)]
    pub(super) fn enter_exclusive<R>(&self, context: &Context, body: impl FnOnce(Exclusive<T>) -> R) -> R {
        let exclusive = Exclusive { mailbox: self, stays_on_its_thread: PhantomData };
        context.enter_as(
            self,
            Role::Exclusive,
            #[inline(always)]
            || body(exclusive),
        )
    }

    /// For a caller that has a shared permit of a sealed mailbox, or has borrowed its state.
    #[inline(always)]
    pub(super) fn enter_shared<R>(&self, context: &Context, place: u32, body: impl FnOnce(Shared<T>) -> R) -> R {
        context.enter_as(self, Role::Shared, || body(Shared { mailbox: self, place }))
    }
}

impl<T: Actor> context::Scope for Mailbox<T> {
    fn holds_up(&self, address: usize) -> bool {
        let is_executor = self.executor_ref().is_some_and(|bound| address_of(&*bound.executor) == address);
        address == address_of(self.leader()) || is_executor || self.actor.holds_up(address)
    }

    fn stop_signal(&self) -> Option<&crate::sync::StopSignal> {
        self.actor.stop_signal()
    }

    fn is_stopping(&self) -> Option<bool> {
        self.actor.is_stopping()
    }

    fn agent_handle(&self) -> Option<*const ()> {
        self.actor.agent_handle()
    }

    fn as_any(&self) -> Option<&dyn std::any::Any> {
        Some(self)
    }
}
