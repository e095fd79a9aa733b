//! The bytes of a `ctypes.Structure`.

use std::ffi::c_void;
use std::ptr::null_mut;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi::{self as python, PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use super::Object;
use super::interpreter::sleep_if_unwound;

/// It may collect garbage, and so run bytecode.
type New = unsafe extern "C-unwind" fn(*mut PyTypeObject, *mut PyObject, *mut PyObject) -> *mut PyObject;

/// Makes structs as `from_buffer_copy` does, without the class's own `__new__` and `__init__`. It needs no view.
pub struct Allocator {
    new: New,
    no_arguments: Py<PyTuple>,
}

impl Allocator {
    pub fn of(class: &Bound<'_, PyType>) -> PyResult<Allocator> {
        let base = class.py().import("ctypes")?.getattr("Structure")?.cast_into::<PyType>()?;
        // SAFETY: that slot has such a function, or null.
        let new: Option<New> =
            unsafe { std::mem::transmute(python::PyType_GetSlot(base.as_type_ptr(), python::Py_tp_new)) };
        match new {
            Some(new) if class.is_subclass(&base)? => {
                Ok(Allocator { new, no_arguments: PyTuple::empty(class.py()).unbind() })
            }
            _ => Err(PyTypeError::new_err(format!("{class} is not a ctypes.Structure"))),
        }
    }

    /// # Safety
    /// It was made for this class.
    pub unsafe fn copy<'py>(&self, class: &Bound<'py, PyType>, bytes: &[u8]) -> PyResult<Object<'py>> {
        // SAFETY: the function is that of a base of the class, and returns a new reference or null.
        let value = unsafe {
            let made = sleep_if_unwound(|| (self.new)(class.as_type_ptr(), self.no_arguments.as_ptr(), null_mut()));
            Bound::from_owned_ptr_or_err(class.py(), made)?
        };
        with_bytes(&value, |place, size| {
            if size != bytes.len() {
                return Err(PyValueError::new_err(format!("{class} has changed its size since it was named")));
            }
            // SAFETY: the struct is new, and its bytes can be written.
            unsafe { place.cast_mut().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), size) };
            Ok(())
        })??;
        Ok(value)
    }
}

/// Lends the bytes of a struct to `work`.
#[inline]
pub fn with_bytes<R>(value: &Object, work: impl FnOnce(*const c_void, usize) -> R) -> PyResult<R> {
    let mut view = python::Py_buffer::new();
    // SAFETY: the view is filled on success, stays in place, and is released once.
    unsafe {
        if python::PyObject_GetBuffer(value.as_ptr(), &mut view, python::PyBUF_SIMPLE) != 0 {
            return Err(PyErr::fetch(value.py()));
        }
        let result = work(view.buf, view.len as usize);
        python::PyBuffer_Release(&mut view);
        Ok(result)
    }
}
