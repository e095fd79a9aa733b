//! What a wait is for, and what arming a descriptor tells about it.

/// Few enough that what a poll touches is still in the cache when the handlers run.
pub const EVENTS_PER_POLL: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    Readable = 1,
    Writable = 2,
    Either = 3,
}

impl Interest {
    pub fn from_bits(bits: u32) -> Option<Interest> {
        [Interest::Readable, Interest::Writable, Interest::Either].into_iter().find(|&known| known as u32 == bits)
    }

    pub fn union(self, other: Interest) -> Interest {
        if self == other { self } else { Interest::Either }
    }

    pub fn overlaps(self, other: Interest) -> bool {
        self as u32 & other as u32 != 0
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Armed {
    /// The file was registered under this number before.
    Again,
    New,
    /// The system cannot wait for such a file, because it never blocks.
    AlwaysReady,
}
