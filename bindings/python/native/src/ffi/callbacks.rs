//! The C functions that the library calls. Their user data is a reference to a Python object.

use std::ffi::c_void;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::arguments::Scope;
use super::handle::Handle;
use super::interpreter::{attach, call, call_python, enter, enter_passing, release_kept_gil};
use super::results::{Loans, check};
use super::types::{self, Message};
use super::{CLOSED, OK, Object, Status, sys};

/// What a callback gives back through a pointer.
pub trait Outcome: Sized {
    fn of(result: &Object) -> PyResult<Self>;
}

impl Outcome for bool {
    fn of(result: &Object) -> PyResult<bool> {
        result.is_truthy()
    }
}

impl Outcome for u64 {
    fn of(result: &Object) -> PyResult<u64> {
        result.extract()
    }
}

/// # Safety
/// `user` is from `Scope::user`, and has not been destroyed.
pub unsafe fn call_back(
    user: *mut c_void,
    passed: Status,
    work: impl for<'py> FnOnce(&mut Loans<'py>, &Object<'py>) -> PyResult<()>,
) -> Status {
    // SAFETY: the caller's promise.
    let work = |py: Python<'_>| work(&mut Loans::new(py), &unsafe { Bound::from_borrowed_ptr(py, user.cast()) });
    enter_passing(passed, |_| attach(work))
}

pub fn invoke<'py>(
    user: &Object<'py>,
    name: &Bound<'py, PyString>,
    arguments: &[Object<'py>],
) -> PyResult<Object<'py>> {
    call_python(&user.get_item(name)?, arguments)
}

pub unsafe extern "C" fn destroy_user(user: *mut c_void) {
    enter(|py| {
        // SAFETY: the library gives back the reference from `Scope::hand_over`.
        let user = unsafe { Bound::from_owned_ptr(py, user.cast()) };
        if let Some(on_destroy) = user.cast::<PyDict>()?.get_item(pyo3::intern!(py, "destroy"))?
            && let Err(error) = call_python(&on_destroy, &[])
        {
            error.write_unraisable(py, Some(&on_destroy));
        }
        Ok(())
    });
}

unsafe extern "C" fn destroy_handler(user: *mut c_void) {
    enter(|py| {
        // SAFETY: the library gives back the reference from `subscribe`.
        drop(unsafe { Bound::from_owned_ptr(py, user.cast()) });
        Ok(())
    });
}

/// Calls a handler with the message's value. A result other than None answers a request.
unsafe extern "C" fn handle_value(
    user: *mut c_void,
    payload: *const c_void,
    message: *mut sys::shunt_message,
) -> Status {
    let mut reply = None;
    let status = enter_passing(CLOSED, |py| {
        // SAFETY: the library lends the user data, the message and its payload for this call.
        unsafe {
            let handler = Borrowed::from_ptr(py, user.cast());
            let entry = types::entry_of_type(py, sys::shunt_message_type(message))?;
            let outcome = call_python(&handler, &[entry.value(py, payload)?]).and_then(|result| {
                if !result.is_none() && sys::shunt_message_is_request(message) {
                    reply = Some(Message::of(&result, None)?);
                }
                Ok(())
            });
            outcome.inspect_err(|error| attach(|py| types::note_failure(py, message, error)))?;
            drop(entry.empty_out(py, message));
        }
        Ok(())
    });
    // It is no failure if the asker has gone. One that waits wants the GIL next.
    // SAFETY: both are messages of this thread's.
    if reply.is_some_and(|reply| unsafe { sys::shunt_message_reply(message, reply.raw()) } == OK) {
        release_kept_gil();
    }
    status
}

/// Like shunt_agent_subscribe(), for a handler that takes only the value. No Python code runs around it.
#[pyfunction]
pub fn subscribe<'py>(agent: &Object<'py>, subscription: &Object<'py>, handler: Object<'py>) -> PyResult<()> {
    let py = agent.py();
    let mut scope = Scope::new(py);
    let agent = scope.handle(agent)?;
    // SAFETY: the scope outlives the call.
    let mut subscription: sys::shunt_subscription = unsafe { *scope.options(subscription)? };
    subscription.handler = Some(handle_value);
    subscription.user = handler.into_ptr().cast();
    subscription.destroy = Some(destroy_handler);
    // SAFETY: likewise.
    check(py, call(py, false, || unsafe { sys::shunt_agent_subscribe(agent, &subscription) })?)
}

/// Returns false if the demand has been run or discarded.
#[pyfunction]
pub fn run_demand(py: Python<'_>, demand: &Handle, keeps_gil: bool) -> PyResult<bool> {
    let Some(demand) = demand.take()? else { return Ok(false) };
    // SAFETY: the demand is ours, and this ends it.
    check(py, call(py, keeps_gil, || unsafe { sys::shunt_demand_run(demand) })?).map(|()| true)
}
