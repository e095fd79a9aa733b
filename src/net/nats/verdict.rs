//! Telling the server how the work on each message of a durable queue went.
//!
//! Invariants:
//! - A message is acknowledged when its last envelope is gone, unless any of them failed, became a dead letter or went
//!   with its agent.
//! - Until then the server is told now and again that it is in progress, so only a crash makes it time out.
//!   It is never told so after the verdict, as that would put a redelivery off.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::Subject;
use async_nats::jetstream::AckKind;
use async_nats::message::OutboundMessage;
use slab::Slab;

use super::budget::Slots;
use super::consumer::{BETWEEN_LOOKS, Consumer};
use super::link::{Command, Lost};
use super::session::Session;
use crate::message::{Origin, Type};
use crate::metrics::Reason;
use crate::sync::{AtomicBool, Mutex, Relaxed};

const LONGEST_BETWEEN_REPORTS: Duration = Duration::from_secs(10);

/// What an import's deliveries share.
pub struct Terms {
    pub consumer: Consumer,
    max_deliveries: Option<u64>,
    retry_delay: Duration,
    unsettled: Mutex<Slab<Unsettled>>,
    /// Whether no more deliveries will come. Relaxed: only the connection's thread uses it.
    has_ended: AtomicBool,
}

/// A message that is in the process.
#[derive(Clone, PartialEq)]
struct Unsettled {
    ack_subject: Subject,
    losses_before: u64,
    since: Instant,
}

impl Terms {
    /// `max_deliveries` is the server's figure, which is 0 or less for no limit.
    pub fn new(consumer: Consumer, max_deliveries: i64, retry_delay: Duration) -> Terms {
        let max_deliveries = max_deliveries.try_into().ok().filter(|&most| most != 0);
        Terms { consumer, max_deliveries, retry_delay, unsettled: Mutex::default(), has_ended: AtomicBool::new(false) }
    }

    pub fn begin_delivery(self: &Arc<Terms>, arrival: Arrival, ack_subject: Subject, slots: Slots) -> Arc<dyn Origin> {
        let unsettled = Unsettled { ack_subject, losses_before: self.consumer.losses(), since: Instant::now() };
        let key = self.unsettled.lock().insert(unsettled);
        let verdict = Verdict { terms: self.clone(), key, has_failed: AtomicBool::new(false), slots };
        Arc::new(Delivery { arrival, verdict: Some(Box::new(verdict)) })
    }

    pub fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    /// Whether the import has ended, and all its messages are settled.
    fn is_over(&self) -> bool {
        self.has_ended.load(Relaxed) && self.unsettled.lock().is_empty()
    }

    fn is_of_this_consumer(&self, unsettled: &Unsettled) -> bool {
        unsettled.losses_before == self.consumer.losses()
    }

    /// While a message is held for long there may be no pull open, whose failure would show that the consumer is gone.
    pub async fn watch_consumer(self: Arc<Terms>, session: Arc<Session>) {
        while !self.is_over() {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let is_old = |it: &Unsettled| self.is_of_this_consumer(it) && it.since.elapsed() >= BETWEEN_LOOKS;
            if session.state.borrow().is_some() && self.unsettled.lock().iter().any(|(_, it)| is_old(it)) {
                self.consumer.look(&session).await;
            }
        }
    }

    pub async fn report_progress(self: Arc<Terms>, session: Arc<Session>, ack_wait: Duration) {
        while !self.is_over() {
            tokio::time::sleep((ack_wait / 3).clamp(Duration::from_millis(1), LONGEST_BETWEEN_REPORTS)).await;
            if session.state.borrow().is_none() {
                continue;
            }
            let all: Vec<_> = self.unsettled.lock().iter().map(|(key, it)| (key, it.clone())).collect();
            for (key, unsettled) in all {
                if self.is_of_this_consumer(&unsettled) && self.unsettled.lock().get(key) == Some(&unsettled) {
                    let report = session.client.publish(unsettled.ack_subject, AckKind::Progress.into());
                    drop(tokio::task::unconstrained(report).await);
                }
            }
        }
    }
}

pub struct Arrival {
    pub subject: Subject,
    /// How often it has been delivered, this time included.
    pub number: u64,
    /// `None` if it cannot be read.
    pub ty: Option<&'static Type>,
}

/// One delivery of one stored message. Dropping it gives the verdict to the writer.
struct Delivery {
    arrival: Arrival,
    /// Only the drop takes it.
    verdict: Option<Box<Verdict>>,
}

impl Origin for Delivery {
    fn subject(&self) -> &str {
        &self.arrival.subject
    }

    fn deliveries(&self) -> u64 {
        self.arrival.number
    }

    fn fail(&self) {
        if let Some(verdict) = &self.verdict {
            verdict.has_failed.store(true, Relaxed);
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let Some(verdict) = self.verdict.take() else { return };
        let (intake, Arrival { number, ty, .. }) = (verdict.slots.intake.clone(), &self.arrival);
        if intake.link().env.check_not_forked().is_err() {
            return;
        }
        let is_last = verdict.terms.max_deliveries.is_some_and(|most| *number >= most);
        let is_given_up = is_last && verdict.has_failed.load(Relaxed);
        intake.link().give(Command::Settle(verdict));
        if is_given_up {
            let detail = format!("it has failed {number} times, and stays in the queue undelivered");
            intake.link().dead_letter(intake.name(), Lost::Bytes(*ty), Reason::Rejected, &detail);
        }
    }
}

/// It keeps its message unsettled until it is published, which may have to wait behind the outbox.
pub struct Verdict {
    terms: Arc<Terms>,
    key: usize,
    /// Relaxed: the count of the delivery's `Arc` orders every store before its drop.
    has_failed: AtomicBool,
    slots: Slots,
}

impl Verdict {
    /// `None` if the consumer that delivered the message is gone.
    pub async fn into_publication(self: Box<Verdict>, session: &Session) -> Option<OutboundMessage> {
        let Terms { consumer, unsettled, retry_delay, .. } = &*self.terms;
        let Unsettled { ack_subject: subject, losses_before, .. } = unsettled.lock()[self.key].clone();
        if !consumer.is_unchanged(session, losses_before).await {
            return None;
        }
        let kind = if self.has_failed.load(Relaxed) { AckKind::Nak(Some(*retry_delay)) } else { AckKind::Ack };
        Some(OutboundMessage { subject, payload: kind.into(), reply: None, headers: None })
    }
}

impl Drop for Verdict {
    fn drop(&mut self) {
        if self.slots.intake.link().env.check_not_forked().is_ok() {
            self.terms.unsettled.lock().remove(self.key);
        }
    }
}
