//! Hand-off and rescue. The loops that drive the slot stand in for a worker's and the monitor's.

use std::sync::Arc;

use super::{Letter, check, letter, spawn};
use crate::sync::{Event, LifoSlot, Wait, Watch, wait};
use crate::sys::clock::Deadline;

#[test]
fn what_is_handed_off_goes_to_the_owner_or_the_rescuer_and_never_both() {
    check(5, || {
        let slot = Arc::<LifoSlot<Letter>>::default();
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
        let shared = Arc::<(LifoSlot<Letter>, Watch, Event)>::default();
        let join = spawn(&shared, |shared| {
            let (slot, watch, alarm) = &*shared;
            wait([alarm], Wait::until(Deadline::NEVER), || watch.is_on().then_some(())).unwrap();
            watch.set(false);
            slot.take().map(|letter| letter.get())
        });
        let (slot, watch, alarm) = &*shared;
        slot.put(letter(1));
        if watch.request() {
            alarm.notify_one();
        }
        assert_eq!(join(), Some(1));
    });
}
