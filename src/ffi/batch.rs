//! Handlers that take a batch.

use std::ffi::c_void;

use super::agent::{read_action, shunt_subscription};
use super::arguments::{self, copy_options, required};
use super::boundary::outcome_unless_closed;
use super::callback::{GateClocks, User};
use super::handle::{borrow, borrow_optional};
use super::opaque::{lend_loan, shunt_agent, shunt_message};
use super::status::shunt_status;
use super::subject::guard_about;
use crate::agent::{BatchSpec, StateId};
use crate::error::Status;
use crate::message::{Envelope, Loan};

/// Handles `count` messages of one type, at least one, in order. It borrows each as a shunt_handler_fn does.
pub type shunt_batch_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        payloads: *const *const c_void,
        messages: *const *mut shunt_message,
        count: usize,
    ) -> shunt_status,
>;

/// Like shunt_agent_subscribe(), for an exclusive handler that takes several messages at once. `subscription` has a
/// type and no handler, and its user data is for `handler`.
///
/// A batch ends when it has `max_count` messages, or `max_age_ns` after the first joined it; with 0 it takes those that
/// wait at that time. It also ends before any other callback of the agent, and when a draining stop begins. A restart
/// carries it over. A message gives its place under a limit up as it joins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_agent_subscribe_batch(
    agent: *mut shunt_agent,
    subscription: *const shunt_subscription,
    max_count: usize,
    max_age_ns: u64,
    handler: shunt_batch_fn,
) -> shunt_status {
    guard_about(agent, || {
        let (given, acceptable) = copy_options(subscription);
        let user = User::new(given.user, given.destroy);
        subscription.as_ref().map_or_else(|| Err(arguments::null("subscription")), |_| acceptable)?;
        if given.handler.is_some() {
            return Err(Status::Invalid.because("a subscription to batches has no `handler` of its own"));
        }
        let (agent, action, call) = (borrow(agent, "agent")?, read_action(&given)?, required(handler, "handler")?);
        let (from, ty) = (borrow_optional(given.from)?, borrow(given.r#type, "type")?);
        let clocks = GateClocks::of(agent);
        let handler = move |batch: &mut [Envelope]| {
            let payloads: Vec<*const c_void> = batch.iter().map(|message| message.payload().cast()).collect();
            let mut loans: Vec<_> = batch.iter_mut().map(Loan::new).collect();
            let messages: Vec<_> = loans.iter_mut().map(lend_loan).collect();
            let call = || call(user.data(), payloads.as_ptr(), messages.as_ptr(), messages.len());
            outcome_unless_closed(clocks.call_out(Some(ty), false, call))
        };
        let spec = BatchSpec { max_count, max_age: max_age_ns, handler };
        agent.edit(|access| access.subscribe_batch(from, ty, StateId(given.state), action, spec))
    })
}
