//! Methods that Python calls directly. PyO3's wrappers would be a seventh of a send and a receive.
//!
//! PyO3 is not told of such a call, so a method that may drop a `Py` or a `PyErr` does that inside `attach`.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use pyo3::PyTypeInfo;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self as python, Py_ssize_t, PyObject};
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use super::Object;
use super::interpreter::attach;

/// `None` for a parameter that the caller has left out.
pub type Arguments<'a, 'py, const N: usize> = [Option<Borrowed<'a, 'py, PyAny>>; N];

/// A method with `N` parameters.
pub trait Method<const N: usize> {
    type Class: PyTypeInfo;
    const NAME: &CStr;
    /// It opens with the signature, in the form that `inspect` reads.
    const DOC: &CStr;
    const PARAMETERS: [&str; N];
    /// How many of them may be given by position.
    const POSITIONAL: usize;

    fn call<'py>(this: &Bound<'py, Self::Class>, arguments: Arguments<'_, 'py, N>) -> PyResult<Object<'py>>;
}

/// Gives the method to its class, or to a subclass that would inherit it.
pub fn add_method<const N: usize, M: Method<N>>(class: &Bound<'_, PyType>) -> PyResult<()> {
    let (py, name, owner) = (class.py(), M::NAME.to_string_lossy(), M::Class::type_object(class.py()));
    let is_due = class.is(&owner) || (class.is_subclass(&owner)? && class.getattr(&name)?.is(owner.getattr(&name)?));
    if !is_due {
        return Ok(());
    }
    let definition = Box::leak(Box::new(python::PyMethodDef {
        ml_name: M::NAME.as_ptr(),
        ml_meth: python::PyMethodDefPointer { PyCFunctionFastWithKeywords: call::<N, M> },
        ml_flags: python::METH_FASTCALL | python::METH_KEYWORDS,
        ml_doc: M::DOC.as_ptr(),
    }));
    // SAFETY: the definition lasts for good, and the result is a new reference or null.
    let method =
        unsafe { Bound::from_owned_ptr_or_err(py, python::PyDescr_NewMethod(class.as_type_ptr(), definition)) };
    class.setattr(name, method?)
}

unsafe extern "C" fn call<const N: usize, M: Method<N>>(
    this: *mut PyObject,
    values: *const *mut PyObject,
    positional: Py_ssize_t,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: Python holds the GIL, has checked the class, and lends a value for each position and then for each name.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        let (py, positional) = (Python::assume_attached(), positional as usize);
        let value = |index| Borrowed::from_ptr(py, *values.add(index));
        let mut arguments = std::array::from_fn(|index| (index < positional.min(M::POSITIONAL)).then(|| value(index)));
        if positional > M::POSITIONAL {
            return Err(too_many(M::NAME, M::POSITIONAL, positional));
        }
        if let Some(names) = Borrowed::from_ptr_or_opt(py, names) {
            for (index, name) in names.cast_unchecked::<PyTuple>().iter_borrowed().enumerate() {
                *place_of(M::NAME, &M::PARAMETERS, &name, &mut arguments)? = Some(value(positional + index));
            }
        }
        M::call(&Borrowed::from_ptr(py, this).cast_unchecked(), arguments).map(Bound::into_ptr)
    }));
    outcome.unwrap_or_else(|_| Err(PanicException::new_err("an internal error"))).unwrap_or_else(raise)
}

#[cold]
fn raise(error: PyErr) -> *mut PyObject {
    attach(|py| error.restore(py));
    null_mut()
}

#[cold]
fn too_many(method: &CStr, most: usize, given: usize) -> PyErr {
    misuse(method, &format!("takes at most {most} positional argument, but {given} were given"))
}

#[cold]
pub fn misuse(method: &CStr, text: &str) -> PyErr {
    PyTypeError::new_err(format!("{}() {text}", method.to_string_lossy()))
}

fn place_of<'a, T>(
    method: &CStr,
    parameters: &[&str],
    name: &Object,
    arguments: &'a mut [Option<T>],
) -> PyResult<&'a mut Option<T>> {
    let text: &str = name.extract()?;
    match parameters.iter().position(|parameter| *parameter == text) {
        Some(index) if arguments[index].is_none() => Ok(&mut arguments[index]),
        Some(_) => Err(misuse(method, &format!("got multiple values for argument '{text}'"))),
        None => Err(misuse(method, &format!("got an unexpected keyword argument '{text}'"))),
    }
}
