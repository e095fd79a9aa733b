//! How a life that is to be restarted ends, and leaves its backlog where it is.
//!
//! The next permit that its gate releases becomes a pause. Messages whose demands were out already are set aside. When
//! the coop closes, each agent of the mailbox gets a finish that passes the backlog, and that carries the pause.
//!
//! Invariant: the pause is in its leader's `Pausing`, or with the one finish that is out.

use super::code::{Code, Kind};
use super::data::{Access, Agent, DISCARDING, Demand, FINISHED_IN_PAUSE, Job, PAUSING, Paused, SetAside};
use super::quota::{AppliedLimit, Both};
use crate::message::{Envelope, ValueType};
use crate::sync::Mutex;

/// How many messages may wait beyond a limit that has been lifted.
const MAX_EXCESS_IN_PAUSE: u64 = 1 << 16;

/// The lock is never taken. It only lets the pause lie in an envelope without being `Sync`.
static PAUSE: ValueType<Mutex<Box<Paused>>> = ValueType::new(c"shunt.pause");

impl Agent {
    /// Stops the agent from taking any more messages. Its coop must not have begun to close it. Once this is done for all
    /// agents of the coop, call `seek_pause` for each.
    pub fn begin_pausing(&self) {
        let rules = self.cold().limits.get().into_iter().flat_map(|limits| limits.rules());
        rules.for_each(|rule| rule.in_pause.set(rule.limit.get().map(|limit| limit.without_callbacks().into())));
        self.set(PAUSING | DISCARDING);
    }

    /// Has the gate release permits until one has become the pause.
    pub fn seek_pause(&self) {
        self.interrupt_turn();
        if self.is_leader() && !self.is_closed() {
            self.post(|agent, _| agent.seek_pause());
        }
    }

    /// A key or a transform has ended with its life, and the sender does not expect the refusal that would take its
    /// place. So such a limit lets messages wait for the next life.
    #[cold]
    pub(super) fn lift_limits_with_callbacks(&self, limits: &mut Both<AppliedLimit>) {
        for limit in limits {
            limit.take_if(|limit| {
                limit.rule.has_callbacks() && self.depth().0 < limit.rule.capacity() + MAX_EXCESS_IN_PAUSE
            });
        }
    }

    /// The next life has taken over, or there will be none.
    pub(super) fn close_after_pause(&self) {
        self.close(Code::of(Kind::Finish).0, &mut Envelope::default(), || false);
        self.cold().limits.get().into_iter().flat_map(|limits| limits.rules()).for_each(|rule| rule.in_pause.set(None));
        self.wake_waiting_senders();
    }

    pub(super) fn finish_in_pause(&self) {
        self.leader().cold().pausing.lock().to_finish.push_back(self.retain());
        self.leader().dispatch_next_finish();
    }

    /// For a leader.
    fn dispatch_next_finish(&self) {
        let mut pausing = self.cold().pausing.lock();
        if pausing.to_finish.is_empty() {
            return;
        }
        let Some(paused) = pausing.paused.take() else { return };
        let agent = pausing.to_finish.pop_front().expect("there is one");
        drop(pausing);
        Demand::detached(agent, Code::of(Kind::FinishInPause).0, PAUSE.wrap(Mutex::new(paused))).dispatch();
    }

    /// Keeps a message that has been claimed for the next life.
    pub(super) fn set_aside(&self, code: Code, message: &mut Envelope, access: &Access) {
        let place = if let Access::Shared(shared) = access { Some(shared.place) } else { None };
        let kept = SetAside { life: self.retain(), source: code.source(), message: message.take(), place };
        self.leader().cold().pausing.lock().set_aside.push(kept);
    }
}

/// Shared permits run in any order, but the next life may give their messages to exclusive handlers.
pub fn restore_order(set_aside: &mut [SetAside]) {
    for run in set_aside.chunk_by_mut(|one, next| one.place.is_some() && next.place.is_some()) {
        let near = run[0].place.unwrap_or(0);
        run.sort_by_key(|kept| kept.place.map(|place| rank_of_place(place, near)));
    }
}

/// Places wrap round, so they are counted from well before one that is `near` them all.
pub fn rank_of_place(place: u32, near: u32) -> u32 {
    const HALF_OF_ALL_PLACES: u32 = 1 << 30;
    place.wrapping_sub(near.wrapping_sub(HALF_OF_ALL_PLACES)) % (2 * HALF_OF_ALL_PLACES)
}

/// Makes a pause of a permit of a pausing agent, or gives it back. A start still runs, and a job that goes first is
/// set aside, ahead of those that it was chosen from.
#[cold]
pub fn try_pause(permit: Demand) -> Option<Demand> {
    if Code(permit.code()).kind() == Kind::Start || Code(permit.code()).goes_first() {
        return Some(permit);
    }
    let paused = match permit.pause() {
        Ok(paused) => paused,
        Err(permit) => return Some(permit),
    };
    let leader = paused.leader().clone();
    leader.cold().pausing.lock().paused = Some(Box::new(paused));
    leader.dispatch_next_finish();
    None
}

/// Ends the job that `finish_in_pause` has led to. Its handler runs only if `runs`.
pub fn end_finish(job: Job, runs: bool) {
    let (agent, Some(paused)) = (job.target, PAUSE.unwrap(job.message)) else { return };
    let mut paused = paused.into_inner();
    if runs {
        paused.open(agent, |access| access.finish());
    }
    paused.unseal(agent);
    agent.set(FINISHED_IN_PAUSE);
    agent.leader().cold().pausing.lock().paused = Some(paused);
    agent.leader().dispatch_next_finish();
    agent.let_end();
}
