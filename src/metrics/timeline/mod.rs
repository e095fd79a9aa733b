//! The timeline: what has lately happened on each thread, in a bounded ring.
//!
//! Invariants:
//! - A thread appends to a chunk of its own with plain stores, and takes the ring's lock only to change chunks or to add
//!   a name. That lock is a leaf.
//! - A chunk is reused only when nobody else holds it, so a copy of the ring can be read with no lock.
//! - An event holds no reference. It can be written out after its agent has ended.

mod depths;
mod event;
mod export;
mod ring;

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use self::event::{Chunk, Thread};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

pub use self::event::{Event, Mark};
pub use self::export::Recording;
use self::ring::{Reading, Ring};
use crate::sync::VirtualClock;
use crate::sync::{Counter, Mutex, context};
use crate::sys::clock::{self, Ticks};
use crate::sys::fork::Generation;
use crate::sys::thread;

/// In virtual time events are put this many nanoseconds apart, so that a viewer can tell their order.
const VIRTUAL_STEP: u64 = 4;

pub struct Timeline {
    /// Differs for each start of any timeline. It changes under the ring's lock.
    session: Counter,
    /// A copy of the ring's.
    first_valid_name: Counter,
    clock: Clock,
    generation: Generation,
    fibers: Mutex<IndexSet<usize, RandomState>>,
    ring: Box<Mutex<Ring>>,
    /// The address, the name and the depth of each queue that held messages when recording was stopped.
    pub waiting_at_stop: Mutex<Vec<(usize, String, u64)>>,
}

enum Clock {
    Real(Ticks),
    /// With the last time that was given out. Relaxed: one thing runs at a time.
    Virtual(Arc<VirtualClock>, AtomicU64),
}

/// Where an object remembers the number of its name.
#[derive(Default)]
pub struct NameNumber(Counter);

/// A thread's place in one timeline.
struct Writer {
    session: u64,
    chunk: Arc<Chunk>,
    timeline: Weak<Timeline>,
}

std::thread_local! {
    /// The one that was used last comes first.
    static WRITERS: RefCell<Vec<Writer>> = const { RefCell::new(Vec::new()) };
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(timeline) = self.timeline.upgrade().filter(|timeline| !timeline.generation.is_inherited()) {
            timeline.ring.lock().retire(self.chunk.position);
        }
    }
}

/// A slice, which ends when this is dropped.
pub struct Slice<'a> {
    timeline: &'a Arc<Timeline>,
    position: u64,
    event: Event,
}

impl Drop for Slice<'_> {
    #[inline]
    fn drop(&mut self) {
        let end = self.timeline.now();
        let in_place = |writer: &Writer| writer.chunk.end_slice(self.position, end);
        if WRITERS.try_with(|writers| writers.borrow().first().is_some_and(in_place)) != Ok(true) {
            // Its beginning may be gone before its end is, so this repeats all of it.
            self.timeline.push_slowly(&Event { end, ..self.event });
        }
    }
}

impl Timeline {
    pub fn new(virtual_clock: Option<Arc<VirtualClock>>) -> Arc<Timeline> {
        Arc::new(Timeline {
            session: Counter::new(),
            first_valid_name: Counter::new(),
            clock: virtual_clock.map_or_else(|| Clock::Real(Ticks::best()), |time| Clock::Virtual(time, 0.into())),
            generation: Generation::current(),
            fibers: Mutex::default(),
            ring: Box::default(),
            waiting_at_stop: Mutex::default(),
        })
    }

    /// Forgets what has been recorded.
    pub fn restart(&self, capacity: usize) {
        // Relaxed: only uniqueness matters.
        static SESSIONS: AtomicU64 = AtomicU64::new(1);
        let mut ring = self.ring.lock();
        let next = ring.successor(capacity, self.read_clocks());
        self.first_valid_name.set(next.first_valid_name);
        self.session.set(SESSIONS.fetch_add(1, Relaxed));
        let last = std::mem::replace(&mut *ring, next);
        drop((ring, last));
    }

    pub fn recording(&self) -> Recording {
        Recording::new(self.ring.lock().clone(), || self.read_clocks())
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        match &self.clock {
            Clock::Real(ticks) => ticks.now(),
            Clock::Virtual(time, last) => {
                last.fetch_max(time.now(), Relaxed);
                last.fetch_add(VIRTUAL_STEP, Relaxed) + VIRTUAL_STEP
            }
        }
    }

    #[inline(always)]
    fn here_and_now(&self, event: Event) -> Event {
        let fiber = if matches!(self.clock, Clock::Real(_)) { 0 } else { self.fiber_number() };
        Event { fiber, time: self.now(), ..event }
    }

