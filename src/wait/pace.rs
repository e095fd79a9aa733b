//! Lets a stream of work build up between two looks at its queue.
//!
//! A taker that is quicker than the sender keeps stealing the cache lines that the sender is filling, and both crawl.
//! So the time between takes grows for as long as that makes the batches grow, and ends with the stream.

use std::cell::Cell;

use crate::sys::clock::{self, MICROSECOND};
use crate::sys::thread::processors;

const SHORTEST: u64 = MICROSECOND;
const LONGEST: u64 = 16 * MICROSECOND;
/// Items that come further apart than this are no stream.
const STREAM_INTERVAL: u64 = MICROSECOND / 2;
/// After a longer pause has gained nothing, this many takes pass before the next try.
const HOLD: u32 = 128;

#[derive(Default)]
pub struct Pace {
    /// The least time from one take to the next.
    pause: Cell<u64>,
    last_take: Cell<u64>,
    /// The size of the batch before the pause was doubled, or 0 if it was not.
    to_beat: Cell<usize>,
    hold: Cell<u32>,
}

impl Pace {
    pub const fn new() -> Pace {
        Pace { pause: Cell::new(0), last_take: Cell::new(0), to_beat: Cell::new(0), hold: Cell::new(0) }
    }

    /// Before a take. It spins, for no longer than `LONGEST`.
    #[inline]
    pub fn wait(&self) {
        while self.pause.get() != 0 && clock::now() < self.last_take.get() + self.pause.get() {
            std::hint::spin_loop();
        }
    }

    #[inline]
    pub fn took(&self, count: usize) {
        if count > 1 || self.pause.get() != 0 {
            self.adapt(count);
        }
    }

    #[inline]
    pub fn reset(&self) {
        self.pause.set(0);
    }

    fn adapt(&self, count: usize) {
        let may_grow = self.hold.replace(self.hold.get().saturating_sub(1)) == 0;
        let (pause, to_beat) = (self.pause.get(), self.to_beat.replace(0));
        if pause == 0 && !may_grow {
            return;
        }
        let now = clock::now();
        let is_stream = (now - self.last_take.replace(now)) < count as u64 * STREAM_INTERVAL;
        if pause != 0 && (!is_stream || 4 * count < 5 * to_beat) {
            self.pause.set(if is_stream && pause > SHORTEST { pause / 2 } else { 0 });
            self.hold.set(if to_beat == 0 { 0 } else { HOLD });
        } else if is_stream && may_grow && pause < LONGEST && processors() > 1 {
            self.pause.set(SHORTEST.max(2 * pause));
            self.to_beat.set(count);
        }
    }
}
