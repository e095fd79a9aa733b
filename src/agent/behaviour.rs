//! What an agent does, and the right to change it.
//!
//! Invariant: no reference into the behaviour is held while user code runs, because that code may change it.

use std::marker::PhantomData;
use std::sync::Arc;

use super::handler::Handler;
use super::quota::Limits;
use super::states::States;
use super::subscriptions::{Links, Table};
use super::{Agent, CLOSED, EDITING, INACTIVE, LIVE};
use crate::error::{Result, Status};
use crate::sync::Release;
use crate::sync::context::{self, Role};

/// An agent's first and last handlers, and the user data that goes with them.
pub trait Lifecycle: Send {
    fn start(&self) -> Result;
    fn finish(&self) -> Result;
    fn has_start(&self) -> bool;
    fn has_finish(&self) -> bool;
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Behaviour {
    pub table: Table,
    pub more: Option<Box<More>>,
    /// Dropped last, because the handlers may use its user data.
    lifecycle: Option<Box<dyn Lifecycle>>,
}

/// What an agent with a few handlers on its direct mbox does not pay for.
#[derive(Default)]
pub(super) struct More {
    pub links: Links,
    pub states: States,
    /// Unsubscribed handlers, one of which may be running.
    pub retired: Vec<Handler>,
    /// The worker's way to them, which passes no cache line that senders write.
    pub limits: Option<Arc<Limits>>,
}

impl Behaviour {
    pub fn new(lifecycle: Option<Box<dyn Lifecycle>>) -> Behaviour {
        Behaviour { lifecycle, ..Behaviour::default() }
    }

    pub fn has_start(&self) -> bool {
        self.lifecycle.as_ref().is_some_and(|lifecycle| lifecycle.has_start())
    }

    /// Leaving the states is part of finish.
    pub fn has_finish(&self) -> bool {
        self.lifecycle.as_ref().is_some_and(|lifecycle| lifecycle.has_finish()) || self.all_states().len() > 1
    }

    pub fn more(&mut self) -> &mut More {
        self.more.get_or_insert_default()
    }

    /// For an agent that has one.
    #[inline]
    pub fn limits(&self) -> &Limits {
        self.more.as_ref().and_then(|more| more.limits.as_deref()).expect("the agent has a limit")
    }

    pub fn dismantle(self, agent: &Agent) {
        if let Some(more) = &self.more {
            more.links.cut_all(agent);
        }
    }
}

/// Proof that the calling thread is the only one in the agent.
pub struct Editor<'a> {
    pub(super) agent: &'a Agent,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl<'a> Editor<'a> {
    /// # Safety
    /// The calling thread has the agent's exclusive demand, or has set `EDITING` on a draft.
    #[inline]
    pub(super) unsafe fn assume(agent: &'a Agent) -> Editor<'a> {
        Editor { agent, stays_on_its_thread: PhantomData }
    }

    /// `change` must run no user code, and so drop no callback.
    #[inline]
    pub(super) fn with<R>(&self, change: impl FnOnce(&mut Behaviour) -> R) -> R {
        // SAFETY: no other thread is in the agent, and with no user code there is no second borrow on this one.
        change(unsafe { &mut *self.agent.behaviour.get() })
    }

    pub(super) fn start(&self) {
        self.call_lifecycle(|lifecycle| lifecycle.start());
    }

    pub(super) fn finish(&self) {
        self.call_lifecycle(|lifecycle| lifecycle.finish());
        self.leave_states();
    }

    /// Leaves every state, subscription and filter for good. The agent stays in its coop, and still gets its finish.
    pub fn deactivate(&self) {
        self.leave_states();
        self.agent.raise(INACTIVE);
        self.unsubscribe_from_all();
        self.agent.remove_filters();
    }

    pub(super) fn check_is_active(&self) -> Result {
        if self.agent.has(INACTIVE) { Err(Status::WrongContext.because("the agent is deactivated")) } else { Ok(()) }
    }

    fn call_lifecycle(&self, call: impl FnOnce(&dyn Lifecycle) -> Result) {
        if let Some(lifecycle) = self.with(|behaviour| behaviour.lifecycle.take()) {
            self.agent.check(None, call(&*lifecycle));
            self.with(|behaviour| behaviour.lifecycle = Some(lifecycle));
        }
    }

    /// Destroys the handlers that were unsubscribed, now that none of them is running.
    #[inline(always)]
    pub(super) fn tidy(&self) {
        if self.with(|behaviour| behaviour.more.as_ref().is_some_and(|more| !more.retired.is_empty())) {
            self.destroy_retired();
        }
    }

    #[cold]
    fn destroy_retired(&self) {
        while let Some(handler) = self.with(|behaviour| behaviour.more.as_mut()?.retired.pop()) {
            drop(handler);
        }
    }
}

impl Agent {
    /// Lends an editor to the agent's own exclusive handlers, and to one thread at a time while it is a draft.
    pub fn edit<R>(&self, change: impl FnOnce(&Editor) -> Result<R>) -> Result<R> {
        match self.role_of_this_thread() {
            // SAFETY: that role is given only where an editor may be assumed.
            Some(Role::Exclusive) => change(&unsafe { Editor::assume(self) }),
            Some(Role::Shared) => Err(Status::WrongContext.because("a thread-safe handler cannot change its agent")),
            _ => self.edit_draft(change),
        }
    }

    fn edit_draft<R>(&self, change: impl FnOnce(&Editor) -> Result<R>) -> Result<R> {
        let _pin = self.pin().ok_or_else(|| Status::Closed.because("the agent has ended"))?;
        let before = self.raise(EDITING);
        if before & EDITING != 0 && before & LIVE == 0 {
            return Err(Status::WrongContext.because("another call is defining this agent"));
        }
        if before & (LIVE | CLOSED) != 0 {
            // The flag stays set, and means nothing any more.
            let cause = "the agent's coop has started, so only its own handlers may change it or ask for its state";
            return Err(Status::WrongContext.because(cause));
        }
        // SAFETY: this thread set the flag on a draft, and `seal` fails while it is set.
        let editor = unsafe { Editor::assume(self) };
        let result = super::execute::enter_as(self, Role::Exclusive, || {
            let result = change(&editor);
            editor.tidy();
            result
        });
        // Release: pairs with the next `raise`.
        self.flags.fetch_and(!EDITING, Release);
        result
    }

    /// Lets any of the agent's own handlers, or whoever defines it, read the behaviour. `read` must run no user code.
    pub(super) fn inspect<R>(&self, read: impl FnOnce(&Behaviour) -> Result<R>) -> Result<R> {
        match self.role_of_this_thread() {
            // SAFETY: a demand of this agent is out on this thread.
            Some(Role::Shared) => read(unsafe { self.behaviour() }),
            _ => self.edit(|editor| editor.with(|behaviour| read(behaviour))),
        }
    }

    /// # Safety
    /// No other thread has an editor, and the reference is gone before any user code runs.
    #[inline]
    pub(super) unsafe fn behaviour(&self) -> &Behaviour {
        // SAFETY: as the caller promises.
        unsafe { &*self.behaviour.get() }
    }

    fn role_of_this_thread(&self) -> Option<Role> {
        context::Context::with(|context| {
            context.find_frame(|scope, role| std::ptr::addr_eq(scope, self).then_some(role))
        })
    }
}
