//! The waits for some of a poller's descriptors. Starting one takes one system call, and ending or cancelling it none.
//!
//! Invariants:
//! - A descriptor is armed under the lock, for all of its waiters and with a new token. An event with an older token is
//!   ignored, which loses nothing, because arming reports again what is still ready.
//! - If arming finds that the number now means another file, the waiters so far are orphaned, and never woken by it.
//! - Wakers are woken and dropped with no lock held.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Waker;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::interest::{Armed, EVENTS_PER_POLL, Interest};
use super::selector::Selector;
use crate::error::{Error, Result, Status};
use crate::sync::Mutex;
use crate::sys::fork::Generation;
use crate::sys::{self, cache};

/// A token has the descriptor in its low bits, and above them a count of the times that it was armed.
const FD_BITS: u32 = if usize::BITS == 64 { 31 } else { 20 };
/// A descriptor stays registered between waits, until it has caused this many events in a row that nobody wanted.
const MOST_UNWANTED: u8 = 4;

pub type Wakers = SmallVec<[Waker; EVENTS_PER_POLL]>;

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
struct Table {
    descriptors: HashMap<RawFd, Descriptor>,
    last_id: u64,
    is_closed: bool,
}

/// The lock comes first, beside the count of the `Arc`, since each wait writes to both.
#[repr(C)]
pub struct Shard {
    table: Mutex<Table>,
    selector: Arc<Selector>,
    generation: Generation,
    /// Keeps the next shard off these cache lines.
    padding: [u8; cache::LINE],
}

/// One wait. Dropping it cancels, but a wake that is under way may still arrive.
#[must_use = "dropping it cancels the wait"]
pub struct FdWait {
    shard: Arc<Shard>,
    fd: RawFd,
    /// 0 once it is known to have fired for good.
    id: u64,
}

pub fn descriptor_of(token: usize) -> RawFd {
    (token & ((1 << FD_BITS) - 1)) as RawFd
}

fn cannot_wait(fd: RawFd, error: std::io::Error) -> Error {
    use std::io::ErrorKind::{OutOfMemory, StorageFull};
    let status = if matches!(error.kind(), OutOfMemory | StorageFull) { Status::NoResources } else { Status::Invalid };
    status.because(format_args!("cannot wait for descriptor {fd}: {error}"))
}

impl Shard {
    pub fn new(selector: Arc<Selector>) -> Arc<Shard> {
        let (table, generation) = (Mutex::default(), Generation::current());
        Arc::new(Shard { table, selector, generation, padding: [0; cache::LINE] })
    }

    /// Gives the waker back if the file is always ready.
    pub fn add(
        self: &Arc<Self>,
        fd: RawFd,
        interest: Interest,
        repeats: bool,
        waker: Waker,
    ) -> Result<(FdWait, Option<Waker>)> {
        if fd < 0 || fd as usize >> FD_BITS != 0 {
            return Err(Status::Invalid.because(format_args!("{fd} is not a descriptor")));
        }
        let mut table = self.table.lock();
        if table.is_closed {
            return Err(Status::Closed.because("the environment has ended"));
        }
        let armed = self.arm(&mut table, fd, interest)?;
        let wait = FdWait { shard: self.clone(), fd, id: table.last_id };
        if armed == Armed::AlwaysReady {
            return Ok((wait, Some(waker)));
        }
        let descriptor = table.descriptors.get_mut(&fd).expect("it is armed");
        descriptor.waiters.push(Waiter { id: wait.id, interest, phase: Phase::Armed, repeats, waker });
        Ok((wait, None))
    }

    /// Arms `fd` for its waiters and for `interest`, under a new id.
    fn arm(&self, table: &mut Table, fd: RawFd, interest: Interest) -> Result<Armed> {
        table.last_id += 1;
        // The top bit is left clear, so that no token is the selector's own.
        let token = ((table.last_id as usize) << FD_BITS | fd as usize) & (usize::MAX >> 1);
        let descriptor = table.descriptors.entry(fd).or_default();
        let others = descriptor.waiters.iter().filter(|waiter| waiter.phase == Phase::Armed);
        let all = others.fold(interest, |all, waiter| all.union(waiter.interest));
        let armed = self.selector.arm(fd, token, all, descriptor.is_registered);
        if !matches!(armed, Ok(Armed::Again)) {
            descriptor.waiters.iter_mut().for_each(|waiter| waiter.phase = Phase::Orphaned);
        }
        (descriptor.token, descriptor.unwanted) = (token, 0);
        descriptor.is_registered = matches!(armed, Ok(Armed::Again | Armed::New));
        if !descriptor.is_registered && descriptor.waiters.is_empty() {
            table.descriptors.remove(&fd);
        }
        armed.map_err(|error| cannot_wait(fd, error))
    }

