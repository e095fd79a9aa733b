//! The address of a supervised agent, which outlasts its lives.
//!
//! It is the agent's direct mbox and its place in each topic, and passes everything to the current life. That life's
//! mailbox stays open, and under its limits, until the next life has taken over.
//!
//! Invariant: the next life is the current one before the last one closes. So a sender that finds a life closed, and
//! still current, knows that the address is closed.

use std::ffi::CString;
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::behaviour::{Link, LinkKey};
use super::data::{Agent, PAUSING, Supervised};
use crate::error::{Result, Status};
use crate::io::Poller;
use crate::mbox::{MboxHeader, MboxImpl, Offer, SourceId, Subscriber};
use crate::message::{Envelope, Type};
use crate::metrics::{Hook, Reason};
use crate::sync::context::{self, address_of};
use crate::sync::{AtomicBool, AtomicU64, Mutex, Relaxed};

pub struct Address {
    header: MboxHeader,
    /// `None` once the address is closed.
    pub(super) current: Hook<Agent>,
    /// The last life to be made, which may still be a draft.
    pub(super) newest: Mutex<Weak<Agent>>,
    /// The topics and mchains that an earlier life subscribed to, and the newest has not yet.
    inherited: Mutex<IndexMap<LinkKey, Arc<dyn Link>, RandomState>>,
    /// Whether the supervisor is draining. A life that is paused, or is being launched, cannot shut the outside out itself.
    /// Relaxed: a send that races with a stop may go either way.
    is_stopping: AtomicBool,
    /// How many messages have come from other agents since then. Relaxed: it guards no data.
    late_arrivals: AtomicU64,
    restarts_on: Hook<ThreadTest>,
}

/// Whether the calling thread is a certain one.
type ThreadTest = dyn Fn() -> bool + Send + Sync;

/// What waits for a supervisor's next life. Two marks differ if any message has come or gone in between.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct BacklogMark {
    waiting: u64,
    arrivals: u64,
}

/// The addresses of a supervisor's agents. The nth agent with a name, or with none, gets the nth address of that name.
#[derive(Default)]
pub struct AddressBook(Mutex<IndexMap<CString, Namesakes, RandomState>>);

#[derive(Default)]
struct Namesakes {
    addresses: Vec<Arc<Address>>,
    /// How many of them the newest draft has.
    given: usize,
}

impl AddressBook {
    /// Call it before each draft is filled.
    pub fn begin_draft(&self) {
        self.0.lock().retain(|_, namesakes| {
            namesakes.given = 0;
            while namesakes.addresses.pop_if(|address| address.current.get().is_none()).is_some() {}
            !namesakes.addresses.is_empty()
        });
    }

    /// Gives a draft's agent the address of its last life, or a new one.
    pub fn attach(&self, life: &Arc<Agent>) {
        let mut book = self.0.lock();
        let Namesakes { addresses, given } = book.entry(life.header.name().into()).or_default();
        if addresses.get(*given).is_none() {
            let header = |this: &Weak<Address>| MboxHeader::with_lease(this, life.header.env.clone());
            let (current, newest, inherited, is_stopping, late_arrivals, restarts_on) = Default::default();
            addresses.push(Arc::new_cyclic(|this| Address {
                header: header(this),
                current,
                newest,
                inherited,
                is_stopping,
                late_arrivals,
                restarts_on,
            }));
        }
        let address = &addresses[*given];
        *given += 1;
        life.cold().supervised.get_or_init(|| (address.clone(), SourceId::unique().0));
        *address.newest.lock() = Arc::downgrade(life);
        if !address.is_paused() {
            address.current.set(Some(life.clone()));
        }
    }

    /// For a supervisor whose factory runs on a host's thread.
    pub fn set_restarting_thread(&self, is_current: Arc<ThreadTest>) {
        self.all().iter().for_each(|address| address.restarts_on.set(Some(is_current.clone())));
    }

    pub fn shut_outside_out(&self) {
        self.all().iter().for_each(|address| address.is_stopping.store(true, Relaxed));
    }

    /// Whether messages wait for the next life, in a mailbox or in an mchain.
    pub fn has_backlog(&self) -> bool {
        self.backlog().waiting != 0
    }

    pub fn backlog(&self) -> BacklogMark {
        let mut mark = BacklogMark::default();
        for address in self.all() {
            let Some(life) = address.current.get() else { continue };
            mark.waiting += life.depth().0 + life.cold().pausing.lock().set_aside.len() as u64;
            mark.arrivals += address.late_arrivals.load(Relaxed);
            for backlog in address.inherited.lock().values().map(|link| link.backlog()) {
                mark.waiting += backlog.end.saturating_sub(backlog.start);
                mark.arrivals += backlog.end;
            }
        }
        mark
    }

    pub(super) fn all(&self) -> Vec<Arc<Address>> {
        self.0.lock().values().flat_map(|namesakes| namesakes.addresses.iter().cloned()).collect()
    }
}

impl Address {
    fn is_paused(&self) -> bool {
        self.current.get().is_some_and(|life| life.is(PAUSING))
    }

    fn shuts_this_thread_out(&self) -> bool {
        self.is_stopping.load(Relaxed) && !context::is_stopping()
    }

