//! Subjects, durable queues and imports.

#![cfg_attr(not(feature = "net"), allow(unused, reason = "only the declarations are left"))]

use std::ffi::{CString, c_char, c_void};
use std::time::Duration;

use super::arguments::{Flags, Options, array, checked_options, nonzero, optional_name, output, required_name};
use super::boundary::{copy_text, guard, guard_message, guard_message_or, guard_or};
use super::handle::{Boxed, Handle, borrow, boxed, lend, release_boxed, share};
use super::message::{filled, read};
use super::net::with_net;
use super::net_nats::shunt_nats;
use super::opaque::{shunt_mbox, shunt_message};
use super::status::shunt_status;
use super::types::shunt_type;
use crate::error::{Result, Status};
use crate::message::{Envelope, Type};
#[cfg(feature = "net")]
use crate::net::nats;
use crate::sys::clock::NEVER;

const MAX_TYPES: usize = 4096;

/// Brings the messages of a subject or a durable queue to an mbox, until it is released, the mbox closes, or the
/// environment begins to stop.
pub struct shunt_nats_import;

#[cfg(feature = "net")]
impl Handle for shunt_nats_import {
    type Core = nats::Import;
    type Kind = Boxed;

    fn env(import: &nats::Import) -> Option<&crate::metrics::EnvShared> {
        Some(import.env())
    }
}

/// Subject and import flag, for peers that know nothing of Shunt: send no header, and take what comes without one for
/// the only type.
pub const SHUNT_NATS_BARE: u32 = 1;
/// Subject flag: messages of one type that wait next to each other may go as one. None is held back for that.
pub const SHUNT_NATS_PACKED: u32 = 2;
/// Subject flag: keep each message, and publish it again, until a durable queue has stored it. A request is answered
/// then, with a shunt_nats_stored.
pub const SHUNT_NATS_DURABLE: u32 = 4;

/// How to send to a subject.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_nats_subject_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// The only types that a reply may have. Any other fails the request with SHUNT_NETWORK.
    pub reply_types: *const *const shunt_type,
    /// How many there are.
    pub reply_type_count: usize,
    /// SHUNT_NATS_PACKED, or any of SHUNT_NATS_BARE and SHUNT_NATS_DURABLE.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: integers and pointers.
unsafe impl Options for shunt_nats_subject_options {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// How to make a durable queue.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_nats_queue_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// The subject whose messages it stores, which may have wildcards. The default is the queue's name.
    pub subject: *const c_char,
    /// How many servers keep a copy. The default is 1, and the most is 5.
    pub replicas: usize,
    /// It refuses a message while it holds this many. The default is no limit.
    pub max_messages: u64,
    /// It refuses a message while it holds this many bytes. The default is no limit.
    pub max_bytes: u64,
}

// SAFETY: integers and pointers.
unsafe impl Options for shunt_nats_queue_options {}

/// How to import.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_nats_import_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// Each message goes to only one of the imports in a group. The default is none for a subject, and "shunt" for a
    /// queue, where it is the name of the JetStream consumer.
    pub group: *const c_char,
    /// How many of its messages may exist in this process at once. The default is 65536 for a subject, where more are
    /// dead letters, and 64 for a queue, where more are not pulled.
    pub capacity: usize,
    /// The same in bytes. The default is 64 MiB.
    pub max_bytes: usize,
    /// SHUNT_NATS_BARE.
    pub flags: u32,
    /// For a queue: how often a message is delivered at most. The default is 10, or what the group has.
    pub max_deliveries: u32,
    /// For a queue: how long after its importer's death a message comes again. The default is 30 s, or what the group has.
    pub ack_wait_ns: u64,
    /// For a queue: how long after a failure a message comes again. The default is 1 s.
    pub retry_delay_ns: u64,
}

// SAFETY: integers and pointers.
unsafe impl Options for shunt_nats_import_options {}

