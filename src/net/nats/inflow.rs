//! Reading an import's subscription, and ending it without losing what the server has sent to it already.
//!
//! Invariants:
//! - The server hears of an import's end in its turn in the outbox: after what was sent before, and before the rest.
//! - Each wait of an import that is ending has a bound, because a draining stop waits for it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, Subscriber};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;

use super::intake::Inlet;
use super::link::{Command, Link, SharedHold};
use super::session::Session;
use crate::sync::Relaxed;

/// How many messages are decoded before the receiver gets any of them.
const DELIVERED_TOGETHER: usize = 64;
/// A stall is counted in looks, so that the time which decoders take on this thread is not held against the server.
const LOOKS_IN_A_TIMEOUT: u32 = 10;
/// The 64 MiB that a server keeps for a client unless it is configured otherwise, and what the sockets hold.
const MOST_BYTES_ON_THEIR_WAY: u64 = 80 << 20;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Stage {
    #[default]
    Open,
    Ending,
    /// The writer has come to it, and waits.
    Due,
    Unsubscribed,
}

/// How far the end of an import has got.
#[derive(Clone, Default)]
pub struct Ending(watch::Sender<Stage>);

impl Ending {
    /// For any thread, and any number of times.
    pub fn begin(&self, link: &Link) {
        if self.advance(Stage::Ending) {
            let ending = self.clone();
            link.give(Command::Run(Box::new(|_| {
                Box::pin(async move {
                    ending.advance(Stage::Due);
                    ending.reaches(Stage::Unsubscribed).await;
                })
            })));
        }
    }

    pub fn has_begun(&self) -> bool {
        *self.0.borrow() != Stage::Open
    }

    /// The writer need not wait any longer.
    pub fn finish(&self) {
        self.advance(Stage::Unsubscribed);
    }

    fn advance(&self, stage: Stage) -> bool {
        self.0.send_if_modified(|current| {
            let is_later = stage > *current;
            if is_later {
                *current = stage;
            }
            is_later
        })
    }

    async fn reaches(&self, stage: Stage) {
        drop(self.0.subscribe().wait_for(|current| *current >= stage).await);
    }
}

/// Puts an arrival into the backlog, and returns how many messages that has added.
pub trait Admit: FnMut(&mut Inlet, &Message) -> usize {}

impl<F: FnMut(&mut Inlet, &Message) -> usize> Admit for F {}

pub struct Inflow {
    pub subscriber: Subscriber,
    pub inlet: Inlet,
    /// It is dropped last, so that a stop goes on only when all is delivered or counted.
    _hold: SharedHold,
}

impl Inflow {
    pub fn new(subscriber: Subscriber, inlet: Inlet) -> Inflow {
        Inflow { subscriber, _hold: inlet.intake.link().share_drain_hold(), inlet }
    }

    /// Admits `first` and all that the client has behind it, and delivers what there is room for.
    pub fn take_in(&mut self, first: Option<Message>, admit: &mut impl Admit) {
        let (mut next, mut undelivered) = (first, 0);
        while let Some(arrival) = &next {
            undelivered += admit(&mut self.inlet, arrival);
            if undelivered >= self.inlet.budget.room_for(DELIVERED_TOGETHER, 0) {
                self.inlet.deliver();
                undelivered = 0;
            }
            next = next_at_hand(&mut self.subscriber);
        }
        self.inlet.deliver();
    }

    /// Takes messages in until `end` is ready or `is_done` says so.
    pub async fn read_until(&mut self, end: impl Future, is_done: impl Fn(&Inlet) -> bool, admit: &mut impl Admit) {
        let mut end = pin!(end);
        while !is_done(&self.inlet) {
            let first = tokio::select! {
                biased;
                _ = &mut end => return,
                first = self.subscriber.next() => if first.is_some() { first } else { return },
                () = self.inlet.changed(None) => None,
            };
            self.take_in(first, admit);
        }
    }

    /// Has the server stop sending, and delivers all that it has sent.
    pub async fn drain(mut self, session: &Arc<Session>, admit: &mut impl Admit) {
        let ending = self.inlet.intake.ending.clone();
        ending.begin(&session.link);
        let written = || session.link.outbox.positions().start;
        self.read_until(while_moving(session, written, ending.reaches(Stage::Due)), |_| false, admit).await;
        let is_unsubscribed = while_moving(session, || 0, self.unsubscribe(session)).await == Some(true);
        ending.finish();
        if is_unsubscribed {
            // The echo comes behind all that the server has for this connection, for whichever import.
            self.read_until(while_moving(session, count_received(session), session.round_trip()), |_| false, admit)
                .await;
        }
        let last = next_at_hand(&mut self.subscriber);
        self.take_in(last, admit);
        drop(self.subscriber);
        self.inlet.deliver_the_rest().await;
    }

    /// Returns whether the client has written it. Nothing is decoded meanwhile, because the client writes only once it has
    /// caught up with what comes in.
    async fn unsubscribe(&mut self, session: &Session) -> bool {
        let written = async {
            // The client's `unsubscribe` and `drain` both drop what is still on its way. With this count it goes on
            // listening, while the server, which reads nine digits at most, takes it for a plain unsubscribe.
            drop(self.subscriber.unsubscribe_after(u64::MAX).await);
            self.inlet.intake.ending.finish();
            drop(session.client.flush().await);
        };
        let received = count_received(session);
        let is_flooded = async {
            while received() < MOST_BYTES_ON_THEIR_WAY {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! {
            () = written => true,
            () = is_flooded => false,
        }
    }
}

/// Counts the bytes that the client receives from now on, as long as they may have been on their way already.
fn count_received(session: &Session) -> impl Fn() -> u64 {
    let statistics = session.client.statistics();
    let before = statistics.in_bytes.load(Relaxed);
    move || (statistics.in_bytes.load(Relaxed) - before).min(MOST_BYTES_ON_THEIR_WAY)
}

/// Gives `work` up if `progress` stands still for the connection's timeout, or if there is no connection, since nothing is
/// on its way then.
async fn while_moving<T>(session: &Session, progress: impl Fn() -> u64, work: impl Future<Output = T>) -> Option<T> {
    let mut state = session.state.subscribe();
    let stall = async {
        let (mut last, mut idle_looks) = (progress(), 0);
        while idle_looks < LOOKS_IN_A_TIMEOUT {
            tokio::time::sleep(session.link.timeout / LOOKS_IN_A_TIMEOUT).await;
            idle_looks = if std::mem::replace(&mut last, progress()) == last { idle_looks + 1 } else { 0 };
        }
    };
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        _ = state.wait_for(Option::is_none) => None,
        () = stall => None,
    }
}

/// The next message that the client has already, if any.
///
/// A reader takes all of them before it yields, because the client's queue is unbounded. The client does not read
/// meanwhile, so that ends.
pub fn next_at_hand(subscriber: &mut Subscriber) -> Option<Message> {
    tokio::task::unconstrained(subscriber.next()).now_or_never().flatten()
}
