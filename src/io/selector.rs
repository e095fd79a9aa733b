//! The system's readiness queue: epoll or kqueue, by way of mio.
//!
//! A registration is edge-triggered, but renewing it reports what is ready already. So one call arms a level-triggered
//! wait, and that call also tells whether the number still means the file that was registered.

use std::io::{self, ErrorKind};
use std::os::fd::RawFd;

use mio::unix::SourceFd;
use mio::{Events, Poll, Registry, Token, Waker};

use super::interest::{Armed, EVENTS_PER_POLL, Interest};
use crate::sys::clock::Deadline;

const INTERRUPT: Token = Token(usize::MAX);

/// The side that any thread may use.
pub struct Selector {
    registry: Registry,
    interrupt: Waker,
}

/// The side that one thread at a time waits on.
pub struct Queue {
    poll: Poll,
    events: Events,
}

pub fn open() -> io::Result<(Selector, Queue)> {
    let poll = Poll::new()?;
    let selector =
        Selector { registry: poll.registry().try_clone()?, interrupt: Waker::new(poll.registry(), INTERRUPT)? };
    Ok((selector, Queue { poll, events: Events::with_capacity(EVENTS_PER_POLL) }))
}

impl Selector {
    /// Has `token` reported once `fd` is ready. If `is_known` is right, that takes one system call.
    pub fn arm(&self, fd: RawFd, token: usize, interest: Interest, is_known: bool) -> io::Result<Armed> {
        let interest = match interest {
            Interest::Readable => mio::Interest::READABLE,
            Interest::Writable => mio::Interest::WRITABLE,
            Interest::Either => mio::Interest::READABLE | mio::Interest::WRITABLE,
        };
        let renew = || self.registry.reregister(&mut SourceFd(&fd), Token(token), interest).map(|()| Armed::Again);
        let add = || self.registry.register(&mut SourceFd(&fd), Token(token), interest).map(|()| Armed::New);
        let mut outcome = if is_known { renew() } else { add() };
        match outcome.as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::NotFound) => outcome = add(),
            Err(ErrorKind::AlreadyExists) => outcome = renew(),
            _ => {}
        }
        match outcome {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Armed::AlwaysReady),
            outcome => outcome,
        }
    }

    pub fn remove(&self, fd: RawFd) {
        // This fails if the descriptor has been closed, and then nothing is left that could be removed.
        let _ = self.registry.deregister(&mut SourceFd(&fd));
    }

    /// Ends the current `Queue::wait`, or else the next.
    pub fn interrupt(&self) {
        // This fails only if the host has closed the library's descriptor.
        let _ = self.interrupt.wake();
    }
}

impl Queue {
    /// Returns tokens with what they are ready for; an error or a hang-up counts. It may return early with none.
    pub fn wait(&mut self, deadline: Deadline) -> impl Iterator<Item = (usize, Interest)> {
        let timeout = if deadline == Deadline(0) { Some(std::time::Duration::ZERO) } else { deadline.remaining() };
        // A signal leaves no events, as a timeout does.
        let _ = self.poll.poll(&mut self.events, timeout);
        self.events.iter().filter(|event| event.token() != INTERRUPT).filter_map(|event| {
            let readable = event.is_readable() || event.is_read_closed() || event.is_error();
            let writable = event.is_writable() || event.is_write_closed() || event.is_error();
            Some((event.token().0, Interest::from_bits(u32::from(readable) | u32::from(writable) << 1)?))
        })
    }
}
