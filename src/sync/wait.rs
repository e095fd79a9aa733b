//! The one way to block. A wait on the clock of a simulation lets that go on in place of sleeping.
//!
//! Invariants:
//! - A thread gives away the work that only it would do before it spins or sleeps.
//! - The wait hook runs while the thread is in no event's queue, so it may call back in.
//! - A waiter that leaves a queue passes a wake on, unless it knows that nothing is left for the others.
//! - A newcomer skips its turn only while somebody is ahead of it in the queue, so a wake will reach it.

use std::sync::Arc;

use super::context::{self, Context};
use super::parker::Parker;
use super::simulation::{Sleeper, WaitClock};
use super::{AdaptiveSpin, Event, ListenerKey, StopLevel, StopSignal, Wake};
use crate::error::Status;
use crate::sys::clock::{Deadline, MILLISECOND, SECOND};

/// A waiter that is woken in vain after this long makes newcomers queue up behind it.
pub const OVERDUE_AFTER: u64 = MILLISECOND;
/// During a draining stop, a wait for something that has made no progress for this long is interrupted.
pub const STALLED_AFTER: u64 = SECOND;

/// What a draining stop does to a wait. A discarding one interrupts it in either case.
#[derive(Clone, Copy)]
pub enum OnStop<'a> {
    Interrupt,
    /// Goes on for as long as this count keeps changing.
    InterruptIfStalled(&'a dyn Fn() -> u64),
}

/// How to wait. The default only sleeps, and nothing interrupts it.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    clock: WaitClock<'a>,
    deadline: Deadline,
    may_be_covered: bool,
    on_stop: Option<OnStop<'a>>,
    stop: Option<&'a StopSignal>,
    least_spin: Option<u64>,
    has_more: Option<&'a dyn Fn(usize) -> bool>,
}

impl<'a> Wait<'a> {
    pub fn until(deadline: Deadline) -> Wait<'a> {
        Wait::on_clock(WaitClock::REAL, deadline)
    }

    pub fn on_clock(clock: WaitClock<'a>, deadline: Deadline) -> Wait<'a> {
        Wait { clock, deadline, may_be_covered: false, on_stop: None, stop: None, least_spin: None, has_more: None }
    }

    /// In virtual time, has handlers run on the waiting thread even where one that blocks would keep it from returning.
    pub fn running_handlers(self) -> Wait<'a> {
        Wait { may_be_covered: true, ..self }
    }

    /// For a wait that the user asked for. The thread's wait hook can end it, and so can a stop of the handler that the
    /// thread is in.
    pub fn interruptible(self, on_stop: OnStop<'a>) -> Wait<'a> {
        Wait { on_stop: Some(on_stop), ..self }
    }

    /// Heeds this stop, and not that of the handler that the thread is in.
    pub fn stopped_by(self, stop: &'a StopSignal) -> Wait<'a> {
        Wait { stop: Some(stop), ..self }
    }

    /// Spins first: for as long as `AdaptiveSpin` says, or for `least` nanoseconds.
    pub fn spinning(self, least: u64) -> Wait<'a> {
        Wait { least_spin: Some(least), ..self }
    }

    /// For waiters that compete for something, and are woken by `notify_one`: they are served fairly. `has_more` tells
    /// whether the event at an index has something left for the next waiter.
    pub fn competing(self, has_more: &'a dyn Fn(usize) -> bool) -> Wait<'a> {
        Wait { has_more: Some(has_more), ..self }
    }

    fn hook_period(&self) -> Option<u64> {
        if self.on_stop.is_some() { Context::with(Context::wait_hook_period) } else { None }
    }
}

/// Blocks until `poll` yields, or fails with `Timeout` or `Interrupted`. Whatever may make it yield must notify one of
/// the events. `poll` may take what it finds, but must run no user code.
pub fn wait<'e, T>(
    on: impl IntoIterator<Item = &'e Event, IntoIter: Clone>,
    how: Wait,
    mut poll: impl FnMut() -> Option<T>,
) -> Result<T, Status> {
    wait_in_turn(on, how, |_| poll())
}

/// Like `wait`, and tells `poll` whether the thread is a newcomer, which has not been woken yet. A newcomer may pass over
/// an event that `has_overdue`, since a wake will reach it from there.
pub fn wait_in_turn<'e, T>(
    on: impl IntoIterator<Item = &'e Event, IntoIter: Clone>,
    how: Wait,
    mut poll: impl FnMut(bool) -> Option<T>,
) -> Result<T, Status> {
    let on = on.into_iter();
    if how.clock.has_passed(how.deadline) {
        return poll(false).ok_or(Status::Timeout);
    }
    let must_queue = || how.has_more.is_some() && on.clone().all(Event::has_overdue);
    if !must_queue()
        && let Some(found) = poll(true)
    {
        return Ok(found);
    }
    context::before_blocking();
    if how.on_stop.is_some() {
        context::call_wait_hook()?;
    }
    context::with_stop_signal(|own| {
        let stop = how.stop.or(own).filter(|_| how.on_stop.is_some());
        let mut spin_left = how.least_spin.filter(|_| !how.clock.is_virtual());
        while let Some(least) = spin_left.take() {
            // A long spin pauses for the wait hook, as a long sleep does.
            let slice = how.hook_period().map_or(least, |period| period.min(least));
            let should_sleep = || must_queue() || stop.is_some_and(StopSignal::is_set);
            let look = || if should_sleep() { Some(None) } else { poll(true).map(Some) };
            match AdaptiveSpin::poll(slice, how.deadline, look) {
                Some(Some(found)) => return Ok(found),
                None if slice < least && !how.deadline.has_passed() => {
                    context::call_wait_hook()?;
                    spin_left = Some(least - slice);
                }
                _ => {}
            }
        }
        sleep(Waiter::new(on.clone(), stop, &how), how, stop, &mut poll)
    })
}

