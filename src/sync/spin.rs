//! The three reasons to spin: another thread's next few instructions, a wait that may be short, and a stream's batches.

use std::cell::Cell;
use std::hint::spin_loop;

use super::Context;
use super::context::address_of;
use crate::sys::clock::{self, Deadline, MICROSECOND};
use crate::sys::thread::processors;

const SPIN_STEPS: u32 = 6;

/// Waits for another thread's next few instructions. It spins, then yields, and then naps, because a real-time thread's
/// yield never lets one of lower priority run.
#[derive(Default)]
pub struct Backoff {
    step: Cell<u32>,
}

impl Backoff {
    #[inline(always)]
    pub fn new() -> Backoff {
        Backoff::default()
    }

    /// After a lost race, which means that another thread has got on. It keeps the processor.
    #[inline]
    pub fn spin(&self) {
        let step = self.step.get().min(SPIN_STEPS - 1);
        self.step.set(step + 1);
        for _ in 0..4 << step {
            spin_loop();
        }
    }

    /// The shortest sleep. Unlike a yield, it does not cost the rest of a time slice.
    pub fn nap() {
        std::thread::sleep(std::time::Duration::from_micros(20));
    }

    /// Gives another thread a few microseconds to make `is_done` true, and keeps the processor. Returns whether it did.
    #[cold]
    pub fn spin_until(mut is_done: impl FnMut() -> bool) -> bool {
        let looks = if cfg!(feature = "loom") { 0 } else { 128 };
        for _ in 0..looks {
            if is_done() {
                return true;
            }
            spin_loop();
        }
        false
    }

    /// While another thread is in the way, and may have lost its processor.
    #[cfg(not(feature = "loom"))]
    pub fn snooze(&self) {
        const YIELD_STEPS: u32 = 8;
        const LONGEST_NAP_MICROS: u32 = 1000;
        let step = self.step.get();
        if step < SPIN_STEPS && processors() > 1 {
            return self.spin();
        }
        self.step.set(step.saturating_add(1));
        if step < SPIN_STEPS + YIELD_STEPS {
            std::thread::yield_now();
        } else {
            std::thread::sleep(std::time::Duration::from_micros(step.min(LONGEST_NAP_MICROS).into()));
        }
    }

    #[cfg(feature = "loom")]
    pub fn snooze(&self) {
        super::loom::snooze();
    }
}

/// After this the spinner offers its processor between looks, in case the thread it waits for needs one.
const SHORT_SPIN: u64 = 2 * MICROSECOND;
/// Outlasts a wake-up, so that two threads that answer each other get from sleeping back to spinning.
const LONG_SPIN: u64 = 60 * MICROSECOND;
const LONG_SLEEPS_TO_STOP_SPINNING: u32 = 8;

/// Decides how long one thread spins before it sleeps: for long only if its last sleep was so short that spinning would
/// have been cheaper, and not at all while work only trickles in.
pub struct AdaptiveSpin {
    /// The long sleeps since the last short one.
    long_sleeps: Cell<u32>,
}

impl AdaptiveSpin {
    pub(super) const fn new() -> AdaptiveSpin {
        AdaptiveSpin { long_sleeps: Cell::new(1) }
    }

    /// Polls for as long as the calling thread's recent sleeps suggest, or for `least` nanoseconds if that is longer.
    pub fn poll<T>(least: u64, deadline: Deadline, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        let long_sleeps = Context::with(|context| context.spin.long_sleeps.get());
        if processors() == 1 && least == 0 {
            return poll().or_else(|| if long_sleeps == 0 { AdaptiveSpin::step_aside(poll) } else { None });
        }
        let budget = least.max(match long_sleeps {
            0 => LONG_SPIN,
            1..LONG_SLEEPS_TO_STOP_SPINNING => SHORT_SPIN,
            _ => 0,
        });
        if budget == 0 {
            return poll();
        }
        let mut started = None;
        loop {
            for _ in 0..16 {
                if let Some(found) = poll() {
                    return Some(found);
                }
                spin_loop();
            }
            let now = clock::now();
            let spent = now - *started.get_or_insert(now);
            if spent >= budget || now >= deadline.0 {
                return None;
            }
            if spent >= SHORT_SPIN {
                std::thread::yield_now();
            }
        }
    }

