//! Senders and a new subscriber that race on a retained topic.

use std::sync::Arc;

use super::{ORDER, check, letter, open, seal, spawn};
use crate::mbox::{MboxImpl, Offer, SourceId, Subscriber, Topic, TopicKind};
use crate::message::Envelope;
use crate::metrics::EnvShared;
use crate::sync::{Mutex, context};

#[derive(Default)]
struct Recorder(Mutex<Vec<u32>>);

impl Subscriber for Recorder {
    fn offer(&self, _: SourceId, message: &mut Envelope) -> Offer {
        self.0.lock().push(open(message));
        Offer::Taken
    }

    fn drop_as_closed(&self, _: &mut Envelope) {}
}

fn subscribe(topic: &Topic) -> Arc<Recorder> {
    let recorder = Arc::<Recorder>::default();
    topic.subscribe(&ORDER, recorder.clone()).unwrap();
    recorder
}

fn send(topic: &Topic, number: u32) {
    topic.accept(&mut seal(&ORDER, letter(number))).unwrap();
}

#[test]
fn every_subscriber_ends_on_the_retained_value() {
    check(2, || {
        let topic = Topic::new(&EnvShared::new(true), c"".into(), TopicKind::Retained);
        let early = subscribe(&topic);
        let join = spawn(&topic, |topic| context::without_waiting(|| send(&topic, 1)));
        send(&topic, 2);
        let racing = subscribe(&topic);
        join();
        let (seen, late) = (early.0.lock().clone(), subscribe(&topic));
        assert!(seen == [1, 2] || seen == [2, 1]);
        assert_eq!(*late.0.lock(), seen[1..]);
        assert_eq!(racing.0.lock().last(), seen.last());
        assert!(seen.ends_with(&racing.0.lock()));
    });
}
