//! Waits for descriptors. Starting one takes one system call, and ending or cancelling it takes none.
//!
//! Invariants:
//! - A descriptor is armed under its shard's lock, for all of its waiters and with a new token. An event with an older
//!   token is ignored, which loses nothing, because arming reports again what is still ready.
//! - If arming finds that the number now means another file, the waiters so far are orphaned, and never woken by it.
//! - Wakers are woken and dropped with no lock held.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::interest::{Armed, Interest};
use super::selector::{self, Queue, Selector};
use crate::error::{Error, Result, Status};
use crate::sync::{AtomicBool, Counter, Mutex, SeqCst};
use crate::sys;
use crate::sys::clock::Deadline;
use crate::sys::fork::Generation;

const SHARDS: usize = 16;
/// A token has the descriptor in its low bits, and above them a count of the times that it was armed.
const FD_BITS: u32 = if usize::BITS == 64 { 31 } else { 20 };
/// A descriptor stays registered between waits, until it has caused this many events in a row that nobody wanted.
const MOST_UNWANTED: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Armed,
    /// It repeats, and has not been renewed yet.
    Fired,
    Orphaned,
}

struct Waiter {
    id: u64,
    interest: Interest,
    phase: Phase,
    /// It stays after it has fired, and so notices if the number comes to mean another file.
    repeats: bool,
    waker: Waker,
}

#[derive(Default)]
struct Descriptor {
    token: usize,
    is_registered: bool,
    unwanted: u8,
    waiters: SmallVec<[Waiter; 1]>,
}

#[derive(Default)]
struct Shard {
    descriptors: HashMap<RawFd, Descriptor>,
    last_id: u64,
}

pub struct Poller {
    selector: Selector,
    /// Locked only by the one `Polling`, and before a shard.
    queue: Mutex<Queue>,
    /// Whether a `Polling` exists. SeqCst: pairs with the count of a pool's sleepers.
    is_polled: AtomicBool,
    /// SeqCst: `close` sets it before it locks the shards and interrupts.
    is_closed: AtomicBool,
    /// How many polls have ended.
    pub polls: Counter,
    generation: Generation,
    shards: [CachePadded<Mutex<Shard>>; SHARDS],
}

/// One wait. Dropping it cancels, but a wake that is under way may still arrive.
#[must_use = "dropping it cancels the wait"]
pub struct FdWait {
    poller: Arc<Poller>,
    fd: RawFd,
    id: u64,
}

/// The right to poll, which one thread at a time has.
pub struct Polling<'a>(&'a Poller);

/// The wakers that a poll has found.
#[derive(Default)]
#[must_use]
pub struct Ready(SmallVec<[Waker; 8]>);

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

fn cannot_wait(fd: RawFd, error: std::io::Error) -> Error {
    use std::io::ErrorKind::{OutOfMemory, StorageFull};
    let status = if matches!(error.kind(), OutOfMemory | StorageFull) { Status::NoResources } else { Status::Invalid };
    status.because(format_args!("cannot wait for descriptor {fd}: {error}"))
}

impl Poller {
    pub(super) fn new() -> Result<Arc<Poller>> {
        let (selector, queue) = selector::open()
            .map_err(|error| Status::NoResources.because(format_args!("cannot make a poller: {error}")))?;
        let (is_polled, is_closed, polls, shards) = Default::default();
        let (queue, generation) = (Mutex::new(queue), Generation::current());
        Ok(Arc::new(Poller { selector, queue, is_polled, is_closed, polls, generation, shards }))
    }

    fn shard(&self, fd: RawFd) -> &Mutex<Shard> {
        &self.shards[fd as usize % SHARDS]
    }

    /// Wakes `waker` once, when `fd` is ready, has an error or has been hung up, and also when the poller is closed.
    /// For a file that is always ready, it does so before it returns.
    pub fn wait(self: &Arc<Self>, fd: RawFd, interest: Interest, waker: Waker) -> Result<FdWait> {
        let (wait, always_ready) = self.add(fd, interest, false, waker)?;
        always_ready.into_iter().for_each(Waker::wake);
        Ok(wait)
    }

