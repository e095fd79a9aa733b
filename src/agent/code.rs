//! The word that goes with each job: its kind, the mbox that its message came through, and the slots that it holds.

use crate::mbox::SourceId;

/// No source id gets this high.
const DEFERRED: u64 = 1 << 54;
const FIRST: u64 = 1 << 55;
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

    /// A system job that takes from an mchain.
    pub const PULL: Code = Code(1 | (Kind::System as u64) << KIND_SHIFT);
    /// A system job that gives the open batch to its handler.
    pub const END_OF_BATCH: Code = Code(2 | (Kind::System as u64) << KIND_SHIFT);
    /// What follows a job that keeps the gate. Like a ticket, it is not for the dispatcher as it is.
    pub const HELD: Code = Code(MARKER | (Kind::Ticket as u64) << KIND_SHIFT);
    /// In place of a wait's key: whatever the task that keeps the turn has to do.
    pub const TURN: u32 = u32::MAX;
    pub const RESUME_TURN: Code = Code(Code::resuming(Code::TURN).0 | FIRST);

    /// A system job that looks at a wait.
    #[inline]
    pub const fn resuming(key: u32) -> Code {
        Code(CARRIED | (Kind::System as u64) << KIND_SHIFT | key as u64)
    }

    /// The key of a code from `resuming`.
    #[inline]
    pub fn resumed(self) -> Option<u32> {
        ((self.0 & !FIRST) >> u32::BITS == Code::resuming(0).0 >> u32::BITS).then_some(self.0 as u32)
    }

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

    /// For an urgent message, and for a job that another has given way to.
    pub fn going_first(self) -> Code {
        Code(self.0 | FIRST)
    }

    #[inline]
    pub fn goes_first(self) -> bool {
        self.0 & FIRST != 0
    }

    /// Nothing passes a start, or a ticket that marks a turn as held.
    pub fn may_be_passed(self) -> bool {
        let is_held = self.kind() == Kind::Ticket && self.0 & MARKER != 0;
        !self.goes_first() && self.kind() != Kind::Start && !is_held
    }

    /// Whether it is a system job that runs no callback, or that sees to an open batch itself.
    pub fn leaves_batch_open(self) -> bool {
        [Code::MARKER.0, Code::PULL.0, Code::END_OF_BATCH.0].contains(&self.0)
    }

    /// For a message that can be evicted, and that has given its claims up.
    pub fn deferred(self) -> Code {
        Code(self.0 | DEFERRED)
    }

    #[inline]
    pub fn was_deferred(self) -> bool {
        self.0 & DEFERRED != 0
    }

    /// A message that needs nothing but its handler.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 < DEFERRED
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
        SourceId(self.0 & (DEFERRED - 1))
    }
}
