//! Who may change an agent: one thread at a time while it is a draft, and afterwards only its own exclusive jobs.

use super::behaviour::Behaviour;
use super::data::{Access, Agent, Exclusive, INACTIVE};
use crate::error::{Result, Status};

impl Agent {
    pub fn edit<R>(&self, change: impl FnOnce(&Exclusive) -> Result<R>) -> Result<R> {
        self.with_access(|access| match access {
            Some(Access::Exclusive(access)) => change(&access),
            Some(Access::Shared(_)) => {
                Err(Status::WrongContext.because("a thread-safe handler cannot change its agent"))
            }
            None => self.edit_draft(change),
        })
    }

    pub(super) fn edit_draft<R>(&self, change: impl FnOnce(&Exclusive) -> Result<R>) -> Result<R> {
        let _keep_alive = self.keep_alive().map_err(|_| Status::Closed.because("the agent has ended"))?;
        let has_started = || self.is_sealed() || self.is_closed();
        let define = |access: &Exclusive| {
            let result = change(access);
            access.apply_pending();
            result
        };
        match if has_started() { None } else { self.define(define) } {
            Some(result) => result,
            None if has_started() => Err(Status::WrongContext
                .because("the agent's coop has started, so only its own handlers may change it or ask for its state")),
            None => Err(Status::WrongContext.because("another call is defining this agent")),
        }
    }

    /// Lets any of the agent's own handlers, or whoever defines it, read the behaviour. `read` must run no user code.
    pub(super) fn inspect<R>(&self, read: impl FnOnce(&Behaviour) -> Result<R>) -> Result<R> {
        self.with_access(|access| match access {
            Some(access) => access.read(read),
            None => self.edit_draft(|access| access.with(|behaviour| read(behaviour))),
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
