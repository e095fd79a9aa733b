//! Mchains.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use super::arguments::{Flags, Options, copy_options, optional_name, optional_output, output};
use super::boundary::Note;
use super::boundary::{guard, guard_or};
use super::callback::{self, User, shunt_callback_fn, shunt_destroy_fn};
use super::env::{discards, shunt_env};
use super::handle::{Counted, Handle, borrow, counted, lend, release_counted, retain_counted};
use super::limit::{shunt_limit, take_limit};
use super::message::{new_message, own_message};
use super::opaque::{shunt_mbox, shunt_message};
use super::status::shunt_status;
use super::subject::{Named, guard_about, naming, note_of};
use super::types::{shunt_type, type_of_each};
use crate::mchain::{Chain, ChainOptions};
use crate::message::{Envelope, PayloadArray};
use crate::metrics::EnvShared;

/// A queue that is sent to like any mbox, and that any number of threads read. It closes, keeping its content, when its
/// environment has ended.
pub struct shunt_mchain;

impl Handle for shunt_mchain {
    type Core = Chain;
    type Kind = Counted;

    #[inline(always)]
    fn env(chain: &Chain) -> Option<&EnvShared> {
        Some(&chain.header.env)
    }
}

impl Named for shunt_mchain {
    fn note(chain: &Chain) -> Note {
        note_of(chain, None)
    }
}

/// Mchain flag: allocate room for the limit's whole capacity at once.
pub const SHUNT_MCHAIN_PREALLOCATE: u32 = 1;

/// How to make an mchain.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_mchain_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Its name in statistics and traces.
    pub name: *const c_char,
    /// Bounds it. The default is unbounded.
    pub limit: *const shunt_limit,
    /// SHUNT_MCHAIN_ flags.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
    /// Is called on the sender's thread when the chain stops being empty.
    pub on_not_empty: shunt_callback_fn,
    /// Is called on the reader's thread when the chain becomes empty.
    pub on_empty: shunt_callback_fn,
    /// For the two notificators.
    pub user: *mut c_void,
    /// Destroys `user`.
    pub destroy: shunt_destroy_fn,
    /// How long a receive or a select that finds the chain empty polls before it sleeps, which spares the next message
    /// a wake-up. The default is a few microseconds, and none while messages only trickle in.
    pub spin_ns: u64,
}

// SAFETY: integers, pointers and nullable functions.
unsafe impl Options for shunt_mchain_options {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, spin_ns);

    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// Makes an mchain. Returns SHUNT_NO_RESOURCES if it cannot be preallocated, and SHUNT_CLOSED once the environment has
/// ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_create(
    env: *mut shunt_env,
    options: *const shunt_mchain_options,
    out: *mut *mut shunt_mchain,
) -> shunt_status {
    guard(|| {
        let (given, acceptable) = copy_options(options);
        let (user, limit) = (User::shared(given.user, given.destroy), take_limit(given.limit));
        let out = output(out, "out")?;
        acceptable?;
        let options = ChainOptions {
            name: optional_name(given.name)?,
            limit: limit?,
            preallocate: Flags::of(given.flags, SHUNT_MCHAIN_PREALLOCATE)?.has(SHUNT_MCHAIN_PREALLOCATE),
            spin: given.spin_ns,
            on_not_empty: callback::plain(given.on_not_empty, user.clone()),
            on_empty: callback::plain(given.on_empty, user),
        };
        *out = counted(borrow(env, "env")?.chain(options)?);
        Ok(())
    })
}

/// Returns the chain as an mbox, which lasts as long as the chain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_mbox(mchain: *const shunt_mchain) -> *mut shunt_mbox {
    mchain.cast::<Chain>().as_ref().map_or(null_mut(), |chain| lend(&chain.header))
}

/// Refuses further sends. Readers get what is left, unless `flags` is SHUNT_STOP_DISCARD. Only the first close counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_close(mchain: *mut shunt_mchain, flags: u32) -> shunt_status {
    guard_about(mchain, || {
        borrow(mchain, "mchain")?.close(discards(flags)?);
        Ok(())
    })
}

/// Returns how many messages wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_size(mchain: *const shunt_mchain) -> usize {
    guard_or(0, || borrow(mchain, "mchain").map(Chain::len))
}

/// Returns whether the chain is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_is_closed(mchain: *const shunt_mchain) -> bool {
    guard_or(true, || borrow(mchain, "mchain").map(Chain::is_closed))
}

/// Gives a descriptor for an event loop, readable while the chain holds a message or is closed. The chain owns it: do
/// not read or close it. Returns SHUNT_NO_RESOURCES if the system has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_descriptor(mchain: *mut shunt_mchain, fd: *mut c_int) -> shunt_status {
    guard_about(mchain, || {
        let fd = output(fd, "fd")?;
        *fd = -1;
        borrow(mchain, "mchain")?.descriptor().map(|descriptor| *fd = descriptor)
    })
}

/// Takes the next message, and blocks up to `timeout_ns` for one.
///
/// Returns SHUNT_EMPTY if the timeout is 0 and none is ready, SHUNT_TIMEOUT, SHUNT_CLOSED once the chain is closed and
/// empty, and SHUNT_INTERRUPTED inside a handler whose coop stops.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_receive(
    mchain: *mut shunt_mchain,
    timeout_ns: u64,
    out: *mut *mut shunt_message,
) -> shunt_status {
    guard(naming(
        mchain,
        || None,
        || {
            let (out, chain) = (output(out, "out")?, borrow(mchain, "mchain")?);
            new_message(|message| chain.receive(timeout_ns, message)).map(|message| *out = message)
        },
    ))
}

/// Blocks and fails like shunt_mchain_receive() for the first message, and moves up to `capacity` payloads of `size`
/// bytes into `payloads`. What they own is then the caller's.
///
/// The batch ends at a message of another type, or one that cannot move: a request, or a payload with a destructor
/// that is shared or not relocatable. That one goes to `*other`, which is otherwise NULL. If `other` is NULL it becomes
/// a dead letter. So a success may have `*received` at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_receive_batch(
    mchain: *mut shunt_mchain,
    r#type: *const shunt_type,
    payloads: *mut c_void,
    size: usize,
    capacity: usize,
    timeout_ns: u64,
    received: *mut usize,
    other: *mut *mut shunt_message,
) -> shunt_status {
    guard(naming(
        mchain,
        || None,
        || {
            let (other, received) = (optional_output(other), output(received, "received")?);
            let (chain, ty) = (borrow(mchain, "mchain")?, type_of_each(payloads, size, capacity, r#type)?);
            // SAFETY: the caller's array has room for `capacity` payloads of `size` bytes, which is the type's.
            let (mut batch, mut odd) =
                (unsafe { PayloadArray::new(ty, payloads.cast(), capacity) }, Envelope::default());
            chain.receive_batch(&mut batch, timeout_ns, other.is_some().then_some(&mut odd))?;
            *received = batch.len();
            if let Some(other) = other.filter(|_| !odd.is_empty()) {
                *other = own_message(odd);
            }
            Ok(())
        },
    ))
}

/// Returns `mchain`, as one more handle for you to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_retain(mchain: *mut shunt_mchain) -> *mut shunt_mchain {
    retain_counted(mchain)
}

/// Releases a handle. When nothing refers to the chain, its content becomes dead letters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_mchain_release(mchain: *mut shunt_mchain) {
    release_counted(mchain);
}
