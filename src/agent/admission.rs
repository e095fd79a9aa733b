//! Gets a message that has passed the filter into the mailbox, within its limits.
//!
//! Where no limit evicts, a message takes its slots and then waits like any other. Otherwise it lies in its type's
//! `Evictable`, and a ticket waits in its place.

use super::code::{Code, Kind};
use super::data::{Agent, AgentData, Demand, HAS_LIMITS, PAUSING, TAKING_OVER};
use super::deferral::take_deferred_place;
use super::job::TICKET;
use super::quota::{AppliedLimit, Both, Stored, max_age};
use super::sequence::Eviction;
use crate::error::{Error, Result, Status};
use crate::mbox::{FullQueue, Limit, Parking, SourceId, wait_for_room};
use crate::message::{Envelope, Type};
use crate::metrics::Reason;
use crate::sync::context::{self, Context, Role, address_of};
use crate::sync::mailbox::{Backlog, Pushed, Refusal};
use crate::sync::{Event, Relaxed, WaitClock};
use crate::sys::clock::NEVER;

/// Lower ones are for the messages that a restart carries over.
const FIRST_ARRIVAL: u64 = 1 << 40;

/// What a sender has left to do once the lock is free, because it may run user code.
#[derive(Default)]
struct Aftermath<'a> {
    /// Unlike the rest, this is kept from one attempt to the next.
    is_let_into_drain: bool,
    pushed: Option<Pushed<'a, AgentData>>,
    /// The messages that had to go, each with its permit if that had been released.
    victims: Both<(Stored, Option<Demand>, Reason)>,
    /// For as long as a victim's permit has the gate.
    eviction: Option<Eviction<'a>>,
}

enum Obstacle {
    /// The limit at this index.
    Full(usize),
    Refused(Refusal),
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Obstacle {
        Obstacle::Refused(refusal)
    }
}

fn evicts(limits: &Both<AppliedLimit>) -> bool {
    limits.iter().flatten().any(|limit| limit.rule.evicts())
}

struct FullMailbox<'a>(&'a Agent, AppliedLimit<'a>);

impl FullQueue for FullMailbox<'_> {
    fn address(&self) -> usize {
        self.0.header.address()
    }

    fn room(&self) -> &Event {
        &self.1.quota.room
    }

    fn has_room(&self) -> bool {
        !self.1.seems_full() || self.0.is_closed()
    }

    fn clock(&self) -> WaitClock<'_> {
        self.0.header.env.wait_clock()
    }

    fn departures(&self) -> u64 {
        self.0.taken()
    }

    fn needs_this_thread(&self) -> bool {
        self.0.is_held_up_by_this_thread()
    }
}

impl Agent {
    /// Whether the agent can handle nothing while the calling thread waits.
    pub(super) fn is_held_up_by_this_thread(&self) -> bool {
        let gate = address_of(self.leader());
        if let Some(held_gate) = Parking::current(|parking| parking.held_gate) {
            // That wait holds no thread.
            return held_gate == Some(gate);
        }
        let holds_gate = |scope: &dyn context::Scope, role| {
            let is_alone = role == Role::Exclusive || (role == Role::Shared && !self.parallel);
            (is_alone && scope.holds_up(gate)).then_some(())
        };
        Context::with(|context| context.find_frame(holds_gate)).is_some()
            || self.is_bound_to_this_thread()
            || (self.is(PAUSING) && self.supervised().is_some_and(|address| address.restarts_on_this_thread()))
    }

    /// For a message that is under no limit.
    #[inline(always)]
    pub(super) fn admit(&self, code: Code, message: &mut Envelope) -> Result {
        if !self.header.on_enqueue(message, None) {
            return Ok(());
        }
        self.store(code, message)
    }

    /// For such a message once it has passed `on_enqueue`.
    #[inline(always)]
    pub(super) fn store(&self, code: Code, message: &mut Envelope) -> Result {
        self.push(code.0, message).or_else(|refusal| self.admit_refused(refusal, code, message))
    }

