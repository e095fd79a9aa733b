//! Asking and replying.
//!
//! Invariant: only envelopes keep a request alive. Its timeout and its asker hold it weakly, so the asker hears at once
//! when the last envelope is destroyed.

#![forbid(unsafe_code)]

use std::sync::{Arc, OnceLock, Weak};

use crate::error::{Error, Result, Status};
use crate::mbox::{MboxImpl, Parking, Topic};
use crate::message::{Envelope, OnOutcome, Request, RequestState};
use crate::metrics::EnvShared;
use crate::sync::running::{Awaited, waiting_for};
use crate::sync::{Latch, Mutex, OnStop, Wait, context, wait};
use crate::sys::clock::{self, Deadline, NEVER};

/// Sends a request, and calls `on_outcome` once, on any thread and perhaps before returning. On an error the message
/// stays with the caller and `on_outcome` is dropped uncalled. `note` is shown the request before it is sent.
pub fn ask(
    to: &dyn MboxImpl,
    request: &mut Envelope,
    timeout: u64,
    note: impl FnOnce(Weak<Request>),
    on_outcome: impl FnOnce(Result<Envelope>) + Send + 'static,
) -> Result {
    let note = |request: &Weak<Request>| note(request.clone());
    if timeout >= NEVER {
        return send(to, request, NEVER, note, OnOutcome::once(on_outcome)).map(drop);
    }
    let (timers, due) = (&to.header().env.timers, clock::after(to.header().env.now(), timeout));
    let timer = Arc::new(OnceLock::new());
    let unsettled = Arc::downgrade(&timer);
    let on_outcome = OnOutcome::once(move |outcome| {
        drop(timer);
        on_outcome(outcome);
    });
    let request = send(to, request, due, note, on_outcome)?;
    // The timeout starts after the send, so that it cannot settle a request that is then refused.
    if let Some(timer) = unsettled.upgrade() {
        let expiry = Expiry(request.clone());
        let on_timeout: Box<dyn FnOnce() + Send> = Box::new(move || expiry.time_out());
        match timers.call_at(due, &mut Some(on_timeout)) {
            Ok(handle) => drop(timer.set(handle)),
            Err(error) => fail(&request, error),
        }
    }
    Ok(())
}

/// The timeout for an asker in the environment `own`. In another one even "never" gets a timer, which fails the request
/// when that environment ends.
pub fn timeout_across(own: &Arc<EnvShared>, to: &dyn MboxImpl, timeout: u64) -> u64 {
    if Arc::ptr_eq(own, &to.header().env) { timeout } else { timeout.min(NEVER - 1) }
}

pub fn is_attended(request: &Weak<Request>) -> bool {
    request.upgrade().is_some_and(|request| request.is_attended())
}

/// Fails a request whose timeout is lost with the environment that kept it.
struct Expiry(Weak<Request>);

impl Expiry {
    fn time_out(self) {
        fail(&self.0, Status::Timeout.into());
    }
}

impl Drop for Expiry {
    fn drop(&mut self) {
        fail(&self.0, Status::Closed.into());
    }
}

#[derive(Default)]
struct Answer {
    outcome: Mutex<Option<Result<Envelope>>>,
    ready: Latch,
}

/// Sends a request and waits for the reply. The message stays with the caller if the
/// send fails.
pub fn ask_blocking(to: &dyn MboxImpl, request: &mut Envelope, timeout: u64) -> Result<Envelope> {
    Parking::avoid(|| send_and_wait(to, request, timeout))
}