    /// Fires the waits that an event is for, and adds their wakers to `found`.
    pub fn fire(&self, token: usize, ready_for: Interest, found: &mut Wakers) {
        let (fd, mut table) = (descriptor_of(token), self.table.lock());
        let Some(descriptor) = table.descriptors.get_mut(&fd).filter(|known| known.token == token) else { return };
        if descriptor.waiters.is_empty() {
            descriptor.unwanted += 1;
            if descriptor.unwanted == MOST_UNWANTED {
                table.descriptors.remove(&fd);
                self.selector.remove(fd);
            }
            return;
        }
        let mut index = 0;
        while let Some(waiter) = descriptor.waiters.get_mut(index) {
            if waiter.phase == Phase::Armed && waiter.interest.overlaps(ready_for) {
                cache::prefetch_counted(waiter.waker.data(), 2 * cache::LINE);
                if !waiter.repeats {
                    found.push(descriptor.waiters.remove(index).waker);
                    continue;
                }
                waiter.phase = Phase::Fired;
                found.push(waiter.waker.clone());
            }
            index += 1;
        }
    }

    pub fn has_waits(&self) -> bool {
        self.table.lock().descriptors.values().any(|descriptor| !descriptor.waiters.is_empty())
    }

    /// Wakes all waits, and refuses later ones.
    pub fn close(&self) {
        let table = std::mem::replace(&mut *self.table.lock(), Table { is_closed: true, ..Table::default() });
        let waiters = table.descriptors.into_values().flat_map(|descriptor| descriptor.waiters);
        waiters.for_each(|waiter| waiter.waker.wake());
    }
}

impl FdWait {
    /// For a one-shot wait whose waker has been woken. Dropping it then takes no lock.
    pub fn note_woken(&mut self) {
        self.id = 0;
    }

    /// Whether the waker has been woken, or is about to be.
    pub fn has_fired(&self) -> bool {
        self.find(&mut self.shard.table.lock()).is_none_or(|waiter| waiter.phase == Phase::Fired)
    }

    /// Like `has_fired`, but also asks the system. Call it before reporting a timeout, since a pool whose workers are
    /// all in handlers does not poll.
    pub fn is_ready_now(&self) -> bool {
        let mut table = self.shard.table.lock();
        let Some(&mut Waiter { interest, phase, .. }) = self.find(&mut table) else { return true };
        if phase != Phase::Armed {
            return phase == Phase::Fired;
        }
        let (reads, writes) = (interest.overlaps(Interest::Readable), interest.overlaps(Interest::Writable));
        // Arming tells whether the answer was about the same file.
        sys::is_ready(self.fd, reads, writes)
            && matches!(self.shard.arm(&mut table, self.fd, interest), Ok(Armed::Again))
    }

    /// Arms a repeating wait again. It fails if the descriptor has been closed, and does nothing if the poller has.
    pub fn renew(&self) -> Result {
        let mut table = self.shard.table.lock();
        let Some(waiter) = self.find(&mut table) else { return Ok(()) };
        if waiter.phase != Phase::Orphaned {
            waiter.phase = Phase::Armed;
            let interest = waiter.interest;
            if self.shard.arm(&mut table, self.fd, interest)? == Armed::Again {
                return Ok(());
            }
        }
        Err(Status::Closed.because("the descriptor has been closed"))
    }

    fn find<'a>(&self, table: &'a mut Table) -> Option<&'a mut Waiter> {
        table.descriptors.get_mut(&self.fd)?.waiters.iter_mut().find(|waiter| waiter.id == self.id)
    }
}

impl Drop for FdWait {
    fn drop(&mut self) {
        if self.id == 0 || self.shard.generation.is_inherited() {
            return;
        }
        let mut table = self.shard.table.lock();
        let Some(Descriptor { waiters, .. }) = table.descriptors.get_mut(&self.fd) else { return };
        let cancelled = waiters.iter().position(|waiter| waiter.id == self.id).map(|index| waiters.remove(index));
        drop(table);
        drop(cancelled);
    }
}
