//! Models of how a pool's workers sleep and are woken. They are here, and not in `crate::models`, because these parts are
//! private. The loop that drives them stands in for a worker's.

use std::sync::Arc;

use super::idle::Idle;
use super::injector::{Injector, Item};
use crate::models::{check, spawn};
use crate::sys::clock::NEVER;

impl Item for u32 {
    fn address(&self) -> usize {
        1
    }
}

struct Pool {
    idle: Idle,
    injector: Injector<u32>,
}

impl Pool {
    fn new(workers: usize) -> Arc<Pool> {
        Arc::new(Pool { idle: Idle::new(workers), injector: Injector::default() })
    }

    fn push(&self, item: u32) -> bool {
        self.injector.push(item);
        self.idle.notify()
    }

    fn find(&self, worker: usize, timeout: u64) -> Option<u32> {
        let take = || {
            self.injector.peek()?;
            let mut batch = Vec::new();
            self.injector.take(1, &mut batch);
            batch.pop()
        };
        self.idle.find(worker, timeout, take, || {
            if !self.injector.is_empty() {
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
