//! How much of an import may be in the process.
//!
//! Invariant: a message counts from its arrival until its last envelope is gone, wherever that has been forwarded. So a
//! mailbox with no limit does not let the network fill the memory.
//!
//! The import's task counts what is taken, and the messages count what is returned. The task reads their count only when
//! it seems to run short, so the two threads seldom share a cache line.

use std::sync::Arc;

use super::intake::Intake;
use crate::sync::{AtomicUsize, Relaxed};

/// How many references to the intake are made at a time, as the messages' threads write that count too.
const REFERENCES_AHEAD: usize = 64;

/// The counts wrap round.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub messages: usize,
    pub bytes: usize,
}

/// Relaxed: they guard no data, and the task looks again in any case.
#[derive(Default)]
pub struct Returned {
    messages: AtomicUsize,
    bytes: AtomicUsize,
}

pub struct Budget {
    intake: Arc<Intake>,
    most: Amount,
    taken: Amount,
    /// As of the last look.
    returned: Amount,
    references: Vec<Arc<Intake>>,
}

impl Budget {
    pub fn new(intake: Arc<Intake>, most: Amount) -> Budget {
        Budget { intake, most, taken: Amount::default(), returned: Amount::default(), references: Vec::new() }
    }

    /// How many of `wanted` messages of this size may come in. One may overshoot the bytes, or a large one would never pass.
    #[inline]
    pub fn room_for(&mut self, wanted: usize, size: usize) -> usize {
        if self.known_room(size) < wanted {
            let Returned { messages, bytes } = &self.intake.returned;
            self.returned = Amount { messages: messages.load(Relaxed), bytes: bytes.load(Relaxed) };
        }
        self.known_room(size).min(wanted)
    }

    #[inline]
    fn known_room(&self, size: usize) -> usize {
        let bytes = self.most.bytes.saturating_sub(self.taken.bytes.wrapping_sub(self.returned.bytes));
        let messages = self.most.messages.saturating_sub(self.taken.messages.wrapping_sub(self.returned.messages));
        if messages.saturating_mul(size.max(1)) <= bytes { messages } else { messages.min(fitting(bytes, size)) }
    }

    #[inline]
    pub fn take(&mut self, messages: usize, size_of_each: usize) -> Slots {
        let amount = Amount { messages, bytes: messages.saturating_mul(size_of_each) };
        self.taken.messages = self.taken.messages.wrapping_add(amount.messages);
        self.taken.bytes = self.taken.bytes.wrapping_add(amount.bytes);
        if self.references.is_empty() {
            self.references.resize(REFERENCES_AHEAD, self.intake.clone());
        }
        Slots { intake: self.references.pop().expect("it has been filled"), amount }
    }
}

fn fitting(free_bytes: usize, size: usize) -> usize {
    if free_bytes == 0 { 0 } else { (free_bytes / size.max(1)).max(1) }
}

/// A part of an import's budget.
pub struct Slots {
    pub intake: Arc<Intake>,
    amount: Amount,
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.intake.returned.messages.fetch_add(self.amount.messages, Relaxed);
        self.intake.returned.bytes.fetch_add(self.amount.bytes, Relaxed);
        self.intake.on_room();
    }
}
