//! Firing a timer against cancelling it, in virtual time.

use std::sync::Arc;

use super::mchain::{chain, receive};
use super::{ORDER, check, letter, seal, spawn};
use crate::metrics::EnvShared;
use crate::timer::{TimerHandle, Timers};

/// `cancel` returns the handle if it keeps it.
fn race(period: u64, cancel: fn(TimerHandle) -> Option<TimerHandle>) {
    check(4, move || {
        let env = EnvShared::new(true);
        let (timers, chain, letter) = (Timers::new(&env), chain(&env, 1, None), letter(1));
        let mut message = seal(&ORDER, letter.clone());
        message.share();
        let timer = timers.start(&chain.header, &mut message, 0, period).unwrap();
        let join = spawn(&timers, |timers| timers.fire_due());
        let kept = cancel(timer);
        assert!(receive(&chain, 0).is_err(), "a tick was claimed after the cancel");
        join();
        assert!(receive(&chain, 0).is_err(), "a tick was claimed after the cancel");
        assert_eq!(Arc::strong_count(&letter), 1, "the message is destroyed once, with no need for a purge");
        drop(kept);
        timers.shut_down();
    });
}

fn cancel(timer: TimerHandle) -> Option<TimerHandle> {
    timer.cancel();
    Some(timer)
}

#[test]
fn no_tick_follows_a_cancel() {
    race(0, cancel);
}

#[test]
fn no_periodic_tick_follows_a_cancel() {
    race(1, cancel);
}

#[test]
fn no_tick_follows_the_last_release() {
    race(0, |_| None);
    race(1, |_| None);
}