    /// Like `wait`, and again after each `FdWait::renew`. For a file that is always ready, it only returns `None`.
    pub fn wait_repeatedly(self: &Arc<Self>, fd: RawFd, interest: Interest, waker: Waker) -> Result<Option<FdWait>> {
        let (wait, always_ready) = self.add(fd, interest, true, waker)?;
        Ok(always_ready.is_none().then_some(wait))
    }

    /// Gives the waker back if the file is always ready.
    fn add(
        self: &Arc<Self>,
        fd: RawFd,
        interest: Interest,
        repeats: bool,
        waker: Waker,
    ) -> Result<(FdWait, Option<Waker>)> {
        if fd < 0 || fd as usize >> FD_BITS != 0 {
            return Err(Status::Invalid.because(format_args!("{fd} is not a descriptor")));
        }
        let mut shard = self.shard(fd).lock();
        if self.is_closed() {
            return Err(Status::Closed.because("the environment has ended"));
        }
        shard.last_id += 1;
        let id = shard.last_id;
        let armed = self.arm(&mut shard, fd, interest)?;
        let wait = FdWait { poller: self.clone(), fd, id };
        if armed == Armed::AlwaysReady {
            return Ok((wait, Some(waker)));
        }
        let descriptor = shard.descriptors.get_mut(&fd).expect("it is armed");
        descriptor.waiters.push(Waiter { id, interest, phase: Phase::Armed, repeats, waker });
        Ok((wait, None))
    }

    /// Arms `fd` for its waiters and for `interest`.
    fn arm(&self, shard: &mut Shard, fd: RawFd, interest: Interest) -> Result<Armed> {
        shard.last_id += 1;
        // The top bit is left clear, so that no token is the selector's own.
        let token = ((shard.last_id as usize) << FD_BITS | fd as usize) & (usize::MAX >> 1);
        let descriptor = shard.descriptors.entry(fd).or_default();
        let others = descriptor.waiters.iter().filter(|waiter| waiter.phase == Phase::Armed);
        let all = others.fold(interest, |all, waiter| all.union(waiter.interest));
        let armed = self.selector.arm(fd, token, all, descriptor.is_registered);
        if !matches!(armed, Ok(Armed::Again)) {
            descriptor.waiters.iter_mut().for_each(|waiter| waiter.phase = Phase::Orphaned);
        }
        (descriptor.token, descriptor.unwanted) = (token, 0);
        descriptor.is_registered = matches!(armed, Ok(Armed::Again | Armed::New));
        if !descriptor.is_registered && descriptor.waiters.is_empty() {
            shard.descriptors.remove(&fd);
        }
        armed.map_err(|error| cannot_wait(fd, error))
    }

