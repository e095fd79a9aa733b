//! What a sender that must not wait can learn beforehand of a receiver's limits.

#![cfg_attr(not(feature = "net"), allow(dead_code, reason = "only imports ask"))]

/// It may be out of date as soon as it is known.
#[derive(Clone, Copy)]
pub struct Room {
    /// How many more messages would be stored.
    pub free: usize,
    /// How long the limit would have a sender wait for more.
    pub wait: u64,
}

impl Room {
    pub const ENDLESS: Room = Room { free: usize::MAX, wait: 0 };

    /// For a message that needs a place in both.
    pub fn and(self, other: Room) -> Room {
        // Only a limit that is full is waited for.
        std::cmp::min_by_key(self, other, |room| (room.free, std::cmp::Reverse(room.wait)))
    }
}
