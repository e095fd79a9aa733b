//! A set of waits for descriptors, which one thread at a time polls.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::interest::{EVENTS_PER_POLL, Interest};
use super::selector::{self, Queue, Selector};
use super::shard::{FdWait, Shard, Wakers, descriptor_of};
use crate::error::{Result, Status};
use crate::sync::{AtomicBool, Counter, Mutex, SeqCst};
use crate::sys::clock::Deadline;

const SHARDS: usize = 32;

pub struct Poller {
    selector: Arc<Selector>,
    shards: CachePadded<[Arc<Shard>; SHARDS]>,
    /// Locked only by the one `Polling`, and before a shard.
    queue: Mutex<Queue>,
    /// Whether a `Polling` exists. SeqCst: pairs with the count of a pool's sleepers.
    is_polled: AtomicBool,
    /// SeqCst: `close` sets it before it interrupts and wakes.
    is_closed: AtomicBool,
    /// How many polls have ended.
    pub polls: Counter,
    /// How many waits the last of them found.
    pub last_found: Counter,
}

/// The right to poll, which one thread at a time has.
pub struct Polling<'a>(&'a Poller);

/// The wakers that a poll has found.
#[derive(Default)]
#[must_use]
pub struct Ready(Wakers);

impl Ready {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether there were any.
    pub fn wake(self) -> bool {
        let has_any = !self.is_empty();
        self.0.into_iter().for_each(Waker::wake);
        has_any
    }
}

impl Poller {
    pub(super) fn new() -> Result<Arc<Poller>> {
        let (selector, queue) = selector::open()
            .map_err(|error| Status::NoResources.because(format_args!("cannot make a poller: {error}")))?;
        let (selector, queue) = (Arc::new(selector), Mutex::new(queue));
        let shards = CachePadded::new(std::array::from_fn(|_| Shard::new(selector.clone())));
        let (is_polled, is_closed, polls, last_found) = Default::default();
        Ok(Arc::new(Poller { selector, shards, queue, is_polled, is_closed, polls, last_found }))
    }

    fn shard(&self, fd: RawFd) -> &Arc<Shard> {
        &self.shards[fd as usize % SHARDS]
    }

    /// Wakes `waker` once, when `fd` is ready, has an error or has been hung up, and also when the poller is closed.
    /// For a file that is always ready, it does so before it returns.
    pub fn wait(&self, fd: RawFd, interest: Interest, waker: Waker) -> Result<FdWait> {
        let (wait, always_ready) = self.shard(fd).add(fd, interest, false, waker)?;
        always_ready.into_iter().for_each(Waker::wake);
        Ok(wait)
    }

    /// Like `wait`, and again after each `FdWait::renew`. For a file that is always ready, it only returns `None`.
    pub fn wait_repeatedly(&self, fd: RawFd, interest: Interest, waker: Waker) -> Result<Option<FdWait>> {
        let (wait, always_ready) = self.shard(fd).add(fd, interest, true, waker)?;
        Ok(always_ready.is_none().then_some(wait))
    }

    /// `None` while another thread polls.
    pub fn try_begin(&self) -> Option<Polling<'_>> {
        if self.is_polled() || self.is_polled.swap(true, SeqCst) { None } else { Some(Polling(self)) }
    }

    /// Finds nothing while another thread polls.
    pub fn poll(&self, deadline: Deadline) -> Ready {
        self.try_begin().map(|polling| polling.wait(deadline)).unwrap_or_default()
    }

    pub fn is_polled(&self) -> bool {
        self.is_polled.load(SeqCst)
    }

    /// Ends the current poll, or else the next.
    pub fn interrupt(&self) {
        self.selector.interrupt();
    }

    pub fn has_waits(&self) -> bool {
        self.shards.iter().any(|shard| shard.has_waits())
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Wakes all waits, and refuses later ones.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.interrupt();
        self.shards.iter().for_each(|shard| shard.close());
    }
}

impl Polling<'_> {
    /// It may return early, with nothing.
    pub fn wait(self, mut deadline: Deadline) -> Ready {
        let (poller, mut found) = (self.0, Wakers::new());
        loop {
            let mut count = 0;
            for (token, ready_for) in poller.queue.lock().wait(deadline) {
                poller.shard(descriptor_of(token)).fire(token, ready_for, &mut found);
                count += 1;
            }
            // Events that nobody wants may hide some that are wanted. One place may have gone to an interrupt.
            if !found.is_empty() || count < EVENTS_PER_POLL - 1 {
                break;
            }
            deadline = Deadline(0);
        }
        poller.polls.bump();
        poller.last_found.set(found.len() as u64);
        Ready(found)
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.is_polled.store(false, SeqCst);
    }
}
