//! Firing a timer against cancelling it, in virtual time.

use std::sync::Arc;

use super::mchain::{chain, receive};
use super::{ORDER, check, letter, seal, spawn};
use crate::message::{CancelToken, Envelope, Tick};
use crate::metrics::EnvShared;

fn race(period: u64) {
    check(4, move || {
        let env = EnvShared::new(true);
        let (chain, letter) = (chain(&env, 1, None), letter(1));
        let mut message = seal(&ORDER, letter.clone());
        message.share();
        let timer = env.timers.start(chain.clone(), &mut message, 0, period).unwrap();
        let join = spawn(&env, |env| env.timers.fire_due());
        timer.cancel();
        assert!(receive(&chain, 0).is_err(), "a tick was claimed after the cancel");
        join();
        assert!(receive(&chain, 0).is_err(), "a tick was claimed after the cancel");
        assert_eq!(Arc::strong_count(&letter), 1, "the message is destroyed once, with no need for a sweep");
        env.timers.shut_down();
    });
}

#[test]
fn the_copies_of_a_tick_are_all_void_or_all_handled() {
    check(3, || {
        let token = Arc::<CancelToken>::default();
        let mut mine = seal(&ORDER, letter(1));
        mine.share();
        mine.metadata_mut().tick = Some(Tick::new(token.clone(), None));
        let begin = |mut message: Envelope, receiver| message.metadata_mut().tick.take().unwrap().begin(receiver);
        let theirs = mine.duplicate();
        let join_reader = spawn(&(), move |()| begin(theirs, 1));
        let join_canceller = spawn(&token, |token| token.cancel(None));
        assert_eq!(begin(mine, 2), join_reader());
        join_canceller();
    });
}

#[test]
fn no_tick_follows_a_cancel() {
    race(0);
}

#[test]
fn no_periodic_tick_follows_a_cancel() {
    race(1);
}
