//! A value, usually a callback, that can be replaced while other threads use it.
//!
//! Reading through arc-swap writes to nothing that threads share, but changing such a value visits every thread that
//! has ever read one. So a value is read under a lock at first, and moves there once it has been read often.
//!
//! Invariant: `often_read` is empty or holds the current value, and changes only under the lock.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwapOption, Guard};

use crate::sync::{AtomicBool, Relaxed, SpinLock};

const OFTEN: u32 = 1024;

/// A replaced value is dropped outside the lock, when its last reader has finished.
pub struct Hook<F: ?Sized> {
    often_read: OnceLock<ArcSwapOption<Arc<F>>>,
    /// Spares the readers of an empty hook the lock. Relaxed: it guards no data.
    is_set: AtomicBool,
    /// The value, and how often it has been read here.
    current: SpinLock<(Option<Arc<F>>, u32)>,
}

/// The value as it was when it was read.
pub enum Loaded<F: ?Sized> {
    Counted(Arc<F>),
    Guarded(Guard<Option<Arc<Arc<F>>>>),
}

impl<F: ?Sized> Default for Hook<F> {
    fn default() -> Self {
        Hook { often_read: OnceLock::new(), is_set: AtomicBool::new(false), current: SpinLock::new((None, 0)) }
    }
}

impl<F: ?Sized> Hook<F> {
    #[inline]
    pub fn get(&self) -> Option<Loaded<F>> {
        if let Some(often_read) = self.often_read.get() {
            let guard = often_read.load();
            if guard.is_some() {
                return Some(Loaded::Guarded(guard));
            }
        }
        if self.is_set.load(Relaxed) { self.get_under_lock() } else { None }
    }

    fn get_under_lock(&self) -> Option<Loaded<F>> {
        let (value, reads) = &mut *self.current.lock();
        let value = value.clone()?;
        *reads += 1;
        if *reads == OFTEN {
            self.often_read.get_or_init(ArcSwapOption::empty).store(Some(Arc::new(value.clone())));
        }
        Some(Loaded::Counted(value))
    }

    pub fn set(&self, value: Option<Arc<F>>) {
        drop(self.replace(value));
    }

    /// For a caller that holds a lock, and must drop the result after it.
    pub fn replace(&self, value: Option<Arc<F>>) -> Option<Arc<F>> {
        let mut current = self.current.lock();
        self.is_set.store(value.is_some(), Relaxed);
        let (replaced, reads) = std::mem::replace(&mut *current, (value, 0));
        if reads >= OFTEN
            && let Some(often_read) = self.often_read.get()
        {
            often_read.store(None);
        }
        replaced
    }
}

impl<F: ?Sized> Deref for Loaded<F> {
    type Target = Arc<F>;

    #[inline]
    fn deref(&self) -> &Arc<F> {
        match self {
            Loaded::Counted(value) => value,
            Loaded::Guarded(guard) => guard.as_ref().expect("`get` has checked it"),
        }
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use std::sync::Arc;

    use super::{Hook, Loaded, OFTEN};

    #[test]
    fn a_reader_keeps_its_value_and_the_next_gets_the_new_one_however_often_it_was_read() {
        let hook = Hook::default();
        for reads in [0, 1, OFTEN - 1, OFTEN, 3 * OFTEN, 2] {
            let value = Arc::new(reads);
            hook.set(Some(value.clone()));
            assert!((0..reads).all(|_| **hook.get().unwrap() == reads));
            let held = hook.get().unwrap();
            assert_eq!(matches!(held, Loaded::Guarded(_)), reads >= OFTEN);
            hook.set(None);
            assert!(hook.get().is_none() && **held == reads);
            drop(held);
            assert_eq!(Arc::strong_count(&value), 1);
        }
    }
}
