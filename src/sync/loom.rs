//! What `sync` and `thread_local!` are made of under the model checker, loom.
//!
//! Loom treats a SeqCst access as AcqRel, and models only SeqCst fences. So every model runs under each of two
//! stronger [`SeqCstModel`]s. One notices a write that should have been SeqCst, and the other such a load.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Release, SeqCst};

pub use loom::sync::atomic::fence;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum SeqCstModel {
    /// A SeqCst fence follows each SeqCst write, as on x86.
    FencedWrites,
    /// A SeqCst load reads the last write.
    FreshLoads,
}

std::thread_local! {
    /// All the threads of a model run on one of the system's.
    static MODEL: Cell<SeqCstModel> = const { Cell::new(SeqCstModel::FencedWrites) };
    static SPINS: Cell<u32> = const { Cell::new(0) };
}

const MOST_SPINS: u32 = 2;

/// Call it as each run of a model begins.
pub fn begin(model: SeqCstModel) {
    MODEL.set(model);
    SPINS.set(0);
}

fn written<T>(result: T, order: Ordering) -> T {
    if order == SeqCst && MODEL.get() == SeqCstModel::FencedWrites {
        fence(SeqCst);
    }
    result
}

macro_rules! atomic {
    ($name:ident $(<$generic:ident>)?, $value:ty, $($change:ident)*) => {
        pub struct $name$(<$generic>)?(loom::sync::atomic::$name$(<$generic>)?);

        impl$(<$generic>)? Default for $name$(<$generic>)? {
            fn default() -> Self {
                $name(Default::default())
            }
        }

        impl$(<$generic>)? $name$(<$generic>)? {
            pub fn new(value: $value) -> Self {
                $name(loom::sync::atomic::$name::new(value))
            }

            pub fn load(&self, order: Ordering) -> $value {
                if order != SeqCst || MODEL.get() != SeqCstModel::FreshLoads {
                    return self.0.load(order);
                }
                // An exchange reads the last write, and this one changes nothing.
                let any = Default::default();
                self.0.compare_exchange(any, any, Acquire, Acquire).unwrap_or_else(|value| value)
            }

            pub fn store(&self, value: $value, order: Ordering) {
                if order == SeqCst {
                    // Loom would not put a plain store in order with a racing exchange.
                    written(self.0.swap(value, Release), order);
                } else {
                    self.0.store(value, order);
                }
            }

            pub fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                order: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.0.compare_exchange(old, new, order, failure).map(|old| written(old, order))
            }

            pub fn fetch_update(
                &self,
                order: Ordering,
                failure: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                loop {
                    match self.compare_exchange(old, change(old).ok_or(old)?, order, failure) {
                        Ok(old) => return Ok(old),
                        Err(changed) => old = changed,
                    }
                }
            }

            $(pub fn $change(&self, value: $value, order: Ordering) -> $value {
                written(self.0.$change(value, order), order)
            })*
        }
    };
}

atomic!(AtomicBool, bool, swap fetch_or fetch_and);
atomic!(AtomicPtr<T>, *mut T, swap);
atomic!(AtomicU8, u8, swap fetch_or fetch_and fetch_add fetch_sub fetch_max fetch_min);
atomic!(AtomicU32, u32, swap fetch_or fetch_and fetch_add fetch_sub fetch_max fetch_min);
atomic!(AtomicU64, u64, swap fetch_or fetch_and fetch_add fetch_sub fetch_max fetch_min);
atomic!(AtomicUsize, usize, swap fetch_or fetch_and fetch_add fetch_sub fetch_max fetch_min);

#[derive(Default)]
pub(super) struct UnsafeCell<T>(loom::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        UnsafeCell(loom::cell::UnsafeCell::new(value))
    }

    pub fn for_read(&self) -> *const T {
        self.0.with(|value| value)
    }

    pub fn for_write(&self) -> *mut T {
        self.0.with_mut(|value| value)
    }
}

/// Memory with no synchronisation of its own.
#[derive(Default)]
pub struct Plain<T>(loom::cell::UnsafeCell<T>);

// SAFETY: loom fails the model before an access that races.
unsafe impl<T: Send> Sync for Plain<T> {}

impl<T: Clone> Plain<T> {
    pub fn get(&self) -> T {
        // SAFETY: as above.
        self.0.with(|value| unsafe { (*value).clone() })
    }

    pub fn edit(&self, change: impl FnOnce(&mut T)) {
        // SAFETY: as above.
        self.0.with_mut(|value| change(unsafe { &mut *value }));
    }
}

impl<T: Send> super::Word for Arc<Plain<T>> {
    fn into_word(self) -> NonNull<()> {
        NonNull::new(Arc::into_raw(self).cast_mut()).unwrap().cast()
    }

    unsafe fn from_word(word: NonNull<()>) -> Self {
        // SAFETY: the word is what `into_word` made of an `Arc`.
        unsafe { Arc::from_raw(word.cast::<Plain<T>>().as_ptr()) }
    }
}

/// Stands in for `arc_swap`'s, whose ordering loom could not see.
pub struct ArcSwap<T>(loom::sync::RwLock<std::sync::Arc<T>>);

impl<T> ArcSwap<T> {
    pub fn from_pointee(value: T) -> Self {
        ArcSwap(loom::sync::RwLock::new(value.into()))
    }

    pub fn load(&self) -> std::sync::Arc<T> {
        self.0.read().unwrap().clone()
    }

    pub fn rcu(&self, change: impl FnOnce(&T) -> T) {
        let mut current = self.0.write().unwrap();
        *current = change(&current).into();
    }
}

/// Two spinners could yield to each other for ever, so after a few spins a run goes on along one fair schedule.
pub(super) fn snooze() {
    if SPINS.replace(SPINS.get() + 1) == MOST_SPINS {
        loom::skip_branch();
    }
    loom::thread::yield_now();
}

/// Gives loom's thread-local the interface of std's.
pub struct Local<T: 'static>(pub &'static loom::thread::LocalKey<T>);

impl<T> Local<T> {
    pub fn with<R>(&self, body: impl FnOnce(&T) -> R) -> R {
        self.0.with(body)
    }

    pub fn try_with<R>(&self, body: impl FnOnce(&T) -> R) -> Result<R, loom::thread::AccessError> {
        self.0.try_with(body)
    }
}

impl<T> Local<Cell<T>> {
    pub fn get(&self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    pub fn set(&self, value: T) {
        self.with(|cell| cell.set(value));
    }

    pub fn replace(&self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

/// Hides std's from the modules that follow this one.
macro_rules! thread_local {
    ($($(#[$meta:meta])* $vis:vis static $name:ident: $type:ty = $value:expr);* $(;)?) => {$(
        $(#[$meta])*
        $vis static $name: crate::sync::loom::Local<$type> = {
            loom::thread_local!(static KEY: $type = $value);
            crate::sync::loom::Local(&KEY)
        };
    )*};
}
