//! The virtual clock, and which clock a wait goes by.

use std::sync::Arc;

use super::Simulation;
use crate::error::{Error, Status};
use crate::sync::Relaxed;
use crate::sys::clock::{self, Deadline, NEVER};

/// A time that moves only when it is told to. Relaxed: the thread that moves it also runs what goes by it.
#[derive(Default)]
pub struct VirtualClock(std::sync::atomic::AtomicU64);

impl VirtualClock {
    pub fn now(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// It never goes back.
    pub fn advance_to(&self, time: u64) {
        self.0.fetch_max(time, Relaxed);
    }
}

/// The real clock, or that of a simulation. A deadline means something only on the clock that made it.
#[derive(Clone, Copy)]
pub struct WaitClock<'a>(pub(in crate::sync) Option<&'a Arc<Simulation>>);

impl<'a> WaitClock<'a> {
    pub const REAL: WaitClock<'static> = WaitClock(None);

    /// For the calling thread's wait on something that belongs to `simulation`.
    #[inline]
    pub fn of(simulation: Option<&'a Arc<Simulation>>) -> WaitClock<'a> {
        WaitClock(simulation.filter(|simulation| simulation.includes_this_thread()))
    }

    pub fn is_virtual(self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub fn now(self) -> u64 {
        self.0.map_or_else(clock::now, |simulation| simulation.clock.now())
    }

    #[inline]
    pub fn deadline(self, timeout: u64) -> Deadline {
        match self.0 {
            Some(simulation) if timeout != 0 => Deadline(clock::after(simulation.clock.now(), timeout)),
            _ => Deadline::after(timeout),
        }
    }

    #[inline]
    pub fn has_passed(self, deadline: Deadline) -> bool {
        match self.0 {
            Some(simulation) => deadline.0 < NEVER && simulation.clock.now() >= deadline.0,
            None => deadline.has_passed(),
        }
    }

    /// The timeout that would end at `deadline`.
    pub fn time_until(self, deadline: Deadline) -> u64 {
        if deadline.0 >= NEVER { NEVER } else { deadline.0.saturating_sub(self.now()) }
    }

    /// The error for a wait that has just ended with this status. That of a deadlock says what each agent waits for.
    pub fn explain(self, status: Status) -> Error {
        self.0.map_or_else(|| status.into(), |simulation| simulation.explain(status))
    }

    /// Adds what each agent waits for, if time is virtual.
    pub fn with_dump(self, cause: &str) -> String {
        self.0.map_or_else(|| cause.into(), |simulation| simulation.with_dump(cause))
    }
}
