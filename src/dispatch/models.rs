//! Models of how a pool's workers sleep and are woken. They are here, and not in `crate::models`, because these parts
//! are private. The loop that drives them stands in for a worker's.

use std::sync::Arc;

use super::idle::Idle;
use super::injector::{Injector, Item};
use super::lane_state::{Cap, Mark};
use crate::models::{check, spawn};
use crate::sync::{AtomicBool, Relaxed};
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
        Arc::new(Pool { idle: Idle::new(workers, 0), injector: Injector::default() })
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

#[test]
fn a_demand_of_a_full_lane_is_seen_by_its_pusher_or_by_the_worker_that_leaves() {
    check(5, || {
        let lane = Arc::new((Cap::new(1), Injector::<u32>::default()));
        assert!(lane.0.try_enter() && !lane.0.try_enter());
        let join = spawn(&lane, |lane| {
            lane.0.leave();
            lane.1.peek().is_some()
        });
        lane.1.push(1);
        assert!(lane.0.has_room_after_push() | join());
    });
}

#[test]
fn a_lane_stays_marked_while_a_worker_keeps_a_demand_of_it() {
    check(3, || {
        let lane = Arc::<(Mark, AtomicBool)>::default();
        lane.0.set();
        let clearers = [(); 2].map(|()| spawn(&lane, |lane| lane.0.clear_unless(|| lane.1.load(Relaxed))));
        lane.1.store(true, Relaxed);
        lane.0.set();
        clearers.into_iter().for_each(|join| join());
        assert!(lane.0.is_set());
    });
}

#[test]
fn a_demand_on_its_way_to_the_injector_is_found() {
    check(3, || {
        let lane = Arc::new((Mark::default(), AtomicBool::new(true), Injector::<u32>::default()));
        let join = spawn(&lane, |lane| {
            let (mark, is_kept, injector) = &*lane;
            let _moving = mark.begin_move();
            is_kept.store(false, Relaxed);
            injector.push(1);
        });
        let (mark, is_kept, injector) = &*lane;
        if !is_kept.load(Relaxed) {
            mark.wait_for_move(|| injector.peek().is_some());
            assert!(injector.peek().is_some());
        }
        join();
    });
}
