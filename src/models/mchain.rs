//! Mchains, preallocated and growing: their queue, waits, close and notification, and select.

use std::sync::Arc;

use super::{ORDER, check, letter, open, seal, spawn};
use crate::error::{Result, Status};
use crate::mbox::{Limit, Overflow};
use crate::mchain::{Chain, ChainOptions, Progress, Select, Until};
use crate::message::Envelope;
use crate::metrics::{Callback, EnvShared};
use crate::sync::Counter;
use crate::sys::clock::NEVER;

pub fn chain(env: &Arc<EnvShared>, capacity: usize, on_not_empty: Option<Callback>) -> Arc<Chain> {
    let options = ChainOptions { limit: limit(capacity), preallocate: true, on_not_empty, ..ChainOptions::default() };
    Chain::new(env, options).unwrap()
}

fn limit(capacity: usize) -> Option<Limit> {
    Some(Limit { capacity, wait: NEVER, max_age: None, overflow: Overflow::Refuse, key: None })
}

/// Runs the model on each store. A growing one starts with one slot.
fn check_stores(preemptions: usize, capacity: usize, model: fn(Arc<Chain>)) {
    for preallocate in [true, false] {
        let options = move || ChainOptions { limit: limit(capacity), preallocate, ..ChainOptions::default() };
        check(preemptions, move || model(Chain::new(&EnvShared::new(false), options()).unwrap()));
    }
}

fn send(chain: &Chain, number: u32) -> bool {
    chain.header.retain().send(&mut seal(&ORDER, letter(number))).is_ok()
}

pub fn receive(chain: &Chain, timeout: u64) -> Result<u32> {
    let mut message = Envelope::default();
    chain.receive(timeout, &mut message).map(|()| open(&message))
}

#[test]
fn a_reader_gets_all_that_was_accepted_before_it_hears_of_the_close() {
    check_stores(2, 1, |chain| {
        let join_writer = spawn(&chain, |chain| send(&chain, 1));
        let join_closer = spawn(&chain, |chain| chain.close(false));
        let received = receive(&chain, NEVER).map_err(|error| error.status);
        assert_eq!(received, if join_writer() { Ok(1) } else { Err(Status::Closed) });
        join_closer();
    });
}

#[test]
fn a_writer_and_a_reader_wake_each_other() {
    check_stores(2, 1, |chain| {
        let join = spawn(&chain, |chain| send(&chain, 1) && send(&chain, 2));
        assert_eq!([(); 2].map(|()| receive(&chain, NEVER).unwrap()), [1, 2]);
        assert!(join());
    });
}

#[test]
fn a_close_wakes_a_writer_that_waits_for_room() {
    check_stores(3, 1, |chain| {
        assert!(send(&chain, 1));
        let join = spawn(&chain, |chain| chain.close(false));
        assert!(!send(&chain, 2));
        join();
    });
}

#[test]
fn a_woken_reader_passes_the_wake_on() {
    check_stores(1, 2, |chain| {
        let readers = [(); 2].map(|()| spawn(&chain, |chain| receive(&chain, NEVER).unwrap()));
        // Lets both fall asleep at no cost in preemptions. The second send then finds a wake under way.
        (0..2).for_each(|_| loom::thread::yield_now());
        assert!(send(&chain, 1) && send(&chain, 2));
        assert_eq!(readers.map(|join| join()).iter().sum::<u32>(), 3);
    });
}

#[test]
fn a_reader_that_found_it_empty_is_notified_of_the_next_message() {
    check(3, || {
        let notices = Arc::<Counter>::default();
        let count = notices.clone();
        let notify = move || {
            count.add(1);
            Ok(())
        };
        let chain = chain(&EnvShared::new(false), 2, Some(Box::new(notify)));
        assert!(send(&chain, 1));
        let join = spawn(&chain, |chain| send(&chain, 2));
        while receive(&chain, 0).is_ok() {}
        assert!(join());
        assert!(chain.is_empty() || notices.get() == 2);
    });
}

