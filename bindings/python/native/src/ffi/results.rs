//! C values as Python's: what a call gives back, and what a callback is told.

use std::ffi::{CStr, c_char, c_void};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::handle::{Handle, Kind, Opaque};
use super::{OK, Object, Status, sys};
use crate::package;

pub trait Shown: Copy {
    /// # Safety
    /// What it points to is valid while `loans` lives.
    unsafe fn show<'py>(self, loans: &mut Loans<'py>) -> PyResult<Object<'py>>;

    /// # Safety
    /// It has come through an out-parameter.
    unsafe fn adopt(self, py: Python<'_>) -> PyResult<Object<'_>> {
        // SAFETY: only handles point to anything there, and they override this.
        unsafe { self.show(&mut Loans::new(py)) }
    }
}

/// A struct that becomes a dict.
pub trait Record: Copy {
    /// # Safety
    /// As for `Shown::show`.
    unsafe fn fields<'py>(&self, loans: &mut Loans<'py>) -> PyResult<Bound<'py, PyDict>>;
}

macro_rules! record {
    ($name:ident) => {
        impl Shown for $name {
            unsafe fn show<'py>(self, loans: &mut Loans<'py>) -> PyResult<Bound<'py, PyAny>> {
                Ok(self.fields(loans)?.into_any())
            }
        }
        impl Shown for *const $name {
            unsafe fn show<'py>(self, loans: &mut Loans<'py>) -> PyResult<Bound<'py, PyAny>> {
                loans.record(self)
            }
        }
    };
}
pub(super) use record;

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Shown for $number {
            unsafe fn show<'py>(self, loans: &mut Loans<'py>) -> PyResult<Object<'py>> {
                self.into_bound_py_any(loans.py)
            }
        }
    )*};
}
numbers!(bool, i32, i64, u16, u32, u64, usize, f64);

impl Shown for *const c_char {
    unsafe fn show<'py>(self, loans: &mut Loans<'py>) -> PyResult<Object<'py>> {
        // SAFETY: the library's texts end with a NUL.
        let text = if self.is_null() { c"" } else { unsafe { CStr::from_ptr(self) } };
        text.to_string_lossy().into_bound_py_any(loans.py)
    }
}

impl<const N: usize> Shown for [c_char; N] {
    unsafe fn show<'py>(self, loans: &mut Loans<'py>) -> PyResult<Object<'py>> {
        let bytes: Vec<u8> = self.iter().map(|byte| byte.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).into_bound_py_any(loans.py)
    }
}

/// What a filter or a key function is given in place of a message.
pub struct BarePayload;

impl Opaque for BarePayload {
    fn kind() -> &'static Kind {
        static KIND: Kind = Kind { name: "payload", retain: None, release: None };
        &KIND
    }
}

impl Shown for *const c_void {
    unsafe fn show<'py>(self, loans: &mut Loans<'py>) -> PyResult<Object<'py>> {
        // SAFETY: the caller's promise.
        unsafe { loans.handle(self.cast::<BarePayload>().cast_mut()) }
    }
}

/// Closes the handles that a callback has borrowed, because a traceback may keep them.
pub struct Loans<'py> {
    pub py: Python<'py>,
    borrowed: Vec<Bound<'py, Handle>>,
}

impl<'py> Loans<'py> {
    pub fn new(py: Python<'py>) -> Loans<'py> {
        Loans { py, borrowed: Vec::new() }
    }

    /// Retains what can be retained. A type lasts for good, and a demand comes to be owned.
    ///
    /// # Safety
    /// As for `Shown::show`.
    pub unsafe fn handle<T: Opaque>(&mut self, pointer: *mut T) -> PyResult<Object<'py>> {
        let kind = T::kind();
        if let Some(retain) = kind.retain.filter(|_| !pointer.is_null()) {
            // SAFETY: the caller's promise.
            unsafe { retain(pointer.cast()) };
        }
        let is_owned = kind.retain.is_some() || matches!(kind.name, "shunt_type" | "shunt_demand");
        // SAFETY: it is owned, or closed in time.
        let object = unsafe { Handle::object(self.py, pointer, is_owned)? };
        if !is_owned && let Ok(handle) = object.cast::<Handle>() {
            self.borrowed.push(handle.clone());
        }
        Ok(object)
    }

