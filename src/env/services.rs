//! Threads that serve the network for an environment. They close after its last coop, so they can flush what that sent.

use std::sync::Arc;

use super::Env;
use crate::error::{Result, Status};
use crate::message::DrainHold;

pub trait Service: Send + Sync {
    /// The environment has begun to drain, and waits while the service keeps `hold`.
    fn hold_drain(&self, hold: DrainHold) {
        drop(hold);
    }

    fn begin_closing(&self);

    /// Whether it has ended by itself, so that `join` returns at once.
    fn has_ended(&self) -> bool;

    fn join(&self);
}

#[derive(Default)]
pub(super) struct Services {
    running: Vec<Arc<dyn Service>>,
    is_closed: bool,
}

impl Env {
    /// `start` runs under a lock, so that the environment cannot end without joining the thread that it starts.
    pub fn add_service(&self, service: Arc<dyn Service>, start: impl FnOnce() -> Result) -> Result {
        let mut services = self.services.lock();
        if services.is_closed || self.shared.stop.is_set() {
            return Err(Status::Closed.because("the environment has been told to stop"));
        }
        start()?;
        let ended: Vec<_> = services.running.extract_if(.., |service| service.has_ended()).collect();
        services.running.push(service);
        drop(services);
        ended.iter().for_each(|service| service.join());
        Ok(())
    }

    pub(super) fn drain_services(&self, hold: impl Fn() -> DrainHold) {
        let running = self.services.lock().running.clone();
        running.iter().for_each(|service| service.hold_drain(hold()));
    }

    pub(super) fn close_services(&self) {
        let closed = Services { running: Vec::new(), is_closed: true };
        let Services { running, .. } = std::mem::replace(&mut *self.services.lock(), closed);
        running.iter().for_each(|service| service.begin_closing());
        running.iter().for_each(|service| service.join());
    }
}