fn send_and_wait(to: &dyn MboxImpl, request: &mut Envelope, timeout: u64) -> Result<Envelope> {
    check_may_block(to, request)?;
    let (env, answer) = (&to.header().env, Arc::new(Answer::default()));
    let (clock, ty) = (env.wait_clock(), request.ty().map(|ty| &ty.name));
    let deadline = clock.deadline(timeout);
    let told = answer.clone();
    let tell = move |outcome| {
        *told.outcome.lock() = Some(outcome);
        told.ready.set();
    };
    let due = if env.simulation.is_some() || timeout == 0 { clock::after(env.now(), timeout) } else { deadline.0 };
    let request = context::with_send_deadline(deadline, || send(to, request, due, |_| {}, OnOutcome::once(tell)))
        .map_err(|error| {
            let is_late = error.status == Status::Full && timeout != 0 && clock.has_passed(deadline);
            if is_late { Status::Timeout.because("there was no room for the request in time") } else { error }
        })?;
    // A stop lets an agent finish its answer. With no timeout it cannot, as two agents may be asking each other.
    let progress = || if timeout < NEVER && is_attended(&request) { clock::now() } else { 0 };
    let how = Wait::on_clock(clock, deadline).interruptible(OnStop::InterruptIfStalled(&progress)).spinning(0);
    let closed = &to.header().env.closed;
    let poll = || if answer.ready.is_set() { Some(Ok(())) } else { closed.is_set().then_some(Err(Status::Closed)) };
    let wait = || wait([&answer.ready.event, &closed.event], how, poll);
    if let Err(status) = waiting_for(Awaited::Reply, to.header().address(), ty, wait).and_then(|outcome| outcome) {
        fail(&request, clock.explain(status));
        // If a reply won the race, it is a few instructions away.
        answer.ready.wait(Deadline::NEVER);
    }
    let outcome = answer.outcome.lock().take().expect("the latch is set after the outcome");
    outcome.inspect(|_| to.header().env.metrics.handled.add(1))
}

/// Whether no receiver could answer while the calling thread waits.
pub fn needs_this_thread(to: &dyn MboxImpl, request: &Envelope) -> bool {
    let subscribers_are_stuck = |(topic, ty)| Topic::subscribers_need_this_thread(topic, ty);
    to.needs_this_thread() || to.downcast().zip(request.ty()).is_some_and(subscribers_are_stuck)
}

fn check_may_block(to: &dyn MboxImpl, request: &Envelope) -> Result {
    if needs_this_thread(to, request) {
        let cause = "only the asking thread could handle the request: let an agent ask, which does not block";
        return Err(Status::WouldDeadlock.because(cause));
    }
    if !context::may_wait() {
        return Err(Status::WouldDeadlock.because("a blocking ask was made inside a send that must not wait"));
    }
    Ok(())
}

/// Answers a request. The reply stays with the caller on an error.
#[inline]
pub fn reply(request: &Request, reply: &mut Envelope) -> Result {
    if request.generation.is_inherited() {
        return Err(Status::Forked.into());
    }
    let asker = request.settle(RequestState::Answered).ok_or_else(|| {
        Status::Closed.because("the asker no longer waits: the request has been answered, or has timed out")
    })?;
    asker.tell(Ok(reply));
    Ok(())
}

/// Like `ask`, for an asker that keeps the deadline itself.
#[inline]
pub fn send(
    to: &dyn MboxImpl,
    message: &mut Envelope,
    deadline: u64,
    note: impl FnOnce(&Weak<Request>),
    on_outcome: OnOutcome,
) -> Result<Weak<Request>> {
    if message.is_empty() {
        return Err(Status::Invalid.because("the request is empty"));
    }
    let request = Request::new(deadline, on_outcome);
    let weak = Arc::downgrade(&request);
    note(&weak);
    let earlier = message.metadata_mut().request.replace(request);
    let Err(error) = to.send(message) else { return Ok(weak) };
    if weak.upgrade().and_then(|request| request.settle(RequestState::Cancelled)).is_none() {
        // A custom mbox or a hook has answered, so the asker has its outcome.
        message.clear();
        return Ok(weak);
    }
    if !message.is_empty() {
        message.metadata_mut().request = earlier;
    }
    Err(error)
}

/// Tells the asker, and keeps any handler from starting on the request. Does nothing if that is settled.
pub fn fail(request: &Weak<Request>, error: Error) {
    if let Some(request) = request.upgrade() {
        request.fail(error);
    }
}

/// Like `fail`, for an asker that need not be told.
pub fn cancel(request: &Weak<Request>) {
    drop(request.upgrade().and_then(|request| request.settle(RequestState::Cancelled)));
}
