//! The word that goes with each job: its kind, the mbox that its message came through, and the slots that it holds.

use crate::mbox::SourceId;

/// No source id gets this high.
const SLOTS: [u64; 2] = [1 << 56, 1 << 57];
const CARRIED: u64 = 1 << 58;
const MARKER: u64 = 1 << 59;
const KIND_SHIFT: u32 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Message,
    /// Keeps the place of a message that can be evicted, and that lies elsewhere.
    Ticket,
    /// What a dispatcher gets in place of an exclusive ticket's permit.
    Proxy,
    /// The same for a thread-safe one.
    SharedProxy,
    Start,
    Finish,
    /// The finish of a life that is to be restarted. It passes the backlog, and carries the pause.
    FinishInPause,
    /// The library's own work for an agent, which passes its limits: a time limit, a reply, a pull from an mchain.
    System,
}

#[derive(Clone, Copy)]
pub struct Code(pub u64);

impl Code {
    /// A system job that only tells when those before it are done, and so needs no dispatcher.
    pub const MARKER: Code = Code(MARKER | (Kind::System as u64) << KIND_SHIFT);

    #[inline]
    pub fn of(kind: Kind) -> Code {
        Code(0).with_kind(kind)
    }

    #[inline]
    pub fn with_kind(self, kind: Kind) -> Code {
        Code(self.0 & ((1 << KIND_SHIFT) - 1) | (kind as u64) << KIND_SHIFT)
    }

    /// Notes whether the message has a slot under its type's limit, and under its mailbox's.
    #[inline]
    pub fn with_slots(self, slots: [bool; 2]) -> Code {
        Code(self.0 | (u64::from(slots[0]) * SLOTS[0]) | (u64::from(slots[1]) * SLOTS[1]))
    }

    /// For a message that an earlier life accepted, and that so has not passed this one's filter.
    pub fn carried(source: SourceId) -> Code {
        Code(source.0 | CARRIED)
    }

    pub fn is_carried(self) -> bool {
        self.0 & CARRIED != 0
    }

    /// A message that needs nothing but its handler.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 < SLOTS[0]
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        use Kind::*;
        [Message, Ticket, Proxy, SharedProxy, Start, Finish, FinishInPause, System][(self.0 >> KIND_SHIFT) as usize % 8]
    }

    #[inline]
    pub fn slots(self) -> [bool; 2] {
        SLOTS.map(|bit| self.0 & bit != 0)
    }

    #[inline(always)]
    pub fn source(self) -> SourceId {
        SourceId(self.0 & (SLOTS[0] - 1))
    }
}
