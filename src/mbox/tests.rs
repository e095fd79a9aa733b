//! Random subscriptions and sends on each kind of topic, against a plain list.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{MboxImpl, Offer, SourceId, Subscriber, Topic, TopicKind};
use crate::message::Envelope;
use crate::message::tests::{number_in, number_type, numbered};
use crate::metrics::{EnvShared, Reason};

struct Recorder {
    id: u64,
    is_closed: AtomicBool,
    log: Arc<Mutex<Vec<(u64, u64)>>>,
}

impl Subscriber for Recorder {
    fn offer(&self, _: SourceId, message: &mut Envelope) -> Offer {
        if self.is_closed.load(Relaxed) {
            return Offer::Closed;
        }
        self.log.lock().unwrap().push((self.id, number_in(message)));
        message.clear();
        Offer::Taken
    }

    fn drop_as_closed(&self, message: &mut Envelope) {
        message.clear();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Broadcast,
    RoundRobin,
    Retained,
    Unique,
    /// Takes the message's number, modulo 8, as an index.
    Custom,
}

impl Kind {
    fn build(self) -> TopicKind {
        let by_index = |message: &mut Envelope, to: &dyn MboxImpl| {
            let index = number_in(message) as usize % 8;
            to.downcast::<Topic>().unwrap().deliver(message, Some(index))
        };
        match self {
            Kind::Broadcast => TopicKind::Broadcast,
            Kind::RoundRobin => TopicKind::RoundRobin,
            Kind::Retained => TopicKind::Retained,
            Kind::Unique => TopicKind::Unique,
            Kind::Custom => TopicKind::Custom { deliver: Box::new(by_index), on_subscribers: None },
        }
    }
}

fn agrees_with_the_model(kind: Kind, seed: u64) {
    let (mut random, env, ty) = (fastrand::Rng::with_seed(seed), EnvShared::new(true), number_type());
    let (topic, log) = (Topic::new(&env, c"".into(), kind.build()), Arc::new(Mutex::new(Vec::new())));
    let mut members: Vec<Arc<Recorder>> = Vec::new();
    let (mut retained, mut last_served, mut unheard) = (None, None, 0);
    for step in 0..400 {
        let mut expected = Vec::new();
        match random.u8(..10) {
            0..3 => {
                let new = Arc::new(Recorder { id: step, is_closed: false.into(), log: log.clone() });
                let is_refused = kind == Kind::Unique && !members.is_empty();
                assert_eq!(topic.subscribe(ty, new.clone()).is_err(), is_refused, "seed {seed}");
                if !is_refused {
                    members.push(new);
                    expected.extend(retained.map(|value| (step, value)));
                }
            }
            3..6 if !members.is_empty() => {
                let gone = members.remove(random.usize(..members.len()));
                topic.unsubscribe(ty, &*gone);
                assert_eq!(Arc::strong_count(&gone), 1, "seed {seed}: the topic lets go at once");
            }
            6 if !members.is_empty() => members[random.usize(..members.len())].is_closed.store(true, Relaxed),
            _ => {
                topic.accept(&mut numbered(step)).unwrap();
                let first = match kind {
                    Kind::Custom => step as usize % 8,
                    Kind::RoundRobin => members.iter().position(|member| Some(member.id) > last_served).unwrap_or(0),
                    _ => 0,
                };
                let is_heard = first < members.len();
                let circle = members.iter().cycle().skip(first).take(if is_heard { members.len() } else { 0 });
                let open = circle.filter(|member| !member.is_closed.load(Relaxed)).map(|member| member.id);
                let receivers: Vec<_> = open.take(if topic.shares() { usize::MAX } else { 1 }).collect();
                last_served = receivers.first().copied().or(members.get(first).map(|member| member.id)).or(last_served);
                retained = (kind == Kind::Retained).then_some(step);
                unheard += u64::from(!is_heard);
                expected.extend(receivers.into_iter().map(|id| (id, step)));
            }
        }
        let mut got = std::mem::take(&mut *log.lock().unwrap());
        got.sort_unstable();
        assert_eq!((got, topic.subscribers(ty)), (expected, members.len()), "seed {seed}, step {step}");
    }
    assert_eq!(env.metrics.dropped[Reason::NoSubscriber as usize].get(), unheard, "seed {seed}");
}

#[test]
fn every_kind_of_topic_agrees_with_its_model() {
    for seed in 0..30 {
        for kind in [Kind::Broadcast, Kind::RoundRobin, Kind::Retained, Kind::Unique, Kind::Custom] {
            agrees_with_the_model(kind, seed);
        }
    }
}
