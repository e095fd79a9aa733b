//! A preallocated mchain: its cursors, ring, waits, close and notification.

use std::sync::Arc;

use super::{ORDER, check, letter, open, seal, spawn};
use crate::error::{Result, Status};
use crate::mbox::{Limit, Overflow};
use crate::mchain::{Chain, ChainOptions};
use crate::message::Envelope;
use crate::metrics::{Callback, EnvShared};
use crate::sync::Counter;
use crate::sys::clock::NEVER;

pub fn chain(env: &Arc<EnvShared>, capacity: usize, on_not_empty: Option<Callback>) -> Arc<Chain> {
    let limit = Some(Limit { capacity, wait: NEVER, max_age: None, overflow: Overflow::Refuse, key: None });
    Chain::new(env, ChainOptions { limit, preallocate: true, on_not_empty, ..ChainOptions::default() }).unwrap()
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
    check(2, || {
        let chain = chain(&EnvShared::new(true), 1, None);
        let join_writer = spawn(&chain, |chain| send(&chain, 1));
        let join_closer = spawn(&chain, |chain| chain.close(false));
        let received = receive(&chain, NEVER).map_err(|error| error.status);
        assert_eq!(received, if join_writer() { Ok(1) } else { Err(Status::Closed) });
        join_closer();
    });
}

#[test]
fn a_writer_and_a_reader_wake_each_other() {
    check(2, || {
        let chain = chain(&EnvShared::new(true), 1, None);
        let join = spawn(&chain, |chain| send(&chain, 1) && send(&chain, 2));
        assert_eq!([(); 2].map(|()| receive(&chain, NEVER).unwrap()), [1, 2]);
        assert!(join());
    });
}

#[test]
fn a_close_wakes_a_writer_that_waits_for_room() {
    check(3, || {
        let chain = chain(&EnvShared::new(true), 1, None);
        assert!(send(&chain, 1));
        let join = spawn(&chain, |chain| chain.close(false));
        assert!(!send(&chain, 2));
        join();
    });
}

#[test]
fn a_woken_reader_passes_the_wake_on() {
    check(2, || {
        let chain = chain(&EnvShared::new(true), 2, None);
        let readers = [(); 2].map(|()| spawn(&chain, |chain| receive(&chain, NEVER).unwrap()));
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
        let chain = chain(&EnvShared::new(true), 2, Some(Box::new(notify)));
        assert!(send(&chain, 1));
        let join = spawn(&chain, |chain| send(&chain, 2));
        while receive(&chain, 0).is_ok() {}
        assert!(join());
        assert!(chain.is_empty() || notices.get() == 2);
    });
}
