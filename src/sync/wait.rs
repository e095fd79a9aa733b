//! The one way to block.
//!
//! Invariants:
//! - A thread gives away the work that only it would do before it spins or sleeps.
//! - The wait hook runs while the thread is in no event's queue, so it may call back in.
//! - A waiter that leaves a queue passes a wake on, unless it knows that nothing is left for the others.
//! - A newcomer skips its turn only while somebody is ahead of it in the queue, so a wake will reach it.

use std::sync::{Arc, PoisonError};

use super::context::{self, Context};
use super::lock::locks::Condvar;
use super::{AdaptiveSpin, Event, ListenerKey, Mutex, StopLevel, StopSignal, Wake};
use crate::error::Status;
use crate::sys::clock::{self, Deadline, MILLISECOND, SECOND};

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
    deadline: Deadline,
    on_stop: Option<OnStop<'a>>,
    stop: Option<&'a StopSignal>,
    least_spin: Option<u64>,
    has_more: Option<&'a dyn Fn(usize) -> bool>,
}

impl<'a> Wait<'a> {
    pub fn until(deadline: Deadline) -> Wait<'a> {
        Wait { deadline, on_stop: None, stop: None, least_spin: None, has_more: None }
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
    if how.deadline.has_passed() {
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
        let mut spin_left = how.least_spin;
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
        sleep(Waiter::new(on.clone(), stop, how.has_more), how, stop, &mut poll)
    })
}

#[inline(never)]
fn sleep<T>(
    mut waiter: Waiter,
    how: Wait,
    stop: Option<&StopSignal>,
    poll: &mut dyn FnMut(bool) -> Option<T>,
) -> Result<T, Status> {
    let hook_period = how.hook_period();
    let next_hook_call = || hook_period.map_or(Deadline::NEVER, Deadline::after);
    let (started, mut hook_due, mut progress) = (clock::now(), next_hook_call(), None);
    let mut is_newcomer = true;
    loop {
        waiter.listen();
        let may_poll = !(is_newcomer && waiter.is_behind_overdue());
        if may_poll && let Some(found) = poll(is_newcomer) {
            return Ok(found);
        }
        if !is_newcomer && clock::now() - started >= OVERDUE_AFTER {
            waiter.set_overdue(true);
        }
        let interrupt_at = match (stop.map(StopSignal::level), how.on_stop) {
            (None | Some(StopLevel::Running), _) => Deadline::NEVER,
            (Some(StopLevel::Draining), Some(OnStop::InterruptIfStalled(count))) => {
                stall_deadline(&mut progress, count())
            }
            _ => Deadline(0),
        };
        if interrupt_at.has_passed() {
            return poll(false).ok_or(Status::Interrupted);
        }
        let alarm = how.deadline.min(hook_due).min(interrupt_at);
        if AdaptiveSpin::time_sleep(|| waiter.parker.park(alarm)) {
            is_newcomer = false;
        }
        if how.deadline.has_passed() {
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
fn stall_deadline(last: &mut Option<(u64, Deadline)>, count: u64) -> Deadline {
    last.take_if(|(seen, _)| *seen != count);
    last.get_or_insert_with(|| (count, Deadline::after(STALLED_AFTER))).1
}

/// One thread's places in the queues of its events.
struct Waiter<'a> {
    parker: Arc<Parker>,
    /// The stop's event is last, after the `count` that were asked for.
    places: Vec<(&'a Event, Option<ListenerKey>)>,
    count: usize,
    has_more: Option<&'a dyn Fn(usize) -> bool>,
    is_overdue: bool,
}

impl<'a> Waiter<'a> {
    fn new<'e: 'a>(
        on: impl Iterator<Item = &'e Event>,
        stop: Option<&'a StopSignal>,
        has_more: Option<&'a dyn Fn(usize) -> bool>,
    ) -> Self {
        let mut places: Vec<_> = on.map(|event| (event, None)).collect();
        let count = places.len();
        places.extend(stop.map(|stop| (&stop.event, None)));
        Waiter { parker: Arc::default(), places, count, has_more, is_overdue: false }
    }

    fn listen(&mut self) {
        for (event, place) in &mut self.places {
            *place = Some(event.listen(self.parker.clone(), *place));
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

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Running,
    Asleep,
    Woken,
}

/// Puts one thread to sleep until another wakes it. A wake that comes first makes `park` return at once.
#[derive(Default)]
struct Parker {
    phase: Mutex<Phase>,
    changed: Condvar,
}

impl Parker {
    /// Returns whether it was woken, and uses that wake up.
    fn park(&self, deadline: Deadline) -> bool {
        let mut phase = self.phase.lock();
        while *phase != Phase::Woken && !deadline.has_passed() {
            *phase = Phase::Asleep;
            phase = match deadline.remaining() {
                None => self.changed.wait(phase).unwrap_or_else(PoisonError::into_inner),
                Some(timeout) => self.changed.wait_timeout(phase, timeout).unwrap_or_else(PoisonError::into_inner).0,
            };
        }
        std::mem::take(&mut *phase) == Phase::Woken
    }
}

impl Wake for Parker {
    fn wake(&self) {
        let before = std::mem::replace(&mut *self.phase.lock(), Phase::Woken);
        if before == Phase::Asleep {
            self.changed.notify_one();
        }
    }
}