    /// Handlers that overlap in virtual time share a thread, so each fiber gets a track.
    #[cold]
    fn fiber_number(&self) -> u16 {
        match context::fiber_address() {
            0 => 0,
            address => (self.fibers.lock().insert_full(address).0 % usize::from(u16::MAX)) as u16 + 1,
        }
    }

    fn read_clocks(&self) -> Reading {
        let Clock::Real(ticks) = self.clock else {
            let now = self.now();
            return Reading { ticks: now, nanoseconds: now };
        };
        // The thread may lose its processor between two readings, so the closest pair counts.
        let attempts = [(); 4].map(|()| (ticks.now(), clock::now(), ticks.now()));
        let closest = attempts.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
        closest.map_or_else(Reading::default, |(_, nanoseconds, ticks)| Reading { ticks, nanoseconds })
    }

    /// The number of an object's name, or 0 if that is empty.
    #[inline(always)]
    pub fn name(&self, known: &NameNumber, text: &std::ffi::CStr) -> u64 {
        let number = known.0.get();
        if number >= self.first_valid_name.get() || text.is_empty() {
            return number;
        }
        self.rename(known, text)
    }

    #[cold]
    fn rename(&self, known: &NameNumber, text: &std::ffi::CStr) -> u64 {
        let number = self.add_text(&text.to_string_lossy());
        known.0.set(number);
        number
    }

    pub fn add_text(&self, text: &str) -> u64 {
        let mut ring = self.ring.lock();
        let number = ring.add_name(text);
        self.first_valid_name.set(ring.first_valid_name);
        number
    }

    /// Records an event as of now, and returns its position.
    #[inline(always)]
    pub fn record(self: &Arc<Self>, event: Event) -> u64 {
        self.push(&self.here_and_now(event))
    }

    #[inline(always)]
    pub fn begin(self: &Arc<Self>, event: Event) -> Slice<'_> {
        let event = self.here_and_now(event);
        Slice { timeline: self, position: self.push(&event), event }
    }

    #[inline(always)]
    fn push(self: &Arc<Self>, event: &Event) -> u64 {
        let quickly = WRITERS.try_with(|writers| {
            writers.borrow().first().filter(|writer| writer.session == self.session.get())?.chunk.push(event)
        });
        quickly.ok().flatten().unwrap_or_else(|| self.push_slowly(event))
    }

    /// A thread that is exiting records nothing, and gets 0.
    #[inline(never)]
    fn push_slowly(self: &Arc<Self>, event: &Event) -> u64 {
        let push = |writers: &RefCell<Vec<Writer>>| {
            let writers = &mut *writers.borrow_mut();
            match writers.iter().position(|writer| writer.session == self.session.get()) {
                Some(at) => writers.swap(0, at),
                None => {
                    writers.retain(|old| old.timeline.upgrade().is_some_and(|own| own.session.get() == old.session));
                    writers.insert(0, self.new_writer());
                }
            }
            let writer = &mut writers[0];
            writer.chunk.push(event).or_else(|| {
                let mut ring = self.ring.lock();
                let spare = ring.retire(writer.chunk.position);
                (writer.session, writer.chunk) = (self.session.get(), ring.open(&writer.chunk.thread, spare));
                writer.chunk.push(event)
            })
        };
        WRITERS.try_with(push).ok().flatten().unwrap_or(0)
    }

    fn new_writer(self: &Arc<Self>) -> Writer {
        let id = thread::system_id();
        let thread = Arc::new(Thread { id, name: thread::name_of(id) });
        let mut ring = self.ring.lock();
        Writer { session: self.session.get(), chunk: ring.open(&thread, None), timeline: Arc::downgrade(self) }
    }
}

#[cfg(all(test, not(feature = "loom")))]
#[test]
fn names_are_bounded_and_none_that_an_event_uses_is_lost() {
    let (timeline, lasting) = (Timeline::new(None), NameNumber::default());
    timeline.restart(256);
    for count in 0..20_000 {
        let (name, link) = (timeline.name(&lasting, c"lasting"), timeline.add_text("passing"));
        timeline.record(Event::new(Mark::StateChanged, 8, name, None, link));
        if count % 97 == 0 {
            let ring = timeline.ring.lock();
            let mut events = ring.chunks().flat_map(Chunk::events);
            assert!(events.all(|event| event.names().map(|name| &*ring.names[&name]) == ["lasting", "passing"]));
            assert!(ring.names.len() < 8000 && ring.chunks().count() <= 3);
        }
    }
}
