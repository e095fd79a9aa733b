//! How objects cross a NATS connection.

use std::ffi::c_void;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arguments::Scope;
use super::callbacks::{call_back, invoke};
use super::interpreter::call;
use super::results::{check, read_text};
use super::types::{MessageType, Payload};
use super::{CLOSED, Object, Status, sys};

unsafe extern "C" fn encode(user: *mut c_void, payload: *const c_void, out: *mut sys::shunt_nats_bytes) -> Status {
    // SAFETY: `add_codec` has given this user data, for a type that has a `Payload`.
    unsafe {
        call_back(user, CLOSED, |loans, user| {
            let value = (*payload.cast::<Payload>()).value(loans.py);
            let encoded = invoke(user, intern!(loans.py, "encode"), &[value])?;
            let bytes = encoded.cast::<PyBytes>()?.as_bytes();
            check(loans.py, sys::shunt_nats_append(out, bytes.as_ptr().cast(), bytes.len()))
        })
    }
}

unsafe extern "C" fn decode(user: *mut c_void, bytes: *const c_void, size: usize, payload: *mut c_void) -> Status {
    // SAFETY: as in `encode`, and the library lends that many bytes.
    unsafe {
        call_back(user, CLOSED, |loans, user| {
            let bytes =
                PyBytes::new(loans.py, if size == 0 { &[] } else { std::slice::from_raw_parts(bytes.cast(), size) });
            let value = invoke(user, intern!(loans.py, "decode"), &[bytes.into_any()])?;
            payload.cast::<Payload>().write(Payload::of(&value));
            Ok(())
        })
    }
}

#[pyfunction]
pub fn add_codec<'py>(
    nats: &Object<'py>,
    kind: &MessageType,
    to_bytes: Object<'py>,
    from_bytes: Object<'py>,
) -> PyResult<()> {
    if !kind.entry.holds_object() {
        return Err(PyTypeError::new_err("a struct crosses as its bytes"));
    }
    let (py, mut scope) = (nats.py(), Scope::new(nats.py()));
    let nats = scope.handle(nats)?;
    scope.new_user();
    scope.add_callback("encode", Some(to_bytes))?;
    scope.add_callback("decode", Some(from_bytes))?;
    let (user, destroy) = (scope.user(), scope.destructor(None)?);
    scope.hand_over();
    // SAFETY: the scope keeps the connection alive.
    let add =
        || unsafe { sys::shunt_nats_add_codec(nats, kind.entry.raw(), Some(encode), Some(decode), user, destroy) };
    check(py, call(py, false, add)?)
}

#[pyfunction]
pub fn subject_token(bytes: &[u8]) -> String {
    // SAFETY: both buffers have those lengths.
    read_text(|token, cap| unsafe { sys::shunt_nats_token(bytes.as_ptr().cast(), bytes.len(), token, cap) })
}