#[test]
fn a_finished_send_shows_behind_an_unfinished_one() {
    check_stores(3, 4, |chain| {
        let join = spawn(&chain, |chain| send(&chain, 1) && send(&chain, 2));
        assert!(send(&chain, 3));
        let mut seen = vec![receive(&chain, 0).unwrap()];
        assert!(join());
        assert_eq!(chain.len(), 2);
        seen.extend([(); 2].map(|()| receive(&chain, 0).unwrap()));
        assert!([[1, 2, 3], [1, 3, 2], [3, 1, 2]].contains(&seen[..].try_into().unwrap()));
        assert_eq!(chain.stats().handled, 3);
    });
}

#[test]
fn a_writer_goes_round_a_reader_that_is_still_in_its_slot() {
    check_stores(3, 1, |chain| {
        assert!(send(&chain, 1));
        let join = spawn(&chain, |chain| receive(&chain, 0).unwrap());
        assert!(send(&chain, 2));
        assert_eq!(receive(&chain, 0).unwrap(), 2);
        assert!(send(&chain, 3));
        assert_eq!((join(), receive(&chain, 0).unwrap()), (1, 3));
    });
}

#[test]
fn readers_shrink_the_store_while_a_writer_uses_it() {
    check_stores(2, 4, |chain| {
        assert!(send(&chain, 1) && send(&chain, 2));
        let join_reader = spawn(&chain, |chain| receive(&chain, 0).unwrap());
        let join_writer = spawn(&chain, |chain| send(&chain, 4));
        let first = receive(&chain, 0).unwrap();
        assert!(join_writer());
        assert_eq!((first + join_reader(), receive(&chain, 0).unwrap()), (3, 4));
    });
}

/// A select over `chain` and an idle one, which is too many to look at, after both have been found empty once.
fn idle_select(chain: &Arc<Chain>) -> Arc<Select> {
    let select = Arc::new(Select::new(true));
    for chain in [chain.clone(), self::chain(&chain.header.env, 1, None)] {
        select.on(chain, None, false, Box::new(check_letter)).unwrap();
    }
    assert_eq!(run_once(&select, 0), 0);
    select
}

fn check_letter(message: &mut Envelope) -> Result {
    assert_ne!(open(message), 0);
    Ok(())
}

fn run_once(select: &Select, idle: u64) -> u64 {
    let mut progress = Progress::default();
    let _ = select.run(Until { count: 1, idle, total: NEVER }, &mut progress, |_, _| {});
    progress.handled + progress.sent
}

#[test]
fn a_select_that_stops_looking_at_a_chain_is_woken_by_it() {
    check_stores(3, 1, |chain| {
        let select = idle_select(&chain);
        let join = spawn(&chain, |chain| send(&chain, 1));
        assert_eq!(run_once(&select, NEVER), 1);
        assert!(join());
    });
}

#[test]
fn a_select_sees_a_finished_send_while_another_is_still_marking() {
    check_stores(3, 2, |chain| {
        let select = idle_select(&chain);
        assert_eq!(run_once(&select, 0), 0);
        let join = spawn(&chain, |chain| send(&chain, 1));
        assert!(send(&chain, 2));
        assert_eq!(run_once(&select, 0), 1);
        assert!(join());
    });
}

#[test]
fn a_select_that_stops_looking_for_room_is_woken_by_a_reader() {
    check_stores(2, 1, |chain| {
        let select = idle_select(&self::chain(&chain.header.env, 1, None));
        assert!(send(&chain, 1));
        select.send(chain.clone(), &mut seal(&ORDER, letter(2)), None).unwrap();
        select.on(self::chain(&chain.header.env, 1, None), None, false, Box::new(|_| Ok(()))).unwrap();
        assert_eq!(run_once(&select, 0), 0);
        let join = spawn(&chain, |chain| receive(&chain, 0).unwrap());
        assert_eq!((run_once(&select, NEVER), join()), (1, 1));
    });
}
