//! Descriptors as messages: sends a message while a descriptor is ready, and the next once that one is gone.
//!
//! Invariants:
//! - A watch is armed, or has one message out, or waits for a timer. Each of these leads to the next.
//! - It arms, and makes a message's tick, under the lock that a cancel takes. So after a cancel it never touches the
//!   descriptor again, and the cancel voids whatever it has sent.

use std::os::fd::RawFd;
use std::sync::{Arc, Weak};
use std::task::Wake;

use super::Mbox;
use crate::error::{Result, Status};
use crate::io::{FdWait, Interest, Poller};
use crate::message::{CancelToken, Envelope, Firing, Repeat, Tick};
use crate::sync::{AtomicU32, Mutex, context};
use crate::sys::clock::MILLISECOND;
use crate::sys::fork::Generation;
use crate::timer::TimerHandle;

/// The pause after a message that reached no handler, which doubles with each in a row. Without it the watch would spin.
const PAUSES: std::ops::Range<u64> = MILLISECOND..64 * MILLISECOND;

struct Active {
    to: Mbox,
    message: Envelope,
    poller: Arc<Poller>,
    /// `None` for a file that is always ready.
    wait: Option<FdWait>,
    is_armed: bool,
    pause: u64,
}

pub struct FdWatch {
    fd: RawFd,
    interest: Interest,
    pub generation: Generation,
    /// How many handles C has.
    pub handles: AtomicU32,
    token: Arc<CancelToken>,
    /// `None` once it has ended. Taken before the locks of the token, the pollers and the timers.
    active: Mutex<Option<Active>>,
}

struct WakeWatch(Weak<FdWatch>);

impl Wake for WakeWatch {
    fn wake(self: Arc<Self>) {
        if let Some(watch) = self.0.upgrade() {
            watch.fire();
        }
    }
}

fn poller_for(to: &Mbox) -> Result<Arc<Poller>> {
    match to.poller() {
        Some(poller) if !poller.is_closed() => Ok(poller),
        _ => to.header().env.io.shared_poller().cloned(),
    }
}

impl FdWatch {
    /// The message stays with the caller on an error. The result counts as one handle.
    pub fn start(to: Mbox, message: &mut Envelope, fd: RawFd, interest: Interest) -> Result<Arc<FdWatch>> {
        if !message.is_shared() && !message.payload().is_null() {
            return Err(Status::Invalid.because("a descriptor's watch cannot repeat a mutable message; share it first"));
        }
        let (generation, handles) = (Generation::current(), AtomicU32::new(1));
        let watch =
            Arc::new(FdWatch { fd, interest, generation, handles, token: Arc::default(), active: Mutex::default() });
        to.on_timer_start(message);
        let mut active = watch.active.lock();
        let poller = poller_for(&to)?;
        let wait = watch.register(&poller)?;
        if wait.is_none() {
            watch.call_later(&to, 0, FdWatch::fire)?;
        }
        message.share();
        *active = Some(Active { to, message: message.take(), poller, wait, is_armed: true, pause: 0 });
        drop(active);
        Ok(watch)
    }

    fn register(self: &Arc<Self>, poller: &Arc<Poller>) -> Result<Option<FdWait>> {
        poller.wait_repeatedly(self.fd, self.interest, Arc::new(WakeWatch(Arc::downgrade(self))).into())
    }

    fn call_later(self: &Arc<Self>, to: &Mbox, delay: u64, step: fn(&Arc<FdWatch>)) -> Result {
        let watch = Arc::downgrade(self);
        let call = move || watch.upgrade().iter().for_each(step);
        to.header().env.timers.call_later(delay, Box::new(call)).map(TimerHandle::detach)
    }

    fn fire(self: &Arc<Self>) {
        let mut guard = self.active.lock();
        let Some(active) = &mut *guard else { return };
        // The wake may be that of a wait which has been replaced since.
        if !active.is_armed || active.wait.as_ref().is_some_and(|wait| !wait.has_fired()) {
            return;
        }
        active.is_armed = false;
        if active.wait.is_some() && active.poller.is_closed() {
            drop(guard);
            return self.arm();
        }
        let (to, mut message) = (active.to.clone(), active.message.duplicate());
        let metadata = message.metadata_mut();
        metadata.tick = Some(Tick::new(self.token.clone(), None));
        metadata.firing = Some(Firing::new(Arc::<FdWatch>::downgrade(self)));
        drop(guard);
        context::without_waiting(|| context::with_no_hops(|| to.post(&mut message)));
    }

    fn arm(self: &Arc<Self>) {
        self.go_on(|active| {
            active.is_armed = true;
            let Some(wait) = &active.wait else { return self.call_later(&active.to, 0, FdWatch::fire) };
            wait.renew()?;
            // The agent may have been a draft until now, or have been restarted on another dispatcher.
            let poller = poller_for(&active.to)?;
            if !Arc::ptr_eq(&poller, &active.poller) {
                active.wait = Some(self.register(&poller)?.ok_or(Status::Closed)?);
                active.poller = poller;
            }
            Ok(())
        });
    }

    /// Takes `step`, and ends the watch if that fails: its descriptor has been closed, or its environment has ended.
    fn go_on(&self, step: impl FnOnce(&mut Active) -> Result) {
        let mut guard = self.active.lock();
        let Some(active) = &mut *guard else { return };
        if self.token.is_cancelled() || step(active).is_err() {
            let ended = guard.take();
            drop(guard);
            context::drop_without_recursion(ended);
        }
    }

    /// Whether it may send again, or has a message out that a cancel would void.
    pub fn is_active(&self) -> bool {
        let to = self.active.lock().as_ref().map(|active| active.to.clone());
        to.is_some_and(|to| !to.has_ended()) || self.token.has_outstanding()
    }

    /// Stops the watch and voids its message, as far as `Tick::begin` allows.
    pub fn cancel(&self) {
        let ended = self.active.lock().take();
        self.token.cancel(context::find(|scope| scope.agent_handle()).map(|agent| agent.addr()));
        context::drop_without_recursion(ended);
    }
}

impl Repeat for FdWatch {
    fn repeat(self: Arc<Self>, was_unhandled: bool) {
        if self.generation.is_inherited() {
            return;
        }
        if !was_unhandled {
            self.active.lock().iter_mut().for_each(|active| active.pause = 0);
            return self.arm();
        }
        self.go_on(|active| {
            if active.to.has_ended() {
                return Err(Status::Closed.into());
            }
            active.pause = (2 * active.pause).clamp(PAUSES.start, PAUSES.end);
            self.call_later(&active.to, active.pause, FdWatch::arm)
        });
    }
}
