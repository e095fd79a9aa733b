//! The storage of an on-demand chain: a crossbeam channel, with a place in front of it for a lone message, which so
//! passes with no atomic read-modify-write.
//!
//! Invariants:
//! - One reader at a time is here: the one whose claim on the cursors is unfinished.
//! - A writer uses `front` only if every earlier message has been copied out. So what is there is the oldest.

use std::cell::UnsafeCell;

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;

use crate::message::Envelope;
use crate::sync::{Acquire, AtomicBool, Backoff, Relaxed, Release};

#[derive(Default)]
struct Front {
    /// Release, Acquire: from the writer to the reader. The cursors order the way back.
    is_filled: AtomicBool,
    message: UnsafeCell<Envelope>,
}

pub struct Channel {
    sender: Sender<Envelope>,
    receiver: Receiver<Envelope>,
    front: CachePadded<Front>,
    /// The channel's first message, if a reader took it and then found `front` filled.
    second: CachePadded<UnsafeCell<Envelope>>,
}

// SAFETY: the invariants give each cell to one thread at a time.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn new() -> Channel {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Channel { sender, receiver, front: CachePadded::default(), second: CachePadded::default() }
    }

    #[inline(always)]
    pub fn put(&self, fill: impl FnOnce(&mut Envelope)) {
        let mut message = Envelope::default();
        fill(&mut message);
        assert!(self.sender.send(message).is_ok(), "a chain keeps its own receiver");
    }

    /// # Safety
    /// The caller has reserved a position, and all before it have been copied out.
    #[inline(always)]
    pub unsafe fn put_first(&self, fill: impl FnOnce(&mut Envelope)) {
        // SAFETY: as the caller promises.
        fill(unsafe { &mut *self.front.message.get() });
        self.front.is_filled.store(true, Release);
    }

    /// Moves the oldest message into the empty `out`. It waits for a writer that has only reserved so far.
    ///
    /// # Safety
    /// As for `try_take`. A message has been reserved for this call.
    #[inline(always)]
    pub unsafe fn take(&self, out: &mut Envelope) {
        let backoff = Backoff::new();
        // SAFETY: as the caller promises.
        while !unsafe { self.try_take(out) } {
            backoff.snooze();
        }
    }

    /// # Safety
    /// The caller has an unfinished claim.
    #[inline(always)]
    pub unsafe fn try_take(&self, out: &mut Envelope) -> bool {
        // SAFETY: as the caller promises; the flag gives it the front.
        unsafe {
            let second = &mut *self.second.get();
            if !self.front.is_filled.load(Acquire) {
                let Some(next) = (!second.is_empty()).then(|| second.take()).or_else(|| self.receiver.try_recv().ok())
                else {
                    return false;
                };
                // Its sender may have filled the front first, since the last look.
                if !self.front.is_filled.load(Acquire) {
                    *out = next;
                    return true;
                }
                *second = next;
            }
            (*self.front.message.get()).move_into(out);
        }
        self.front.is_filled.store(false, Relaxed);
        true
    }
}
