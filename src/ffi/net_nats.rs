//! Connections to NATS.

#![cfg_attr(not(feature = "net"), allow(unused, reason = "only the declarations are left"))]

use std::ffi::{CStr, c_char};
use std::ptr::null;

use super::arguments::{Flags, Options, copy_options, nonzero, optional_name, output};
use super::boundary::{copy_text, guard, guard_or};
use super::env::shunt_env;
use super::handle::{Counted, Handle, borrow, borrow_counted, borrow_optional, counted, lend};
use super::handle::{release_counted, retain_counted};
use super::limit::{shunt_limit, take_limit};
use super::net::{optional_text, with_net};
use super::opaque::shunt_mbox;
use super::status::shunt_status;
use super::types::shunt_type;
use crate::error::{Result, Status};
use crate::mbox::Mbox;
use crate::message::{Envelope, Type, TypeSpec};
#[cfg(feature = "net")]
use crate::net::nats;

/// A connection to a NATS server or cluster, with one thread. It reconnects by itself. It flushes and closes when its
/// environment ends, or once its handles, subjects and imports are released and its messages are gone.
pub struct shunt_nats;

#[cfg(feature = "net")]
impl Handle for shunt_nats {
    type Core = nats::Connection;
    type Kind = Counted;

    fn env(connection: &nats::Connection) -> Option<&crate::metrics::EnvShared> {
        Some(connection.env())
    }
}

/// Connection flag: return at once, and keep trying to make the first connection.
pub const SHUNT_NATS_IN_BACKGROUND: u32 = 1;
/// Connection flag: do not reconnect to the other servers that a cluster names.
pub const SHUNT_NATS_ONLY_GIVEN_SERVERS: u32 = 2;

/// How to connect. Give at most one of a token, a user with a password, and a credentials file.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_nats_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Its name in statistics and for the server. The default is "nats".
    pub name: *const c_char,
    /// Bounds its outbox, where messages wait to be written. The default is 16384, with a wait of `timeout_ns`.
    pub limit: *const shunt_limit,
    /// Is sent a shunt_nats_event for each change. The connection retains it.
    pub events: *mut shunt_mbox,
    /// How long the server may take to answer. The default is 5 s, and the most is an hour.
    pub timeout_ns: u64,
    /// SHUNT_NATS_IN_BACKGROUND and SHUNT_NATS_ONLY_GIVEN_SERVERS.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
    /// A token.
    pub token: *const c_char,
    /// A user's name.
    pub username: *const c_char,
    /// That user's password.
    pub password: *const c_char,
    /// The path of a file with a user's JWT and seed.
    pub credentials_file: *const c_char,
    /// The path of the PEM certificates to trust in place of the system's. It makes TLS required, as `tls://` does.
    pub ca_file: *const c_char,
    /// The path of the PEM certificate to show to the server. It makes TLS required.
    pub certificate_file: *const c_char,
    /// The path of that certificate's PEM key.
    pub key_file: *const c_char,
}

// SAFETY: integers and pointers.
unsafe impl Options for shunt_nats_options {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// Connection event: there is a connection, for the first time or again. The text is the server's name.
pub const SHUNT_NATS_CONNECTED: u32 = 0;
/// Connection event: the connection has broken.
pub const SHUNT_NATS_DISCONNECTED: u32 = 1;
/// Connection event: an attempt to connect has failed, or the server has complained. A repeat is not sent.
pub const SHUNT_NATS_ERROR: u32 = 2;

/// The payload of the message that tells of a change in a connection. It owns nothing.
#[repr(C)]
pub struct shunt_nats_event {
    /// SHUNT_NATS_CONNECTED, SHUNT_NATS_DISCONNECTED or SHUNT_NATS_ERROR. Later versions may add kinds.
    pub kind: u32,
    /// Is 0.
    pub reserved: u32,
    /// For a broken connection, how many messages had been written and not confirmed. Any of them may be lost.
    pub unconfirmed: u64,
    /// The connection's name. A longer one is cut short.
    pub name: [c_char; 128],
    /// What happened, or "". A longer text is cut short.
    pub text: [c_char; 256],
}

/// The payload of the reply to a request that was sent to a durable subject.
#[repr(C)]
pub struct shunt_nats_stored {
    /// The message's number in its queue.
    pub sequence: u64,
}

/// Returns the type whose payload is a shunt_nats_event. Its name is "shunt.nats_event".
#[unsafe(no_mangle)]
pub extern "C" fn shunt_nats_event_type() -> *const shunt_type {
    guard_or(null(), || Ok(lend(type_for::<shunt_nats_event>(c"shunt.nats_event")?)))
}

/// Returns the type whose payload is a shunt_nats_stored. Its name is "shunt.nats_stored".
#[unsafe(no_mangle)]
pub extern "C" fn shunt_nats_stored_type() -> *const shunt_type {
    guard_or(null(), || Ok(lend(stored_type()?)))
}

/// Connects to one of `servers`: URLs such as `nats://host:4222` or `tls://user:password@host`, with commas between
/// them. No error quotes a credential.
///
/// Blocks until it is connected or has tried each server. Returns SHUNT_NETWORK if none is reached, trusted and lets it
/// in, SHUNT_CLOSED if the environment is stopping, and SHUNT_WRONG_CONTEXT in virtual time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_connect(
    env: *mut shunt_env,
    servers: *const c_char,
    options: *const shunt_nats_options,
    out: *mut *mut shunt_nats,
) -> shunt_status {
    guard(|| {
        let (given, acceptable) = copy_options(options);
        let limit = take_limit(given.limit);
        let out = output(out, "out")?;
        let (limit, env) = (acceptable.and(limit)?, borrow_counted(env, "env")?);
        with_net! {
            let name = Some(optional_name(given.name)?).filter(|name| !name.is_empty()).unwrap_or(c"nats".into());
            let events = borrow_optional(given.events)?.map(|header| header.retain());
            stored_type()?;
            let options = nats::ConnectionOptions {
                dial: dial_options(servers, &given)?,
                on_change: announce_to(events, &name)?,
                name,
                limit,
                timeout: nonzero(given.timeout_ns),
                make_stored: |sequence| message_of(stored_type().expect("it is registered"), &shunt_nats_stored { sequence }),
            };
            *out = counted(nats::connect(&env, options)?);
            Ok(())
        }
    })
}

