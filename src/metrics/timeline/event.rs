//! One event of a timeline, and the chunks in which threads store them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::message::{AtomicType, Type};
use crate::metrics::Reason;
use crate::sync::Counter;

pub const CHUNK_LEN: usize = 128;

/// What happened. Those from `Handler` on are slices, which have an end.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Sent,
    /// It has been read from an mchain, or has joined a batch.
    Received,
    Dropped,
    Refused,
    Forwarded,
    StateChanged,
    Failed,
    Handler,
    Start,
    Finish,
    /// The outcome of a request, or whatever else an agent has waited for.
    Resumed,
}

const MARKS: [Mark; 11] = {
    use Mark::*;
    [Sent, Received, Dropped, Refused, Forwarded, StateChanged, Failed, Handler, Start, Finish, Resumed]
};

impl Mark {
    pub fn is_slice(self) -> bool {
        self as u8 >= Mark::Handler as u8
    }
}

#[derive(Clone, Copy)]
pub struct Event {
    pub mark: Mark,
    pub reason: Reason,
    /// In virtual time, the number of the fiber. Otherwise 0.
    pub fiber: u16,
    pub time: u64,
    /// 0 for a slice that has not ended.
    pub end: u64,
    /// The address of the mbox, and the number of its name or 0.
    pub subject: usize,
    pub name: u64,
    pub ty: Option<&'static Type>,
    /// The position of the message's `Sent`, or 0. For a state or a failure, the number of its text.
    pub link: u64,
}

const _: () = assert!(MARKS.len() <= 16 && Reason::COUNT <= 32);

impl Event {
    /// The timeline fills in where and when it happens.
    #[inline(always)]
    pub fn new(mark: Mark, subject: usize, name: u64, ty: Option<&'static Type>, link: u64) -> Event {
        Event { mark, reason: Reason::None, fiber: 0, time: 0, end: 0, subject, name, ty, link }
    }

    pub fn names(&self) -> [u64; 2] {
        [self.name, if matches!(self.mark, Mark::StateChanged | Mark::Failed) { self.link } else { 0 }]
    }
}

#[derive(Default)]
struct Slot {
    time: Counter,
    end: Counter,
    /// The mark, the reason, the fiber and the name, in 4, 5, 16 and 39 bits.
    packed: Counter,
    subject: Counter,
    ty: AtomicType,
    link: Counter,
}

pub struct Thread {
    pub id: u32,
    pub name: String,
}

/// One thread appends to it, while any may read.
pub struct Chunk {
    pub thread: Arc<Thread>,
    /// That of its first event. Positions are unique in the process, and not 0.
    pub position: u64,
    /// Release, Acquire: they pair, so a reader sees the slots below it filled.
    len: AtomicUsize,
    slots: [Slot; CHUNK_LEN],
}

impl Chunk {
    pub fn new(thread: Arc<Thread>, position: u64) -> Chunk {
        Chunk { thread, position, len: AtomicUsize::new(0), slots: std::array::from_fn(|_| Slot::default()) }
    }

    pub fn reuse(&mut self, thread: &Arc<Thread>, position: u64) {
        if !Arc::ptr_eq(&self.thread, thread) {
            self.thread = thread.clone();
        }
        (self.position, self.len) = (position, AtomicUsize::new(0));
    }

    /// Returns the event's position, or `None` if the chunk is full.
    #[inline(always)]
    pub fn push(&self, event: &Event) -> Option<u64> {
        let index = self.len.load(Relaxed);
        let slot = self.slots.get(index)?;
        slot.time.set(event.time);
        slot.end.set(event.end);
        slot.packed
            .set(event.mark as u64 | (event.reason as u64) << 4 | u64::from(event.fiber) << 9 | event.name << 25);
        slot.subject.set(event.subject as u64);
        slot.ty.store(event.ty);
        slot.link.set(event.link);
        self.len.store(index + 1, Release);
        Some(self.position + index as u64)
    }

    /// Returns false if the slice at `position` is in another chunk.
    #[inline(always)]
    pub fn end_slice(&self, position: u64, end: u64) -> bool {
        let index = position.wrapping_sub(self.position);
        if index < CHUNK_LEN as u64 {
            self.slots[index as usize].end.set(end);
        }
        index < CHUNK_LEN as u64
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = Event> {
        self.slots[..self.len.load(Acquire)].iter().map(|slot| {
            let packed = slot.packed.get();
            Event {
                mark: MARKS[packed as usize % 16],
                reason: Reason::ALL[(packed >> 4) as usize % 32],
                fiber: (packed >> 9) as u16,
                time: slot.time.get(),
                end: slot.end.get(),
                subject: slot.subject.get() as usize,
                name: packed >> 25,
                ty: slot.ty.load(),
                link: slot.link.get(),
            }
        })
    }
}
