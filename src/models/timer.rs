//! Firing a timer against cancelling it, in virtual time.

use std::sync::Arc;

use super::mchain::{chain, receive};
use super::{ORDER, check, letter, seal, spawn};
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
fn no_tick_follows_a_cancel() {
    race(0);
}

#[test]
fn no_periodic_tick_follows_a_cancel() {
    race(1);
}
