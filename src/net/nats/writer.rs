//! The one task that publishes the outbox and runs the commands, in order, and only while there is a connection.

use std::sync::Arc;

use async_nats::connection::State;
use async_nats::message::OutboundMessage;
use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;

use super::dial::CLIENT_CAPACITY;
use super::link::{Command, Link, Lost};
use super::replies::{Asked, Awaited};
use super::session::Session;
use super::store::Stores;
use super::subject::{Encoded, Route, Target};
use super::types::WireType;
use super::wire;
use crate::error::{Result, Status};
use crate::message::{Envelope, LabelBundle};
use crate::metrics::{EventKind, Reason};
use crate::sync::Relaxed;
use crate::sys::clock::{self, NEVER};

const MAX_PACK: usize = 64 << 10;
/// After this many bytes the writer waits for the socket, so that the rest stays under the outbox's limit.
const BURST: usize = 256 << 10;
/// What a message counts for in a burst at the least. A burst then fits the client's queue.
const LEAST_WEIGHT: usize = 2 * BURST / CLIENT_CAPACITY;

/// Messages of one type to one subject, which were next to each other in the outbox.
struct Pack {
    subject: Arc<Target>,
    known: Arc<WireType>,
    count: usize,
    limit: usize,
}

/// The route that the latest messages had. Its senders keep writing its count, so it is read and released only once.
struct Run {
    labels: LabelBundle,
    target: Arc<Target>,
    encoded: Option<Encoded>,
}

impl Run {
    /// Takes the route off a message from the outbox.
    fn follow<'a>(run: &'a mut Option<Run>, message: &mut Envelope) -> Option<&'a mut Run> {
        let label = message.take_label()?;
        let other = match run {
            Some(run) => run.labels.add(label).err(),
            None => Some(label),
        };
        if let Some(label) = other {
            let Route { target, encoded, .. } = label.get()?;
            *run = Some(Run { target: target.clone(), encoded: encoded.clone(), labels: label.into() });
        }
        run.as_mut()
    }
}

pub struct Writer {
    session: Arc<Session>,
    stores: Stores,
    pack: Option<Pack>,
    /// The bytes of the pack, or of the message in hand.
    scratch: Vec<u8>,
    /// Payloads are cut from it, which spares each an allocation.
    arena: BytesMut,
    /// What has been published since the last wait for the socket.
    weight: usize,
}

impl Writer {
    pub fn new(session: Arc<Session>) -> Writer {
        let (stores, arena) = (Stores::new(&session), BytesMut::with_capacity(MAX_PACK));
        Writer { session, stores, pack: None, scratch: Vec::new(), arena, weight: 0 }
    }

    pub async fn run(mut self) {
        let (session, link) = (self.session.clone(), self.session.link.clone());
        let mut state = session.state.subscribe();
        loop {
            while session.client.connection_state() != State::Connected || state.borrow_and_update().is_none() {
                drop(state.changed().await);
            }
            if link.turnaround.is_open() && link.has_work() {
                link.turnaround.end(clock::now());
            }
            // It yields below, once a burst is with the client.
            tokio::task::unconstrained(self.write_burst(&link)).await;
            if self.weight >= BURST {
                self.weight = 0;
                drop(session.client.flush().await);
                continue;
            }
            let listening = link.outbox.feeds.idle.listen(link.work.clone(), None);
            if link.has_work() {
                tokio::task::yield_now().await;
            } else if link.turnaround.is_worth_spinning(clock::now()) {
                // The thread that answers may need this processor, and the other tasks need their turns.
                std::thread::yield_now();
                tokio::task::yield_now().await;
            } else {
                link.work.0.notified().await;
            }
            link.outbox.feeds.idle.unlisten(listening);
        }
    }

    async fn write_burst(&mut self, link: &Link) {
        let (mut message, mut run) = (Envelope::default(), None);
        // Messages that are dropped have no weight, and must not keep the other tasks waiting for ever.
        for _ in 0..BURST / wire::LENGTH_SIZE {
            if self.weight >= BURST {
                break;
            }
            if link.outbox.try_pull_if(&mut message, |_| !link.is_command_due()) {
                if let Some(Run { target, encoded, .. }) = Run::follow(&mut run, &mut message) {
                    self.write(link, &mut message, target, encoded.as_ref()).await;
                }
                message.clear();
                continue;
            }
            let Some(command) = link.next_command() else { break };
            self.close_pack().await;
            match command {
                Command::Publish(publication, kept) => {
                    drop(kept);
                    self.publish(publication, 0).await;
                }
                Command::Settle(verdict) => {
                    if let Some(publication) = verdict.into_publication(&self.session).await {
                        self.publish(publication, 0).await;
                    }
                }
                Command::Run(job) => job(self.session.clone()).await,
            }
        }
        self.close_pack().await;
    }

