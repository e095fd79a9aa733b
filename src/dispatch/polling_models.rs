//! Models of workers that sleep in a poller. The loops that drive them stand in for a worker's and the monitor's.

use std::sync::Arc;
use std::task::Wake;

use super::injector::Injector;
use super::options::Options;
use super::worker_set::WorkerSet;
use crate::io::{FdWait, Interest};
use crate::metrics::EnvShared;
use crate::models::{check, spawn};
use crate::sync::{Latch, Wait, wait};
use crate::sys::clock::{Deadline, NEVER};

struct Pool {
    env: Arc<EnvShared>,
    workers: WorkerSet,
    injector: Injector<u32>,
    is_done: Latch,
}

struct Push(Arc<Pool>, u32);

impl Wake for Push {
    fn wake(self: Arc<Self>) {
        self.0.push(self.1);
    }
}

impl Pool {
    fn new(threads: u32) -> Arc<Pool> {
        let env = EnvShared::new(true);
        let workers = WorkerSet::new(&env, &Arc::new(Options { threads, max_threads: threads, ..Options::default() }));
        Arc::new(Pool { env, workers, injector: Injector::default(), is_done: Latch::default() })
    }

    fn push(&self, item: u32) {
        self.injector.push(item);
        self.workers.notify();
    }

    /// A descriptor becomes ready, and its waker pushes `item`.
    fn push_by_descriptor(self: &Arc<Self>, item: u32) -> FdWait {
        let waker = Arc::new(Push(self.clone(), item)).into();
        self.workers.poller(&self.env.io).unwrap().wait(item as i32, Interest::Readable, waker).unwrap()
    }

    fn find(&self, worker: usize) -> u32 {
        let take = || {
            self.injector.peek()?;
            let mut batch = Vec::new();
            self.injector.take(1, &mut batch);
            batch.pop()
        };
        let found = self.workers.idle.find(worker, NEVER, take, || {
            if !self.injector.is_empty() {
                self.workers.notify();
            }
        });
        self.workers.watch_poller();
        found.unwrap()
    }
}

#[test]
fn a_lone_worker_misses_neither_a_new_poller_nor_work_that_comes_while_it_polls() {
    check(3, || {
        let pool = Pool::new(1);
        let join = spawn(&pool, |pool| {
            let first = pool.find(0);
            pool.is_done.set();
            [first, pool.find(0)]
        });
        let _wait = pool.push_by_descriptor(1);
        pool.is_done.wait(Deadline::NEVER);
        pool.push(2);
        assert_eq!(join(), [1, 2]);
    });
}

#[test]
fn readiness_does_not_wait_for_a_busy_worker_while_another_sleeps() {
    check(2, || {
        let pool = Pool::new(2);
        let _first = pool.push_by_descriptor(1);
        // Neither worker comes back from its handler.
        let workers = [0, 1].map(|worker| {
            spawn(&pool, move |pool| match pool.find(worker) {
                1 => Some(pool.push_by_descriptor(2)),
                _ => {
                    pool.is_done.set();
                    None
                }
            })
        });
        let is_needed = || (pool.is_done.is_set() || pool.workers.is_poller_unattended()).then_some(());
        while !pool.is_done.is_set() {
            wait([&pool.workers.monitor_alarm, &pool.is_done.event], Wait::until(Deadline::NEVER), is_needed).unwrap();
            pool.workers.idle.notify();
            crate::sync::Backoff::new().snooze();
        }
        drop(workers.map(|join| join()));
    });
}
