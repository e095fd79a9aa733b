//! Tasks: spawning and cancelling them.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::arguments::{self, Options, copy_options, optional_output, required, unknown};
use super::boundary::{guard, guard_or, invoke, notify};
use super::callback::{User, shunt_callback_fn, shunt_destroy_fn, shunt_handler_fn};
use super::handle::{Counted, Handle, borrow, counted, release_counted, retain_counted};
use super::message::{filled, take_from};
use super::opaque::{lend_kept, shunt_agent, shunt_message};
use super::state::shunt_state;
use super::status::shunt_status;
use super::subject::guard_about;
use crate::agent::{MAX_TASK_DEPTH, Placement, StateId, TaskBody, TaskHandle};
use crate::error::{Result, Status};
use crate::message::{Attendance, KeptLoan, Origin};
use crate::metrics::EnvShared;
use crate::sync::context;

/// How a task relates to its agent's other work: one of the SHUNT_TASK_ values.
pub type shunt_task_kind = u32;
/// It runs between handlers, and begins once the running one has ended.
pub const SHUNT_TASK_FREE: shunt_task_kind = 0;
/// Like SHUNT_TASK_FREE, and leaving `state` cancels it.
pub const SHUNT_TASK_IN_STATE: shunt_task_kind = 1;
/// It begins during the call, and keeps the agent's turn: no handler and no other task runs until it has ended.
pub const SHUNT_TASK_KEEP_TURN: shunt_task_kind = 2;
/// It begins during the call, as a part of the running task, which does not end before it and is unwound with it.
pub const SHUNT_TASK_CHILD: shunt_task_kind = 3;

/// The most child tasks inside one another.
pub const SHUNT_MAX_TASK_DEPTH: usize = 200;
const _: () = assert!(SHUNT_MAX_TASK_DEPTH == MAX_TASK_DEPTH);

/// What an agent does across waits that hold no thread. It is a series of steps, each of which runs as an exclusive
/// handler. It ends when it has no wait and no child left. A cancel, a failure, a restart or a stop unwinds it: its
/// waits end with no step, and their user data and then its own is destroyed.
pub struct shunt_task;

impl Handle for shunt_task {
    type Core = TaskHandle;
    type Kind = Counted;

    fn env(task: &TaskHandle) -> Option<&EnvShared> {
        Some(&task.agent.header.env)
    }
}

/// How to make a task.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_task_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// The default is SHUNT_TASK_FREE.
    pub kind: shunt_task_kind,
    /// For SHUNT_TASK_CHILD: which children it is awaited and cancelled with. The C++ header keeps UINT32_MAX for itself.
    pub group: u32,
    /// For SHUNT_TASK_IN_STATE: a state that is active.
    pub state: shunt_state,
    /// A message for the task to keep, such as its handler's, or NULL. It is taken as by shunt_message_take().
    pub message: *mut shunt_message,
    /// The first step. It gets the kept message, or NULL twice, and may use both pointers until `user` is destroyed.
    pub start: shunt_handler_fn,
    /// For `start`. It is destroyed when the task ends, however that comes about.
    pub user: *mut c_void,
    /// Destroys `user`.
    pub destroy: shunt_destroy_fn,
}

// SAFETY: integers, pointers and nullable functions.
unsafe impl Options for shunt_task_options {}

/// The user data goes first, as it may refer to the message.
struct Body {
    start: unsafe extern "C" fn(*mut c_void, *const c_void, *mut shunt_message) -> shunt_status,
    user: User,
    kept: Option<KeptLoan>,
    _attendance: Option<Attendance>,
    origin: Option<Arc<dyn Origin>>,
}

impl TaskBody for Body {
    fn origin(&self) -> Option<&Arc<dyn Origin>> {
        self.origin.as_ref()
    }

    fn start(&self) -> Result {
        let (payload, message) = self.kept.as_ref().map_or((null(), null_mut()), lend_kept);
        // SAFETY: the user data and the loan live as long as this.
        notify(|| unsafe { (self.start)(self.user.data(), payload, message) })
    }
}

