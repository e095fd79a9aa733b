//! The numbers by which a dispatcher with one FIFO orders its agents' demands.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::code::{Code, Kind};
use super::data::{Agent, Demand, REORDERS};
use crate::message::Envelope;
use crate::sync::{AtomicUsize, Release};

/// Leaves the lower half to the demands that go ahead of every message.
const FIRST_MESSAGE: u64 = 1 << 63;

fn next_number() -> u64 {
    // Relaxed: of two sends of which one happens before the other, the first gets the lower number.
    static NEXT: AtomicU64 = AtomicU64::new(FIRST_MESSAGE);
    NEXT.fetch_add(1, Relaxed)
}

pub(super) fn number(code: Code, message: &mut Envelope) {
    if code.kind() == Kind::Message && !message.is_empty() {
        message.metadata_mut().sequence = next_number();
    }
}

impl Agent {
    fn scheduling_senders(&self) -> Option<&AtomicUsize> {
        self.executor_ref()?.executor.scheduling_senders()
    }

    pub(super) fn begin_scheduling(&self) {
        if let Some(count) = self.scheduling_senders() {
            // Relaxed: the mailbox's lock orders this before any later send to it.
            count.fetch_add(1, crate::sync::Relaxed);
        }
    }

    pub(super) fn end_scheduling(&self) {
        if let Some(count) = self.scheduling_senders() {
            // Release: pairs with the worker's load.
            count.fetch_sub(1, Release);
        }
    }
}

impl Demand {
    /// Its place in the dispatcher's FIFO. Ask once, when it has been released.
    pub fn sequence(&self) -> u64 {
        let (code, agent) = (Code(self.code()), self.agent());
        match (code.kind(), self.message().metadata()) {
            (Kind::Message, Some(metadata)) if metadata.sequence != 0 && !code.goes_first() => metadata.sequence,
            (Kind::Start, _) => next_number() - FIRST_MESSAGE,
            // The library's own job has no number, and must not make the messages behind it late. It can come back no
            // sooner than one of those has run, unless they are held back.
            (Kind::System, _) if !code.goes_first() && !agent.is(REORDERS) && agent.leader().depth().0 != 0 => {
                next_number() - FIRST_MESSAGE
            }
            _ => next_number(),
        }
    }
}