    fn pass_to_life(&self, source: SourceId, message: &mut Envelope) -> Result<bool> {
        let mut life = self.current.get().ok_or(Status::Closed)?;
        if !life.is_sealed() {
            // A life that has finished is unsealed too, but what its siblings send or redirect then is for the next.
            let newest = self.newest.lock().upgrade();
            if newest.is_some_and(|newest| !newest.is(PAUSING)) {
                self.mark_if_own(message);
            }
        } else if life.is_current() {
            message.metadata_mut().life = life.life_number();
        }
        let only_life = message.metadata().and_then(|metadata| metadata.life);
        if only_life.is_none() && self.is_stopping.load(Relaxed) {
            self.late_arrivals.fetch_add(1, Relaxed);
        }
        loop {
            let outcome = life.take_in(source, message);
            if !outcome.as_ref().is_err_and(|error| error.status == Status::Closed) {
                return outcome;
            }
            match self.current.get() {
                Some(next) if !Arc::ptr_eq(&next, &life) => life = next,
                _ => return outcome,
            }
            if only_life.is_some() && only_life != life.life_number() {
                self.header.drop_message(message, Reason::Cancelled);
                return Ok(true);
            }
        }
    }

    /// What a life's own coop or factory sends or schedules is for that life alone.
    fn mark_if_own(&self, message: &mut Envelope) {
        let newest = self.newest.lock().upgrade();
        if let Some(life) = newest
            .filter(|life| context::find(|scope| scope.holds_up(address_of(&*life.owner)).then_some(())).is_some())
        {
            message.metadata_mut().life = life.life_number();
        }
    }

    /// Whether it is from a timer that a life has started which has been replaced since.
    fn is_stale(&self, message: &Envelope) -> bool {
        let Some(number) = message.metadata().and_then(|metadata| metadata.life) else { return false };
        self.current.get().is_some_and(|life| life.life_number() > Some(number))
    }
}

impl Supervised for Address {
    fn deliver(&self, source: SourceId, message: &mut Envelope) -> Result<bool> {
        if self.shuts_this_thread_out() {
            return Err(Status::Closed.into());
        }
        let mark = message.metadata().and_then(|metadata| metadata.life);
        let outcome = self.pass_to_life(source, message);
        if !matches!(outcome, Ok(true)) && message.metadata().is_some() {
            // It may go on to another receiver.
            message.metadata_mut().life = mark;
        }
        outcome
    }

    fn keep_link(&self, key: LinkKey, link: Arc<dyn Link>) {
        link.suspend();
        self.inherited.lock().insert(key, link);
        if !self.is_paused() {
            self.cut_inherited_links();
        }
    }

    fn take_link(&self, key: LinkKey) -> Option<Arc<dyn Link>> {
        self.inherited.lock().swap_remove(&key)
    }

    fn cut_inherited_links(&self) {
        let links = std::mem::take(&mut *self.inherited.lock());
        links.iter().for_each(|(&key, link)| link.cut(key, self));
    }

    fn restarts_on_this_thread(&self) -> bool {
        self.restarts_on.get().is_some_and(|is_current| is_current())
    }
}

impl MboxImpl for Address {
    fn header(&self) -> &MboxHeader {
        &self.header
    }

    fn kind(&self) -> &'static str {
        "agent"
    }

    fn accept(&self, message: &mut Envelope) -> Result {
        if self.is_stale(message) {
            // A periodic one would go on for ever.
            message.tick_mut().into_iter().for_each(|tick| tick.end_timer());
            self.header.drop_message(message, Reason::Cancelled);
        } else if !self.deliver(SourceId::DIRECT, message)? {
            self.header.drop_message(message, Reason::NoSubscriber);
        }
        Ok(())
    }

    fn room(&self, ty: &'static Type) -> Option<usize> {
        MboxImpl::room(&**self.current.get()?, ty)
    }

    fn room_for_any(&self) -> usize {
        self.current.get().map_or(usize::MAX, |life| life.room_for_any())
    }

    fn on_timer_start(&self, message: &mut Envelope) {
        self.mark_if_own(message);
    }

    fn poller(&self) -> Option<Arc<Poller>> {
        MboxImpl::poller(&**self.current.get()?)
    }

    fn is_closed(&self) -> bool {
        let Some(life) = self.current.get() else { return true };
        self.shuts_this_thread_out()
            || (life.is_closed_to_this_thread() && self.current.get().is_none_or(|still| Arc::ptr_eq(&still, &life)))
    }

    fn needs_this_thread(&self) -> bool {
        self.current.get().is_some_and(|life| life.is_held_up_by_this_thread())
    }
}

impl Subscriber for Address {
    fn offer(&self, source: SourceId, message: &mut Envelope) -> Offer {
        self.header.offer_from(self.deliver(source, message), message)
    }

    fn room(&self, ty: &'static Type) -> Option<usize> {
        MboxImpl::room(self, ty)
    }

    fn drop_as_closed(&self, message: &mut Envelope) {
        self.header.drop_message(message, Reason::Closed);
    }

    fn needs_this_thread(&self) -> bool {
        MboxImpl::needs_this_thread(self)
    }
}
