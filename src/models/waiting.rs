//! The primitives that every wait is made of.

use std::sync::Arc;

use super::{Plain, check, spawn};
use crate::sync::Latch;
use crate::sync::SpinLock;
use crate::sys::clock::Deadline;

#[test]
fn a_latch_wakes_all_who_wait() {
    check(2, || {
        let shared = Arc::<(Latch, Plain<u32>)>::default();
        let waiters = [(); 2].map(|()| spawn(&shared, |shared| shared.0.wait(Deadline::NEVER) && shared.1.get() == 1));
        shared.1.edit(|value| *value = 1);
        shared.0.set();
        assert!(waiters.into_iter().all(|join| join()));
    });
}

#[test]
fn a_quick_lock_excludes() {
    check(4, || {
        let lock = Arc::<SpinLock<Plain<u32>>>::default();
        let add_twice = |lock: Arc<SpinLock<Plain<u32>>>| (0..2).for_each(|_| lock.lock().edit(|value| *value += 1));
        let join = spawn(&lock, add_twice);
        add_twice(lock.clone());
        join();
        assert_eq!(lock.lock().get(), 4);
    });
}
