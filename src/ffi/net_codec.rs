//! The types that may cross a connection.

#![cfg_attr(not(feature = "net"), allow(unused, reason = "only the declarations are left"))]

use std::ffi::c_void;
use std::sync::Arc;

use super::arguments::{null, required};
use super::boundary::{guard, guard_message, invoke};
use super::callback::{User, shunt_destroy_fn};
use super::handle::borrow;
use super::net::with_net;
use super::net_nats::shunt_nats;
use super::status::shunt_status;
use super::types::shunt_type;
use crate::error::{Result, Status, at_most};
use crate::message::{Envelope, MAX_PAYLOAD, Type};
#[cfg(feature = "net")]
use crate::net::nats::Codec;
use crate::sys::sanitizer::Clock;

/// Where an encoder writes. It is borrowed for the encoder's call.
pub struct shunt_nats_bytes;

/// Writes a payload with shunt_nats_append(). Runs on the threads that send and reply, also several at once.
pub type shunt_encode_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, payload: *const c_void, out: *mut shunt_nats_bytes) -> shunt_status>;

/// Builds a payload at `payload` from bytes that nobody has checked, and that do not end with a NUL. If it fails, nothing
/// is there to destroy, and the bytes become a dead letter. Runs on the connection's thread, and should not block.
pub type shunt_decode_fn = Option<
    unsafe extern "C" fn(user: *mut c_void, bytes: *const c_void, size: usize, payload: *mut c_void) -> shunt_status,
>;

/// Lets a type cross the connection as the bytes of its payload. You vouch that any bytes of that size are a valid
/// payload, that it has no padding with secrets in it, and that all processes lay it out alike. A signal needs this too.
///
/// Returns SHUNT_INVALID for a private type or one with a destructor, and SHUNT_EXISTS if it has a codec.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_add_plain(nats: *mut shunt_nats, r#type: *const shunt_type) -> shunt_status {
    guard(|| {
        with_net! {
            let (nats, ty) = (borrow(nats, "nats")?, borrow(r#type, "type")?);
            if ty.destructor.is_some() {
                return Err(Status::Invalid.because(format_args!("type {ty} has a destructor, and so needs a codec")));
            }
            nats.add_type(ty, Arc::new(Plain(ty)))
        }
    })
}

/// Lets a type cross the connection through a codec, which is kept until the connection closes.
///
/// Returns SHUNT_INVALID for a private type, and SHUNT_EXISTS if the connection has the type already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_add_codec(
    nats: *mut shunt_nats,
    r#type: *const shunt_type,
    encode: shunt_encode_fn,
    decode: shunt_decode_fn,
    user: *mut c_void,
    destroy: shunt_destroy_fn,
) -> shunt_status {
    guard(|| {
        let user = User::new(user, destroy);
        with_net! {
            let (nats, ty) = (borrow(nats, "nats")?, borrow(r#type, "type")?);
            let (encode, decode) = (required(encode, "encode")?, required(decode, "decode")?);
            nats.add_type(ty, Arc::new(Custom { ty, encode, decode, user }))
        }
    })
}

/// Adds `size` bytes to what an encoder has written.
///
/// Returns SHUNT_NO_RESOURCES if there is no memory for them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_nats_append(
    out: *mut shunt_nats_bytes,
    bytes: *const c_void,
    size: usize,
) -> shunt_status {
    guard_message(|| {
        with_net! {
            let out = out.cast::<Vec<u8>>().as_mut().ok_or_else(|| null("out"))?;
            if bytes.is_null() && size != 0 {
                return Err(null("bytes"));
            }
            at_most("the size of an encoded message", out.len().saturating_add(size), MAX_PAYLOAD)?;
            append(out, bytes.cast(), size)
        }
    })
}

/// It makes no slice of the bytes, as padding among them is not initialised.
unsafe fn append(out: &mut Vec<u8>, bytes: *const u8, size: usize) -> Result {
    if size != 0 {
        out.try_reserve(size).map_err(|_| Status::NoResources.because("no memory for an encoded message"))?;
        out.as_mut_ptr().add(out.len()).copy_from_nonoverlapping(bytes, size);
        out.set_len(out.len() + size);
    }
    Ok(())
}

fn check_type(message: &Envelope, ty: &Type) {
    assert!(message.ty() == Some(ty), "a codec is given only its own type");
}

/// Its user has vouched for the type.
struct Plain(&'static Type);

#[cfg(feature = "net")]
impl Codec for Plain {
    fn encode(&self, message: &Envelope, out: &mut Vec<u8>) -> Result {
        check_type(message, self.0);
        // SAFETY: a payload of this type has that size.
        unsafe { append(out, message.payload(), self.0.size) }
    }

    fn decode(&self, bytes: &[u8], out: &mut Envelope) -> Result {
        if bytes.len() != self.0.size {
            return Err(Status::Invalid.because(format_args!(
                "it has {} bytes, and its type {}",
                bytes.len(),
                self.0.size
            )));
        }
        // SAFETY: any bytes of that size are a valid payload.
        unsafe { out.fill(self.0, bytes.as_ptr()) }
    }

    fn is_plain(&self) -> bool {
        true
    }
}

struct Custom {
    ty: &'static Type,
    encode: unsafe extern "C" fn(*mut c_void, *const c_void, *mut shunt_nats_bytes) -> shunt_status,
    decode: unsafe extern "C" fn(*mut c_void, *const c_void, usize, *mut c_void) -> shunt_status,
    user: User,
}

#[cfg(feature = "net")]
impl Codec for Custom {
    fn encode(&self, message: &Envelope, out: &mut Vec<u8>) -> Result {
        check_type(message, self.ty);
        // SAFETY: the user has promised that it takes a payload of this type.
        let encoded = invoke(|| unsafe {
            (self.encode)(self.user.data(), message.payload().cast(), std::ptr::from_mut(out).cast())
        });
        // Any other status would be taken for the state of the connection.
        encoded.map_err(|error| {
            let status = if matches!(error.status, Status::TooLarge | Status::NoResources) {
                error.status
            } else {
                Status::Failed
            };
            status.because(format_args!("cannot encode a message of type {}: {error}", self.ty))
        })
    }

    fn decode(&self, bytes: &[u8], out: &mut Envelope) -> Result {
        let (user, size) = (self.user.data(), bytes.len());
        // SAFETY: the user has promised that it builds a payload of this type if it succeeds.
        unsafe {
            out.construct(self.ty, |place| invoke(|| (self.decode)(user, bytes.as_ptr().cast(), size, place.cast())))?
        };
        Clock::of(self.ty).release();
        Ok(())
    }

    fn is_plain(&self) -> bool {
        false
    }
}
