//! What the Python modules lend to this one.

use std::sync::OnceLock;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::ffi;

static PACKAGE: OnceLock<Py<PyAny>> = OnceLock::new();

/// An attribute of `shunt._library.support`.
pub fn get<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    let unstarted = || pyo3::exceptions::PyRuntimeError::new_err("import shunt, and not only shunt._native");
    PACKAGE.get().ok_or_else(unstarted)?.bind(py).getattr(name)
}

/// Calls one of its functions with a tuple of arguments.
pub fn call<'py>(py: Python<'py>, name: &str, arguments: impl IntoPyObject<'py>) -> PyResult<Bound<'py, PyAny>> {
    let arguments = Vec::from_iter(arguments.into_bound_py_any(py)?.cast::<PyTuple>()?);
    ffi::call_python(&get(py, name)?, &arguments)
}

#[pyfunction]
pub fn start(package: Py<PyAny>, main_thread: usize) {
    if PACKAGE.set(package).is_ok() {
        ffi::open_interpreter(main_thread);
    }
}