/// Makes an mbox that publishes to `subject`, which has no wildcards or spaces. Delivery is at most once, unless it is
/// durable.
///
/// A send to it waits and fails by the connection's limit. It also returns SHUNT_INVALID for a type that the connection
/// does not have, SHUNT_TOO_LARGE past the server's limit, and SHUNT_FAILED if the codec fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_subject(
    nats: *mut shunt_nats,
    subject: *const c_char,
    options: *const shunt_nats_subject_options,
    out: *mut *mut shunt_mbox,
) -> shunt_status {
    guard(|| {
        let out = output(out, "out")?;
        with_net! {
            let (connection, given) = (share(nats, "nats")?, checked_options(options)?);
            let flags = Flags::of(given.flags, SHUNT_NATS_BARE | SHUNT_NATS_PACKED | SHUNT_NATS_DURABLE)?;
            let options = nats::SubjectOptions {
                replies: types_in(given.reply_types, given.reply_type_count, "reply_types")?,
                is_packed: flags.has(SHUNT_NATS_PACKED),
                is_bare: flags.has(SHUNT_NATS_BARE),
                is_durable: flags.has(SHUNT_NATS_DURABLE),
            };
            let subject = nats::Subject::new(connection, named("subject", required_name(subject))?, options)?;
            *out = lend(&subject.header);
            std::mem::forget(subject);
            Ok(())
        }
    })
}

/// Writes `size` bytes as one token of a subject, the way shunt_last_error() writes its text. The token has no dot,
/// wildcard, space or line break, and different bytes give different tokens. Returns 0 only on an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_token(text: *const c_void, size: usize, buf: *mut c_char, cap: usize) -> usize {
    guard_or(0, || {
        copy_text("", buf, cap);
        let text = array(text.cast::<u8>(), size, crate::metrics::MAX_NAME, "text")?;
        with_net!(Ok(copy_text(&nats::escape_token(text), buf, cap)))
    })
}

/// Makes a durable queue unless there is one with that name: a JetStream stream, on disk, that keeps each message until
/// it is acknowledged.
///
/// Blocks for up to twice the connection's timeout. Returns SHUNT_EXISTS if the queue differs in an option that is set,
/// SHUNT_NETWORK if the server refuses, and otherwise fails like shunt_nats_flush().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_create_queue(
    nats: *mut shunt_nats,
    name: *const c_char,
    options: *const shunt_nats_queue_options,
) -> shunt_status {
    guard(|| {
        with_net! {
            let (connection, name, given) = (borrow(nats, "nats")?, required_name(name)?, checked_options(options)?);
            let options = nats::QueueOptions {
                subject: text_of(named("subject", optional_name(given.subject))?),
                replicas: nonzero(given.replicas),
                max_messages: nonzero(given.max_messages),
                max_bytes: nonzero(given.max_bytes),
            };
            nats::create_queue(connection, &name.to_string_lossy(), options)
        }
    })
}

/// Sends what arrives on `subject`, which may have wildcards, to `to`. Only the `count` types in `types` get in, and
/// anything else is a dead letter. Filters and hooks run on the connection's thread.
///
/// While there is a connection, it blocks until the server has the subscription. Returns SHUNT_NETWORK if the server does
/// not permit that, and SHUNT_CLOSED if the environment is stopping.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_import_subject(
    nats: *mut shunt_nats,
    subject: *const c_char,
    types: *const *const shunt_type,
    count: usize,
    to: *mut shunt_mbox,
    options: *const shunt_nats_import_options,
    out: *mut *mut shunt_nats_import,
) -> shunt_status {
    guard(|| {
        let out = output(out, "out")?;
        with_net! {
            let (connection, given) = (share(nats, "nats")?, checked_options(options)?);
            if given.max_deliveries != 0 || given.ack_wait_ns != 0 || given.retry_delay_ns != 0 {
                return Err(Status::Invalid.because("`max_deliveries`, `ack_wait_ns` and `retry_delay_ns` need a queue"));
            }
            let (subject, options) = (named("subject", required_name(subject))?, import_options(types, count, to, &given)?);
            *out = boxed(nats::import_subject(connection, subject, options)?);
            Ok(())
        }
    })
}

