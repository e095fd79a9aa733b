//! Telling the server how the work on each message of a durable queue went.
//!
//! Invariants:
//! - A message is acknowledged when its last envelope is gone, unless any of them failed, became a dead letter or went
//!   with its agent.
//! - Until then the server is told now and again that it is in progress, so only a crash makes it time out.
//!   It is never told so after the verdict, as that would put a redelivery off.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream::AckKind;
use async_nats::message::OutboundMessage;
use slab::Slab;

use super::budget::Slots;
use super::consumer::Consumer;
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
    /// Where each that is in the process is acknowledged.
    unsettled: Mutex<Slab<Subject>>,
    /// Whether no more deliveries will come. Relaxed: only the connection's thread uses it.
    has_ended: AtomicBool,
}

impl Terms {
    /// `max_deliveries` is the server's figure, which is 0 or less for no limit.
    pub fn new(consumer: Consumer, max_deliveries: i64, retry_delay: Duration) -> Terms {
        let max_deliveries = max_deliveries.try_into().ok().filter(|&most| most != 0);
        Terms { consumer, max_deliveries, retry_delay, unsettled: Mutex::default(), has_ended: AtomicBool::new(false) }
    }

    pub fn begin_delivery(self: &Arc<Terms>, arrival: Arrival, ack_subject: Subject, slots: Slots) -> Arc<dyn Origin> {
        let (key, losses_before) = (self.unsettled.lock().insert(ack_subject), self.consumer.losses());
        let verdict = Verdict { terms: self.clone(), key, losses_before, has_failed: AtomicBool::new(false), slots };
        Arc::new(Delivery { arrival, verdict: Some(Box::new(verdict)) })
    }

    pub fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    /// Returns when the import has ended, and all its messages are settled.
    pub async fn report_progress(self: Arc<Terms>, session: Arc<Session>, ack_wait: Duration) {
        while !self.has_ended.load(Relaxed) || !self.unsettled.lock().is_empty() {
            tokio::time::sleep((ack_wait / 3).clamp(Duration::from_millis(1), LONGEST_BETWEEN_REPORTS)).await;
            if session.state.borrow().is_none() {
                continue;
            }
            let all: Vec<_> = self.unsettled.lock().iter().map(|(key, subject)| (key, subject.clone())).collect();
            for (key, subject) in all {
                if self.unsettled.lock().get(key) == Some(&subject) {
                    drop(tokio::task::unconstrained(session.client.publish(subject, AckKind::Progress.into())).await);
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
    losses_before: u64,
    /// Relaxed: the count of the delivery's `Arc` orders every store before its drop.
    has_failed: AtomicBool,
    slots: Slots,
}

impl Verdict {
    /// `None` if the consumer that delivered the message is gone.
    pub async fn into_publication(self: Box<Verdict>, session: &Session) -> Option<OutboundMessage> {
        let Terms { consumer, unsettled, retry_delay, .. } = &*self.terms;
        consumer.look_if_reconnected(session).await;
        if consumer.losses() != self.losses_before {
            return None;
        }
        let kind = if self.has_failed.load(Relaxed) { AckKind::Nak(Some(*retry_delay)) } else { AckKind::Ack };
        let subject = unsettled.lock()[self.key].clone();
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