#[inline(never)]
fn sleep<T>(
    mut waiter: Waiter,
    how: Wait,
    stop: Option<&StopSignal>,
    poll: &mut dyn FnMut(bool) -> Option<T>,
) -> Result<T, Status> {
    let (clock, hook_period) = (how.clock, how.hook_period());
    let next_hook_call = || hook_period.map_or(Deadline::NEVER, Deadline::after);
    let (started, mut hook_due, mut progress) = (clock.now(), next_hook_call(), None);
    let mut is_newcomer = true;
    loop {
        waiter.listen();
        let may_poll = !(is_newcomer && waiter.is_behind_overdue());
        if may_poll && let Some(found) = poll(is_newcomer) {
            return Ok(found);
        }
        if !is_newcomer && clock.now() - started >= OVERDUE_AFTER {
            waiter.set_overdue(true);
        }
        let interrupt_at = match (stop.map(StopSignal::level), how.on_stop) {
            (None | Some(StopLevel::Running), _) => Deadline::NEVER,
            (Some(StopLevel::Draining), Some(OnStop::InterruptIfStalled(count))) => {
                stall_deadline(&mut progress, count(), clock)
            }
            _ => Deadline(0),
        };
        if clock.has_passed(interrupt_at) {
            return poll(false).ok_or(Status::Interrupted);
        }
        let alarm = how.deadline.min(interrupt_at);
        let is_woken = match &waiter.parker {
            AnyParker::Real(parker) => AdaptiveSpin::time_sleep(|| parker.park(alarm.min(hook_due))),
            AnyParker::Simulated(sleeper) => sleeper.park(alarm, hook_due, how.may_be_covered)?,
        };
        is_newcomer &= !is_woken;
        if clock.has_passed(how.deadline) {
            return poll(false).ok_or(Status::Timeout);
        }
        if hook_due.has_passed() {
            waiter.leave();
            context::call_wait_hook()?;
            (hook_due, is_newcomer) = (next_hook_call(), false);
        }
    }
}

/// `last` is the count at the last look, and when that makes it a stall.
fn stall_deadline(last: &mut Option<(u64, Deadline)>, count: u64, clock: WaitClock) -> Deadline {
    last.take_if(|(seen, _)| *seen != count);
    last.get_or_insert_with(|| (count, clock.deadline(STALLED_AFTER))).1
}

enum AnyParker {
    Real(Arc<Parker>),
    Simulated(Arc<Sleeper>),
}

/// One thread's places in the queues of its events.
struct Waiter<'a> {
    parker: AnyParker,
    /// The stop's event is last, after the `count` that were asked for.
    places: Vec<(&'a Event, Option<ListenerKey>)>,
    count: usize,
    has_more: Option<&'a dyn Fn(usize) -> bool>,
    is_overdue: bool,
}

impl<'a> Waiter<'a> {
    fn new<'e: 'a>(on: impl Iterator<Item = &'e Event>, stop: Option<&'a StopSignal>, how: &Wait<'a>) -> Self {
        let mut places: Vec<_> = on.map(|event| (event, None)).collect();
        let count = places.len();
        places.extend(stop.map(|stop| (&stop.event, None)));
        let parker = match how.clock.0 {
            Some(simulation) if count == 0 => AnyParker::Simulated(Sleeper::for_time_alone(simulation)),
            Some(simulation) => AnyParker::Simulated(Sleeper::new(simulation)),
            None => AnyParker::Real(Arc::default()),
        };
        Waiter { parker, places, count, has_more: how.has_more, is_overdue: false }
    }

    fn listen(&mut self) {
        for (event, place) in &mut self.places {
            let listener: Arc<dyn Wake> = match &self.parker {
                AnyParker::Real(parker) => parker.clone(),
                AnyParker::Simulated(sleeper) => sleeper.clone(),
            };
            *place = Some(event.listen(listener, *place));
        }
    }

    fn is_behind_overdue(&self) -> bool {
        // With several events, the wake that an overdue waiter passes on would not cover the others.
        self.has_more.is_some() && self.places[..self.count].iter().all(|(event, _)| event.has_overdue())
    }

    fn set_overdue(&mut self, is_overdue: bool) {
        if self.has_more.is_some() && self.is_overdue != is_overdue {
            self.is_overdue = is_overdue;
            self.places[..self.count].iter().for_each(|(event, _)| event.set_overdue(is_overdue));
        }
    }

    /// Leaves the queues, and remembers its places in them.
    fn leave(&mut self) {
        self.set_overdue(false);
        for (index, &(event, place)) in self.places.iter().enumerate() {
            let Some(place) = place else { continue };
            event.unlisten(place);
            if index < self.count && event.has_listeners() && self.has_more.is_some_and(|has_more| has_more(index)) {
                event.notify_one();
            }
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
