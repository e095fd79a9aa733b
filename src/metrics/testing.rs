//! What a test in virtual time can ask of the path of a message: to hear that a handler has ended, and to have other
//! handlers run before a send.

use super::{EXPECTING, EnvShared, PREEMPTING};
use crate::message::Type;
use crate::sync::{Context, Relaxed};

/// A handler that the test waits for.
pub struct Expected {
    /// The address of the agent's direct mbox.
    mbox: usize,
    ty: &'static Type,
    has_ended: bool,
}

impl EnvShared {
    /// Runs `body`, which can ask whether such a handler has ended since. `None` if another call is at it.
    pub fn expecting<R>(&self, mbox: usize, ty: &'static Type, body: impl FnOnce(&dyn Fn() -> bool) -> R) -> Option<R> {
        match &mut *self.expected.lock() {
            Some(_) => return None,
            vacant => *vacant = Some(Expected { mbox, ty, has_ended: false }),
        }
        self.switch(EXPECTING, true);
        let result = body(&|| self.expected.lock().as_ref().is_some_and(|expected| expected.has_ended));
        self.switch(EXPECTING, false);
        *self.expected.lock() = None;
        Some(result)
    }

    /// A handler that takes the plain path need not call it: none does while `follows_each_message`.
    #[inline]
    pub fn note_handled(&self, mbox: impl FnOnce() -> usize, ty: &'static Type) {
        if self.observing.load(Relaxed) & EXPECTING != 0
            && let Some(expected) = &mut *self.expected.lock()
        {
            expected.has_ended |= expected.ty == ty && expected.mbox == mbox();
        }
    }

    pub fn preempt_sends(&self) {
        self.switch(PREEMPTING, true);
    }

    /// Before a send. Only a handler is preempted, and not the test, a timer or a destructor.
    #[inline]
    pub fn offer_preemption(&self) {
        if self.observing.load(Relaxed) & PREEMPTING != 0
            && Context::with(|context| context.worker.get().is_some())
            && let Some(simulation) = &self.simulation
        {
            simulation.preempt();
        }
    }
}
