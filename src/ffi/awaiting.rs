//! Waits that hold no thread.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::arguments::{self, required};
use super::boundary::{guard, invoke, notify, report};
use super::callback::{User, shunt_callback_fn, shunt_destroy_fn};
use super::coop::shunt_coop;
use super::fd_watch::interest;
use super::handle::{borrow, borrow_optional, share};
use super::mbox::borrow_mbox;
use super::mchain::shunt_mchain;
use super::message::pass_on;
use super::opaque::{lend_message, shunt_agent, shunt_mbox, shunt_message};
use super::send::send_copy;
use super::status::{SHUNT_CLOSED, SHUNT_OK, shunt_status};
use super::task::shunt_task;
use super::types::{shunt_type, type_of};
use super::watch::{describe, end_type};
use crate::agent::{Continuation, Exclusive, Outcome};
use crate::awaiting::{self, Blocking, CoopEnding, Readiness, Receive, Time};
use crate::error::{Result, Status};
use crate::message::RunFn;

type ResumeFn = unsafe extern "C" fn(*mut c_void, shunt_status, *const c_void, *mut shunt_message) -> shunt_status;

/// The step that follows a wait, which each shunt_await_ function takes.
///
/// Those functions never block, and are for the agent's own exclusive code and its draft; elsewhere they return
/// SHUNT_WRONG_CONTEXT, and SHUNT_CLOSED once the agent is finishing. In a step of a task the wait is that task's.
/// Otherwise it makes a SHUNT_TASK_FREE task of its own. They take `user` over even if they fail.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_continuation {
    /// Runs once, as an exclusive handler and never during the call that began the wait, unless the task is unwound
    /// first. It returns as a handler does, but if a spawned task passes on the SHUNT_CLOSED of a request outside a stop,
    /// that is a failure. `outcome` is SHUNT_TIMEOUT if the time has run out, and shunt_last_error() has the cause of
    /// any failure. It borrows `message`, which is NULL unless the wait says otherwise.
    pub resume: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            outcome: shunt_status,
            payload: *const c_void,
            message: *mut shunt_message,
        ) -> shunt_status,
    >,
    /// For `resume`.
    pub user: *mut c_void,
    /// Destroys `user`, after `resume` or in its place.
    pub destroy: shunt_destroy_fn,
}

#[inline(always)]
unsafe fn resume_with(resume: ResumeFn, user: *mut c_void, outcome: &mut Outcome) -> Result {
    let status = std::mem::replace(&mut outcome.result, Ok(())).map_or_else(report, |()| SHUNT_OK);
    // If a step passes its wait's own SHUNT_CLOSED on, the core decides whether that is a failure.
    let call = |payload, message| match status {
        SHUNT_CLOSED => invoke(|| resume(user, status, payload, message)),
        _ => notify(|| resume(user, status, payload, message)),
    };
    if outcome.message.is_empty() {
        return call(null(), null_mut());
    }
    lend_message(&mut outcome.message, call)
}

#[inline(always)]
unsafe fn take_continuation(then: *const shunt_continuation) -> Result<Continuation> {
    let &shunt_continuation { resume, user, destroy } = then.as_ref().ok_or_else(|| arguments::null("then"))?;
    let owned = User::new(user, destroy);
    let code = required(resume, "resume")? as *const ();
    let _ = ManuallyDrop::new(owned);
    let run: RunFn<Outcome> =
        |code, user, outcome| resume_with(std::mem::transmute::<*const (), ResumeFn>(code), user, outcome);
    Ok(Continuation::new(run, code, user, destroy))
}

#[inline(always)]
unsafe fn in_agent(agent: *mut shunt_agent, begin: impl FnOnce(&Exclusive) -> Result) -> Result {
    borrow(agent, "agent")?.edit_tasks(
        #[inline(always)]
        |access| {
            access.prepare_for_tasks()?;
            begin(access)
        },
    )
}

/// The body of a shunt_await_ function.
#[inline(always)]
unsafe fn await_with(
    agent: *mut shunt_agent,
    then: *const shunt_continuation,
    begin: impl FnOnce(&Exclusive, Continuation) -> Result,
) -> shunt_status {
    guard(|| {
        let then = take_continuation(then)?;
        in_agent(agent, |access| begin(access, then))
    })
}

/// Resumes with SHUNT_OK after a time, and never early. A time of 0 lets the agent's other work go first. See
/// shunt_continuation for the rules of every such wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_time(
    agent: *mut shunt_agent,
    duration_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| {
        access.wait_for(Box::new(Time), duration_ns, then);
        Ok(())
    })
}

/// Sends the message in a handle, which it empties and a broadcast makes shared, and resumes once every queue that it leads to has taken
/// it. A limit that would refuse or abort is waited for until the timeout, and any other for its own wait.
///
/// The outcome is one of shunt_send()'s, or SHUNT_TIMEOUT. A single receiver that does not take the message gives it
/// back to `resume`. If the task is unwound first, the message is a dead letter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_send(
    agent: *mut shunt_agent,
    to: *mut shunt_mbox,
    message: *mut shunt_message,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| {
        let to = borrow_mbox(to, "to")?;
        pass_on(message, "message", |message| {
            awaiting::send(access, to, message, timeout_ns, then);
            Ok(())
        })
    })
}

/// Sends a request, waits for room like shunt_await_send(), and resumes with the reply, or with why there is none, as
/// shunt_ask() would say it. Unwinding the task cancels the request.
///
/// Returns SHUNT_WOULD_DEADLOCK if the task keeps the turn of every agent that could answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_reply(
    agent: *mut shunt_agent,
    to: *mut shunt_mbox,
    request: *mut shunt_message,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| {
        let to = borrow_mbox(to, "to")?;
        pass_on(request, "request", |request| awaiting::ask(access, to, request, timeout_ns, then))
    })
}