    /// With one processor, lets the thread that has been answering quickly do so again, which spares both a wake-up.
    fn step_aside<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        AdaptiveSpin::time_sleep(|| {
            std::thread::yield_now();
            true
        });
        poll()
    }

    /// Notes for the next spin how long `sleep` takes. It returns whether it was woken.
    pub fn time_sleep(sleep: impl FnOnce() -> bool) -> bool {
        let started = clock::now();
        let woken = sleep();
        let was_short = woken && clock::now() - started < 2 * LONG_SPIN;
        Context::with(|context| {
            let long_sleeps = &context.spin.long_sleeps;
            long_sleeps.set(if was_short { 0 } else { long_sleeps.get().saturating_add(1) });
        });
        woken
    }
}

const SHORTEST: u64 = MICROSECOND;
const LONGEST: u64 = 16 * MICROSECOND;
/// A bounded queue's pause is at most this for each place, so that the other side does not run out of them. With very
/// few places the two sides take turns anyway.
const PER_PLACE: u64 = 6;
const ONE_TURN: u64 = 700;
/// Items that come further apart than this are no stream.
const STREAM_INTERVAL: u64 = MICROSECOND / 2;
/// After a longer pause has gained nothing, this many takes pass before the next try.
const HOLD: u32 = 128;

/// Lets a stream of work build up between two looks at its queue.
///
/// A taker that is quicker than the sender keeps stealing the cache lines that the sender is filling, and both crawl.
/// So the time between takes grows for as long as that makes the batches grow, and ends with the stream.
#[derive(Default)]
pub struct BatchDelay {
    /// The least time from one take to the next.
    pause: Cell<u64>,
    last_take: Cell<u64>,
    /// The size of the batch before the pause was doubled, or 0 if it was not.
    to_beat: Cell<usize>,
    hold: Cell<u32>,
    /// What `before_next_look` was last given.
    position: Cell<u64>,
}

impl BatchDelay {
    pub const fn new() -> BatchDelay {
        BatchDelay {
            pause: Cell::new(0),
            last_take: Cell::new(0),
            to_beat: Cell::new(0),

            hold: Cell::new(0),
            position: Cell::new(0),
        }
    }

    /// For a thread that has caught up with the other side of `queue`, at `position`: uses the thread's own delay.
    pub fn before_next_look<Q>(queue: &Q, position: u64, capacity: u64) {
        if cfg!(feature = "loom") {
            return;
        }
        Context::with(|context| {
            let (address, delay) = &context.stream;
            let count = position.wrapping_sub(delay.position.replace(position));
            if address.replace(address_of(queue)) != address_of(queue) {
                // The count means nothing. A stream may be spread over several queues, so its pause only fades.
                let now = clock::now();
                let is_recent = now - delay.last_take.replace(now) < 4 * LONGEST;
                let pause = delay.pause.get();
                delay.pause.set(if is_recent && pause > SHORTEST { pause - pause / 4 } else { 0 });
            } else if count > 1 || delay.pause.get() != 0 {
                delay.adapt(count as u32 as usize, capacity.saturating_mul(PER_PLACE).clamp(ONE_TURN, LONGEST));
            }
            delay.wait();
        });
    }

    /// Before a take. It spins, for no longer than `LONGEST`.
    #[inline]
    pub fn wait(&self) {
        while self.pause.get() != 0 && clock::now() < self.last_take.get() + self.pause.get() {
            spin_loop();
        }
    }

    #[inline]
    pub fn took(&self, count: usize) {
        if count > 1 || self.pause.get() != 0 {
            self.adapt(count, LONGEST);
        }
    }

    #[inline]
    pub fn reset(&self) {
        self.pause.set(0);
    }

    fn adapt(&self, count: usize, longest: u64) {
        let may_grow = self.hold.replace(self.hold.get().saturating_sub(1)) == 0;
        let (pause, to_beat) = (self.pause.get(), self.to_beat.replace(0));
        if pause == 0 && !may_grow {
            return;
        }
        let now = clock::now();
        let elapsed = now - self.last_take.replace(now);
        let is_stream = elapsed < count as u64 * STREAM_INTERVAL;
        // A pause that is a small part of the time does no harm, and then the batch's size says little about it.
        let is_in_vain = 4 * count < 5 * to_beat && 2 * elapsed < 3 * pause;
        if pause != 0 && (!is_stream || is_in_vain) {
            self.pause.set(if is_stream && pause > SHORTEST { pause / 2 } else { 0 });
            self.hold.set(if to_beat == 0 { 0 } else { HOLD });
        } else if is_stream && may_grow && pause < longest && processors() > 1 {
            self.pause.set(SHORTEST.max(2 * pause).min(longest));
            self.to_beat.set(count);
        }
    }
}
