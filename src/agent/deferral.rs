//! Types that a state defers: their jobs wait beside the mailbox, and go first once they are no longer deferred.
//!
//! Invariant: a deferred message holds no drain back, and counts as no request that is being worked on. The state may
//! never be left, and a stop would then wait for ever.

use smallvec::SmallVec;

use super::code::{Code, Kind};
use super::data::{Agent, Exclusive, HAS_DEFERRALS, HAS_LIMITS, INACTIVE, REORDERS};
use super::job::{TICKET, type_of};
use super::kept::Inherited;
use super::quota::Stored;
use super::state_tree::{ANY, Index, StateId};
use crate::error::{Result, Status};
use crate::mbox::SourceId;
use crate::message::{Claims, Envelope, Type};

/// In place of a state: it applies where no state says anything about the type.
const UNHANDLED: Index = ANY - 1;

impl Exclusive<'_> {
    pub fn defer_in(&self, state: StateId, ty: &'static Type) -> Result {
        self.check_is_active()?;
        let rule = (self.with(|behaviour| behaviour.index_or_any(state))?, ty);
        if self.with(|behaviour| behaviour.ordering().deferrals.contains(&rule)) {
            return Err(Status::Exists.because(format_args!("the state defers {ty} already")));
        }
        self.add_deferral(rule);
        Ok(())
    }

    /// Defers a type for as long as no active state subscribes to it. Calls with `true` and `false` come in pairs.
    pub(super) fn defer_unhandled(&self, ty: &'static Type, defers: bool) {
        if defers { self.add_deferral((UNHANDLED, ty)) } else { self.remove_deferral(UNHANDLED, ty) }
    }

    fn add_deferral(&self, rule: (Index, &'static Type)) {
        if !self.mailbox().is(HAS_DEFERRALS) {
            self.mailbox().set(HAS_DEFERRALS | REORDERS);
        }
        self.with(|behaviour| behaviour.ordering_mut().deferrals.push(rule));
        self.update_deferred_types();
    }

    pub(super) fn remove_deferral(&self, state: Index, ty: &'static Type) {
        if self.mailbox().is(HAS_DEFERRALS) {
            self.with(|behaviour| {
                let rules = &mut behaviour.ordering_mut().deferrals;
                rules.iter().position(|&rule| rule == (state, ty)).map(|index| rules.swap_remove(index))
            });
            self.update_deferred_types();
        }
    }

    /// After a change of the state, the subscriptions or the deferrals.
    #[inline]
    pub(super) fn update_deferred_types(&self) {
        if self.mailbox().is(HAS_DEFERRALS) {
            self.apply_deferrals();
        }
    }

    fn apply_deferrals(&self) {
        let agent = self.mailbox();
        let (types, inherited) = if agent.is(INACTIVE) { Default::default() } else { self.types_deferred_now() };
        let has_released = agent.kept(|kept| {
            kept.deferred.set_types(&types, inherited);
            kept.deferred.peek_released().is_some()
        });
        if has_released && agent.is_restricted() {
            // This one holds the drain for all that were deferred, and for any whose claims went with theirs.
            agent.after_backlog(|_| {});
        }
        if has_released {
            agent.wake();
        }
        self.resume_feeds();
    }

    /// For each type, the innermost state that defers it or subscribes to it decides. A handler of a more specific
    /// type takes that from under a deferred base.
    fn types_deferred_now(&self) -> (SmallVec<[&'static Type; 4]>, Inherited) {
        self.handlers(|table| {
            self.with(|behaviour| {
                let rules = &behaviour.ordering().deferrals;
                let applies = |&&(deferring, ty): &&(Index, &'static Type)| {
                    let lineage = || behaviour.states().active().chain([ANY, UNHANDLED]);
                    let Some(depth) = lineage().position(|state| state == deferring) else { return false };
                    let takes_it =
                        |handled: &Type| handled == ty || (deferring == UNHANDLED && ty.bases().contains(&handled));
                    !table.any(|key| {
                        key.ty.is_some_and(takes_it) && lineage().take(depth + 1).any(|state| state == key.state)
                    })
                };
                let (mut types, mut inherited) = (SmallVec::new(), Inherited::default());
                for &(state, ty) in rules.iter().filter(applies) {
                    types.push(ty);
                    // A task's wait takes only its own type.
                    inherited.0.extend((state != UNHANDLED).then_some((ty, true)));
                }
                let is_active = |state| state == ANY || behaviour.states().is_active(state);
                if !inherited.0.is_empty() {
                    table.any(|key| {
                        inherited.0.extend(key.ty.filter(|_| is_active(key.state)).map(|ty| (ty, false)));
                        false
                    });
                }
                (types, inherited)
            })
        })
    }

    /// Whether all that the current state could take from an mchain would only be deferred.
    pub(super) fn defers_all_from(&self, chain: SourceId) -> bool {
        let agent = self.mailbox();
        self.handlers(|table| {
            self.with(|behaviour| {
                !table.any(|key| {
                    let is_active = key.state == ANY || behaviour.states().is_active(key.state);
                    key.source == chain && is_active && key.ty.is_some_and(|ty| !agent.defers(ty))
                })
            })
        })
    }
}

impl Agent {
    /// Whether a message of this type joins the deferred ones.
    #[inline]
    pub(super) fn defers(&self, ty: &Type) -> bool {
        self.is(HAS_DEFERRALS) && self.kept(|kept| kept.deferred.holds(ty))
    }

    /// Whether as many are deferred as a limit lets wait. Those from an mchain take no slots, and are bounded so.
    pub(super) fn has_deferred_enough(&self, ty: &'static Type) -> bool {
        let limits = if self.is(HAS_LIMITS) { self.limits().applied_to(ty) } else { [None, None] };
        limits.iter().flatten().any(|limit| {
            let shares_it = |other| {
                self.limits().applied_to(other).iter().flatten().any(|its| std::ptr::eq(its.quota, limit.quota))
            };
            self.kept(|kept| kept.deferred.count(shares_it)) as u64 >= limit.rule.capacity()
        })
    }

    /// For the gate's holder. It takes an unclaimed job.
    pub(super) fn defer(&self, code: Code, carried: &mut Envelope) {
        let Some(ty) = type_of(code, carried) else { return };
        let mut given_up = SmallVec::<[Claims; 1]>::new();
        if code.kind() == Kind::Ticket {
            // A ticket stands for no one message. But those that come after its own will be deferred as well.
            self.limits().of_type(ty).evictable().visit_newest_first(|stored| {
                let is_new = !stored.code.was_deferred();
                stored.code = stored.code.deferred();
                given_up.extend(give_up_claims(&mut stored.message));
                is_new
            });
        } else {
            given_up.extend(give_up_claims(carried));
        }
        let is_void = |carried: &Envelope| self.cancel_if_void(carried);
        self.kept(|kept| kept.deferred.push(ty, code, carried.take(), is_void));
    }

    /// Returns whether the job is a void ticket. Then the caller drops it.
    pub(super) fn cancel_if_void(&self, carried: &Envelope) -> bool {
        TICKET.get(carried).is_some_and(|&(ty, number)| self.limits().of_type(ty).evictable().cancel_if_void(number))
    }
}

/// For a message that has replaced a deferred one. The claims go with that, as no lock may be held when they end.
pub(super) fn take_deferred_place(new: &mut Stored, old: &mut Stored) {
    new.code = new.code.deferred();
    if let Some(claims) = give_up_claims(&mut new.message) {
        old.message.metadata_mut().claims = claims;
    }
}

fn give_up_claims(message: &mut Envelope) -> Option<Claims> {
    message.metadata()?;
    let Claims { drain_hold, attendance, .. } = &mut message.metadata_mut().claims;
    Some(Claims { drain_hold: drain_hold.take(), attendance: attendance.take(), ..Claims::default() })
}
