//! How a thread waits for a message or for room, on one chain or on several: it pauses, spins and then sleeps.

use std::hint::spin_loop;

use super::Chain;
use super::bells::Board;
use crate::error::Status;
use crate::sync::Counter;
use crate::sync::{Event, OnStop, Wait, wait};
use crate::sys::clock::{self, Deadline, MICROSECOND};
use crate::sys::thread::processors;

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
    pub sleepers: Event,
    /// How long to stay off the other side's cache lines before looking again, in nanoseconds.
    pause: Counter,
}

impl Side {
    #[inline]
    pub fn wake(&self) {
        self.sleepers.notify_one();
    }

    pub fn notify_all(&self) {
        self.sleepers.notify_all();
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
    pause(wants.clone().map(|(_, want)| want));
    let has_more = |index| wants.clone().nth(index).is_some_and(|(_, want)| want.is_met());
    let how = Wait::until(deadline).interruptible(OnStop::Interrupt).spinning(0).competing(&has_more);
    wait(wants.clone().map(|(_, want)| &want.side().sleepers), how, first_met)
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
