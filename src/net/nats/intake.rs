//! The way in, for both kinds of import: checking and decoding what arrives, and delivering it.
//!
//! Invariant: the thread never waits for room. A message that should wait is parked, and those behind it stay in the
//! backlog.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use tokio::sync::Notify;

use super::budget::{Amount, Budget, Returned};
use super::inflow::Ending;
use super::link::{Connection, Link, Lost};
use super::types::Accepted;
use super::wire::{self, Parts};
use crate::awaiting::Delivery;
use crate::error::{Result, Status, at_most};
use crate::mbox::{MAX_CAPACITY, Mbox};
use crate::message::{Envelope, Type};
use crate::metrics::{EnvShared, Reason};
use crate::sync::{AtomicBool, Relaxed, STALLED_AFTER, Wake};
use crate::sys::clock::{self, MILLISECOND};

const DEFAULT_MAX_BYTES: usize = 64 << 20;
/// Nothing tells a durable import of the room that other senders' messages leave, so it looks, ever less often.
const SHORTEST_LOOK: u64 = MILLISECOND;
const LONGEST_LOOK: u64 = 50 * MILLISECOND;

pub struct ImportOptions {
    pub types: Vec<&'static Type>,
    pub to: Mbox,
    pub group: Option<String>,
    pub capacity: Option<usize>,
    pub max_bytes: Option<usize>,
    pub allows_bare: bool,
}

/// Dropping it ends the import. What the server has sent to it by then is still delivered.
pub struct Import(pub(super) Arc<Intake>);

impl Import {
    pub fn env(&self) -> &EnvShared {
        self.0.connection.env()
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        self.0.ending.begin(self.0.link());
        self.0.changed.notify_one();
    }
}

/// What an import's task shares with its handle and its messages.
pub struct Intake {
    connection: Arc<Connection>,
    name: CString,
    pub returned: Returned,
    /// Relaxed: the task looks again in any case.
    wants_room: AtomicBool,
    pub ending: Ending,
    pub changed: Notify,
}

impl Intake {
    pub fn link(&self) -> &Arc<Link> {
        &self.connection.0
    }

    pub fn name(&self) -> &CStr {
        &self.name
    }

    #[inline]
    pub fn on_room(&self) {
        if self.wants_room.load(Relaxed) && self.link().env.check_not_forked().is_ok() {
            self.changed.notify_one();
        }
    }
}

impl Wake for Intake {
    fn wake(&self) {
        self.changed.notify_one();
    }
}

/// A message from the server whose header and framing are sound.
pub struct Checked<'a> {
    pub ty: &'static Type,
    /// Its place among the accepted types.
    index: usize,
    pub parts: Parts<'a>,
    pub timeout: Option<u64>,
    pub is_pack: bool,
    /// What each part counts for.
    pub size_of_each: usize,
}

/// The part of an import that only its task has.
pub struct Inlet {
    pub intake: Arc<Intake>,
    pub budget: Budget,
    accepted: Accepted,
    allows_bare: bool,
    to: Mbox,
    pub backlog: VecDeque<Envelope>,
    /// Then a full receiver is waited for, whatever its limit says.
    is_durable: bool,
    /// The message ahead of the backlog, which has its place among the senders that wait for room.
    parked: Option<Delivery>,
    blocked_since: Option<u64>,
}

impl Inlet {
    pub fn new(
        connection: Arc<Connection>,
        name: CString,
        options: ImportOptions,
        default_capacity: usize,
        is_durable: bool,
    ) -> Result<Inlet> {
        let ImportOptions { types, to, capacity, max_bytes, allows_bare, .. } = options;
        if types.is_empty() || (allows_bare && types.len() > 1) {
            return Err(Status::Invalid.because("an import needs at least one type, and a bare one exactly one"));
        }
        if connection.env().stop.is_set() {
            return Err(Status::Closed.because("the environment has been told to stop"));
        }
        let accepted = connection.0.types.get_all(&types)?;
        let capacity = capacity.unwrap_or(default_capacity);
        at_most("an import's capacity", capacity, MAX_CAPACITY)?;
        let (returned, wants_room, ending, changed, backlog) = Default::default();
        let intake = Arc::new(Intake { connection, name, returned, wants_room, ending, changed });
        let most = Amount { messages: capacity, bytes: max_bytes.unwrap_or(DEFAULT_MAX_BYTES) };
        let budget = Budget::new(intake.clone(), most);
        Ok(Inlet { intake, budget, accepted, allows_bare, to, backlog, is_durable, parked: None, blocked_since: None })
    }