    /// # Safety
    /// As for `Shown::show`.
    pub unsafe fn record<T: Record + 'static>(&mut self, pointer: *const T) -> PyResult<Object<'py>> {
        // SAFETY: the caller's promise.
        let Some(record) = (unsafe { pointer.as_ref() }) else { return Ok(self.py.None().into_bound(self.py)) };
        // SAFETY: likewise.
        let fields = unsafe { record.fields(self)? };
        if std::any::TypeId::of::<T>() == std::any::TypeId::of::<sys::shunt_event>() {
            // SAFETY: it is an event, and the buffer has that capacity.
            let text = read_text(|text, cap| unsafe { sys::shunt_event_format(pointer.cast(), text, cap) });
            fields.set_item("text", text)?;
        }
        Ok(fields.into_any())
    }

    /// # Safety
    /// As for `Shown::show`, of `count` items.
    pub unsafe fn show_all<T: Shown>(&mut self, items: *const T, count: usize) -> PyResult<Object<'py>> {
        // SAFETY: the caller's promise.
        let shown = (0..count).map(|index| unsafe { items.add(index).read().show(self) });
        let shown = shown.collect::<PyResult<Vec<_>>>()?;
        Ok(PyList::new(self.py, shown)?.into_any())
    }
}

impl Drop for Loans<'_> {
    fn drop(&mut self) {
        self.borrowed.iter().for_each(|handle| handle.get().close());
    }
}

/// `write` works like snprintf().
pub fn read_text(write: impl Fn(*mut c_char, usize) -> usize) -> String {
    let mut text = vec![0u8; write(std::ptr::null_mut(), 0) + 1];
    write(text.as_mut_ptr().cast(), text.len());
    String::from_utf8_lossy(&text[..text.len() - 1]).into_owned()
}

/// The exception for this thread's latest failure.
#[cold]
pub fn error(py: Python<'_>, status: Status) -> PyErr {
    // SAFETY: the buffer has that capacity.
    let text = read_text(|text, cap| unsafe { sys::shunt_last_error(text, cap) });
    package::call(py, "error", (status, text)).map_or_else(|other| other, PyErr::from_value)
}

/// Raises a status.
#[pyfunction]
#[inline]
pub fn check(py: Python<'_>, status: Status) -> PyResult<()> {
    if status == OK { Ok(()) } else { Err(error(py, status)) }
}

/// Ends the Python form of a function. An exception has the output in `_output`, if that is a struct.
pub fn conclude<'py>(py: Python<'py>, status: PyResult<Status>, output: Option<Object<'py>>) -> PyResult<Object<'py>> {
    let output = output.unwrap_or_else(|| py.None().into_bound(py));
    check(py, status?).inspect_err(|error| {
        if output.is_instance_of::<PyDict>() {
            drop(error.value(py).setattr("_output", &output));
        }
    })?;
    Ok(output)
}

pub type RecordReader = for<'py> fn(Python<'py>, &[u8]) -> PyResult<Bound<'py, PyDict>>;

/// Only for the structs that are payloads.
pub fn read_record<'py, T: Record>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyDict>> {
    if bytes.len() != size_of::<T>() {
        return Err(PyValueError::new_err("the payload has another size"));
    }
    // SAFETY: any bytes are such a struct, and generate.py follows none of its pointers.
    unsafe { bytes.as_ptr().cast::<T>().read_unaligned().fields(&mut Loans::new(py)) }
}

/// The fields of one of the library's own messages.
#[pyfunction]
pub fn read_payload<'py>(py: Python<'py>, name: &str, bytes: &[u8]) -> PyResult<Bound<'py, PyDict>> {
    let found = sys::PAYLOADS.iter().find(|(known, _)| *known == name);
    found.ok_or_else(|| PyValueError::new_err(format!("{name} is no payload")))?.1(py, bytes)
}
