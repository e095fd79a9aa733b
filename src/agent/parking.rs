//! A full mailbox, as a send that holds no thread sees it.

use std::sync::Arc;

use super::data::{Agent, HAS_LIMITS};
use super::quota::{AppliedLimit, Both, max_age};
use crate::error::Result;
use crate::mbox::{FullQueue, MboxHeader, MboxImpl, ParkedAt, Parking, Receiver, SourceId};
use crate::message::{Envelope, Type};
use crate::sync::{Event, SeqCst, WaitClock, fence};

struct Entrance {
    agent: Arc<Agent>,
    source: SourceId,
}

struct AtMailbox {
    entrance: Entrance,
    ty: &'static Type,
    /// Which of the type's two limits is full.
    which: usize,
}

impl Agent {
    #[cold]
    pub(super) fn park(&self, source: SourceId, which: usize, longest: u64, message: &mut Envelope) {
        let ty = message.ty().expect("a message that is under a limit has a type");
        let entrance = Entrance { agent: self.retain(), source };
        Parking::park(Arc::new(AtMailbox { entrance, ty, which }), message, longest);
        if self.limits().expect_waiters() {
            // The agent may be freeing a slot just now, and wake nobody for it.
            self.after_backlog(Agent::wake_waiting_senders);
        }
    }

    /// Takes the message if the same send has parked an earlier one here.
    #[inline]
    pub(super) fn try_follow_parked(
        &self,
        source: SourceId,
        limits: &Both<AppliedLimit>,
        message: &mut Envelope,
    ) -> bool {
        // Parking sets `has_wait`, on this thread, though perhaps in an earlier life.
        if !self.is(HAS_LIMITS) || !(self.limits().has_wait() || self.supervised().is_some()) {
            return false;
        }
        let receiver = || Arc::new(Entrance { agent: self.retain(), source }) as _;
        Parking::try_follow(self.direct_mbox().address(), message, || max_age(limits), receiver)
    }
}

impl AtMailbox {
    fn limit(&self) -> AppliedLimit<'_> {
        self.entrance.agent.limits().applied_to(self.ty)[self.which].expect("a limit is never removed")
    }
}

impl FullQueue for AtMailbox {
    fn room(&self) -> &Event {
        &self.limit().quota.room
    }

    fn has_room(&self) -> bool {
        // Pairs with `Quota::free`, as a limit with no wait of its own reads its count with a weaker ordering.
        fence(SeqCst);
        !self.limit().seems_full() || self.entrance.agent.is_closed()
    }

    fn address(&self) -> usize {
        self.entrance.agent.header.address()
    }

    fn clock(&self) -> WaitClock<'_> {
        self.entrance.agent.header.env.wait_clock()
    }

    fn departures(&self) -> u64 {
        self.entrance.agent.taken()
    }

    fn needs_this_thread(&self) -> bool {
        self.entrance.agent.is_held_up_by_this_thread()
    }
}

impl ParkedAt for AtMailbox {
    fn wait(&self) -> u64 {
        self.limit().rule.wait()
    }
}

impl Receiver for AtMailbox {
    fn header(&self) -> &MboxHeader {
        self.entrance.header()
    }

    fn identity(&self) -> usize {
        self.entrance.identity()
    }

    fn offer_again(&self, message: &mut Envelope, is_posted: bool) -> Result {
        self.entrance.offer_again(message, is_posted)
    }
}

impl Receiver for Entrance {
    fn header(&self) -> &MboxHeader {
        &self.agent.header
    }

    fn identity(&self) -> usize {
        self.agent.direct_mbox().address()
    }

    fn offer_again(&self, message: &mut Envelope, is_posted: bool) -> Result {
        let (agent, address) = (&*self.agent, self.agent.supervised());
        if self.source == SourceId::DIRECT {
            return address.map_or(agent as &dyn MboxImpl, |address| &**address).send_or_post(message, is_posted);
        }
        let taken = match address {
            Some(address) => address.deliver(self.source, message),
            None => agent.take_in(self.source, message),
        };
        // Other subscribers may have had it, so it cannot go back to its sender.
        let taken = taken.map(drop);
        agent.header.drop_if_refused(taken.clone(), message);
        message.clear();
        taken
    }
}
