//! Models of how a pool's workers sleep and are woken, and of hand-off and rescue. They are here, and not in
//! `crate::models`, because these parts are private. The loops that drive them stand in for a worker's and the monitor's.

use std::ptr::NonNull;
use std::sync::Arc;

use super::idle::Idle;
use super::inbox::Inbox;
use super::slot::{Slot, Word};
use crate::models::{Letter, Plain, check, letter, spawn};
use crate::sync::{Event, Wait, wait};
use crate::sys::clock::{Deadline, NEVER};

struct Pool {
    idle: Idle,
    inbox: Inbox<u32>,
}

impl Pool {
    fn new(workers: usize) -> Arc<Pool> {
        Arc::new(Pool { idle: Idle::new(workers), inbox: Inbox::default() })
    }

    fn push(&self, item: u32) -> bool {
        self.inbox.push(item, 1);
        self.idle.notify()
    }

    fn find(&self, worker: usize, timeout: u64) -> Option<u32> {
        let take = || {
            let mut found = None;
            self.inbox.peek().map(|_| self.inbox.take(1, |item| found = Some(item)));
            found
        };
        self.idle.find(worker, timeout, take, || {
            if !self.inbox.is_empty() {
                self.idle.notify();
            }
        })
    }
}

#[test]
fn a_lone_worker_misses_no_work() {
    check(4, || {
        let pool = Pool::new(1);
        let join = spawn(&pool, |pool| [pool.find(0, NEVER), pool.find(0, NEVER)]);
        pool.push(1);
        pool.push(2);
        assert_eq!(join(), [Some(1), Some(2)]);
    });
}

#[test]
fn work_does_not_wait_for_a_busy_worker_while_another_sleeps() {
    check(2, || {
        let pool = Pool::new(2);
        let workers = [0, 1].map(|worker| spawn(&pool, move |pool| pool.find(worker, NEVER).unwrap()));
        pool.push(1);
        pool.push(2);
        assert_eq!(workers.map(|join| join()).iter().sum::<u32>(), 3);
    });
}

#[test]
fn a_worker_that_gives_up_takes_no_wake_with_it() {
    check(2, || {
        let pool = Pool::new(2);
        let join_patient = spawn(&pool, |pool| pool.find(0, NEVER));
        let join_hasty = spawn(&pool, |pool| pool.find(1, 0).map(|_| pool.push(2)));
        pool.push(1);
        assert!(join_patient().is_some());
        join_hasty();
    });
}

impl Word for Letter {
    fn into_word(self) -> NonNull<()> {
        NonNull::new(Arc::into_raw(self).cast_mut()).unwrap().cast()
    }

    unsafe fn from_word(word: NonNull<()>) -> Letter {
        // SAFETY: as the caller promises.
        unsafe { Arc::from_raw(word.cast::<Plain<u32>>().as_ptr()) }
    }
}

#[test]
fn what_is_handed_off_goes_to_the_owner_or_the_rescuer_and_never_both() {
    check(5, || {
        let slot = Arc::<Slot<Letter>>::default();
        let read = |item: Option<Letter>| item.map(|letter| letter.get());
        let join = spawn(&slot, move |slot| [read(slot.take()), read(slot.take())]);
        let own = [read(slot.put(letter(1))), read(slot.put(letter(2))), read(slot.take())];
        let mut all: Vec<_> = own.into_iter().chain(join()).flatten().collect();
        all.sort();
        assert_eq!(all, [1, 2]);
    });
}

#[test]
fn a_hand_off_rouses_the_rescuer() {
    check(5, || {
        let shared = Arc::<(Slot<Letter>, Event)>::default();
        let join = spawn(&shared, |shared| {
            let (slot, alarm) = &*shared;
            wait([alarm], Wait::until(Deadline::NEVER), || slot.is_watched().then_some(())).unwrap();
            slot.set_watched(false);
            slot.take().map(|letter| letter.get())
        });
        let (slot, alarm) = &*shared;
        slot.put(letter(1));
        if slot.ask_for_watch() {
            alarm.notify_one();
        }
        assert_eq!(join(), Some(1));
    });
}
