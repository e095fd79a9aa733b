//! `shunt._native`: the C ABI with Python's types and ownership. `shunt/_native.pyi` describes it.
//!
//! Only the package calls it. What every message passes through is written by hand, and the rest is generated.

#![deny(unsafe_code)]

mod duration;
mod endpoints;
#[allow(unsafe_code)]
mod ffi;
mod package;

use pyo3::prelude::*;

// The module's tables and caches rely on the GIL.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    endpoints::add_to(module)?;
    module.add_function(wrap_pyfunction!(duration::nanoseconds, module)?)?;
    module.add_function(wrap_pyfunction!(duration::optional_nanoseconds, module)?)?;
    module.add_function(wrap_pyfunction!(package::start, module)?)?;
    ffi::add_to(module)
}