/// Like shunt_await_send(), with a copy of `size` bytes. What they own passes to the message if this succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_send_copy(
    agent: *mut shunt_agent,
    to: *mut shunt_mbox,
    r#type: *const shunt_type,
    payload: *const c_void,
    size: usize,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(
        agent,
        then,
        #[inline(always)]
        |access, then| {
            let (to, ty) = (borrow_mbox(to, "to")?, type_of(payload, size, r#type)?);
            send_copy(
                ty,
                payload,
                #[inline(always)]
                |message| {
                    awaiting::send(access, to, message, timeout_ns, then);
                    Ok(())
                },
            )
        },
    )
}

/// Like shunt_await_reply(), with a copy of `size` bytes. What they own passes to the request if this succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_reply_copy(
    agent: *mut shunt_agent,
    to: *mut shunt_mbox,
    r#type: *const shunt_type,
    payload: *const c_void,
    size: usize,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(
        agent,
        then,
        #[inline(always)]
        |access, then| {
            let (to, ty) = (borrow_mbox(to, "to")?, type_of(payload, size, r#type)?);
            send_copy(
                ty,
                payload,
                #[inline(always)]
                |request| awaiting::ask(access, to, request, timeout_ns, then),
            )
        },
    )
}

/// Resumes with the next message of a type from an mbox; NULL is the direct one. The wait gets it in place of any
/// handler. From now until the task ends, the agent is subscribed there, and such a message that finds neither a wait
/// nor a handler is deferred for the next wait.
///
/// Returns SHUNT_WOULD_DEADLOCK if the task keeps the turn, and SHUNT_INVALID for an mchain or another agent's mbox.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_message(
    agent: *mut shunt_agent,
    from: *mut shunt_mbox,
    r#type: *const shunt_type,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| {
        access.wait_for_message(borrow_optional(from)?, borrow(r#type, "type")?, timeout_ns, then)
    })
}

/// Resumes with the next message of an mchain, or with SHUNT_CLOSED once that is closed and empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_mchain(
    agent: *mut shunt_agent,
    mchain: *mut shunt_mchain,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| {
        access.wait_for(Box::new(Receive::new(access, share(mchain, "mchain")?)), timeout_ns, then);
        Ok(())
    })
}

/// Resumes once a descriptor is ready for `events`, which is of SHUNT_FD_ flags, or has an error or
/// a hang-up. The descriptor stays yours: close it only once the wait has ended or its task is being unwound.
///
/// The outcome is SHUNT_INVALID for a descriptor that is not open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_fd(
    agent: *mut shunt_agent,
    fd: c_int,
    events: u32,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| {
        let interest = interest(events)?;
        if fd < 0 {
            return Err(Status::Invalid.because(format_args!("`fd` is {fd}")));
        }
        access.wait_for(Box::new(Readiness::new(access.mailbox(), fd, interest)), timeout_ns, then);
        Ok(())
    })
}

/// Calls `function` with the continuation's `user` on the environment's pool for blocking calls, and resumes with what
/// it returned. It runs beside the agent's handlers, unless the task keeps the turn.
///
/// A function that has not begun by the timeout, or when the task is unwound, never does. Unwinding waits for one that
/// has. A timeout does not: then only `user` lasts until the function has returned, and is destroyed on its thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_blocking(
    agent: *mut shunt_agent,
    function: shunt_callback_fn,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    guard(|| {
        let given = then.as_ref().ok_or_else(|| arguments::null("then"))?;
        let user = User::shared(given.user, given.destroy);
        let (function, resume, its_user) =
            (required(function, "function")?, required(given.resume, "resume")?, Arc::clone(&user));
        let function = Box::new(move || invoke(|| function(its_user.data())));
        let then = Continuation::boxed(move |outcome| resume_with(resume, user.data(), outcome));
        in_agent(agent, |access| {
            access.wait_for(Box::new(Blocking::new(access.mailbox(), function)), timeout_ns, then);
            Ok(())
        })
    })
}

/// Resumes with a shunt_coop_end once a coop has ended. That counts as hearing of its failure, as for a watcher.
///
/// Returns SHUNT_WOULD_DEADLOCK for the agent's own coop or one above that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_coop(
    agent: *mut shunt_agent,
    coop: *mut shunt_coop,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| {
        let ty = end_type()?;
        let describe = Box::new(move |coop: &_, end: &_| describe(ty, coop, end, 0));
        access.wait_for(Box::new(CoopEnding::new(access.mailbox(), share(coop, "coop")?, describe)?), timeout_ns, then);
        Ok(())
    })
}

/// Resumes once a task of any agent has ended: with SHUNT_OK, with SHUNT_FAILED, or with SHUNT_INTERRUPTED if it was
/// unwound.
///
/// Returns SHUNT_WOULD_DEADLOCK for a task of the same agent that cannot end before the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_task(
    agent: *mut shunt_agent,
    task: *mut shunt_task,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| access.wait_for_task(borrow(task, "task")?, timeout_ns, then))
}

/// Resumes once the running task has no SHUNT_TASK_CHILD task left in a group. A timeout cancels them, and is told once they have
/// been unwound.
///
/// Returns SHUNT_WRONG_CONTEXT outside a step of a task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_await_children(
    agent: *mut shunt_agent,
    group: u32,
    timeout_ns: u64,
    then: *const shunt_continuation,
) -> shunt_status {
    await_with(agent, then, |access, then| access.wait_for_children(group, timeout_ns, then))
}