/// Makes a task. `*out` gets a handle for you to release, unless `out` is NULL. It never blocks. A step that fails is
/// the agent's failure, and is not reported here.
///
/// Any thread may spawn a SHUNT_TASK_FREE task. The other kinds are for the agent's own exclusive code, and
/// SHUNT_TASK_IN_STATE also for its draft; elsewhere they are SHUNT_WRONG_CONTEXT. Returns SHUNT_CLOSED once the agent
/// is finishing, or from outside once it is stopping, and SHUNT_TOO_LARGE past SHUNT_MAX_TASK_DEPTH.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_task_spawn(
    agent: *mut shunt_agent,
    options: *const shunt_task_options,
    out: *mut *mut shunt_task,
) -> shunt_status {
    guard(|| {
        let (given, acceptable) = copy_options(options);
        let (user, out) = (User::new(given.user, given.destroy), optional_output(out));
        options.as_ref().map_or_else(|| Err(arguments::null("options")), |_| acceptable)?;
        let (agent, start) = (borrow(agent, "agent")?, required(given.start, "start")?);
        if given.group != 0 && given.kind != SHUNT_TASK_CHILD {
            return Err(Status::Invalid.because("`group` is only for SHUNT_TASK_CHILD"));
        }
        let placement = match given.kind {
            SHUNT_TASK_IN_STATE => Placement::Free(Some(StateId(given.state))),
            _ if given.state != 0 => return Err(Status::Invalid.because("`state` is only for SHUNT_TASK_IN_STATE")),
            SHUNT_TASK_FREE => Placement::Free(None),
            SHUNT_TASK_KEEP_TURN => Placement::InTurn,
            SHUNT_TASK_CHILD => Placement::Child(given.group),
            other => return Err(unknown("kind", other)),
        };
        let make_body = || {
            let mut body = Body { start, user, kept: None, _attendance: None, origin: None };
            if !given.message.is_null() {
                body._attendance = filled(given.message, "message")?.request().map(Attendance::new);
                body.origin = filled(given.message, "message")?.origin().cloned();
                body.kept = Some(KeptLoan::new(take_from(given.message)?));
            }
            Ok(Box::new(body) as Box<dyn TaskBody>)
        };
        if let Some((task, out)) = agent.spawn(placement, out.is_some(), make_body)?.zip(out) {
            *out = counted(Arc::new(task));
        }
        Ok(())
    })
}

/// Unwinds a task, with its children. No step of theirs begins after this. Any thread may call it, and it never blocks.
///
/// In the agent's own exclusive code that is done during the call, and otherwise soon. It is put off while the task is
/// in a step, or a blocking function of its is running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_task_cancel(task: *mut shunt_task) -> shunt_status {
    guard(|| borrow(task, "task").map(TaskHandle::cancel))
}

/// From a step of a SHUNT_TASK_CHILD task: cancels the other children in its group. That makes a wait for any of several.
///
/// Returns SHUNT_WRONG_CONTEXT anywhere else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_task_cancel_siblings(agent: *mut shunt_agent) -> shunt_status {
    guard_about(agent, || borrow(agent, "agent")?.edit(|access| access.cancel_siblings()))
}

/// For languages that do a task's work on threads of their own. Calls `function` on this thread, and returns what that
/// does. Until the task has ended, a draining stop takes what `function` sends as it would from a step. It is no step:
/// it may not change the agent, and no stop interrupts its waits. Any thread may call this. `user` is borrowed for the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_task_call_within(
    task: *mut shunt_task,
    function: shunt_callback_fn,
    user: *mut c_void,
) -> shunt_status {
    guard(|| {
        let (task, call) = (borrow(task, "task")?, required(function, "function")?);
        context::enter(task, || invoke(|| call(user)))
    })
}

/// Returns whether the task has ended, and its user data is destroyed. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_task_has_ended(task: *const shunt_task) -> bool {
    guard_or(true, || borrow(task, "task").map(TaskHandle::has_ended))
}

/// Returns `task`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_task_retain(task: *mut shunt_task) -> *mut shunt_task {
    retain_counted(task)
}

/// Releases a handle. The task goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_task_release(task: *mut shunt_task) {
    release_counted(task);
}