/// Adds a reference, and returns `nats`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_retain(nats: *mut shunt_nats) -> *mut shunt_nats {
    #[cfg(feature = "net")]
    retain_counted(nats);
    nats
}

/// Releases a reference. What has been sent still goes out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_release(nats: *mut shunt_nats) {
    #[cfg(feature = "net")]
    release_counted(nats);
}

/// Returns whether there is a connection now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_is_connected(nats: *const shunt_nats) -> bool {
    guard_or(false, || with_net!(Ok(borrow(nats, "nats")?.is_connected())))
}

/// Blocks until the server has read all that was sent before, and has stored what is durable.
///
/// Returns SHUNT_NETWORK if, since a flush last said so, a message was refused by the server or was on its way when the
/// connection broke. Also returns SHUNT_TIMEOUT, SHUNT_CLOSED, SHUNT_INTERRUPTED, and SHUNT_WOULD_DEADLOCK on the
/// connection's own thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_flush(nats: *mut shunt_nats, timeout_ns: u64) -> shunt_status {
    guard(|| with_net!(nats::flush(borrow(nats, "nats")?, timeout_ns)))
}

fn type_for<T>(name: &CStr) -> Result<&'static Type> {
    let (size, align) = (size_of::<T>(), align_of::<T>());
    Type::register(TypeSpec { name, size, align, destructor: None, relocatable: true, private: false })
}

fn stored_type() -> Result<&'static Type> {
    type_for::<shunt_nats_stored>(c"shunt.nats_stored")
}

/// `ty` is the `type_for` of `T`.
unsafe fn message_of<T>(ty: &'static Type, payload: &T) -> Envelope {
    let mut message = Envelope::default();
    message.fill(ty, std::ptr::from_ref(payload).cast()).expect("a small payload needs no large allocation");
    message
}

#[cfg(feature = "net")]
unsafe fn announce_to(events: Option<Mbox>, name: &CStr) -> Result<Box<nats::ChangeFn>> {
    let (ty, name) = (type_for::<shunt_nats_event>(c"shunt.nats_event")?, name.to_string_lossy().into_owned());
    Ok(Box::new(move |change| {
        let Some(events) = events.as_ref().filter(|events| !events.is_closed()) else { return };
        let (kind, unconfirmed) = (change.kind as u32, change.unconfirmed);
        let mut payload = shunt_nats_event { kind, unconfirmed, ..std::mem::zeroed() };
        copy_text(&name, payload.name.as_mut_ptr(), payload.name.len());
        copy_text(change.text, payload.text.as_mut_ptr(), payload.text.len());
        events.post(&mut message_of(ty, &payload));
    }))
}

#[cfg(feature = "net")]
unsafe fn dial_options(servers: *const c_char, given: &shunt_nats_options) -> Result<nats::DialOptions> {
    let flags = Flags::of(given.flags, SHUNT_NATS_IN_BACKGROUND | SHUNT_NATS_ONLY_GIVEN_SERVERS)?;
    let path = |text, name| optional_text(text, name).map(|text| text.map(Into::into));
    Ok(nats::DialOptions {
        servers: optional_text(servers, "servers")?
            .ok_or_else(|| Status::Invalid.because("`servers` is NULL or empty"))?,
        token: optional_text(given.token, "token")?,
        user: optional_text(given.username, "username")?,
        password: optional_text(given.password, "password")?,
        credentials_file: path(given.credentials_file, "credentials_file")?,
        ca_file: path(given.ca_file, "ca_file")?,
        certificate_file: path(given.certificate_file, "certificate_file")?,
        key_file: path(given.key_file, "key_file")?,
        in_background: flags.has(SHUNT_NATS_IN_BACKGROUND),
        only_given_servers: flags.has(SHUNT_NATS_ONLY_GIVEN_SERVERS),
    })
}
