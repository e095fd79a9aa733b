//! A callback that can be replaced while other threads call it.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwapOption, Guard};

/// Reading it takes no lock, and writes to nothing that other threads share. A replaced callback is dropped when its
/// last call has ended.
pub struct Hook<F: ?Sized>(
    /// Made on demand, because changing or dropping it visits every thread that has ever read one.
    OnceLock<ArcSwapOption<Arc<F>>>,
);

/// The callback as it was when it was read.
pub struct Loaded<F: ?Sized>(Guard<Option<Arc<Arc<F>>>>);

impl<F: ?Sized> Default for Hook<F> {
    fn default() -> Self {
        Hook(OnceLock::new())
    }
}

impl<F: ?Sized> Hook<F> {
    pub fn get(&self) -> Option<Loaded<F>> {
        let current = self.0.get()?.load();
        current.is_some().then(|| Loaded(current))
    }

    pub fn set(&self, callback: Option<Arc<F>>) {
        drop(self.replace(callback));
    }

    /// For a caller that holds a lock, and must drop the result after it.
    pub(super) fn replace(&self, callback: Option<Arc<F>>) -> Option<Arc<Arc<F>>> {
        let cell = if callback.is_some() { self.0.get_or_init(ArcSwapOption::empty) } else { self.0.get()? };
        cell.swap(callback.map(Arc::new))
    }
}

impl<F: ?Sized> Deref for Loaded<F> {
    type Target = Arc<F>;

    fn deref(&self) -> &Arc<F> {
        self.0.as_ref().expect("`get` has checked it")
    }
}
