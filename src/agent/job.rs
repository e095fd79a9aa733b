//! What the jobs that are not plain messages carry, and how a message that was under a limit leaves it.

use super::code::{Code, Kind};
use super::data::{Agent, Exclusive, Job};
use super::quota::Stored;
use crate::message::{Envelope, Type, ValueType};
use crate::sync::Mutex;

/// It gets no access if it is discarded.
type SystemFn = dyn FnOnce(&Agent, Option<&Exclusive>) + Send;

/// The lock is never taken. It only lets the closure lie in an envelope without being `Sync`.
static SYSTEM_JOB: ValueType<Mutex<Box<SystemFn>>> = ValueType::new(c"shunt.system_job");

/// The type and the number of a message that can be evicted. A proxy carries one too, for the type, and the end of
/// a batch has that batch's type and number.
pub static TICKET: ValueType<(&'static Type, u64)> = ValueType::new(c"shunt.ticket");

/// The type of the message that a job is for.
#[inline]
pub fn type_of(code: Code, carried: &Envelope) -> Option<&'static Type> {
    match code.kind() {
        Kind::Message => carried.ty(),
        Kind::Ticket | Kind::Proxy | Kind::SharedProxy => TICKET.get(carried).map(|ticket| ticket.0),
        Kind::Start | Kind::Finish | Kind::FinishInPause | Kind::System => None,
    }
}

pub fn system_job(body: impl FnOnce(&Agent, Option<&Exclusive>) + Send + 'static) -> Envelope {
    SYSTEM_JOB.wrap(Mutex::new(Box::new(body)))
}

pub fn run_system_job(job: Job, access: Option<&Exclusive>) {
    if job.code == Code::MARKER.0 && SYSTEM_JOB.get(job.message).is_none() {
        return job.target.end_backlog_alone();
    }
    let _claims = job.message.take_claims();
    if let Some(body) = SYSTEM_JOB.unwrap(job.message) {
        body.into_inner()(job.target, access);
    } else if let Some(&(_, number)) = TICKET.get(job.message) {
        job.target.on_end_of_batch(number, access);
    }
}

/// Takes the message of a job that will not run, and frees its slots.
pub fn take_message(job: Job) -> Option<(Code, Envelope)> {
    let (agent, code) = (job.target, Code(job.code));
    let ty = type_of(code, job.message)?;
    let (code, message) = match code.kind() {
        Kind::Ticket => {
            agent.limits().of_type(ty).evictable().redeem().map(|Stored { code, message, .. }| (code, message))?
        }
        _ => (code, job.message.take()),
    };
    agent.claim(code, ty, false);
    Some((code, message))
}

impl Agent {
    /// Has `body` run as an exclusive job, or discards it at once if the agent is closed.
    pub(super) fn post(&self, body: impl FnOnce(&Agent, Option<&Exclusive>) + Send + 'static) {
        self.push_system_job(Code::of(Kind::System), system_job(body));
    }

    /// Has `body` run, on any thread, once the jobs that are queued now are done.
    pub(super) fn after_backlog(&self, body: impl FnOnce(&Agent) + Send + 'static) {
        self.push_system_job(Code::MARKER, system_job(move |agent, _| body(agent)));
    }

    pub(super) fn push_system_job(&self, Code(code): Code, mut carried: Envelope) {
        if self.lock_past_stop(&mut carried).map(|backlog| backlog.push(code, &mut carried)).is_err() {
            run_system_job(Job { target: self, code, message: &mut carried }, None);
        }
    }

    /// Counts a message as taken, and frees its slots.
    #[inline]
    pub(super) fn claim(&self, code: Code, ty: &'static Type, is_alone: bool) {
        // Counted first, so that the sender who gets the slot does not see a depth above the limit.
        self.count_taken(is_alone);
        if code.slots() != [false; 2] {
            let limits = self.limits();
            for quota in limits.held_by(code, ty) {
                quota.free(is_alone && !limits.has_wait());
            }
        }
    }
}
