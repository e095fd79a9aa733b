//! Random subscriptions and sends on each kind of topic, against a plain list.

use std::sync::{Arc, Mutex};

use super::{MboxImpl, SourceId, Subscriber, Topic, TopicKind};
use crate::message::Envelope;
use crate::message::tests::{number_in, number_type, numbered};
use crate::metrics::{EnvShared, Reason};

struct Recorder {
    id: u64,
    log: Arc<Mutex<Vec<(u64, u64)>>>,
}

impl Subscriber for Recorder {
    fn offer(&self, _: SourceId, message: &mut Envelope) -> bool {
        self.log.lock().unwrap().push((self.id, number_in(message)));
        message.clear();
        true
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
                let new = Arc::new(Recorder { id: step, log: log.clone() });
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
            _ => {
                topic.accept(&mut numbered(step)).unwrap();
                let mut ids = members.iter().map(|member| member.id);
                let receivers: Vec<_> = match kind {
                    Kind::Broadcast | Kind::Retained | Kind::Unique => ids.collect(),
                    Kind::Custom => ids.nth(step as usize % 8).into_iter().collect(),
                    Kind::RoundRobin => {
                        ids.clone().find(|&id| Some(id) > last_served).or(ids.next()).into_iter().collect()
                    }
                };
                last_served = receivers.first().copied().or(last_served);
                retained = (kind == Kind::Retained).then_some(step);
                unheard += u64::from(receivers.is_empty());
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
