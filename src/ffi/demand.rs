//! Custom dispatchers and their demands. A demand's handle is the demand itself, which is one word.

use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::arguments::{self, Options, copy_options, optional_name, output, required};
use super::boundary::{guard, guard_or, notify, outcome, outcome_unless_closed};
use super::callback::{User, shunt_destroy_fn};
use super::dispatcher::shunt_dispatcher;
use super::env::shunt_env;
use super::handle::{borrow, counted};
use super::opaque::{lend_agent, shunt_agent};
use super::status::shunt_status;
use super::types::{lend_type, shunt_type};
use crate::agent::Demand;
use crate::dispatch::{BindFn, Table};
use crate::error::Result;
use crate::message::{Type, TypeSpec};
use crate::sync::Word;
use crate::sys::sanitizer::TsanEdge;

/// The right to run one handler of one agent, once. The library releases it only when that is safe, so its holder may
/// run it on any thread, in any order, at any time.
pub struct shunt_demand;

/// Demand kind: it handles a message.
pub const SHUNT_DEMAND_MESSAGE: u32 = 0;
/// Demand kind: it starts the agent. Discarding it fails the coop.
pub const SHUNT_DEMAND_START: u32 = 1;
/// Demand kind: it finishes the agent. Discarding it skips only the handler.
pub const SHUNT_DEMAND_FINISH: u32 = 2;
/// Demand kind: a reply, a state's time limit, the end of a batch, a task's step, or a turn at reading an mchain.
pub const SHUNT_DEMAND_INTERNAL: u32 = 3;

/// Takes a demand over, whatever it returns. Runs on any thread, also on several at once.
pub type shunt_push_fn = Option<unsafe extern "C" fn(user: *mut c_void, demand: *mut shunt_demand) -> shunt_status>;

/// Is told of a borrowed agent.
pub type shunt_bind_fn = Option<unsafe extern "C" fn(user: *mut c_void, agent: *mut shunt_agent) -> shunt_status>;

/// The callbacks of a custom dispatcher.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_dispatcher_table {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Required. It may queue the demand, run it on the spot, or discard it.
    pub push: shunt_push_fn,
    /// Is called as an agent is registered. A failure refuses its whole coop.
    pub bind: shunt_bind_fn,
    /// Is called when a bound agent has ended, or its coop was refused.
    pub unbind: shunt_bind_fn,
    /// Destroys the user data. It never runs inside one of this dispatcher's demands, so it can join its threads.
    pub destroy: shunt_destroy_fn,
}

// SAFETY: an integer and nullable functions.
unsafe impl Options for shunt_dispatcher_table {}

/// Makes a dispatcher from callbacks. Returns SHUNT_CLOSED once the environment has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_dispatcher_create_custom(
    env: *mut shunt_env,
    name: *const c_char,
    table: *const shunt_dispatcher_table,
    user: *mut c_void,
    out: *mut *mut shunt_dispatcher,
) -> shunt_status {
    guard(|| {
        let (given, acceptable) = copy_options(table);
        let (user, out) = (User::shared(user, given.destroy), output(out, "out")?);
        table.as_ref().map_or_else(|| Err(arguments::null("table")), |_| acceptable)?;
        let push = required(given.push, "push")?;
        let (bind, unbind) =
            (binder(given.bind, user.clone(), outcome), binder(given.unbind, user.clone(), outcome_unless_closed));
        // It borrows the table's user data: only a bound agent pushes, and that keeps the dispatcher and so the table.
        let borrowed = User::new(user.data(), None);
        let push = Box::new(move |demand: Demand| notify(|| push(borrowed.data(), demand.into_word().as_ptr().cast())));
        let (env, name) = (borrow(env, "env")?, optional_name(name)?);
        *out = counted(env.dispatchers.create_custom(name, push, Table { bind, unbind, user })?);
        Ok(())
    })
}

/// Runs a demand on this thread, and ends the handle. Blocks for as long as the handler does, whose failure is its
/// agent's and is not returned. A demand whose message was evicted, expired or cancelled does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_demand_run(demand: *mut shunt_demand) -> shunt_status {
    guard(|| peek(demand).map(|demand| ManuallyDrop::into_inner(demand).run_anywhere()))
}

/// Discards a demand, and ends the handle. Its message becomes a dead letter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_demand_release(demand: *mut shunt_demand) {
    if !demand.is_null() {
        guard(|| peek(demand).map(|demand| drop(ManuallyDrop::into_inner(demand))));
    }
}

/// Returns a SHUNT_DEMAND_ value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_demand_kind(demand: *const shunt_demand) -> u32 {
    guard_or(SHUNT_DEMAND_INTERNAL, || Ok(peek(demand)?.kind() as u32))
}

/// Returns the type of the demand's message, or NULL if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_demand_message_type(demand: *const shunt_demand) -> *const shunt_type {
    guard_or(null(), || Ok(lend_type(peek(demand)?.ty())))
}

/// Returns the demand's agent, which lasts at least as long as the demand.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_demand_agent(demand: *const shunt_demand) -> *mut shunt_agent {
    guard_or(null_mut(), || Ok(lend_agent(peek(demand)?.agent())))
}

/// Returns whether the demand's handler is thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_demand_is_thread_safe(demand: *const shunt_demand) -> bool {
    guard_or(false, || Ok(peek(demand)?.is_thread_safe()))
}

/// Returns the relocatable message type whose payload is one `shunt_demand*`, for sending demands through an mchain.
/// Destroying such a message discards its demand, unless the pointer has been set to NULL.
#[unsafe(no_mangle)]
pub extern "C" fn shunt_demand_type() -> *const shunt_type {
    unsafe extern "C" fn discard(payload: *mut c_void) {
        shunt_demand_release(payload.cast::<*mut shunt_demand>().read());
    }
    // Not a `LazyLock`, which a `fork` could leave locked. Of threads that race here, the first one's type is used.
    static TYPE: AtomicPtr<Type> = AtomicPtr::new(null_mut());
    // Release and Acquire: they pair, so that every caller sees the type's fields.
    let _ = TYPE.fetch_update(Release, Acquire, |known| {
        let (name, size, align) = (c"shunt.demand", size_of::<Demand>(), align_of::<Demand>());
        let spec = TypeSpec { name, size, align, destructor: Some(discard), relocatable: true, private: true };
        known.is_null().then(|| std::ptr::from_ref(Type::register(spec).expect("the layout is valid")).cast_mut())
    });
    TYPE.load(Acquire).cast_const().cast()
}

/// The demand, still C's.
#[inline(always)]
unsafe fn peek(demand: *const shunt_demand) -> Result<ManuallyDrop<Demand>> {
    let raw = NonNull::new(demand.cast_mut()).ok_or_else(|| arguments::null("demand"))?;
    let demand = ManuallyDrop::new(Demand::from_word(raw.cast()));
    demand.agent().header.env.check_not_forked().map(|()| demand)
}

unsafe fn binder(callback: shunt_bind_fn, user: Arc<User>, judge: fn(shunt_status) -> Result) -> Option<BindFn> {
    let call = callback?;
    Some(Box::new(move |agent| judge(TsanEdge::Plain.call_out(|| call(user.data(), lend_agent(agent))))))
}