    pub fn has_ended(&self) -> bool {
        self.intake.ending.has_begun() || self.to.is_closed()
    }

    pub fn turn_away(&self, ty: Option<&'static Type>, reason: Reason, detail: &str) {
        self.intake.link().dead_letter(&self.intake.name, Lost::Bytes(ty), reason, detail);
    }

    /// `None` if it has become a dead letter.
    pub fn check<'a>(&self, arrival: &'a Message) -> Option<Checked<'a>> {
        let check = || -> std::result::Result<Checked, String> {
            if arrival.status.is_some() {
                return Err("it is a status".into());
            }
            let header = wire::read_header(arrival.headers.as_ref())?;
            let index = self.accepted.index_of(header.as_ref(), self.allows_bare)?;
            let ty = self.accepted.0[index].ty;
            let wire::Header { timeout, count, .. } = header.unwrap_or_default();
            let parts = wire::unpack(&arrival.payload, count)?;
            let size_of_each = ty.size.max(arrival.payload.len() / parts.left);
            Ok(Checked { ty, index, parts, timeout, is_pack: count.is_some(), size_of_each })
        };
        check().inspect_err(|flaw| self.turn_away(None, Reason::Undecodable, flaw)).ok()
    }

    /// Adds the first `count` parts to the backlog, marked with their source. Returns whether all could be decoded.
    pub fn decode(&mut self, checked: &Checked, count: usize, mut mark: impl FnMut(&mut Envelope)) -> bool {
        let mut is_whole = true;
        for bytes in checked.parts.clone().take(count) {
            let mut message = Envelope::default();
            match self.accepted.0[checked.index].decode(bytes, &mut message) {
                Ok(()) => {
                    mark(&mut message);
                    self.backlog.push_back(message);
                }
                Err(error) => {
                    self.turn_away(Some(checked.ty), Reason::Undecodable, error.text());
                    is_whole = false;
                }
            }
        }
        is_whole
    }

    /// Delivers the backlog, up to a message that has to wait for room.
    pub fn deliver(&mut self) {
        if let Some(parked) = &mut self.parked {
            parked.offer_again(&self.intake);
            self.parked.take_if(|parked| !parked.is_waiting());
        }
        while let Some(next) = self.backlog.front_mut().filter(|_| self.parked.is_none()) {
            if self.is_durable && next.ty().and_then(|ty| self.to.room(ty)) == Some(0) {
                self.blocked_since.get_or_insert_with(clock::now);
                return;
            }
            self.blocked_since = None;
            self.parked = Delivery::post(&*self.to, next, &self.intake);
            self.backlog.pop_front();
        }
    }

    /// For an import that has ended. Like any sender, it gives up in a stop if the receiver takes nothing for a while. A
    /// durable import does so at any time, as another importer can have its messages.
    pub async fn deliver_the_rest(&mut self) {
        let mut stalled_since = clock::now();
        while let Some(parked) = &mut self.parked {
            let may_give_up = self.is_durable || self.intake.link().env.stop.is_set();
            if !may_give_up || parked.has_progressed() {
                stalled_since = clock::now();
            } else if clock::now() - stalled_since >= STALLED_AFTER {
                return;
            }
            self.deliver();
            if self.parked.is_some() {
                drop(tokio::time::timeout(Duration::from_nanos(LONGEST_LOOK), self.intake.changed.notified()).await);
            }
        }
    }

    /// How many messages the receiver could take now, of the type that it has most room for.
    pub fn room(&self) -> usize {
        self.accepted.0.iter().filter_map(|known| self.to.room(known.ty)).max().unwrap_or(0)
    }

    /// Returns when the import is released, or its parked message is due. If it has been `short_of_room` since some
    /// time, also when there may be more.
    pub async fn changed(&self, short_of_room: Option<u64>) {
        let short_of_room = short_of_room.or(self.blocked_since);
        if self.intake.wants_room.load(Relaxed) != short_of_room.is_some() {
            self.intake.wants_room.store(short_of_room.is_some(), Relaxed);
        }
        let Some(since) = short_of_room else { return self.intake.changed.notified().await };
        let pause = ((clock::now() - since) / 4).clamp(SHORTEST_LOOK, LONGEST_LOOK);
        drop(tokio::time::timeout(Duration::from_nanos(pause), self.intake.changed.notified()).await);
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.intake.ending.finish();
        let parked = self.parked.iter_mut().flat_map(Delivery::take_waiting).map(|waiting| waiting.message);
        for message in parked.chain(std::mem::take(&mut self.backlog)) {
            self.intake.link().dead_letter(&self.intake.name, Lost::Message(&message), Reason::Closed, "");
        }
    }
}
