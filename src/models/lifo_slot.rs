//! Hand-off and rescue. The loops that drive the slot stand in for a worker's and the monitor's.

use std::sync::Arc;

use super::{Letter, check, letter, spawn};
use crate::sync::{Event, SlotOwner, Wait, Watch, wait};
use crate::sys::clock::Deadline;

#[test]
fn what_is_handed_off_goes_to_the_owner_or_a_thief_and_never_both() {
    for expects_thief in [[false, false], [false, true], [true, false]] {
        check(4, move || {
            let owner = SlotOwner::<Letter>::default();
            let read = |item: Option<Letter>| item.map(|letter| letter.get());
            let join = spawn(owner.slot(), move |slot| [read(slot.steal()), read(slot.steal())]);
            let displaced = [0, 1].map(|index| read(owner.put(letter(index as u32), expects_thief[index])));
            let mut all: Vec<_> = displaced.into_iter().chain([read(owner.take())]).chain(join()).flatten().collect();
            all.sort();
            assert_eq!(all, [0, 1]);
        });
    }
}

#[test]
fn a_hand_off_rouses_the_rescuer() {
    check(5, || {
        let owner = SlotOwner::<Letter>::default();
        let shared = Arc::new((owner.slot().clone(), Watch::default(), Event::default()));
        let join = spawn(&shared, |shared| {
            let (slot, watch, alarm) = &*shared;
            wait([alarm], Wait::until(Deadline::NEVER), || watch.is_on().then_some(())).unwrap();
            watch.set(false);
            slot.steal().map(|letter| letter.get())
        });
        let (_, watch, alarm) = &*shared;
        owner.put(letter(1), false);
        if watch.request() {
            alarm.notify_one();
        }
        assert_eq!(join(), Some(1));
    });
}