    /// `None` while another thread polls.
    pub fn try_begin(&self) -> Option<Polling<'_>> {
        if self.is_polled() || self.is_polled.swap(true, SeqCst) { None } else { Some(Polling(self)) }
    }

    /// Finds nothing while another thread polls.
    pub fn poll(&self, deadline: Deadline) -> Ready {
        self.try_begin().map(|polling| polling.wait(deadline)).unwrap_or_default()
    }

    pub fn has_waits(&self) -> bool {
        self.shards.iter().any(|shard| shard.lock().descriptors.values().any(|known| !known.waiters.is_empty()))
    }

    pub fn is_polled(&self) -> bool {
        self.is_polled.load(SeqCst)
    }

    /// Ends the current poll, or else the next.
    pub fn interrupt(&self) {
        self.selector.interrupt();
    }

    fn take_waiters(&self, token: usize, ready_for: Interest, ready: &mut Ready) {
        let fd = (token & ((1 << FD_BITS) - 1)) as RawFd;
        let mut shard = self.shard(fd).lock();
        let Some(descriptor) = shard.descriptors.get_mut(&fd).filter(|found| found.token == token) else { return };
        if descriptor.waiters.is_empty() {
            descriptor.unwanted += 1;
            if descriptor.unwanted == MOST_UNWANTED {
                shard.descriptors.remove(&fd);
                self.selector.remove(fd);
            }
            return;
        }
        let mut fire = |waiter: &mut Waiter| {
            if waiter.phase != Phase::Armed || !waiter.interest.overlaps(ready_for) {
                return false;
            }
            waiter.phase = Phase::Fired;
            let waker = if waiter.repeats {
                waiter.waker.clone()
            } else {
                std::mem::replace(&mut waiter.waker, Waker::noop().clone())
            };
            ready.0.push(waker);
            !waiter.repeats
        };
        descriptor.waiters.retain(|waiter| !fire(waiter));
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Wakes all waits, and refuses later ones.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.interrupt();
        for shard in &self.shards {
            let descriptors = std::mem::take(&mut shard.lock().descriptors);
            descriptors.into_values().flat_map(|descriptor| descriptor.waiters).for_each(|waiter| waiter.waker.wake());
        }
    }
}

impl Polling<'_> {
    /// It may return early, with nothing.
    pub fn wait(self, deadline: Deadline) -> Ready {
        let (poller, mut ready) = (self.0, Ready::default());
        for (token, ready_for) in poller.queue.lock().wait(deadline) {
            poller.take_waiters(token, ready_for, &mut ready);
        }
        poller.polls.bump();
        ready
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.is_polled.store(false, SeqCst);
    }
}

impl FdWait {
    /// Whether the waker has been woken, or is about to be.
    pub fn has_fired(&self) -> bool {
        self.find(&mut self.poller.shard(self.fd).lock()).is_none_or(|waiter| waiter.phase == Phase::Fired)
    }

    /// Like `has_fired`, but also asks the system. Call it before reporting a timeout, since a pool whose workers are
    /// all in handlers does not poll.
    pub fn is_ready_now(&self) -> bool {
        let mut shard = self.poller.shard(self.fd).lock();
        let Some(&mut Waiter { interest, phase, .. }) = self.find(&mut shard) else { return true };
        if phase != Phase::Armed {
            return phase == Phase::Fired;
        }
        let (reads, writes) = (interest.overlaps(Interest::Readable), interest.overlaps(Interest::Writable));
        // Arming tells whether the answer was about the same file.
        sys::is_ready(self.fd, reads, writes)
            && matches!(self.poller.arm(&mut shard, self.fd, interest), Ok(Armed::Again))
    }

    /// Arms a repeating wait again. It fails if the descriptor has been closed, and does nothing if the poller has.
    pub fn renew(&self) -> Result {
        let mut shard = self.poller.shard(self.fd).lock();
        let Some(waiter) = self.find(&mut shard) else { return Ok(()) };
        if waiter.phase != Phase::Orphaned {
            waiter.phase = Phase::Armed;
            let interest = waiter.interest;
            if self.poller.arm(&mut shard, self.fd, interest)? == Armed::Again {
                return Ok(());
            }
        }
        Err(Status::Closed.because("the descriptor has been closed"))
    }

    pub fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }

    fn find<'a>(&self, shard: &'a mut Shard) -> Option<&'a mut Waiter> {
        shard.descriptors.get_mut(&self.fd)?.waiters.iter_mut().find(|waiter| waiter.id == self.id)
    }
}

impl Drop for FdWait {
    fn drop(&mut self) {
        if self.poller.generation.is_inherited() {
            return;
        }
        let mut shard = self.poller.shard(self.fd).lock();
        let Some(Descriptor { waiters, .. }) = shard.descriptors.get_mut(&self.fd) else { return };
        let cancelled = waiters.iter().position(|waiter| waiter.id == self.id).map(|index| waiters.remove(index));
        drop(shard);
        drop(cancelled);
    }
}
