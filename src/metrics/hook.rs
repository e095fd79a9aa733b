//! A callback that can be replaced while other threads call it.

use std::sync::Arc;

use crate::sync::Mutex;

/// Callers hold the callback, not the lock, and a replaced one is dropped outside the lock.
pub struct Hook<F: ?Sized>(Mutex<Option<Arc<F>>>);

impl<F: ?Sized> Default for Hook<F> {
    fn default() -> Self {
        Hook(Mutex::new(None))
    }
}

impl<F: ?Sized> Hook<F> {
    pub fn get(&self) -> Option<Arc<F>> {
        self.0.lock().clone()
    }

    pub fn set(&self, callback: Option<Arc<F>>) {
        self.set_and(callback, |_| {});
    }

    /// Tells `note` whether there is a callback now, in step with the change.
    pub(super) fn set_and(&self, mut callback: Option<Arc<F>>, note: impl FnOnce(bool)) {
        let mut current = self.0.lock();
        std::mem::swap(&mut *current, &mut callback);
        note(current.is_some());
    }
}
