//! How a thread waits for a message or for room, on one chain or on several: it pauses, spins and then sleeps.
//!
//! Invariants:
//! - On each side of a chain, one wake is under way at a time. While `waking` is set, some sleeper has yet to clear it
//!   and then look at the cursors, so it sees whatever the skipped wakes were for.
//! - A thread that has cleared `waking` tries to use one message or place, and passes the wake on if there are others.

use std::hint::spin_loop;

use super::Chain;
use super::bells::Board;
use crate::error::Status;
use crate::sys::clock::{self, Deadline, MICROSECOND};
use crate::sys::sync::{AtomicBool, Counter, SeqCst};
use crate::sys::thread::processors;
use crate::wait::{Latch, Patience, Waiters, block_until, hook, scope};

const SHORTEST_PAUSE: u64 = MICROSECOND / 4;
const LONGEST_PAUSE: u64 = 8 * MICROSECOND;
/// A stream that is slower than one message in this time gains nothing from a pause.
const STREAM_INTERVAL: u64 = MICROSECOND / 2;
/// Below this capacity the other side stalls during any pause, so the two take turns at the whole chain.
const LEAST_CAPACITY_TO_OVERLAP: u64 = 32;
const TURN: u64 = 700;

/// The readers or the writers of a chain.
#[derive(Default)]
pub struct Side {
    sleepers: Waiters,
    /// SeqCst: a waker moves a cursor and then reads this; a sleeper clears this and then reads the cursors.
    waking: AtomicBool,
    /// How long to stay off the other side's cache lines before looking again, in nanoseconds.
    pause: Counter,
}

impl Side {
    #[inline]
    pub fn wake(&self) {
        if !self.sleepers.is_empty() && !self.waking.load(SeqCst) && !self.waking.swap(true, SeqCst) {
            self.sleepers.wake_one();
        }
    }

    pub fn wake_all(&self) {
        self.sleepers.wake_all();
    }
}

/// What a thread waits for. A close ends either wait.
#[derive(Clone, Copy)]
pub enum Want<'a> {
    Message(&'a Chain),
    Room(&'a Chain),
    Bell(&'a Board),
}

impl<'a> Want<'a> {
    fn chain(self) -> Option<&'a Chain> {
        match self {
            Want::Message(chain) | Want::Room(chain) => Some(chain),
            Want::Bell(_) => None,
        }
    }

    fn side(self) -> &'a Side {
        match self {
            Want::Message(chain) => &chain.readers,
            Want::Room(chain) => &chain.writers,
            Want::Bell(board) => &board.side,
        }
    }

    fn supply(self) -> u64 {
        match self {
            Want::Message(chain) => chain.cursors.len(),
            Want::Room(chain) => chain.cursors.room(),
            Want::Bell(board) => board.is_marked().into(),
        }
    }

    pub fn is_met(self) -> bool {
        self.supply() != 0 || self.chain().is_some_and(Chain::is_closed)
    }

    /// A thread that looks again at once steals the very cache lines that the other side is filling, and both crawl.
    /// So the pause grows while it lets a stream build up, and shrinks when it only delays a lone message or stalls
    /// the other side.
    fn adapt_pause(self, paused: u64) {
        let (supply, capacity) = (self.supply(), self.chain().map_or(0, |chain| chain.cursors.capacity()));
        let is_stream = supply > paused / STREAM_INTERVAL + u64::from(paused != 0);
        let pause = if capacity < LEAST_CAPACITY_TO_OVERLAP {
            if is_stream && supply > 1 && capacity > 2 { TURN } else { 0 }
        } else if is_stream && supply < capacity / 2 {
            (2 * paused).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        } else if paused > SHORTEST_PAUSE {
            paused / 2
        } else {
            0
        };
        if pause != self.side().pause.get() && processors() > 1 {
            self.side().pause.set(pause);
        }
    }
}

/// Waits until a want is met and returns its key, or fails with `Timeout` or `Interrupted`. The caller must then try
/// that want, which another thread may get first.
pub fn wait_for<'a, K>(wants: impl Iterator<Item = (K, Want<'a>)> + Clone, deadline: Deadline) -> Result<K, Status> {
    let first_met = || wants.clone().find(|(_, want)| want.is_met()).map(|(key, _)| key);
    if deadline.has_passed() {
        return first_met().ok_or(Status::Timeout);
    }
    hook::consult()?;
    pause(wants.clone().map(|(_, want)| want));
    let mut met = None;
    Patience::spin(|| {
        met = first_met();
        met.is_some()
    });
    met.map_or_else(|| scope::interruptibly(|stop| sleep(wants.clone(), deadline, stop)), Ok)
}

fn pause<'a>(wants: impl Iterator<Item = Want<'a>> + Clone) {
    let span = wants.clone().map(|want| want.side().pause.get()).max().unwrap_or(0);
    if span != 0 {
        let end = clock::now() + span;
        while clock::now() < end {
            spin_loop();
        }
    }
    wants.for_each(|want| want.adapt_pause(span));
}

fn sleep<'a, K>(
    wants: impl Iterator<Item = (K, Want<'a>)> + Clone,
    deadline: Deadline,
    stop: Option<&Latch>,
) -> Result<K, Status> {
    let lists = wants.clone().map(|(_, want)| &want.side().sleepers).chain(stop.map(|stop| &stop.waiters));
    let mut met = None;
    let mut has_news = || {
        wants.clone().for_each(|(_, want)| want.side().waking.store(false, SeqCst));
        met = wants.clone().enumerate().find(|(_, (_, want))| want.is_met());
        met.is_some() || stop.is_some_and(Latch::is_set)
    };
    let in_time = hook::in_slices(deadline, |slice| block_until(lists.clone(), slice, &mut has_news))?;
    let Some((chosen, (key, _))) = met else {
        return Err(if in_time { Status::Interrupted } else { Status::Timeout });
    };
    for (position, (_, want)) in wants.enumerate() {
        if want.supply() > u64::from(position == chosen) {
            want.side().wake();
        }
    }
    Ok(key)
}
