//! Who may change an agent: one thread at a time while it is a draft, and afterwards only its own exclusive jobs.

use super::behaviour::Behaviour;
use super::data::{Access, Agent, Exclusive, INACTIVE};
use crate::error::{Error, Result, Status};

/// What a caller wants of an agent, for the text of a refusal.
#[derive(Clone, Copy)]
pub(super) enum Intent {
    Change,
    Wait,
}

impl Agent {
    pub fn edit<R>(&self, change: impl FnOnce(&Exclusive) -> Result<R>) -> Result<R> {
        self.edit_for(Intent::Change, change)
    }

    /// For a call that begins a wait or a task.
    #[inline(always)]
    pub fn edit_tasks<R>(&self, change: impl FnOnce(&Exclusive) -> Result<R>) -> Result<R> {
        self.edit_for(Intent::Wait, change)
    }

    #[inline]
    fn edit_for<R>(&self, intent: Intent, change: impl FnOnce(&Exclusive) -> Result<R>) -> Result<R> {
        self.with_access(|access| match access {
            Some(Access::Exclusive(access)) => change(&access),
            Some(Access::Shared(_)) => Err(self.refusal(
                intent,
                Status::WrongContext,
                ["a thread-safe handler cannot change its agent", "a thread-safe handler cannot begin one"],
            )),
            None => self.edit_draft(intent, change),
        })
    }

    /// There is a cause for each intent. The exports that change an agent add its name themselves.
    #[cold]
    fn refusal(&self, intent: Intent, status: Status, [of_change, of_wait]: [&str; 2]) -> Error {
        match intent {
            Intent::Change => status.because(of_change),
            Intent::Wait => {
                status.because(format_args!("a wait or task of {} cannot begin: {of_wait}", self.subject()))
            }
        }
    }

    pub(super) fn edit_draft<R>(&self, intent: Intent, change: impl FnOnce(&Exclusive) -> Result<R>) -> Result<R> {
        let _keep_alive =
            self.keep_alive().map_err(|_| self.refusal(intent, Status::Closed, ["the agent has ended"; 2]))?;
        let has_started = || self.is_sealed() || self.is_closed();
        let define = |access: &Exclusive| {
            let result = change(access);
            access.apply_pending();
            result
        };
        match if has_started() { None } else { self.define(define) } {
            Some(result) => result,
            None if has_started() => Err(self.refusal(
                intent,
                Status::WrongContext,
                [
                    "the agent's coop has started, so only its own handlers may change it or ask for its state",
                    "its coop has started, so only its own handlers and tasks may begin one; use the calling agent's \
                     handle, or spawn a task",
                ],
            )),
            None => Err(self.refusal(intent, Status::WrongContext, ["another call is defining this agent"; 2])),
        }
    }

    /// Lets any of the agent's own handlers, or whoever defines it, read the behaviour. `read` must run no user code.
    pub(super) fn inspect<R>(&self, read: impl FnOnce(&Behaviour) -> Result<R>) -> Result<R> {
        self.with_access(|access| match access {
            Some(access) => access.read(read),
            None => self.edit_draft(Intent::Change, |access| access.with(|behaviour| read(behaviour))),
        })
    }
}

impl Exclusive<'_> {
    /// Leaves every state, subscription and filter for good. The agent stays in its coop, and still gets its finish.
    pub fn deactivate(&self) {
        self.leave_states();
        self.mailbox().set(INACTIVE);
        self.unsubscribe_from_all();
        self.update_deferred_types();
        self.mailbox().remove_filters();
    }

    pub(super) fn check_is_active(&self) -> Result {
        if self.mailbox().is(INACTIVE) { Err(Status::WrongContext.because("the agent is deactivated")) } else { Ok(()) }
    }
}
