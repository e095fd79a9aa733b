//! Tells those who keep something for a topic, without keeping the topic, that it is gone.

use std::sync::{Arc, Weak};

use slab::Slab;

use crate::sync::Mutex;

type Callbacks = Mutex<Slab<Box<dyn FnOnce() + Send>>>;

/// Dropping it calls the callbacks, with no lock held.
#[derive(Default)]
pub struct OnRelease(Arc<Callbacks>);

/// Dropping it withdraws the callback, unless that has been taken up.
pub struct ReleaseWatch(Weak<Callbacks>, usize);

impl OnRelease {
    pub fn watch(&self, callback: Box<dyn FnOnce() + Send>) -> ReleaseWatch {
        ReleaseWatch(Arc::downgrade(&self.0), self.0.lock().insert(callback))
    }
}

impl Drop for OnRelease {
    fn drop(&mut self) {
        let callbacks = std::mem::take(&mut *self.0.lock());
        callbacks.into_iter().for_each(|(_, callback)| callback());
    }
}

impl Drop for ReleaseWatch {
    fn drop(&mut self) {
        if let Some(callbacks) = self.0.upgrade() {
            let withdrawn = callbacks.lock().try_remove(self.1);
            drop(withdrawn);
        }
    }
}
