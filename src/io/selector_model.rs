//! Stands in for the system's readiness queue in the models. Every descriptor is ready as soon as it is armed.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::interest::{Armed, Interest};
use crate::sync::{Event, Mutex, Wait, wait};
use crate::sys::clock::Deadline;

#[derive(Default)]
struct Kernel {
    /// `None` is an interrupt.
    events: Mutex<Vec<Option<(usize, Interest)>>>,
    has_events: Event,
}

pub struct Selector(Arc<Kernel>);

pub struct Queue(Arc<Kernel>);

pub fn open() -> io::Result<(Selector, Queue)> {
    let kernel = Arc::<Kernel>::default();
    Ok((Selector(kernel.clone()), Queue(kernel)))
}

impl Selector {
    pub fn arm(&self, _: RawFd, token: usize, interest: Interest, is_known: bool) -> io::Result<Armed> {
        self.post(Some((token, interest)));
        Ok(if is_known { Armed::Again } else { Armed::New })
    }

    pub fn remove(&self, _: RawFd) {}

    pub fn interrupt(&self) {
        self.post(None);
    }

    fn post(&self, event: Option<(usize, Interest)>) {
        self.0.events.lock().push(event);
        self.0.has_events.notify_all();
    }
}

impl Queue {
    pub fn wait(&mut self, deadline: Deadline) -> impl Iterator<Item = (usize, Interest)> {
        let take = || Some(std::mem::take(&mut *self.0.events.lock())).filter(|events| !events.is_empty());
        wait([&self.0.has_events], Wait::until(deadline), take).unwrap_or_default().into_iter().flatten()
    }
}