    async fn write(&mut self, link: &Link, message: &mut Envelope, subject: &Arc<Target>, encoded: Option<&Encoded>) {
        let Some(Ok(known)) = message.ty().map(|ty| link.types.get(ty)) else { return };
        let size = encoded.map_or(known.ty.size, |encoded| encoded.bytes().len());
        let may_be_packed = subject.is_packed && message.request().is_none();
        let fits = |pack: &Pack, used: usize| used + wire::LENGTH_SIZE + size <= pack.limit;
        let joins = |pack: &Pack| Arc::ptr_eq(&pack.subject, subject) && pack.known.ty == known.ty;
        if self.pack.as_ref().is_some_and(|pack| !(may_be_packed && joins(pack) && fits(pack, self.scratch.len()))) {
            self.close_pack().await;
        }
        if may_be_packed && self.pack.is_none() {
            let header_size = wire::size_of_header(&wire::with_count(&known.header, MAX_PACK));
            let limit = MAX_PACK.min(link.max_payload.load(Relaxed).saturating_sub(header_size));
            let pack = Pack { subject: subject.clone(), known: known.clone(), count: 0, limit };
            self.pack = Some(pack).filter(|pack| fits(pack, 0));
        }
        let outcome = match &mut self.pack {
            Some(pack) => wire::add_to_pack(&mut self.scratch, |out| append(known, message, encoded, out)).map(|()| {
                pack.count += 1;
                count_as_sent(link, message);
            }),
            None => self.write_alone(link, message, subject, known, encoded).await,
        };
        if let Err(error) = outcome {
            let reason = match error.status {
                Status::TooLarge => Reason::TooLarge,
                Status::Timeout => Reason::Expired,
                _ => Reason::Failed,
            };
            let detail = if reason == Reason::TooLarge { error.text() } else { "" };
            link.dead_letter(&subject.place, Lost::Message(message), reason, detail);
            match message.request() {
                Some(request) => request.fail(error),
                None => drop(link.in_doubt.fetch_add(1, Relaxed)),
            }
        }
    }

    async fn write_alone(
        &mut self,
        link: &Link,
        message: &mut Envelope,
        subject: &Arc<Target>,
        known: &WireType,
        encoded: Option<&Encoded>,
    ) -> Result {
        let payload = match encoded {
            Some(Encoded::Long(bytes)) => bytes.clone(),
            _ => append(known, message, encoded, &mut self.scratch).map(|()| self.take_scratch(0))?,
        };
        let deadline = message.request().map(|request| request.deadline).filter(|&deadline| deadline < NEVER);
        let header = match deadline.filter(|_| !subject.is_durable).map(|it| it.saturating_sub(link.env.now())) {
            Some(0) => return Err(Status::Timeout.into()),
            _ if subject.is_bare => None,
            Some(timeout) => Some(wire::with_timeout(&known.header, timeout)),
            None => Some(known.header.clone()),
        };
        let id_size = if subject.is_durable { Stores::ID_SIZE } else { 0 };
        let size = payload.len() + header.as_deref().map_or(0, wire::size_of_header) + id_size;
        crate::error::at_most("with its headers, the message's size", size, link.max_payload.load(Relaxed))?;
        let mut publication =
            OutboundMessage { subject: subject.name.clone(), payload, reply: None, headers: header.map(wire::headers) };
        if subject.is_durable {
            self.weight += size.max(LEAST_WEIGHT);
            self.stores.begin(message.take(), subject.clone(), publication).await;
            return Ok(());
        }
        if let Some(request) = message.request() {
            publication.reply = Some(self.session.inbox.expect(Awaited::Reply(Asked::new(request, subject.clone()))));
        }
        // The asker of a request hears if it is lost.
        let count = u64::from(publication.reply.is_none());
        count_as_sent(link, message);
        message.clear();
        self.publish(publication, count).await;
        Ok(())
    }

    async fn close_pack(&mut self) {
        let Some(Pack { subject, known, count, .. }) = self.pack.take().filter(|pack| pack.count != 0) else { return };
        let (header, payload) = match count {
            1 => (known.header.clone(), self.take_scratch(wire::LENGTH_SIZE)),
            _ => (wire::with_count(&known.header, count), self.take_scratch(0)),
        };
        let (subject, headers) = (subject.name.clone(), Some(wire::headers(header)));
        self.publish(OutboundMessage { subject, payload, reply: None, headers }, count as u64).await;
    }

    fn take_scratch(&mut self, from: usize) -> Bytes {
        if self.scratch.len() > MAX_PACK {
            return Bytes::from(std::mem::take(&mut self.scratch)).slice(from..);
        }
        self.arena.extend_from_slice(&self.scratch[from..]);
        self.scratch.clear();
        self.arena.split().freeze()
    }

    /// `count` is how many messages would be lost with it.
    #[inline(always)]
    fn publish(&mut self, publication: OutboundMessage, count: u64) -> impl Future<Output = ()> {
        self.weight += publication.payload.len().max(LEAST_WEIGHT);
        let session = &self.session;
        session.publish(publication).map(move |()| session.notes.lock().published += count)
    }
}

fn append(known: &WireType, message: &Envelope, encoded: Option<&Encoded>, out: &mut Vec<u8>) -> Result {
    let Some(encoded) = encoded else { return known.encode(message, out) };
    out.extend_from_slice(encoded.bytes());
    Ok(())
}

pub fn count_as_sent(link: &Link, message: &Envelope) {
    link.outbox.count_handled();
    link.outbox.header.trace(EventKind::Handled, message);
}