/// Like shunt_nats_import_subject(), for a durable queue or any other JetStream stream. It pulls only what `to` has room
/// for. A message is acknowledged once it and all its copies are destroyed, unless a handler of one did not return
/// SHUNT_OK or one became a dead letter: then it comes again.
///
/// Blocks and fails like shunt_nats_create_queue(), where SHUNT_EXISTS is about the group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_import_queue(
    nats: *mut shunt_nats,
    queue: *const c_char,
    types: *const *const shunt_type,
    count: usize,
    to: *mut shunt_mbox,
    options: *const shunt_nats_import_options,
    out: *mut *mut shunt_nats_import,
) -> shunt_status {
    guard(|| {
        let out = output(out, "out")?;
        with_net! {
            let (connection, given) = (share(nats, "nats")?, checked_options(options)?);
            if given.ack_wait_ns.max(given.retry_delay_ns) >= NEVER {
                return Err(Status::TooLarge.because("neither `ack_wait_ns` nor `retry_delay_ns` can be never"));
            }
            let redelivery = nats::Redelivery {
                max_deliveries: nonzero(given.max_deliveries),
                ack_wait: nonzero(given.ack_wait_ns).map(Duration::from_nanos),
                delay: nonzero(given.retry_delay_ns).map(Duration::from_nanos),
            };
            let (queue, options) = (named("queue", required_name(queue))?, import_options(types, count, to, &given)?);
            *out = boxed(nats::import_queue(connection, queue, options, redelivery)?);
            Ok(())
        }
    })
}

/// Ends an import. A delivery that is under way may still finish, and what has been delivered is still answered and
/// acknowledged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_import_release(import: *mut shunt_nats_import) {
    #[cfg(feature = "net")]
    release_boxed(import);
}

/// The subject of an imported message, and how often it has been delivered.
fn source_of(message: &Envelope) -> Option<(&str, u64)> {
    #[cfg(feature = "net")]
    if let Some(subject) = nats::arrived_at(message) {
        return Some((subject, 1));
    }
    message.origin().map(|origin| (origin.subject(), origin.deliveries()))
}

/// Writes the subject that a message was imported from, or "", the way shunt_last_error() writes its text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_subject_of(message: *const shunt_message, buf: *mut c_char, cap: usize) -> usize {
    guard_message_or(0, || {
        copy_text("", buf, cap);
        Ok(copy_text(source_of(read(message)?).map_or("", |(subject, _)| subject), buf, cap))
    })
}

/// Returns how often an imported message has been delivered, this time included; and 0 for any other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_deliveries(message: *const shunt_message) -> u64 {
    guard_message_or(0, || Ok(source_of(read(message)?).map_or(0, |(_, deliveries)| deliveries)))
}

/// Has a message from a durable queue come again, as if its handler had failed. It does nothing to any other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_redeliver(message: *mut shunt_message) -> shunt_status {
    guard_message(|| filled(message, "message").map(|message| message.fail_origin()))
}

/// The checks of a name call it `name`.
fn named(argument: &str, name: Result<CString>) -> Result<CString> {
    name.map_err(|error| error.status.because(error.text().replacen("`name`", &format!("`{argument}`"), 1)))
}

fn text_of(name: CString) -> Option<String> {
    name.into_string().ok().filter(|text| !text.is_empty())
}

unsafe fn types_in(types: *const *const shunt_type, count: usize, name: &str) -> Result<Vec<&'static Type>> {
    array(types, count, MAX_TYPES, name)?.iter().map(|&ty| borrow(ty, name)).collect()
}

#[cfg(feature = "net")]
unsafe fn import_options(
    types: *const *const shunt_type,
    count: usize,
    to: *mut shunt_mbox,
    given: &shunt_nats_import_options,
) -> Result<nats::ImportOptions> {
    Ok(nats::ImportOptions {
        types: types_in(types, count, "types")?,
        to: borrow(to, "to")?.retain(),
        group: text_of(named("group", optional_name(given.group))?),
        capacity: nonzero(given.capacity),
        max_bytes: nonzero(given.max_bytes),
        allows_bare: Flags::of(given.flags, SHUNT_NATS_BARE)?.has(SHUNT_NATS_BARE),
    })
}