    /// For one that the library itself queues, which neither a limit nor a draining stop keeps out.
    #[cold]
    pub(super) fn store_past_stop(&self, code: Code, message: &mut Envelope) {
        let code = message.ty().map_or(code, |ty| self.rules_for(code, ty).0);
        if self.lock_past_stop(message).map(|backlog| self.enqueue(backlog, code, message)).is_err() {
            self.header.drop_message(message, Reason::Closed);
        }
    }

    /// Locks the backlog for such a job, which during a drain gets a hold on that.
    pub(super) fn lock_past_stop(
        &self,
        carried: &mut Envelope,
    ) -> std::result::Result<Backlog<'_, AgentData>, Refusal> {
        let locked = self.lock(false);
        if !matches!(locked, Err(Refusal::Restricted)) {
            return locked;
        }
        carried.metadata_mut().claims.drain_hold = self.owner.clone().hold_drain();
        self.lock(true)
    }

    #[cold]
    fn admit_refused(&self, refusal: Refusal, code: Code, message: &mut Envelope) -> Result {
        if refusal != Refusal::Restricted {
            return Err(self.refuse(refusal, message));
        }
        self.let_into_drain(message)?;
        let pushed =
            self.lock(true).and_then(|mut backlog| backlog.reserve().map(|()| backlog.push_message(code.0, message)));
        pushed.map(drop).map_err(|refusal| self.refuse(refusal, message))
    }

    /// Makes the job for a message that the last life had accepted, and that so gets its slots however full the limits
    /// are. Its `place` in the backlog is before that of each earlier call. `None` if a later message has its key.
    pub(super) fn admit_carried(
        &self,
        source: SourceId,
        place: u64,
        message: &mut Envelope,
    ) -> Option<(Code, Envelope)> {
        message.tick_mut().into_iter().for_each(|tick| tick.leave());
        let Some(ty) = message.ty().filter(|_| self.is(HAS_LIMITS)) else {
            return Some((Code::carried(source), message.take()));
        };
        let (code, mut limits) = self.rules_for(Code::carried(source), ty);
        if limits.iter().flatten().any(|limit| limit.rule.has_key())
            && let Ok(keep_alive) = self.keep_alive()
        {
            // If a callback says no or fails, the message only has no key. The filter decides when its turn comes.
            let _ = context::enter(&keep_alive, || self.judge(source, ty, message, &mut limits));
        }
        let (keys, backlog) = (limits.map(|limit| limit?.key), self.lock(true));
        let store = evicts(&limits).then(|| self.limits().of_type(ty).evictable());
        if store.is_some_and(|store| store.find(keys, |_| ()).is_some()) {
            drop(backlog);
            self.header.drop_message(message, Reason::Replaced);
            return None;
        }
        let code = code.with_slots(limits.map(|limit| limit.is_some()));
        limits.iter().flatten().for_each(|limit| limit.quota.take());
        let Some(store) = store else { return Some((code, message.take())) };
        let number = store.push_front(keys, Stored { message: message.take(), code, arrival: place });
        Some((code.with_kind(Kind::Ticket), TICKET.wrap((ty, number))))
    }

    #[cold]
    fn refuse(&self, refusal: Refusal, message: &mut Envelope) -> Error {
        self.header.undo_enqueue(message);
        match refusal {
            Refusal::NoMemory => Status::NoResources.because("no memory for a longer backlog"),
            Refusal::Closed | Refusal::Restricted => Status::Closed.into(),
        }
    }

    #[inline]
    pub(super) fn admit_within(
        &self,
        limits: &Both<AppliedLimit>,
        code: Code,
        ty: &'static Type,
        message: &mut Envelope,
    ) -> Result {
        if !self.header.on_enqueue(message, max_age(limits)) {
            return Ok(());
        }
        let code = code.with_slots(limits.map(|limit| limit.is_some()));
        // For each limit, how the wait for room ended. Its reaction applies only after that.
        let mut waited = limits.map(|limit| limit.is_none_or(|limit| limit.rule.wait() == 0).then_some(Status::Full));
        let has_overdue = |which: &usize| {
            let Some(limit) = limits[*which].filter(|limit| limit.quota.room.has_overdue()) else { return false };
            Parking::is_newcomer()
                .map_or(waited[*which].is_none(), |is_new| is_new && limit.rule.longest_parking() != 0)
        };
        let mut aftermath = Aftermath::default();
        let mut waiting_since = if message.has_metadata() { message.metadata_mut().waiting_since.take() } else { None };
        let mut outcome = match (0..2).find(has_overdue) {
            Some(which) => Err(Obstacle::Full(which)),
            None => self.try_store(limits, waited, code, ty, message, &mut aftermath),
        };
        loop {
            self.clean_up(&mut aftermath);
            let which = match outcome {
                Ok(()) => return Ok(()),
                Err(Obstacle::Refused(Refusal::Restricted)) => {
                    self.let_into_drain(message)?;
                    aftermath.is_let_into_drain = true;
                    outcome = self.try_store(limits, waited, code, ty, message, &mut aftermath);
                    continue;
                }
                Err(Obstacle::Refused(refusal)) => {
                    if self.is(PAUSING) {
                        message.metadata_mut().waiting_since = waiting_since;
                    }
                    return Err(self.refuse(refusal, message));
                }
                Err(Obstacle::Full(which)) => which,
            };
            let limit = limits[which].expect("only a limit keeps a message out");
            if limit.rule.longest_parking() != 0 && Parking::is_newcomer().is_some() {
                self.park(code.source(), which, limit.rule.longest_parking(), message);
                return Ok(());
            }
            if let Some(refusal) = waited[which] {
                return self.overflow(limit, refusal, message);
            }
            let retry = || match self.try_store(limits, waited, code, ty, message, &mut aftermath) {
                // The other limit may have evicted a message, which the next attempt must not find in the aftermath.
                Err(Obstacle::Full(still)) if still == which && aftermath.victims.iter().all(Option::is_none) => None,
                outcome => Some(outcome),
            };
            let now = self.header.env.wait_clock().now();
            let wait = if limit.rule.wait() >= NEVER {
                NEVER
            } else {
                limit.rule.wait().saturating_sub(now.saturating_sub(*waiting_since.get_or_insert(now)))
            };
            outcome = wait_for_room(&FullMailbox(self, limit), Some(ty), wait, retry).unwrap_or_else(|refusal| {
                waited[which] = Some(refusal);
                self.try_store(limits, waited, code, ty, message, &mut aftermath)
            });
        }
    }

    #[cold]
    fn overflow(&self, applied: AppliedLimit, refusal: Status, message: &mut Envelope) -> Result {
        if applied.rule.refuses() && refusal == Status::Full {
            // It needs none of the agent's callbacks, and a flood of these should be cheap.
            self.header.undo_enqueue(message);
            return Err(refusal.into());
        }
        let (ty, keep_alive) = (message.ty(), self.keep_alive_unless_paused());
        let limit = if matches!(keep_alive, Ok(None)) { &applied.rule.in_pause } else { &applied.rule.limit };
        let mut react = |limit: &Limit| limit.overflow(&self.header, message, refusal, |error| self.fail(ty, error));
        match (&keep_alive, limit.get()) {
            (Ok(Some(keep_alive)), Some(limit)) => context::enter(keep_alive, || react(&limit)),
            (Ok(None), Some(limit)) => react(&limit),
            _ => Err(self.refuse(Refusal::Closed, message)),
        }
    }

    /// It runs no user code.
    #[inline(always)]
    fn try_store<'a>(
        &'a self,
        limits: &Both<AppliedLimit>,
        waited: Both<Status>,
        code: Code,
        ty: &'static Type,
        message: &mut Envelope,
        aftermath: &mut Aftermath<'a>,
    ) -> std::result::Result<(), Obstacle> {
        let mut backlog = self.lock(aftermath.is_let_into_drain)?;
        if !evicts(limits) {
            if let Some(which) = limits.iter().position(|limit| limit.is_some_and(|limit| limit.is_full())) {
                return Err(Obstacle::Full(which));
            }
            backlog.reserve()?;
            limits.iter().flatten().for_each(|limit| limit.quota.take());
            aftermath.pushed = self.enqueue(backlog, code, message);
            return Ok(());
        }
        let (store, keys) = (self.limits().of_type(ty).evictable(), limits.map(|limit| limit?.key));
        let replace = |old: &mut Stored| {
            // It keeps the old message's slots, which are not the same ones if a limit was set in between.
            let code = Code(code.source().0).with_slots(old.code.slots());
            let mut new = Stored { message: message.take(), code, arrival: old.arrival };
            if old.code.was_deferred() {
                take_deferred_place(&mut new, old);
            }
            std::mem::replace(old, new)
        };
        if let Some(replaced) = store.find(keys, replace) {
            aftermath.victims[0] = Some((replaced, None, Reason::Replaced));
            return Ok(());
        }
        self.make_room(&mut backlog, limits, waited, ty, aftermath)?;
        backlog.reserve()?;
        let arrivals = &self.limits().counts.arrivals;
        let arrival = arrivals.load(Relaxed) + 1;
        arrivals.store(arrival, Relaxed);
        let number = store
            .push(keys, || Stored { message: message.take_by_words(), code, arrival: FIRST_ARRIVAL + arrival })
            .ok_or(Refusal::NoMemory)?;
        limits.iter().flatten().for_each(|limit| limit.quota.take());
        aftermath.pushed = self.enqueue(backlog, code.with_kind(Kind::Ticket), &mut TICKET.wrap((ty, number)));
        Ok(())
    }

    /// Evicts the oldest message under each limit that is full, drops the oldest, and has been waited for.
    #[inline]
    fn make_room<'a>(
        &'a self,
        backlog: &mut Backlog<AgentData>,
        limits: &Both<AppliedLimit>,
        waited: Both<Status>,
        ty: &'static Type,
        aftermath: &mut Aftermath<'a>,
    ) -> std::result::Result<(), Obstacle> {
        for (which, limit) in limits.iter().enumerate() {
            let Some(limit) = limit.filter(AppliedLimit::is_full) else { continue };
            if limit.rule.drops_oldest() && self.is(TAKING_OVER) {
                // The oldest are yet to be put in.
                continue;
            }
            if limit.rule.drops_oldest() && waited[which].is_some() {
                let store = if which == 0 { self.limits().oldest_counted_with(ty) } else { self.limits().oldest() };
                let eviction = self.begin_eviction();
                if let Some((oldest, permit)) = store.and_then(|store| store.evict(|| limit.is_full())) {
                    if permit.is_some() {
                        aftermath.eviction = eviction;
                    }
                    self.count_evicted(backlog, &oldest);
                    aftermath.victims[which] = Some((oldest, permit, Reason::Evicted));
                }
            }
            if aftermath.victims[which].is_none() && limit.is_full() {
                return Err(Obstacle::Full(which));
            }
        }
        Ok(())
    }

    fn count_evicted(&self, backlog: &mut Backlog<AgentData>, evicted: &Stored) {
        let limits = self.limits();
        backlog.count_removed();
        evicted
            .message
            .ty()
            .into_iter()
            .flat_map(|ty| limits.held_by(evicted.code, ty))
            .for_each(|quota| quota.give_back());
        // A flood would otherwise fill the backlog with void tickets while the agent is busy.
        let since_purge = limits.counts.since_purge.load(Relaxed) + 1;
        let purges = since_purge > 32 + backlog.len() as u64 / 2;
        limits.counts.since_purge.store(if purges { 0 } else { since_purge }, Relaxed);
        if purges {
            backlog.purge(|_, carried| self.cancel_if_void(carried));
            self.purge_urgent(|carried| self.cancel_if_void(carried));
        }
    }

    #[inline(always)]
    fn clean_up(&self, aftermath: &mut Aftermath) {
        drop(aftermath.pushed.take());
        aftermath.victims.iter_mut().filter_map(|victim| victim.as_mut()?.1.take()).for_each(Demand::end_void);
        aftermath.eviction = None;
        for (mut victim, _, reason) in aftermath.victims.iter_mut().filter_map(Option::take) {
            // It may have had a slot under a limit that this sender's message is not under.
            let quotas = victim.message.ty().into_iter().flat_map(|ty| self.limits().held_by(victim.code, ty));
            quotas.for_each(|quota| quota.room.notify_one());
            self.header.drop_message(&mut victim.message, reason);
        }
    }
}
